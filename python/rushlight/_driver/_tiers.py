"""How much of a function's NumPy code is compiled.

Leaving that code to Python is safe and quick, and the tensor work around it still gains. So code
with many paths, such as a list of environments, waits until the job has proved long, and code that
does not settle goes back to Python.
"""

from __future__ import annotations

import enum
import types
from typing import TYPE_CHECKING

from rushlight import _core

if TYPE_CHECKING:
    from rushlight._driver._capture import Capture

WORK_BEFORE_PROMOTION = 40e9  # in eager's nanoseconds
_SHARE_FOR_PROMOTION = 1 / 4
_FEWEST_CALLS = 16  # that tell whether a function will settle


class Tier(enum.Enum):
    NONE, FEW_PATHS, ALL = range(3)


def _unserved(function: Capture) -> int:
    return function.eager_calls + function.recordings


class Tiers:
    """Of a function's first segment, for all of them."""

    def __init__(self) -> None:
        self.tier = Tier.FEW_PATHS
        self.deferred: set[types.CodeType] = set()  # in which joins have had many copies
        self.is_mixed = False  # a recording has had both tensor work and NumPy's
        self.has_retreated = False
        self.calls = self.unserved = 0  # as this tier began; -1 until the next call notes them

    def note_recording(self, recording: _core.Recording) -> None:
        self.is_mixed |= 0 < recording.numpy_operators < recording.operators

    def consider_promotion(self, segment: Capture) -> None:
        """After a deferred call. The next call of the function starts afresh, and the running one
        only if it comes here again, since what is recorded for its rest serves no other."""
        if self.tier is Tier.ALL:
            segment.forget_sites()
        elif self.tier is Tier.FEW_PATHS and segment.budget.work >= WORK_BEFORE_PROMOTION:
            self.tier, self.calls = Tier.ALL, -1
            segment.budget.grant(WORK_BEFORE_PROMOTION * _SHARE_FOR_PROMOTION)
            segment.first.forget_sites()
            segment.first.segments.clear()

    def retreat(self, function: Capture) -> bool:
        """True if the call is worth another try. That happens once."""
        if self.has_retreated or not self.is_mixed:
            return False
        self.has_retreated, self.tier = True, Tier.NONE
        for segment in function.every_segment():
            segment.forget_sites()
        function.budget.grant(function.budget.reserve)
        return True

    def undo_retreat(self) -> None:
        """The fault was not NumPy's."""
        self.tier = Tier.FEW_PATHS

    def is_stuck(self, function: Capture, calls: int) -> bool:
        """Whether it has overdrawn, and most calls in this tier have lacked a program."""
        if self.calls < 0:
            self.calls, self.unserved = calls, _unserved(function)
        calls, unserved = calls - self.calls, _unserved(function) - self.unserved
        is_overdrawn = function.budget.is_spent() and not function.budget.unlimited
        has_overdrawn = is_overdrawn or (function.budget.announced and function.eager_calls > 0)
        return has_overdrawn and calls >= _FEWEST_CALLS and unserved > calls / 2
