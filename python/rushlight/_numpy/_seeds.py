"""Seeds that a `SeedSequence` derives from integers, which NumPy computes in a host call."""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import torch

from rushlight._numpy._calls import REPLACEMENTS
from rushlight._numpy._checks import need, operator_for
from rushlight._numpy._conversions import as_size
from rushlight._numpy._values import Scalar, Uncovered, item_of, leave_if_uncovered
from rushlight._trace._frames import takes_result_apart
from rushlight._trace._opaque_values import Disguised
from rushlight._trace._session import Deferred, current
from rushlight._trace._symbols import is_symbol, pinned

SeedSequence = np.random.SeedSequence
_NAME = "NumPy's SeedSequence"
_FEWEST_POOLED, _MOST_WORDS = 4, 16


def _sequence(entropy: Any, pool_size: int, *spawn_key: int) -> SeedSequence:
    return SeedSequence(entropy, spawn_key=spawn_key, pool_size=pool_size)


def _leave(*_: Any) -> NoReturn:
    current().recording.ask_for_python(f"it uses {_NAME} other than for a few seeds")


class Seeds(Disguised):
    """Stands for one that the call has made. Its `_parts` are the arguments of `_sequence`."""

    __slots__ = ("_parts",)
    __class__ = SeedSequence  # type: ignore[assignment]
    __repr__ = __setattr__ = __delattr__ = __reduce_ex__ = __reduce__ = __dir__ = _leave
    _parts: tuple[Any, ...]

    def __init__(self, parts: tuple[Any, ...]) -> None:
        object.__setattr__(self, "_parts", parts)

    def __getattr__(self, name: str) -> Any:
        is_known = name == "generate_state"
        return types.MethodType(SeedSequence.generate_state, self) if is_known else _leave()

    def _rebuilder(self) -> Deferred:
        return Deferred(_sequence, self._parts)


def _make(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Seeds:
    session = current()
    session.recording.expose((args, kwargs))
    given = {"spawn_key": (), "pool_size": _FEWEST_POOLED}
    given |= dict(zip(["entropy"], args, strict=False)) | kwargs
    is_usual = len(given) == 3 and len(args) + ("entropy" in kwargs) == 1
    if not (is_usual and type(given["spawn_key"]) is tuple and session.compiles_numpy):
        raise Uncovered("other than for integers")
    parts = given["entropy"], given["pool_size"], *given["spawn_key"]
    if any(part.__class__ is bool for part in parts):
        raise Uncovered("on a bool")
    numbers = [*map(as_size, parts)]
    need(numbers[1] >= _FEWEST_POOLED)
    for number in numbers:
        need(number >= 0)
    return Seeds(parts)


def make_sequence(*args: Any, **kwargs: Any) -> Any:
    return leave_if_uncovered(_NAME, _make, args, kwargs)


@functools.lru_cache(maxsize=4096)
def _generating(count: int, *constants: int | None) -> Callable[..., Any]:
    """Constants may not fit in 64 bits, so only the numbers that they lack are operands."""

    def generate(*operands: int) -> torch.Tensor:
        rest = iter(operands)
        sequence = _sequence(*[next(rest) if x is None else x for x in constants])
        return torch.from_numpy(sequence.generate_state(count).astype(np.int64))

    names = [f"number{place}" for place, x in enumerate(constants) if x is None]
    return operator_for("numpy.generate_state", generate, *names)


def _words(sequence: Any, n_words: Any, is_taken_apart: Callable[[int], bool]) -> tuple[Any, ...]:
    count = pinned(as_size(n_words))
    if not (type(sequence) is Seeds and 0 < count <= _MOST_WORDS and is_taken_apart(count)):
        raise Uncovered("for an array of uint32")
    numbers = [*map(as_size, sequence._parts)]
    if symbols := [*filter(is_symbol, numbers)]:
        words = _generating(count, *[None if is_symbol(x) else x for x in numbers])(*symbols)
        return tuple([Scalar(np.uint32, item_of(words.select(0, k))) for k in range(count)])
    words = _sequence(*numbers).generate_state(count)
    return tuple([Scalar(np.uint32, word) for word in words.tolist()])


def generate_state(sequence: Any, /, *args: Any, **kwargs: Any) -> Any:
    """No program has arrays of that dtype. A tuple serves where only its items are seen."""
    if len(args) != 1 or kwargs:
        _leave()
    is_taken_apart = functools.partial(takes_result_apart, sys._getframe(1))
    return leave_if_uncovered(_NAME, _words, sequence, args[0], is_taken_apart)


REPLACEMENTS[id(SeedSequence)] = make_sequence
REPLACEMENTS[id(SeedSequence.generate_state)] = generate_state
