"""What a recording calls instead of functions that look at the caller's frame."""

from __future__ import annotations

import functools
import inspect
import re
import sys
import types
from collections.abc import Callable, Container, Iterator
from typing import Any, NoReturn

from rushlight import _core
from rushlight._trace import _followed
from rushlight._trace._frames import is_own, variable_names
from rushlight._trace._session import current

READ_OTHER_FRAMES = frozenset(("f_locals", "getargvalues"))
_MISSING = object()


def variables_of(frame: types.FrameType, names: Container[str]) -> dict[str, Any]:
    code, found = frame.f_code, {}
    for slot, name in enumerate(variable_names(code)):
        value = _core.frame_slot(frame, slot, _MISSING) if name in names else _MISSING
        if value is not _MISSING and name in (*code.co_cellvars, *code.co_freevars):
            value = current().recording.read_cell(value, _MISSING)
        if value is not _MISSING:
            found[name] = value
    return found


def _functions_in(namespace: dict[str, Any]) -> Iterator[types.FunctionType]:
    for value in list(namespace.values()):
        members = vars(value).values() if issubclass(type(value), type) else [value]
        yield from (member for member in members if type(member) is types.FunctionType)


def _may_read_its_caller(function: Any) -> bool:
    """Whether any function that its module has or imports does so."""
    while type(function) in (types.MethodType, functools.partial):
        function = function.__func__ if type(function) is types.MethodType else function.func
    if issubclass(type(function), type):
        function = inspect.getattr_static(function, "__init__")
    elif type(function) is not types.FunctionType:
        function = inspect.getattr_static(type(function), "__call__", None)
    return type(function) is types.FunctionType and any(
        not READ_OTHER_FRAMES.isdisjoint(other.__code__.co_names)
        for other in _functions_in(function.__globals__)
    )


def variables_for_call(
    frame: types.FrameType, function: Any, args: Any, kwargs: dict[str, Any]
) -> dict[str, Any]:
    """Those that a call into Python may look up in its caller's frame, as `df.query("a > @limit")`
    does. Keeping all for every call would keep each value in memory."""
    if _may_read_its_caller(function):
        return variables_of(frame, variable_names(frame.f_code))
    given = *(args if type(args) is tuple else ()), *kwargs.values()
    texts = " ".join(x for x in given if type(x) is str)
    return variables_of(frame, set(re.findall(r"\w+", texts)))


def local_variables() -> dict[str, Any]:
    session, frame = current(), sys._getframe(1)
    code = frame.f_code
    if "locals" not in code.co_names:  # then joins and snapshots have not kept all its variables
        session.refuse_unless_it_raises("it calls locals() by another name", whole_call=True)
    found = variables_of(frame, variable_names(code))
    session.local_dicts.append((found, len(found)))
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
