"""What no program can hold becomes a call into Python by itself, and the rest stays native."""

import collections
import contextlib
import copy
import datetime
import functools
import gc
import inspect
import io
import itertools
import pickle
import random
import re
import sys
import threading
import time
import warnings
import weakref

import numpy as np
import pytest
import torch
from torch import nn

import rushlight
from helpers import attempt, fallbacks, ramp, same_as_eager

X = ramp(4)


def whole(function):
    return rushlight.compile(function, fullgraph=True, backend="reference")


class Pond:
    """An environment in NumPy, with a stream of its own."""

    def __init__(self):
        self.rng, self.level = np.random.default_rng(0), np.zeros(4, np.float32)

    def step(self, action):
        self.level += np.clip(action, -1, 1) + self.rng.dirichlet([1] * 4).astype(np.float32) - 0.2
        return (
            self.level.copy(),
            self.level.sum(),
            bool(self.level[0] > 1),
            {"top": self.level.max()},
        )


@same_as_eager(exact=False, recordings=14)
def test_a_rollout_in_numpy(compile):
    pond, policy = Pond(), nn.Linear(4, 4).requires_grad_(False)

    @compile
    def rollout(state):
        total = torch.zeros(())
        for _ in range(40):
            seen, reward, done, _ = pond.step(policy(state).tanh().numpy())
            state, total = torch.as_tensor(seen) * (0.5 if done else 1), total + reward
        return state, total

    yield [rollout(X) for _ in range(3)], torch.tensor(pond.level)


def test_the_outermost_call_without_tensor_work_goes_whole():
    pond = Pond()
    compiled = whole(lambda x: torch.from_numpy(pond.step((x * 2).numpy())[0]) + 1)
    for _ in range(3):
        compiled(X)
    assert rushlight.stats(compiled).host_ops == [f"{__name__}.Pond.step"]


def test_a_call_that_hides_tensor_work_is_taken_apart():
    state = {"x": X, "calls": 0}

    def inner():
        time.monotonic()
        state["calls"] += 1
        return state["x"] * 2 + 1 if state["calls"] % 3 == 0 else None

    compiled = whole(lambda: (inner(), X + 1)[0])
    results = [compiled() for _ in range(30)]
    assert [result is None for result in results] == [True, True, False] * 10
    with torch.profiler.profile() as profile:
        results = [compiled() for _ in range(3)]
    assert results[-1].equal(X * 2 + 1)
    assert "aten::mul" not in {event.name for event in profile.events()}


def test_a_helper_is_python_only_where_it_has_to_be():
    def double(value):
        return value * 2

    compiled = whole(lambda x, array: (double(array), double(x) + 1))
    for _ in range(4):
        compiled(X, np.ones(2))
    with torch.profiler.profile() as profile:
        _, result = compiled(X, np.ones(2))
    assert result.equal(X * 2 + 1)
    assert "aten::mul" not in {event.name for event in profile.events()}


def test_tensor_work_under_c_code_is_a_region():
    class Timed:
        def __init__(self, x):
            time.monotonic()
            for _ in range(10):
                x = x.sin()
            self.x = x

    compiled = whole(lambda x: Timed(x + 1).x)
    for _ in range(10):
        torch.testing.assert_close(compiled(X), Timed(X + 1).x)
    assert rushlight.stats(compiled).regions == 1


def test_tensor_work_that_cannot_be_freed_from_python_is_a_fallback():
    def total(x):
        return sum(x * k + (time.monotonic() < 0) for k in range(10))

    compiled = rushlight.compile(total, backend="reference")
    with fallbacks() as found:
        for _ in range(10):
            assert compiled(X).equal(total(X))
    assert ["sum needs Python" in str(each.message) for each in found] == [True]


ARRAY = np.arange(4.0)
INSTRUCTIONS = {
    "arithmetic": lambda a: -a + (+a) * 2,
    "comparison": lambda a: (a < 2, 1.0 in a, 9 not in a),
    "truth": lambda a: (1 if a[1:2] else 2, not a[:1]),
    "items": lambda a: (a[1], a[1:3], a[[0, 2]]),
    "stores": lambda a: exec_stores(a),
    "attributes": lambda a: (a.shape, a.T.sum(), a.dtype.name),
    "unpacking": lambda a: [(p, rest) for p, *rest in [a]] + [*a],
    "as arguments": lambda a: (max(*a), list(zip(*[a, a], strict=True))),
    "too many": lambda a: [p + q for p, q in [a]],
    "loop": lambda a: [float(value) * X for value in a],
    "text": lambda a: f"{a} {a!r:>40} {a[0]:.2f}",
    "error": lambda a: a[7],
    "keys": lambda a: ({a[0]: 1}, {a[1]}),
}


def exec_stores(array):
    array[0], array[2:] = (X + 1)[0].item(), 5
    array += 1
    return array


def plain(value):
    if isinstance(value, (list, tuple)):
        return [plain(item) for item in value]
    return repr(value) if not isinstance(value, (torch.Tensor, Exception)) else value


@pytest.mark.parametrize("name", INSTRUCTIONS)
@same_as_eager
def test_each_kind_of_instruction_on_an_array(compile, name):
    compiled = compile(lambda x, array: (x + 1, INSTRUCTIONS[name](array)))
    direct = compile(INSTRUCTIONS[name])
    for k in range(6):
        yield plain([attempt(compiled, X, ARRAY + k), attempt(direct, ARRAY + k)])


def test_a_warning_and_an_error_of_an_instruction_have_its_line():
    def divide(array):
        return 1 / array

    compiled, line = whole(divide), divide.__code__.co_firstlineno + 1
    for _ in range(2):
        with pytest.warns(RuntimeWarning) as found:
            compiled(ARRAY)
        assert (found[0].filename, found[0].lineno) == (__file__, line)
    with pytest.raises(TypeError) as raised:
        compiled(np.array(["a"]))
    assert [entry.lineno + 1 for entry in raised.traceback if entry.name == "divide"] == [line]


USES_OF_TEXT = {
    "handed on": lambda text: {"name": text, "both": (text, [text])},
    "compared": lambda text: (text == "n7", "n7" != text, text < "n3", text in ("n8", "n9")),  # noqa: SIM300
    "as a key": lambda text: ({"n7": 1}.get(text), {text: 2}, text in {"n9"}),
    "methods": lambda text: (text.upper(), len(text), text[1:], list(text)),
    "joined": lambda text: ("-".join([text, "a"]), f"<{text}>", "%s!" % text, text + "?"),  # noqa: UP031
    "classified": lambda text: (type(text).__name__, isinstance(text, str), text is None),
    "truth": lambda text: (1 if text else 0, text or "none"),
    "an attribute": lambda text: getattr(X, text, None),
    "a number": lambda text: X * int(text[1:]),
    "raised": lambda text: {}[text],
}


@pytest.mark.parametrize("use", USES_OF_TEXT)
@same_as_eager
def test_a_text_that_keeps_changing(compile, use):
    compiled = compile(lambda x, batch: (x + 1, USES_OF_TEXT[use](batch["name"])))
    for k in range(12):
        yield attempt(compiled, X, {"name": f"n{k}"})


def test_a_text_that_is_only_handed_on_needs_no_guard_and_no_python():
    compiled = whole(lambda batch: {**batch, "y": batch["x"] + 1})
    for k in range(100):
        name = f"file{k}"
        assert compiled({"x": X, "name": name})["name"] is name or k < 5
    assert rushlight.stats(compiled).recordings <= 5
    assert rushlight.stats(compiled).host_ops == []


@same_as_eager
def test_a_text_that_a_custom_function_keeps(compile):
    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, name):
            ctx.name = name
            return x * 2

        @staticmethod
        def backward(ctx, gradient):
            return gradient * len(ctx.name), None

    compiled, x = compile(lambda x, name: Scale.apply(x, name)), X.clone().requires_grad_()
    for k in range(1, 9):
        yield torch.autograd.grad(compiled(x, "n" * k).sum(), x)


@pytest.mark.parametrize("kind", [np.float64, np.float32, np.int64])
@same_as_eager(recordings=12)
def test_numpy_scalars_keep_their_own_arithmetic(compile, kind):
    @compile
    def scale(x, level):
        return (
            level * x + x / (level + 1),
            x.add(level) > level,
            torch.tensor(level),
            repr(level / 3),
        )

    for k in range(20):
        yield scale(X, kind(k * 1.1))


def test_a_numpy_scalar_that_meets_a_tensor_is_a_symbol():
    compiled = whole(lambda x, level: level * x + float(level))
    for k in range(30):
        level = np.exp(-k / 7)
        assert compiled(X, level).equal(level * X + float(level))
    assert (rushlight.stats(compiled).recordings, rushlight.stats(compiled).host_ops) == (2, [])


LEVELS, LONG, NAMES = [k / 7 for k in range(50)], [k / 7 for k in range(999)], list("abcdefgh" * 5)
MILESTONES = collections.Counter([3, 20])
LOOKUPS = {
    "a table": lambda k: X * LEVELS[k - 20],
    "past its end": lambda k: X * LEVELS[k * 2],
    "a long table": lambda k: X * LONG[k],
    "objects": lambda k: NAMES[k],
    "membership": lambda k: X * (MILESTONES[k] * 2 if k in MILESTONES else 5),
    "formatting": lambda k: f"{k:03} {(X * k).sum().item():.2f}",
    "a new date": lambda k: (X + 1, repr([X.dim(), datetime.date(2000, 1, 1)])),
    "NumPy": lambda k: X * np.exp(-k / 9),
    "a sample": lambda k: random.sample(LONG, 3) + random.sample(range(500), 2),
}


@pytest.mark.parametrize("name", LOOKUPS)
@same_as_eager(recordings=12)
def test_a_number_that_varies_needs_no_recording_for_each_value(compile, name):
    compiled = compile(lambda k: LOOKUPS[name](k))
    yield [attempt(compiled, k) for k in range(40)]


@same_as_eager(exact=False, recordings=30)
def test_containers_that_keep_growing(compile):
    scores, memory = [], collections.deque(maxlen=50)

    @compile
    def step(x):
        scores.append(x.sum().item())
        batch = torch.stack(random.sample(memory, 4)).sum() if len(memory) > 20 else x
        return sum(scores[-5:]), batch

    for k in range(80):
        memory.append(X + k)
        yield step(X * k)


class Tagged(torch.Tensor):
    pass


def sparse_and_subclassed():
    adjacency, tagged = torch.eye(4).to_sparse(), X.as_subclass(Tagged)
    return lambda x: (
        (adjacency @ x[:, None]).relu() + 1,
        (tagged * x).as_subclass(torch.Tensor) + 1,
    )


def locked_log():
    lock, file, steps = threading.Lock(), io.StringIO(), itertools.count()

    def step(x):
        with lock:
            file.write(f"{next(steps)} {x.sum().item()}\n")
            x = x * 2
        return x + 1, file.getvalue(), lock.locked()

    return step


def retry(x):
    try:
        return torch.linalg.cholesky(x.diag())
    except torch.linalg.LinAlgError:
        return torch.linalg.cholesky(x.abs().diag() + torch.eye(4))


def quietly(x):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.warn("unheard", stacklevel=1)
        return x + 1


def checked(x):
    torch._check(x.sum().item() < 9, lambda: "too much")
    return x * 2


def matched(x):
    found = re.compile(r"(\d+)").search("ab12")
    time.monotonic()
    return x * int(found[1])


def shows_its_variables(x):
    y = x + 1
    time.monotonic()
    return sorted(locals()), locals()["y"], sys._getframe().f_lineno


def linked(x):
    y = x * 2
    y.back = weakref.ref(x)
    time.monotonic()
    return y.back() + y


def writes_in_vain(x, bounds=slice(2)):
    for owner, name in (collections.OrderedDict, "label"), (bounds, "stop"):
        with contextlib.suppress(TypeError, AttributeError):
            setattr(owner, name, 3)
    return x[bounds] + 1


PROGRAMS = {
    "sparse and subclassed": sparse_and_subclassed,
    "locks, files and counters": locked_log,
    "a failed operator": lambda: retry,
    "catch_warnings": lambda: quietly,
    "torch._check": lambda: checked,
    "a match": lambda: matched,
    "locals": lambda: shows_its_variables,
    "a weak reference": lambda: linked,
    "deepcopy": lambda: lambda x: copy.deepcopy([x, x[1:]])[0].add_(1),
    "a copy of a module": lambda: lambda x, net=nn.Linear(4, 2): copy.deepcopy(net)(x).detach(),  # noqa: B008
    "a write that fails": lambda: writes_in_vain,
    "pickle": lambda: lambda x: (pickle.loads(pickle.dumps(x + 1)) * 2, pickle.dumps({"a": 1})),
    "Variable": lambda: lambda x: torch.autograd.Variable(x.exp(), requires_grad=True) * x,
    "Parameter": lambda: lambda x: nn.Parameter(x + 1) * x,
    "text of a tensor": lambda: lambda x: f"{x + 1}",
    "an array as an index": lambda: lambda x: (x[np.array([2, 0])], x[np.arange(4) > 1]),
}


@pytest.mark.parametrize("name", PROGRAMS)
@same_as_eager(exact=False)
def test_everyday_python(compile, name):
    compiled = compile(PROGRAMS[name]())
    for k in (1, 5, -9, 2, 5):
        yield attempt(compiled, X.abs() + k)


@same_as_eager
def test_under_a_default_device(compile):
    compiled = compile(lambda x: x + torch.rand(4) + torch.Tensor([1.0]))
    with torch.device("cpu"):
        yield compiled(X), compiled(X)
    yield compiled(X)


@same_as_eager(exact=False)
def test_attributes_of_results_that_need_gradients(compile):
    weight = X.clone().requires_grad_()

    @compile
    def features():
        first = weight.exp()
        first.label = "first"
        return first.sin().sum(), first, first[1:]

    yield [features()[1].label for _ in range(2)]


@same_as_eager(exact=False, recordings=2)
def test_a_hook_on_a_new_tensor_takes_no_recording_for_each_handle(compile):
    weight = X.clone().requires_grad_()

    @compile
    def step():
        weight.grad, y = None, weight * 2
        y.register_hook(lambda gradient: gradient * 3)
        y.register_hook(lambda gradient: gradient * 5).remove()
        y.square().sum().backward()
        return weight.grad

    yield [step() for _ in range(20)]


@same_as_eager(recordings=6)
def test_a_method_of_a_c_object_that_waits_for_its_arguments(compile):
    file, steps = io.StringIO(), itertools.count()
    compiled = compile(lambda x: (file.write("ab"[next(steps) > 5]), x + 1))
    yield [compiled(X) for _ in range(20)], file.getvalue()


@same_as_eager
def test_a_data_frame(compile):
    """Its index is a descriptor in C, and its queries look at their caller's variables."""
    frame = pytest.importorskip("pandas").DataFrame({"age": np.arange(9.0)})

    @compile
    def count(x):
        limit = x.sum().item()  # noqa: F841
        return x * len(frame.query("age > @limit"))

    yield [count(X.abs() * 0 + k / 4) for k in range(6)]


@same_as_eager(exact=False)
def test_a_view_from_no_grad_stays_one_across_a_call(compile):
    @compile
    def write(x):
        y = x * 2
        with torch.no_grad():
            view = y[1:]
        time.monotonic()
        return view.add_(1)

    yield attempt(write, X.clone().requires_grad_())


def test_an_error_of_ours_leaves_a_block_that_python_has_entered():
    lock = threading.Lock()

    def function(x):
        with lock:
            return eval("x")

    with pytest.raises(rushlight.CaptureError):
        whole(function)(X)
    assert not lock.locked()


def test_a_message_has_the_users_line_and_the_librarys():
    def in_library(x):
        return x + 1, sys._getframe().f_locals

    def function(x):
        return in_library(x)

    in_library.__code__ = in_library.__code__.replace(co_filename=inspect.__file__)
    with pytest.raises(rushlight.CaptureError, match=r"f_locals.*inspect\.py:\d+") as raised:
        whole(function)(X)
    assert f"{__file__}:{function.__code__.co_firstlineno + 1}:" in str(raised.value)


def test_explain_gives_each_part_its_line_and_its_share():
    def job(x):
        y = x.sin()
        time.sleep(0.01)
        return y + 1

    explain, line = rushlight.explain(job), job.__code__.co_firstlineno
    parts = [explain(X) for _ in range(3)][-1].parts
    assert [(part.kind, part.line.rpartition(":")[2]) for part in parts] == [
        ("native", str(line)),
        ("Python", str(line + 2)),
        ("native", str(line + 2)),
    ]
    assert parts[1].what.startswith("time.sleep")
    assert parts[1].seconds >= 0.03
    assert re.search(rf"\d+% +Python +test_calls_into_python.py:{line + 2}", str(explain(X)))


def test_a_loader_behind_a_generator_is_a_region():
    rows = torch.utils.data.TensorDataset(torch.randn(60, 3), torch.arange(60))
    loader = torch.utils.data.DataLoader(rows, batch_size=8, shuffle=True)

    def timed(batches):
        for batch in batches:
            time.monotonic()
            yield batch

    def epoch():
        return [(x * 2).sum() + y.sum() for x, y in timed(loader)]

    compiled = whole(epoch)
    for seed in range(4):
        results = [(torch.manual_seed(seed), run())[1] for run in (compiled, epoch)]
        torch.testing.assert_close(*results)
    assert rushlight.stats(compiled).regions == 1


def test_a_profiler_between_two_recordings_hides_no_instruction():
    state = {"scale": 2}

    def function(x):
        return x * state["scale"]

    whole(function)(X)
    sys.setprofile(lambda *_: None)
    function(X)
    sys.setprofile(None)
    compiled = whole(function)
    compiled(X)
    state["scale"] = 3
    assert compiled(X).equal(X * 3)


@same_as_eager
def test_a_recording_that_asks_for_python_keeps_no_generator_alive(compile):
    closed = []

    def turns():
        try:
            yield from rushlight.wrap(range)(2)
        finally:
            closed.append(True)

    @rushlight.wrap
    def check(text):
        raise KeyError(text)

    @compile
    def function(x, number):
        for _ in turns():
            time.monotonic()
            check(str(int(x.sum()) + number))

    gc.disable()
    try:
        for number in range(5):
            yield attempt(function, X, number), len(closed)
    finally:
        gc.enable()


@same_as_eager
def test_a_function_that_pytorch_hides_from_dynamo_and_then_renames(compile):
    def plain(x):
        return x + 1

    @functools.wraps(plain)
    @torch._disable_dynamo
    def doubled(x):
        return plain(x) * 2

    yield compile(lambda x: doubled(x))(ramp(3))


def test_a_signal_by_a_base_exception_leaves_the_rest_native():
    class Jump(BaseException):
        pass

    @rushlight.wrap
    def jump():
        raise Jump

    def function(x):
        try:
            jump()
        except Jump:
            x = x + 1
        return x * 2

    compiled = whole(function)
    assert [compiled(X).tolist() for _ in range(3)] == [function(X).tolist()] * 3
    assert rushlight.stats(compiled).eager_calls == 0
