"""Text that C code makes from objects, for which it reads their insides, names and addresses."""

from __future__ import annotations

import collections
import functools
import gc
import operator
import re
import types
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from rushlight import _core
from rushlight._trace import _followed
from rushlight._trace._session import current

Function = Callable[..., Any]

_COLLECTIONS = (list, tuple, set, frozenset, collections.deque)
_VIEWS: tuple[type, ...] = (
    *(type(getattr({}, name)()) for name in ("keys", "values", "items")),
    types.MappingProxyType,
    slice,
)
# These show addresses, or objects that no guard leads to.
_REVEALING = (
    *(types.MethodType, types.MethodWrapperType, types.GeneratorType, types.CellType),
    *(functools.partial, weakref.ref, staticmethod, classmethod, _core.Function),
)
_TAKES_REPR = re.compile(r"%[^%a-zA-Z]*[ra]")
_name_of = operator.attrgetter("__module__", "__qualname__")


def _parts_shown(value: Any) -> Iterable[Any]:
    recording = current().recording
    base: Any = _core.native_base(type(value))
    if issubclass(base, (dict, *_COLLECTIONS)):
        recording.expose(value)
        factory = [value.default_factory] if base is collections.defaultdict else []
        return [
            *base.__iter__(value),
            *(dict.values(value) if issubclass(base, dict) else ()),
            *factory,
        ]
    if base is types.SimpleNamespace:
        return [recording.probe(value, vars) if recording.is_older(value) else vars(value)]
    if issubclass(base, BaseException):
        return tuple(value.args)
    return gc.get_referents(value) if issubclass(base, _VIEWS) else ()


def _guard(value: Any, as_repr: bool, seen: dict[int, Any]) -> None:
    cls: Any = type(value)
    method = cls.__repr__ if as_repr or cls.__str__ is object.__str__ else cls.__str__
    if isinstance(method, types.FunctionType) or id(value) in seen:
        return
    seen[id(value)] = value
    session = current()
    shows_address = method is object.__repr__ or cls is types.FunctionType
    if isinstance(value, type):
        session.recording.probe(value, _name_of)
    elif shows_address and session.recording.is_older(value):
        session.recording.pin_identity(value)
        session.recording.probe(value if cls is types.FunctionType else cls, _name_of)
    elif shows_address or issubclass(cls, _REVEALING):
        session.refuse_unless_it_raises(f"it turns a {cls.__name__} into text, with its address")
    for part in _parts_shown(value):
        _guard(part, True, seen)


def guard_text(value: Any, as_repr: bool) -> None:
    if type(value) not in (str, int, float):
        current().recording.unrecorded(_guard, value, as_repr, {})


def guard_template(template: str, values: Any) -> None:
    """For `template % values`."""
    for value in tuple.__iter__(values) if isinstance(values, tuple) else [values]:
        guard_text(value, bool(_TAKES_REPR.search(template)))


def showing(function: Function, as_repr: bool) -> Function:
    """For `repr`, `str` and their like."""

    def replacement(*args: Any, **kwargs: Any) -> Any:
        for value in (*args, *kwargs.values()):
            guard_text(value, as_repr)
        return function(*args, **kwargs)

    return replacement


def showing_parts(method: Function) -> Function:
    """For a container's own `__repr__`, which a subclass may call from its own."""

    def replacement(container: Any, /) -> Any:
        for part in current().recording.unrecorded(_parts_shown, container):
            guard_text(part, True)
        return method(container)

    return replacement


def fill_template(template: str, values: Any, /) -> Any:
    guard_template(template, values)
    return str.__mod__(template, values)


class _Field:
    """An argument of `str.format`, on which each step of a field is made where the hook sees it."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __getattribute__(self, name: str) -> _Field:
        return _Field(_apply(getattr, self, name))

    def __getitem__(self, key: Any) -> _Field:
        return _Field(_apply(operator.getitem, self, key))

    def __format__(self, specification: str) -> Any:
        return _apply(format, self, specification)

    def __repr__(self) -> Any:
        return _apply(repr, self)

    def __str__(self) -> Any:
        return _apply(str, self)


def _apply(function: Function, field: _Field, *args: Any) -> Any:
    return _followed.forward(function, object.__getattribute__(field, "value"), *args)


def format_fields(template: str, /, *args: Any, **kwargs: Any) -> str:
    return str.format(template, *map(_Field, args), **{k: _Field(v) for k, v in kwargs.items()})


def format_mapping(template: str, mapping: Any, /) -> str:
    return str.format_map(template, _Field(mapping))
