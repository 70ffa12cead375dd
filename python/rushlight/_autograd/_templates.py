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
    defined,
    differentiate,
)
from rushlight._trace import _followed
from rushlight._trace._saved import OVERWRITTEN, Saved
from rushlight._trace._session import Session, active, recording_lock
from rushlight._trace._symbols import Node, example, is_symbol
from rushlight._trace._tensors import stand_in

Unpack = Callable[[int], torch.Tensor]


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
    exposed: Sequence[int] = ()  # the stops whose tensors the caller may hold, and write to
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

    @contextmanager
    def on_operators(self, unpack: Unpack, numbers: Sequence[Any], *_: Any) -> Iterator[None]:
        """For a pass that PyTorch runs."""
        self.backward._capture.note_pass_on_operators(self.size)
        with self.filled(unpack, numbers), PlainMode() if self.nodes else nullcontext():
            yield

    def differentiate(self, *values: Any) -> Gradients:
        """The function that is compiled as the backward: saved tensors, values, then gradients."""
        unpack, values = values.__getitem__, values[len(self.holes) :]
        count = len(self.nodes) + len(self.contexts)
        numbers, gradients = values[:count], values[count:]
        if not (session := active()):
            with torch.no_grad(), self.on_operators(unpack, numbers):
                return differentiate(defined(self.roots, gradients), self.stops, False)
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
        given = [(root, stand_in(session, g)) for root, g in defined(self.roots, gradients)]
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
