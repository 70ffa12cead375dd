"""Nested arguments and results, whose leaves become the members of C structs."""

from __future__ import annotations

import copy
import dataclasses
import types
from collections.abc import Callable, Iterator
from typing import Any

from rushlight import _core

Route = tuple[Any, ...]  # the keys, indices and attribute names that lead to a leaf


def _members(value: Any) -> list[tuple[Any, Any]] | None:
    if isinstance(value, dict):
        return list(dict.items(value))
    if isinstance(value, (tuple, list)):
        names = getattr(value, "__match_args__", ())
        keys = names if len(names) == len(value) else range(len(value))
        return list(zip(keys, value, strict=True))
    if isinstance(value, types.SimpleNamespace):
        return list(vars(value).items())
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    return None


def leaves(
    value: Any, route: Route = (), look: Callable[[Any], Any] = lambda part: part
) -> Iterator[tuple[Route, Any]]:
    """`look` sees each part on the way, and gives what to take for it."""
    value = look(value)
    members = _members(value)
    if members is None:
        yield route, value
    for key, member in members or ():
        yield from leaves(member, (*route, key), look)


def branches(value: Any) -> Iterator[Any]:
    """Each part that is no leaf."""
    if (members := _members(value)) is not None:
        yield value
        for _, member in members:
            yield from branches(member)


def tuple_like(cls: Any, items: Any) -> Any:
    """A torch.Size becomes a plain tuple unless it holds integers alone."""
    base: Any = _core.native_base(cls)
    try:
        return base.__new__(cls, items)
    except TypeError:
        return tuple(items)


def map_leaves(change: Callable[[Route, Any], Any], value: Any, route: Route = ()) -> Any:
    members = _members(value)
    if members is None:
        return change(route, value)
    changed = {key: map_leaves(change, member, (*route, key)) for key, member in members}
    if isinstance(value, tuple):
        return tuple_like(type(value), list(changed.values()))
    twin = copy.copy(value)
    for key, member in changed.items():
        if isinstance(value, (dict, list)):
            twin[key] = member
        else:
            object.__setattr__(twin, key, member)
    return twin
