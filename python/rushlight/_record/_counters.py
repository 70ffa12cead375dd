"""The iterators that a recording puts in the place of Python's, so that a loop can close."""

from __future__ import annotations

import functools
import itertools
import operator
import re
from collections.abc import Iterator
from typing import Any, cast

import torch

from rushlight._trace._session import active
from rushlight._trace._symbols import example, is_symbol
from rushlight._trace._tensors import SymbolicTensor

_FURTHEST = 1 << 62  # so that no sum of two bounds leaves 64 bits
_RANGE_ITERATOR = type(iter(range(0)))
_ITERATE_TENSOR = torch.Tensor.__iter__


class Counter:
    """A join always makes `position` a parameter. `site` is what is blamed if that goes wrong."""

    __slots__ = ("position", "site")
    position: Any
    site: int


class RangeIterator(Counter):
    __slots__ = ("step", "stop")

    def __init__(self, site: int, start: Any, stop: Any, step: int) -> None:
        self.site, self.position, self.stop, self.step = site, start, stop, step

    def __iter__(self) -> RangeIterator:
        return self

    def __next__(self) -> Any:
        value = self.position
        if not (value < self.stop if self.step > 0 else value > self.stop):
            raise StopIteration
        self.position = value + self.step
        return value


def _row(rows: torch.Tensor, place: Any) -> torch.Tensor:
    """Autograd treats a result of `unbind` unlike one of `select`."""
    return rows.narrow(0, place, 1).unbind()[0]


class RowIterator:
    """Makes each row of a tensor when it is due, where eager makes them all at first."""

    __slots__ = ("places", "rows")

    def __init__(self, rows: torch.Tensor, places: Iterator[Any]) -> None:
        self.rows, self.places = rows, places

    def __iter__(self) -> RowIterator:
        return self

    def __next__(self) -> torch.Tensor:
        return _row(self.rows, next(self.places))


KINDS = _RANGE_ITERATOR, itertools.count, zip, enumerate, RangeIterator, RowIterator


def rows_at(rows: torch.Tensor, places: Iterator[Any]) -> Iterator[torch.Tensor]:
    """Outside a recording it is C code's, so that none takes its state for visible."""
    return RowIterator(rows, places) if active() else map(functools.partial(_row, rows), places)


def rows_of(site: int, tensor: torch.Tensor) -> RowIterator | None:
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter, SymbolicTensor)
    is_usual = is_plain and type(tensor).__iter__ is _ITERATE_TENSOR
    if not is_usual or tensor.requires_grad or not tensor.ndim:
        return None
    count = tensor.shape[0]
    places = RangeIterator(site, 0, count, 1) if is_symbol(count) else iter(range(count))
    return RowIterator(tensor[:], places)  # a view keeps its sizes whatever the loop does


def _as_number(bound: Any) -> Any:
    is_tensor = isinstance(bound, torch.Tensor)
    return bound.item() if is_tensor and bound.dtype == torch.int64 and not bound.ndim else bound


def symbolic_range(site: int, *bounds: Any) -> Any:
    bounds = tuple(map(_as_number, bounds))
    if not 1 <= len(bounds) <= 3 or any(bound.__class__ is not int for bound in bounds):
        return range(*bounds)
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    return RangeIterator(site, start, stop, range(0, 0, step).step)


def _rest_of(iterator: Any) -> range | None:
    """The numbers to come, if the iterator only counts and they fit."""
    rest: range | None = None
    if type(iterator) is _RANGE_ITERATOR:
        _, (whole,), done = cast(Any, iterator).__reduce__()
        rest = whole[done:]
    elif type(iterator) is itertools.count and (
        found := re.fullmatch(r"count\((-?\d+)(?:, (-?[1-9]\d*))?\)", repr(iterator))
    ):
        start, step = int(found[1]), int(found[2] or 1)
        rest = range(start, (_FURTHEST - 1) * (1 if step > 0 else -1), step)
    fits = rest is not None and max(abs(rest.start), abs(rest.stop), abs(rest.step)) < _FURTHEST
    return rest if fits else None


def sources_of(iterator: Any) -> tuple[Any, ...]:
    """The iterators that it advances."""
    if type(iterator) is RowIterator:
        return (iterator.places,)
    if type(iterator) not in (zip, enumerate):
        return ()
    return iterator.__reduce__()[1][: 1 if type(iterator) is enumerate else None]  # type: ignore[no-any-return]


def parts_of(iterator: Any) -> list[Any]:
    return [iterator, *(each for source in sources_of(iterator) for each in parts_of(source))]


def innermost(iterator: Any) -> list[Any]:
    return [each for each in parts_of(iterator) if not sources_of(each)]


def turns_left(iterator: Any) -> int | None:
    """As in this run. None unless counters can take the place of all its state."""
    counts = []
    for each in innermost(iterator):
        if issubclass(type(each), RangeIterator):
            rest = range(example(each.position), example(each.stop), each.step)
        elif (rest := _rest_of(each)) is None:  # type: ignore[assignment]
            return None
        counts.append(operator.length_hint(iter(rest[:_FURTHEST])))
    return min(counts)


def rolled(site: int, iterator: Any) -> Any:
    """One like it whose state is counters. It must have `turns_left`."""
    if (rest := _rest_of(iterator)) is not None:
        return RangeIterator(site, rest.start, rest.stop, rest.step)
    sources = [rolled(site, source) for source in sources_of(iterator)]
    if type(iterator) is RowIterator:
        return RowIterator(iterator.rows, *sources)
    if type(iterator) is enumerate:
        count = _rest_of(itertools.count(iterator.__reduce__()[1][1]))
        numbers = RangeIterator(site, count.start, count.stop, 1) if count else None
        return zip(numbers, *sources, strict=False) if numbers else iterator
    if type(iterator) is zip:
        return zip(*sources, strict=any(iterator.__reduce__()[2:]))
    return iterator


def counter_of(iterator: Any) -> RangeIterator | None:
    """The first of its counters, if they are all its state."""
    if any(type(each) is enumerate for each in parts_of(iterator)):
        return None
    ends = innermost(iterator)
    return ends[0] if all(issubclass(type(each), RangeIterator) for each in ends) else None
