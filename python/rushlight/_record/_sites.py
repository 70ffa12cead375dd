"""Chooses what becomes a call into Python, when a recording meets what no program can hold.

That is the outermost enclosing call that has no tensor work, which takes `env.step` whole rather
than ufunc by ufunc. Failing that, it is the one instruction.
"""

from __future__ import annotations

import gc
import os
import types
from collections.abc import Container
from typing import Any, NamedTuple

import numpy as np

from rushlight import _core
from rushlight._calls._tensor_work import imports_torch, suggests_tensor_work
from rushlight._record._bytecode import flow_of
from rushlight._record._instructions import as_call
from rushlight._record._resume_code import origin_of, prologue_length
from rushlight._trace._frames import is_own
from rushlight._trace._session import Session

_NUMPY_FOLDER = os.path.dirname(np.__file__) + os.sep
_MOST_SITES_INSIDE = 6
_FEWEST_NUMPY_CALLS = 16  # that take about as long as a commit point


class Site(NamedTuple):
    key: Any  # see src/binding/record/frames.h; or a cache's address with a key that it lacks
    named: Any  # what the key stands for by its address
    callee: types.CodeType | None = None  # which has been taken for free of tensor work
    under_c: bool = False  # C code has called the code that needs Python, so all of that goes too
    reason: str = ""
    is_deferred: bool = False  # it could be compiled: see _driver/_tiers.py


def _variables(frame: types.FrameType) -> list[Any]:
    slots = range(len(flow_of(frame.f_code).names))
    found = [_core.frame_slot(frame, slot, None) for slot in slots]
    cells = [x for x in found if type(x) is types.CellType]
    return [*found, *gc.get_referents(*cells)]


class Chooser:
    def __init__(
        self, session: Session, tensor_code: Container[types.CodeType], sites: dict[Any, Site]
    ) -> None:
        self.session, self.recording = session, session.recording
        self.tensor_code, self.sites = tensor_code, sites

    def _is_worth_entering(self, frame: types.FrameType) -> bool:
        """For its work in NumPy, unless too much of it has turned out to need Python."""
        code = frame.f_code
        if not self.session.compiles_numpy or code.co_filename.startswith(_NUMPY_FOLDER):
            return False
        inside = sum(type(x.named) is list and code in x.named for x in self.sites.values())
        return (
            self.recording.numpy_calls_in(frame) >= _FEWEST_NUMPY_CALLS
            and inside < _MOST_SITES_INSIDE
        )

    def _is_free_of_tensor_work(self, frame: types.FrameType) -> bool:
        code = frame.f_code
        if self.recording.operators_in(frame) or origin_of(code):
            return False
        return is_own(code.co_filename) or not (
            code in self.tensor_code or suggests_tensor_work(frame, _variables(frame))
        )

    def enclosing_call(self, enters_numpy: bool = True) -> Site | None:
        frames, found = self.recording.frames()[0], None
        # The first two are the call of the compiled function, and that function.
        for depth in range(len(frames) - 1, 1, -1):
            if not self._is_free_of_tensor_work(frames[depth]):
                break
            callee = frames[depth].f_code
            is_entered = enters_numpy and self._is_worth_entering(frames[depth])
            if not (is_own(callee.co_filename) or is_entered):
                key = self.recording.site_of(frames[depth - 1], callee)
                found = Site(key, [frame.f_code for frame in frames], callee)
        return found

    def call_to_defer(self) -> Site | None:
        """The outermost that has NumPy's work and no other, in a function with tensor work."""
        frames, site = self.recording.frames()[0], self.enclosing_call(enters_numpy=False)
        if not site or self.session.deferred is None or not self.recording.operators_in(frames[1]):
            return None
        callee = next(frame for frame in frames if frame.f_code is site.callee)
        if not self.recording.numpy_calls_in(callee):
            return None
        self.session.deferred.add(frames[-1].f_code)
        return site._replace(is_deferred=True)

    def instruction(self, may_hide: bool = False) -> Site | None:
        """The one that has led here, if Python can run it alone."""
        frames, are_all = self.recording.frames()
        if len(frames) < 2 or frames[-1].f_lasti < prologue_length(frames[-1].f_code):
            return None
        frame = frames[-1]
        name = flow_of(frame.f_code).decode(frame.f_lasti).opname
        if not (name in ("CALL", "CALL_KW", "CALL_FUNCTION_EX") or as_call(frame)):
            return None
        named = [each.f_code for each in frames]
        return Site(self.recording.site_of(frame), named, under_c=not (are_all or may_hide))

    def advance_of(self, generator: Any) -> Site | None:
        """The loop that is running the generator."""
        frames = self.recording.frames()[0]
        if generator.gi_frame not in frames[2:]:
            return None
        outer = frames[: frames.index(generator.gi_frame)]
        return Site(self.recording.site_of(outer[-1]), [frame.f_code for frame in outer])

    def is_in_library(self) -> bool:
        """Whether the innermost frame could go whole, and is of code that knows neither tensors nor
        arrays that are compiled."""
        frames, are_all = self.recording.frames()
        has_arrays = any(value is np for value in frames[-1].f_globals.values())
        is_compiled = imports_torch(frames[-1]) or (has_arrays and self.session.compiles_numpy)
        return are_all and bool(self.enclosing_call()) and not is_compiled
