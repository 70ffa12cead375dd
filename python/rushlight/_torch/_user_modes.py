"""The modes that users' code sets with `no_grad`, `inference_mode` and `autocast`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import torch

_DEVICE_TYPES = ("cpu", "cuda", "xpu", "mps")


class Modes(NamedTuple):
    inference: bool
    gradients: bool
    autocast: tuple[torch.dtype | None, ...]  # by type of device


def current_modes() -> Modes:
    casts = [
        torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None
        for kind in _DEVICE_TYPES
    ]
    return Modes(torch.is_inference_mode_enabled(), torch.is_grad_enabled(), tuple(casts))


@contextmanager
def entered(modes: Modes) -> Iterator[None]:
    now = current_modes()
    with ExitStack() as stack:
        if modes.inference != now.inference:
            stack.enter_context(torch.inference_mode(modes.inference))
        stack.enter_context(torch.set_grad_enabled(modes.gradients))
        for kind, dtype, before in zip(_DEVICE_TYPES, modes.autocast, now.autocast, strict=True):
            if dtype != before:
                stack.enter_context(torch.autocast(kind, dtype, enabled=dtype is not None))
        yield
