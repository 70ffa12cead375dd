"""PyTorch's two hooks: a dispatch mode for operators, and a function mode for what it misses."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from rushlight import _private
from rushlight._operators import describe
from rushlight._session import Session
from rushlight._symbols import example, pinned
from rushlight._tensor_calls import HANDLERS, LAYOUT_SENSITIVE, UNTOUCHED, contiguity
from rushlight._tensors import SymbolicTensor, real, stand_in


class OperatorMode(_private.DispatchMode):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session = session

    def _unsmuggled(self, value: Any) -> Any:
        return self.session.smuggled.get(value, value) if type(value) is float else value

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
        if about.composite:
            return _private.decompose(self, func, args, kwargs)
        if about.refusal:
            recording.refuse(about.refusal)
        if session.smuggled:
            args = tuple(map(self._unsmuggled, args))
            kwargs = {name: self._unsmuggled(value) for name, value in kwargs.items()}
        result = recording.dispatch(func, args, kwargs)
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
        args, kwargs = _private.tree_map(lambda x: real(example(x)), (args, kwargs or {}))
        return func(*args, **kwargs)


def _with_standins(session: Session, value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return stand_in(session, value)
    if type(value) in (list, tuple):
        return type(value)([_with_standins(session, item) for item in value])
    return value


class FunctionMode(TorchFunctionMode):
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
        if session.recording.paused:
            return func(*args, **kwargs)
        # A property arrives as its descriptor's __get__ or __set__.
        name = getattr(func, "__name__", "")
        if name in ("__get__", "__set__", "__delete__"):
            name = func.__self__.__name__ + ("" if name == "__get__" else "=")  # type: ignore[attr-defined]
        if name not in UNTOUCHED:
            args = [_with_standins(session, arg) for arg in args]
            kwargs = {key: _with_standins(session, value) for key, value in kwargs.items()}
        if handler := HANDLERS.get(name):
            result = handler(session, func, *args, **kwargs)
        elif name in LAYOUT_SENSITIVE and args and type(args[0]) is SymbolicTensor:
            session.exact_layouts = contiguity(args[0]) is not True
            try:
                result = func(*args, **kwargs)
            finally:
                session.exact_layouts = False
        else:
            result = func(*args, **kwargs)
        return session.originals.get(id(result), result)
