"""What a recording puts in the place of a growing list's items, so that a loop can close."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from rushlight._record._counters import Counter
from rushlight._trace._session import current
from rushlight._trace._symbols import is_symbol


def _fresh(number: Any) -> Any:
    """As a symbol of its own, so that the size is the same at a join however it came about."""
    return torch.scalar_tensor(number, dtype=torch.int64, device="cpu").item()


def _as_row(item: Any) -> torch.Tensor:
    """A tensor with the form that the item has in a tape."""
    if isinstance(item, torch.Tensor):
        return item
    dtype = torch.float64 if isinstance(item, float) else torch.int64
    return torch.empty((), dtype=dtype, device="cpu")


class Tape(Counter):
    """An item of a list that stands for `position` like items, which are the rows of `store`."""

    __slots__ = ("exact", "of_numbers", "store")

    def __init__(self, site: int, like: Any) -> None:
        self.site, self.position = site, 0
        self.of_numbers = not isinstance(like, torch.Tensor)
        self.exact = True  # nothing else shares an item's memory, so copies can stand for them
        like = _as_row(like)
        self.store = like.new_empty((_fresh(1), *like.shape))

    def rows(self) -> torch.Tensor:
        return torch.narrow(self.store, 0, 0, self.position)


def wind(items: list[Any], place: int, site: int, exact: bool) -> None:
    """Takes one step towards a tape at `place` that holds all the items after it but the last."""
    tape = items[place]
    if type(tape) is not Tape:
        items.insert(place, Tape(site, items[-1]))
        return
    waiting = items[place + 1 : -1]
    like = _as_row(waiting[0])
    if (like.dtype, like.shape) != (tape.store.dtype, tape.store.shape[1:]) or tape.of_numbers != (
        like is not waiting[0]
    ):
        current().recording.blame(tape.site)
    needed = tape.position + len(waiting)
    if needed > tape.store.shape[0]:
        rows = tape.rows()
        tape.store = rows.new_empty((_fresh(2 * needed), *rows.shape[1:]))
        tape.rows().copy_(rows)
        return
    for item in waiting:
        tape.store[tape.position] = item
        tape.position += 1
    tape.exact &= exact
    del items[place + 1 : -1]


def unwind(items: tuple[Any, ...]) -> list[Any]:
    """The list as Python would have it. A native run calls this."""
    found: list[Any] = []
    for item in items:
        if type(item) is Tape:
            rows = item.rows()
            found += rows.tolist() if item.of_numbers else [row.clone() for row in rows.unbind()]
        else:
            found.append(item)
    return found


def extend(container: Any, tape: Tape) -> None:
    container.extend(unwind((tape,)))


def _split(items: list[Any]) -> tuple[int, Tape, list[Any]]:
    place = next(k for k, item in enumerate(items) if type(item) is Tape)
    return place, items[place], [*items[:place], *items[place + 1 :]]


def _stack(items: list[Any], dim: Any = 0) -> torch.Tensor:
    place, tape, others = _split(items)
    shape = tape.store.shape[1:]
    if tape.of_numbers or is_symbol(dim) or any(item.shape != shape for item in others):
        current().recording.blame(tape.site)
    parts = [item.unsqueeze(dim) for item in others]
    parts.insert(place, tape.rows().movedim(0, dim))
    return torch.cat(parts, dim).contiguous()


def _cat(items: list[Any], dim: Any = 0) -> torch.Tensor:
    dim = range(items[-1].ndim)[dim]
    return _stack(items, dim).flatten(dim, dim + 1).clone()


def _tensor(items: list[Any], **options: Any) -> torch.Tensor:
    place, tape, others = _split(items)
    kind = float if tape.store.is_floating_point() else int
    ends = torch.tensor(others, **options)
    # In other dtypes, PyTorch refuses or rounds twice where a cast would not.
    fits = ends.dtype == tape.store.dtype or (kind is float and ends.dtype == torch.float32)
    alike = tape.of_numbers and all(item.__class__ is kind for item in others)
    if not fits or not alike or ends.requires_grad:
        current().recording.blame(tape.site)
    return torch.cat([ends[:place], tape.rows().to(ends), ends[place:]])


def reader_of(function: Any) -> Callable[..., torch.Tensor] | None:
    """What to call instead if its first argument is a list with a tape."""
    readers: list[tuple[Any, Callable[..., torch.Tensor]]] = [
        (torch.stack, _stack),
        (torch.cat, _cat),
        (torch.concat, _cat),
        (torch.tensor, _tensor),
    ]
    return next((reader for known, reader in readers if known is function), None)
