"""Random calls agree with eager. RUSH_LONG_TESTS=1 runs many; RUSH_PROGRAMS=n runs n."""

import os
import random

import pytest

from other_calls import FUNCTIONS, MODULES
from random_calls import MODES, SOURCES, generate, run
from rushlight._operators import _composites, _modes

LONG = os.environ.get("RUSH_LONG_TESTS", "0") != "0"


def test_calls_agree_with_eager():
    every = len(SOURCES) * len(MODES)
    count = int(os.environ.get("RUSH_PROGRAMS", every if LONG else 200))
    seeds = range(count) if count >= every else random.Random(0).sample(range(every), count)
    programs = (program for program in map(generate, seeds) if program.calls)
    differences, captured = zip(*map(run, programs), strict=True)
    assert not any(differences), "\n".join(filter(None, differences))
    assert sum(captured) > 0.9 * len(captured)  # or Python is compared with itself


@pytest.mark.parametrize("mode", ["plain", "gradients"])
def test_the_table_agrees_with_eager(mode):
    differences = [run(generate(0, name, mode))[0] for name in (*FUNCTIONS, *MODULES)]
    assert not any(differences), "\n".join(filter(None, differences))


@pytest.mark.parametrize(
    ("name", "operator"),
    [
        ("tensor_split", "tensor_split"),
        ("pad_packed_sequence", "_pad_packed_sequence"),
        ("max_pool1d_over_time", "max_pool1d"),
    ],
)
def test_a_composite_that_is_decomposed_regardless_is_noticed(monkeypatch, name, operator):
    monkeypatch.setitem(_composites.ROUTES, operator, _modes._plainly)
    assert any(run(generate(seed, name, "plain"))[0] for seed in range(5))
