"""Calls that a program leaves to its host: into Python, and to a generator's own methods."""

from __future__ import annotations

import sys
from typing import Any

from rushlight import _core
from rushlight._torch import _private
from rushlight._trace._frames import is_own
from rushlight._trace._session import active, current
from rushlight._trace._symbols import example
from rushlight._trace._tensors import real


def call_once(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A recording ends here, and the call is made once its program has run."""
    if active():
        return call_once_on(function, args, **kwargs)
    caller = sys._getframe()
    while is_own(caller.f_code.co_filename) and caller.f_back:
        caller = caller.f_back
    return _core.call_from(caller, function, args, kwargs)


def call_once_on(function: Any, args: Any, /, **kwargs: Any) -> Any:
    """In a recording. `args` is any iterable, which only the call itself looks into."""
    session = current()
    session.recording.unhooked(session.committer.at_call, function, args, kwargs)


def call_undoable(function: Any, args: tuple[Any, ...], generator: Any) -> Any:
    """Records a call that does nothing but read or set the state of `generator`."""
    recording = current().recording

    def record() -> Any:
        plain = function, _private.tree_map(lambda arg: real(example(arg)), args)
        with _private.modes_set_aside():
            leaves = recording.call_on_host(
                function.__qualname__, (function, args, {}), (generator,), plain
            )
        return tuple(leaves) if len(leaves) > 1 else next(iter(leaves), None)

    return recording.unrecorded(record)
