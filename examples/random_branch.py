"""An epsilon-greedy agent: the branch is decided afresh on each call, and epsilon decays."""

import random
from collections.abc import Callable

import torch

import rushlight


class Agent:
    def __init__(self, weights: torch.Tensor) -> None:
        self.weights = weights
        self.epsilon = 1.0

    def act(self, observation: torch.Tensor) -> torch.Tensor:
        self.epsilon = max(0.05, self.epsilon * 0.99)
        if random.random() < self.epsilon:
            return torch.randint(len(self.weights), ())
        return (self.weights @ observation).argmax()


def play(act: Callable[[torch.Tensor], torch.Tensor]) -> list[int]:
    random.seed(0)
    torch.manual_seed(0)
    return [int(act(torch.randn(8))) for _ in range(500)]


def main() -> None:
    weights = torch.randn(4, 8, generator=torch.Generator().manual_seed(0))
    eager, compiled = Agent(weights), Agent(weights)
    act = rushlight.compile(compiled.act, fullgraph=True)

    actions = play(act)

    assert actions == play(eager.act)
    assert compiled.epsilon == eager.epsilon
    print(f"{len(actions)} actions, as in eager")
    print(rushlight.stats(act))


if __name__ == "__main__":
    main()
