"""Operators that read the memory which they write."""

import os
import random

import pytest
import torch

from against_eager import check

PROGRAMS = int(os.environ.get("RUSH_PROGRAMS", 5000 if os.environ.get("RUSH_LONG_TESTS") else 120))
BACKENDS = pytest.mark.parametrize("backend", ["reference", "native"])


def numbered(*sizes):
    return torch.randperm(torch.Size(sizes).numel()).float().reshape(sizes)


IN_LOOP_ORDER = {
    "running_sum": ("add_", lambda x: x[:, 1:].add_(x[:, :-1])),
    "shift_up": ("copy_", lambda x: x[:, 1:].copy_(x[:, :-1])),
    "own_column": ("sub_", lambda x: x.sub_(x[:, :1])),
    "own_row_expanded": ("mul_", lambda x: x.mul_(x[0].expand_as(x))),
    "transposed": ("copy_", lambda x: x[:3, :3].copy_(x[:3, :3].t())),
    "other_step": ("copy_", lambda x: x[:, :6:2].copy_(x[:, :3])),
    "out": ("add", lambda x: torch.add(x[:, :-1], 1, out=x[:, 1:])),
    "foreach": ("_foreach_add_", lambda x: torch._foreach_add_([x[:, 1:]], [x[:, :-1]])),
    "scan": ("cumsum", lambda x: torch.cumsum(x[:, :-1], 1, out=x[:, 1:])),
    "scatter": ("scatter_add_", lambda x: x.scatter_add_(1, rotation(x)[:, :3], x[:, :3])),
    "index_copy": ("index_copy_", lambda x: x.index_copy_(1, rotation(x)[0, :3], x[:, :3])),
    "bytes": ("copy_", lambda x: x.view(torch.int16)[:, 2:5].copy_(x.view(torch.int32)[:, :3])),
}

INDEPENDENT = {
    "columns": lambda x: x[:, 0].copy_(x[:, 1]),
    "far_columns": lambda x: x[1:-1, -1].copy_(x[1:-1, 1]),
    "rows": lambda x: x[0].add_(x[-1]),
    "halves": lambda x: x[:, :2].add_(x[:, -2:]),
    "rest_by_first": lambda x: x[:, 1:].sub_(x[:, :1]),
    "row_and_column": lambda x: x[1, 1:3].copy_(x[:2, 0]),
    "interleaved": lambda x: x[:, 0:6:2].mul_(x[:, 1:6:2]),
    "alternate_rows": lambda x: x[0:4:2].copy_(x[1:4:2]),
    "identical": lambda x: x[:, 1:].mul_(x[:, 1:]),
    "shift_down": lambda x: x[:, :-1].copy_(x[:, 1:]),
    "diagonal_shift_down": lambda x: x[:-1, 1:].add_(x[1:, :-1]),
    "out": lambda x: torch.cumsum(x[:, :2], 1, out=x[:, 2:4]),
    "foreach": lambda x: torch._foreach_add_([x[:, 0], x[:, 1]], [x[:, 2], x[:, 0]]),
}


def rotation(x):
    return torch.arange(1, x.size(1) + 1).expand_as(x)


def on_input_and_on_copy(write):
    def function(x):
        y = x + 1
        before = y * 2
        write(x)
        write(y)
        return before, y

    return function


@BACKENDS
@pytest.mark.parametrize("name", IN_LOOP_ORDER)
def test_a_result_that_depends_on_the_order_is_eagers(name, backend):
    operator, write = IN_LOOP_ORDER[name]
    calls = [[numbered(*sizes)] for sizes in ((4, 6), (4, 6), (5, 40), (3, 21))]
    check(on_input_and_on_copy(write), *calls, host_ops=[operator], backend=backend)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", INDEPENDENT)
def test_independent_views_stay_native(name, dynamic):
    calls = [[numbered(*sizes)] for sizes in ((5, 7), (6, 40), (9, 21))]
    counts = check(on_input_and_on_copy(INDEPENDENT[name]), *calls, dynamic=dynamic)
    assert counts.recordings == (1 if dynamic else 3)


def test_any_two_columns_are_one_path():
    def function(x, places):
        x[:, places[0]] = x[:, places[1]]

    calls = [(numbered(3, 5), torch.tensor(pair)) for pair in ((0, 1), (4, 2), (3, 3), (0, 4))]
    assert check(function, *calls).recordings == 1


def test_a_size_may_bring_views_to_overlap():
    calls = [[numbered(3, width)] for width in (9, 8, 6, 5, 4, 7)]
    check(lambda x: x[:, -3:].add_(x[:, :3]), *calls, host_ops=["add_"], dynamic=True)


def test_a_shift_raises_once_it_has_no_gaps():
    calls = [[numbered(rows, 5)] for rows in (3, 1, 2)]
    check(lambda x: x[:, :-1].copy_(x[:, 1:]), *calls, errors=1, dynamic=True)


@BACKENDS
def test_two_inputs_that_share_memory(backend):
    x, y = numbered(4, 30), numbered(4, 30)
    pairs = [(x, y), (x, x), (x[:, 1:], x), (x, x[:, 1:]), (x[:, 3:], x), (x, y)]
    calls = [(a[:, 1:21], b[:, :20]) for a, b in pairs]
    check(lambda a, b: a.add_(b) * b, *calls, host_ops=["add_"], backend=backend)


def test_statistics_that_are_one_tensor():
    def function(x, both):
        torch.batch_norm(x, None, None, both, both, True, 0.5, 1e-5, False)

    check(function, (torch.eye(2), torch.ones(2)), host_ops=["native_batch_norm"])


@BACKENDS
def test_a_write_to_one_row_of_an_expanded_input_reaches_all(backend):
    def function(x):
        x[0].add_(1)
        x[1].mul_(x[2])
        return x * 2

    calls = [[numbered(4).expand(3, 4)], [numbered(6).unfold(0, 4, 1)], [numbered(3, 4)]]
    check(function, *calls, host_ops=None, errors=None, backend=backend)


def test_windows_may_come_to_overlap():
    calls = [[numbered(length)] for length in (3, 4, 9, 3)]
    check(lambda x: x.unfold(0, 3, 2).add_(1), *calls, host_ops=["add_"], dynamic=True)


def random_view(choose, sizes):
    """Source text for a view of `x` that has these sizes, if each size of `x` is at least 7."""
    kept = choose.sample(range(3), len(sizes))
    if choose.random() < 0.7:
        kept.sort()
    index = [str(choose.choice([0, 1, 2, -1])) for _ in range(3)]
    for dim, size in zip(kept, sizes, strict=True):
        start, step = choose.randrange(3), choose.choice([1, 1, 1, 2])
        index[dim] = choose.choice([f"{start}:{start + (size - 1) * step + 1}:{step}", f"-{size}:"])
    order = [sorted(kept).index(dim) for dim in kept]
    return f"x[{', '.join(index)}].permute({order})"


@pytest.mark.parametrize("first", range(0, PROGRAMS, 60))
def test_random_pairs_of_views(first):
    for seed in range(first, min(first + 60, PROGRAMS)):
        choose = random.Random(seed)
        sizes = [choose.randint(1, 3) for _ in range(choose.randint(1, 3))]
        target = random_view(choose, sizes)
        source = random_view(choose, [size if choose.random() < 0.85 else 1 for size in sizes])
        text = f"lambda x: {target}.{choose.choice(['copy_', 'add_', 'sub_'])}({source})"
        print(seed, text)
        calls = [[numbered(*choose.choices(range(7, 10), k=3))] for _ in range(4)]
        write = eval(text)
        function = on_input_and_on_copy(write)
        errors = sum(raises(write, x.clone()) for (x,) in calls)
        check(function, *calls, host_ops=None, errors=errors, dynamic=choose.random() < 0.7)


def raises(write, x):
    try:
        write(x)
    except RuntimeError:
        return True
    return False
