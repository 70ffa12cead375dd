"""Gradients through joins. The history is cut at each one, and each stretch has its own template.

A native forward logs the stages that it passes, with what they save: see _stage_log.py.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from rushlight._autograd import _history, _reverse
from rushlight._autograd._stage_log import WORD, Copied, Held, Log, Logged, Stage
from rushlight._autograd._templates import Spent, attach
from rushlight._torch import _private
from rushlight._torch._autograd_graph import edge_of, edges_from, is_leaf, nodes_behind
from rushlight._trace import _followed
from rushlight._trace._session import Deferred, Session
from rushlight._trace._symbols import example, is_symbol, present
from rushlight._trace._tensors import real

# In elements. One that has come through a join may be the same on every turn.
_MOST_COPIED, _MOST_COPIED_AGAIN = 1 << 16, 1 << 11

with torch.inference_mode(False):
    _LEAF = torch.empty(0, device="cpu", requires_grad=True)  # behind each spent history
_stage_numbers = itertools.count()


def _noter(stage: Stage, steady: list[str], older: list[str]) -> Callable[..., None]:
    def note(log: Log, views: Sequence[Any], leaves: Sequence[Any], held: Any) -> None:
        if stage.number not in log.stages:
            log.stages[stage.number] = stage
            log.older.update(zip(older, leaves, strict=True))
            for name, (tensor, *layout) in zip(steady, views, strict=True):
                if name not in log.steady:
                    log.steady[name] = _view_of(tensor, *layout) if layout else tensor
        log.hold(stage.number, held)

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
            and tensor.element_size() <= WORD
            and not (tensor.is_conj() or tensor.is_neg())
            and count <= (_MOST_COPIED if is_new else _MOST_COPIED_AGAIN)
        )

    def place_of(self, tensor: torch.Tensor, may_copy: bool) -> Copied | Held | str:
        for whole in self.inputs.get(_history.storage_of(tensor), ()):
            self.name_of(whole)  # which has the version counter that a backward pass checks
        if name := self.name_of(tensor):
            return name
        kind, kept = (
            (Copied, self.copied) if may_copy and self._is_small(tensor) else (Held, self.held)
        )
        for place, other in enumerate(kept):
            if self.recording.are_alike(tensor, other):
                return kind(place)
        kept.append(tensor)
        return kind(len(kept) - 1)


def _log(session: Session, results: list[torch.Tensor], is_last: bool) -> tuple[Log, Stage, Any]:
    """Also gives the tensors that the last stage holds, which may share memory with results."""
    recording, templates = session.recording, _history.Templates(session, results)
    places = {id(leaf): place for place, (leaf, _, _) in enumerate(session.cut)}
    ends = [node for node in templates.nodes if is_leaf(node)]
    ends = [n for n in ends if id(n.variable) in session.originals or id(n.variable) in places]
    roots = [edge_of(result) for result in results]
    template, saved = templates.make(templates.nodes, roots, [(node, 0) for node in ends])
    if template.contexts:
        recording.refuse("it keeps tensors on a custom function's context, in a loop")
    if not template.is_whole:
        recording.refuse("it overwrites a tensor that its backward needs")
    entry, older = _Entry(session, results), {}
    sources: list[int | str] = []
    for leaf in (node.variable for node in ends):
        if (original := session.originals.get(id(leaf))) is None:
            sources.append(places[id(leaf)])
            continue
        if original.is_conj() or original.is_neg():
            recording.refuse("it needs gradients for a conjugated or negated view")
        sources.append(name := str(recording.steady_view(original)[0]))  # type: ignore[index]
        older[name] = original
    # The caller may write to a result, which a backward pass has to notice.
    exposed = {_history.storage_of(result) for result in results if is_last}
    holes = [entry.place_of(x, _history.storage_of(x) not in exposed) for x in saved]
    numbers = entry.logged(templates.numbers)
    copies = [(entry.logged(tensor.shape), tensor.dtype) for tensor in entry.copied]
    forms = [(entry.logged(x.shape), x.dtype, real(x).device) for x in results]
    kinds = [type(example(symbol)) for symbol in entry.symbols.values()]
    stage = Stage(next(_stage_numbers), template, sources, holes, kinds, numbers, copies, forms)
    _reverse.stages[stage.number] = stage
    log, held = recording.probe(None, Log), tuple(entry.held)
    given = log, tuple(entry.steady.values()), tuple(older.values()), () if is_last else held
    call: Any = _noter(stage, list(entry.steady), list(older)), given, {}
    words = *entry.copied, *entry.symbols.values()
    recording.log_stage(log, stage.number, words, call, [] if is_last else list(saved))
    return log, stage, held


def end_stage(session: Session, tensors: list[torch.Tensor]) -> dict[int, torch.Tensor] | list[int]:
    """Gives each tensor's replacement by id, or its place in the last cut if none has moved on."""
    places = {id(t): k for k, (_, t, node) in enumerate(session.cut) if t.grad_fn is node}
    if all(id(tensor) in places for tensor in tensors):
        session.saved = []
        return [places[id(tensor)] for tensor in tensors]
    results = list({id(tensor): tensor for tensor in tensors}.values())
    with _private.modes_set_aside():
        session.recording.unrecorded(_log, session, results, False)
    session.saved, session.cut = [], []
    with torch.enable_grad():
        for result in results:
            leaf = _private.TensorBase.detach(result)
            session.recording.unrecorded(leaf.requires_grad_)
            alias = _private.untracked_alias(leaf)
            session.cut.append((leaf, alias, alias.grad_fn))
    return {id(result): alias for result, (_, alias, _) in zip(results, session.cut, strict=True)}


def _are_independent(session: Session, results: list[torch.Tensor]) -> bool:
    """Whether one node for all of them has eager's structure: none leads to another."""
    storages = {*map(_history.storage_of, results)}
    carried = {_history.storage_of(alias) for _, alias, _ in session.cut}
    behind = nodes_behind([child for x in results for child, _ in edges_from(x.grad_fn)])
    return (
        len(storages) == len(results)
        and storages.isdisjoint(carried)
        and {x.grad_fn for x in results}.isdisjoint(behind)
    )


def _about_to_be_spent(session: Session, results: list[torch.Tensor]) -> set[int]:
    """By id: those behind the roots of a backward pass that Python is to run next, and to free."""
    if not session.next_call or session.next_call[0] is not _private.engine_entry:
        return set()
    roots, _, keeps_graph, _, inputs = session.next_call[1][:5]
    older = all(torch.is_tensor(x) and session.recording.is_older(x) for x in inputs)
    if keeps_graph or not older or not all(map(torch.is_tensor, roots)):
        return set()
    children = [child for x in roots if x.grad_fn for child, _ in edges_from(x.grad_fn)]
    behind = set(nodes_behind(children))
    return {id(x) for x in results if x.grad_fn in behind} - {*map(id, roots)}


def attach_later(session: Session, results: list[torch.Tensor]) -> list[Deferred]:
    """For a call that has been cut."""
    has_new_leaf, spent = session.histories > len(results), _about_to_be_spent(session, results)
    for result in (x for x in results if id(x) in spent):
        session.substitutes[id(result)] = Deferred(_spent, (result,))
    results = [x for x in results if id(x) not in spent]
    if has_new_leaf or not (len(results) == 1 or _are_independent(session, results)):
        session.recording.refuse(
            "it hands on a tensor with gradients and another that comes from it, after many branches"
        )
    _history.keep_from_outer_hooks(session)
    log, stage, held = _log(session, results, True)
    inputs = {_history.storage_of(tensor) for tensor in session.recording.inputs()}
    made = tuple(
        _history.unattached(x, _history.storage_of(x) in inputs or _private.forbids_writes(x))
        for x in results
    )
    walk = session.compiled_walk() if session.copies_saved else _followed.walk_back
    walks = _followed.walk_back, session.recording.hold(walk)
    attached = Deferred(_attach, (log, stage.number, held, walks, made))
    for place, result in enumerate(results):
        session.substitutes[id(result)] = Deferred(operator.getitem, (attached, place))
    return []


def _spent(tensor: torch.Tensor) -> torch.Tensor:
    return attach(Spent, (None, (tensor.detach(),)), _LEAF)[0]  # type: ignore[no-any-return]


def _attach(log: Log, last: int, held: Any, walks: Any, results: Any) -> Any:
    log.hold(last, held)
    return _reverse.attach_log(log, walks, results)
