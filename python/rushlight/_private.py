"""Every private name of PyTorch that Rushlight calls. `_allowed.py` only names others."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_map, tree_unflatten

__all__ = ["tree_flatten", "tree_map", "tree_unflatten"]

_C: Any = torch._C
_Key = _C.DispatchKey

extension: str = _C.__file__
increment_version = _C._increment_version
function_mode_count = _C._len_torch_function_stack
no_torch_function = _C._disabled_torch_function_impl
run_backward: Any = torch.autograd.Variable._execution_engine.run_backward
# A class method that is written in Python up to PyTorch 2.13, and in C++ from 2.14.
function_apply = getattr(torch.autograd.Function.apply, "__func__", None)
engine_entry = torch.autograd.graph._engine_run_backward
next_sequence_number: Callable[[], int] = _C._autograd._get_sequence_nr
call_module = torch.nn.Module._call_impl
read_item = torch.ops.aten._local_scalar_dense.default
AccumulateGrad = _C._functions.AccumulateGrad
OPERATOR_TYPES = (torch._ops.OpOverload, torch._ops.OpOverloadPacket, torch._ops._OpNamespace)
dispatch_rule_lookup = torch._library.simple_registry.find_torch_dispatch_rule.__code__
start_cuda = torch.cuda._lazy_init.__code__
operators_file: str = torch._ops.__file__
FunctionTable = type(_C._VariableFunctions)
TensorBase = _C.TensorBase
AUTOCAST_KEYS = [name for name in _Key.__members__ if name.startswith("Autocast")]
COMPILED_CALL = "_compiled_call_impl"
TORCH_COMPILE_KEYWORDS = frozenset(inspect.signature(torch.compile).parameters)
AUTOGRAD_MEMBERS = frozenset(
    "grad _grad grad_fn is_leaf retains_grad output_nr "
    "_backward_hooks _post_accumulate_grad_hooks".split()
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


def foreign_modes() -> bool:
    """Whether something else is watching or transforming this thread's operators."""
    return bool(
        function_mode_count()
        or _C._len_torch_dispatch_stack()
        or _C._are_functorch_transforms_active()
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


def decompose(
    mode: DispatchMode, operator: Any, args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    """Eager's own decomposition; `operator.decompose` would change dropout's bits."""
    _C._push_on_torch_dispatch_stack(mode)
    try:
        return operator._op_dk(_Key.CompositeImplicitAutograd, *args, **kwargs)
    finally:
        _C._pop_torch_dispatch_stack(None)


def wrapper_tensor(cls: type, like: torch.Tensor, sizes: Any, strides: Any) -> Any:
    return torch.Tensor._make_wrapper_subclass(
        cls, sizes, strides, like.storage_offset(), dtype=like.dtype, device=like.device
    )


def version_of(tensor: torch.Tensor) -> int:
    return -1 if tensor.is_inference() else int(tensor._version)


def set_versions(versions: list[tuple[torch.Tensor, int]]) -> None:
    if versions:
        _C._autograd._unsafe_set_version_counter(*zip(*versions, strict=True))


def sequence_number(node: Any) -> int:
    return int(node._sequence_nr())


def negated(tensor: torch.Tensor) -> torch.Tensor:
    return torch._neg_view(tensor)


def generate_code(graph: torch.fx.GraphModule) -> None:
    """Dynamo's modules write their `forward` only when it is first called."""
    from torch.fx._lazy_graph_module import _LazyGraphModule

    graph.recompile()
    _LazyGraphModule.force_recompile(graph)


def marked_dims(attributes: dict[str, Any], symbolic: int) -> int:
    """Applies what `mark_dynamic` and its kin have noted on a tensor to a bit set of dimensions."""
    for kind in ("dynamic", "weak_dynamic", "unbacked"):
        for dim in attributes.get(f"_dynamo_{kind}_indices", ()):
            symbolic |= 1 << dim
    for dim in attributes.get("_dynamo_static_indices", ()):
        symbolic &= ~(1 << dim)
    return symbolic


def behind_dynamo_wrapper(function: Any) -> tuple[Any, bool] | None:
    """For a function that Dynamo has wrapped: the original, and whether it is to stay Python.

    PyTorch hides some of its own code from Dynamo, such as `zero_grad`, that Rushlight can follow.
    """
    marks = vars(function)
    if function.__code__.co_filename == torch._compile.__file__ and "__wrapped__" in marks:
        original = marks["__wrapped__"]
    elif marks.get("_torchdynamo_wrapper_id") == id(function):
        original = marks["_torchdynamo_orig_callable"]
    else:
        return None
    own = (getattr(original, "__module__", None) or "").partition(".")[0] == "torch"
    return original, bool(marks.get("_torchdynamo_disable")) and not own
