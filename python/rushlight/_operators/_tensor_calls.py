"""Tensor functions that the dispatcher does not see, or that would lose a symbol before it."""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Callable
from typing import Any

import torch

from rushlight._operators import _literals
from rushlight._operators._opaque import call_opaque
from rushlight._torch import _private
from rushlight._trace._opaque_values import NumpyValue
from rushlight._trace._session import Session, Split
from rushlight._trace._symbols import Node, calculate, is_symbol, pinned, present
from rushlight._trace._tensors import SymbolicTensor, real, stand_in

Handler = Callable[..., Any]
HANDLERS: dict[str, Handler] = {}

# These ask about the tensor object itself, so a stand-in will not do.
UNTOUCHED = frozenset(
    "grad grad= _grad _grad= grad_dtype grad_fn is_leaf retains_grad output_nr requires_grad "
    "requires_grad= requires_grad_ retain_grad detach_ data= dtype device "
    "_backward_hooks _backward_hooks= _post_accumulate_grad_hooks".split()
)

# Whether these give a view or a copy depends on sizes being 0 or 1.
LAYOUT_SENSITIVE = frozenset("contiguous reshape reshape_as flatten ravel to".split())

_slice = _private.kernel_of(torch.ops.aten.slice.Tensor)


def _handles(names: str) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(names.split(), handler))
        return handler

    return register


def with_own_symbols(value: Any) -> Any:
    """C++ hands back symbols in PyTorch's classes, which lack Python's arithmetic."""
    if isinstance(value, tuple):
        return type(value)([with_own_symbols(item) for item in value])
    return present(value.node) if is_symbol(value) else value


@_handles("shape size numel nelement nbytes")
def _measure(_: Session, func: Handler, /, *args: Any, **kwargs: Any) -> Any:
    return with_own_symbols(func(*args, **kwargs))


@_handles("stride")
def _stride(session: Session, func: Handler, tensor: Any, /, *args: Any, **kwargs: Any) -> Any:
    """An input's guard lets a stride vary if no step is ever taken by it, so those are probed."""
    strides = with_own_symbols(func(tensor, *args, **kwargs))
    asked = [dim for dim in (*args, *kwargs.values()) if dim is not None]
    sizes = with_own_symbols(tensor.shape)
    if with_own_symbols(tensor.numel()) != 0 and all(
        sizes[dim] != 1 for dim in asked or range(len(sizes))
    ):
        return strides
    for number in (*sizes, *tensor.stride()):
        pinned(number)
    for older, _ in list(session.standins.values()):
        session.recording.probe(older, _private.TensorBase.stride)
    return func(real(tensor), *args, **kwargs)


def contiguity(tensor: torch.Tensor) -> Any:
    numbers: list[Any] = [*tensor.shape, *tensor.stride()]
    some: Node = next(n.node for n in numbers if is_symbol(n))
    nodes = [n.node if is_symbol(n) else some.constant(n) for n in numbers]
    return present(some.is_contiguous(nodes[: tensor.ndim], nodes[tensor.ndim :]))


def with_exact_layouts(session: Session, func: Handler, /, *args: Any, **kwargs: Any) -> Any:
    if not args or type(args[0]) is not SymbolicTensor:
        return func(*args, **kwargs)
    session.exact_layouts = contiguity(args[0]) is not True
    try:
        return func(*args, **kwargs)
    finally:
        session.exact_layouts = False


@_handles("is_contiguous")
def _is_contiguous(session: Session, func: Handler, tensor: Any, /, **kwargs: Any) -> Any:
    if type(tensor) is not SymbolicTensor:
        return func(tensor, **kwargs)
    if kwargs.get("memory_format", torch.contiguous_format) is torch.contiguous_format:
        return contiguity(tensor)
    for number in (*tensor.shape, *tensor.stride()):
        pinned(number)
    return func(tensor.actual, **kwargs)


_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}


@_handles(" ".join(f"{name} __{name}__" for name in _MIRRORED))
def _compare(session: Session, func: Handler, /, *args: Any, **kwargs: Any) -> Any:
    """Python lets a subclass on the right compare first, but the layout follows the left side."""
    if not session.recording.symbolic_on_right:
        return func(*args, **kwargs)
    return getattr(torch, _MIRRORED[func.__name__.strip("_")])(args[1], args[0])


@_handles("item")
def read_number(session: Session, func: Handler, tensor: Any, /) -> Any:
    tensor = _private.untracked(tensor)
    if with_own_symbols(tensor.numel()) != 1 or _private.is_wrapper(tensor):
        return func(real(tensor))
    return session.recording.dispatch(_private.read_item, (tensor,), {})


@_handles("__bool__ __nonzero__ is_nonzero")
def _truth(session: Session, func: Handler, tensor: Any, /) -> bool:
    return bool(read_number(session, func, tensor))


@_handles("__int__ __long__ __float__ __index__ __complex__")
def _plain_number(session: Session, func: Handler, tensor: Any, /) -> Any:
    if func.__name__ == "__index__" and tensor.is_floating_point():
        return func(real(tensor))
    kind = {"__float__": float, "__complex__": complex}.get(func.__name__, int)
    return kind(pinned(read_number(session, func, tensor)))


@_handles("tolist")
def to_list(session: Session, func: Handler, tensor: Any, /) -> Any:
    if _private.is_wrapper(tensor):
        return _unseen(session, func, tensor)
    if not tensor.ndim:
        return read_number(session, func, tensor)
    return [to_list(session, func, row) for row in tensor.detach().cpu().unbind()]


@_handles("unbind split chunk")
def _split(session: Session, func: Handler, /, *args: Any, **kwargs: Any) -> Any:
    """A loop over the results can be rolled if it is known how they were made."""
    parts, unbinds = func(*args, **kwargs), func.__name__ == "unbind"
    dim = kwargs.get("dim", args[-1] if len(args) == 3 - unbinds else 0)
    is_even = unbinds or (len(args) > 1 and type(args[1]) is int)
    if (
        args
        and is_even
        and type(dim) is int
        and len(parts) > 2
        and type(args[0]) is not SymbolicTensor
    ):
        split = Split(args[0], dim, None if unbinds else parts[0].shape[dim])
        if split.size != 0 and type(parts) is tuple and not split.whole.requires_grad:
            session.last_split = weakref.ref(parts[0]), session.recording.operators, split
    return parts


@_handles("data_ptr const_data_ptr untyped_storage storage_offset _version _base _cdata _is_view")
@_handles("apply_ map_ map2_ share_memory_ is_set_to _backward_hooks= _register_hook_dict")
def _unseen(session: Session, func: Handler, /, *args: Any, **kwargs: Any) -> Any:
    name = getattr(getattr(func, "__self__", func), "__name__", func.__name__)
    if name == "_backward_hooks" and not session.recording.is_older(args[0]):
        session.note_hook()
        return func(*args, **kwargs)
    session.recording.ask_for_python(f"it uses Tensor.{name}, which a native run cannot repeat")


@_handles("requires_grad= requires_grad_ retain_grad detach_")
def _set_autograd_flag(
    session: Session, func: Handler, tensor: Any, /, *args: Any, **kwargs: Any
) -> Any:
    retains = func.__name__ == "retain_grad"
    session.hooked |= retains
    wanted = next(iter((*args, *kwargs.values())), func.__name__ != "detach_")
    if session.recording.is_older(tensor) and (retains or wanted != tensor.requires_grad):
        session.recording.ask_for_python(
            "it changes whether a tensor older than the call needs gradients"
        )
    return func(tensor, *args, **kwargs)


@_handles("data=")
def _assign_data(session: Session, func: Handler, tensor: Any, value: Any, /) -> None:
    recording = session.recording
    if (
        session.standins.get(id(tensor), (tensor, tensor))[1] is not tensor
        or real(tensor) is not tensor
    ):
        recording.refuse(
            "it assigns to the .data of a tensor whose sizes or history it is following"
        )
    new = _private.TensorBase.detach(stand_in(session, value))
    if recording.is_older(tensor):
        session.assigned_data.append((tensor, recording.unrecorded(tensor.detach), new))
    recording.unrecorded(func, tensor, real(new))
    recording.rebind(tensor, new)


def _whole_storage(tensor: torch.Tensor) -> torch.Tensor:
    count = tensor.untyped_storage().nbytes() // tensor.element_size()
    return tensor.detach().as_strided((count,), (1,), 0)


@_handles("as_strided")
def _as_strided(session: Session, func: Handler, tensor: Any, /, *args: Any, **kwargs: Any) -> Any:
    """It may reach all of the storage behind an input, which then becomes an input too."""
    older = session.originals.get(id(tensor), tensor)
    if tensor.requires_grad or session.transforms or not session.recording.is_older(older):
        return func(tensor, *args, **kwargs)
    given = dict(zip(("size", "stride", "storage_offset"), args, strict=False), **kwargs)
    if given.get("storage_offset") is None:
        given["storage_offset"] = session.recording.probe(older, _private.TensorBase.storage_offset)
    return func(session.recording.probe(older, _whole_storage), **given)


def _as_number(session: Session, index: Any) -> Any:
    """An integer tensor without dimensions indexes as the number in it does."""
    integer = isinstance(index, torch.Tensor) and index.dtype in (torch.int64, torch.int32)
    is_number = integer and not index.ndim and not _private.is_wrapper(index)
    return read_number(session, torch.Tensor.item, index) if is_number else index


def _dims_taken(index: Any) -> int:
    if index is None or index is Ellipsis or isinstance(index, bool):
        return 0
    mask = isinstance(index, torch.Tensor) and index.dtype in (torch.bool, torch.uint8)
    return int(index.ndim) if mask else 1


def _apply_symbols(session: Session, tensor: Any, index: Any) -> tuple[Any, Any]:
    """Applies the integers and slices that are symbolic, and returns the rest of the index."""
    index = _literals.with_index_tensors(session, index, tensor.device)
    items = [_as_number(session, item) for item in (index if type(index) is tuple else (index,))]
    rest, dim, changed = [], 0, False
    for place, item in enumerate(items):
        if item is Ellipsis:
            dim = tensor.ndim - sum(map(_dims_taken, items[place:]))
        elif type(item) is slice:
            bounds = [
                read_number(session, torch.Tensor.item, b)
                if isinstance(b, torch.Tensor) and not b.is_floating_point()
                else _literals.plain_index(b)
                for b in (item.start, item.stop, 1 if item.step is None else item.step)
            ]
            valid = all(b is None or b.__class__ is int for b in bounds) and bounds[2] > 0
            if (
                valid
                and item != slice(None)
                and (type(tensor) is SymbolicTensor or any(map(is_symbol, bounds)))
            ):
                tensor, item, changed = _slice(tensor, dim, *bounds), slice(None), True
        elif item.__class__ is int and (is_symbol(item) or type(tensor) is SymbolicTensor):
            tensor, changed = tensor.select(dim, item), True
            continue
        elif is_symbol(item):
            item = pinned(item)
        rest.append(item)
        dim += _dims_taken(item)
    return tensor, tuple(rest) if changed or type(index) is tuple else rest[0]


@_handles("__getitem__")
def _get_item(session: Session, func: Handler, tensor: Any, index: Any, /) -> Any:
    return func(*_apply_symbols(session, tensor, index))


@_handles("__setitem__")
def _set_item(session: Session, func: Handler, tensor: Any, index: Any, value: Any, /) -> None:
    if issubclass(type(value), NumpyValue):
        if not isinstance(value, float):  # of which PyTorch takes only some
            session.recording.ask_for_python("it assigns an object of NumPy's to a tensor")
        value = value._as_number()  # type: ignore[attr-defined]
    # PyTorch would put a number on the CPU, which takes the write out of a GPU's kernels.
    if is_symbol(value) or (tensor.is_cuda and type(value) in (bool, int, float)):
        value = torch.scalar_tensor(value, dtype=tensor.dtype, device=tensor.device)
    tensor, index = _apply_symbols(session, tensor, index)
    indices = index if type(index) is tuple else (index,)
    if (
        type(value) is SymbolicTensor
        and indices
        and all(isinstance(i, torch.Tensor) for i in indices)
    ):
        # PyTorch would first ask whether the value's leading sizes are 1, which splits the path.
        rank = (
            max(i.ndim - _dims_taken(i) + 1 for i in indices)
            + tensor.ndim
            - sum(map(_dims_taken, indices))
        )
        if value.ndim <= rank and all(i.ndim for i in indices):
            tensor.index_put_(indices, value)
            return
    func(tensor, index, value)


_handles("tensor as_tensor asarray new_tensor")(_literals.make_tensor)
_handles("new")(_literals.new_tensor)


@_handles("uniform_ normal_ normal exponential_ bernoulli_ bernoulli")
@_handles("_fused_sgd_ _fused_adam_ _fused_adamw_")
def _with_floats(session: Session, func: Handler, /, *args: Any, **kwargs: Any) -> Any:
    """These take plain floats, so each symbol travels as a marker that dispatch swaps back."""

    def marker(value: Any) -> Any:
        if not is_symbol(value) or session.transforms:  # whose rules may compute with it
            return pinned(value)
        code = math.ldexp(math.pi, -700 - len(session.smuggled))
        session.smuggled[code] = calculate("float", float, value)
        return code

    try:
        return func(*map(marker, args), **{key: marker(value) for key, value in kwargs.items()})
    finally:
        session.smuggled.clear()


@_handles("dropout dropout_")
def _dropout(session: Session, func: Handler, tensor: Any, p: Any, train: Any, /) -> Any:
    if not is_symbol(p) or not 0 < p < 1:
        return func(tensor, p, train)
    if not train:
        return tensor
    if not tensor.is_cpu or session.transforms:  # there eager draws otherwise
        return func(tensor, pinned(p), train)
    noise = _with_floats(session, torch.Tensor.bernoulli_, torch.empty_like(tensor), 1 - p).div_(
        1 - p
    )
    return tensor.mul_(noise) if func.__name__ == "dropout_" else tensor * noise


@_handles("scaled_dot_product_attention")
def _attend(session: Session, func: Handler, /, *args: Any, **kwargs: Any) -> Any:
    """Eager adds the mask to the scores in place; under a mode, PyTorch lets it enlarge them."""
    result = func(*args, **kwargs)
    given = dict(zip(("query", "key", "value", "attn_mask"), args, strict=False), **kwargs)
    if given.get("attn_mask") is None:
        return result
    query, key, mask = (
        with_own_symbols(given[name].shape)[::-1] for name in ("query", "key", "attn_mask")
    )
    # From PyTorch 2.14 on, inputs of three dimensions get a fourth for the length of the call.
    fits: Any = len(mask) <= max(len(query), len(key)) or result.ndim == len(query)
    # From the last dimension on: keys, queries, and the batches that the two broadcast to.
    scores = [(key[1], 1), (query[1], 1), *itertools.zip_longest(query[2:], key[2:], fillvalue=1)]
    for size, (one, other) in zip(mask, scores, strict=False):
        fits &= (size == 1) | (size == one) | (size == other)
    if not fits:
        session.refuse_unless_it_raises("it goes on after attention has refused its mask")
        raise RuntimeError("the attention mask is larger than the scores")
    return result


def _squeezes_batch(session: Session, *operands: Any) -> bool:
    """PyTorch would squeeze the product in place, which pins the size of a batch under `vmap`."""
    ranks = [getattr(x, "ndim", 1) for x in operands] if session.transforms else None
    return ranks in ([1, 2], [1, 2, 1])


@_handles("matmul __matmul__")
def _matmul(session: Session, func: Handler, /, *args: Any, **kwargs: Any) -> Any:
    if not kwargs and _squeezes_batch(session, *args):
        return func(args[0].unsqueeze(0), *args[1:]).squeeze(0)
    return func(*args, **kwargs)


def _widens(weight: torch.Tensor, bias: torch.Tensor) -> bool:
    """Eager may add the bias in place. Under a mode, PyTorch lets it widen the result's dtype."""
    cast = torch.is_autocast_enabled(bias.device.type) and bias.dtype != torch.float64
    return bias.dtype != weight.dtype and not (cast and bias.is_floating_point())


@_handles("linear")
def _linear(session: Session, func: Handler, /, *args: Any, **kwargs: Any) -> Any:
    if len(args) == 3 and all(isinstance(x, torch.Tensor) for x in args) and _widens(*args[1:]):
        return call_opaque(session, func, args, kwargs)
    if not kwargs and _squeezes_batch(session, *args):
        return func(args[0].unsqueeze(0), *args[1:]).squeeze(0)
    return func(*args, **kwargs)
