"""What a function may do with a list that has a tape in it. Any other use is blamed on that."""

from __future__ import annotations

import collections.abc
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np
import torch

from rushlight import _numpy
from rushlight._numpy import Array, Scalar
from rushlight._record._bytecode import flow_of
from rushlight._record._counters import RangeIterator
from rushlight._record._items import DTYPE_OF, Irregular, Parts, attributes_of, put_together
from rushlight._record._tapes import Tape, find_tape, leaf_forms
from rushlight._trace._opaque_values import Disguised
from rushlight._trace._session import current
from rushlight._trace._symbols import is_symbol


def or_blame(site: int, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """An error here is not the user's own, which a recording without the tape will meet."""
    try:
        return function(*args, **kwargs)
    except Exception:
        current().recording.blame(site)


def _length(items: list[Any]) -> Any:
    return len(items) - 1 + find_tape(items)[1].position


def copy_of(tape: Tape, row: Any) -> Any:
    """It only stands for the item, so it may not be changed, handed on or told from others."""
    if not tape.dense:
        raise Irregular
    recording = current().recording
    recording.check_seals()
    leaves = [
        store[row].clone() if form.cls is torch.Tensor else store[row].item()
        for form, store in zip(leaf_forms(tape.form), tape.stores, strict=True)
    ]
    (item,) = put_together(tape.form, 1, ([leaf] for leaf in leaves))
    tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
    containers = Parts(recording, item).containers
    for each in (*tensors, *containers, *filter(None, map(attributes_of, containers))):
        recording.note_copy(each, tape.site)
    return item


def _item_at(items: list[Any], index: Any) -> Any:
    place, tape = find_tape(items)
    if index.__class__ is not int:
        raise Irregular
    if index < 0:
        index = index + _length(items)
    if (place <= index) & (index < place + tape.position):
        return copy_of(tape, index - place)
    if index < 0:
        raise IndexError
    return items[operator.index(index if index < place else index + 1 - tape.position)]


def vet_advance(site: int) -> None:
    """Only a `for` may take copies, since C code would get them without the hook's knowledge."""
    recording, frame = current().recording, sys._getframe(2)
    if (
        recording.unrecorded(lambda: flow_of(frame.f_code).decode(frame.f_lasti)).opname
        != "FOR_ITER"
    ):
        recording.blame(site)


class ItemIterator(RangeIterator):
    __slots__ = ("_items",)

    def __init__(self, items: list[Any], step: int) -> None:
        start, stop = (0, _length(items)) if step > 0 else (_length(items) - 1, -1)
        super().__init__(find_tape(items)[1].site, start, stop, step)
        self._items = items

    def __next__(self) -> Any:
        vet_advance(self.site)
        if self.step > 0:
            self.stop = _length(self._items)
        return or_blame(self.site, _item_at, self._items, super().__next__())


class Column(Disguised, collections.abc.Sequence[Any]):
    """Stands for such a list in one instruction, or for one of the tuples of `zip(*items)`."""

    __slots__ = ("_items",)
    __class__ = tuple  # type: ignore[assignment]

    def __init__(self, items: list[Any]) -> None:
        self._items = items

    def __len__(self) -> int:
        return operator.index(_length(self._items))

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: Any) -> Any:
        return or_blame(find_tape(self._items)[1].site, _item_at, self._items, index)

    def __iter__(self) -> Iterator[Any]:
        return ItemIterator(self._items, 1)

    def __reversed__(self) -> Iterator[Any]:
        return ItemIterator(self._items, -1)


def blame_tape(reader: Column | ItemIterator, *_: Any) -> NoReturn:
    current().recording.blame(find_tape(reader._items)[1].site)


for _name in "add radd mul rmul eq ne lt le gt ge hash repr format contains reduce_ex".split():
    setattr(Column, f"__{_name}__", blame_tape)


def _columns(items: list[Any]) -> Iterator[Column]:
    place, tape = find_tape(items)
    others = [*items[:place], *items[place + 1 :]]
    count = len(tape.form.parts)
    is_plain = tape.form.cls and getattr(tape.form.cls, "__iter__", None) is tuple.__iter__
    recording = current().recording
    if not is_plain or any(
        type(item) is not tape.form.cls or len(item) != count or recording.is_older(item)
        for item in others
    ):
        raise Irregular
    stores, columns = iter(tape.stores), []
    for number, form in enumerate(tape.form.parts):
        part = Tape(tape.site, tape.position, form, [next(stores) for _ in leaf_forms(form)])
        part.dense = tape.dense
        column = [item[number] for item in others]
        columns.append(Column([*column[:place], part, *column[place:]]))
    return iter(columns)


def _split(items: list[Any]) -> tuple[int, Tape, list[Any]]:
    place, tape = find_tape(items)
    return place, tape, [*items[:place], *items[place + 1 :]]


def _stack(items: list[Any], dim: Any = 0) -> torch.Tensor:
    place, tape, others = _split(items)
    if tape.form.cls is not torch.Tensor or is_symbol(dim):
        raise Irregular
    rows = tape.rows(tape.stores[0])
    if any(item.shape != rows.shape[1:] for item in others):
        raise Irregular
    parts = [item.unsqueeze(dim) for item in others]
    parts.insert(place, rows.movedim(0, dim))
    return torch.cat(parts, dim).contiguous()


def _cat(items: list[Any], dim: Any = 0) -> torch.Tensor:
    dim = range(items[-1].ndim)[dim]
    return _stack(items, dim).flatten(dim, dim + 1).clone()


def _tensor(items: list[Any], **options: Any) -> torch.Tensor:
    place, tape, others = _split(items)
    kind = tape.form.cls
    if kind not in DTYPE_OF or any(item.__class__ is not kind for item in others):
        raise Irregular
    rows, ends = tape.rows(tape.stores[0]), torch.tensor(others, **options)
    # In other dtypes, PyTorch refuses or rounds twice where a cast would not.
    fits = (
        kind is bool or ends.dtype == rows.dtype or (kind is float and ends.dtype == torch.float32)
    )
    if not fits or ends.requires_grad:
        raise Irregular
    return torch.cat([ends[:place], rows.to(ends), ends[place:]])


def _array_of(items: list[Any]) -> Array:
    """As `np.array` makes it of like arrays or numbers."""
    place, tape, others = _split(items)
    leaves = leaf_forms(tape.form)
    is_row = tape.form.cls in (Array, Scalar) or tape.form.cls in DTYPE_OF
    if not is_row or len(leaves) != 1 or any(type(x) is Column for x in others):
        raise Irregular
    rows = Array(tape.rows(tape.stores[0]))
    if tape.form.cls is Scalar:
        rows = _numpy.call(np.array, rows, tape.form.keys[0])
    ends = [_numpy.call(np.array, part) for part in (others[:place], others[place:]) if part]
    return _numpy.call(np.concatenate, [*ends[: place > 0], rows, *ends[place > 0 :]])  # type: ignore[no-any-return]


def _through_array(function: Any) -> tuple[Any, Callable[..., Any]]:
    return function, lambda items, *a, **k: _numpy.call(function, _array_of(items), *a, **k)


_READERS: list[tuple[Any, Callable[..., Any]]] = [
    (torch.stack, _stack),
    (torch.cat, _cat),
    (torch.concat, _cat),
    (torch.tensor, _tensor),
    (torch.as_tensor, _tensor),
    *(
        _through_array(getattr(np, name))
        for name in "array asarray stack concatenate sum mean std var min max cumsum".split()
    ),
]


def reader_of(function: Any) -> Callable[..., Any] | None:
    """What to call instead if its first argument is a list with a tape, or a column."""
    reader = next((reader for known, reader in _READERS if known is function), None)

    def read(items: Any, /, *args: Any, **kwargs: Any) -> Any:
        items = items._items if type(items) is Column else items
        assert reader
        return or_blame(find_tape(items)[1].site, reader, items, *args, **kwargs)

    return reader and read


def transposed(items: list[Any], /, strict: bool = False) -> Iterator[Column]:
    """For `zip(*items)`."""
    return or_blame(find_tape(items)[1].site, _columns, items)  # type: ignore[no-any-return]
