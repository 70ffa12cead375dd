"""Keeps signal handlers out of a recording, whose writes they must neither see nor share."""

from __future__ import annotations

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from rushlight import _core

_NUMBERS = sorted(map(int, signal.valid_signals()))


@contextmanager
def signals_deferred(recording: _core.Recording) -> Iterator[None]:
    """Their handlers run on leaving."""
    is_main = threading.current_thread() is threading.main_thread()
    handlers = {n: h for n in _NUMBERS if is_main and callable(h := signal.getsignal(n))}
    with ExitStack() as stack:

        def deliver() -> None:
            with ExitStack() as calls:  # which makes them all, even if one raises
                for number in reversed(recording.signals):
                    calls.callback(handlers[number], number, sys._getframe())
                recording.signals.clear()

        stack.callback(deliver)
        for number, handler in handlers.items():
            stack.callback(signal.signal, number, handler)
            signal.signal(number, recording.defer_signal)
        yield
