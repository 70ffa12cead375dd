"""Products and small linear algebra."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
import torch

from rushlight._numpy._calls import Expected, lowers, named
from rushlight._numpy._checks import check, need, vouch_for
from rushlight._numpy._conversions import as_axes, as_flag, as_tensor, cast
from rushlight._numpy._reductions import total
from rushlight._trace._symbols import pinned

Tensor = torch.Tensor


def _product(a: Tensor, b: Tensor) -> Tensor:
    need(a.dtype is not torch.bool, "on bool")
    left, right = (a.unsqueeze(0) if a.ndim == 1 else a), (b.unsqueeze(1) if b.ndim == 1 else b)
    result = vouch_for(torch.matmul(left, right))
    result = result.select(-2, 0) if a.ndim == 1 else result
    return result.select(-1, 0) if b.ndim == 1 else result  # type: ignore[no-any-return]


@lowers(operator.matmul)
@lowers(np.matmul, takes_out=True)
def _matmul(expected: Expected, a: Any, b: Any, /) -> Tensor:
    return _product(as_tensor(a, expected.dtype), as_tensor(b, expected.dtype))


@lowers(*named("dot"))
def _dot(expected: Expected, a: Any, b: Any) -> Tensor:
    left, right = as_tensor(a, expected.dtype), as_tensor(b, expected.dtype)
    need(left.ndim > 0 and 0 < right.ndim <= 2, "on scalars or on stacks of matrices")
    return _product(left, right)


@lowers(np.outer)
def _outer(expected: Expected, a: Any, b: Any) -> Tensor:
    left, right = as_tensor(a, expected.dtype), as_tensor(b, expected.dtype)
    return vouch_for(left.reshape(-1, 1) * right.reshape(1, -1))  # type: ignore[no-any-return]


@lowers(*named("trace"))
def _trace(expected: Expected, a: Any) -> Tensor:
    line = as_tensor(a).diagonal()
    need(line.ndim == 1, "on stacks of matrices")
    return total(line, [0], expected.dtype).squeeze(0)


def _regular(result: Tensor, info: Tensor, dtype: torch.dtype) -> Tensor:
    """NumPy factors in `float64`, whatever it is given."""
    check(info == 0)
    return cast(vouch_for(result), dtype)


@lowers(np.linalg.solve)
def _solve(expected: Expected, a: Any, b: Any) -> Tensor:
    matrix, right = as_tensor(a, torch.float64), as_tensor(b, torch.float64)
    need(matrix.ndim == 2 or right.ndim == matrix.ndim, "with such a broadcast")
    return _regular(*torch.linalg.solve_ex(matrix, right), expected.dtype)  # type: ignore[call-arg]


@lowers(np.linalg.inv)
def _inverse(expected: Expected, a: Any) -> Tensor:
    return _regular(*torch.linalg.inv_ex(as_tensor(a, torch.float64)), expected.dtype)  # type: ignore[call-arg]


@lowers(np.linalg.cholesky)
def _cholesky(expected: Expected, a: Any, /) -> Tensor:
    return _regular(*torch.linalg.cholesky_ex(as_tensor(a, torch.float64)), expected.dtype)  # type: ignore[call-arg]


@lowers(np.linalg.det)
def _determinant(expected: Expected, a: Any) -> Tensor:
    return cast(vouch_for(torch.linalg.det(as_tensor(a, torch.float64))), expected.dtype)


@lowers(np.linalg.norm)
def _norm(
    expected: Expected, x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False
) -> Tensor:
    tensor = as_tensor(x, expected.dtype)
    dims, order = as_axes(axis, tensor.ndim), pinned(ord)
    need(
        bool(dims) and (order is None or (len(dims) == 1 and order in (1, 2, np.inf))),
        "of that order",
    )
    if order == np.inf:
        result = tensor.abs().amax(dims, keepdim=True)
    elif order == 1:
        result = total(tensor.abs(), dims, tensor.dtype)
    elif axis is None:  # which NumPy leaves to BLAS
        result = vouch_for((tensor * tensor).sum(dims, keepdim=True)).sqrt()
    else:
        result = total(tensor * tensor, dims, tensor.dtype).sqrt()
    return result if as_flag(keepdims) else result.squeeze(dims)
