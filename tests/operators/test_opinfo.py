"""The lowerings against eager, on the samples of PyTorch's own OpInfo database.

A sample is used if all of its ATen calls have a lowering. By default a seeded slice runs, mostly on
the interpreter. RUSH_LONG_TESTS=1 runs every operator and dtype, with more samples, as generated
code.
"""

import contextlib
import os

import pytest
import torch

import rushlight
from against_eager import assert_call_matches, close, outcome_of
from opinfo_samples import (
    LOWERED,
    arguments_of,
    as_function,
    close_or_as_accurate,
    draw_without_reseeding,
    is_in_scope,
    operators_on,
    samples_of,
    with_gradients,
)

IS_LONG = bool(os.environ.get("RUSH_LONG_TESTS"))
DTYPES = (
    torch.float32,
    torch.float64,
    torch.bfloat16,
    torch.float16,
    torch.int64,
    torch.uint8,
    torch.bool,
)
MOST_SAMPLES = 24 if IS_LONG else 4
BACKEND = "native" if IS_LONG else "reference"
# Each cause of a refusal, with the operators that may meet it. Any other refusal fails its test.
EXPECTED_REFUSALS = {
    "writes, with gradients, to a tensor that is older": "_native_batch_norm_legit",
    "gives a view that cannot be followed": "as_strided",
    "changes the layout of a tensor that is older": (
        "as_strided nn.functional.dropout3d squeeze t transpose unsqueeze"
    ),
    "it defines a class": (
        "masked.amax masked.amin masked.argmax masked.argmin masked.cumprod masked.cumsum "
        "masked.log_softmax masked.logaddexp masked.logsumexp masked.mean masked.norm "
        "masked.normalize masked.prod masked.softmax masked.softmin masked.std masked.sum "
        "masked.var"
    ),
}


@pytest.fixture(autouse=True)
def _unseeded(monkeypatch):
    draw_without_reseeding(monkeypatch)


def close_when_flat(actual, expected):
    """Some invalid samples have more dimensions than a comparison accepts."""
    close(actual.flatten(), expected.flatten())


def ignore_contents(actual, expected):
    pass


def is_expected(op, refusal):
    causes = (cause for cause, names in EXPECTED_REFUSALS.items() if op.name in names.split())
    return any(cause in str(refusal) for cause in causes)


def run_samples(op, function, samples, backend=BACKEND):
    """Returns how many samples needed no host call."""
    compared = lowered = 0
    for arguments in samples:
        if not is_in_scope(function, arguments):
            continue
        compiled = rushlight.compile(function, fullgraph=True, backend=backend)
        try:
            assert_call_matches(
                compiled, function, arguments, close_or_as_accurate(function, arguments)
            )
        except rushlight.CaptureError as refusal:
            if not is_expected(op, refusal):
                raise
            continue
        compared += 1
        lowered += not rushlight.stats(compiled).host_ops
    if not compared:
        pytest.skip("no sample consists of lowered operators")
    return lowered


def cases(count, dtypes, is_wanted=lambda op: True):
    return operators_on("cpu", None if IS_LONG else count, dtypes, is_wanted)


@cases(400, DTYPES)
def test_forward(op, dtype):
    lowered = run_samples(op, as_function(op), samples_of(op, dtype, MOST_SAMPLES))
    if op.name in LOWERED and not op.variant_test_name and dtype == torch.float32:
        assert lowered


@cases(60, (torch.float32, torch.int64), lambda op: op.inplace_variant)
def test_in_place(op, dtype):
    run_samples(op, as_function(op, op.inplace_variant), samples_of(op, dtype, MOST_SAMPLES))


def with_out(function, arguments, step):
    """Adds an `out` whose elements lie `step` apart. None unless the result is one tensor."""
    result = outcome_of(function, arguments, seed=0).result
    if not isinstance(result, torch.Tensor) or result.layout != torch.strided:
        return None
    out = result.new_ones(*result.shape, step)[..., 0]
    return arguments[0], arguments[1] | {"out": out}


@cases(40, (torch.float32, torch.int64), lambda op: op.supports_out and op.name in LOWERED)
def test_out(op, dtype):
    function, samples = as_function(op), samples_of(op, dtype, MOST_SAMPLES)
    calls = [with_out(function, arguments, 1 + k % 2) for k, arguments in enumerate(samples)]
    run_samples(op, function, filter(None, calls))


@cases(150, (torch.float32, torch.bfloat16), lambda op: op.supports_autograd)
def test_gradients(op, dtype):
    if op.name == "cov":
        pytest.skip("with two observations the weights' gradient is zero plus rounding noise")
    run_samples(
        op, with_gradients(as_function(op)), samples_of(op, dtype, MOST_SAMPLES, requires_grad=True)
    )


@cases(25, (torch.float32,), lambda op: op.name in LOWERED)
def test_generated_code(op, dtype):
    run_samples(op, as_function(op), samples_of(op, dtype, MOST_SAMPLES)[-2:], backend="native")


@cases(60, (torch.float32,), lambda op: op.name in LOWERED or op.aten_name in LOWERED)
def test_one_compiled_function_serves_valid_and_invalid_samples(op, dtype):
    function = as_function(op)
    valid = [
        arguments
        for arguments in samples_of(op, dtype, MOST_SAMPLES)
        if is_in_scope(function, arguments)
    ]
    invalid = op.error_inputs("cpu") if op.error_inputs_func else []
    compiled = rushlight.compile(function, backend=BACKEND, dynamic=True)
    for arguments in valid:
        assert_call_matches(
            compiled, function, arguments, close_or_as_accurate(function, arguments)
        )
    for error in invalid:
        # Eager may resize an `out` before it raises, which leaves uninitialised memory.
        compare = ignore_contents if "out" in error.sample_input.kwargs else close_when_flat
        # Some are invalid because they are sparse, on another device or the like.
        with contextlib.suppress(rushlight.FallbackWarning):
            assert_call_matches(compiled, function, arguments_of(error.sample_input), compare)
