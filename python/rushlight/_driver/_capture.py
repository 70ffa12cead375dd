"""What a compiled function does when none of its programs can serve a call."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
import operator
import sys
import types
import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from rushlight import _core
from rushlight._capture import Options
from rushlight._core import Exit, Status
from rushlight._driver import _budget, _logs, _optimize, _segments, _switches, _toolchain
from rushlight._driver._budget import Budget
from rushlight._driver._cuda import Fusion
from rushlight._driver._regions import Regions, Stack
from rushlight._driver._states import Driver, Hints, Outcome, RecordingDriver
from rushlight._driver._tiers import Tiers
from rushlight._driver._watches import Watch
from rushlight._errors import CaptureError, FallbackWarning, Refusal, VerificationError
from rushlight._record._commits import Committer
from rushlight._record._frames import NoSnapshot
from rushlight._record._paths import Paths, Staging, limits
from rushlight._record._recording import Call, run_as_python
from rushlight._record._sites import Site
from rushlight._record._snapshots import Point, Resumer, rebuild
from rushlight._report._guards import open_side_of, why_unguarded
from rushlight._torch import _private
from rushlight._trace import _followed, _session
from rushlight._weak import WeakTable

MANY_NODES = 4000  # of a program that has only set something up, and is not worth its memory
MOST_FIRST_RECORDINGS = 24  # that count as the first program
MANY_RECORDINGS = 16  # of one segment, before fullgraph=True says that they do not pay

Miss = tuple[int, Any, Any]
Dead = dict[int, Any]  # the call's dead variables, by place
every_capture: WeakTable[Capture, None] = WeakTable()


def reset() -> None:
    """Forget every recording. Compiled kernels stay in the cache."""
    with _session.recording_lock:
        for capture, _ in every_capture.items():
            capture.forget()


_RESETTER = types.SimpleNamespace(reset=reset)
_switches.reset_with_torch(reset)


def definition(function: Any) -> tuple[str, str, int]:
    """The name, file and line to report about a callable."""
    name = getattr(function, "__qualname__", type(function).__name__)
    if type(function) is Resumer and function.point.origin:
        return name, *function.point.origin
    code = getattr(inspect.unwrap(getattr(function, "forward", function)), "__code__", function)
    return (
        (name, code.co_filename, code.co_firstlineno)
        if inspect.iscode(code)
        else (name, "<unknown>", 0)
    )


def _place(call: Call, origin: tuple[str, int] | None) -> tuple[str, int]:
    return origin if origin and origin[1] else definition(call.values[0])[1:]


class Capture(_core.Capture):
    """Of one segment: the function's first, or one that starts at a commit point."""

    budget: Budget
    is_new: bool

    def __init__(
        self,
        options: Options,
        start: Callable[[], str | None],
        payer: Capture | None = None,
        allowance: float = _budget.ALLOWANCE,
    ) -> None:
        """A `payer` is recording now, and shares its budget."""
        self.options, self.start, self.allowance = options, start, allowance
        self.point: Point | None = None
        self.watch: Watch | None = None
        self.most_nodes: int = payer.most_nodes if payer else sys.maxsize
        # It belongs to the function's first program, which the budget does not limit.
        self.is_original: bool = not payer or payer.records_first_program
        self.name = ""  # of the function
        self._first: Capture | None = None
        self.forward: Callable[[], _core.Variant | None] = lambda: None  # of a backward pass
        self.compile_again: Any = None  # takes a function and its options, when it is unpickled
        self.variants: list[_core.Variant] = []
        self.recordings = self.compiler_runs = 0
        self.forget()
        if payer:
            self.restart(payer.budget, self.regions.installs, self.regions.diversions)
        every_capture[self] = None

    @property
    def first(self) -> Capture:
        """It holds the other segments, and counts and warns for them."""
        return self._first or self

    @property
    def records_first_program(self) -> bool:
        return self.is_new and self.is_original and self.budget.forgives()

    @property
    def calls_python(self) -> bool:
        """Its other segments may only be places at which a loop can be interrupted."""
        return any(not point.is_interruption for point in self.segments)

    def forget(self) -> None:
        self.segments: dict[Point, _core.Segment] = {}
        self.apart: dict[types.CodeType, _core.Function] = {}  # by the code that it calls
        self.checkpointed: _core.Function | None = None
        self.variants.clear()
        self.parked: list[_core.Variant] | None = None  # so that the next call comes here
        self.hints = Hints()
        self.tensor_code: set[types.CodeType] = set()  # that calls into Python must not hide
        self.shared_locals: set[types.CodeType] = set()  # in which only Python calls `locals`
        self.weights = _optimize.Weights()
        self.paths = Paths()
        self.parts: list[Capture] = []  # of its backward passes
        self.regions = Regions(self.compile_quietly)
        self.fusion = Fusion(self)
        self.tiers = Tiers()
        self.warned = False
        self.compiler_failed = False  # in this call; a later one that records tries again
        self.last_fallback: str | None = None
        self.failures = self.attempts = 0  # in a row; and at recording, kept or not
        self.is_new = True  # it has had no program and no refusal, so it may record on any budget
        budget = Budget(self.allowance, self.options.fullgraph)
        self.restart(budget, self.regions.installs, self.regions.diversions)

    def forget_sites(self) -> None:
        """Of its calls into Python, with the programs that make them."""
        with _session.recording_lock:
            self.variants.clear()
            self.hints.python_sites.clear()
            self.hints.given_up, self.is_new = None, True

    def _compile_part(
        self, original: Callable[..., Any], payer: Capture | None, allowance: float
    ) -> _core.Function:
        options = dataclasses.replace(self.options, fullgraph=False, quiet=True)
        capture = Capture(options, self.start, payer, allowance)
        return _core.Function(original, capture, capture.variants)

    def compile_quietly(self, original: Callable[..., Any]) -> _core.Function:
        """With a budget of its own. Each gets less, so that many cannot take long together."""
        return self._compile_part(original, None, 2 * self.allowance / (len(self.regions) + 2) ** 2)

    def compile_backward(
        self, forward: _core.Variant, original: Callable[..., Any]
    ) -> _core.Function:
        function = self._compile_part(original, self, self.allowance)
        function._capture.forward = weakref.ref(forward)
        self.parts = [part for part in self.parts if part.forward()]
        self.parts.append(function._capture)
        return function

    def compile_beside(self, original: Callable[..., Any]) -> _core.Function:
        """Another backward pass of the same forward as this one."""
        function = self._compile_part(original, self, self.allowance)
        function._capture.forward = self.forward
        self.parts.append(function._capture)
        return function

    def compiled_walk(self, forward: _core.Variant) -> _core.Function:
        """The backward through the stages of all its programs."""
        if not self.paths.walk:
            self.paths.walk = self.compile_backward(forward, _followed.walk_back)
        return self.paths.walk

    def note_pass_on_operators(self, nodes: int) -> None:
        """For a backward pass that PyTorch has run, at more than eager's cost."""
        if forward := self.forward():
            reason = "its backward runs on PyTorch's operators, as under create_graph=True"
            self.budget.note_waste(forward, nodes * _budget.TEMPLATE_NODE, reason)

    def every_segment(self) -> list[Capture]:
        others = *self.segments.values(), *self.apart.values(), self.checkpointed
        return [self, *(function._capture for function in others if function)]

    def served_variants(self) -> list[_core.Variant]:
        """Those that calls try before they come here."""
        return self.variants

    def segment_at(self, point: Point, namespaces: Sequence[dict[str, Any]]) -> _core.Segment:
        segments = self.first.segments
        if point not in segments:
            if len(segments) >= limits.paths:
                raise NoSnapshot(f"it has {limits.paths} commit points (rushlight.limits.paths)")
            capture = type(self)(self.options, self.start, self, self.allowance)
            capture.point, capture._first = point, self.first
            capture.paths = Paths(self.first.paths)
            capture.is_new = capture.is_original and not self.options.quiet
            callers = _segments.callers_for(point, namespaces)
            resumer = None if point.only_returns else Resumer(point, self.first.name)
            segments[point] = _core.Segment(resumer, capture, capture.served_variants(), callers)
        return segments[point]

    def _drop_all_programs(self) -> None:
        self.first.parked = None
        for segment in self.first.every_segment():
            segment.variants.clear()

    def compile_apart(self, code: types.CodeType) -> None:
        self._drop_all_programs()  # their paths may go through it
        capture = type(self)(self.options, self.start, self, self.allowance)
        capture._first = self.first
        self.first.apart[code] = _core.Function(operator.call, capture, capture.served_variants())

    def share_locals(self, code: types.CodeType) -> None:
        self.first.shared_locals.add(code)
        self._drop_all_programs()

    def checkpointed_part(self) -> _core.Function:
        first = self.first
        if not first.checkpointed:
            first.checkpointed = self._compile_part(operator.call, self, self.allowance)
        return first.checkpointed

    def committer_for(self, session: _session.Session) -> Committer:
        session.recording.apart, session.recording.heavy_calls = self.first.apart, []
        session.recording.avoids_python = self.hints.avoids_python
        session.recording.is_dear = self.budget.dearest > _budget.DEAR_RECORDING
        session.point = self.point
        session.shared_locals = self.first.shared_locals
        return Committer(session, self, self.hints.python_sites, self.first.tensor_code)

    def note_site(self, site: Site | None) -> None:
        """Of the call into Python before this segment, if the user has not asked for that."""
        if site and self.point and not self.watch:
            self.watch, self.calls_to_watch = Watch(site, self.point), 1

    def note_watched(self, stacks: list[Stack], calls: dict[types.CodeType, int]) -> None:
        if self.watch:  # unless another thread has just ended it
            self.watch.note(self, stacks, calls)

    def expect_to_vary(self, places: list[int]) -> None:
        """Numbers among these arguments are symbols from the first recording on."""
        for place in places:
            self.hints.profile.setdefault(_core.source_of_argument(place + 1), None)

    def throw(
        self, values: tuple[Any, ...], dead: Dead, error: BaseException, *outcome: Any
    ) -> Any:
        """The call before this segment has raised. Or it has had its `outcome`, and something else
        has raised before the segment could run."""
        assert self.point
        point = self.point.after(*outcome) if outcome else self.point
        point = point._replace(raises=True, has_own_caller=False)
        error = _segments.without_callers(error)
        is_ours = isinstance(error, (CaptureError, FallbackWarning, VerificationError))
        if (
            not isinstance(error, (KeyboardInterrupt, SystemExit))
            and not (is_ours or outcome)
            and point != self.point
            and point.has_handler
        ):
            with contextlib.suppress(NoSnapshot):
                segment = self.segment_at(point, [{}] * len(point.callers))
                return segment, lambda: error, (), None, None, *values
        resume = rebuild(point, (*values, error), dead)

        def finish() -> Any:
            result = resume()
            if is_ours:
                raise error
            self.first.eager_calls += 1
            return result

        return _segments.finish_with(finish)

    def reduce(self, function: _core.Function) -> Any:
        """Pickles by name where a module defines it, or else as a request to compile again."""
        found: Any = inspect.getmodule(function._original)
        for part in getattr(function, "__qualname__", "?").split("."):
            found = getattr(found, part, None)
        return (
            function.__qualname__
            if found is function
            else (self.compile_again, (function._original, self.options))
        )

    def miss(
        self,
        function: _core.Function,
        values: Any,
        keywords: Any,
        served: list[Any],
        miss: Miss,
        dead: Dead,
    ) -> Any:
        call = Call(values, keywords, served)
        in_python = functools.partial(self._in_python, call, dead)
        if self.options.disable:
            self.skips = sys.maxsize
        if self.options.disable or _session.thread.session or not self._may_record(function):
            return in_python(self._run_plainly)
        if self.parked is not None:
            self.variants[:], self.parked, self.has_overdrawn = self.parked, None, True
            return in_python(self._find_regions)
        if self.skips:
            self.skips -= 1
            return in_python(self._run_regions)
        is_first = self.is_new and not self.recordings
        exit, variant, data = self._drive_or_retreat(function, call, miss)
        if exit == Exit.DONE:
            self.failures = 0
            self.is_new = is_first and self._has_only_set_up(call)
            if self.is_new:
                self.variants[:] = [each for each in self.variants if each.nodes < MANY_NODES]
            return data
        if exit == Exit.OVERDRAWN:
            self.note_overdraft(call, variant)
            was_known, self.has_overdrawn = self.first.has_overdrawn, True
            if self.point and not was_known and self.first.parked is None:
                # The rest of a call shows only some regions, so the next is watched from its start.
                self.first.parked = self.first.variants[:]
                self.first.variants.clear()
                return in_python(functools.partial(self._find_regions, only_if_long=True))
            searches = not (self.point or was_known)
            return in_python(self._find_regions if searches else self._run_regions)
        self.is_new = False
        if exit == Exit.REFUSED:
            self._note_fallback(_place(call, data[1]), data[0])
            return in_python(self._find_regions)
        place = _place(call, None)
        if exit == Exit.DISTURBED:  # which depends on timing, and so is never an error
            self._warn(self._describe(place, "threads or signals keep interrupting it"), place)
            return in_python(self._run_regions)
        return in_python(functools.partial(self._run_to_error, place, data))

    def _drive_or_retreat(self, function: _core.Function, call: Call, miss: Miss) -> Outcome:
        tiers = self.first.tiers
        if self is self.first and tiers.is_stuck(self, function._calls) and tiers.retreat(self):
            miss = Outcome(Exit.UNGUARDED)
        outcome = self.drive(function, call, miss)
        if outcome.exit == Exit.REFUSED and tiers.retreat(self.first):
            outcome = self.drive(function, call, Outcome(Exit.UNGUARDED))
            if outcome.exit == Exit.REFUSED:
                tiers.undo_retreat()
        return outcome

    def _has_only_set_up(self, call: Call) -> bool:
        """Whether the call has broken its own guards, as by filling an optimizer's state."""
        return any(variant.failed_guard(call.values) for variant in self.variants)

    def may_spend(self, calls: int) -> bool:
        """On a recording, after so many calls."""
        budget = self.budget
        is_let_off = budget.forgives() and (self.is_original or budget.has_room())
        if (self.is_new and is_let_off) or not budget.is_spent():
            return True
        # A large function whose programs serve most calls gains more from its last paths than it
        # would from regions.
        is_settling = not self.first.eager_calls and calls >= 2 * self.recordings > 0
        is_large = budget.dearest > _budget.DEAR_RECORDING / 2
        return is_settling and is_large and not budget.unlimited and budget.has_room()

    def note_overdraft(self, call: Call, extended: _core.Variant | None) -> None:
        """For a call that needs a recording which the budget cannot pay for."""
        if self.budget.announced or (self.budget.unlimited and self.recordings < MANY_RECORDINGS):
            return
        if self.forward():  # a backward pass is quiet, and its function is yet to say so
            return
        self.budget.announced = True
        reason, origin = self.budget.waste, None
        if extended and not reason:
            reason, origin = open_side_of(extended, call.values[0])
        elif self.variants and not reason:
            reason, origin = why_unguarded(self.variants[-1], call.values, call.keywords)
        reason = reason or "checking what it reads takes longer than running it"
        place = _place(call, origin)
        problem = self._describe(place, f"its programs cost more than they save: {reason}")
        if not self.budget.unlimited:
            self._warn(problem, place)
        elif not self.options.quiet:
            problem += ". fullgraph=True goes on recording, which may be slower than eager."
            warnings.warn_explicit(problem, FallbackWarning, *place)

    def _in_python(self, call: Call, dead: Dead, run: Callable[[Call], Any]) -> Any:
        if not self.point:
            return run(call)
        for variant in self.first.variants[-1:]:
            self.budget.note_waste(variant, _budget.RESUMING, "only its start runs natively")
        rest = Call((rebuild(self.point, call.values[1:], dead),), None, call.served)
        return _segments.finish_with(functools.partial(run, rest))

    def _run_plainly(self, call: Call) -> Any:
        self.first.eager_calls += 1
        return run_as_python(call)

    def _run_regions(self, call: Call) -> Any:
        return self.first.call_as_python(run_as_python, call)

    def _find_regions(self, call: Call, only_if_long: bool = False) -> Any:
        """One that has spent its budget has too many paths as a whole, but its parts may not."""
        regions, only_parts = self.first.regions, self.budget.is_spent()

        def note(stacks: list[Stack], calls: dict[types.CodeType, int]) -> None:
            # In a call that is still running, a region comes too late for what is called once.
            is_running = sys._getframe(1).f_code in calls
            if is_running or not only_if_long:
                regions.add_functions(stacks, calls, 1, only_parts or is_running)

        with regions.discovering(call.values):
            return self.first.call_as_python(
                run_as_python, call, functools.partial(self.call_watching, note)
            )

    def _run_to_error(self, place: tuple[str, int], reason: str, call: Call) -> Any:
        """Python raises the user's exception, or else this is a fallback."""
        failures, self.failures = self.failures, 0
        self.budget.waste = "its calls keep raising"
        self.first.eager_calls -= 1  # unless it returns
        result = (self._find_regions if failures else self._run_regions)(call)
        self.first.eager_calls += 1
        self.failures = failures
        self._note_fallback(place, reason)
        return result

    def _may_record(self, function: _core.Function) -> bool:
        if self.options.quiet or self.point:  # such a part belongs to a call that was let in
            return _private.dynamo_stance() != "force_eager"
        return _switches.may_record(function)

    def _obstacle(self) -> str | None:
        """Why this call cannot be recorded, whatever the function does."""
        if problem := self.start():
            return problem
        if _private.foreign_modes():
            return "it is called under a torch mode, a function transform or a tracer"
        return None

    def drive(
        self, function: _core.Function, call: Call, miss: Miss, driver: type[Driver] = Driver
    ) -> Outcome:
        self.name = definition(call.values[0])[0]
        if obstacle := self._obstacle():
            return Outcome(Exit.REFUSED, None, (obstacle, None))
        _private.tell_of_dynamo_reset(_RESETTER)
        self.compiler_failed = False
        return driver(self, function, call).drive(Outcome(*miss))

    def record_only(self, function: _core.Function, call: Call) -> _core.Variant:
        """Records and plans the call's path without running it. Needs the recording lock."""
        self.paths.change_staging(Staging.NEVER)  # which would leave out the backward
        exit, variant, data = self.drive(function, call, Outcome(Exit.UNCHANGED), RecordingDriver)
        if exit == Exit.REFUSED:
            raise CaptureError(self._describe(_place(call, data[1]), data[0]))
        return variant  # type: ignore[no-any-return]

    def new_variant(self, call: Call, level: int) -> _core.Variant:
        host_only = self.options.backend == "eager" or self.compiler_failed
        native = self.options.backend == "native" and not host_only
        in_loop = bool(self.point and self.point.is_interruption)
        return _core.new_variant(call.positional, call.keywords, level, native, host_only, in_loop)

    def pay_for(self, recording: _core.Recording, variant: _core.Variant, known: int) -> None:
        """`known` is the count of recordings before this one."""
        budget = self.budget
        price = budget.note_recording(recording, variant, self.attempts, self.records_first_program)
        self.attempts += 1
        self.first.tiers.note_recording(recording, price, self.first)
        if self.recordings > known:
            # A path that ends in a loop has yet to be recorded from there to its end.
            self.is_new &= self.paths.stopped and self.recordings < MOST_FIRST_RECORDINGS
        if budget.is_spent() and not budget.unlimited:
            self.variants[:] = [each for each in self.variants if not budget.is_idle(each)]

    def drop(self, variant: _core.Variant) -> None:
        if variant in self.variants:
            self.variants.remove(variant)

    def keep(self, recording: _core.Recording, variant: _core.Variant) -> bool:
        if self.options.freeze and not self.weights.freeze(recording):
            self.variants.clear()
            return False
        status, message, runs = recording.plan()
        self.compiler_runs += runs
        if not status:
            if runs:
                _toolchain.review_cache()
            self.recordings += 1
            if variant not in self.variants:
                self.variants.append(variant)
            if self.options.tunes:
                _optimize.tune(recording)
            return True
        self.drop(variant)
        if status == Status.NO_MEMORY:
            raise Refusal(message)
        if status != Status.NO_COMPILER:
            raise Refusal(f"Rushlight built a faulty graph, which is a bug: {message}")
        self.compiler_failed = True
        _toolchain.report_compiler(message)
        return False

    def _describe(self, place: tuple[str, int], reason: str) -> str:
        problem = f"{self.first.name} cannot be captured at {place[0]}:{place[1]}: {reason}"
        self.first.last_fallback = problem
        _logs.graph_break(problem)
        return problem

    def _warn(self, problem: str, place: tuple[str, int]) -> None:
        if not self.first.warned and not self.options.quiet:
            self.first.warned = True
            warnings.warn_explicit(f"{problem}. It runs as Python.", FallbackWarning, *place)

    def report_fallback(self, place: tuple[str, int], reason: str) -> None:
        problem = self._describe(place, reason)
        if self.options.fullgraph:
            raise CaptureError(problem)
        self._warn(problem, place)

    def _note_fallback(self, place: tuple[str, int], reason: str) -> None:
        self.report_fallback(place, reason)
        # It may have been setting itself up, so try again: at once, and then ever more rarely.
        self.skips = 2**self.failures - 1
        self.failures += 1
