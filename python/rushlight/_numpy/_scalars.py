"""Ufuncs on scalars alone, as expressions. Those cost a recording and a run less than tensors."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import torch

from rushlight._numpy._checks import vouch_for
from rushlight._numpy._conversions import need_to_fit, operate
from rushlight._trace._session import current

_LIBM = {
    **{name: name for name in "sqrt exp expm1 log log2 log10 log1p sin cos tan".split()},
    **{name: name for name in "sinh cosh tanh".split()},
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2")},
}
_ARITHMETIC = {"add": "add", "subtract": "sub", "multiply": "mul", "power": "pow"}
_ON_FLOATS = _LIBM | _ARITHMETIC | {"divide": "truediv", "remainder": "mod"}
_ON_INTEGERS = _ARITHMETIC | {"floor_divide": "floordiv", "remainder": "mod"}
_ON_INTEGERS |= {"negative": "neg", "absolute": "abs"}


def _extreme(wins: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """A NaN on either side is the result."""
    return lambda a, b: operate("if", wins(a, b) | (a != a), a, b)


maximum, minimum = _extreme(operator.gt), _extreme(operator.lt)

_EXACT: dict[str, Callable[..., Any]] = {
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "logical_and": lambda a, b: (a != 0) & (b != 0),
    "logical_or": lambda a, b: (a != 0) | (b != 0),
    "logical_not": lambda a: a == 0,
    "isnan": lambda a: a != a,
    "maximum": maximum,
    "minimum": minimum,
}


def compute(name: str, dtype: torch.dtype, numbers: list[Any]) -> Any:
    """None where only tensors will do. The numbers have the dtype."""
    if name == "square":
        name, numbers = "multiply", numbers * 2
    if name in _EXACT:
        return _EXACT[name](*numbers)
    if dtype is torch.bool:
        return numbers[0] == 0 if name == "invert" else None
    if not dtype.is_floating_point:
        return (
            need_to_fit(operate(_ON_INTEGERS[name], *numbers), dtype)
            if name in _ON_INTEGERS
            else None
        )
    if name in ("negative", "absolute", "fabs"):
        return operate("neg" if name == "negative" else "abs", *numbers)
    # An expression has no value where Python raises, even if NumPy is to ignore the error.
    if name not in _ON_FLOATS or not all(current().numpy_errors):
        return None
    result = operate(_ON_FLOATS[name], *numbers)
    return vouch_for(operate("float32", result) if dtype is torch.float32 else result)
