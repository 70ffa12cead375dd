"""The backward of results that a native forward has computed.

A part of the recording's own autograd graph is kept as a template whose saved tensors are holes.
Each native forward fills them with extra results, and the backward is the engine running the
template: a function like any other, compiled when it is first needed.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.autograd.graph import GradientEdge

from rushlight._operators._modes import PlainMode
from rushlight._torch._autograd_graph import (
    Edge,
    Gradients,
    differentiate,
    edge_of,
)
from rushlight._trace import _followed
from rushlight._trace._saved import OVERWRITTEN, Saved
from rushlight._trace._session import Session, active, recording_lock
from rushlight._trace._symbols import Node, example, is_symbol
from rushlight._trace._tensors import stand_in

Unpack = Callable[[int], torch.Tensor]
End = tuple[GradientEdge, Any]  # a stop, and the tensor of the caller's graph that it stands for


class _Running(threading.local):
    filling: tuple[dict[Saved, int], Unpack] | None = None


_running = _Running()


def filling_of(hole: Saved) -> torch.Tensor:
    assert _running.filling
    places, unpack = _running.filling
    if hole not in places:
        raise RuntimeError(OVERWRITTEN)
    return unpack(places[hole])


@dataclass(eq=False)
class Template:
    roots: list[GradientEdge]
    stops: list[GradientEdge]  # its leaves, and the roots of other templates
    holes: dict[Saved, int]  # their places among the tensors that a forward saves
    is_whole: bool  # the function has freed or overwritten nothing that it needs
    behind_saved: list[bool]  # by stop: a way to it saves something, if only a number
    calls_python: bool  # a custom function's backward, which may have effects
    splits: bool  # passes for different stops may have no saved tensor in common
    nodes: list[list[Node]]  # the symbols that the graph holds, grouped by value
    contexts: list[Any]  # of custom functions, whose attributes each forward gives
    size: int  # in nodes of autograd
    saves_roots: list[tuple[int, int]] = field(default_factory=list)  # a hole and the root in it
    backward: Any = None
    under_create_graph: Any = None  # likewise, but its results have a history
    # By their roots: those of the same nodes, for gradients that arrive at what the nodes save.
    inner: dict[tuple[Edge, ...], Template] = field(default_factory=dict)
    blanks: list[torch.Tensor] = field(default_factory=list)  # for the roots of such a one
    met_again: dict[Edge, int] = field(default_factory=dict)  # `saves_roots`, which those keep

    @contextmanager
    def filled(
        self, unpack: Unpack, values: Sequence[Any], session: Session | None = None
    ) -> Iterator[None]:
        """The `values` are a number for each symbol, and then the attributes of each context."""
        numbers, attributes = values[: len(self.nodes)], values[len(self.nodes) :]
        with recording_lock:
            for context, own in zip(self.contexts, attributes, strict=True):
                context.__dict__ = own
            outer, _running.filling = _running.filling, (self.holes, unpack)
            for nodes, number in zip(self.nodes, numbers, strict=True):
                id = (
                    number.node.id
                    if is_symbol(number)
                    else session.recording.constant(number)
                    if session
                    else 0
                )
                for node in nodes:
                    node.session, node.id, node.example = session, id, example(number)
            try:
                yield
            finally:
                _running.filling = outer
                for context in self.contexts:
                    context.__dict__ = {}
                for node in (node for nodes in self.nodes for node in nodes):
                    node.session = None

    def differentiate(self, *values: Any) -> Gradients:
        """The function that is compiled as the backward: saved tensors, values, then gradients."""
        unpack, values = values.__getitem__, values[len(self.holes) :]
        count = len(self.nodes) + len(self.contexts)
        numbers, gradients = values[:count], values[count:]
        if not (session := active()):
            ends = [(stop, None) for stop in self.stops]
            with torch.no_grad():
                return in_eager((self, unpack, numbers), self.roots, gradients, ends)
        return self.record(session, unpack, numbers, gradients, self.stops)

    def record(
        self,
        session: Session,
        unpack: Unpack,
        numbers: Sequence[Any],
        gradients: Gradients,
        stops: Sequence[GradientEdge],
        create: bool = False,
    ) -> Gradients:
        session.refuse_anomaly_mode()
        given = [
            (r, stand_in(session, g))
            for r, g in zip(self.roots, gradients, strict=True)
            if g is not None
        ]
        unrecorded = session.recording.unrecorded
        attributes = [_followed.copy_of(own) for own in numbers[len(self.nodes) :]]
        before = [[*map(id, own.values())] for own in attributes]
        filling = unrecorded(
            self.filled, unpack, (*numbers[: len(self.nodes)], *attributes), session
        )
        unrecorded(filling.__enter__)
        try:
            found = differentiate(given, stops, create, unrecorded=unrecorded)
        finally:
            unrecorded(filling.__exit__, None, None, None)
        if before != [[*map(id, own.values())] for own in attributes]:
            session.recording.refuse("a custom function's backward changes its context")
        return found


def blank(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """Stands for a value of which the graph needs only the form."""
    return torch.empty_strided(shape, (0,) * len(shape), dtype=dtype, device=device)


def in_eager(
    filling: tuple[Template, Unpack, Sequence[Any]],
    roots: Sequence[Any],
    gradients: Gradients,
    ends: Sequence[End],
    later: Sequence[End] = (),
) -> Gradients:
    """Runs a template on PyTorch's operators. Higher derivatives also stop at the `later` ends."""
    filling[0].backward._capture.note_pass_on_operators(filling[0].size)
    create = torch.is_grad_enabled() and bool(ends)
    tracked = {id(g): g for g in gradients if create and g is not None and g.requires_grad}
    cut = {key: g.detach().requires_grad_() for key, g in tracked.items()}
    given = [
        (r, cut.get(id(g), g))
        for r, g in zip(roots, gradients, strict=True)
        if g is not None and r is not None
    ]
    with Template.filled(*filling), PlainMode() if filling[0].nodes else nullcontext():
        own = [root.node for root in filling[0].roots]
        results = differentiate(given, [stop for stop, _ in ends], create, own)
    if not create:
        return results
    ends = [*ends, *later, *((edge_of(cut[key]), g) for key, g in tracked.items())]
    return _Higher.apply((filling, results, ends), *(tensor for _, tensor in ends))  # type: ignore[no-any-return]


class _Higher(torch.autograd.Function):
    """Joins gradients whose history lies in a template to the graph of the caller."""

    @staticmethod
    def forward(ctx: Any, link: Any, *_: torch.Tensor) -> Gradients:
        ctx.link = link
        ctx.set_materialize_grads(False)
        results = tuple(None if r is None else r.detach() for r in link[1])
        ctx.mark_non_differentiable(
            *(
                d
                for d, r in zip(results, link[1], strict=True)
                if r is not None and not r.requires_grad
            )
        )
        return results

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor | None) -> Gradients:
        filling, results, ends = ctx.link
        roots = [r if r is not None and r.requires_grad else None for r in results]
        return None, *in_eager(filling, roots, gradients, ends)
