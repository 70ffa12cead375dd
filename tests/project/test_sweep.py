"""benchmarks/sweep still runs, and still reaches every native operator. Nothing is timed."""

from pathlib import Path

from helpers import run_python

SWEEP = Path(__file__).parents[2] / "benchmarks/sweep"


def test_a_subset_compiles_and_runs() -> None:
    printed = run_python(SWEEP, "images", "--points", "1", "-k", "^reflection", "--untimed")
    assert printed.split() == ["4", "calls"]


def test_every_native_operator_is_covered() -> None:
    printed = run_python(SWEEP, "--points", "4", "-k", "^$", "--untimed")
    assert printed.splitlines()[-1] == "Not covered: none"
