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
_MOST_OVERDRAFTS, _CALLS_BETWEEN_OVERDRAFTS = 8, 4


class Tier(enum.Enum):
    NONE, FEW_PATHS, ALL = range(3)


class Tiers:
    """Of a function's first segment, for all of them."""

    def __init__(self) -> None:
        self.tier = Tier.FEW_PATHS
        self.deferred: set[types.CodeType] = set()  # in which joins have had many copies
        self.is_mixed = False  # a recording has had both tensor work and NumPy's
        self.has_retreated = False
        self.overdrafts = self.last_overdraft = 0

    def note_recording(self, recording: _core.Recording) -> None:
        self.is_mixed |= 0 < recording.numpy_operators < recording.operators

    def consider_promotion(self, segment: Capture) -> None:
        """After a deferred call. The next call of the function starts afresh, and the running one
        only if it comes here again, since what is recorded for its rest serves no other."""
        if self.tier is Tier.ALL:
            segment.forget_sites()
        elif self.tier is Tier.FEW_PATHS and segment.budget.work >= WORK_BEFORE_PROMOTION:
            self.tier = Tier.ALL
            segment.budget.grant(WORK_BEFORE_PROMOTION * _SHARE_FOR_PROMOTION)
            segment.first.forget_sites()

    def retreat(self, function: Capture) -> bool:
        """True if the call is worth another try. That happens once."""
        if self.has_retreated or not self.is_mixed:
            return False
        self.has_retreated, self.tier = True, Tier.NONE
        for segment in function.every_segment():
            segment.forget_sites()
        return True

    def undo_retreat(self) -> None:
        """The fault was not NumPy's."""
        self.tier = Tier.FEW_PATHS

    def keeps_overdrawing(self, call_number: int) -> bool:
        is_close = 0 <= call_number - self.last_overdraft <= _CALLS_BETWEEN_OVERDRAFTS
        self.overdrafts, self.last_overdraft = self.overdrafts * is_close + 1, call_number
        return self.overdrafts >= _MOST_OVERDRAFTS
