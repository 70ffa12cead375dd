"""Numbers, arrays and nested lists in a given dtype, by NumPy's rules for casts."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch

from rushlight._numpy._checks import check, need, vouch_for
from rushlight._numpy._values import (
    SCALAR_TYPES,
    TORCH_DTYPES,
    Array,
    Scalar,
    Uncovered,
    example_of,
    is_number,
    number_of,
    tensor_of,
)
from rushlight._trace._session import current
from rushlight._trace._symbols import Node, example, is_symbol, pinned, present

SEQUENCES = (list, tuple, torch.Size, range)
_EXACT_IN_FLOAT64 = 1 << 53


def torch_dtype(dtype: Any) -> torch.dtype:
    dtype = np.dtype(dtype)
    if dtype.type not in TORCH_DTYPES or not dtype.isnative:
        raise Uncovered(f"with the dtype {dtype}")
    return TORCH_DTYPES[dtype.type]


def operate(name: str, *operands: Any) -> Any:
    """One of the core's operations on numbers. A run evaluates it only if something needs it."""
    session = current()
    recording = session.recording
    ids = [x.node.id if is_symbol(x) else recording.constant(x) for x in operands]
    value = None if None in ids else recording.example(id := recording.operate(name, *ids))
    if value is None:
        raise Uncovered("on a number for which NumPy may warn or raise")
    return present(Node(session, id, value))


def need_to_fit(number: Any, dtype: torch.dtype) -> Any:
    """For an integer."""
    limits = torch.iinfo(dtype)
    if dtype is not torch.int64 or not is_symbol(number):
        need((limits.min <= number) & (number <= limits.max))
    elif not number.node.is_known():  # which fails by itself beyond 64 bits
        current().recording.require(number.node.id)
    return number


def number_as(value: Any, dtype: torch.dtype) -> Any:
    number, cls = number_of(value), value.__class__
    if cls is SCALAR_TYPES[dtype]:
        return number
    if dtype is torch.bool:
        return number if cls is bool else number != 0
    is_float = isinstance(number, float)
    if not dtype.is_floating_point:
        whole = operate("int", number) if is_float else number + 0
        return (
            whole
            if dtype is torch.int64 and is_symbol(whole) and not is_float
            else need_to_fit(whole, dtype)
        )
    if not is_float and dtype is torch.float32:
        need(abs(number) <= _EXACT_IN_FLOAT64)
    number = number if is_float else operate("float", number)
    if dtype is torch.float64 or not (is_symbol(number) or math.isfinite(number)):
        return number
    rounded = operate("float32", number)
    return vouch_for(rounded) if is_float and current().numpy_errors.over else rounded


def cast(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    if tensor.dtype is dtype:
        return tensor
    if tensor.dtype not in SCALAR_TYPES:
        raise Uncovered(f"with the dtype {tensor.dtype}")
    if tensor.is_floating_point() and dtype is not torch.bool and not dtype.is_floating_point:
        limits = torch.iinfo(dtype)  # beyond which the result depends on the machine
        check((tensor >= limits.min) & (tensor < limits.max + 1.0))
    narrows = (tensor.dtype, dtype) == (torch.float64, torch.float32)
    result = tensor.to(dtype)
    return vouch_for(result) if narrows and current().numpy_errors.over else result


def plain(value: Any) -> Any:
    """What NumPy would be given in this run."""
    if type(value) in (Array, Scalar):
        return example_of(value)
    if type(value) in (list, tuple, torch.Size):
        return (list if type(value) is list else tuple)(map(plain, value))
    if type(value) is slice:
        return slice(*map(plain, (value.start, value.stop, value.step)))
    return example(value)


def varies(value: Any) -> bool:
    if type(value) in (list, tuple, torch.Size):
        return any(map(varies, value))
    if type(value) is slice:
        return varies((value.start, value.stop, value.step))
    return type(value) in (Array, Scalar) or is_symbol(value)


def literal(array: np.ndarray[Any, Any]) -> torch.Tensor:
    torch_dtype(array.dtype)
    return torch.from_numpy(array.copy(order="K"))


def _assembled(value: Any, dtype: torch.dtype) -> torch.Tensor:
    if type(value) is Array:
        return cast(tensor_of(value), dtype)
    if is_number(value):
        return torch.scalar_tensor(number_as(value, dtype), dtype=dtype, device="cpu")
    if type(value) not in SEQUENCES:
        raise Uncovered(f"on a {type(value).__name__}")
    if not varies(value):
        return cast(literal(np.array(value)), dtype)
    return torch.stack([_assembled(item, dtype) for item in value])


def as_tensor(value: Any, dtype: torch.dtype | None = None) -> torch.Tensor:
    """As `np.asarray` would take it. It may be in an array's own memory."""
    if dtype is None and type(value) is Array:
        dtype = tensor_of(value).dtype
        dtype = torch_dtype(SCALAR_TYPES.get(dtype, object))
    return _assembled(value, dtype or torch_dtype(np.asarray(plain(value)).dtype))


def as_size(value: Any) -> Any:
    """An integer, which may stay a symbol."""
    number = number_of(value)
    if number.__class__ is not int:
        raise Uncovered(f"with a {value.__class__.__name__} for a size or an index")
    return number


def as_sizes(value: Any) -> list[Any]:
    return [*map(as_size, value)] if type(value) in SEQUENCES else [as_size(value)]


def as_axis(value: Any, rank: int) -> int:
    """NumPy has accepted it in this run."""
    return pinned(as_size(value)) % max(rank, 1)  # type: ignore[no-any-return]


def as_axes(value: Any, rank: int) -> list[int]:
    return [*range(rank)] if value is None else [as_axis(x, rank) for x in as_sizes(value)]


def as_flag(value: Any) -> bool:
    return bool(number_of(value))
