"""Functions that work element by element. NumPy itself says which dtypes their operands take."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from rushlight._numpy import _scalars
from rushlight._numpy._calls import Expected, calculators, lowers, named
from rushlight._numpy._checks import check, need, vouch_for
from rushlight._numpy._conversions import as_size, as_tensor, number_as, torch_dtype
from rushlight._numpy._indexing import nonzero
from rushlight._numpy._values import (
    Array,
    Uncovered,
    dtype_of,
    is_number,
    number_of,
    tensor_of,
)
from rushlight._trace._session import current
from rushlight._trace._symbols import is_symbol, pinned

Tensor = torch.Tensor

_COMPARISONS = "equal not_equal less less_equal greater greater_equal".split()
# By NumPy's name, those that report no error.
_QUIET: dict[str, Callable[..., Tensor]] = {
    **dict(
        zip(_COMPARISONS, (getattr(torch, x) for x in "eq ne lt le gt ge".split()), strict=True)
    ),
    **{
        name: getattr(torch, name)
        for name in "maximum minimum fmax fmin copysign isnan isinf isfinite signbit floor ceil "
        "trunc logical_and logical_or logical_xor logical_not bitwise_and bitwise_or bitwise_xor "
        "negative".split()
    },
    "positive": torch.clone,
    "absolute": lambda x: x if x.dtype is torch.bool else x.abs(),
    "fabs": torch.abs,
    "rint": torch.round,
    "invert": torch.bitwise_not,
    "left_shift": torch.bitwise_left_shift,
    "right_shift": torch.bitwise_right_shift,
    "sign": lambda x: torch.where(x != x, x, x.sign()),
}
_LOGARITHMS = "log log2 log10 log1p arctanh".split()
_NEVER_INFINITE = "sqrt sin cos tan tanh arcsin arccos arctan arctan2 arcsinh arccosh".split()
_LOUD: dict[str, Callable[..., Tensor]] = {
    **{
        name: getattr(torch, name)
        for name in (*_LOGARITHMS, *_NEVER_INFINITE, *"exp exp2 expm1 sinh cosh hypot".split())
    },
    **{name: getattr(torch, name) for name in "add logaddexp deg2rad rad2deg".split()},
    "subtract": torch.sub,
    "multiply": torch.mul,
    "square": lambda x: x * x,
    "radians": torch.deg2rad,
    "degrees": torch.rad2deg,
}


def _floor_divide(a: Tensor, b: Tensor) -> Tensor:
    if not a.is_floating_point() and a.dtype.is_signed:
        check((b != -1) | (a != torch.iinfo(a.dtype).min))
    return torch.floor_divide(a, b)


def _remainder(a: Tensor, b: Tensor) -> Tensor:
    rest = torch.remainder(a, b)
    return rest.copysign(b) if rest.is_floating_point() else rest  # which a zero needs


def _reciprocal(x: Tensor) -> Tensor:
    need(x.is_floating_point(), "on integers")
    return x.reciprocal()


_DIVISIONS: dict[str, Callable[..., Tensor]] = {
    "divide": torch.div,
    "floor_divide": _floor_divide,
    "remainder": _remainder,
    "fmod": torch.fmod,
    "reciprocal": _reciprocal,
}
_SHORT_POWERS = {2: "square", 0.5: "sqrt", -1: "reciprocal", 1: "positive"}


def _on_tensors(name: str, operands: list[Tensor]) -> Tensor:
    if name in _QUIET:
        return _QUIET[name](*operands)
    if name in _DIVISIONS or name == "power":
        result = _DIVISIONS.get(name, torch.pow)(*operands)
        if name == "divide" and not current().numpy_errors.divide:
            dividend, divisor = operands  # of which only 0 / 0 is still an error
            vouch_for(torch.where((divisor == 0) & (dividend != 0), 0, result))
            return result
        return vouch_for(result, divides=True)  # type: ignore[no-any-return]
    is_logarithm = name in _LOGARITHMS
    overflows = not is_logarithm and name not in _NEVER_INFINITE
    return vouch_for(_LOUD[name](*operands), is_logarithm, overflows)  # type: ignore[no-any-return]


def _kind_of(value: Any) -> Any:
    """Python's own numbers adapt to the other operand."""
    if is_number(value):
        return value.__class__ if value.__class__ in (int, float) else np.dtype(value.__class__)
    return dtype_of(tensor_of(value) if type(value) is Array else as_tensor(value))


def _loop_of(ufunc: np.ufunc, inputs: Any, dtype: Any) -> torch.dtype:
    kinds = [*map(_kind_of, inputs)]
    on_integers = all(np.dtype(kind).kind in "biu" for kind in kinds)
    if ufunc.__name__ in _COMPARISONS and on_integers and any(kind is int for kind in kinds):
        return torch.int64  # since Python's need not fit the other's dtype
    signature = (*[None] * len(kinds), None if dtype is None else np.dtype(dtype))
    first, *others, _ = ufunc.resolve_dtypes((*kinds, None), signature=signature)
    need(all(other == first for other in others), "on operands of different dtypes")
    return torch_dtype(first)


def _power(base: Any, exponent: Any, dtype: torch.dtype) -> Tensor:
    number = number_of(exponent) if is_number(exponent) else None
    if dtype.is_floating_point and not is_symbol(number) and number in _SHORT_POWERS:
        return _on_tensors(_SHORT_POWERS[number], [as_tensor(base, dtype)])
    if dtype.is_floating_point:
        return _on_tensors("power", [as_tensor(base, dtype), as_tensor(exponent, dtype)])
    need(number is not None, "on integers with an array of exponents")
    return as_tensor(base, dtype) ** pinned(number)  # type: ignore[no-any-return]


def apply(ufunc: np.ufunc, expected: Expected, /, *inputs: Any, dtype: Any = None) -> Any:
    name, loop = ufunc.__name__, _loop_of(ufunc, inputs, dtype)
    if expected.cls is not np.ndarray and all(map(is_number, inputs)):
        result = _scalars.compute(name, loop, [number_as(x, loop) for x in inputs])
        if result is not None:
            return result
    if name == "power":
        return _power(*inputs, loop)  # type: ignore[call-arg]
    return _on_tensors(name, [as_tensor(x, loop) for x in inputs])


for _ufunc in named(" ".join((*_QUIET, *_LOUD, *_DIVISIONS, "power")), np):
    lowers(_ufunc, takes_out=True)(functools.partial(apply, _ufunc))
calculators(*(value for value in vars(np).values() if type(value) is np.ufunc))

UFUNCS_OF_OPERATORS = {
    getattr(operator, f"__{name}__"): getattr(np, ufunc)
    for name, ufunc in (
        pair.split(":")
        for pair in "add:add sub:subtract mul:multiply truediv:divide floordiv:floor_divide "
        "mod:remainder pow:power and:bitwise_and or:bitwise_or xor:bitwise_xor lshift:left_shift "
        "rshift:right_shift eq:equal ne:not_equal lt:less le:less_equal gt:greater "
        "ge:greater_equal neg:negative pos:positive abs:absolute invert:invert".split()
    )
}


for _operator, _ufunc in UFUNCS_OF_OPERATORS.items():
    lowers(_operator)(functools.partial(apply, _ufunc))


@lowers(*named("clip"), takes_out=True)
def _clip(
    expected: Expected,
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    *,
    min: Any = None,
    max: Any = None,
) -> Any:
    low, high = (min if a_min is None else a_min), (max if a_max is None else a_max)
    kinds = [_kind_of(x) for x in (a, low, high) if x is not None]
    dtype = torch_dtype(
        np.result_type(np.dtype(kinds[0]), *(x() if type(x) is type else x for x in kinds[1:]))
    )
    on_numbers = expected.cls is not np.ndarray and all(
        is_number(x) for x in (a, low, high) if x is not None
    )
    convert = number_as if on_numbers else as_tensor
    result = convert(a, dtype)
    if low is not None:
        result = (_scalars.maximum if on_numbers else torch.maximum)(result, convert(low, dtype))
    if high is not None:
        result = (_scalars.minimum if on_numbers else torch.minimum)(result, convert(high, dtype))
    return result


@lowers(np.where)
def _where(expected: Expected, condition: Any, /, *sides: Any) -> Any:
    if not sides:
        return nonzero(expected, condition)
    mask = as_tensor(condition, torch.bool)
    return torch.where(mask, *(as_tensor(side, expected.dtype) for side in sides))


@lowers(*named("round around"))
def _round(expected: Expected, a: Any, decimals: Any = 0) -> Tensor:
    tensor, digits = as_tensor(a, expected.dtype), pinned(as_size(decimals))
    need(0 <= digits <= 8, "to so many decimals")
    if not tensor.is_floating_point():
        return tensor
    scale = as_tensor(10.0**digits, tensor.dtype)
    return vouch_for(tensor * scale).round() / scale if digits else tensor.round()


@lowers(np.isclose)
def _isclose(_: Expected, a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> Tensor:
    if any(type(x) is Array or x.__class__ not in (int, float) for x in (rtol, atol)):
        raise Uncovered("with such tolerances")
    kinds = [x() if type(x) is type else x for x in map(_kind_of, (a, b))]
    own = torch_dtype(np.result_type(kinds[1], 1.0))
    dtype = torch_dtype(np.result_type(*kinds, 1.0))
    bound = as_tensor(atol, own) + as_tensor(rtol, own) * as_tensor(b, own).abs()
    gap = vouch_for(as_tensor(a, dtype) - as_tensor(b, dtype)).abs()
    return gap <= vouch_for(bound).to(dtype)  # type: ignore[no-any-return]


@lowers(np.allclose)
def _allclose(expected: Expected, /, *args: Any, **kwargs: Any) -> Tensor:
    return _isclose(expected, *args, **kwargs).all()


@lowers(np.nan_to_num)
def _nan_to_num(_: Expected, x: Any, *, nan: float = 0.0) -> Tensor:
    return as_tensor(x).nan_to_num(pinned(nan))
