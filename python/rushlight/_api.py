"""`compile`, `stats` and `reset`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from torch import nn

from rushlight import _core, _private, _session
from rushlight._capture import Capture, Options, every_capture, is_set
from rushlight._module import CompiledModule
from rushlight._startup import start
from rushlight._verify import VerifyingCapture

_BACKENDS = {
    "native": "native",
    "inductor": "native",
    "rushlight": "native",
    "eager": "eager",
    "reference": "reference",
}
_MODES = ("default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")


def compile_with(fn: Callable[..., Any], options: Options) -> _core.Function:
    verifies = is_set("RUSHLIGHT_VERIFY")
    capture = (VerifyingCapture if verifies else Capture)(options, start)
    function = _core.Function(fn, capture, [] if verifies else capture.variants)
    if not isinstance(fn, nn.Module):
        functools.update_wrapper(function, fn, updated=())
    return function


def compile(
    fn: Any = None,
    *,
    fullgraph: bool = False,
    dynamic: bool | None = None,
    mode: str | None = None,
    backend: str = "native",
    freeze: bool = False,
    disable: bool = False,
    **torch_compile_keywords: Any,
) -> Any:
    """Compile a function, a method or an `nn.Module`; without one, return a decorator.

    Args:
        fullgraph: Raise `CaptureError` instead of falling back to Python with a warning.
        dynamic: `True` makes sizes symbolic at once and `False` never; by default a size becomes
            symbolic once it has changed.
        mode: One of `torch.compile`'s modes. `"max-autotune"` times the ways to take each
            large step, and caches the quickest.
        backend: `"native"`; `"eager"`, which replays PyTorch's operators; or `"reference"`, the
            C interpreter. The last two help to tell which stage is at fault.
        freeze: A promise that the parameters and buffers which `fn` only reads no longer change,
            so that they are folded and packed once.
        disable: Run `fn` as it is.
        torch_compile_keywords: The other keywords of `torch.compile` are accepted and ignored.
    """
    if unknown := set(torch_compile_keywords) - _private.TORCH_COMPILE_KEYWORDS:
        raise TypeError(f"compile() got an unexpected keyword argument {min(unknown)!r}")
    if not isinstance(backend, str) or backend not in _BACKENDS:
        raise ValueError(f"unknown backend {backend!r}; choose 'native', 'eager' or 'reference'")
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
        uses_graphs=mode in ("reduce-overhead", "max-autotune"),
    )

    def decorate(target: Any) -> Any:
        if not callable(target):
            raise TypeError(
                f"compile() needs a function or an nn.Module, not {type(target).__name__}"
            )
        if isinstance(target, CompiledModule):
            target = target._orig_mod
        function = compile_with(target, options)
        return CompiledModule(function) if isinstance(target, nn.Module) else function

    return decorate if fn is None else decorate(fn)


@dataclass(frozen=True)
class Stats:
    calls: int
    recordings: int
    eager_calls: int
    """Calls whose outermost function fell back to Python."""
    regions: int
    """Modules that run as programs inside such calls."""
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
    for _, function in capture.regions.functions.items():
        yield function._capture
        yield from _regions(function._capture)


def stats(compiled: Any) -> Stats:
    """Counts for one function. Those of compiling include its regions and backward passes."""
    function = function_of(compiled)
    capture: Capture = function._capture
    with _session.recording_lock:
        regions = list(_regions(capture))
        captures = [part for owner in (capture, *regions) for part in (owner, *owner.parts)]
        variants = [variant for part in captures for variant in part.variants]
        return Stats(
            calls=function._calls,
            recordings=capture.recordings,
            eager_calls=capture.eager_calls,
            regions=sum(bool(region.variants) for region in regions),
            compiler_runs=sum(part.compiler_runs for part in captures),
            kernels=len({body for variant in variants for body in variant.kernels()}),
            host_ops=sorted({name for variant in variants for name in variant.host_operators()}),
        )


def reset() -> None:
    """Forget every recording. Compiled kernels stay in the cache."""
    with _session.recording_lock:
        for capture, _ in every_capture.items():
            capture.forget()
