"""Takes a list's item apart into tensors and numbers, and puts it together again."""

from __future__ import annotations

import types
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from rushlight import _core
from rushlight._numpy._values import SCALAR_TYPES, Array, Scalar, scalar
from rushlight._trace._session import active
from rushlight._trace._symbols import example

DTYPE_OF = {bool: torch.bool, int: torch.int64, float: torch.float64}
_CONSTANTS = (str, bytes, types.NoneType, torch.dtype)
_MOST_PARTS = 64


class Form(NamedTuple):
    cls: Any  # of a leaf or a container; None for a constant, which is then the only key
    keys: tuple[Any, ...] = ()  # of a dict; or of an object, its slots and its attributes' names
    parts: tuple[Form, ...] = ()

    @property
    def is_leaf(self) -> bool:
        return self.cls is torch.Tensor or self.cls in DTYPE_OF

    def is_like(self, other: Form) -> bool:
        return (
            (self.cls, len(self.keys), len(self.parts))
            == (other.cls, len(other.keys), len(other.parts))
            and all(map(_is_same, self.keys, other.keys))
            and all(map(Form.is_like, self.parts, other.parts))
        )


def _is_same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and type(a) in (str, bytes, int) and a == b)


class Irregular(Exception):
    """No row of a tape could stand for the item."""


def attributes_of(value: Any) -> dict[str, Any] | None:
    """Without a call of the class's own hooks."""
    return object.__getattribute__(value, "__dict__") if type(value).__dictoffset__ else None


def _contents(value: Any) -> tuple[tuple[Any, ...], list[Any]]:
    cls, attributes = type(value), attributes_of(value) or {}
    base = _core.native_base(cls)
    if cls is list or (base is tuple and not attributes):
        return (), list(base.__iter__(value))  # type: ignore[attr-defined]
    if cls is dict and all(type(key) in (str, int) for key in value):
        return tuple(value), list(value.values())
    if base not in (object, types.SimpleNamespace) or cls.__module__.startswith("rushlight."):
        raise Irregular
    members = [x for each in cls.__mro__ if each is not base for x in vars(each).values()]
    slots = [member for member in members if type(member) is types.MemberDescriptorType]
    try:
        return (*slots, *attributes), [*(x.__get__(value) for x in slots), *attributes.values()]
    except AttributeError:
        raise Irregular from None


class Parts:
    """Raises Irregular."""

    def __init__(self, recording: _core.Recording, item: Any) -> None:
        self.recording = recording
        self.leaves: list[Any] = []
        self.containers: list[Any] = []
        self.has_views = False
        self.form = self._add(item)

    def _add(self, value: Any) -> Form:
        cls = type(example(value))
        if len(self.leaves) + len(self.containers) > _MOST_PARTS:
            raise Irregular
        if issubclass(cls, torch.Tensor) and not self.recording.can_be_row(value):
            raise Irregular
        if issubclass(cls, torch.Tensor) or cls in DTYPE_OF:
            self.leaves.append(value)
            return Form(cls if cls in DTYPE_OF else torch.Tensor)
        if cls in SCALAR_TYPES.values():  # as a varying one is, on another turn
            return Form(Scalar, (cls,), (self._add(value.item()),))
        if cls in _CONSTANTS or (cls is not Scalar and self.recording.is_older(value)):
            return Form(None, (value,))
        self.containers.append(value)
        if cls is Scalar:
            return Form(Scalar, (value._class,), (self._add(value._as_number()),))
        if cls is Array:  # of which a copy can stand only for one that owns its memory
            self.has_views |= value._base is not None
            return Form(Array, (), (self._add(value._tensor),))
        keys, parts = _contents(value)
        return Form(cls, keys, tuple(map(self._add, parts)))


def _object_of(form: Form, parts: tuple[Any, ...]) -> Any:
    made = _core.native_base(form.cls).__new__(form.cls)  # type: ignore[call-overload]
    for key, part in zip(form.keys, parts, strict=True):
        if type(key) is str:
            object.__getattribute__(made, "__dict__")[key] = part
        else:
            key.__set__(made, part)
    return made


def put_together(form: Form, count: int, columns: Iterator[list[Any]]) -> list[Any]:
    """Makes so many items. Each column has one of their leaves for all of them."""
    if form.is_leaf:
        return next(columns)
    if form.cls is None:
        return [form.keys[0]] * count
    parts = [put_together(part, count, columns) for part in form.parts]
    if form.cls is Scalar:
        return [scalar(form.keys[0], number) for number in parts[0]]
    if form.cls is Array:
        return [Array(row) if active() else _core.new_array(row, None) for row in parts[0]]
    rows = zip(*parts, strict=True) if parts else [()] * count
    if form.cls is tuple:
        return list(rows)
    if form.cls is list:
        return list(map(list, rows))
    if form.cls is dict:
        return [dict(zip(form.keys, row, strict=True)) for row in rows]
    if issubclass(form.cls, tuple):
        return [tuple.__new__(form.cls, row) for row in rows]
    return [_object_of(form, row) for row in rows]
