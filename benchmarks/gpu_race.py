"""Two small simulators, which launches bound on a GPU, and the engines that race on them.

`make test-gpu` runs them; docs/cuda.md has the commands.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import rushlight
from rushlight.bench.suite import Workload


def with_graphs(function: Callable[..., Any]) -> Any:
    return rushlight.compile(function, fullgraph=True, mode="reduce-overhead")


def inductor_autotuned(function: Callable[..., Any]) -> Any:
    return torch.compile(function, mode="max-autotune")


class Simulator:
    """Its state is updated in place, which Inductor's CUDA graphs need."""

    def __init__(self, count: int, width: int, device: str) -> None:
        self.generator = torch.Generator(device).manual_seed(5)
        self.state = torch.empty(count, width, device=device)
        self.state.uniform_(-0.2, 0.2, generator=self.generator)


class Pendulums(Simulator):
    def step(self, torque: Tensor) -> tuple[Tensor, Tensor]:
        angle, spin = self.state.unbind(1)
        torque = torque.clamp(-2, 2)
        reward = -(angle.square() + 0.1 * spin.square() + 0.001 * torque.square())
        spin = (spin + 0.75 * angle.sin() + 0.15 * torque).clamp(-8, 8)
        angle = (angle + 0.05 * spin + math.pi).remainder(math.tau) - math.pi
        self.state.copy_(torch.stack([angle, spin], 1))
        seen = torch.stack([angle.cos(), angle.sin(), spin], 1)
        noise = torch.randn(seen.shape, device=seen.device, generator=self.generator)
        return seen + 0.05 * noise, reward


class CartPoles(Simulator):
    def step(self, goes_right: Tensor) -> tuple[Tensor, Tensor]:
        place, speed, angle, spin = self.state.unbind(1)
        sine, cosine = angle.sin(), angle.cos()
        shove = (20 * goes_right - 10 + 0.05 * spin.square() * sine) / 1.1
        swing = (9.8 * sine - cosine * shove) / (2 / 3 - cosine.square() / 22)
        self.state += 0.02 * torch.stack([speed, shove - swing * cosine / 22, spin, swing], 1)
        fallen = (place.abs() > 2.4) | (angle.abs() > 0.21)
        if count := int(fallen.sum()):
            fresh = torch.rand(count, 4, device=place.device, generator=self.generator)
            self.state[fallen] = 0.1 * fresh - 0.05
        return self.state.clone(), fallen


def bench_pendulum(device: str = "cpu", batch_size: int = 4096) -> Workload:
    torques = [(torch.randn(batch_size, device=device),) for _ in range(8)]
    return Pendulums(batch_size, 2, device).step, torques


def bench_cartpole(device: str = "cpu", batch_size: int = 256) -> Workload:
    pushes = [(torch.randint(2, (batch_size,), device=device),) for _ in range(16)]
    return CartPoles(batch_size, 4, device).step, pushes
