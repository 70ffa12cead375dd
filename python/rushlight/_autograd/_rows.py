"""Writes to a list buffer whose items may have a history.

Autograd's own backward of a write to a row would copy all the rows, to zero that one. Nothing reads
a row before it is written, so its gradient may stay.
"""

from __future__ import annotations

from typing import Any

import torch

from rushlight import _core
from rushlight._autograd._nodes import Spent
from rushlight._autograd._subgraphs import attach


class _Write(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, store: torch.Tensor, row: Any, item: Any) -> torch.Tensor:
        store[row], ctx.row = item, row
        ctx.set_materialize_grads(False)
        return store.detach()

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        if gradient is None:
            return None, None, None
        return gradient, None, gradient[ctx.row].clone() if ctx.needs_input_grad[2] else None


class _Grow(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, store: torch.Tensor, rows: Any, capacity: Any) -> torch.Tensor:
        ctx.capacity = store.shape[0]
        ctx.set_materialize_grads(False)
        return grown(store.detach(), rows, capacity)

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        if gradient is None:
            return None, None, None
        # A view's size would be no symbol of its own, which a loop needs.
        rows = gradient.new_empty((ctx.capacity, *gradient.shape[1:]))
        return rows.copy_(gradient.narrow(0, 0, ctx.capacity)), None, None


def written(store: torch.Tensor, row: Any, item: Any) -> torch.Tensor:
    """The same memory, perhaps with another history."""
    if store.requires_grad or (isinstance(item, torch.Tensor) and item.requires_grad):
        return attach(_Write, store, row, item)  # type: ignore[no-any-return]
    store[row] = item
    return store


def grown(store: torch.Tensor, rows: Any, capacity: Any) -> torch.Tensor:
    """With the first so many rows."""
    if store.requires_grad:
        return attach(_Grow, store, rows, capacity)  # type: ignore[no-any-return]
    larger = store.new_empty((capacity, *store.shape[1:]))
    larger.narrow(0, 0, rows).copy_(store.narrow(0, 0, rows))
    return larger


def copies_of(rows: torch.Tensor) -> list[torch.Tensor]:
    """A list with a history is handed on only once a backward pass has gone through it."""
    copies = _core.copy_rows(rows) if rows.is_cpu else [row.clone() for row in rows.detach()]
    if not (rows.requires_grad and copies):
        return copies
    return list(attach(Spent, (None, tuple(copies)), rows))
