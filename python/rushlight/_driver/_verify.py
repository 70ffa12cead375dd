"""RUSHLIGHT_VERIFY: runs eager beside each call, from the same state, and compares the two."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import reprlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from rushlight import _core
from rushlight._core import Exit
from rushlight._driver._capture import Capture, Dead, Miss
from rushlight._errors import Refusal, VerificationError
from rushlight._record._paths import limits
from rushlight._record._recording import Call, Raised, record
from rushlight._torch import _private
from rushlight._trace import _session
from rushlight._trace._generators import generator_state
from rushlight._trace._symbols import example
from rushlight._trace._tensors import real

# Rounding differences add up along a program, so these look for faults and not for last bits.
_TOLERANCE = {8: 1e-7, 4: 1e-3, 2: 5e-2, 1: 0.0}
_clone = torch.ops.aten.clone.default


class _Step(NamedTuple):
    """One result of one operator."""

    label: str
    origin: tuple[str, int]
    copy: torch.Tensor


class _Compared(Exception):
    """Ends the native run that looks at every operator, which is then undone like any failure."""


def _difference(got: Any, want: Any) -> str | None:
    if not isinstance(want, torch.Tensor):
        if isinstance(want, float) and isinstance(got, float):
            return _difference(torch.tensor(got), torch.tensor(want))
        return None if got == want else f"{reprlib.repr(got)} where eager has {reprlib.repr(want)}"
    if not isinstance(got, torch.Tensor):
        return f"a {type(got).__name__} where eager has a tensor"
    tolerance = scale = 0.0
    if want.is_floating_point() and got.dtype == want.dtype:
        tolerance = _TOLERANCE[want.element_size()]
        got, want = got.double(), want.double()
        scale = float(want.nan_to_num(0, 0, 0).abs().max()) if want.numel() else 0.0
    try:
        torch.testing.assert_close(
            got, want, rtol=tolerance, atol=tolerance * scale, equal_nan=True
        )
    except AssertionError as error:
        return " ".join(str(error).split())
    return None


def _comparable(result: Any) -> list[Any]:
    if type(result) is tuple and result and type(result[0]) is _core.Segment:
        result = result[1:4]  # the call into Python; the next segments will show the rest
    kinds = (torch.Tensor, int, float, str)
    return [real(example(x)) for x in _private.tree_flatten(result)[0] if isinstance(x, kinds)]


def _state_of(value: Any) -> Any:
    return value.detach().clone() if torch.is_tensor(value) else generator_state(value)


class _EagerRun:
    """Records the call with a copy of every operator's result, and keeps what eager ended with."""

    def __init__(self) -> None:
        self.steps: list[_Step] = []
        self.first_difference: str | None = None
        self.results: list[Any] = []
        self.states: list[tuple[Any, Any]] = []

    def observe(self, operator: Any, label: str, result: Any) -> None:
        recording = _session.current().recording
        if "empty" in label or operator.is_view:
            return
        for tensor in _private.tree_flatten(result)[0]:
            if isinstance(tensor, torch.Tensor):
                copy = recording.dispatch(_clone, (tensor,), {})
                self.steps.append(_Step(label, recording.origin(), copy))

    def finish(self, result: Any) -> None:
        recording = _session.current().recording
        with _private.modes_set_aside():
            self.results = [_state_of(x) if torch.is_tensor(x) else x for x in _comparable(result)]
            self.states = [
                (x, _state_of(x)) for x in (*recording.inputs(), *recording.generators())
            ]
            call: Any = recording.hold(self.compare), ([step.copy for step in self.steps],), {}
            recording.call_on_host("verify", call, (), (tuple, ()))

    def compare(self, copies: Sequence[torch.Tensor]) -> None:
        for step, got in zip(self.steps, copies, strict=True):
            if difference := _difference(got, real(step.copy)):
                self.first_difference = "{} at {}:{}: {}".format(
                    step.label, *step.origin, difference
                )
                break
        raise _Compared

    def verdict(self, result: Any) -> str | None:
        results = _comparable(result)
        pairs = [("the number of results", len(results), len(self.results))]
        pairs += [
            (f"result {k}", *pair)
            for k, pair in enumerate(zip(results, self.results, strict=False))
        ]
        pairs += [
            (f"a {type(x).__name__} that it uses", _state_of(x), state) for x, state in self.states
        ]
        for what, got, want in pairs:
            if difference := _difference(got, want):
                first = (
                    self.first_difference or "none, when each is computed from this call's state"
                )
                return f"{what} differs from eager: {difference}\nFirst operator to differ: {first}"
        return None


class VerifyingCapture(Capture):
    """Its function has no programs of its own, so every call comes here as a miss."""

    def served_variants(self) -> list[_core.Variant]:
        return []

    def miss(
        self,
        function: _core.Function,
        values: Any,
        keywords: Any,
        served: list[Any],
        miss: Miss,
        dead: Dead,
    ) -> Any:
        eager, sites = None, set(self.hints.python_sites)
        if not (_session.thread.session or self.start() or _private.foreign_modes()):
            with _session.recording_lock, contextlib.suppress(Raised, Refusal):
                eager = self._run_eager(Call(values, keywords, served))
        plain = _core.Function(values[0], self, self.variants)
        miss = plain._attempt(values, keywords, served)
        result = (
            miss[2]
            if miss[0] == Exit.DONE
            else super().miss(plain, values, keywords, served, miss, dead)
        )
        ran_natively = bool(served) and served[0] is result
        if sites != self.hints.python_sites.keys():  # so the two have ended at other places
            eager = None
        if eager and ran_natively and (verdict := eager.verdict(result)):
            raise VerificationError(verdict)
        return result

    def _run_eager(self, call: Call, again: bool = False) -> _EagerRun:
        eager = _EagerRun()
        variant = self.new_variant(call, level=0)
        recording = _core.Recording(variant, {}, {}, {}, -1, limits.nodes)
        session = _session.Session(recording, {}, contextvars.copy_context(), watcher=eager)
        try:
            committer = self.committer_for(session)
            session.compile_backward = functools.partial(self.compile_backward, variant)
            record(session, call, committer, bool(self.point), self.hints.patience)
            recording.plan()
        finally:
            recording.release()
        outcome = _core.Function(call.values[0], self, [variant])._attempt(*call)[0]
        # Recording may have set something up, such as a lazy lookup, and so broken a guard.
        return self._run_eager(call, True) if outcome == Exit.UNGUARDED and not again else eager
