"""The command, apart from bench."""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path

import pytest
import torch

import rushlight
from rushlight._cli import main

Output = pytest.CaptureFixture[str]


def test_the_module_runs_and_imports_nothing_heavy() -> None:
    script = """if True:
        import runpy, sys, torch, rushlight
        torch._logging.set_logs(guards=True)
        rushlight.trace(torch.nn.Tanh(), torch.ones(2)).print_tabular()
        rushlight.compile(torch.nn.Tanh())(torch.ones(2))
        assert not {"rich", "matplotlib", "torch._dynamo"} & set(sys.modules)
        runpy.run_module("rushlight", run_name="__main__")
    """
    done = subprocess.run(
        [sys.executable, "-c", script, "--version"], capture_output=True, text=True, check=True
    )
    assert done.stdout.endswith(f"rushlight {rushlight.__version__}\n")
    assert "[rushlight guards] Tanh" in done.stderr


def test_clearing_the_cache_removes_its_kernels_and_nothing_else(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch, capsys: Output
) -> None:
    monkeypatch.setenv("RUSHLIGHT_CACHE_DIR", str(tmp_path))
    # No other test has this kernel, which the process would then not compile again.
    rushlight.compile(lambda x: x.erfc().asinh().log10().cosh())(torch.ones(3))
    bystander = tmp_path / "rush_notes.so"
    bystander.write_text("mine")
    assert main(["cache", "info"]) == 0
    assert capsys.readouterr().out.startswith(f"{tmp_path}: 1 kernels")
    assert main(["cache", "clear"]) == 0
    assert list(tmp_path.iterdir()) == [bystander]


def test_doctor_reports_the_compiler_the_vectors_and_the_probes(capsys: Output) -> None:
    assert main(["doctor"]) == 0
    report = capsys.readouterr().out
    assert all(word in report for word in ("compiler", "bits", "probe", "agrees with eager"))


def test_doctor_fails_without_a_compiler(monkeypatch: pytest.MonkeyPatch, capsys: Output) -> None:
    monkeypatch.setenv("CC", "no-such-compiler")
    assert main(["doctor"]) == 1
    assert "'no-such-compiler' is not there" in capsys.readouterr().out


@pytest.mark.parametrize("arguments", [[], ["cash"], ["cache"], ["cache", "wipe"]])
def test_a_bad_command_gets_one_line(arguments: list[str], capsys: Output) -> None:
    assert main(arguments) == 2
    assert len(capsys.readouterr().err.splitlines()) == 1


def test_an_unknown_log_gets_one_line(monkeypatch: pytest.MonkeyPatch, capsys: Output) -> None:
    monkeypatch.setenv("RUSHLIGHT_LOGS", "gaurds")
    assert main(["doctor"]) == 2
    assert capsys.readouterr().err.startswith("rushlight: RUSHLIGHT_LOGS has no log 'gaurds'")
