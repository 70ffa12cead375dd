"""What a compiled function does when none of its programs can serve a call."""

from __future__ import annotations

import contextvars
import dataclasses
import enum
import inspect
import os
import warnings
from collections.abc import Callable
from typing import Any

from rushlight import _core, _logs, _optimize, _private, _session
from rushlight._cuda import Fusion, NeedsGpu
from rushlight._errors import CaptureError, FallbackWarning
from rushlight._gradients import NeedsDetachedInputs
from rushlight._guards import failed_guard
from rushlight._joins import Joiner
from rushlight._paths import Paths, limits
from rushlight._record import Call, Path, Raised, Refusal, record, run_as_python
from rushlight._regions import Regions
from rushlight._weak import WeakTable

MOST_ATTEMPTS = 16
CALLS_PER_RECORDING = 16  # about what a recording costs, in calls of the Python function
_NO_COMPILER, _NO_MEMORY = 3, 4  # of rush_status
_LAYOUT_VARIES = 1 << 12  # in src/binding/host_nodes.c
_PLAIN_NUMBERS = 2  # the last level in src/binding/recording.h


@dataclasses.dataclass(frozen=True)
class Options:
    fullgraph: bool = False
    dynamic: bool | None = None
    backend: str = "native"
    disable: bool = False
    quiet: bool = False  # for regions and backward passes, which the user did not ask for by name
    freeze: bool = False
    tunes: bool = False
    uses_graphs: bool = False  # on CUDA


class Outcome(enum.IntEnum):
    """rush_call_outcome in src/binding/variant.h."""

    DONE = 0
    UNGUARDED = 1
    OPEN_EXIT = 2
    FAILED = 3
    MISGUESSED = 4
    DISTURBED = 5


Miss = tuple[int, Any, Any]
every_capture: WeakTable[Capture, None] = WeakTable()
_broken_compilers: set[str] = set()


def is_set(variable: str) -> bool:
    return os.environ.get(variable, "0") not in ("", "0")


def _definition(function: Any) -> tuple[str, str, int]:
    """The name, file and line to report about a callable."""
    name = getattr(function, "__qualname__", type(function).__name__)
    code = getattr(inspect.unwrap(getattr(function, "forward", function)), "__code__", None)
    return (name, code.co_filename, code.co_firstlineno) if code else (name, "<unknown>", 0)


class Capture:
    def __init__(self, options: Options, start: Callable[[], str | None]) -> None:
        self.options, self.start = options, start
        self.variants: list[_core.Variant] = []
        self.recordings = self.eager_calls = self.compiler_runs = 0
        self.forget()
        every_capture[self] = None

    def forget(self) -> None:
        self.variants.clear()
        self.profile: dict[int, Any] = {}
        self.guesses: dict[tuple[str, int], int] = {}
        self.pins: dict[Any, set[str]] = {}
        self.weights = _optimize.Weights()
        self.paths = Paths(foresees=not self.options.fullgraph)
        self.may_stop = False  # a recording, once a loop has closed
        self.parts: list[Capture] = []  # of its backward passes
        self.regions = Regions(self.compile_quietly)
        self.fusion = Fusion(self)
        self.detached = self.warned = False
        self.given_up: Refusal | None = None
        self.last_fallback: str | None = None
        self.failures = self.skips = 0

    def compile_quietly(self, original: Callable[..., Any]) -> _core.Function:
        options = dataclasses.replace(self.options, fullgraph=False, quiet=True)
        capture = Capture(options, self.start)
        return _core.Function(original, capture, capture.variants)

    def compile_backward(self, original: Callable[..., Any]) -> _core.Function:
        function = self.compile_quietly(original)
        self.parts.append(function._capture)
        return function

    def reduce(self, function: _core.Function) -> Any:
        """Pickles by name where a module defines it, or else as a request to compile again."""
        from rushlight._api import compile_with

        found: Any = inspect.getmodule(function._original)
        for part in getattr(function, "__qualname__", "?").split("."):
            found = getattr(found, part, None)
        return (
            function.__qualname__
            if found is function
            else (compile_with, (function._original, self.options))
        )

    def miss(
        self, function: _core.Function, values: Any, keywords: Any, log: list[Any], miss: Miss
    ) -> Any:
        call = Call(values, keywords, log)
        if self.options.disable or is_set("RUSHLIGHT_DISABLE") or _session.thread.session:
            self.eager_calls += 1
            return run_as_python(call)
        if self.skips:
            self.skips -= 1
            return self._fall_back(call, None)
        try:
            done, result = self._capture(function, call, miss)
        except Refusal as error:
            refusal = error
        else:
            self.failures = 0
            return result if done else self._raise_in_python(call, result)
        return self._fall_back(call, refusal)

    def _check_surroundings(self) -> None:
        if problem := self.start():
            raise Refusal(problem)
        if _private.foreign_modes():
            raise Refusal("it is called under a torch mode, a function transform or a tracer")

    def _capture(self, function: _core.Function, call: Call, miss: Miss) -> tuple[bool, Any]:
        """Gives the call's result, or else what the function raised while it was recorded."""
        self._check_surroundings()
        if self.options.quiet and self.recordings > max(32, function._calls // CALLS_PER_RECORDING):
            raise Refusal("recording it so often is slower than running it as Python")
        recorded = settled = False
        fruitless = 0
        while fruitless < MOST_ATTEMPTS:
            outcome, variant, detail = miss
            if outcome == Outcome.DONE:
                return True, detail
            if outcome == Outcome.OPEN_EXIT and "arrivals" in detail:
                self.paths.check_room(self.variants)
                miss = function._attempt(call.values, call.keywords, call.log, detail["arrivals"])
                fruitless += miss[0] == Outcome.OPEN_EXIT and "arrivals" in miss[2]
                continue
            if outcome == Outcome.UNGUARDED and recorded:
                # An import or a lazy lookup may have set something up, which happens only once.
                guard = failed_guard(self.variants.pop())
                self.recordings -= 1
                if settled:
                    raise Refusal(f"{guard} changes by being read or recorded")
                settled = True
            if outcome == Outcome.FAILED and recorded and not self.paths.stopped:
                self._drop(variant)
                raise Refusal("its native run fails a check where Python goes on")
            known = self.recordings
            with _session.recording_lock:
                try:
                    recorded = known == self.recordings and self._respond(
                        call, Outcome(outcome), variant, detail
                    )
                except Raised as error:
                    return False, str(error)
            if self.recordings > known and self.paths.note_call(function._calls):
                self.variants.clear()
                recorded = False
            if self.paths.hopeless:  # no later call is likely to take one of its paths
                self._drop(variant)
            fruitless += not (self.paths.stopped and self.recordings > known and not recorded)
            miss = function._attempt(call.values, call.keywords, call.log)
        raise Refusal("its recordings keep differing from its native runs")

    def _respond(self, call: Call, outcome: Outcome, variant: Any, detail: Any) -> bool:
        """Changes the programs so that the next attempt gets further. True for a new variant."""
        if outcome == Outcome.DISTURBED:
            self.variants.clear()
            self.given_up = Refusal(
                "a wrapped function changes Python state that the rest of it uses"
            )
        if self.given_up:
            raise Refusal(self.given_up.reason)
        if outcome == Outcome.MISGUESSED:
            site, number, sizes = detail
            wrong = self.guesses.get((site, number), 0)
            self.variants.clear()  # any of them may hold the same guess
            if wrong | (sizes or _LAYOUT_VARIES) == wrong:
                self.given_up = Refusal(f"what {site} returns changes its form from call to call")
            self.guesses[site, number] = wrong | (sizes or _LAYOUT_VARIES)
            return False
        self.paths.check_room(self.variants)
        # Only a recording that goes all the way can meet the error that a run has foreseen.
        self.may_stop = outcome != Outcome.FAILED
        extends = outcome == Outcome.OPEN_EXIT and not variant.running and variant in self.variants
        with _logs.recording(self, call, variant if extends else None):
            return self._record(call, variant if extends else None, detail if extends else {})

    def record_only(self, call: Call) -> _core.Variant:
        """Records and plans the call's path without running it. Needs the recording lock."""
        try:
            self._check_surroundings()
            while not self.variants:
                self._record(call, None, {})
        except Refusal as refusal:
            self._report(call, refusal, raises=True)
        except Raised as raised:
            raise raised.__context__ or raised from None
        return self.variants[0]

    def new_variant(self, call: Call, level: int) -> _core.Variant:
        host_only = self.options.backend == "eager" or _core.toolchain()[0] in _broken_compilers
        native = self.options.backend == "native" and not host_only
        return _core.new_variant(call.positional, call.keywords, level, native, host_only)

    def _drop(self, variant: _core.Variant) -> None:
        if variant in self.variants:
            self.variants.remove(variant)

    def _record(self, call: Call, variant: _core.Variant | None, forced: dict[int, Any]) -> bool:
        level, gpu = variant.level if variant else 0, None
        while True:
            target = variant or self.new_variant(call, level)
            dynamic = -1 if self.options.dynamic is None else int(self.options.dynamic)
            room = limits.nodes - sum(v.nodes for v in self.variants)
            recording = _core.Recording(
                target, self.profile, self.guesses, forced, call.log, dynamic, room
            )
            session = _session.Session(
                recording, call.log, self.pins, contextvars.copy_context(), self.detached
            )
            try:
                if target.running:  # another thread got in before the recording closed it
                    recording.undo()
                    variant, forced = None, {}
                    continue
                self.fusion.prepare(session, target, gpu)
                on_gpu = _core.home_of(target)  # where each path is checked by how its call ends
                may_stop = self.may_stop and not on_gpu
                stages = self.paths.staged and not on_gpu
                joiner = Joiner(session, self.paths, stages)
                recording.allow_joins(joiner, self.paths.forbidden_now(), may_stop, stages)
                path = record(session, call, self.compile_backward)
                self.paths.note_recording(session)
                if path is Path.MISJOINED:
                    self._retract(target, recording.blamed)
                if path is Path.ADDED and on_gpu:
                    return self.fusion.keep(session, target, call) and not variant
                if path is Path.ADDED:
                    return self._keep(recording, target) and not variant
                # The variant cannot take this path, and its own paths are still good.
                variant, forced = None, {}
            except NeedsGpu as need:
                variant, forced, gpu = None, {}, need.gpu
            except NeedsDetachedInputs:
                self.detached = True
            except Raised:
                if level == _PLAIN_NUMBERS or not recording.made_proxies:
                    raise
                variant, level, forced = None, level + 1, {}
            finally:
                recording.release()

    def _retract(self, variant: _core.Variant, site: int) -> None:
        """Gives up a guess that joins have made, with the variant that rests on it."""
        forbidden = self.paths.forbidden_now()
        if site in forbidden and variant not in self.variants:
            raise Refusal("its paths cannot be joined, and cannot be kept apart")
        self._drop(variant)
        forbidden.add(site)
        self.pins.clear()

    def _keep(self, recording: _core.Recording, variant: _core.Variant) -> bool:
        if self.options.freeze and not self.weights.freeze(recording):
            self.variants.clear()
            return False
        status, message, runs = recording.plan()
        self.compiler_runs += runs
        if not status:
            self.recordings += 1
            if variant not in self.variants:
                self.variants.append(variant)
            if self.options.tunes:
                _optimize.tune(recording)
            return True
        self._drop(variant)
        if status == _NO_MEMORY:
            raise Refusal(message)
        if status != _NO_COMPILER:
            raise Refusal(f"Rushlight built a faulty graph, which is a bug: {message}")
        _broken_compilers.add(_core.toolchain()[0])
        warnings.warn(
            f"Rushlight runs PyTorch's operators instead of native kernels: {message}. "
            "Install GCC or Clang, or name one in CC.",
            FallbackWarning,
            stacklevel=6,
        )
        return False

    def _report(self, call: Call, refusal: Refusal, raises: bool) -> None:
        name, file, line = _definition(call.values[0])
        if refusal.origin and refusal.origin[1]:
            file, line = refusal.origin
        problem = f"{name} cannot be captured at {file}:{line}: {refusal.reason}"
        self.last_fallback = problem
        _logs.graph_break(problem)
        if raises:
            raise CaptureError(problem) from None
        if not self.warned and not self.options.quiet:
            self.warned = True
            warnings.warn_explicit(f"{problem}. It runs as Python.", FallbackWarning, file, line)

    def _fall_back(self, call: Call, refusal: Refusal | None) -> Any:
        if refusal:
            self._report(call, refusal, raises=self.options.fullgraph)
            # It may have been setting itself up, so try again: at once, and then ever more rarely.
            self.skips = 2**self.failures - 1
            self.failures += 1
        self.eager_calls += 1
        return self.regions.run(
            lambda: run_as_python(call), call.values, discover=refusal is not None
        )

    def _raise_in_python(self, call: Call, error: str) -> Any:
        """Python raises the user's exception. If it does not, the call is a fallback."""
        result = run_as_python(call)
        self.eager_calls += 1
        self._report(
            call, Refusal(f"recording it failed with {error}"), raises=self.options.fullgraph
        )
        self.skips = 2**self.failures - 1
        self.failures += 1
        return result
