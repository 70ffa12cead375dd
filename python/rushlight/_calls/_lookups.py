"""Lookups by a number that varies, which would otherwise take a path for each of its values."""

from __future__ import annotations

import collections
import contextlib
import math
import operator
from collections.abc import Sequence
from typing import Any

from rushlight._calls._objects import special_method
from rushlight._operators._literals import plain_index
from rushlight._torch import _private
from rushlight._trace._session import current
from rushlight._trace._symbols import MOST_PINNED_VALUES, Bool, calculate, is_symbol, pinned

LONGEST_TABLE = 256  # each run tests the index against every place
_MOST_MEMBERS = 32  # each is a branch
_SEQUENCES = (list, tuple, collections.deque)


def are_like_numbers(items: Sequence[Any]) -> bool:
    return {item.__class__ for item in items} in ({int}, {float})


def select(items: Sequence[Any], place: Any) -> Any:
    """`items[place]` as one expression, for like numbers and a place from 0 on."""
    if not is_symbol(place):
        return items[place]
    chosen = items[0]
    for number, item in enumerate(items[1:], 1):
        chosen = calculate("if", lambda c, a, b: a if c else b, place == number, item, chosen)
    return chosen


class _Table:
    def __init__(self, items: Sequence[Any]) -> None:
        self.items = items

    def __getitem__(self, place: Any) -> Any:
        place = plain_index(place)
        if (place < -len(self.items)) | (place >= len(self.items)):
            return self.items[len(self.items)]  # which raises
        return select(self.items, place % len(self.items))


def for_index(container: Any, index: Any) -> Any:
    """What is to be indexed in the container's place. A short one is best served by paths, but in
    NumPy code, where those would be long."""
    recording, is_numpys = current().recording, not is_symbol(index)
    if type(container) not in (*_SEQUENCES, dict) or not is_symbol(index := plain_index(index)):
        return container
    is_short = len(container) <= MOST_PINNED_VALUES
    if is_short and not is_numpys:
        return container
    fits = type(container) in (list, tuple) and len(container) <= LONGEST_TABLE
    if fits and index.__class__ is int and are_like_numbers(container):
        recording.expose(container)
        return _Table(container)
    if not (is_short or recording.avoids_python):
        if not recording.resumes and (guess := recording.guess_behind(index.node.id)):
            recording.blame(guess)
        recording.ask_for_python("it looks a number that varies up in a long container")
    return container


def for_membership(container: Any, _: Any) -> Any:
    """A tuple compares its items where a set would hash the number."""
    hashing = (dict.__contains__, set.__contains__, frozenset.__contains__)
    method = special_method(type(container), "__contains__")
    if method not in hashing or method.__objclass__.__len__(container) > _MOST_MEMBERS:
        return container
    keys = tuple(method.__objclass__.__iter__(container))
    if not all(type(key) is int for key in keys):
        return container
    current().recording.read_whole(container)
    return keys


def takes_numbers(function: Any) -> bool:
    """Whether a NumPy scalar among its arguments acts just as Python's number does."""
    if function is float or function is int or function is operator.index:
        return True
    name = _private.c_function_name(function)
    if name is None:
        return getattr(function, "__self__", None) is math
    return name not in ("tensor", "as_tensor", "asarray")


def _decided(value: Any) -> Any:
    return pinned(value) if type(value) is Bool else value


def with_plain_flags(function: Any) -> Any:
    """PyTorch takes a symbol as a number but not as a flag, and says so before it acts."""

    def call(*args: Any, **kwargs: Any) -> Any:
        with contextlib.suppress(TypeError):
            return function(*args, **kwargs)
        return function(*map(_decided, args), **{key: _decided(x) for key, x in kwargs.items()})

    return call if _private.c_function_name(function) else function
