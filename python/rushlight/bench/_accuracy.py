"""Whether an engine gives eager's results on one workload."""

from __future__ import annotations

import dataclasses
import random
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from rushlight._torch._private import DispatchMode, tree_map
from rushlight.bench._engines import Instance, build, engine_named
from rushlight.bench._inputs import randomized
from rushlight.bench._settings import Result, Settings
from rushlight.bench._workloads import Workload

_FEWEST_CALLS = 8
# Further than this from eager, relative to its size, a float64 run has solved another problem.
_FURTHEST_REFERENCE = 0.25

Leaves = dict[str, Any]  # by place


def _defines_equality(cls: type) -> bool:
    return any("__eq__" in vars(base) for base in cls.__mro__[:-1])


def _leaves(value: Any, place: str) -> Iterator[tuple[str, Any]]:
    """Tensors are copied, since the next call may write to them."""
    if isinstance(value, torch.Tensor):
        yield place, value.detach().to_dense().to("cpu", copy=True)
    elif hasattr(value, "__array__"):
        yield place, torch.tensor(value)
    elif isinstance(value, (Mapping, list, tuple)):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(item, f"{place}[{key!r}]")
    elif isinstance(value, float):
        yield place, torch.tensor(value, dtype=torch.float64)
    elif dataclasses.is_dataclass(value) or not _defines_equality(type(value)):
        yield place, type(value).__name__
        for key, item in getattr(value, "__dict__", {}).items():
            if isinstance(item, (torch.Tensor, list, tuple, dict, int, float)):
                yield from _leaves(item, f"{place}.{key}")
    else:
        yield place, value


def _observe(instance: Instance) -> Leaves:
    fn, calls = instance
    seen: Leaves = {}
    for number in range(max(len(calls), _FEWEST_CALLS)):
        args = calls[number % len(calls)]
        seen.update(_leaves(fn(*args), f"call {number}: result"))
    # A function may do its work in place.
    tensors = ((k, x) for k, x in _leaves(calls, "calls") if isinstance(x, torch.Tensor))
    seen.update((f"afterwards: {place}", tensor) for place, tensor in tensors)
    return seen


def _is_inexact(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and (value.is_floating_point() or value.is_complex())


def _widened(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)


def _difference(got: Any, want: Any, tolerance: float) -> str | None:
    if not (isinstance(got, torch.Tensor) and isinstance(want, torch.Tensor)):
        return None if type(got) is type(want) and got == want else f"is {got!r}, not {want!r}"
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"is {got.dtype} {list(got.shape)}, not {want.dtype} {list(want.shape)}"
    if not _is_inexact(want):
        return None if got.equal(want) else f"differs in {int((got != want).sum())} elements"
    tolerance = max(tolerance, torch.finfo(want.dtype).eps)
    got, want = _widened(got), _widened(want)
    if torch.allclose(got, want, rtol=tolerance, atol=tolerance, equal_nan=True):
        return None
    return f"is off by up to {float((got - want).abs().max()):.3g}"


def _differences(got: Leaves, want: Leaves, tolerance: float) -> dict[str, str]:
    found = {
        place: _difference(got[place], value, tolerance) if place in got else "is missing"
        for place, value in want.items()
    }
    found.update({place: "should not be there" for place in got if place not in want})
    return {place: difference for place, difference in found.items() if difference}


class _DrawingAs(DispatchMode):
    """A seed gives other values in float64, so this draws in the dtype under test, and widens."""

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype = dtype

    def _narrowed(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor) and value.dtype is torch.float64:
            return value.to(self.dtype)
        return self.dtype if value is torch.float64 else value

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        first = args[0] if args and isinstance(args[0], torch.Tensor) else None
        dtype = kwargs.get("dtype") or (None if first is None else first.dtype)
        if torch.Tag.nondeterministic_seeded not in op.tags or dtype is not torch.float64:
            return op(*args, **kwargs)
        narrow_args = tree_map(self._narrowed, args)
        drawn = op(*narrow_args, **tree_map(self._narrowed, kwargs))
        if first is not None and drawn is narrow_args[0]:
            return first.copy_(drawn)
        return tree_map(lambda x: x.double() if _is_inexact(x) else x, drawn)


class _WatchingGenerators(TorchFunctionMode):
    used = False

    def __torch_function__(self, fn: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.used |= bool(kwargs and kwargs.get("generator"))
        return fn(*args, **(kwargs or {}))


def _global_streams() -> list[Any]:
    numpy = sys.modules.get("numpy")
    states = [torch.get_rng_state()]
    states += torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
    return [
        [state.tolist() for state in states],
        random.getstate(),
        numpy and [numpy.asarray(part).tolist() for part in numpy.random.get_state()],
    ]


def _float64_run(workload: Workload, settings: Settings) -> Leaves:
    """Empty unless the workload takes a dtype and draws nothing."""
    if not workload.takes("dtype"):
        return {}
    with _DrawingAs(workload.arguments(settings)["dtype"] or torch.float32):
        fn, calls = build(workload, dataclasses.replace(settings, amp=False), dtype=torch.float64)
        calls = randomized(calls, 0)[0] if settings.randomize_input else calls
    before = _global_streams()
    with _WatchingGenerators() as watcher:
        seen = _observe(Instance(fn, calls))
    return {} if watcher.used or before != _global_streams() else seen


def _as_accurate_as_eager(got: Any, want: Any, exact: Any) -> bool:
    if not all(map(_is_inexact, (got, want, exact))):
        return False
    if got.dtype != want.dtype or not got.shape == want.shape == exact.shape:
        return False
    ours, eagers = ((_widened(x) - exact).norm() for x in (got, want))
    return bool(ours <= 2 * eagers and eagers <= _FURTHEST_REFERENCE * exact.norm())


def check_accuracy(workload: Workload, settings: Settings, result: Result) -> None:
    def run(engine: str) -> Leaves:
        fn, calls = build(workload, settings)
        if settings.randomize_input:
            calls, result.replaced = randomized(calls, 0)
        return _observe(Instance(engine_named(engine, settings)(fn), calls))

    narrow = settings.amp or settings.dtype == "bfloat16"
    tolerance = 1e-2 if narrow else 1e-3 if settings.training else 1e-4
    want = run("eager")
    result.status, faults = "eager_two_runs_differ", _differences(run("eager"), want, 0)
    if not faults:
        result.status = "fail_to_run"
        got = run(settings.backend)
        faults = _differences(got, want, tolerance)
        exact = _float64_run(workload, settings) if faults else {}
        remaining = {
            place: fault
            for place, fault in faults.items()
            if not _as_accurate_as_eager(got.get(place), want.get(place), exact.get(place))
        }
        result.note = "within twice eager's error against float64" if faults else ""
        result.status, faults = "fail_accuracy" if remaining else "pass", remaining
    if faults:
        result.note = " ".join(next(iter(faults.items())))
