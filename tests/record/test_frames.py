"""A call into Python finds its callers' frames as it would in eager."""

# ruff: noqa: F841, B007

import inspect
import io
import itertools
import logging
import pdb
import re
import sys
import time
import traceback
import weakref

import pytest
import torch
from torch import nn

import rushlight
from helpers import ramp, same_as_eager

X = ramp(4)


def variables(depth=1):
    time.monotonic()
    found = sys._getframe(depth).f_locals.items()
    return {name: x for name, x in found if isinstance(x, (torch.Tensor, int, float, str, list))}


def evaluate(text):
    return eval(text, {}, variables(2))


def listed(x):
    dead = x * 3
    return variables()


def named_by_a_text_that_is_made(x, name="hid"):
    hidden = x + 1
    return evaluate(name + "den * 2")


def after_calls_and_joins(x):
    first = x + 1
    time.monotonic()
    for turn in range(40):
        noise = torch.rand(4)
        if noise[0] < 0.3:
            rare = x * noise
        x = x / 2 + noise
    time.monotonic()
    last = x[0].item()
    return variables(), x


def in_a_loop(x):
    seen, rows = [], []
    for turn in range(5):
        y = x * turn
        if turn % 2:
            odd = y + 1
        rows.append(y)
        seen.append(sorted(variables()))
    del seen[0]
    return seen, variables()["odd"]


def deleted(x):
    gone = x + 1
    time.monotonic()
    gone = x + 2
    del gone
    return variables()


def inner(y):
    z = y * 2
    return variables(1), variables(2)


def from_further_in(x):
    outer = x - 1
    return inner(x + 1), inner(x + 2)


def with_cells(x):
    shared = x + 1

    def nested():
        own = shared * 2
        return variables()

    return nested(), variables()


def walking(x):
    for turn in range(3):
        dead = x * turn
        yield turn
        yield variables()


def in_generators(x):
    found = []
    for item in walking(x):
        found.append(item)
    return found


class Reader:
    def __init__(self):
        self.found = variables(2)

    def __call__(self):
        return variables(2)

    def __getitem__(self, name):
        return variables(2)[name]

    def __enter__(self):
        return variables(2)

    def __exit__(self, *_):
        pass

    def method(self):
        return variables(2)


def through_an_object(x, reader=Reader()):  # noqa: B008
    dead = x * 3
    time.monotonic()
    with reader as entered:
        return Reader().found, reader(), reader["dead"], reader.method(), entered


def frame_of(name):
    frame = sys._getframe()
    while frame.f_code.co_name != name:
        frame = frame.f_back
    return frame


@rushlight.wrap
def wrapped():
    return dict(frame_of("through_wrap").f_locals)


def through_wrap(x):
    dead = x * 3
    time.monotonic()
    return wrapped()


def arguments():
    time.monotonic()
    found = inspect.getargvalues(sys._getframe(1))
    return found.args, found.varargs, found.keywords, dict(found.locals)


def with_arguments(x, /, scale=2, *rest, label="a", **more):
    y = x * scale
    return arguments()


def stack_with_variables():
    time.monotonic()
    frames = traceback.walk_stack(sys._getframe(1))
    return traceback.StackSummary.extract(frames, limit=1, capture_locals=True)[0].locals


def for_a_report(x):
    dead = x * 3
    time.monotonic()
    return stack_with_variables()


def after_an_error(x):
    dead = x * 3
    try:
        time.sleep(-1)
    except ValueError:
        return variables()


PROGRAMS = (
    *(listed, named_by_a_text_that_is_made, after_calls_and_joins, in_a_loop, deleted),
    *(from_further_in, with_cells, in_generators, through_an_object, through_wrap),
    *(with_arguments, for_a_report, after_an_error),
)


@pytest.mark.parametrize("program", PROGRAMS)
@same_as_eager(exact=False)
def test_a_callee_sees_every_variable(compile, program):
    compiled = compile(program)
    for k in (1, 5, 2):
        yield compiled(X + k)


@same_as_eager(may_fall_back=True)
def test_so_does_one_after_a_fallback(compile):
    @compile
    def function(x):
        dead = x * 3
        time.monotonic()
        return eval("x + 1"), variables()

    yield [function(X + k) for k in range(3)]


@same_as_eager(exact=False, may_fall_back=True)
def test_a_dead_variable_of_a_loop_has_its_gradient(compile):
    weight = X.double().requires_grad_()

    @compile
    def function(x, steps):
        for _ in range(steps):
            force = (x * weight).sin()
            x = x + 0.01 * force
        time.monotonic()
        return x.sum(), evaluate("force.sum()")

    for steps in (40, 50, 45):
        yield torch.autograd.grad(sum(function(X.double(), steps)), weight)


@same_as_eager
def test_so_does_a_log_handler(compile):
    records = []

    class Handler(logging.Handler):
        def emit(self, record):
            records.append(frame_of("forward").f_locals["dead"])

    class Net(nn.Module):
        logger = logging.Logger("frames")
        logger.addHandler(Handler())

        def forward(self, x):
            dead = x * 3
            time.monotonic()
            self.logger.warning("here")
            return x + 1

    net = Net()
    compiled = compile(lambda x: net(x))
    yield [compiled(X + k) for k in range(3)], records


@pytest.mark.skipif(sys.version_info < (3, 13), reason="f_locals is a copy")
@same_as_eager
def test_a_callee_assigns_a_variable(compile):
    def assign(**values):
        time.monotonic()
        sys._getframe(1).f_locals.update(values)

    @compile
    def function(x):
        dead, y = x * 3, x + 1
        assign(y=x * 5, dead=7)
        return y + 1, variables()

    yield [function(X + k) for k in range(3)]


@same_as_eager
def test_so_does_a_reader_that_is_made_from_a_text_and_comes_late(compile):
    def read(source):
        return eval(source, {"sys": sys, "now": time.monotonic()})

    @compile
    def function(x, source):
        dead = x + 1
        time.monotonic()
        return read(source)

    look = "getattr(sys._getframe(2), 'f_' + 'locals')['dead']"
    yield [function(X, source) for source in ("1", "1", look, f"type({look})")]


@same_as_eager
def test_dead_variables_end_with_their_frame(compile):
    references = []

    @rushlight.wrap
    def watch():
        references.append(weakref.ref(frame_of("helper").f_locals["dead"]))

    @rushlight.wrap
    def alive():
        return [reference() is not None for reference in references]

    def helper(x):
        dead = x * 3
        watch()
        return alive()

    compiled = compile(lambda x: (helper(x), alive()))
    yield compiled(X), alive()


@same_as_eager
def test_a_library_finds_the_variables_that_a_text_names(compile):
    table = pytest.importorskip("pandas").DataFrame({"a": [1.0, 5.0, 9.0]})

    @compile
    def function(x, query):
        low = x[0].item()
        time.monotonic()
        high = low + 5
        return len(table.query(query)), len(table.query("a > @low"))

    yield [function(X.abs() + k, "a < @high") for k in (0, 4, 8)]


@same_as_eager
def test_a_text_that_is_an_argument_names_a_variable_of_a_loop(compile):
    table = pytest.importorskip("pandas").DataFrame({"a": [1.0, 5.0, 9.0]})

    @compile
    def function(x, query):
        for _ in range(50):
            limit = x[0].item()
            x = (x + 1) % 11
        return len(table.query(query))

    yield [function(X.abs() + k, "a < @limit") for k in (0, 4, 8)]


def called_twice(x):
    first = locals()
    y = x + 1
    return first is locals(), sorted(first)


def handed_to_python(x, keep):
    for turn in range(3):
        y = x * turn
        keep(locals())


def held_over_a_call(x):
    y = x + 1
    first = locals()
    time.monotonic()
    y = y * 2
    second = locals()
    return first is second, first["y"], second["y"]


def in_a_rolled_loop(x):
    seen = []
    for turn in range(50):
        x = x + 1
        seen.append(locals()["x"])
    return seen


def collected_in_a_loop(x):
    seen = []
    for turn in range(50):
        x = x + 1
        seen.append(locals())
    return [(each["turn"], each["x"]) for each in seen]


@pytest.mark.parametrize(
    "program", [called_twice, held_over_a_call, in_a_rolled_loop, collected_in_a_loop]
)
@same_as_eager
def test_locals_is_one_dict_or_a_snapshot_as_this_python_has_it(compile, program):
    compiled = compile(program)
    yield [compiled(X + k) for k in range(3)]


@same_as_eager
def test_so_it_is_for_a_callee_that_keeps_it(compile):
    compiled = compile(handed_to_python)
    for k in range(3):
        kept = []
        compiled(X + k, rushlight.wrap(kept.append))
        yield [(each["turn"], each["y"]) for each in kept]


@same_as_eager
def test_a_debugger_prints_a_dead_variable(compile):
    def stop():
        commands, screen = io.StringIO("up\np 'seen', dead.tolist()\ncontinue\n"), io.StringIO()
        debugger = pdb.Pdb(stdin=commands, stdout=screen, nosigint=True, readrc=False)
        debugger.use_rawinput = False
        debugger.set_trace()
        return re.findall(r"'seen', \[.*\]", screen.getvalue())[0]

    @compile
    def function(x):
        dead = x * 3
        return stop()

    yield function(X), function(X + 1)


@same_as_eager
def test_a_name_that_is_added_to_locals(compile):
    @compile
    def function(x):
        locals()["extra"] = 5
        time.monotonic()
        return x + locals().get("extra", 1)

    yield [function(X + k) for k in range(3)]


def test_only_a_frame_whose_dict_is_kept_leaves_locals_to_python():
    class Callback:
        def begin(self, names):
            self.names = names

    def inner(x, callback):
        for turn in range(3):
            x = x + 1
            callback.names.update(locals())
        return x

    @rushlight.compile(fullgraph=True)
    def function(x, callback):
        callback.begin(locals())
        y = inner(x, callback)
        time.monotonic()
        return y

    assert torch.equal(function(X, callback := Callback()), X + 3)
    assert callback.names["turn"] == 2
    points = [point for point in function._capture.segments if not point.is_interruption]
    assert all(len(point.callers) == 1 for point in points)


@same_as_eager
def test_the_dict_of_a_frame_that_has_returned_is_no_other_frames(compile):
    def describe(a):
        return len(locals())

    def pause(b):
        return len(note())

    def inner(b):  # whose frame is as large, and so gets the same address
        return pause(b)

    @compile
    def function(x):
        for _ in range(20):
            describe(1)
        return inner(1), x + 1

    note = rushlight.wrap(list)
    yield function(X)


@same_as_eager(exact=False, may_fall_back=True)
def test_the_caller_of_another_compiled_function_becomes_no_region(compile):
    @rushlight.wrap
    def work(x):
        for _ in range(12):
            x = x.sin() + 1
        return x

    inner = compile(lambda x: work(x + 1) * 2)

    @compile
    def outer(x):
        y = eval("x + 1")
        for _ in range(5):
            y = inner(y)
        return y

    yield [outer(X) for _ in range(6)]


@pytest.mark.skipif(sys.version_info < (3, 13), reason="f_locals is a copy")
@same_as_eager
def test_a_special_method_assigns_a_variable(compile):
    class Assigner:
        def __getitem__(self, value):
            time.monotonic()
            sys._getframe(1).f_locals["y"] = value
            return 1 // value

    @compile
    def function(x, value, assigner=Assigner()):  # noqa: B008
        y = 1
        try:
            assigner[value]
        except ZeroDivisionError:
            x = -x
        return x + y

    yield [function(X, value) for value in (5, 5, 0, 0)]


class Unpacked:
    def __iter__(self):
        return iter([variables(2), 2, 3])


def unpacking(x, source=Unpacked()):  # noqa: B008
    dead = x * 3
    a, b, c = source
    first, *rest = source
    errors = []
    for count in (2, 4):
        try:
            a, b, c = itertools.islice(itertools.count(), count)
        except ValueError as error:
            errors.append(str(error))
    return a, b, c, first, rest, [*source], errors


@same_as_eager
def test_what_is_unpacked_sees_the_frame_that_unpacks(compile):
    compiled = compile(unpacking)
    yield [compiled(X + k) for k in range(3)]


@same_as_eager(may_fall_back=True)
def test_locals_is_still_the_same_dict_after_a_fallback(compile):
    keep = rushlight.wrap((kept := []).append)

    @compile
    def function(x):
        keep(locals())
        y = eval("x + 1")
        return locals() is kept[-1], "y" in kept[-1]

    yield [function(X) for _ in range(3)]


def report(error):
    time.monotonic()
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    found = [frame.f_locals.items() for frame in frames]
    return [{name: x for name, x in each if torch.is_tensor(x)} for each in found]


@pytest.mark.parametrize("in_python", [False, True])
@same_as_eager
def test_the_frames_of_a_traceback_have_their_variables(compile, in_python):
    def check(y):
        doubled = y * 2
        shared = y + 1
        if in_python:
            time.sleep(-1)
        raise ValueError(len([shared for _ in "a"]))

    @compile
    def function(x):
        dead = x * 3
        try:
            check(x + 1)
        except ValueError as error:
            return report(error)

    yield [function(X + k) for k in range(3)]


def test_a_wrapped_function_has_its_real_caller_outside_a_program_too():
    caller = rushlight.wrap(lambda: sys._getframe(1))
    assert caller() is sys._getframe()


@same_as_eager
def test_a_traceback_has_the_variables_from_before_a_call_into_python(compile):
    def descend(x, depth):
        own = x + depth
        time.monotonic()
        if not depth:
            raise ValueError("at the bottom")
        descend(x, depth - 1)

    @compile
    def function(x):
        dead = x * 3
        try:
            descend(x, 3)
        except ValueError as error:
            return report(error)

    yield [function(X + k) for k in range(3)]


@pytest.mark.skipif(sys.version_info >= (3, 13), reason="f_locals is a proxy")
@same_as_eager
def test_locals_is_the_dict_that_a_callee_has_had_as_f_locals(compile):
    kept = []
    keep = rushlight.wrap(lambda: kept.append(sys._getframe(1).f_locals))

    @compile
    def function(x):
        keep()
        y = x + 1
        return locals() is kept[-1], "y" in kept[-1]

    yield [function(X + k) for k in range(3)]


@same_as_eager
def test_a_frame_that_a_callee_keeps_follows_the_function(compile):
    class Watcher:
        def __init__(self):
            self.began, self.frame = time.monotonic(), sys._getframe(1)

        def report(self):
            return {
                name: x for name, x in sorted(self.frame.f_locals.items()) if torch.is_tensor(x)
            }

    @compile
    def function(x):
        watcher, reports = Watcher(), []
        for turn in range(3):
            x, dead = x + 1, x * turn
            reports.append(watcher.report())
        return reports

    yield [function(X + k) for k in range(3)]
