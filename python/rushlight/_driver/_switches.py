"""The switches of `torch.compiler`, which scripts written for `torch.compile` rely on."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable

import torch

from rushlight import _core
from rushlight._torch import _private

_DISABLING = ("RUSHLIGHT_DISABLE", "TORCH_COMPILE_DISABLE", "TORCHDYNAMO_DISABLE")
_NOT_AT_FIRST = ("eager_then_compile", "aot_eager_then_compile")


def is_set(variable: str) -> bool:
    return os.environ.get(variable, "0") not in ("", "0")


def disabled_by() -> str | None:
    """The variable of the environment that has turned compiling off."""
    return next(filter(is_set, _DISABLING), None)


def may_record(function: _core.Function) -> bool:
    """For a call that none of the function's programs can serve."""
    stance = _private.dynamo_stance()
    if disabled_by() or stance in ("force_eager", "eager_on_recompile"):
        return False
    if stance == "fail_on_recompile":
        raise RuntimeError(
            "Detected recompile when torch.compile stance is 'fail_on_recompile': "
            + getattr(function, "__qualname__", "a function")
        )
    # An export or Dynamo traces through the function, and has no use for its program.
    return not torch.compiler.is_compiling() and (
        function._calls > 1 or stance not in _NOT_AT_FIRST
    )


def reset_with_torch(reset: Callable[[], None]) -> None:
    """PyTorch tells only Dynamo's back ends of a reset, and importing Dynamo takes seconds."""
    original = torch.compiler.reset

    @functools.wraps(original)
    def reset_both() -> None:
        original()
        reset()

    torch.compiler.reset = reset_both
