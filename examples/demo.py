"""Races a noisy simulator against eager PyTorch, and checks that the two agree."""

import time
from collections.abc import Callable

import torch

import rushlight

STEPS = 2000


class Swarm:
    """Particles in a double well, shaken by noise and now and then hit by a gust."""

    def __init__(self, count: int, seed: int) -> None:
        self.rng = torch.Generator().manual_seed(seed)
        self.position = torch.linspace(-1.5, 1.5, count)
        self.velocity = torch.zeros(count)
        self.gusts = 0

    def step(self, dt: float) -> torch.Tensor:
        x = self.position
        noise = torch.rand(x.shape, generator=self.rng) * 2 - 1
        force = 4 * x * (1 - x * x) - 0.5 * self.velocity + 3 * noise
        if torch.rand((), generator=self.rng).item() < 0.05:
            force = force + 20 * noise.abs()
            self.gusts += 1
        velocity = self.velocity + dt * force
        x = x + dt * velocity
        self.velocity = torch.where(x.abs() > 2, -velocity, velocity)
        self.position = x.clamp(-2, 2)
        return (self.position > 0).sum()


def run(step: Callable[[float], torch.Tensor], count: int) -> tuple[torch.Tensor, float]:
    """The result of each step, and the seconds that they took together."""
    start = time.perf_counter()
    results = [step(0.01) for _ in range(count)]
    seconds = time.perf_counter() - start
    return torch.stack(results), seconds


def main() -> None:
    eager, compiled = Swarm(1024, seed=0), Swarm(1024, seed=0)
    step = rushlight.compile(compiled.step, fullgraph=True)

    # These steps meet both sides of the branch, so the race below records nothing.
    run(eager.step, 200)
    _, warm_up = run(step, 200)

    expected, eager_seconds = run(eager.step, STEPS)
    actual, seconds = run(step, STEPS)

    counts = rushlight.stats(step)
    print(f"{STEPS} steps of {len(eager.position)} particles")
    print(f"  eager      {eager_seconds / STEPS * 1e6:7.1f} us a step")
    print(f"  rushlight  {seconds / STEPS * 1e6:7.1f} us a step ({eager_seconds / seconds:.1f}x)")
    print(
        f"  warm-up    {warm_up:7.2f} s, {counts.recordings} recordings, {counts.kernels} kernels"
    )

    checks = {
        "results": torch.equal(actual, expected),
        "positions": torch.equal(compiled.position, eager.position),
        "gusts": compiled.gusts == eager.gusts,
        "generator state": torch.equal(compiled.rng.get_state(), eager.rng.get_state()),
    }
    for name, equal in checks.items():
        print(f"{name}: {'identical to eager' if equal else 'DIFFERENT'}")
    if not all(checks.values()):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
