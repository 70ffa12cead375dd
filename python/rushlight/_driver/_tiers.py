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
from rushlight._driver._budget import ALLOWANCE, Budget

if TYPE_CHECKING:
    from rushlight._driver._capture import Capture
    from rushlight._record._sites import Site

WORK_BEFORE_PROMOTION = 40e9  # in eager's nanoseconds
_GRANT_FOR_PROMOTION = WORK_BEFORE_PROMOTION / 4
_MOST_SPENT_BESIDE_PYTHON = ALLOWANCE / 6
_FEWEST_CALLS = 16  # that tell whether a function will settle


class Tier(enum.IntEnum):
    NONE, NONE_YET, FEW_PATHS, ALL = range(4)


def _unserved(function: Capture) -> int:
    return function.eager_calls + function.recordings


class Tiers:
    """Of a function's first segment, for all of them."""

    def __init__(self) -> None:
        self.tier = Tier.FEW_PATHS
        self.deferred: set[types.CodeType] = set()  # in which joins have had many copies
        self.is_mixed = False  # a recording has had both tensor work and NumPy's
        self.spent = 0.0  # on recordings with NumPy's work
        self.has_retreated = False
        self.calls = self.unserved = 0  # as this tier began; -1 until the next call notes them

    @property
    def compiles_numpy(self) -> bool:
        return self.tier >= Tier.FEW_PATHS

    def _wait(self, budget: Budget) -> None:
        """Beside calls into Python, NumPy's code gains little, and takes recordings that a limited
        budget needs for the tensor work."""
        if self.tier is Tier.FEW_PATHS and not budget.unlimited:
            self.tier = Tier.NONE_YET
            budget.grant(budget.reserve)

    def note_recording(self, recording: _core.Recording, price: float, function: Capture) -> None:
        self.is_mixed |= bool(recording.numpy_operators and recording.working_operators)
        self.spent += price if recording.numpy_operators else 0
        if self.is_mixed and function.calls_python and self.spent > _MOST_SPENT_BESIDE_PYTHON:
            self._wait(function.budget)

    def note_site(self, site: Site, budget: Budget) -> Site:
        if site.is_deferred:
            self._wait(budget)
        return site._replace(is_deferred=True) if self.tier is Tier.NONE_YET else site

    def consider_promotion(self, segment: Capture) -> None:
        """After a deferred call. The next call of the function starts afresh, and the running one
        only if it comes here again, since what is recorded for its rest serves no other."""
        if self.tier is Tier.ALL:
            segment.forget_sites()
        elif self.tier is not Tier.NONE and segment.budget.work >= WORK_BEFORE_PROMOTION:
            self.tier, self.calls = Tier.ALL, -1
            segment.budget.grant(_GRANT_FOR_PROMOTION)
            segment.first.forget_sites()
            segment.first.segments.clear()

    def retreat(self, function: Capture) -> bool:
        """True if the call is worth another try. That happens once."""
        if self.has_retreated or not (self.compiles_numpy and self.is_mixed):
            return False
        self.has_retreated, self.tier = True, Tier.NONE
        for segment in function.every_segment():
            segment.forget_sites()
        function.budget.grant(max(function.budget.reserve - max(function.budget.balance, 0), 0))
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
