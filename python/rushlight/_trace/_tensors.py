"""The tensors that a recording puts in the place of real ones."""

from __future__ import annotations

from typing import Any

import torch
from torch.autograd.graph import saved_tensors_hooks

from rushlight._torch import _private
from rushlight._trace._session import Session


class SymbolicTensor(torch.Tensor):
    """A real tensor whose sizes PyTorch sees as symbols. It lives only as long as its recording."""

    __slots__ = ("actual",)
    actual: torch.Tensor

    __torch_function__ = _private.no_torch_function

    @classmethod
    def __torch_dispatch__(cls, func: Any, *_: Any, **__: Any) -> Any:  # type: ignore[override]
        raise RuntimeError(f"{func} got a symbolic tensor outside its recording")


def make_tensor(inner: torch.Tensor, sizes: tuple[Any, ...], strides: tuple[Any, ...]) -> Any:
    tensor = _private.wrapper_tensor(SymbolicTensor, inner, sizes, strides)
    tensor.actual = inner
    return tensor


def real(value: Any) -> Any:
    return value.actual if type(value) is SymbolicTensor else value


def stand_in(session: Session, tensor: torch.Tensor) -> torch.Tensor:
    """What operators get for a tensor that is older than the call."""
    if known := session.standins.get(id(tensor)):
        return known[1]
    if not session.recording.is_older(tensor):
        return tensor
    return _private.outside_transforms(_make_standin, session, tensor)  # type: ignore[no-any-return]


def _note_history(session: Session, tensor: torch.Tensor) -> None:
    owners = tensor, _private.base_of(tensor)
    session.older_nodes.update(x.grad_fn for x in owners if x is not None and x.grad_fn)


def _make_standin(session: Session, tensor: torch.Tensor) -> torch.Tensor:
    recording = session.recording
    session.standins[id(tensor)] = tensor, tensor
    recording.unrecorded(_note_history, session, tensor)
    if session.detached and tensor.requires_grad:
        standin = _private.TensorBase.detach(tensor)
        recording.unrecorded(standin.requires_grad_)
    elif recording.is_symbolic_input(tensor):
        gradients = recording.unrecorded(torch.set_grad_enabled, True)
        standin = _private.kernel_of(torch.ops.aten.alias.default)(tensor)
        recording.unrecorded(gradients.__exit__, None, None, None)
    else:
        return tensor
    session.standins[id(tensor)] = tensor, standin
    session.originals[id(standin)] = tensor
    return standin  # type: ignore[no-any-return]


def plain_saving() -> saved_tensors_hooks:
    """For autograd that is no part of the function: keeps it from a recording's hooks."""
    return saved_tensors_hooks(torch.Tensor.detach, lambda saved: saved)


def strided_view(
    base: torch.Tensor,
    dtype: torch.dtype,
    sizes: tuple[int, ...],
    strides: tuple[int, ...],
    offset: int,
    conjugated: bool,
    negated: bool,
) -> torch.Tensor:
    """A view of another dtype or with other lazy bits. `offset` counts from base's start."""
    start = base.storage_offset() * base.element_size() // dtype.itemsize
    view = torch.empty(0, dtype=dtype, device=base.device)
    view.set_(base.untyped_storage(), start + offset, sizes, strides)
    view = view.conj() if conjugated else view
    return _private.negated(view) if negated else view
