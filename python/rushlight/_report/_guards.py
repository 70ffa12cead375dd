"""A variant's guards in words."""

from __future__ import annotations

import inspect
import re
import reprlib
import textwrap
from typing import Any, NamedTuple

import torch

from rushlight import _core
from rushlight._core import Expect, Place
from rushlight._report._facts import Origin, inputs_of


class Probe(NamedTuple):
    kind: int
    owner: int
    key: Any
    expectation: int
    expected: Any
    number: int


_SPELLINGS = {
    Place.CONSTANT: "{name}",
    Place.OWNER: "{owner}",
    Place.ATTRIBUTE: "{owner}.{key}",
    Place.ITEM: "{owner}[{short}]",
    Place.INDEX: "{owner}[{short}]",
    Place.CELL: "{owner}.cell_contents",
    Place.CLASS: "{owner}.{key}",
    Place.MEMBER: "{owner}.{name}",
    Place.DICT: "{owner}.__dict__",
    Place.CONTENTS: "contents({owner})",
    Place.CALL: "{name}({owner})",
}
# The roundabout ways by which Python finds what the source names directly.
_DETOURS = (
    (re.compile(r"\.__dict__\['(\w+)'\]$"), r".\1"),
    (re.compile(r"\._(?:modules|parameters|buffers)\['([^\W\d]\w*)'\]$"), r".\1"),
    (re.compile(r"\._modules\['(\d+)'\]$"), r"[\1]"),
    (re.compile(r"^(?:vars\([\w.]+\)|.*\.__globals__)\['(\w+)'\]$"), r"\1"),
    (re.compile(r"^function\.__self__$"), "self"),
)
_NUMBER_NAME = re.compile(r"\bn\d+\b")


def _name(value: Any) -> str:
    if isinstance(value, tuple) and value:
        return _name(value[0])
    if isinstance(value, dict):
        return f"vars({value['__name__']})" if "__name__" in value else "a dict"
    if value is torch.default_generator:
        return "torch.default_generator"
    return str(getattr(value, "__name__", type(value).__name__))


def _tensor_text(dtype: torch.dtype, sizes: Any, strides: Any, requires_grad: bool) -> str:
    layout = f"[{', '.join(map(str, sizes))}] with strides [{', '.join(map(str, strides))}]"
    return f"a {dtype} tensor {layout}" + " that requires grad" * requires_grad


def _value_text(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        if value.layout is not torch.strided or value.is_nested:
            return f"a {value.layout} tensor"
        text = _tensor_text(value.dtype, value.shape, value.stride(), value.requires_grad)
        return text if value.is_cpu else f"{text} on {value.device}"
    if inspect.isroutine(value) or inspect.isclass(value) or inspect.ismodule(value):
        return _name(value)
    return f"the code of {value.co_name}" if inspect.iscode(value) else reprlib.repr(value)


def _positional_names(function: Any) -> list[str]:
    try:
        parameters = inspect.signature(getattr(function, "forward", function)).parameters
    except (TypeError, ValueError):
        return []
    return [p.name for p in parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]


class Guards:
    """Names the places that a variant reads as the source of `function` would, more or less."""

    def __init__(self, variant: _core.Variant, function: Any = None) -> None:
        self.probes = [Probe(*row) for row in variant.guards()]
        self.inputs = inputs_of(variant)
        count, keywords, _ = variant.call_form()
        known = _positional_names(function)[:count]
        self._function = function
        self._arguments = [
            "self" if isinstance(function, torch.nn.Module) else "function",
            *known,
            *(f"arguments[{k}]" for k in range(len(known), count)),
            *(keywords or ()),
        ]
        self.places: list[str] = []
        self._keys: dict[tuple[int, int], Any] = {}  # by dictionary's contents and place in them
        for probe in self.probes:
            self.places.append(self._place(self._as_item(probe)))
        self.input_names = self._names_of(Expect.TENSOR)
        self.generator_names = self._names_of(Expect.GENERATOR)
        self.number_names = {f"n{k}": name for k, name in self._names_of(Expect.NUMBER).items()}
        for number, tensor in enumerate(self.inputs):
            name = self.input_names.get(number, f"input {number}")
            for method, exprs in (("size", tensor.sizes), ("stride", tensor.strides)):
                for dim, expr in enumerate(exprs):
                    self.number_names.setdefault(expr, f"{name}.{method}({dim})")

    def _names_of(self, expectation: Expect) -> dict[int, str]:
        pairs = zip(self.probes, self.places, strict=True)
        return {probe.number: place for probe, place in pairs if probe.expectation == expectation}

    def _dict_behind(self, probe: Probe) -> int | None:
        """The slot of the dictionary, if the probe reads one of its keys or values by position."""
        if probe.kind != Place.INDEX or self.probes[probe.owner].kind != Place.CONTENTS:
            return None
        slot = self.probes[probe.owner].owner
        while self.probes[slot].kind == Place.OWNER:
            slot = self.probes[slot].owner
        cls = self.probes[slot].expected
        return slot if isinstance(cls, type) and issubclass(cls, dict) else None

    def _as_item(self, probe: Probe) -> Probe:
        if (owner := self._dict_behind(probe)) is None:
            return probe
        if probe.key % 2 == 0:
            self._keys[probe.owner, probe.key + 1] = probe.expected
        key = self._keys.get((probe.owner, probe.key))
        named = isinstance(key, (str, int))
        return probe._replace(kind=Place.ITEM, owner=owner, key=key) if named else probe

    def _place(self, probe: Probe) -> str:
        if probe.kind == Place.ARGUMENT:
            return self._arguments[int(probe.key)]
        owner = self.places[probe.owner] if probe.owner >= 0 else ""
        closed = re.fullmatch(r"function\.__closure__\[(\d+)\]", owner)
        if probe.kind == Place.CELL and closed and inspect.isfunction(self._function):
            return str(self._function.__code__.co_freevars[int(closed[1])])
        place = _SPELLINGS[Place(probe.kind)].format(
            owner=owner,
            key=probe.key if isinstance(probe.key, str) else "",
            short=repr(probe.key) if isinstance(probe.key, (str, int)) else _name(probe.key),
            name=_name(probe.key),
        )
        for detour, direct in _DETOURS:
            place = detour.sub(direct, place)
        return place

    def named(self, expr: str) -> str:
        """The expression with the names of sizes and numbers in place of n0, n1 and so on."""
        return _NUMBER_NAME.sub(lambda found: self.number_names.get(found[0], found[0]), expr)

    def expected(self, slot: int) -> str:
        probe = self.probes[slot]
        match probe.expectation:
            case Expect.NOTHING:
                return "absent"
            case Expect.IDENTICAL | Expect.EQUAL:
                return _value_text(probe.expected)
            case Expect.SLOT:
                return f"the same object as {self.places[probe.number]}"
            case Expect.SIZE:
                return f"of length {probe.number}"
            case Expect.METHODS:
                return "a class with the recorded special methods"
            case Expect.TENSOR:
                return _tensor_text(*self.inputs[probe.number][1:])
            case _:
                return f"any {_name(probe.expected)}"

    def found(self, slot: int, value: Any) -> str:
        """`value` in the terms of the guard that it has failed."""
        probe = self.probes[slot]
        if probe.expectation == Expect.SIZE:
            return f"of length {len(value)}"
        if probe.expectation == Expect.METHODS:
            return "a class with other special methods"
        typed = probe.expectation in (Expect.TYPE, Expect.NUMBER, Expect.TENSOR)
        other_type = typed and type(value) is not probe.expected
        return _value_text(value) + f" ({type(value).__name__})" * other_type

    def lines(self, everything: bool = True) -> list[str]:
        """Short of `everything`, it keeps to data and leaves out code, classes and containers."""
        return [
            f"{self.places[slot]} is {self.expected(slot)}"
            for slot, probe in enumerate(self.probes)
            if everything or self._guards_data(slot)
        ]

    def _guards_data(self, slot: int) -> bool:
        probe = self.probes[slot]
        if probe.expectation in (Expect.IDENTICAL, Expect.EQUAL):
            plain = isinstance(probe.expected, (int, float, str))
            hidden = self.places[slot].startswith("contents(") or "__" in self.places[slot]
            return plain and not hidden and probe.kind not in (Place.CALL, Place.CONSTANT)
        return probe.expectation in (Expect.NUMBER, Expect.TENSOR, Expect.GENERATOR)


def failed_guard(variant: _core.Variant, values: tuple[Any, ...]) -> str:
    if failure := variant.failed_guard(values):
        return Guards(variant).places[failure[0]]
    return "which of its objects are the same, or the thread's modes,"


def _form_text(positional: int, keywords: tuple[str, ...] | None) -> str:
    return f"{positional} positional" + (f" and {', '.join(keywords)}" if keywords else "")


def why_unguarded(
    variant: _core.Variant, values: tuple[Any, ...], keywords: tuple[str, ...] | None
) -> tuple[str, Origin]:
    """The guard that turns a call away, with its old and new values, and the line that reads it."""
    old_count, old_keywords, old_modes = variant.call_form()
    old_form = old_count, old_keywords
    form = len(values) - 1 - len(keywords or ()), keywords
    if old_form != form:
        return f"the arguments were {_form_text(*old_form)}, and are now {_form_text(*form)}", None
    modes = _core.modes()
    if modes[2] != old_modes[2]:
        return f"torch.is_grad_enabled() was {old_modes[2]}, and is now {modes[2]}", None
    if modes != old_modes:
        return "autocast or inference mode has been turned on or off", None
    if not (failure := variant.failed_guard(values)):
        return "its arguments share objects or memory in another way", None
    (slot, origin, value), guards = failure, Guards(variant, values[0])
    found = guards.found(slot, value[0]) if value else "absent"
    if found == guards.expected(slot):
        found = f"another object that is also {found}"
    return f"{guards.places[slot]} was {guards.expected(slot)}, and is now {found}", origin


def open_side_of(variant: _core.Variant, function: Any) -> tuple[str, Origin]:
    """The decision at which the variant's last run has left the known paths."""
    conditions, origin = variant.known_side()
    test = Guards(variant, function).named(" and ".join(conditions[-2:]))
    test = textwrap.shorten(re.sub(r"\bs\d+\b", "<a value from data>", test), 100)
    return f"calls keep leaving its known paths, as where it had recorded {test}", origin
