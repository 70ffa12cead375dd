"""Strides that address nothing, or that may vary, still decide the layout of results."""

import itertools

import pytest
import torch
from torch import nn

from against_eager import check, close
from helpers import ramp, same_as_eager

SIZES = pytest.mark.parametrize("dynamic", [None, True])


def in_every_order(*sizes):
    for order in itertools.permutations(range(len(sizes))):
        yield torch.empty_permuted(sizes, order).copy_(ramp(*sizes))


@SIZES
@pytest.mark.parametrize("sizes", [(2, 1, 4, 4), (1, 1, 4, 4), (2, 3, 1, 1), (1, 3, 1, 4)])
def test_a_convolution_follows_the_stride_of_a_single_channel_or_pixel(sizes, dynamic):
    layer = nn.Conv2d(sizes[1], 2, 3, padding=2).requires_grad_(False)
    calls = [[x] for x in in_every_order(*sizes)]
    check(lambda x: (layer(x), layer(x * 2)), *calls, compare=close, dynamic=dynamic)


@SIZES
def test_a_symbolic_size_may_become_one(dynamic):
    def function(x):
        return nn.functional.interpolate(torch.cat([x, x], 1), scale_factor=2)

    calls = [
        [torch.empty(2, channels, 3, 3, memory_format=form).copy_(ramp(3, 3))]
        for channels in (2, 3, 1)
        for form in (torch.contiguous_format, torch.channels_last)
    ]
    check(function, *calls, dynamic=dynamic, host_ops=None)


def test_strides_that_vary_may_change_their_order():
    rows = [ramp(n, step * n)[:, ::step] for n, step in ((3, 2), (4, 3), (5, 4))]
    calls = [[x] for x in (*rows, rows[2].t(), rows[1][:1].expand(4, 4), rows[0])]
    check(lambda x: (x * 2, x.t() + x), *calls)


@same_as_eager(recordings=1)
def test_the_last_token_of_a_growing_row_is_one_program(compile):
    step = compile(lambda token: token * 2)
    tokens = ramp(1, 4)
    for _ in range(5):
        yield step(tokens[:, -1:])
        tokens = torch.cat([tokens, tokens[:, :1]], 1)


READS = {
    "all": lambda x: x.stride(),
    "one": lambda x: x.stride(0),
    "keyword": lambda x: x.stride(dim=-2),
    "view": lambda x: x.t().stride(1),
    "clone": lambda x: x.clone().stride(),
    "first_row": lambda x: x[:1].stride(0),
}


@SIZES
@pytest.mark.parametrize("name", READS)
def test_a_function_may_read_any_stride(name, dynamic):
    calls = [[ramp(2, 3)], [ramp(4, 3)], *([ramp(1, width)[:, :3]] for width in (3, 5, 7, 3))]
    check(READS[name], *calls, dynamic=dynamic)
