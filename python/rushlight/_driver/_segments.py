"""The calls into Python between two segments, and the frames that those are made from."""

from __future__ import annotations

import sys
import types
from collections.abc import Callable, Sequence
from typing import Any

from rushlight import _core
from rushlight._record._instructions import has_own_frame
from rushlight._record._resume_code import OPERAND
from rushlight._record._snapshots import VARIABLES, Point

Caller = Callable[[Any, tuple[Any, ...], Any], Any]


def _callers(inner: Any) -> tuple[Any, Any, Any]:
    """The innermost, one further out, and an innermost that has variables. Each is on one line,
    which becomes the user's."""
    own, key = sys._getframe, VARIABLES
    # fmt: off
    calls = lambda f, args, kwargs: f(*args, **kwargs) if kwargs else f(*args)  # noqa: E731
    shows = lambda f, args, kwargs: own().f_locals.update(kwargs.pop(key)) or f(*args, **kwargs)  # noqa: E731
    # fmt: on
    return calls, lambda f, args, kwargs: inner(f, args, kwargs), shows


def caller_for(point: Point, namespaces: Sequence[dict[str, Any]]) -> Caller:
    """Makes a call from frames with the user's files, names and lines, which logs and warnings look
    at."""
    caller: Caller = _callers(None)[0]
    places = list(zip(point.callers, namespaces, strict=True))
    is_shown = point.frames and point.call and has_own_frame(point.frames[0][0])
    for depth, (place, namespace) in enumerate(places[bool(is_shown) :]):
        model = _callers(caller)[1 if depth else 2 * point.shows_variables]
        code = model.__code__.replace(
            co_filename=place.file,
            co_name=place.name,
            co_qualname=place.qualified_name,
            co_firstlineno=place.line,
        )
        caller = types.FunctionType(code, namespace, closure=model.__closure__)
    return caller


def without_callers(error: BaseException) -> BaseException:
    """The function's own frames are about to take their place in the traceback."""
    traceback, parameters = error.__traceback__, _callers(None)[0].__code__.co_varnames
    while traceback and (
        (names := traceback.tb_frame.f_code.co_varnames) == parameters
        or "".join(names).startswith(OPERAND)
    ):
        traceback = traceback.tb_next
    return error.with_traceback(traceback)


_LAST = _core.Segment(None, None, [], _callers(None)[0])


def finish_with(function: Callable[[], Any]) -> tuple[Any, ...]:
    """A commit after which the function makes the rest of the call. By then nothing else holds the
    frames' values, so they end when they would in eager."""
    return _LAST, function, (), None
