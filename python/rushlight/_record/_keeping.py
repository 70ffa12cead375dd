"""Which dead variables a join keeps, for the calls into Python that may look at them.

To drop one is a guess, which is blamed where a snapshot would need it.
"""

from __future__ import annotations

import sys
import types

import torch

from rushlight import _core
from rushlight._record._bytecode import flow_of
from rushlight._record._choices import UNBOUND, Choice, Choices, choice_for
from rushlight._record._counters import RangeIterator
from rushlight._record._dead_variables import DROPPING, Skipped, need_dead_variables
from rushlight._record._frames import is_mortal, passed_slots
from rushlight._record._resume_code import original_of
from rushlight._trace._frames import is_own
from rushlight._trace._session import Session

_USUAL_TWINS = 4
# In elements: storing a turn's temporaries shows only if they are large, also for its work.
_LARGE_TEMPORARIES, _WORK_PER_TEMPORARY = 1 << 18, 16
_MOST_SKIPPED_TURNS, _WORK_PER_POLL = 16, 1 << 28


class Keeper:
    def __init__(
        self, session: Session, choices: Choices, variant: _core.Variant, stages: bool
    ) -> None:
        self.session, self.choices, self.stages = session, choices, stages
        self.lanes = choices.table_for(variant)
        self.keeps = False  # at this join
        self.polls: bool | None = None  # likewise; None leaves it to the usual rule
        self.elements = 0  # of the recording's work, as of the last join

    @staticmethod
    def _dead_in(code: types.CodeType, offset: int) -> list[tuple[int, str]]:
        count = len(flow_of(original_of(code)).names)  # a resumed frame has more
        return [each for each in flow_of(code).dead_variables(offset) if each[0] < count]

    def dead_variables(self, code: types.CodeType, offset: int) -> list[tuple[int, str]]:
        """For the state key."""
        return self._dead_in(code, offset) if self.keeps and not is_own(code.co_filename) else []

    def _expects_python(self) -> bool:
        session = self.session
        is_resumed = session.point and not session.point.is_interruption
        is_blamed = session.recording.is_forbidden(DROPPING)
        return bool(is_resumed or session.committer.sites or is_blamed)

    def _temporaries(self, frame: types.FrameType) -> dict[int, int]:
        """By slot: the elements of the tensors that this turn has left in dead variables."""
        recording, passed = self.session.recording, passed_slots(frame.f_code)
        slots = [x for x, _ in self._dead_in(frame.f_code, frame.f_lasti) if x not in passed]
        values = {slot: _core.frame_slot(frame, slot, None) for slot in slots}
        return {
            slot: x.numel()
            for slot, x in values.items()
            if type(x) is torch.Tensor and not (x.requires_grad or recording.is_carried(x))
        }

    def _skip_temporaries(self, frame: types.FrameType, counter: RangeIterator, site: int) -> None:
        """Large ones would be stored and not fused. So only some turns of a `for` keep them, the
        last one too, and a run stops only after those."""
        sizes = self._temporaries(frame)
        size, work = sum(sizes.values()), self.session.recording.elements - self.elements
        period = min(_MOST_SKIPPED_TURNS, _WORK_PER_POLL >> work.bit_length())
        if size < _LARGE_TEMPORARIES or work > size * _WORK_PER_TEMPORARY or period < 2:
            return
        self.polls = bool((counter.position - counter.stop) // counter.step % period == 0)
        for slot in () if self.polls else sizes:
            _core.set_frame_slot(frame, slot, Skipped(site))

    def _make_choices(self, frame: types.FrameType) -> None:
        session, code, passed = self.session, original_of(frame.f_code), passed_slots(frame.f_code)
        for slot, _ in self._dead_in(frame.f_code, frame.f_lasti):
            value = _core.frame_slot(frame, slot, UNBOUND)
            if slot in passed or type(value) in (Choice, Skipped) or is_mortal(session, value):
                continue
            kind = self.choices.note(session.recording, ((code, slot), frame.f_lasti), value)
            if kind is bool or (code, slot) in self.lanes:
                choice = choice_for(self.lanes.get((code, slot), ()), kind, value)
                if sys.version_info >= (3, 14):  # the frame may have lent it to its stack
                    session.keep.append(value)
                _core.set_frame_slot(frame, slot, choice)

    def prepare(self, in_loop: bool, counter: RangeIterator | None, site: int) -> None:
        """For a join. In a loop a run may stop at any time, unless it is in stages. Elsewhere the
        guess is that no commit point follows."""
        session, recording = self.session, self.session.recording
        every_frame = recording.frames()[0]
        frames = [each for each in every_frame if not is_own(each.f_code.co_filename)]
        in_loop = in_loop or any(flow_of(x.f_code).is_in_loop(x.f_lasti) for x in frames)
        may_stop = in_loop and not self.stages
        self.keeps, self.polls = session.has_python and (may_stop or self._expects_python()), None
        if not self.keeps:
            session.has_dropped_variables = session.has_python
            return
        need_dead_variables(session, *frames)
        is_users = frames and frames[-1] is every_frame[-1]
        if counter and may_stop and is_users and not recording.is_forbidden(site):
            self._skip_temporaries(frames[-1], counter, site)
        for frame in frames:
            self._make_choices(frame)
        self.elements = recording.elements

    def note_twins(self, count: int, is_early: bool) -> None:
        """Of a join, which differ from it only in dead variables. Each needs all the paths below
        it, and to start again costs least before any has been planned."""
        if count >= _USUAL_TWINS or is_early:
            self.choices.consider(self.session.recording, self.lanes)
