"""Gradients through loops: the forward rolls, and so does its backward."""

import gc
import weakref
from unittest import mock

import pytest
import torch
from torch import nn

import rushlight
from helpers import attempt, same_as_eager
from rushlight._autograd import _stages
from rushlight._record import _rolling

F64 = {"dtype": torch.float64}


def nodes(compiled):
    captures = compiled._capture.every_segment() + compiled._capture.parts
    return sum(variant.nodes for capture in captures for variant in capture.variants)


def is_rolled(compiled):
    return "rushlight.stage" in rushlight.stats(compiled).host_ops


def simulator(steps):
    layer = nn.Linear(3, 3, **F64)

    def simulate(x):
        for i in range(steps):
            x = x + 0.01 * layer(x).tanh() * (i % 3) * x.cos() + 0.01 * torch.randn_like(x)
        return x

    return simulate, layer, lambda: torch.randn(20, 3, requires_grad=True, **F64)


@pytest.mark.parametrize("inside", [False, True])
@pytest.mark.parametrize("copies", [True, False])
@same_as_eager(exact=False, recordings=8)
def test_a_long_loop(compile, inside, copies, monkeypatch):
    if not copies:  # as for large tensors
        monkeypatch.setattr(_stages, "_MOST_COPIED", 0)
    simulate, layer, start = simulator(600)

    def loss(x):
        result = simulate(x).square().mean()
        if inside:
            result.backward()
        return result

    compiled = compile(loss)
    for _ in range(3):
        result = compiled(x := start())
        if not inside:
            result.backward()
        yield result, x, layer


def test_the_programs_do_not_grow_with_the_trip_count():
    sizes = []
    for steps in (1000, 5000):
        simulate, _, start = simulator(steps)
        compiled = rushlight.compile(simulate, fullgraph=True)
        compiled(start()).sum().backward()
        assert compiled._capture.paths.walk._capture.eager_calls == 0
        sizes.append(nodes(compiled))
    assert sizes[0] == sizes[1] < 600


@same_as_eager(exact=False)
def test_an_episode_of_any_length_with_its_optimizer(compile):
    policy = nn.Linear(3, 2, **F64)
    optimizer = torch.optim.Adam(policy.parameters(), 0.01)

    @compile
    def episode():
        state, scores = torch.zeros(3, **F64), []
        while state.abs().max() < 1:
            choice = torch.distributions.Categorical(logits=policy(state))
            scores.append(choice.log_prob(action := choice.sample()))
            state = state + 0.1 * (action - 0.5) + 0.1 * torch.randn(3, **F64)
        optimizer.zero_grad()
        (torch.stack(scores) * torch.arange(len(scores))).sum().backward()
        optimizer.step()
        return len(scores), scores

    for _ in range(25):
        yield episode(), policy
    if isinstance(episode, rushlight._core.Function):
        assert is_rolled(episode)
        assert rushlight.stats(episode).recordings < 12


def rollout_of(actor, critic, steps):
    def rollout(x):
        rows = []
        for _ in range(steps):
            x = (x + 0.1 * actor(x)).tanh()
            rows.append((x.sum(), critic(x.detach()).sum(), 1.0))
        rewards, values, _ = zip(*rows, strict=True)
        return torch.stack(rewards).mean(), torch.stack(values).square().mean()

    return rollout


@same_as_eager(exact=False, recordings=10)
def test_two_results_with_a_pass_for_each(compile):
    actor, critic = nn.Linear(3, 3, **F64), nn.Linear(3, 1, **F64)
    compiled = compile(rollout_of(actor, critic, 600))
    optimizer = torch.optim.SGD([*actor.parameters(), *critic.parameters()], 0.1)
    for order in (1, -1):
        losses = compiled(torch.randn(3, **F64))[::order]
        for loss in losses:
            optimizer.zero_grad()
            loss.backward()
            yield loss, actor, critic
            optimizer.step()  # which changes only weights that the other pass does not need
        yield type(attempt(losses[0].backward)).__name__


@same_as_eager(exact=False)
def test_higher_derivatives_and_a_kept_graph(compile):
    layer = nn.Linear(3, 3, **F64)

    @compile
    def path(x):
        states = []
        for _ in range(1100):
            x = x + 0.001 * layer(x).sin()
            states.append(x)
        return torch.stack(states).square().mean()

    x = torch.randn(3, requires_grad=True, **F64)
    loss = path(x)
    yield torch.autograd.grad(loss, layer.bias, retain_graph=True)
    (slope,) = torch.autograd.grad(loss, x, create_graph=True)
    slope.square().sum().backward()
    yield x, layer


@same_as_eager(exact=False)
def test_weights_that_a_run_does_not_reach_get_no_gradient(compile):
    usual, rare, dead = (nn.Linear(3, 3, **F64) for _ in range(3))

    @compile
    def walk(x, odds, count):
        other = x
        for _ in range(count):
            x = (rare if torch.rand(()) < odds else usual)(x).tanh()
            other = dead(other)
        return x

    for odds, count in ((0.3, 50), (0.3, 60), (0.0, 70), (1.0, 40), (0.5, 0), (0.5, 1)):
        x = torch.randn(3, requires_grad=True, **F64)
        walk(x, torch.tensor(odds), count).sum().backward()
        yield x, usual, rare, dead
        usual.zero_grad(), rare.zero_grad()


@same_as_eager(exact=False)
def test_data_views_and_values_from_before_the_loop(compile):
    cell, raw = nn.GRUCell(2, 3, **F64), torch.randn(3, 3, requires_grad=True, **F64)

    @compile
    def encode(series):
        mixing, state = raw.softmax(0), torch.zeros(4, 3, **F64)
        for row in series:
            state = cell(row, state @ mixing)
        return state[:, 1]

    for length in (300, 300, 310):
        series = torch.randn(length, 4, 2, **F64)
        encode(series).sum().backward()
        yield cell, raw


@same_as_eager(exact=False, recordings=4)
def test_a_transform_on_each_turn(compile):
    stiffness = torch.tensor(2.0, requires_grad=True, **F64)

    @compile
    def leapfrog(q):
        p = torch.zeros_like(q)
        for _ in range(400):
            p = p - 0.01 * torch.func.grad(lambda q: (stiffness * q**4).sum())(q)
            q = q + 0.01 * p
        return q.sum()

    for _ in range(2):
        leapfrog(torch.randn(3, **F64)).backward()
        yield stiffness
    assert not isinstance(leapfrog, rushlight._core.Function) or is_rolled(leapfrog)


def returning_the_list(layer, x):
    states = []
    for _ in range(1400):
        states.append(x := layer(x).tanh())
    return states[::700]


def returning_the_state_and_the_loss(layer, x):
    for _ in range(1400):
        x = layer(x).tanh()
    return x, x.sum() * 2


@pytest.mark.parametrize("function", [returning_the_list, returning_the_state_and_the_loss])
@same_as_eager(exact=False)
def test_results_that_lead_to_each_other_keep_their_structure(compile, function):
    layer = nn.Linear(2, 2, **F64)
    first, last = compile(function, backend="reference")(layer, torch.randn(2, **F64))
    yield torch.autograd.grad(last.sum(), [first, layer.weight])


def test_an_export_unrolls_such_a_loop(tmp_path):
    weight = torch.ones(3, requires_grad=True)

    def slope(x):
        for _ in range(50):
            x = (x + weight * x).tanh()
        return torch.autograd.grad(x.sum(), weight)[0]

    with mock.patch.object(_rolling, "_MOST_NESTED_OPERATORS", 100):
        (compiled := rushlight.compile(slope))(torch.ones(3))
        assert is_rolled(compiled)
        rushlight.export(slope, [(torch.ones(3),)], tmp_path)
    assert (tmp_path / "slope.c").exists()


def test_a_backward_pass_frees_the_log_and_notices_changed_data():
    def function(weight, series):
        x = torch.zeros(3)
        for row in series:
            x = (x + weight * row).tanh()
        return x.sum()

    compiled = rushlight.compile(function, fullgraph=True)
    weight, series = torch.ones(3, requires_grad=True), torch.randn(2000, 3)
    loss, alive = compiled(weight, series), weakref.ref(series)
    assert is_rolled(compiled)
    series += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    loss = compiled(weight, series)
    loss.backward()
    del series
    gc.collect()
    assert alive() is None
    with pytest.raises(RuntimeError, match="second time"):
        loss.backward()


@pytest.mark.parametrize("needed", [False, True])
def test_a_higher_derivative_after_a_weight_is_overwritten(needed):
    def function(x, gain, other):
        side = x
        for _ in range(1500):
            x, side = (x + 0.001 * x * gain).tanh(), (side * other).tanh()
        return x.sum() + side.sum()

    def curvature(function):
        gain, other = (torch.full((3,), 1.1, requires_grad=True, **F64) for _ in range(2))
        loss = function(torch.ones(3, **F64), gain, other)
        with torch.no_grad():
            (gain if needed else other).mul_(2)
        (slope,) = torch.autograd.grad(loss, gain, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), gain)

    compiled = rushlight.compile(function, fullgraph=True)
    if needed:
        for each in (function, compiled):
            with pytest.raises(RuntimeError, match="modified by an inplace operation"):
                curvature(each)
    else:
        torch.testing.assert_close(curvature(compiled), curvature(function))
    assert is_rolled(compiled)


@same_as_eager(exact=False)
def test_a_spent_view_after_a_loop_refuses_writes(compile):
    weight = torch.randn(4, **F64, requires_grad=True)

    @compile
    def function(x, steps):
        for _ in range(steps):
            x = (x * weight).tanh()
        part = x.exp().split(2)[0]
        part.sum().backward()
        return part

    for steps in (40, 50, 45):
        with pytest.raises(RuntimeError, match="is a view and is being modified inplace"):
            function(torch.ones(4, **F64), steps).mul_(2)
        yield weight.grad
    if isinstance(function, rushlight._core.Function):
        assert is_rolled(function)


@same_as_eager(exact=False)
def test_a_view_that_forbids_writes_still_does_after_a_loop(compile):
    @compile
    def function(x, steps):
        half = (x * 2).chunk(2)[0]
        for _ in range(steps):
            x = x.sin()
        return half

    x = torch.ones(4, requires_grad=True)
    for steps in (40, 50, 45):
        yield isinstance(attempt(function(x, steps).mul_, 2), RuntimeError)
