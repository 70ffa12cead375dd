"""The calls into Python between two segments, and the frames that those are made from."""

from __future__ import annotations

import array
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from rushlight import _core
from rushlight._record._caller_code import caller_at, is_caller
from rushlight._record._dead_variables import MORE_PLACES, first_places
from rushlight._record._snapshots import Point
from rushlight._trace._frames import is_own


class Caller(NamedTuple):
    """For src/binding/run/callers.c."""

    function: Callable[[], Any] | None  # None if the call's own function is that
    layout: bytes


def callers_for(point: Point, namespaces: Iterable[dict[str, Any]]) -> tuple[Caller, ...]:
    callers, namespace = [], iter(namespaces)
    places = first_places(each.code for each in point.callers[::-1])
    for depth, (position, first) in enumerate(point.first_values()):
        if not is_own(position.code.co_filename):
            function = caller_at(position.code, position.offset, next(namespace))
            is_given = point.has_own_caller and not depth
            end, slots = places.pop() - MORE_PLACES, position.variables
            layout = array.array("i", [places[-1], end - places[-1], first + 1, len(slots), *slots])
            callers.append(Caller(None if is_given else function, layout.tobytes()))
    return tuple(reversed(callers))


def without_callers(error: BaseException) -> BaseException:
    """The function's own frames are about to take their place in the traceback."""
    traceback = error.__traceback__
    while traceback and is_caller(traceback.tb_frame.f_code):
        traceback = traceback.tb_next
    return error.with_traceback(traceback)


_LAST = _core.Segment(None, None, [], ())


def finish_with(function: Callable[[], Any]) -> tuple[Any, ...]:
    """A commit after which the function makes the rest of the call. By then nothing else holds the
    frames' values, so they end when they would in eager."""
    return _LAST, function, (), None, None
