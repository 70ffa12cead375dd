"""The variables that a call keeps beside its segments, by their places: see run/callers.h."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import traceback
import types
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from rushlight import _core
from rushlight._calls._introspection import variables_of
from rushlight._record._choices import Choice
from rushlight._record._resume_code import Position, origin_of, original_of
from rushlight._trace._frames import variable_names
from rushlight._trace._session import Session

MORE_PLACES = 2  # after a frame's variables: for its `f_locals`, and the frames that callees keep
DROPPING = 2  # the site of the guess that no snapshot follows a join


class Skipped:
    """In the place of a temporary that the next turn is to assign again."""

    __slots__ = ("site",)

    def __init__(self, site: int) -> None:
        self.site = site


def need_dead_variables(session: Session, *frames: types.FrameType) -> None:
    """Blames the guess that has dropped any."""
    if session.has_dropped_variables:
        session.recording.blame(DROPPING)
    for frame in frames:
        for slot in range(frame.f_code.co_nlocals):
            if type(value := _core.frame_slot(frame, slot, None)) is Skipped:
                session.recording.blame(value.site)


def first_places(codes: Iterable[types.CodeType]) -> list[int]:
    """Of each frame from the outermost in, and then after the last."""
    counts = (len(variable_names(original_of(code))) + MORE_PLACES for code in codes)
    return list(itertools.accumulate(counts, initial=0))


def for_commit(frames: Sequence[tuple[types.CodeType, dict[int, Any]]]) -> tuple[Any, ...]:
    """From each caller's code and its dead variables by slot, the outermost first."""
    places, shared = first_places(code for code, _ in frames), 0
    found: list[Any] = []
    for depth, (code, dead) in enumerate(frames):
        # A resumed generator may be another than at the last commit point.
        if (origin := origin_of(code)) and not origin.is_generator:
            shared = places[depth + 1]
        for slot, value in dead.items():
            place = places[depth] + slot
            found += (~place, value.parts()) if type(value) is Choice else (place, value)
    return shared, *found


def _first_place(session: Session, frame: types.FrameType) -> int | None:
    """For a frame that the segment has resumed."""
    origin = origin_of(frame.f_code)
    if not (origin and session.point):
        return None
    callers = session.point.callers[::-1]
    places = zip(callers, first_places(each.code for each in callers), strict=False)
    fitting = [place for position, place in places if position == origin]
    # A recursion has the same position at several depths.
    outer = sum(each.f_code is frame.f_code for each, _ in traceback.walk_stack(frame)) - 1
    return fitting[min(outer, len(fitting) - 1)] if fitting else None


def _has_locals(place: int) -> bool:
    return place in _core.dead_variables()


def has_shown_locals(session: Session, frame: types.FrameType) -> bool:
    """Whether a call into Python has had the frame's `f_locals`."""
    if (first := _first_place(session, frame)) is None:
        return False
    place = first + len(variable_names(original_of(frame.f_code)))
    return bool(session.recording.probe(None, _has_locals, place))


def for_traceback(session: Session, frame: types.FrameType) -> tuple[Any, ...]:
    """The arguments with which a run calls `all_variables`."""
    need_dead_variables(session, frame)
    first, names = _first_place(session, frame), variable_names(original_of(frame.f_code))
    found = variables_of(frame)
    choices = {name: x.parts() for name, x in found.items() if type(x) is Choice}
    return names, first, {name: x for name, x in found.items() if name not in choices}, choices


def all_variables(
    names: Sequence[str], first: int | None, known: dict[str, Any], choices: dict[str, Any]
) -> dict[str, Any]:
    kept = {} if first is None else _core.dead_variables()
    found = {name: kept[place] for place, name in enumerate(names, first or 0) if place in kept}
    found |= known | {name: parts[parts[0]] for name, parts in choices.items() if parts[0]}
    return {name: found[name] for name in names if name in found}


def with_locals(
    position: Position, callee: Callable[[], Any], dead: dict[int, Any], first: int
) -> Callable[[], Any]:
    """Calling it gives the resumed frame the dict that it has had as `f_locals`."""
    names = dead.pop(first + len(variable_names(position.code)), None)
    return callee if names is None else functools.partial(_core.call_with_locals, names, callee)


def restored(position: Position, values: list[Any], dead: dict[int, Any], first: int) -> Position:
    """Moves the frame's own, whose places begin at `first`, among its values."""
    slots, count = range(len(variable_names(position.code))), 1 + len(position.variables)
    variables = {slot: dead.pop(first + slot) for slot in slots if first + slot in dead}
    variables.update(zip(position.variables, values[1:count], strict=True))
    values[1:count] = variables.values()
    return dataclasses.replace(position, variables=tuple(variables))
