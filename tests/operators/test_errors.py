"""A call that fails in eager raises eager's exception and leaves eager's state."""

import math
import random
import types

import pytest
import torch
import torch.nn.functional as F

import rushlight
from helpers import attempt, ramp, same_as_eager

X = ramp(8)


def asserts(k):
    assert k < 8, "too large"


def raises(k):
    if k > 7:
        raise LookupError(f"no entry {int(k)}")


# Each works for a tensor that holds 1, 2 or 3, and fails for one that holds 9.
FAILURES = {
    "select": lambda k: X[k],
    "index": lambda k: X[k.repeat(2)],
    "unused_index": lambda k: X[k.repeat(2)] is None,
    "index_write": lambda k: X.clone().index_put_((k.repeat(2),), torch.tensor(1.0)),
    "gather": lambda k: X.gather(0, k[None]),
    "scatter": lambda k: X.scatter(0, k[None], 1.0),
    "embedding": lambda k: F.embedding(k[None], X[:, None]),
    "class_label": lambda k: F.nll_loss(X[None], k[None]),
    "integer_division": lambda k: X.long() // (k - 9),
    "negative_size": lambda k: torch.zeros(5 - int(k)),
    "negative_weight": lambda k: torch.multinomial(5.0 - k.repeat(3), 1),
    "bad_probability": lambda k: torch.bernoulli(k / 8),
    "host_operator": lambda k: torch.linalg.cholesky(torch.eye(2) * (5 - k)),
    "python_division": lambda k: 1 / (k.item() - 9),
    "python_domain": lambda k: math.log(5 - k.item()),
    "list_index": lambda k: [1, 2, 3, 4][k],
    "assert": asserts,
    "raise": raises,
}


@pytest.mark.parametrize("name", FAILURES)
@pytest.mark.parametrize("values", [(1, 2, 9, 3, 9, 1), (9, 1, 2)], ids=["later", "first"])
@same_as_eager
def test_only_the_effects_before_a_failure_happen(compile, name, values):
    risky = FAILURES[name]
    state = types.SimpleNamespace(before=torch.zeros(8), after=torch.zeros(8), log=[], draw=0.0)

    @compile
    def step(k):
        state.before.add_(torch.rand(8))
        state.draw = random.random()
        state.log.append("before")
        result = risky(k)
        state.after.add_(torch.rand(8))
        state.log.append("after")
        return result

    for value in values:
        outcome = attempt(step, torch.tensor(value))
        assert isinstance(outcome, Exception) == (value == 9)
        yield outcome, state


@same_as_eager
def test_wrong_arguments(compile):
    multiply = compile(lambda a, b: a @ b)
    yield multiply(ramp(2, 3), ramp(3, 2))
    yield attempt(multiply, ramp(2, 3), ramp(2, 3))
    yield attempt(multiply, ramp(2, 3), ramp(3, 2).double())
    yield attempt(multiply, ramp(2, 3), None)
    yield attempt(multiply, ramp(2, 3))


@same_as_eager
def test_handlers_and_finally_blocks(compile):
    log = []

    @compile
    def guarded(k):
        try:
            raises(k)
        except LookupError:
            log.append("handled")
            return -X
        else:
            return X + 1
        finally:
            log.append("finally")

    for value in 1, 9, 2, 9:
        yield guarded(torch.tensor(value)), log


@same_as_eager(may_fall_back=True)
def test_a_failed_operator_may_be_handled(compile):
    @compile
    def lookup(index):
        try:
            return X[index]
        except IndexError:
            return torch.zeros(1)

    for value in 1, 9, 2, 9, 9:
        yield lookup(torch.tensor([value]))


@same_as_eager(may_fall_back=True)
def test_a_bare_except_does_not_hide_what_cannot_be_captured(compile):
    source = iter(range(9))

    @compile
    def step(x):
        try:
            return x * next(source)
        except BaseException:
            return None

    for _ in range(3):
        yield step(X)


@same_as_eager
def test_a_failure_leaves_grad_mode_as_it_was(compile):
    @compile
    def lookup(k):
        with torch.no_grad(), torch.autocast("cpu"):
            return X[k]

    for value in 9, 1, 9:
        outcome = attempt(lookup, torch.tensor(value))
        yield outcome, torch.is_grad_enabled(), torch.is_autocast_enabled("cpu")


@same_as_eager(recordings=4)
def test_an_open_exit_undoes_every_kind_of_write(compile):
    norm, counts, rng = torch.nn.BatchNorm1d(2), torch.zeros(5), torch.Generator().manual_seed(1)

    @compile
    def step(x):
        with torch.no_grad():
            norm(x)
        counts.index_add_(0, torch.randint(5, (3,), generator=rng), torch.ones(3))
        x[1:3].neg_()
        if random.random() < 0.5:
            counts.mul_(2)
        return x + 1 if torch.rand(()) < 0.5 else x - 1

    x = torch.tensor([[1.0, 2.0], [1.0, 2.0], [1.0, 2.0], [1.0, 2.0]])
    for _ in range(20):
        yield step(x), x, counts, rng, norm.num_batches_tracked, norm.running_mean


def test_the_traceback_ends_at_the_users_line():
    compiled = rushlight.compile(raises, fullgraph=True)
    compiled(torch.tensor(1))
    with pytest.raises(LookupError) as raised:
        compiled(torch.tensor(9))
    assert raised.traceback[-1].name == "raises"
    assert raised.value.__context__ is None
