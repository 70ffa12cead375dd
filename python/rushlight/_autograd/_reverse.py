"""The backward of a call that ran in stages: one node, which goes through their log in reverse.

That walk is a function like any other, with a loop in it. Compiled, it is the rolled backward.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import compress
from typing import Any, NamedTuple

import torch

from rushlight._autograd import _history, _subgraphs
from rushlight._autograd._nodes import Compiled
from rushlight._autograd._passes import Pass, leading_places
from rushlight._autograd._stage_log import Entry, Kept, Log, Stage
from rushlight._autograd._subgraphs import Subgraph, as_they_are, attach, wanted_inputs
from rushlight._torch import _private
from rushlight._torch._autograd_graph import Gradients, defined, differentiate, edge_of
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


def _overwritten_holes(
    kept: Kept, entries: list[Entry], storages: set[int], places: set[int]
) -> Iterator[set[int]]:
    """For each entry from the last on. The caller has written to those storages, and to those
    results of the last stage, of which the log may have only copies."""
    for entry in entries:
        stage, holes = entry.stage, set()
        for hole, tensor in enumerate(entry.saved if storages else ()):
            wholes = map(kept.steady.__getitem__, stage.wholes[hole])
            if not storages.isdisjoint(map(_history.storage_of, (tensor, *wholes))):
                holes.add(hole)
        yield holes.union(*(stage.sharers[place].holes for place in places))
        places = {source for place in places for source in stage.sharers[place].sources}


def _node_for(entry: Entry, overwritten: set[int], inputs: Sequence[torch.Tensor]) -> Any:
    stale = {hole: entry.saved[hole].data for hole in overwritten}
    saved = tuple(stale.get(place, tensor) for place, tensor in enumerate(entry.saved))
    made = entry.stage.template, entry.blanks(), saved, entry.numbers
    results = attach(Compiled, made, *inputs)
    # So the node finds them overwritten, and raises in whichever pass needs one.
    _private.increment_version([*stale.values()])
    return results


def _by_nodes(kept: Kept, older: Totals, storages: set[int], places: set[int]) -> Subgraph:
    """Gives each stage a node of its own, for a pass that the rolled backward cannot serve."""
    with torch.enable_grad():
        aliases = {source: tensor.view_as(tensor) for source, tensor in older.items()}
    entries = [*_entries(kept)]
    overwritten = [*_overwritten_holes(kept, entries, storages, places)]
    passed, nodes = [entry.stage for entry in reversed(entries)], []
    carried: Sequence[torch.Tensor] = ()
    for entry, holes in zip(reversed(entries), reversed(overwritten), strict=True):
        inputs = [carried[x] if x >= 0 else aliases.get(x, NO_INPUT) for x in entry.stage.sources]
        carried = _node_for(entry, holes, inputs)
        nodes.append(carried[0].grad_fn)

    @contextmanager
    def entered(wanted: Sequence[bool]) -> Iterator[None]:
        """The engine would want every result of the stage before, if it wants one."""
        leading = leading_places(passed, {*compress(older, wanted)})
        own = [row for row in zip(nodes, passed, leading, strict=False) if row[0]]
        for node, stage, sources in own:
            node.wanted = [source in sources for source in stage.sources]
        try:
            yield
        finally:
            for node, _, _ in own:
                vars(node).pop("wanted", None)

    ends = [(edge_of(aliases[source]), tensor) for source, tensor in older.items()]
    return Subgraph(entered, carried, ends, any(stage.template.calls_python for stage in passed))


class _Contents(NamedTuple):
    """Of a log, but for its tensors. Only autograd may hold those, so that it can free them."""

    stages: list[Stage]
    steady: list[str]
    held: list[tuple[int, int, int]]  # a stage, its passes, and the tensors of each
    watched: list[list[int]]  # for each of the last saved tensors: its places in the last cut
    freeing: list[Pass]  # those that have not retained the graph

    @property
    def calls_python(self) -> bool:
        return any(stage.template.calls_python for stage in self.stages)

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
        ctx.contents, saved, older, ctx.walk, ctx.places, ctx.saves, blanks = made
        ctx.older = dict(zip(older, as_they_are(older.values()), strict=True))
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*saved)
        ctx.versions = [*map(_private.counted_version, saved)]
        return blanks  # type: ignore[no-any-return]

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor | None) -> Gradients:
        contents, wanted = ctx.contents, wanted_inputs(ctx)
        given = dict(zip(ctx.places, gradients, strict=True))
        gradients = tuple(map(given.get, range(ctx.places[-1] + 1)))
        saved, overwritten = _saved_for(ctx, all(wanted))
        own = Pass(_private.current_pass(), ctx.places, {*compress(ctx.older, wanted)})
        if earlier := [other for other in contents.freeing if other.number != own.number]:
            passed = [entry.stage for entry in _entries(contents.kept(saved))]
            own.vet(passed[::-1], earlier)
        if not _private.keeps_graph():
            contents.freeing.append(own)
        if not ctx.older:
            return None, None
        if _subgraphs.is_diverted(ctx, gradients):
            return (None,) * (1 + len(ctx.older))
        kept = contents.kept(saved)
        if overwritten or torch.is_grad_enabled() or (not all(wanted) and contents.calls_python):
            storages = {_history.storage_of(saved[number]) for number in overwritten}
            watched = enumerate(contents.watched, len(saved) - len(contents.watched))
            places = {place for number, own in watched if number in overwritten for place in own}
            known = not overwritten and "junction" in vars(ctx) and ctx.junction.graph()
            graph = known or _by_nodes(kept, ctx.older, storages, places)
            return None, *_run(ctx, graph, gradients, wanted)
        totals, reached = ctx.walk(_begin, _step, kept, ctx.older, gradients)
        flags = [True] * len(totals) if reached is None else reached.tolist()
        return None, *[x if flag else None for x, flag in zip(totals.values(), flags, strict=True)]


def _saved_for(ctx: Any, wants_all: bool) -> tuple[Sequence[torch.Tensor], set[int]]:
    """With the places of those that are overwritten, which this pass may not need."""
    left, overwritten = vars(ctx).pop("left", None), set()
    try:
        saved = [each.unpack() for each in left] if left else ctx.saved_tensors
    except RuntimeError:
        saved = [each.tensor for each in left] if left else _private.packed_by(ctx)
        if saved is None:
            raise
        versions = zip(map(_private.version_of, saved), ctx.versions, strict=True)
        overwritten = {place for place, (new, old) in enumerate(versions) if new != old}
    if left if _private.keeps_graph() else not (ctx.saves and wants_all):
        # The engine frees all of them, where eager's frees only what this pass has used.
        ctx.left = [*map(Saved, map(torch.Tensor.detach, saved), ctx.versions)]
    return saved, overwritten


def _run(ctx: Any, graph: Subgraph, gradients: Gradients, wanted: list[bool]) -> Gradients:
    if graph.calls_python:
        return _subgraphs.run(ctx, graph, gradients, wanted)
    stops = [stop for stop, _ in compress(graph.ends, wanted)]
    with graph.entered(wanted):  # whose nodes lead into the caller's graph by themselves
        found = iter(differentiate(defined(graph.roots, gradients), stops, torch.is_grad_enabled()))
    return tuple([next(found) if is_wanted else None for is_wanted in wanted])


def attach_log(
    log: Log, walk: Callable[..., Any], watched: Sequence[Any], ends: Sequence[Any]
) -> list[torch.Tensor]:
    """Each of the `ends` is some places in the last cut with a blank for each, and gets a node.
    Each of the `watched` is a result that a stage has saved, with its places in that cut."""
    held, steady = sorted(log.held.items()), sorted(log.steady)
    counts = [(number, len(passes), len(passes[0])) for number, passes in held]
    contents = _Contents(
        [*log.stages.values()], steady, counts, [places for _, places in watched], []
    )
    saved = [
        torch.frombuffer(log, dtype=torch.int64),
        *map(log.steady.__getitem__, steady),
        *[tensor for _, passes in held for tensors in passes for tensor in tensors],
        *[tensor for tensor, _ in watched],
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
