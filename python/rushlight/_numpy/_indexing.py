"""Reading and writing by index."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
import torch

from rushlight._numpy._calls import Expected, lowers, named
from rushlight._numpy._checks import need
from rushlight._numpy._conversions import SEQUENCES, as_axis, as_size, as_tensor
from rushlight._numpy._values import Array, Uncovered, is_number, shape_of, tensor_of
from rushlight._trace._tensors import real

Tensor = torch.Tensor
_aten = torch.ops.aten


def _index_item(item: Any) -> Any:
    """A tensor for an advanced index, and a number or a symbol for an integer."""
    if item is None or item is Ellipsis or type(item) is slice:
        return item
    if is_number(item):
        return as_size(item)
    need(type(item) is Array or type(item) in SEQUENCES, "with such an index")
    tensor = as_tensor(item)
    need(
        not tensor.is_floating_point() and bool(tensor.ndim or tensor.dtype is not torch.bool),
        "with such an index",
    )
    return tensor if tensor.dtype is torch.bool else tensor.to(torch.int64)


def _dims_taken(item: Any) -> int:
    if item is None or item is Ellipsis:
        return 0
    return item.ndim if isinstance(item, Tensor) and item.dtype is torch.bool else 1


def _sliced(tensor: Tensor, dim: int, item: slice) -> Tensor:
    start, stop, step = (x if x is None else as_size(x) for x in (item.start, item.stop, item.step))
    if step is not None and not step > 0:
        raise Uncovered("with a step backwards")
    if start is None and stop is None and step is None:
        return tensor
    return _aten.slice.Tensor(tensor, dim, start, stop, 1 if step is None else step)  # type: ignore[no-any-return]


def _locate(tensor: Tensor, index: Any) -> tuple[Tensor, list[Tensor | None] | None]:
    """The view that the basic indices give, and the advanced ones for its dimensions."""
    items = [*map(_index_item, index if type(index) is tuple else (index,))]
    is_advanced = any(isinstance(item, Tensor) for item in items)
    spare = tensor.ndim - sum(map(_dims_taken, items))
    ellipses = sum(item is Ellipsis for item in items)
    # One that stands for no dimension still keeps the indices around it apart.
    need(
        spare >= 0 and ellipses <= 1 and not (ellipses and is_advanced and not spare),
        "with such an index",
    )
    indices: list[Tensor | None] = []
    dim = 0
    for item in items:
        if isinstance(item, Tensor) or (is_advanced and is_number(item)):
            indices.append(item if isinstance(item, Tensor) else tensor_of(item))
            dim += _dims_taken(item)
        elif is_number(item):
            tensor = tensor.select(dim, item)
        else:
            if item is not Ellipsis:
                tensor = tensor.unsqueeze(dim) if item is None else _sliced(tensor, dim, item)
            count = spare if item is Ellipsis else 1
            indices, dim = indices + [None] * count, dim + count
    while indices and indices[-1] is None:
        indices.pop()
    return tensor, indices if is_advanced else None


@lowers(operator.getitem, np.ndarray.__getitem__, views=True)
def _get(_: Expected, array: Any, index: Any, /) -> Tensor:
    view, indices = _locate(as_tensor(array), index)
    return view if indices is None else _aten.index.Tensor(view, indices)


def _may_overlap(*tensors: Tensor) -> bool:
    (a, a_size), (b, b_size) = (
        (storage.data_ptr(), storage.nbytes())
        for storage in (real(x).untyped_storage() for x in tensors)
    )
    return bool(a < b + b_size and b < a + a_size)


@lowers(operator.setitem, np.ndarray.__setitem__, writes=True)
def _set(_: Expected, array: Array, index: Any, value: Any, /) -> None:
    tensor = as_tensor(array)
    view, indices = _locate(tensor, index)
    source = as_tensor(value, tensor.dtype)
    if type(value) is Array:  # which may overlap the target
        if indices is None and view.ndim == 1 and source.ndim and _may_overlap(view, source):
            # NumPy copies such vectors element by element.
            need(real(view).stride(0) == real(source).stride(-1), "from a vector that may overlap")
        source = source.clone()
    if indices is not None:
        if len(indices) == 1 and indices[0] is not None and indices[0].dtype is torch.bool:
            need(source.ndim <= view.ndim - indices[0].ndim + 1, "with such a value")
        _aten.index_put_.default(view, indices, source)
        return
    while type(value) is Array and 0 < view.ndim < source.ndim and shape_of(source)[0] == 1:
        source = source.select(0, 0)
    view.copy_(source)


@lowers(np.ndarray.fill, writes=True)
def _fill(expected: Expected, array: Array, value: Any, /) -> None:
    need(is_number(value), "with an array")
    _set(expected, array, ..., value)


@lowers(np.copyto, writes=True)
def _copy_to(expected: Expected, dst: Array, src: Array) -> None:
    need(type(src) is Array and tensor_of(dst).dtype is tensor_of(src).dtype, "with a cast")
    _set(expected, dst, ..., src)


@lowers(*named("take"))
def _take(_: Expected, a: Any, indices: Any, axis: Any = None) -> Tensor:
    tensor = as_tensor(a) if axis is not None else as_tensor(a).reshape(-1)
    before = [None] * as_axis(axis or 0, tensor.ndim)
    return _aten.index.Tensor(tensor, [*before, as_tensor(indices, torch.int64)])  # type: ignore[no-any-return]


@lowers(np.take_along_axis)
def _take_along_axis(_: Expected, arr: Array, indices: Array, axis: Any) -> Tensor:
    tensor, places = as_tensor(arr), as_tensor(indices, torch.int64)
    dim, grid = as_axis(axis, tensor.ndim), []
    for d, size in enumerate(shape_of(tensor)):
        line = [-1 if other == d else 1 for other in range(tensor.ndim)]
        grid.append(places if d == dim else torch.arange(size, device="cpu").view(line))
    return _aten.index.Tensor(tensor, grid)  # type: ignore[no-any-return]


@lowers(*named("nonzero"))
def nonzero(_: Expected, a: Any) -> list[Array]:
    """Columns of one array, as NumPy's are."""
    owner = Array(as_tensor(a).nonzero().clone(memory_format=torch.contiguous_format))
    return [Array(column, owner) for column in owner._tensor.unbind(1)]


@lowers(np.flatnonzero)
def _flat_nonzero(_: Expected, a: Any) -> Tensor:
    return as_tensor(a).reshape(-1).nonzero().select(1, 0)
