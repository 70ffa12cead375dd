"""What a recording calls instead of functions that look at the caller's frame."""

from __future__ import annotations

import sys
import types
from collections.abc import Callable
from typing import Any, NoReturn

from rushlight import _core
from rushlight._trace import _followed
from rushlight._trace._frames import is_own, variable_names
from rushlight._trace._session import LocalDict, current

_MISSING = object()


def variables_of(frame: types.FrameType) -> dict[str, Any]:
    code, found = frame.f_code, {}
    for slot, name in enumerate(variable_names(code)):
        value = _core.frame_slot(frame, slot, _MISSING)
        if value is not _MISSING and name in (*code.co_cellvars, *code.co_freevars):
            value = current().recording.read_cell(value, _MISSING)
        if value is not _MISSING:
            found[name] = value
    return found


def local_variables() -> dict[str, Any]:
    session, frame = current(), sys._getframe(1)
    code = frame.f_code
    if "locals" not in code.co_names:  # then it may have dead variables
        session.refuse_unless_it_raises("it calls locals() by another name", whole_call=True)
    if sys.version_info >= (3, 13):
        return variables_of(frame)
    # Before that a frame has one dict, which each call of locals() brings up to date.
    if session.committer.leaves_locals_to_python(frame):
        session.recording.ask_for_python("Python may hold the dict that locals() gives")
    found = frame.f_locals
    found.update(variables_of(frame))
    if not found.keys() <= set(variable_names(code)):  # which a join would not know of
        session.committer.leave_locals_to_python(code)
    session.local_dicts[id(found)] = LocalDict(found, id(frame), code)
    return found


def global_variables() -> dict[str, Any]:
    return current().recording.hold(sys._getframe(1).f_globals)


def _leave_whole_call(what: str) -> NoReturn:
    session = current()
    session.committer.ask_for(session.recording.unrecorded(session.committer.choose, True))
    session.recording.refuse(f"it uses {what}, which looks at its frames")


def in_its_frame(function: Any) -> Callable[..., Any]:
    """For one that cannot be called from any other frame."""
    return lambda *_, **__: _leave_whole_call(function.__name__)


def _names_in(cls: type) -> str:
    return "\0".join(dir(cls))


def list_names(*args: Any) -> list[str]:
    """`dir`"""
    recording = current().recording
    if not args:
        _leave_whole_call("dir")
    if not (isinstance(args[0], type) and type(args[0]).__dir__ is type.__dir__):
        recording.ask_for_python("it calls dir on an object that is no plain class")
    return recording.probe(args[0], _names_in).split("\0")


class _Place:
    """Stands for a frame of the call, of which the path fixes the file and the line."""

    def __init__(self, frame: Any, depth: int) -> None:
        while is_own(frame.f_code.co_filename) or depth > 0:
            if frame.f_code is _followed.call.__code__:  # beyond it each call may differ
                _leave_whole_call("sys._getframe")
            depth -= not is_own(frame.f_code.co_filename)
            frame = frame.f_back
        self._frame: types.FrameType = frame
        self.f_code, self.f_lineno = frame.f_code, frame.f_lineno

    def __getattr__(self, name: str) -> Any:
        if name == "f_globals":
            return current().recording.hold(self._frame.f_globals)
        return _Place(self._frame, 1) if name == "f_back" else _leave_whole_call(f"frame.{name}")


def get_frame(depth: int = 0, /) -> Any:
    return _Place(sys._getframe(), depth)
