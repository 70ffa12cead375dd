"""Timing one engine, or two against each other."""

from __future__ import annotations

import math
import random
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from rushlight.bench._inputs import randomized

Calls = Sequence[Sequence[Any]]

# A run must be long beside the time that an engine takes to win the caches back from the other.
RUN_SECONDS = 0.02
_RESAMPLES = 2000


@dataclass(frozen=True)
class Latency:
    """Seconds per call."""

    samples: list[float]
    replaced: int = 0
    """How many tensors got fresh values before each run."""

    def percentile(self, percent: float) -> float:
        ordered = sorted(self.samples)
        position = (len(ordered) - 1) * percent / 100
        below, above = ordered[math.floor(position)], ordered[math.ceil(position)]
        return below + (above - below) * (position % 1)

    @property
    def p50(self) -> float:
        return self.percentile(50)

    @property
    def p90(self) -> float:
        return self.percentile(90)

    @property
    def p99(self) -> float:
        return self.percentile(99)

    def __repr__(self) -> str:
        times = (f"p{p}={self.percentile(p) * 1e6:.1f} us" for p in (50, 90, 99))
        return f"Latency({', '.join(times)})"


@dataclass(frozen=True)
class Speedup:
    speedup: float
    """The baseline's median time over the subject's."""
    interval: tuple[float, float]
    """Its 95% confidence interval."""
    baseline: Latency
    subject: Latency


def _clock() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def time_passes(fn: Callable[..., Any], calls: Calls, passes: int) -> float:
    """Seconds per call."""
    start = _clock()
    for _ in range(passes):
        for args in calls:
            fn(*args)
    return (_clock() - start) / (passes * len(calls))


def _passes_per_run(fn: Callable[..., Any], calls: Calls) -> int:
    passes = 1
    while (seconds := time_passes(fn, calls, passes) * len(calls)) * passes < RUN_SECONDS / 4:
        passes *= 4
    return math.ceil(RUN_SECONDS / seconds)


def _check(calls: Calls, **counts: int | None) -> None:
    if not calls or not all(isinstance(args, (tuple, list)) for args in calls):
        raise ValueError("calls must be a list of argument tuples, and not an empty one")
    for name, count in counts.items():
        if count is not None and count < 1:
            raise ValueError(f"{name} must be at least 1, not {count}")


def _interval(baseline: list[float], subject: list[float]) -> tuple[float, float]:
    """A bootstrap over pairs of neighbouring runs, which have met the same noise."""
    stream, runs, ratios = random.Random(0), range(len(baseline)), []
    for _ in range(_RESAMPLES):
        chosen = stream.choices(runs, k=len(runs))
        medians = [statistics.median(times[k] for k in chosen) for times in (baseline, subject)]
        ratios.append(medians[0] / medians[1])
    spread = Latency(ratios)
    return spread.percentile(2.5), spread.percentile(97.5)


def speedup_experiment(
    baseline: Callable[..., Any],
    subject: Callable[..., Any],
    calls: Calls,
    *,
    repeat: int = 30,
    iterations_per_run: int | None = None,
    randomize_input: bool = False,
    subject_calls: Calls | None = None,
) -> Speedup:
    """Time two functions in turns, `repeat` runs each, after an untimed pass.

    Args:
        calls: The argument tuples. An iteration is one pass over all of them.
        iterations_per_run: By default, as many as take an engine 20 ms.
        randomize_input: Before each run, give both engines the same fresh values.
        subject_calls: The subject's own copy of `calls`, for functions that change them.
    """
    engines = [(baseline, calls), (subject, calls if subject_calls is None else subject_calls)]
    for _, own in engines:
        _check(own, repeat=repeat, iterations_per_run=iterations_per_run)
    passes = []
    for fn, own in engines:
        inputs = randomized(own, repeat)[0] if randomize_input else own
        time_passes(fn, inputs, 1)
        passes.append(iterations_per_run or _passes_per_run(fn, inputs))
    samples: tuple[list[float], list[float]] = [], []
    replaced = 0
    for run in range(repeat):
        for number in (run % 2, 1 - run % 2):
            fn, inputs = engines[number]
            if randomize_input:
                inputs, replaced = randomized(inputs, run)
            samples[number].append(time_passes(fn, inputs, passes[number]))
    slow, fast = (Latency(times, replaced) for times in samples)
    return Speedup(slow.p50 / fast.p50, _interval(*samples), slow, fast)


def latency_experiment(
    fn: Callable[..., Any], calls: Calls, *, repeat: int = 30, randomize_input: bool = False
) -> Latency:
    """Time each call on its own, in `repeat` passes over `calls` after an untimed one."""
    _check(calls, repeat=repeat)
    samples, replaced = [], 0
    for run in range(repeat + 1):
        inputs, replaced = randomized(calls, run) if randomize_input else (calls, 0)
        for args in inputs:
            start = _clock()
            fn(*args)
            samples.append(_clock() - start)
    return Latency(samples[len(calls) :], replaced)
