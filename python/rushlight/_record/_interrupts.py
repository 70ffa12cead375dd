"""Keeps Ctrl-C from cutting a recording's setup or cleanup in two."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from rushlight._trace._frames import is_own

_CALLERS_OF_USER_CODE = ("call", "run_logged")


def _is_user_code(frame: FrameType | None) -> bool:
    caller = frame
    while caller and not is_own(caller.f_code.co_filename):
        caller = caller.f_back
    return bool(caller and caller is not frame and caller.f_code.co_name in _CALLERS_OF_USER_CODE)


@contextmanager
def interrupts_deferred() -> Iterator[None]:
    """Ctrl-C in this package's code takes effect on leaving. A second one does so at once."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    pending = False

    def defer(number: int, frame: FrameType | None) -> None:
        nonlocal pending
        pending = not pending and not _is_user_code(frame)
        if not pending:
            handler(number, frame)

    signal.signal(signal.SIGINT, defer)
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGINT) is defer:
            signal.signal(signal.SIGINT, handler)
        if pending:
            signal.raise_signal(signal.SIGINT)
