"""Every private name of PyTorch that Rushlight calls. `_allowed.py` only names others."""

from __future__ import annotations

import collections
import functools
import inspect
import os
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils._device import DeviceContext
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_map, tree_unflatten

__all__ = ["tree_flatten", "tree_map", "tree_unflatten"]

_C: Any = torch._C
_Key = _C.DispatchKey

extension: str = _C.__file__
increment_version = _C._increment_version
function_mode_count = _C._len_torch_function_stack
device_of_default_type: Callable[[], str] = _C._get_default_device  # `set_default_tensor_type`'s
no_torch_function = _C._disabled_torch_function_impl
run_backward: Any = torch.autograd.Variable._execution_engine.run_backward
# A class method that is written in Python up to PyTorch 2.13, and in C++ from 2.14.
function_apply = getattr(torch.autograd.Function.apply, "__func__", None)
engine_entry = torch.autograd.graph._engine_run_backward
next_sequence_number: Callable[[], int] = _C._autograd._get_sequence_nr
UNNUMBERED = 2**64 - 1  # that of a leaf's node, and of one that only raises
check = torch._check
enter_module = torch.nn.Module._wrapped_call_impl
call_module = torch.nn.Module._call_impl
saved_tensor_hooks = _C._autograd._top_saved_tensors_default_hooks, False  # a call's parts
no_function_modes: Any = _C.DisableTorchFunction
current_pass: Callable[[], int] = _C._current_graph_task_id
keeps_graph: Callable[[], bool] = _C._autograd._get_current_graph_task_keep_graph
enforces_grad_layout = getattr(_C, "_is_grad_layout_enforcement_enabled", None)
forward_ad_state = vars(torch.autograd.forward_ad)
read_item = torch.ops.aten._local_scalar_dense.default
AccumulateGrad = _C._functions.AccumulateGrad
OPERATOR_TYPES = (torch._ops.OpOverload, torch._ops.OpOverloadPacket, torch._ops._OpNamespace)
dispatch_rule_lookup = torch._library.simple_registry.find_torch_dispatch_rule.__code__
start_cuda = torch.cuda._lazy_init.__code__
operators_file: str = torch._ops.__file__
# The kernels in Python that transforms use: decompositions, and rules for the sizes of results.
KERNEL_FILES = tuple(
    os.path.join(torch.__path__[0], name) for name in ("_decomp", "_refs", "_prims_common")
)
AUTOGRAD_FILES = os.path.dirname(torch.autograd.__file__), torch._tensor.__file__
OWN_NAMESPACES = ("aten", "prims", "profiler")
set_grad_enabled = _C._set_grad_enabled
forward_grad_switch = _C._is_fwd_grad_enabled, _C._set_fwd_grad_enabled
multithreading_switch = _C._is_multithreading_enabled, _C._set_multithreading_enabled
pop_saved_tensor_hooks = _C._autograd._pop_saved_tensors_default_hooks
InferenceGuard = _C._InferenceMode
FunctionTable = type(_C._VariableFunctions)
TensorBase = _C.TensorBase
AUTOCAST_KEYS = [name for name in _Key.__members__ if name.startswith("Autocast")]
_AUTOCAST = {kind: f"Autocast{kind.upper()}" for kind in ("cpu", "cuda", "xpu", "mps")}
_ABOVE_MODES = (_Key.Conjugate, _Key.Negative, _Key.ZeroTensor, _Key.ADInplaceOrView)
AUTOGRAD_KEYS = (_Key.AutogradFunctionality, _Key.AutogradOther, _Key.ADInplaceOrView)
below_autograd = _C._AutoDispatchBelowAutograd
COMPILED_CALL = "_compiled_call_impl"
TORCH_COMPILE_KEYWORDS = frozenset(inspect.signature(torch.compile).parameters)
AUTOGRAD_MEMBERS = frozenset(
    "grad _grad grad_dtype grad_fn is_leaf retains_grad output_nr "
    "_backward_hooks _post_accumulate_grad_hooks".split()
)

_functorch = _C._functorch
# How each kind of transform opens a level, and how that level is closed.
LEVELS: list[tuple[Any, Callable[[int], Any]]] = [
    (_functorch._vmap_increment_nesting, lambda _: _functorch._vmap_decrement_nesting()),
    (_functorch._grad_increment_nesting, lambda _: _functorch._grad_decrement_nesting()),
    (_functorch._jvp_increment_nesting, lambda _: _functorch._jvp_decrement_nesting()),
    (_C._enter_dual_level, lambda level: _C._exit_dual_level(level=level)),
]
LEVEL_ENDINGS = (
    "_vmap_decrement_nesting _grad_decrement_nesting _jvp_decrement_nesting _exit_dual_level"
).split()
WRAPPERS = (
    *(_functorch._add_batch_dim, _functorch._remove_batch_dim),
    *(_functorch._wrap_for_grad, _functorch._unwrap_for_grad),
)
is_wrapper: Callable[[torch.Tensor], bool] = _functorch.is_functorch_wrapped_tensor
counted_version = TensorBase._version.__get__  # of a plain tensor that is not for inference
is_zero_tensor = TensorBase._is_zerotensor
are_transforms_active: Callable[[], bool] = _C._are_functorch_transforms_active
allow_marking_in_transforms = _functorch.set_inplace_requires_grad_allowed
LAZY_LOADERS = (
    torch._functorch.vmap.lazy_load_decompositions,  # type: ignore[attr-defined]
    torch.autograd.forward_ad._maybe_load_decompositions,
)


class DispatchMode(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Otherwise the first operator would import Dynamo, which takes seconds."""
        return False


def address(value: torch.Tensor | torch.Generator | torch.UntypedStorage) -> int:
    return int(value._cdata)  # type: ignore[union-attr]


def keys_of(tensor: torch.Tensor) -> int:
    return int(_C._dispatch_keys(tensor).raw_repr())


def backend_bits(name: str) -> int:
    dense, sparse = (_C.DispatchKeySet(getattr(_Key, key)) for key in (name, f"Sparse{name}"))
    return int(dense.raw_repr() & sparse.raw_repr())


def functionality_bits(*names: str) -> int:
    """The bits that stand for these dispatch keys, without those for their back ends."""
    bits = 0
    for name in names:
        bits |= _C.DispatchKeySet(getattr(_Key, name)).raw_repr()
    return int(bits & ~backend_bits("CPU"))


def index_getter(device_type: str) -> Callable[[], int]:
    """Gives the index of this thread's current device of that type."""
    return _C._cuda_getDevice if device_type == "cuda" else _C._accelerator_getDeviceIndex  # type: ignore[no-any-return]


def stream_getter(index: int) -> Callable[[], int]:
    """Gives the address of this thread's current stream on a GPU, without a Python frame."""
    return functools.partial(_C._cuda_getCurrentRawStream, index)


def hooks_of(tensor: Any) -> Any:
    """The dict of a tensor's hooks, which is made if it has none."""
    if tensor._backward_hooks is None:
        tensor._backward_hooks = collections.OrderedDict()
        if tensor.grad_fn:
            tensor.grad_fn._register_hook_dict(tensor)
    return tensor._backward_hooks


def c_function_name(function: Any) -> str | None:
    """If it is one of PyTorch's functions of tensors that are written in C++."""
    if type(function) is types.MethodDescriptorType:
        return function.__name__ if function.__objclass__ is TensorBase else None
    if type(function) is not types.BuiltinFunctionType:
        return None
    owner = function.__self__
    is_ours = (
        issubclass(type(owner), TensorBase)
        or function.__qualname__.startswith("_VariableFunctionsClass.")
        or any(owner is module for module in (_C._nn, _C._fft, _C._linalg, _C._special))
    )
    return function.__name__ if is_ours else None


def default_device_of_mode() -> torch.device | None:
    """If the lowest function mode is that of `torch.set_default_device` or `with torch.device`."""
    mode = _C._get_function_stack_at(0) if function_mode_count() else None
    is_plain = type(mode) is DeviceContext and mode.device.type != "meta"
    return mode.device if is_plain else None  # type: ignore[union-attr]


def foreign_modes() -> bool:
    """Whether something else is watching or transforming this thread's operators."""
    return bool(
        function_mode_count() > (default_device_of_mode() is not None)
        or _C._is_torch_function_all_disabled()
        or _C._len_torch_dispatch_stack()
        or are_transforms_active()
        or _C._is_tracing()
        or torch.autograd.forward_ad._current_level >= 0
    )


@contextmanager
def modes_set_aside() -> Iterator[None]:
    """Runs real code in the middle of a recording as it would run outside one."""
    functions = [_C._pop_torch_function_stack() for _ in range(function_mode_count())]
    dispatches = [_C._pop_torch_dispatch_stack(None) for _ in range(_C._len_torch_dispatch_stack())]
    try:
        yield
    finally:
        for mode in reversed(dispatches):
            _C._push_on_torch_dispatch_stack(mode)
        for mode in reversed(functions):
            _C._push_on_torch_function_stack(mode)


def outside_transforms(function: Callable[..., Any], /, *args: Any) -> Any:
    """So that its result is no wrapper."""
    if not are_transforms_active():
        return function(*args)
    layer = _functorch.pop_dynamic_layer_stack()
    try:
        return outside_transforms(function, *args)
    finally:
        _functorch.push_dynamic_layer_stack(layer)


def untracked(tensor: torch.Tensor) -> torch.Tensor:
    """What lies under the wrappers of `grad` and `jvp`, down to one of `vmap`."""
    while _functorch.is_gradtrackingtensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    return tensor


def has_autograd_compiler() -> bool:
    return bool(torch._dynamo.compiled_autograd.compiled_autograd_enabled)


def log_is_enabled(name: str) -> bool:
    """Whether `torch._logging.set_logs` or TORCH_LOGS has asked for it."""
    return name in torch._logging._internal.log_state.artifact_names


def view_replay() -> Any:
    """Makes autograd repeat a view's own operators, not an as_strided with this run's sizes."""
    return torch.autograd.grad_mode._force_original_view_tracking(True)


def schema_of(operator: Any) -> Any:
    return operator._schema


def kernel_of(operator: Any) -> Any:
    """What calling the operator comes down to, without a Python frame."""
    return operator._op


def is_composite(operator: Any) -> bool:
    has_kernel = _C._dispatch_has_kernel_for_dispatch_key
    name = operator.name()
    return bool(
        _C._dispatch_has_kernel(name)
        and has_kernel(name, _Key.CompositeImplicitAutograd)
        and not has_kernel(name, _Key.CPU)
        and not has_kernel(name, _Key.CompositeExplicitAutograd)
    )


def is_profiler_range(value: Any) -> bool:
    return type(value) is _C.ScriptObject and value._type().name() == "_RecordFunction"


def begin_profiler_range() -> Any:
    return torch.ops.profiler._record_function_enter_new("after a commit point", None)


def custom_operator_name(function: Any) -> str | None:
    """Such as `mine.noise`, for an operator that is not PyTorch's own and so may do anything."""
    namespace, _, name = (operator_name(function) or "aten::").partition("::")
    return None if namespace in OWN_NAMESPACES else f"{namespace}.{name}"


def operator_name(function: Any) -> str | None:
    """Such as `aten::add`, for what `torch.ops` holds."""
    packet = function.overloadpacket if isinstance(function, torch._ops.OpOverload) else function
    return packet._qualified_op_name if isinstance(packet, torch._ops.OpOverloadPacket) else None


def dispatched_overloads(name: str) -> list[Any]:
    """Leaves out the operators that only TorchScript has, which no dispatch mode sees."""
    namespace, _, name = name.partition("::")
    packet: Any = getattr(getattr(torch.ops, namespace), name, None)
    names = packet.overloads() if isinstance(packet, torch._ops.OpOverloadPacket) else ()
    overloads = [getattr(packet, overload) for overload in names]
    return [overload for overload in overloads if _C._dispatch_has_kernel(overload.name())]


def has_device_kernel(operator: Any) -> bool:
    keys = "CPU CUDA XPU MPS PrivateUse1 CompositeExplicitAutograd".split()
    keys.append("CompositeExplicitAutogradNonFunctional")
    return any(_C._dispatch_has_kernel_for_dispatch_key(operator.name(), key) for key in keys)


def autocast_kernels(operator: Any) -> frozenset[str]:
    """The types of device on which autocast casts the operands and then turns itself off."""
    if not _C._dispatch_has_kernel(operator.name()):
        return frozenset()
    has_kernel = functools.partial(_C._dispatch_has_kernel_for_dispatch_key, operator.name())
    return frozenset(kind for kind, key in _AUTOCAST.items() if has_kernel(key))


def autocast_on_entry() -> list[str]:
    """For a dispatch mode, which turns it off: where it was on as the dispatcher was entered."""
    with _C._RestorePythonTLSSnapshot():
        return [kind for kind in _AUTOCAST if torch.is_autocast_enabled(kind)]


def call_with_keys(keys: Sequence[Any], function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Calls with dispatch keys that the thread may have excluded."""
    if not keys:
        return function(*args, **kwargs)
    with _C._SetExcludeDispatchKeyGuard(keys[0], False):
        return call_with_keys(keys[1:], function, *args, **kwargs)


def call_under(mode: Any, function: Any, *args: Any) -> Any:
    """Calls with a function mode, from inside that mode."""
    _C._push_on_torch_function_stack(mode)
    try:
        return function(*args)
    finally:
        _C._pop_torch_function_stack()


def decompose(
    mode: DispatchMode, operator: Any, args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    """Eager's own decomposition; `operator.decompose` would change dropout's bits."""
    with _C._RestorePythonTLSSnapshot():
        keys = [key for key in _ABOVE_MODES if not _C._dispatch_tls_is_dispatch_key_excluded(key)]
    keys = [k for k in keys if not _C._dispatch_has_kernel_for_dispatch_key(operator.name(), k)]
    _C._push_on_torch_dispatch_stack(mode)
    try:
        return call_with_keys(
            keys, operator._op_dk, _Key.CompositeImplicitAutograd, *args, **kwargs
        )
    finally:
        _C._pop_torch_dispatch_stack(None)


def wrapper_tensor(cls: type, like: torch.Tensor, sizes: Any, strides: Any) -> Any:
    return torch.Tensor._make_wrapper_subclass(
        cls, sizes, strides, like.storage_offset(), dtype=like.dtype, device=like.device
    )


def version_of(tensor: torch.Tensor) -> int:
    while is_wrapper(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    return -1 if tensor.is_inference() else int(tensor._version)


def set_versions(versions: list[tuple[torch.Tensor, int]]) -> None:
    if versions:
        _C._autograd._unsafe_set_version_counter(*zip(*versions, strict=True))


def sequence_number(node: Any) -> int:
    return int(node._sequence_nr())


def renumber(node: Any, number: int) -> None:
    node._set_sequence_nr(number)


def function_of_node(node: Any) -> type:
    """The custom `Function` that has made it."""
    return node._forward_cls  # type: ignore[no-any-return]


def form_of(node: Any, place: int) -> tuple[Any, torch.dtype, torch.device]:
    """The shape, dtype and device of a result of the node's forward."""
    form = node._input_metadata[place]
    return form.shape, form.dtype, form.device


@functools.cache
def _saved_names(cls: type) -> list[str]:
    return [name for name in dir(cls) if name.startswith("_raw_saved_")]


def packed_by(node: Any) -> list[Any] | None:
    """What the pack hook has given for the node's saved tensors, or None if they are freed."""
    packed = []
    try:
        for name in _saved_names(type(node)):  # type: ignore[arg-type]
            held = getattr(node, name)
            if type(held) is tuple:
                packed += [item.data for item in held if item is not None]
            elif held is None or held.data is None:
                getattr(node, name.removeprefix("_raw"))  # raises unless nothing was saved there
            else:
                packed.append(held.data)
    except RuntimeError:
        return None
    return packed


@functools.cache
def _constant_names(cls: type) -> list[str]:
    return [x for x in dir(cls) if x.startswith("_saved_") and not hasattr(cls, "_raw" + x)]


def saved_constants(node: Any) -> list[Any]:
    """What it keeps of its forward's arguments, apart from tensors."""
    return [getattr(node, name) for name in _constant_names(type(node))]  # type: ignore[arg-type]


def has_saved_tensor_hooks() -> bool:
    function, ignores_tracing = saved_tensor_hooks
    return bool(function(ignores_tracing))


def hides_saved_tensors(node: Any) -> bool:
    """Whether it may have some that `packed_by` cannot see."""
    return type(node).__name__ in ("CopySlices", "CppFunction")


def unpack_saved(context: Any, place: int) -> torch.Tensor:
    """One of `saved_tensors`, whatever has become of the others."""
    return context._raw_saved_tensors[place].unpack()  # type: ignore[no-any-return]


def result_count(node: Any) -> int:
    return len(node._input_metadata)


def is_in_backward() -> bool:
    return bool(_C._current_graph_task_id() >= 0)


def is_wanted(node: Any) -> bool:
    """Whether the running backward pass has any use for a gradient at that node."""
    try:
        return bool(_C._will_engine_execute_node(node))
    except RuntimeError:  # how it answers for a leaf among the inputs of autograd.grad
        return True


def forbids_writes(tensor: torch.Tensor) -> bool:
    """Autograd does for a view that a custom function has returned, or that is one of several."""
    usual = _C._autograd.CreationMeta.DEFAULT
    return tensor._is_view() and _C._autograd._get_creation_meta(tensor) != usual


def forbid_writes_as_for(other: torch.Tensor, view: torch.Tensor) -> None:
    _C._autograd._set_creation_meta(view, _C._autograd._get_creation_meta(other))


def allow_writes(view: torch.Tensor) -> None:
    _C._autograd._set_creation_meta(view, _C._autograd.CreationMeta.DEFAULT)


def has_hooks(tensor: torch.Tensor) -> bool:
    return bool(tensor._backward_hooks or tensor._post_accumulate_grad_hooks)


def base_of(tensor: torch.Tensor) -> torch.Tensor | None:
    return tensor._base


def untracked_alias(tensor: torch.Tensor) -> torch.Tensor:
    """The same memory, in a tensor that autograd does not take for a view."""
    return kernel_of(torch.ops.aten._unsafe_view.default)(tensor, tensor.shape)  # type: ignore[no-any-return]


def negated(tensor: torch.Tensor) -> torch.Tensor:
    return torch._neg_view(tensor)


def generate_code(graph: torch.fx.GraphModule) -> None:
    """Dynamo's modules write their `forward` only when it is first called."""
    from torch.fx._lazy_graph_module import _LazyGraphModule

    graph.recompile()
    _LazyGraphModule.force_recompile(graph)


def dynamo_stance() -> str:
    """What `torch.compiler.set_stance` has set. Neither it nor a change can precede the import."""
    stance = getattr(sys.modules.get("torch._dynamo.eval_frame"), "_stance", None)
    if stance and sys.modules["torch._dynamo.config"].disable:
        return "force_eager"
    return str(stance.stance) if stance else "default"


def tell_of_dynamo_reset(listener: Any) -> None:
    """Has the next `torch._dynamo.reset` call the listener's `reset`, if Dynamo is imported."""
    backends = getattr(sys.modules.get("torch._dynamo.eval_frame"), "cached_backends", {})
    backends[id(listener)] = listener


def is_dynamo_backend(name: str) -> bool:
    return name in torch.compiler.list_backends(exclude_tags=())


def marked_dims(attributes: dict[str, Any], symbolic: int) -> int:
    """Applies what `mark_dynamic` and its kin have noted on a tensor to a bit set of dimensions."""
    for kind in ("dynamic", "weak_dynamic", "unbacked"):
        for dim in attributes.get(f"_dynamo_{kind}_indices", ()):
            symbolic |= 1 << dim
    for dim in attributes.get("_dynamo_static_indices", ()):
        symbolic &= ~(1 << dim)
    return symbolic


def marked_dynamic(tensor: torch.Tensor) -> torch.Tensor:
    """Its first size is a symbol from the first recording on."""
    tensor._dynamo_weak_dynamic_indices = (0,)  # type: ignore[attr-defined]
    return tensor


def behind_dynamo_wrapper(function: Any) -> tuple[Any, bool] | None:
    """For a function that Dynamo has wrapped: the original, and whether it is to stay Python.

    PyTorch hides some of its own code from Dynamo, such as `zero_grad`, that Rushlight can follow.
    """
    marks = vars(function)
    if function.__code__.co_filename == torch._compile.__file__ and "__wrapped__" in marks:
        original = inspect.getclosurevars(function).nonlocals["fn"]  # `wraps` may change the mark
    elif marks.get("_torchdynamo_wrapper_id") == id(function):
        original = marks["_torchdynamo_orig_callable"]
    else:
        return None
    own = (getattr(original, "__module__", None) or "").partition(".")[0] == "torch"
    return original, bool(marks.get("_torchdynamo_disable")) and not own
