"""The C compiler, the kernel cache and the process's settings, each in a fresh interpreter."""

import json
import platform
import shutil
import subprocess
import sys

import pytest

from helpers import run_python

TWO_FUNCTIONS = """
import json, warnings, torch, rushlight

x = torch.arange(8.0)
functions = [lambda x: x * 2 + 1, lambda x: (x - 3).relu()]
compiled = [rushlight.compile(function) for function in functions]
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    for _ in range(3):
        for function, program in zip(functions, compiled):
            assert torch.equal(program(x), function(x))
counts = [rushlight.stats(program) for program in compiled]
print(json.dumps({
    "warnings": [str(w.message) for w in caught if "Rushlight" in str(w.message)],
    "compiler_runs": sum(count.compiler_runs for count in counts),
    "kernels": sum(count.kernels for count in counts),
}))
"""

SETTINGS = """
import os, random, sys, warnings, torch

def settings():
    return [
        torch.get_num_threads(), torch.get_default_dtype(), torch.is_grad_enabled(),
        torch.is_autocast_cache_enabled(), torch.get_rng_state().tolist(), random.getstate(),
        sys.gettrace(), sys.getprofile(), sys.getrecursionlimit(), dict(os.environ),
        list(warnings.filters), (torch.tensor(1e-40) * 1).item(), os.getcwd(),
    ]

before = settings()
import rushlight
rushlight.compile(lambda x: x * 2 + 1, fullgraph=True)(torch.arange(8.0))
changed = [(old, new) for old, new in zip(before, settings()) if old != new]
assert not changed, changed
"""

ROUNDING = """
import json, multiprocessing, os, sys, warnings, torch, rushlight

def function(x, y):
    return x * y - 1, (x + 1e9) - 1e9, x / 3, x != x, x * 0 + 0, y.to(torch.int8), y.double().exp()

def run(compiler):
    os.environ["CC"] = compiler
    x = torch.cat([torch.randn(60), torch.tensor([torch.nan, torch.inf, -0.0, 1e-40])])
    y, compiled = torch.randn(64) * 9, rushlight.compile(function)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        (*exact, close), (*wanted, nearly) = compiled(x, y), function(x, y)
    torch.testing.assert_close(exact, wanted, rtol=0, atol=0, equal_nan=True, msg=compiler)
    torch.testing.assert_close(close, nearly, rtol=1e-15, atol=0, msg=compiler)
    return "compiled" if rushlight.stats(compiled).kernels else str(caught[0].message)

with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
    print(json.dumps(pool.map(run, sys.argv[1:], chunksize=1)))
"""
UNSAFE_FLAGS = [
    "-ffast-math",
    "-Ofast",
    "-funsafe-math-optimizations",
    "-ffinite-math-only",
    "-fassociative-math -fno-signed-zeros -fno-trapping-math -freciprocal-math",
    "-fsingle-precision-constant",
    "-ffp-contract=fast",
    "-funsigned-char",
    *["-mfpmath=387"] * (platform.machine() == "x86_64"),
]


def report(**environment):
    return json.loads(run_python("-c", TWO_FUNCTIONS, **environment))


@pytest.mark.parametrize("exists", [False, True], ids=["missing", "failing"])
def test_without_a_compiler_one_warning_names_the_cause(exists, tmp_path):
    compiler = tmp_path / "broken-cc"
    if exists:
        compiler.write_text("#!/bin/sh\necho 'error: out of wax' >&2\nexit 1\n")
        compiler.chmod(0o755)
    found = report(CC=compiler, RUSHLIGHT_CACHE_DIR=tmp_path / "cache")
    (warning,) = found["warnings"]
    assert str(compiler) in warning
    assert ("out of wax" if exists else "No such file") in warning
    assert found["kernels"] == 0


def test_the_cache_spares_the_compiler_and_survives_damage(tmp_path):
    cache = tmp_path / "a cache"
    cold = {"warnings": [], "compiler_runs": 2, "kernels": 2}
    assert report(RUSHLIGHT_CACHE_DIR=cache) == cold
    assert report(RUSHLIGHT_CACHE_DIR=cache) == cold | {"compiler_runs": 0}
    for file in cache.rglob("*"):
        if file.is_file():
            file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    assert report(RUSHLIGHT_CACHE_DIR=cache) == cold


def test_no_setting_of_the_process_changes():
    run_python("-c", SETTINGS)


@pytest.mark.skipif(not shutil.which("gcc"), reason="the flags are GCC's")
def test_unsafe_flags_are_overridden_or_refused(tmp_path):
    scripts = [tmp_path / f"cc{number}" for number in range(len(UNSAFE_FLAGS))]
    for script, flags in zip(scripts, UNSAFE_FLAGS, strict=True):
        script.write_text(f'#!/bin/sh\nexec gcc "$@" {flags}\n')
        script.chmod(0o755)
    command = " ".join(["gcc", *UNSAFE_FLAGS])
    printed = run_python("-c", ROUNDING, command, *scripts, RUSHLIGHT_CACHE_DIR=tmp_path / "cache")
    direct, *appended = json.loads(printed)
    assert direct == "compiled"
    for flags, outcome in zip(UNSAFE_FLAGS, appended, strict=True):
        assert outcome == "compiled" or "would change the results" in outcome, flags


def test_a_cache_that_others_may_write_to_is_reported_once(tmp_path):
    tmp_path.chmod(0o777)
    found = report(RUSHLIGHT_CACHE_DIR=tmp_path)
    (warning,) = found["warnings"]
    assert f"others may write to {tmp_path}" in warning
    assert found["kernels"] == 2 and not list(tmp_path.iterdir())


@pytest.mark.parametrize("has_cc", [False, True], ids=["no cc", "an unsuitable cc"])
def test_zig_builds_the_kernels_where_cc_cannot(has_cc, tmp_path):
    pytest.importorskip("ziglang")
    if has_cc:
        (tmp_path / "cc").write_text("#!/bin/sh\nexit 1\n")
        (tmp_path / "cc").chmod(0o755)
    settings = {"CC": "", "PATH": tmp_path, "RUSHLIGHT_CACHE_DIR": tmp_path / "cache"}
    found = report(**settings)
    assert (found["warnings"], found["kernels"]) == ([], 2)
    assert report(**settings) == {"warnings": [], "compiler_runs": 0, "kernels": 2}


def test_without_any_compiler_the_warning_names_the_extra(tmp_path):
    script = f"import sys; sys.modules['ziglang'] = None\n{TWO_FUNCTIONS}"
    printed = run_python("-c", script, CC="", PATH=tmp_path, RUSHLIGHT_CACHE_DIR=tmp_path / "cache")
    (warning,) = json.loads(printed)["warnings"]
    assert "'cc': No such file" in warning and 'pip install "rushlight[cc]"' in warning


@pytest.mark.parametrize("stop", ["breakpoint()", "pdb.set_trace()"])
def test_a_debugger_stops_in_a_compiled_body(stop, tmp_path):
    body = f"def f(x):\n    y = x + 1\n    {stop}\n    z = y * 2\n    return z\n"
    script = tmp_path / "stops.py"
    script.write_text(f"import pdb, rushlight, torch\n@rushlight.compile\n{body}f(torch.ones(1))\n")
    typed = "p y\nuntil 7\np z\nc\n"
    done = subprocess.run([sys.executable, script], input=typed, capture_output=True, text=True)
    assert "tensor([2.])" in done.stdout and "tensor([4.])" in done.stdout
    assert "unknown debugging event" not in done.stdout and done.returncode == 0
