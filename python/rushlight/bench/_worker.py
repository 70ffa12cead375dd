"""Measures one workload in a process of its own, so that a crash or a hang costs one row."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import signal
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import torch

from rushlight import FallbackWarning
from rushlight.bench._accuracy import check_accuracy
from rushlight.bench._jobs import race_job
from rushlight.bench._performance import measure_speed
from rushlight.bench._settings import Result, Settings, UsageError, one_line
from rushlight.bench._workloads import Workload, prefix_for, workloads_in


def _wait(command: list[str], environment: dict[str, str], log: Path, timeout: float) -> int | None:
    """The exit status, or None after a time-out. The child's own children end with it."""
    with log.open("wb") as output:
        child = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=environment,
            start_new_session=True,
        )
    try:
        return child.wait(timeout)
    except subprocess.TimeoutExpired:
        return None
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()


def run_apart(workload: Workload, settings: Settings, timeout: float, cold: bool) -> Result:
    with tempfile.TemporaryDirectory(prefix="rushlight-bench-") as folder:
        answer, log = Path(folder, "result.json"), Path(folder, "output")
        environment = dict(os.environ)
        if cold:
            environment["RUSHLIGHT_CACHE_DIR"] = f"{folder}/rushlight"
            environment["TORCHINDUCTOR_CACHE_DIR"] = f"{folder}/inductor"
        if settings.freezing:
            environment["TORCHINDUCTOR_FREEZING"] = "1"
        request = [str(workload.path), workload.name, json.dumps(dataclasses.asdict(settings))]
        command = [sys.executable, "-P", "-m", __name__, *request, str(answer)]
        status = _wait(command, environment, log, timeout)
        if status == 0 and answer.exists():
            return Result(**json.loads(answer.read_text()))
        last_lines = log.read_text(errors="replace").strip().splitlines()[-1:]
    if status is None:
        note = f"timed out after {timeout:g} s"
    elif status < 0:
        note = f"crashed: {signal.strsignal(-status)}"
    else:
        note = ": ".join([f"exited with status {status}", *last_lines])
    return Result(workload.name, workload.batch_size(settings), note=note)


def run_here(workload: Workload, settings: Settings) -> Result:
    result = Result(workload.name, workload.batch_size(settings))
    timed = race_job if settings.job_seconds else measure_speed
    measure = check_accuracy if settings.accuracy else timed
    with warnings.catch_warnings(record=True) as caught, torch.set_grad_enabled(settings.training):
        warnings.simplefilter("always", FallbackWarning)
        try:
            measure(workload, settings, result)
        except Exception as error:
            result.note = str(error) if isinstance(error, UsageError) else one_line(error)
            if not settings.training and "does not require grad" in result.note:
                result.note = "it computes gradients, so it needs --training"
    fallbacks = [str(w.message) for w in caught if issubclass(w.category, FallbackWarning)]
    result.note = result.note or "".join(fallbacks[:1])
    return result


def _serve(path: str, name: str, request: str, answer: str) -> None:
    settings = Settings(**json.loads(request))
    if settings.threads:
        torch.set_num_threads(settings.threads)
    workload = next(w for w in workloads_in(Path(path), prefix_for(settings)) if w.name == name)
    Path(answer).write_text(json.dumps(dataclasses.asdict(run_here(workload, settings))))


if __name__ == "__main__":
    _serve(*sys.argv[1:])
