"""Draws have NumPy's values, and leave its generators in eager's state."""

import numpy as np
import pytest

from helpers import attempt, same_as_eager

SHARED = """random(); random(3); standard_normal(5); normal(x, 2); normal(x * np.ones(3), x + 1)
    uniform(-x, x + 1, (2, 2)); exponential(x + 1); standard_exponential(2); laplace(x, 2, 3)
    gumbel(size=2); logistic(x); poisson(x * 20, 4); permutation(n + 2); permutation(np.eye(3) * x)
    choice(n + 1); choice(np.arange(4) * x, 3); choice(3, 2, p=[0.2, 0.3, 0.5])"""
NEW = """integers(n + 1); integers(-n, 2**40, 3); integers(0, n, endpoint=True)
    binomial(n * 30, 0.3)
    integers(9, size=3, dtype=np.int32); random(3, np.float32); standard_normal(3, np.float32)
    gamma(x + 0.1, 2); beta(x + 0.1, 0.5, 3); chisquare(n + 1); standard_t(n + 1); lognormal(x)
    standard_cauchy(2); standard_gamma(x + 0.1)"""
LEGACY = (
    "rand(2, n); randn(); randn(3); randint(n + 1); randint(2, 9, 5); choice(5, n, replace=False)"
)
BIT_GENERATORS = "PCG64 PCG64DXSM MT19937 Philox SFC64".split()


def drawing(*tables):
    calls = [call.strip() for table in tables for call in table.replace("\n", ";").split(";")]
    return eval(f"lambda rng, x, n: [{', '.join(f'rng.{call}' for call in calls)}]")


@pytest.mark.parametrize("name", BIT_GENERATORS)
@same_as_eager(native=True, recordings=3)
def test_a_generator(compile, name):
    draw, rng = compile(drawing(SHARED, NEW)), np.random.Generator(getattr(np.random, name)(1))
    for step in range(6):
        yield draw(rng, 0.3 + step, 2 + step % 3), rng, rng.random(dtype=np.float32)


@pytest.mark.parametrize("is_global", [False, True])
@same_as_eager(native=True, recordings=3)
def test_a_random_state_and_its_spare_normal(compile, is_global):
    draw, own = compile(drawing(SHARED, LEGACY)), np.random.RandomState(1)
    rng = np.random if is_global else own
    for step in range(6):
        yield draw(rng, 0.3 + step, 2 + step % 3), own, rng.randn(step % 2)


@same_as_eager
def test_a_call_that_raises_has_drawn_once(compile):
    rng = np.random.default_rng(0)
    draw = compile(lambda scale: (rng.random(), rng.normal(0, scale), np.random.rand()))
    for scale in (1.0, 2.0, 3.0, -1.0, 4.0):
        yield attempt(draw, scale), rng


@same_as_eager(native=True)
def test_generators_that_share_their_bits_or_are_replaced(compile):
    first, second = np.random.default_rng(0), np.random.default_rng(1)
    draw = compile(lambda a, b: (a.random(), b.normal(), a.integers(5)))
    twin = np.random.Generator(first.bit_generator)
    for pair in [(first, second), (second, first), (first, twin), (first, first), (first, second)]:
        yield draw(*pair), first, second


@same_as_eager
def test_seeding_and_draws_that_are_left_to_python_keep_their_order(compile):
    def draw(seed):
        before = np.random.rand()
        np.random.seed(seed)
        rng = np.random.default_rng(seed)
        return before, np.random.randn(), rng.random(), rng.dirichlet([1, 2]), rng.random()

    draw = compile(draw)
    for seed in range(4):
        yield draw(seed)
