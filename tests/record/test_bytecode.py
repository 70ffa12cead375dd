"""Each kind of syntax compiles to other opcodes on each CPython; all must be guarded and replayed.

A program is a function of `x` and a `State`. It runs compiled and in eager, on equal states that
are changed alike between calls, and must give equal results and leave equal states.
"""

import contextlib
import dis
import gc
import sys
import threading
import types
import typing

import pytest
import torch

import rushlight

PROGRAMS = []


class State:
    def __init__(self):
        self.number = 2
        self.flag = True
        self.nothing = None
        self.text = "ab"
        self.items = [1, 2, 3]
        self.empty = []
        self.table = {"a": 1, "b": 2}
        self.members = {1, 2}
        self.log = []


def program(change):
    """`change` is a statement about the state `s` that must alter what the program does."""

    def register(function):
        PROGRAMS.append(pytest.param(function, change, id=function.__name__))
        return function

    return register


def compile_whole(function):
    return rushlight.compile(function, fullgraph=True, backend="reference")


def check(function, change):
    compiled = compile_whole(function)
    x = torch.arange(3.0)
    outcomes = []
    for changes in (False, False, True, False):
        states = State(), State()
        for state in states if changes else ():
            exec(change, {"s": state})
        got, want = compiled(x, states[0]), function(x, states[1])
        torch.testing.assert_close(got, want, rtol=0, atol=0)
        assert vars(states[0]) == vars(states[1])
        outcomes.append((want.tolist(), states[1].log))
    assert outcomes[2] != outcomes[0], "the change has no effect, so it tests nothing"
    stats = rushlight.stats(compiled)
    assert stats.eager_calls == 0
    assert stats.recordings <= 2


def weigh(a, b=0, c=0):
    return a + 10 * b + 100 * c


@program("s.number = 5")
def attribute(x, s):
    s.doubled = s.number * 2
    s.number += 1
    return x * s.number


@program("s.items[1] = 7")
def list_subscript(x, s):
    return x * s.items[1]


@program("s.table['b'] = 7")
def dict_subscript(x, s):
    s.table["c"] = 4
    s.table["b"] += 1
    return x * s.table["b"]


@program("s.items[2] = 7")
def constant_slice(x, s):
    return x * s.items[1:][1]


@program("s.items[2] = 7")
def computed_slice(x, s):
    return x * s.items[s.number :][0]


@program("s.items[2] = 7")
def stepped_slice(x, s):
    return x * s.items[:: s.number][1]


@program("s.number = 1")
def tensor_slice(x, s):
    y = x + 1
    y[: s.number] = 0
    return y[s.number :]


@program("s.items[0] = 7")
def slice_assignment(x, s):
    s.log[s.number :] = s.items
    return x + 1


@program("s.items[0] = 7")
def constant_slice_assignment(x, s):
    s.log[:] = s.items
    return x + 1


@program("s.items[2] = 7")
def deletion(x, s):
    local = s.number
    del s.table["a"], s.items[0], s.items[:1], s.text, local
    return x * s.items[0]


@program("s.items[2] = 7")
def unpacking(x, s):
    a, b, c = s.items
    return x * weigh(a, b, c)


@program("s.items.append(7)")
def starred_unpacking(x, s):
    *_, last = s.items
    return x * last


@program("s.items[0] = 7")
def list_display(x, s):
    return x * (*s.items, 0)[0]


@program("s.members.add(7)")
def set_display(x, s):
    return x * len({*s.members, s.number, 0})


@program("s.table['a'] = 7")
def dict_display(x, s):
    return x * {"p": s.number, "q": 1, **s.table}["a"] * {"p": s.number, "q": 1}["p"]


@program("s.items[1] = 7")
def star_call(x, s):
    return x * weigh(*s.items)


@program("s.table['b'] = 7")
def double_star_call(x, s):
    return x * weigh(**s.table)


@program("s.items[1] = 7")
def star_call_of_builtin(x, s):
    return x * sum(*[s.items], **{"start": 1})


@program("s.items[1] = 7")
def keyword_call_of_builtin(x, s):
    return x * sorted(s.items, reverse=True)[0]


@program("s.items[1] = 7")
def keyword_argument_of_builtin(x, s):
    return x * sum([[0]], start=s.items)[1]


@program("s.table['a'] = 7")
def method_call(x, s):
    s.log.append(s.table.get("a"))
    return x.add(1, alpha=2)


@program("s.table['a'] = 7")
def bound_method_call(x, s):
    get = s.table.get
    return x * get("a")


@program("s.number = 5")
def replaced_callable(x, s):
    """The hook swaps `int` and `len` for its own, whether or not the stack owns them."""
    convert, measure = int, len
    return x * convert((x * s.number).sum()) * measure(x) * int("11", base=2) * int(*[x.sum()])


@program("s.number = -5")
def replaced_truth(x, s):
    positive = (x * s.number).sum().item() > 0
    return x + 1 if positive is True else x - 1


@program("s.empty.append(0)")
def branch(x, s):
    return x + 1 if s.empty else x - 1


@program("s.empty.append(0)")
def negation(x, s):
    return x * (not s.empty)


@program("s.empty.append(0)")
def short_circuit(x, s):
    return x * ((s.empty and 2) or 3)


@program("s.nothing = 1")
def none_test(x, s):
    return x + 1 if s.nothing is None else x - 1


@program("s.members.add(7)")
def set_membership(x, s):
    return x * (7 in s.members)


@program("s.table['z'] = 0")
def dict_membership(x, s):
    return x * ("z" not in s.table)


@program("s.items[0] = 7")
def sought_member(x, s):
    return x * (s.items in [[1, 2, 3]])


@program("s.items[0] = 7")
def comparison(x, s):
    return x * ([0] < s.items < [2])


@program("s.items[0] = 7")
def operators(x, s):
    s.log += s.items
    return +x * -s.number * ~s.number


@program("s.items.append(7)")
def loops(x, s):
    for item in s.items:
        if item == 2:
            continue
        count = 0
        while count < 9:
            count += 1
            if count == item:
                break
            x = x + count
    return x


@program("s.items[0] = 77")
def plain_format(x, s):
    return x * len(f"{s.items}{s.text}")


@program("s.items[0] = 77")
def converted_format(x, s):
    return x * len(f"{s.items!r:>{s.number}}")


@program("s.items[0] = 77")
def format_with_empty_spec(x, s):
    return x * len(f"{s.items:{''}}")


@program("s.items[0] = 7")
def comprehensions(x, s):
    item = 3
    listed = [item * other for item in s.items for other in s.members if other]
    return x * sum(listed) * len({n for n in s.items}) * {n: n for n in s.items}[2] * item


@program("s.items[0] = 7")
def closures_in_comprehension(x, s):
    return x * [lambda: n for n in s.items[::-1]][0]()  # noqa: B023, RUF015


@program("s.items[0] = 0")
def generator_expressions(x, s):
    return x * all(n for n in s.items) + any(n > 2 for n in s.items) + tuple(n for n in s.items)[2]


def inner_steps(s):
    try:
        sent = yield s.number
        yield from s.items
    except KeyError:
        yield sent * s.table["a"]
    finally:
        s.log.append("closed")


def outer_steps(s):
    yield from inner_steps(s)


@program("s.table['a'] = 7")
def generators(x, s):
    steps = outer_steps(s)
    x = x + next(steps) + steps.send(3) + steps.throw(KeyError())
    steps.close()
    return x


@program("s.items[1] = 7")
def exhausted_generator(x, s):
    for step in outer_steps(s):
        x = x + step
    return x


class Scope:
    def __init__(self, s):
        self.s = s

    def __enter__(self):
        return self.s.items

    def __exit__(self, kind, error, traceback):
        self.s.log.append(self.s.number)
        return kind is KeyError


@program("s.number = 5")
def with_statement(x, s):
    with Scope(s) as items, torch.no_grad():
        return x * items[0]


@program("s.table['z'] = 7")
def with_that_swallows(x, s):
    with Scope(s):
        x = x * s.table["z"]
    return x + s.items[0]


@program("s.items[1] = 7")
def handlers(x, s):
    for key in ("z", "a"):
        try:
            try:
                x = x + s.table[key]
            except IndexError:
                x = x - 1
            finally:
                s.log.append(s.text)
        except KeyError as error:
            x = x * s.items[len(error.args)]
        else:
            x = x + s.number
    return x


@program("s.items[1] = 7")
def exception_groups(x, s):
    try:
        raise ExceptionGroup("both", [KeyError(), IndexError()])
    except* KeyError:
        x = x + s.number
    except* IndexError:
        x = x * s.items[1]
    return x


@program("s.flag = False")
def assertion(x, s):
    try:
        if not s.flag:
            raise AssertionError from None
        assert s.items
    except AssertionError:
        return x - s.number
    return x + 1


@program("s.items[0] = 7")
def match_sequence(x, s):
    match s.items:
        case [1, *_]:
            return x + 1
        case [first, _, _]:
            return x * first


@program("s.table['a'] = 7")
def match_mapping(x, s):
    match s.table:
        case {"z": _}:
            return x
        case {"a": int() as value, **rest}:
            return x * value * len(rest)


@program("s.number = 5")
def nested_function(x, s):
    total = 0

    def add(amount: int = s.items[0], *, scale=s.number) -> None:
        nonlocal total
        total += amount * scale

    add()
    add(2, scale=3)
    return x * total


@program("s.number = 5")
def imports(x, s):
    import math
    from math import floor

    return x * floor(math.pi * s.number)


def many_names():
    """Names, constants, locals and jumps all need more than a byte here."""
    lines = [f"        v{k} = s.n{k} + {k}.5" for k in range(300)]
    source = ["def wide(x, s):", "    if s.nothing:", *lines, "    for k in s.items:"]
    source += [*(f"        v{k} = {k}.25" for k in range(300)), "        s.log.append(k)"]
    source += ["    s.last = weigh(s.number, c=v299)", "    return x * s.last"]
    namespace = {"weigh": weigh}
    exec("\n".join(source), namespace)
    return namespace["wide"]


program("s.number = 5")(many_names())


@pytest.mark.parametrize(("function", "change"), PROGRAMS)
def test_a_change_of_state_is_seen(function, change):
    check(function, change)


def check_values(function, *changes):
    """For state that is not an argument. Each change must alter the result."""
    compiled, x = compile_whole(function), torch.ones(2)
    before = None
    for change in (lambda: None, *changes):
        change()
        want = function(x).tolist()
        assert want != before
        assert compiled(x).tolist() == compiled(x).tolist() == want
        before = want
    assert rushlight.stats(compiled).eager_calls == 0


@pytest.mark.parametrize("explicit", [False, True])
def test_super_reads_the_bases(explicit):
    class Base:
        scale = 2

        def shift(self, x):
            return x + 1

    class Middle(Base):
        pass

    class Derived(Middle):
        def implicit(self, x):
            return super().shift(x) * super().scale

        def explicit(self, x):
            return super(Middle, self).shift(x) * super(Derived, self).scale  # noqa: UP008

    check_values(
        Derived().explicit if explicit else Derived().implicit,
        lambda: setattr(Base, "scale", 3),
        lambda: setattr(Middle, "scale", 4),
        lambda: setattr(Base, "shift", lambda self, x: x + 2),
    )


def test_an_instance_of_a_generic_class_is_plain():
    class Box(typing.Generic[typing.TypeVar("T")]):
        pass

    box = Box()
    box.value = 2
    check_values(lambda x: x * box.value, lambda: setattr(box, "value", 3))


def test_globals_and_builtins():
    namespace = {"scale": 2, "spare": 0}
    exec("def read(x): return x * scale * abs(-3)", namespace)
    check_values(
        namespace["read"], lambda: namespace.update(scale=5), lambda: namespace.update(abs=int)
    )
    exec("def write(x):\n global scale, spare\n scale += 1\n del spare\n return x + 1", namespace)
    write = compile_whole(namespace["write"])
    for expected in (6, 7, 8, 9):
        namespace["spare"] = 0
        write(torch.ones(2))
        assert namespace["scale"] == expected
        assert "spare" not in namespace


def test_nonlocal_is_read_and_written():
    count = 0

    def step(x):
        nonlocal count
        count += 1
        return x * count

    compiled = compile_whole(step)
    assert [compiled(torch.ones(1)).item() for _ in range(4)] == [1, 2, 3, 4]
    count = 10
    assert compiled(torch.ones(1)).item() == count == 11


def test_attributes_set_by_specialised_code_are_seen():
    state = State()

    def set_often(value):
        for _ in range(200):
            state.number = value

    set_often(3)
    check_values(lambda x: x * state.number, lambda: set_often(4), lambda: set_often(5))


def test_code_that_is_already_specialised_is_followed():
    for _ in range(200):
        loops(torch.ones(1), State())
    check(loops, "s.items.append(7)")


def test_a_returned_function_keeps_its_members():
    def make(x):
        def made():
            return x + 1

        made.__doc__ = "set afterwards"
        return made

    compiled = compile_whole(make)
    for _ in range(2):
        assert compiled(torch.ones(1)).__doc__ == "set afterwards"


def test_autograd_function_with_defaults():
    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(x, factor=3):
            return x * factor

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.factor = inputs[1]

        @staticmethod
        def backward(ctx, gradient):
            return gradient * ctx.factor * 2, None

    compiled = compile_whole(lambda x: Scale.apply(x))
    for _ in range(2):
        x = torch.ones(1, requires_grad=True)
        assert torch.autograd.grad(compiled(x), x)[0].item() == 6


def defines_class(x):
    class Local:
        pass

    return x


def matches_attributes(x):
    match State():
        case State(number=2):
            return x


MODULE_BODY = types.FunctionType(compile("name = 1", "<body>", "exec"), {})


def runs_module_code(x):
    MODULE_BODY()
    return x


@pytest.mark.parametrize("function", [defines_class, matches_attributes])
def test_unlisted_opcodes_end_the_capture(function):
    with pytest.raises(rushlight.CaptureError, match="defines a class"):
        compile_whole(function)(torch.ones(1))


def test_finalizers_of_other_garbage_are_not_recorded():
    finalized = []
    enough_for_a_collection = 3 * gc.get_threshold()[0]

    class Cycle:
        def __init__(self):
            self.me = self

        def __del__(self):
            finalized.append(True)

    @rushlight.wrap
    def litter():
        Cycle()

    def allocate(x):
        litter()
        return x * len([[] for _ in range(enough_for_a_collection)])

    compiled = compile_whole(allocate)
    for _ in range(3):
        compiled(torch.ones(1))
    assert gc.isenabled()
    gc.collect()
    assert len(finalized) == 3


def test_events_are_switched_off_afterwards():
    before = sys.gettrace()
    check(attribute, "s.number = 5")
    assert sys.gettrace() is before
    if sys.version_info >= (3, 12):
        (tool,) = (k for k in range(6) if sys.monitoring.get_tool(k) == "rushlight")
        assert sys.monitoring.get_events(tool) == 0
        assert sys.monitoring.get_local_events(tool, attribute.__code__) == 0
        attribute(torch.ones(1), State())
        names = {step.opname for step in dis.get_instructions(attribute, adaptive=True)}
        assert "INSTRUMENTED_INSTRUCTION" not in names


@contextlib.contextmanager
def traced_by(tracer):
    before = sys.gettrace()
    sys.settrace(tracer)
    try:
        yield
    finally:
        sys.settrace(before)


@pytest.mark.parametrize(
    ("function", "change"), [(handlers, "s.items[1] = 7"), (generators, "s.table['a'] = 7")]
)
def test_another_tracer_changes_nothing(function, change):
    def tracer(frame, event, argument):
        return tracer

    with traced_by(tracer):
        check(function, change)
        assert sys.gettrace() is tracer


@pytest.mark.filterwarnings("ignore::rushlight.FallbackWarning")
def test_a_call_from_a_trace_function_leaves_no_unguarded_program():
    compiled, state = rushlight.compile(list_subscript, backend="reference"), State()
    results = []

    def tracer(frame, event, argument):
        for state.items[1] in (2, 7):
            results.append(compiled(torch.ones(1), state).item())

    with traced_by(tracer):
        weigh(0)
    assert results[:2] == [2, 7]


def test_unrecorded_runs_of_the_same_code_do_not_hide_it():
    state = State()

    def read(x, first):
        if first:
            elsewhere()
        return x * state.items[0]

    @rushlight.wrap
    def elsewhere():
        read(1, False)
        thread = threading.Thread(target=read, args=(1, False))
        thread.start()
        thread.join()

    compiled = compile_whole(read)
    for state.items[0] in (1, 7, 9):
        assert compiled(torch.ones(1), True).item() == state.items[0]


def test_a_callee_with_unlisted_opcodes_is_a_call_into_python():
    MODULE_BODY.__globals__.pop("name", None)
    assert compile_whole(runs_module_code)(torch.ones(1)).item() == 1
    assert MODULE_BODY.__globals__["name"] == 1
