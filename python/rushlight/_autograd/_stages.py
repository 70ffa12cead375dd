"""Gradients through joins. The history is cut at each one, and each stretch has its own template.

A native forward logs the stages that it passes, with what they save. Its result gets one node,
whose backward goes through that log in reverse.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from rushlight._autograd import _history
from rushlight._autograd._templates import Compiled, Template, attach
from rushlight._torch import _private
from rushlight._torch._autograd_graph import Gradients, differentiate, edge_of, is_leaf
from rushlight._trace._session import Deferred, Session
from rushlight._trace._tensors import real


class Stage(NamedTuple):
    template: Template
    sources: list[int | None]  # by leaf: a result of the stage before, or the next older tensor


class Entry(NamedTuple):
    """One pass through a stage."""

    stage: Stage
    saved: tuple[torch.Tensor, ...]  # the template's, and then the inputs whose memory those share
    numbers: tuple[Any, ...]
    older: tuple[torch.Tensor, ...]
    forms: tuple[Any, ...]  # of its results


def _logger(stage: Stage) -> Callable[..., None]:
    def log_stage(log: list[Entry], *parts: Any) -> None:
        log.append(Entry(stage, *parts))

    return log_stage


def _new_log() -> list[Entry]:
    return []


def _describe(session: Session, results: list[torch.Tensor]) -> tuple[Stage, tuple[Any, ...]]:
    templates = _history.Templates(session, results)
    places = {id(leaf): place for place, (leaf, _, _) in enumerate(session.cut)}
    ends = [node for node in templates.nodes if is_leaf(node)]
    ends = [n for n in ends if id(n.variable) in session.originals or id(n.variable) in places]
    leaves = [node.variable for node in ends]
    template, filling = templates.make(
        templates.nodes,
        [edge_of(result) for result in results],
        [(node, 0) for node in ends],
    )
    if not template.is_whole:
        session.recording.refuse("it overwrites a tensor that its backward needs")
    saved = list(filling)
    # A host call's view has a version counter of its own, so the input's is checked beside it.
    storages = {_history.storage_of(t) for t in saved if not session.recording.is_older(t)}
    saved += [t for t in session.recording.inputs() if _history.storage_of(t) in storages]
    older = tuple(session.originals[id(leaf)] for leaf in leaves if id(leaf) not in places)
    forms = tuple((tuple(result.shape), result.dtype, real(result).device) for result in results)
    stage = Stage(template, [places.get(id(leaf)) for leaf in leaves])
    return stage, (tuple(saved), templates.numbers, older, forms)


def end_stage(session: Session, tensors: list[torch.Tensor]) -> dict[int, torch.Tensor] | list[int]:
    """Gives each tensor's replacement by id, or its place in the last cut if none has moved on."""
    places = {id(t): k for k, (_, t, node) in enumerate(session.cut) if t.grad_fn is node}
    if all(id(tensor) in places for tensor in tensors):
        session.saved = []
        return [places[id(tensor)] for tensor in tensors]
    recording = session.recording
    results = list({id(tensor): tensor for tensor in tensors}.values())
    with _private.modes_set_aside():
        stage, parts = _describe(session, results)
        if any(tensor.is_conj() or tensor.is_neg() for tensor in parts[2]):
            recording.refuse("it needs gradients for a conjugated or negated view")
        log = recording.probe(None, _new_log)
        recording.log_stage((_logger(stage), (log, *parts), {}), list(parts[0]))
    session.saved, session.cut = [], []
    with torch.enable_grad():
        for result in results:
            leaf = _private.TensorBase.detach(result)
            recording.unrecorded(leaf.requires_grad_)
            copy = leaf.clone()
            session.cut.append((leaf, copy, copy.grad_fn))
    return {id(result): copy for result, (_, copy, _) in zip(results, session.cut, strict=True)}


def attach_later(session: Session, results: list[torch.Tensor]) -> list[Deferred]:
    """For a call that has been cut. One node has eager's structure only for one result."""
    if session.histories > 1:
        session.recording.refuse(
            "it hands on several tensors with gradients after many branches; detach all but one"
        )
    _history.keep_from_outer_hooks(session)
    stage, parts = _describe(session, results)
    log = session.recording.probe(None, _new_log)
    inputs = {_history.storage_of(tensor) for tensor in session.recording.inputs()}
    (result,) = results
    read_only = _history.storage_of(result) in inputs or _private.forbids_writes(result)
    made = log, _logger(stage), parts, (_history.unattached(result, read_only),)
    session.substitutes[id(result)] = Deferred(_attach, made)
    return []


def _attach(log: list[Entry], log_last: Any, parts: Any, results: Any) -> Any:
    log_last(log, *parts)
    older = {id(tensor): tensor for entry in log for tensor in entry.older}
    return attach(Staged, (log, results), *older.values())[0]


def _leaf_values(entry: Entry, carried: Sequence[Any], older: Callable[[Any], Any]) -> list[Any]:
    rest = map(older, entry.older)
    return [next(rest) if place is None else carried[place] for place in entry.stage.sources]


class Staged(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, made: Any, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        log, results = made
        ctx.inputs = inputs
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*[tensor for entry in log for tensor in entry.saved])
        # Only autograd may hold the saved tensors, so that it can free them.
        ctx.log = [(entry[0], len(entry.saved), *entry[2:]) for entry in log]
        return results  # type: ignore[no-any-return]

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor | None) -> Gradients:
        saved, start, log = ctx.saved_tensors, 0, []
        for stage, count, *rest in ctx.log:
            log.append(Entry(stage, saved[start : start + len(stage.template.holes)], *rest))
            start += count
        run = _with_history if torch.is_grad_enabled() else _in_reverse
        return None, *run(log, ctx.inputs, gradients)


def _in_reverse(
    log: list[Entry], inputs: Sequence[torch.Tensor], gradients: Gradients
) -> Gradients:
    totals: dict[int, torch.Tensor] = {}
    carried = dict(enumerate(gradients))
    for (template, sources), saved, numbers, older, forms in reversed(log):
        found = template.backward(*saved, *numbers, *map(carried.get, range(len(forms))))
        carried, keys = {}, map(id, older)
        for place, gradient in zip(sources, found, strict=True):
            if place is not None:
                carried[place] = gradient
            elif (key := next(keys)) and gradient is not None:
                totals[key] = totals[key] + gradient if key in totals else gradient
    return tuple(totals.get(id(tensor)) for tensor in inputs)


def _with_history(
    log: list[Entry], inputs: Sequence[torch.Tensor], gradients: Gradients
) -> Gradients:
    """Under `create_graph`: gives each stage a node of its own for autograd to go through."""
    aliases = {id(tensor): tensor.view_as(tensor) for tensor in inputs}
    carried: Sequence[torch.Tensor] = ()
    for entry in log:
        blanks = tuple(_history.blank(*form).detach() for form in entry.forms)
        made = entry.stage.template, blanks, entry.saved, entry.numbers
        leaves = _leaf_values(entry, carried, lambda tensor: aliases[id(tensor)])
        carried = attach(Compiled, made, *leaves)
    given = [(r, g) for r, g in zip(carried, gradients, strict=True) if g is not None]
    return differentiate(given, [edge_of(alias) for alias in aliases.values()], True)
