"""A function's guards, and what each of its paths returns and stores, in terms of places."""

from __future__ import annotations

import random
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from rushlight import _core
from rushlight._core import Expect, Tie
from rushlight._core import Place as At
from rushlight._exporting.arrays import unboxed, unboxer_at
from rushlight._exporting.contents import Contents, Mark, are_equal, is_number, is_text
from rushlight._exporting.examples import Examples
from rushlight._exporting.names import argument_name, result_name, state_name
from rushlight._exporting.places import (
    ABSENT,
    LENGTH,
    Place,
    Unexportable,
    Write,
    endings_of,
    load,
    survey,
)
from rushlight._exporting.recipes import Earlier, Followed, Produced
from rushlight._exporting.trees import Route, leaves
from rushlight._report._guards import Guards, Probe


class Link(NamedTuple):
    """A guard or an assignment."""

    target: Place | Route  # a route is a result's
    kind: Tie
    source: Any  # a constant's content, a field's place, or else a number


_BINDS = {Expect.TENSOR: Tie.TENSOR, Expect.NUMBER: Tie.NUMBER, Expect.GENERATOR: Tie.GENERATOR}
_GLOBAL_RANDOM = random.random.__self__  # type: ignore[attr-defined]


def _is_in_a_module(probes: list[Probe], probe: Probe) -> bool:
    holder = probes[probe.owner].key if probe.owner >= 0 else None
    return isinstance(holder, str) and holder in ("_parameters", "_buffers")


def _check_fixed(probe: Probe, place: Place, name: str) -> None:
    """A guard on a place that no path writes must hold already, since C does not look again."""
    wanted = {
        Expect.NOTHING: ABSENT,
        Expect.SIZE: probe.number,
        Expect.EQUAL: probe.expected,
        Expect.IDENTICAL: probe.expected,
    }
    if not are_equal(wanted.get(Expect(probe.expectation), place.value), place.value):
        raise Unexportable(f"{name} changes between the examples in a way that C cannot follow")


def _admits(guard: Link, given: Link) -> bool:
    if guard.target is not given.target:
        return True
    if given.kind != Tie.CONSTANT:
        return guard.kind in (given.kind, Tie.FIELD)
    if guard.kind == Tie.CONSTANT:
        return are_equal(guard.source, given.source)
    return guard.kind == Tie.NUMBER and is_number(given.source)


class Links:
    """`guards` and `ends` go by variant, and each of the `ends` by block."""

    def __init__(self, examples: Examples, variants: list[_core.Variant]) -> None:
        self.places, slots = survey(variants, examples.outline)
        self.contents = Contents()
        self.arguments = {route: self.places.of(leaf) for route, leaf in examples.arguments.items()}
        for route, place in self.arguments.items():
            place.name = argument_name(route)
        self.results: dict[Route, None] = {}
        self.state: dict[Place, None] = {}
        self._passed = examples.containers()
        self._in_modules: set[Place] = set()
        self._written_to: set[Place] = set()

        named = [Guards(variant, examples.fn) for variant in variants]
        self.guards = [list(self._guards(*pair)) for pair in zip(named, slots, strict=True)]
        paths = [
            {end.block: Followed(end, guards, self.places, own) for end in endings_of(variant)}
            for variant, guards, own in zip(variants, named, slots, strict=True)
        ]
        for path in (path for own in paths for path in own.values()):
            for write, _ in path.writes:
                self._note_write(write)
        self.ends = [{k: list(self._assignments(path)) for k, path in own.items()} for own in paths]

    def _use(self, place: Place, name: str = "") -> Place:
        place.name = place.name or state_name(name)
        if not place.is_argument:
            self.state[place] = None
        return place

    def untaken(self) -> Iterator[str]:
        """Values that a path may leave, or a caller pass, and that no variant's guards admit."""
        links = [link for ends in self.ends for end in ends.values() for link in end]
        for place in self.arguments.values():
            if isinstance(unboxed(place.value), bool):
                links += [Link(place, Tie.CONSTANT, truth) for truth in (False, True)]
        for link in dict.fromkeys(links):
            target, kind, source = link
            if not isinstance(target, Place) or kind == Tie.FIELD:
                continue
            if not any(all(_admits(guard, link) for guard in guards) for guards in self.guards):
                value = source.text if isinstance(source, Mark) else repr(source)
                what = value if kind == Tie.CONSTANT else f"a computed {kind.name.lower()}"
                yield f"where {target.name} is {what} as the call begins"

    # Guards.

    def _guards(self, guards: Guards, slots: list[Place]) -> Iterator[Link]:
        in_tensor: set[int] = set()  # the slots of tensors that vary, and of their attributes
        for slot, (probe, place) in enumerate(zip(guards.probes, slots, strict=True)):
            name = self._name(guards, slot, place)
            same = slots[probe.number] if probe.expectation == Expect.SLOT else None
            if (probe.expectation == Expect.TENSOR and place.varies) or probe.owner in in_tensor:
                in_tensor.add(slot)
            if probe.expectation in _BINDS:
                yield self._binding(probe, place, name, probe.owner in in_tensor)
            elif probe.owner in in_tensor or probe.kind == At.CONTENTS:
                continue
            elif same and (place.varies or same.varies):
                if guards.probes[probe.number].expectation != Expect.TENSOR:
                    raise Unexportable(f"{name} is replaced, and is also known by another name")
                yield Link(self._use(place), Tie.FIELD, self._use(same))
            elif place.is_argument and unboxer_at(probe):
                continue
            elif place.varies:
                yield Link(self._use(place), Tie.CONSTANT, self._wanted(probe, name))
            else:
                _check_fixed(probe, place, name)

    def _name(self, guards: Guards, slot: int, place: Place) -> str:
        """A place keeps its first name, unless a module has one for it too."""
        probe, name = guards.probes[slot], state_name(guards.places[slot])
        if probe.expectation == Expect.SIZE:
            name = f"len({name})"
        if unboxer_at(probe):
            name = f"type({name})"
        if probe.kind == At.CALL and probe.key == unboxer_at(guards.probes[probe.owner]):
            name = state_name(guards.places[probe.owner])
        if place not in self._in_modules and _is_in_a_module(guards.probes, probe):
            self._in_modules.add(place)
            place.name = name
        place.name = "random" if place.value is _GLOBAL_RANDOM else place.name or name
        return name

    def _binding(self, probe: Probe, place: Place, name: str, in_tensor: bool) -> Link:
        if in_tensor:
            raise Unexportable(f"it reads {name}, which C does not pass along with a tensor")
        if probe.expectation == Expect.GENERATOR and (place.varies or probe.kind == At.CALL):
            raise Unexportable(f"it replaces the generator {name}; make it once, outside")
        if probe.expectation == Expect.NUMBER and not place.varies:
            place = Place(place.value, name=name)  # equal numbers are often one object
        return Link(self._use(place), _BINDS[Expect(probe.expectation)], probe.number)

    def _wanted(self, probe: Probe, name: str) -> Any:
        if probe.expectation == Expect.SIZE:
            return probe.number
        if probe.expectation in (Expect.TYPE, Expect.OPAQUE):
            return self.contents.of_type(probe.expected)
        if probe.kind == At.OWNER:
            raise Unexportable(f"{name} is replaced, and the function needs that very object")
        absent = probe.expectation == Expect.NOTHING
        return self.contents.asked_for(ABSENT if absent else probe.expected)

    # Assignments.

    def _note_write(self, write: Write) -> None:
        if id(write.owner.value) in self._passed:
            raise Unexportable("it changes a list, dict or object among its arguments; return it")
        self._written_to.add(write.owner)
        if write.place:
            owner = write.owner.name.removesuffix(".__dict__") or "self"
            self._use(write.place, f"{owner}.{getattr(write.key, '__name__', write.key)}")

    def _link(self, target: Place | Route, value: Any) -> Link:
        if isinstance(value, Produced):
            return Link(target, Tie.TENSOR if value.is_tensor else Tie.NUMBER, value.number)
        if isinstance(value, Earlier):
            return Link(target, Tie.FIELD, self._use(value.place))
        if isinstance(value, torch.Tensor):
            return Link(target, Tie.FIELD, self._use(self.places.of(value), "tensor"))
        return Link(target, Tie.CONSTANT, self.contents.of(value))

    def _may_move(self, value: Any, place: Place, is_older: bool) -> bool:
        """An object becomes the values of the places below. So one that was there before the call
        is copied, which comes to the same as long as nothing writes to it."""
        if isinstance(value, Earlier):
            return not value.is_object
        written = (self.places.is_written(value, *way) for way in place.children)
        changes = place in self._written_to or any(written)
        return not (is_older and changes and self.contents.is_object(value))

    def _assign(self, place: Place, value: Any, is_older: bool = False) -> Iterator[Link]:
        if isinstance(value, Earlier) and value.place is place:
            return
        is_older |= id(value) in self.places.fixed
        if not self._may_move(value, place, is_older):
            raise Unexportable(
                f"it moves an object that changes to {place.name or 'another place'}; "
                "move its tensors and numbers instead"
            )
        if place in self.state:
            yield self._link(place, value)
        owner = ABSENT if isinstance(value, (Produced, Earlier)) else value
        for (kind, key), child in list(place.children.items()):
            yield from self._assign(child, load(kind, owner, key), is_older)

    def _refill(self, owner: Place, contents: Any) -> Iterator[Link]:
        for (kind, key), child in list(owner.children.items()):
            if kind in (At.ITEM, At.INDEX, LENGTH):
                yield from self._assign(child, load(kind, contents, key))

    def _new_keys(self, path: Followed) -> Iterator[Link]:
        """A store under a new key changes what the guards on the dict's length and keys find."""
        pairs = list(zip(path.slots, path.probes, strict=True))
        seen: dict[Place | None, Probe] = dict(pairs)
        listed = {place for place, probe in pairs if probe.kind == At.CONTENTS}
        lengths: dict[Place, int | None] = {}
        for write, value in path.writes:
            length, probe = write.owner.children.get((LENGTH, None)), seen.get(write.place)
            replaces = probe and probe.expectation != Expect.NOTHING and value is not ABSENT
            if write.kind != At.ITEM or length is None or replaces:
                continue
            before = seen[length].number if length in seen else None
            count = lengths.get(length, before)
            is_new = value is not ABSENT and (probe or write.owner in listed or before == 0)
            lengths[length] = count + 1 if is_new and count is not None else None
            key = write.owner.children.get((At.INDEX, 2 * (count or 0)))
            if key and lengths[length]:
                yield from self._assign(key, write.key)
        for length, count in lengths.items():
            yield Link(length, Tie.CONSTANT, Mark("unknown") if count is None else count)

    def _results(self, path: Followed) -> Iterator[Link]:
        for route, leaf in leaves(path.result, look=path.as_left):
            leaf = unboxed(leaf)
            if isinstance(leaf, Earlier) and leaf.is_object:
                raise Unexportable(f"it returns {leaf.place.name} itself; return its tensors")
            plain = leaf is None or is_number(leaf) or is_text(leaf)
            if not (plain or isinstance(leaf, (Produced, Earlier, torch.Tensor))):
                raise Unexportable(
                    f"its '{result_name(route)}' is a {type(leaf).__name__}; C can return tensors, "
                    "arrays, numbers and strings, in tuples, lists, dicts and dataclasses"
                )
            if leaf is not None:
                self.results[route] = None
                yield self._link(route, leaf)

    def _assignments(self, path: Followed) -> Iterator[Link]:
        yield from self._results(path)
        for write, value in path.writes:
            if write.place:
                yield from self._assign(write.place, value)
            else:
                yield from self._refill(write.owner, value)
        yield from self._new_keys(path)
