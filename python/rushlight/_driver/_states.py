"""Takes a call that no program has served through recording and planning, until one does.

Each state returns one of the exits in src/binding/exits.h, and `_NEXT` says what follows it.
Whatever leads back to an earlier state has added a hint or a path first, which is why it ends.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from rushlight import _core
from rushlight._autograd._history import NeedsDetachedInputs
from rushlight._core import Exit, Path
from rushlight._driver import _logs
from rushlight._driver._cuda import Gpu, NeedsGpu
from rushlight._driver._tiers import Tier
from rushlight._errors import Refusal
from rushlight._numpy._startup import is_modelled
from rushlight._record._joins import Joiner
from rushlight._record._paths import Staging, limits
from rushlight._record._recording import Call, Raised, record
from rushlight._record._sites import Site
from rushlight._report._guards import failed_guard
from rushlight._trace import _session

if TYPE_CHECKING:
    from rushlight._driver._capture import Capture

MOST_ATTEMPTS = 16
MOST_DISTURBED_ATTEMPTS = 3
FIRST_PATIENCE = 20_000  # turns of loops, which take a few seconds to record


class Outcome(NamedTuple):
    exit: int
    variant: Any = None
    data: Any = None


State = Callable[[], Outcome]


@dataclass
class Hints:
    """What a function's recordings have found out. It only grows, but for a site that
    gives way to deeper ones."""

    profile: dict[int, Any] = field(default_factory=dict)  # by place: what has varied there
    guesses: dict[tuple[str, int], int] = field(default_factory=dict)  # wrong sizes of results
    pins: dict[Any, set[str]] = field(default_factory=dict)  # by site: the values it has needed
    detached: bool = False  # its results need gradients
    python_sites: dict[Any, Site] = field(default_factory=dict)  # by key
    avoids_python: bool = (
        False  # it takes a path for each value, since a call into Python has failed
    )
    patience: int = FIRST_PATIENCE  # for which a recording may keep threads and handlers waiting
    given_up: str | None = None  # why no further recording can help


@dataclass
class _Goal:
    """What the next recording is for."""

    variant: Any = None  # to be extended; None for a new one
    exit_state: dict[Any, Any] = field(default_factory=dict)
    level: int = 0
    gpu: Gpu | None = None
    may_stop: bool = False  # once a loop has closed

    def start_afresh(self) -> None:
        self.variant, self.exit_state = None, {}


class Driver:
    def __init__(self, capture: Capture, function: _core.Function, call: Call) -> None:
        self.capture, self.function, self.call = capture, function, call
        self.goal = _Goal()
        self.is_fresh = False  # the newest variant has been recorded from this very call
        self.has_settled = False
        self.attempts = 0  # that have not got further into a loop
        self.recordings = capture.recordings  # as of the last run
        self.exclusive = contextlib.ExitStack()  # from one run to the next
        self.open_recording = contextlib.ExitStack()

    def drive(self, outcome: Outcome) -> Outcome:
        """Goes on from a run's outcome to DONE, OVERDRAWN, RAISES, REFUSED or DISTURBED."""
        try:
            with self.exclusive, self.open_recording:
                while outcome.exit in _NEXT:
                    if outcome.exit == Exit.DISTURBED and self.attempts >= MOST_DISTURBED_ATTEMPTS:
                        break
                    outcome = _NEXT[outcome.exit](self, outcome)()
        except Refusal as refusal:
            return Outcome(Exit.REFUSED, None, (refusal.reason, refusal.origin))
        return outcome

    # The states.

    def run(self, *arrivals: bytes) -> Outcome:
        self.open_recording.close()
        self.exclusive.close()
        if self.attempts >= MOST_ATTEMPTS:
            raise Refusal("its recordings keep differing from its native runs")
        outcome = Outcome(*self.function._attempt(*self.call, *arrivals))
        self.recordings = self.capture.recordings
        return outcome

    def record(self) -> Outcome:
        capture, goal, hints = self.capture, self.goal, self.capture.hints
        self.open_recording.close()
        variant = goal.variant or capture.new_variant(self.call, goal.level)
        dynamic = -1 if capture.options.dynamic is None else int(capture.options.dynamic)
        room = min(limits.nodes, capture.most_nodes) - sum(
            known.nodes for known in capture.variants
        )
        recording = _core.Recording(
            variant, hints.profile, hints.guesses, goal.exit_state, dynamic, room
        )
        self.open_recording.callback(recording.release)
        self.open_recording.callback(capture.pay_for, recording, variant, capture.recordings)
        if variant.running:  # another thread got in before the recording closed it
            recording.undo()
            return Outcome(Exit.UNFIT)
        session = _session.Session(
            recording,
            hints.pins,
            contextvars.copy_context(),
            hints.detached,
            may_fall_back=not capture.options.fullgraph,
        )
        capture.fusion.prepare(session, variant, goal.gpu)
        on_cpu = not _core.home_of(variant)  # on a GPU each path is checked by how its call ends
        staging = capture.paths.staging if on_cpu else Staging.NEVER
        joiner = Joiner(session, capture.paths, variant, staging, bool(goal.variant))
        forbidden = capture.paths.forbidden_now() | capture.paths.rolled
        recording.allow_joins(joiner, forbidden, goal.may_stop and on_cpu, joiner.stages)
        tiers = capture.first.tiers
        session.compiles_numpy = on_cpu and tiers.compiles_numpy and is_modelled()
        session.deferred = tiers.deferred if tiers.tier is Tier.FEW_PATHS else None
        session.is_too_dear = functools.partial(capture.budget.is_too_dear, recording)
        session.copies_saved = staging is Staging.LOOPS
        session.stage_traits = capture.paths.stage_traits
        session.compiled_walk = functools.partial(capture.compiled_walk, variant)
        committer = capture.committer_for(session)
        session.compile_backward = functools.partial(capture.compile_backward, variant)
        try:
            path = record(session, self.call, committer, bool(capture.point), hints.patience)
        except Refusal as refusal:
            if recording.interrupted:
                return Outcome(Exit.INTERRUPTED)
            if committer.is_outdated:
                return Outcome(Exit.UNFIT)
            if recording.rejected_symbol and goal.level < _core.Level.PLAIN_NUMBERS:
                return Outcome(Exit.NEEDS_FEWER_SYMBOLS)
            if committer.new_site:
                _logs.python_call(capture.first.name, refusal)
                site = committer.new_site._replace(reason=refusal.reason)
                return Outcome(Exit.NEEDS_PYTHON, None, site)
            if session.cut:
                return Outcome(Exit.MISJOINED, variant, Staging.NEVER)
            if not recording.avoids_python and (recording.site or recording.has_opaque_values):
                return Outcome(Exit.NEEDS_LESS_PYTHON)
            raise
        except NeedsGpu as need:
            return Outcome(Exit.NEEDS_GPU, variant, need.gpu)
        except NeedsDetachedInputs:
            return Outcome(Exit.NEEDS_DETACHED_INPUTS)
        except Raised as raised:
            if goal.level < _core.Level.PLAIN_NUMBERS and recording.made_proxies:
                return Outcome(Exit.NEEDS_FEWER_SYMBOLS)
            return self.outcome_of_error(raised)
        capture.paths.note_recording(session)
        if path is Path.MISJOINED:
            return Outcome(Exit.MISJOINED, variant, recording.blamed)
        return Outcome(Exit.RECORDED if path is Path.ADDED else Exit.UNFIT, variant, session)

    def plan(self, variant: _core.Variant, session: _session.Session) -> Outcome:
        if _core.home_of(variant):
            kept = self.capture.fusion.keep(session, variant, self.call)
        else:
            kept = self.capture.keep(session.recording, variant)
        return Outcome(Exit.PLANNED if kept else Exit.UNCHANGED, variant, not self.goal.variant)

    def outcome_of_error(self, raised: Raised) -> Outcome:
        return Outcome(Exit.RAISES, None, f"recording it failed with {raised}")

    # What follows a run.

    def _overdraft(self, extended: _core.Variant | None) -> State | None:
        capture = self.capture
        if capture.may_spend(self.function._calls):
            return None
        if capture.budget.unlimited:
            capture.note_overdraft(self.call, extended)
            return None
        return lambda: Outcome(Exit.OVERDRAWN, extended)

    def _record_for(self, goal: _Goal) -> State:
        capture = self.capture
        self.exclusive.enter_context(_session.recording_lock)
        if capture.recordings != self.recordings:  # another thread may have recorded just this
            return lambda: Outcome(Exit.UNCHANGED)
        if capture.hints.given_up:
            raise Refusal(capture.hints.given_up)
        if overdraft := self._overdraft(goal.variant):
            return overdraft
        capture.paths.check_room(capture.variants)
        if goal.variant and (goal.variant.running or goal.variant not in capture.variants):
            goal = _Goal(may_stop=True)
        self.goal = goal
        self.exclusive.enter_context(_logs.recording(capture, self.call, goal.variant))
        return self.record

    def _unguarded(self, _: Outcome) -> State:
        if self.is_fresh and self.capture.variants:
            # An import or a lazy lookup may have set something up, which happens only once.
            guard = failed_guard(self.capture.variants.pop(), self.call.values)
            self.capture.recordings -= 1
            self.recordings -= 1
            self.capture.is_new |= not self.recordings
            if self.has_settled:
                raise Refusal(f"{guard} changes by being read or recorded")
            self.has_settled = True
        return self._record_for(_Goal(may_stop=True))

    def _open_side(self, outcome: Outcome) -> State:
        variant, state = outcome.variant, outcome.data
        if "arrivals" not in state:
            return self._record_for(_Goal(variant, state, variant.level, may_stop=True))
        # The run has gone through joins. Another one notes what a recording needs to follow it.
        if overdraft := self._overdraft(variant):
            return overdraft
        self.capture.paths.check_room(self.capture.variants)

        def run_again() -> Outcome:
            again = self.run(state["arrivals"])
            self.attempts += again.exit == Exit.OPEN_SIDE and "arrivals" in again.data
            return again

        return run_again

    def _failed(self, outcome: Outcome) -> State:
        if self.is_fresh and not self.capture.paths.stopped:
            self.capture.drop(outcome.variant)
            reason = "its native run fails a check where Python goes on"
            return lambda: Outcome(Exit.RAISES, None, reason)
        # Only a recording that goes all the way can meet the error that the run has foreseen.
        return self._record_for(_Goal(may_stop=False))

    def _misguessed(self, outcome: Outcome) -> State:
        hints, (site, number, sizes) = self.capture.hints, outcome.data
        self.exclusive.enter_context(_session.recording_lock)
        if self.capture.recordings == self.recordings:
            if hints.given_up:
                raise Refusal(hints.given_up)
            known = hints.guesses.get((site, number), 0)
            hints.guesses[site, number] = known | (sizes or _core.LAYOUT_VARIES)
            if hints.guesses[site, number] == known:
                hints.given_up = f"what {site} returns changes its form from call to call"
            self.capture.variants.clear()  # any of them may hold the same guess
        return self._unchanged(outcome)

    # What follows a recording.

    def _recorded(self, outcome: Outcome) -> State:
        return lambda: self.plan(outcome.variant, outcome.data)

    def _unfit(self, _: Outcome) -> State:
        self.goal.start_afresh()
        return self.record

    def _misjoined(self, outcome: Outcome) -> State:
        """Gives up a guess that joins have made, with the variant that rests on it."""
        capture, site = self.capture, outcome.data
        if capture.paths.staging < site <= Staging.NEVER:
            capture.paths.change_staging(Staging(site))
            capture.hints.detached |= capture.paths.staged
            capture.hints.python_sites.clear()  # a backward pass is one only in stages
            capture.variants.clear()
            return self._unfit(outcome)
        forbidden = capture.paths.forbidden_now()
        if site in forbidden and outcome.variant not in capture.variants:
            raise Refusal("its paths cannot be joined, and cannot be kept apart")
        capture.drop(outcome.variant)
        forbidden.add(site)
        capture.hints.pins.clear()
        return self._unfit(outcome)

    def _needs_gpu(self, outcome: Outcome) -> State:
        self.goal.gpu = outcome.data
        return self._unfit(outcome)

    def _needs_detached_inputs(self, _: Outcome) -> State:
        self.capture.hints.detached = True
        return self.record

    def _needs_python(self, outcome: Outcome) -> State:
        site = self.capture.first.tiers.note_site(outcome.data, self.capture.budget)
        self.capture.hints.python_sites[site.key] = site
        self.capture.variants.clear()  # their paths may go through that instruction
        return self._unfit(outcome)

    def _needs_less_python(self, outcome: Outcome) -> State:
        hints = self.capture.hints
        hints.avoids_python = True
        hints.python_sites.clear()  # those that it cannot do without are asked for again
        self.capture.variants.clear()
        return self._unfit(outcome)

    def _interrupted(self, outcome: Outcome) -> State:
        self.capture.hints.patience *= 4
        if self.capture.options.fullgraph:
            return self._unchanged(outcome)
        raise Refusal("recording it keeps another thread or a signal handler waiting for too long")

    def _needs_fewer_symbols(self, outcome: Outcome) -> State:
        self.goal.level += 1
        return self._unfit(outcome)

    # What follows planning.

    def _planned(self, outcome: Outcome) -> State:
        capture, paths = self.capture, self.capture.paths
        self.open_recording.close()
        self.exclusive.close()
        self.is_fresh = outcome.data
        if paths.note_call(self.function._calls):
            capture.variants.clear()
            capture.hints.detached, self.is_fresh = True, False
        elif paths.stopped:
            paths.streak = []  # a loop that has closed shows that its paths join
        elif capture.options.fullgraph and paths.repeated and paths.keep_multiplying():
            # It has no regions to fall back on. Commit points divide its paths among segments.
            capture.compile_apart(paths.repeated)
            paths.streak, self.is_fresh = [], False
        elif paths.keep_multiplying() or paths.are_countless():
            capture.budget.foresee_many_paths()
        self.attempts += self.is_fresh or not paths.stopped
        return self.run

    def _unchanged(self, _: Outcome) -> State:
        self.is_fresh = False
        self.attempts += 1
        return self.run


_NEXT: dict[int, Callable[[Driver, Outcome], State]] = {
    Exit.UNGUARDED: Driver._unguarded,
    Exit.OPEN_SIDE: Driver._open_side,
    Exit.FAILED: Driver._failed,
    Exit.MISGUESSED: Driver._misguessed,
    Exit.DISTURBED: Driver._unchanged,
    Exit.RECORDED: Driver._recorded,
    Exit.UNFIT: Driver._unfit,
    Exit.MISJOINED: Driver._misjoined,
    Exit.NEEDS_GPU: Driver._needs_gpu,
    Exit.NEEDS_DETACHED_INPUTS: Driver._needs_detached_inputs,
    Exit.NEEDS_FEWER_SYMBOLS: Driver._needs_fewer_symbols,
    Exit.NEEDS_PYTHON: Driver._needs_python,
    Exit.NEEDS_LESS_PYTHON: Driver._needs_less_python,
    Exit.INTERRUPTED: Driver._interrupted,
    Exit.PLANNED: Driver._planned,
    Exit.UNCHANGED: Driver._unchanged,
}
# The exits that can end a call without a program. docs/list_warnings.py explains each.
ENDS_IN_PYTHON = [exit for exit in Exit if exit not in _NEXT and exit != Exit.DONE][::-1]
ENDS_IN_PYTHON.append(Exit.DISTURBED)


class RecordingDriver(Driver):
    """Records and plans a call's path without running it."""

    def run(self, *_: bytes) -> Outcome:
        return (
            Outcome(Exit.DONE, self.capture.variants[0]) if self.capture.variants else self.record()
        )

    def outcome_of_error(self, raised: Raised) -> Outcome:
        raise raised.__context__ or raised from None
