"""A job's first calls take at most 1.25 times eager's memory, plus 50 MB."""

import ctypes
import json
import os
import sys
import traceback
from pathlib import Path

import pytest
import torch
from torch import nn

import rushlight
from helpers import run_python

ROWS = 50_000  # of 64 floats, which is 12 MB
JOBS = {}


def job(make):
    """`make` takes `compile`, and returns what to call."""
    JOBS[make.__name__] = make
    return make


def matrices(count, rows=64):
    return [torch.randn(rows, 64) / 8 for _ in range(count)]


@job
def gradients_add_up_over_small_batches(compile):
    model, batches = nn.Linear(2048, 1024), torch.randn(16, 4, 2048)

    def step():
        model.zero_grad()
        for batch in batches:
            model(batch).square().mean().backward()

    return compile(step)


@job
def a_deep_network_is_trained(compile):
    model = nn.Sequential(*(m for _ in range(16) for m in (nn.Linear(64, 64), nn.GELU())))
    x = torch.randn(ROWS, 64)

    def step():
        model.zero_grad()
        model(x).sum().backward()

    return compile(step)


@job
def adam_steps_before_a_branch(compile):
    model = nn.Sequential(*(nn.Linear(1024, 1024) for _ in range(10)))
    optimizer, x = torch.optim.Adam(model.parameters()), torch.randn(4, 1024)

    def step():
        optimizer.zero_grad()
        (loss := model(x).square().mean()).backward()
        optimizer.step()
        if loss.isnan():
            raise ValueError

    return compile(step)


def checked_layers(compile, activation):
    weights, x = matrices(10), torch.randn(ROWS, 64)

    def forward():
        y = x
        for weight in weights:
            y = activation(y @ weight)
            if y.isnan().any():
                raise ValueError
        return y

    return compile(forward)


@job
def each_layer_is_checked(compile):
    return checked_layers(compile, torch.tanh)


@job
def each_layer_of_pytorch_is_checked(compile):
    return checked_layers(compile, lambda y: y.cummax(1)[0])


@job
def a_sum_has_terms_of_any_size(compile):
    weights, x = matrices(12, 4), torch.randn(ROWS, 4)
    total = compile(lambda x: sum((x @ w).cumsum(1) for w in weights), dynamic=True)
    return lambda: total(x)


@job
def only_a_row_of_each_product_is_needed(compile):
    weights, x = matrices(12, 4), torch.randn(ROWS, 4)
    return compile(lambda: torch.stack([(x @ w)[-1] * 2 for w in weights]))


@job
def siblings_read_one_input(compile):
    x, row = torch.randn(ROWS, 64), torch.randn(1, ROWS)
    scales = list(range(1, 13))
    return compile(lambda: [row @ (x * scale).tanh() for scale in scales])


@job
def products_are_computed_twice(compile):
    weights, x = matrices(10, 4), torch.randn(ROWS, 4)

    def spread():
        middle = sum((x @ w).mean() for w in weights)
        return sum((x @ w - middle).abs().sum() for w in weights)

    return compile(spread)


@job
def a_list_is_replaced_item_by_item(compile):
    x, scales = torch.randn(ROWS, 64), list(range(1, 13))

    def work():
        items = [(x * scale).cumsum(1) for scale in scales]
        for k in range(len(items)):
            items[k] = items[k].tanh()
        return items

    return compile(work)


@job
def empty_tensors_are_filled(compile):
    x = torch.randn(ROWS, 64)

    def work():
        y = x
        for _ in [None] * 10:
            z = torch.empty_like(y)
            z[:, :32], z[:, 32:] = y[:, 32:], y[:, :32].cumsum(1)
            y = z
        return y

    return compile(work)


@job
def eager_work_follows_the_call(compile):
    x = torch.randn(8 * ROWS, 64)
    total = compile(lambda: (x.cumsum(1) * 2).cumsum(1).sum())
    return lambda: total() + x.neg().abs().sum()


@job
def a_few_rows_of_a_buffer_are_replaced(compile):
    buffer, places, rows = torch.ones(8 * ROWS, 64), torch.tensor([5, 9]), torch.randn(2, 64)

    def replace():
        old = buffer[places]
        buffer[places] = rows
        buffer.index_copy_(0, places + 1, rows)
        return old * 2

    return compile(replace)


@job
def a_large_state_decays_before_a_branch(compile):
    state = torch.ones(8 * ROWS, 64)
    return compile(lambda: 1 if state.mul_(0.5).sum() > 0 else 0)


@job
def a_loop_fills_a_large_buffer(compile):
    buffer = torch.zeros(1500, 16384)

    def fill():
        row = torch.ones(16384)
        for turn in range(len(buffer)):
            row = row * 0.5 + 1
            buffer[turn] = row

    return compile(fill)


@job
def each_turn_of_a_loop_has_a_join_that_carries_a_longer_list(compile):
    def walk(x):
        trail = []
        for _ in range(180):
            x = x * 0.5 + 1 if x.sum() > 0 else -x
            trail.append((x, x.max()))
        return trail

    compiled = compile(walk)
    return lambda: compiled(torch.ones(4))


@job
def thousands_of_small_operators_lie_between_branches(compile):
    layers = [nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.GELU()) for _ in range(4)] * 560

    def deep(x):
        for place, layer in enumerate(layers):
            x = layer(x)
            if place % 40 == 0 and x.isnan().any():
                break
        return x

    compiled = compile(deep)
    return torch.no_grad()(lambda: compiled(torch.ones(3, 8)))


def megabytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) / 1024 for line in lines if line.startswith(field))


def gain_of_three_calls(call):
    before = megabytes("RssAnon")
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    for _ in range(3):
        call()
    return megabytes("VmHWM") - megabytes("RssFile") - before


def report_from_child(name, engine, compile):
    if os.fork():
        os.wait()
        return
    try:
        print(json.dumps([name, engine, gain_of_three_calls(JOBS[name](compile))]), flush=True)
    except Exception:
        traceback.print_exc(file=sys.stdout)
        sys.stdout.flush()
    os._exit(0)


@pytest.fixture(scope="module")
def peaks():
    printed = run_python(__file__)
    assert "Traceback" not in printed, printed
    return {(name, engine): peak for name, engine, peak in map(json.loads, printed.splitlines())}


@pytest.mark.parametrize("name", JOBS)
def test_the_peak_is_near_eagers(peaks, name):
    assert peaks[name, "rushlight"] <= 1.25 * peaks[name, "eager"] + 50


if __name__ == "__main__":
    M_MMAP_THRESHOLD = -3
    ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 128 << 10)  # freed tensors go back at once
    torch.set_num_threads(1)
    torch.optim.Adam([torch.ones(1)])  # which imports much, and only once
    rushlight.compile(lambda x: x + 1)(torch.ones(2))
    for name in JOBS:
        report_from_child(name, "eager", lambda function, **_: function)
        report_from_child(
            name, "rushlight", lambda f, **o: rushlight.compile(f, fullgraph=True, **o)
        )
