"""The backward of a call that ran in stages: one node, which goes through their log in reverse.

That walk is a function like any other, with a loop in it. Compiled, it is the rolled backward.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from rushlight._autograd import _history
from rushlight._autograd._stage_log import Entry, Kept, Log, Stage, read_entry
from rushlight._autograd._templates import Compiled, attach, wanted_inputs
from rushlight._torch import _private
from rushlight._torch._autograd_graph import Gradients, differentiate, edge_of
from rushlight._trace._saved import Saved
from rushlight._trace._session import active
from rushlight._trace._symbols import fresh, is_symbol

Totals = dict[str, Any]  # by the name of an older tensor

# A program of the walk knows a stage by its number, which a path's condition has fixed.
stages: weakref.WeakValueDictionary[int, Stage] = weakref.WeakValueDictionary()

_USUAL_DTYPES = torch.int64, torch.float64, torch.float32, torch.bool


def _entry_before(kept: Kept, end: Any) -> Entry:
    number: Any = kept.stores[torch.int64][end - 1].item()
    if session := active():
        number = session.recording.pin(number.node.id) if is_symbol(number) else number
        return read_entry(kept, session.recording.unrecorded(stages.__getitem__, number), end)
    return read_entry(kept, stages[number], end)


def _begin(kept: Kept, older: dict[str, torch.Tensor]) -> tuple[Any, Totals, Any]:
    """In a program every total exists from the start, or each set of them would take a loop."""
    if not (session := active()):
        return kept.stores[torch.int64].shape[0], dict.fromkeys(older), None
    session.recording.expose((kept, older))
    totals = {name: torch.zeros_like(tensor) for name, tensor in older.items()}
    end = fresh(kept.stores[torch.int64].shape[0])
    return end, totals, torch.zeros(len(older), dtype=torch.bool, device="cpu")


def _step(kept: Kept, end: Any, carried: Gradients, totals: Totals, reached: Any) -> Any:
    stage, saved, numbers, forms, start = _entry_before(kept, end)
    template, given = stage.template, [*carried, *[None] * len(forms)][: len(forms)]
    found = (template.differentiate if active() else template.backward)(*saved, *numbers, *given)
    pairs = {source: g for source, g in zip(stage.sources, found, strict=True) if g is not None}
    for name, total in totals.items():
        if name in pairs:
            totals[name] = pairs[name] if total is None else total + pairs[name]
    if reached is not None and any(marks := [name in pairs for name in totals]):
        reached = reached | torch.tensor(marks, device="cpu")
    count = max((source + 1 for source in pairs if isinstance(source, int)), default=0)
    earlier = [pairs[place].contiguous() if place in pairs else None for place in range(count)]
    return start, earlier, reached


def _entries(kept: Kept) -> Iterator[Entry]:
    end = kept.stores[torch.int64].shape[0]
    while end:
        yield (entry := _entry_before(kept, end))
        end = entry.start


def _with_history(kept: Kept, older: dict[str, torch.Tensor], gradients: Gradients) -> Gradients:
    """Under `create_graph`: gives each stage a node of its own for autograd to go through."""
    aliases = {name: tensor.view_as(tensor) for name, tensor in older.items()}
    carried: Sequence[torch.Tensor] = ()
    for stage, saved, numbers, forms, _ in reversed([*_entries(kept)]):
        blanks = tuple(_history.blank(*form).detach() for form in forms)
        leaves = [aliases[x] if isinstance(x, str) else carried[x] for x in stage.sources]
        carried = attach(Compiled, (stage.template, blanks, saved, numbers), *leaves)
    given = [(r, g) for r, g in zip(carried, gradients, strict=True) if g is not None]
    return differentiate(given, [edge_of(alias) for alias in aliases.values()], True)


def _store(words: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return _private.marked_dynamic(words.view(dtype))


def _kept(ctx: Any, saved: Sequence[torch.Tensor]) -> Kept:
    words, rest = saved[0], iter(saved[1:])
    others = {dtype for stage in ctx.stages for _, dtype in stage.copies} - {*_USUAL_DTYPES}
    stores = {dtype: _store(words, dtype) for dtype in (*_USUAL_DTYPES, *sorted(others, key=str))}
    steady = dict(zip(ctx.steady, rest, strict=False))
    held = {
        number: [tuple([next(rest) for _ in range(width)]) for _ in range(passes)]
        for number, passes, width in ctx.held
    }
    return Kept(stores, steady, held)


class Staged(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, made: Any, *_: torch.Tensor) -> tuple[torch.Tensor, ...]:
        log, ctx.older, ctx.walks, results = made
        ctx.stages, ctx.steady = [*log.stages.values()], sorted(log.steady)
        held = sorted(log.held.items())
        ctx.held = [(number, len(passes), len(passes[0])) for number, passes in held]
        ctx.waiting = set(range(len(results)))  # for a pass that frees them
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(
            torch.frombuffer(log, dtype=torch.int64),
            *map(log.steady.__getitem__, ctx.steady),
            *[tensor for _, passes in held for tensors in passes for tensor in tensors],
        )
        vars(log).clear()  # only autograd may hold the saved tensors, so that it can free them
        return results  # type: ignore[no-any-return]

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor | None) -> Gradients:
        was_left = vars(ctx).pop("left", None)
        saved = [each.unpack() for each in was_left] if was_left else ctx.saved_tensors
        if not _private.keeps_graph() and all(wanted_inputs(ctx)):
            ctx.waiting -= {place for place, g in enumerate(gradients) if g is not None}
        if ctx.waiting and (was_left or not _private.keeps_graph()):
            # The engine frees all of them, where eager's frees only what this pass has used.
            ctx.left = [Saved(x.detach(), _private.version_of(x)) for x in saved]
        kept = _kept(ctx, saved)
        if torch.is_grad_enabled():
            return None, *_with_history(kept, ctx.older, gradients)
        walk = ctx.walks[all(passes == 1 for _, passes, _ in ctx.held)]
        totals, reached = walk(_begin, _step, kept, ctx.older, gradients)
        flags = [True] * len(totals) if reached is None else reached.tolist()
        return None, *[x if flag else None for x, flag in zip(totals.values(), flags, strict=True)]


def attach_log(
    log: Log, walks: Sequence[Callable[..., Any]], results: tuple[torch.Tensor, ...]
) -> tuple[torch.Tensor, ...]:
    """The first of the `walks` is for a log that holds tensors of many turns."""
    older = dict(sorted(log.older.items()))
    return attach(Staged, (log, older, walks, results), *older.values())  # type: ignore[no-any-return]
