"""Large programs, large data, long runs and odd names."""

import gc
import os
import resource
import weakref
from pathlib import Path

import pytest
import torch
from torch import nn

import rushlight

MEGABYTE = 2**20
long_test = pytest.mark.skipif(
    os.environ.get("RUSH_LONG_TESTS", "0") == "0", reason="set RUSH_LONG_TESTS=1"
)


@pytest.fixture
def one_thread():
    """PyTorch's threads spin, which makes many small calls slow on a busy machine."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@long_test
def test_more_than_2_to_the_31_elements():
    def work(x, rows):
        x += 1
        table = x.view(-1, 8)
        return x.sum(dtype=torch.uint8), table[rows], table.amax(0), x[-3:] * 2, x.flip(0)[:2]

    compiled = rushlight.compile(work, fullgraph=True, dynamic=True)
    rows = torch.tensor([0, -1])
    compiled(torch.zeros(64, dtype=torch.uint8), rows)
    x = torch.zeros(2**31 + 72, dtype=torch.uint8)
    x[-1] = 5
    total, picked, greatest, last, first = compiled(x, rows)
    assert total == 72 + 5
    assert picked.tolist() == [[1] * 8, [1] * 7 + [6]]
    assert greatest.tolist() == [1] * 7 + [6]
    assert (last.tolist(), first.tolist()) == ([2, 2, 12], [6, 1])
    assert rushlight.stats(compiled).recordings == 1


def test_offsets_beyond_2_to_the_31():
    def work(x, rows):
        x[-1] += 1
        return x[rows], x.sum(0), x.t() * 2

    # Only the pages that are touched are ever given memory.
    x = torch.empty(2**32 + 64, dtype=torch.uint8).as_strided((5, 40), (2**30, 1))
    dense, rows = torch.arange(200).view(5, 40).to(torch.uint8), torch.tensor([4, 0, 3])
    x.copy_(dense)
    compiled = rushlight.compile(work, fullgraph=True)
    for _ in range(2):
        assert all(map(torch.equal, compiled(x, rows), work(dense, rows)))


def unrolled(count):
    """A loop over a long range would be rolled, and make a small graph."""
    return [None] * count


def test_a_long_chain_of_tensors():
    def chain(x):
        for _ in unrolled(2000):
            x = (x + 3).neg()
        return x

    x = torch.arange(5.0)
    assert torch.equal(rushlight.compile(chain, fullgraph=True)(x), chain(x))


def test_a_long_chain_of_copies():
    def chain(x):
        for _ in unrolled(30_000):
            x = x.clone()
        return x

    x = torch.arange(5.0)
    assert torch.equal(rushlight.compile(chain, fullgraph=True)(x), x)


@pytest.mark.parametrize("kind", [int, float])
def test_a_long_chain_of_numbers(kind):
    def chain(x):
        number = x.item()
        for _ in unrolled(20_000):
            number = (number * 3 + 1) % 1001
        return x + number

    compiled = rushlight.compile(chain, fullgraph=True)
    for start in (1, 2):
        assert compiled(torch.tensor(kind(start))) == chain(torch.tensor(kind(start)))


def nested(value, depth):
    for _ in range(depth):
        value = [value]
    return value


def innermost(value):
    while isinstance(value, list):
        value = value[0]
    return value


def with_itself(x):
    cycle = [x]
    cycle.append(cycle)
    return cycle


def test_a_result_nested_too_deeply():
    def build(x):
        return nested(x + 1, 5000)

    with pytest.raises(rushlight.CaptureError, match=r"nested more than \d+ deep"):
        rushlight.compile(build, fullgraph=True)(torch.ones(1))
    with pytest.warns(rushlight.FallbackWarning):
        assert innermost(rushlight.compile(build)(torch.ones(1))) == 2


def test_a_deeply_nested_argument():
    compiled = rushlight.compile(lambda value: innermost(value) + 1, fullgraph=True)
    for number in (1, 2):
        assert compiled(nested(torch.tensor(number), 5000)) == number + 1


def test_an_argument_nested_too_deeply_to_hand_to_a_builtin():
    def describe(x, value):
        return x + len(repr(value))

    compiled = rushlight.compile(describe, fullgraph=True)
    assert compiled(torch.zeros(1), nested(0, 300)) == 601
    assert compiled(torch.zeros(1), nested(1000, 300)) == 604
    assert "repr" in rushlight.stats(compiled).host_ops


def test_a_result_that_contains_itself():
    compiled = rushlight.compile(lambda x: with_itself(x + 1), fullgraph=True)
    for _ in range(2):
        result = compiled(torch.ones(1))
        assert result[0] == 2
        assert result[1] is result


def test_a_container_that_is_too_large_to_guard():
    def total(x, values):
        return x + sum(values)

    values = [1] * 300_000
    compiled = rushlight.compile(total, fullgraph=True)
    assert compiled(torch.zeros(1), values) == 300_000
    values[-1] = 5
    assert compiled(torch.zeros(1), values) == 300_004
    assert rushlight.stats(compiled).host_ops == ["sum"]


@pytest.mark.parametrize(
    "name",
    ['*/ #error "x" /*', "line\n#error x", "ends in \\", "%s%n", "??/", "łódź \udcff", "x" * 5000],
    ids=["comment", "newline", "backslash", "format", "trigraph", "bytes", "long"],
)
def test_odd_file_and_function_names(name):
    def work(x):
        return x * 3 + 1 if x.sum() > 0 else x

    work.__code__ = work.__code__.replace(co_filename=name, co_name=name, co_qualname=name)
    work.__name__ = work.__qualname__ = name
    compiled = rushlight.compile(work, fullgraph=True)
    assert compiled(torch.ones(2)).tolist() == [4, 4]
    (variant,) = compiled._capture.variants
    assert variant.kernels()
    assert not any(name in kernel for kernel in variant.kernels())
    assert "\n#error" not in variant.text()


def resident_bytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


@pytest.mark.usefixtures("one_thread")
def test_200_000_calls_do_not_grow_the_process():
    def step(state, x, rate):
        state["total"] += x * rate
        state["calls"] += 1
        if torch.rand(()) < 0.5:
            return {"view": state["total"][1:], "number": x.sum().item()}
        return [x.kthvalue(1)[0], x + 1]

    compiled = rushlight.compile(step, fullgraph=True)
    state, x = {"total": torch.zeros(8), "calls": 0}, torch.ones(8)
    for call in range(100):
        compiled(state, x, call / 7)
    before = resident_bytes()
    for call in range(200_000):
        compiled(state, x, call / 7)
    growth = resident_bytes() - before
    print(f"grew by {growth / MEGABYTE:.2f} MB")
    assert growth < 20 * MEGABYTE
    assert state["calls"] == 200_100


@pytest.mark.usefixtures("one_thread")
def test_1000_dropped_functions_do_not_grow_the_process():
    def compile_and_drop(number):
        weight = torch.full((128, 128), float(number))

        def work(x):
            y = (x @ weight + number).relu()
            return y.kthvalue(1)[0] if y.sum() >= 0 else y

        assert rushlight.compile(work, fullgraph=True)(torch.zeros(2, 128))[0] == number

    for number in range(2, 20):
        compile_and_drop(number)
    before = resident_bytes()
    for number in range(20, 1020):
        compile_and_drop(number)
    growth = resident_bytes() - before
    print(f"grew by {growth / MEGABYTE:.2f} MB")
    assert growth < 20 * MEGABYTE


def is_alive(reference):
    gc.collect()
    return reference() is not None


@pytest.mark.parametrize("trains", [False, True], ids=["inference", "training"])
def test_a_dropped_models_weights_are_freed(trains):
    model = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 1))
    compiled = rushlight.compile(model, fullgraph=True)
    for _ in range(2):
        with torch.set_grad_enabled(trains):
            loss = compiled(torch.ones(2, 8)).sum()
        if trains:
            loss.backward()
    storage = weakref.ref(model[0].weight.untyped_storage())
    assert is_alive(storage)
    del model, compiled, loss
    assert not is_alive(storage)


def test_a_function_that_lives_on_frees_the_model_it_was_given():
    compiled = rushlight.compile(lambda model, x: model(x), fullgraph=True)
    model = nn.Linear(8, 8)
    compiled(model, torch.ones(2, 8))
    storage = weakref.ref(model.weight.untyped_storage())
    assert is_alive(storage)
    del model
    assert not is_alive(storage)
