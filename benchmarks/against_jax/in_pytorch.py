"""The jobs as people write them in PyTorch. Each builder gives a function without arguments."""

import collections
import math

import torch
from torch import nn

Transition = collections.namedtuple("Transition", "observation action reward")


def network(inputs, outputs):
    return nn.Sequential(
        nn.Linear(inputs, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, outputs)
    )


def pendulums(count, steps):
    policy = network(3, 1).requires_grad_(False)

    def rollout():
        angle, speed, seen = torch.rand(count) * math.tau, torch.zeros(count), []
        for _ in range(steps):
            observation = torch.stack([angle.cos(), angle.sin(), speed], 1)
            action = (policy(observation)[:, 0] + 0.3 * torch.randn(count)).clamp(-2, 2)
            speed = (speed + 0.75 * angle.sin() + 0.15 * action).clamp(-8, 8)
            angle = angle + 0.05 * speed
            seen.append(Transition(observation, action, angle.cos() - 0.1 * speed**2))
        return [torch.stack(field) for field in zip(*seen, strict=True)]

    return rollout


def interest_rates(paths, steps):
    levels = torch.linspace(0.02, 0.05, steps)

    def simulate():
        rate, rates = torch.full((paths,), 0.03), []
        for level in levels:
            rate = rate + 0.01 * (level - rate) + 0.01 * rate.abs().sqrt() * torch.randn(paths)
            rates.append(rate)
        return torch.stack(rates)

    return simulate


def epidemic(people):
    changes = torch.tensor([[-1.0, 1.0], [0.0, -1.0]])

    def simulate():
        state, time = torch.tensor([people - 50.0, 50.0]), 0.0
        while state[1] > 0:
            rates = torch.stack([3 * state[0] * state[1] / people, state[1]])
            time += -math.log(1 - torch.rand(()).item()) / rates.sum().item()
            state = state + changes[int(torch.rand(()) * rates.sum() >= rates[0])]
        return state, time

    return simulate


def random_walk_sampler(draws):
    def log_density(x):
        return -((1 - x[0]) ** 2) - 5 * (x[1] - x[0] ** 2) ** 2

    def sample():
        x, chain = torch.zeros(2), []
        for _ in range(draws):
            proposal = x + 0.5 * torch.randn(2)
            if torch.rand(()).log() < log_density(proposal) - log_density(x):
                x = proposal
            chain.append(x)
        return torch.stack(chain)

    return sample


def oscillator(end):
    """Van der Pol's, by Heun's method with adaptive steps."""

    def slope(y):
        return torch.stack([y[1], 2 * (1 - y[0] ** 2) * y[1] - y[0]])

    def solve():
        y, time, step = torch.tensor([2.0, 0.0]), 0.0, 0.1
        while time < end:
            first = slope(y)
            second = slope(y + step * first)
            error = (0.5 * step * (second - first)).abs().max().item() / 1e-3
            if error <= 1:
                y, time = y + 0.5 * step * (first + second), time + step
            step *= min(2.0, 0.9 / math.sqrt(error + 1e-9))
        return y

    return solve


def minibatch_epochs(rows, epochs):
    model, x = network(8, 1), torch.randn(rows, 8)
    y, optimizer = x.sin().sum(1, keepdim=True), torch.optim.SGD(model.parameters(), 0.01, 0.9)

    def train():
        for _ in range(epochs):
            order = torch.randperm(rows)
            for start in range(0, rows, 32):
                batch = order[start : start + 32]
                loss = (model(x[batch]) - y[batch]).square().mean()
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
        return loss.item()

    return train
