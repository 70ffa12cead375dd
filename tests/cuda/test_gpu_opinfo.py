"""CUDA kernels beside eager's own, on the samples of PyTorch's OpInfo database.

By default a seeded slice runs, and with RUSH_LONG_TESTS=1 every operator and dtype.
"""

import os

import pytest
import torch
from torch.testing._internal import common_methods_invocations as database
from torch.utils._pytree import tree_map_only

import rushlight
from against_eager import assert_call_matches, close, copy_of, edge_pairs
from opinfo_samples import (
    as_function,
    close_or_as_accurate,
    draw_without_reseeding,
    is_in_scope,
    operators_on,
    samples_of,
    with_gradients,
)

pytestmark = [pytest.mark.gpu, pytest.mark.real_gpu]
LONG = os.environ.get("RUSH_LONG_TESTS", "0") != "0"
DTYPES = torch.float32, torch.float64, torch.bfloat16, torch.float16, torch.int64, torch.uint8
ELEMENTWISE = database.UnaryUfuncInfo, database.BinaryUfuncInfo


@pytest.fixture(autouse=True)
def _kernels_always_serve(monkeypatch):
    """A rehearsal has no float64 to tell whose rounding is worse, and would hide the kernels."""
    draw_without_reseeding(monkeypatch)
    monkeypatch.setattr("rushlight._trace._validation.Expected.difference", lambda *_: None)


def cases(count, dtypes, is_wanted=lambda op: True):
    def is_taken(op):
        return not op.name.startswith(("as_strided", "masked.", "linalg.")) and is_wanted(op)

    return operators_on("cuda", None if LONG else count, dtypes, is_taken)


def check_together(function, samples):
    """In one function, so that NVRTC runs once."""
    samples = [arguments for arguments in samples if is_in_scope(function, arguments)]
    if not samples:
        pytest.skip("no sample consists of lowered operators")

    def each(*samples):
        return [function(*arguments) for arguments in samples]

    compiled = rushlight.compile(each)
    assert_call_matches(compiled, each, samples, close_or_as_accurate(each, samples))


@cases(150, DTYPES)
def test_forward(op, dtype):
    check_together(as_function(op), samples_of(op, dtype, 4, "cuda"))


@cases(50, (torch.float32, torch.bfloat16), lambda op: op.supports_autograd and op.name != "cov")
def test_gradients(op, dtype):
    samples = samples_of(op, dtype, 3, "cuda", requires_grad=True)
    check_together(with_gradients(as_function(op)), samples)


@cases(100, DTYPES, lambda op: isinstance(op, (*ELEMENTWISE, database.ReductionOpInfo)))
def test_edge_values(op, dtype):
    a, b = (x.cuda() for x in edge_pairs(dtype))
    if isinstance(op, database.ReductionOpInfo):
        pairs = torch.stack([a, b], 1)
        if dtype.is_floating_point:  # where a sum overflows depends on its order
            pairs = pairs[(pairs.abs() != torch.finfo(dtype).max).all(1)]
        edges = (pairs,), {"dim": 1}
    elif isinstance(op, database.BinaryUfuncInfo):
        edges = (a, b), {}
    else:
        edges = (a,), op.sample_kwargs("cuda", dtype, a)[0]
    function = as_function(op)
    ones = tree_map_only(torch.Tensor, lambda x: x.fill_(1), copy_of(edges))
    if not is_in_scope(function, ones):
        pytest.skip("it does not consist of lowered operators")
    compiled = rushlight.compile(function)
    for arguments in (ones, edges):
        assert_call_matches(compiled, function, arguments, close)
