"""`torch.func` and forward-mode AD inside a recording.

Both lie above the dispatch mode, which sees only the plain operators that they come down to. So
they run as they are, and a program needs nothing of them. A recording only keeps the levels that
are open, since it can neither commit nor join inside one, and has to close them if it is refused.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from rushlight._torch import _private
from rushlight._trace._session import current
from rushlight._trace._tensors import stand_in

Function = Callable[..., Any]


def _opening(enter: Function, leave: Function) -> Function:
    def replacement(*args: Any) -> Any:
        session = current()
        level = enter(*args)
        session.transforms.append(lambda: leave(level))
        return level

    return replacement


def _close(*_: Any, **__: Any) -> Any:
    session = current()
    if not session.transforms:
        session.recording.refuse("it ends a function transform that it has not begun")
    return session.transforms.pop()()


def _wrapping(function: Function) -> Function:
    """No function mode sees it."""

    def replacement(tensor: torch.Tensor, *args: Any) -> Any:
        session = current()
        result = function(stand_in(session, tensor), *args)
        return session.originals.get(id(result), result)

    return replacement


def _forbid_hooks(message: str, *_: Any) -> None:
    """Only for the function. The recording's own stay, since a template needs what is saved."""
    session = current()
    if session.pushed_hooks:
        session.recording.refuse("it begins a function transform under saved_tensors_hooks")
    session.refuse_outer_hooks("it begins a function transform under saved_tensors_hooks")
    session.ran_backward = True  # the transform may
    session.hooks_forbidden = message


def _allow_hooks() -> None:
    current().hooks_forbidden = None


def _set_autograd_compiler(compiler: Any, _dynamic: bool) -> tuple[None, bool]:
    recording = current().recording
    if compiler or recording.probe(None, _private.has_autograd_compiler):
        recording.refuse("it runs a function transform under compiled autograd")
    return None, False


# By the name of a C function of PyTorch's.
REPLACEMENTS: dict[str, Function] = {
    **{enter.__name__: _opening(enter, leave) for enter, leave in _private.LEVELS},
    **dict.fromkeys(_private.LEVEL_ENDINGS, _close),
    **{function.__name__: _wrapping(function) for function in _private.WRAPPERS},
    "_saved_tensors_hooks_disable": _forbid_hooks,
    "_saved_tensors_hooks_enable": _allow_hooks,
    "_saved_tensors_hooks_get_disabled_error_message": lambda: current().hooks_forbidden,
    "set_autograd_compiler": _set_autograd_compiler,
}
