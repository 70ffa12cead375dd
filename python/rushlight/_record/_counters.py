"""The iterators that a recording puts in the place of Python's, so that a loop can close."""

from __future__ import annotations

import functools
import itertools
import operator
import re
from collections.abc import Callable, Iterator
from typing import Any, cast

import torch

from rushlight._numpy import Array
from rushlight._operators._literals import plain_index
from rushlight._trace._session import Split, active, current
from rushlight._trace._symbols import example, is_symbol
from rushlight._trace._tensors import SymbolicTensor

_FURTHEST = 1 << 62  # so that no sum of two bounds leaves 64 bits
_RANGE_ITERATOR = type(iter(range(0)))
_TENSORS = torch.Tensor, torch.nn.Parameter, SymbolicTensor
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


def _part(whole: Any, dim: int, size: int | None, start: Any) -> Any:
    """Autograd treats one of several results unlike one of `select` or `narrow`."""
    if not isinstance(whole, torch.Tensor):  # an array
        return whole[start]
    if size is None:
        return whole.narrow(dim, start, 1).unbind(dim)[0]
    length = size if start + size <= whole.shape[dim] else whole.shape[dim] - start
    return whole.narrow(dim, start, length).split(size, dim)[0]


class PartIterator:
    """Makes each result of `unbind` or `split` when it is due, where eager makes all at first."""

    __slots__ = ("places", "split")

    def __init__(self, split: Split, places: Iterator[Any]) -> None:
        self.split, self.places = split, places

    def __iter__(self) -> PartIterator:
        return self

    def __next__(self) -> Any:
        return _part(*self.split, next(self.places))


def parts_at(split: Split, places: Iterator[Any]) -> Iterator[torch.Tensor]:
    """Outside a recording it is C code's, so that none takes its state for visible."""
    return (
        PartIterator(split, places) if active() else map(functools.partial(_part, *split), places)
    )


def _iterate(site: int, whole: Any, dim: int, size: int | None) -> PartIterator | None:
    is_array = type(whole) is Array
    if not is_array and (type(whole) not in _TENSORS or whole.requires_grad):
        return None
    count, step = whole.shape[dim], size or 1
    places = (
        RangeIterator(site, 0, count, step) if is_symbol(count) else iter(range(0, count, step))
    )
    return PartIterator(
        Split(whole if is_array else whole[:], dim, size), places
    )  # a view keeps its sizes


def rows_of(site: int, source: Any) -> PartIterator | None:
    """For a tensor or an array, or for a tuple of tensors that nothing else holds."""
    if type(source) is not tuple:
        is_usual = (
            type(source) is Array or type(source).__iter__ is _ITERATE_TENSOR
        ) and source.ndim
        return _iterate(site, source, 0, None) if is_usual else None
    session = current()
    first, operators, split = session.last_split or (lambda: None, 0, None)
    is_last = first() is source[0] and operators == session.recording.operators
    return _iterate(site, *split) if split and is_last else None


def _as_number(bound: Any) -> Any:
    is_tensor = isinstance(bound, torch.Tensor)
    return (
        bound.item()
        if is_tensor and bound.dtype == torch.int64 and not bound.ndim
        else plain_index(bound)
    )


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
    if type(iterator) is PartIterator:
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


def rolled(site: int, iterator: Any, otherwise: Callable[[Any], Any] = lambda same: same) -> Any:
    """One like it whose state is counters."""
    if (rest := _rest_of(iterator)) is not None:
        return RangeIterator(site, rest.start, rest.stop, rest.step)
    sources = [rolled(site, source, otherwise) for source in sources_of(iterator)]
    if type(iterator) is PartIterator:
        return PartIterator(iterator.split, *sources)
    if type(iterator) is enumerate:
        count = _rest_of(itertools.count(iterator.__reduce__()[1][1]))
        numbers = RangeIterator(site, count.start, count.stop, 1) if count else None
        return zip(numbers, *sources, strict=False) if numbers else iterator
    if type(iterator) is zip:
        return zip(*sources, strict=any(iterator.__reduce__()[2:]))
    return otherwise(iterator)


def counter_of(iterator: Any) -> RangeIterator | None:
    """The first of its counters, if they are all its state."""
    if any(type(each) is enumerate for each in parts_of(iterator)):
        return None
    ends = innermost(iterator)
    return ends[0] if all(issubclass(type(each), RangeIterator) for each in ends) else None
