"""A call that runs as Python still runs each outermost nn.Module that it calls as a program."""

from __future__ import annotations

import sys
import types
from collections.abc import Callable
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

    def _install(self, module: nn.Module, function: Any, installed: list[nn.Module]) -> None:
        """Uses the place that `Module.compile` would, and only while the call lasts."""
        if vars(module).get(_private.COMPILED_CALL) is None:
            vars(module)[_private.COMPILED_CALL] = types.MethodType(function, module)
            installed.append(module)

    def _finder(self, own: Any, installed: list[nn.Module]) -> Callable[..., None]:
        """A profile function that finds the modules which are not called from another one."""
        inside: list[types.FrameType] = []

        def watch(frame: types.FrameType, event: str, _: object) -> None:
            if frame.f_code is not _private.call_module.__code__ or _session.thread.session:
                return
            if event == "return" and inside and inside[-1] is frame:
                inside.pop()
            elif event == "call" and (module := frame.f_locals["self"]) is not own:
                if not inside and not self.functions.get(module):
                    function = self.functions[module] = self.compile(_private.call_module)
                    self._install(module, function, installed)
                inside.append(frame)

        return watch

    def run(self, call: Callable[[], Any], values: tuple[Any, ...], discover: bool) -> Any:
        own = values[1] if values[0] is _private.call_module else values[0]
        installed: list[nn.Module] = []
        profile = sys.getprofile()
        # A profiler written in C could not be put back.
        discover = discover and (profile is None or isinstance(profile, types.FunctionType))
        try:
            for module, function in self.functions.items():
                self._install(module, function, installed)
            if discover:
                sys.setprofile(self._finder(own, installed))
            return call()
        finally:
            if discover:
                sys.setprofile(profile)
            for module in installed:
                vars(module).pop(_private.COMPILED_CALL, None)
