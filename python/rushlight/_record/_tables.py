"""Loops over a list or a tuple of like items, which a run reads from a tensor for each leaf."""

from __future__ import annotations

import functools
import operator
from typing import Any

import torch

from rushlight._record._counters import RangeIterator
from rushlight._record._items import DTYPE_OF, Form
from rushlight._record._tape_readers import copy_of, or_blame, vet_advance
from rushlight._record._tapes import Tape, leaf_forms
from rushlight._trace._session import current
from rushlight._trace._symbols import example

ITERATORS = type(iter([0])), type(iter((0,)))
_MOST_BYTES = 16 << 20  # of a table, which each call fills anew


def _form_of(item: Any) -> Form | None:
    if type(item) is tuple and item:
        parts: Any = tuple(map(_form_of, item))
        return None if None in parts else Form(tuple, (), parts)
    cls = type(example(item))
    return Form(cls) if cls is torch.Tensor or cls in DTYPE_OF else None


def _paths(form: Form) -> list[tuple[int, ...]]:
    inner = [(place, *path) for place, part in enumerate(form.parts) for path in _paths(part)]
    return inner or [()]


def _column(items: Any, path: tuple[int, ...]) -> torch.Tensor | None:
    """Guards have checked the types and the layouts of the leaves."""
    for place in path:
        items = [item[place] for item in items]
    if type(example(items[0])) is torch.Tensor:
        return torch.stack(items)
    numbers = [*map(example, items)]
    try:
        return torch.tensor(numbers, dtype=DTYPE_OF[type(numbers[0])], device="cpu")
    except (OverflowError, RuntimeError, ValueError):
        return None


def _is_plain_row(tensor: torch.Tensor, like: torch.Tensor) -> bool:
    recording = current().recording
    return (
        recording.is_older(tensor)
        and recording.can_be_row(tensor)
        and not recording.is_symbolic_input(tensor)
        and tensor.is_cpu
        and tensor.is_contiguous()
        and (tensor.dtype, tensor.shape) == (like.dtype, like.shape)
    )


def source_of(iterator: Any) -> tuple[Any, Form] | None:
    """What it goes through, if a table can stand for the items."""
    if type(iterator) not in ITERATORS or not operator.length_hint(iterator):
        return None
    recording, items = current().recording, iterator.__reduce__()[1][0]
    form = _form_of(items[0]) if type(items) in (list, tuple) else None
    if not form or any(_form_of(item) != form for item in items):
        return None
    is_older, size = recording.is_older(items), 0
    if is_older and recording.avoids_python:  # which fills its table for each call
        return None
    for leaf, path in zip(leaf_forms(form), _paths(form), strict=True):
        column = [functools.reduce(operator.getitem, path, item) for item in items]
        if leaf.cls is torch.Tensor:
            size += column[0].nbytes * len(column)
            if not is_older or not all(_is_plain_row(each, column[0]) for each in column):
                return None
        elif not is_older and any(type(each) is not leaf.cls for each in column):
            return None
    return (items, form) if size <= _MOST_BYTES else None


class TableIterator(RangeIterator):
    __slots__ = ("source", "tape")

    def __init__(self, site: int, iterator: Any, items: Any, form: Form) -> None:
        super().__init__(site, len(items) - operator.length_hint(iterator), len(items), 1)
        recording = current().recording
        self.source = items if recording.is_older(items) else None
        if self.source:
            stores: list[Any] = [recording.probe(items, _column, path) for path in _paths(form)]
            for leaf, path in zip(leaf_forms(form), _paths(form), strict=True):
                if leaf.cls is torch.Tensor:
                    recording.seal(functools.reduce(operator.getitem, path, items[0]), site, False)
        else:
            stores = [_column(items, path) for path in _paths(form)]
            recording.note_copy(items, site)
        self.tape = Tape(site, 0, form, stores)

    def __next__(self) -> Any:
        vet_advance(self.site)
        if self.source and current().recording.has_changed(self.source):
            current().recording.blame(self.site)
        return or_blame(self.site, copy_of, self.tape, super().__next__())


def tabulated(site: int, iterator: Any) -> Any:
    recording = current().recording
    found = recording.unrecorded(source_of, iterator)
    return or_blame(site, TableIterator, site, iterator, *found) if found else iterator
