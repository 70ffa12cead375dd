"""Large values have memory only while they are needed, and no path finds one gone too early."""

import gc
import itertools
import weakref

import pytest
import torch

import rushlight
from helpers import ramp, same_as_eager


def on_the_host(x):
    return x.cummax(1)[0]


@pytest.mark.parametrize("layer", [lambda x: x.cumsum(1), on_the_host], ids=["native", "host"])
@pytest.mark.parametrize("order", [1, -1], ids=["forwards", "backwards"])
@same_as_eager
def test_each_new_path_may_read_what_the_others_had_dropped(compile, layer, order):
    @compile
    def work(x, flags):
        a, b = layer(x), layer(x + 1)
        c = layer(a - b) if flags[0] else layer(x * 2)
        if flags[1]:
            a[3:5] = 7  # in the memory that the first block has made
        d = layer(c.clamp(-9, 9)) + layer(x - 3)
        return d + a + b if flags[2] else d

    for flags in list(itertools.product([False, True], repeat=3))[::order] * 2:
        yield work(ramp(200, 64), torch.tensor(flags))


@pytest.mark.parametrize("rows", [3, 300, 40_000])
@same_as_eager
def test_a_loop_carries_values_of_any_size(compile, rows):
    @compile
    def work(x, turns):
        older, newer = x + 1, x.cumsum(1)
        while turns > 0:
            step = on_the_host(older) if turns % 3 == 0 else older.cumsum(1)
            older, newer, turns = newer, (step + newer) % 17, turns - 1
        return older, newer

    for turns in (9, 2, 14):
        yield work(ramp(rows, 32), torch.tensor(turns))


@same_as_eager(recordings=1)
def test_one_program_serves_as_a_small_block_and_as_a_large_one(compile):
    def work(x, weights):
        kept = []
        for weight in weights:
            x = (x @ weight) % 5
            kept.append(x.cumsum(0) % 7)
        return sum(kept)

    work = compile(work, dynamic=True)
    weights = [torch.nn.Parameter(ramp(32, 32) + k, requires_grad=False) for k in range(4)]
    for rows in (5, 90_000, 7, 2000, 70_000):
        yield work(ramp(rows, 32), weights)


def test_reset_frees_the_programs_without_the_garbage_collector():
    compiled = rushlight.compile(lambda x: x + 1, fullgraph=True)
    gc.disable()
    try:
        compiled(torch.ones(3))
        (program,) = map(weakref.ref, compiled._capture.variants)
        rushlight.reset()
        assert program() is None
    finally:
        gc.enable()
