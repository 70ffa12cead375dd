"""Random programs agree with eager. RUSH_LONG_TESTS=1 runs many; RUSH_PROGRAMS=n runs n of each."""

import os

import pytest
import torch

import rushlight
from against_eager import check
from random_programs import difference, generate, shrink

LONG = os.environ.get("RUSH_LONG_TESTS", "0") != "0"


@pytest.fixture(autouse=True)
def one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.mark.parametrize(
    ("backend", "large", "first", "quick", "long"),
    [
        ("reference", False, 100_000, 400, 20_000),
        ("eager", False, 200_000, 150, 5000),
        ("native", False, 300_000, 30, 2000),
        ("native", True, 400_000, 20, 1000),
    ],
    ids=["reference", "eager", "native", "native-large"],
)
def test_programs_agree_with_eager(backend, large, first, quick, long):
    count = int(os.environ.get("RUSH_PROGRAMS", long if LONG else quick))
    for seed in range(first, first + count):
        program = generate(seed, large)
        if difference(program, backend):
            shrink(program, backend)
            pytest.fail(f"{difference(program, backend)}\n{program}", pytrace=False)


def test_a_wrong_result_is_noticed(monkeypatch):
    def compile_wrongly(function, **_):
        return lambda *arguments: [result.clone() for result in function(*arguments)]

    monkeypatch.setattr("rushlight.compile", compile_wrongly)
    assert any(difference(generate(seed), "native") for seed in range(20))


def test_a_path_for_size_0_beside_one_that_also_admits_it():
    def work(x, flag):
        x[3:] += 1
        return x + 1 if flag else x - 1

    sizes_and_flags = [(2, True), (0, False), (2, False), (0, True), (7, True), (0, False)]
    calls = [(torch.ones(2 * size)[::2], torch.tensor(flag)) for size, flag in sizes_and_flags]
    check(work, *calls, dynamic=True)


def test_strides_that_tie_are_ordered_by_size():
    calls = [(torch.ones(rows, 5),) for rows in (6, 4, 9, 5)]
    check(lambda x: x.unfold(0, 3, 1) + 1, *calls, dynamic=True)


def test_an_empty_sum_that_crashes_gcc_12():
    def total(x):
        y = x[:-1] + 1
        return y, y[:, 64:].sum()

    check(total, (torch.ones(128, 1).t(),), backend="native")


@pytest.mark.parametrize("backend", ["reference", "native"])
def test_an_unused_scatter_still_checks_its_indices(backend):
    def work(x, indices):
        x.clone().scatter_(0, indices, 1)
        return x + 1

    calls = [(torch.ones(3), torch.tensor([index])) for index in (2, 3)]
    check(work, *calls, errors=1, backend=backend)


@pytest.mark.parametrize("backend", ["reference", "native"])
def test_a_copy_made_between_two_writes_has_its_own_memory(backend):
    def work(x):
        x[1] = 5
        between = x.clone()
        x[2] = 7
        return between

    check(work, (torch.ones(4),), backend=backend)


def test_a_comparison_follows_its_left_operands_layout():
    check(lambda x, y: x < y + 1, (torch.ones(4, 3).t(), torch.ones(3, 4)), dynamic=True)


def test_a_dtype_view_raises_where_a_last_size_of_one_has_another_stride():
    def fn(x):
        return (x[:-1, ::3] + 0.0).view(torch.uint8)

    compiled = rushlight.compile(fn, fullgraph=True, dynamic=True, backend="eager")
    compiled(torch.ones(3, 9))
    for run in (fn, compiled):
        with pytest.raises(RuntimeError, match="stride"):
            run(torch.ones(8, 1))


@pytest.mark.parametrize("backend", ["eager", "reference"])
def test_a_wider_view_raises_where_any_size_of_one_has_an_odd_stride(backend):
    def widen(x):
        return (x[:, 1:-1, 0].unfold(1, 2, 1) + 0.0).view(torch.int64)

    calls = [(torch.ones(1, rows, 7),) for rows in (6, 8, 4, 9)]
    check(widen, *calls, errors=1, dynamic=True, backend=backend, host_ops=None)
