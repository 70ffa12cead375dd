"""Writes to Python state happen once per call, and objects made in a call are made by each call."""

import collections
import contextlib
import copy
import dataclasses
import functools
import io
import itertools
import types

import numpy as np
import pytest
import torch

from helpers import ramp, same_as_eager

X = ramp(8)
CALLS = 0


@same_as_eager(recordings=3)
def test_attributes(compile):
    state = types.SimpleNamespace(steps=0, rate=1.0, total=torch.zeros(8))

    @compile
    def step(x):
        state.steps += 1
        state.rate *= 0.9
        state.total = state.total + x * state.rate

    for _ in range(20):
        yield step(X), state


@same_as_eager(recordings=2)
def test_globals_cells_and_class_attributes(compile):
    global CALLS
    CALLS = count = 0

    class Counter:
        total = 0

    @compile
    def step():
        global CALLS
        nonlocal count
        CALLS += 1
        count += 2
        Counter.total += 3

    for _ in range(6):
        yield step(), CALLS, count, Counter.total


@same_as_eager
def test_slots_setters_and_deletion(compile):
    class Gauge:
        __slots__ = ("_level", "peak")

        def set_level(self, level):
            self._level = level * 2

        level = property(fset=set_level)

    @compile
    def update(gauge, x):
        gauge.level = x
        if hasattr(gauge, "peak"):
            del gauge.peak
        else:
            gauge.peak = x.max()

    gauge = Gauge()
    for k in range(5):
        yield update(gauge, X + k), gauge


@same_as_eager(recordings=1)
def test_a_log_may_grow(compile):
    log = []
    step = compile(lambda x: log.append((x * 2, x.sum().item())))
    for k in range(10):
        yield step(X + k), log


CHANGES = {
    "list": (lambda: [1, 2, 3], lambda items, x: items.insert(0, items.pop() + x)),
    "list_slice": (lambda: [1, 2, 3], lambda items, x: items.__setitem__(slice(1, None), [x * 2])),
    "list_sort": (lambda: [3, 1, 2], lambda items, _: items.sort(reverse=items[0] == 1)),
    "dict": (lambda: {"a": 1, "b": 2}, lambda table, x: table.update(a=table.pop("a") + x)),
    "setdefault": (dict, lambda table, x: table.setdefault("seen", []).append(x * 2)),
    "defaultdict": (lambda: collections.defaultdict(list), lambda table, x: table[0].append(-x)),
    "counter": (collections.Counter, lambda counts, _: counts.update("aab")),
    "deque": (lambda: collections.deque(maxlen=2), lambda window, x: window.append(x * 2)),
    "set": (set, lambda seen, _: seen.add(len(seen))),
    "ordered": (
        lambda: collections.OrderedDict(a=1, b=2, c=3),
        lambda table, _: table.move_to_end(next(iter(table))),
    ),
}


@pytest.mark.parametrize("name", CHANGES)
@same_as_eager
def test_containers(compile, name):
    make, change = CHANGES[name]
    container, change = make(), compile(change)
    for k in range(5):
        yield change(container, X + k), container
    fresh = make()
    yield change(fresh, X), fresh, container


@same_as_eager
def test_aliased_containers(compile):
    @compile
    def push(source, target):
        target.append(X * 2)
        return len(source)

    for aliased in False, True, False, True:
        source = []
        target = source if aliased else []
        yield push(source, target), source, target


@same_as_eager
def test_swapped_attributes_keep_their_identity(compile):
    buffers = types.SimpleNamespace(front=ramp(8), back=torch.zeros(8))
    originals = buffers.front, buffers.back

    @compile
    def flip():
        buffers.back.copy_(buffers.front + 1)
        buffers.front, buffers.back = buffers.back, buffers.front

    for _ in range(4):
        yield flip(), buffers, originals


@same_as_eager
def test_a_write_of_the_value_already_there_is_still_a_write(compile):
    state = types.SimpleNamespace(ready=True, table={"key": None})

    @compile
    def prepare():
        state.ready = True
        state.table["key"] = None

    yield prepare(), state
    state.ready, state.table["key"] = False, 1
    yield prepare(), state


@same_as_eager
def test_lazy_initialisation(compile):
    class Filter:
        mean = None

        @functools.cached_property
        def weights(self):
            return torch.arange(8.0)

        def update(self, x):
            self.mean = x * self.weights if self.mean is None else self.mean + x
            return self.mean

    smoother = Filter()
    update = compile(smoother.update)
    for _ in range(3):
        yield update(X), smoother


@same_as_eager
def test_new_objects_are_new_on_each_call(compile):
    Pair = collections.namedtuple("Pair", "left right")

    @dataclasses.dataclass
    class Output:
        value: torch.Tensor
        notes: list = dataclasses.field(default_factory=list)

    @dataclasses.dataclass(slots=True, frozen=True)
    class Frozen:
        value: torch.Tensor

    @compile
    def build(x):
        output = Output(x * 2)
        output.notes.append(output)
        others = collections.OrderedDict(a=Frozen(output.value)), collections.deque([x]), {1, 2}
        return Pair(output, output.notes), others, x.max(0), x.shape

    first = build(X)
    first[0].right.append("changed by the caller")
    yield first, build(X + 1), build(X)


@same_as_eager
def test_older_objects_are_returned_themselves(compile):
    settings = types.SimpleNamespace(items=[X])
    fetch = compile(lambda given: (given, settings, settings.items))
    for given in [], [], {"a": X}:
        yield fetch(given), given, settings


@same_as_eager
def test_copies(compile):
    state = types.SimpleNamespace(items=[1, 2], value=ramp(8))
    duplicate = compile(lambda: (copy.copy(state), copy.deepcopy(state.items)))
    yield duplicate(), duplicate(), state
    state.items.append(3)
    yield duplicate(), state


@same_as_eager
def test_generators_and_context_managers_made_inside(compile):
    events = []

    @contextlib.contextmanager
    def section(name):
        events.append(f"enter {name}")
        yield 2.0
        events.append(f"leave {name}")

    def powers(x):
        while True:
            yield x
            x = x * 2

    @compile
    def total(x):
        with section("sum") as scale:
            return sum(term * scale for term in itertools.islice(powers(x), 3))

    for k in range(3):
        yield total(X + k), events


@pytest.mark.parametrize(
    "make",
    [itertools.count, lambda: iter(range(9)), lambda: (k * k for k in range(9))],
    ids=["count", "range", "generator"],
)
@same_as_eager(may_fall_back=True)
def test_an_older_iterator_advances_once_a_call(compile, make):
    source, total = make(), torch.zeros(8)

    @compile
    def step(x):
        total.add_(torch.rand(8))
        return x * next(source)

    for _ in range(5):
        yield step(X), total


@same_as_eager(may_fall_back=True)
def test_returned_closures_and_generators_work(compile):
    make_adder = compile(lambda x: lambda y: x * 2 + y)
    make_stream = compile(lambda x: (x * k for k in range(3)))
    for k in range(3):
        yield make_adder(X + k)(X), list(make_stream(X + k))


@same_as_eager(may_fall_back=True)
def test_state_that_lives_in_c_is_never_frozen(compile):
    rng, array, file, raw = np.random.default_rng(0), np.ones(1), io.StringIO(), bytearray(1)
    functions = [
        compile(lambda: X * rng.random()),
        compile(lambda: X * float(array[0])),
        compile(lambda: file.write("a")),
        compile(lambda: X * raw[0]),
    ]
    for _ in range(4):
        array += 1
        raw[0] += 1
        yield [function() for function in functions], file.getvalue()


@same_as_eager
def test_a_numpy_array_may_enter_as_a_tensor(compile):
    double = compile(lambda array: torch.from_numpy(array) * 2)
    for k in range(3):
        yield double(np.arange(8, dtype=np.float32) + k)
