"""One call of NumPy's in a recording. It is made for real, and then lowered to tensors and symbols.

The real result says what the dtype and the layout are, so a lowering only has to get the values
right. Whatever a lowering has no parameter or no way for becomes a call into Python.
"""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch

from rushlight import _core
from rushlight._numpy import _checks
from rushlight._numpy._conversions import cast, literal, plain, torch_dtype, varies
from rushlight._numpy._values import (
    TORCH_DTYPES,
    Array,
    Scalar,
    Uncovered,
    array_in,
    is_number,
    item_of,
    leave_if_uncovered,
    owner_of,
    scalar,
    shape_of,
    tensor_of,
)
from rushlight._operators._operator_warnings import Catcher
from rushlight._torch import _private
from rushlight._trace._session import current
from rushlight._trace._symbols import example, pinned
from rushlight._trace._tensors import SymbolicTensor, real

Lowering = TypeVar("Lowering", bound=Callable[..., Any])

# In elements. Beyond that a call into Python costs nothing by comparison, and a recording, which
# computes everything twice, would take much more memory than NumPy.
MOST_ELEMENTS = 1 << 20
_MOST_CONSTANT_ELEMENTS, _MOST_LEAVES = 1 << 12, 256
_SETTINGS = (str, range, types.NoneType, types.EllipsisType)
GENERATORS = np.random.Generator, np.random.RandomState


class Expected(NamedTuple):
    """What the real call has returned."""

    cls: type  # of the result
    dtype: Any = None
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()  # in elements
    parts: tuple[Expected, ...] = ()


class Rule(NamedTuple):
    function: Any
    lower: Callable[..., Any] | None  # None for one that is only a calculator on constants
    views: bool = False  # its result may lie in the memory of its first argument
    takes_out: bool = False
    writes: bool = False  # to its first array, and so is not made for real


RULES: dict[int, Rule] = {}
REPLACEMENTS: dict[int, Callable[..., Any]] = {}  # for those that no rule can describe


def named(names: str, *owners: Any) -> list[Any]:
    """Those that the installed NumPy has, by default as functions and as methods."""
    owners = owners or (np, np.ndarray, np.generic)
    found = (getattr(owner, name, None) for owner in owners for name in names.split())
    return [function for function in found if function is not None]


def lowers(*functions: Any, **traits: bool) -> Callable[[Lowering], Lowering]:
    """The lowering gets what is expected, and then the call's own arguments."""

    def register(lower: Lowering) -> Lowering:
        RULES.update({id(function): Rule(function, lower, **traits) for function in functions})
        return lower

    return register


def calculators(*functions: Any) -> None:
    RULES.update({id(each): Rule(each, None) for each in functions if id(each) not in RULES})


def _leaves(value: Any) -> Iterator[Any]:
    if type(value) is slice:
        value = value.start, value.stop, value.step
    if type(value) in (list, tuple, torch.Size):
        yield from (leaf for item in value for leaf in _leaves(item))
    else:
        yield value


def _vet(leaves: list[Any]) -> None:
    if len(leaves) > _MOST_LEAVES:
        raise Uncovered("on a long list")
    for leaf in leaves:
        cls = type(leaf)
        is_setting = cls in _SETTINGS or cls in GENERATORS or issubclass(cls, (type, np.dtype))
        is_compiled = cls is not Scalar or leaf.__class__ in TORCH_DTYPES
        if not (cls is Array or (is_number(leaf) and is_compiled) or is_setting):
            raise Uncovered(f"on a {leaf.__class__.__name__}")


def _for_real(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """An error is the user's, unless the function goes on after it."""
    session = current()
    try:
        with Catcher() as caught:
            result = session.recording.unrecorded(functools.partial(function, *args, **kwargs))
    except Exception:
        session.refuse_unless_it_raises("it goes on after NumPy has raised")
        raise
    if caught:
        raise Uncovered(f"where NumPy warns: {caught[0][0]}")
    return result


def _expected(result: Any) -> Expected:
    cls = type(result)
    if cls is tuple or cls is list:
        return Expected(cls, parts=tuple(map(_expected, result)))
    if cls is not np.ndarray:
        if not (cls in TORCH_DTYPES or cls in (bool, int, float, types.NoneType)):
            raise Uncovered(f"for a result of type {cls.__name__}")
        return Expected(cls, TORCH_DTYPES.get(cls))
    strides = tuple([stride // result.itemsize for stride in result.strides])
    if min(strides, default=0) < 0 or not result.flags.writeable:
        raise Uncovered("for a result that is reversed or read-only")
    return Expected(cls, torch_dtype(result.dtype), result.shape, strides)


def _has_layout(tensor: torch.Tensor, expected: Expected) -> bool:
    steps = zip(real(tensor).stride(), expected.strides, expected.shape, strict=True)
    return 0 in expected.shape or all(ours == its or size == 1 for ours, its, size in steps)


def _branch_on_short_sizes(tensor: torch.Tensor) -> None:
    """The stride of a dimension with one element or none says nothing about a longer one."""
    if type(tensor) is SymbolicTensor:
        for size in shape_of(tensor):
            if example(size) <= 1:
                pinned(size > 1)


def _storage_of(tensor: torch.Tensor) -> int:
    return _private.address(real(tensor).untyped_storage())


def _owning(tensor: torch.Tensor, expected: Expected, taken: set[int]) -> torch.Tensor:
    """In memory that is all its own, and laid out as NumPy's."""
    fills = real(tensor).untyped_storage().nbytes() == real(tensor).nbytes
    if fills and _has_layout(tensor, expected) and _storage_of(tensor) not in taken:
        return tensor
    order = sorted(range(tensor.ndim), key=lambda d: -expected.strides[d])
    copy = tensor.permute(order).clone(memory_format=torch.contiguous_format)
    if order != sorted(order):
        copy = copy.permute([*map(order.index, range(tensor.ndim))]).clone()
    if not _has_layout(copy, expected):
        raise Uncovered("for a result that has gaps")
    return copy


def _presented(result: Any, expected: Expected, source: Array | None, taken: set[int]) -> Any:
    """`source` is an array that the result may be a view of. Those `taken` are of the others."""
    if expected.cls is tuple or expected.cls is list:
        pairs = zip(result, expected.parts, strict=True)
        return expected.cls([_presented(part, form, source, taken) for part, form in pairs])
    if result is None or type(result) is Array:
        return result
    is_tensor = isinstance(result, torch.Tensor)
    if is_tensor and (expected.dtype or result.dtype, expected.shape) != (
        result.dtype,
        real(result).shape,
    ):
        raise Uncovered("for a result of another dtype or shape than its lowering's")
    if expected.cls is not np.ndarray:
        number = item_of(result) if is_tensor else result
        if type(example(number)) is not type(
            expected.cls(0).item() if expected.dtype else expected.cls()
        ):
            raise Uncovered("for a result of another type than its lowering's")
        return scalar(expected.cls, number) if expected.dtype else number
    _branch_on_short_sizes(result)
    if source is not None and _storage_of(result) == _storage_of(source._tensor):
        if not _has_layout(result, expected):
            raise Uncovered("for a view with other strides than its lowering's")
        return Array(result.detach() if result is source._tensor else result, owner_of(source))
    return Array(_owning(result, expected, taken))


def _constant(result: Any) -> Any:
    if type(result) is tuple:
        return tuple(map(_constant, result))
    return Array(literal(result)) if type(result) is np.ndarray else result


def _is_small(result: Any) -> bool:
    parts = result if type(result) is tuple else (result,)
    return all(
        type(x) is not list and getattr(x, "size", 0) <= _MOST_CONSTANT_ELEMENTS
        for x in parts
        if not isinstance(x, type)
    )


def _lowered(rule: Rule, expected: Expected, args: Any, kwargs: dict[str, Any]) -> Any:
    assert rule.lower
    try:
        return rule.lower(expected, *args, **kwargs)
    except (ArithmeticError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise Uncovered(f"in a way that has no lowering ({error})") from None


def _draw(rule: Rule, args: Any, kwargs: dict[str, Any], given: Any, named: Any) -> Any:
    """It has to take the words that NumPy has just taken, and to make the same of them."""
    stream = current().recording.probe(args[0], _core.stream_of)
    if stream is None:
        raise Uncovered("with a bit generator that is not NumPy's own")
    if rule.writes:
        given[1] = given[1].copy()
    before, result = stream.get_state(), _for_real(rule.function, given, named)
    after, expected = stream.get_state(), _expected(result)
    stream.set_state(before)
    taken = {_storage_of(x._tensor) for x in (*args, *kwargs.values()) if type(x) is Array}
    kind = Stream(stream, type(args[0]) is np.random.RandomState)
    ours = _presented(_lowered(rule, expected, (kind, *args[1:]), kwargs), expected, None, taken)
    pair = (args[1], given[1]) if rule.writes else (ours, result)
    if stream.get_state() != after or not np.array_equal(plain(pair[0]), pair[1], equal_nan=True):
        raise Uncovered("where it draws otherwise than its lowering")
    return ours


class Stream(NamedTuple):
    state: _core.Stream
    is_legacy: bool  # it is a RandomState


def _call(rule: Rule, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    session = current()
    args = tuple([array_in(x) if _is_plain_tensor(x, rule) else x for x in args])
    session.recording.expose([x for x in (*args, *kwargs.values()) if type(x) not in GENERATORS])
    leaves = [*_leaves((args, *kwargs.values()))]
    _vet(leaves)
    draws = bool(args) and type(args[0]) in GENERATORS
    if not (draws or varies(leaves) or rule.writes):
        result = _for_real(rule.function, args, kwargs)
        if _is_small(result) and (session.compiles_numpy or not _has_array(result)):
            _checks.guard_error_state()
            return _constant(result)
    if not rule.lower or not session.compiles_numpy or session.recording.follows_miss:
        raise Uncovered(
            "on values that vary"
            if not rule.lower
            else "in a function whose NumPy is left to Python"
        )
    session.numpy_errors = _checks.reported_errors()
    if rule.writes and not draws:
        return _lowered(rule, Expected(types.NoneType), args, kwargs)
    arrays = [leaf for leaf in leaves if type(leaf) is Array]
    for array in arrays:
        _branch_on_short_sizes(tensor_of(array))
    if not rule.views and any(real(tensor_of(x)).numel() > MOST_ELEMENTS for x in arrays):
        raise Uncovered("on a large array")
    given, named = [*map(plain, args)], {name: plain(x) for name, x in kwargs.items()}
    if draws:
        return _draw(rule, args, kwargs, given, named)
    out = kwargs.get("out") if rule.takes_out else None
    if rule.takes_out:
        kwargs = {name: value for name, value in kwargs.items() if name != "out"}
    if out is not None and type(out) is not Array:
        raise Uncovered("with several outputs")
    if out is not None:
        named["out"] = np.empty_like(named["out"])
    elif "out" in kwargs or any(type(x) is Array for x in args[_first_output(rule.function) :]):
        raise Uncovered("with an output that it cannot be given")
    result = _for_real(rule.function, given, named)
    if given and result is given[0] and type(args[0]) is Array:
        return args[0]
    expected = _expected(result)
    is_view = rule.views and type(args[0]) is Array
    shares = is_view and type(result) is np.ndarray and np.may_share_memory(result, given[0])
    if type(result) is np.ndarray and not shares and result.size > MOST_ELEMENTS:
        raise Uncovered("for a large result")
    del result, given, named
    lowered = _lowered(rule, expected, args, kwargs)
    if out is not None:
        target = tensor_of(out)
        lowered = lowered if isinstance(lowered, torch.Tensor) else tensor_of(lowered)
        target.copy_(cast(lowered, target.dtype).clone())
        return out
    taken = {_storage_of(array._tensor) for array in arrays}
    ours = _presented(lowered, expected, args[0] if is_view else None, taken)
    if type(ours) is Array and 0 not in expected.shape and shares != (ours._base is not None):
        raise Uncovered("for a view where its lowering has a copy, or the reverse")
    return ours


def _has_array(result: Any) -> bool:
    return np.ndarray in map(type, result if type(result) is tuple else (result,))


def _first_output(function: Any) -> int:
    """The real call must not write to an output that is given by position."""
    return getattr(function, "nin", None) or _OUTPUT_PLACES.get(
        getattr(function, "__name__", ""), 99
    )


_OUTPUT_PLACES = {
    **dict.fromkeys("clip".split(), 3),
    **dict.fromkeys("dot outer take stack concatenate concat round around".split(), 2),
    **dict.fromkeys(
        "sum prod mean var std max min amax amin any all argmax argmin cumsum".split(), 1
    ),
}


def _is_plain_tensor(value: Any, rule: Rule) -> bool:
    is_converted = rule.function in (np.array, np.asarray) and isinstance(value, torch.Tensor)
    return is_converted and not value.requires_grad


def name_of(function: Any) -> str:
    return f"NumPy's {getattr(function, '__qualname__', None) or function.__name__}"


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return leave_if_uncovered(name_of(function), _call, RULES[id(function)], args, kwargs)


def _call_pinned(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    current().recording.pin_identity(function)
    return call(function, *args, **kwargs)


def _copy_deeply(value: Any, _memo: Any, /) -> Any:
    return call(value.__class__.__copy__, value)


REPLACEMENTS[id(np.ndarray.__deepcopy__)] = REPLACEMENTS[id(np.generic.__deepcopy__)] = _copy_deeply
if _checks.MAKE_ERROR_STATE:
    REPLACEMENTS[id(_checks.MAKE_ERROR_STATE)] = _checks.make_error_state


def replacement_for(function: Any) -> Callable[..., Any] | None:
    if id(function) in REPLACEMENTS:
        return REPLACEMENTS[id(function)]
    is_ours = id(function) in RULES and getattr(function, "__module__", None) not in (
        "_operator",
        "builtins",
    )
    return functools.partial(_call_pinned, function) if is_ours else None
