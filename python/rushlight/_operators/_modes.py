"""PyTorch's two hooks: a dispatch mode for operators, and a function mode for what it misses."""

from __future__ import annotations

import functools
import math
import types
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from rushlight._core import Trait
from rushlight._operators import _autocast, _operator_warnings, _transfers
from rushlight._operators._composites import ROUTES, call_whole
from rushlight._operators._schemas import Operator, describe, describe_call, is_visible
from rushlight._operators._tensor_calls import (
    HANDLERS,
    LAYOUT_SENSITIVE,
    UNTOUCHED,
    Handler,
    with_exact_layouts,
)
from rushlight._torch import _private
from rushlight._torch._transparent import TRANSPARENT_MEMBERS
from rushlight._trace._session import Session
from rushlight._trace._symbols import example, pinned
from rushlight._trace._tensors import SymbolicTensor, real, stand_in

_fill = torch.ops.aten.fill_.Scalar
_scalar_tensor = torch.ops.aten.scalar_tensor.default
_WRAPPED_DTYPES = {bool: torch.bool, int: torch.int64, float: torch.double, complex: torch.cdouble}
_META = torch.device("meta")
_UNINITIALISED = frozenset(
    "empty empty_like empty_permuted empty_strided new_empty new_empty_strided "
    "resize_ resize_as_".split()
)


def _fills_uninitialised(about: Operator, args: tuple[Any, ...]) -> bool:
    """Deterministic mode gives new memory a value. Only a tensor without any is ever resized."""
    return (
        Trait.ATEN in about.traits
        and torch.are_deterministic_algorithms_enabled()
        and torch.utils.deterministic.fill_uninitialized_memory  # type: ignore[attr-defined]
        and not (Trait.RESIZES in about.traits and real(args[0]).numel())
    )


def _filler(dtype: torch.dtype) -> float:
    if dtype.is_floating_point or dtype.is_complex:
        return math.nan
    return True if dtype is torch.bool else torch.iinfo(dtype).max


def _has_no_data(
    session: Session, about: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> bool:
    """Autograd has tensors without memory for zeros, and finds their results' sizes on `meta`."""
    if about.name == "_efficientzerotensor" or kwargs.get("device") == _META:
        return True
    empty = [x for x in args if torch.is_tensor(x) and (x.is_meta or _private.is_zero_tensor(x))]
    return bool(empty) and not any(map(session.recording.is_older, empty))


def _pinned_form(value: Any) -> Any:
    for number in (*value.shape, *value.stride()) if type(value) is SymbolicTensor else ():
        pinned(number)
    return real(pinned(value))


def _casting(func: Any, args: tuple[Any, ...], casts: _autocast.Casts) -> Operator:
    about = describe_call(func, args)
    return about._replace(kernel=functools.partial(_autocast.call_casting, casts, about.kernel))


class OperatorMode(_private.DispatchMode):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session = session

    def _unsmuggled(self, value: Any) -> Any:
        return self.session.smuggled.get(value, value) if type(value) is float else value

    def _wrapped(self, number: Any) -> Any:
        dtype = _WRAPPED_DTYPES[type(example(number))]
        return self._dispatch(_scalar_tensor, (number,), {"dtype": dtype})

    def __torch_dispatch__(
        self,
        func: Any,
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        return self._dispatch(func, args, kwargs or {})

    def _dispatch(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        session = self.session
        recording = session.recording
        paused = recording.paused
        about = recording.unrecorded(describe, func)
        if paused or about.label.startswith("profiler."):
            return recording.unrecorded(lambda: about.kernel(*args, **kwargs))
        if about.label in ("aten.size", "aten.stride") and not about.overload.startswith("int"):
            # C++ that knows no symbols is asking for a symbolic tensor's layout.
            return [
                pinned(n) for n in (args[0].shape if about.name == "size" else args[0].stride())
            ]
        if (session.transforms or _private.is_in_backward()) and recording.unrecorded(
            _has_no_data, session, about, args, kwargs
        ):
            args, kwargs = recording.unrecorded(_private.tree_map, _pinned_form, (args, kwargs))
            return recording.unrecorded(lambda: about.kernel(*args, **kwargs))
        if about.name in ("to", "_to_copy", "_conj") and not isinstance(args[0], torch.Tensor):
            args = self._wrapped(args[0]), *args[1:]  # as a rule of vmap converts it
        casts = recording.unrecorded(_autocast.casts_inside, session, func)
        if about.decomposes:
            return _autocast.call_casting(casts, _private.decompose, self, func, args, kwargs)
        if about.label.partition(".")[0] not in _private.OWN_NAMESPACES:
            recording.ask_for_python(f"{about.label} is called where Python cannot take over")
        if about.refusal:
            recording.refuse(about.refusal)
        if session.smuggled:
            args = tuple(map(self._unsmuggled, args))
            kwargs = {name: self._unsmuggled(value) for name, value in kwargs.items()}
        fills = about.name in _UNINITIALISED and recording.unrecorded(
            _fills_uninitialised, about, args
        )
        operator = recording.unrecorded(_casting, func, args, casts) if casts else func
        if about.name in _transfers.COPIES:
            operator = recording.unrecorded(_transfers.waiting_if_needed, func, args, kwargs)
        result = recording.dispatch(operator, args, kwargs)
        if fills:
            recording.dispatch(_fill, (result, _filler(result.dtype)), {})
        if session.watcher:
            recording.unrecorded(session.watcher.observe, func, about.label, result)
        return result


class PlainMode(_private.DispatchMode):
    """Runs operators whose arguments still hold symbols from a finished recording."""

    def __torch_dispatch__(
        self,
        func: Any,
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        return func(*_plain(args), **{key: _plain(x) for key, x in (kwargs or {}).items()})


def _plain(value: Any) -> Any:
    return [*map(_plain, value)] if type(value) in (list, tuple) else real(example(value))


def _with_standins(session: Session, value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return stand_in(session, value)
    if type(value) in (list, tuple):
        return type(value)([_with_standins(session, item) for item in value])
    return value


def _plainly(_: Session, func: Handler, /, *args: Any, **kwargs: Any) -> Any:
    return func(*args, **kwargs)


def _identify(func: Any) -> tuple[str, Handler | None]:
    """The function's name, and how a recording calls it. None for one that is not known."""
    name = getattr(func, "__name__", "")
    if name in ("__get__", "__set__", "__delete__"):  # a property arrives as its descriptor's
        name = func.__self__.__name__ + ("" if name == "__get__" else "=")
    operator = _private.operator_name(func)
    if _private.custom_operator_name(func):
        return name, _plainly  # for the dispatch mode to turn away
    if operator and not operator.startswith("aten::"):
        name = operator
    elif (
        isinstance(func, types.FunctionType) and func.__module__ != torch.Tensor.__len__.__module__
    ):
        # What it calls would pass the mode unseen. Tensor's own only stand for their C methods.
        return name, None
    if handler := HANDLERS.get(name) or ROUTES.get(name.partition(".")[0]):
        return name, handler
    if name in LAYOUT_SENSITIVE:
        return name, with_exact_layouts
    if name in TRANSPARENT_MEMBERS and not operator:
        return name, _plainly
    visible = is_visible(operator or f"aten::{name}")
    return name, None if visible is None else _plainly if visible else call_whole


def _cast_whole(func: Any, name: str) -> frozenset[str]:
    operator = _private.operator_name(func) or f"aten::{'matmul' if name == '__matmul__' else name}"
    return _autocast.handled_whole(operator)


class FunctionMode(TorchFunctionMode):
    """Sees each of PyTorch's C functions by name, and denies those that it does not know."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session = session

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        session, kwargs = self.session, kwargs or {}
        recording = session.recording
        if recording.paused:
            return func(*args, **kwargs)
        name, handler = recording.unrecorded(_identify, func)
        if not handler:
            recording.ask_for_python(
                f"it uses {name}, which may reach a tensor where no recording can see"
            )
        if name.endswith("_") and not name.endswith("__") and args:
            recording.use_identity(args[0])
        if name not in UNTOUCHED:
            args = [_with_standins(session, arg) for arg in args]
            kwargs = {key: _with_standins(session, value) for key, value in kwargs.items()}
        outer, session.cast_whole = (
            session.cast_whole,
            recording.unrecorded(_cast_whole, func, name),
        )
        session.torch_depth += 1
        try:
            with recording.unrecorded(_operator_warnings.Catcher) as caught:
                result = handler(session, func, *args, **kwargs)
        except Exception as error:
            # Autograd may object to a stand-in where it would not to its tensor.
            recording.operator_failed |= isinstance(error, RuntimeError)
            if recording.operator_failed:
                session.refuse_unless_it_raises("it goes on after an operator has failed")
            raise
        finally:
            session.torch_depth -= 1
            session.cast_whole = outer
        if caught:
            recording.unrecorded(_operator_warnings.record, caught, func, args, kwargs)
        return session.originals.get(id(result), result)
