"""Python's values as C holds them: rush_content in src/standalone/interface.h."""

from __future__ import annotations

import random
import reprlib
from typing import Any, NamedTuple

import torch

from rushlight._exporting.arrays import class_of
from rushlight._exporting.names import distinct
from rushlight._exporting.places import ABSENT


class Mark(NamedTuple):
    """A value that C knows by its description alone."""

    text: str


def is_number(value: Any) -> bool:
    return type(value) in (bool, float) or (type(value) is int and -(2**63) <= value < 2**63)


def is_text(value: Any) -> bool:
    return type(value) is str and not any(c == "\0" or "\ud800" <= c <= "\udfff" for c in value)


def is_data(value: Any) -> bool:
    kinds = torch.Tensor, torch.Generator, random.Random
    return isinstance(value, kinds) or is_number(value) or is_text(value)


def are_equal(a: Any, b: Any) -> bool:
    """As a guard compares constants."""
    if type(a) is float and type(b) is float:
        return a.hex() == b.hex()
    return a is b or (type(a) is type(b) and bool(a == b))


class Contents:
    """A value that some guard asks for has a mark of its own. Any other has its type's."""

    def __init__(self) -> None:
        self._values: list[tuple[Any, Mark]] = []
        self._types: dict[type, Mark] = {}
        self._texts: list[str] = []

    def _new_mark(self, description: str) -> Mark:
        self._texts = distinct([*self._texts, description])
        return Mark(self._texts[-1])

    def _known(self, value: Any) -> Mark | None:
        return next((mark for known, mark in self._values if are_equal(known, value)), None)

    def of_type(self, cls: type) -> Mark:
        if cls not in self._types:
            self._types[cls] = self._new_mark(f"a {cls.__name__}")
        return self._types[cls]

    def asked_for(self, value: Any) -> Any:
        if not is_data(value) and not self._known(value):
            self._values.append((value, self._new_mark(reprlib.repr(value))))
        return self.of(value)

    def is_object(self, value: Any) -> bool:
        return not (value is None or value is ABSENT or is_data(value) or self._known(value))

    def of(self, value: Any) -> Any:
        if is_data(value):
            return value
        if self.is_object(value):
            return self.of_type(class_of(value))
        return self._known(value) or self.asked_for(value)
