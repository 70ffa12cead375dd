"""The operators and attributes of the stand-ins. Any that is not here is a call into Python."""

from __future__ import annotations

import math
import operator
import types
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import torch

from rushlight._numpy._calls import call
from rushlight._numpy._ufuncs import UFUNCS_OF_OPERATORS
from rushlight._numpy._values import (
    Array,
    Scalar,
    array_in,
    dtype_of,
    is_number,
    leave_if_uncovered,
    number_of,
    only_item,
    shape_of,
    tensor_of,
)
from rushlight._trace._session import current
from rushlight._trace._symbols import pinned

_UNARY = (operator.neg, operator.pos, operator.abs, operator.invert)
_COMPARISONS = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)


def _define(name: str, method: Any, *classes: type) -> None:
    for cls in classes or (Array, Scalar):
        setattr(cls, f"__{name}__", method)


def _leave(name: str) -> Callable[..., NoReturn]:
    def method(value: Any, *_: Any, **__: Any) -> NoReturn:
        current().recording.ask_for_python(f"it uses NumPy's {value.__class__.__name__}.{name}")

    return method


for _name in (
    "repr str format bytes complex contains delitem divmod rdivmod reduce reduce_ex sizeof dir "
    "array round trunc floor ceil imatmul"
).split():
    _define(_name, _leave(f"__{_name}__"))
for _name in ("getitem", "setitem", "len", "iter"):
    _define(_name, _leave(f"__{_name}__"), Scalar)
# So NumPy's own scalars leave an operator to the stand-in on their right.
_define("array_ufunc", None)


def _define_operator(function: Any, ufunc: Any) -> None:
    name = function.__name__.strip("_")
    _define(name, lambda *operands: call(function, *operands))
    if function not in (*_UNARY, *_COMPARISONS):
        _define(f"r{name}", lambda right, left: call(function, left, right))
    if ufunc is not None and function not in (*_UNARY, *_COMPARISONS):
        _define(f"i{name}", lambda left, right: call(ufunc, left, right, out=left), Array)


for _pair in (*UFUNCS_OF_OPERATORS.items(), (operator.matmul, None)):
    _define_operator(*_pair)


def _form(value: Any) -> tuple[tuple[Any, ...], np.dtype[Any]]:
    if type(value) is Scalar:
        return (), np.dtype(value._class)
    return leave_if_uncovered("an array", lambda: (shape_of(x := tensor_of(value)), dtype_of(x)))  # type: ignore[no-any-return]


_ATTRIBUTES: dict[str, Callable[[Any], Any]] = {
    "shape": lambda value: _form(value)[0],
    "ndim": lambda value: len(_form(value)[0]),
    "size": lambda value: math.prod(_form(value)[0]),
    "dtype": lambda value: _form(value)[1],
    "itemsize": lambda value: _form(value)[1].itemsize,
    "nbytes": lambda value: value.size * value.itemsize,
    "T": lambda value: call(value.__class__.transpose, value),
}


def _attribute(value: Any, name: str) -> Any:
    """A method is NumPy's own, bound to the stand-in. So the hook sees its call like any other."""
    if name in _ATTRIBUTES:
        return _ATTRIBUTES[name](value)
    cls = value.__class__
    found = next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), None)
    if found is None:
        raise AttributeError(f"'numpy.{cls.__name__}' object has no attribute {name!r}")
    if type(found) not in (types.MethodDescriptorType, types.WrapperDescriptorType):
        _leave(name)(value)
    return types.MethodType(found, value)


def _length(array: Any) -> int:
    return pinned(array.shape[0]) if array.ndim else _leave("__len__")(array)  # type: ignore[no-any-return]


def _item(array: Any, index: Any) -> Any:
    """Iteration goes through here, as it does for NumPy's own arrays, and ends in this error."""
    if type(index) is int and index >= (size := array.shape[0] if array.ndim else _length(array)):
        raise IndexError(f"index {index} is out of bounds for axis 0 with size {pinned(size)}")
    return call(operator.getitem, array, index)


def _assigned_array(array: Array, index: Any, tensor: torch.Tensor) -> Any:
    """NumPy takes one element by `float` or `int`, which only for some dtypes is like a cast."""
    dtype, rank = tensor_of(array).dtype, tensor_of(array).ndim
    both_float = dtype.is_floating_point and tensor.is_floating_point()
    if tensor.requires_grad or not (both_float or dtype in (tensor.dtype, torch.float64)):
        return tensor
    items = index if type(index) is tuple else (index,)
    is_element = len(items) == rank and all(map(is_number, items))
    return array_in(tensor.reshape(()) if is_element and tensor.numel() == 1 else tensor)


def _assign(array: Array, index: Any, value: Any) -> None:
    if isinstance(value, torch.Tensor):
        value = leave_if_uncovered("NumPy's setitem", _assigned_array, array, index, value)
    call(operator.setitem, array, index, value)


def _only_number(value: Any, name: str) -> Any:
    if type(value) is Scalar:
        return number_of(value)
    is_single = value.ndim == 0 or (name == "bool" and value.size == 1)
    return only_item(value) if is_single else _leave(f"__{name}__")(value)


def _index(value: Any) -> int:
    number = _only_number(value, "index")
    return pinned(number) if number.__class__ is int else _leave("__index__")(value)  # type: ignore[no-any-return]


_define("getattr", _attribute)
_define("len", _length, Array)
_define("getitem", _item, Array)
_define("setitem", _assign, Array)
_define("bool", lambda value: bool(_only_number(value, "bool")))
_define("int", lambda value: int(_only_number(value, "int")))
_define("float", lambda value: float(_only_number(value, "float")))
_define("index", _index)
_define("hash", lambda value: hash(value._class(pinned(number_of(value)))), Scalar)
_define("hash", None, Array)
