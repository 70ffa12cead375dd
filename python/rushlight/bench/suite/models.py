"""Small networks. Each is a module, so --training gives it a backward pass and an update."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional

from rushlight.bench.suite import Workload


def bench_mlp(
    device: str = "cpu", dtype: torch.dtype = torch.float32, batch_size: int = 8
) -> Workload:
    """A control policy, which is small enough that the cost of each call decides."""
    model = nn.Sequential(
        *(nn.Linear(24, 128), nn.LayerNorm(128), nn.ELU()),
        *(nn.Linear(128, 128), nn.ELU(), nn.Linear(128, 6), nn.Tanh()),
    )
    states = [(torch.randn(batch_size, 24).to(device, dtype),) for _ in range(4)]
    return model.to(device, dtype), states


def _separable(inputs: int, outputs: int, stride: int) -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(inputs, inputs, 3, stride, 1, groups=inputs), nn.BatchNorm2d(inputs)),
        *(nn.Hardswish(), nn.Conv2d(inputs, outputs, 1), nn.BatchNorm2d(outputs), nn.Hardswish()),
    )


def bench_separable_cnn(
    device: str = "cpu", dtype: torch.dtype = torch.float32, batch_size: int = 4
) -> Workload:
    """A classifier of depthwise and pointwise convolutions, on images of 64 x 64."""
    model = nn.Sequential(
        nn.Conv2d(3, 24, 3, 2, 1),
        *(_separable(24, 48, 1), _separable(48, 96, 2), _separable(96, 128, 2)),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 10)),
    )
    images = [(torch.randn(batch_size, 3, 64, 64).to(device, dtype),) for _ in range(2)]
    return model.to(device, dtype), images


class AttentionLayer(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.think = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        heads = self.project(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(heads[0], heads[1], heads[2])
        x = x + self.merge(mixed.transpose(1, 2).flatten(2))
        return torch.add(x, self.think(x))


def bench_encoder(
    device: str = "cpu", dtype: torch.dtype = torch.float32, batch_size: int = 2
) -> Workload:
    """Three attention layers of width 192 over 64 tokens."""
    model = nn.Sequential(*(AttentionLayer(192, 6) for _ in range(3)))
    tokens = [(torch.randn(batch_size, 64, 192).to(device, dtype),) for _ in range(2)]
    return model.to(device, dtype), tokens
