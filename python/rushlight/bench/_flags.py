"""The flags of `rushlight bench`, which follow those of PyTorch's benchmarks/dynamo."""

from __future__ import annotations

import argparse
import re
from pathlib import Path

import torch

from rushlight.bench._engines import TUNABLE, check_engine, is_custom
from rushlight.bench._settings import Settings, UsageError

_TIMING_FLAGS = ("repeat", "iterations_per_run", "baseline", "plot")
_NOT_FOR_JOBS = (
    "repeat iterations_per_run plot inference training amp pretrained randomize_input freezing"
)
_JOB_SECONDS = 6


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number of at least 1, not {text!r}")
    return int(text)


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text, re.IGNORECASE)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is no regular expression: {error}") from None


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        nargs="*",
        type=Path,
        metavar="FILE",
        help="files or folders of bench_* functions that return (fn, calls); default: the suite",
    )
    switch = "store_true"
    add = parser.add_mutually_exclusive_group().add_argument
    add("--performance", action=switch, help="measure the speed-up (the default)")
    add("--accuracy", action=switch, help="compare the results with eager's")
    add("--jobs", action=switch, help="race whole job_* functions, with their warm-up counted")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--inference", action=switch, help="gradients off; modules in eval mode")
    add("--training", action=switch, help="gradients on; a module gets a backward and an SGD step")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--float32", dest="dtype", action="store_const", const="float32", help="pass this dtype")
    add("--bfloat16", dest="dtype", action="store_const", const="bfloat16", help="pass this dtype")
    add("--amp", action=switch, help="run under torch.autocast")

    add = parser.add_argument
    add("--pretrained", action=switch, help="download and run published models, not the suite")
    add("--only", metavar="NAME", help="just the workload of this name")
    add("-k", "--filter", type=_pattern, action="append", metavar="REGEX", help="those that match")
    add("-x", "--exclude", type=_pattern, action="append", metavar="REGEX", help="leave these out")
    add("-d", "--device", "--devices", default="cpu", help="cpu (the default) or cuda")
    add("-n", "--repeat", type=_count, metavar="N", help="timed runs of each engine (30)")
    add("-t", "--threads", type=_count, metavar="N", help="default: PyTorch's")
    add("--iterations-per-run", type=_count, metavar="N", help="passes in a run (20 ms of them)")
    add("--randomize-input", action=switch, help="fresh values in floating inputs for each run")
    add("--batch-size", type=_count, metavar="N", help="pass this batch_size")
    add(
        "--backend",
        default="rushlight",
        metavar="ENGINE",
        help="rushlight (the default), inductor, eager, onnxruntime, dynamo-rushlight, another "
        "back end of torch.compile, or FILE.py:FUNCTION",
    )
    add("--baseline", help="the engine to compare with (eager), or an earlier --output")
    add("--freezing", action=switch, help="promise the engines that weights do not change")
    add("--autotune", action=switch, help="compile with mode=max-autotune")
    add("--dynamic-shapes", action=switch, help="compile with dynamic=True")
    add("--cold-start-latency", action=switch, help="start each workload with empty caches")
    add("--seconds", type=_count, metavar="N", help=f"that eager spends on a job ({_JOB_SECONDS})")
    add("--timeout", type=_count, default=1200, metavar="SECONDS", help="for a workload (1200)")
    add("--output", type=Path, metavar="CSV", help="write the results here")
    add("--plot", type=Path, metavar="IMAGE", help="write a chart: .png, .svg or .pdf")


def earlier_output(flags: argparse.Namespace) -> Path | None:
    name = flags.baseline or ""
    is_file = name.endswith(".csv") or ("/" in name and not is_custom(name))
    return Path(name) if is_file else None


def settings_from(flags: argparse.Namespace) -> Settings:
    """Refuses each flag that would have no effect."""
    for name in _TIMING_FLAGS if flags.accuracy else ():
        if getattr(flags, name) not in (None, "eager"):
            raise UsageError(f"--{name.replace('_', '-')} is for --performance, not --accuracy")
    for name in _NOT_FOR_JOBS.split() if flags.jobs else ():
        if getattr(flags, name):
            raise UsageError(f"--{name.replace('_', '-')} is not for --jobs")
    if flags.seconds and not flags.jobs:
        raise UsageError("--seconds is for --jobs")
    if not re.fullmatch(r"cpu|cuda(:\d+)?", flags.device):
        raise UsageError(f"-d takes cpu or cuda, not {flags.device!r}")
    if flags.device != "cpu" and not torch.cuda.is_available():
        raise UsageError(f"-d {flags.device}: PyTorch finds no CUDA device")
    baseline = "eager" if earlier_output(flags) else flags.baseline or "eager"
    engines = (flags.backend, baseline)
    for engine in engines:
        check_engine(engine)
    for name in ("freezing", "autotune"):
        if getattr(flags, name) and not any(engine in TUNABLE for engine in engines):
            raise UsageError(f"--{name} is for {' and '.join(TUNABLE)}")
    if flags.pretrained and flags.files:
        raise UsageError("--pretrained names workloads of its own, so it takes no file")
    if flags.dynamic_shapes and all(name == "eager" or is_custom(name) for name in engines):
        raise UsageError(f"{flags.backend} cannot take --dynamic-shapes")
    same = "accuracy backend device dtype batch_size amp freezing autotune"
    return Settings(
        **{name: getattr(flags, name) for name in same.split()},
        baseline=baseline,
        dynamic_shapes=flags.dynamic_shapes,
        randomize_input=flags.randomize_input,
        repeat=flags.repeat or Settings.repeat,
        iterations_per_run=flags.iterations_per_run,
        threads=flags.threads,
        job_seconds=(flags.seconds or _JOB_SECONDS) if flags.jobs else None,
    )
