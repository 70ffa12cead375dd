"""The engines that can be measured, and a fresh copy of a workload under one of them."""

from __future__ import annotations

import difflib
import functools
import random
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

import rushlight
from rushlight._torch._private import tree_flatten
from rushlight.bench._onnx import check_onnx, onnx_engine
from rushlight.bench._settings import Settings, UsageError
from rushlight.bench._timing import Calls
from rushlight.bench._workloads import Workload, load

Engine = Callable[[Any], Any]

TUNABLE = ("rushlight", "inductor")
_BEHIND_DYNAMO = "dynamo-rushlight"
_OWN_NAMES = ("eager", "rushlight", "inductor", "onnxruntime", _BEHIND_DYNAMO)


def is_custom(name: str) -> bool:
    return ".py:" in name


def _custom_engine(name: str) -> Engine:
    file, _, attribute = name.rpartition(":")
    engine: Engine | None = getattr(load(Path(file)), attribute, None)
    if not callable(engine):
        raise UsageError(f"{file} has no function {attribute!r}")
    return engine


def check_engine(name: str) -> None:
    if is_custom(name):
        _custom_engine(name)
    elif name == "onnxruntime":
        check_onnx()
    elif name not in _OWN_NAMES and name not in torch.compiler.list_backends(exclude_tags=()):
        close = difflib.get_close_matches(name, _OWN_NAMES, 1)
        raise UsageError(
            f"unknown engine {name!r}; did you mean {close[0]}?"
            if close
            else f"unknown engine {name!r}; choose {', '.join(_OWN_NAMES)}, "
            "another back end of torch.compile, or FILE.py:FUNCTION"
        )


def engine_named(name: str, settings: Settings) -> Engine:
    dynamic = settings.dynamic_shapes or None
    if name == "eager":
        return lambda fn: fn
    if name == "rushlight":
        mode = "max-autotune" if settings.autotune else None
        return functools.partial(
            rushlight.compile, dynamic=dynamic, mode=mode, freeze=settings.freezing
        )
    if name == "onnxruntime":
        return onnx_engine
    if is_custom(name):
        return _custom_engine(name)
    if name == _BEHIND_DYNAMO:
        from rushlight.backend import compile_graph

        return lambda fn: torch.compile(fn, backend=compile_graph, dynamic=dynamic)
    # Inductor draws from a stream of its own unless it is told to follow eager.
    options: Any = {"fallback_random": settings.accuracy, "max_autotune": settings.autotune}
    options = options if name == "inductor" else None
    return lambda fn: torch.compile(fn, backend=name, dynamic=dynamic, options=options)


def reseed() -> None:
    torch.manual_seed(0)
    random.seed(0)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(0)


def _with_autocast(fn: Callable[..., Any], device: str) -> Callable[..., Any]:
    device_type = torch.device(device).type

    def mixed_precision(*args: Any) -> Any:
        with torch.autocast(device_type):
            return fn(*args)

    return mixed_precision


def _training_step(model: nn.Module, forward: Callable[..., Any]) -> Callable[..., Any]:
    """Returns the gradients too, since a small step would hide a wrong one."""
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if not parameters:
        raise UsageError("--training needs a module with parameters")
    optimizer = torch.optim.SGD(parameters, lr=1e-3)

    def training_step(*args: Any) -> Any:
        optimizer.zero_grad()
        output = forward(*args)
        leaves = [output] if isinstance(output, torch.Tensor) else tree_flatten(output)[0]
        terms = [x for x in leaves if isinstance(x, torch.Tensor) and x.requires_grad]
        loss = torch.stack([term.square().mean() for term in terms]).sum()
        loss.backward()
        optimizer.step()
        return loss.detach(), [parameter.grad for parameter in parameters]

    return training_step


class Instance(NamedTuple):
    fn: Callable[..., Any]
    calls: Calls


def build(workload: Workload, settings: Settings, **overrides: Any) -> Instance:
    """Every copy starts from the same state, and leaves the global generators in the same one."""
    reseed()
    built = workload.build(**{**workload.arguments(settings), **overrides})
    if not (isinstance(built, tuple) and len(built) == 2 and callable(built[0])):
        raise UsageError(f"it must return (fn, calls), not a {type(built).__name__} like this one")
    fn, calls = built
    if not (isinstance(calls, (list, tuple)) and calls):
        raise UsageError("its calls must be a list of argument tuples, and not an empty one")
    if not all(isinstance(args, (tuple, list)) for args in calls):
        raise UsageError("each of its calls must be a tuple of arguments, such as (x,)")
    run = _with_autocast(fn, settings.device) if settings.amp else fn
    if isinstance(fn, nn.Module):
        fn.train(settings.training)
        run = _training_step(fn, run) if settings.training else run
    reseed()
    return Instance(run, calls)
