"""New arrays and scalars, and Python's numbers from them."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from rushlight._numpy._calls import RULES, Expected, Rule, calculators, lowers, named
from rushlight._numpy._checks import need
from rushlight._numpy._conversions import as_size, as_sizes, as_tensor, number_as
from rushlight._numpy._values import TORCH_DTYPES, is_number, item_of, number_of, shape_of
from rushlight._trace._symbols import pinned

Tensor = torch.Tensor
_MOST_LISTED = 256


@lowers(np.array, np.asarray, np.asanyarray, np.ascontiguousarray, *named("astype"))
def _convert(
    expected: Expected,
    a: Any,
    dtype: Any = None,
    order: Any = None,
    *,
    copy: Any = None,
    ndmin: int = 0,
) -> Any:
    if is_number(a) and expected.cls is not np.ndarray:
        return number_as(a, expected.dtype)
    tensor = as_tensor(a, expected.dtype)
    while tensor.ndim < len(expected.shape):
        tensor = tensor.unsqueeze(0)
    return tensor


@lowers(*named("copy __copy__"))
def _copy(_: Expected, a: Any, order: Any = None) -> Any:
    return number_of(a) if _.cls is not np.ndarray else as_tensor(a)


lowers(*TORCH_DTYPES)(_convert)


def _filled(expected: Expected, sizes: Any, value: Any) -> Tensor:
    for size in sizes:
        need(size >= 0)
    return as_tensor(value, expected.dtype).expand(sizes)


@lowers(np.full)
def _full(expected: Expected, shape: Any, fill_value: Any, dtype: Any = None) -> Tensor:
    return _filled(expected, as_sizes(shape), fill_value)


@lowers(np.full_like)
def _full_like(expected: Expected, a: Any, fill_value: Any, dtype: Any = None) -> Tensor:
    return _filled(expected, shape_of(as_tensor(a)), fill_value)


def _lower_constant(value: int, plain: Any, like: Any) -> None:
    lowers(plain)(lambda expected, shape, dtype=None: _full(expected, shape, value))
    lowers(like)(lambda expected, a, dtype=None: _full_like(expected, a, value))


_lower_constant(0, np.zeros, np.zeros_like)
_lower_constant(1, np.ones, np.ones_like)
_lower_constant(0, np.empty, np.empty_like)
# What that really gives would make one recording differ from the next.
RULES[id(np.empty)] = Rule(np.zeros, RULES[id(np.zeros)].lower)


@lowers(np.arange)
def _arange(expected: Expected, /, *bounds: Any, dtype: Any = None) -> Tensor:
    numbers = [*map(as_size, bounds)]
    start, stop, step = (0, *numbers, 1) if len(numbers) == 1 else (*numbers, 1)[:3]
    need(expected.dtype is torch.int64 and pinned(step) > 0, "with such a step or dtype")
    return torch.arange(
        start, stop if stop > start else start, step, dtype=torch.int64, device="cpu"
    )


@lowers(np.eye)
def _eye(expected: Expected, N: Any, M: Any = None, k: Any = 0, dtype: Any = None) -> Tensor:
    rows, columns = (torch.arange(as_size(x), device="cpu") for x in (N, N if M is None else M))
    return (columns - rows.unsqueeze(1) == as_tensor(as_size(k))).to(expected.dtype)


@lowers(*named("item"))
def _item(_: Expected, a: Any) -> Any:
    if is_number(a):
        return number_of(a)
    tensor = as_tensor(a)
    need(all(size == 1 for size in shape_of(tensor)))
    return item_of(tensor)


def _listed(tensor: Tensor) -> Any:
    return [*map(_listed, tensor.unbind())] if tensor.ndim else item_of(tensor)


@lowers(*named("tolist"))
def _to_list(_: Expected, a: Any) -> Any:
    tensor = as_tensor(a)
    need(tensor.numel() <= _MOST_LISTED, "on a long array")
    return _listed(tensor)


@lowers(np.shape)
def _shape(_: Expected, a: Any) -> Any:
    return shape_of(as_tensor(a))


@lowers(np.ndim)
def _ndim(_: Expected, a: Any) -> int:
    return as_tensor(a).ndim


calculators(
    *named(
        "dtype can_cast issubdtype result_type promote_types linspace logspace geomspace identity "
        "tri size float16",
        np,
    )
)
