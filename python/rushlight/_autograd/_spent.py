"""Joins across history that no backward pass is to go through: that of a loss whose graph has been
freed, and that of dead variables.

Such a tensor keeps its graph, and the state key describes what a pass could still do with that.
"""

from __future__ import annotations

import weakref
from collections.abc import Container, Iterable
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction

from rushlight._autograd import _history
from rushlight._autograd._nodes import Spent
from rushlight._autograd._subgraphs import attach
from rushlight._torch import _private
from rushlight._torch._autograd_graph import Edge, edges_from, is_leaf, key_of, nodes_behind
from rushlight._trace._saved import Saved
from rushlight._trace._session import Session, current
from rushlight._trace._symbols import is_symbol, present

_MOST_DESCRIBED = 500  # nodes
_PLAIN = {bool, int, float, str, type(None), torch.dtype}


class Dropped(Spent):
    """For a live history that a backward pass could still have gone through. That none will is
    a guess, which lets a loop close although the history grows."""

    @staticmethod
    def backward(ctx: Any, *_: Any) -> Any:
        current().recording.blame(ctx.site)


class _Hidden(Exception):
    """Two graphs that are described alike might still differ."""


def _is_dropped(node: Any) -> bool:
    return isinstance(node, Dropped._backward_cls)


class _Graph:
    """Behind the tensors of a state key."""

    def __init__(self, session: Session, tensors: Iterable[torch.Tensor]) -> None:
        self.session = session
        self.tensors: dict[int, torch.Tensor] = {}
        pending = list(tensors)[::-1]
        while pending:
            if id(tensor := pending.pop()) not in self.tensors and not self.is_older(tensor):
                self.tensors[id(tensor)] = tensor
                pending += [x for x in self.relatives(tensor) if x is not None and x.requires_grad]
        self.edges = {key: key_of(x) for key, x in self.tensors.items() if x.grad_fn}
        self.closed: dict[Any, bool] = {}  # by node

    def is_older(self, tensor: torch.Tensor) -> bool:
        return id(tensor) in self.session.originals or self.session.recording.is_older(tensor)

    @staticmethod
    def relatives(tensor: torch.Tensor) -> tuple[Any, Any]:
        return _private.base_of(tensor), _history.gradient_of(tensor)

    def _is_end(self, node: Any) -> bool:
        return is_leaf(node) or _is_dropped(node) or self.session.is_older_node(node)

    def _is_closed(self, node: Any) -> bool:
        if node not in self.closed:
            self.closed[node] = self._is_end(node) or _history.is_broken(node)
        return self.closed[node]

    def ends_behind(self, root: Any) -> tuple[Any, ...]:
        """For a node that is not open. Remembered, since a running total leads to every turn."""
        known = self.session.ends_behind
        if root not in known:
            nodes = [*nodes_behind([root], lambda node: node in known or self._is_end(node))]
            out = [child for node in nodes for child, _ in edges_from(node)] or [root]
            ends = ((node,) if self._is_end(node) else known.get(node, ()) for node in out)
            known[root] = tuple({end: None for each in ends for end in each})
        return known[root]

    def open_nodes(self, edges: Iterable[Edge], stops: Container[Edge]) -> set[Any]:
        """Those by which a pass could get from the edges to an end or a stop without raising."""
        nodes = [*nodes_behind([node for node, _ in edges], self._is_closed)]
        found: set[Any] = set()
        count = -1
        while count < len(found):
            count = len(found)
            for node in sorted(nodes, key=_private.sequence_number):
                if any(e[0] in found or e in stops or self._is_end(e[0]) for e in edges_from(node)):
                    found.add(node)
        return found

    def to_drop(self, live: Iterable[torch.Tensor]) -> list[torch.Tensor]:
        """If a live history is open, then all that are: they may share it, and grow with it."""
        edges = {self.edges[id(tensor)] for tensor in live}
        is_open = self.open_nodes(edges, edges)
        opened = self.open_nodes(self.edges.values(), {*self.edges.values()}) if is_open else ()
        return [
            self.tensors[key]
            for key, (node, _) in self.edges.items()
            if not _is_dropped(node) and (node in opened or self._leads_to_dropped(node))
        ]

    def _leads_to_dropped(self, node: Any) -> bool:
        return self.session.has_dropped_history and any(map(_is_dropped, nodes_behind([node])))


class _Description:
    """A text, and the tensors and symbols that it numbers."""

    def __init__(self, graph: _Graph) -> None:
        self.graph, self.session = graph, graph.session
        self.objects: dict[int, tuple[int, Any]] = {}
        self.saved: list[Saved] = []
        self.open = graph.open_nodes(graph.edges.values(), {*graph.edges.values()})
        if len(self.open) > _MOST_DESCRIBED:
            raise _Hidden
        self.numbers = {node: k for k, (node, _) in enumerate(graph.edges.values())}
        self.pending = list(self.numbers)
        self.parts = [*map(self._tensor, graph.tensors.values())]
        self.parts += map(self._node, self.pending)  # which grows meanwhile

    def _value(self, value: Any) -> Any:
        if type(value) in (tuple, list, torch.Size):
            return [*map(self._value, value)]
        if is_symbol(value) and value.node.id < 0:
            raise _Hidden
        value = present(value.node) if is_symbol(value) else value
        if not (is_symbol(value) or isinstance(value, torch.Tensor)):
            return value
        value = self.session.originals.get(id(value), value)
        return (self.objects.setdefault(id(value), (len(self.objects), value))[0],)

    def _tensor(self, tensor: torch.Tensor) -> Any:
        base, gradient = self.graph.relatives(tensor)
        flags = tensor.retains_grad, base is not None and _private.forbids_writes(tensor)
        edge = self.graph.edges.get(id(tensor))
        return self._value([tensor, base, gradient]), flags, edge and self._edge(edge)

    def _edge(self, edge: Edge) -> Any:
        node, place = edge
        if node is None:
            return None
        if is_leaf(node):
            return self._value(node.variable)
        if self.session.is_older_node(node):
            inputs = (x for x in self.session.recording.inputs() if x.grad_fn)
            if (found := next((x for x in inputs if key_of(x) == edge), None)) is None:
                raise _Hidden
            return self._value(found)
        if node not in self.numbers:
            self.numbers[node] = len(self.graph.edges) + len(self.pending)
            self.pending.append(node)
        return self.numbers[node], place

    def _saved(self, item: Any) -> Any:
        if type(item) is not Saved:  # a number, which autograd wraps
            return item.tolist()
        self.saved.append(item)
        return self._value(item.tensor)

    def _closed(self, node: Any) -> Any:
        """Nobody can tell one new leaf from another unless they hold it."""
        graph = self.graph
        ends = graph.ends_behind(node)
        if not all(map(is_leaf, ends)):
            return [*map(_is_dropped, ends)]
        leaves = [end.variable for end in ends]
        seen = [x for x in leaves if graph.is_older(x) or id(x) in graph.tensors]
        return self._value(seen or leaves[:1])

    def _node(self, node: Any) -> Any:
        if node not in self.open:
            return self._closed(node)
        attributes = vars(node) if isinstance(node, BackwardCFunction) else {}
        if _private.hides_saved_tensors(node) or {*map(type, attributes.values())} - _PLAIN:
            raise _Hidden
        forms = [_private.form_of(node, k) for k in range(_private.result_count(node))]
        return (
            id(type(node)),
            attributes,
            self._value([forms, _private.saved_constants(node)]),
            [*map(self._saved, _private.packed_by(node) or ())],
            [*map(self._edge, node.next_functions)],
        )


def _dropped(alias: torch.Tensor, site: int) -> torch.Tensor:
    attach(Dropped, (None, (alias,)), torch.empty(0, device="cpu", requires_grad=True))
    alias.grad_fn.site = site  # type: ignore[union-attr]
    return alias


def _describe(graph: _Graph) -> tuple[Any, ...] | None:
    try:
        found = _Description(graph)
    except _Hidden:
        return None
    session = graph.session
    kept = [reference for reference in session.saved if reference() in found.saved]
    if len(kept) < len(session.saved):  # which is still to show
        session.saved = [*kept, weakref.ref(Saved(torch.Tensor(), 0))]
    return repr(found.parts), *(value for _, value in found.objects.values())


def cut(
    session: Session, tensors: list[torch.Tensor], live: int, site: int
) -> dict[int, torch.Tensor] | tuple[Any, ...] | None:
    """Of which the first so many are `live`. Gives replacements by id, or else what the state key
    is to hold, if that can be told."""
    recording = session.recording
    graph = recording.unrecorded(_Graph, session, tensors)
    doomed = recording.unrecorded(graph.to_drop, tensors[:live])
    doomed = [tensor for tensor in doomed if id(tensor) in map(id, tensors)]
    if not doomed:
        return recording.unrecorded(_describe, graph)
    if torch.is_inference_mode_enabled():  # in which nothing gets a history
        recording.blame(site)
    session.has_dropped_history = True
    return {id(x): recording.unrecorded(_dropped, x.detach(), site) for x in doomed}


def vet_results(session: Session, outputs: Iterable[torch.Tensor]) -> None:
    if session.has_dropped_history:
        for node in nodes_behind([x.grad_fn for x in outputs if x.grad_fn], session.is_older_node):
            if _is_dropped(node):
                session.recording.blame(vars(node)["site"])
