"""What src/binding/merge asks about the thread and the code, in order to join paths."""

from __future__ import annotations

import types
import weakref
from collections.abc import Callable
from typing import Any

import torch

from rushlight import _core
from rushlight._autograd import _spent, _stages
from rushlight._core import Role
from rushlight._record import _counters, _rolling, _tags, _tape_readers, _tapes
from rushlight._record._bytecode import flow_of
from rushlight._record._keeping import Keeper
from rushlight._record._paths import COUNTLESS_FORKS, FORKS_BEFORE_STAGING, Paths, Staging
from rushlight._torch import _private, _user_modes
from rushlight._trace._session import Session
from rushlight._trace._tensors import SymbolicTensor, real


class Joiner:
    Counter, Tape = _counters.Counter, _tapes.Tape
    counter_of, sources_of = staticmethod(_counters.counter_of), staticmethod(_counters.sources_of)
    Column, reader_of = _tape_readers.Column, staticmethod(_tape_readers.reader_of)
    tags, Tagged = _tags, _tags.Tagged
    transposed = staticmethod(_tape_readers.transposed)
    rows_of = staticmethod(_counters.rows_of)
    unwind, extend = staticmethod(_tapes.unwind), staticmethod(_tapes.extend)

    def __init__(
        self,
        session: Session,
        paths: Paths,
        variant: _core.Variant,
        staging: Staging,
        extends: bool,
    ) -> None:
        """One that `extends` a variant is for a call that has left the known paths."""
        self.session, self.apart, self.staging, self.extends = (
            session,
            paths.apart,
            staging,
            extends,
        )
        self.stages = staging in (Staging.BRANCHES, Staging.LOOPS)
        self.keeper = Keeper(session, paths.choices, variant, self.stages)
        self.nodes, self.tagged_names = session.nodes, paths.tagged_names
        # A cycle would keep the session, and its program, until the garbage collector comes.
        stage = types.MethodType(Joiner._stage_if_it_helps, weakref.proxy(self))
        self.roller = _rolling.Roller(session, paths.rolled, stage)
        self.met_history = -1  # the recording's count of instructions when a state key last did
        # By line: the recording's operators at each turn of a loop that history has kept open.
        self.open_turns: dict[Any, list[int]] = {}

    def frame_state(self, code: types.CodeType, offset: int, role: Role) -> Any:
        flow = flow_of(code)
        if flow.running_handlers(offset):
            return None
        return flow.state(offset, role)

    def note_twins(self, count: int, branches: int) -> None:
        self.keeper.note_twins(count, bool(branches) and not self.extends)

    def test_at(self, code: types.CodeType, offset: int) -> int:
        if self.session.recording.forks >= COUNTLESS_FORKS and self.session.is_too_dear():
            self.session.recording.refuse("it is too long to record with tests that do not join")
        if code in (self.session.deferred or ()):
            self.note_copies()
        kind, has_history = (
            flow_of(code).test(offset),
            self.session.cut or self.session.last_saved(),
        )
        if kind == _core.Test.LOOP and self.joins_inside_turns():
            return _core.Test.ERROR
        if kind == _core.Test.BRANCH and self.staging is Staging.LOOPS and has_history:
            return _core.Test.ERROR  # which is no place to join, so that a turn stays one stage
        return kind

    def joins_inside_turns(self) -> bool:
        """Rather than before a loop's test."""
        return self.stages and self.session.recording.is_forbidden(_stages.CUTTING_LAST_TURNS)

    def ends_loop(self, counter: _counters.RangeIterator) -> bool:
        return self.joins_inside_turns() and bool(
            (counter.stop - counter.position) * counter.step <= 0
        )

    def heads_for(self, code: types.CodeType, offset: int) -> bool:
        return flow_of(code).decode(offset).opname == "FOR_ITER"

    def range_at(self, code: types.CodeType, offset: int, site: int) -> Callable[..., Any] | None:
        feeds_loop = flow_of(code).feeds_loop(offset)
        return types.MethodType(_counters.symbolic_range, site) if feeds_loop else None

    def wind(self, items: list[Any], site: int) -> Any:
        return _tape_readers.or_blame(site, _tapes.wind, self.session.recording, items, site)

    def make_room(self, tape: _tapes.Tape) -> Any:
        return _tape_readers.or_blame(tape.site, tape.make_room, 1)

    def consider_tagging(self, owner: Any, name: str, alike: list[Any], copies: int) -> bool:
        is_barred = self.session.recording.avoids_python  # which stores a tagged one
        if is_barred or not _tags.differs_among(owner, name, alike, copies):
            return False
        self.tagged_names[type(owner)] = *self.tagged_names.get(type(owner), ()), name
        return True

    def can_wrap(self, tensor: torch.Tensor) -> bool:
        """Whether a new symbolic tensor around the same one could take its place."""
        inner = real(tensor)
        is_plain = type(inner) is torch.Tensor and self.session.recording.can_be_row(tensor)
        return is_plain and inner.is_inference() == torch.is_inference_mode_enabled()

    def can_cut(self) -> bool:
        """Whether a tensor with a history may be replaced by one without much of it."""
        self.met_history = self.session.recording.instructions
        return self.stages or (self.session.ran_backward and not self.session.hooked)

    def cut(self, tensors: list[torch.Tensor], live: int, site: int) -> Any:
        if not self.stages:
            if self._could_stage() and self.session.recording.unrecorded(self.roller.is_heavy):
                site = Staging.LOOPS  # if a backward pass turns out to need the history
            return _tape_readers.or_blame(site, _spent.cut, self.session, tensors, live, site)
        try:
            return _stages.end_stage(self.session, tensors)
        except Exception as error:
            self.session.recording.refuse(f"its history cannot be cut at a join: {error}")

    def thread_state(self) -> tuple[Any, ...] | str:
        """What the rest of the call depends on apart from its objects, or why it cannot be told."""
        session = self.session
        if session.unrepeatable:  # a call that goes on to a join is not about to raise
            session.committer.ask_for(session.unrepeatable.site)
            if session.committer.new_site:
                session.recording.refuse(session.unrepeatable.reason)
            return session.unrepeatable.reason
        if session.transforms or session.hooks_forbidden:
            return "a function transform is running"
        if session.assigned_data:
            return "it has assigned to a tensor's .data"
        if self.stages and session.hooked:
            return "it has set up hooks"
        if not (self.stages or self.keeper.keeps) and any(each() for each in session.saved):
            return "it has saved tensors for a backward pass"
        for older, standin in session.standins.values():
            if type(standin) is not SymbolicTensor and session.recording.is_symbolic_input(older):
                return "the sizes of an input are pinned"
        flags = (
            session.hooked,
            session.ran_backward,
            bool(session.cut),
            session.made_generators,
            session.pushed_hooks,
        )
        modes = _core.modes(), *session.modes().values(), _user_modes.autocast_depth()
        return repr((modes, flags)), *session.tokens.values(), *session.cache_hits.values()

    def noted_state(self, value: Any) -> str | None:
        """For an object of C's whose state is known from how it was made."""
        if _private.is_profiler_range(value):  # which a program leaves out
            return "range"
        guard = self.session.mode_guards.get(id(value))
        return repr((guard.args, *guard.modes.values())) if guard else None

    def _could_stage(self) -> bool:
        session = self.session
        return self.staging is Staging.NOT_YET and not (session.hooked or session.transforms)

    def _stage_if_it_helps(self) -> None:
        """For a loop that is too long to unroll, and whose state could not be taken just now."""
        if self._could_stage() and self.met_history == self.session.recording.instructions:
            self.session.recording.blame(Staging.LOOPS)

    def note_copies(self) -> None:
        """Of a join that has several."""
        committer = self.session.committer
        committer.ask_for(committer.chooser.call_to_defer())
        if committer.new_site:
            self.session.recording.refuse("its NumPy code has many paths, so it is compiled later")

    def keep_apart(self, reason: str, in_loop: bool) -> None:
        recording = self.session.recording
        self.apart.setdefault(recording.origin(), {})[reason] = None
        if in_loop and self.staging is Staging.LOOPS and self.session.cut:
            recording.blame(Staging.NEVER)
        if not in_loop:
            return
        turns = self.open_turns.setdefault(recording.origin(), [])
        turns.append(recording.operators)
        varies = self.extends and len(turns) >= FORKS_BEFORE_STAGING
        if varies or self.roller.is_heavy(turns[-1] - turns[0]):
            self._stage_if_it_helps()
