"""Forms that an operator takes only at some sizes, PyTorch's own kernel among them."""

from collections.abc import Callable

import pytest
import torch
from torch.nn import functional

import rushlight
from against_eager import check, close, randn, same_values
from helpers import ramp
from rushlight import _core

Case = tuple[Callable[..., object], Callable[[int], list[torch.Tensor]], int]

# A function, its inputs by size, and the greatest size that is compiled.
RULES: dict[str, Case] = {
    "lgamma": (lambda x: x.lgamma(), lambda n: [torch.rand(n).double() + 3], 256),
    "gelu": (lambda x: functional.gelu(x), lambda n: [randn(n, dtype=torch.float64)], 256),
    "bitwise_and": (lambda a, b: a & b, lambda n: [randn(n, 2) > 0, randn(n, 2) > 0], 1 << 14),
    "_standard_gamma_grad": (torch._standard_gamma_grad, lambda n: [torch.rand(n) + 1] * 2, 256),
    "native_layer_norm_backward": (
        lambda g, x, mean, scale: torch.ops.aten.native_layer_norm_backward(
            g, x, [512], mean, scale, None, None, [True, False, False]
        )[0],
        lambda n: [randn(n, 512), randn(n, 512), torch.zeros(n, 1), torch.ones(n, 1)],
        1024,
    ),
    "cummax": (lambda x: x.cummax(0), lambda n: [randn(n)], 1024),
    "cumsum": (lambda x: x.cumsum(0), lambda n: [ramp(4, n)], 4096),
    "unique_consecutive": (lambda x: x.unique_consecutive(), lambda n: [ramp(n) // 3], 4096),
    "gather": (lambda x, i: x.gather(1, i), lambda n: [ramp(n, 8), torch.randint(8, (n, 8))], 4096),
}


@pytest.mark.parametrize("name", RULES)
def test_operator_is_left_to_pytorch_above_a_size(name: str) -> None:
    function, inputs, greatest = RULES[name]
    check(function, inputs(greatest), compare=close)
    check(function, inputs(greatest + 1), compare=close, host_ops=[name])


def test_bitwise_work_on_long_rows_is_compiled() -> None:
    x = torch.arange(-(2**15), 2**15 - 3, dtype=torch.int16)
    numbers = x.view(torch.bfloat16).nan_to_num()
    check(lambda a, b: (a.abs(), -a, a.copysign(b)), [numbers, numbers.flip(0)], backend="native")
    check(lambda a, b: (a & b, ~a), [x % 3 > 0, x % 5 > 0], backend="native")


def test_logic_on_computed_masks_stays_in_its_kernel() -> None:
    check(lambda x: (x > 0) & (x < 1), [randn(1 << 16)])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int32, torch.bfloat16])
@pytest.mark.parametrize("dims", [(0,), (2,), (1, 2), (0, 1, 2)])
def test_large_reductions_of_inputs(dims: tuple[int, ...], dtype: torch.dtype) -> None:
    x = torch.randint(-9, 9, (12, 11, 260)).to(dtype)
    for function in lambda x: x.amax(dims), lambda x: x.flip(2).float().sum(dims):
        check(function, [x], [x.transpose(0, 2).contiguous().transpose(0, 2)], backend="native")


def test_large_sum_of_equal_terms_is_exact() -> None:
    tenths = torch.full((1 << 16,), 0.1)
    check(
        lambda x: x.mean(),
        [tenths],
        compare=lambda ours, _: same_values(ours.flatten()[0], tenths[0]),
        backend="native",
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_large_ranges_and_diagonals(dtype: torch.dtype) -> None:
    def function(x):
        triangles = [x.tril(k) for k in (-(2**40), -3, 5, 2**40)]
        return triangles, x.triu(2), x[:3].diag_embed(-2), torch.eye(60, 70, dtype=dtype)

    check(function, [ramp(60, 70).to(dtype)], backend="native")
    check(lambda x: x + torch.arange(-7, 9000, 3, dtype=x.dtype), [ramp(1).double()])
    check(lambda x: x + torch.linspace(-1, 2, 4001), [ramp(1)], compare=close)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int8])
def test_narrow_elements_move_with_a_tail(dtype: torch.dtype) -> None:
    def function(x, rows):
        return torch.cat([x, x[1:]]), x[rows], x[:, 1:].clone()

    check(function, [ramp(40, 75).to(dtype), torch.tensor([3, 39, 0])], backend="native")


def test_thin_products() -> None:
    check(lambda a, b: a @ b, [ramp(50, 1), ramp(1, 60)], compare=same_values)
    check(lambda a, b: a @ b, [ramp(500, 3), ramp(3)], compare=same_values)
    check(lambda a, b: a.t() @ b, [ramp(500, 3), ramp(500)], compare=same_values)


@pytest.mark.parametrize("threads", [1, 2, 3])
def test_rows_that_meet_are_added_in_order_by_any_threads(threads: int) -> None:
    x, rows, terms = randn(20, 333), torch.randint(20, (3000,)), randn(3000, 333)
    usual = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        check(lambda x, *rest: x.index_add(0, *rest), [x, rows, terms], backend="native")
    finally:
        torch.set_num_threads(usual)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int16])
@pytest.mark.parametrize("columns", [64, 203])
def test_narrow_integers_fill_whole_registers(dtype: torch.dtype, columns: int) -> None:
    x, y = (torch.randint(-300, 300, (30, columns)).to(dtype) for _ in range(2))
    a, b = (torch.randint(3, (30, columns), dtype=torch.uint8) for _ in range(2))
    for function in (
        lambda x, y, a, b: ((x + y) ^ ~x, (x - 3 | y[:, :1]) & 77, torch.full_like(x, 5)),
        lambda x, y, a, b: (x << 3, y >> 7),
        lambda x, y, a, b: (x << 9, y >> 8),
        lambda x, y, a, b: (torch.where(a.bool(), x, y), torch.where(b[:, :1].bool(), x, 2)),
        lambda x, y, a, b: ((a == b) ^ a.logical_not(), (a != 1).to(torch.uint8), a.logical_or(b)),
    ):
        check(function, [x, y, a, b], backend="native")


@pytest.mark.parametrize("bits", [4, 31, 51, 52, 53, 62])
def test_division_of_long_integers(bits: int) -> None:
    a = torch.randint(-(2**bits), 2**bits, (2000,))
    a[:8] = torch.tensor([-(2**bits), 2**bits - 1]).repeat(4)
    b = torch.randint(-(2**bits), 2**bits, (2000,)) >> torch.randint(bits, (2000,)) | 1
    b[:4] = -1
    check(lambda a, b: (a // b, a % b, a.fmod(b)), [a, b], backend="native")


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_halves_convert_as_they_move(dtype: torch.dtype) -> None:
    every = torch.arange(-(2**15), 2**15 - 3, dtype=torch.int16).view(dtype)
    check(lambda x, y: (x.float(), y.to(dtype)), [every, randn(5003) ** 9], backend="native")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_results_that_are_mostly_zeros(dtype: torch.dtype) -> None:
    def function(x):
        triangles = [(x.tril(k), x.mT.triu(-k)) for k in (-9, -2, 0, 7)]
        return triangles, x[:, :, :40].diag_embed(), x[0, :, :33].diag_embed(0, -1, -2)

    check(function, [ramp(2, 9, 700).to(dtype)], backend="native")


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
@pytest.mark.parametrize("ignored", [-100, 7])
def test_gradient_of_likelihood_among_many_classes(dtype: torch.dtype, ignored: int) -> None:
    def function(given, x, target, weight):
        total = weight.new_ones(())
        return torch.ops.aten.nll_loss_backward(given, x, target, weight, 0, ignored, total)

    given, x, weight = (ramp(*sizes).to(dtype) for sizes in ((5,), (5, 130), (130,)))
    check(function, [given, x, torch.tensor([0, ignored, 129, 3, 3]), weight], backend="native")


def test_large_layouts_are_turned_and_shuffled() -> None:
    def function(x, y, image):
        joined = [join([x, y, x], dim) for join in (torch.cat, torch.stack) for dim in (0, 1)]
        return joined, functional.pixel_shuffle(image, 2), x.argmax(0)

    image = ramp(3, 5, 4, 148).movedim(-1, 1)
    check(function, [ramp(130, 150).t(), ramp(150, 130), image], backend="native")


def test_terms_in_bfloat16_are_rounded_one_by_one() -> None:
    def function(x, rows, columns, terms):
        singles = x.index_put((rows, columns), terms[:, 0], accumulate=True)
        return singles, x.index_put((rows,), terms, accumulate=True)

    x, terms = randn(4, 37).bfloat16(), randn(500, 37).bfloat16()
    terms[:3, 1] = torch.tensor([torch.nan, torch.inf, -torch.inf])
    inputs = [x, torch.randint(4, (500,)), torch.randint(3, (500,)), terms]
    check(function, inputs, compare=same_values)


@pytest.mark.parametrize("sizes", [(70, 301), (3, 9001), (1001, 45), (9, 33, 40)])
def test_sums_by_groups_miss_no_term(sizes: tuple[int, ...]) -> None:
    def function(x):
        return x.sum(), x.sum(0), x.sum(-1), (x * x).sum(-1), x.abs().sum((0, 1))

    check(function, [ramp(*sizes)], backend="native")


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("queries", [2, 75])
def test_attention_gives_its_totals_in_the_same_pass(queries: int, causal: bool) -> None:
    def function(query, key, mask):
        attend = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
        return attend(query, key, key * 2, is_causal=causal, attn_mask=None if causal else mask)

    inputs = [ramp(2, 3, queries, 8) / 8, ramp(2, 3, 130, 8) / 8, ramp(queries, 130) / 8]
    inputs[2][1] = -torch.inf
    check(function, inputs, compare=close)
    assert str(rushlight.explain(function)(*inputs)).count("routine  attention") == 1


def last(*sizes: int) -> torch.Tensor:
    return ramp(*sizes).contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("name", ["avg_pool2d", "max_pool2d_with_indices"])
def test_padded_pooling_of_an_input_is_left_to_pytorch(name: str) -> None:
    def pool(x):
        return getattr(torch.ops.aten, name)(x, [3, 3], [2, 2], [1, 1])

    check(pool, [last(3, 300, 9, 9)], host_ops=[name])
    check(pool, [last(2, 300, 9, 9)], backend="native")
    check(pool, [last(300, 3, 9, 9)], backend="native")
    check(lambda x: pool(x.relu()), [last(3, 300, 9, 9)], backend="native")


def test_rules_that_hold_only_without_avx512() -> None:
    def function(image, rows):
        return functional.max_pool2d(image, 3, 1, 1), torch.diag_embed(rows)

    left = [] if _core.toolchain()[1] == "avx512" else ["diag_embed", "max_pool2d_with_indices"]
    check(function, [last(3, 300, 9, 9), ramp(2000, 3).double()], host_ops=left)
    check(function, [last(2, 300, 9, 9), ramp(1800, 3).double()], backend="native")


def test_gradient_of_wide_reflections_is_left_to_pytorch() -> None:
    def function(gradient, x):
        return torch.ops.aten.reflection_pad2d_backward(gradient, x, [2] * 4)

    name = "reflection_pad2d_backward"
    check(function, [last(9, 300, 10, 10), last(9, 300, 6, 6)], host_ops=[name])
    check(function, [last(2, 300, 24, 24), last(2, 300, 20, 20)], backend="native")


@pytest.mark.parametrize("taps", [5, 7])
@pytest.mark.parametrize("width", [7, 16, 19, 28])
def test_depthwise_rows_share_their_loads(taps: int, width: int) -> None:
    def function(x, weight):
        return functional.conv2d(x, weight, padding=(1, taps // 2), groups=20)

    weight = ramp(20, 1, 3, taps)
    check(function, [ramp(2, 20, 5, width), weight], [last(2, 20, 5, width), weight])


def test_shallow_products() -> None:
    for depth in 2, 7:
        check(lambda a, b: a.t() @ b, [ramp(depth, 61), ramp(depth, 1031)], compare=same_values)
