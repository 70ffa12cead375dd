"""Random programs over Python objects. RUSH_PROGRAMS=n or RUSH_LONG_TESTS=1 runs more of them."""

import os

import pytest

import random_objects
from rushlight._calls import _allowed, _objects

LONG = os.environ.get("RUSH_LONG_TESTS", "0") != "0"
COUNT = int(os.environ.get("RUSH_PROGRAMS", 5000 if LONG else 300))


def test_programs_do_what_eager_does():
    results = [random_objects.run(seed) for seed in range(COUNT)]
    differences = [difference for difference, _ in results if difference]
    assert not differences, differences[0]
    assert sum(captured for _, captured in results) >= 0.7 * COUNT


FAULTS = {
    "special methods in C": lambda patch: patch.setattr(_objects, "unseen_method", lambda _: None),
    "attribute hooks in C": lambda patch: patch.setattr(_objects, "Explicit", lambda item: item),
    "fields of str.format": lambda patch: patch.delitem(
        _allowed.NATIVE_REPLACEMENTS, ("str", "format")
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_missing_guard_is_caught(fault, monkeypatch):
    FAULTS[fault](monkeypatch)
    assert any(random_objects.run(seed)[0] for seed in range(1000))
