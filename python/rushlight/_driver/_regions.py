"""A call that runs as Python still runs each outermost nn.Module that it calls as a program."""

from __future__ import annotations

import sys
import types
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from torch import nn

from rushlight import _core
from rushlight._torch import _private
from rushlight._trace import _session
from rushlight._weak import WeakTable


class Regions:
    def __init__(self, compile: Callable[[Any], _core.Function]) -> None:
        self.compile = compile
        self.functions: WeakTable[nn.Module, _core.Function] = WeakTable()
        self.installs: list[tuple[Any, str, _core.Function]] = []  # see src/binding/capture.h

    def _add(self, module: nn.Module) -> None:
        function = self.functions[module] = self.compile(_private.call_module)
        self.installs.append((weakref.ref(module), _private.COMPILED_CALL, function))
        if vars(module).get(_private.COMPILED_CALL) is None:
            vars(module)[_private.COMPILED_CALL] = types.MethodType(function, module)

    def _finder(self, own: Any) -> Callable[..., None]:
        """A profile function that finds the modules which are not called from another one."""
        inside: list[types.FrameType] = []

        def watch(frame: types.FrameType, event: str, _: object) -> None:
            if frame.f_code is not _private.call_module.__code__ or _session.thread.session:
                return
            if event == "return" and inside and inside[-1] is frame:
                inside.pop()
            elif event == "call" and (module := frame.f_locals["self"]) is not own:
                if not inside and not self.functions.get(module):
                    self._add(module)
                inside.append(frame)

        return watch

    @contextmanager
    def discovering(self, values: tuple[Any, ...]) -> Iterator[None]:
        self.installs[:] = [install for install in self.installs if install[0]() is not None]
        profile = sys.getprofile()
        # A profiler written in C could not be put back.
        if not (profile is None or isinstance(profile, types.FunctionType)):
            yield
            return
        try:
            sys.setprofile(self._finder(values[values[0] is _private.call_module]))
            yield
        finally:
            sys.setprofile(profile)
