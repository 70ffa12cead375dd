"""Simulators and samplers: draws, decisions that depend on them, and state kept between calls."""

from __future__ import annotations

import math
import random

import torch
from torch import Tensor

from rushlight.bench.suite import Workload


class MountainCars:
    def __init__(self, count: int, device: str, dtype: torch.dtype) -> None:
        self.generator = torch.Generator(device).manual_seed(11)
        self.position = torch.linspace(-1.1, 0.45, count, device=device, dtype=dtype)
        self.velocity = torch.full_like(self.position, 0.03)

    def step(self, push: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        pull = 0.0025 * torch.cos(3 * self.position)
        self.velocity = (self.velocity + 0.0015 * push.clamp(-1, 1) - pull).clamp(-0.07, 0.07)
        self.position = (self.position + self.velocity).clamp(min=-1.2)
        arrived = self.position >= 0.5
        if arrived.any():
            start = torch.empty_like(self.position).uniform_(-1.1, 0.4, generator=self.generator)
            self.position = torch.where(arrived, start, self.position)
            self.velocity = self.velocity.masked_fill(arrived, 0.03)
        reward = 100 * arrived - 0.1 * push.square()
        return torch.stack([self.position, self.velocity], dim=1), reward, arrived


def bench_mountain_car(
    device: str = "cpu", dtype: torch.dtype = torch.float32, batch_size: int = 512
) -> Workload:
    """A step of many cars, which start again from a random place once they arrive."""
    pushes = [(torch.randn(batch_size, device=device, dtype=dtype),) for _ in range(8)]
    return MountainCars(batch_size, device, dtype).step, pushes


class Lattices:
    def __init__(self, count: int, side: int, device: str, dtype: torch.dtype) -> None:
        self.spins = torch.randn(count, side, side, device=device, dtype=dtype).sign()
        steps = torch.arange(side, device=device)
        self.black = (steps[:, None] + steps) % 2 == 0

    def sweep(self, coldness: float) -> Tensor:
        for colour in (self.black, ~self.black):
            s = self.spins
            field = s.roll(1, 1) + s.roll(-1, 1) + s.roll(1, 2) + s.roll(-1, 2)
            flips = colour & (torch.rand_like(s) < torch.exp(-2 * coldness * s * field))
            self.spins = torch.where(flips, -s, s)
        return self.spins.mean((1, 2))


def bench_ising(
    device: str = "cpu", dtype: torch.dtype = torch.float32, batch_size: int = 4
) -> Workload:
    """A checkerboard sweep of 64 x 64 Ising lattices, at a temperature that changes."""
    return Lattices(batch_size, 64, device, dtype).sweep, [(0.3,), (0.4,), (0.44,), (0.5,)]


class Bandits:
    def __init__(self, count: int, arms: int, device: str, dtype: torch.dtype) -> None:
        self.payouts = torch.randn(count, arms, device=device, dtype=dtype)
        self.estimates = torch.zeros_like(self.payouts)
        self.stream = random.Random(5)
        self.pulls = 0

    def pull(self) -> Tensor:
        self.pulls += 1
        explores = self.stream.random() < 0.2 + 1 / math.sqrt(self.pulls)
        scores = torch.rand_like(self.estimates) if explores else self.estimates
        arm = scores.argmax(1, keepdim=True)
        mean = self.payouts.gather(1, arm)
        reward = mean + torch.randn_like(mean)
        self.estimates.scatter_add_(1, arm, 0.1 * (reward - self.estimates.gather(1, arm)))
        return reward.mean()


def bench_bandit(
    device: str = "cpu", dtype: torch.dtype = torch.float32, batch_size: int = 64
) -> Workload:
    """Ten-armed bandits, where Python's `random` chooses between exploring and exploiting."""
    return Bandits(batch_size, 10, device, dtype).pull, [()] * 8


def bench_langevin(
    device: str = "cpu", dtype: torch.dtype = torch.float32, batch_size: int = 16384
) -> Workload:
    """Four noisy steps of particles in a double well."""
    x = torch.randn(batch_size, 2, device=device, dtype=dtype)

    def advance(step: float) -> tuple[Tensor, Tensor]:
        for _ in range(4):
            x.add_(step * (x - x**3) + math.sqrt(step) * torch.randn_like(x))
        return x.mean(0), (x.square() - 1).square().mean()

    return advance, [(0.01,), (0.02,)]
