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
    from rushlight._driver._budget import Budget
    from rushlight._driver._capture import Capture
    from rushlight._record._sites import Site

WORK_BEFORE_PROMOTION = 40e9  # in eager's nanoseconds
_GRANT_FOR_PROMOTION = WORK_BEFORE_PROMOTION / 4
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
        self.is_mixed |= bool(recording.numpy_operators and recording.working_operators)

    @property
    def is_waiting(self) -> bool:
        return bool(self.deferred) and self.tier is not Tier.ALL and not self.has_retreated

    def note_site(self, site: Site, budget: Budget) -> Site:
        """Beside a deferred call the other NumPy code gains little, and takes recordings that a
        limited budget needs for the tensor work. So that waits too."""
        if site.is_deferred and self.tier is Tier.FEW_PATHS and not budget.unlimited:
            self.tier = Tier.NONE
            budget.grant(budget.reserve)
        return (
            site._replace(is_deferred=True) if self.is_waiting and self.tier is Tier.NONE else site
        )

    def consider_promotion(self, segment: Capture) -> None:
        """After a deferred call. The next call of the function starts afresh, and the running one
        only if it comes here again, since what is recorded for its rest serves no other."""
        if self.tier is Tier.ALL:
            segment.forget_sites()
        elif self.is_waiting and segment.budget.work >= WORK_BEFORE_PROMOTION:
            self.tier, self.calls = Tier.ALL, -1
            segment.budget.grant(_GRANT_FOR_PROMOTION)
            segment.first.forget_sites()
            segment.first.segments.clear()

    def retreat(self, function: Capture) -> bool:
        """True if the call is worth another try. That happens once."""
        if self.has_retreated or self.tier is Tier.NONE or not self.is_mixed:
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
