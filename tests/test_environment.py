"""The C compiler, the kernel cache and the process's settings, each in a fresh interpreter."""

import json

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
    "warnings": [str(w.message) for w in caught if w.category is rushlight.FallbackWarning],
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
