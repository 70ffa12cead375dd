"""Chains of pointwise operators and reductions, where the gain is in memory that is not touched."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from rushlight.bench.suite import Workload


def bench_gated_residual(
    device: str = "cpu", dtype: torch.dtype = torch.float32, batch_size: int = 512
) -> Workload:
    """A SiLU gate, a residual and an RMS norm over rows of 1024."""
    gain = torch.rand(1024, device=device, dtype=dtype) + 0.5

    def block(both: Tensor, residual: Tensor) -> Tensor:
        gate, value = both.chunk(2, dim=1)
        x = residual + functional.silu(gate) * value
        return x * torch.rsqrt(x.square().mean(1, keepdim=True) + 1e-6) * gain

    def rows(width: int) -> Tensor:
        return torch.randn(batch_size, width, device=device, dtype=dtype)

    return block, [(rows(2048), rows(1024)) for _ in range(2)]


def bench_distillation_loss(
    device: str = "cpu", dtype: torch.dtype = torch.float32, batch_size: int = 128
) -> Workload:
    """The divergence between two softened distributions over 8192 classes."""

    def loss(student: Tensor, teacher: Tensor) -> Tensor:
        ours, theirs = (student / 2).log_softmax(1), (teacher / 2).log_softmax(1)
        return 4 * (theirs.exp() * (theirs - ours)).sum(1).mean()

    def logits() -> Tensor:
        return 3 * torch.randn(batch_size, 8192, device=device, dtype=dtype)

    return loss, [(logits(), logits()) for _ in range(2)]


def bench_gravity(
    device: str = "cpu", dtype: torch.dtype = torch.float32, batch_size: int = 512
) -> Workload:
    """The acceleration of each body towards all the others."""
    masses = torch.rand(batch_size, device=device, dtype=dtype) / batch_size

    def accelerations(places: Tensor) -> Tensor:
        offsets = places[:, None, :] - places[:, :, None]
        closeness = torch.rsqrt(offsets.square().sum(0) + 0.01)
        return (offsets * (masses * closeness**3)).sum(2)

    places = [(torch.randn(3, batch_size, device=device, dtype=dtype),) for _ in range(2)]
    return accelerations, places
