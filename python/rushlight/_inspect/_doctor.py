"""`rushlight doctor`: whether this machine and this PyTorch can run native programs."""

from __future__ import annotations

import os
import platform
import shutil
import subprocess
import time
import warnings

import torch

from rushlight import _core
from rushlight._api import compile, stats
from rushlight._core import Quirk
from rushlight._driver._switches import disabled_by
from rushlight._driver._toolchain import cache_problem, compiler_advice
from rushlight._errors import CaptureError, FallbackWarning
from rushlight._record._startup import probe_quirks, start
from rushlight._report._graph import aligned

_VECTOR_BITS = {"avx512": 512, "avx2": 256, "baseline": 128}
_PROBES = {
    Quirk.NO_FMA: "fused multiply-add",
    Quirk.OTHER_DRAWS: "random draws",
    Quirk.FP8_OVERFLOW: "FP8 overflow",
}

Finding = tuple[str, str]  # ok, note or FAIL, and the words


def _compiler(command: str) -> Finding:
    words = [command] if os.access(command, os.X_OK) else command.split()
    if not shutil.which(words[0]):
        return "FAIL", f"{command!r} is not there. {compiler_advice()}"
    words += ["cc"] * (os.path.basename(command) == "zig")
    try:
        done = subprocess.run(
            [*words, "--version"], capture_output=True, text=True, errors="replace", timeout=30
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return "FAIL", f"{command!r} does not run: {error}"
    if done.returncode:
        return "FAIL", f"{command} --version exits with status {done.returncode}"
    return "ok", done.stdout.partition("\n")[0] or command


def _cache(folder: str) -> Finding:
    problem = cache_problem()
    return (
        ("note", f"{problem}, so each process compiles its kernels again")
        if problem
        else ("ok", folder)
    )


def _trial(device: str) -> Finding:
    def noisy_norm(x: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
        return (
            (x + torch.randn(x.shape, generator=generator, device=x.device)).square().sum().sqrt()
        )

    compiled, x = compile(noisy_norm, fullgraph=True), torch.linspace(0, 1, 100, device=device)
    began = time.perf_counter()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.simplefilter("error", FallbackWarning)
        try:
            got = compiled(x, torch.Generator(device).manual_seed(1))
        except (CaptureError, FallbackWarning) as error:
            return "FAIL", str(error)
    seconds = time.perf_counter() - began
    if stats(compiled).eager_calls:
        return "note", f"{disabled_by()} is set, so nothing is compiled"
    if not torch.allclose(got, noisy_norm(x, torch.Generator(device).manual_seed(1))):
        return "FAIL", "a compiled function gives another result than eager"
    return "ok", f"a small function compiles in {seconds:.2f} s and agrees with eager"


def doctor() -> int:
    trial = _trial("cpu")  # which chooses the compiler
    command, isa, folder = _core.toolchain()
    versions = f"PyTorch {torch.__version__}, Python {platform.python_version()}"
    problem, quirks = start(), probe_quirks()
    findings: dict[str, Finding] = {
        "versions": ("ok", f"Rushlight {_core.VERSION}, {versions}"),
        "compiler": _compiler(command),
        "vector width": ("ok", f"{_VECTOR_BITS[isa]} bits ({isa} on {platform.machine()})"),
        "threads": ("ok", str(torch.get_num_threads())),
        "probe: layouts": ("FAIL", problem) if problem else ("ok", "as expected"),
    }
    for quirk, name in _PROBES.items():
        unusual = "note", "differs in this PyTorch, which keeps the operators that depend on it"
        findings[f"probe: {name}"] = unusual if quirk in quirks else ("ok", "as expected")
    findings["trial"] = trial
    if torch.cuda.is_available():
        findings["trial on CUDA"] = _trial("cuda")
    findings["cache"] = _cache(folder)
    rows = [(verdict, name, words) for name, (verdict, words) in findings.items()]
    print(*aligned(rows), sep="\n")
    return int(any(verdict == "FAIL" for verdict, _ in findings.values()))
