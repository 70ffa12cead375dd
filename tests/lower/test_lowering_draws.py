"""Random operators take eager's words in eager's order, and leave its generator state."""

import os

import pytest
import torch
import torch.nn.functional as F

from against_eager import FLOATS, INF, INTEGERS, NAN, check, close, randn
from helpers import run_python

LAYOUTS = {
    "small": lambda dtype: torch.ones(3, 5, dtype=dtype),
    "contiguous": lambda dtype: torch.ones(7, 9, dtype=dtype),
    "transposed": lambda dtype: torch.ones(9, 7, dtype=dtype).t(),
    "with_gaps": lambda dtype: torch.ones(7, 18, dtype=dtype)[1:, ::2],
    "permuted": lambda dtype: torch.ones(3, 4, 5, dtype=dtype).permute(2, 0, 1),
    "empty": lambda dtype: torch.ones(0, 4, dtype=dtype),
    "scalar": lambda dtype: torch.ones((), dtype=dtype),
}
layouts = pytest.mark.parametrize("make", LAYOUTS.values(), ids=LAYOUTS.keys())
floats = pytest.mark.parametrize("dtype", FLOATS, ids=str)


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@layouts
@floats
def test_uniform(make, dtype):
    def function(x):
        return torch.rand(x.shape, dtype=dtype), torch.rand_like(x), x.uniform_(-0.3, 1.7)

    check(function, [make(dtype)])


@layouts
@floats
def test_normal_and_exponential(make, dtype):
    def function(x):
        fresh = (
            torch.randn(x.shape, dtype=dtype),
            torch.randn_like(x),
            torch.normal(1.0, 2.0, (20,)),
        )
        shaped = torch.normal(x, 2.0), torch.normal(0.5, x), torch.normal(x, x * 3)
        return fresh, shaped, x.normal_(0.3, 1.7).clone(), x.exponential_(2.5)

    check(function, [make(dtype)], compare=close)


@layouts
@pytest.mark.parametrize("dtype", [*FLOATS, *INTEGERS], ids=str)
def test_integers(make, dtype):
    def function(x):
        fresh = torch.randint(3, 100, x.shape, dtype=dtype), torch.randint_like(x, 7)
        return fresh, x.random_().clone(), x.random_(5).clone(), x.random_(2, 9)

    check(function, [make(dtype)])


def test_wide_ranges_and_permutations():
    def function(low, high):
        return (
            torch.randint(low, high, (9,)),
            torch.randperm(11),
            torch.randperm(5, dtype=torch.int32),
        )

    calls = (0, 2**28 - 1), (0, 2**28), (-(2**40), 2**61), (4, 5), (5, 5)
    assert check(function, *calls, errors=1, dynamic=True).recordings <= 3


@layouts
@floats
def test_bernoulli(make, dtype):
    def function(x):
        chances = x * 0.3
        fresh = torch.bernoulli(chances), torch.bernoulli(x, 0.6), F.dropout(x, 0.15)
        return fresh, x.bernoulli_(0.2).clone(), x.bernoulli_(chances)

    check(function, [make(dtype)])


@floats
@pytest.mark.parametrize("chance", [0.0, 0.15, 1.0])
@pytest.mark.parametrize("trains", [True, False])
def test_native_dropout(dtype, chance, trains):
    calls = [randn(9, 7, dtype=dtype)], [randn(9, 7, dtype=dtype).t()]
    check(lambda x: torch.native_dropout(x, chance, trains), *calls)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize(("count", "replacement"), [(1, False), (1, True), (4, False), (20, True)])
def test_multinomial(dtype, count, replacement):
    weights = torch.rand(6, 9, dtype=dtype)
    calls = [weights], [weights.t()], [weights[0]], [weights[:1].expand(3, 9)]
    check(lambda x: x.multinomial(count, replacement), *calls)


@pytest.mark.parametrize("count", [1, 3])
def test_multinomial_rejects_invalid_weights(count):
    rows = [1.0, 2.0], [-1.0, 2.0], [0.0, 0.0], [NAN, 1.0], [INF, 1.0], [0.0, 1.0]
    calls = [[torch.tensor([[1.0, 1.0], row])] for row in rows]
    check(lambda x: x.multinomial(count, True), *calls, errors=4)


def test_invalid_tensor_parameters_raise_with_eagers_state():
    calls = [[torch.tensor([0.5, value, 0.5])] for value in (0.5, -0.1, NAN, 1.0)]
    check(lambda p: torch.bernoulli(p), *calls, errors=2)
    check(lambda deviation: torch.normal(0.0, deviation), *calls, errors=2, compare=close)


@pytest.mark.parametrize("method", ["bernoulli_", "exponential_", "normal_", "uniform_"])
def test_parameters_stay_symbolic_and_are_checked(method):
    def function(x, parameter):
        first = (0.0,) if method in ("normal_", "uniform_") else ()
        return getattr(x, method)(*first, parameter)

    valid = [(torch.ones(20), parameter) for parameter in (0.3, 0.4, 0.5, 1.0)]
    assert check(function, *valid, compare=close, dynamic=True).recordings <= 2
    invalid = [(torch.ones(20), parameter) for parameter in (-0.5, NAN)]
    check(function, *valid, *invalid, compare=close, errors=2, dynamic=True)


@pytest.mark.skipif("ATEN_CPU_CAPABILITY" in os.environ, reason="this is that run")
def test_all_of_these_hold_on_pytorchs_portable_kernels():
    """Which are what aarch64 draws with."""
    assert "passed" in run_python("-m", "pytest", "-qx", __file__, ATEN_CPU_CAPABILITY="default")
