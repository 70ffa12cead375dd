"""What a recording calls instead of functions that would lose a symbol or hide state."""

from __future__ import annotations

import _abc  # type: ignore[import-not-found]
import functools
import inspect
import itertools
import math
import operator
import pickle
import random
import sys
import types
import weakref
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import torch
from torch.utils.hooks import RemovableHandle

from rushlight._calls._lookups import LONGEST_TABLE, are_like_numbers, select
from rushlight._operators._literals import plain_index
from rushlight._torch import _private
from rushlight._torch._user_modes import Setting
from rushlight._trace import _followed
from rushlight._trace._opaque_values import Disguised, NumpyValue
from rushlight._trace._session import ModeGuard, current, thread
from rushlight._trace._symbols import calculate, example, is_symbol, negation, pinned
from rushlight._trace._tensors import SymbolicTensor
from rushlight._trace._wrapped import call_once, call_undoable

Function = Callable[..., Any]
_MISSING = object()
_MOST_PICKLED = 32
_SEED_ALL = inspect.unwrap(torch.manual_seed)


def _number(value: Any) -> Any:
    if issubclass(type(value), NumpyValue):
        return value._as_number()
    single = isinstance(value, torch.Tensor) and not value.is_complex() and value.numel() == 1
    return value.item() if single else value


def to_int(value: Any = 0, /, *args: Any, **kwargs: Any) -> Any:
    value = _number(value)
    return math.trunc(value) if is_symbol(value) else int(value, *args, **kwargs)


def to_float(value: Any = 0.0, /) -> Any:
    value = _number(value)
    return calculate("float", float, value) if is_symbol(value) else float(value)


def to_bool(value: Any = False, /) -> Any:
    value = _number(value)
    return negation(negation(value)) if is_symbol(value) else bool(value)


def to_index(value: Any, /) -> Any:
    value = plain_index(value)
    return (
        math.trunc(value) if is_symbol(value) and isinstance(value, int) else operator.index(value)
    )


def type_of(value: Any, /, *rest: Any) -> Any:
    if rest:
        current().recording.ask_for_python("it defines a class")
    if issubclass(type(value), Disguised):
        return value.__class__
    if type(value) is SymbolicTensor:
        return torch.Tensor
    return type(example(value))


def length(value: Any, /) -> Any:
    if growing := current().recording.length_of(value):
        return sum(growing)
    has_shape = issubclass(type(value), (torch.Tensor, NumpyValue))
    return value.shape[0] if has_shape and value.ndim else len(value)


def extreme(choose: Function) -> Function:
    def replacement(*args: Any, **kwargs: Any) -> Any:
        values = args[0] if len(args) == 1 and type(args[0]) in (list, tuple, torch.Size) else args
        if kwargs or len(values) < 2 or not any(map(is_symbol, values)):
            return choose(*args, **kwargs)
        best = values[0]
        for value in values[1:]:
            alike = best.__class__ is value.__class__ and best.__class__ in (int, float)
            symbolic = alike and (is_symbol(best) or is_symbol(value))
            best = (
                calculate(choose.__name__, choose, best, value) if symbolic else choose(best, value)
            )
        return best

    return replacement


def on_numbers(name: str, function: Function, count: int = 1) -> Function:
    """A function of `math` that the core has as operation `name`."""

    def replacement(*args: Any) -> Any:
        args = tuple(map(_number, args))
        if len(args) != count or not any(map(is_symbol, args)):
            return function(*args)
        return calculate(name, function, *(to_float(arg) for arg in args))

    return replacement


def is_nan(value: Any, /) -> Any:
    value = _number(value)
    return value != value if is_symbol(value) else math.isnan(value)


def is_infinite(value: Any, /) -> Any:
    value = _number(value)
    return abs(value) == math.inf if is_symbol(value) else math.isinf(value)


def is_finite(value: Any, /) -> Any:
    value = _number(value)
    return abs(value) < math.inf if is_symbol(value) else math.isfinite(value)


def draw_float(generator: random.Random) -> Any:
    return current().recording.draw("py_random", generator)


def draw_bits(generator: random.Random, count: Any, /) -> Any:
    count = operator.index(count)
    if count < 0:
        raise ValueError("number of bits must be non-negative")
    # Python fills a long number from its low end, a word at a time.
    low, rest = (draw_bits(generator, 32), count - 32) if count > 63 else (None, count)
    high = (
        current().recording.draw("py_bits", generator, rest)
        if rest <= 63
        else draw_bits(generator, rest)
    )
    return high if low is None else pinned(high) << 32 | pinned(low)


def draw_below(original: Function) -> Function:
    def replacement(generator: random.Random, limit: Any) -> Any:
        plain = type(generator).getrandbits is random.Random.getrandbits
        if plain and isinstance(limit, int) and 0 < limit < 1 << 62:
            return current().recording.draw("py_below", generator, limit)
        return original(generator, limit)

    return replacement


def choose_from(generator: random.Random, items: Any) -> Any:
    """A choice among like numbers stays one path; among anything else it is a path for each."""
    if type(items) is range and items:
        return items.start + items.step * generator.randrange(len(items))
    fits = type(items) in (list, tuple) and len(items) <= LONGEST_TABLE
    if not (fits and are_like_numbers(items)):
        return random.Random.choice(generator, items)
    return select(items, generator.randrange(len(items)))


def on_generator(method: Function) -> Function:
    """Seeding, saving or restoring a generator."""

    def replacement(generator: Any, *args: Any) -> Any:
        result = call_undoable(method, (generator, *args), generator)
        return (
            generator if method.__name__ in ("manual_seed", "set_state", "set_offset") else result
        )

    return replacement


def make_generator(device: Any = "cpu") -> Any:
    """Each call of the program gets a new one, which it takes in like an argument."""
    session = current()
    session.made_generators += 1
    return session.recording.probe(None, _generator_maker(session.made_generators), device)


@functools.cache
def _generator_maker(_number: int) -> Function:
    return functools.partial(torch.Generator)


def _default_device() -> torch.device | str:
    return _private.default_device_of_mode() or _private.device_of_default_type()


def from_array(function: Function) -> Function:
    """For PyTorch's functions that take a NumPy array or a list."""

    def replacement(data: Any, *args: Any, **kwargs: Any) -> Any:
        recording = current().recording
        is_scalar = not hasattr(data.__class__, "__len__")
        if not issubclass(type(data), NumpyValue) or (is_scalar and function is torch.from_numpy):
            recording.expose((data, args, kwargs))
            return function(data, *args, **kwargs)
        tensor = data._as_tensor()
        if function is torch.from_numpy:
            return tensor
        if not kwargs.get("device") and len(args) < 2:
            kwargs["device"] = recording.unrecorded(_default_device)
        names = () if function is torch.tensor else ("dtype", "device")
        requires_grad = function is torch.tensor and kwargs.pop("requires_grad", False)
        is_usual = len(args) <= len(names) and kwargs.keys() <= {"dtype", "device"}
        if not is_usual or type(requires_grad) is not bool:
            recording.ask_for_python(f"it gives torch.{function.__name__} an unusual argument")
        kwargs |= dict(zip(names, args, strict=False))
        made = tensor.to(**kwargs, copy=function is torch.tensor)
        return made.requires_grad_() if requires_grad else made

    return replacement


def legacy_constructor(cls: Any) -> Function:
    """`torch.Tensor(data)`, `torch.FloatTensor(rows, columns)` and their kin."""

    def replacement(*args: Any) -> Any:
        dtype = torch.get_default_dtype() if cls is torch.Tensor else cls.dtype
        device = "cpu"
        if cls is torch.Tensor:
            device = current().recording.unrecorded(_private.device_of_default_type)
        given = args[0] if len(args) == 1 and type(args[0]) is torch.Size else args
        sizes = [*map(plain_index, given)]
        if all(isinstance(size, int) for size in sizes):
            return torch.empty(sizes or 0, dtype=dtype, device=device)
        if len(args) > 1 or isinstance(args[0], torch.Tensor):
            current().recording.ask_for_python(f"it calls {cls.__name__} on a tensor; use .to()")
        if issubclass(type(args[0]), NumpyValue) and not args[0].ndim:
            current().recording.ask_for_python(f"it calls {cls.__name__} on a scalar of NumPy's")
        return from_array(torch.as_tensor)(args[0], dtype=dtype, device=device)

    return replacement


def seed_python(generator: random.Random, seed: Any = None, /) -> None:
    if seed is None:
        current().recording.ask_for_python("it seeds a generator from the system's randomness")
    call_undoable(random.Random.__base__.seed, (generator, seed), generator)  # type: ignore[union-attr]


def seed_torch(seed: Any) -> torch.Generator:
    """Only a build with an accelerator has other generators to seed."""
    generator = current().recording.hold(torch.default_generator)
    seeder = _SEED_ALL if torch.accelerator.current_accelerator() else generator.manual_seed
    call_undoable(current().recording.hold(seeder), (to_int(seed),), generator)
    return generator


def seed_gpus(only_current: bool) -> Function:
    def replacement(seed: Any) -> None:
        recording = current().recording
        if not recording.probe(None, torch.cuda.is_initialized):
            recording.ask_for_python("it seeds a GPU that has not been used yet")
        generators = recording.hold(torch.cuda.default_generators)
        chosen = (
            [recording.probe(None, torch.cuda.current_device)]
            if only_current
            else range(len(generators))
        )
        for index in chosen:
            generator = recording.probe(None, operator.getitem, generators, index)
            call_undoable(torch.Generator.manual_seed, (generator, to_int(seed)), generator)

    return replacement


def check_not_capturing(_optimizer: Any) -> None:
    """An optimizer's own check goes through a stream, which no guard can read."""
    recording = current().recording
    if recording.probe(None, torch.cuda.is_current_stream_capturing):
        recording.refuse("its optimizer steps while a CUDA graph is being captured")


def probed(function: Function) -> Function:
    """A function without effects whose answer may change, so that each call asks it again."""

    def replacement(*args: Any, **kwargs: Any) -> Any:
        recording = current().recording
        args = tuple(map(pinned, args))
        if not all(map(is_fixed, (*args, *kwargs.values()))):
            recording.ask_for_python(
                f"it calls {function.__name__} on values that cannot be guarded"
            )
        return recording.probe(
            None, with_keywords(function, **kwargs) if kwargs else function, *args
        )

    return replacement


@functools.lru_cache(typed=True)
def with_keywords(function: Function, /, **kwargs: Any) -> Function:
    """The same object for the same keywords, so that every path shares one probe."""
    return functools.partial(function, **kwargs)


def is_fixed(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(is_fixed, value))
    fixed = (
        str,
        bytes,
        int,
        float,
        type,
        types.NoneType,
        types.FunctionType,
        torch.dtype,
        torch.device,
    )
    return not issubclass(type(value), Disguised) and isinstance(value, fixed)


def _plain_parts(value: Any) -> Iterator[Any]:
    yield value
    if type(value) in (dict, list, tuple):
        for part in (*value, *value.values()) if type(value) is dict else value:
            yield from _plain_parts(part)


def pickle_plain(value: Any, /, *args: Any, **kwargs: Any) -> bytes:
    """A few settings, as libraries pickle them for the key of a cache. Equal parts would be written
    once or twice, by whether they are one object."""
    parts = list(itertools.islice(_plain_parts(value), _MOST_PICKLED + 1))
    kinds = (dict, list, tuple, str, int, float, bool, types.NoneType)
    is_plain = len(parts) <= _MOST_PICKLED and all(type(part) in kinds for part in parts)
    shared = [part for part in parts if type(part) in (str, tuple)]
    if not is_plain or any(a == b for a, b in itertools.combinations(shared, 2)):
        current().recording.ask_for_python("it calls pickle.dumps on more than a few settings")
    return pickle.dumps(value, *args, **kwargs)


def dereference(reference: Any) -> Any:
    recording = current().recording
    call = weakref.ref.__call__
    return recording.probe(reference, call) if recording.is_older(reference) else call(reference)


def find_implementation(dispatch: Function, cls: type) -> Any:
    """For `singledispatch`, whose cache holds weak references."""
    current().recording.pin_identity(dispatch)
    return current().recording.probe(None, dispatch, cls)


def is_abstract_subclass(cls: Any, subclass: Any, /) -> bool:
    """A class may be registered later on, but never taken out again."""
    recording = current().recording
    check = _abc._abc_subclasscheck
    return bool(
        recording.unrecorded(check, cls, subclass) or recording.probe(None, check, cls, subclass)
    )


def is_abstract_instance(cls: Any, value: Any, /) -> bool:
    kinds = dict.fromkeys([value.__class__, type_of(value)])
    return any(_followed.forward(cls.__subclasscheck__, kind) for kind in kinds)


def read_variable(variable: ContextVar[Any], default: Any = _MISSING, /) -> Any:
    session = current()
    value = variable.get(_MISSING)
    if session.recording.is_older(variable) and value is session.outer_context.get(
        variable, _MISSING
    ):
        session.recording.probe(variable, ContextVar.get, _MISSING)
    if value is _MISSING and default is _MISSING:
        return session.recording.hold(variable.get())
    return default if value is _MISSING else value


def set_variable(variable: ContextVar[Any], value: Any, /) -> Any:
    token = variable.set(value)
    current().tokens[id(token)] = token, value
    return token


def reset_variable(variable: ContextVar[Any], token: Any, /) -> Any:
    session = current()
    if session.recording.is_older(token):
        return call_once(ContextVar.reset, variable, token)
    variable.reset(token)
    if token is not [each for each, _ in session.tokens.values() if each.var is variable][-1]:
        session.refuse_unless_it_raises("it resets a context variable out of order")
    del session.tokens[id(token)]


def leave_range(original: Function) -> Function:
    """For the `__exit__` of a profiler's range. A program leaves out those that it holds whole."""

    def replacement(manager: Any, *args: Any) -> Any:
        recording = current().recording
        if recording.is_older(manager):
            return call_once(original, manager, *args)
        return recording.unrecorded(original, manager, *args)

    return replacement


def unrecorded(function: Function) -> Function:
    """For imports and their like, which run once and whose result stays the same."""

    def replacement(*args: Any, **kwargs: Any) -> Any:
        recording = current().recording
        result = recording.unrecorded(lambda: function(*args, **kwargs))
        recording.hold(result)
        return result

    return replacement


def in_front_of(function: Any, front: Function) -> Function:
    """`front` gets a twin of the function first, which is not replaced again."""
    twin = types.FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
    return lambda *args, **kwargs: front(current().recording.hold(twin), *args, **kwargs)


def held(function: Function) -> Function:
    """Calls a function that the recording has not reached, but that is older than the call."""
    return lambda *args, **kwargs: _followed.call(current().recording.hold(function), args, kwargs)


def wrapped(function: Function) -> Function:
    def replacement(*args: Any, **kwargs: Any) -> Any:
        return call_once(current().recording.hold(function), *args, **kwargs)

    return replacement


def handled_exception(function: Function) -> Function:
    """Outside the function's own handlers it is the caller's, which may differ in each call."""

    def replacement() -> Any:
        session = current()
        is_callers = sys.exception() is session.outer_exception
        if is_callers and session.recording.probe(None, sys.exception) is not None:
            session.recording.refuse("it looks at the exception that its caller is handling")
        return function()

    return replacement


def starts_transform(function: Function) -> Function:
    """No program could follow it, and Python cannot take over in the middle of it."""
    reason = f"it calls {function.__name__} for functionalize, the old vmap or a torch mode"
    return lambda *_, **__: current().recording.refuse(reason)


def make_variable(data: Any, requires_grad: bool = False) -> Any:
    return torch.Tensor.detach(data).requires_grad_(requires_grad)


def making(cls: type, function: Function) -> Function:
    """No recipe could make its result again, so Python makes one that is handed on."""

    def replacement(*args: Any, **kwargs: Any) -> Any:
        session = current()
        session.recording.unrecorded(session.committer.note_maker, cls)
        return function(*args, **kwargs)

    return replacement


def constantly(value: Any) -> Function:
    return lambda *_, **__: value


def reduce_object(value: Any, protocol: int) -> Any:
    return _followed.reduce_object(value, _reduce, protocol)


def _reduce(value: Any, protocol: int) -> Any:
    if _private.TensorBase in type(value).__mro__ or is_symbol(value):
        current().recording.ask_for_python("it pickles a tensor")
    return object.__reduce_ex__(value, protocol)


def noting_autocast(function: Function) -> Function:
    def replacement(kind: str, *args: Any) -> Any:
        current().autocast_kinds.add(kind)
        return function(kind, *args)

    return replacement


def clear_autocast_cache() -> None:
    current().cleared_autocast_cache = True


@functools.cache
def _outer_reader(setting: Setting) -> Function:
    return lambda: thread.session.outer_modes[setting] if thread.session else setting.get()


def overridden(setting: Setting) -> dict[str, Function]:
    """By name: the getter and the setter of a mode that the recording has turned off for itself."""

    def get() -> Any:
        current().recording.probe(None, _outer_reader(setting))
        return current().overridden[setting]

    def set(value: bool) -> None:
        get()
        current().overridden[setting] = bool(value)

    return {setting.get.__name__: get, setting.set.__name__: set}


def make_inference_guard(*args: Any) -> Any:
    session = current()
    modes, guard = session.modes(), _private.InferenceGuard(*args)
    session.mode_guards[id(guard)] = ModeGuard(guard, args, modes)
    return guard


def exit_guard(guard: Any, *args: Any) -> Any:
    current().mode_guards.pop(id(guard), None)
    return guard.__exit__(*args)


def saving_under(function: Function, change: int) -> Function:
    """Pushes or pops hooks for saved tensors."""

    def replacement(*args: Any) -> Any:
        session = current()
        if session.pushed_hooks + change < 0:
            session.recording.refuse("it removes its caller's saved_tensors_hooks")
        if session.hooks_forbidden:
            session.recording.refuse("it sets up saved_tensors_hooks where they are disabled")
        result = function(*args)
        session.hooked, session.pushed_hooks = True, session.pushed_hooks + change
        return result

    return replacement


def register_hook(usual: Function, tensor: Any, hook: Any) -> Any:
    """A handle's number differs in each call, and is only a key for a new tensor's hooks."""
    session = current()
    if session.recording.is_older(tensor) or not tensor.requires_grad:
        return _followed.forward(usual, tensor, hook)
    session.note_hook()
    hooks = _private.hooks_of(tensor)
    handle: Any = _followed.forward(session.recording.hold(RemovableHandle), hooks)
    handle.id = object()
    hooks[handle.id] = hook
    return handle


def noting_hook(function: Function) -> Function:
    def replacement(*args: Any) -> Any:
        current().note_hook()
        return function(*args)

    return replacement
