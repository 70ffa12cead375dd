"""Wrapped functions, print and logging run exactly once per call, in order."""

import logging
import random
import time
import warnings

import pytest
import torch

import rushlight
from helpers import attempt, ramp, same_as_eager

X = ramp(8)


@pytest.mark.parametrize("mark", [rushlight.wrap, torch.compiler.disable])
@same_as_eager(recordings=7)
def test_once_and_in_order_while_new_paths_are_recorded(compile, mark):
    log = []
    note = mark(lambda label, value: log.append((label, value.tolist())))

    @compile
    def step(x):
        note("first", x)
        if torch.rand(()) < 0.5:
            x = x * 2
            note("doubled", x)
        if random.random() < 0.5:
            x = -x
        note("last", x)
        return x

    for _ in range(20):
        yield step(X), log


@same_as_eager(recordings=4)
def test_results_feed_the_program_and_its_branches(compile):
    readings = iter(range(100))
    read = rushlight.wrap(lambda: {"level": (k := next(readings)) / 2, "samples": X + k})

    @compile
    def step():
        reading = read()
        return reading["samples"] * reading["level"] if reading["level"] > 2 else -X

    for _ in range(10):
        yield step()


@same_as_eager(recordings=3)
def test_results_may_change_size(compile):
    sizes = iter(range(2, 100))
    read = rushlight.wrap(lambda: ramp(next(sizes)))
    step = compile(lambda: read() * 2)
    for _ in range(10):
        yield step()


@same_as_eager
def test_a_wrapped_function_may_write_to_its_argument(compile):
    bump = rushlight.wrap(lambda x: x.add_(1))

    @compile
    def step(x):
        doubled = x * 2
        bump(x), bump(doubled)
        return x + doubled if random.random() < 0.5 else doubled

    x = ramp(8)
    for _ in range(8):
        yield step(x), x


@same_as_eager
def test_a_wrapped_function_may_keep_its_argument(compile):
    kept = []
    keep = rushlight.wrap(kept.append)

    @compile
    def step(x):
        doubled = x * 2
        keep(doubled)
        return doubled + 1

    for k in range(3):
        yield step(X + k), kept


@same_as_eager
def test_a_wrapped_function_may_draw(compile):
    draw = rushlight.wrap(lambda: torch.rand(2) + random.random())

    @compile
    def step():
        parts = torch.rand(2), random.random(), draw()
        return parts if torch.rand(()) < 0.5 else parts[2]

    for _ in range(8):
        yield step()


@same_as_eager
def test_once_when_the_call_raises_afterwards(compile):
    log = []
    note = rushlight.wrap(log.append)

    @compile
    def lookup(index):
        note("before")
        result = X[index]
        note("after")
        return result

    for value in 9, 1, 2, 9, 3:
        yield attempt(lookup, torch.tensor([value])), log


@same_as_eager
def test_once_when_the_wrapped_function_raises(compile):
    log, total = [], torch.zeros(8)

    @rushlight.wrap
    def check(x):
        log.append(x.sum().item())
        if log[-1] > 0:
            raise ValueError("too large")

    @compile
    def step(x):
        total.add_(1)
        check(x)
        total.add_(10)

    for shift in 9, 0, -1, 9, 0:
        yield attempt(step, X + shift), log, total


@same_as_eager(may_fall_back=True)
def test_once_when_the_call_then_falls_back(compile):
    log = []
    note = rushlight.wrap(log.append)

    @compile
    def step(x):
        note("before")
        time.monotonic()
        note("after")
        return x + 1

    for _ in range(4):
        yield step(X), log


@same_as_eager
def test_state_that_a_wrapped_function_changes_is_not_stale(compile):
    state = {"scale": 1.0}
    grow = rushlight.wrap(lambda: state.update(scale=state["scale"] + 1))

    @compile
    def step(x):
        before = x * state["scale"]
        grow()
        return before, x * state["scale"]

    for _ in range(4):
        yield step(X), state


@pytest.mark.parametrize("start", [0, 2], ids=["recording", "native run"])
@same_as_eager
def test_once_when_it_changes_state_that_the_function_uses(compile, start):
    state, losses, printed = {"calls": 0, "scale": 1.0}, [], []

    @rushlight.wrap
    def adapt(loss):
        printed.append(loss.item())
        if len(printed) > start:
            state["scale"] /= 2
            state["calls"] += 10
            losses.append(loss.item())

    @compile
    def step(x):
        state["calls"] += 1
        before = x * state["scale"] + sum(losses)
        adapt(before.sum())
        state["calls"] *= 2
        return before, x * state["scale"] + sum(losses)

    for _ in range(5):
        yield step(X), state, losses, printed


@same_as_eager
def test_a_tensor_that_it_puts_into_the_state_stays_the_functions_own(compile):
    state = {"last": X}
    remember = rushlight.wrap(lambda y: state.update(last=y))

    @compile
    def step(x):
        y = x + state["last"]
        remember(y)
        return y

    for _ in range(3):
        yield step(X), state


@same_as_eager
def test_once_when_it_writes_to_a_tensor_that_it_was_not_given(compile):
    total, log = torch.zeros(8), []
    bump = rushlight.wrap(lambda: log.append(total.mul_(3).sum().item()))

    @compile
    def step(x):
        total.add_(x)
        bump()
        return total + 1

    for _ in range(3):
        yield step(X), total, log


@same_as_eager(recordings=4)
def test_print(compile, capsys):
    @compile
    def step(x):
        print("sum", x.sum(), x.max().item(), sep="|")
        if torch.rand(()) < 0.5:
            print("heads", end="!\n")
        return x * 2

    for k in range(8):
        yield step(X + k), capsys.readouterr().out


@same_as_eager(may_fall_back=True)
def test_print_happens_once_even_as_formatting_runs_out_of_pins(compile, capsys):
    report = compile(lambda x: (print("loss"), print(f"{x.sum().item():.2f}")))
    for k in range(30):
        yield report(X + k), capsys.readouterr().out


@same_as_eager
def test_logging_follows_the_level(compile, caplog):
    logger = logging.getLogger("simulation")

    @compile
    def step(x):
        logger.info("sum %.1f", x.sum().item())
        if random.random() < 0.5:
            logger.warning("heads")
        return x * 2

    for k, level in enumerate([logging.INFO, logging.WARNING] * 4):
        caplog.clear()
        with caplog.at_level(level, "simulation"):
            yield step(X + k), caplog.record_tuples


@same_as_eager
def test_warnings_name_the_users_line(compile):
    @compile
    def step(x):
        if x.sum() > 0:
            warnings.warn("positive", RuntimeWarning, stacklevel=1)
        return x * 2

    for shift in 9, 0, 9:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            result = step(X + shift)
        yield result, [(str(w.message), w.category.__name__, w.filename, w.lineno) for w in caught]


@torch.fx.wrap
def fx_leaf(x):
    return x * 2


@same_as_eager(native=True, recordings=1)
def test_fx_wrap_is_recorded_through(compile):
    step = compile(lambda x: fx_leaf(x) + 1)
    yield step(X), step(X + 1)


@pytest.mark.parametrize(
    "block", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu", torch.float16)]
)
@same_as_eager(recordings=4)
def test_it_has_the_modes_of_its_place(compile, block):
    seen = []

    @rushlight.wrap
    def look():
        seen.append((torch.is_grad_enabled(), torch.is_inference_mode_enabled()))
        seen.append((torch.ones(1, 1) @ torch.ones(1, 1)).dtype)

    @compile
    def step(x):
        with block():
            look()
        look()
        return x + 1

    for _ in range(3):
        yield step(X), seen
