"""A call goes on after a commit point, whatever its frames were in the middle of."""

import collections
import contextlib
import contextvars
import io
import itertools
import logging
import os
import queue
import random
import sys
import tempfile
import threading
import traceback
import types
import warnings

import pytest
import torch
from torch import nn

import rushlight
from helpers import attempt, fallbacks, ramp, same_as_eager

X = ramp(8)
LOG = []


@rushlight.wrap
def note(value=None):
    LOG.append(value.tolist() if torch.is_tensor(value) else value)
    return len(LOG)


@pytest.fixture(autouse=True)
def empty_log():
    LOG.clear()


class Base:
    def shift(self, x):
        return x + 1


class Derived(Base):
    def shift(self, x):
        return note("before super") + super().shift(x)

    @property
    def noisy(self):
        return note("property")

    def __getitem__(self, key):
        return note(key)

    def __enter__(self):
        return note("enter")

    def __exit__(self, *error):
        note("exit")


def nested_calls(x):
    def inner(y, *more, scale=2, **named):
        return y * scale + note(y) + sum(more) + named["shift"]

    return x + inner(x + inner(x, shift=1), 3, 4, shift=2) * 2


def closures(x):
    total = 0

    def add(y):
        nonlocal total
        total += note(y)

    add(x), add(x + total)
    return x * total


def blocks(x):
    with Derived() as entered, torch.no_grad():
        try:
            x = x + note(torch.is_grad_enabled()) + entered
        finally:
            note("finally")
    return x, torch.is_grad_enabled()


VARIABLE = contextvars.ContextVar("variable")
look = rushlight.wrap(lambda: note(VARIABLE.get(None)))


def surroundings(x):
    outer = VARIABLE.set(1)
    with torch.profiler.record_function("range"):
        inner = VARIABLE.set(x * 2)
        look()
        x = x + VARIABLE.get()
        VARIABLE.reset(inner)
        look()
    VARIABLE.reset(outer)
    return x + look()


def handlers(x):
    try:
        return {}["gain"]
    except KeyError as error:
        try:
            note(repr(sys.exception()))
            [][1]
        except IndexError:
            note(error is sys.exception().__context__)
        note(error.args)
    return x + note(sys.exception())


def counting(limit):
    try:
        for k in range(limit):
            yield k + note("yield")
    finally:
        note("closed")


def generators(x):
    waiting, unstarted = counting(3), counting(2)
    for k in counting(5):
        x = x + k + next(waiting)
        if k > 6:
            break
    note("after the loop")
    return x + sum(unstarted) + sum(waiting)


@contextlib.contextmanager
def section(name):
    note(name)
    try:
        yield 2
    finally:
        note(name)


def context_managers(x):
    with section("outer") as factor, section("inner"):
        return x * factor + note(x)


def comprehensions(x):
    rows = [x * note(k) for k in range(3) for _ in "ab"]
    return rows, {k: note(k) for k in (1, 2)}, {note() % 2 for _ in range(3)}


def displays(x):
    return (
        (x, *[note()], *[note()]),
        {**{"a": note()}, "b": x, **{"c": note()}},
        f"{3}{note()!s:.0}",
    )


def iterators(x):
    table, pairs = {"a": 1, "b": 2}, zip(itertools.count(), "xyz")
    for place, (key, value) in enumerate(table.items()):
        table["b"] += note(key)
        x = x + value * place + next(pairs)[0]
    for k in itertools.product((1, 2), repeat=2):
        note(k)
    return x, list(pairs)


def first_of(limit):
    numbers = counting(limit)
    return next(numbers) + note()


def iterators_over_changed_state(x):
    rows, table = STATE
    rows.clear(), table.clear()
    rows += [1, 2, 3]
    table.update(a=1, b=2)
    over_rows, over_table = iter(rows), iter(table)
    first = next(over_rows) + next(over_rows), next(over_table)
    note()
    found = first, list(over_rows), list(over_table), x + first_of(2) + first_of(3)
    rows.clear(), table.clear()
    return found


STATE = [], {}


def called_by_c(x):
    owner = Derived()
    return x + owner.noisy + owner["key"] + sum(note(k) for k in range(3)) + owner.shift(x)


def long_function(x):
    return LONG["run"](x)


LONG = {"note": note}
exec(
    "def run(x):\n"
    + "".join(f"    v{k} = {k}\n" for k in range(300))
    + "    for _ in range(2):\n        x = x + note()\n"
    + "".join(f"        v{k} += 1\n" for k in range(300))
    + "    return x + v0 + v299",
    LONG,
)

FUNCTIONS = [
    *(
        nested_calls,
        closures,
        blocks,
        surroundings,
        handlers,
        generators,
        context_managers,
        comprehensions,
    ),
    *(displays, iterators, iterators_over_changed_state, called_by_c, long_function),
]


@pytest.mark.parametrize("function", FUNCTIONS)
@same_as_eager
def test_programs_go_on(compile, function):
    compiled = compile(function)
    for _ in range(3):
        LOG.clear()
        yield compiled(X), LOG


@pytest.mark.parametrize("function", FUNCTIONS)
def test_python_goes_on_from_each_commit_point(function):
    expected = function(X), LOG.copy()
    compiled = rushlight.compile(function, fullgraph=True)
    LOG.clear()
    compiled(X)
    segments = [s for s in compiled._capture.segments.values() if s._capture.variants]
    assert segments
    for segment in segments:
        variants = segment._capture.variants
        kept, variants[:] = variants.copy(), []
        LOG.clear()
        with torch.compiler.set_stance("force_eager"):
            assert repr((compiled(X), LOG)) == repr(expected)
        variants[:] = kept
    assert rushlight.stats(compiled).eager_calls == len(segments)


@same_as_eager(may_fall_back=True)
def test_python_finds_every_variable(compile):
    def function(x):
        unused = x + 1
        note()
        return locals()["unused"], sorted(locals())

    yield compile(function)(X)


@same_as_eager(may_fall_back=True)
def test_a_generator_that_is_dropped_makes_its_last_call_once(compile):
    def function(x):
        for k in counting(3):
            return x + k

    LOG.clear()
    yield compile(function)(X), LOG


@same_as_eager(recordings=8)
def test_the_numbers_that_a_loop_collects_are_not_guarded(compile):
    flip = rushlight.wrap(lambda: random.random() < 0.5)
    collect = compile(lambda: torch.tensor([float(flip()) for _ in range(40)]) * 2)
    for _ in range(12):
        yield collect()


@same_as_eager
def test_a_dict_that_grows_under_its_loop_raises(compile):
    table = {"a": 1}
    grow = rushlight.wrap(lambda: table.update({len(table): 0}))
    yield attempt(compile(lambda: [grow() for _ in table]))


@same_as_eager
def test_an_exception_of_the_call_is_caught(compile):
    inbox = queue.Queue()
    take = rushlight.wrap(inbox.get_nowait)

    @compile
    def step(x):
        try:
            return x * take()
        except queue.Empty:
            return -x

    for k in range(6):
        if k % 2:
            inbox.put(k)
        yield step(X)


@same_as_eager
def test_a_traceback_has_eagers_lines(compile):
    fail = rushlight.wrap(lambda: 1 / 0)

    def inner(x):
        return x + fail()

    step = compile(lambda x: inner(x * 2))
    for _ in range(2):
        entries = traceback.extract_tb(attempt(step, X).__traceback__)
        yield [(entry.name, entry.lineno) for entry in entries if entry.filename == __file__]


@same_as_eager
def test_the_variables_of_a_rebuilt_traceback_can_be_read(compile):
    limit = 3

    def step(x):
        try:
            raise KeyError(limit)
        finally:
            note(x + 1)

    step = compile(step)
    for _ in range(2):
        report = traceback.TracebackException.from_exception(attempt(step, X), capture_locals=True)
        yield [entry.lineno for entry in report.stack if entry.name == "step"]


@pytest.mark.parametrize("commits", [False, True])
@same_as_eager(may_fall_back=True)
def test_no_handler_sees_an_error_that_only_the_recording_meets(compile, commits):
    def step(x):
        try:
            x[0] = 3
        except RuntimeError:
            if commits:
                note("caught")
            return x * 5
        return x * 2

    step = compile(step)
    for writes in (False, True, True):
        x = X.clone().requires_grad_()
        yield step(x * 1 if writes else x).detach()


class Several:
    def __init__(self, count):
        self.count = count

    def __bool__(self):
        return self.count > 1


@pytest.mark.parametrize(
    "use",
    [
        lambda n: n.bit_length(),
        lambda n: (n / 4).as_integer_ratio()[0],
        lambda n: int.__add__(n, 1),
        lambda n: collections.deque([1], n).maxlen,
        lambda n: pow(*(n, n, 7)),
        lambda n: collections.deque([1], **{"maxlen": n}).maxlen,
        lambda n: sum(map(int.bit_count, [n])),
        lambda n: 1 if Several(n) else 2,
    ],
)
@same_as_eager
def test_no_handler_sees_that_a_symbol_was_turned_away(compile, use):
    def catching(x, n):
        try:
            return x * use(n)
        except Exception:
            return -x

    def committing(x, n):
        try:
            return x * use(n)
        finally:
            note()

    for step in map(compile, (catching, committing)):
        yield [step(X, n) for n in range(1, 5)]


@same_as_eager
def test_a_log_record_has_its_callers_and_its_exception(compile):
    text, logger = io.StringIO(), logging.Logger("steps")
    logger.addHandler(handler := logging.StreamHandler(text))
    handler.setFormatter(logging.Formatter("%(funcName)s:%(lineno)d %(message)s"))

    def inner():
        logger.warning("from above", stacklevel=2)
        return {}["gain"]

    @compile
    def step(x):
        try:
            return x * inner()
        except KeyError:
            logger.exception("no gain")
            return x

    for _ in range(3):
        yield step(X), text.getvalue()


@same_as_eager
def test_a_warning_is_shown_once_for_its_line(compile):
    step = compile(lambda x: warnings.warn("careful", stacklevel=1) or x + 1)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        yield [step(X) for _ in range(3)], len(caught)


@same_as_eager
def test_a_finalizer_runs_where_its_object_is_let_go(compile):
    class Handle:
        def __del__(self):
            LOG.append(("closed", state["stage"]))

    state, open_handle = {}, rushlight.wrap(Handle)

    @compile
    def step(x):
        state["stage"] = 1
        handle = open_handle()
        note("open")
        state["stage"] = 2
        handle = None  # noqa: F841
        state["stage"] = 3
        return x + 1

    for _ in range(3):
        LOG.clear()
        yield step(X), LOG


@same_as_eager
def test_what_an_unread_variable_holds_stays_alive(compile):
    make_folder = rushlight.wrap(lambda: (folder := tempfile.TemporaryDirectory(), folder.name))
    exists = rushlight.wrap(os.path.exists)

    def inside(x):
        folder, name = make_folder()
        holder = types.SimpleNamespace(folders=[folder])  # noqa: F841
        del folder
        return name, exists(name), exists(name), x + 1

    with warnings.catch_warnings(action="ignore", category=ResourceWarning):
        name, *rest = compile(inside)(X)
    yield rest, os.path.exists(name)


@same_as_eager(may_fall_back=True)
def test_a_block_of_c_code_is_left_once(compile):
    lock = threading.Lock()
    get_lock, look = rushlight.wrap(lambda: lock), rushlight.wrap(lock.locked)

    @compile
    def step(x):
        with get_lock():
            first, second = look(), look()
        return x + 1, first, second, look()

    for _ in range(3):
        yield step(X)


@same_as_eager(exact=False)
def test_a_training_step_with_a_call_before_its_backward(compile):
    net = nn.Sequential(nn.Linear(8, 4), nn.ReLU(inplace=True), nn.Linear(4, 1))
    net[0].register_forward_hook(lambda *_: note() and None)
    optimizer = torch.optim.Adam(net.parameters())

    @compile
    def step(x):
        optimizer.zero_grad()
        loss = net(x).square().sum()
        note(loss.requires_grad)
        loss.backward()
        optimizer.step()
        return loss.detach()

    for _ in range(4):
        yield step(X), net


@same_as_eager(exact=False, recordings=5)
def test_gradients_pass_through_a_loop_of_calls(compile):
    weight, triple = torch.tensor(0.3, requires_grad=True), rushlight.wrap(lambda x: x * 3)

    @compile
    def unroll(x):
        for _ in range(50):
            x = triple(x * weight)
        return x.sum()

    for _ in range(2):
        unroll(X).backward()
        yield weight


@same_as_eager(recordings=12)
def test_recordings_do_not_grow_with_the_length_of_a_loop(compile):
    @compile
    def collect(x, items, turns):
        rows = []
        for item in items:
            x = (x + item + note()) % 7
        for _ in range(turns):
            rows.append((x + note()) % 7)
        return torch.stack(rows)

    for turns in (300, 5, 7, 200, 9):
        LOG.clear()
        yield collect(X, [k % 5 for k in range(500)], turns)


@same_as_eager
def test_modes_that_a_function_leaves_changed_stay_so(compile):
    step = compile(lambda x: torch.set_grad_enabled(False) and x + 1)
    for _ in range(3):
        with torch.enable_grad():
            yield step(X), torch.is_grad_enabled()


@same_as_eager
def test_autocast_is_as_before_once_its_block_has_ended(compile):
    weight = torch.ones(2, 2, requires_grad=True)
    product = rushlight.wrap(lambda: (weight @ weight).detach())

    @compile
    def step():
        with torch.autocast("cpu"):
            return product()

    for _ in range(3):
        yield step(), torch.is_autocast_enabled("cpu"), torch.is_autocast_cache_enabled()
        weight.data += 1


@same_as_eager
def test_a_custom_operator_runs_once(compile):
    runs = []
    with torch.library._scoped_library("resuming", "DEF") as library:
        library.define("count(Tensor x) -> Tensor")
        library.impl("count", lambda x: runs.append(1) or x + len(runs), "CPU")
        step = compile(lambda x: torch.ops.resuming.count(x * 2) + 1)
        yield [step(ramp(size)) for size in (3, 3, 4)]


def test_a_refusal_after_a_commit_point_leaves_the_earlier_segments_native():
    def function(x):
        note(x + 1)
        return x + eval("0")

    compiled = rushlight.compile(function)
    with fallbacks() as found:
        for _ in range(3):
            assert torch.equal(compiled(X), X)
    assert len(LOG) == 3 and rushlight.stats(compiled).recordings == 1
    assert len(found) == 1 and "function cannot be captured" in str(found[0].message)


def test_under_fullgraph_such_a_refusal_unwinds_the_frames():
    def function(x):
        with torch.no_grad():
            note()
            return x + eval("0")

    with pytest.raises(rushlight.CaptureError):
        rushlight.compile(function, fullgraph=True)(X)
    assert torch.is_grad_enabled()
