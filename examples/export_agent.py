"""Exports an epsilon-greedy agent, and plays it from export_agent.c with no Python in sight."""

import random
import subprocess
import tempfile
from pathlib import Path

import torch
from torch import nn

import rushlight


class Agent:
    def __init__(self) -> None:
        self.q = nn.Sequential(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 4))
        self.epsilon = 0.6

    def act(self, observation: torch.Tensor) -> dict[str, torch.Tensor]:
        self.epsilon = max(0.1, self.epsilon * 0.98)
        values = self.q(observation)
        if random.random() < self.epsilon:
            return {"action": torch.randint(4, ()), "values": values}
        return {"action": values.argmax(), "values": values}


def main() -> None:
    torch.manual_seed(0)
    random.seed(0)
    agent = Agent()
    with tempfile.TemporaryDirectory() as folder:
        calls = [(torch.randn(2),) for _ in range(16)]
        print(rushlight.export(agent.act, calls, folder, name="agent"))
        game = Path(__file__).with_suffix(".c").resolve()
        build = ["cc", "-std=c11", "-O2", "-I.", "agent.c", str(game), "-lm", "-o", "game"]
        subprocess.run(build, cwd=folder, check=True)
        played = subprocess.run(["./game"], cwd=folder, check=True, capture_output=True, text=True)

    # Export has left the agent as it was, so the same seed gives the same game.
    torch.manual_seed(42)
    random.seed(42)
    moves = [int(agent.act(torch.tensor([turn / 8, -1.0]))["action"]) for turn in range(60)]
    assert played.stdout.strip() == "".join("NESW"[move] for move in moves)
    print(f"{played.stdout.strip()}: 60 moves in C, as in eager")


if __name__ == "__main__":
    main()
