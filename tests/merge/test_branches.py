"""A decision on a value that varies is a branch, whose other side is recorded when it is taken."""

import random

import pytest
import torch

import rushlight
from helpers import ramp, same_as_eager

X = ramp(8)

COINS = {
    "item": lambda: torch.rand(1).item() < 0.5,
    "tensor": lambda: torch.rand(()) < 0.5,
    "float": lambda: float(torch.rand(())) < 0.5,
    "tolist": lambda: torch.randint(2, (3,)).tolist()[1],
    "any": lambda: (torch.rand(3) < 0.2).any(),
    "python": lambda: random.random() < 0.5,
}


@pytest.mark.parametrize("name", COINS)
@same_as_eager(recordings=2, native=True)
def test_a_coin_is_flipped_on_every_call(compile, name):
    coin = COINS[name]
    step = compile(lambda x: x.relu() if coin() else -x)
    for _ in range(20):
        yield step(X)


@same_as_eager(recordings=3)
def test_each_side_has_its_own_result_and_draws(compile):
    @compile
    def step(x):
        draw = random.random()
        if draw < 0.3:
            return None
        if draw < 0.6:
            return {"noise": torch.rand(5), "draw": draw}
        return x, x.long()

    for _ in range(20):
        yield step(X)


@same_as_eager(recordings=8)
def test_layers_skipped_at_random(compile):
    @compile
    def step(x):
        skipped = x * 2
        for shift in 1.0, 2.0, 3.0:
            if torch.rand(()) < 0.5:
                x = x.abs() + shift
        return x + skipped

    for _ in range(60):
        yield step(X)


@same_as_eager
def test_a_new_path_may_need_a_value_that_earlier_paths_overwrote(compile):
    @compile
    def step(x, sign):
        first, second = x * 2, x * 3
        if sign > 0:
            second.add_(1)
            return second if sign > 1 else second + first
        return first - second

    for sign in 2, 1, -1, 2, 1, -1:
        yield step(X, torch.tensor(sign))


@same_as_eager(recordings=4)
def test_a_decaying_threshold_is_not_pinned(compile):
    state = {"epsilon": 1.0}

    @compile
    def act(x):
        state["epsilon"] = max(0.1, state["epsilon"] * 0.97)
        return torch.randint(8, ()) if random.random() < state["epsilon"] else x.argmax()

    for _ in range(200):
        yield act(X), state


@same_as_eager(recordings=4)
def test_a_counter_that_is_tested_now_and_then(compile):
    state = {"steps": 0}

    @compile
    def step(x):
        state["steps"] += 1
        return -x if state["steps"] % 7 == 0 else x.relu()

    for _ in range(50):
        yield step(X), state


@same_as_eager(recordings=6)
def test_a_loop_that_runs_until_it_converges(compile):
    @compile
    def halve(x):
        steps = 0
        while x.abs().max() > 1:
            x, steps = x / 2, steps + 1
        return x, steps

    for scale in 0.1, 8, 1, 4, 0.5, 2, 8, 0.1:
        yield halve(X * scale)


@same_as_eager
def test_a_tensor_may_count_a_loop_or_index_a_list(compile):
    @compile
    def apply(x, count):
        for _ in range(count):
            x = x * 2
        return [torch.neg, torch.abs, torch.relu][count](x)

    for count in 0, 2, 1, 2, 0:
        yield apply(X, torch.tensor(count))


@same_as_eager
def test_nan_takes_eagers_side(compile):
    sides = compile(lambda x: ["yes" if test else "no" for test in (x < 1, not x.item() >= 1, x)])
    for value in 0.0, torch.nan, 2.0, -0.0, torch.inf:
        yield sides(torch.tensor(value))


@same_as_eager(recordings=2)
def test_torch_cond(compile):
    def by_cond(x):
        return torch.cond(x.sum() > 0, torch.relu, torch.neg, (x,))

    def by_if(x):
        return x.relu() if x.sum() > 0 else -x

    # Eager's own torch.cond starts Dynamo, so the eager run uses the `if` that it stands for.
    compiled = compile(by_cond)
    for sign in 1, -1, 1:
        yield (by_if if compiled is by_cond else compiled)(X * sign)


def test_a_new_path_through_compiled_kernels_runs_no_compiler():
    def layers(x, skips):
        for skip in skips.tolist():
            if x.sum() * skip == 0:
                x = (x * 3).remainder(7) + 1
        return x

    compiled = rushlight.compile(layers, fullgraph=True)
    patterns = [torch.tensor([n >> bit & 1 for bit in range(5)]) for n in range(32)]
    for skips in patterns[:16]:
        compiled(X, skips.roll(1))
    for skips in patterns[:8]:
        compiled(X, skips.roll(2) | torch.tensor([1, 0, 0, 0, 0]))
    before = rushlight.stats(compiled)
    for skips in patterns:
        assert torch.equal(compiled(X, skips), layers(X, skips))
    after = rushlight.stats(compiled)
    assert after.recordings > before.recordings
    assert after.compiler_runs == before.compiler_runs
