"""Gradients: a backward inside a recording, and results that need a backward later.

For the second, the recording's own autograd graph is kept as a template whose saved tensors are
holes. Each native forward fills them with extra results, and the backward is the engine running
the template: a function like any other, compiled when it is first needed.
"""

from __future__ import annotations

import inspect
import operator
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch.autograd.graph import GradientEdge, get_gradient_edge, saved_tensors_hooks

from rushlight import _followed, _private
from rushlight._modes import PlainMode
from rushlight._session import Deferred, Session, active, current, recording_lock
from rushlight._symbols import Node, example, is_symbol, present
from rushlight._tensors import real, stand_in

Gradients = tuple[torch.Tensor | None, ...]


class NeedsDetachedInputs(Exception):
    """The results need gradients, so the function must be recorded with its inputs cut off."""


def _nodes_behind(roots: Sequence[Any]) -> list[Any]:
    seen = dict.fromkeys(roots)
    pending = list(seen)
    while pending:
        for node, _ in pending.pop().next_functions:
            if node is not None and node not in seen:
                seen[node] = None
                pending.append(node)
    return list(seen)


def _edge(value: Any) -> GradientEdge:
    if isinstance(value, GradientEdge):
        return value
    if not value.grad_fn:
        return get_gradient_edge(value)
    # Before PyTorch 2.13, a custom function's node lives only as long as its result.
    owner = value if isinstance(value.grad_fn, torch.autograd.function.BackwardCFunction) else None
    return GradientEdge(value.grad_fn, value.output_nr, owner)


def _leaves_behind(session: Session, roots: Sequence[Any]) -> list[torch.Tensor]:
    with _private.modes_set_aside():
        nodes = _nodes_behind([_edge(r).node for r in roots if not torch.is_tensor(r) or r.grad_fn])
    leaves = [r for r in roots if torch.is_tensor(r) and not r.grad_fn]
    for node in nodes:
        if isinstance(node, _private.AccumulateGrad):
            leaves.append(node.variable)
        elif _private.sequence_number(node) < session.first_sequence_number:
            session.recording.refuse(
                "it backpropagates through a graph that is older than the call"
            )
    return leaves


def backward_inside(
    roots: Any, gradients: Any, keep: bool, create: bool, inputs: Any, /, *args: Any, **kwargs: Any
) -> Any:
    """Replaces the entry to the autograd engine."""
    session = current()
    recording = session.recording
    if session.cut:
        recording.refuse("it runs a backward pass after many branches that need gradients")
    accumulates = kwargs["accumulate_grad"]
    leaves = recording.unrecorded(_leaves_behind, session, roots)
    if session.detached and accumulates and any(id(leaf) in session.originals for leaf in leaves):
        recording.refuse(
            "it both accumulates gradients and returns results that need them; detach the results"
        )
    _followed.guard_hooks([leaf for leaf in leaves if recording.is_older(leaf)], accumulates)
    if session.detached:
        inputs = tuple(stand_in(session, x) if isinstance(x, torch.Tensor) else x for x in inputs)
    session.kept_graph |= keep
    session.freed_graph |= not keep
    return _private.run_backward(roots, gradients, keep, create, inputs, *args, **kwargs)


def apply_function(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Replaces `Function.apply`, which does not pass the function mode."""
    session = current()
    args = tuple(stand_in(session, x) if isinstance(x, torch.Tensor) else x for x in args)
    if cls.setup_context is not torch.autograd.Function.setup_context:
        bound = session.recording.unrecorded(
            lambda: inspect.signature(cls.forward).bind(*args, **kwargs)
        )
        session.recording.unrecorded(bound.apply_defaults)
        args, kwargs = bound.args, {}
    return super(torch.autograd.Function, cls).apply(*args, **kwargs)


class _Holes(threading.local):
    saved: Sequence[torch.Tensor] = ()


_holes = _Holes()


def saving(session: Session) -> saved_tensors_hooks:
    """Hooks for a recording. They also keep it from the hooks of whoever called the function."""

    # A template holds `pack` where the collector cannot see it, and the session holds the weights.
    reference = weakref.ref(session)

    def pack(tensor: torch.Tensor) -> Any:
        session = reference()
        assert session
        original = session.originals.get(id(tensor))
        kept = _private.TensorBase.detach(tensor) if original is None else original
        entry = kept, session.recording.unrecorded(_private.version_of, kept)
        if not session.detached:
            return entry
        session.saved.append(entry)
        return len(session.saved) - 1

    return saved_tensors_hooks(pack, _unpack)


def _is_intact(tensor: torch.Tensor, version: int) -> bool:
    return _private.version_of(tensor) == version


def _unpack(packed: Any) -> torch.Tensor:
    session = active()
    if not session or (type(packed) is int and not session.detached):
        tensor = _holes.saved[packed]
        return stand_in(session, tensor) if session else tensor
    tensor, version = session.saved[packed] if type(packed) is int else packed
    if not session.recording.unrecorded(_is_intact, tensor, version):
        raise RuntimeError("a tensor needed for gradients has been modified in place")
    return stand_in(session, tensor)


@dataclass(eq=False)
class Template:
    roots: list[GradientEdge]
    leaves: list[torch.Tensor]
    shared: list[bool]  # by result: another tensor sees its memory
    nodes: list[list[Node]]  # the symbols that the graph holds, grouped by value
    saved_count: int
    backward: Any = None

    @contextmanager
    def filled(
        self, saved: Sequence[torch.Tensor], numbers: Sequence[Any], session: Session | None = None
    ) -> Iterator[None]:
        with recording_lock:
            outer, _holes.saved = _holes.saved, saved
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
                _holes.saved = outer
                for node in (node for nodes in self.nodes for node in nodes):
                    node.session = None

    def differentiate(self, *values: Any) -> Gradients:
        """The function that is compiled as the backward: saved tensors, numbers, then gradients."""
        saved, values = values[: self.saved_count], values[self.saved_count :]
        numbers, gradients = values[: len(self.nodes)], values[len(self.nodes) :]
        if not (session := active()):
            return _differentiate(
                self.filled, (saved, numbers), self.roots, gradients, self.leaves, ()
            )
        given = [
            (r, stand_in(session, g))
            for r, g in zip(self.roots, gradients, strict=True)
            if g is not None
        ]
        filling = session.recording.unrecorded(self.filled, saved, numbers, session)
        session.recording.unrecorded(filling.__enter__)
        try:
            return run_engine(given, self.leaves, False)
        finally:
            session.recording.unrecorded(filling.__exit__, None, None, None)


def run_engine(given: Sequence[tuple[Any, Any]], leaves: Sequence[Any], create: bool) -> Gradients:
    if not given:
        return (None,) * len(leaves)
    roots, gradients = zip(*given, strict=True)
    return _private.run_backward(roots, gradients, True, create, tuple(leaves), True, False)  # type: ignore[no-any-return]


def _differentiate(
    filled: Any,
    filling: Any,
    roots: Sequence[Any],
    gradients: Gradients,
    leaves: Sequence[Any],
    inputs: Sequence[torch.Tensor],
) -> Gradients:
    """Runs the template in eager. Under `create_graph`, the results lead back to `inputs`."""
    create = torch.is_grad_enabled() and bool(inputs)
    tracked = [g for g in gradients if create and g is not None and g.requires_grad]
    cut = {id(g): g.detach().requires_grad_() for g in tracked}
    given = [
        (r, cut.get(id(g), g))
        for r, g in zip(roots, gradients, strict=True)
        if g is not None and r is not None
    ]
    with filled(*filling), PlainMode():
        results = run_engine(given, leaves, create)
    if not create:
        return results
    tracked = list({id(g): g for g in tracked}.values())
    link = filled, filling, results, [*leaves, *(cut[id(g)] for g in tracked)]
    return _Higher.apply(link, *inputs, *tracked)  # type: ignore[no-any-return]


class _Higher(torch.autograd.Function):
    """Joins gradients whose history lies in a template to the graph of the caller."""

    @staticmethod
    def forward(ctx: Any, link: Any, *inputs: torch.Tensor) -> Gradients:
        ctx.link, ctx.inputs = link, inputs
        ctx.set_materialize_grads(False)
        results = tuple(None if r is None else r.detach() for r in link[2])
        ctx.mark_non_differentiable(
            *(
                d
                for d, r in zip(results, link[2], strict=True)
                if r is not None and not r.requires_grad
            )
        )
        return results

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor | None) -> Gradients:
        filled, filling, results, leaves = ctx.link
        roots = [r if r is not None and r.requires_grad else None for r in results]
        return None, *_differentiate(filled, filling, roots, gradients, leaves, ctx.inputs)


def handed_on(template: Template, results: Sequence[torch.Tensor]) -> tuple[torch.Tensor, ...]:
    """Autograd refuses writes to a view that a Function returns. That is right only where the write
    would have to reach another tensor's history."""
    pairs = zip(results, template.shared, strict=True)
    return tuple([r.view_as(r) if shared else r.detach() for r, shared in pairs])


class Compiled(torch.autograd.Function):
    """Attaches the compiled backward to results that a native forward has already computed."""

    @staticmethod
    def forward(ctx: Any, made: Any, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        ctx.template, results, saved, ctx.numbers = made
        ctx.inputs = inputs
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*saved)
        return handed_on(ctx.template, results)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor | None) -> Gradients:
        template = ctx.template
        if torch.is_grad_enabled():
            filling = ctx.saved_tensors, ctx.numbers
            return None, *_differentiate(
                template.filled, filling, template.roots, gradients, template.leaves, ctx.inputs
            )
        return None, *template.backward(*ctx.saved_tensors, *ctx.numbers, *gradients)


class Spent(torch.autograd.Function):
    """The history of a result that the function has already backpropagated through."""

    @staticmethod
    def forward(
        _: Any, results: tuple[torch.Tensor, ...], anchor: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        return tuple(result.detach() for result in results)

    @staticmethod
    def backward(*_: Any) -> Any:
        raise RuntimeError(
            "Trying to backward through the graph a second time: the compiled function has freed it"
        )


def attach(function: Any, *args: Any) -> Any:
    """Skips `Function.apply`, which is slow and only serves transforms that guards rule out."""
    apply = super(torch.autograd.Function, function).apply
    if torch.is_grad_enabled():
        return apply(*args)
    with torch.enable_grad():
        return apply(*args)


def _remade(tensor: torch.Tensor, inference: bool) -> torch.Tensor:
    """The same memory in a tensor that is made inside or outside inference mode."""
    with torch.inference_mode(inference):
        memory = tensor.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride()
        return torch.empty(0, dtype=tensor.dtype).set_(*memory)


def _vet_graph(session: Session, roots: list[GradientEdge]) -> list[torch.Tensor]:
    """Returns the stand-ins that the results depend on."""
    refuse = session.recording.refuse
    if session.hooked:
        refuse("its results need gradients through hooks or checkpoints that it sets up itself")
    if not all(_is_intact(*entry) for entry in session.saved):
        refuse("it overwrites a tensor that its backward needs")
    leaves = []
    for node in _nodes_behind([root.node for root in roots]):
        if isinstance(node, _private.AccumulateGrad):
            if session.recording.is_older(node.variable):
                refuse(
                    "its results need gradients for a tensor that it does not pass to an operator"
                )
            leaves.append(node.variable)
        elif _private.sequence_number(node) < session.first_sequence_number:
            refuse("its results need gradients through a graph that is older than the call")
        elif isinstance(node, torch.autograd.function.BackwardCFunction):
            fixed = (int, float, str, type(None), torch.dtype, torch.device)
            if not all(isinstance(x, fixed) for x in _private.tree_flatten(vars(node))[0]):
                refuse(f"{type(node).__name__} keeps objects on its context; use save_for_backward")
    cut = {id(leaf) for leaf, _, _ in session.cut}
    return [leaf for leaf in leaves if id(leaf) in session.originals or id(leaf) in cut]


def storage_of(tensor: torch.Tensor) -> int:
    return _private.address(real(tensor).untyped_storage())


def make_template(
    session: Session, results: list[torch.Tensor]
) -> tuple[Template, list[torch.Tensor], tuple[Any, ...]]:
    """Gives the leaves too, and the numbers that a run must hand to the backward."""
    roots = [_edge(result) for result in results]
    leaves = _vet_graph(session, roots)
    storages = [storage_of(tensor) for tensor in (*results, *session.recording.inputs())]
    groups: dict[int, list[Node]] = {}
    for node in session.nodes():
        groups.setdefault(node.id, []).append(node)
    numbers = tuple(present(nodes[0]) for nodes in groups.values())
    template = Template(
        roots=roots,
        leaves=leaves,
        shared=[storages.count(storage_of(result)) > 1 for result in results],
        nodes=list(groups.values()),
        saved_count=len(session.saved),
    )
    session.template_leaves += leaves
    template.backward = session.compile_backward(template.differentiate)
    return template, leaves, numbers


def attach_later(session: Session, results: list[torch.Tensor]) -> Deferred:
    template, leaves, numbers = make_template(session, results)
    made = (
        session.recording.hold(template),
        tuple(results),
        tuple(t for t, _ in session.saved),
        numbers,
    )
    return Deferred(attach, (Compiled, made, *(session.originals[id(leaf)] for leaf in leaves)))


def let_go_of_weights(session: Session) -> None:
    """A template needs only the form of its leaves, and may outlive their model."""
    for leaf in session.template_leaves:
        if type(leaf) is torch.Tensor:
            leaf.data = leaf.new_empty(()).expand(leaf.shape)


def give_history(
    session: Session, tensors: Sequence[torch.Tensor], attacher: Callable[..., Deferred]
) -> None:
    """Notes in the session's substitutes how the new tensors get their place in autograd."""
    results = []
    for tensor in tensors:
        if id(tensor) in session.originals:
            session.substitutes[id(tensor)] = Deferred(
                operator.getitem, ((session.originals[id(tensor)],), 0)
            )
        elif tensor.grad_fn:
            results.append(tensor)
        elif tensor.is_inference() != torch.is_inference_mode_enabled():
            session.substitutes[id(tensor)] = Deferred(_remade, (tensor, tensor.is_inference()))
        elif tensor.requires_grad:
            session.substitutes[id(tensor)] = Deferred(torch.Tensor.requires_grad_, (tensor,))
    if not results:
        return
    if session.freed_graph and not session.kept_graph:
        anchor = session.recording.hold(torch.empty((), requires_grad=True))
        attached = Deferred(attach, (Spent, tuple(results), anchor))
    elif not session.detached:
        raise NeedsDetachedInputs
    else:
        attached = attacher(session, results)
    for place, result in enumerate(results):
        session.substitutes[id(result)] = Deferred(operator.getitem, (attached, place))
