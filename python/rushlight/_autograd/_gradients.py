"""Autograd inside a recording: what it saves, custom functions, and backward passes."""

from __future__ import annotations

import functools
import inspect
import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction
from torch.autograd.graph import saved_tensors_hooks

from rushlight import _core
from rushlight._autograd._templates import filling_of
from rushlight._torch import _private
from rushlight._torch._autograd_graph import edge_of, is_leaf, nodes_behind
from rushlight._trace import _followed
from rushlight._trace._saved import SAVES_NOTHING, Saved
from rushlight._trace._session import Session, active, current
from rushlight._trace._tensors import stand_in

_gradient_dtype = _private.TensorBase.grad_dtype.__get__
_is_leaf = _private.TensorBase.is_leaf.__get__


def _leaves_behind(session: Session, roots: Sequence[Any]) -> list[torch.Tensor]:
    leaves = [r for r in roots if torch.is_tensor(r) and not r.grad_fn]
    with _private.modes_set_aside():
        nodes = [edge_of(r).node for r in roots if not torch.is_tensor(r) or r.grad_fn]
    for node in nodes_behind(nodes):
        leaf = session.originals.get(id(node.variable), node.variable) if is_leaf(node) else None
        if session.is_older_node(node) if leaf is None else not leaf.is_leaf:
            session.recording.refuse_older(
                "it backpropagates through a graph that is older than the call"
            )
        if leaf is not None:
            leaves.append(leaf)
    return leaves


def guard_gradient_dtype(session: Session, tensor: torch.Tensor) -> torch.dtype | None:
    """What the engine casts the tensor's gradients to."""
    if not tensor.is_leaf:
        return tensor.dtype
    # For any other tensor the guard fails by an exception of C++, which takes longer than a call.
    if type(tensor) is torch.Tensor:
        session.recording.probe(tensor, _is_leaf)
    return session.recording.probe(tensor, _gradient_dtype)  # type: ignore[no-any-return]


def _guard_leaves(session: Session, leaves: list[torch.Tensor], accumulates: bool) -> None:
    recording = session.recording
    for leaf in leaves:
        if session.detached and leaf.grad_dtype != leaf.dtype:
            recording.refuse("it needs gradients in another dtype than their tensor's")
        if accumulates and recording.probe(leaf, _core.has_accumulator_hooks):
            recording.refuse("it accumulates a gradient under a hook on an AccumulateGrad node")
    _followed.guard_hooks(leaves, accumulates)


def _pass_gradient(leaf: torch.Tensor, create: bool, gradient: torch.Tensor) -> Any:
    return _private.run_backward((leaf,), (gradient,), True, create, (leaf,), True, False)[0]


def _move_gradient(leaf: torch.Tensor, create: bool, standin: torch.Tensor) -> None:
    gradient, standin.grad = standin.grad, None
    if gradient is not None:
        _private.run_backward((leaf,), (gradient,), True, create, (), True, True)


def _relay(
    session: Session, leaves: list[torch.Tensor], create: bool, accumulates: bool
) -> list[Any]:
    """Lets what reaches a leaf's stand-in go on to the leaf's own hooks and `.grad`."""
    handles = []
    for leaf in leaves:
        standin = session.standins.get(id(leaf), (leaf, leaf))[1]
        if standin is not leaf and accumulates:
            hook = functools.partial(_move_gradient, leaf, create)
            handles.append(standin.register_post_accumulate_grad_hook(hook))
        elif standin is not leaf and _private.has_hooks(leaf):
            handles.append(standin.register_hook(functools.partial(_pass_gradient, leaf, create)))
    return handles


def backward_inside(
    roots: Any, gradients: Any, keep: bool, create: bool, inputs: Any, /, *args: Any, **kwargs: Any
) -> Any:
    """Replaces the entry to the autograd engine."""
    session = current()
    recording = session.recording
    session.refuse_anomaly_mode()
    session.ran_backward = True
    accumulates = kwargs["accumulate_grad"]
    if session.detached:
        roots, inputs = (
            tuple([stand_in(session, x) if isinstance(x, torch.Tensor) else x for x in values])
            for values in (roots, inputs)
        )
    leaves = recording.unrecorded(_leaves_behind, session, roots)
    if {*map(id, leaves)} & {id(leaf) for leaf, _, _ in session.cut}:
        recording.ask_for_python("it runs a backward pass through a loop or many branches")
    session.refuse_outer_hooks("it runs a backward pass under its caller's saved_tensors_hooks")
    if _private.enforces_grad_layout:
        recording.probe(None, _private.enforces_grad_layout)
    leaves = [session.originals.get(id(leaf), leaf) for leaf in leaves]
    older = [leaf for leaf in leaves if recording.is_older(leaf)]
    _guard_leaves(session, older, accumulates)
    relayed = older if session.detached else []
    handles = recording.unrecorded(_relay, session, relayed, create, accumulates)
    try:
        return _private.run_backward(roots, gradients, keep, create, inputs, *args, **kwargs)
    finally:
        for handle in handles:
            recording.unrecorded(handle.remove)


def apply_function(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Replaces `Function.apply`, which does not pass the function mode."""
    session = current()
    if _private.are_transforms_active():
        session.recording.refuse(f"it applies {cls.__name__} inside a function transform")
    session.recording.unrecorded(session.committer.note_maker, cls)
    args = tuple(stand_in(session, x) if isinstance(x, torch.Tensor) else x for x in args)
    if cls.setup_context is not torch.autograd.Function.setup_context:
        bound = session.recording.unrecorded(
            lambda: inspect.signature(cls.forward).bind(*args, **kwargs)
        )
        session.recording.unrecorded(bound.apply_defaults)
        args, kwargs = bound.args, {}
    results = super(torch.autograd.Function, cls).apply(*args, **kwargs)
    session.recording.unrecorded(_mark_if_it_saves_nothing, results)
    return results


def _mark_if_it_saves_nothing(results: Any) -> None:
    """Once a pass has freed the node, that can no longer be told."""
    for result in results if isinstance(results, tuple) else (results,):
        node = result.grad_fn if isinstance(result, torch.Tensor) else None
        if isinstance(node, BackwardCFunction) and _private.packed_by(node) == []:
            node.metadata[SAVES_NOTHING] = True


def saving(session: Session) -> saved_tensors_hooks:
    """Hooks for a recording. They also keep it from the hooks of whoever called the function."""

    # A template holds `pack` where the collector cannot see it, and the session holds the weights.
    reference = weakref.ref(session)

    def pack(tensor: torch.Tensor) -> Saved | torch.Tensor:
        session = reference()
        assert session
        if session.recording.unrecorded(_private.is_zero_tensor, tensor):
            return tensor  # which has no memory for a program to fill
        kept, is_wrapper = session.originals.get(id(tensor)), _private.is_wrapper(tensor)
        if is_wrapper:  # `detach` would cut the levels below it too
            kept = session.recording.unrecorded(getattr, tensor, "data")
        elif kept is None:
            kept = _private.TensorBase.detach(tensor)
        saved = Saved(kept, session.recording.unrecorded(_private.version_of, kept))
        session.last_saved = weakref.ref(saved)
        if session.detached and not is_wrapper:
            session.saved.append(session.last_saved)
        return saved

    return saved_tensors_hooks(pack, _unpack)


def _unpack(saved: Saved | torch.Tensor) -> torch.Tensor:
    if isinstance(saved, torch.Tensor):
        return saved
    session = active()
    if saved.tensor is None:
        tensor = filling_of(saved)
    else:
        tensor = session.recording.unrecorded(saved.unpack) if session else saved.unpack()
    return stand_in(session, tensor) if session else tensor
