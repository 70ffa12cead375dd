"""Attributes that paths carry across joins as tagged unions: see src/binding/merge/tags.c.

Otherwise `done = True` on one of n like objects would keep up to 2 ** n paths apart.
"""

from __future__ import annotations

import math
import types
from typing import Any

from rushlight._numpy._values import SCALAR_TYPES, Scalar, scalar
from rushlight._trace._session import Deferred
from rushlight._trace._symbols import is_symbol

_CLASSES = (types.NoneType, bool, int, float, *SCALAR_TYPES.values())
_TAGS = {cls: 2 * place for place, cls in enumerate(_CLASSES)}  # plus 1 once it is assigned to
_NUMBERS = {cls: type(cls(0).item()) for cls in SCALAR_TYPES.values()}
_EXACT = 1 << 53
COPIES_BEFORE_NUMBERS = 3  # of a join; one is enough for a flag


def _encode(value: Any) -> tuple[int, Any] | None:
    """The tag and a float."""
    cls = value.__class__ if type(value) is Scalar or is_symbol(value) else type(value)
    if cls not in _TAGS:
        return None
    if cls in _NUMBERS:
        value = value._as_number() if type(value) is Scalar else value.item()
    if isinstance(value, float):
        return _TAGS[cls], value
    whole = 0 if value is None else value
    return (_TAGS[cls], whole + 0.0) if whole.__class__ is bool or abs(whole) < _EXACT else None


def part_at(attributes: dict[str, Any], name: str, part: int) -> Any:
    """For guards. None if the attribute cannot be tagged."""
    parts = _encode(attributes.get(name, ...))
    return parts and parts[part]


def _decode(tag: Any, payload: Any) -> Any:
    cls = next(cls for cls, known in _TAGS.items() if tag <= known + 1)
    if cls is types.NoneType:
        return None
    kind = _NUMBERS.get(cls, cls)
    number = bool(payload) if kind is bool else math.trunc(payload) if kind is int else payload
    return scalar(cls, number) if cls in _NUMBERS else number


def _final_value(attributes: dict[str, Any], name: str, tag: int, payload: float) -> Any:
    """Another thread may have assigned to one that the call has left alone."""
    return _decode(tag, payload) if tag % 2 else attributes.get(name)


class Tagged:
    __slots__ = ("payload", "tag")

    def __init__(self, tag: Any, payload: Any) -> None:
        self.tag, self.payload = tag, payload

    @classmethod
    def of(cls, value: Any) -> Tagged | None:
        """For one that has been assigned."""
        parts = _encode(value)
        return cls(parts[0] + 1, parts[1]) if parts else None

    def value(self) -> Any:
        """Branches on the tag."""
        return _decode(self.tag, self.payload)

    def deferred(self, attributes: dict[str, Any], name: str) -> Deferred:
        return Deferred(_final_value, (attributes, name, self.tag, self.payload))


def differs_among(owner: Any, name: str, alike: list[tuple[Any, bool]], copies: int) -> bool:
    """Whether an attribute that the path has assigned to may be what keeps it apart. `alike` has
    each object of the owner's class, and whether that attribute of it has been assigned to."""
    value = vars(owner).get(name, ...)
    is_flag = value is None or value.__class__ is bool
    if not _encode(value):
        return False
    others = [(vars(other).get(name, ...), is_written) for other, is_written in alike]
    if any(x.__class__ is not value.__class__ or (is_flag and x is not value) for x, _ in others):
        return all(x.__class__ in _TAGS for x, _ in others)
    return (is_flag or copies >= COPIES_BEFORE_NUMBERS) and not all(each for _, each in others)
