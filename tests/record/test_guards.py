"""Any Python value that a function reads may change between calls."""

import collections
import contextvars
import dataclasses
import enum
import functools
import math
import os
import types
import weakref

import pytest
import torch

from helpers import attempt, ramp, same_as_eager

X = ramp(8)
SCALE = 2.0


@same_as_eager
def test_numbers_keep_their_type_and_sign(compile):
    scale = compile(lambda x, n: (x * n, n, type(n).__name__))
    for number in 1, 1.0, True, 2, 0.0, -0.0, math.nan, math.inf, 2**40, False, 1:
        yield scale(torch.arange(4), number)


@same_as_eager
def test_tensor_arguments_of_every_kind(compile):
    double = compile(lambda x: (x * 2, x.is_contiguous()))
    x = ramp(4, 4)
    for given in x, x.T, x.double(), x.int(), x[1:], x[:, ::2], x[0], x[0, 0], x[:0], x:
        yield double(given)
    yield double(x[:1].expand(4, 4))
    yield double(x.clone().requires_grad_())
    yield double(torch.complex(x, x).conj())
    yield double(torch.complex(x, x).conj().imag)


@same_as_eager
def test_nested_arguments(compile):
    total = compile(lambda parts: {key: sum(items) for key, items in parts.items()})
    yield total({"a": [X, X]})
    yield total({"a": [X, X + 1, X]})
    yield total({"a": (X, X + 1)})
    yield total({"b": [X, 2], "a": []})


@same_as_eager
def test_globals_and_builtins(compile, monkeypatch):
    scale = compile(lambda x: x * abs(SCALE))
    yield scale(X)
    with monkeypatch.context() as patch:
        patch.setitem(globals(), "SCALE", -3.0)
        yield scale(X)
        patch.setitem(globals(), "abs", lambda value: value)
        yield scale(X)
    yield scale(X)


@same_as_eager
def test_closure_cells(compile):
    factor, activation = 2.0, torch.relu
    apply = compile(lambda x: activation(x) * factor)
    yield apply(X)
    factor = 3.0
    yield apply(X)
    activation = torch.neg
    yield apply(X)
    factor = X + 1
    yield apply(X)


@same_as_eager
def test_slots(compile):
    class Point:
        __slots__ = ("scale", "shift")

    point = Point()
    point.scale = 2.0
    apply = compile(lambda x: x * point.scale + getattr(point, "shift", 0.0))
    yield apply(X)
    point.scale = 3.0
    yield apply(X)
    point.shift = 1.0
    yield apply(X)
    del point.scale
    yield attempt(apply, X)


@same_as_eager
def test_properties_and_descriptors(compile):
    class Doubled:
        def __get__(self, instance, owner):
            return 2 * instance.radius

    class Circle:
        radius, diameter = 1.0, Doubled()

        @property
        def area(self):
            return 3 * self.radius**2

    circle = Circle()
    apply = compile(lambda x: x * circle.area + circle.diameter)
    yield apply(X)
    circle.radius = 2.0
    yield apply(X)
    Circle.area = property(lambda self: -1.0)
    yield apply(X)
    circle.diameter = 9.0
    yield apply(X)


@same_as_eager
def test_class_attributes_shadowed_at_each_level(compile):
    class Base:
        scale = 2.0

    class Derived(Base):
        pass

    class Other:
        scale = 7.0

    item = Derived()
    apply = compile(lambda x: x * item.scale)
    yield apply(X)
    for owner, scale in (Base, 3.0), (Derived, 4.0), (item, 5.0):
        owner.scale = scale
        yield apply(X)
    del item.scale
    yield apply(X)
    item.__class__ = Other
    yield apply(X)


@same_as_eager
def test_super_follows_the_parent(compile):
    class Base:
        def apply(self, x):
            return x * 2

    class Derived(Base):
        def apply(self, x):
            return super().apply(x) + 1

    apply = compile(Derived().apply)
    yield apply(X)
    Base.apply = lambda self, x: x * 5
    yield apply(X)


@same_as_eager
def test_getattr_hooks_and_absent_attributes(compile):
    class Settings:
        def __init__(self):
            self.table = {"scale": 2.0}

        def __getattr__(self, name):
            if name not in self.table:
                raise AttributeError(name)
            return self.table[name]

    settings = Settings()
    apply = compile(lambda x: x * settings.scale if hasattr(settings, "on") else x + 1)
    yield apply(X)
    settings.table["on"] = None
    yield apply(X)
    settings.table["scale"] = 3.0
    yield apply(X)
    settings.scale = 4.0
    yield apply(X)


@same_as_eager
def test_defaults_and_code_of_a_function(compile):
    def inner(x, scale=2.0, *, shift=1.0):
        return x * scale + shift

    apply = compile(lambda x: inner(x))
    yield apply(X)
    inner.__defaults__ = (3.0,)
    yield apply(X)
    inner.__kwdefaults__["shift"] = 4.0
    yield apply(X)
    inner.__code__ = (lambda x, scale, *, shift: x * shift + scale).__code__
    yield apply(X)


@same_as_eager
def test_partials(compile):
    factors = [2.0]
    bound = functools.partial(lambda factors, x, shift: x * factors[0] + shift, factors, shift=1.0)
    apply = compile(bound)
    yield apply(X)
    factors[0] = 3.0
    yield apply(X)
    bound.keywords["shift"] = 4.0
    yield apply(X)


@same_as_eager
def test_deques(compile):
    window = collections.deque([1.0, 2.0, 4.0], maxlen=3)
    apply = compile(lambda x: x * window[0] + sum(window))
    yield apply(X)
    for change in window.rotate, lambda: window.append(8.0), window.pop, window.reverse:
        change()
        yield apply(X)


@same_as_eager
def test_sets(compile):
    flags = {"a"}
    apply = compile(lambda x: x * len(flags) if "b" in flags else -x)
    yield apply(X)
    for changed in {"b"}, {"c"}, {"b", "d"}, {"b"}:
        flags.symmetric_difference_update(changed)
        yield apply(X)


@pytest.mark.parametrize("kind", [dict, collections.OrderedDict])
@same_as_eager
def test_order_of_a_mapping(compile, kind):
    steps = kind(double=lambda x: x * 2, shift=lambda x: x + 1)

    @compile
    def apply(x):
        for step in steps.values():
            x = step(x)
        return x

    yield apply(X)
    if kind is dict:
        steps["double"] = steps.pop("double")
    else:
        steps.move_to_end("double")
    yield apply(X)


def changing_keys(compile, view):
    table = {}
    seen = view(table)
    apply = compile(lambda x: x * seen.get("scale", 1.0))
    yield apply(X)
    for scale in 2.0, 3.0:
        table["scale"] = scale
        yield apply(X)
    table.clear()
    yield apply(X)


@same_as_eager
def test_absent_keys(compile):
    yield from changing_keys(compile, lambda table: table)
    yield from changing_keys(compile, lambda table: collections.ChainMap({}, table))


@same_as_eager(may_fall_back=True)
def test_a_mapping_proxy_is_never_frozen(compile):
    yield from changing_keys(compile, types.MappingProxyType)


@same_as_eager
def test_a_list_inside_a_tuple(compile):
    nested = ([1.0], "fixed")
    apply = compile(lambda x: x * nested[0][-1])
    yield apply(X)
    nested[0].append(2.0)
    yield apply(X)


@same_as_eager
def test_identity_of_arguments(compile):
    choose = compile(lambda a, b: X + 1 if a is b else X * 2)
    for make in list, dict, types.SimpleNamespace, X.clone:
        one, two = make(), make()
        yield choose(one, two), choose(one, one), choose(two, one)


@same_as_eager
def test_context_variables(compile):
    variable = contextvars.ContextVar("scale", default=2.0)

    @compile
    def apply(x):
        token = variable.set(variable.get() + 1)
        x = x * variable.get()
        variable.reset(token)
        return x + variable.get()

    yield apply(X)
    variable.set(3.0)
    yield apply(X), variable.get()
    yield contextvars.Context().run(apply, X)


@same_as_eager
def test_weak_references(compile):
    class Owner:
        scale = 2.0

    owner = Owner()
    reference = weakref.ref(owner)
    apply = compile(lambda x: x * reference().scale if reference() else -x)
    yield apply(X)
    owner.scale = 3.0
    yield apply(X)


Mode = enum.Enum("Mode", "SCALE SHIFT")


@dataclasses.dataclass(frozen=True)
class Order:
    mode: Mode
    amount: float


ORDERS = [Order(mode, amount) for amount in (2.0, 3.0) for mode in Mode]


@same_as_eager
def test_enums_and_dataclasses(compile):
    @compile
    def apply(x, order):
        result = x * order.amount if order.mode is Mode.SCALE else x + order.amount
        return result, order == ORDERS[0], dataclasses.replace(order, amount=0.0).mode.name

    for order in ORDERS:
        yield apply(X, order)


@same_as_eager(may_fall_back=True)
def test_a_class_pattern_is_never_frozen(compile):
    @compile
    def apply(x, order):
        match order:
            case Order(Mode.SCALE, amount):
                return x * amount
            case Order(amount=amount):
                return x + amount

    for order in ORDERS:
        yield apply(X, order)


@same_as_eager
def test_special_methods(compile):
    class Bag:
        def __init__(self):
            self.items = [2.0]

        def __len__(self):
            return len(self.items)

        def __iter__(self):
            yield from self.items

        def __call__(self, x):
            return x * 2

    bag = Bag()
    apply = compile(lambda x: bag(x) + sum(bag) if bag else -x)
    yield apply(X)
    bag.items.append(3.0)
    yield apply(X)
    Bag.__call__ = lambda self, x: x * 3
    yield apply(X)
    Bag.__bool__ = lambda self: False
    yield apply(X)


@same_as_eager
def test_attributes_named_by_text(compile):
    settings = types.SimpleNamespace(a=1.0)
    describe = compile(lambda x: (x * sum(vars(settings).values()), "{0.a}".format(settings)))  # noqa: UP030, UP032
    yield describe(X)
    settings.b = 2.0
    yield describe(X)
    settings.a = 4.0
    yield describe(X)


@same_as_eager
def test_attributes_of_a_tensor(compile):
    x = X.clone()
    apply = compile(lambda x: x * getattr(x, "scale", 1.0))
    yield apply(x)
    x.scale = 3.0
    yield apply(x), apply(X)


@same_as_eager
def test_a_weight_may_change_by_any_route(compile):
    weight = ramp(8)
    apply = compile(lambda x: x * weight)
    yield apply(X)
    weight.data.add_(1)
    yield apply(X)
    weight.numpy()[0] = 9
    yield apply(X)
    weight.data = torch.ones(8)
    yield apply(X)
    weight.unsqueeze_(1)
    yield apply(X)


@same_as_eager
def test_default_dtype_and_grad_mode(compile):
    make = compile(lambda: (torch.ones(3), torch.is_grad_enabled()))
    yield make()
    with torch.no_grad():
        yield make()
    torch.set_default_dtype(torch.float64)
    try:
        yield make()
    finally:
        torch.set_default_dtype(torch.float32)


@same_as_eager
def test_environment_variables(compile, monkeypatch):
    apply = compile(lambda x: x * float(os.environ.get("EXAMPLE_SCALE", "1")))
    yield apply(X)
    with monkeypatch.context() as patch:
        patch.setenv("EXAMPLE_SCALE", "3")
        yield apply(X)
    yield apply(X)


@same_as_eager
def test_a_cleared_cache(compile):
    table = {"scale": 2.0}
    lookup = functools.cache(lambda name: table[name])
    apply = compile(lambda x: x * lookup("scale"))
    yield apply(X)
    table["scale"] = 3.0
    yield apply(X)
    lookup.cache_clear()
    yield apply(X)


@same_as_eager(recordings=1)
def test_what_is_not_read_is_not_guarded(compile):
    settings = types.SimpleNamespace(scale=2.0, note="")
    apply = compile(lambda x: x * settings.scale)
    for note in "abc":
        settings.note = note
        yield apply(X)


@same_as_eager
def test_a_bound_method_keeps_its_object_when_an_argument_was_that_object_once(compile):
    log, other = [], []
    append = log.append

    @compile
    def step(x, items):
        items.append(1)
        append(2)
        return x + 1

    for items in (log, other, log):
        yield step(torch.ones(2), items), log, other


class Knob:
    def __init__(self, level):
        self.level = level


def turn(knob, level):
    knob.level = level


CHANGES = {
    "by a specialized store": turn,
    "by setattr": lambda knob, level: setattr(knob, "level", level),
    "through the dict": lambda knob, level: vars(knob).update(level=level),
    "by another dict": lambda knob, level: setattr(knob, "__dict__", {"level": level}),
    "by clearing": lambda knob, level: (vars(knob).clear(), turn(knob, level)),
}


@pytest.mark.parametrize("change", CHANGES)
@same_as_eager
def test_the_guard_cache_sees_each_way_to_change_an_attribute(compile, change):
    for level in range(200):
        turn(Knob(0), level)
    knob = Knob("low")
    read = compile(lambda: len(knob.level))
    for level in ("lower", "lowest", "l"):
        yield [read() for _ in range(40)]
        CHANGES[change](knob, level)
    yield read()
