"""`torch.utils.checkpoint`, whose hooks no program or template can hold.

Python makes the call, and the function that it is given runs as a program of its own: once
forward, and once more when the backward pass needs it.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
import torch.utils.checkpoint

from rushlight._trace import _followed
from rushlight._trace._session import current
from rushlight._trace._wrapped import call_once

Function = Callable[..., Any]

USUAL = torch.utils.checkpoint.checkpoint
_INNER = inspect.unwrap(USUAL)


def checkpoint(part: Function, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    return USUAL(functools.partial(part, function), *args, **kwargs)


def replacement(*args: Any, **kwargs: Any) -> Any:
    session = current()
    recording = session.recording
    if not (args and torch.is_grad_enabled()):
        return _followed.call(recording.hold(_INNER), args, kwargs)
    part = recording.unrecorded(session.committer.segments.checkpointed_part)
    return call_once(checkpoint, recording.hold(part), *args, **kwargs)
