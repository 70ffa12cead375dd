"""Gradients through joins. The history is cut at each one, and each stretch has its own template.

A native forward logs the stages that it passes, with what they save: see _stage_log.py.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch

from rushlight._autograd import _history, _reverse
from rushlight._autograd._nodes import Spent
from rushlight._autograd._stage_log import (
    COPIED,
    HELD,
    SAVING,
    STEADY,
    WORD,
    Log,
    Logged,
    Sharers,
    Stage,
    source_of,
)
from rushlight._autograd._subgraphs import attach
from rushlight._torch import _private
from rushlight._torch._autograd_graph import edge_of, edges_from, is_leaf, nodes_behind
from rushlight._trace import _followed
from rushlight._trace._session import Deferred, Session
from rushlight._trace._symbols import example, is_symbol, present
from rushlight._trace._tensors import real

# In elements. One that has come through a join may be the same on every turn.
_MOST_COPIED, _MOST_COPIED_AGAIN = 1 << 16, 1 << 11

CUSTOM, GROUPED = "a custom function", "several groups of results"

CUTTING_LAST_TURNS = 4  # the site of the guess that what those leave behind may be cut too

_stage_numbers = itertools.count()


def _noter(stage: Stage, steady: list[str], older: list[int]) -> Callable[..., None]:
    def note(log: Log, views: Sequence[Any], leaves: Sequence[Any], held: Any) -> None:
        if stage.number not in log.stages:
            log.stages[stage.number] = stage
            log.older.update(zip(older, leaves, strict=True))
            for name, (tensor, *layout) in zip(steady, views, strict=True):
                if name not in log.steady:
                    log.steady[name] = _view_of(tensor, *layout) if layout else tensor
        if held:
            log.held.setdefault(stage.number, []).append(held)

    return note


def _view_of(tensor: torch.Tensor, sizes: Any, strides: Any, offset: int) -> torch.Tensor:
    return tensor.detach().as_strided(sizes, strides, tensor.storage_offset() + offset)


def _text_of(value: Any) -> str:
    if type(value) is tuple:
        return ",".join(map(_text_of, value))
    return f"#{value.node.id}" if is_symbol(value) else str(value)


class _Entry:
    """Sorts what a stage saves by the way in which the log is to keep it."""

    def __init__(self, session: Session, results: list[torch.Tensor]) -> None:
        self.session, self.recording = session, session.recording
        moves_on = {*map(_history.storage_of, results)}
        self.ending = {_history.storage_of(alias) for _, alias, _ in session.cut} - moves_on
        self.inputs: dict[int, list[torch.Tensor]] = {}  # by storage
        for tensor in self.recording.inputs():
            self.inputs.setdefault(_history.storage_of(tensor), []).append(tensor)
        self.symbols: dict[int, Any] = {}
        self.steady: dict[str, tuple[Any, ...]] = {}
        self.copied: list[torch.Tensor] = []
        self.held: list[torch.Tensor] = []

    def logged(self, numbers: Sequence[Any]) -> tuple[Any, ...]:
        numbers = [present(x.node) if is_symbol(x) else x for x in numbers]
        for symbol in filter(is_symbol, numbers):
            self.symbols.setdefault(symbol.node.id, symbol)
        places = list(self.symbols)
        return tuple([Logged(places.index(x.node.id)) if is_symbol(x) else x for x in numbers])

    def name_of(self, tensor: torch.Tensor) -> str | None:
        """The same in all stages, for a steady tensor."""
        if not (view := self.recording.steady_view(tensor)):
            return None
        number, whole, *layout = view
        parts = (whole,) if tensor is whole else (whole, *layout)
        name = ":".join(map(_text_of, (number, *parts[1:])))
        self.steady[name] = parts
        return name

    def _is_small(self, tensor: torch.Tensor) -> bool:
        is_new = not self.recording.is_carried(tensor) or _history.storage_of(tensor) in self.ending
        count = tensor.numel()
        count = present(count.node) if is_symbol(count) else count  # type: ignore[attr-defined]
        return bool(
            self.session.copies_saved
            and real(tensor).is_cpu
            and tensor.element_size() <= WORD
            and not (tensor.is_conj() or tensor.is_neg())
            and count <= (_MOST_COPIED if is_new else _MOST_COPIED_AGAIN)
        )

    def wholes_of(self, tensor: torch.Tensor) -> list[Any]:
        """Only they have the version counters that a backward pass checks."""
        return [*map(self.name_of, self.inputs.get(_history.storage_of(tensor), ()))]

    def place_of(self, tensor: torch.Tensor) -> tuple[int, Any]:
        is_input = self.recording.is_older(tensor)
        if (is_input or self.session.copies_saved) and (name := self.name_of(tensor)):
            return STEADY, name
        kind, kept = (COPIED, self.copied) if self._is_small(tensor) else (HELD, self.held)
        for place, other in enumerate(kept):
            if self.recording.are_alike(tensor, other):
                return kind, place
        kept.append(tensor)
        return kind, len(kept) - 1


def _sharing(tensor: torch.Tensor, others: Sequence[torch.Tensor]) -> list[int]:
    storage = _history.storage_of(tensor)
    return [place for place, other in enumerate(others) if _history.storage_of(other) == storage]


def _places_of(session: Session, tensor: torch.Tensor) -> list[int]:
    """Those in the last cut whose memory it shares."""
    return _sharing(tensor, [alias for _, alias, _ in session.cut])


def _note_trait(session: Session, trait: str) -> None:
    """Each group of results walks through the stages by itself, so a backward would run twice."""
    session.stage_traits.add(trait)
    if session.stage_traits == {CUSTOM, GROUPED}:
        session.recording.refuse("it hands on several results of a loop with a custom function")


def _log(session: Session, results: list[torch.Tensor]) -> None:
    recording, templates = session.recording, _history.Templates(session, results)
    places = {id(leaf): place for place, (leaf, _, _) in enumerate(session.cut)}
    sources: dict[Any, int] = {}  # by the node of a leaf
    older = {}
    for node in filter(is_leaf, templates.nodes):
        if (original := session.originals.get(id(node.variable))) is not None:
            if original.is_conj() or original.is_neg():
                recording.refuse("it needs gradients for a conjugated or negated view")
            sources[node] = source_of(recording.steady_view(original)[0])  # type: ignore[index]
            older[sources[node]] = original
        elif id(node.variable) in places:
            sources[node] = places[id(node.variable)]
    roots = [edge_of(result) for result in results]
    template, saved = templates.make(templates.nodes, roots, [(node, 0) for node in sources])
    if template.contexts:
        recording.refuse("it keeps tensors on a custom function's context, in a loop")
    if not template.is_whole:
        recording.refuse("it overwrites a tensor that its backward needs")
    entry = _Entry(session, results)
    holes, numbers = [*map(entry.place_of, saved)], entry.logged(templates.numbers)
    copies = [(entry.logged(tensor.shape), tensor.dtype) for tensor in entry.copied]
    forms = [(entry.logged(x.shape), x.dtype, real(x).device) for x in results]
    kinds = [type(example(symbol)) for symbol in entry.symbols.values()]
    known = sources | dict.fromkeys(filter(_history.saves, templates.nodes), SAVING)
    behind = [sorted({known[n] for n in nodes_behind([x.grad_fn]) if n in known}) for x in results]
    number, wholes = next(_stage_numbers), [*map(entry.wholes_of, saved)]
    sharers = [Sharers(_sharing(x, saved), _places_of(session, x)) for x in results]
    about = holes, wholes, behind, kinds, numbers, copies, forms, sharers
    stage = Stage(number, template, [*sources.values()], *about)
    if template.calls_python:
        _note_trait(session, CUSTOM)
    _reverse.stages[number] = stage
    log = recording.probe(None, Log)
    given = log, tuple(entry.steady.values()), tuple(older.values()), tuple(entry.held)
    call: Any = _noter(stage, list(entry.steady), list(older)), given, {}
    words = *entry.copied, *entry.symbols.values()
    recording.log_stage(log, number, behind, words, call, list(saved))


def end_stage(
    session: Session, tensors: list[torch.Tensor]
) -> dict[int, torch.Tensor] | tuple[str]:
    """Gives their replacements by id, or their places in the last cut if none has moved on."""
    places = {id(t): k for k, (_, t, node) in enumerate(session.cut) if t.grad_fn is node}
    read_only = {id(x) for x in tensors if session.recording.unrecorded(_private.forbids_writes, x)}
    if all(id(tensor) in places for tensor in tensors):
        session.saved = []
        return (repr([(places[id(x)], id(x) in read_only) for x in tensors]),)
    results = list({id(tensor): tensor for tensor in tensors}.values())
    with _private.modes_set_aside():
        session.recording.unrecorded(_log, session, results)
    session.saved, session.cut = [], []
    with torch.enable_grad():
        for result in results:
            leaf = _private.TensorBase.detach(result)
            session.recording.unrecorded(leaf.requires_grad_)
            alias = _private.untracked_alias(leaf)
            if id(result) in read_only:
                alias = _private.TensorBase.view_as(alias, alias)
                session.recording.unrecorded(_private.forbid_writes_as_for, result, alias)
            session.cut.append((leaf, alias, alias.grad_fn))
    return {id(result): alias for result, (_, alias, _) in zip(results, session.cut, strict=True)}


def _freed_roots(session: Session) -> Sequence[torch.Tensor]:
    """Those of a backward pass that Python is to run next, and to free."""
    if not session.next_call or session.next_call[0] is not _private.engine_entry:
        return ()
    roots, _, keeps_graph, _, inputs = session.next_call[1][:5]
    older = all(torch.is_tensor(x) and session.recording.is_older(x) for x in inputs)
    return roots if older and not keeps_graph and all(map(torch.is_tensor, roots)) else ()


def _about_to_be_spent(session: Session, results: list[torch.Tensor]) -> set[int]:
    """By id: those behind such roots, and those of dead variables that lead into the stages."""
    if not (roots := _freed_roots(session)):
        return set()
    children = [child for x in roots if x.grad_fn for child, _ in edges_from(x.grad_fn)]
    behind = set(nodes_behind(children))
    dead = {id(x) for x in results if id(x) not in session.live_results and _groups(session, [x])}
    return ({id(x) for x in results if x.grad_fn in behind} | dead) - {*map(id, roots)}


def _groups(session: Session, results: list[torch.Tensor]) -> list[list[int]]:
    """The places in the last cut that lie behind the results, by which results those are."""
    places = {id(leaf): place for place, (leaf, _, _) in enumerate(session.cut)}
    users: dict[int, tuple[int, ...]] = {}
    for number, result in enumerate(results):
        for node in filter(is_leaf, nodes_behind([result.grad_fn])):
            if (place := places.get(id(node.variable))) is not None:
                users[place] = *users.get(place, ()), number
    return [sorted(p for p in users if users[p] == own) for own in sorted({*users.values()})]


def _refuse_cut(session: Session, reason: str) -> NoReturn:
    """At a commit point the cause may be what a loop's last turn has left in its variables."""
    recording = session.recording
    if (
        session.next_call
        and session.copies_saved
        and not recording.is_forbidden(CUTTING_LAST_TURNS)
    ):
        recording.blame(CUTTING_LAST_TURNS)
    recording.refuse(reason)


def _vet_results(session: Session, results: list[torch.Tensor], places: list[int]) -> None:
    """A cut leaves no structure among its tensors, or to the inputs whose memory they share."""
    carried = {_history.storage_of(session.cut[place][1]) for place in places}
    shared = carried.intersection(map(_history.storage_of, results))
    is_alone = len(places) == 1 or len(results) == 1
    if shared and not (
        is_alone and shared.isdisjoint(map(_history.storage_of, session.recording.inputs()))
    ):
        _refuse_cut(session, "it hands on a loop's state with gradients, and more besides")


def attach_later(
    outputs: Sequence[torch.Tensor], session: Session, results: list[torch.Tensor]
) -> list[Deferred]:
    """For a call that has been cut. What follows the last cut gets its history as in any call."""
    recording, spent = session.recording, _about_to_be_spent(session, results)
    if session.histories > len(results):
        recording.refuse("it hands on a leaf that it has made, after a loop with gradients")
    log = recording.probe(None, Log)
    for result in (x for x in results if id(x) in spent):
        leaves = [node.variable for node in filter(is_leaf, nodes_behind([result.grad_fn]))]
        older = [session.originals[id(leaf)] for leaf in leaves if id(leaf) in session.originals]
        places = itertools.chain.from_iterable(_groups(session, [result]))
        read_only = _private.base_of(result) is not None and _private.forbids_writes(result)
        given = _history.unattached(result, read_only), log, tuple(places), *older
        session.substitutes[id(result)] = Deferred(_spent, given)
    results = [x for x in results if id(x) not in spent]
    groups = _groups(session, results)
    _vet_results(session, results, [place for group in groups for place in group])
    if len(groups) > 1:
        _note_trait(session, GROUPED)
    _history.keep_from_outer_hooks(session)
    walk = session.compiled_walk() if session.copies_saved else _followed.walk_back
    ends = []
    for group in groups:
        blanks = [_history.blank_like((session.cut[place][2], 0)) for place in group]
        ends.append((tuple(group), tuple(blanks)))
    if _freed_roots(session):  # the pass comes before any write
        outputs = [x for x in outputs if id(x) in session.live_results]
    # The caller may write to these, which a backward pass has to notice.
    watched = tuple((x, tuple(_places_of(session, x))) for x in outputs if recording.is_saved(x))
    if groups and session.copies_saved and not all(places for _, places in watched):
        _refuse_cut(session, "it hands on a tensor without gradients that a loop has saved")
    attached = Deferred(_reverse.attach_log, (log, recording.hold(walk), watched, tuple(ends)))
    for number, place in enumerate(itertools.chain.from_iterable(groups)):
        leaf = session.cut[place][0]
        session.substitutes[id(leaf)] = Deferred(operator.getitem, (attached, number))
    return _history.attach_later(session, results) if results else []


def _spent(tensor: torch.Tensor, log: Log, places: Sequence[int], *older: torch.Tensor) -> Any:
    inputs = *older, *log.inputs_for(places).values()
    return attach(Spent, (None, (tensor,)), *inputs or [_reverse.NO_INPUT])[0]
