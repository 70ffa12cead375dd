"""Flags on like objects do not multiply the paths."""

import numpy as np
import torch

from helpers import same_as_eager
from rushlight._record import _tags


class Unit:
    def __init__(self):
        self.alarm, self.since, self.level = False, None, None

    def step(self, turn):
        if torch.rand(()) < 0.3:
            self.alarm, self.since = True, turn
        elif self.alarm and turn - self.since > 1:
            self.alarm, self.since = False, None
        return 1 if self.since is None else turn - self.since


def simulating(units):
    def simulate():
        total = 0
        for turn in range(50):
            for unit in units:
                total += unit.step(turn)
        return total

    return simulate


@same_as_eager(native=True, recordings=60)
def test_the_paths_grow_with_the_count_of_objects_and_not_with_its_power(compile):
    units = [Unit() for _ in range(6)]
    simulate = compile(simulating(units))
    for _ in range(25):
        yield simulate(), units


@same_as_eager
def test_a_tagged_attribute_may_take_any_value_between_calls(compile):
    units = [Unit() for _ in range(3)]
    simulate = compile(simulating(units))
    for value in (None, 3, -2, 2.5, np.float32(1), np.int64(4), True, 2**60, None):
        units[1].alarm, units[1].since = value is not None, value
        yield simulate(), units


@same_as_eager
def test_reading_all_the_attributes_sees_the_tagged_ones(compile):
    units = [Unit() for _ in range(3)]
    run = simulating(units)
    simulate = compile(lambda: (run(), dict(vars(units[0])), vars(units[1])["since"]))
    for _ in range(6):
        yield simulate(), units


def test_an_attribute_that_the_call_leaves_alone_keeps_what_another_thread_has_assigned():
    function, args = _tags.Tagged(*_tags._encode(False)).deferred({"alarm": True}, "alarm")
    assert function(*args) is True
    function, args = _tags.Tagged.of(False).deferred({"alarm": True}, "alarm")
    assert function(*args) is False
