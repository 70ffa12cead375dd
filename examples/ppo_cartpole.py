"""PPO on gymnasium's CartPole, written as for eager. One added line makes the policy, the
environment, the buffer and the update one native program. It trains twice, and prints both times.

    pip install gymnasium
    python examples/ppo_cartpole.py [ITERATIONS]
"""

import sys
import time

import gymnasium as gym
import numpy as np
import torch
from torch import nn
from torch.distributions import Categorical

import rushlight

STEPS, EPOCHS, BATCH, GAMMA, LAMBDA = 1024, 4, 128, 0.99, 0.95


def network(outputs: int) -> nn.Module:
    hidden = nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh()
    return nn.Sequential(*hidden, nn.Linear(64, outputs))


class Agent:
    def __init__(self) -> None:
        torch.manual_seed(0)
        self.env, self.rng = gym.make("CartPole-v1"), np.random.default_rng(0)
        self.observation = self.env.reset(seed=0)[0]
        self.actor, self.critic = network(2), network(1)
        self.weights = [*self.actor.parameters(), *self.critic.parameters()]
        self.optimizer = torch.optim.Adam(self.weights, 1e-3)
        self.seen = np.zeros((STEPS + 1, 4), np.float32)
        self.actions = np.zeros(STEPS, np.int64)
        self.rewards, self.ends = np.zeros(STEPS, np.float32), np.zeros(STEPS, np.float32)

    @torch.no_grad()
    def collect(self) -> None:
        for t in range(STEPS):
            action = (
                Categorical(logits=self.actor(torch.from_numpy(self.observation))).sample().item()
            )
            self.seen[t], self.actions[t] = self.observation, action
            self.observation, self.rewards[t], fell, timed_out, _ = self.env.step(action)
            self.ends[t] = fell or timed_out
            if self.ends[t]:
                self.observation = self.env.reset()[0]
        self.seen[STEPS] = self.observation

    def advantages(self, values: np.ndarray) -> np.ndarray:
        result, running = np.zeros(STEPS, np.float32), np.float32(0)
        for t in reversed(range(STEPS)):
            discount = GAMMA * (1 - self.ends[t])
            surprise = self.rewards[t] + discount * values[t + 1] - values[t]
            result[t] = running = surprise + discount * LAMBDA * running
        return result

    def update(self) -> None:
        seen, actions = torch.from_numpy(self.seen), torch.from_numpy(self.actions)
        with torch.no_grad():
            values = self.critic(seen)[:, 0]
            before = Categorical(logits=self.actor(seen[:-1])).log_prob(actions)
        gains = torch.from_numpy(self.advantages(values.numpy()))
        returns, gains = gains + values[:-1], (gains - gains.mean()) / (gains.std() + 1e-8)
        for _ in range(EPOCHS):
            order = self.rng.permutation(STEPS)
            for start in range(0, STEPS, BATCH):
                rows = order[start : start + BATCH]
                policy = Categorical(logits=self.actor(seen[rows]))
                ratio = (policy.log_prob(actions[rows]) - before[rows]).exp()
                gain = torch.min(ratio * gains[rows], ratio.clamp(0.8, 1.2) * gains[rows])
                error = (self.critic(seen[rows])[:, 0] - returns[rows]).square()
                self.optimizer.zero_grad()
                (0.5 * error - gain).mean().backward()
                self.optimizer.step()

    def iterate(self) -> float:
        """Gives the mean length of the episodes."""
        self.collect()
        self.update()
        return STEPS / max(float(self.ends.sum()), 1.0)


def train(iterations: int, compiles: bool) -> float:
    iterate = Agent().iterate
    if compiles:
        iterate = rushlight.compile(iterate)  # the added line
    start, lengths = time.perf_counter(), []
    for iteration in range(1, iterations + 1):
        lengths.append(iterate())
        if iteration % max(iterations // 5, 1) == 0:
            seconds, length = time.perf_counter() - start, np.mean(lengths[-10:])
            print(f"{iteration * STEPS:9,} steps {seconds:6.1f} s   episodes of {length:.0f}")
    assert max(lengths) > 3 * lengths[0], "it has not learnt"
    return time.perf_counter() - start


def main() -> None:
    iterations = int(sys.argv[1]) if len(sys.argv) > 1 else 500
    torch.set_num_threads(1)  # which is eager's fastest for networks so small
    print("Rushlight")
    ours = train(iterations, compiles=True)
    print("Eager")
    eager = train(iterations, compiles=False)
    print(f"{ours:.1f} s with compiling, against {eager:.1f} s: {eager / ours:.1f} times as fast")


if __name__ == "__main__":
    main()
