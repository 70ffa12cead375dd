"""Hot functions give the bits of the step interpreter, and keep all its promises."""

import functools
import inspect
import itertools
import math
import operator
import random
import signal
import threading

import pytest
import torch
from torch import nn

import random_control_flow
import rushlight
from helpers import assert_same_rows, attempt, interrupted, play, ramp, run_python

BITS = {torch.float32: torch.int32, torch.float64: torch.int64}
INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]


def hot_functions(compiled):
    segments = compiled._capture.every_segment()
    return sum(variant.hot_functions for segment in segments for variant in segment.variants)


def as_bits(rows):
    """Zeros of both signs differ. NaNs do not, since a compiler may pass on either operand's."""

    def convert(fact):
        if not isinstance(fact, torch.Tensor) or fact.dtype not in BITS:
            return fact
        return torch.where(fact.isnan(), math.nan, fact).view(BITS[fact.dtype])

    return [(path, convert(fact)) for path, fact in rows]


def same_when_hot(scenario):
    """As `same_as_eager`, against a run that has no hot functions. After 1 run all blocks are
    printed at once; after 70 only those that have run, so that runs come and go. Until
    then small kernels are interpreted."""

    @functools.wraps(scenario)
    def test(monkeypatch, **arguments):
        def outcome(runs):
            monkeypatch.setenv("RUSHLIGHT_HOT_AFTER", str(runs))
            compiled = []

            def compile(function):
                compiled.append(rushlight.compile(function, fullgraph=True))
                return compiled[-1]

            steps = [as_bits(rows) for rows in play(scenario, compile, arguments)]
            recordings = [rushlight.stats(function).recordings for function in compiled]
            return steps, recordings, [hot_functions(function) for function in compiled]

        expected, recordings, none = outcome(0)
        assert expected and not any(none)
        for runs in (1, 70, 10**9):
            actual, hot_recordings, counts = outcome(runs)
            assert all(counts) or runs > 1
            assert hot_recordings == recordings
            for step, pair in enumerate(zip(actual, expected, strict=True)):
                assert_same_rows(*pair, True, step)

    others = list(inspect.signature(scenario).parameters.values())[1:]
    fixture = inspect.Parameter("monkeypatch", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    test.__signature__ = inspect.Signature([fixture, *others])
    del test.__wrapped__
    return test


# Operations


def edge_values(dtype):
    if dtype.is_floating_point:
        info = torch.finfo(dtype)
        sizes = [0, info.tiny / 4, 1e-9, 0.5, 1, 1.5, 2.5, 3, 88.5, 300, 2.0**31, 1e19, info.max]
        return torch.tensor(
            [*sizes, *(-x for x in sizes), math.inf, -math.inf, math.nan], dtype=dtype
        )
    info = torch.iinfo(dtype)
    sizes = [0, 1, 2, 7, 8, 31, 32, 63, 64, 100, info.max]
    return torch.tensor([*sizes, *(-x for x in sizes), info.min]).to(dtype)


def each_pair(function, values):
    """Three pairs a call, which is few enough to be scalars."""
    pairs = torch.cartesian_prod(values, values)
    pairs = torch.cat([pairs, pairs[: -len(pairs) % 3]])
    results = [function(*rows.t().contiguous()) for rows in pairs.split(3)]
    return [torch.cat(column) for column in zip(*results, strict=True)]


def casts_of(x):
    return [x.to(dtype) for dtype in (*INTEGERS, *BITS, torch.bool) if dtype != x.dtype]


ON_ANY = "add sub mul maximum minimum eq ne lt le".split()
UNARY = "neg abs floor ceil trunc round sqrt exp exp2 expm1 log log2 log10 log1p sin cos".split()
UNARY += "tan asin acos atan sinh cosh tanh erf sigmoid".split()


@pytest.mark.parametrize("dtype", BITS)
@same_when_hot
def test_operations_on_floats(compile, dtype):
    @compile
    def function(a, b):
        binary = [*ON_ANY, "div", "fmod", "pow", "atan2", "hypot", "copysign"]
        return [
            *(getattr(torch, name)(a) for name in UNARY),
            *(getattr(torch, name)(a, b) for name in binary),
            *casts_of(a),
            torch.where(a < b, a, b),
            torch.lerp(a, b, 0.3),
            (a * 1).view(BITS[dtype]) + 1,
        ]

    yield each_pair(function, edge_values(dtype))


@pytest.mark.parametrize("dtype", INTEGERS)
@same_when_hot
def test_operations_on_integers(compile, dtype):
    @compile
    def function(a, b):
        divisor = torch.where(b == 0, 3, b)
        return [
            *(getattr(torch, name)(a, b) for name in ON_ANY),
            *(a & b, a | b, a ^ b, a << b, a >> b, ~a, -a, a.abs(), ~(a < b) ^ (b > 1)),
            *(a // divisor, a % divisor, a.fmod(divisor), torch.arange(3) + a),
            *casts_of(a),
        ]

    yield each_pair(function, edge_values(dtype))


@same_when_hot
def test_subnormals_are_flushed_alike(compile):
    function = compile(lambda x: [x * 1.0 + x / 1.0, x * -1.0, x - 0.0, (x + x) * 1e-40])
    x = torch.tensor([1e-40, -1e-44, 1.0])
    torch.set_flush_denormal(True)
    try:
        results = [function(x) for _ in range(3)]
    finally:
        torch.set_flush_denormal(False)
    yield results


NUMBER_OPERATIONS = {
    "integers": [operator.add, operator.mul, operator.floordiv, operator.mod, operator.and_],
    "shifts": [operator.rshift, lambda a, b: a << b % 8, lambda a, b: a ** (b % 4), min, max],
    "reals": [operator.sub, operator.truediv, operator.floordiv, operator.mod, math.copysign],
    "libm": [lambda a, b: abs(a) ** b, math.atan2, lambda a, b: math.log(a) + math.sqrt(b)],
    "rounding": [lambda a, b: math.floor(a) + math.ceil(b), lambda a, b: round(a) - int(b)],
}


@pytest.mark.parametrize("group", NUMBER_OPERATIONS)
@same_when_hot
def test_operations_on_numbers_and_their_errors(compile, group):
    values = [7, -7, 3, -1, 0, 70, 2**62]
    if group not in ("integers", "shifts"):
        values = [2.5, -7.5, 0.5, 3.0, -0.0, 1e300, math.inf, math.nan]
    dtype = torch.int64 if isinstance(values[0], int) else torch.float64
    for operation in NUMBER_OPERATIONS[group]:
        function = compile(lambda x, operation=operation: operation(x[0].item(), x[1].item()))
        for pair in itertools.product(values, repeat=2):
            expected = attempt(operation, *pair)
            if not isinstance(expected, int) or abs(expected) < 2**62:
                yield attempt(function, torch.tensor(pair, dtype=dtype))


@same_when_hot
def test_draws(compile):
    @compile
    def function(x, low, count):
        for _ in range(count):
            x = x * 0.5 + torch.rand(3) + torch.randn(3) + torch.empty(3).uniform_(low, 2)
            x = x + torch.empty(3).exponential_(2) + torch.empty(3).bernoulli_(0.3)
            wide = torch.rand((), dtype=torch.float64) + torch.empty(
                1, dtype=torch.float64
            ).normal_(1, 3)
            x = x + wide.float() + torch.randint(5, (3,)) + torch.randn(20)[:3] + random.random()
            x = x + torch.randint(-(2**40), 2**40 + 1, (1,)) % 7 + torch.randint(2**28, (3,)) % 5
            x = x + random.randrange(3, 11) + random.getrandbits(5)
            torch.rand(2)
        return x

    for low, count in ((0.5, 200), (-1.5, 301), (0.25, 2), (1.0, 400)):
        yield function(torch.zeros(3), low, count)


@pytest.mark.parametrize("size", [1, 3])
@same_when_hot
def test_normal_draws_that_are_estimated_ahead(compile, size):
    """A mean that cancels most of some values brings them next to ties."""

    @compile
    def function(mean, count):
        path = []
        for _ in range(count):
            path.append(torch.empty(size).normal_(mean, 2.5))
        return torch.stack(path)

    for mean, count in ((0.5, 201), (0.25, 40_000), (1e-3, 3), (-0.0, 777)):
        yield function(mean, count)
        torch.rand(1)
    for place in range(300, 310):
        torch.manual_seed(0)
        cancelled = [torch.randn((), dtype=torch.float64) for _ in range(place)][-1].item()
        torch.manual_seed(0)
        yield function(-2.5 * cancelled, 400)


# Loops


@pytest.mark.parametrize("size", [1, 5, 40, 5000])
@same_when_hot
def test_values_that_change_places_and_a_list(compile, size):
    @compile
    def function(a, count):
        b, c, path = a + 1, a * 2, []
        for k in range(count):
            a, b, c = b, c, (a * 0.5 + math.sin(k * 0.1)).cos()
            if c[0] > 0.7:
                a, b = b, a
            path.append(a[:2] - b[:2])
        return a, b, c, torch.stack(path)

    for count in (150, 40, 700):
        yield function(ramp(size), count)


@same_when_hot
def test_products_and_sums_between_scalars(compile):
    policy = nn.Sequential(nn.Linear(4, 32), nn.Tanh(), nn.Linear(32, 2))

    @compile
    @torch.no_grad()
    def function(state):
        total = torch.zeros(())
        for _ in range(150):
            logits = policy(state)
            action = torch.distributions.Categorical(logits=logits).sample()
            state = (state + torch.where(action == 1, 0.1, -0.1)[:, None]).roll(1, 1) * 0.9
            total = total + policy[0](state).square().sum()
        return state, total

    for rows in (1, 1, 1):
        yield function(torch.rand(rows, 4))


@same_when_hot
def test_sizes_that_vary_around_small_kernels(compile):
    @compile
    def function(x, count):
        total = torch.zeros(2)
        for _ in range(count):
            x = x.roll(1) * 0.5 + total[0]
            total = (total + x[:2]).tanh()
            if total[1] > 0.5:
                total = total * -0.25
        return x, total

    for size in (5, 9, 300, 3):
        yield function(ramp(size), 150)


@same_when_hot
def test_a_loop_that_calls_pytorch_now_and_then(compile):
    @compile
    def function(x, count):
        held = torch.special.i0(x)
        for k in range(count):
            x = torch.special.i0(x * 0.1) if k % 7 == 0 else x * 0.5 + held
        return x, held

    for size, count in ((3, 200), (3, 90), (3, 300)):
        yield function(ramp(size) / 4, count)


@same_when_hot
def test_a_late_side_is_recorded_from_the_right_turn(compile):
    grid = torch.ones(12, 12)

    @compile
    def function(limit):
        flips = 0
        for k in range(3000):
            i, j = k // 12 % 12, k % 12
            if torch.rand(()) < torch.exp(-0.3 * grid[i, j] * (grid[i - 1, j] + grid[i, j - 1])):
                grid[i, j] = -grid[i, j]
                flips += 1
            if flips == limit:
                grid.mul_(-1)
                flips += 1
        return flips

    for limit in (10**6, 10**5, 900, 1200):
        yield function(limit), grid


@same_when_hot
def test_an_index_out_of_range_undoes_the_run(compile):
    table, visits = ramp(300), torch.zeros(300)

    @compile
    def function(place, count):
        total = torch.zeros(1)
        for _ in range(count):
            visits.index_add_(0, place % 300, torch.rand(1))
            total = total + table[place]
            place = place + 1
        return total

    for count in (200, 250, 290, 400, 100):
        yield attempt(function, torch.zeros(1, dtype=torch.long), count), visits


@same_when_hot
def test_a_straight_function_with_branches(compile):
    state = torch.zeros(2)

    @compile
    def function(x):
        state.mul_(0.5).add_(x[:2])
        if state.sum() > 0:
            return x, torch.stack([x[0] * x[1], state[0]]), 1
        return (x * 2)[1:], state.clone(), x[0].item()

    for _ in range(200):
        yield function(torch.randn(3)), state


@pytest.mark.parametrize("seed", range(6))
def test_random_programs(seed, monkeypatch):
    monkeypatch.setenv("RUSHLIGHT_HOT_AFTER", "2")
    random_control_flow.check(seed, "native")


# When a function is built, and who else gets a turn


def count_down(x):
    steps = 0
    while x.sum() > 1:
        x, steps = x - 1, steps + 1
    return x, steps


def heated():
    function = rushlight.compile(count_down, fullgraph=True)
    for start in (50.0, 60.0):
        function(torch.tensor([start]))
    assert hot_functions(function) == 0
    assert function(torch.tensor([100_000.5]))[1] == 100_000
    assert hot_functions(function) == 1
    return function


def test_a_function_is_built_once_and_only_for_a_long_loop():
    function = heated()
    for _ in range(20):
        assert function(torch.tensor([100_000.5]))[1] == 100_000
    assert hot_functions(function) == 1


@pytest.mark.parametrize(("size", "count"), [(1, 1), (400, 0)])
def test_a_function_waits_while_the_rest_of_the_call_takes_far_longer(size, count):
    @rushlight.compile(fullgraph=True)
    def function(x, large):
        x, _ = count_down(x)
        pause()
        return x, (large @ large).sum()

    pause, large = rushlight.wrap(lambda: None), torch.ones(size, size)
    for _ in range(200):
        function(torch.tensor([200.5]), large)
    assert hot_functions(function) == count


def test_a_short_loop_of_small_kernels_needs_no_compiler(monkeypatch):
    monkeypatch.setenv("CC", "false")
    function = rushlight.compile(lambda x: count_down(x * 3 + 0.125), fullgraph=True)
    assert function(torch.tensor([20.0]))[1] == 60
    assert rushlight.stats(function).compiler_runs == 0


def test_without_a_compiler_the_loop_goes_on(monkeypatch):
    function = rushlight.compile(count_down, fullgraph=True)
    for start in (50.0, 60.0):
        function(torch.tensor([start]))
    monkeypatch.setenv("CC", "false")
    assert function(torch.tensor([100_000.5]))[1] == 100_000
    assert hot_functions(function) == 0


def test_a_signal_interrupts_a_hot_loop():
    def raise_error(*_):
        raise KeyError

    function = heated()
    previous = signal.signal(signal.SIGALRM, raise_error)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        with pytest.raises(KeyError):
            function(torch.tensor([math.inf]))
    finally:
        signal.signal(signal.SIGALRM, previous)


def test_pending_signals_change_no_result():
    function = heated()
    with interrupted():
        assert function(torch.tensor([3_000_000.5]))[1] == 3_000_000


def test_threads_share_a_hot_function():
    function, results = heated(), {}

    def work(start):
        results[start] = function(torch.tensor([start + 0.5]))[1]

    threads = [threading.Thread(target=work, args=(2_000_000 + k,)) for k in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {2_000_000 + k: 2_000_000 + k for k in range(3)}


def test_memory_does_not_grow_in_a_hot_loop():
    program = """
import resource, torch, rushlight
state = torch.zeros(100, 16)

@rushlight.compile(fullgraph=True)
def run(x, limit):
    k = 0
    while k < limit:
        x = x * 0.5 + 1
        state[k % 100] = x[:16]
        k += 1
    return x

for limit in (300, 400, 100_000):
    run(torch.ones(256), limit)
assert run._capture.variants[-1].hot_functions
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
run(torch.ones(256), 5_000_000)
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
"""
    assert int(run_python("-c", program)) < 3000  # kilobytes
