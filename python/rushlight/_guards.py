"""A variant's guards in words."""

from __future__ import annotations

import reprlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from rushlight import _core

# In the order of rush_place_kind in src/binding/place.h.
_PLACES = (
    "{argument}",
    "{name}",
    "{owner}",
    "{owner}.{key}",
    "{owner}[{short}]",
    "{owner}[{short}]",
    "{owner}.cell_contents",
    "{owner}.{key}",
    "{owner}.{name}",
    "{owner}.__dict__",
    "contents({owner})",
    "{name}({owner})",
)


class Probe(NamedTuple):
    kind: int
    owner: int
    key: Any
    expectation: int
    expected: Any
    number: int


def _name(value: Any) -> str:
    if isinstance(value, tuple) and value:
        return _name(value[0])
    if isinstance(value, dict):
        return f"vars({value['__name__']})" if "__name__" in value else "a dict"
    return str(getattr(value, "__name__", type(value).__name__))


def place_of(probes: Sequence[Probe], slot: int) -> str:
    """A Python expression, more or less, for what a probe reads."""
    probe = probes[slot]
    argument = f"arguments[{probe.key - 1}]" if probe.kind == 0 and probe.key else "function"
    return _PLACES[probe.kind].format(
        argument=argument,
        owner=place_of(probes, probe.owner) if probe.owner >= 0 else "",
        key=probe.key if isinstance(probe.key, str) else "",
        short=reprlib.repr(probe.key) if isinstance(probe.key, (str, int)) else _name(probe.key),
        name=_name(probe.key),
    )


def probes_of(variant: _core.Variant) -> list[Probe]:
    return [Probe(*row) for row in variant.guards()]


def failed_guard(variant: _core.Variant) -> str:
    if not variant.last_failure:
        return "which of its objects are the same, or the thread's modes,"
    return place_of(probes_of(variant), variant.last_failure)
