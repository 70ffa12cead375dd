"""Joins after a backward pass, where a loss is still held although its graph has been freed.

Each such tensor is replaced by one whose history is a single node, which is alike on every turn.
"""

from __future__ import annotations

import operator
from typing import Any

import torch

from rushlight._autograd import _history
from rushlight._autograd._nodes import Spent
from rushlight._autograd._subgraphs import attach
from rushlight._torch import _private
from rushlight._torch._autograd_graph import is_leaf, key_of, nodes_behind
from rushlight._trace._session import Deferred, Remnant, Session, current


class Dropped(Spent):
    """For a history that a backward pass could still have gone some way through."""

    @staticmethod
    def backward(ctx: Any, *_: Any) -> Any:
        current().recording.blame(ctx.site)


def _leaves_if_spent(session: Session, tensor: torch.Tensor, others: list[Any]) -> Any:
    """The older tensors behind it, if every way to those and to the other edges would raise."""
    nodes = list(nodes_behind([tensor.grad_fn], session.is_older_node))
    leaves = [node for node in nodes if is_leaf(node)]
    inner = [node for node in nodes if not is_leaf(node)]
    is_plain = _private.base_of(tensor) is None and not any(
        isinstance(node, Dropped._backward_cls)
        or any(child and session.is_older_node(child) for child, _ in node.next_functions)
        for node in inner
    )
    stops = [*others, *((leaf, 0) for leaf in leaves)]
    if not is_plain or not _history.Group(inner, [key_of(tensor)], stops).is_spent():
        return None
    originals = [session.originals.get(id(leaf.variable), leaf.variable) for leaf in leaves]
    pairs = zip(leaves, originals, strict=True)
    return [(leaf.variable, x) for leaf, x in pairs if session.recording.is_older(x)] or None


def _remnant(session: Session, alias: torch.Tensor, leaves: Any, site: int) -> Remnant:
    if leaves:
        attach(Spent, (None, (alias,)), *(leaf for leaf, _ in leaves))
    else:
        attach(Dropped, (None, (alias,)), torch.empty(0, device="cpu", requires_grad=True))
        session.has_dropped_history = True
        alias.grad_fn.site = site  # type: ignore[union-attr]
    return Remnant(alias, alias.grad_fn, tuple(original for _, original in leaves or ()))


def cut(session: Session, tensors: list[torch.Tensor], site: int) -> Any:
    """Gives each tensor's replacement by id, or its place among the last if none has moved on."""
    places = {id(x.tensor): k for k, x in enumerate(session.remnants) if x.tensor.grad_fn is x.node}
    if len({id(tensor) for tensor in tensors}) == len(session.remnants) and all(
        id(tensor) in places for tensor in tensors
    ):
        return [places[id(tensor)] for tensor in tensors]
    if torch.is_inference_mode_enabled():  # in which nothing gets a history
        session.recording.blame(site)
    recording, distinct = session.recording, {id(tensor): tensor for tensor in tensors}
    edges = {key: recording.unrecorded(key_of, tensor) for key, tensor in distinct.items()}
    session.remnants = []
    for key, tensor in distinct.items():
        others = [edge for other, edge in edges.items() if other != key]
        leaves = recording.unrecorded(_leaves_if_spent, session, tensor, others)
        session.remnants.append(
            recording.unrecorded(_remnant, session, tensor.detach(), leaves, site)
        )
    return {key: each.tensor for key, each in zip(distinct, session.remnants, strict=True)}


def vet_results(session: Session, results: list[torch.Tensor]) -> None:
    for node in nodes_behind([result.grad_fn for result in results], session.is_older_node):
        if isinstance(node, Dropped._backward_cls):
            session.recording.blame(vars(node)["site"])


def substitute(session: Session, substitutes: dict[int, Deferred]) -> None:
    """For a snapshot at a join."""
    vet_results(session, [each.tensor for each in session.remnants])
    for tensor, _, leaves in session.remnants:
        made = None, (_history.unattached(tensor, False),)
        substitutes[id(tensor)] = Deferred(
            operator.getitem, (Deferred(attach, (Spent, made, *leaves)), 0)
        )
