"""Autocast inside an operator's kernel.

Autocast casts the operands of the operators that it knows, and is off while they run. For any other
operator it stays on, and acts on the calls that the kernel makes. Dispatch modes and host calls run
with it off, so they must turn it on again.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from rushlight._torch import _private
from rushlight._trace._session import Session

Casts = tuple[tuple[str, torch.dtype], ...]  # by type of device
_kernels_of = functools.cache(_private.autocast_kernels)


@functools.cache
def handled_whole(name: str) -> frozenset[str]:
    """The types of device on which autocast knows the operator of this name."""
    return frozenset().union(*map(_kernels_of, _private.dispatched_overloads(name)))


def casts_inside(session: Session, operator: Any) -> Casts:
    """For an operator that has reached the dispatch mode."""
    return tuple(
        (kind, torch.get_autocast_dtype(kind))
        for kind in _private.autocast_on_entry()
        if kind not in session.cast_whole and kind not in _kernels_of(operator)
    )


def call_casting(casts: Casts, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """`torch.autocast` would take longer than many operators."""
    if not casts:
        return function(*args, **kwargs)
    kind, dtype = casts[0]
    enabled, outer_dtype = torch.is_autocast_enabled(kind), torch.get_autocast_dtype(kind)
    cached = torch.is_autocast_cache_enabled()
    torch.set_autocast_enabled(kind, True)
    torch.set_autocast_dtype(kind, dtype)
    torch.set_autocast_cache_enabled(False)
    try:
        return call_casting(casts[1:], function, *args, **kwargs)
    finally:
        torch.set_autocast_enabled(kind, enabled)
        torch.set_autocast_dtype(kind, outer_dtype)
        torch.set_autocast_cache_enabled(cached)
