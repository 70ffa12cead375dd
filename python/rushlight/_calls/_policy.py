"""Looks callables and frames up in the allowed list, for the instruction hook."""

from __future__ import annotations

import collections.abc
import functools
import operator
import types
import typing
import warnings
from typing import Any

import torch

from rushlight import _core, _numpy
from rushlight._autograd import _gradients
from rushlight._calls import _allowed, _introspection, _objects, _text, _transforms
from rushlight._calls import _replacements as use
from rushlight._calls._allowed import Answer, T
from rushlight._core import Attention
from rushlight._module import CompiledModule
from rushlight._torch import _private
from rushlight._trace import _followed
from rushlight._trace._frames import is_own
from rushlight._trace._session import current
from rushlight._trace._symbols import SYMBOL_TYPES


def _native_name(function: Any) -> tuple[str, str]:
    owner = getattr(function, "__objclass__", None)
    bound = getattr(function, "__self__", None)
    name = function.__name__
    if (
        owner is None
        and isinstance(function, types.BuiltinFunctionType)
        and not function.__module__
    ):
        cls = bound if isinstance(bound, type) else type(bound)
        if bound is None:
            return function.__qualname__.partition(".")[0], name
        classes = (*cls.__mro__, *type(bound).__mro__)
        owner = next((c for c in classes if name in vars(c) and _core.native_base(c) is c), cls)
    if owner is not None:
        return "BaseException" if issubclass(owner, BaseException) else owner.__name__, name
    if function.__qualname__.startswith("_VariableFunctionsClass."):
        return "_VariableFunctionsClass", name
    return function.__module__ or "", name


def _treat_native(function: Any) -> Answer:
    owner, name = key = _native_name(function)
    if key in _allowed.NATIVE_REPLACEMENTS:
        return _allowed.NATIVE_REPLACEMENTS[key]
    if key == ("_FunctionBase", "apply"):
        return T.FOLLOWED, functools.partial(_gradients.apply_function, function.__self__)
    if key in _allowed.NATIVE_TREATMENTS:
        return _allowed.NATIVE_TREATMENTS[key], None
    if owner.startswith("torch") and name in _transforms.REPLACEMENTS:
        return T.FOLLOWED, _transforms.REPLACEMENTS[name]
    if owner.startswith("torch") and name.startswith(_allowed.TRANSFORMING):
        return T.FOLLOWED, use.starts_transform(function)
    if name in ("register_hook", "register_prehook"):
        return T.FOLLOWED, use.noting_hook(lambda node, hook: getattr(node, name)(hook))
    if name in ("_push_saved_tensors_default_hooks", "_pop_saved_tensors_default_hooks"):
        return T.FOLLOWED, use.saving_under(function, 1 if name.startswith("_push") else -1)
    if (
        owner.partition(".")[0] == "torch"
        and (owner, "") not in _allowed.NATIVE_TREATMENTS
        and name.startswith(_allowed.QUESTIONS)
    ):
        return T.FOLLOWED, use.probed(function)
    return T.REFUSED if name in _allowed.HIDDEN else _allowed.NATIVE_TREATMENTS.get(
        (owner, ""), T.REFUSED
    ), None


def _treat_class(cls: type) -> Answer:
    base = _core.native_base(cls)
    if issubclass(base, BaseException):
        return T.FOLLOWED, None
    if cls is torch.Tensor or cls in _allowed.LEGACY_TENSOR_TYPES:
        return T.FOLLOWED, use.legacy_constructor(cls)
    if cls is torch.autograd.Variable:
        return T.FOLLOWED, use.make_variable
    if issubclass(cls, torch.Tensor):
        return T.REFUSED, None
    if base in _allowed.MAKERS:
        return T.FOLLOWED, functools.partial(_allowed.MAKERS[base], cls)
    if issubclass(cls, tuple) and base is not torch.Size:
        return T.READS, None
    treatment, replacement = _treat_native(base)
    if cls is base:
        return treatment, replacement
    if base is str and not _takes_arguments_in_python(cls, base):
        return treatment, _text.showing(cls, as_repr=False)
    if replacement and base not in (str, int, float):
        return T.REFUSED, None
    return T.FOLLOWED if treatment and _takes_arguments_in_python(cls, base) else treatment, None


def _takes_arguments_in_python(cls: Any, base: Any) -> bool:
    """A C class reads its arguments in __init__ if it can change, and otherwise in __new__."""
    method = cls.__new__ if base.__init__ is object.__init__ else cls.__init__
    return isinstance(method, types.FunctionType)


def _treat_instance(instance: Any) -> Answer:
    if isinstance(instance, _core.Function):
        return T.FOLLOWED, types.MethodType(_followed.call_compiled, instance)
    if isinstance(instance, CompiledModule):
        return T.FOLLOWED, types.MethodType(_followed.call_compiled_module, instance)
    if type(instance) is operator.attrgetter:
        return T.FOLLOWED, functools.partial(
            _followed.get_attributes, tuple(instance.__reduce__()[1])
        )
    if _private.custom_operator_name(instance):
        return T.FOLLOWED, use.wrapped(instance)
    if isinstance(instance, (operator.itemgetter, *_private.OPERATOR_TYPES)):
        return T.READS, None
    call = _objects.special_method(type(instance), "__call__")
    if call is None or isinstance(call, types.FunctionType):
        return T.FOLLOWED, None
    if not isinstance(call, types.WrapperDescriptorType) or call.__name__ != "__call__":
        return T.FOLLOWED, functools.partial(_objects.call_special, "__call__", instance)
    treatment, replacement = _allowed.NATIVE_REPLACEMENTS.get(_native_name(call), (T.REFUSED, None))
    return treatment, replacement and types.MethodType(replacement, instance)


_FIND_IMPLEMENTATION = functools.singledispatch(print).dispatch.__code__


def _treat_function(function: Any) -> Answer:
    if answer := _allowed.python_replacements().get(id(function)):
        return answer
    if function.__name__ == "set_trace":  # any debugger's
        return T.FOLLOWED, _introspection.in_its_frame(function)
    if function.__code__ is _FIND_IMPLEMENTATION:
        return T.FOLLOWED, functools.partial(use.find_implementation, function)
    behind = _private.behind_dynamo_wrapper(function)
    if behind is None:
        return T.FOLLOWED, None
    original, stays_python = behind
    return T.FOLLOWED, use.wrapped(original) if stays_python else use.held(original)


# An operator's warning is shown while it is recorded; a native run does not repeat it.
_SHOW_WARNING = warnings._showwarnmsg.__code__  # type: ignore[attr-defined]
_SUBSCRIPT_CALLABLE = type(collections.abc.Callable[..., None]).__new__.__code__
_SYMBOL_CONSTRUCTORS = {cls.__init__.__code__ for cls in SYMBOL_TYPES}

_NATIVE_TYPES = (
    types.BuiltinFunctionType,
    types.MethodDescriptorType,
    types.WrapperDescriptorType,
    types.MethodWrapperType,
    types.ClassMethodDescriptorType,
)


def attention_for(code: types.CodeType) -> Attention:
    file = code.co_filename
    if code is torch.Tensor.__repr__.__code__:
        current().refuse_unless_it_raises("it turns a tensor into text")
        return Attention.UNRECORDED
    if file.endswith(("weakref.py", "_weakrefset.py")) and code.co_name in ("remove", "_remove"):
        return Attention.UNRECORDED
    subscripts_type = code is _SUBSCRIPT_CALLABLE or (
        file == typing.__file__ and code.co_name == "inner"
    )
    if code is _private.dispatch_rule_lookup or code is _SHOW_WARNING or subscripts_type:
        return Attention.UNRECORDED
    if code is _private.start_cuda:  # the function may be the first to use a GPU
        return Attention.UNRECORDED
    if file == _private.operators_file:
        # Looking an operator up by name makes its Python object on first use.
        return Attention.UNRECORDED if code.co_name == "__getattr__" else Attention.SKIPPED
    if file.startswith(_private.KERNEL_FILES):
        return Attention.KERNEL
    own = is_own(file) and file != _followed.__file__
    return Attention.SKIPPED if own or code in _SYMBOL_CONSTRUCTORS else Attention.FOLLOWED


def treatment_of(function: Any) -> Answer:
    """For a method that is bound to an object, the replacement takes that object first."""
    if once := _allowed.run_once().get(id(function)):
        return T.FOLLOWED, once
    if replacement := _numpy.replacement_for(function):
        return T.FOLLOWED, replacement
    if isinstance(function, types.FunctionType):
        return _treat_function(function)
    if isinstance(function, type):
        call = _objects.special_method(type(function), "__call__")
        if not isinstance(call, (types.FunctionType, types.WrapperDescriptorType)):
            return _treat_instance(function)  # as for a TypedDict
        return _treat_class(function)
    return (
        _treat_native(function)
        if isinstance(function, _NATIVE_TYPES)
        else _treat_instance(function)
    )
