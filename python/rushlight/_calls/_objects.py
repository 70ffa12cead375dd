"""What the core asks about objects and their classes, and what it puts in their place."""

from __future__ import annotations

import functools
import inspect
import types
import weakref
from collections.abc import Callable
from typing import Any

import torch

from rushlight import _core
from rushlight._calls._text import guard_template, guard_text
from rushlight._torch import _private
from rushlight._trace import _followed
from rushlight._trace._opaque_values import Opaque
from rushlight._trace._session import current
from rushlight._trace._wrapped import call_once, call_once_on

__all__ = ["guard_template", "guard_text"]

Function = Callable[..., Any]

WEAK_TYPES = (weakref.ref, weakref.WeakKeyDictionary, weakref.WeakValueDictionary, weakref.WeakSet)
_OPERATORS = "add sub mul matmul truediv floordiv mod divmod pow and or xor lshift rshift".split()
# What CPython calls by itself, apart from __call__ and the attribute hooks, which are followed.
_IMPLICIT = frozenset(
    f"__{name}__"
    for name in (
        *(side + operator for operator in _OPERATORS for side in ("", "r", "i")),
        *"neg pos abs invert round trunc floor ceil bool int float complex index bytes".split(),
        *"eq ne lt le gt ge hash repr str format new init del get set delete".split(),
        *"len length_hint getitem setitem delitem missing contains iter next reversed".split(),
        *"enter exit instancecheck subclasscheck".split(),
    )
)
_NATIVE_METHODS = (types.MethodDescriptorType, types.WrapperDescriptorType)
_IMMUTABLE = (object, str, bytes, int, float, complex, tuple)


def special_method(cls: type, name: str) -> Any:
    """As CPython finds it, or None."""
    for base in cls.__mro__:
        if name in vars(base):
            return vars(base)[name]
    return None


def full_name(function: Any) -> str:
    """With its module or its class, as a user would write it."""
    if type(function) is Opaque:
        return "a method"
    if operator := _private.custom_operator_name(function):
        return operator
    owner = function.__self__ if type(function) is types.BuiltinFunctionType else None
    if isinstance(owner, type):
        return f"{full_name(owner)}.{function.__name__}"
    named = isinstance(function, type) or inspect.isroutine(function)
    subject = function if named or type(function).__name__ == "ufunc" else type(function)
    name = str(getattr(subject, "__qualname__", None) or getattr(subject, "__name__", "?"))
    home = getattr(subject, "__objclass__", type(owner) if owner is not None else None)
    module = getattr(subject, "__module__", None) or getattr(home, "__module__", None)
    name = name.removeprefix("_VariableFunctionsClass.")
    return name if module in (None, "builtins", "__main__") else f"{module}.{name}"


def _is_seen(cls: type, name: str, method: Any) -> bool:
    if isinstance(method, (staticmethod, classmethod)):
        method = method.__func__
    elif isinstance(method, functools.partialmethod):
        return isinstance(method.func, types.FunctionType)
    if isinstance(method, (types.FunctionType, functools.singledispatchmethod, _core.Function)):
        return True
    if isinstance(method, _NATIVE_METHODS):
        owner = method.__objclass__
        if method.__name__ == name or issubclass(cls, torch.Tensor):
            return True
        # Such a value reads nothing that can change; but text may show more, as an address.
        shows = method.__name__ in ("__repr__", "__str__", "__format__")
        hooks = method.__name__ in ("__getattribute__", "__setattr__", "__delattr__")
        return owner in _IMMUTABLE and not hooks and not (shows and owner in (object, tuple))
    return method is None or (name == "__new__" and method is _core.native_base(cls).__new__)


def unseen_method(cls: type) -> str | None:
    """The name of a special method for which CPython would run C code that nothing accounts for."""
    for base in cls.__mro__:
        for name in () if _core.native_base(base) is base else _IMPLICIT.intersection(vars(base)):
            if not _is_seen(cls, name, special_method(cls, name)):
                return name
    return None


def followed(function: Any) -> Function:
    """`function` for C code to call, such that the hook sees each call."""
    return types.MethodType(_followed.forward, function)


def in_python(function: Any) -> Function:
    return types.MethodType(call_once, function)


def unpacked_in_python(function: Any) -> Function:
    return types.MethodType(call_once_on, function)


def _call_held(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """For one that a guarded class or property leads to."""
    recording = current().recording
    return _followed.forward(recording.hold(function), *args, **kwargs)


def call_special(name: str, instance: Any, /, *args: Any, **kwargs: Any) -> Any:
    method = special_method(type(instance), name)
    if isinstance(method, staticmethod):
        return _call_held(method.__func__, *args, **kwargs)
    if isinstance(method, classmethod):
        return _call_held(method.__func__, type(instance), *args, **kwargs)
    if isinstance(method, (*_NATIVE_METHODS, types.FunctionType, _core.Function)):
        return _call_held(method, instance, *args, **kwargs)
    if not (bind := special_method(type(method), "__get__")):
        return _call_held(method, *args, **kwargs)
    bound = _call_held(bind, current().recording.hold(method), instance, type(instance))
    return _followed.forward(bound, *args, **kwargs)


def get_property(descriptor: property, instance: Any, owner: Any = None, /) -> Any:
    getter = _accessor(descriptor, "fget")
    if instance is None or getter is None:
        return property.__get__(descriptor, instance, owner)
    return _followed.forward(getter, instance)


def change_property(name: str, method: Function) -> Function:
    """For `property.__set__` and `__delete__`."""

    def replacement(descriptor: property, /, *args: Any) -> None:
        if (accessor := _accessor(descriptor, name)) is None:
            method(descriptor, *args)
        _followed.forward(accessor, *args)

    return replacement


def _accessor(descriptor: property, name: str) -> Any:
    recording = current().recording
    accessor = vars(property)[name].__get__(descriptor)
    return recording.hold(accessor) if recording.is_older(descriptor) else accessor


def _access(hook: str, step: str, instance: Any, name: str, *value: Any) -> Any:
    descriptor = special_method(type(instance), name)
    method = special_method(type(instance), hook)
    generic = isinstance(method, types.WrapperDescriptorType) and method.__name__ == hook
    if not generic or not isinstance(descriptor, property):
        return call_special(hook, instance, name, *value)
    rest = (type(instance),) if step == "__get__" else value
    return call_special(step, descriptor, instance, *rest)


class Explicit:
    """Stands for an object in one attribute access, and makes each of CPython's calls explicit."""

    __slots__ = ("instance",)

    def __init__(self, instance: Any) -> None:
        object.__setattr__(self, "instance", instance)

    def __getattribute__(self, name: str) -> Any:
        instance = object.__getattribute__(self, "instance")
        try:
            return _access("__getattribute__", "__get__", instance, name)
        except AttributeError:
            if special_method(type(instance), "__getattr__") is None:
                raise
        return call_special("__getattr__", instance, name)

    def __setattr__(self, name: str, value: Any) -> None:
        _access("__setattr__", "__set__", object.__getattribute__(self, "instance"), name, value)

    def __delattr__(self, name: str) -> None:
        _access("__delattr__", "__delete__", object.__getattribute__(self, "instance"), name)


def explicitly(builtin: Function) -> Function:
    """For getattr() and its kin."""
    return lambda instance, /, *rest: builtin(Explicit(instance), *rest)


def calling_back(function: Function, place: int | None, keyword: str = "") -> Function:
    """For C code that calls the argument at that place, or with that keyword."""

    def replacement(*args: Any, **kwargs: Any) -> Any:
        if place is not None and place < len(args) and callable(args[place]):
            args = (*args[:place], followed(args[place]), *args[place + 1 :])
        if callable(kwargs.get(keyword)):
            kwargs[keyword] = followed(kwargs[keyword])
        return function(*args, **kwargs)

    return replacement


def iterate(source: Any, /, *sentinel: Any) -> Any:
    return iter(followed(source) if sentinel and callable(source) else source, *sentinel)


def make_partial(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    if args and isinstance(args[0], functools.partial):
        _followed.unpack_partial(args[0])  # as the new one will
    return cls(*args, **kwargs)


def make_namespace(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    current().recording.expose(args)
    return cls(*args, **kwargs)


def make_method(cls: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    for name in functools.WRAPPER_ASSIGNMENTS:  # which staticmethod and classmethod copy
        _followed.forward(getattr, function, name, None)
    return cls(function, *args, **kwargs)


def is_subclass(cls: Any, others: Any, /) -> bool:
    if isinstance(cls, type):
        _followed.forward(getattr, cls, "__mro__")  # guards its bases
    return issubclass(cls, others)


def make_reference(cls: Any, referent: Any, /, *args: Any, **kwargs: Any) -> Any:
    recording = current().recording
    if args and args[0] is not None and not recording.is_older(referent):
        recording.ask_for_python("it gives an object that it has made a finalizer; make it outside")
    return cls(referent, *args, **kwargs)
