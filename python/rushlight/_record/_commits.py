"""Ends a recording at a commit point: before a call into Python, or at a loop's header."""

from __future__ import annotations

import sys
import types
from collections.abc import Callable, Container, Sequence
from typing import Any, NoReturn, Protocol

from rushlight import _core, _numpy
from rushlight._autograd._history import NeedsDetachedInputs
from rushlight._calls._objects import full_name
from rushlight._core import Role
from rushlight._record import _dead_variables, _endings
from rushlight._record._bytecode import flow_of
from rushlight._record._caller_code import is_caller
from rushlight._record._frames import NoSnapshot, can_be_left_out, going_on, read_frame
from rushlight._record._instructions import as_call
from rushlight._record._resume_code import Step, original_of, prologue_length
from rushlight._record._sites import Chooser, Site
from rushlight._record._snapshots import Describer, Point
from rushlight._torch import _private
from rushlight._trace._frames import is_own, variable_names
from rushlight._trace._opaque_values import Opaque
from rushlight._trace._session import Session
from rushlight._trace._symbols import is_symbol

_PythonCall = tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]


class _SharesLocals(NoSnapshot):
    """The next segment's frame would have another dict, so Python has to call `locals`."""

    def __init__(self, code: types.CodeType) -> None:
        super().__init__("it has changed or handed on the dict that locals() gives")
        self.code = code


class Segments(Protocol):
    def segment_at(self, point: Point, namespaces: Sequence[dict[str, Any]]) -> _core.Segment:
        """Raises NoSnapshot if there is to be none."""

    def compile_apart(self, code: types.CodeType) -> None:
        """From now on each call of it is a commit point, and runs programs of its own."""

    def share_locals(self, code: types.CodeType) -> None:
        """From now on leaves that code's calls of `locals` to Python."""

    def checkpointed_part(self) -> _core.Function:
        """Calls its first argument with the others."""


def _nothing() -> None:
    """A call in which handlers run, and other threads."""


_INTERRUPTION: tuple[Step, int, _PythonCall, None] = Step.INTERRUPT, 0, (_nothing, (), {}), None


def _varies(value: Any) -> bool:
    return is_symbol(value) or type(value) in (Opaque, _numpy.Scalar)


class Committer:
    def __init__(
        self,
        session: Session,
        segments: Segments,
        sites: dict[Any, Site],
        tensor_code: Container[types.CodeType],
    ) -> None:
        self.session, self.segments, self.sites = session, segments, sites
        self.chooser = Chooser(session, tensor_code, sites)
        self.new_site: Site | None = None
        self.makers: dict[type, dict[int, Site]] = {}
        self.error: Exception | None = None  # for the driver, past the function's own handlers
        self.is_outdated = False  # the function's programs have been dropped, with this recording's

    def ask_for(self, site: Site | None) -> None:
        """Asks for a recording with a call into Python there."""
        recording = self.session.recording
        if site and not (recording.refusal or recording.follows_miss or site.key in self.sites):
            self.new_site = site

    def ask_for_miss(self, cache: object, key: Any) -> None:
        self.ask_for(Site((id(cache), key), cache))

    def choose(self, whole_call: bool = False) -> Site | None:
        return self.chooser.enclosing_call() or (None if whole_call else self.chooser.instruction())

    def compile_apart(self, code: types.CodeType) -> None:
        self.segments.compile_apart(code)

    def leave_to_python(self) -> None:
        if not self.new_site:
            self.ask_for(self.choose())

    def _leave_outer_call(self) -> None:
        """For a call into Python under C code. The user has asked for it, so it is no fallback."""
        self.ask_for(self.chooser.instruction(may_hide=True))

    def note_maker(self, cls: type) -> None:
        """For an object that is about to be made, and that no recipe could make again."""
        if site := self.chooser.instruction(may_hide=True):
            self.makers.setdefault(cls, {})[site.key] = site

    def leave_making_to_python(self, cls: type) -> None:
        for site in self.makers.get(cls, {}).values():
            self.ask_for(site)

    def leaves_locals_to_python(self, frame: types.FrameType) -> bool:
        session, code = self.session, original_of(frame.f_code)
        if code in session.shared_locals:
            return True
        if session.recording.unrecorded(_dead_variables.has_shown_locals, session, frame):
            self.leave_locals_to_python(code)
        return False

    def leave_locals_to_python(self, code: types.CodeType) -> NoReturn:
        self.segments.share_locals(original_of(code))
        self.is_outdated = True
        self.session.recording.refuse("Python may hold the dict that locals() gives")

    def _check_locals(self, frames: Sequence[types.FrameType]) -> None:
        codes = {id(frame): frame.f_code for frame in frames}
        for names, frame_id, code in self.session.local_dicts.values():
            if codes.get(frame_id) is code:
                is_changed = not names.keys() <= set(variable_names(code))
                if is_changed or id(names) in self.session.met_by_recipe:
                    raise _SharesLocals(code)

    def _snapshot(self, step: Step | None, pops: int, call: _PythonCall, name: str | None) -> Any:
        """What the segment returns: see src/binding/run/snapshot.h. `step` is for an innermost
        frame that is not in a call."""
        session = self.session
        _endings.check_commit(session)
        frames = session.recording.frames()[0][::-1]
        states, handled = [], [sys.exception()]
        function, args, kwargs = call
        shown: list[types.FrameType] = []
        dead: list[tuple[types.CodeType, dict[int, Any]]] = []
        for frame in frames:
            running = step and frame is frames[0]
            role = Role.RUNNING if running else Role.CALLING
            position, values, unread = read_frame(session, frame, role, handled)
            if step and running:
                position, values = going_on(position, step, pops), values[: len(values) - pops]
            elif position.step is Step.REPEAT:
                values.pop()  # the running generator, which is made again from its own frame
            if not can_be_left_out(position):
                states.append((position, values))
            if not is_own(position.code.co_filename):
                shown.append(frame)
                dead.insert(0, (frame.f_code, unread))
        dead_variables = _dead_variables.for_commit(dead)
        has_own_caller = type(function) is types.FunctionType and is_caller(function.__code__)
        if any(position.handling for position, _ in states):
            function, args = _core.call_handling, (sys.exception(), function, args)
        kept_whole: set[int] = set()
        while True:
            describer = Describer(session, kept_whole)
            forms = [describer.of_frame(*state) for state in states]
            session.met_by_recipe.clear()
            session.recording.outputs(
                (function, args, kwargs, dead_variables, describer.values), session.substitutes
            )
            if session.met_by_recipe.isdisjoint(describer.taken_apart):
                break
            kept_whole |= session.met_by_recipe
        self._check_locals(frames)
        if session.cut:
            live = function, args, kwargs, describer.values
            session.live_results = {*map(id, session.recording.outputs(live, session.substitutes))}
        point = Point(tuple(forms), name, has_own_caller)
        segment = self.segments.segment_at(point, [frame.f_globals for frame in shown])
        symbols = [place for place, value in enumerate(describer.values) if _varies(value)]
        segment._capture.expect_to_vary([*symbols, *describer.counters, len(describer.values)])
        return segment, function, args, kwargs or None, dead_variables, *describer.values

    def _commit(
        self, step: Step | None, pops: int, call: _PythonCall, name: str | None
    ) -> NoReturn:
        session, recording = self.session, self.session.recording
        if not recording.refusal:
            try:
                result = recording.unrecorded(self._snapshot, step, pops, call, name)
                recording.handovers += 1
                session.next_call = call
                _endings.end(session, result)
                result[0]._capture.note_site(recording.site)
            except _SharesLocals as obstacle:
                self.leave_locals_to_python(obstacle.code)
            except NoSnapshot as obstacle:
                self.ask_for(self.chooser.enclosing_call())
                site = recording.site
                need = f", since {site.reason}" if site and site.reason else ""
                recording.refuse(f"it calls {full_name(call[0])} as Python where {obstacle}{need}")
            except Exception as error:
                self.error = error
        recording.refuse("it has reached a commit point")

    def at_call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> NoReturn:
        recording = self.session.recording
        if recording.follows_miss:  # the cache will be filled by a run that is not recorded
            recording.refuse("it calls a wrapped function from a cached one")
        are_all = recording.frames()[1]
        if not are_all:
            self._leave_outer_call()
            recording.refuse(
                f"it calls {full_name(function)} as Python from code that C has called"
            )
        name = full_name(function) if recording.site else _private.custom_operator_name(function)
        self._commit(None, 0, (function, args, kwargs), name)

    def at_instruction(self) -> NoReturn:
        """For one that is no call."""
        frames, are_all = self.session.recording.frames()
        if not are_all:
            self._leave_outer_call()
            self.session.recording.refuse("it needs Python in code that C has called")
        name, function, pops, more, step = as_call(frames[-1])  # type: ignore[misc]
        stack = flow_of(frames[-1].f_code).state(frames[-1].f_lasti, Role.RUNNING)
        slots = stack[1][-(pops or 1) :] if stack else ()
        operands = [_core.frame_slot(frames[-1], slot, None) for slot in slots]
        self._commit(step, pops, (function, (*operands, *more), {}), name)

    def after_letting_go(self) -> None:
        """Of an object with a finalizer, which then runs as the call leaves this segment."""
        frames, are_all = self.session.recording.frames()
        if not are_all:
            self.session.recording.refuse("it lets go of an object with a finalizer under C code")
        code, offset = frames[-1].f_code, frames[-1].f_lasti
        cleans_up = any(handler.has_offset for handler in flow_of(code).running_handlers(offset))
        if offset >= prologue_length(code) and not cleans_up:  # or else a little later
            self._commit(*_INTERRUPTION)

    def instead_of_join(self, site: int) -> NoReturn:
        """Where there can be no commit point, it blames the site."""
        try:
            self.session.recording.unrecorded(self._snapshot, *_INTERRUPTION)
        except NoSnapshot:
            self.session.recording.blame(site)
        self._commit(*_INTERRUPTION)

    def at_loop(self) -> _endings.Ending:
        """For a run that has to leave the loop here. The recording goes on."""
        try:
            result = self._snapshot(*_INTERRUPTION)
            return _endings.ending_in_loop(self.session, result)
        except NoSnapshot as obstacle:
            self.session.recording.refuse(str(obstacle))
        except NeedsDetachedInputs as need:
            self.error = need
            self.session.recording.refuse("its dead variables need gradients")
        finally:
            self.new_site = None
