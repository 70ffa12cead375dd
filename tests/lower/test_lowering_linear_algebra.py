"""Factorizations, linear systems, inverses and determinants."""

from collections.abc import Callable
from itertools import product

import pytest
import torch
from torch import linalg

import rushlight
from against_eager import INF, NAN, check, close, same_bits

REALS = (torch.float32, torch.float64)
ROWS = (1, 3, 8, 16, 17, 69)


def square(*batch: int, n: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    """Well conditioned, with rows out of order so that LU has to pivot."""
    noise = torch.randn(*batch, n, n, dtype=dtype) / (4 * n**0.5)
    return (noise + torch.eye(n))[..., torch.randperm(n), :]


def positive(*batch: int, n: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    x = square(*batch, n=n, dtype=dtype)
    return x @ x.mT


def by_columns(x: torch.Tensor) -> torch.Tensor:
    return x.mT.contiguous().mT


@pytest.mark.parametrize("dtype", REALS)
@pytest.mark.parametrize("n", ROWS)
def test_cholesky_reads_one_triangle(n: int, dtype: torch.dtype) -> None:
    def function(a, b):
        return linalg.cholesky(a), linalg.cholesky_ex(b, upper=True)

    a = positive(2, 3, n=n, dtype=dtype)
    junk = torch.full((n, n), NAN, dtype=dtype).triu(1)
    calls = [(a[0, 0] + junk, a + junk.T), (by_columns(a), a[:1].expand(4, 3, n, n))]
    check(function, *calls, compare=close)


@pytest.mark.parametrize("dtype", REALS)
@pytest.mark.parametrize(
    ("n", "m"), [(1, 1), (3, 1), (8, 100), (9, 2), (17, 17), (53, 49), (101, 1), (128, 2)]
)
def test_triangular_solves(n: int, m: int, dtype: torch.dtype) -> None:
    def function(a, b):
        return [
            linalg.solve_triangular(
                a, b if left else b.mT, upper=upper, left=left, unitriangular=unit
            )
            for upper, left, unit in product((False, True), repeat=3)
        ] + [(b.cholesky_solve(a, upper), a.cholesky_inverse(upper)) for upper in (False, True)]

    a, b = positive(3, n=n, dtype=dtype), torch.randn(2, 1, n, m, dtype=dtype) / 4
    calls = [(a[0], b[0, 0]), (by_columns(a), by_columns(b)), (a[0], b[:1].expand(2, 3, n, m))]
    check(function, *calls, compare=close)


@pytest.mark.parametrize("dtype", REALS)
@pytest.mark.parametrize("n", ROWS)
def test_general_matrices(n: int, dtype: torch.dtype) -> None:
    def function(a, b):
        factors = linalg.lu_factor(a)
        return (
            (linalg.solve(a, b), linalg.solve(a, b.mT, left=False), linalg.solve(a, a[..., 0])),
            (linalg.inv(a), linalg.det(a), linalg.slogdet(a), a.logdet(), factors),
            [linalg.lu_solve(*factors, b, adjoint=adjoint) for adjoint in (False, True)],
            linalg.lu_solve(*factors, b.mT, left=False, adjoint=True),
            torch.ops.aten._linalg_det(a),
        )

    a, b = square(19, n=n, dtype=dtype), torch.randn(2, 1, n, 5, dtype=dtype)
    check(function, (a[0], b[0, 0]), (by_columns(a), b), (a, b[0]), compare=close)


@pytest.mark.parametrize("backend", ["reference", "native"])
def test_gradients(backend: str) -> None:
    def function(a, s, b):
        factor = linalg.cholesky(s)
        results = (
            *(linalg.solve(a, b), linalg.inv(a), linalg.det(a), linalg.slogdet(a)[1]),
            *(linalg.solve_triangular(factor, b, upper=False), b.cholesky_solve(factor)),
            *(factor.cholesky_inverse(), factor.diagonal(0, -2, -1).log()),
        )
        return torch.autograd.grad(sum(x.sin().sum() for x in results), (a, s, b))

    dtype = torch.float64
    inputs = square(2, n=5, dtype=dtype), positive(n=5, dtype=dtype), torch.randn(5, 3, dtype=dtype)
    check(function, [x.requires_grad_() for x in inputs], compare=close, backend=backend)


@pytest.mark.parametrize("place", [(0, 0, 1), (2, 2, 0), (-1, 1, 2), (1, 0, -1), (-3, -1, 0)])
def test_gradient_of_a_diagonal(place: tuple[int, int, int]) -> None:
    def function(x):
        return torch.autograd.grad(x.diagonal(*place).square().sum(), x)

    check(function, [torch.randn(4, 6, 5, requires_grad=True)])


def spoiled(value: float, row: int, column: int, n: int = 4) -> torch.Tensor:
    a = torch.eye(n).repeat(3, 1, 1)
    a[1, row, column] = value
    return a


BAD = [spoiled(0, 2, 2), spoiled(NAN, 3, 1), spoiled(INF, 1, 1), torch.ones(3, 4, 4)]


@pytest.mark.parametrize("backend", ["reference", "native"])
@pytest.mark.parametrize("function", [linalg.cholesky_ex, linalg.inv_ex, linalg.slogdet])
def test_irregular_matrices_give_eagers_results(function: Callable, backend: str) -> None:
    good = [2 * torch.eye(4).repeat(3, 1, 1)]
    large = [[spoiled(value, 19, column, n=21)] for value in (0.5, NAN, 0) for column in (19, 2)]
    for calls in [good, *([a] for a in BAD), good], [[BAD[0]], good], large:
        check(lambda a: function(a * 2), *calls, compare=close, host_ops=None, backend=backend)


@pytest.mark.parametrize("function", [linalg.cholesky, linalg.inv, lambda a: linalg.solve(a, a)])
def test_errors_come_at_eagers_place(function: Callable) -> None:
    def step(a, count):
        count += 1
        result = function(a)
        count += torch.rand(())
        return result

    calls = [(a, torch.zeros(())) for a in (spoiled(4, 0, 0), BAD[0], BAD[3], spoiled(1, 0, 0))]
    check(step, *calls, compare=same_bits, errors=2, host_ops=None)


def test_singular_factors_and_bad_pivots_raise() -> None:
    check(lambda a: a.cholesky_inverse(), [spoiled(2, 0, 0)], [BAD[0]], errors=1, compare=close)
    pivots = [torch.tensor([2, last], dtype=torch.int32) for last in (2, 3, 0)]
    check(lambda a, p: linalg.lu_solve(a, p, a), *((torch.eye(2), p) for p in pivots), errors=2)


def test_jitter_is_added_until_a_matrix_is_positive() -> None:
    def function(a):
        factor, info = linalg.cholesky_ex(a)
        while info.any():
            a = a + torch.eye(4)
            factor, info = linalg.cholesky_ex(a)
        return factor

    calls = [[spoiled(value, 1, 1)] for value in (4, -1, 0, 9)]
    check(function, *calls, compare=close, host_ops=["linalg_cholesky_ex"])


def test_a_loop_of_factorizations_rolls() -> None:
    def kalman(observations, spread):
        mean, noise = torch.zeros(3), torch.eye(3)
        for k in range(len(observations)):
            gain = linalg.solve(spread + noise, spread).T
            mean = mean + gain @ (observations[k] - mean)
            spread = spread - gain @ spread + 0.1 * noise
        return mean, linalg.cholesky(spread)

    calls = [(torch.randn(3000, 3), positive(n=3)) for _ in range(3)]
    assert check(kalman, *calls, compare=close, backend="native").recordings <= 3


def test_sizes_may_vary() -> None:
    def function(a, b):
        return b.cholesky_solve(linalg.cholesky(a)), linalg.solve(a, b), a.det()

    sizes = [(2, 5, 3), (3, 9, 4), (5, 20, 7), (4, 33, 2), (2, 1, 1)]
    calls = [(positive(k, n=n), torch.randn(k, n, m)) for k, n, m in sizes]
    assert check(function, *calls, compare=close, backend="native").recordings < len(calls)
    check(function, (positive(0, n=3), torch.randn(0, 3, 2)), host_ops=None)


ACCURATE: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "cholesky": linalg.cholesky,
    "triangular": lambda a: linalg.solve_triangular(a, a.flip(-1), upper=True),
    "inverse": lambda a: linalg.inv(a.flip(-1)),
}


@pytest.mark.parametrize("name", ACCURATE)
@pytest.mark.parametrize(("batch", "n"), [(100, 24), (1, 190)])
def test_error_is_within_twice_eagers_on_any_threads(name: str, batch: int, n: int) -> None:
    function, x = ACCURATE[name], torch.randn(batch, n, 2 * n)
    a = x @ x.mT
    compiled, exact = rushlight.compile(function, fullgraph=True), function(a.double())
    ours = compiled(a)
    assert (ours - exact).norm() <= 2 * (function(a) - exact).norm()
    threads = torch.get_num_threads()
    try:
        torch.set_num_threads(3)
        same_bits(compiled(a), ours)
    finally:
        torch.set_num_threads(threads)
    assert not rushlight.stats(compiled).host_ops


def test_large_matrices_are_left_to_pytorch() -> None:
    check(linalg.cholesky, [positive(n=385)], host_ops=["linalg_cholesky_ex"])
    check(linalg.inv, [square(n=193)], host_ops=["linalg_inv_ex"])
