"""Python's state as a tree of places, and which of them change from call to call.

A place that no path writes keeps the value that it has now, so the export builds that in. Any
other place, and all that lies below it, varies.
"""

from __future__ import annotations

import collections
import dataclasses
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

from rushlight import _core
from rushlight._core import Expect, Making
from rushlight._core import Place as At
from rushlight._exporting.arrays import Boxed, unboxer_of
from rushlight._report._guards import Probe


class Unexportable(Exception):
    """The cause of a refusal."""


class _Absent:
    def __repr__(self) -> str:
        return "absent"


ABSENT = _Absent()
LENGTH = -1  # a kind of place beside those of `At`: the size of a container

_CONTAINERS = (dict, list, tuple, set, frozenset, collections.deque)
_OWNERS: dict[int, Any] = {
    At.ITEM: dict,
    At.CELL: types.CellType,
    At.CLASS: type,
    At.INDEX: _CONTAINERS,
    At.CONTENTS: _CONTAINERS,
    LENGTH: _CONTAINERS,
}


class Step(NamedTuple):
    making: int
    number: int
    kind: int
    changes_state: bool
    object: Any
    operands: list[int]


class Ending(NamedTuple):
    block: int
    steps: list[Step]
    result: int


def endings_of(variant: _core.Variant) -> list[Ending]:
    return [
        Ending(block, [Step(*row) for row in rows], result)
        for block, rows, result in _core.endings(variant)
    ]


def load(kind: int, owner: Any, key: Any) -> Any:
    """What any object has at a place, or ABSENT. An index counts a dict's keys and values."""
    if owner is ABSENT or not issubclass(type(owner), _OWNERS.get(kind, object)):
        return ABSENT
    if type(owner) is Boxed:
        return owner.content if (kind, key) == (At.CALL, unboxer_of(owner.cls)) else ABSENT
    if kind == LENGTH:
        return _core.native_base(type(owner)).__len__(owner)  # type: ignore[attr-defined]
    if kind == At.INDEX and not isinstance(owner, (list, tuple)):
        owner = load(At.CONTENTS, owner, None)
    if owner is None and kind != At.CALL:
        return ABSENT
    return _core.load_place(kind, owner, key, ABSENT)


class Argument:
    """Stands for a leaf of the call, in a call whose other leaves are the examples' own."""

    def __init__(self, start: Any) -> None:
        self.start = start


@dataclasses.dataclass(eq=False)
class Place:
    value: Any  # before the first call
    varies: bool = False
    is_argument: bool = False
    name: str = ""
    children: dict[tuple[int, Any], Place] = dataclasses.field(default_factory=dict)
    way: tuple[Place, int, Any] | None = None  # the owner, kind and key of one that varies

    def now(self) -> Any:
        return load(self.way[1], self.way[0].now(), self.way[2]) if self.way else self.value


class Write(NamedTuple):
    """A recipe's store. With the kind CONTENTS it refills the owner, and has no place."""

    owner: Place
    kind: int
    key: Any
    place: Place | None


class Places:
    def __init__(self, written: set[tuple[int, int, Any]]) -> None:
        self.written = written  # (id of the owner, kind, key)
        self.with_new_keys = {owner for owner, kind, _ in written if kind == At.ITEM}
        self.fixed: dict[int, Place] = {}  # by the id of the value, wherever it was reached

    def of(self, value: Any) -> Place:
        if id(value) not in self.fixed:
            is_argument = isinstance(value, Argument)
            start = value.start if is_argument else value
            self.fixed[id(value)] = Place(start, is_argument, is_argument)
        return self.fixed[id(value)]

    def is_written(self, owner: Any, kind: int, key: Any) -> bool:
        refilled = (id(owner), At.CONTENTS, None) in self.written
        if kind in (At.INDEX, LENGTH) and id(owner) in self.with_new_keys:
            return True
        return (id(owner), kind, key) in self.written or (
            refilled and kind in (At.ITEM, At.INDEX, LENGTH)
        )

    def usual_way(self, owner: Place, kind: int, key: Any) -> tuple[Place, int, Any]:
        """Of the several ways in which Python reaches one place."""
        if kind == At.ATTRIBUTE:
            return self.below(owner, At.DICT, None), At.ITEM, key
        if kind == At.CALL and key == (list.__len__,):
            return owner, LENGTH, None
        if kind == At.CLASS and not owner.varies:
            holders = [cls for cls in owner.value.__mro__ if key in vars(cls)]
            return self.of(holders[0]) if holders else owner, kind, key
        return owner, kind, None if kind in (At.CELL, At.DICT, At.CONTENTS) else key

    def below(self, owner: Place, kind: int, key: Any) -> Place:
        if owner.is_argument and (kind, key) == (At.CALL, unboxer_of(type(owner.value))):
            return owner  # whose type is the same in every call
        owner, kind, key = self.usual_way(owner, kind, key)
        if (kind, key) not in owner.children:
            value = load(kind, owner.value, key)
            varies = owner.varies or self.is_written(owner.value, kind, key)
            owner.children[kind, key] = (
                Place(value, varies, way=(owner, kind, key)) if varies else self.of(value)
            )
        return owner.children[kind, key]

    def write(self, owner: Place, kind: int, key: Any) -> Write:
        if kind != At.CLASS:
            owner, kind, key = self.usual_way(owner, kind, key)
        place = None if kind == At.CONTENTS else self.below(owner, kind, key)
        return Write(owner, kind, key, place)

    def of_probes(self, probes: list[Probe], values: tuple[Any, ...]) -> list[Place]:
        """By slot. A list of a container's contents counts as the container."""
        slots: list[Place] = []
        keys: dict[tuple[int, int], Any] = {}  # by a list of contents, and the index of a value
        for probe in probes:
            owner = slots[probe.owner] if probe.owner >= 0 else self.of(None)
            if probe.kind in (At.ARGUMENT, At.CONSTANT):
                place = self.of(values[probe.key] if probe.kind == At.ARGUMENT else probe.key)
            elif probe.expectation == Expect.SIZE:
                place = self.below(owner, LENGTH, None)
            elif probe.kind in (At.OWNER, At.CONTENTS):
                place = owner
            elif probe.kind == At.INDEX and (probe.owner, probe.key) in keys:
                place = self.below(owner, At.ITEM, keys[probe.owner, probe.key])
            else:
                place = self.below(owner, probe.kind, probe.key)
            if probe.kind == At.INDEX and probe.key % 2 == 0 and _lists_a_dict(probes, probe.owner):
                named = slots[probe.number] if probe.expectation == Expect.SLOT else place
                is_plain = probe.expectation in (Expect.EQUAL, Expect.IDENTICAL)
                keys[probe.owner, probe.key + 1] = probe.expected if is_plain else named.value
            slots.append(place)
        return slots


def _lists_a_dict(probes: list[Probe], slot: int) -> bool:
    if probes[slot].kind != At.CONTENTS:
        return False
    holder = probes[probes[slot].owner]
    cls = holder.expected if holder.expectation == Expect.TYPE else type(holder.expected)
    return isinstance(cls, type) and issubclass(cls, dict)


def writes_of(ending: Ending, places: Places, slots: list[Place]) -> Iterator[tuple[Step, Write]]:
    """The ending's stores to what was there before the call."""
    for step in ending.steps:
        if step.making != Making.STORE or not step.changes_state:
            continue
        owner, key = (ending.steps[k] for k in step.operands[:2])
        yield step, places.write(slots[owner.number], step.kind, _key(ending, key, slots))


def _key(ending: Ending, step: Step, slots: list[Place]) -> Any:
    if step.making == Making.CONSTANT:
        return step.object
    if step.making == Making.SLOT and not slots[step.number].varies:
        return slots[step.number].value
    if step.making == Making.TUPLE:
        return tuple(_key(ending, ending.steps[k], slots) for k in step.operands)
    raise Unexportable("it stores to a dict under a key that changes from call to call")


def survey(
    variants: list[_core.Variant], values: tuple[Any, ...]
) -> tuple[Places, list[list[Place]]]:
    """The places, and those of each variant's slots, for a call whose leaves are Arguments."""
    probes = [[Probe(*row) for row in variant.guards()] for variant in variants]
    places, written = Places(set()), set()
    for variant, own in zip(variants, probes, strict=True):
        slots = places.of_probes(own, values)
        for ending in endings_of(variant):
            for _, write in writes_of(ending, places, slots):
                owner, kind, key = places.usual_way(write.owner, write.kind, write.key)
                written.add((id(owner.value), kind, key))
    places = Places(written)
    return places, [places.of_probes(own, values) for own in probes]
