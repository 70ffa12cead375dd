"""What a compiled function does when none of its programs can serve a call."""

from __future__ import annotations

import dataclasses
import inspect
import types
import warnings
from collections.abc import Callable
from typing import Any

from rushlight import _core
from rushlight._capture import Options
from rushlight._core import Exit, Status
from rushlight._driver import _logs, _optimize, _switches
from rushlight._driver._cuda import Fusion
from rushlight._driver._regions import Regions
from rushlight._driver._states import Driver, Hints, Outcome, RecordingDriver
from rushlight._errors import CaptureError, FallbackWarning
from rushlight._record._paths import Paths
from rushlight._record._recording import Call, Refusal, run_as_python
from rushlight._torch import _private
from rushlight._trace import _session
from rushlight._weak import WeakTable

CALLS_PER_RECORDING = 16  # about what a recording costs, in calls of the Python function


Miss = tuple[int, Any, Any]
every_capture: WeakTable[Capture, None] = WeakTable()
_compiler_failures: set[str] = set()  # that have been warned of


def reset() -> None:
    """Forget every recording. Compiled kernels stay in the cache."""
    with _session.recording_lock:
        for capture, _ in every_capture.items():
            capture.forget()


_RESETTER = types.SimpleNamespace(reset=reset)
_switches.reset_with_torch(reset)


def _definition(function: Any) -> tuple[str, str, int]:
    """The name, file and line to report about a callable."""
    name = getattr(function, "__qualname__", type(function).__name__)
    code = getattr(inspect.unwrap(getattr(function, "forward", function)), "__code__", None)
    return (name, code.co_filename, code.co_firstlineno) if code else (name, "<unknown>", 0)


def _place(call: Call, origin: tuple[str, int] | None) -> tuple[str, int]:
    return origin if origin and origin[1] else _definition(call.values[0])[1:]


class Capture:
    def __init__(self, options: Options, start: Callable[[], str | None]) -> None:
        self.options, self.start = options, start
        self.compile_again: Any = None  # takes a function and its options, when it is unpickled
        self.variants: list[_core.Variant] = []
        self.recordings = self.eager_calls = self.compiler_runs = 0
        self.forget()
        every_capture[self] = None

    def forget(self) -> None:
        self.variants.clear()
        self.hints = Hints()
        self.weights = _optimize.Weights()
        self.paths = Paths(foresees=not self.options.fullgraph)
        self.parts: list[Capture] = []  # of its backward passes
        self.regions = Regions(self.compile_quietly)
        self.fusion = Fusion(self)
        self.warned = False
        self.compiler_failed = False  # in this call; a later one that records tries again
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
        found: Any = inspect.getmodule(function._original)
        for part in getattr(function, "__qualname__", "?").split("."):
            found = getattr(found, part, None)
        return (
            function.__qualname__
            if found is function
            else (self.compile_again, (function._original, self.options))
        )

    def miss(
        self, function: _core.Function, values: Any, keywords: Any, log: list[Any], miss: Miss
    ) -> Any:
        call = Call(values, keywords, log)
        if self.options.disable or _session.thread.session or not self._may_record(function):
            self.eager_calls += 1
            return run_as_python(call)
        if self.skips:
            self.skips -= 1
            return self._run_regions(call, discover=False)
        exit, _, data = self.drive(function, call, miss)
        if exit == Exit.DONE:
            self.failures = 0
            return data
        if exit == Exit.REFUSED:
            self._note_fallback(call, *data)
            return self._run_regions(call, discover=True)
        self.failures = 0
        result = run_as_python(call)  # which raises the user's exception, or else is a fallback
        self.eager_calls += 1
        self._note_fallback(call, data, None)
        return result

    def _may_record(self, function: _core.Function) -> bool:
        if self.options.quiet:  # a backward pass or a region belongs to a call that was let in
            return _private.dynamo_stance() != "force_eager"
        return _switches.may_record(function)

    def _obstacle(self, function: _core.Function) -> str | None:
        """Why this call cannot be recorded, whatever the function does."""
        if problem := self.start():
            return problem
        if _private.foreign_modes():
            return "it is called under a torch mode, a function transform or a tracer"
        if self.options.quiet and self.recordings > max(32, function._calls // CALLS_PER_RECORDING):
            return "recording it so often is slower than running it as Python"
        return None

    def drive(
        self, function: _core.Function, call: Call, miss: Miss, driver: type[Driver] = Driver
    ) -> Outcome:
        if obstacle := self._obstacle(function):
            return Outcome(Exit.REFUSED, None, (obstacle, None))
        _private.tell_of_dynamo_reset(_RESETTER)
        self.compiler_failed = False
        return driver(self, function, call).drive(Outcome(*miss))

    def record_only(self, function: _core.Function, call: Call) -> _core.Variant:
        """Records and plans the call's path without running it. Needs the recording lock."""
        exit, variant, data = self.drive(function, call, Outcome(Exit.UNCHANGED), RecordingDriver)
        if exit == Exit.REFUSED:
            raise CaptureError(self._describe(call, *data))
        return variant  # type: ignore[no-any-return]

    def new_variant(self, call: Call, level: int) -> _core.Variant:
        host_only = self.options.backend == "eager" or self.compiler_failed
        native = self.options.backend == "native" and not host_only
        return _core.new_variant(call.positional, call.keywords, level, native, host_only)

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
        if message in _compiler_failures:
            return False
        _compiler_failures.add(message)
        warnings.warn(
            f"Rushlight runs PyTorch's operators instead of native kernels: {message}. "
            "Install GCC or Clang, or name one in CC.",
            FallbackWarning,
            stacklevel=7,
        )
        return False

    def _describe(self, call: Call, reason: str, origin: tuple[str, int] | None) -> str:
        file, line = _place(call, origin)
        name = _definition(call.values[0])[0]
        self.last_fallback = f"{name} cannot be captured at {file}:{line}: {reason}"
        _logs.graph_break(self.last_fallback)
        return self.last_fallback

    def _note_fallback(self, call: Call, reason: str, origin: tuple[str, int] | None) -> None:
        problem = self._describe(call, reason, origin)
        if self.options.fullgraph:
            raise CaptureError(problem)
        if not self.warned and not self.options.quiet:
            self.warned = True
            message = f"{problem}. It runs as Python."
            warnings.warn_explicit(message, FallbackWarning, *_place(call, origin))
        # It may have been setting itself up, so try again: at once, and then ever more rarely.
        self.skips = 2**self.failures - 1
        self.failures += 1

    def _run_regions(self, call: Call, discover: bool) -> Any:
        self.eager_calls += 1
        return self.regions.run(lambda: run_as_python(call), call.values, discover)
