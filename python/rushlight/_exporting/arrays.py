"""NumPy's values in an export. An array is a tensor in C, and a scalar is a number.

In the state each is an object with that one part, so that guards still tell its type.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from rushlight import _core
from rushlight._core import Expect
from rushlight._numpy._values import TORCH_DTYPES
from rushlight._report._guards import Probe


class Boxed:
    """Stands for an array or a scalar, whose content a path makes or passes on."""

    def __init__(self, cls: type, content: Any) -> None:
        self.cls, self.content = cls, content


def unboxer_of(cls: Any) -> tuple[Any] | None:
    """The call by which a guard takes the content, if the class is one of NumPy's."""
    if cls is np.ndarray:
        return (_core.tensor_of_array,)
    if cls not in TORCH_DTYPES:
        return None
    return (float if issubclass(cls, np.floating) else bool if cls is np.bool_ else int,)


def unboxer_at(probe: Probe) -> tuple[Any] | None:
    """Likewise, for what the guard has found."""
    return unboxer_of(probe.expected) if probe.expectation in (Expect.TYPE, Expect.OPAQUE) else None


def class_of(value: Any) -> type:
    return value.cls if type(value) is Boxed else type(value)


def unboxed(value: Any) -> Any:
    """Any other value stays as it is."""
    if type(value) is Boxed:
        return value.content
    unboxer = unboxer_of(type(value))
    content = unboxer[0](value) if unboxer else None
    return value if content is None else content


BOXING_CALLS: dict[Any, Any] = {
    _core.new_array: lambda tensor, _: Boxed(np.ndarray, tensor),
    torch.Tensor.numpy: lambda tensor: Boxed(np.ndarray, tensor),
    **{cls: lambda number, cls=cls: Boxed(cls, number) for cls in TORCH_DTYPES},
}
