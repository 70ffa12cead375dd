"""Gamma, Dirichlet, Poisson and binomial draws, and the functions in their densities."""

from collections.abc import Callable

import pytest
import torch
from torch import distributions

import rushlight
from against_eager import INF, NAN, check, close, edge_values
from rushlight import _core
from rushlight._record._startup import probe_quirks

REALS = (torch.float32, torch.float64)
SAMPLERS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "gamma": lambda x: torch._standard_gamma(x),
    "poisson": lambda x: torch.poisson(x),
    "binomial": lambda x: torch.binomial(x.ceil(), torch.rand(x.shape, dtype=x.dtype)),
}

pytestmark = pytest.mark.skipif(
    bool(probe_quirks() & _core.Quirk.OTHER_DRAWS), reason="this PyTorch draws in another way"
)


def spread(count: int, least: float, greatest: float, dtype: torch.dtype) -> torch.Tensor:
    """From 10 to the power `least` up to 10 to the power `greatest`."""
    return (10 ** torch.empty(count, dtype=torch.float64).uniform_(least, greatest)).to(dtype)


def within_ulps(actual: torch.Tensor, expected: torch.Tensor) -> None:
    rtol = 2 * torch.finfo(actual.dtype).eps
    torch.testing.assert_close(actual, expected, rtol=rtol, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", REALS)
@pytest.mark.parametrize("name", SAMPLERS)
def test_many_draws_are_eagers(name: str, dtype: torch.dtype) -> None:
    spans = [(-4, 0), (-0.3, 0.3), (0, 1.3), (0.9, 4), (-30, 16)]
    calls = [[spread(100_000, *span, dtype)] for span in spans]
    check(lambda x: SAMPLERS[name](x), *calls, backend="native")


@pytest.mark.parametrize("name", SAMPLERS)
def test_draws_begin_and_end_anywhere_in_the_stream(name: str) -> None:
    def function(x, words):
        return torch.rand(words), torch.randn(words % 3), SAMPLERS[name](x), torch.randn(2)

    sizes = [0, 1, 7, 8, 9, 31, 100, 157, 400]
    calls = [(spread(n, -1, 1.2, torch.float32), k) for n in sizes for k in (4, 5, 600, 615, 624)]
    check(function, *calls, backend="native")


@pytest.mark.parametrize("name", SAMPLERS)
def test_draws_are_in_row_major_order(name: str) -> None:
    x = spread(600, -1, 1.5, torch.float32).view(20, 30)
    check(lambda x: SAMPLERS[name](x), [x.t()], [x[:1].expand(5, 30)], [x[::2, 1:]], [x[0, 0]])


def test_a_generator_may_be_given() -> None:
    generator = torch.Generator()

    def function(x):
        generator.manual_seed(3)
        draws = torch.poisson(x, generator), torch._standard_gamma(x, generator)
        return draws, torch.binomial(x.ceil(), x[:1] / 9, generator), generator.get_state()

    check(function, [spread(50, 0, 0.9, torch.float32)], host_ops=None)


@pytest.mark.parametrize("dtype", REALS)
def test_odd_parameters(dtype: torch.dtype) -> None:
    edges = edge_values(dtype)
    mixed = torch.where(
        torch.rand(3000) < 0.1,
        edges[torch.randint(len(edges), (3000,))],
        spread(3000, -1, 1, dtype),
    )
    check(lambda x: torch._standard_gamma(x), [mixed], [mixed.clamp(min=0).round()])
    check(lambda x: torch.poisson(x), [mixed.abs().nan_to_num(0, INF)], [mixed.new_zeros(900)])
    # Eager never returns from NaN trials.
    pairs = torch.cartesian_prod(edges[:-1], edges)
    check(lambda x: torch.binomial(x[:, 0], x[:, 1]), [pairs])


@pytest.mark.parametrize("bad", [-1.0, NAN])
def test_a_bad_rate_raises_after_the_words_that_eager_takes(bad: float) -> None:
    rates = [torch.tensor([3.0, 20.0, last, 1.0]) for last in (1.0, bad, 0.0)]
    check(lambda x: torch.poisson(x.mul_(2)), *([x] for x in rates), errors=1)


@pytest.mark.parametrize("dtype", REALS)
def test_dirichlet(dtype: torch.dtype) -> None:
    shapes = [spread(30_000, *span, dtype).view(-1, 3) for span in [(-4, -1), (-1, 1), (0, 9)]]
    odd = torch.tensor([[0, 0, 0], [0, 1, 2], [INF, 1, NAN]], dtype=dtype).repeat(9, 1)
    calls = [[x] for x in (*shapes, shapes[1][:5].t(), odd)]
    check(lambda x: torch._sample_dirichlet(x), *calls, compare=within_ulps, backend="native")


@pytest.mark.parametrize("backend", ["reference", "native"])
@pytest.mark.parametrize("dtype", REALS)
def test_digamma_and_trigamma(dtype: torch.dtype, backend: str) -> None:
    def function(x):
        return x.digamma(), x.polygamma(0), x.abs().polygamma(1), x.clone().digamma_()

    reflected = -torch.arange(9.0, dtype=dtype).repeat(50) - torch.rand(450) * 0.8 - 0.1
    calls = [[edge_values(dtype)], [spread(2000, -12, 30, dtype)], [reflected]]
    check(function, *calls, compare=close, backend=backend)
    check(lambda x: x.clone().polygamma_(1), [reflected], compare=close, backend=backend)


def test_digamma_of_other_dtypes_and_higher_orders() -> None:
    check(torch.digamma, [torch.arange(-3, 9)], [torch.rand(40).bfloat16() + 2], compare=close)
    check(lambda x: x.polygamma(2), [torch.rand(4)], host_ops=["polygamma"])


def test_digamma_is_accurate_near_its_root() -> None:
    x = torch.linspace(1.45, 1.47, 4001)
    compiled = rushlight.compile(lambda x: x.digamma(), fullgraph=True)
    within_ulps(compiled(x), x.double().digamma().float())


@pytest.mark.parametrize("dtype", REALS)
def test_gradient_of_a_gamma_draw(dtype: torch.dtype) -> None:
    def relatively_close(actual: torch.Tensor, expected: torch.Tensor) -> None:
        limits = torch.finfo(dtype)
        torch.testing.assert_close(actual, expected, rtol=max(limits.eps, 1e-11), atol=1e-150)

    shapes = spread(20_000, -3, 4, dtype)
    check(
        lambda a, x: torch._standard_gamma_grad(a, x),
        *zip(shapes.split(250), torch._standard_gamma(shapes).split(250), strict=True),
        compare=relatively_close,
        backend="native",
    )


def test_distributions_sample_and_score_without_host_calls() -> None:
    def function(a, b):
        gamma, poisson = distributions.Gamma(a, b), distributions.Poisson(a * b)
        others = (
            distributions.Beta(a, b),
            distributions.StudentT(a),
            distributions.Binomial(30, b / 4),
        )
        loss = gamma.log_prob(gamma.rsample()).mean() + poisson.log_prob(poisson.sample()).mean()
        return loss, torch.autograd.grad(loss, a), [other.sample() for other in others]

    a, b = torch.rand(2, 25, 10) * 3 + 0.5
    check(function, (a.requires_grad_(), b), compare=close, backend="native")


ROWS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "even": lambda x: x,
    "crowded": lambda x: x**30,
    "repeated": lambda x: (x * 9).floor(),
    "constant": lambda x: x * 0,
    "enormous": lambda x: (2 * x - 1) * torch.finfo(x.dtype).max,
    "endless": lambda x: x.where(x < 0.99, INF),
    "with NaN": lambda x: x.where(x < 0.99, NAN),
}


@pytest.mark.parametrize("dtype", REALS)
@pytest.mark.parametrize("name", ROWS)
def test_many_searches_in_one_row(name: str, dtype: torch.dtype) -> None:
    def function(row, values):
        return [torch.searchsorted(row, values, right=right) for right in (False, True)]

    def call(length: int) -> tuple[torch.Tensor, torch.Tensor]:
        row, others = (ROWS[name](torch.rand(length, dtype=dtype)) for _ in range(2))
        return row.sort().values, torch.cat([others, edge_values(dtype), row])

    row, values = call(300)
    check(function, call(32), call(1001), (row.roll(1), values))


@pytest.mark.parametrize("dtype", REALS)
def test_many_picks_by_weight(dtype: torch.dtype) -> None:
    weights = [
        ROWS[name](torch.rand(2, 700, dtype=dtype)) for name in ("even", "crowded", "repeated")
    ]
    weights += [weights[0] * torch.finfo(dtype).max, weights[0] * (torch.arange(700) > 690)]
    check(lambda x: x.multinomial(9001, True), *([x] for x in weights))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_many_serial_normals(dtype: torch.dtype) -> None:
    x = torch.zeros(1001, 999, dtype=dtype).t()
    settings = [(0.0, 1.0), (3.0, 0.01), (-0.0, 0.0), (0.0, 1e-44), (INF, 1.0), (1.0, 1e38)]
    calls = [(x if deviation == 1 else x[:90], mean, deviation) for mean, deviation in settings]
    check(lambda x, *numbers: x.normal_(*numbers), *calls, backend="native")


@pytest.mark.parametrize("backend", ["reference", "native"])
@pytest.mark.parametrize("dtype", [*REALS, torch.bfloat16])
def test_cauchy(dtype: torch.dtype, backend: str) -> None:
    x = torch.zeros(12, 21, dtype=dtype)
    calls = [(x, 0.0, 1.0), (x.t(), 0.3, 2.7), (x, 0.3, 0.0)]
    check(lambda x, *numbers: x.cauchy_(*numbers), *calls, errors=1, backend=backend)
    check(lambda x: x.cauchy_(), [x.repeat(2, 1)], host_ops=["cauchy_"], backend=backend)
