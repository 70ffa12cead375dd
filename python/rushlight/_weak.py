"""Weak references to many objects.

The standard containers drop dead entries in Python code, where a Ctrl-C would be swallowed.
"""

from __future__ import annotations

import functools
import weakref
from typing import Generic, TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


class WeakTable(Generic[Key, Value]):
    """Values by the identity of their keys, for as long as those live."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[weakref.ref[Key], Value]] = {}

    def __setitem__(self, key: Key, value: Value) -> None:
        drop = functools.partial(self._entries.pop, id(key))
        self._entries[id(key)] = weakref.ref(key, drop), value

    def get(self, key: Key) -> Value | None:
        entry = self._entries.get(id(key))
        return entry[1] if entry else None

    def items(self) -> list[tuple[Key, Value]]:
        entries = self._entries.copy().values()
        return [(key, value) for weak, value in entries if (key := weak()) is not None]
