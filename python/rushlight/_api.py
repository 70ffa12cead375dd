"""`compile`, `stats` and `reset`."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from rushlight import _core
from rushlight._calls import _allowed
from rushlight._capture import Options
from rushlight._driver._capture import Capture
from rushlight._driver._switches import is_set
from rushlight._driver._verify import VerifyingCapture
from rushlight._module import CompiledModule
from rushlight._record._startup import start
from rushlight._torch import _private
from rushlight._trace import _session

_BACKENDS = {
    **dict.fromkeys(("native", "inductor", "rushlight", "cudagraphs"), "native"),
    **dict.fromkeys(("eager", "aot_eager", "aot_eager_decomp_partition"), "eager"),
    "reference": "reference",
}
_MODES = ("default", "lite", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")


def _call(function: _core.Function, /, *args: Any, **kwargs: Any) -> Any:
    """What Dynamo finds as `__call__` and traces through. Real calls go straight to C."""
    target = function._original if torch.compiler.is_dynamo_compiling() else function
    return target(*args, **kwargs)


_core.name_call_method(_call)


def compile_with(fn: Callable[..., Any], options: Options) -> _core.Function:
    verifies = is_set("RUSHLIGHT_VERIFY")
    capture = (VerifyingCapture if verifies else Capture)(options, start)
    capture.compile_again = compile_with
    function = _core.Function(fn, capture, capture.served_variants())
    looks_like = fn.forward if isinstance(fn, nn.Module) else fn
    is_function = isinstance(looks_like, (types.FunctionType, types.MethodType, _core.Function))
    assigned = (*functools.WRAPPER_ASSIGNMENTS, "__code__")
    functools.update_wrapper(function, looks_like, assigned, ("__dict__",) * is_function)
    return function


def _compile_class(cls: Any, options: Options) -> Any:
    """As under `torch.compile`, it stays the same class, whose instances' calls are compiled."""
    call = next((vars(base)["__call__"] for base in cls.__mro__ if "__call__" in vars(base)), None)
    if call is None:
        raise TypeError(
            f"compile() needs a class whose instances can be called, not {cls.__name__}"
        )
    cls.__call__ = compile_with(call._original if type(call) is _core.Function else call, options)
    return cls


def compile(
    fn: Any = None,
    *,
    fullgraph: bool = False,
    dynamic: bool | None = None,
    mode: str | None = None,
    backend: str | Callable[..., Any] | None = "native",
    freeze: bool = False,
    disable: bool = False,
    **torch_compile_keywords: Any,
) -> Any:
    """Compile a function, a method, an `nn.Module` or a class; without one, return a decorator.

    Args:
        fullgraph: Raise `CaptureError` instead of falling back to Python with a warning.
        dynamic: `True` makes sizes symbolic at once and `False` never; by default a size becomes
            symbolic once it has changed.
        mode: One of `torch.compile`'s modes. `"max-autotune"` times the ways to take each
            large step, and caches the quickest.
        backend: `"native"`; `"eager"`, which replays PyTorch's operators; or `"reference"`, the
            C interpreter. The last two help to tell which stage is at fault. Any other back end
            of `torch.compile` is run by `torch.compile`.
        freeze: A promise that the parameters and buffers which `fn` only reads no longer change,
            so that they are folded and packed once.
        disable: Run `fn` as it is.
        torch_compile_keywords: The other keywords of `torch.compile` are accepted and ignored.
    """
    if unknown := set(torch_compile_keywords) - _private.TORCH_COMPILE_KEYWORDS:
        raise TypeError(f"compile() got an unexpected keyword argument {min(unknown)!r}")
    backend = "native" if backend is None else backend
    if isinstance(backend, str) and backend not in _BACKENDS:
        if not _private.is_dynamo_backend(backend):
            raise ValueError(
                f"unknown backend {backend!r}; choose 'native', 'eager' or 'reference'"
            )
    elif not isinstance(backend, str) and not callable(backend):
        raise ValueError(f"unknown backend {backend!r}; give a name or a function")
    if not isinstance(backend, str) or backend not in _BACKENDS:
        settings = torch_compile_keywords
        settings.update(fullgraph=fullgraph, dynamic=dynamic, mode=mode)
        return torch.compile(fn, backend=backend, disable=disable, **settings)
    if mode is not None and mode not in _MODES:
        raise ValueError(f"unknown mode {mode!r}; choose one of {', '.join(map(repr, _MODES))}")
    tunes = mode is not None and mode.startswith("max-autotune")
    options = Options(
        fullgraph,
        dynamic,
        _BACKENDS[backend],
        disable,
        freeze=bool(freeze),
        tunes=tunes,
        uses_graphs=mode in ("reduce-overhead", "max-autotune") or backend == "cudagraphs",
    )

    def decorate(target: Any) -> Any:
        if not callable(target):
            raise TypeError(
                f"compile() needs a function or an nn.Module, not {type(target).__name__}"
            )
        if isinstance(target, type):
            return _compile_class(target, options)
        if isinstance(target, CompiledModule):
            target = target._orig_mod
        function = compile_with(target, options)
        return CompiledModule(function) if isinstance(target, nn.Module) else function

    return decorate if fn is None else decorate(fn)


# Inside a recording, what is compiled would be followed anyway.
_allowed.replace(compile, lambda fn=None, **_: fn or (lambda later: later))


@dataclass(frozen=True)
class Stats:
    calls: int
    recordings: int
    eager_calls: int
    """Calls whose outermost function fell back to Python."""
    regions: int
    """Modules and functions that run as programs inside such calls, or inside calls into Python."""
    compiler_runs: int
    kernels: int
    host_ops: list[str]
    """The sorted names of the operators that are left to PyTorch."""


def function_of(compiled: Any) -> _core.Function:
    """The C callable behind anything that `compile` returns, bound or not."""
    function = (
        compiled._compiled
        if isinstance(compiled, CompiledModule)
        else getattr(compiled, "__func__", compiled)
    )
    if not isinstance(function, _core.Function):
        raise TypeError(f"expected the result of rushlight.compile, not {type(compiled).__name__}")
    return function


def _regions(capture: Capture) -> Iterator[Capture]:
    for segment in capture.every_segment():
        for region in segment.regions:
            yield region.capture
            yield from _regions(region.capture)


def stats(compiled: Any) -> Stats:
    """Counts for one function. Those of compiling include its regions and backward passes."""
    function = function_of(compiled)
    capture: Capture = function._capture
    with _session.recording_lock:
        regions = list(_regions(capture))
        segments = [segment for owner in (capture, *regions) for segment in owner.every_segment()]
        captures = [part for owner in segments for part in (owner, *owner.parts)]
        calls = {each.point.call for each in segments if each.point and each.point.call}
        variants = [variant for part in captures for variant in part.variants]
        return Stats(
            calls=function._calls,
            recordings=sum(segment.recordings for segment in capture.every_segment()),
            eager_calls=capture.eager_calls,
            regions=sum(bool(region.variants) for region in regions),
            compiler_runs=sum(part.compiler_runs for part in captures)
            + sum(variant.hot_compiler_runs for variant in variants),
            kernels=len({body for variant in variants for body in variant.kernels()}),
            host_ops=sorted(calls.union(*(variant.host_operators() for variant in variants))),
        )
