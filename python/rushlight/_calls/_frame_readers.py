"""Finds code that reads its callers' variables, as `df.query("a > @limit")` does.

A program keeps dead variables only if it can reach such code, since they would cost any other its
fusion, its rolled gradients and its lists that are never made.
"""

from __future__ import annotations

import collections
import functools
import gc
import sys
import types
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any

import torch

from rushlight import _core

_READS = frozenset("f_locals getargvalues capture_locals breakpoint set_trace bmat".split())
# They read no frames but by those names.
_KNOWN_PACKAGES = frozenset((*sys.stdlib_module_names, "numpy", "torch", "rushlight"))
_ENDS = (torch.Tensor, types.FrameType, types.TracebackType)
_MOST_OBJECTS, _MOST_ITEMS = 100_000, 1000


def _is_known(module: object) -> bool:
    return type(module) is str and module.partition(".")[0] in _KNOWN_PACKAGES


def _members_of(cls: type) -> Any:
    return type.__getattribute__(cls, "__dict__")


@functools.lru_cache(maxsize=4096)
def _names_in(code: types.CodeType) -> frozenset[str]:
    """Those of globals, attributes and keywords, and any text that `getattr` may be given."""
    names = set(code.co_names)
    for constant in code.co_consts:
        if type(constant) is types.CodeType:
            names |= _names_in(constant)
        else:
            parts = constant if type(constant) is tuple else (constant,)
            names.update(part for part in parts if type(part) is str and part.isidentifier())
    return frozenset(names)


class _Search:
    """Follows all that an object holds, and of a class or a module what some code has named."""

    def __init__(self) -> None:
        self.names: set[str] = set()
        self.unnamed: dict[str, list[Any]] = collections.defaultdict(list)
        self.has_found = False

    def in_code(self, code: types.CodeType, namespace: dict[str, Any]) -> Iterator[Any]:
        if _is_known(namespace.get("__name__")):
            return
        names = _names_in(code)
        self.has_found |= not _READS.isdisjoint(names)
        yield from (namespace.get(name, sys.modules.get(name)) for name in names)
        new = names - self.names
        self.names |= new
        for name in new:
            yield from self.unnamed.pop(name, ())

    def _in_members(self, members: Mapping[str, Any], implied: Container[str]) -> Iterator[Any]:
        for name, value in list(members.items()):
            if name in self.names or name in implied:
                yield value
            else:
                self.unnamed[name].append(value)

    def _in_class(self, cls: type) -> Iterator[Any]:
        """Python calls its special methods, and a known base what it overrides, as `forward`."""
        own, *inherited = map(_members_of, order := type.__getattribute__(cls, "__mro__"))
        if not _is_known(own.get("__module__", "builtins")):
            known = [each for each in inherited if _is_known(each.get("__module__"))]
            implied = {x for x in own if x.startswith("__") or any(x in each for each in known)}
            yield from (*order, *self._in_members(own, implied))

    def behind(self, value: Any) -> Iterable[Any]:
        cls = type(value)
        if cls is types.FunctionType:
            held = value.__closure__, value.__defaults__, value.__kwdefaults__
            return *held, *self.in_code(value.__code__, value.__globals__)
        if issubclass(cls, type):
            return self._in_class(value)
        if issubclass(cls, types.ModuleType):
            members = types.ModuleType.__getattribute__(value, "__dict__")
            return () if _is_known(members.get("__name__")) else self._in_members(members, ())
        if cls is _core.Function:
            return (value._original,)
        if cls is dict and "__builtins__" in value:  # a module's globals
            return ()
        return () if issubclass(cls, _ENDS) else gc.get_referents(value)[:_MOST_ITEMS]


def may_read_frames(
    values: Iterable[Any], frames: Iterable[tuple[types.CodeType, dict[str, Any]]] = ()
) -> bool:
    """Whether the values lead to such code, or the frames with their globals do."""
    search = _Search()
    seen: dict[int, Any] = {}
    pending = collections.deque(values)
    for code, namespace in frames:
        pending += search.in_code(code, namespace)
    while pending and not search.has_found and len(seen) < _MOST_OBJECTS:
        if gc.is_tracked(value := pending.popleft()) and id(value) not in seen:
            seen[id(value)] = value
            pending += search.behind(value)
    return search.has_found
