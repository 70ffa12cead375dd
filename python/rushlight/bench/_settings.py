"""What the command tells the process that measures one workload, and what that answers."""

from __future__ import annotations

from dataclasses import dataclass


class UsageError(Exception):
    """A fault in the user's files or flags, which one line explains."""


@dataclass(frozen=True)
class Settings:
    accuracy: bool = False
    training: bool = False
    backend: str = "rushlight"
    baseline: str = "eager"
    device: str = "cpu"
    dtype: str | None = None
    batch_size: int | None = None
    amp: bool = False
    freezing: bool = False
    autotune: bool = False
    dynamic_shapes: bool = False
    randomize_input: bool = False
    repeat: int = 30
    iterations_per_run: int | None = None
    threads: int | None = None
    job_seconds: float | None = None  # which eager is to spend, if whole jobs are raced


@dataclass
class Result:
    """A workload that failed to run keeps these defaults."""

    name: str
    batch_size: int = 0
    status: str = "fail_to_run"
    note: str = ""
    speedup: float = 0.0
    speedup_low: float = 0.0
    speedup_high: float = 0.0
    settled_speedup: float = 0.0  # of a whole job
    seconds: float = 0.0
    baseline_seconds: float = 0.0
    compile_seconds: float = 0.0
    peak_bytes: int = 0
    baseline_peak_bytes: int = 0
    replaced: int = 0


def one_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}".removesuffix(": ")
