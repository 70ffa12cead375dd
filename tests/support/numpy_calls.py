"""A table of NumPy's calls. Each is recorded with plain values and then given hostile ones."""

import random
import warnings

import numpy as np

import rushlight
from helpers import Snapshot, assert_same_rows, attempt

DTYPES = "float64 float32 int64 int32 int16 int8 uint8 bool".split()
# Of a matrix of 4 rows and 4 columns, in memory of 8 and 8.
LAYOUTS = {
    "dense": lambda whole: whole[:4, :4].copy(),
    "transposed": lambda whole: whole[:4, :4].copy().T,
    "strided": lambda whole: whole[1::2, :8:2],
}

_UNARY = """negative positive absolute fabs sign square sqrt reciprocal floor ceil trunc rint isnan
isinf isfinite signbit logical_not invert""".split()
_BINARY = """add subtract multiply divide floor_divide remainder fmod maximum minimum fmax fmin
copysign equal not_equal less less_equal greater greater_equal logical_and logical_or logical_xor
bitwise_and bitwise_or bitwise_xor left_shift right_shift""".split()
_OPERATORS = "+ - * / // % & | ^ << >> == != < <= > >=".split()
_REDUCTIONS = "sum mean average var std max min any all argmax argmin cumsum".split()
_ELEMENTARY = """exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan sinh cosh tanh
arcsinh arccosh arctanh deg2rad rad2deg""".split()

# `a` and `b` are matrices, `s` and `t` scalars, `i` an array of indices and `n` a Python integer.
EXACT = [
    *(f"np.{name}({x})" for name in _UNARY for x in "as"),
    *(f"np.{name}({x})" for name in _BINARY for x in ("a, b", "s, t")),
    *(
        x.format(op)
        for op in _OPERATORS
        for x in ("a {} t", "s {} t", "s {} n", "3 {} a", "a {} 2.5")
    ),
    *(f"a {op}= b" for op in _OPERATORS[:11]),
    *(f"np.{name}(a{axis})" for name in _REDUCTIONS for axis in ("", ", 0", ", axis=-1")),
    *(f"a.astype(np.{name})" for name in DTYPES),
    *(f"np.{name}(s)" for name in DTYPES),
    *"""-s; abs(s); ~s; a ** 2; s ** 2; a ** 0.5; a ** -1; a.sum(1, keepdims=True)
    a.sum(dtype=np.float64)
    a.sum(dtype=np.float32); a.std(0, ddof=1); np.count_nonzero(a); np.trace(a)
    np.outer(a[0], b[1])
    np.clip(a, 1, 3); np.clip(a, b, None); np.clip(s, -1.5, 2.5); a.clip(t, 4); np.clip(s, t, 3)
    np.where(a > b, a, b); np.where(a, 1.5, b); np.where(a > 2); np.round(a); np.round(a, 2)
    np.isclose(a, b); np.allclose(a, a); np.nan_to_num(a); np.array_equal(a, b); np.diff(a)
    np.add(a, b, out=a); np.multiply(a, 2, out=b); np.add(a, b, a); np.add(a, b, dtype=np.float64)
    a[1]; a[n]; a[n, -1]; a[1:3]; a[:, n]; a[..., None]; a[::2, 1:]; a[n:]; a[::-1]; a[i]; a[i, i]
    a[:, i]; a[i, n]; a[a > b]; a[b[0] > 2]; a[[0, 2]]; a[i[:, None], i]; a[()]; a[7]; a[1.5]
    a[1] = b[2]; a[n, 0] = t; a[:, n] = 2; a[1:] = a[:-1]; a[i] = b[:3]; a[a > b] = t; a[...] = b
    a[i, i] += b[0, 0]; a[0] = [1, 0, t, n]; a[0, 0] = 300; a[0, 0] = 2.5; a.fill(t)
    np.copyto(a, b)
    np.take(a, i); np.take(a, i, 1); np.take_along_axis(a, i[None], 1); np.nonzero(a)
    np.flatnonzero(a)
    a.T; a.reshape(2, 8); a.reshape(-1); a.ravel(); a.flatten(); a.copy(); a.transpose(1, 0)
    a.swapaxes(0, 1); np.moveaxis(a, 0, 1); a[:1].squeeze(); np.expand_dims(a, 1); np.atleast_1d(s)
    np.atleast_2d(a[0]); np.split(a, 2); np.split(a, [1, 3], axis=1); np.roll(a, 1)
    np.roll(a, n, 0)
    np.stack([a, b]); np.stack([a, b], -1); np.stack(a); np.concatenate([a, b], 1); np.append(a, t)
    np.concatenate([a[0], [s, t]]); np.vstack([a, b[0]]); np.hstack([a, b])
    np.column_stack([a[0], b[1]])
    np.tile(a, 2); np.repeat(a, 2); a.repeat(n, 1); np.diag(a[0]); np.diag(a); np.tril(a)
    np.triu(a, 1)
    np.array(a); np.asarray(a); np.asarray(a, np.float32); np.ascontiguousarray(a); np.array(s)
    np.array([s, t]); np.array([s, 1.5, n]); np.array([a, b]); np.array([s, t], np.float32)
    a + [1, 2, 3, 4]
    np.zeros_like(a); np.ones_like(a, np.int32); np.full_like(a, t); np.zeros(n)
    np.ones((2, n), a.dtype)
    np.full(3, s); np.arange(n); np.arange(1, n + 4, 2); np.eye(n + 1); np.linspace(0, 1, 4) * a
    a.tolist(); s.item(); a[0, 0].item(); float(s); int(s); bool(s); len(a); a.shape; a.dtype
    a.size
    s.dtype; [*a]; [*a[0]]; max(s, t); sum(a); abs(a); isinstance(s, float); type(s)
    copy.deepcopy(a)
    np.sort(a); np.sort(a, None); np.argsort(a, kind="stable"); np.searchsorted(np.sort(a[0]), b)
    np.average(a, 0, b[0]); np.max(a, 0, None, True); np.diff(a, 2)
    np.median(a); a.view(np.uint8); str(s); a.real; np.flip(a); round(s); divmod(s, t); s in a
    """.replace("\n", ";")
    .strip(" ;")
    .split(";"),
]
EXACT = [source.strip() for source in EXACT]
ROUNDED = [
    *(f"np.{name}({x})" for name in _ELEMENTARY for x in "as"),
    *(
        f"np.{name}({x})"
        for name in "power arctan2 hypot logaddexp".split()
        for x in ("a, b", "s, t")
    ),
    *"""a @ b; a @ b[0]; a[0] @ b[1]; np.dot(a, b); a.prod(0); np.linalg.norm(a)
    np.linalg.norm(a, axis=1)
    np.linalg.norm(a[0], 1); np.linalg.inv(a + 64 * np.eye(4)); np.linalg.det(a + 64 * np.eye(4))
    np.linalg.solve(a + 64 * np.eye(4), b[0]); np.linalg.cholesky(a + 64 * np.eye(4))
    """.replace("\n", ";")
    .strip(" ;")
    .split(";"),
]
ROUNDED = [source.strip() for source in ROUNDED]


# Which of two zeros these choose differs between NumPy's own loops.
_CHOOSE_ANY_ZERO = ("max", "min", "clip", "sort")


def _hostile(dtype, source):
    if dtype.kind == "f":
        limits, has_both = np.finfo(dtype), not any(name in source for name in _CHOOSE_ANY_ZERO)
        return [
            0.0,
            -0.0 if has_both else 0.0,
            np.nan,
            np.inf,
            -np.inf,
            limits.max,
            limits.tiny,
            -2.5,
            0.5,
            1e10,
        ]
    limits = np.iinfo(np.int8 if dtype.kind == "b" else dtype)
    return [0, 1, limits.min, limits.max, max(-1, limits.min), 70]


def _matrix(source, rng, dtype, layout, kind):
    """Positive values, then those of either sign, then some that are hostile."""
    dtype = np.dtype(dtype)
    values = rng.uniform(1, 6, (8, 8))
    if kind and dtype.kind in "if":
        values *= rng.choice([-1, 1], (8, 8))
    whole = values > 3 if dtype.kind == "b" else values.astype(dtype)
    if kind > 1:
        for place in np.ndindex(8, 8):
            if rng.random() < 0.4:
                whole[place] = (choices := _hostile(dtype, source))[rng.integers(len(choices))]
    return LAYOUTS[layout](whole)


def define(source):
    is_expression = not isinstance(attempt(compile, source, "", "eval"), SyntaxError)
    namespace = {"np": np, "copy": __import__("copy")}
    exec(f"def call(a, b, s, t, i, n):\n    {'return ' * is_expression}{source}", namespace)
    return namespace["call"]


def observe(function, *args):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = attempt(function, *args)
    said = [str(each.message) for each in caught if each.category is not rushlight.FallbackWarning]
    return Snapshot((args, result, said)).rows


def compare(source, dtypes, layouts, kinds=(0, 0, 0, 1, 1, 2, 2, 2), seed=0):
    """Raises if the call differs from NumPy's. Gives the statistics of its compiled form."""
    plain = define(source)
    compiled = rushlight.compile(define(source), fullgraph=True)
    for step, kind in enumerate(kinds):
        rows = []
        for function in (plain, compiled):
            rng = np.random.default_rng([seed, step])
            a, b = (_matrix(source, rng, *form, kind) for form in zip(dtypes, layouts, strict=True))
            indices, n = rng.permutation(4)[:3] - (kind > 0), int(rng.integers(1, 4))
            rows.append(observe(function, a, b, a[3, 3], b[3, 3], indices, n))
        assert_same_rows(
            rows[1], rows[0], source not in ROUNDED, f"{step} of {source} on {dtypes}, {layouts}"
        )
    return rushlight.stats(compiled)


def random_form(source, seed):
    rng = random.Random(f"{source} {seed}")
    first = rng.choice(DTYPES)
    return (first, rng.choice([first, *DTYPES[:3], rng.choice(DTYPES)])), rng.choices(
        [*LAYOUTS], k=2
    )
