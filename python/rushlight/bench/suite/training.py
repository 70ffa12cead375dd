"""Whole training steps, with the backward pass and the optimizer inside the function."""

from __future__ import annotations

import copy

import torch
from torch import Tensor, nn
from torch.nn import functional

from rushlight.bench.suite import Workload


def bench_autoencoder_step(
    device: str = "cpu", dtype: torch.dtype = torch.float32, batch_size: int = 64
) -> Workload:
    """A variational autoencoder, with its sampled code, under AdamW."""
    encoder = nn.Sequential(nn.Linear(196, 128), nn.SiLU(), nn.Linear(128, 32))
    decoder = nn.Sequential(nn.Linear(16, 128), nn.SiLU(), nn.Linear(128, 196))
    both = nn.ModuleList([encoder, decoder]).to(device, dtype)
    optimizer = torch.optim.AdamW(both.parameters(), lr=1e-3)

    def step(images: Tensor) -> Tensor:
        optimizer.zero_grad()
        mean, log_variance = encoder(images).chunk(2, dim=1)
        code = mean + torch.randn_like(mean) * torch.exp(log_variance / 2)
        divergence = (mean.square() + log_variance.exp() - log_variance - 1).mean() / 2
        loss: Tensor = functional.mse_loss(decoder(code), images) + 0.1 * divergence
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step, [(torch.randn(batch_size, 196).to(device, dtype),) for _ in range(4)]


def bench_q_learning_step(
    device: str = "cpu", dtype: torch.dtype = torch.float32, batch_size: int = 128
) -> Workload:
    """A temporal-difference update by SGD, and a target network that trails behind."""
    online = nn.Sequential(nn.Linear(12, 96), nn.ReLU(), nn.Linear(96, 5)).to(device, dtype)
    target = copy.deepcopy(online).requires_grad_(False)
    optimizer = torch.optim.SGD(online.parameters(), lr=0.01, momentum=0.9)

    def step(state: Tensor, action: Tensor, reward: Tensor, after: Tensor) -> Tensor:
        optimizer.zero_grad()
        wanted = reward + 0.95 * target(after).amax(1, keepdim=True)
        loss = functional.smooth_l1_loss(online(state).gather(1, action), wanted)
        loss.backward()
        optimizer.step()
        with torch.no_grad():
            for slow, fast in zip(target.parameters(), online.parameters(), strict=True):
                slow.lerp_(fast, 0.01)
        return loss.detach()

    def transitions() -> tuple[Tensor, ...]:
        state, reward, after = (torch.randn(batch_size, n).to(device, dtype) for n in (12, 1, 12))
        return state, torch.randint(5, (batch_size, 1), device=device), reward, after

    return step, [transitions() for _ in range(4)]
