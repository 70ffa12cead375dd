"""Forms that an operator takes only at some sizes, PyTorch's own kernel among them."""

from collections.abc import Callable

import pytest
import torch
from torch.nn import functional

from against_eager import check, close, randn, same_values
from helpers import ramp

Case = tuple[Callable[..., object], Callable[[int], list[torch.Tensor]], int]

# A function, its inputs by size, and the greatest size that is compiled.
RULES: dict[str, Case] = {
    "lgamma": (lambda x: x.lgamma(), lambda n: [torch.rand(n) + 3], 256),
    "gelu": (lambda x: functional.gelu(x), lambda n: [randn(n, dtype=torch.float64)], 256),
    "bitwise_and": (lambda a, b: a & b, lambda n: [randn(n) > 0, randn(n) > 0], 1 << 15),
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
