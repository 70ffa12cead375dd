"""A batch of environments that own a generator, and reset whichever episodes have ended.

How many episodes end, and so how many numbers are drawn, changes from step to step.
"""

import torch

import rushlight


class Corridor:
    """Each agent walks on a slippery line, and is rewarded for leaving it on the right."""

    def __init__(self, count: int, seed: int) -> None:
        self.rng = torch.Generator().manual_seed(seed)
        self.position = self.start(count)
        self.episodes = 0

    def start(self, count: int) -> torch.Tensor:
        return torch.rand(count, generator=self.rng) - 0.5

    def step(self, action: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        slips = torch.rand(action.shape, generator=self.rng) < 0.2
        self.position += 0.1 * torch.where(slips, -action, action)
        reward = (self.position > 1).float()
        done = self.position.abs() > 1
        ended = int(done.sum())
        self.position[done] = self.start(ended)
        self.episodes += ended
        return self.position.clone(), reward


def main() -> None:
    eager, compiled = Corridor(64, seed=1), Corridor(64, seed=1)
    step = rushlight.compile(compiled.step, fullgraph=True)

    action = torch.ones(64)
    for _ in range(300):
        observation, reward = step(action)
        torch.testing.assert_close((observation, reward), eager.step(action), rtol=0, atol=0)
        action = torch.where(observation > -0.3, 1.0, -1.0)

    assert compiled.episodes == eager.episodes
    assert torch.equal(compiled.rng.get_state(), eager.rng.get_state())
    print(f"{compiled.episodes} episodes, as in eager")
    print(rushlight.stats(step))


if __name__ == "__main__":
    main()
