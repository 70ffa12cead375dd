"""One recording of one segment: run it under the hooks, keep the path, and undo the run."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import torch

from rushlight import _core
from rushlight._autograd import _history
from rushlight._core import Path
from rushlight._errors import Abort, Refusal
from rushlight._operators._operator_warnings import not_again
from rushlight._record import _endings
from rushlight._record._commits import Committer
from rushlight._record._signals import signals_deferred
from rushlight._record._snapshots import Resumer
from rushlight._torch import _private, _user_modes
from rushlight._trace import _devices, _followed
from rushlight._trace._session import Session, thread


class Call(NamedTuple):
    values: tuple[Any, ...]  # the function, its positional arguments, then the keywords' values
    keywords: tuple[str, ...] | None
    served: list[Any]  # empty until a program has run to its end, or Python has begun to

    @property
    def positional(self) -> int:
        return len(self.values) - 1 - len(self.keywords or ())

    def parts(self, values: Any) -> tuple[Any, list[Any], dict[str, Any]]:
        function, *rest = values
        if type(function) is Resumer:
            return function.function_for(rest), [], {}
        named = zip(self.keywords or (), rest[self.positional :], strict=True)
        args = rest[: self.positional]
        return args.pop(0) if function is operator.call and args else function, args, dict(named)

    def make(self, values: Any) -> Any:
        return _followed.call(*self.parts(values))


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
def _hooked(session: Session) -> Iterator[None]:
    before = _core.modes()
    # A cast that autocast cached in an earlier call would be a tensor of unknown origin, and a
    # device has its own autograd thread.
    torch.clear_autocast_cache()
    report = sys.unraisablehook  # which would be told of a refusal in a finalizer
    sys.unraisablehook = lambda about: None if about.exc_type is Abort else report(about)
    try:
        with _user_modes.overridden(dict.fromkeys(session.overridden, False)), session.hooks:
            _endings.enter_hooks(session)
            try:
                yield
            finally:
                while session.transforms:
                    session.transforms.pop()()
                    _private.allow_marking_in_transforms(False)
                for guard in reversed(session.mode_guards.values()):
                    guard.guard.__exit__(None, None, None)
                for _ in range(session.pushed_hooks):
                    _private.pop_saved_tensor_hooks()
    finally:
        _core.set_modes(*before)
        sys.unraisablehook = report


def _close_generators(recording: _core.Recording) -> None:
    """Left to themselves they would clean up after the undo, and so for real."""
    with suppress(Abort):
        recording.refuse("it has ended")
    for generator in filter(None, recording.unclosed):
        with suppress(Abort, Exception):
            recording.run(generator.close)


def _run(session: Session, call: Call, values: list[Any]) -> None:
    recording = session.recording
    try:
        result = recording.run(call.make, values)
    except Refusal:
        raise
    except Exception as error:
        if not recording.refusal:
            raise Raised(f"{type(error).__name__}: {error}") from None
    else:
        if not recording.refusal:
            _endings.end_at_return(session, result)
            return
    finally:
        _close_generators(recording)
    raise Abort


def _let_go_of_frames(abort: BaseException | None) -> None:
    """A handler's frame and its exception hold each other, and with them the call's arguments."""
    while abort:
        if isinstance(abort, Abort):
            abort.__traceback__ = None
        abort = abort.__context__


def record(
    session: Session, call: Call, committer: Committer, resumes: bool, patience: int
) -> Path:
    """Whatever happens, the program's state is afterwards as it was before, and nobody else has
    seen it otherwise."""
    recording = session.recording
    session.committer = committer
    with signals_deferred(recording):
        try:
            with _in_session(session):
                values = recording.begin(call.values, committer, committer.sites, resumes, patience)
                recording.note_made(_followed.call.__code__)  # which needs no guards
                recording.probe(None, torch.get_default_dtype)
                if torch.version.cuda or torch.version.hip:
                    recording.probe(None, _private.device_of_default_type)
                recording.probe(None, _core.settings)
                if recording.probe(None, _private.function_mode_count):
                    recording.probe(None, _private.default_device_of_mode)
                session.first_sequence_number = _private.next_sequence_number()
                with _hooked(session):
                    session.outer_context.copy().run(_run, session, call, values)
            return Path(recording.graft())
        except Abort as abort:
            _let_go_of_frames(abort)
            if committer.error:
                raise committer.error from None
            if recording.stopped:
                _endings.guard_surroundings(session)
                with _in_session(session):
                    _devices.note_ending([], [])
            if recording.stopped or recording.ended:
                return Path(recording.graft())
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
            for error, traceback in session.tracebacks:
                error.__traceback__ = traceback
            _private.set_versions(recording.undo())
            session.let_go_of_symbols()
            _history.let_go_of_tensors(session)
            # An exception holds these frames, and they the call's arguments.
            session.committer = session.unrepeatable = session.next_call = committer.error = None


def run_as_python(call: Call, through: Callable[..., Any] = operator.call) -> Any:
    call.served.append(None)
    function, args, kwargs = call.parts(call.values)
    with not_again(call.served):
        return through(functools.partial(function, *args, **kwargs))
