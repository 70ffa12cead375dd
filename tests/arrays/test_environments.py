"""Gymnasium's own environments, unchanged."""

import copy
import itertools
import time

import gymnasium as gym
import numpy as np
import pytest
import torch

import rushlight
from helpers import fallbacks, state_of
from rushlight._driver import _tiers

CLASSIC = "CartPole-v1 Pendulum-v1 Acrobot-v1 MountainCar-v0 MountainCarContinuous-v0".split()
STEPS, STEPS_PER_CALL = 10_000, 20


def started(name):
    """Past the checks that only its first steps get."""
    env = gym.make(name)
    env.action_space.seed(0)
    for _ in range(2):
        env.reset(seed=0)
        for _ in range(3):
            env.step(env.action_space.sample())
    return env


def play(env, actions):
    rows = []
    for action in actions:
        observation, reward, ended, cut, _ = env.step(action)
        rows.append(np.concatenate([observation, np.array([reward, ended, cut], float)]))
        if ended or cut:
            env.reset()
    return np.array(rows)


@pytest.mark.parametrize("name", CLASSIC)
def test_an_environment_follows_eagers_trajectory_and_stream(name, recwarn):
    """Chaos would blow up a last bit, so each call starts from eager's state."""
    eager, ours, compiled = started(name), started(name), rushlight.compile(play)
    for _ in range(STEPS // STEPS_PER_CALL):
        actions = np.array([eager.action_space.sample() for _ in range(STEPS_PER_CALL)])
        np.testing.assert_allclose(compiled(ours, actions), play(eager, actions), 1e-5, 1e-6)
        assert state_of(ours.np_random) == state_of(eager.np_random)
        assert type(ours.unwrapped.state) is type(eager.unwrapped.state)
        np.testing.assert_allclose(ours.unwrapped.state, eager.unwrapped.state, 1e-5, 1e-6)
        ours.unwrapped.state = copy.copy(eager.unwrapped.state)
    counts = rushlight.stats(compiled)
    # NumPy 2.6 warns of a call in Acrobot, which is then left to it.
    warns = any(each.category is FutureWarning for each in recwarn)
    assert counts.eager_calls == 0 and (warns or counts.host_ops == [])


def collecting():
    envs = gym.vector.SyncVectorEnv([lambda: started("CartPole-v1")] * 3)
    seen = torch.zeros(40, 3, 4)
    envs.reset(seed=0)

    def collect():
        for step in range(len(seen)):
            seen[step] = torch.from_numpy(envs.step(torch.randint(2, (3,)).numpy())[0])
        return seen.clone(), [each.unwrapped.steps_beyond_terminated for each in envs.envs]

    return collect


@pytest.mark.parametrize("fullgraph", [False, True])
def test_a_list_of_environments_is_compiled_once_the_job_has_proved_long(monkeypatch, fullgraph):
    def is_in_python():
        return any("step" in name for name in rushlight.stats(compiled).host_ops)

    torch.manual_seed(0)
    expected = [collect() for collect in [collecting()] * 12]
    torch.manual_seed(0)
    compiled = rushlight.compile(collecting(), fullgraph=fullgraph)
    actual = [compiled() for _ in range(2)]
    assert is_in_python()
    monkeypatch.setattr(_tiers, "WORK_BEFORE_PROMOTION", 0)
    actual += [compiled() for _ in range(10)]
    for (seen, flags), (eager_seen, eager_flags) in zip(actual, expected, strict=True):
        torch.testing.assert_close(seen, eager_seen)
        assert flags == eager_flags
    assert not is_in_python()


def test_numpy_code_that_does_not_settle_goes_back_to_python():
    def playing():
        env, weights = started("FrozenLake-v1"), torch.eye(16, 4)

        def act(state):
            for _ in range(8):
                action = (weights[state] + torch.rand(4)).argmax().item()
                state, _, ended, cut, _ = env.step(action)
                state = env.reset()[0] if ended or cut else state
            return state

        return act

    def states(act):
        torch.manual_seed(0)
        return list(itertools.accumulate(range(150), lambda state, _: act(state)))

    compiled = rushlight.compile(playing())
    with fallbacks():
        assert states(compiled) == states(playing())
    counts = rushlight.stats(compiled)
    assert any(name.endswith(".step") for name in counts.host_ops)
    assert counts.eager_calls < 30


def test_the_checks_of_a_new_environment_end_no_segment():
    env = gym.make("CartPole-v1")
    env.reset(seed=0)
    compiled = rushlight.compile(lambda: [env.step(1)[0] for _ in range(3)], fullgraph=True)
    compiled()
    assert rushlight.stats(compiled).host_ops == []


@pytest.mark.parametrize("reads_clock", [False, True])
def test_dear_numpy_code_waits_only_beside_calls_into_python(monkeypatch, reads_clock):
    monkeypatch.setattr(_tiers, "_MOST_SPENT_BESIDE_PYTHON", 0)

    def act(state, rate):
        if reads_clock:
            time.monotonic()
        return torch.from_numpy(np.tanh(state) * rate).sin()

    compiled, state = rushlight.compile(act), np.ones(3)
    for rate in (1.0, 2.0, 3.0):
        torch.testing.assert_close(compiled(state, rate), act(state, rate))
    assert any("tanh" in name for name in rushlight.stats(compiled).host_ops) == reads_clock
