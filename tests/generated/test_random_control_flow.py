"""Random branches and loops agree with eager. RUSH_LONG_TESTS=1 runs many."""

import os

import pytest

from helpers import interrupted
from random_control_flow import check

LONG = os.environ.get("RUSH_LONG_TESTS", "0") != "0"


@pytest.mark.parametrize(
    ("backend", "first", "quick", "long"),
    [("reference", 0, 40, 3000), ("eager", 10_000, 5, 300), ("native", 20_000, 8, 300)],
)
def test_programs_agree_with_eager(backend, first, quick, long):
    count = long if LONG else quick
    joined = sum(check(seed, backend) for seed in range(first, first + count))
    assert joined > count / 3


def test_gradients_agree_with_eager():
    count = 1500 if LONG else 40
    joined = sum(check(seed, "reference", gradients=True) for seed in range(30_000, 30_000 + count))
    assert joined > count / 4


@pytest.mark.parametrize(
    ("backend", "gradients", "first", "quick"),
    [
        ("reference", False, 100_000, 40),
        ("native", False, 200_000, 5),
        ("reference", True, 300_000, 8),
    ],
)
def test_calls_into_python_have_eagers_effects(backend, gradients, first, quick):
    seeds = range(first, first + quick * (100 if LONG else 1))
    assert sum(check(seed, backend, gradients, wraps=True) for seed in seeds) > len(seeds) / 3


@pytest.mark.parametrize("wraps", [False, True])
def test_a_callee_finds_eagers_variables_in_its_callers_frames(wraps):
    seeds = range(500_000, 500_000 + (1000 if LONG else 12))
    native = [check(seed, "reference", seed % 4 == 0, wraps, reads_frames=True) for seed in seeds]
    assert sum(native) > len(seeds) / 4


def test_so_it_does_after_a_loop_has_committed_for_a_signal():
    with interrupted():
        for seed in range(600_000, 600_000 + (1000 if LONG else 12)):
            check(seed, "reference", reads_frames=True)


def test_loops_commit_for_signals_and_go_on():
    with interrupted():
        for seed in range(400_000, 400_000 + (2000 if LONG else 15)):
            check(seed, "reference")
