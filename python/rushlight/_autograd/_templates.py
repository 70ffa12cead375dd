"""The backward of results that a native forward has computed.

A part of the recording's own autograd graph is kept as a template whose saved tensors are holes.
Each native forward fills them with extra results, and the backward is the engine running the
template: a function like any other, compiled when it is first needed.
"""

from __future__ import annotations

import operator
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress
from typing import Any

import torch
from torch.autograd.graph import GradientEdge

from rushlight._operators._modes import PlainMode
from rushlight._torch import _private
from rushlight._torch._autograd_graph import (
    Edge,
    Gradients,
    differentiate,
    edge_of,
    edges_from,
    is_leaf,
    nodes_behind,
)
from rushlight._trace import _followed
from rushlight._trace._saved import OVERWRITTEN, Saved
from rushlight._trace._session import Deferred, Session, active, recording_lock
from rushlight._trace._symbols import Node, example, is_symbol, pinned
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
        return self._record(session, unpack, numbers, gradients, self.stops)

    def _record(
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

    def differentiate_with_history(self, ctx: Any, wanted: int, *values: Any) -> Gradients:
        """Compiled for `create_graph=True`. `wanted` has a bit for each stop."""
        saved, gradients = values[: len(self.holes)], values[len(self.holes) :]
        if not (session := active()):
            return _on_operators(ctx, _unpacker(saved), gradients)
        wanted = pinned(wanted)
        flags = [bool(wanted >> place & 1) for place in range(len(self.stops))]
        stops = [*compress(self.stops, flags)]
        found = self._record(session, saved.__getitem__, (), gradients, stops, True)
        session.recording.unrecorded(self._link, session, ctx, saved, found)
        rest = iter(found)
        return tuple([next(rest) if flag else None for flag in flags])

    def _link(self, session: Session, ctx: Any, saved: Sequence[Any], found: Gradients) -> None:
        """The new history leads into this template. Says what a run has in place of each edge."""
        session.gives_gradients = True
        results = [x for x in found if x is not None and x.grad_fn]
        bases = [base for x in results if (base := _private.base_of(x)) is not None]
        if any(x.grad_fn and session.is_older_node(x.grad_fn) for x in (*results, *bases)):
            session.recording.refuse("a gradient is a tensor that its forward has saved")
        nodes = nodes_behind([x.grad_fn for x in results], session.is_older_node)
        stops = {stop[:2]: place for place, stop in enumerate(self.stops)}
        inside = []
        edges: list[Any] = [edge for node in nodes for edge in edges_from(node)]
        for edge in dict.fromkeys(edges):
            if edge in stops and is_leaf(edge[0]):
                session.substitutes[id(edge[0].variable)] = Deferred(_input_of, (ctx, stops[edge]))
            elif edge in stops:
                session.older_edges[edge] = Deferred(_input_of, (ctx, stops[edge]))
            elif edge in self.met_again:
                session.older_edges[edge] = saved[self.met_again[edge]]
            elif session.is_older_node(edge[0]):
                inside.append(edge)
        if not inside:
            return
        roots = tuple(sorted(inside, key=lambda edge: (_private.sequence_number(edge[0]), edge[1])))
        if roots not in self.inner:
            inner = self.inner[roots] = replace(
                self,
                roots=[GradientEdge(*edge) for edge in roots],
                saves_roots=[],
                splits=True,
                under_create_graph=None,
                inner={},
                blanks=[blank(*_private.form_of(*edge)) for edge in roots],
            )
            inner.backward = self.backward._capture.compile_beside(inner.differentiate)
        blanks = Deferred(_inner_results, (ctx, session.recording.hold(self.inner[roots]), *saved))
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


def blank(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """Stands for a value of which the graph needs only the form."""
    return torch.empty_strided(shape, (0,) * len(shape), dtype=dtype, device=device)


def _compiled_with_history(template: Template) -> Any:
    """None where only PyTorch's operators will do."""
    if template.nodes or template.calls_python or not template.is_whole:
        return None
    if not template.under_create_graph:
        capture = template.backward._capture
        template.under_create_graph = capture.compile_beside(template.differentiate_with_history)
    return template.under_create_graph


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


def wanted_inputs(ctx: Any) -> list[bool]:
    return [_private.is_wanted(node) for node, _ in ctx.next_functions]


def _unpacker(saved: Sequence[torch.Tensor]) -> Unpack:
    """Keeps the tensors for a later pass, which must find them unchanged."""
    kept = [Saved(tensor, _private.version_of(tensor)) for tensor in saved]
    return lambda place: kept[place].unpack()


def _on_operators(ctx: Any, unpack: Unpack, gradients: Gradients) -> Gradients:
    """Runs only what the pass has a use for, so that it fails only where eager's would."""
    template = ctx.template
    wanted = wanted_inputs(ctx)
    ends = list(zip(template.stops, ctx.inputs, strict=True))
    later = [end for end, is_wanted in zip(ends, wanted, strict=True) if not is_wanted]
    if torch.is_grad_enabled():
        # A result that its own node has saved is met again by a higher derivative, hooks and all.
        later += [(GradientEdge(*edge), unpack(hole)) for edge, hole in template.met_again.items()]
    filling, now = (template, unpack, ctx.numbers), list(compress(ends, wanted))
    found = iter(in_eager(filling, template.roots, gradients, now, later))
    return tuple([next(found) if is_wanted else None for is_wanted in wanted])


class Compiled(torch.autograd.Function):
    """Attaches the compiled backward to results that a native forward has already computed."""

    @staticmethod
    def forward(ctx: Any, made: Any, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        ctx.template, results, saved, ctx.numbers = made
        ctx.inputs = inputs
        ctx.set_materialize_grads(False)
        for hole, root in ctx.template.saves_roots:
            saved = *saved[:hole], results[root], *saved[hole + 1 :]
        ctx.save_for_backward(*saved)
        return results  # type: ignore[no-any-return]

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor | None) -> Gradients:
        template = ctx.template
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


def attach(function: Any, *args: Any) -> Any:
    """Skips `Function.apply`, which is slow and only serves transforms that guards rule out."""
    apply = super(torch.autograd.Function, function).apply
    if torch.is_grad_enabled():
        return apply(*args)
    with torch.enable_grad():
        return apply(*args)
