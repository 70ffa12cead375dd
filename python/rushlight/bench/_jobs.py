"""Races a whole job from its first step on, as its user would see it."""

from __future__ import annotations

import random
import sys
import time
from collections.abc import Callable
from typing import Any

import torch

from rushlight.bench._engines import engine_named, reseed
from rushlight.bench._settings import Result, Settings, UsageError
from rushlight.bench._workloads import Workload

_TURNS = 12
_REHEARSAL_SECONDS = 0.1


def _streams() -> list[tuple[Callable[[Any], Any], Any]]:
    """Each generator's state, with the function that sets it."""
    found: list[tuple[Callable[[Any], Any], Any]] = [
        (torch.set_rng_state, torch.get_rng_state()),
        (random.setstate, random.getstate()),
    ]
    if numpy := sys.modules.get("numpy"):
        found.append((numpy.random.set_state, numpy.random.get_state()))
    return found


class _Side:
    """One engine's copy of a job, with random streams of its own, so that all do equal work."""

    def __init__(self, job: Workload, settings: Settings, engine: str) -> None:
        reseed()
        self.step = job.build(engine_named(engine, settings), **job.arguments(settings))
        if not callable(self.step):
            raise UsageError(f"it must return its step, not a {type(self.step).__name__}")
        self.streams = _streams()

    def seconds_for(self, steps: int) -> float:
        for restore, state in self.streams:
            restore(state)
        start = time.perf_counter()
        for _ in range(steps):
            self.step()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        seconds = time.perf_counter() - start
        self.streams = _streams()
        return seconds


def _steps_in_a_turn(job: Workload, settings: Settings, seconds: float) -> int:
    """Libraries set themselves up meanwhile, which is neither engine's cost."""
    rehearsal, steps = _Side(job, settings, "eager"), 1
    rehearsal.seconds_for(1)
    while (taken := rehearsal.seconds_for(steps)) < _REHEARSAL_SECONDS:
        steps *= 2
    return max(round(seconds / _TURNS / taken * steps), 1)


def race_job(job: Workload, settings: Settings, result: Result) -> None:
    assert settings.job_seconds
    steps = _steps_in_a_turn(job, settings, settings.job_seconds)
    sides = [_Side(job, settings, engine) for engine in (settings.baseline, settings.backend)]
    turns = [[side.seconds_for(count) for side in sides] for count in (1, *[steps] * _TURNS)]
    baseline, subject = zip(*turns, strict=True)
    late = _TURNS // 3
    result.status = "pass"
    result.baseline_seconds, result.seconds = sum(baseline), sum(subject)
    result.speedup = sum(baseline) / sum(subject)
    result.settled_speedup = sum(baseline[-late:]) / sum(subject[-late:])
    result.compile_seconds = max(subject[0] - baseline[0], 0)
