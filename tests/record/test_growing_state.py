"""State that grows or is swapped on every call must not cost a recording on every call."""

import collections

import numpy as np
import pytest
import torch

import rushlight
from helpers import same_as_eager


def run_both(make, calls):
    """Gives the compiled function, after checking its results and state against eager's."""
    torch.manual_seed(0)
    fn, state = make()
    wanted = [fn(torch.randn(3)) for _ in range(calls)], state()
    torch.manual_seed(0)
    fn, state = make()
    compiled = rushlight.compile(fn, fullgraph=True)
    torch.testing.assert_close(([compiled(torch.randn(3)) for _ in range(calls)], state()), wanted)
    return compiled


def growing_log():
    log = []

    def fn(x):
        first = not log
        log.append(x.sum().item())
        return x * len(log) + log[-1] + first

    return fn, lambda: log


def sliding_window():
    window = collections.deque(maxlen=3)

    def fn(x):
        window.append(x.sum().item())
        return sum(window) / len(window)

    return fn, lambda: list(window)


def swapped_data():
    weight = torch.nn.Parameter(torch.ones(3))
    first = weight.data

    def fn(x):
        (weight * x).sum().backward()
        weight.data = weight.data - 0.1 * weight.grad
        weight.grad = None
        return weight.sum().item()

    return fn, lambda: (weight.detach(), first)


def numpy_as_calculator():
    return lambda x: x / np.sqrt(np.prod(x.shape)), tuple


def legacy_constructors():
    rows = [[1, 2, 3]]

    def fn(x):
        rows[0][0] += 1
        return torch.Tensor(rows) * x + torch.LongTensor(rows[0]), torch.FloatTensor(2, 3).shape

    return fn, lambda: rows


@pytest.mark.parametrize(
    "make", [growing_log, sliding_window, swapped_data, numpy_as_calculator, legacy_constructors]
)
def test_recordings_stay_few(make):
    assert rushlight.stats(run_both(make, 40)).recordings <= 6


@same_as_eager(recordings=1)
def test_updating_a_dict_does_not_read_it(compile):
    seen = {"last": None}

    @compile
    def step(x):
        seen.update({"x": x + 1, "last": x * 2}, flag=True)

    for k in range(20):
        seen[f"entry {k}"] = k
        yield step(torch.full((3,), k)), list(seen.items())


@pytest.mark.parametrize("target", [dict, collections.Counter])
@pytest.mark.parametrize(
    "sources",
    [
        (),
        ([("a", 2), ("c", 3)],),
        ({1: 2, "a": 5},),
        (collections.ChainMap({"c": 4}),),
        (dict.fromkeys(map(str, range(100)), 1),),
        ([("c", 3), "bad pair"],),
        (5,),
        ({}, {}),
    ],
)
@same_as_eager
def test_every_form_of_update(compile, target, sources):
    seen = target(a=1, b=2)

    @compile
    def step(x):
        try:
            dict.update(seen, *sources, target=x + 1)
        except (TypeError, ValueError) as error:
            return str(error)

    for k in range(2):
        yield step(torch.full((3,), k)), list(dict.items(seen))
