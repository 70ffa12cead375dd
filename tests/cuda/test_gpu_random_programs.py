"""The random programs of random_programs.py, with their tensors and draws on a GPU."""

import os
import re
from unittest import mock

import pytest
import torch

from random_programs import difference, generate, observe

pytestmark = pytest.mark.gpu
LONG = os.environ.get("RUSH_LONG_TESTS", "0") != "0"
FACTORY = re.compile(r"torch\.(arange|full|rand|randint|randperm)\(")


def on_gpu(tensor):
    """With the same layout, gaps included."""
    count = tensor.untyped_storage().nbytes() // tensor.element_size()
    whole = tensor.as_strided((count,), (1,), 0).cuda()
    return whole.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def moved_to_gpu(program):
    new_state = program.new_state

    def new_state_on_gpu(*arguments):
        torch.cuda.manual_seed_all(program.seed)
        state = new_state(*arguments)
        state.generator = torch.Generator("cuda").manual_seed(program.seed)
        return state

    program.new_state = new_state_on_gpu
    wrappers = "def on_gpu(make): return lambda *args, **more: make(*args, **more, device='cuda')\n"
    program.source = wrappers + FACTORY.sub(r"on_gpu(torch.\1)(", program.source)
    return program


@pytest.mark.parametrize(("backend", "quick", "long"), [("native", 8, 100), ("eager", 20, 300)])
def test_programs_agree_with_eager(backend, quick, long):
    for seed in range(
        500_000, 500_000 + int(os.environ.get("RUSH_PROGRAMS", long if LONG else quick))
    ):
        program = generate(seed)
        # Where the CPU raises, a GPU may assert and be lost to the process.
        if any(call.error for call in observe(program, program.function())):
            continue
        program = moved_to_gpu(program)
        with mock.patch(
            "random_programs.observe",
            lambda program, function, _=None: observe(program, function, on_gpu),
        ):
            found = difference(program, backend)
        assert not found, f"{found}\n{program}"
