"""Copies to the CPU that do not block.

One that is still on its way would land after an undo, and a program drops or moves the reads of
numbers that would have waited for it. So each waits for itself.
"""

from __future__ import annotations

import functools
from typing import Any

import torch

from rushlight._operators._schemas import Operator, describe
from rushlight._torch import _private

COPIES = frozenset(("_to_copy", "copy_", "_foreach_copy_"))


def _tensors(value: Any) -> list[torch.Tensor]:
    return [x for x in _private.tree_flatten(value)[0] if isinstance(x, torch.Tensor)]


def _copy_and_wait(kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
    result = kernel(*args, **kwargs)
    for device in {x.device for x in _tensors(args) if not x.is_cpu}:
        torch.accelerator.current_stream(device).synchronize()
    return result


@functools.cache
def _waiting(operator: Any) -> Operator:
    about = describe(operator)
    return about._replace(kernel=functools.partial(_copy_and_wait, about.kernel))


def waiting_if_needed(operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """For one of `COPIES`."""
    if not kwargs.get("non_blocking", args[2:] and args[2]):
        return operator
    targets = [x.device for x in _tensors(args[0])] if args[1:] else [kwargs.get("device")]
    to_cpu = any(device and device.type == "cpu" for device in targets)
    return _waiting(operator) if to_cpu and not all(x.is_cpu for x in _tensors(args)) else operator
