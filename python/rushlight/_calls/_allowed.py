"""The allowed list: how a recording treats each callable. Whatever is not here ends the capture."""

from __future__ import annotations

import bisect
import collections
import contextvars
import functools
import importlib
import inspect
import itertools
import logging
import math
import random
import re
import sys
import threading
import types
import warnings
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from rushlight import _core
from rushlight._autograd import _gradients
from rushlight._calls import _addresses, _checkpoints, _introspection, _memoized, _objects, _text
from rushlight._calls import _replacements as use
from rushlight._core import Treatment
from rushlight._torch import _private
from rushlight._torch._user_modes import AUTOCAST_CACHE, MULTITHREADING
from rushlight._trace import _followed

T = Treatment
Function = Callable[..., Any]
Answer = tuple[Treatment, Function | None]

_NativeRandom: Any = random.Random.__base__
LEGACY_TENSOR_TYPES = [
    getattr(torch, f"{kind}Tensor") for kind in "Float Double Long Int Bool Byte".split()
]
_MATH_FUNCTIONS = (
    "sqrt exp expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh erf"
)
_DICTS = "dict OrderedDict defaultdict mappingproxy"
_CONTAINERS = f"{_DICTS} list tuple set frozenset deque Size"
_VALUES = (
    "str bytes int float complex bool range slice NoneType Pattern Match dtype device finfo iinfo"
)
_TRANSIENT = (
    "generator dict_keys dict_values dict_items odict_keys odict_values odict_items list_iterator "
    "tuple_iterator Token Context property BaseException Exception _FunctionBase SimpleNamespace"
)
_WITH_ATTRIBUTES = f"object type module partial _local {_CONTAINERS} {_VALUES} {_TRANSIENT}"

# (treatment, modules or classes, names); no names stands for everything else in them.
_NATIVE = [
    (
        T.FOLLOWED,
        "builtins",
        "isinstance callable super object property",
    ),
    (T.FOLLOWED, "builtins", "method slice"),
    (T.FOLLOWED, "sys", "intern is_finalizing"),
    (
        T.FOLLOWED,
        "object",
        "__init__ __eq__ __ne__ __init_subclass__ __subclasshook__",
    ),
    (
        T.FOLLOWED,
        "type",
        "__instancecheck__ __subclasscheck__ __or__ __ror__ __repr__ mro",
    ),
    (T.FOLLOWED, "function", "__get__"),
    (T.FOLLOWED, "RLock", "__exit__"),  # only a cached_property gets as far as entering one
    (T.CONSTRUCTS, "type", "__call__"),
    (T.ALLOCATES, f"object {_CONTAINERS} {_VALUES} BaseException SimpleNamespace", "__new__"),
    (T.GETS_MEMBER, "member_descriptor", "__get__"),
    (T.FOLLOWED, "_contextvars", "copy_context"),
    (T.FOLLOWED, "types", "GenericAlias"),
    (T.COMPARES, _CONTAINERS, "__eq__ __ne__ __lt__ __le__ __gt__ __ge__ index count remove"),
    (T.COMPARES, "list tuple deque set frozenset dict_items odict_items", "__contains__"),
    (T.COMPARES, "set frozenset", "add discard"),
    (T.COMPARES, _DICTS, "pop __delitem__ move_to_end"),
    (T.COMPARES, "_operator", "eq ne lt le gt ge contains countOf indexOf"),
    (T.COMPARES, "SimpleNamespace", ""),
    (T.COMPARES, "str bytes", "join startswith endswith"),
    (T.MEASURES, _CONTAINERS, "__len__"),
    (T.APPENDS, "list deque", "append"),
    (T.GETS_ITEM, f"{_DICTS} list", "get __getitem__"),
    (T.GETS_ITEM, _DICTS, "__contains__"),
    (T.SETS_ITEM, _DICTS, "__setitem__"),
    (T.GETS_ATTRIBUTE, _WITH_ATTRIBUTES, "__getattribute__"),
    (T.SETS_ATTRIBUTE, _WITH_ATTRIBUTES, "__setattr__ __delattr__"),
    (T.GETS_DICT, "builtins", "vars"),
    (
        T.READS,
        "builtins",
        "abs all any bin chr divmod enumerate hex next oct ord pow",
    ),
    (
        T.READS,
        "builtins",
        "reversed round sum zip dict list tuple set frozenset bytes complex range",
    ),
    (T.READS, "builtins", "mappingproxy"),
    (T.READS, "collections _collections", "OrderedDict defaultdict deque _count_elements"),
    (T.READS, f"{_CONTAINERS} {_VALUES} {_TRANSIENT}", ""),
    (T.READS, "math cmath itertools _operator operator _bisect _heapq _struct unicodedata", ""),
    (T.READS, "torch", "Size device finfo iinfo"),
    (T.READS, "torch.return_types TensorBase _VariableFunctionsClass", ""),
    # No function mode sees these, though they warn or reach a tensor's memory.
    (T.REFUSED, "_VariableFunctionsClass", "range _from_blob"),
    (T.REFUSED, "TensorBase", "_use_count _view_func _view_func_unsafe _rev_view_func_unsafe"),
    (T.READS, "torch._C._nn torch._C._fft torch._C._linalg torch._C._special", ""),
    # The thread's modes are guarded as a whole, and an ending sets those that have changed.
    (T.FOLLOWED, "torch torch._C", "is_grad_enabled _set_grad_enabled is_inference_mode_enabled"),
    (
        T.FOLLOWED,
        "torch torch._C",
        "__enter__ _get_tracing_state _is_tracing",
    ),
    (T.FOLLOWED, "torch torch._C", "_are_functorch_transforms_active DisableTorchFunctionSubclass"),
    (
        T.FOLLOWED,
        "torch torch._C",
        "is_autocast_enabled is_autocast_cpu_enabled _is_any_autocast_enabled",
    ),
    (
        T.FOLLOWED,
        "torch torch._C",
        "set_autocast_enabled",
    ),
    (T.FOLLOWED, "torch torch._C", "autocast_increment_nesting autocast_decrement_nesting"),
    (T.FOLLOWED, "torch torch._C", "get_default_dtype _log_api_usage_once"),
    (
        T.FOLLOWED,
        "torch torch._C",
        "_current_graph_task_id _is_fwd_grad_enabled _set_fwd_grad_enabled",
    ),
    (
        T.FOLLOWED,
        "torch._C._functorch",
        "unwrap_if_dead is_functorch_wrapped_tensor is_batchedtensor",
    ),
    (T.FOLLOWED, "torch._C._functorch", "is_legacy_batchedtensor is_gradtrackingtensor"),
    (
        T.FOLLOWED,
        "torch._C._functorch",
        "get_inplace_requires_grad_allowed set_inplace_requires_grad_allowed",
    ),
    (T.FOLLOWED, "torch._C._profiler", "_RecordFunctionFast"),
    (T.FOLLOWED, "DisableTorchFunctionSubclass _RecordFunctionFast", "__enter__ __exit__"),
    (T.READS, "torch torch._C", "_group_tensors_by_device_and_dtype _infer_size _parse_to"),
]

# These read or write a tensor's memory behind the dispatcher's back, or set the process's state.
HIDDEN = frozenset(
    "frombuffer from_file _make_subclass _make_wrapper_subclass as_subclass "
    "methodcaller call run".split()
)

NATIVE_TREATMENTS = {
    (owner, name): treatment
    for treatment, owners, names in reversed(_NATIVE)
    for owner in owners.split()
    for name in names.split() or [""]
}

TRANSFORMING = ("_vmapmode", "_func_increment", "_push_on_torch")

QUESTIONS = (
    "get_",
    "_get_",
    "is_",
    "_is_",
    "_has_",
    "_cuda_get",
    "_cuda_is",
    "_accelerator_get",
    "_accelerator_is",
    "_profiler_enabled",
)

# C code that calls one of its arguments: (owner, function, that argument's place, its keyword).
_CALLING_BACK: list[tuple[str, Any, int | None, str]] = [
    ("builtins", map, 0, ""),
    ("builtins", filter, 0, ""),
    ("builtins", sorted, None, "key"),
    ("list", list.sort, None, "key"),
    ("_functools", functools.reduce, 0, ""),
    ("itertools", itertools.starmap, 0, ""),
    ("itertools", itertools.takewhile, 0, ""),
    ("itertools", itertools.dropwhile, 0, ""),
    ("itertools", itertools.filterfalse, 0, ""),
    ("itertools", itertools.accumulate, 1, "func"),
    ("_bisect", bisect.bisect_left, None, "key"),
    ("_bisect", bisect.bisect_right, None, "key"),
    ("_bisect", bisect.insort_left, None, "key"),
    ("_bisect", bisect.insort_right, None, "key"),
    ("Pattern", re.Pattern.sub, 1, "repl"),
    ("Pattern", re.Pattern.subn, 1, "repl"),
]
_SHOWN_BY_PARTS = (
    *(list, tuple, dict, set, frozenset, types.SimpleNamespace),
    *(collections.OrderedDict, collections.defaultdict, collections.deque),
)

# Constructors whose subclasses need the same care: each takes the class first.
MAKERS: dict[type, Function] = {
    functools.partial: _objects.make_partial,
    types.SimpleNamespace: _objects.make_namespace,
    weakref.ref: _objects.make_reference,
    staticmethod: _objects.make_method,
    classmethod: _objects.make_method,
}

NATIVE_REPLACEMENTS: dict[tuple[str, str], Answer] = {
    ("builtins", "int"): (T.READS, use.to_int),
    ("builtins", "float"): (T.READS, use.to_float),
    ("builtins", "bool"): (T.MEASURES, use.to_bool),
    ("builtins", "len"): (T.COUNTS, use.length),
    ("builtins", "type"): (T.FOLLOWED, use.type_of),
    ("builtins", "id"): (T.FOLLOWED, _addresses.identity),
    ("builtins", "hash"): (T.COMPARES, _addresses.hash_of),
    ("object", "__hash__"): (T.FOLLOWED, _addresses.default_hash),
    ("_operator", "call"): (T.FOLLOWED, _followed.forward),
    ("_operator", "is_"): (T.FOLLOWED, _followed.is_same),
    ("_operator", "is_not"): (T.FOLLOWED, _followed.is_other),
    ("builtins", "getattr"): (T.GETS_ATTRIBUTE, _objects.explicitly(getattr)),
    ("builtins", "hasattr"): (T.GETS_ATTRIBUTE, _objects.explicitly(hasattr)),
    ("builtins", "setattr"): (T.SETS_ATTRIBUTE, _objects.explicitly(setattr)),
    ("builtins", "delattr"): (T.SETS_ATTRIBUTE, _objects.explicitly(delattr)),
    ("property", "__get__"): (T.FOLLOWED, _objects.get_property),
    ("property", "__set__"): (T.FOLLOWED, _objects.change_property("fset", property.__set__)),
    ("property", "__delete__"): (T.FOLLOWED, _objects.change_property("fdel", property.__delete__)),
    ("partial", "__call__"): (T.FOLLOWED, _followed.call_partial),
    ("staticmethod", "__call__"): (T.FOLLOWED, _followed.call_static),
    ("_lru_cache_wrapper", "__call__"): (T.FOLLOWED, _memoized.call_cached),
    ("ReferenceType", "__call__"): (T.FOLLOWED, use.dereference),
    ("_abc", "_abc_instancecheck"): (T.FOLLOWED, use.is_abstract_instance),
    ("_abc", "_abc_subclasscheck"): (T.FOLLOWED, use.is_abstract_subclass),
    ("sys", "getrecursionlimit"): (T.FOLLOWED, use.probed(sys.getrecursionlimit)),
    ("builtins", "str"): (T.READS, _text.showing(str, as_repr=False)),
    ("builtins", "format"): (T.READS, _text.showing(format, as_repr=False)),
    ("builtins", "repr"): (T.READS, _text.showing(repr, as_repr=True)),
    ("builtins", "ascii"): (T.READS, _text.showing(ascii, as_repr=True)),
    ("str", "format"): (T.FOLLOWED, _text.format_fields),
    ("str", "format_map"): (T.FOLLOWED, _text.format_mapping),
    ("str", "__mod__"): (T.READS, _text.fill_template),
    ("_operator", "mod"): (T.FOLLOWED, _followed.remainder),
    **{
        (cls.__name__, "__repr__"): (T.READS, _text.showing_parts(cls.__repr__))
        for cls in _SHOWN_BY_PARTS
    },
    ("builtins", "issubclass"): (T.FOLLOWED, _objects.is_subclass),
    ("itertools", "groupby"): (T.COMPARES, _objects.calling_back(itertools.groupby, 1, "key")),
    ("builtins", "iter"): (T.READS, _objects.iterate),
    **{
        (owner, function.__name__): (T.READS, _objects.calling_back(function, place, keyword))
        for owner, function, place, keyword in _CALLING_BACK
    },
    ("sys", "exc_info"): (T.FOLLOWED, use.handled_exception(sys.exc_info)),
    ("sys", "exception"): (T.FOLLOWED, use.handled_exception(sys.exception)),
    **{
        (function.__module__, function.__name__): (
            T.FOLLOWED,
            _introspection.in_its_frame(function),
        )
        for function in (eval, exec, breakpoint, sys.settrace, sys.setprofile)
    },
    ("sys", "_getframe"): (T.READS, _introspection.get_frame),
    ("builtins", "dir"): (T.FOLLOWED, _introspection.list_names),
    ("builtins", "locals"): (T.FOLLOWED, _introspection.local_variables),
    ("builtins", "globals"): (T.FOLLOWED, _introspection.global_variables),
    ("builtins", "min"): (T.READS, _objects.calling_back(use.extreme(min), None, "key")),
    ("builtins", "max"): (T.READS, _objects.calling_back(use.extreme(max), None, "key")),
    ("_operator", "index"): (T.READS, use.to_index),
    ("math", "isnan"): (T.READS, use.is_nan),
    ("math", "isinf"): (T.READS, use.is_infinite),
    ("math", "isfinite"): (T.READS, use.is_finite),
    ("math", "fabs"): (T.READS, use.on_numbers("abs", math.fabs)),
    **{
        ("math", name): (T.READS, use.on_numbers(name, getattr(math, name)))
        for name in _MATH_FUNCTIONS.split()
    },
    **{
        ("math", name): (T.READS, use.on_numbers(name, getattr(math, name), 2))
        for name in ("pow", "atan2", "copysign")
    },
    ("_pickle", "dumps"): (T.READS, use.pickle_plain),
    **{
        ("Pattern", name): (T.COMPARES, use.making(re.Match, getattr(re.Pattern, name)))
        for name in ("match", "fullmatch", "search")
    },
    ("dict", "update"): (T.FOLLOWED, _followed.update_dict),
    ("Size", "numel"): (T.READS, math.prod),
    ("object", "__reduce_ex__"): (T.READS, use.reduce_object),
    ("ContextVar", "get"): (T.FOLLOWED, use.read_variable),
    ("ContextVar", "set"): (T.FOLLOWED, use.set_variable),
    ("ContextVar", "reset"): (T.FOLLOWED, use.reset_variable),
    ("Random", "random"): (T.FOLLOWED, use.draw_float),
    ("Random", "getrandbits"): (T.FOLLOWED, use.draw_bits),
    ("Random", "getstate"): (T.FOLLOWED, use.on_generator(_NativeRandom.getstate)),
    ("Random", "setstate"): (T.FOLLOWED, use.on_generator(_NativeRandom.setstate)),
    ("torch._C", "Generator"): (T.FOLLOWED, use.make_generator),
    **{
        ("_VariableFunctionsClass", name): (T.FOLLOWED, use.from_array(getattr(torch, name)))
        for name in ("from_numpy", "as_tensor", "tensor")
    },
    ("Random", "seed"): (T.FOLLOWED, use.seed_python),
    **{
        ("Generator", name): (T.FOLLOWED, use.on_generator(getattr(torch.Generator, name)))
        for name in "manual_seed get_state set_state initial_seed get_offset set_offset".split()
    },
    # The recording's own modes must not change what the function does.
    **{
        ("torch._C", name): (T.FOLLOWED, use.constantly(answer))
        for answer, names in (
            (False, "_has_torch_function _has_torch_function_unary _has_torch_function_variadic"),
            (False, "_is_torch_function_mode_enabled"),
            (0, "_len_torch_function_stack _len_torch_dispatch_stack"),
            (None, "_get_dispatch_mode _get_dispatch_mode_pre_dispatch"),
        )
        for name in names.split()
    },
    ("torch._C", "_InferenceMode"): (T.FOLLOWED, use.make_inference_guard),
    ("torch._C", "__exit__"): (T.FOLLOWED, use.exit_guard),
    **{
        (owner, name): (T.FOLLOWED, replacement)
        for owner, setting in (("torch", AUTOCAST_CACHE), ("torch._C", MULTITHREADING))
        for name, replacement in use.overridden(setting).items()
    },
    **{
        ("torch", function.__name__): (T.FOLLOWED, use.noting_autocast(function))
        for function in (torch.get_autocast_dtype, torch.set_autocast_dtype)
    },
    ("torch", "clear_autocast_cache"): (T.FOLLOWED, use.clear_autocast_cache),
}

_LOGGING = "debug info warning error exception critical log".split()
_COLLECTIVES = (
    "all_reduce broadcast reduce all_gather all_gather_into_tensor "
    "reduce_scatter reduce_scatter_tensor "
    "all_to_all all_to_all_single gather scatter barrier send recv"
).split()


@functools.cache
def run_once() -> dict[int, Function]:
    """By id: the functions that are wrapped unasked."""
    functions = [
        *(print, warnings.warn),
        *(getattr(owner, name) for owner in (logging, logging.Logger) for name in _LOGGING),
        *(getattr(torch.distributed, n) for n in _COLLECTIVES if torch.distributed.is_available()),
    ]
    return {id(function): use.wrapped(function) for function in functions}


_replaced: dict[int, Answer] = {}


@functools.cache
def python_replacements() -> dict[int, Answer]:
    """By id: Python functions that following would get wrong, or that a program has no use for."""
    below = random.Random._randbelow_with_getrandbits  # type: ignore[attr-defined]
    leave_range = torch.profiler.record_function.__exit__
    table: dict[Any, Answer] = {
        leave_range: (T.FOLLOWED, use.leave_range(leave_range)),
        below: (T.FOLLOWED, use.draw_below(below)),
        random.Random.choice: (T.READS, use.choose_from),
        inspect.unwrap(torch.manual_seed): (T.FOLLOWED, use.seed_torch),
        torch.cuda.manual_seed: (T.FOLLOWED, use.seed_gpus(only_current=True)),
        torch.cuda.manual_seed_all: (T.FOLLOWED, use.seed_gpus(only_current=False)),
        torch.cuda.is_bf16_supported: (T.FOLLOWED, use.probed(torch.cuda.is_bf16_supported)),
        _checkpoints.USUAL: (T.FOLLOWED, _checkpoints.replacement),
        torch.cond: (T.FOLLOWED, _followed.cond),
        torch.while_loop: (T.FOLLOWED, _followed.while_loop),
        _private.function_apply: (T.FOLLOWED, _gradients.apply_function),
        _private.engine_entry: (T.READS, _gradients.backward_inside),
        importlib.import_module: (T.FOLLOWED, use.unrecorded(importlib.import_module)),
        logging.getLogger: (T.FOLLOWED, use.unrecorded(logging.getLogger)),
        **{load: (T.FOLLOWED, use.unrecorded(load)) for load in _private.LAZY_LOADERS},
    }
    for function, front in (
        (_private.check, _followed.check),
        (torch.Tensor.register_hook, use.register_hook),
        (torch.optim.Optimizer.zero_grad, _followed.clear_optimizer),
        (torch.nn.Module.zero_grad, _followed.clear_module),
    ):
        inner = inspect.unwrap(function)
        if inner.__globals__["__name__"].partition(".")[0] == "torch":  # and so nobody's patch
            table[inner] = T.FOLLOWED, use.in_front_of(inner, front)
    check = getattr(torch.optim.Optimizer, "_accelerator_graph_capture_health_check", None)
    if check and torch.cuda.is_available():
        table[check] = (T.FOLLOWED, use.check_not_capturing)
    return {id(function): answer for function, answer in table.items()} | _replaced


def replace(function: Function, replacement: Function) -> None:
    """For a function of a higher layer."""
    _replaced[id(function)] = T.FOLLOWED, replacement


# Objects with these native bases keep all their state where guards can read it.
PLAIN_TYPES = frozenset(
    {object, dict, list, tuple, set, frozenset, slice, torch.Size, _core.Function}
    | {collections.OrderedDict, collections.defaultdict, collections.deque, functools.partial}
    | {types.FunctionType, types.MethodType, types.CellType, types.SimpleNamespace}
    | {weakref.ref, contextvars.ContextVar, type(functools.cache(print)), str, int, float}
    | {threading.local, np.random.Generator, np.random.RandomState}
)
