"""Trains a controller by gradients through a noisy simulator, whose loop rolls both ways."""

import time
from collections.abc import Callable

import torch
from torch import nn

import rushlight

TURNS, DT, STEPS = 400, 0.01, 60


def trainer() -> Callable[[], float]:
    """A step of Adam on the cost of holding 16 pendulums upright."""
    torch.manual_seed(0)
    controller = nn.Sequential(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 1))
    optimizer = torch.optim.Adam(controller.parameters(), 0.03)

    def step() -> float:
        angle, speed, costs = 0.3 * torch.randn(16), torch.zeros(16), []
        for _ in range(TURNS):
            torque = 4 * controller(torch.stack([angle, speed], 1))[:, 0]
            speed = speed + DT * (2 * angle.sin() + torque) + 0.02 * torch.randn(16)
            angle = angle + DT * speed
            costs.append(angle**2 + 0.01 * torque**2)
        loss = torch.stack(costs).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def train(step: Callable[[], float]) -> tuple[list[float], float]:
    start = time.perf_counter()
    return [step() for _ in range(STEPS)], time.perf_counter() - start


def main() -> None:
    expected, eager_seconds = train(trainer())
    costs, seconds = train(compiled := rushlight.compile(trainer(), fullgraph=True))
    torch.testing.assert_close(costs[:3], expected[:3], rtol=1e-3, atol=0)
    assert costs[-1] < costs[0] / 10
    print(f"cost {costs[0]:.3f} -> {costs[-1]:.3f}, as in eager ({expected[-1]:.3f})")
    print(f"{seconds:.2f} s with compiling, against {eager_seconds:.2f} s")
    print(rushlight.stats(compiled))


if __name__ == "__main__":
    main()
