"""Among equal elements and repeated indices, the one that wins is eager's."""

import pytest
import torch

import rushlight
from against_eager import FLOATS, NAN, check


def tied_rows(length, levels, dtype):
    x = (torch.randint(levels, (5, length)) - levels // 2).to(dtype)
    if dtype.is_floating_point:
        x[1, ::5], x[2, ::3], x[3, length // 2] = NAN, -0.0, NAN
    return x


@pytest.mark.parametrize("dtype", [*FLOATS, torch.int64, torch.int32, torch.uint8])
def test_topk(dtype):
    calls = [
        (tied_rows(length, levels, dtype), k)
        for length in (2, 3, 4, 8, 16, 17, 47, 63, 64, 127, 128, 300, 2000)
        for levels in (1, 3, length // 2 + 1, 20 * length)
        for k in {1, 2, length // 64, length // 64 + 1, length // 4, length - 1, length}
    ]

    def function(x, k):
        return x.topk(k), x.topk(k, largest=False), x.t().topk(k, 0)

    check(function, *calls, dynamic=True)


@pytest.mark.parametrize("length", [10, 40, 100, 1000])
def test_topk_whose_only_tie_is_for_the_last_place(length):
    rows = torch.stack([torch.randperm(length) for _ in range(50)])
    calls = [(rows.masked_fill(rows == k, k - 1).float(), k) for k in (1, 2, 5, 8)]
    check(lambda x, k: x.topk(k, largest=False), *calls, backend="native")


def test_topk_where_eager_turns_to_a_heap():
    """Rows that rise and fall make the median of three a poor pivot again and again."""
    rising = [torch.arange(n, dtype=torch.float32) for n in (300, 1001, 20_000)]
    rows = [torch.cat([x, x.flip(0)]) // step for x in rising for step in (1, 3)]
    calls = [(x, len(x) * eighths // 8) for x in rows for eighths in range(1, 9)]
    check(lambda x, k: (x.topk(k), x.topk(k, largest=False)), *calls)


@pytest.mark.parametrize("dtype", FLOATS)
def test_multinomial_that_must_take_categories_without_weight(dtype):
    calls = [[torch.rand(4, length).to(dtype)] for length in (8, 40, 700)]
    for (weights,) in calls:
        weights[:2, 3:] = 0
    check(lambda weights: weights.multinomial(6), *calls)


@pytest.mark.parametrize("transposed", ["", "index", "values", "index values"])
def test_the_last_value_for_a_repeated_index(transposed):
    def laid_out(name, x):
        return x.t().contiguous().t() if name in transposed else x

    index = laid_out("index", torch.randint(12, (5, 6)))
    values = laid_out("values", torch.randn(5, 6))
    host_ops = ["index_put"] if transposed else []
    check(lambda i, x: torch.zeros(12).index_put((i,), x), (index, values), host_ops=host_ops)


def test_the_text_of_a_graph_keeps_the_choice():
    graph = rushlight.trace(lambda x: x.topk(2).indices, torch.zeros(8))
    assert "topk=true" in str(graph)
