"""The speed, compile time and memory of one workload."""

from __future__ import annotations

import itertools
import math
import time
from typing import NamedTuple

import torch
from torch import nn

from rushlight.bench import _memory
from rushlight.bench._engines import Instance, build, engine_named, is_custom
from rushlight.bench._inputs import randomized
from rushlight.bench._settings import Result, Settings
from rushlight.bench._timing import speedup_experiment, time_passes
from rushlight.bench._workloads import Workload

_FIRST_CALLS = 64
_FEWEST_PASSES = 3
_SETTLING_SECONDS = 0.3


class Warmed(NamedTuple):
    instance: Instance
    first_calls: int
    first_seconds: float
    peak_bytes: int


def _warm_up(workload: Workload, settings: Settings, engine_name: str) -> Warmed:
    engine = engine_named(engine_name, settings)
    # What an engine imports and probes once in a process is not this workload's cost.
    if not is_custom(engine_name):
        engine(nn.Tanhshrink().eval())(torch.ones(33, device=settings.device))
    before = _memory.in_use(settings.device)
    original, calls = build(workload, settings)
    inputs = randomized(calls, 0)[0] if settings.randomize_input else calls
    start = time.perf_counter()
    fn = engine(original)
    quickest = math.inf
    for passes in itertools.count(1):
        quickest = min(quickest, time_passes(fn, inputs, 1))
        slow = quickest * _FIRST_CALLS > _SETTLING_SECONDS
        if passes >= _FEWEST_PASSES and (slow or passes * len(calls) >= _FIRST_CALLS):
            break
    first_seconds = time.perf_counter() - start
    # Rare branches get their turn to be recorded.
    while time.perf_counter() - start - first_seconds < _SETTLING_SECONDS:
        time_passes(fn, inputs, 1)
    del inputs
    peak = _memory.peak_during(lambda: time_passes(fn, calls, 1), settings.device)
    return Warmed(Instance(fn, calls), passes * len(calls), first_seconds, max(peak - before, 0))


def measure_speed(workload: Workload, settings: Settings, result: Result) -> None:
    _memory.keep_freed_memory()
    # PyTorch's own first-use buffers would otherwise count against whichever engine came first.
    time_passes(*build(workload, settings), 1)
    baseline = _warm_up(workload, settings, settings.baseline)
    subject = _warm_up(workload, settings, settings.backend)
    found = speedup_experiment(
        baseline.instance.fn,
        subject.instance.fn,
        baseline.instance.calls,
        subject_calls=subject.instance.calls,
        repeat=settings.repeat,
        iterations_per_run=settings.iterations_per_run,
        randomize_input=settings.randomize_input,
    )
    result.status = "pass"
    result.speedup, (result.speedup_low, result.speedup_high) = found.speedup, found.interval
    result.seconds, result.baseline_seconds = found.subject.p50, found.baseline.p50
    result.compile_seconds = max(subject.first_seconds - subject.first_calls * result.seconds, 0)
    result.peak_bytes, result.baseline_peak_bytes = subject.peak_bytes, baseline.peak_bytes
    result.replaced = found.subject.replaced
