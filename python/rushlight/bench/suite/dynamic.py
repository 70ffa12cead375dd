"""Programs whose sizes, or number of steps, change from call to call."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from rushlight.bench.suite import Workload


def bench_viterbi(
    device: str = "cpu", dtype: torch.dtype = torch.float32, batch_size: int = 8
) -> Workload:
    """The score of the best tagging, by dynamic programming over sequences of several lengths."""
    transitions = torch.randn(24, 24, device=device, dtype=dtype).log_softmax(1)

    def best_score(emissions: Tensor) -> Tensor:
        scores = emissions[:, 0]
        for position in range(1, emissions.size(1)):
            scores = (scores[:, :, None] + transitions).amax(1) + emissions[:, position]
        return scores.amax(1)

    shapes = [(batch_size, length, 24) for length in (12, 20, 7, 16)]
    return best_score, [(torch.randn(shape, device=device, dtype=dtype),) for shape in shapes]


def bench_value_iteration(
    device: str = "cpu", dtype: torch.dtype = torch.float32, batch_size: int = 2
) -> Workload:
    """Bellman updates of small decision processes until the values stop moving."""
    moves = torch.randn(4 * 48, 48, device=device, dtype=dtype).mul(3).softmax(1)

    def solve(rewards: Tensor) -> tuple[Tensor, int]:
        values, sweeps = rewards.amax(1), 0
        while sweeps < 40:
            future = (values @ moves.T).view_as(rewards)
            values, before = (rewards + 0.7 * future).amax(1), values
            sweeps += 1
            if (values - before).abs().max() < 0.02:
                break
        return values, sweeps

    rewards = [torch.randn(batch_size, 4, 48, device=device, dtype=dtype) for _ in range(6)]
    return solve, [(reward * (number + 1) / 4,) for number, reward in enumerate(rewards)]


def bench_outlier_removal(
    device: str = "cpu", dtype: torch.dtype = torch.float32, batch_size: int = 20000
) -> Workload:
    """Two rounds of dropping the samples that lie far from the mean of the rest."""

    def trimmed(samples: Tensor) -> tuple[Tensor, int]:
        for _ in range(2):
            distance = (samples - samples.mean(0)).square().sum(1)
            samples = samples[distance < 2 * distance.mean()]
        return samples.mean(0), samples.size(0)

    clouds = [(torch.randn(batch_size, 4, device=device, dtype=dtype),) for _ in range(4)]
    return trimmed, clouds


def bench_ragged_pooling(
    device: str = "cpu", dtype: torch.dtype = torch.float32, batch_size: int = 4
) -> Workload:
    """Attention pooling of token embeddings, with another length in each call."""
    embed = nn.Embedding(1000, 96, device=device, dtype=dtype)
    score = nn.Sequential(nn.Linear(96, 48), nn.Tanh(), nn.Linear(48, 1)).to(device, dtype)

    def pool(tokens: Tensor) -> Tensor:
        vectors: Tensor = embed(tokens)
        weights: Tensor = score(vectors).softmax(1)
        return (weights * vectors).sum(1)

    shapes = [(batch_size, length) for length in (31, 9, 120, 54, 200, 17, 83, 5)]
    return pool, [(torch.randint(1000, shape, device=device),) for shape in shapes]
