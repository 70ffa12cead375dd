"""RUSHLIGHT_VERIFY=1 compares each call with eager."""

import itertools
import random

import pytest
import torch

import rushlight


@pytest.fixture(autouse=True)
def verifying(monkeypatch):
    monkeypatch.setenv("RUSHLIGHT_VERIFY", "1")


class Walker:
    def __init__(self):
        self.rng, self.coin = torch.Generator().manual_seed(1), random.Random(2)
        self.place, self.steps = torch.zeros(40), 0

    def step(self, scale):
        self.steps += 1
        self.place += scale * torch.randn(40, generator=self.rng)
        print("step", self.steps)
        if self.coin.random() < 0.5:
            self.place.neg_()
        return self.place[self.place > 0].exp(), self.steps


def test_a_right_program_has_its_effects_once(capsys):
    plain, walker = Walker(), Walker()
    wanted = [plain.step(0.1 * k) for k in range(6)]
    printed = capsys.readouterr().out
    step = rushlight.compile(walker.step, fullgraph=True)
    torch.testing.assert_close([step(0.1 * k) for k in range(6)], wanted)
    assert capsys.readouterr().out == printed
    assert torch.equal(walker.rng.get_state(), plain.rng.get_state())
    assert rushlight.stats(step).eager_calls == 0


def test_results_with_gradients_pass():
    layer = torch.nn.Linear(4, 3)
    rushlight.compile(layer, fullgraph=True)(torch.ones(2, 4)).sum().backward()
    assert torch.equal(layer.weight.grad, torch.full((3, 4), 2.0))


@pytest.mark.filterwarnings("ignore:Warning only once")
def test_the_first_operator_and_line_that_differ_are_named():
    drifts = itertools.count()

    def fn(x):
        y = x.sin()
        z = torch.special.bessel_j0(y)
        return z * 2

    line = fn.__code__.co_firstlineno + 2
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("special_bessel_j0", lambda x: x + next(drifts), "CPU")
        with pytest.raises(
            rushlight.VerificationError, match=rf"bessel_j0 at .*test_verify\.py:{line}:"
        ):
            rushlight.compile(fn)(torch.ones(3))


def test_the_users_exception_comes_through():
    with pytest.raises(IndexError):
        rushlight.compile(lambda x, i: x[i], fullgraph=True)(torch.ones(2), torch.tensor([5]))


def test_a_text_that_comes_to_need_python_is_no_difference():
    def function(x):
        return x * len(f"{x.sum().item():.3f}")

    compiled = rushlight.compile(function, fullgraph=True)
    for k in range(20):
        assert torch.equal(compiled(x := torch.full((3,), k * 0.7)), function(x))
