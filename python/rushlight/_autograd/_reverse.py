"""The backward of a call that ran in stages: one node, which goes through their log in reverse.

That walk is a function like any other, with a loop in it. Compiled, it is the rolled backward.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Sequence
from itertools import compress
from typing import Any, NamedTuple

import torch

from rushlight._autograd import _history
from rushlight._autograd._nodes import Compiled, attach, wanted_inputs
from rushlight._autograd._stage_log import Entry, Kept, Log, Stage
from rushlight._torch import _private
from rushlight._torch._autograd_graph import Gradients, differentiate, edge_of
from rushlight._trace import _followed
from rushlight._trace._saved import Saved
from rushlight._trace._session import active, current
from rushlight._trace._symbols import fresh, is_symbol

Totals = dict[int, Any]  # by source

# A program of the walk knows a stage by its number, which a path's condition has fixed.
stages: weakref.WeakValueDictionary[int, Stage] = weakref.WeakValueDictionary()

with torch.inference_mode(False):
    NO_INPUT = torch.empty(0, device="cpu", requires_grad=True)  # for a history to end in

_USUAL_DTYPES = torch.int64, torch.float64, torch.float32, torch.bool


def _entry_before(kept: Kept, end: Any) -> Entry:
    number = kept.word(end - 1, int)
    if session := active():
        number = session.recording.pin(number.node.id) if is_symbol(number) else number
        return Entry(kept, session.recording.unrecorded(stages.__getitem__, number), end)
    return Entry(kept, stages[number], end)


def _begin(kept: Kept, older: dict[int, torch.Tensor]) -> tuple[Any, Totals, Any]:
    """In a program every total exists from the start, or each set of them would take a loop."""
    if not (session := active()):
        return kept.open_to_python(), dict.fromkeys(older), None
    session.recording.expose((kept, older))
    totals = {source: torch.zeros_like(tensor) for source, tensor in older.items()}
    end = fresh(kept.stores[torch.int64].shape[0])
    return end, totals, torch.zeros(len(older), dtype=torch.bool, device="cpu")


def _apart(gradients: list[Any]) -> list[Any]:
    """Each in row-major memory of its own, so that turns end in few states."""
    storages: set[int] = set()
    for place, gradient in enumerate(gradients):
        if gradient is None:
            continue
        is_view = current().recording.unrecorded(_private.base_of, gradient) is not None
        storage = current().recording.unrecorded(_history.storage_of, gradient)
        if is_view or storage in storages or gradient.is_contiguous() is not True:
            gradients[place] = gradient.clone(memory_format=torch.contiguous_format)
        storages.add(storage)
    return gradients


def _step(kept: Kept, end: Any, carried: Gradients, totals: Totals, reached: Any) -> Any:
    entry = _entry_before(kept, end)
    stage, is_recorded = entry.stage, reached is not None
    given = [*carried, *[None] * (len(stage.forms) - len(carried))]
    backward = stage.template.differentiate if is_recorded else stage.template.backward
    found = backward(*entry.saved, *entry.numbers, *given)
    pairs = {source: g for source, g in zip(stage.sources, found, strict=True) if g is not None}
    for source in filter(totals.__contains__, pairs):
        total = totals[source]
        totals[source] = pairs[source] if total is None else total + pairs[source]
    if is_recorded and any(marks := [source in pairs for source in totals]):
        reached = reached | torch.tensor(marks, device="cpu")
    earlier = [*map(pairs.get, range(max(pairs, default=-1) + 1))]
    return entry.start, _apart(earlier) if is_recorded else earlier, reached


def _entries(kept: Kept) -> Iterator[Entry]:
    end = kept.open_to_python()
    while end:
        yield (entry := _entry_before(kept, end))
        end = entry.start


def _is_spoiled(spoiled: set[int], kept: Kept, entry: Entry, place: int) -> bool:
    wholes = map(kept.steady.__getitem__, entry.stage.wholes[place])
    return not spoiled.isdisjoint(map(_history.storage_of, (entry.saved[place], *wholes)))


def _node_for(spoiled: set[int], kept: Kept, entry: Entry, inputs: Sequence[torch.Tensor]) -> Any:
    places = range(len(entry.saved) if spoiled else 0)
    stale = {k: entry.saved[k].data for k in places if _is_spoiled(spoiled, kept, entry, k)}
    saved = tuple(stale.get(place, tensor) for place, tensor in enumerate(entry.saved))
    made = entry.stage.template, entry.blanks(), saved, entry.numbers
    results = attach(Compiled, made, *inputs)
    # So the node finds them overwritten, and raises in whichever pass needs one.
    _private.increment_version([*stale.values()])
    return results


def _by_nodes(
    spoiled: set[int], kept: Kept, older: Totals, wanted: set[int], gradients: Gradients
) -> Totals:
    """Gives each stage a node of its own, for `create_graph`. Only what the pass has a use for is
    run, so that it meets an overwritten tensor only where eager's would."""
    with torch.enable_grad():
        aliases = {source: tensor.view_as(tensor) for source, tensor in older.items()}
    ends = {source: edge_of(alias) for source, alias in aliases.items() if source in wanted}
    nodes = []
    carried: Sequence[torch.Tensor] = ()
    for entry in reversed([*_entries(kept)]):
        sources = entry.stage.sources
        inputs = [carried[x] if x >= 0 else aliases.get(x, NO_INPUT) for x in sources]
        carried = _node_for(spoiled, kept, entry, inputs)
        if node := carried[0].grad_fn:
            # The engine would want every result of the stage before, if it wants one.
            node.wanted = [source in wanted for source in sources]
            nodes.append(node)
        leading = [place for place, own in enumerate(entry.stage.behind) if wanted & {*own}]
        wanted = {*leading, *ends}
    given = [(r, g) for r, g in zip(carried, gradients, strict=False) if g is not None]
    totals = differentiate(given, [*ends.values()], torch.is_grad_enabled())
    for node in nodes:
        del node.wanted
    return dict(zip(ends, totals, strict=True))


class _Contents(NamedTuple):
    """Of a log, but for its tensors. Only autograd may hold those, so that it can free them."""

    stages: list[Stage]
    steady: list[str]
    held: list[tuple[int, int, int]]  # a stage, its passes, and the tensors of each

    def kept(self, saved: Sequence[torch.Tensor]) -> Kept:
        words, rest = saved[0], iter(saved[1:])
        others = {dtype for stage in self.stages for _, dtype in stage.copies} - {*_USUAL_DTYPES}
        dtypes = *_USUAL_DTYPES, *sorted(others, key=str)
        stores = {dtype: _private.marked_dynamic(words.view(dtype)) for dtype in dtypes}
        steady = dict(zip(self.steady, rest, strict=False))
        held = {
            number: [tuple([next(rest) for _ in range(width)]) for _ in range(passes)]
            for number, passes, width in self.held
        }
        return Kept(stores, steady, held, {})


class Staged(torch.autograd.Function):
    """Its results stand for some of the tensors of the last cut."""

    @staticmethod
    def forward(ctx: Any, made: Any, *_: torch.Tensor) -> tuple[torch.Tensor, ...]:
        ctx.contents, saved, ctx.older, ctx.walk, ctx.places, ctx.saves, blanks = made
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*saved)
        ctx.versions = [*map(_private.counted_version, saved)]
        return blanks  # type: ignore[no-any-return]

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor | None) -> Gradients:
        left, spoiled = vars(ctx).pop("left", None), set()
        try:
            saved = [each.unpack() for each in left] if left else ctx.saved_tensors
        except RuntimeError:  # one is overwritten, which this pass may not need
            saved = [each.tensor for each in left] if left else _private.packed_by(ctx)
            if saved is None:
                raise
            pairs = zip(saved, ctx.versions, strict=True)
            spoiled = {_history.storage_of(x) for x, old in pairs if _private.version_of(x) != old}
        wanted = wanted_inputs(ctx)
        if left if _private.keeps_graph() else not (ctx.saves and all(wanted)):
            # The engine frees all of them, where eager's frees only what this pass has used.
            ctx.left = [*map(Saved, map(torch.Tensor.detach, saved), ctx.versions)]
        kept, given = ctx.contents.kept(saved), dict(zip(ctx.places, gradients, strict=True))
        gradients = tuple(map(given.get, range(ctx.places[-1] + 1)))
        if not ctx.older:
            return None, None
        if spoiled or torch.is_grad_enabled():
            totals = _by_nodes(spoiled, kept, ctx.older, {*compress(ctx.older, wanted)}, gradients)
            return None, *map(totals.get, ctx.older)
        totals, reached = ctx.walk(_begin, _step, kept, ctx.older, gradients)
        flags = [True] * len(totals) if reached is None else reached.tolist()
        return None, *[x if flag else None for x, flag in zip(totals.values(), flags, strict=True)]


def attach_log(
    log: Log, walk: Callable[..., Any], watched: Sequence[torch.Tensor], ends: Sequence[Any]
) -> list[torch.Tensor]:
    """Each of the `ends` is some places in the last cut with a blank for each, and gets a node."""
    held, steady = sorted(log.held.items()), sorted(log.steady)
    counts = [(number, len(passes), len(passes[0])) for number, passes in held]
    contents = _Contents([*log.stages.values()], steady, counts)
    saved = [
        torch.frombuffer(log, dtype=torch.int64),
        *map(log.steady.__getitem__, steady),
        *[tensor for _, passes in held for tensors in passes for tensor in tensors],
        *watched,
    ]
    if any(passes > 1 for _, passes, _ in counts):  # which no program could take as arguments
        walk = _followed.walk_back
    results = []
    for places, blanks in ends:
        older = log.inputs_for(places)
        made = contents, saved, older, walk, places, log.saves_for(places), blanks
        results += attach(Staged, made, *older.values() or [NO_INPUT])
    del log.steady, log.held
    return results
