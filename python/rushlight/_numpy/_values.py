"""The stand-ins for NumPy's values: an array is a tensor, and a scalar that varies is a symbol.

Their operators and attributes are in _protocols.py.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from rushlight import _core
from rushlight._operators._tensor_calls import HANDLERS, with_own_symbols
from rushlight._torch import _private
from rushlight._trace._opaque_values import NumpyValue
from rushlight._trace._session import Deferred, Session, current
from rushlight._trace._symbols import example, is_symbol
from rushlight._trace._tensors import SymbolicTensor, real

TORCH_DTYPES: dict[Any, torch.dtype] = {
    np.bool_: torch.bool,
    **{
        getattr(np, name): getattr(torch, name)
        for name in "uint8 int8 int16 int32 int64 float32 float64".split()
    },
}
SCALAR_TYPES = {dtype: cls for cls, dtype in TORCH_DTYPES.items()}
# Arrays of these only pass to and from PyTorch.
CARRIED_DTYPES = TORCH_DTYPES | {
    getattr(np, name): getattr(torch, name) for name in ("float16", "complex64", "complex128")
}
_CARRIED_TYPES = {dtype: cls for cls, dtype in CARRIED_DTYPES.items()}
_SMALLEST_REUSED = 256 << 10  # in bytes: NumPy overwrites such an array once nothing else holds it


class Uncovered(Exception):
    """Says why the call is left to Python."""


class Array(NumpyValue):
    """`_base` is None if it owns its memory. Otherwise it is the stand-in that does, a tensor, or
    the older array that it stands for."""

    __slots__ = ("__weakref__", "_base", "_tensor")
    __class__ = np.ndarray  # type: ignore[assignment]

    def __init__(self, tensor: Any, base: Any = None) -> None:
        self._tensor, self._base = tensor, base

    def _as_tensor(self) -> torch.Tensor:
        return leave_if_uncovered("an array", _shared_with_torch, self)  # type: ignore[no-any-return]

    def _as_index(self) -> torch.Tensor:
        index = self._as_tensor()
        if not (index.ndim and index.dtype in (torch.int64, torch.bool)):
            current().recording.ask_for_python(f"it indexes by a NumPy array of {dtype_of(index)}")
        return index

    def _as_number(self) -> Any:
        return self if self.ndim else only_item(self)  # type: ignore[attr-defined]


class Scalar(NumpyValue):
    """`_number` is exact in its dtype. It is None until an older one is first read."""

    __slots__ = ("_class", "_number")

    def __init__(self, cls: type, number: Any) -> None:
        self._class, self._number = cls, number

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._class

    def _as_tensor(self) -> torch.Tensor:
        return leave_if_uncovered("a scalar", tensor_of, self)  # type: ignore[no-any-return]

    def _as_number(self) -> Any:
        return number_of(self)


class IndexedByArray:
    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = tensor

    def __getitem__(self, array: Array) -> torch.Tensor:
        return self.tensor[array._as_index()]


def leave_if_uncovered(name: str, function: Any, /, *args: Any) -> Any:
    """Runs `function` as NumPy's work."""
    recording = current().recording
    try:
        with _private.no_function_modes():
            return recording.as_numpy(function, *args)
    except Uncovered as why:
        recording.ask_for_python(f"it uses {name} {why}")


def stand_in_for(value: Any) -> Array | Scalar:
    """For one that is older than the call."""
    return Array(None, value) if type(value) is np.ndarray else Scalar(type(value), None)


def constant_scalar(value: np.generic) -> Scalar:
    return Scalar(type(value), value.item())


def scalar(cls: type, number: Any) -> Any:
    return Scalar(cls, number) if is_symbol(number) else cls(number)


def is_older(array: Array) -> bool:
    return type(array._base) is np.ndarray


def is_number(value: Any) -> bool:
    return type(value) in (Scalar, bool, int, float, *TORCH_DTYPES) or is_symbol(value)


def number_of(value: Any) -> Any:
    """A plain number or a symbol."""
    if type(value) is not Scalar:
        return value.item() if type(value) in TORCH_DTYPES else value
    if value._number is None:
        value._number = current().recording.number_in(value)
    return value._number


def number_for_torch(value: Scalar) -> Any:
    """A bool of NumPy's is no number to everything that takes Python's."""
    return value if value._class is np.bool_ else number_of(value)


def _input_for(session: Session, array: Array) -> torch.Tensor:
    recording = session.recording
    if array._tensor is None:
        with torch.inference_mode(session.outer_inference):  # as the guard will be
            array._tensor = recording.probe(array._base, _core.tensor_of_array)
    if array._tensor is None:
        raise Uncovered("that is read-only, reversed or of an unusual dtype")
    is_symbolic = recording.is_symbolic_input(array._tensor)
    return torch.ops.aten.alias.default(array._tensor) if is_symbolic else array._tensor  # type: ignore[no-any-return]


def tensor_of(value: Any) -> torch.Tensor:
    """For an array or any number. The tensor is in an array's own memory."""
    if type(value) is Array:
        return _input_for(current(), value) if is_older(value) else value._tensor
    if not (dtype := TORCH_DTYPES.get(np.dtype(value.__class__).type)):
        raise Uncovered(f"of {value.__class__.__name__}")
    return torch.scalar_tensor(number_of(value), dtype=dtype, device="cpu")


def shape_of(tensor: torch.Tensor) -> tuple[Any, ...]:
    return with_own_symbols(tuple(tensor.shape))  # type: ignore[no-any-return]


def dtype_of(tensor: torch.Tensor) -> Any:
    return np.dtype(_CARRIED_TYPES[tensor.dtype])


def item_of(tensor: torch.Tensor) -> Any:
    return current().recording.dispatch(_private.read_item, (tensor,), {})


def only_item(array: Array) -> Any:
    return leave_if_uncovered("an array", lambda: item_of(tensor_of(array)))


def example_of(value: Array | Scalar) -> Any:
    """NumPy's own object in this run."""
    if type(value) is Scalar:
        return value._class(example(number_of(value)))
    tensor = real(tensor_of(value))
    return _core.new_array(tensor, tensor)


def owner_of(array: Array) -> Array:
    return array._base if type(array._base) is Array else array


def _shared_with_torch(array: Array) -> torch.Tensor:
    tensor, owner = tensor_of(array), owner_of(array)
    if tensor.is_inference() and not torch.is_inference_mode_enabled():
        raise Uncovered("that it has made in inference mode")
    whole = owner._tensor
    if owner._base is None and (type(whole) is SymbolicTensor or whole.nbytes >= _SMALLEST_REUSED):
        owner._base = whole
    shared = tensor.detach()
    if owner is not array:
        current().array_views[id(shared)] = shared
    return shared


def array_in(tensor: torch.Tensor) -> Array:
    """As `Tensor.numpy` gives it."""
    is_lazy = tensor.is_conj() or tensor.is_neg() or _private.is_wrapper(tensor)
    if not real(tensor).is_cpu or is_lazy or tensor.dtype not in _CARRIED_TYPES:
        raise Uncovered("on a tensor that no array can show")
    alias = tensor.detach()
    return Array(alias, alias)


def _to_numpy(_: Session, func: Any, tensor: Any, /, *, force: bool = False) -> Any:
    if tensor.requires_grad and not force and torch.is_grad_enabled():
        return func(real(tensor).detach().requires_grad_())  # which raises
    tensor = tensor.detach().cpu().resolve_conj().resolve_neg() if force else tensor
    return leave_if_uncovered("Tensor.numpy", array_in, tensor)


HANDLERS["numpy"] = _to_numpy


def rebuilder_of(value: Any) -> Deferred:
    current().recording.handovers += 1
    if type(value) is Scalar:
        return Deferred(value._class, (value._number,))
    if value._base is value._tensor:  # which also keeps PyTorch from moving that memory
        return Deferred(torch.Tensor.numpy, (value._tensor,))
    return Deferred(_core.new_array, (value._tensor, value._base))
