"""The autograd nodes that a native forward's results get, and the passes through them."""

from __future__ import annotations

import operator
import types
import weakref
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any

import torch
from torch.autograd.graph import GradientEdge

from rushlight._autograd._subgraphs import (
    Subgraph,
    as_they_are,
    attach,
    is_diverted,
    run,
    wanted_inputs,
)
from rushlight._autograd._templates import Template, Unpack, blank
from rushlight._torch import _private
from rushlight._torch._autograd_graph import (
    Gradients,
    edges_from,
    is_leaf,
    nodes_behind,
)
from rushlight._trace._saved import Saved
from rushlight._trace._session import Deferred, Session, active
from rushlight._trace._symbols import pinned

# What a node and a pass through it take beyond eager's, and what create_graph=True adds to that.
# The budget's unit for such costs is one value that is handed to Python.
NODE_HANDOVERS, _CREATE_GRAPH_HANDOVERS = 14, 20


def _unpacker(saved: Sequence[torch.Tensor]) -> Unpack:
    """Keeps the tensors for a later pass, which must find them unchanged."""
    kept = [Saved(tensor, _private.version_of(tensor)) for tensor in saved]
    return lambda place: kept[place].unpack()


def _on_operators(ctx: Any, unpack: Unpack, gradients: Gradients) -> Gradients:
    template = ctx.template
    graph = Subgraph(
        partial(template.on_operators, unpack, ctx.numbers),
        template.roots,
        [*zip(template.stops, ctx.inputs, strict=True)],
        template.calls_python,
        lambda: [(GradientEdge(*edge), unpack(hole)) for edge, hole in template.met_again.items()],
    )
    return run(ctx, graph, gradients, wanted_inputs(ctx))


class Compiled(torch.autograd.Function):
    """Attaches the compiled backward to results that a native forward has already computed."""

    @staticmethod
    def forward(ctx: Any, made: Any, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        ctx.template, results, saved, ctx.numbers = made
        ctx.inputs = as_they_are(inputs, ctx.template.exposed)
        ctx.set_materialize_grads(False)
        for hole, root in ctx.template.saves_roots:
            saved = *saved[:hole], results[root], *saved[hole + 1 :]
        ctx.save_for_backward(*saved)
        return results  # type: ignore[no-any-return]

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor | None) -> Gradients:
        template = ctx.template
        if template.calls_python and is_diverted(ctx, gradients):
            return (None,) * (1 + len(ctx.inputs))
        try:
            saved = ctx.saved_tensors if template.holes or True in template.behind_saved else ()
        except RuntimeError:  # one is freed or overwritten, which this pass may not need
            unpack = getattr(ctx, "left", None)
            needed = any(compress(template.behind_saved, wanted_inputs(ctx)))
            if needed and not unpack and _private.packed_by(ctx) is None:
                raise
            unpack = unpack or partial(_private.unpack_saved, ctx)
            return None, *_on_operators(ctx, unpack, gradients)
        is_partial = (template.splits or template.calls_python) and not all(wanted_inputs(ctx))
        if is_partial and template.splits and not _private.keeps_graph():
            # The engine will free all of them, where eager's frees only a part.
            ctx.left = _unpacker([tensor.detach() for tensor in saved])
        if torch.is_grad_enabled() and (compiled := _compiled_with_history(template)):
            wanted = sum(flag << place for place, flag in enumerate(wanted_inputs(ctx)))
            return None, *compiled(ctx, wanted, *saved, *gradients)
        if (
            torch.is_grad_enabled()
            or not template.is_whole
            or (is_partial and template.calls_python)
        ):
            return None, *_on_operators(ctx, _unpacker(saved), gradients)
        return None, *template.backward(*saved, *ctx.numbers, *gradients)


class Spent(torch.autograd.Function):
    """The history of results for which the function has freed or overwritten a saved tensor."""

    @staticmethod
    def forward(_: Any, made: Any, *inputs: torch.Tensor) -> Any:
        return made[1]

    @staticmethod
    def backward(*_: Any) -> Any:
        raise RuntimeError(
            "Trying to backward through the graph a second time, or after a saved tensor has been "
            "modified by an inplace operation: the compiled function has freed or overwritten it"
        )


# Passes under create_graph=True


def _compiled_with_history(template: Template) -> Any:
    """None where only PyTorch's operators will do."""
    if template.nodes or template.calls_python or not template.is_whole:
        return None
    if not template.under_create_graph:
        capture = template.backward._capture
        function = types.MethodType(_differentiate_with_history, template)
        template.under_create_graph = capture.compile_beside(function)
    return template.under_create_graph


def _differentiate_with_history(
    template: Template, ctx: Any, wanted: int, *values: Any
) -> Gradients:
    """Compiled for `create_graph=True`. `wanted` has a bit for each stop."""
    saved, gradients = values[: len(template.holes)], values[len(template.holes) :]
    if not (session := active()):
        return _on_operators(ctx, _unpacker(saved), gradients)
    session.recording.handovers += _CREATE_GRAPH_HANDOVERS
    wanted = pinned(wanted)
    flags = [bool(wanted >> place & 1) for place in range(len(template.stops))]
    stops = [*compress(template.stops, flags)]
    found = template.record(session, saved.__getitem__, (), gradients, stops, True)
    session.recording.unrecorded(_link, template, session, ctx, saved, found)
    rest = iter(found)
    return tuple([next(rest) if flag else None for flag in flags])


def _link(
    template: Template, session: Session, ctx: Any, saved: Sequence[Any], found: Gradients
) -> None:
    """The new history leads into this template. Says what a run has in place of each edge."""
    session.gives_gradients = True
    session.older_nodes.update(nodes_behind([root.node for root in template.roots]))
    results = [x for x in found if x is not None and x.grad_fn]
    bases = [base for x in results if (base := _private.base_of(x)) is not None]
    if any(x.grad_fn and session.is_older_node(x.grad_fn) for x in (*results, *bases)):
        session.recording.refuse("a gradient is a tensor that its forward has saved")
    nodes = nodes_behind([x.grad_fn for x in results], session.is_older_node)
    stops = {stop[:2]: place for place, stop in enumerate(template.stops)}
    inside = []
    edges: list[Any] = [edge for node in nodes for edge in edges_from(node)]
    for edge in dict.fromkeys(edges):
        if edge in stops and is_leaf(edge[0]):
            session.substitutes[id(edge[0].variable)] = Deferred(_input_of, (ctx, stops[edge]))
        elif edge in stops:
            session.older_edges[edge] = Deferred(_input_of, (ctx, stops[edge]))
        elif edge in template.met_again:
            session.older_edges[edge] = saved[template.met_again[edge]]
        elif session.is_older_node(edge[0]):
            inside.append(edge)
    if not inside:
        return
    roots = tuple(sorted(inside, key=lambda edge: (_private.sequence_number(edge[0]), edge[1])))
    if roots not in template.inner:
        inner = template.inner[roots] = replace(
            template,
            roots=[GradientEdge(*edge) for edge in roots],
            saves_roots=[],
            exposed=(),
            splits=True,
            under_create_graph=None,
            inner={},
            blanks=[blank(*_private.form_of(*edge)) for edge in roots],
        )
        inner.backward = template.backward._capture.compile_beside(inner.differentiate)
    blanks = Deferred(_inner_results, (ctx, session.recording.hold(template.inner[roots]), *saved))
    for place, edge in enumerate(roots):
        session.older_edges[edge] = Deferred(operator.getitem, (blanks, place))


def _input_of(ctx: Any, place: int) -> Any:
    return ctx.inputs[place]


def _inner_results(ctx: Any, inner: Template, *saved: torch.Tensor) -> Any:
    """Stand for the inner template's roots. All the passes of one forward share them."""
    known = vars(ctx).setdefault("inner", {})
    results = [reference() for reference in known.get(inner, ())]
    if not results or any(result is None for result in results):
        blanks = tuple([form.detach() for form in inner.blanks])
        results = attach(Compiled, (inner, blanks, saved, ()), *ctx.inputs)
        known[inner] = [*map(weakref.ref, results)]
    return results
