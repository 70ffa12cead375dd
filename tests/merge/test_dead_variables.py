"""Joins keep the variables that the function has no more use for, and still close its loops."""

# ruff: noqa: F841, B007

import itertools
import random
import re
import sys
from contextlib import nullcontext

import pytest
import torch
from torch import nn

import rushlight
from helpers import attempt, fallbacks, interrupted, ramp, same_as_eager
from rushlight._report._facts import blocks_of

X = ramp(4)
KINDS = torch.Tensor, int, float, str, type(None), list, tuple, dict


@rushlight.wrap
def variables():
    found = sys._getframe(1).f_locals.items()
    return {name: x for name, x in sorted(found) if isinstance(x, KINDS)}


def joins_of(compiled):
    segments = compiled._capture.every_segment()
    blocks = [x for each in segments for variant in each.variants for x in blocks_of(variant)]
    return sum(block.is_join for block in blocks)


def in_branches(x):
    for turn in range(300):
        if random.random() < 0.3:
            first = x * 2
        if random.random() < 0.3:
            second, label = x + turn, "second"
        if random.random() < 0.3:
            third, label = (x - 1, turn), None
        if random.random() < 0.3:
            fourth = turn / 2
        if random.random() < 0.002:
            seldom = x[1:] + 1
        is_large = bool(x[0] > 3)
        x = (x + 1) % 7
    return variables()


def with_aliases(x):
    samples = []
    for turn in range(200):
        previous, proposal = x, (x + 1) % 7
        if random.random() < 0.3:
            x = proposal
        samples.append(x)
    return variables()


def written_later(x):
    x = x + 0
    row = x[1:]
    for _ in range(100):
        x.add_(1)
    return variables()


def with_an_iterator(x):
    for _ in range(100):
        parts = map(float, ("1", "2"))
        x = x + next(parts)
    return variables(), rushlight.wrap(lambda: [*sys._getframe(1).f_locals["parts"]])()


def after_many_objects(x):
    table = [(k, k / 2) for k in range(3000)]
    for _ in range(100):
        x = (x + 1) % 7
    return variables()


def outside_loops(x):
    early = x * 3
    for name in ():
        pass
    a = x + 1 if random.random() < 0.5 else x
    b = a + 1 if random.random() < 0.5 else a
    c = b + 1 if random.random() < 0.5 else b
    d = c + 1 if random.random() < 0.5 else c
    e = d + 1 if random.random() < 0.5 else d
    return variables()


def with_lists_that_share(x, steps=2500):
    states, following = [], []
    for _ in range(steps):
        after = (x * 2 + 1) % 7 + 0 + 0 + 0 + 0 + 0 + 0
        states.append(x)
        following.append(after)
        x = after
    return variables()


PROGRAMS = in_branches, with_aliases, written_later, with_an_iterator, after_many_objects


@pytest.mark.parametrize("program", [*PROGRAMS, outside_loops, with_lists_that_share])
@same_as_eager
def test_a_callee_sees_them_after_joins(compile, program):
    compiled = compile(program)
    for k in range(2 if program is with_lists_that_share else 8):
        yield compiled(X + k)


@pytest.mark.parametrize("program", PROGRAMS)
@same_as_eager
def test_so_it_does_after_a_loop_has_committed_for_a_signal(compile, program):
    compiled = compile(program)
    yield compiled(X)
    with interrupted():
        found = [compiled(X + k) for k in range(8)]
    yield found


@pytest.mark.parametrize(("program", "most"), [(in_branches, 30), (with_aliases, 30)])
def test_they_do_not_multiply_the_joins(program, most):
    random.seed(0)
    compiled = rushlight.compile(program, fullgraph=True)
    for k in range(20):
        compiled(X + k)
    assert 0 < joins_of(compiled) <= most


def test_a_list_whose_items_cannot_be_copied_is_not_unrolled_for_ever():
    compiled = rushlight.compile(with_lists_that_share, fullgraph=True)
    compiled(X, 20_000)
    assert sum(v.nodes for each in compiled._capture.every_segment() for v in each.variants) < 3000


@pytest.mark.parametrize("calls_python", [False, True])
def test_outside_loops_only_a_call_into_python_keeps_them(calls_python):
    def function(x):
        unread = x.sin()
        x = x + 1 if random.random() < 0.5 else x
        x = x + 1 if random.random() < 0.5 else x
        x = x + 1 if random.random() < 0.5 else x
        x = x + 1 if random.random() < 0.5 else x
        x = x + 1 if random.random() < 0.5 else x
        return variables() if calls_python else x

    compiled = rushlight.compile(function, fullgraph=True)
    compiled(X)
    assert joins_of(compiled)
    assert (" sin" in str(rushlight.explain(compiled)(X))) == calls_python


def pairwise(x, steps, looks_at=-1):
    for step in range(steps):
        if step == looks_at:
            return variables()
        gaps = x[:, None] - x
        x = (x + gaps.amax(1) + 1) % 7
    return variables()


@pytest.mark.parametrize("surroundings", [nullcontext, interrupted])
@same_as_eager
def test_large_temporaries_are_there_whenever_python_looks(compile, surroundings):
    x, compiled = torch.arange(600.0) % 5, compile(pairwise)
    for arguments in [(64,), (70,), (33,), (1,), (70, 37), (70, 38), (70,)]:
        with surroundings():
            found = compiled(x, *arguments)
        yield found


def test_most_turns_do_not_store_them():
    report = rushlight.explain(pairwise)(torch.arange(600.0), 100)
    joins = re.findall(r"^join .*", str(report.graphs[0]), re.MULTILINE)
    assert {"[600, 600]" in join for join in joins} == {False, True}


def gradients_among(found, leaves):
    """Of each tensor by each other, or that there is none."""
    tensors = {name: x for name, x in found.items() if torch.is_tensor(x) and x.requires_grad}
    for name, result in tensors.items():
        for source in (*tensors.values(), *leaves):
            outcome = attempt(torch.autograd.grad, result.sum(), source, None, True)
            yield name, "raises" if isinstance(outcome, RuntimeError) else outcome[0].contiguous()


def training(model, optimizer, x, sums=False):
    total = 0
    for step in range(60):
        prediction = model(x).squeeze(-1)
        error = prediction - x[:, 0]
        metric, fit, penalty = error.abs().mean(), error.square().mean(), prediction.sum()
        loss = fit + 0.01 * penalty
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total = total + loss if sums else 0
    return variables()


def summing(*arguments):
    return training(*arguments, sums=True)


def rollout(model, _, x):
    for step in range(60):
        scores = model(x).tanh()
        x = x / 2 + scores.detach()
    return variables()


def langevin(_, __, x):
    for step in range(60):
        point = x.detach().requires_grad_()
        energy = point.square().sum()
        energy.backward()
        x = x - 0.01 * point.grad
    return variables()


@pytest.mark.parametrize(
    ("program", "surroundings"),
    [
        *itertools.product([training, rollout, langevin], [nullcontext, interrupted]),
        (summing, nullcontext),
    ],
)
@same_as_eager(exact=False)
def test_they_have_eagers_graph(compile, program, surroundings):
    model = nn.Sequential(nn.Linear(4, 3), nn.Tanh(), nn.Linear(3, 1)).double()
    optimizer, compiled = torch.optim.SGD(model.parameters(), 0.01), compile(program)
    for _ in range(6):
        with surroundings():
            found = compiled(model, optimizer, torch.rand(5, 4).double())
        yield found, [*gradients_among(found, [*model.parameters()])]


@pytest.mark.parametrize("program", [training, summing, rollout, langevin])
def test_their_graph_keeps_no_loop_open(program):
    model = nn.Sequential(nn.Linear(4, 3), nn.Tanh(), nn.Linear(3, 1))
    compiled = rushlight.compile(program, fullgraph=True)
    compiled(model, torch.optim.SGD(model.parameters(), 0.01), torch.rand(5, 4))
    assert 0 < joins_of(compiled) <= 4
    assert all(point.call is None for point in compiled._capture.segments)


def recurrence(weight, x, steps):
    loss = 0
    for _ in range(steps):
        x = (x * weight).tanh()
        output = x * 2
        loss = loss + output.square().sum()
    return variables()


def test_those_of_a_last_turn_stand_outside_the_stages():
    weight, compiled = X.double().requires_grad_(), rushlight.compile(recurrence, fullgraph=True)
    for steps in (40, 50, 45):
        ours, eagers = (f(weight, X.double() / 4, steps) for f in (compiled, recurrence))
        for result, source in (
            ("loss", "output"),
            ("output", "x"),
            ("loss", "weight"),
            ("x", "weight"),
        ):
            found = (
                torch.autograd.grad(x[result].sum(), x[source], retain_graph=True)
                for x in (ours, eagers)
            )
            torch.testing.assert_close(*found)
    assert "rushlight.stage" in rushlight.stats(compiled).host_ops


@same_as_eager(exact=False)
def test_they_have_their_values_after_a_backward_pass_through_stages(compile):
    weight = X.double().requires_grad_()

    @compile
    def function(x, steps):
        scale, costs = weight.exp(), []
        for _ in range(steps):
            force = (x * scale).sin()
            x = x + 0.01 * force
            costs.append(x.square().sum())
        torch.stack(costs).mean().backward()
        return variables()

    for steps in (40, 50, 45):
        found = function(X.double(), steps)
        yield found, isinstance(attempt(found["force"].sum().backward), RuntimeError)


def test_a_long_list_with_gradients_runs_as_python_and_says_what_helps():
    weight = X.clone().requires_grad_()

    def costs_of(x):
        costs = []
        for _ in range(1200):
            x = x + 0.01 * (x * weight).sin()
            costs.append(x.sum())
        return torch.stack(costs).mean()

    def inline(x):
        costs = []
        for _ in range(1200):
            x = x + 0.01 * (x * weight).sin()
            costs.append(x.sum())
        loss = torch.stack(costs).mean()
        variables()
        return loss

    with fallbacks() as found:
        rushlight.compile(inline)(X)
    assert "in a function of its own" in str(found[0].message)
    compiled = rushlight.compile(lambda x: (costs_of(x), variables())[0])
    torch.testing.assert_close(compiled(X), inline(X))
    assert "rushlight.stage" in rushlight.stats(compiled).host_ops
