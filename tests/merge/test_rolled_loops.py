"""A loop whose state recurs is one native loop, whatever its trip count."""

import itertools
import random
import signal
import types

import pytest
import torch

import rushlight
from helpers import attempt, ramp, run_python, same_as_eager

X = ramp(8)


def count_down(x):
    steps = 0
    while x.sum() > 1:
        x, steps = x - 1, steps + 1
    return x, steps


@pytest.mark.parametrize("trips", [range(501), [300, 0, 1, 2, 3, 500, 7], range(500, -1, -20)])
@same_as_eager(recordings=5, native=True)
def test_a_while_loop_on_a_tensor(compile, trips):
    function = compile(count_down)
    for count in trips:
        yield function(torch.tensor([count + 0.5]))


@same_as_eager(recordings=8, native=True)
def test_a_while_loop_on_an_argument(compile):
    @compile
    def collatz(x, n):
        while n != 1:
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            x = x + 1
        return x

    for n in range(1, 60):
        yield collatz(X, n)


def test_while_loop_rolls_like_a_while():
    @rushlight.compile(fullgraph=True)
    def function(x, limit):
        return torch.while_loop(lambda k, x: k < limit, lambda k, x: (k + 1, x + 2), (0, x))

    for limit in (400, 3, 0, 1, 77, 2):
        count, result = function(X, torch.tensor(limit))
        assert count == limit
        assert torch.equal(result, X + 2 * limit)
    assert rushlight.stats(function).recordings <= 5


class Walkers:
    def __init__(self):
        self.place, self.age, self.resets = torch.zeros(16, 2), torch.zeros(16), 0

    def step(self):
        self.place += torch.rand(16, 2) - 0.5
        self.age += 1
        done = self.place[:, 0].abs() > 4
        if done.any():
            self.place[done] = torch.rand(int(done.sum()), 2)
            self.age[done] = 0
            self.resets += 1
        return self.place.clone(), done

    def roll_out(self, steps):
        places, ends = [], []
        for _ in range(steps):
            place, done = self.step()
            places.append(place)
            ends.append(done)
        return torch.stack(places), torch.stack(ends, dim=1)


@same_as_eager(recordings=8, native=True)
def test_a_rollout_that_resets_finished_environments(compile):
    walkers = Walkers()
    roll_out = compile(walkers.roll_out)
    for _ in range(4):
        yield roll_out(1000), walkers


@same_as_eager(recordings=8, native=True)
def test_a_range_whose_length_changes(compile):
    @compile
    def path(x, n):
        points = [x]
        for k in range(n):
            points.append(points[-1] + torch.rand(8) * k)
        return torch.stack(points), torch.cat(points), len(points)

    for n in (5, 6, 200, 0, 1, 2, 3, *range(30, 60)):
        yield path(X, n)


def steps_and_starts(x):
    for k in range(300, 7, -3):
        x = x + k
    for k in reversed(range(100)):
        x = x * 0.5 + k
    return x, k


def nested(x):
    total = 0
    for outer in range(40):
        for inner in range(outer):
            x, total = x + inner, total + outer
        x = x * 0.5
    return x, total


def breaks_and_continues(x):
    for k in range(1000):
        if k % 7 == 0:
            continue
        x = x + random.random()
        if x[0] > 150:
            break
    else:
        k = None
    return x, k


def rows_of_a_buffer(x):
    out = torch.zeros(200, 8)
    for k in range(200):
        row = out[k]
        row += x * k
        if torch.rand(()) < 0.2:
            row.neg_()
    return out


def a_returned_list(x):
    xs, sums = [], []
    for _ in range(100):
        x = x + 1
        xs.append(x)
        sums.append(x.sum().item())
    return xs, sums, x


def numbers_become_a_tensor(x):
    draws, hits = [0.5], []
    for k in range(100):
        draws.append(random.random())
        if draws[-1] < 0.8:
            hits.append(k)
    return torch.tensor(draws), torch.tensor(hits)


def a_comprehension(x):
    return torch.stack([x * k + torch.rand(8) for k in range(150)])


def a_chain_that_repeats_items(x):
    chain = []
    for _ in range(200):
        if torch.rand(()) < 0.5:
            x = x + 1
        chain.append(x)
    return torch.stack(chain)


def a_rare_late_branch(x):
    for k in range(5000):
        x = x + 1
        if k == 4321:
            x = -x
    return x


def an_endless_count(x):
    for k in itertools.count(3, 2):
        x = x + k
        if x[0] > 50_000:
            return x, k


@torch.inference_mode()
def under_inference_mode(x):
    xs = []
    for _ in range(200):
        x = x + 1
        xs.append(x)
    return torch.stack(xs)


def a_swap(x):
    a, b, m, n = x + 0, x + 1, 0.5, 1.5
    for _ in range(101):
        a, b, m, n = b, a, n, m
    return a, b, m, n


@pytest.mark.parametrize(
    "function",
    [
        steps_and_starts,
        nested,
        breaks_and_continues,
        rows_of_a_buffer,
        a_returned_list,
        numbers_become_a_tensor,
        a_comprehension,
        a_chain_that_repeats_items,
        a_rare_late_branch,
        an_endless_count,
        under_inference_mode,
        a_swap,
    ],
)
def test_long_loops_stay_small(function):
    compiled = []

    @same_as_eager(recordings=14)
    def check(compile):
        compiled.append(compile(function))
        for _ in range(3):
            yield compiled[-1](X)

    check()
    assert sum(variant.nodes for variant in compiled[-1]._capture.variants) < 400


def an_item_is_written_later(x):
    xs = []
    for k in range(60):
        if k % 4 == 0:
            x = x + 1
        xs.append(x)
        x += 1
    return torch.stack(xs)


def a_returned_list_repeats_items(x):
    xs = []
    for k in range(60):
        x = x + 1 if k % 3 == 0 else x
        xs.append(x)
    return xs


def items_are_read_again(x):
    xs = [x, x + 1]
    for _ in range(60):
        xs.append(xs[-1] - xs[-2])
    return xs[17], sum(xs), list(map(len, xs))


def an_earlier_iterator_reads_the_list(x):
    xs = [x]
    reader = iter(xs)
    for _ in range(60):
        xs.append(next(reader) + 1)
    return torch.stack(xs)


def items_change_their_form(x):
    xs = []
    for k in range(60):
        xs.append(x[: 4 if k < 40 else 2] + 1 if k < 50 else x.long())
    return torch.cat(xs)


def items_are_transposed(x):
    return [(x.view(2, 4) + k).t() for k in range(60)]


def the_counter_indexes_a_list(x):
    scales = [k % 5 for k in range(30)] * 2
    names = ""
    for k in range(60):
        x = x + scales[k]
        names = f"{k}"
    return x, names


def shapes_grow(x):
    for k in range(50):
        x = torch.cat([x, x[-1:] + k])
    return x


def gradients_pass_through(x):
    x = x.detach().requires_grad_()
    y = x
    for _ in range(50):
        y = y * 1.01 + 1
    return torch.autograd.grad(y.sum(), x)


def it_fails_late(x):
    for k in range(300):
        x = x + x[k // 30]
    return x


@pytest.mark.parametrize(
    "function",
    [
        an_item_is_written_later,
        a_returned_list_repeats_items,
        items_are_read_again,
        an_earlier_iterator_reads_the_list,
        items_change_their_form,
        items_are_transposed,
        the_counter_indexes_a_list,
        shapes_grow,
        gradients_pass_through,
        it_fails_late,
    ],
)
@same_as_eager
def test_a_loop_that_cannot_roll_is_still_right(compile, function):
    function = compile(function, backend="reference")
    for _ in range(2):
        yield attempt(function, X.clone())


@same_as_eager(recordings=8)
def test_a_log_that_is_older_than_the_call_grows_in_the_loop(compile):
    state = types.SimpleNamespace(log=[0.0], time=0.0)

    @compile
    def run(x):
        for _ in range(100):
            x = x + 1
            state.time += 0.25
            state.log.append(x.sum().item() + state.log[-1] * 0)
        return len(state.log)

    for _ in range(3):
        yield run(X), state


def test_a_wrapped_function_runs_once_on_each_turn():
    seen = []
    note = rushlight.wrap(lambda k, x: seen.append((k, x[0].item())))

    @rushlight.compile(fullgraph=True)
    def run(x):
        try:
            for k in range(200):
                x = x + 1
                if k % 50 != 49:
                    note(k, x)
        finally:
            note(-1, x)
        return x

    for _ in range(2):
        seen.clear()
        assert torch.equal(run(X), X + 200)
        assert seen == [*((k, k - 3.0) for k in range(200) if k % 50 != 49), (-1, 196.0)]


@same_as_eager
def test_a_late_exit_undoes_all_the_writes_before_it(compile):
    table = torch.zeros(64, 64)

    @compile
    def fill(limit):
        k = 0
        while table[0, 0] < limit:
            table[k % 64] += 1
            table.index_put_((torch.randint(1, 64, (3,)),), torch.ones(64))
            k += 1
            if k == 2000:
                table[1:].neg_()
        return k

    for limit in (3, 9, 60):
        yield fill(torch.tensor(limit)), table


@pytest.mark.parametrize("error", [KeyboardInterrupt, TimeoutError])
def test_a_signal_interrupts_a_native_loop(error):
    def raise_error(*_):
        raise error

    function = rushlight.compile(count_down, fullgraph=True)
    for start in (50.0, 60.0):
        function(torch.tensor([start]))
    previous = signal.signal(signal.SIGALRM, raise_error)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        with pytest.raises(error):
            function(torch.tensor([float("inf")]))
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert function(torch.tensor([9.5]))[1] == 9
    assert rushlight.stats(function).eager_calls == 0


def test_memory_does_not_grow_with_the_trip_count():
    program = """
import resource, torch, rushlight
state = torch.zeros(100, 256)

@rushlight.compile(fullgraph=True)
def run(x, limit):
    k = 0
    while k < limit:
        x = torch.special.i0e(x + 2) if k % 100 == 0 else x * 0.5 + 1
        state[k % 100] = x
        k += 1
    return x

for limit in (300, 400, 500):
    run(torch.ones(256), limit)
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
run(torch.ones(256), 500_000)
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
"""
    assert int(run_python("-c", program)) < 5000  # kilobytes; each turn writes two


def test_a_loop_over_plain_numbers_leaves_nothing_to_run():
    def function(x):
        total = 0
        for k in range(1000):
            total += k * k
        return x + total

    assert len(rushlight.trace(function, X).blocks) == 2
