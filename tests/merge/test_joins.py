"""Paths that reach one point in one state go on as one, and those that differ stay apart."""

import collections
import contextlib
import contextvars
import functools
import random
import types

import pytest
import torch
from torch import nn

import rushlight
from helpers import attempt, fallbacks, ramp, same_as_eager

X = ramp(8)


def coin(chance=0.5):
    return torch.rand(1).item() < chance


@same_as_eager(exact=False, recordings=30, native=True)
def test_layers_that_are_skipped_at_random(compile):
    layers = nn.ModuleList(nn.Sequential(nn.Linear(8, 8), nn.Tanh()) for _ in range(24))

    @compile
    def stack(x):
        for layer in layers:
            if torch.rand(1).item() < 0.3:
                continue
            x = layer(x)
        return x

    with torch.no_grad():
        for call in range(1000):
            result = stack(X)
            if call % 50 == 0:
                yield result


@same_as_eager(exact=False, recordings=40)
def test_experts_that_may_be_idle(compile):
    experts = nn.ModuleList(nn.Linear(4, 4) for _ in range(64))

    @compile
    def mix(x, chosen):
        out = torch.zeros_like(x)
        for index, expert in enumerate(experts):
            (rows,) = (chosen == index).nonzero(as_tuple=True)
            if rows.numel() > 0:
                out.index_add_(0, rows, expert(x[rows]))
        return out

    with torch.no_grad():
        for _ in range(60):
            yield mix(torch.randn(40, 4), torch.randint(64, (40,)))


def through_a_generator(x):
    def steps():
        for k in range(16):
            if coin():
                yield k

    for k in steps():
        x = x + k
    return x


def under_context_managers(x):
    @contextlib.contextmanager
    def scale(factor):
        yield factor

    with torch.no_grad(), scale(2) as factor:
        for _ in range(16):
            x = x * factor if coin() else x - 1
    return x


VARIABLE = contextvars.ContextVar("variable", default=1)


def with_a_context_variable(x):
    token = VARIABLE.set(3)
    try:
        for _ in range(16):
            x = x + VARIABLE.get() if coin() else -x
    finally:
        VARIABLE.reset(token)
    return x


def with_counters(x):
    taken, weight, box = 0, 0.25, types.SimpleNamespace(seen={"heads": 0})
    for k in range(16):
        if random.random() < 0.5:
            taken, weight, x = taken + 1, weight * 1.5, x + k
            box.seen["heads"] += 2
    return x * weight + taken, taken, weight, box


def with_a_cell(x):
    count = 0

    def bump():
        nonlocal count
        count += 1

    for _ in range(16):
        if coin():
            bump()
    return x + count, count


def over_a_dict(x):
    for (_, step), k in zip(dict.fromkeys("abcdefghijklmnop", 2).items(), range(99), strict=False):
        if coin():
            x = x + step * k
    return x


def with_views(x):
    whole = x.clone()
    front, back = whole[:4], whole[4:]
    for k in range(16):
        if coin():
            front += back + k
        else:
            back -= 1
    return whole, front


def with_shrinking_sizes(x):
    x = torch.rand(64)
    for _ in range(16):
        if coin():
            x = x[x > 0.02] * 0.99
    return x


def with_host_calls(x):
    x = x.abs() + 1
    for _ in range(16):
        x = torch.special.i0e(x + 3) if coin() else x * 2
    return x


def with_a_collected_list(x):
    kept = [x + 1]
    for k in range(16):
        if coin(0.7):
            kept.append(x * k)
    return torch.stack(kept), len(kept)


def with_cond(x):
    for _ in range(16):
        x = torch.cond(torch.rand(()) < 0.5, lambda x: x + 1, lambda x: x * -1, (x,))
    return x


@pytest.mark.parametrize(
    "function",
    [
        through_a_generator,
        under_context_managers,
        with_a_context_variable,
        with_counters,
        with_a_cell,
        over_a_dict,
        with_views,
        with_shrinking_sizes,
        with_host_calls,
        with_a_collected_list,
    ],
)
@same_as_eager(recordings=45)
def test_sixteen_coins_do_not_take_a_path_each(compile, function):
    function = compile(function)
    for _ in range(120):
        yield function(X)


def test_cond_joins_like_a_branch():
    def plain(x):
        for _ in range(16):
            x = x + 1 if torch.rand(()) < 0.5 else x * -1
        return x

    compiled = rushlight.compile(with_cond, fullgraph=True)
    for seed in range(100):
        torch.manual_seed(seed)
        expected = plain(X)
        torch.manual_seed(seed)
        assert torch.equal(compiled(X), expected)
    assert rushlight.stats(compiled).recordings <= 30


@same_as_eager(recordings=45)
def test_state_that_some_paths_write(compile):
    state = types.SimpleNamespace(count=0, total=X.clone(), buffers=[X.clone() for _ in range(12)])

    @compile
    def step():
        for buffer in state.buffers:
            if coin():
                buffer += 1
                state.count += 1
                state.total = state.total + buffer

    for _ in range(100):
        step()
        yield state


def test_only_the_inputs_that_a_run_writes_get_a_new_version():
    buffers = [X.clone() for _ in range(12)]

    @rushlight.compile(fullgraph=True)
    def step():
        for buffer in buffers:
            if coin():
                buffer += 1

    for _ in range(40):
        before = [(buffer._version, buffer.clone()) for buffer in buffers]
        step()
        for buffer, (version, old) in zip(buffers, before, strict=True):
            assert (buffer._version != version) == (not torch.equal(buffer, old))


def aliases_differ(x):
    a = b = x + 1
    for _ in range(5):
        if coin():
            b = b.clone()
        elif coin():
            b = a
    a += 1
    return a, b


def flags_differ(x):
    flags = []
    for _ in range(5):
        flags.append(True if coin() else False)  # noqa: SIM210
    return [x + k for k, flag in enumerate(flags) if flag]


def containers_are_shared_or_not(x):
    first = second = [x, 0]
    for _ in range(5):
        if coin():
            second = list(second)
        if coin():
            first[1] += 1
    return first, second


def tuples_are_shared_or_not(x):
    first = second = (x + 1, 0)
    for k in range(5):
        if coin():
            second = (second[0], k)
    return first[1], second[1]


def dicts_differ_in_order(x):
    found = {}
    for name in "abcab":
        if coin():
            found[name] = x
    return list(found)


def kinds_of_number_differ(x):
    number = 1
    for other in (1.0, True, 1, 0.0, -0.0):
        if coin():
            number = other
    return number, x * number


def iterators_have_advanced(x):
    numbers = iter([1, 2, 3, 4, 5, 6])
    for _ in range(5):
        if coin():
            next(numbers)
    return x + next(numbers)


def generators_have_advanced(x):
    def powers():
        power = 1
        while True:
            yield power
            power *= 3

    source = powers()
    for _ in range(5):
        if coin():
            next(source)
    return x + next(source)


def hidden_in_c_code(x):
    return functools.reduce(lambda x, k: x + k if coin() else x, range(5), x), sum(
        k if coin() else 0 for k in range(2)
    )


def hidden_in_a_map(x):
    doubled = map(abs, [1, 2, 3, 4, 5, 6])
    for _ in range(5):
        if coin():
            next(doubled)
    return x + next(doubled)


def alive_only_for_a_handler(x):
    fallback = 0
    try:
        for k in range(5):
            if coin():
                fallback = str(k)
        raise KeyError
    except KeyError:
        return fallback


def inside_a_handler(x):
    try:
        raise KeyError(1) if coin() else IndexError(2)
    except LookupError:
        for _ in range(4):
            x = x + 1 if coin() else x
        raise


def modes_differ(x):
    with torch.set_grad_enabled(True):
        for _ in range(5):
            if coin():
                torch.set_grad_enabled(not torch.is_grad_enabled())
        return torch.is_grad_enabled()


def closures_differ(x):
    def adder(k):
        return lambda x: x + k

    change = torch.neg
    for k in range(5):
        if coin():
            change = adder(k) if k % 2 else functools.partial(torch.mul, other=k)
    return change(x)


def attributes_are_set_by_name(x):
    box = types.SimpleNamespace()
    for name in "abcab":
        if coin():
            setattr(box, name, x + 1)
    return box


def a_counter_becomes_an_index(x):
    count = 0
    for _ in range(20):
        count += 1 if coin(0.9) else 0
    return [str(k) for k in range(21)][count]


@pytest.mark.parametrize(
    "function",
    [
        aliases_differ,
        flags_differ,
        containers_are_shared_or_not,
        tuples_are_shared_or_not,
        dicts_differ_in_order,
        kinds_of_number_differ,
        iterators_have_advanced,
        generators_have_advanced,
        hidden_in_c_code,
        hidden_in_a_map,
        alive_only_for_a_handler,
        inside_a_handler,
        modes_differ,
        closures_differ,
        attributes_are_set_by_name,
        a_counter_becomes_an_index,
    ],
)
@same_as_eager
def test_states_that_differ_are_told_apart(compile, function):
    function = compile(function, backend="reference")
    for _ in range(60):
        yield attempt(function, X)


def test_explain_names_the_value_that_keeps_paths_apart():
    def step(x):
        history = ""
        for _ in range(6):
            history += "h" if coin() else "t"
        return x + 1, history

    explain = rushlight.explain(step, backend="reference")
    torch.manual_seed(0)
    for _ in range(40):
        report = explain(X)
    assert any("history in" in line and "differs" in line for line in report.apart)
    assert "history in" in str(report)


def test_the_limit_on_paths_says_what_kept_them_apart(monkeypatch):
    monkeypatch.setattr(rushlight.limits, "paths", 8)

    @rushlight.compile(backend="reference")
    def step(x):
        for k in map(abs, range(8)):
            x = x * k if coin() else x + 1
        return x

    with fallbacks() as found:
        for _ in range(40):
            step(X)
    assert len(found) == 1
    assert "holds a map" in str(found[0].message)


@same_as_eager
def test_a_number_that_is_appended_to_an_older_deque(compile):
    recent = collections.deque(maxlen=1)

    @compile
    def step():
        count = 0
        for _ in range(3):
            count += 1 if coin() else 0
        recent.append(1 if coin() else 2)
        for _ in range(3):
            count += 1 if coin() else 0
        return count, sum(recent)

    for _ in range(40):
        recent.append(0)
        yield step()
