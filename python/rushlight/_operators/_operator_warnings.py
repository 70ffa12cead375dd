"""The warnings of PyTorch's C++, which a program gives on each call as eager does.

A recording catches them and shows none. An operator that has warned stays with the host, and warns
again for itself. A warning from the code around the operators becomes a host call of its own. But
PyTorch gives some warnings only once in a process, and only making the call again tells which.
Those are shown at once, and leave no trace in the program.
"""

from __future__ import annotations

import functools
import sys
import threading
import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

import torch

from rushlight._torch import _private
from rushlight._trace._frames import is_own
from rushlight._trace._session import Deferred, current
from rushlight._trace._symbols import example
from rushlight._trace._tensors import plain_saving, real

Caught = list[tuple[str, type[Warning]]]
Place = tuple[str, int, str]  # a file, a line and a module

# Whether these warn depends on sizes or values: too few degrees of freedom, or no convergence.
_MAY_WARN_LATER = frozenset(
    "std var std_mean var_mean cov corrcoef _linalg_svd _linalg_eigh".split()
)


class Catcher:
    """Takes this thread's warnings. `warnings.catch_warnings` would take those of all threads, and
    make the filters forget what they have shown. This is both the text and the class of a filter.
    """

    def __init__(self) -> None:
        # From Python 3.14 on, a context may have filters of its own.
        self.filters: Any = getattr(warnings, "_get_filters", lambda: warnings.filters)()
        self.thread: int | None = threading.get_ident()
        self.caught: Caught = []
        self.text = ""

    def match(self, text: str) -> bool:
        if self.thread == threading.get_ident():
            self.text = text
        return self.thread == threading.get_ident()

    def __subclasscheck__(self, category: type[Warning]) -> bool:
        if self.thread == threading.get_ident():
            self.caught.append((self.text, category))
        return True

    def __enter__(self) -> Caught:
        self.filters.insert(0, ("ignore", self, self, None, 0))
        return self.caught

    def __exit__(self, *_: object) -> None:
        self.thread = None  # somebody may have copied the filters
        if (entry := ("ignore", self, self, None, 0)) in self.filters:
            self.filters.remove(entry)


def _call_catching(
    function: Any, args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[Any, Caught]:
    """C++ warnings reach Python only inside certain functions. `Tensor.apply_` is one of them that
    calls back; the kernels of `torch.ops` are not, and would print to stderr."""
    results = []

    def callback(_: float) -> int:
        results.append(function(*args, **kwargs))
        return 0

    with Catcher() as caught:
        _scratch().apply_(callback)
    return results.pop(), caught


@functools.cache
def _scratch() -> torch.Tensor:
    with _private.modes_set_aside():
        return torch.zeros((), dtype=torch.float32, device="cpu")


def warn_from(filename: str, line: int, module: str, message: Any, category: Any) -> None:
    """`warnings.warn` for a frame that no longer exists."""
    registry = (
        vars(sys.modules[module]).setdefault("__warningregistry__", {})
        if module in sys.modules
        else None
    )
    warnings.warn_explicit(message, category, filename, line, module, registry)


def _place() -> Place:
    """Where eager's warning comes from: the line that called into PyTorch."""
    frame = sys._getframe()
    while is_own(frame.f_code.co_filename) and frame.f_back:
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno, frame.f_globals.get("__name__", "")


def _copy(value: Any) -> Any:
    value = real(example(value))
    if isinstance(value, torch.Generator):
        return value.clone_state()
    if not isinstance(value, torch.Tensor):
        return value
    if _private.is_wrapper(value):
        return value.clone()
    layout = value.storage_offset(), value.shape, value.stride()
    copy = value.new_empty(0).set_(value.untyped_storage().clone(), *layout)
    copy.requires_grad_(value.requires_grad)
    return copy if value.is_leaf else copy.view_as(copy)


def _recurring(
    caught: Caught, function: Any, args: Sequence[Any], kwargs: dict[str, Any]
) -> Caught:
    """Gives the warnings that the same call on copies gives again, and shows the others."""
    again: Caught = []
    with _private.modes_set_aside(), plain_saving(), suppress(Exception):
        args, kwargs = _private.tree_map(_copy, (tuple(args), kwargs))
        tensors = [x for x in _private.tree_flatten((args, kwargs))[0] if torch.is_tensor(x)]
        with torch.random.fork_rng({x.device for x in tensors if x.is_cuda}):
            again = _call_catching(function, args, kwargs)[1]
    for warning in caught:
        if warning not in again:
            warn_from(*_place(), *warning)
    return [warning for warning in caught if warning in again]


class _Progress(threading.local):
    """A call may take several attempts, each of which repeats the start of the one before."""

    call: object = None
    given: list[Caught]  # by each kernel in turn


_progress = _Progress()


def _giver(place: Place, caught: Caught, result: Any = None) -> Callable[[object, int], Any]:
    """What a kernel returns to give_warnings in src/binding/run/host.c, which numbers them."""

    def give(call: object, number: int) -> Any:
        if call is None:  # a rehearsal
            return result
        if call is not _progress.call:
            _progress.call, _progress.given = call, []
        if number >= len(_progress.given):
            for warning in caught:
                warn_from(*place, *warning)
            _progress.given.append(caught)
        return result

    return give


class _Repeats(Catcher):
    """Takes only the first warning with each of these texts."""

    def __init__(self, texts: list[str]) -> None:
        super().__init__()
        self.texts = texts

    def match(self, text: str) -> bool:
        repeats = text in self.texts and super().match(text)
        if repeats:
            self.texts.remove(text)
        return repeats


def not_again(served: list[Any]) -> AbstractContextManager[object]:
    """For a call that runs as Python after all, when an attempt has given some of its warnings."""
    if served is not _progress.call:
        return nullcontext()
    return _Repeats([text for caught in _progress.given for text, _ in caught])


def _warning_kernel(place: Place, kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
    result, caught = _call_catching(kernel, args, kwargs)
    return _giver(place, caught, result)


def run_operator(
    name: str, kernel: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Any, Any, bool]:
    result, caught = _call_catching(kernel, args, kwargs)
    warns = bool(caught and _recurring(caught, kernel, args, kwargs))
    if warns or name in _MAY_WARN_LATER:
        return result, Deferred(functools.partial, (_warning_kernel, _place(), kernel)), warns
    return result, kernel, False


def record(caught: Caught, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
    """For what a function of PyTorch's gave outside its operators."""
    if caught := _recurring(caught, function, args, kwargs):
        call: Any = _giver, (_place(), caught), {}
        current().recording.call_on_host("warn", call, (), (tuple, ()))
