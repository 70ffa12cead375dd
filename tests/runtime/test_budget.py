"""A function that cannot gain stops being recorded, and a variant is found among many."""

import itertools
import weakref
from unittest import mock

import numpy as np
import pytest
import torch
from torch import nn

import rushlight
from helpers import fallbacks, run_python
from rushlight._autograd import _gradients
from rushlight._core import Exit
from rushlight._driver import _budget
from rushlight._driver._states import Outcome

X = torch.ones(3)


def compile(function, **options):
    return rushlight.compile(function, backend="reference", **options)


def label(x, rows):
    return x + 1, rows.stop


def test_a_value_that_keeps_changing_is_named_once_with_its_line():
    def annotate(batch):
        return batch["x"] + 1, batch["rows"].stop

    compiled = compile(annotate)
    with fallbacks() as found:
        for k in range(3000):
            assert compiled({"x": X, "rows": range(k)})[1] == k
    (message,) = map(str, found)
    assert "batch['rows'] was range(0, " in message
    assert f"test_budget.py:{annotate.__code__.co_firstlineno + 1}" in message
    stats = rushlight.stats(compiled)
    assert stats.recordings < 600
    assert stats.recordings + stats.eager_calls == 3000


def test_known_programs_still_serve_and_earn_new_recordings():
    def work(x, rows):
        for _ in range(30):
            x = x * 1.5 - 1
        return x, rows

    compiled, spans = compile(work), (range(k) for k in itertools.count())
    with fallbacks():
        while not rushlight.stats(compiled).eager_calls:
            compiled(X, next(spans))
    before = rushlight.stats(compiled)
    for _ in range(1000):
        compiled(X, range(0))
    compiled(X, range(1, 5))
    after = rushlight.stats(compiled)
    assert (after.eager_calls, after.recordings) == (1, before.recordings + 1)


def test_work_as_python_earns_a_little_and_idle_variants_go():
    def work(x, rows):
        return (x * 2).sum(), rows

    x, compiled = torch.ones(400_000), rushlight.compile(work)
    spans = (range(k) for k in itertools.count())
    with fallbacks():
        while not compiled._capture.eager_calls:
            compiled(x, next(spans))
    first = rushlight.stats(compiled).recordings
    for _ in range(5000):
        compiled(x, next(spans))
    assert first < rushlight.stats(compiled).recordings < first + 20
    assert len(compiled._capture.variants) < first / 2


def test_fullgraph_warns_and_goes_on():
    compiled = compile(label, fullgraph=True)
    with fallbacks() as found:
        for k in range(700):
            compiled(X, range(k))
    assert ["goes on recording" in str(message) for message in found] == [True]
    assert rushlight.stats(compiled).recordings == 700


def test_decisions_are_the_same_with_a_cold_and_a_warm_cache(tmp_path):
    script = """if True:
        import torch, rushlight, warnings
        warnings.simplefilter("ignore")
        f = rushlight.compile(lambda x, rows: (x.sin() * 2, rows))
        for k in range(1000):
            f(torch.ones(5), range(k))
        print(rushlight.stats(f).recordings, rushlight.stats(f).compiler_runs > 0)
    """
    cold, warm = (run_python("-c", script, RUSHLIGHT_CACHE_DIR=str(tmp_path)) for _ in range(2))
    assert (cold.split()[1], warm.split()[1]) == ("True", "False")
    assert cold.split()[0] == warm.split()[0]


def test_a_spent_function_enters_no_python_of_its_own(monkeypatch):
    compiled = compile(label)
    with fallbacks():
        for k in range(600):
            compiled(X, range(k))
    monkeypatch.setattr(type(compiled._capture), "miss", None)
    assert compiled(X, range(1, 5))[1] == 5


def test_a_recording_that_fails_where_python_does_not_backs_off():
    compiled, attempts = compile(lambda x: x + 1), []
    failure = Outcome(Exit.RAISES, None, "recording it failed")
    compiled._capture.drive = lambda *_: attempts.append(1) or failure
    with fallbacks():
        for _ in range(1000):
            assert compiled(X).tolist() == [2.0] * 3
    assert len(attempts) == 10


def test_guards_that_cost_more_than_the_work_are_dropped():
    memory = [(X.clone(), 1.0) for _ in range(3000)]
    compiled = compile(lambda: list(memory)[-1][0] + 1)
    with fallbacks():
        for _ in range(2000):
            assert compiled().tolist() == [2.0] * 3
    assert not compiled._capture.variants


@pytest.mark.parametrize(
    ("function", "count"),
    [(lambda *arrays: [x[0] for x in arrays], 20), (lambda a, b: a + b, 2)],
)
def test_arrays_that_cost_more_to_pass_than_their_work_give_way_to_python(function, count):
    compiled, arrays = compile(function), [np.ones(4) for _ in range(count)]
    with fallbacks():
        for _ in range(3000):
            compiled(*arrays)
    assert rushlight.stats(compiled).eager_calls > 1500


def test_a_long_path_among_countless_is_not_recorded_to_its_end(monkeypatch):
    def walk(x):
        trail = ""
        for _ in range(300):
            trail += "l" if torch.rand(()) < 0.5 else "r"
        return x + len(trail)

    monkeypatch.setattr(_budget, "_RECORDED_OPERATOR", _budget.ALLOWANCE / 500)
    with fallbacks() as found:
        assert torch.equal(compile(walk)(X), X + 300)
    assert "too long to record" in str(found[0])
    assert torch.equal(compile(walk, fullgraph=True)(X), X + 300)


@pytest.mark.parametrize(("repeats", "recordings"), [(1, 7), (4, 10)])
def test_a_large_function_that_is_settling_may_overdraw_a_little(monkeypatch, repeats, recordings):
    monkeypatch.setattr(_budget, "_RECORDING", 280e6)
    monkeypatch.setattr(_budget, "_SURCHARGE", 0)
    compiled = compile(label)
    with fallbacks():
        for k in range(20 * repeats):
            compiled(X, range(k // repeats))
    assert rushlight.stats(compiled).recordings == recordings


def test_a_program_of_host_calls_gives_way_to_python():
    compiled = compile(lambda x: torch.linalg.matrix_exp(x))
    with fallbacks() as found:
        for _ in range(5000):
            compiled(torch.eye(2))
    assert "left to PyTorch" in str(found[0])
    assert rushlight.stats(compiled).eager_calls > 2500


def test_a_segment_that_only_calls_the_host_stays_in_a_function_that_gains():
    pause = rushlight.wrap(lambda: None)

    def work(x):
        for _ in range(10):
            x = x * 0.5
        pause()
        return torch.linalg.matrix_exp(x)

    compiled = compile(work)
    for _ in range(5000):
        compiled(torch.eye(2))
    assert rushlight.stats(compiled).eager_calls == 0


def test_a_network_under_create_graph_gives_way_to_python():
    """Its sizes vary, so that its higher derivatives are not compiled."""
    net = nn.Sequential(nn.Linear(2, 4), nn.Tanh(), nn.Linear(4, 1))
    compiled, x = compile(net, dynamic=True), torch.randn(5, 2, requires_grad=True)

    def curvature(model):
        (slope,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
        return torch.autograd.grad(slope.sum(), x)

    with fallbacks() as found:
        for _ in range(200):
            torch.testing.assert_close(curvature(compiled), curvature(net))
    assert "create_graph" in str(found[0])
    assert rushlight.stats(compiled).eager_calls > 180


@pytest.mark.parametrize(("layers", "gains"), [(1, False), (32, True)])
@pytest.mark.parametrize("create_graph", [False, True])
def test_a_program_has_to_pay_for_its_autograd_node(layers, gains, create_graph):
    compiled = compile(nn.Sequential(*[nn.Tanh() for _ in range(layers)]))
    x = torch.ones(3, requires_grad=True)
    with fallbacks():
        for _ in range(500):
            torch.autograd.grad(compiled(x), x, X, create_graph=create_graph)
    assert (rushlight.stats(compiled).eager_calls == 0) == gains


def test_a_program_for_a_leaf_turns_other_tensors_away_without_an_exception(monkeypatch):
    read = mock.Mock(wraps=_gradients._gradient_dtype)
    monkeypatch.setattr(_gradients, "_gradient_dtype", read)
    compiled, x = compile(lambda x: x.sin(), fullgraph=True), torch.ones(3, requires_grad=True)
    for given in x, x * 2, x * 3:
        compiled(given)
    assert {call.args[0].is_leaf for call in read.call_args_list} == {True}


def test_a_segment_inside_a_library_is_reported_at_the_users_line(monkeypatch):
    monkeypatch.setattr(_budget, "_RECORDING", _budget.ALLOWANCE / 8)
    layer, spans = nn.Tanh(), (range(k) for k in itertools.count())
    layer.register_forward_hook(rushlight.wrap(lambda *_: setattr(layer, "rows", next(spans))))

    def work(x):
        return layer(x) + 1, layer.rows

    compiled = compile(work)
    with fallbacks() as found:
        for _ in range(50):
            compiled(X)
    assert [warning.filename for warning in found] == [__file__]
    (segment,) = compiled._capture.segments
    assert segment.callers[0].code.co_filename == nn.modules.module.__file__
    assert segment.origin == (__file__, work.__code__.co_firstlineno + 1)


def test_a_first_program_may_not_take_recordings_without_end(monkeypatch):
    monkeypatch.setattr(_budget, "_RECORDING", _budget.ALLOWANCE / 10)
    pause = rushlight.wrap(lambda: None)
    source = "def job(x):\n" + "    x = x + 1\n    pause()\n" * 40 + "    return x"
    exec(source, namespace := {"pause": pause})
    compiled = compile(namespace["job"])
    with fallbacks() as found:
        assert torch.equal(compiled(X), X + 40)
    assert len(found) == 1
    assert 10 <= rushlight.stats(compiled).recordings < 16


def test_the_recordings_of_one_loop_are_not_taken_for_countless_paths():
    def walk(x):
        for _ in range(3000):
            for chance in (0.3, 0.1, 0.03, 0.01, 0.005, 0.003, 0.002, 0.001, 0.5, 0.5):
                if torch.rand(()) < chance:
                    x = x * 0.5 + chance
        for _ in range(2):
            x = x + 1 if torch.rand(()) < 0.5 else x
        return x

    torch.manual_seed(0)
    compiled = compile(walk)
    compiled(X)
    assert rushlight.stats(compiled).recordings >= 4
    assert compiled._capture.paths.streak[:-1] == []


def test_a_call_that_only_sets_up_does_not_use_up_the_first_program():
    weight = nn.Parameter(torch.ones(3))
    optimizer = torch.optim.Adam([weight])

    @compile
    def step():
        optimizer.zero_grad()
        weight.square().sum().backward()
        optimizer.step()

    step._capture.budget.balance = 0
    for _ in range(5):
        step()
    assert (rushlight.stats(step).recordings, rushlight.stats(step).eager_calls) == (2, 0)


@pytest.mark.parametrize("owner", ["optimizer", "module"])
@pytest.mark.parametrize("set_to_none", [True, False])
def test_clearing_gradients(owner, set_to_none):
    def train(compile):
        torch.manual_seed(0)
        net = nn.ModuleList([nn.Linear(3, 2), nn.Linear(1, 1)])
        optimizer = torch.optim.SGD(net.parameters(), lr=0.1)

        @compile
        def step():
            (optimizer if owner == "optimizer" else net).zero_grad(set_to_none=set_to_none)
            net[0](X).square().sum().backward()
            optimizer.step()

        for _ in range(3):
            step()
        if set_to_none:
            net[1].bias.grad = torch.ones(1)
        step()
        return step, [(p, p.grad) for p in net.parameters()]

    expected = train(lambda function: function)[1]  # first, since PyTorch sets itself up once
    step, got = train(lambda function: compile(function, fullgraph=True))
    torch.testing.assert_close(got, expected)
    assert rushlight.stats(step).recordings == (1 if set_to_none else 2)


def test_a_region_is_in_place_only_while_the_call_lasts():
    net = nn.Linear(3, 3).requires_grad_(False)

    def work(x, fails):
        y = net(x)
        if eval("fails"):
            raise KeyError
        return y

    compiled = compile(work)
    with fallbacks():
        for k in range(10):
            try:
                compiled(X, k % 2)
            except KeyError:
                assert k % 2
            assert "_compiled_call_impl" not in vars(net)
    assert rushlight.stats(compiled).regions == 1
    gone = weakref.ref(net)
    net = nn.Identity()
    assert gone() is None
    assert compiled(X, 0) is X


FORMS = {
    "values": lambda k: (X, range(k)),
    "lengths": lambda k: ((X,) * (k + 1), ""),
    "shapes": lambda k: (torch.ones(k + 2), ""),
    "two places": lambda k: (torch.ones(k % 8 + 2), {"rows": range(k // 8)}),
    "mixed": lambda k: (X, [(None,) * k, complex(k, 1), range(k)][k % 3]),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_call_tries_few_of_many_variants(form):
    def work(x, tag):
        return torch.stack(x).sum(0) if type(x) is tuple else x.cumsum(0), repr(tag)

    compiled = compile(work, fullgraph=True, dynamic=False)
    calls = [FORMS[form](k) for k in range(64)]
    for call in calls * 10:
        got, want = compiled(*call), work(*call)
        assert got[1] == want[1]
        assert got[0].equal(want[0])
    assert rushlight.stats(compiled).recordings == 64
    before = sum(variant.tries for variant in compiled._capture.variants)
    for call in calls:
        compiled(*call)
    assert sum(variant.tries for variant in compiled._capture.variants) - before <= 4 * 64
    del compiled._capture.variants[3]
    for call in calls:
        assert compiled(*call)[1] == work(*call)[1]
    assert rushlight.stats(compiled).recordings == 65
