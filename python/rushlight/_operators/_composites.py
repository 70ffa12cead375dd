"""Functions of PyTorch that would go wrong if a recording simply watched their operators.

Some touch memory behind the dispatcher, and some take another route while a dispatch mode is
active. Each goes to the host as a whole, or has another way to the same result.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from rushlight._operators import _recurrent
from rushlight._operators._opaque import call_opaque, needs_gradients
from rushlight._operators._tensor_calls import Handler, to_list
from rushlight._torch import _private
from rushlight._trace._session import Session
from rushlight._trace._tensors import SymbolicTensor, real

ROUTES: dict[str, Handler] = {}


def _routes(names: str) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        ROUTES.update(dict.fromkeys(names.split(), handler))
        return handler

    return register


def call_whole(session: Session, func: Handler, /, *args: Any, **kwargs: Any) -> Any:
    """Composites are taken apart on the level of autograd. Below it they reach the mode whole."""
    if needs_gradients(args, kwargs):
        session.recording.refuse(
            f"gradients would have to pass through {func.__name__}, which no recording can see into"
        )
    with _private.below_autograd():
        return func(*args, **kwargs)


@_routes("linalg_svdvals linalg_eigvals linalg_eigvalsh linalg_matrix_rank linalg_cond")
@_routes("linalg_norm linalg_matrix_norm nuclear_norm svd")
def _values_only(session: Session, func: Handler, /, *args: Any, **kwargs: Any) -> Any:
    """Under a mode these compute the vectors too, as eager does only for gradients."""
    if needs_gradients(args, kwargs):
        return func(*args, **kwargs)
    return call_whole(session, func, *args, **kwargs)


@_routes("max_pool1d")
def _max_pool1d(session: Session, func: Handler, /, *args: Any, **kwargs: Any) -> Any:
    """Without gradients, eager has a kernel of its own on the CPU, whose result is contiguous."""
    tensor = args[0] if args else None
    if needs_gradients(args, kwargs) or (tensor is not None and not tensor.is_cpu):
        return func(*args, **kwargs)
    if tensor is None or not tensor.is_floating_point():
        return call_opaque(session, func, args, kwargs)
    return func(*args, **kwargs).clone(memory_format=torch.contiguous_format)


@_routes("tensor_split")
def _tensor_split(session: Session, func: Handler, /, *args: Any, **kwargs: Any) -> Any:
    tensor, *others = (*args, *kwargs.values())
    if not any(isinstance(other, torch.Tensor) for other in others):
        return func(*args, **kwargs)
    places: Any = args[1] if len(args) > 1 else kwargs.get("tensor_indices_or_sections")
    if not args or places.dtype != torch.int64 or places.ndim > 1 or not places.is_cpu:
        return call_whole(session, func, *args, **kwargs)
    dim = args[2] if len(args) > 2 else kwargs.get("dim", 0)
    numbers = to_list(session, torch.Tensor.tolist, places)
    parts = torch.tensor_split(tensor, numbers, dim)
    return list(parts) if _private.operator_name(func) else parts


@_routes("_pack_padded_sequence _pad_packed_sequence")
def _recomputed(session: Session, func: Handler, /, *args: Any, **kwargs: Any) -> Any:
    return call_opaque(session, func, args, kwargs)


@_routes("pad_sequence")
def _pad_sequence(session: Session, func: Handler, /, *args: Any, **kwargs: Any) -> Any:
    """Its C++ reads plain sizes, which would take a path for each set of lengths."""
    if args and any(type(sequence) is SymbolicTensor for sequence in args[0]):
        return call_opaque(session, func, args, kwargs)
    return func(*args, **kwargs)


def _is_cudnns(x: torch.Tensor) -> bool:
    with _private.modes_set_aside():
        return x.is_cuda and torch.cudnn_is_acceptable(real(x))


@_routes("lstm gru rnn_tanh rnn_relu")
def _recur(session: Session, func: Handler, /, *args: Any, **kwargs: Any) -> Any:
    """A packed sequence adds its batch sizes, which moves the weights to fourth place."""
    x = args[0] if args else kwargs.get("input", kwargs.get("data"))
    if isinstance(x, torch.Tensor) and session.recording.unrecorded(_is_cudnns, x):
        # cuDNN keeps the state of its dropout, and a reserve for its backward, out of sight.
        trains = (
            kwargs.get("train", True) if kwargs else args[6 + isinstance(args[3], list | tuple)]
        )
        if trains or needs_gradients(args, kwargs):
            session.recording.ask_for_python("it trains an RNN of cuDNN's")
        return call_opaque(session, func, args, kwargs)
    if len(args) == 9 and isinstance(args[3], list | tuple):
        return call_opaque(session, func, args, kwargs, draws=bool(args[7] and args[6] > 0))
    if kwargs:
        return call_whole(session, func, *args, **kwargs)
    if func.__name__ == "lstm" and _recurrent.can_unroll(*args):
        return _recurrent.unrolled_lstm(*args)
    return func(*args, **kwargs)


@_routes("ctc_loss")
def _ctc_loss(session: Session, func: Handler, /, *args: Any, **kwargs: Any) -> Any:
    """Lengths that come as lists are copied into a tensor behind the dispatcher."""
    if len(args) > 3 and all(isinstance(lengths, torch.Tensor) for lengths in args[2:4]):
        return func(*args, **kwargs)
    return call_opaque(session, func, args, kwargs)


@_routes("affine_grid_generator")
def _affine_grid(session: Session, func: Handler, /, *args: Any, **kwargs: Any) -> Any:
    """Where a size is 1, its backward makes a tensor behind the dispatcher."""
    sizes = args[1] if len(args) > 1 else kwargs["size"]
    if needs_gradients(args, kwargs) and any(size <= 1 for size in sizes[2:]):
        return call_opaque(session, func, args, kwargs)
    return func(*args, **kwargs)
