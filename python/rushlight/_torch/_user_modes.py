"""The modes that users' code sets with `no_grad`, `autocast` and their kin, and how to set them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch

from rushlight._torch import _private


class Setting(NamedTuple):
    get: Callable[..., Any]
    set: Callable[..., Any]
    args: tuple[Any, ...] = ()


Modes = dict[Setting, Any]

GRADIENTS = Setting(torch.is_grad_enabled, _private.set_grad_enabled)
FORWARD_GRADIENTS = Setting(*_private.forward_grad_switch)
# A recording turns these off for itself, and keeps what the function makes of them apart.
AUTOCAST_CACHE = Setting(torch.is_autocast_cache_enabled, torch.set_autocast_cache_enabled)
MULTITHREADING = Setting(*_private.multithreading_switch)
_AUTOCAST = [
    Setting(get, set, (kind,))
    for kind in ("cpu", "cuda", "xpu", "mps")
    for get, set in (
        (torch.is_autocast_enabled, torch.set_autocast_enabled),
        (torch.get_autocast_dtype, torch.set_autocast_dtype),
    )
]


def current_modes() -> Modes:
    settings = GRADIENTS, FORWARD_GRADIENTS, AUTOCAST_CACHE, MULTITHREADING, *_AUTOCAST
    return {setting: setting.get(*setting.args) for setting in settings}


def autocast_depth() -> int:
    torch.autocast_increment_nesting()
    return torch.autocast_decrement_nesting()


def change_autocast_depth(change: int) -> None:
    for _ in range(abs(change)):
        (torch.autocast_increment_nesting if change > 0 else torch.autocast_decrement_nesting)()


@contextmanager
def overridden(changes: Modes) -> Iterator[None]:
    """Afterwards all the modes are as before, whatever has happened inside."""
    before, depth = current_modes(), autocast_depth()
    try:
        for setting, value in changes.items():
            setting.set(*setting.args, value)
        yield
    finally:
        for setting, value in before.items():
            setting.set(*setting.args, value)
        change_autocast_depth(depth - autocast_depth())
