"""What a path's ending returns and stores, found by following its recipe with stand-ins."""

from __future__ import annotations

import collections
import copy
import operator
from collections.abc import Callable
from typing import Any

from rushlight import _core
from rushlight._autograd import _history, _subgraphs
from rushlight._core import Expect, Making
from rushlight._core import Place as At
from rushlight._exporting.arrays import BOXING_CALLS, Boxed, unboxer_at
from rushlight._exporting.places import (
    ABSENT,
    Ending,
    Place,
    Places,
    Step,
    Unexportable,
    Write,
    writes_of,
)
from rushlight._exporting.trees import tuple_like
from rushlight._report._guards import Guards


# These are no dataclasses, since those count as containers.
class Produced:
    """Stands for a tensor or a number of the path."""

    def __init__(self, number: int, is_tensor: bool) -> None:
        self.number, self.is_tensor = number, is_tensor


class Earlier:
    """Stands for what a place held as the call began. An object's parts lie in other places."""

    def __init__(self, place: Place, is_object: bool = False) -> None:
        self.place, self.is_object = place, is_object


# The calls that a recipe may make. C has no autograd, so those that give a history do nothing.
_CALLS: dict[Any, Callable[..., Any]] = {
    collections.deque: collections.deque,
    frozenset: frozenset,
    slice: slice,
    operator.getitem: operator.getitem,
    _core.repeat_hit: lambda *_: None,
    **BOXING_CALLS,
    **_history.WITHOUT_AUTOGRAD,
    _subgraphs.attach: lambda _, made, *__: made[1],
}


def check_ending(ending: Ending, guards: Guards) -> None:
    for step in ending.steps:
        if step.making == Making.APPEND and step.changes_state:
            name = guards.places[ending.steps[step.operands[0]].number]
            raise Unexportable(f"it appends to {name}, and C has no state that grows like a list")
        if step.making == Making.CALL and step.object not in _CALLS:
            name = getattr(step.object, "__qualname__", repr(step.object))
            raise Unexportable(f"its results or its state need a call of {name} in Python")


class Followed:
    """`result`, and the value of each write, with stand-ins for what only a run knows."""

    def __init__(self, ending: Ending, guards: Guards, places: Places, slots: list[Place]) -> None:
        self.probes, self.places, self.slots = guards.probes, places, slots
        values: list[Any] = []
        for step in ending.steps:
            operands = [values[k] for k in step.operands]
            values.append(None if step.changes_state else self._make(step, operands))
        self.writes: list[tuple[Write, Any]] = []
        for step, write in writes_of(ending, places, slots):
            value: Any = values[step.operands[2]] if len(step.operands) > 2 else ABSENT
            if write.place is None:
                probe = self.probes[ending.steps[step.operands[0]].number]
                is_dict = issubclass(probe.expected, dict)
                value = dict(zip(value[::2], value[1::2], strict=True)) if is_dict else list(value)
            self.writes.append((write, value))
        self.result = values[ending.result]

    def _make(self, step: Step, operands: list[Any]) -> Any:
        match step.making:
            case Making.CONSTANT:
                return step.object
            case Making.SLOT:
                return self._earlier(step.number)
            case Making.TENSOR | Making.NUMBER:
                return Produced(step.number, step.making == Making.TENSOR)
            case Making.TUPLE:
                return tuple_like(step.object, operands)
            case Making.EMPTY:
                return _core.native_base(step.object).__new__(step.object)  # type: ignore[call-overload]
            case Making.CALL:
                return _CALLS[step.object](*operands)
        if not isinstance(operands[0], Produced):
            _core.store_place(step.kind, *operands)
        return None

    def _earlier(self, slot: int) -> Any:
        place, probe = self.slots[slot], self.probes[slot]
        if not place.varies:
            return place.value
        if probe.expectation == Expect.SLOT:
            return self._earlier(probe.number)
        if probe.expectation in (Expect.IDENTICAL, Expect.EQUAL):
            return probe.expected
        if probe.expectation == Expect.TYPE and issubclass(probe.expected, tuple):
            items = {
                item.key: k
                for k, item in enumerate(self.probes)
                if item.owner == slot and item.kind == At.INDEX
            }
            return tuple_like(
                probe.expected, [self._earlier(items[k]) for k in sorted(items) if k >= 0]
            )
        if unboxer := unboxer_at(probe):
            return Boxed(probe.expected, Earlier(self.places.below(place, At.CALL, unboxer)))
        return Earlier(place, is_object=probe.expectation == Expect.TYPE)

    def as_left(self, value: Any) -> Any:
        """An object of the function's own state, with the items that this path leaves in it."""
        place = self.places.fixed.get(id(value))
        if place is None:
            return value
        for write, contents in self.writes:
            if write.owner is place and write.place is None:
                return contents
        items = place.children.get((At.DICT, None), place)
        stored = {write.place: new for write, new in self.writes}
        changed = {way: child for way, child in items.children.items() if child.varies}
        if not changed:
            return value
        twin = copy.copy(value)
        for (kind, key), child in changed.items():
            new = stored.get(child, Earlier(child))
            if kind == At.ITEM and new is not ABSENT:
                (twin if items is place else vars(twin))[key] = new
            elif not isinstance(value, dict):
                return Earlier(place, is_object=True)
        return twin
