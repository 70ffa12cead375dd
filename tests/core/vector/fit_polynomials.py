"""Prints the coefficients in src/kernels/vector. Needs mpmath and NumPy."""

from collections.abc import Callable
from typing import Any

import mpmath as mp
import numpy as np

mp.mp.prec = 160
Real = Any
Function = Callable[[Real], Real]
POINTS = 120
REWEIGHTINGS = 25
PIECE_POWERS = range(1, 7)


def rounded(value: Real, bits: int) -> Real:
    with mp.workprec(bits):
        return +value


def ulp(value: Real) -> Real:
    return mp.ldexp(1, mp.frexp(value)[1] - 24)


def minimax(rows: list[list[Real]], wanted: list[Real]) -> list[Real]:
    """Lawson's iteration: least squares, weighted ever more towards the worst points."""
    matrix = np.array(rows, dtype=float)
    scales = np.abs(matrix).max(axis=0)
    matrix /= scales
    # Solving for a correction to a precise first answer keeps float64 sufficient.
    exact = mp.matrix(rows)
    first = mp.lu_solve(exact.T * exact, exact.T * mp.matrix(wanted))
    residual = np.array(list(mp.matrix(wanted) - exact * first), dtype=float)
    weights = np.ones(len(rows))
    for _ in range(REWEIGHTINGS):
        root = np.sqrt(weights)
        step = np.linalg.lstsq(matrix * root[:, None], residual * root, rcond=None)[0]
        weights *= np.abs(matrix @ step - residual) + 1e-300
        weights /= weights.sum()
    return [a + b for a, b in zip(first, step / scales, strict=True)]


def fit(
    target: Function,
    unit: Function,
    powers: range,
    low: Real,
    high: Real,
    bits: int = 24,
) -> list[Real]:
    """Minimises the error in `unit`s. Later coefficients make up for rounding earlier ones."""
    angles = [mp.pi * (i + 0.5) / POINTS for i in range(POINTS)]
    points = [(low + high) / 2 + (high - low) / 2 * mp.cos(angle) for angle in angles]
    wanted = [target(x) / unit(x) for x in points]
    rows = [[x**power / unit(x) for power in powers] for x in points]
    coefficients = []
    for _ in powers:
        coefficients.append(rounded(minimax(rows, wanted)[0], bits))
        wanted = [w - coefficients[-1] * row[0] for w, row in zip(wanted, rows, strict=True)]
        rows = [row[1:] for row in rows]
    print(f"/* error {float(max(map(abs, wanted))):.2g} */")
    return coefficients


def literal(value: Real, bits: int = 24) -> str:
    return repr(float(value)) if bits == 53 else f"{np.float32(float(value))!s}f"


def show(name: str, coefficients: list[Real], bits: int = 24) -> None:
    print(f"{name}: {', '.join(literal(c, bits) for c in coefficients)}")


def fit_piece(function: Function, low: Real, high: Real, base: Function) -> list[Real]:
    """The centre, then the coefficients. The centre is one where the value is nearly an f32."""
    if low == 0:
        rest = fit(lambda x: function(x) - base(x), function, PIECE_POWERS, low, high)
        return [0, 0, *rest]
    near = [rounded((low + high) / 2 + (high - low) * i / 2000, 24) for i in range(-200, 200)]
    centre = min(near, key=lambda x: abs(function(x) - rounded(function(x), 24)))
    value = rounded(function(centre), 24)
    rest = fit(
        lambda d: function(centre + d) - value,
        lambda d: ulp(function(centre + d)),
        PIECE_POWERS,
        low - centre,
        high - centre,
    )
    return [centre, value, *rest]


def show_pieces(function: Function, edges: list[Real], base: Function) -> None:
    pieces = [fit_piece(function, edges[i], edges[i + 1], base) for i in range(8)]
    for row in zip(*pieces, strict=True):
        print(f"    RUSH_TABLE({', '.join(map(literal, row))}),")


def main() -> None:
    reach = mp.mpf("0.3467")
    show("exp", fit(lambda r: mp.expm1(r) - r, mp.exp, range(2, 7), -reach, reach))
    show("expm1", fit(lambda r: mp.expm1(r) - r, mp.expm1, range(2, 7), -reach, reach))
    show("exp2", fit(lambda r: 2**r - 1, lambda r: 2**r, range(1, 7), -0.5, 0.5))
    show("log1p", fit(lambda f: mp.log1p(f) - f, mp.log1p, range(2, 11), -0.25, 0.5))
    show("sin", fit(lambda r: mp.sin(r) - r, mp.sin, range(3, 9, 2), 0, 0.83))
    show("cos", fit(lambda r: mp.cos(r) - 1, mp.cos, range(2, 10, 2), 0, 0.83))
    show("atan", fit(lambda t: mp.atan(t) - t, mp.atan, range(3, 15, 2), 0, 0.5625))
    show("asin", fit(lambda s: mp.asin(s) - s, mp.asin, range(3, 15, 2), 0, 0.5, 53), 53)

    def log_ratio(s: Real) -> Real:
        return 2 * mp.atanh(s)

    ratio = fit(lambda s: log_ratio(s) / mp.ln2, log_ratio, range(1, 11, 2), 0, 0.2, 53)
    show("log2 for pow", ratio, 53)
    for name, rest, unit, powers, low, high in (
        ("exp", lambda r: mp.expm1(r) - r, mp.exp, range(2, 12), -reach, reach),
        ("expm1", lambda r: mp.expm1(r) - r, mp.expm1, range(2, 13), -reach, reach),
        ("log", lambda s: log_ratio(s) - 2 * s, log_ratio, range(3, 19, 2), 0, 0.2),
        ("sin", lambda r: mp.sin(r) - r, mp.sin, range(3, 15, 2), 0, 0.786),
        ("cos", lambda r: mp.cos(r) - 1, mp.cos, range(2, 16, 2), 0, 0.786),
        ("atan", lambda t: mp.atan(t) - t, mp.atan, range(3, 31, 2), 0, 0.5625),
    ):
        show(f"{name} f64", fit(rest, unit, powers, low, high, 53), 53)

    starts = [(start - 2) / mp.mpf(3.125) for start in (3, 4, 6, 8, 12, 16, 24)]
    show_pieces(mp.tanh, [0, *starts, 9.25], lambda x: 0)
    starts = [(i / 8 - 0.046875) / mp.mpf(0.234375) for i in range(1, 8)]
    show_pieces(mp.erf, [0, *starts, 4], lambda x: x)


if __name__ == "__main__":
    main()
