"""The forms that large kernels take: runs, column blocks, short rows and scalar indices."""

import pytest
import torch

import rushlight
from helpers import ramp, same_as_eager


@same_as_eager(native=True)
def test_sums_in_runs_reach_every_element(compile):
    compiled = compile(lambda x: (x.square().sum(1), x.square().sum(0), (x * x).sum()))
    for sizes in ((40, 1027), (17, 128), (129, 16), (3, 7), (0, 5)):
        yield compiled(ramp(*sizes))


@same_as_eager(native=True)
def test_columns_are_reduced_block_by_block(compile):
    def columns(x):
        y = x + 1
        return y, y.sum(1), y.amax(1), x.double().sum(1), (x - x.amin(1, keepdim=True)).sum(1)

    compiled = compile(columns)
    for sizes in ((1, 67, 1100), (3, 40, 515), (2, 1, 17), (2, 16, 512)):
        yield compiled(ramp(*sizes))


@pytest.mark.parametrize("length", [2, 3, 4])
@same_as_eager(native=True)
def test_short_rows_move_as_whole_vectors(compile, length):
    def rows(x, scale):
        stacked = torch.stack([column * k for k, column in enumerate(x.unbind(1))], 1)
        x *= scale
        return stacked, x.prod(1), x - x.sum(1, keepdim=True), x[1:].amax(1), (x > 0).all(1)

    compiled = compile(rows)
    for count in (1029, 7, 64):
        x = ramp(count, length)
        yield compiled(x, ramp(count, 1)), x


@same_as_eager(native=True)
def test_a_short_sum_of_negative_zeros_is_positive(compile):
    yield compile(lambda x: 1 / x.sum(1))(torch.full((5, 3), -0.0))


@same_as_eager(native=True)
def test_short_reductions_nest(compile):
    yield compile(lambda x: x.abs().sum(6).amax(5).sum(4).amin(3).sum(2).sum(1))(ramp(*[4] * 7))


@same_as_eager(native=True)
def test_rows_are_picked_by_scalar_indices(compile):
    compiled = compile(lambda table, rows, order: table[rows[order]].sum(1) * 2)
    yield compiled(ramp(50, 37), torch.arange(-50, 50).view(20, 5), torch.tensor([3, -1, 0]))


@same_as_eager(native=True)
def test_large_transposed_operands_and_counts(compile):
    def mixed(a, b):
        b += a.t()
        return a + (b * 2).t(), (a + 1).t().contiguous(), (a > 0).sum(), (a > 0).sum(0)

    b = ramp(260, 300)
    yield compile(mixed)(ramp(300, 260), b), b


def test_an_optimizer_updates_each_parameter_in_one_kernel():
    parameter = torch.nn.Parameter(torch.ones(777))
    parameter.grad = torch.ones(777)
    explain = rushlight.explain(torch.optim.Adam([parameter]).step)
    for _ in range(4):
        steps = explain().graphs[-1].steps
    assert sum("777" in work.summary() for step in steps for work in step.works) == 1
