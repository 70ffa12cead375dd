"""Sums, extremes and sorting."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from rushlight import _core
from rushlight._numpy._calls import RULES, Expected, lowers, named
from rushlight._numpy._checks import check, need, operator_for, vouch_for
from rushlight._numpy._conversions import as_axes, as_axis, as_flag, as_size, as_tensor, cast
from rushlight._numpy._values import Uncovered, dtype_of, shape_of
from rushlight._trace._symbols import example, is_symbol
from rushlight._trace._tensors import real

Tensor = torch.Tensor
PAIRWISE, SERIAL, RUNNING = range(3)  # as in src/kernels/routines.h
_BUFFER = 8192  # elements, which NumPy casts and adds up at a time


@functools.cache
def _always_buffers() -> bool:
    """Older versions do so also where they need not cast."""
    terms = np.zeros(4 * _BUFFER)
    terms[::_BUFFER] = 1, 0, 2**-53, 2**-53  # whose last two survive only as a pair
    return bool(terms.sum() == 1)


def _sum_by_numpy(terms: Tensor, order: int) -> Tensor:
    rows = _core.new_array(terms, terms)
    with np.errstate(all="ignore"):
        if order == PAIRWISE:
            return torch.from_numpy(np.ascontiguousarray(rows).sum(1, keepdims=True))
        sums = rows.cumsum(1)
        return torch.from_numpy(sums if order == RUNNING else sums[:, -1:].sum(1, keepdims=True))


ordered_sum = operator_for("numpy.ordered_sum", _sum_by_numpy, "terms", "order")


def _sum_floats(tensor: Tensor, dims: list[int]) -> Tensor:
    """NumPy goes through memory, and adds in pairs only along its fastest dimension."""
    sizes, strides = shape_of(tensor), real(tensor).stride()
    walked = [d for d in range(tensor.ndim) if is_symbol(sizes[d]) or sizes[d] != 1]
    walked.sort(key=lambda d: -strides[d])
    summed = [d for d in walked if d in dims]
    is_pairwise = bool(summed) and walked[-1] in dims
    runs_on = all(strides[a] == strides[b] * example(sizes[b]) for a, b in pairwise(summed))
    if is_pairwise and not (runs_on and walked[-len(summed) :] == summed):
        raise Uncovered("over dimensions that lie apart in memory")
    kept = [d for d in range(tensor.ndim) if d not in summed]
    counts = [math.prod(sizes[d] for d in part) for part in (kept, summed)]
    if is_pairwise and _always_buffers():
        need(counts[1] <= _BUFFER, "on many terms")
    sums = (
        ordered_sum(tensor.permute(*kept, *summed).reshape(counts), SERIAL - is_pairwise)
        if tensor.ndim
        else tensor + 0
    )
    return vouch_for(sums.view([1 if d in dims else size for d, size in enumerate(sizes)]))  # type: ignore[no-any-return]


def _count(tensor: Tensor, dims: list[int]) -> Any:
    return math.prod(shape_of(tensor)[d] for d in dims)


def total(tensor: Tensor, dims: list[int], dtype: torch.dtype) -> Tensor:
    """The dimensions stay."""
    if not dtype.is_floating_point:
        need(dtype is not torch.bool, "into bool")
        return (
            cast(tensor, dtype).sum(dims, keepdim=True, dtype=dtype)
            if dims
            else cast(tensor, dtype)
        )
    if tensor.is_floating_point() and tensor.dtype is not dtype:
        need(_count(tensor, dims) <= _BUFFER, "with a cast of many terms")
    return _sum_floats(cast(tensor, dtype), dims)


def _divided(tensor: Tensor, count: Any) -> Tensor:
    need(count > 0)
    return (tensor.double() / as_tensor(count, torch.float64)).to(tensor.dtype)


def _reduction(names: str) -> Callable[[Callable[..., Tensor]], None]:
    """The function gets a tensor, dimensions and the result's dtype, and keeps the dimensions."""

    def register(reduce: Callable[..., Tensor]) -> None:
        @lowers(*named(names))
        def lower(
            expected: Expected,
            a: Any,
            axis: Any = None,
            dtype: Any = None,
            *,
            keepdims: Any = False,
            **options: Any,
        ) -> Tensor:
            tensor = as_tensor(a)
            dims = as_axes(axis, tensor.ndim) if tensor.ndim else []
            result = reduce(tensor, dims, expected.dtype, **options)
            return result if as_flag(keepdims) or not dims else result.squeeze(dims)

    return register


_reduction("sum")(total)


@_reduction("mean")
def _mean(tensor: Tensor, dims: list[int], dtype: torch.dtype) -> Tensor:
    need(dtype.is_floating_point, "into integers")
    return _divided(total(tensor, dims, dtype), _count(tensor, dims))


@lowers(np.average)
def _average(expected: Expected, a: Any, axis: Any = None) -> Any:
    return RULES[id(np.mean)].lower(expected, a, axis)  # type: ignore[misc]


def variance(tensor: Tensor, dims: list[int], dtype: torch.dtype, ddof: Any = 0) -> Tensor:
    need(
        dtype is tensor.dtype or (dtype is torch.float64 and not tensor.is_floating_point()),
        "with a cast",
    )
    count = _count(tensor, dims)
    gaps = cast(tensor, dtype) - _divided(total(tensor, dims, dtype), count)
    return _divided(total(gaps * gaps, dims, dtype), count - as_size(ddof))


_reduction("var")(variance)
_reduction("std")(lambda *args, **options: variance(*args, **options).sqrt())


@_reduction("prod")
def _product(tensor: Tensor, dims: list[int], dtype: torch.dtype) -> Tensor:
    tensor = cast(tensor, dtype)
    need(dtype is not torch.bool, "into bool")
    for dim in dims:
        tensor = vouch_for(tensor.prod(dim, keepdim=True, dtype=dtype))
    return tensor


def _over(method: Callable[..., Tensor], as_bool: bool = False) -> Callable[..., Tensor]:
    def reduce(tensor: Tensor, dims: list[int], _: torch.dtype) -> Tensor:
        tensor = cast(tensor, torch.bool) if as_bool else tensor
        return method(tensor, dims, True) if dims else tensor

    return reduce


_reduction("max amax")(_over(torch.amax))
_reduction("min amin")(_over(torch.amin))
_reduction("any")(_over(torch.any, as_bool=True))
_reduction("all")(_over(torch.all, as_bool=True))
_reduction("count_nonzero")(lambda x, dims, _: total(cast(x, torch.bool), dims, torch.int64))


def _along(a: Any, axis: Any) -> tuple[Tensor, int]:
    tensor = as_tensor(a)
    if axis is None or not tensor.ndim:
        return tensor.reshape(-1), 0
    return tensor, as_axis(axis, tensor.ndim)


def _position_of(method: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def lower(_: Expected, a: Any, axis: Any = None, *, keepdims: Any = False) -> Tensor:
        tensor, dim = _along(a, axis)
        return method(
            tensor.byte() if tensor.dtype is torch.bool else tensor, dim, as_flag(keepdims)
        )

    return lower


lowers(*named("argmax"))(_position_of(torch.argmax))
lowers(*named("argmin"))(_position_of(torch.argmin))


def running_sums(tensor: Tensor, dim: int) -> Tensor:
    if not tensor.is_floating_point():
        return tensor.cumsum(dim, dtype=tensor.dtype)
    *others, count = shape_of(rows := tensor.movedim(dim, -1))
    sums = ordered_sum(rows.reshape(math.prod(others), count), RUNNING)
    return vouch_for(sums.view(*others, count).movedim(-1, dim))  # type: ignore[no-any-return]


@lowers(*named("cumsum"))
def _cumsum(expected: Expected, a: Any, axis: Any = None, dtype: Any = None) -> Tensor:
    tensor, dim = _along(a, axis)
    return running_sums(cast(tensor, expected.dtype), dim)


@lowers(np.sort)
def _sort(_: Expected, a: Any, axis: Any = -1, kind: Any = None) -> Tensor:
    tensor, dim = _along(a, axis)
    return tensor.sort(dim=dim, stable=True).values


@lowers(*named("argsort"))
def _argsort(_: Expected, a: Any, axis: Any = -1, kind: Any = None) -> Tensor:
    tensor, dim = _along(a, axis)
    values, order = tensor.sort(dim=dim, stable=True)
    if kind != "stable":  # and then the order of ties is NumPy's secret
        cut = torch.ops.aten.slice.Tensor
        check(cut(values, dim, None, -1) < cut(values, dim, 1))
    return order


@lowers(*named("searchsorted"))
def _search(_: Expected, a: Any, v: Any, side: str = "left") -> Tensor:
    """Only in sorted values does every way of searching agree."""
    tensors = as_tensor(a), as_tensor(v)
    dtype = as_tensor(np.result_type(*map(dtype_of, tensors)).type(0)).dtype
    row, values = (cast(tensor, dtype).contiguous() for tensor in tensors)
    cut = torch.ops.aten.slice.Tensor
    check(cut(row, 0, None, -1) <= cut(row, 0, 1))
    check(values == values)
    return torch.searchsorted(row, values.reshape(-1), side=side).view(values.shape)


@lowers(np.array_equal)
def _array_equal(_: Expected, a1: Any, a2: Any) -> Any:
    a, b = as_tensor(a1), as_tensor(a2)
    need(a.dtype is b.dtype, "on different dtypes")
    return (a == b).all() if shape_of(a) == shape_of(b) else False
