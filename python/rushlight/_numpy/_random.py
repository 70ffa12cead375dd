"""The methods of `Generator` and `RandomState`. src/kernels/numpy_draw.h lists their samplers."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from rushlight import _core
from rushlight._numpy._calls import GENERATORS, Expected, Stream, lowers, named
from rushlight._numpy._checks import check, need, operator_for, vouch_for
from rushlight._numpy._conversions import (
    as_flag,
    as_size,
    as_sizes,
    as_tensor,
    need_to_fit,
    number_as,
)
from rushlight._numpy._reductions import running_sums
from rushlight._numpy._values import Array, is_number, shape_of
from rushlight._trace._symbols import is_symbol

Tensor = torch.Tensor
Generator, RandomState = GENERATORS
_LARGEST_RATE = 1e18

_sample = operator_for("numpy.draw", _core.Stream.draw, "generator", "sampler", "count", "a", "b")


def _methods(names: str, *owners: type, **traits: bool) -> Callable[[Any], Any]:
    return lowers(*named(names, *owners or GENERATORS), **traits)


def _draw(stream: Stream, sampler: str, size: Any, a: Any = 0, b: Any = 0) -> Tensor:
    sizes = [] if size is None else as_sizes(size)
    for count in sizes:
        need(count >= 0)
    return _sample(stream.state, sampler, math.prod(sizes), a, b).view(sizes)  # type: ignore[no-any-return]


def _standard(names: str, sampler: str, legacy: str) -> None:
    @_methods(names)
    def lower(expected: Expected, stream: Stream, size: Any = None, dtype: Any = None) -> Tensor:
        narrow = "_f32" * (dtype is not None and np.dtype(dtype) == np.float32)
        return _draw(stream, legacy if stream.is_legacy else sampler + narrow, size)


_standard("random random_sample", "uniform", "uniform")
_standard("standard_normal", "normal", "polar_normal")
_standard("standard_exponential", "exponential", "log_exponential")
_methods("rand")(lambda _, stream, *sizes: _draw(stream, "uniform", sizes))
_methods("randn")(lambda _, stream, *sizes: _draw(stream, "polar_normal", sizes))


def _scaled(stream: Stream, sampler: str, size: Any, shift: Any, scale: Tensor) -> Tensor:
    """NumPy checks the scale, but reports no error of the arithmetic."""
    start = None if shift is None else as_tensor(shift, torch.float64)
    if size is None:
        size = shape_of(scale if start is None else torch.broadcast_tensors(start, scale)[0])
    values = scale * _draw(stream, sampler, size)
    return values if start is None else start + values


def _scale(value: Any) -> Tensor:
    if is_number(value):
        number = number_as(value, torch.float64)
        need(number > 0 if is_symbol(number) else True)
        return as_tensor(number)
    check(~(tensor := as_tensor(value, torch.float64)).signbit())
    return tensor


@_methods("uniform")
def _uniform(
    _: Expected, stream: Stream, low: Any = 0.0, high: Any = 1.0, size: Any = None
) -> Tensor:
    if is_number(low) and is_number(high):
        width = number_as(high, torch.float64) - number_as(low, torch.float64)
        need((abs(width) < math.inf) & (stream.is_legacy | (width >= 0)))
        return _scaled(stream, "uniform", size, low, as_tensor(width))
    widths = as_tensor(high, torch.float64) - as_tensor(low, torch.float64)
    check((widths.abs() < math.inf) & ((widths >= 0) | stream.is_legacy))
    return _scaled(stream, "uniform", size, low, widths)


@_methods("normal")
def _normal(
    _: Expected, stream: Stream, loc: Any = 0.0, scale: Any = 1.0, size: Any = None
) -> Tensor:
    return _scaled(
        stream, "polar_normal" if stream.is_legacy else "normal", size, loc, _scale(scale)
    )


@_methods("exponential")
def _exponential(_: Expected, stream: Stream, scale: Any = 1.0, size: Any = None) -> Tensor:
    sampler = "log_exponential" if stream.is_legacy else "exponential"
    return _scaled(stream, sampler, size, None, _scale(scale))


def _by_numbers(
    sampler: str,
    defaults: dict[str, Any],
    _: Expected,
    stream: Stream,
    /,
    *args: Any,
    **kwargs: Any,
) -> Tensor:
    """All but a location must be positive."""
    given = defaults | dict(zip((*defaults, "size"), args, strict=False)) | kwargs
    need(all(is_number(given[name]) for name in defaults), "with arrays as parameters")
    numbers = [number_as(given[name], torch.float64) for name in defaults]
    for name, number in zip(defaults, numbers, strict=True):
        need(
            name in ("loc", "mean")
            or not is_symbol(number)
            or (number > 0) & (number < _LARGEST_RATE)
        )
    return _draw(stream, sampler, given.get("size"), *numbers)


_PLACED = {"loc": 0.0, "scale": 1.0}
_SAMPLERS: list[tuple[str, dict[str, Any], tuple[type, ...]]] = [
    *((name, _PLACED, GENERATORS) for name in ("laplace", "gumbel", "logistic")),
    ("poisson", {"lam": 1.0}, GENERATORS),
    ("standard_cauchy", {}, (Generator,)),
    ("standard_gamma", {"shape": None}, (Generator,)),
    ("chisquare", {"df": None}, (Generator,)),
    ("standard_t", {"df": None}, (Generator,)),
    ("gamma", {"shape": None, "scale": 1.0}, (Generator,)),
    ("beta", {"a": None, "b": None}, (Generator,)),
    ("lognormal", {"mean": 0.0, "sigma": 1.0}, (Generator,)),
]
for _name, _defaults, _owners in _SAMPLERS:
    _methods(_name, *_owners)(functools.partial(_by_numbers, _name, _defaults))


@_methods("binomial", Generator)
def _binomial(_: Expected, stream: Stream, n: Any, p: Any, size: Any = None) -> Tensor:
    need(is_number(p), "with arrays as parameters")
    trials, chance = as_size(n), number_as(p, torch.float64)
    need((trials >= 0) & (chance >= 0) & (chance <= 1))
    return _draw(stream, "binomial", size, trials, chance)


@_methods("integers randint")
def _integers(
    expected: Expected,
    stream: Stream,
    low: Any,
    high: Any = None,
    size: Any = None,
    dtype: Any = None,
    endpoint: Any = False,
) -> Tensor:
    first, last = (0, as_size(low)) if high is None else (as_size(low), as_size(high))
    last, wanted = last - (not as_flag(endpoint)), expected.dtype or torch.int64
    need(wanted in (torch.int64, torch.int32), "in a narrow dtype")  # which takes parts of words
    need(need_to_fit(first, wanted) <= need_to_fit(last, wanted))
    return _draw(stream, "integers", size, first, last).to(wanted)


@_methods("permutation")
def _permutation(_: Expected, stream: Stream, x: Any) -> Tensor:
    if is_number(x):
        return _draw(stream, "permutation", as_size(x))
    tensor = as_tensor(x)
    return tensor.index_select(0, _draw(stream, "permutation", shape_of(tensor)[0]))


@_methods("shuffle", writes=True)
def _shuffle(expected: Expected, stream: Stream, x: Any) -> None:
    need(type(x) is Array, "on a list")
    as_tensor(x).copy_(_permutation(expected, stream, x))


def _weighted(stream: Stream, count: Any, size: Any, p: Any) -> Tensor:
    given = as_tensor(p)
    chances = as_tensor(p, torch.float64)
    need(shape_of(chances)[0] == count)
    sums = running_sums(chances, 0)
    # NumPy adds otherwise for this test, so the very limit is left to it.
    limit = (
        0.99 * torch.finfo(given.dtype if given.is_floating_point() else torch.float64).eps ** 0.5
    )
    check((chances >= 0) & ((sums.select(0, -1) - 1).abs() <= limit))
    units = _draw(stream, "uniform", size)
    steps = vouch_for(sums / sums.select(0, -1))
    return torch.searchsorted(steps, units.reshape(-1), right=True).view(units.shape)


@_methods("choice")
def _choice(
    _: Expected, stream: Stream, a: Any, size: Any = None, replace: Any = True, p: Any = None
) -> Tensor:
    items = None if is_number(a) else as_tensor(a)
    count = as_size(a) if items is None else shape_of(items)[0]
    need(count > 0)
    if as_flag(replace):
        is_even = p is None
        places = (
            _draw(stream, "integers", size, 0, count - 1)
            if is_even
            else _weighted(stream, count, size, p)
        )
    else:
        need(stream.is_legacy and p is None, "without replacement")
        sizes = [] if size is None else as_sizes(size)
        need((math.prod(sizes) >= 0) & (math.prod(sizes) <= count))
        places = _draw(stream, "permutation", count).narrow(0, 0, math.prod(sizes)).view(sizes)
    return places if items is None else torch.ops.aten.index.Tensor(items, [places])
