"""Finding the `bench_*` functions in files, and what each of them can be asked for."""

from __future__ import annotations

import importlib.util
import inspect
import sys
import traceback
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch

from rushlight.bench._settings import Settings, UsageError, one_line

PREFIX, JOB_PREFIX = "bench_", "job_"
_SUITE = Path(__file__).with_name("suite")
PRETRAINED = _SUITE / "pretrained.py"
JOBS = _SUITE / "jobs.py"
_TRAINABLE = ("huggingface", "models", "training")


class Workload(NamedTuple):
    name: str
    path: Path
    build: Callable[..., Any]

    def takes(self, parameter: str) -> bool:
        return parameter in inspect.signature(self.build).parameters

    def arguments(self, settings: Settings) -> dict[str, Any]:
        """For `build`: the flags, and else the function's own defaults."""
        flags = {
            "device": (settings.device if settings.device != "cpu" else None, "-d"),
            "dtype": (settings.dtype and getattr(torch, settings.dtype), f"--{settings.dtype}"),
            "batch_size": (settings.batch_size, "--batch-size"),
        }
        for name, (value, flag) in flags.items():
            if value is not None and not self.takes(name):
                raise UsageError(f"{self.name} cannot take {flag}: it has no {name} parameter")
        chosen: dict[str, Any] = {}
        parameters = list(inspect.signature(self.build).parameters.items())
        for name, parameter in parameters[bool(settings.job_seconds) :]:  # a job gets its engine
            if name == "device":
                chosen[name] = settings.device
            elif name in flags and flags[name][0] is not None:
                chosen[name] = flags[name][0]
            elif parameter.default is not parameter.empty:
                chosen[name] = parameter.default
            elif name == "dtype":
                chosen[name] = torch.float32
            elif name == "batch_size":
                raise UsageError(f"{self.name} needs --batch-size")
            elif parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                raise UsageError(f"{self.name} needs an argument {name!r}, which no flag gives")
        return chosen

    def batch_size(self, settings: Settings) -> int:
        size = self.arguments(settings).get("batch_size")
        return size if isinstance(size, int) else 0


def load(path: Path) -> types.ModuleType:
    """Runs a file as a module that may import its neighbours."""
    try:
        source = path.read_bytes()
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    module = types.ModuleType(f"_rushlight_bench_{path.stem}".replace(".", "_"))
    module.__file__ = str(path.resolve())
    sys.modules[module.__name__] = module
    sys.path.append(str(path.resolve().parent))
    try:
        exec(compile(source, module.__file__, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f":{frame.lineno}" for frame in frames if frame.filename == module.__file__]
        raise UsageError(f"cannot load {path}{''.join(lines[-1:])}: {one_line(error)}") from None
    return module


def prefix_for(settings: Settings) -> str:
    return JOB_PREFIX if settings.job_seconds else PREFIX


def workloads_in(path: Path, prefix: str = PREFIX) -> list[Workload]:
    return [
        Workload(f"{path.stem}.{name.removeprefix(prefix)}", path, value)
        for name, value in vars(load(path)).items()
        if name.startswith(prefix) and callable(value)
    ]


def find(paths: list[Path], prefix: str = PREFIX) -> list[Workload]:
    """In files, and in the files of folders."""
    workloads: dict[str, Workload] = {}
    for path in paths:
        files = sorted(path.glob("*.py")) if path.is_dir() else [path]
        found = [workload for file in files for workload in workloads_in(file, prefix)]
        if not found:
            raise UsageError(f"{path} has no function named {prefix}*")
        for workload in found:
            other = workloads.setdefault(workload.name, workload)
            if not other.path.samefile(workload.path):
                raise UsageError(f"{other.path} and {workload.path} both hold {workload.name}")
    return list(workloads.values())


def built_in(training: bool | None) -> list[Path]:
    """The files of the suite that suit a mode; with no mode, all of them."""
    files = [file for file in sorted(_SUITE.glob("*.py")) if not file.name.startswith("_")]
    files = [file for file in files if file not in (PRETRAINED, JOBS)]
    if not importlib.util.find_spec("transformers"):
        files = [file for file in files if file.stem != "huggingface"]
    if training:
        return [file for file in files if file.stem in _TRAINABLE]
    return [file for file in files if training is None or file.stem != "training"]
