"""Joins and native loops against eager: recordings, the first call, and the steady call."""

import statistics
import time
import warnings

import torch
from torch import nn

import rushlight


class LayerDrop(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(64, 64) for _ in range(24))

    def forward(self, x):
        for layer in self.layers:
            if torch.rand(1).item() < 0.3:
                continue
            x = x + 0.1 * layer(x).relu()
        return x


def skipped_layers(compile):
    model, x = compile(LayerDrop().requires_grad_(False)), torch.randn(16, 64)
    return model, lambda: model(x), 1000


def training_step(model, compile):
    optimizer, x = torch.optim.SGD(model.parameters(), lr=1e-3), torch.randn(16, 64)

    @compile
    def step():
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()

    return step


def training_a_compiled_model(compile):
    model = compile(LayerDrop())
    return model, training_step(model, lambda step: step), 200


def a_compiled_training_step(compile):
    step = training_step(LayerDrop(), compile)
    return step, step, 200


def rollout(compile):
    place = torch.zeros(256, 2)

    @compile
    def roll_out():
        places = []
        for _ in range(1000):
            place.add_(0.1 * torch.randn(256, 2))
            done = place[:, 0].abs() > 2
            if done.any():
                place[done] = 0.1 * torch.rand(int(done.sum()), 2)
            places.append(place.clone())
        return torch.stack(places)

    return roll_out, roll_out, 10


def gradient_through_a_loop(compile):
    stiffness = torch.tensor(1.0, requires_grad=True)

    @compile
    def slope():
        x = torch.zeros(64)
        for _ in range(2000):
            x = x + 0.001 * (stiffness * x - x**3) + 0.02 * torch.randn(64)
        return torch.autograd.grad(x.square().mean(), stiffness)

    return slope, slope, 10


def seconds(call, count):
    began = time.perf_counter()
    for _ in range(count):
        call()
    return (time.perf_counter() - began) / count


def main():
    warnings.simplefilter("ignore", rushlight.FallbackWarning)  # the whole step runs by regions
    print(f"{'program':28}{'recordings':>11}{'first call':>12}{'call':>12}{'over eager':>12}")
    training = training_a_compiled_model, a_compiled_training_step, gradient_through_a_loop
    for build in (skipped_layers, rollout, *training):
        torch.manual_seed(0)
        _, eager, count = build(lambda function: function)
        compiled, call, _ = build(rushlight.compile)
        first = seconds(call, 1)
        seconds(call, count - 1)
        recordings = rushlight.stats(compiled).recordings
        rounds = [(seconds(eager, count // 10), seconds(call, count // 10)) for _ in range(15)]
        theirs, ours = map(statistics.median, zip(*rounds, strict=True))
        figures = f"{recordings:11}{first:10.2f} s{ours * 1e6:9.0f} us{theirs / ours:12.2f}"
        print(f"{build.__name__:28}{figures}", flush=True)


if __name__ == "__main__":
    main()
