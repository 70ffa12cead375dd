"""The variables that a call keeps beside its segments, by their places: see run/callers.h."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import types
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from rushlight import _core
from rushlight._record._optimized_out import OptimizedOut
from rushlight._record._resume_code import Position, origin_of, original_of
from rushlight._trace._frames import variable_names


class Dropped(tuple[Any, ...]):
    """Where no value is kept. It is a constant to recipes, so no run makes it again."""


def first_places(codes: Iterable[types.CodeType]) -> list[int]:
    """Of each frame from the outermost in, and then after the last. A frame's last place is for its
    `f_locals`."""
    counts = (len(variable_names(original_of(code))) + 1 for code in codes)
    return list(itertools.accumulate(counts, initial=0))


def for_commit(frames: Sequence[tuple[types.CodeType, dict[int, Any]]]) -> tuple[Any, ...]:
    """From each caller's code and its dead variables by slot, the outermost first."""
    places, shared, found = first_places(code for code, _ in frames), 0, []
    for depth, (code, dead) in enumerate(frames):
        # A resumed generator may be another than at the last commit point.
        if (origin := origin_of(code)) and not origin.is_generator:
            shared = places[depth + 1]
        found += [part for slot, value in dead.items() for part in (places[depth] + slot, value)]
    has_values = any(type(value) is not OptimizedOut for value in found[1::2])
    return (tuple if has_values else Dropped)((shared, *found))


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
