"""Finds code that reads its callers' variables.

A program keeps all dead variables only if it can reach such code, since they would cost any other
its rolled gradients and its lists that are never made. Nearly every library would lead to some, so
only the file of a callee is searched there. Others get the variables that a text names.
"""

from __future__ import annotations

import collections
import functools
import gc
import re
import sys
import types
from collections.abc import Container, Iterable, Iterator
from typing import Any

import torch

from rushlight import _core
from rushlight._trace._frames import is_installed

_READS = frozenset("f_locals getargvalues capture_locals".split())
# These count only once a call reaches them, since most stand in a branch that is never taken.
_DEBUGGERS = frozenset(("breakpoint", "set_trace"))
_ENDS = (torch.Tensor, types.FrameType, types.TracebackType)
_CONTAINERS: tuple[Any, ...] = (list, tuple, dict, set, frozenset, collections.deque)
_MOST_OBJECTS, _MOST_ITEMS = 20_000, 256  # a longer container holds data


def words_in(values: Iterable[Any]) -> set[str]:
    """Of the texts that are more than a name, which is rather a key or a label."""
    texts = (value for value in values if type(value) is str and not value.isidentifier())
    return {word for text in texts for word in re.findall(r"\w+", text)}


def _members_of(value: Any) -> Any:
    """Of a class or a module, without running any of its code."""
    base: Any = type if issubclass(type(value), type) else types.ModuleType
    return base.__getattribute__(value, "__dict__")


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

    def __init__(self, callee: Any) -> None:
        self.library_file = (
            callee.__code__.co_filename if type(callee) is types.FunctionType else None
        )
        self.wanted = _READS if callee is None else _READS | _DEBUGGERS
        self.names: set[str] = set()
        self.unnamed: dict[str, list[Any]] = collections.defaultdict(list)
        self.has_found = False

    def _skips(self, file: object) -> bool:
        return type(file) is str and is_installed(file) and file != self.library_file

    def _skips_module(self, module: object) -> bool:
        is_module = issubclass(type(module), types.ModuleType)
        return is_module and self._skips(_members_of(module).get("__file__"))

    def _skips_class(self, cls: type) -> bool:
        name = _members_of(cls).get("__module__")
        return type(name) is not str or self._skips_module(sys.modules.get(name))

    def in_code(self, code: types.CodeType, namespace: dict[str, Any]) -> Iterator[Any]:
        if self._skips(code.co_filename):
            return
        names = _names_in(code)
        self.has_found |= not self.wanted.isdisjoint(names)
        yield from (namespace.get(name, sys.modules.get(name)) for name in names)
        new = names - self.names
        self.names |= new
        for name in new:
            yield from self.unnamed.pop(name, ())

    def _in_members(self, owner: Any, implied: Container[str]) -> Iterator[Any]:
        for name, value in list(_members_of(owner).items()):
            if name in self.names or name in implied:
                yield value
            else:
                self.unnamed[name].append(value)

    def _in_class(self, cls: type) -> Iterator[Any]:
        """Python calls its special methods, and a library what it overrides, as `forward`."""
        order = type.__getattribute__(cls, "__mro__")
        given = [_members_of(base) for base in order if self._skips_class(base)]
        implied = {
            name
            for name, value in list(_members_of(cls).items())
            if any(name in each for each in given)
            or (callable(value) and str(name).startswith("__"))
        }
        yield from (*order, *self._in_members(cls, implied))

    def behind(self, value: Any) -> Iterable[Any]:
        cls = type(value)
        if cls is types.FunctionType:
            held = value.__closure__, value.__defaults__, value.__kwdefaults__
            return *held, *self.in_code(value.__code__, value.__globals__)
        if issubclass(cls, type):
            return () if self._skips_class(value) else self._in_class(value)
        if issubclass(cls, types.ModuleType):
            return () if self._skips_module(value) else self._in_members(value, ())
        if cls is _core.Function:
            return (value._original,)
        if cls is dict and "__builtins__" in value:  # a module's globals
            return ()
        sizes = (base.__len__(value) for base in _CONTAINERS if issubclass(cls, base))
        is_end = issubclass(cls, _ENDS) or next(sizes, 0) > _MOST_ITEMS
        return () if is_end else gc.get_referents(value)


def may_read_frames(
    values: Iterable[Any],
    frames: Iterable[tuple[types.CodeType, dict[str, Any]]] = (),
    callee: Any = None,
) -> bool:
    """Whether the values lead to such code, or the frames with their globals do. A `callee`'s
    file is searched even if it is a library's."""
    search = _Search(callee)
    seen: dict[int, Any] = {}
    pending = collections.deque(values)
    for code, namespace in frames:
        pending += search.in_code(code, namespace)
    while pending and not search.has_found and len(seen) < _MOST_OBJECTS:
        if gc.is_tracked(value := pending.popleft()) and id(value) not in seen:
            seen[id(value)] = value
            pending += search.behind(value)
    return search.has_found
