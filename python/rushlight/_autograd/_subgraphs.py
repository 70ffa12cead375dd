"""Passes that PyTorch's engine runs through the nodes behind one node of the caller's graph.

Under `create_graph=True` their results have a history in there, so a later pass may enter those
nodes by several ways. That is harmless where each is linear. A custom function's backward need not
be, and may have effects, so there the ways meet in a junction, which runs the nodes once.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from itertools import compress
from typing import Any, NamedTuple

import torch
from torch.autograd.function import BackwardCFunction
from torch.autograd.graph import GradientEdge

from rushlight._autograd._templates import blank
from rushlight._torch import _private
from rushlight._torch._autograd_graph import (
    Edge,
    Gradients,
    defined,
    differentiate,
    edge_of,
    edges_from,
    key_of,
    nodes_behind,
)

End = tuple[GradientEdge, Any]  # a stop, and the tensor of the caller's graph that it stands for
Given = list[tuple[Any, torch.Tensor]]


class Subgraph(NamedTuple):
    entered: Callable[[Sequence[bool]], AbstractContextManager[Any]]  # by which ends are wanted
    roots: Sequence[Any]
    ends: Sequence[End]
    calls_python: bool
    # Results that their own nodes have saved, which a higher derivative meets, hooks and all.
    met_again: Callable[[], Sequence[End]] = tuple
    inner: Collection[Any] = ()  # the nodes of those, as `differentiate` takes them


def wanted_inputs(ctx: Any) -> list[bool]:
    return vars(ctx).get("wanted") or [_private.is_wanted(node) for node, _ in ctx.next_functions]


def attach(function: Any, *args: Any) -> Any:
    """Skips `Function.apply`, which is slow and only serves transforms that guards rule out."""
    apply = super(torch.autograd.Function, function).apply
    if torch.is_grad_enabled():
        return apply(*args)
    with torch.enable_grad():
        return apply(*args)


def as_they_are(
    tensors: Iterable[torch.Tensor], places: Iterable[int] | None = None
) -> list[torch.Tensor]:
    """Those at the places, or all, then stand for their present edges. A write in place would move
    those, and a higher derivative needs them later."""
    found, was_enabled = list(tensors), torch.is_grad_enabled()
    try:
        _private.set_grad_enabled(True)
        for place in range(len(found)) if places is None else places:
            if not found[place].is_leaf:
                found[place] = _private.untracked_alias(found[place])
    finally:
        _private.set_grad_enabled(was_enabled)
    return found


class Junction:
    """Its node follows the subgraph's own in the engine's order, and has the same edges."""

    def __init__(self, node: Any) -> None:
        self.number = max(_private.sequence_number(node), 1) - 1
        _private.renumber(node, self.number + 1)
        self.result: Callable[[], torch.Tensor | None] = lambda: None  # weakly: its node's
        self.waiting: dict[int, Given] = {}  # by pass
        self.last_pass = -1

    def graph(self) -> Subgraph | None:
        result = self.result()
        return None if result is None else result.grad_fn.graph  # type: ignore[union-attr]

    def takes(self, gradients: Gradients) -> bool:
        """Those of the subgraph's roots, if the running pass has yet to come here."""
        result, graph = self.result(), self.graph()
        if result is None or not graph or self.last_pass == _private.current_pass():
            return False
        if comes := _private.is_wanted(result.grad_fn):
            self.add(defined(graph.roots, gradients))
        return comes

    def add(self, given: Given) -> None:
        self.waiting.setdefault(_private.current_pass(), []).extend(given)

    def entrance(self, graph: Subgraph, edge: Edge) -> End:
        if (result := self.result()) is None:
            result = attach(_Meeting, (self, graph), *(tensor for _, tensor in graph.ends))
            _private.renumber(result.grad_fn, self.number)
            self.result = weakref.ref(result)
        return GradientEdge(*edge), attach(_Entrance, (self, edge), result)


class _Meeting(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, made: Any, *inputs: torch.Tensor) -> torch.Tensor:
        ctx.junction, ctx.graph = made
        ctx.set_materialize_grads(False)
        return blank((), inputs[0].dtype, inputs[0].device)

    @staticmethod
    def backward(ctx: Any, _: Any) -> Gradients:
        junction = ctx.junction
        junction.last_pass = _private.current_pass()
        given = junction.waiting.pop(junction.last_pass, [])
        return None, *_run(ctx.graph, junction, given, wanted_inputs(ctx))


class _Entrance(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, made: Any, result: torch.Tensor) -> torch.Tensor:
        (ctx.junction, ctx.edge), ctx.result = made, result
        ctx.set_materialize_grads(False)
        return blank(*_private.form_of(*ctx.edge))

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Gradients:
        ctx.junction.add(defined([GradientEdge(*ctx.edge)], [gradient]))
        return None, None


class _Higher(torch.autograd.Function):
    """Joins gradients whose history lies in a subgraph to the graph of the caller."""

    @staticmethod
    def forward(ctx: Any, made: Any, *_: torch.Tensor) -> Gradients:
        ctx.graph, gradients = made
        ctx.set_materialize_grads(False)
        results = tuple([None if x is None else x.detach() for x in gradients])
        pairs = zip(results, ctx.graph.roots, strict=True)
        ctx.mark_non_differentiable(*[x for x, root in pairs if x is not None and root is None])
        return results

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor | None) -> Gradients:
        if is_diverted(ctx, gradients):
            return (None,) * (1 + len(ctx.graph.ends))
        return None, *run(ctx, ctx.graph, gradients, [True] * len(ctx.graph.ends))


def _ways_in(graph: Subgraph, roots: Sequence[Any], ends: Sequence[End]) -> tuple[list[Edge], bool]:
    """From new gradients into the subgraph, and whether their own history calls Python."""
    stops = {stop.node for stop, _ in graph.ends}
    starts = [edge_of(root).node for root in graph.roots if root is not None]
    old = stops.union(nodes_behind(starts, stops.__contains__))

    def is_old(node: Any) -> bool:
        return node in old or isinstance(node, _Entrance._backward_cls)

    edges = [key_of(root) for root in roots if root is not None]
    new = [*nodes_behind([node for node, _ in edges], is_old)]
    edges += [edge for node in new for edge in edges_from(node)]
    known = {stop[:2] for stop, _ in ends}
    ways = [edge for edge in dict.fromkeys(edges) if is_old(edge[0]) and edge not in known]
    return ways, any(isinstance(node, BackwardCFunction) for node in new)


def _graph_behind(
    graph: Subgraph,
    junction: Junction | None,
    gradients: Gradients,
    wanted: Sequence[bool],
    inputs: list[End],
) -> Subgraph:
    """Of the gradients that a pass has found, given those `inputs` that it has started from."""
    met_again = graph.met_again()
    ends = [*graph.ends, *met_again, *inputs]
    roots = [x if x is not None and x.requires_grad else None for x in gradients]
    if not junction:
        inner = [*graph.inner, *(stop.node for stop, _ in met_again)]
        return Subgraph(lambda _: graph.entered(wanted), roots, ends, False, inner=inner)
    edges, calls_python = _ways_in(graph, roots, ends)
    ends += [junction.entrance(graph, edge) for edge in edges]
    return Subgraph(lambda _: graph.entered(wanted), roots, ends, calls_python)


def _run(
    graph: Subgraph, junction: Junction | None, given: Given, wanted: Sequence[bool]
) -> Gradients:
    create = torch.is_grad_enabled() and any(wanted)
    tracked = {id(g): g for _, g in given if create and g.requires_grad}
    cut = {key: g.detach().requires_grad_() for key, g in tracked.items()}
    given = [(root, cut.get(id(g), g)) for root, g in given]
    inputs = [*zip(map(edge_of, cut.values()), as_they_are(tracked.values()), strict=True)]
    with graph.entered(wanted):
        stops = [stop for stop, _ in compress(graph.ends, wanted)]
        results = differentiate(given, stops, create, graph.inner)
        if create:  # in there, since the nodes may have symbols for their sizes
            higher = _graph_behind(graph, junction, results, wanted, inputs)
            results = attach(_Higher, (higher, results), *(tensor for _, tensor in higher.ends))
    rest = iter(results)
    return tuple([next(rest) if is_wanted else None for is_wanted in wanted])


def is_diverted(ctx: Any, gradients: Gradients) -> bool:
    """Whether the node's junction has taken them, to hand the results on in its place."""
    return "junction" in vars(ctx) and ctx.junction.takes(gradients)


def run(ctx: Any, graph: Subgraph, gradients: Gradients, wanted: Sequence[bool]) -> Gradients:
    """Runs only what the pass has a use for, so that it fails only where eager's would."""
    if graph.calls_python and torch.is_grad_enabled() and "junction" not in vars(ctx):
        ctx.junction = Junction(ctx)
    return _run(graph, vars(ctx).get("junction"), defined(graph.roots, gradients), wanted)
