"""Whole jobs with one added line. Some gain, and others can only be kept from losing."""

from __future__ import annotations

import itertools
import random
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

Compile = Callable[[Any], Any]
Step = Callable[[], Any]


def _network(*widths: int) -> nn.Module:
    pairs = [(nn.Linear(a, b), nn.Tanh()) for a, b in itertools.pairwise(widths)]
    return nn.Sequential(*itertools.chain(*pairs))[:-1]


def _trainer(model: nn.Module, loss_of: Callable[[], Tensor]) -> Step:
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)

    def step() -> float:
        optimizer.zero_grad()
        loss = loss_of()
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def job_regression(compile: Compile) -> Step:
    model = _network(10, 64, 64, 1)

    def loss() -> Tensor:
        x = torch.randn(96, 10)
        return functional.mse_loss(model(x), x.sin().sum(1, keepdim=True))

    return compile(_trainer(model, loss))  # type: ignore[no-any-return]


def job_denoiser(compile: Compile) -> Step:
    """Convolutions that narrow to one channel."""
    model = nn.Sequential(nn.Conv2d(1, 24, 3, 1, 1), nn.SiLU(), nn.Conv2d(24, 1, 3, 1, 1))
    clean = torch.rand(4, 1, 40, 40)

    def loss() -> Tensor:
        return functional.l1_loss(model(clean + 0.1 * torch.randn_like(clean)), clean)

    return compile(_trainer(model, loss))  # type: ignore[no-any-return]


def job_first_passage(compile: Compile) -> Step:
    """Walkers drift until the first of them is out, which takes another time on each call."""

    def walk() -> int:
        places, steps = torch.zeros(16), 0
        while places.abs().max() < 12:
            places, steps = places + torch.randn(16), steps + 1
        return steps

    return compile(walk)  # type: ignore[no-any-return]


def job_timed_inference(compile: Compile) -> Step:
    """It reads a clock."""
    model, x = _network(16, 32, 32, 4).requires_grad_(False), torch.randn(8, 16)

    def serve() -> tuple[Tensor, float]:
        start = time.monotonic()
        return model(x).softmax(1), time.monotonic() - start

    return compile(serve)  # type: ignore[no-any-return]


def job_tagged_requests(compile: Compile) -> Step:
    """Each call has a text of its own."""
    x, numbers = torch.randn(64), itertools.count()
    score = compile(lambda x, tag: (tag.upper(), (x * x).mean().sqrt()))
    return lambda: score(x, f"request-{next(numbers)}")


def job_ragged_batches(compile: Compile) -> Step:
    """Each call has a list of another length."""
    rows = list(torch.randn(120, 6))
    centre = compile(lambda rows: torch.stack(rows).mean(0))
    return lambda: centre(random.sample(rows, random.randint(2, 120)))


def job_gradient_penalty(compile: Compile) -> Step:
    """Only the critic is compiled, and its gradient is differentiated again."""
    critic = compile(_network(8, 48, 48, 1))

    def loss() -> Tensor:
        x = torch.randn(128, 8, requires_grad=True)
        (slope,) = torch.autograd.grad(critic(x).sum(), x, create_graph=True)
        return (torch.linalg.vector_norm(slope, dim=1) - 1).square().mean()  # type: ignore[no-any-return]

    return _trainer(critic, loss)
