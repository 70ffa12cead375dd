"""Random branches and loops agree with eager. RUSH_LONG_TESTS=1 runs many."""

import os

import pytest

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
    count = 1500 if LONG else 15
    joined = sum(check(seed, "reference", gradients=True) for seed in range(30_000, 30_000 + count))
    assert joined > count / 4
