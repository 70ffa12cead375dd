"""The allowed list: how a recording treats each callable. Whatever is not here ends the capture."""

from __future__ import annotations

import collections
import contextvars
import enum
import functools
import importlib
import inspect
import logging
import math
import random
import threading
import types
import warnings
import weakref
from collections.abc import Callable
from typing import Any

import torch

from rushlight import _core, _followed, _gradients, _private
from rushlight import _replacements as use
from rushlight._wrapped import Kind


class Treatment(enum.IntEnum):
    """What a callable does to its arguments; src/binding/calls.c guards accordingly."""

    REFUSED = 0
    FOLLOWED = 1  # it is Python, or reads nothing that could change
    READS = 2  # it may read and change the containers among its arguments
    CALLS_BACK = 3  # and calls the functions among them
    MEASURES = 4
    APPENDS = 5
    GETS_ITEM = 6
    SETS_ITEM = 7
    GETS_ATTRIBUTE = 8
    SETS_ATTRIBUTE = 9
    GETS_DICT = 10
    COUNTS = 11  # its replacement guards a size, and C code may call it on what is guarded whole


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

# (treatment, modules or classes, names); no names stands for everything else in them.
_NATIVE = [
    (
        T.FOLLOWED,
        "builtins",
        "isinstance issubclass callable super object staticmethod classmethod property",
    ),
    (T.FOLLOWED, "builtins", "method slice"),
    (T.FOLLOWED, "_abc", "_abc_instancecheck _abc_subclasscheck"),
    (T.FOLLOWED, "sys", "exc_info exception getrecursionlimit intern is_finalizing"),
    (
        T.FOLLOWED,
        "object",
        "__init__ __new__ __eq__ __ne__ __hash__ __init_subclass__ __subclasshook__",
    ),
    (
        T.FOLLOWED,
        "type",
        "__instancecheck__ __subclasscheck__ __call__ __or__ __ror__ __repr__ mro",
    ),
    (T.FOLLOWED, "function", "__get__"),
    (T.FOLLOWED, "RLock", "__exit__"),  # only a cached_property gets as far as entering one
    (T.FOLLOWED, "weakref _weakref", "ReferenceType ref"),
    (T.FOLLOWED, "_contextvars ContextVar", "copy_context set reset"),
    (T.FOLLOWED, "_functools functools", "partial"),
    (T.FOLLOWED, "types", "SimpleNamespace GenericAlias"),
    (T.CALLS_BACK, "builtins", "map filter sorted iter min max"),
    (T.CALLS_BACK, "_functools itertools collections list", "reduce starmap accumulate groupby"),
    (
        T.CALLS_BACK,
        "itertools collections list",
        "takewhile dropwhile filterfalse defaultdict sort",
    ),
    (T.MEASURES, _CONTAINERS, "__len__"),
    (T.APPENDS, "list deque", "append"),
    (T.GETS_ITEM, f"{_DICTS} list", "get __getitem__"),
    (T.GETS_ITEM, _DICTS, "__contains__"),
    (T.SETS_ITEM, _DICTS, "__setitem__"),
    (T.GETS_ATTRIBUTE, "builtins object type module dict", "getattr hasattr __getattribute__"),
    (T.SETS_ATTRIBUTE, "builtins object type module", "setattr delattr __setattr__ __delattr__"),
    (T.GETS_DICT, "builtins", "vars"),
    (
        T.READS,
        "builtins",
        "abs all any ascii bin chr divmod enumerate format hash hex next oct ord pow",
    ),
    (
        T.READS,
        "builtins",
        "repr reversed round sum zip dict list tuple set frozenset str bytes complex range",
    ),
    (T.READS, "builtins", "mappingproxy"),
    (T.READS, "collections _collections", "OrderedDict deque _count_elements"),
    (T.READS, f"{_CONTAINERS} {_VALUES} {_TRANSIENT}", ""),
    (T.READS, "math cmath itertools _operator operator _bisect _heapq _struct unicodedata", ""),
    (T.READS, "torch", "Size device finfo iinfo"),
    (T.READS, "torch.return_types TensorBase _VariableFunctionsClass", ""),
    (T.READS, "torch._C._nn torch._C._fft torch._C._linalg torch._C._special", ""),
    # The thread's modes are guarded as a whole, and must be as they were when the call returns.
    (T.FOLLOWED, "torch torch._C", "is_grad_enabled _set_grad_enabled is_inference_mode_enabled"),
    (
        T.FOLLOWED,
        "torch torch._C",
        "__enter__ __exit__ _get_tracing_state _is_tracing",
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
        "set_autocast_enabled set_autocast_dtype is_autocast_cache_enabled",
    ),
    (T.FOLLOWED, "torch torch._C", "autocast_increment_nesting autocast_decrement_nesting"),
    (T.FOLLOWED, "torch torch._C", "clear_autocast_cache get_default_dtype _log_api_usage_once"),
    (
        T.FOLLOWED,
        "torch torch._C",
        "_current_graph_task_id _is_fwd_grad_enabled _set_fwd_grad_enabled",
    ),
    (T.FOLLOWED, "torch torch._C", "_is_multithreading_enabled _set_multithreading_enabled"),
    (
        T.FOLLOWED,
        "torch._C._functorch",
        "unwrap_if_dead is_functorch_wrapped_tensor is_batchedtensor",
    ),
    (T.FOLLOWED, "torch._C._functorch", "is_legacy_batchedtensor is_gradtrackingtensor"),
    (T.FOLLOWED, "torch._C._autograd", "_pop_saved_tensors_default_hooks"),
    (T.FOLLOWED, "torch._C._profiler", "_RecordFunctionFast"),
    (T.FOLLOWED, "DisableTorchFunctionSubclass _RecordFunctionFast", "__enter__ __exit__"),
    (T.READS, "torch torch._C", "_group_tensors_by_device_and_dtype _infer_size _parse_to"),
]

# These read or write a tensor's memory behind the dispatcher's back, or set the process's state.
HIDDEN = frozenset(
    "frombuffer from_file _make_subclass _make_wrapper_subclass as_subclass "
    "methodcaller call".split()
)

NATIVE_TREATMENTS = {
    (owner, name): treatment
    for treatment, owners, names in reversed(_NATIVE)
    for owner in owners.split()
    for name in names.split() or [""]
}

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

NATIVE_REPLACEMENTS: dict[tuple[str, str], Answer] = {
    ("builtins", "int"): (T.READS, use.to_int),
    ("builtins", "float"): (T.READS, use.to_float),
    ("builtins", "bool"): (T.MEASURES, use.to_bool),
    ("builtins", "len"): (T.COUNTS, use.length),
    ("builtins", "type"): (T.FOLLOWED, use.type_of),
    ("builtins", "id"): (T.FOLLOWED, use.identity),
    ("builtins", "locals"): (T.FOLLOWED, use.local_variables),
    ("builtins", "globals"): (T.FOLLOWED, use.global_variables),
    ("builtins", "min"): (T.CALLS_BACK, use.extreme(min)),
    ("builtins", "max"): (T.CALLS_BACK, use.extreme(max)),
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
    ("Size", "numel"): (T.READS, math.prod),
    ("object", "__reduce_ex__"): (T.READS, use.reduce_object),
    ("ContextVar", "get"): (T.FOLLOWED, use.read_variable),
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
    ("torch._C", "_InferenceMode"): (T.FOLLOWED, use.noting_modes(torch._C._InferenceMode)),
    ("torch", "set_autocast_cache_enabled"): (T.FOLLOWED, use.constantly(None)),
    ("torch", "get_autocast_dtype"): (T.FOLLOWED, use.noting_autocast(torch.get_autocast_dtype)),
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
    observers = [
        print,
        *(getattr(owner, name) for owner in (logging, logging.Logger) for name in _LOGGING),
    ]
    table = {id(function): use.wrapped(function, Kind.OBSERVER) for function in observers}
    table[id(warnings.warn)] = use.warn
    for name in _COLLECTIVES if torch.distributed.is_available() else ():
        function = getattr(torch.distributed, name)
        table[id(function)] = use.collective(function)
    return table


@functools.cache
def python_replacements() -> dict[int, Answer]:
    """By id: Python functions that following would get wrong, or that a program has no use for."""
    below = random.Random._randbelow_with_getrandbits  # type: ignore[attr-defined]
    from rushlight._api import compile

    table: dict[Any, Answer] = {
        below: (T.FOLLOWED, use.draw_below(below)),
        random.Random.choice: (T.READS, use.choose_from),
        inspect.unwrap(torch.manual_seed): (T.FOLLOWED, use.seed_torch),
        torch.cond: (T.FOLLOWED, _followed.cond),
        torch.while_loop: (T.FOLLOWED, _followed.while_loop),
        _private.function_apply: (T.FOLLOWED, _gradients.apply_function),
        _private.engine_entry: (T.READS, _gradients.backward_inside),
        importlib.import_module: (T.FOLLOWED, use.unrecorded(importlib.import_module)),
        logging.getLogger: (T.FOLLOWED, use.unrecorded(logging.getLogger)),
        compile: (T.FOLLOWED, lambda fn=None, **_: fn or (lambda later: later)),
    }
    check = getattr(torch.optim.Optimizer, "_accelerator_graph_capture_health_check", None)
    if check and torch.cuda.is_available():
        table[check] = (T.FOLLOWED, use.check_not_capturing)
    return {id(function): answer for function, answer in table.items()}


# Objects with these native bases keep all their state where guards can read it.
PLAIN_TYPES = frozenset(
    {object, dict, list, tuple, set, frozenset, slice, torch.Size, _core.Function}
    | {collections.OrderedDict, collections.defaultdict, collections.deque, functools.partial}
    | {types.FunctionType, types.MethodType, types.CellType, types.SimpleNamespace}
    | {weakref.ref, contextvars.ContextVar, type(functools.cache(print)), str, int, float}
    | {threading.local}
)
