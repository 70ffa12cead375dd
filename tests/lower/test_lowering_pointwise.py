"""Pointwise operators round as eager's do, in each of their forms."""

import itertools
import operator

import pytest
import torch
import torch.nn.functional as F

from against_eager import (
    FLOATS,
    INF,
    INTEGERS,
    NAN,
    check,
    close,
    edge_pairs,
    edge_values,
    randn,
    same_values,
)

aten = torch.ops.aten
ALL_DTYPES = (*FLOATS, *INTEGERS, torch.bool)
FP8 = [getattr(torch, f"float8_{name}") for name in ("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz")]
SCALAR = 0.3137


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def cases(table):
    return pytest.mark.parametrize("function", table.values(), ids=table.keys())


def dtypes(*choices):
    return pytest.mark.parametrize("dtype", choices, ids=str)


ROUNDINGS = {
    "add": lambda a, b, c: (a + b, a - b, a + SCALAR, SCALAR - a, a.add(b, alpha=-1)),
    "mul": lambda a, b, c: (a * b, a * SCALAR, SCALAR * a, a * c[0].double(), c[0].double() * a),
    "mul_": lambda a, b, c: (
        a.mul_(SCALAR),
        aten.mul_.Scalar(b, SCALAR),
        aten.div_.Scalar(c, SCALAR),
    ),
    "foreach": lambda a, b, c: (
        torch._foreach_mul([a], SCALAR),
        torch._foreach_mul_([a], SCALAR),
        torch._foreach_mul_([b], [SCALAR]),
        torch._foreach_mul_([c], a[0].double()),
        torch._foreach_div_([c], SCALAR),
    ),
    "div": lambda a, b, c: (a / b, a / SCALAR, SCALAR / a, a / c[0].double(), a.reciprocal()),
    "floor_divide": lambda a, b, c: (a // (b / 64), a // 0.0137),
    "trunc_divide": lambda a, b, c: [a.div(by, rounding_mode="trunc") for by in (b, 0.0137)],
    "remainder": lambda a, b, c: (a % b, a % SCALAR, SCALAR % a, a.fmod(b), a.fmod(SCALAR)),
    "lerp": lambda a, b, c: (a.lerp(b, c), a.lerp(b, SCALAR), a.lerp(b, 0.9)),
    "addcmul": lambda a, b, c: (a.addcmul(b, c), a.addcmul(b, c, value=SCALAR)),
    "addcdiv": lambda a, b, c: (a.addcdiv(b, c), a.addcdiv(b, c, value=SCALAR)),
    "pow": lambda a, b, c: [a**exponent for exponent in (0, 1, 2, 3, -1, -2)],
    "round": lambda a, b, c: (a.round(), a.round(decimals=1), (a * 50).round(decimals=-1)),
    "compare": lambda a, b, c: (a < b, a.round(decimals=1) == 0.3, a.round(decimals=1) > 0.3),
    "clamp": lambda a, b, c: (a.clamp(-SCALAR, SCALAR), a.clamp(b, c), F.hardtanh(a, -0.1, 0.7)),
    "angles": lambda a, b, c: (a.deg2rad(), a.rad2deg()),
    "leaky_relu": lambda a, b, c: (F.leaky_relu(a, SCALAR), F.prelu(a, c[:1])),
    "shrink": lambda a, b, c: (
        F.hardshrink(a, SCALAR),
        F.softshrink(a, SCALAR if a.itemsize > 2 else 0.5),
    ),
    "hard": lambda a, b, c: (F.hardsigmoid(a), F.hardswish(a), F.threshold(a, SCALAR, 0.7)),
    "backward": lambda a, b, c: (aten.tanh_backward(a, b), aten.sigmoid_backward(a, b)),
    "mse": lambda a, b, c: F.mse_loss(a, b, reduction="none"),
}


@cases(ROUNDINGS)
@dtypes(*FLOATS)
def test_rounds_as_eager(function, dtype):
    check(function, [randn(2048, dtype=dtype) for _ in range(3)])


def add_with_alpha(a, b):
    return a.add(b, alpha=SCALAR), a.sub(b, alpha=SCALAR), torch.rsub(a, b, alpha=SCALAR)


@dtypes(torch.float32, torch.float64)
def test_alpha_is_fused(dtype):
    check(add_with_alpha, (randn(999, dtype=dtype), randn(999, dtype=dtype)))


@dtypes(torch.bfloat16, torch.float16)
def test_alpha_in_16_bits_is_left_to_eager(dtype):
    arguments = randn(999, dtype=dtype), randn(999, dtype=dtype)
    check(add_with_alpha, arguments, host_ops=("add", "sub", "rsub"))


EXACT_ON_EDGES = {
    "arithmetic": lambda a, b: (a + b, a - b, a * b, a / b, -a, a.abs(), a.copysign(b)),
    "compare": lambda a, b: (a == b, a != b, a < b, a <= b, a > b, a >= b),
    "logic": lambda a, b: (a.logical_and(b), a.logical_or(b), a.logical_xor(b), a.logical_not()),
    "classify": lambda a, b: (a.isnan(), a.isinf(), a.isposinf(), a.isneginf(), a.signbit()),
    "whole": lambda a, b: (a.floor(), a.ceil(), a.trunc(), a.round(), a.sign()),
    "choose": lambda a, b: (a.where(a > b, b), a.masked_fill(b > 1, 3), a.heaviside(b), a.relu()),
    "nan_to_num": lambda a, b: (a.nan_to_num(), a.nan_to_num(1, 2, 3)),
    "clamp": lambda a, b: (a.clamp(0, 3), a.clamp(min=0), a.clamp(max=0), a.clamp(3, 1)),
}


@cases(EXACT_ON_EDGES)
@dtypes(*FLOATS, *INTEGERS)
def test_edge_values(function, dtype):
    check(function, edge_pairs(dtype))


@dtypes(*ALL_DTYPES)
def test_extremes_pass_nan_on_or_skip_it(dtype):
    def extremes(a, b):
        return a.maximum(b), a.minimum(b), a.fmax(b), a.fmin(b), a.clamp(min=b), a.clamp(max=b)

    check(extremes, edge_pairs(dtype), compare=same_values)


def divisions(a, b):
    return a // b, a % b, a.fmod(b), a.div(b, rounding_mode="trunc")


@dtypes(*FLOATS)
def test_float_division_on_edge_values(dtype):
    a, b = edge_pairs(dtype)
    # Where the quotient overflows, eager's vector fmod gives NaN and its scalar one does not.
    overflows = a.isfinite() & (b != 0) & ((a.double() / b.double()).abs() > 1e30)
    check(divisions, (a, b.masked_fill(overflows, 1)))


@dtypes(*INTEGERS)
def test_integer_division_for_each_pair_of_signs(dtype):
    a, b = edge_pairs(dtype)
    traps = (b == 0) | (a == torch.iinfo(dtype).min) & (b == -1)
    check(divisions, (a, b.masked_fill(traps, 5)))


@pytest.mark.parametrize("function", [operator.floordiv, operator.mod, torch.fmod])
def test_integer_division_by_zero_raises_if_anything_is_divided(function):
    x, zero = torch.arange(3), torch.tensor([0])
    check(lambda a, b: function(a, b), (x, zero + 2), (x, zero), (x[:0], zero), errors=1)
    check(lambda a, b: function(a, b), (x, 2), (x, 3), (x, 0), (x, -2), errors=1, dynamic=True)


@dtypes(*INTEGERS)
def test_bits_and_integer_powers(dtype):
    def function(a, b):
        return a & b, a | b, a ^ b, ~a, a << b, a >> b, a << 2, a**0, a**5, a.add(b, alpha=3)

    check(function, edge_pairs(dtype))


def test_arithmetic_on_bool():
    def function(a, b):
        return a + b, a * b, a & b, a ^ b, ~a, a < b, a == b, a + True, a + 1, a / b, a * 2.5

    check(function, edge_pairs(torch.bool))


UNARY = """sqrt rsqrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh
    asinh acosh atanh erf erfc lgamma sigmoid frac"""
ACTIVATIONS = "elu celu selu silu mish softplus logsigmoid hardsigmoid hardshrink softshrink"


@pytest.mark.parametrize("name", UNARY.split() + ACTIVATIONS.split())
@dtypes(torch.float32, torch.float64, torch.bfloat16)
def test_elementary_functions(name, dtype):
    function = getattr(F if name in ACTIVATIONS.split() else torch, name)
    x = torch.cat([edge_values(dtype), randn(103, dtype=dtype)])
    check(lambda x: function(x), [x], compare=close)


@dtypes(torch.float32, torch.float64, torch.bfloat16, torch.float16)
def test_binary_functions_on_edge_values(dtype):
    def function(a, b):
        powers = a**b, a**0.5, a**-0.5, a**2.5, 2**a
        return powers, a.atan2(b), a.hypot(b), a.xlogy(b), a.logaddexp(b), a.logaddexp2(b)

    # In parts, since PyTorch gets some of these for a longer tensor of float64.
    parts = zip(*(column.split(128) for column in edge_pairs(dtype)), strict=True)
    check(function, *([a.clone(), b.clone()] for a, b in parts), compare=close)


@dtypes(*ALL_DTYPES)
def test_promotion_with_tensors_and_numbers(dtype):
    x = torch.randint(4, (5,)).to(dtype)
    others = [torch.randint(1, 4, sizes).to(other) for other in ALL_DTYPES for sizes in ((), (5,))]
    for other in (*others, 2, 2.5, True):
        check(lambda a, b: (a + b, a * b, a / b, a < b, torch.where(a > 1, a, b)), (x, other))


@dtypes(*ALL_DTYPES, *FP8)
def test_casts(dtype):
    x = (torch.rand(64, dtype=torch.float64) * 120).to(dtype)
    check(lambda x: [x.to(target, copy=True) for target in (*ALL_DTYPES, *FP8)], [x])


def test_in_place_forms_compute_in_the_promoted_dtype():
    def function(a, b):
        return a.add_(b), a.mul_(b), a.lt_(b)

    check(function, (randn(64, dtype=torch.float16), randn(64, dtype=torch.float64)))
    check(function, (torch.randint(99, (64,), dtype=torch.int8), torch.randint(999, (64,))))


def test_out_forms():
    def function(a, b, out, places):
        torch.mul(a, b, out=out)
        torch.max(a, 1, out=(b[:, 0], places))
        return torch.sum(a, 1, out=b[:, 1])

    out = torch.zeros(4, 3, dtype=torch.float64).t()
    check(function, (randn(3, 4).round(), randn(3, 4), out, torch.zeros(3, dtype=torch.int64)))


def test_foreach_forms():
    def function(xs, ys, scale):
        torch._foreach_mul_(xs, scale)
        torch._foreach_add_(xs, ys, alpha=SCALAR)
        torch._foreach_div_(xs, [1.5, 2.5])
        torch._foreach_lerp_(xs, ys, 0.1)
        torch._foreach_addcmul_(xs, ys, ys, 0.01)
        torch._foreach_addcdiv_(xs, ys, ys, [0.1, 0.2])
        torch._foreach_maximum_(xs, ys)
        results = torch._foreach_neg(xs), torch._foreach_max(xs), torch._foreach_norm(xs, INF)
        torch._foreach_copy_(ys, xs)
        torch._foreach_zero_(xs)
        return results

    check(function, ([randn(3, 4), randn(5)], [randn(3, 4), randn(5)], randn()))


def test_foreach_sees_the_writes_of_earlier_elements():
    check(lambda a, b: torch._foreach_add_([a, a, b], [b, b, a]), (randn(4), randn(4)))


def test_partial_overlap_raises():
    def function(x, start):
        return x[:4].add_(x[start : start + 4])

    check(function, *[(randn(12), start) for start in (5, 6, 2, 0, 4)], errors=1, dynamic=True)


def test_writing_to_an_expanded_tensor_raises():
    calls = [(randn(1), count) for count in (1, 3, 1)]
    check(lambda x, count: x.expand(count).add_(1), *calls, errors=1, dynamic=True)


def test_changing_floats_need_no_new_recording():
    """A float is a constant until it first changes, which takes one more recording."""

    def function(x, number):
        x = x.add(x, alpha=number).lerp(x, number).addcmul(x, x, value=number) / number
        return x.clamp(max=number).masked_fill(x > 0, number) + torch.full((7,), number)

    calls = [(randn(7), number) for number in (0.3, 0.7, -2.5, 0.0, 1.0, INF, NAN)]
    assert check(function, *calls, dynamic=True).recordings <= 2


def test_exponents_need_a_recording_only_if_they_are_special():
    calls = [(randn(7).abs(), exponent) for exponent in (0.3, 0.7, 2.0, 1.9, 0.5, 4.0)]
    assert check(operator_pow, *calls, compare=close, dynamic=True).recordings <= 4


def operator_pow(x, exponent):
    return x**exponent


@pytest.mark.parametrize(
    ("dtype", "fitting", "excessive"),
    [
        (torch.int8, 100, 200),
        (torch.uint8, -3, 256),
        (torch.float16, 6e4, 7e4),
        (FLOATS[0], INF, 1e39),
    ],
)
def test_scalars_that_overflow_raise(dtype, fitting, excessive):
    x = torch.ones(3, dtype=dtype)
    for function in (
        lambda x, number: x.fill_(number),
        lambda x, number: x.clamp(max=number),
        lambda x, number: x.masked_fill(x > 0, number),
    ):
        check(function, (x, fitting), (x, excessive), (x, fitting), errors=1, dynamic=True)


def test_assert_async():
    calls = [[torch.tensor(value)] for value in (1.0, 0.0, NAN)]
    check(lambda x: torch._assert_async(x), *calls, errors=1)


def test_equal_and_allclose():
    def function(a, b):
        return (
            torch.equal(a, b),
            torch.allclose(a, b, atol=0.5),
            torch.allclose(a, b, equal_nan=True),
        )

    values = [torch.tensor([1.0, value]) for value in (1.0, 1.25, 3.0, INF, NAN)]
    check(function, *itertools.product(values, values), (values[0], values[0][:1]))


@cases(ROUNDINGS)
def test_generated_code_rounds_as_eager(function):
    check(function, [randn(2048) for _ in range(3)], backend="native")


@pytest.mark.parametrize("backend", ["reference", "native"])
@pytest.mark.parametrize("dtype", [*FLOATS, torch.int64, torch.uint8], ids=str)
def test_cross_products_round_as_in_eager(dtype, backend):
    a, b = randn(2, 50, 3).abs().to(dtype)
    check(torch.linalg.cross, (a, b), (a.t().contiguous().t(), b[:1]), backend=backend)
