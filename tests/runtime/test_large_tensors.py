"""Forms that only large tensors get: narrow positions, borders in place, shared scatters, bands."""

import pytest
import torch
import torch.nn.functional as F

import rushlight
from against_eager import NAN, check, close, randn


def with_ties(*sizes):
    x = torch.randint(5, sizes).float()
    return x.masked_fill(torch.rand(sizes) < 0.002, NAN)


def test_positions_of_extremes():
    def positions(x):
        return x.argmax(), x.nan_to_num(0).argmin(), x.argmax(0), x.min(1), x.long().argmax(2)

    check(positions, (with_ties(7, 37, 29),), backend="native")


@pytest.mark.parametrize("options", [(2,), (3, 2, 1), (3, 2, 0, 2, True)])
def test_positions_of_pooled_maxima(options):
    def pool(x):
        return F.max_pool2d(x, *options, return_indices=True)

    check(
        pool,
        (with_ties(2, 3, 37, 30),),
        (torch.full((2, 3, 37, 30), -torch.inf),),
        backend="native",
    )


def test_an_ignored_target_is_no_class_in_32_bits():
    ignored = 2**32 + 3

    def gradient(x, target):
        return torch.autograd.grad(F.nll_loss(x, target, ignore_index=ignored), x)

    target = torch.randint(100, (64,)).index_fill(0, torch.tensor([1, 7]), ignored)
    check(gradient, (randn(64, 100).requires_grad_(), target), backend="native")


@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
@pytest.mark.parametrize("widths", [(3, 2), (1, 0, 2, 4), (0, 2, 1, 1, 2, 0)])
def test_padding(mode, widths):
    sizes = {2: (8, 3000), 4: (9, 50, 41), 6: (2, 20, 21, 22)}[len(widths)]
    check(lambda x: F.pad(x * 2, widths, mode), (randn(*sizes),), backend="native")


def set_edges(grid):
    before = grid[0] + 1
    grid[0] = grid[-2]
    grid[:, -1] = -grid[:, 1] + grid[:, -1]
    grid[1:3] += grid[5:7].flip(0) * grid[9]
    return before


def test_edges_are_set_from_the_same_tensor():
    check(set_edges, (randn(70, 90),), (randn(90, 70).t(),), (randn(40, 200),), backend="native")


@pytest.mark.parametrize("dim", [0, 1, 2])
def test_threads_share_a_scatter_only_where_they_cannot_meet(dim):
    def scatter(x, index, source):
        return x.scatter_add(dim, index, source), x.transpose(0, 2).scatter(dim, index, 1.0)

    index = torch.randint(4, (40, 40, 40))
    check(scatter, (randn(40, 40, 40), index, randn(40, 40, 40)), backend="native")


def test_work_on_a_weight_does_not_cut_a_band():
    def normalize(x, weight):
        return x * x.square().mean(-1, keepdim=True).rsqrt() * weight.exp()

    arguments = randn(256, 512), randn(512)
    check(normalize, arguments, compare=close, backend="native")
    assert str(rushlight.explain(normalize)(*arguments)).count("with above") == 2


def test_integers_on_both_sides_of_32_bits():
    def convert(i, j):
        return i // j, i % j, i.float(), i.double(), (i.double() - 0.5).long()

    near = (
        torch.tensor([2**31, -(2**31), 0, 2**40]).repeat_interleave(16) + torch.arange(64) % 16 - 8
    )
    for divisor in (-1, 7, 2**31, -(2**31)):
        check(convert, (near, torch.full_like(near, divisor)), backend="native")


@pytest.mark.parametrize("width", [3, 8, 20])
def test_distances_between_pairs_of_rows(width):
    def distances(points, centres):
        gaps = points[:, None] - centres
        scaled = (points[:, None] - centres.flip(0)) / centres.exp()
        return (
            scaled.square().sum(-1),
            (points[:, None] * centres[::2]).amax(-1),
            gaps,
            gaps.sum(-1),
        )

    calls = [(randn(count, width) / 3, randn(19, width) / 3) for count in (700, 650, 1)]
    check(distances, *calls, compare=close, backend="native")


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_few_sums_over_the_same_costly_rows(dynamic):
    def weighted(scores, weights):
        terms = scores.abs().sqrt() * weights[:, None]
        return terms.sum(2), terms.amax(2)

    def squares(*sizes):
        return torch.randint(9, sizes).float().square()

    calls = [(squares(rows, 333), squares(3, 333)) for rows in (517, 70)]
    check(weighted, *calls, backend="native", dynamic=dynamic)
