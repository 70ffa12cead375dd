"""All that a run must leave behind besides its result: history, modes and other effects."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import torch

from rushlight import _core
from rushlight._autograd import _gradients, _history, _spent, _stages
from rushlight._operators._modes import FunctionMode, OperatorMode
from rushlight._record._frames import NoSnapshot
from rushlight._record._rebuilding import traceback_again
from rushlight._torch import _private, _user_modes
from rushlight._torch._user_modes import FORWARD_GRADIENTS, GRADIENTS, Modes
from rushlight._trace import _followed
from rushlight._trace._session import Deferred, Session


class Ending(NamedTuple):
    result: Any
    substitutes: dict[int, Deferred]
    first: tuple[Any, ...]  # what is called or made before the writes
    last: tuple[Deferred, ...]  # and after the result has been made


def enter_hooks(session: Session) -> None:
    hooks = _private.view_replay, lambda: _gradients.saving(session)
    for hook in (*hooks, lambda: FunctionMode(session), lambda: OperatorMode(session)):
        session.hooks.enter_context(hook())


@contextmanager
def _as_on_entry(session: Session) -> Iterator[None]:
    """Leaves the recording's hooks and the function's modes. Its clean-up will need them again."""
    session.hooks.close()
    differs = session.outer_inference != torch.is_inference_mode_enabled()
    outer = {s: value for s, value in session.outer_modes.items() if s not in session.overridden}
    try:
        with (
            torch.inference_mode(session.outer_inference) if differs else nullcontext(),
            _user_modes.overridden(outer),
        ):
            yield
    finally:
        enter_hooks(session)


def _changes(before: Modes, after: Modes) -> list[Deferred]:
    return [
        Deferred(s.set, (*s.args, value)) for s, value in after.items() if before.get(s) != value
    ]


def _enter(entered: _followed.EnteredGuard, args: tuple[Any, ...]) -> None:
    entered.guard = _private.InferenceGuard(*args)
    entered.guard.__enter__()


def _mode_changes(session: Session) -> list[Deferred]:
    """Brings the thread from the modes in which the segment began to the present ones."""
    calls, modes = [], session.outer_modes
    for guard in session.mode_guards.values():
        calls += [*_changes(modes, guard.modes), Deferred(_enter, (guard.guard, guard.args))]
        modes = {s: x for s, x in guard.modes.items() if s not in (GRADIENTS, FORWARD_GRADIENTS)}
    calls += _changes(modes, session.modes())
    if change := _user_modes.autocast_depth() - session.outer_autocast_depth:
        calls.append(Deferred(_user_modes.change_autocast_depth, (change,)))
    if session.cleared_autocast_cache and session.recording.resumes:  # Python may have filled it
        calls.append(Deferred(torch.clear_autocast_cache, ()))
    return calls


def _last_calls(session: Session) -> tuple[Deferred, ...]:
    raised = [pair for pair in session.tracebacks if pair[0].__traceback__ is not pair[1]]
    hits = [Deferred(_core.repeat_hit, tuple(hit)) for hit in session.cache_hits.values()]
    return *itertools.starmap(traceback_again, raised), *hits, *_mode_changes(session)


def _tokens(session: Session) -> tuple[Any, ...]:
    """Making them again, in this order, sets the context variables."""
    return tuple(token for token, _ in session.tokens.values())


def guard_surroundings(session: Session) -> None:
    """For the settings that matter only to some functions. The recording's hooks must be gone."""
    if session.needs_no_outer_hooks:
        session.recording.probe(None, *_private.saved_tensor_hooks)
    for kind in sorted(
        session.autocast_kinds | ({"cpu"} if torch.is_autocast_enabled("cpu") else set())
    ):
        session.recording.probe(None, torch.get_autocast_dtype, kind)


def _give_history(session: Session, outputs: tuple[torch.Tensor, ...]) -> list[Deferred]:
    # A view whose base has been written to repeats its operators when it is asked for its node.
    with _private.view_replay(), OperatorMode(session):
        for tensor in outputs:
            tensor.grad_fn  # noqa: B018
    _spent.vet_results(session, outputs)
    attacher = (
        functools.partial(_stages.attach_later, outputs) if session.cut else _history.attach_later
    )
    return _history.give_history(session, outputs, attacher)


def end(session: Session, result: Any) -> None:
    recording, last = session.recording, _last_calls(session)
    with _as_on_entry(session):
        if session.unrepeatable:
            session.committer.ask_for(session.unrepeatable.site)
            raise session.unrepeatable
        if recording.operator_failed:
            recording.refuse("it goes on after an operator has failed; test for the cause instead")
        first = [Deferred(setattr, (t, "data", new)) for t, _, new in session.assigned_data]
        if session.watcher:
            result = recording.unrecorded(session.watcher.finish, result)
        else:
            outputs = recording.outputs((result, _tokens(session)), session.substitutes)
            first += _give_history(session, outputs)
        guard_surroundings(session)
        recording.end(Ending(result, session.substitutes, (*first, *_tokens(session)), last))


def check_commit(session: Session) -> None:
    if session.pushed_hooks:
        raise NoSnapshot("its saved_tensors_hooks are in place")
    if session.transforms or session.hooks_forbidden:
        raise NoSnapshot("a function transform is running")


def end_at_return(session: Session, result: Any) -> None:
    if session.mode_guards or session.pushed_hooks or session.hooks_forbidden:
        session.recording.refuse("it leaves inference mode or saved_tensors_hooks changed")
    if session.transforms:
        session.recording.refuse("it leaves a level of forward-mode AD open")
    end(session, result)


def ending_in_loop(session: Session, result: Any) -> Ending:
    """At a join nothing is unrepeatable. The recording goes on, so it keeps no trace of this."""
    before = session.substitutes, session.histories, session.keep, session.recording.handovers
    session.substitutes, session.keep = (substitutes := dict(session.substitutes)), []
    try:
        outputs = session.recording.outputs((result, _tokens(session)), substitutes)
        _spent.vet_results(session, outputs)
        first = _history.give_history(session, outputs, _history.attach_later)
    finally:
        session.substitutes, session.histories, session.keep, session.recording.handovers = before
    return Ending(result, substitutes, (*first, *_tokens(session)), _last_calls(session))
