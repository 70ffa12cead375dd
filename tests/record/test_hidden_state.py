"""Python state that C code reads or writes on the function's behalf."""

import abc
import collections
import copy
import functools
import importlib.metadata
import itertools
import operator
import re
import sys
import time
import types
import typing
import weakref

import pytest
import torch

import rushlight
from helpers import ramp, same_as_eager

X = ramp(4)
Space = types.SimpleNamespace


class Thing:
    pass


class DotDict(dict):
    __getattr__ = dict.get
    __setattr__ = dict.__setitem__
    __delattr__ = dict.__delitem__


class OwnDict(dict):
    def __init__(self, **fields):
        super().__init__(**fields)
        self.__dict__ = self


@pytest.mark.parametrize("kind", [DotDict, OwnDict])
@same_as_eager(recordings=3)
def test_dot_access_dicts_stay_one_program(compile, kind):
    state = kind(steps=0, gain=2.0)

    @compile
    def step(x):
        state.steps += 1
        made = kind(value=x * state.gain + state.steps)
        made.note = "new"
        return made

    for number in range(12):
        state["gain"] = 2.0 + (number > 5)
        result = step(X)
        result.later = 1
        yield result, state


@same_as_eager
def test_a_value_written_back_is_not_taken_for_the_old_one(compile):
    table = {"a": 1}

    @compile
    def reset(x):
        table["a"] = 3
        return x * sum(table.values())

    for before in 1, 2, 3, 0:
        table["a"] = before
        yield reset(X), table


@same_as_eager
def test_an_item_may_be_reached_from_both_ends(compile):
    apply = compile(lambda x, items: x * items[-1] + items[1])
    for items in [0, 1], [0, 2], [0, 3, 4]:
        yield apply(X, items)


@same_as_eager
def test_properties_made_of_c_callables(compile):
    class Row(list):
        first, size = property(operator.itemgetter(0)), property(len, list.append)
        real = property(operator.attrgetter("first.real"))

    row = Row([2.0])

    @compile
    def apply(x):
        row.size = 1.0
        return x * row.first + row.size + row.real

    for first in 3.0, 4.0, 5.0:
        yield apply(X), row
        row[0] = first


@same_as_eager
def test_call_may_be_any_descriptor(compile):
    class Router:
        __call__ = property(operator.attrgetter("target"))

    router = Router()
    apply = compile(lambda x: router(x))
    for router.target in torch.neg, torch.abs, lambda x: x + 1:
        yield apply(X)


@same_as_eager
def test_a_typed_dict_may_be_made(compile):
    class Batch(typing.TypedDict):
        inputs: torch.Tensor

    yield compile(lambda x: Batch(inputs=x + 1))(X)


@same_as_eager
def test_callbacks_of_c_functions(compile):
    scores = {"a": 1, "b": 2}
    state = Space(a=1.0)
    look_up = scores.get

    @compile
    def apply(x):
        text = re.sub("a", functools.partial(lambda s, _: str(s.a), state), "a")
        return x * sum(map(getattr, [state], "a")), max("ab", key=look_up), text

    for scores["a"], state.a in (1, 1.0), (3, 1.0), (3, 2.0):
        yield apply(X)


@same_as_eager
def test_how_containers_were_made(compile):
    @compile
    def apply(x, window, table):
        window.extend([1, 2, 3])
        return x * sum(window), table["missing"]

    for length, factory in (2, int), (3, int), (3, list):
        yield apply(X, collections.deque(maxlen=length), collections.defaultdict(factory))


@same_as_eager
def test_weak_keys(compile):
    keys = [Thing(), Thing()]
    gains = weakref.WeakKeyDictionary(zip(keys, (2.0, 3.0), strict=True))
    apply = compile(lambda x, key: x * gains[key])
    for key in keys * 2:
        yield apply(X, key)


@same_as_eager
def test_namespaces_are_compared_and_shown_by_their_contents(compile):
    one, two = Space(a=1), Space(a=1)
    ring = Space(inner=one)
    ring.ring = ring
    apply = compile(lambda x: (x * (one == two), f"{ring}", ring in [ring]))
    for one.a in 1, 2, 1:
        yield apply(X)


@same_as_eager
def test_a_class_may_be_renamed_or_registered(compile):
    class Base(abc.ABC):  # noqa: B024
        pass

    item = type("Item", (), {})()
    apply = compile(lambda x: (x * isinstance(item, Base), type(item).__name__))
    yield apply(X), apply(X)
    Base.register(type(item))
    yield apply(X), apply(X)
    type(item).__name__ = "Other"
    yield apply(X)


@pytest.mark.parametrize("make", [lambda n: n / 7, lambda n: n + 999, "{}!".format, lambda n: (n,)])
@same_as_eager
def test_identity_of_equal_values(compile, make):
    default = make(1)
    apply = compile(lambda x, value: x + 1 if value is default else -x)
    for value in make(2), make(3), default, make(1), make(4), default:
        yield apply(X, value)


@same_as_eager(recordings=1)
def test_deepcopy_may_use_the_ids_of_new_objects(compile):
    apply = compile(lambda x: copy.deepcopy({"twice": [[1]] * 2}) | {"x": x * 2})
    for _ in range(3):
        yield apply(X)


@same_as_eager
def test_a_partial_subclass_is_called_as_it_says(compile):
    class Negated(functools.partial):
        args = ()

        def __call__(self, *args):
            return -super().__call__(*args)

    subtract = Negated(torch.sub, X)
    apply = compile(lambda x: subtract(x))
    yield apply(X * 3), apply(X * 5)


@same_as_eager
def test_a_result_that_needs_gradients_keeps_its_attributes(compile):
    @compile
    def apply(x):
        y = x * 2
        y.tag = ["doubled"]
        return y

    for _ in range(2):
        yield apply(X.clone().requires_grad_()).tag


@same_as_eager
def test_a_miss_without_effects_fills_the_cache(compile):
    table = functools.lru_cache(lambda size, start=0: torch.arange(start, start + size))
    version = functools.cache(importlib.metadata.version)
    apply = compile(lambda x: (x + table(len(x), start=1), version("torch")))
    for size in 3, 4, 3:
        yield apply(ramp(size)), table.cache_info().misses


@same_as_eager
def test_a_cache_counts_and_evicts_as_in_eager(compile):
    table = functools.lru_cache(2)(lambda size: torch.arange(size))

    @compile
    def apply(x, turns):
        for _ in range(turns):
            x = x * table(len(x)) % 5 + table(2).sum()
        return x

    for size, turns in zip((3, 3, 3, 4, 3, 5, 3), itertools.cycle((1, 100, 70)), strict=False):
        yield apply(ramp(size), turns), tuple(table.cache_info())


@same_as_eager
def test_a_miss_that_cannot_be_followed_keeps_its_draws(compile):
    table = functools.cache(lambda size: (time.time(), torch.rand(size))[1])
    apply = compile(lambda x: x + torch.rand(1) + table(len(x)))
    for size in 3, 3, 4:
        yield apply(ramp(size))


@same_as_eager(may_fall_back=True)
def test_what_a_deque_pushes_out_ends_in_time(compile):
    class Mortal:
        def __del__(self):
            seen.append(state["stage"])

    seen, state, recent = [], {}, collections.deque([0], maxlen=1)

    @compile
    def push(x):
        state["stage"] = 1
        recent.append(0)
        state["stage"] = 2
        return x + 1

    push(X), push(X), recent.append(Mortal())
    yield push(X), seen


@same_as_eager
def test_a_miss_with_effects_has_them_once_and_in_order(compile):
    log = []
    table = functools.cache(lambda size: log.append(size) or torch.randn(size))
    apply = compile(lambda x: log.append("call") or x + torch.rand(1) + table(len(x)))
    for size in 3, 3, 4, 3, 3:
        yield apply(ramp(size)), log


def test_a_miss_prints_once(capsys):
    announce = functools.cache(lambda name: print(name))
    apply = rushlight.compile(lambda x: announce("once") or x + 1, fullgraph=True)
    for _ in range(3):
        apply(X)
    assert capsys.readouterr().out == "once\n"


@same_as_eager(may_fall_back=True)
def test_a_finalizer_runs_when_eager_runs_it(compile):
    log = []

    class Handle:
        def __del__(self):
            log.append("end")

    state = Space(handle=None)

    @compile
    def release(x):
        state.handle = None
        return x * len(log)

    yield release(X), log
    state.handle = Handle()
    yield release(X), log
    yield compile(lambda x: (x + 1, Handle())[0])(X), log


@same_as_eager
def test_an_object_with_a_finalizer_may_be_read(compile):
    class Handle:
        scale = 2.0

        def __del__(self):
            pass

    yield compile(lambda x, handle: x * handle.scale)(X, Handle())


class Indexed:
    __getitem__ = object.__getattribute__
    scale = 2.0


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * Indexed()["scale"],
        lambda x: [key == id(y) for y in [x + 1] for key in {id(y): x}],
        lambda x: x * (id([]) % 2),
        lambda x: hash(thing := Thing()) == object.__hash__(thing),
        lambda x: f"{(thing := Thing())}" == f"{thing!r}",
        lambda x: weakref.ref(Thing(), id)() is None,
        lambda x: [1.0, 2.0][: x.argmax().numpy()],
    ],
)
@same_as_eager
def test_what_no_guard_can_see_is_left_to_python(compile, function):
    compiled = compile(function)
    yield [compiled(X) for _ in range(3)]


@same_as_eager(may_fall_back=True)
def test_the_exception_that_the_caller_is_handling(compile):
    is_calm = compile(lambda: sys.exc_info()[0] is None)
    yield is_calm(), is_calm()
    try:
        raise KeyError
    except KeyError:
        result = is_calm()
    yield result


@same_as_eager
def test_a_module_that_is_replaced_between_imports(compile, monkeypatch):
    @compile
    def scale():
        import replaced_settings

        return replaced_settings.scale

    for value in (1.0, 1.0, 2.0):
        module = types.ModuleType("replaced_settings")
        module.scale = value
        monkeypatch.setitem(sys.modules, module.__name__, module)
        yield scale()
