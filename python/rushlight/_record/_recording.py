"""One recording of one call: run the function under the hooks, keep the path, and undo the run."""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch

from rushlight import _core
from rushlight._autograd import _gradients, _history, _stages
from rushlight._core import Path
from rushlight._errors import Abort
from rushlight._operators._modes import FunctionMode, OperatorMode
from rushlight._operators._operator_warnings import not_again
from rushlight._record._interrupts import interrupts_deferred
from rushlight._torch import _private
from rushlight._trace import _devices, _followed
from rushlight._trace._session import Deferred, Session, thread


class Call(NamedTuple):
    values: tuple[Any, ...]  # the function, its positional arguments, then the keywords' values
    keywords: tuple[str, ...] | None
    log: list[Any]  # of the wrapped functions that have run in it

    @property
    def positional(self) -> int:
        return len(self.values) - 1 - len(self.keywords or ())

    def make(self, values: Any = None) -> Any:
        function, *rest = values or self.values
        named = zip(self.keywords or (), rest[self.positional :], strict=True)
        return _followed.call(function, rest[: self.positional], dict(named))


class Refusal(Exception):
    def __init__(self, reason: str, origin: tuple[str, int] | None = None) -> None:
        super().__init__(reason)
        self.reason, self.origin = reason, origin


class Raised(Exception):
    """The function raised while it was recorded: the user's error, or the symbols' fault."""


@contextmanager
def _in_session(session: Session) -> Iterator[None]:
    outer, thread.session = thread.session, session
    try:
        yield
    finally:
        thread.session = outer


@contextmanager
def _modes_kept(session: Session) -> Iterator[None]:
    """A native run leaves the thread's modes alone, so the function must restore them."""
    before = _core.modes(), torch.get_autocast_dtype("cpu")
    cached = torch.is_autocast_cache_enabled()
    # A cast that autocast cached in an earlier call would be a tensor of unknown origin.
    torch.clear_autocast_cache()
    torch.set_autocast_cache_enabled(False)
    try:
        yield
        if before != (_core.modes(), torch.get_autocast_dtype("cpu")):
            session.recording.refuse("it leaves the grad mode or autocast changed")
    finally:
        _core.set_modes(*before[0])
        torch.set_autocast_dtype("cpu", before[1])
        torch.set_autocast_cache_enabled(cached)


def _guard_surroundings(session: Session) -> None:
    """For the settings that matter only to some functions."""
    if session.ran_backward:
        _gradients.guard_engine_settings(session)
    if session.used_autocast or torch.is_autocast_enabled("cpu"):
        session.recording.probe(None, torch.get_autocast_dtype, "cpu")


def _run(session: Session, call: Call) -> Any:
    recording = session.recording
    values = recording.begin(call.values)
    recording.probe(None, torch.get_default_dtype)
    recording.probe(None, _core.settings)
    recording.probe(None, _private.function_mode_count)
    session.first_sequence_number = _private.next_sequence_number()
    context = session.outer_context.copy()
    with (
        _modes_kept(session),
        _private.view_replay(),
        torch.autograd.set_multithreading_enabled(False),  # a device has its own autograd thread
        _gradients.saving(session),
        FunctionMode(session),
        OperatorMode(session),
    ):
        result = context.run(recording.run, call.make, values)
    _guard_surroundings(session)
    if len(context) != len(session.outer_context) or any(
        context[v] is not x for v, x in session.outer_context.items()
    ):
        recording.refuse("it leaves a context variable changed")
    if session.unrepeatable:
        raise Refusal(*session.unrepeatable)
    if recording.operator_failed:
        recording.refuse("it goes on after an operator has failed; test for the cause instead")
    return result


def _give_history(session: Session, outputs: tuple[torch.Tensor, ...]) -> list[Deferred]:
    # A view whose base has been written to repeats its operators when it is asked for its node.
    with _private.view_replay(), OperatorMode(session):
        for tensor in outputs:
            tensor.grad_fn  # noqa: B018
    attacher = _stages.attach_later if session.cut else _history.attach_later
    return _history.give_history(session, outputs, attacher)


@interrupts_deferred()
def record(session: Session, call: Call, compile_backward: Callable[..., Any]) -> Path:
    """Whatever happens, the program's state is afterwards as it was before."""
    recording, session.compile_backward = session.recording, compile_backward
    try:
        with _in_session(session):
            try:
                result = _run(session, call)
            except Refusal:
                raise
            except Exception as error:
                if not recording.refusal:
                    raise Raised(f"{type(error).__name__}: {error}") from None
            if recording.refusal:
                raise Abort
            effects = [Deferred(setattr, (t, "data", new)) for t, _, new in session.assigned_data]
            if session.watcher:
                result = recording.unrecorded(session.watcher.finish, result)
            else:
                effects += _give_history(session, recording.outputs(result, session.substitutes))
            return Path(recording.finish(result, session.substitutes, tuple(effects)))
    except (Abort, Refusal):
        if recording.stopped:
            _guard_surroundings(session)
            with _in_session(session):
                _devices.note_ending([], [])
            return Path(recording.finish_early())
        if recording.blamed:
            return Path.MISJOINED
        if not recording.refusal:
            raise
        raise Refusal(*recording.refusal) from None
    except MemoryError:
        raise Refusal("there is not enough memory to record it") from None
    finally:
        for tensor, old, _ in reversed(session.assigned_data):
            tensor.data = old
        _private.set_versions(recording.undo())
        session.let_go_of_symbols()
        _history.let_go_of_tensors(session)


def run_as_python(call: Call) -> Any:
    """Runs the function itself, but not the wrapped calls that an attempt has made."""
    with not_again(call.log):
        if not call.log:
            return call.make()
        recording = _core.Recording(None, {}, {}, {}, call.log, 0, 0)
        with _in_session(Session(recording, call.log, {}, contextvars.Context())):
            return recording.run(call.make)
