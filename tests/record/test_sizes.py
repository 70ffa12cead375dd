"""Sizes and numbers that vary are symbols, so many values share a few recordings."""

import math
import random

import pytest
import torch

import rushlight
from helpers import attempt, ramp, same_as_eager

X = ramp(256, 3)

# For each, a function and its argument for the value k.
VARYING = {
    "tensor_slice_bound": (lambda i: X[0:i] * 2, torch.tensor),
    "integer_slice_bound": (lambda i: X[i:].sum(0), int),
    "square_corner": (lambda n: (X @ X.T)[:n, :n] + 1, torch.tensor),
    "mask": (lambda i: X[torch.arange(256) < i] * 2, torch.tensor),
    "nonzero": (lambda mask: mask.nonzero().flatten() + 1, lambda k: torch.arange(256) < k),
    "length": (lambda x: torch.cat([x, x * 2]).sum(0) / (len(x) + 1), lambda k: ramp(k, 3)),
    "float": (lambda rate: X * rate + math.sqrt(rate), lambda k: k / 7),
    "index": (lambda k: X[k] - X[-k], int),
    "draws": (lambda n: torch.rand(int(n), 2), torch.tensor),
    "arange": (lambda n: torch.arange(n) * 2 + torch.ones(n), int),
    "topk": (lambda k: X[:, 0].topk(k).values, int),
}


@pytest.mark.parametrize("name", VARYING)
@same_as_eager(recordings=5)
def test_two_hundred_values_cost_five_recordings_at_most(compile, name):
    function, argument = VARYING[name]
    function = compile(function)
    for k in random.sample(range(200), 200):
        yield function(argument(k))


def test_a_changing_float_compiles_nothing():
    compiled = rushlight.compile(lambda x, rate: (x * rate).floor() - rate, fullgraph=True)
    compiled(X, 0.25), compiled(X, 0.75)
    before = rushlight.stats(compiled).compiler_runs
    for k in range(50):
        assert torch.equal(compiled(X, k / 3), (X * (k / 3)).floor() - k / 3)
    assert rushlight.stats(compiled).compiler_runs == before


@same_as_eager
def test_slice_bounds_that_are_negative_or_too_large(compile):
    cut = compile(lambda x, start, stop: (x[start:stop], x[start:stop:2] + 1))
    x, bounds = ramp(6), [3, -2, 0, 1, 6, 99, -99]
    for start in bounds:
        for stop in bounds:
            yield cut(x, torch.tensor(start), torch.tensor(stop)), x


@same_as_eager
def test_sizes_zero_and_one_broadcast_and_squeeze_as_in_eager(compile):
    combine = compile(lambda a, b: (a + b).squeeze(), dynamic=True)
    for rows, others in (4, 4), (1, 4), (4, 1), (1, 1), (0, 1), (0, 0), (5, 4), (5, 5):
        yield attempt(combine, ramp(rows, 3), ramp(others, 3))


@same_as_eager
def test_reductions_of_an_empty_selection(compile):
    average = compile(lambda x, limit: (x[x > limit].sum(), x[x > limit].mean()))
    greatest = compile(lambda x, limit: x[x > limit].max())
    for limit in 0, 2, 99, 1, 99:
        yield average(ramp(8), torch.tensor(limit)), attempt(greatest, ramp(8), torch.tensor(limit))


@same_as_eager(recordings=5, native=True)
def test_resetting_the_episodes_that_ended(compile):
    state = torch.zeros(6, 2)

    @compile
    def step():
        state.add_(torch.rand(6, 2))
        done = state[:, 0] > 2
        state[done] = torch.rand(int(done.sum()), 2)
        return done

    for _ in range(100):
        yield step(), state


@same_as_eager(recordings=3)
def test_a_cache_that_grows(compile):
    cache = {"keys": ramp(2, 3)}

    @compile
    def step(x):
        cache["keys"] = torch.cat([cache["keys"], x[None]])
        return cache["keys"] @ x

    for k in range(40):
        yield step(X[k]), cache


@same_as_eager(recordings=5)
def test_sizes_that_only_a_host_call_knows(compile):
    distinct = compile(lambda x: torch.unique(x) * 2)
    for limit in range(1, 30):
        yield distinct(torch.randint(limit, (40,)))


@same_as_eager(recordings=2)
def test_results_hold_plain_numbers_and_tensors(compile):
    describe = compile(lambda x: (x.shape, x.numel() / 2, len(x) > 4, x.stride(), x.view(-1)))
    for rows in range(2, 9):
        yield describe(ramp(rows, 3))


ARITHMETIC = {
    "division": lambda a, b: (a // b, a % b, a / b, divmod(a, b)),
    "rounding": lambda a, b: (round(a / 2), int(a / b), math.floor(a / b), math.ceil(a / b)),
    "extremes": lambda a, b: (min(a, b), max(a, b, 0), abs(a), -a),
    "powers": lambda a, b: (a**2, 2.0**b, a * b * 2**61),
    "types": lambda a, b: (type(a) is int, isinstance(b, float), (a < b) + (a == b), bool(a)),
}


@pytest.mark.parametrize("name", ARITHMETIC)
@pytest.mark.parametrize("kind", [int, float])
@same_as_eager
def test_symbols_have_pythons_arithmetic(compile, name, kind):
    calculate = compile(ARITHMETIC[name])
    for a, b in (1, 2), (0, 1), (-1, 2), (7, -2), (-7, -3), (5, 0), (3, 3), (5, 2):
        yield attempt(calculate, kind(a), kind(b))


@same_as_eager(recordings=3)
def test_a_test_of_a_size_is_passed_as_a_flag(compile):
    function = compile(lambda x: (x.sum(0, keepdim=len(x) > 4), torch.full((), len(x) > 6)))
    for count in range(2, 12):
        yield function(torch.ones(count, 2))
