"""Every draw takes eager's words, and every generator ends in eager's state."""

import random

import pytest
import torch
import torch.nn.functional as F

from helpers import ramp, same_as_eager

EXACT_DRAWS = {
    "rand": lambda n, rng: torch.rand(n, generator=rng),
    "rand_float64": lambda n, rng: torch.rand(n, generator=rng, dtype=torch.float64),
    "uniform_": lambda n, rng: torch.empty(n).uniform_(-2, 3, generator=rng),
    "randint": lambda n, rng: torch.randint(-5, 90, (n,), generator=rng),
    "randint_wide": lambda n, rng: torch.randint(2**40, (n,), generator=rng),
    "bernoulli": lambda n, rng: torch.bernoulli(torch.full((n,), 0.3), generator=rng),
    "randperm": lambda n, rng: torch.randperm(n, generator=rng),
    "multinomial": lambda n, rng: torch.multinomial(torch.arange(5.0), n, True, generator=rng),
}

TRANSFORMED_DRAWS = {
    "randn": lambda n, rng: torch.randn(n, generator=rng),
    "normal_": lambda n, rng: torch.empty(n, dtype=torch.float64).normal_(1, 2, generator=rng),
    "exponential_": lambda n, rng: torch.empty(n).exponential_(2, generator=rng),
}

PYTHON_DRAWS = {
    "random": lambda rng: rng.random(),
    "uniform": lambda rng: rng.uniform(-1, 4),
    "gauss": lambda rng: rng.gauss(1, 2),
    "normalvariate": lambda rng: rng.normalvariate(0, 1),
    "expovariate": lambda rng: rng.expovariate(3),
    "triangular": lambda rng: rng.triangular(0, 4, 1),
    "randint": lambda rng: rng.randint(-3, 1000),
    "randrange": lambda rng: rng.randrange(10, 1000, 7),
    "getrandbits": lambda rng: rng.getrandbits(40),
    "choice": lambda rng: rng.choice([0.5, 1.5, 4.0]),
    "choice_of_range": lambda rng: rng.choice(range(100)),
    "choices": lambda rng: rng.choices([1, 2, 3], weights=[5, 1, 2])[0],
    "sample": lambda rng: sum(rng.sample([1, 2, 4], 2)),
}


def stream_of(draw):
    """The sizes cross the generator's 624-word block, and the 16 at which normals change method."""
    rng = torch.Generator().manual_seed(3)
    for size in 1, 7, 15, 16, 17, 700:
        yield draw(size, None), draw(size, rng), rng


@pytest.mark.parametrize("name", EXACT_DRAWS)
@same_as_eager(native=True)
def test_draws_are_bit_equal(compile, name):
    yield from stream_of(compile(EXACT_DRAWS[name]))


@pytest.mark.parametrize("name", TRANSFORMED_DRAWS)
@same_as_eager(native=True, exact=False)
def test_transformed_draws_take_the_same_words(compile, name):
    yield from stream_of(compile(TRANSFORMED_DRAWS[name]))


@same_as_eager(recordings=1)
def test_dropout_drops_the_same_elements(compile):
    drop = compile(lambda x: F.dropout(x, 0.25))
    for _ in range(3):
        yield drop(ramp(10, 10))


@same_as_eager(recordings=1)
def test_unused_and_repeated_draws_still_advance_the_stream(compile):
    @compile
    def draw():
        torch.rand(700)
        torch.randn(20)
        random.random()
        return torch.rand(4) - torch.rand(4)

    for _ in range(3):
        yield draw()


@same_as_eager
def test_draws_interleave_with_eager_and_host_calls(compile):
    draw = compile(lambda: (torch.rand(3), torch.empty(3).geometric_(0.2), torch.rand(3)))
    for _ in range(3):
        yield draw(), torch.randn(3), draw()


@same_as_eager
def test_two_generator_arguments_may_be_one(compile):
    draw = compile(lambda a, b: (torch.rand(3, generator=a), torch.rand(3, generator=b)))
    one, two = torch.Generator().manual_seed(1), torch.Generator().manual_seed(2)
    for pair in (one, two), (one, one), (two, one), (torch.default_generator, one):
        yield draw(*pair), one, two


@same_as_eager(recordings=1)
def test_a_replaced_or_reseeded_generator_is_followed(compile):
    held = {"rng": torch.Generator().manual_seed(1)}
    draw = compile(lambda: torch.rand(3, generator=held["rng"]))
    yield draw()
    held["rng"].manual_seed(9)
    yield draw()
    held["rng"] = torch.Generator().manual_seed(5)
    yield draw(), held


@pytest.mark.parametrize("name", PYTHON_DRAWS)
@pytest.mark.parametrize("own", [False, True], ids=["global", "own"])
@same_as_eager(recordings=12)
def test_pythons_draws(compile, name, own):
    rng, draw = random.Random(7) if own else random, PYTHON_DRAWS[name]

    @compile
    def scale(x):
        number = draw(rng)
        return x * number, number

    for _ in range(30):
        yield scale(ramp(8)), own and rng


@same_as_eager
def test_shuffle_and_choice_of_objects(compile):
    @compile
    def scramble(x):
        steps = [torch.neg, torch.abs, torch.relu]
        random.shuffle(steps)
        return steps[0](x), random.choice(["left", "right"])

    for _ in range(20):
        yield scramble(ramp(8))


@same_as_eager(recordings=2)
def test_seeding_inside(compile):
    rng = torch.Generator()

    @compile
    def draw(seed):
        before = torch.rand(2)
        torch.manual_seed(seed)
        rng.manual_seed(seed + 1)
        random.seed(seed + 2)
        return before, torch.rand(2), torch.rand(2, generator=rng), random.random()

    for seed in 1, 1, 2, 3, 4, 1:
        yield draw(seed), rng


@same_as_eager(recordings=1)
def test_saving_and_restoring_inside(compile):
    rng = torch.Generator().manual_seed(1)

    @compile
    def twice():
        own, shared = rng.get_state(), torch.get_rng_state()
        first = torch.rand(3, generator=rng) + torch.rand(3)
        rng.set_state(own)
        torch.set_rng_state(shared)
        return first, torch.rand(3, generator=rng) + torch.rand(3), own

    for _ in range(3):
        yield twice(), rng


@same_as_eager(recordings=2)
def test_saving_and_restoring_pythons_generator_inside(compile):
    @compile
    def twice():
        state = random.getstate()
        first = random.random()
        random.setstate(state)
        return first, random.random()

    for _ in range(5):
        yield twice()


@same_as_eager(recordings=1)
def test_fork_rng_leaves_the_stream_alone(compile):
    @compile
    def draw():
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(5)
            fixed = torch.rand(3)
        return fixed, torch.rand(3)

    for _ in range(3):
        yield draw()


@same_as_eager(recordings=2)
def test_a_generator_made_inside(compile):
    draw = compile(lambda seed: torch.rand(3, generator=torch.Generator().manual_seed(seed)))
    for seed in 1, 1, 2, 3, 1:
        yield draw(seed)


@same_as_eager(exact=False)
def test_distributions(compile):
    @compile
    def act(logits):
        policy = torch.distributions.Categorical(logits=logits)
        action = policy.sample()
        return action, policy.log_prob(action), torch.distributions.Normal(logits, 1.0).rsample()

    for _ in range(3):
        yield act(ramp(4, 5) / 4)
