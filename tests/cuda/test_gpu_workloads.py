"""The benchmark's workloads on a GPU, at small sizes. The whole suite needs RUSH_LONG_TESTS=1."""

import os
from pathlib import Path

import pytest
import torch

import rushlight
from rushlight.bench._engines import reseed
from rushlight.bench._workloads import built_in, find

pytestmark = pytest.mark.gpu
LONG = os.environ.get("RUSH_LONG_TESTS", "0") != "0"
FILES = [path for path in built_in(None) if LONG or path.stem in ("simulators", "dynamic")]
WORKLOADS = find([*FILES, Path(__file__).parents[2] / "benchmarks/gpu_race.py"])


def run(workload, compile):
    reseed()
    function, calls = workload.build(device="cuda", batch_size=2)
    function = compile(function)
    with torch.set_grad_enabled(workload.path.stem == "training"):
        results = [function(*arguments) for arguments in calls[:2]]
    return function, results, torch.cuda.default_generators[0].get_state()


@pytest.mark.parametrize("workload", WORKLOADS, ids=lambda workload: workload.name)
def test_it_has_kernels_and_agrees_with_eager(workload):
    compiled, *got = run(workload, lambda function: rushlight.compile(function, fullgraph=True))
    torch.testing.assert_close(
        got, run(workload, lambda function: function)[1:], atol=1e-4, rtol=1e-4
    )
    assert rushlight.stats(compiled).kernels
