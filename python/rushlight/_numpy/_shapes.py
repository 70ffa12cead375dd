"""Views, and arrays that are made of the elements of others."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from rushlight._numpy._calls import Expected, lowers, named
from rushlight._numpy._checks import need, vouch_for
from rushlight._numpy._conversions import as_axes, as_axis, as_size, as_sizes, as_tensor
from rushlight._numpy._values import Array, is_number, owner_of, shape_of
from rushlight._operators._tensor_calls import with_exact_layouts
from rushlight._trace._session import current
from rushlight._trace._symbols import pinned

Tensor = torch.Tensor


def _packed(values: tuple[Any, ...]) -> Any:
    """A method takes its numbers one by one, or together."""
    return values[0] if len(values) == 1 else values


@lowers(*named("reshape"), views=True)
def _reshape(_: Expected, a: Any, /, *sizes: Any, shape: Any = None) -> Tensor:
    wanted = as_sizes(_packed(sizes) if shape is None else shape)
    return with_exact_layouts(current(), torch.reshape, as_tensor(a), wanted)  # type: ignore[no-any-return]


@lowers(*named("ravel"), views=True)
def _ravel(_: Expected, a: Any) -> Tensor:
    return with_exact_layouts(current(), Tensor.contiguous, as_tensor(a)).view(-1)  # type: ignore[no-any-return]


@lowers(*named("flatten"))
def _flatten(_: Expected, a: Any) -> Tensor:
    return as_tensor(a).clone(memory_format=torch.contiguous_format).view(-1)


@lowers(*named("transpose permute_dims"), views=True)
def _transpose(_: Expected, a: Any, /, *dims: Any, axes: Any = None) -> Tensor:
    tensor, axes = as_tensor(a), _packed(dims) if dims else axes
    order = as_axes(axes, tensor.ndim)
    return tensor.permute(order[::-1] if axes is None else order)


@lowers(*named("swapaxes"), views=True)
def _swap_axes(_: Expected, a: Any, axis1: Any, axis2: Any) -> Tensor:
    tensor = as_tensor(a)
    return tensor.transpose(as_axis(axis1, tensor.ndim), as_axis(axis2, tensor.ndim))


@lowers(np.moveaxis, views=True)
def _move_axis(_: Expected, a: Any, source: Any, destination: Any) -> Tensor:
    tensor = as_tensor(a)
    return tensor.movedim(as_axes(source, tensor.ndim), as_axes(destination, tensor.ndim))


@lowers(*named("squeeze"), views=True)
def _squeeze(_: Expected, a: Any, axis: Any = None) -> Tensor:
    tensor = as_tensor(a)
    sizes = shape_of(tensor)
    for dim in sorted(as_axes(axis, tensor.ndim), reverse=True):
        if sizes[dim] == 1:
            tensor = tensor.select(dim, 0)
    return tensor


@lowers(np.expand_dims, views=True)
def _expand_dims(expected: Expected, a: Any, axis: Any) -> Tensor:
    tensor = as_tensor(a)
    for dim in sorted(as_axes(axis, len(expected.shape))):
        tensor = tensor.unsqueeze(dim)
    return tensor


def _with_rank(tensor: Tensor, rank: int) -> Tensor:
    while tensor.ndim < rank:
        tensor = tensor.unsqueeze(0)
    return tensor


@lowers(np.atleast_1d, np.atleast_2d, views=True)
def _at_least(expected: Expected, a: Any, /) -> Tensor:
    return _with_rank(as_tensor(a), len(expected.shape))


@lowers(np.split, views=True)
def _split(_: Expected, ary: Array, indices_or_sections: Any, axis: Any = 0) -> Any:
    tensor = as_tensor(ary)
    dim = as_axis(axis, tensor.ndim)
    if not is_number(indices_or_sections):
        return tensor.tensor_split([*map(pinned, as_sizes(indices_or_sections))], dim)
    count = pinned(as_size(indices_or_sections))
    need(shape_of(tensor)[dim] % count == 0)
    return tensor.tensor_split(count, dim)


def _parts(arrays: Any, dtype: torch.dtype) -> list[Tensor]:
    if type(arrays) is Array:
        return [*as_tensor(arrays, dtype).unbind()]
    return [as_tensor(each, dtype) for each in arrays]


@lowers(np.stack, takes_out=True)
def _stack(expected: Expected, arrays: Any, axis: Any = 0, *, dtype: Any = None) -> Tensor:
    dim = as_axis(axis, len(expected.shape))
    if type(arrays) is Array:
        return as_tensor(arrays, expected.dtype).movedim(0, dim)
    return torch.stack(_parts(arrays, expected.dtype), dim)


@lowers(*named("concatenate concat"), takes_out=True)
def _concatenate(expected: Expected, arrays: Any, /, axis: Any = 0, *, dtype: Any = None) -> Tensor:
    dim = as_axis(axis or 0, len(expected.shape))
    if type(arrays) is Array and axis is not None:
        return as_tensor(arrays, expected.dtype).movedim(0, dim).flatten(dim, dim + 1)
    parts = _parts(arrays, expected.dtype)
    return torch.cat([x.reshape(-1) if axis is None else x for x in parts], dim)


@lowers(np.append)
def _append(expected: Expected, arr: Any, values: Any, axis: Any = None) -> Tensor:
    return _concatenate(expected, (arr, values), axis)


def _joining(rank: int, dim_for: Callable[[int], int]) -> Callable[..., Tensor]:
    def lower(expected: Expected, tup: Any) -> Tensor:
        parts = [_with_rank(part, rank) for part in _parts(tup, expected.dtype)]
        return torch.cat(parts, dim_for(len(expected.shape)))

    return lower


lowers(np.vstack)(_joining(2, lambda _: 0))
lowers(np.hstack)(_joining(1, lambda rank: min(rank - 1, 1)))


@lowers(np.column_stack)
def _column_stack(expected: Expected, tup: Any) -> Tensor:
    return torch.cat(
        [x if x.ndim > 1 else x.reshape(-1, 1) for x in _parts(tup, expected.dtype)], 1
    )


@lowers(np.roll)
def _roll(_: Expected, a: Any, shift: Any, axis: Any = None) -> Tensor:
    tensor, shifts = as_tensor(a), as_sizes(shift)
    return tensor.roll(shifts, [] if axis is None else as_axes(axis, tensor.ndim))


@lowers(np.tile)
def _tile(expected: Expected, A: Any, reps: Any) -> Tensor:
    counts = as_sizes(reps)
    return as_tensor(A).repeat([1] * (len(expected.shape) - len(counts)) + counts)


@lowers(*named("repeat"))
def _repeat(_: Expected, a: Any, repeats: Any, axis: Any = None) -> Tensor:
    tensor = as_tensor(a) if axis is not None else as_tensor(a).reshape(-1)
    dim = as_axis(axis or 0, tensor.ndim)
    sizes = [*shape_of(tensor)]
    sizes.insert(dim + 1, count := as_size(repeats))
    need(count >= 0)
    return tensor.unsqueeze(dim + 1).expand(sizes).flatten(dim, dim + 1)


@lowers(np.diff)
def _diff(_: Expected, a: Any, *, axis: Any = -1) -> Tensor:
    tensor = as_tensor(a)
    dim, cut = as_axis(axis, tensor.ndim), torch.ops.aten.slice.Tensor
    return vouch_for(cut(tensor, dim, 1) - cut(tensor, dim, None, -1))  # type: ignore[no-any-return]


@lowers(np.diag)
def _diag(_: Expected, v: Any, k: Any = 0) -> Tensor:
    return torch.diag_embed(as_tensor(v), pinned(as_size(k)))


@lowers(np.tril)
def _tril(_: Expected, m: Any, k: Any = 0) -> Tensor:
    return as_tensor(m).tril(pinned(as_size(k)))


@lowers(np.triu)
def _triu(_: Expected, m: Any, k: Any = 0) -> Tensor:
    return as_tensor(m).triu(pinned(as_size(k)))


@lowers(*named("shares_memory may_share_memory", np), views=True)
def _shares_memory(_: Expected, a: Any, b: Any, /) -> bool:
    """Only for an array that the call has made, since nothing guards where others lie."""
    need(type(a) is Array and type(b) is Array, "on what is no array")
    owners = owner_of(a), owner_of(b)
    is_new = any(owner._base is None for owner in owners)
    need(is_new and owners[0] is not owners[1], "on arrays that may overlap")
    return False
