"""Conditions without which NumPy would warn or raise. A run that fails one is left to Python."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from rushlight._core import Trait
from rushlight._numpy._values import Uncovered
from rushlight._operators._schemas import Operator, Parameter
from rushlight._trace._session import current, thread
from rushlight._trace._symbols import example, is_symbol

# NumPy 1 keeps these elsewhere, and only carries arrays: see _startup.py.
_UMATH = getattr(getattr(np, "_core", None), "umath", None)
ERROR_STATE: Any = getattr(_UMATH, "_extobj_contextvar", None)
MAKE_ERROR_STATE: Any = getattr(_UMATH, "_make_extobj", None)
_USUAL_BUFFER = 8192


def operator_for(name: str, kernel: Callable[..., Any], *parameters: str) -> Callable[..., Any]:
    """One of those in src/lower/numpy.c."""
    rows = tuple(Parameter(each, None, False, each == "generator", False) for each in parameters)
    operator = Operator(name, "", name, rows, Trait.ATEN, kernel)
    return lambda *args: current().recording.dispatch(operator, args, {})


def _check(holds: torch.Tensor) -> None:
    if not holds.all():
        raise Uncovered("on values for which NumPy may warn or raise")


check = operator_for("numpy.check", _check, "holds")
_check_finite = operator_for("numpy.check_finite", lambda x: _check(x.isfinite()), "values")


def need(condition: Any, why: str = "on a number for which NumPy may warn or raise") -> None:
    if not example(condition):
        raise Uncovered(why)
    if is_symbol(condition):
        current().recording.require(condition.node.id)


class Errors(NamedTuple):
    """Which errors of floating point are reported in any way."""

    divide: bool
    over: bool
    invalid: bool


@functools.lru_cache(maxsize=16)
def _modes_in(_state: object) -> str:
    """The argument is the present state, which is only the key."""
    is_usual = np.geterrcall() is None and np.getbufsize() == _USUAL_BUFFER
    return " ".join(map(str, np.geterr().values())) if is_usual else ""


def _modes() -> str:
    return _modes_in(ERROR_STATE.get())


def _callers_modes() -> str:
    context = thread.session.outer_context if thread.session else None
    return context.copy().run(_modes) if context is not None else _modes()


def guard_error_state() -> None:
    if ERROR_STATE:
        current().recording.probe(None, _callers_modes)


def reported_errors() -> Errors:
    guard_error_state()
    modes: Any = np.geterr()
    if not _modes() or modes["under"] != "ignore" or {"call", "print", "log"} & {*modes.values()}:
        raise Uncovered("under an errstate that reports underflow, prints or calls back")
    return Errors(*(modes[name] != "ignore" for name in Errors._fields))


@functools.cache
def _error_state(_outer: str, /, **settings: Any) -> Any:
    return MAKE_ERROR_STATE(**settings)


def make_error_state(**settings: Any) -> Any:
    """For `errstate`. Equal ones are one object, so that paths inside can join."""
    recording = current().recording
    guard_error_state()
    outer = recording.unrecorded(_modes)
    if not outer or not all(x is None or type(x) is str for x in settings.values()):
        recording.ask_for_python("it gives errstate a function or a buffer's size")
    return recording.hold(recording.unrecorded(lambda: _error_state(outer, **settings)))


def vouch_for(result: Any, divides: bool = False, overflows: bool = True) -> Any:
    """For a tensor or a float that has just been computed. Any error would have left it infinite
    or NaN; so may an operand, and then NumPy is asked."""
    errors = current().numpy_errors
    may_be_infinite = not ((divides and errors.divide) or (overflows and errors.over))
    is_tensor = isinstance(result, torch.Tensor)
    if not (result.is_floating_point() if is_tensor else isinstance(result, float)):
        return result
    if may_be_infinite and errors.invalid:
        (check if is_tensor else need)(result == result)
    elif not (may_be_infinite or errors.invalid):
        (check if is_tensor else need)(abs(result) != math.inf)
    elif not may_be_infinite:
        _check_finite(result) if is_tensor else need(abs(result) < math.inf)
    return result
