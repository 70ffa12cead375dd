"""Gradients through joins. The history is cut at each one, and each stretch has its own template.

A native forward logs the stages that it passes, with what they save. Its results get one node,
whose backward goes through that log in reverse.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from rushlight import _gradients, _private
from rushlight._gradients import Gradients, Template
from rushlight._session import Deferred, Session
from rushlight._tensors import real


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
    template, leaves, numbers = _gradients.make_template(session, results)
    places = {id(leaf): place for place, (leaf, _, _) in enumerate(session.cut)}
    saved = [tensor for tensor, _ in session.saved]
    # A host call's view has a version counter of its own, so the input's is checked beside it.
    storages = {_gradients.storage_of(t) for t in saved if not session.recording.is_older(t)}
    saved += [t for t in session.recording.inputs() if _gradients.storage_of(t) in storages]
    older = tuple(session.originals[id(leaf)] for leaf in leaves if id(leaf) not in places)
    forms = tuple((tuple(result.shape), result.dtype, real(result).device) for result in results)
    stage = Stage(template, [places.get(id(leaf)) for leaf in leaves])
    return stage, (tuple(saved), numbers, older, forms)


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


def attach_later(session: Session, results: list[torch.Tensor]) -> Deferred:
    """For the results of a call that has been cut."""
    stage, parts = _describe(session, results)
    log = session.recording.probe(None, _new_log)
    return Deferred(_attach, (log, _logger(stage), parts, tuple(results)))


def _attach(log: list[Entry], log_last: Any, parts: Any, results: Any) -> Any:
    log_last(log, *parts)
    older = {id(tensor): tensor for entry in log for tensor in entry.older}
    return _gradients.attach(Staged, (log, results), *older.values())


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
        return _gradients.handed_on(log[-1].stage.template, results)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor | None) -> Gradients:
        saved, start, log = ctx.saved_tensors, 0, []
        for stage, count, *rest in ctx.log:
            log.append(Entry(stage, saved[start : start + stage.template.saved_count], *rest))
            start += count
        differentiate = _with_history if torch.is_grad_enabled() else _in_reverse
        return None, *differentiate(log, ctx.inputs, gradients)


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
        blanks = [torch.empty((), dtype=t, device=d).expand(shape) for shape, t, d in entry.forms]
        made = entry.stage.template, blanks, entry.saved, entry.numbers
        leaves = _leaf_values(entry, carried, lambda tensor: aliases[id(tensor)])
        carried = _gradients.attach(_gradients.Compiled, made, *leaves)
    given = [(r, g) for r, g in zip(carried, gradients, strict=True) if g is not None]
    return _gradients.run_engine(given, list(aliases.values()), True)
