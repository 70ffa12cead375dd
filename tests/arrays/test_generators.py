"""Draws have NumPy's values, and leave its generators in eager's state."""

import copy  # noqa: F401 (the table uses it)
import functools

import numpy as np
import pytest
import torch

import rushlight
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


def derived(entropy, depth):
    sequence = np.random.SeedSequence(entropy=entropy, spawn_key=(2**70, depth), pool_size=8)
    first, second = sequence.generate_state(2)
    last = np.random.SeedSequence(entropy).generate_state(3)[-1]
    return torch.randn(3, generator=torch.Generator().manual_seed(int(first))), second, last


@same_as_eager(recordings=3)
def test_seeds_that_are_derived_from_varying_integers(compile):
    derive = compile(derived)
    yield [derive(7 + step, step) for step in range(20)]
    yield attempt(derive, -1, 0)


def test_deriving_seeds_ends_no_segment():
    compiled = rushlight.compile(derived, fullgraph=True)
    for step in range(3):
        compiled(step + 5, step + 2)
    assert not [name for name in rushlight.stats(compiled).host_ops if "SeedSequence" in name]


USES_OF_SEEDS = """s.generate_state(2); s.generate_state(2, np.uint64)[0]; s.entropy
    repr(s); s.pool; type(s).__name__
    s.generate_state(2)[0] + 1; s.generate_state(1)[0] * 1.5; s.generate_state(1)[0] > 5
    s.generate_state(1)[3]; s.spawn(2)[1].generate_state(1)[0]; str(s.generate_state(1)[0])
    np.random.default_rng(s).random(); np.random.default_rng(s.generate_state(1)[0]).random()
    torch.tensor(int(s.generate_state(1)[0])); torch.ones(2) * s.generate_state(1)[0]
    np.array([s.generate_state(1)[0], 1]); -s.generate_state(1)[0].astype(np.int64); (s,)[0].state
    np.ones(2) + s.generate_state(1)[0]; isinstance(s.generate_state(1)[0], np.uint32)
    [s.generate_state(1)[0] for _ in range(40)]; list(map(s.generate_state, [2, 2]))[0]
    copy.deepcopy(s).entropy; s.generate_state.__call__(2); f'{s}'; setattr(s, 'entropy', 1)
    [m := s.generate_state, print(end=''), m(2)][2]; hash(s.generate_state(1)[0])"""


@pytest.mark.parametrize("use", USES_OF_SEEDS.replace("\n", ";").split(";"))
@same_as_eager(may_fall_back=True)
def test_other_uses_of_a_seed_sequence(compile, use):
    function = compile(eval(f"lambda n: (s := np.random.SeedSequence(n), {use})[1]"))
    yield [attempt(function, n) for n in (1, 2, 3, 4, np.int64(5), np.int64(6), True, 2**80, 0.5)]


@pytest.mark.parametrize("verifies", ["0", "1"])
@same_as_eager(native=True)
def test_a_cache_misses_after_a_draw(compile, monkeypatch, verifies):
    monkeypatch.setenv("RUSHLIGHT_VERIFY", verifies)
    rng, scale = np.random.default_rng(0), functools.cache(lambda name: len(name))
    noisy = compile(lambda: rng.normal(size=3) * scale("width"))
    yield [noisy() for _ in range(3)], rng.random()
