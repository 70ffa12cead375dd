"""What follows when a call into Python, which the user has not asked for, has tensor work.

See src/binding/record/hidden_work.h for the watching itself.
"""

from __future__ import annotations

import types
from typing import TYPE_CHECKING

from rushlight._driver._regions import Stack
from rushlight._record._sites import Site
from rushlight._record._snapshots import Point
from rushlight._trace import _session

if TYPE_CHECKING:
    from rushlight._driver._capture import Capture

# In one call: enough to take it apart, and enough for regions or a fallback where that cannot be.
FEW_OPERATORS, MANY_OPERATORS = 2, 8
_CALLS_BETWEEN_REVIEWS = 4096
SET_UP_CALLS = 2  # whose work is unlikely to come again


class Watch:
    """Of the call before one segment."""

    def __init__(self, site: Site, point: Point) -> None:
        self.site, self.point, self.count = site, point, 0

    def note(self, segment: Capture, stacks: list[Stack], calls: dict[types.CodeType, int]) -> None:
        """Later calls are watched ever more rarely, and not just at the powers of two, since work
        often comes on every n-th step."""
        self.count += 1
        segment.calls_to_watch = int(1.5 ** min(self.count, 50))
        if self.site.is_deferred:
            segment.calls_to_watch = min(segment.calls_to_watch, _CALLS_BETWEEN_REVIEWS)
            segment.first.tiers.consider_promotion(segment)
        if self.site.callee and len(stacks) >= FEW_OPERATORS:
            segment.watch, segment.calls_to_watch = None, 0
            _look_deeper(segment.first, stacks)
        elif len(stacks) >= MANY_OPERATORS and self.count > SET_UP_CALLS:
            segment.calls_to_watch = 0
            segment.regions.add_functions(stacks, calls, len(self.point.callers), only_parts=False)
            if self.site.under_c and not segment.regions.functions:
                segment.calls_to_watch = int(segment.options.fullgraph)  # which raises each time
                place, name = self.point.origin or ("<unknown>", 0), self.point.call or "next"
                reason = f"{name} needs Python in code that C calls, and has tensor work too"
                segment.report_fallback(place, reason)


def _look_deeper(function: Capture, stacks: list[Stack]) -> None:
    """Takes back each site that hides such code. The next recording will choose one inside it."""
    with _session.recording_lock:
        function.tensor_code.update(*stacks)
        for segment in function.every_segment():
            sites = segment.hints.python_sites
            hiding = [key for key, site in sites.items() if site.callee in function.tensor_code]
            for key in hiding:
                del sites[key]
            if hiding:
                segment.variants.clear()
                segment.is_new = True
