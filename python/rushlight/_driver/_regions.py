"""Code that runs as Python still runs the modules and functions that it calls as programs."""

from __future__ import annotations

import collections
import inspect
import itertools
import operator
import sys
import types
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import nn

from rushlight import _core
from rushlight._record._caller_code import is_caller
from rushlight._record._resume_code import origin_of
from rushlight._torch import _private
from rushlight._trace import _session
from rushlight._trace._frames import COLLECTS_ARGUMENTS, SUSPENDS
from rushlight._weak import WeakTable


class Region(NamedTuple):
    name: str
    source: Any  # a function or its code
    capture: Any


MOST_FUNCTIONS = 8
MOST_NODES = 4000  # in the programs of one, whose first recording no budget can stop
MOST_PROFILED_EVENTS = 300_000  # of a call that may go on for hours
_FEWEST_OPERATORS = 3  # in each call of a function that is worth a program
# Modules are regions of another kind, and a backward pass has its own programs.
_NOT_SEARCHED = (
    _private.enter_module.__code__,
    torch.autograd.backward.__code__,
    torch.Tensor.backward.__code__,
)

Stack = list[types.CodeType]


def _can_be_region(code: types.CodeType) -> bool:
    """A region is known by its code, which a decorator shares among all that it has wrapped."""
    is_fragment = origin_of(code) or is_caller(code) or code.co_name.endswith("comp>")
    is_wrapper = code.co_flags & COLLECTS_ARGUMENTS == COLLECTS_ARGUMENTS and code.co_freevars
    is_function = code.co_flags & (inspect.CO_OPTIMIZED | SUSPENDS) == inspect.CO_OPTIMIZED
    return is_function and not (is_fragment or is_wrapper)


def _outermost(
    stacks: list[Stack],
    calls: dict[types.CodeType, int],
    passes_over: Callable[[types.CodeType, int], bool],
) -> Iterator[tuple[int, types.CodeType]]:
    """The functions with tensor work, each after the count of its operators."""
    by_code: dict[types.CodeType, list[Stack]] = collections.defaultdict(list)
    for stack in filter(None, stacks):
        by_code[stack[-1]].append(stack[:-1])
    for code, inner in by_code.items():
        if code in _NOT_SEARCHED:
            continue
        if not _can_be_region(code) or passes_over(code, len(inner)):
            yield from _outermost(inner, calls, passes_over)
        elif len(inner) >= _FEWEST_OPERATORS * calls.get(code, 1):
            yield len(inner), code


class Regions:
    def __init__(self, compile: Callable[[Any], _core.Function]) -> None:
        self.compile = compile
        self.modules: WeakTable[nn.Module, _core.Function] = WeakTable()
        self.functions: dict[types.CodeType, _core.Function] = {}
        # See src/binding/capture.h.
        self.installs: list[tuple[Any, str, _core.Function]] = []
        self.diversions: list[tuple[types.CodeType | None, _core.Function | None]] = []

    def __iter__(self) -> Iterator[Region]:
        for module, function in self.modules.items():
            yield Region(type(module).__name__, type(module).forward, function._capture)
        for code, function in self.functions.items():
            yield Region(code.co_qualname, code, function._capture)

    def __len__(self) -> int:
        return len(self.installs) + len(self.functions)

    def _add(self, module: nn.Module) -> None:
        function = self.modules[module] = self.compile(_private.call_module)
        self.installs.append((weakref.ref(module), _private.COMPILED_CALL, function))
        if vars(module).get(_private.COMPILED_CALL) is None:
            vars(module)[_private.COMPILED_CALL] = types.MethodType(function, module)

    def add_functions(
        self, stacks: list[Stack], calls: dict[types.CodeType, int], skips: int, only_parts: bool
    ) -> None:
        """From a watched call, below its `skips` outermost frames. With `only_parts`, one that is
        most of the call is passed over, since it would fare no better."""

        own = {code for stack in stacks for code in stack[len(stack) - skips :]}

        def passes_over(code: types.CodeType, operators: int) -> bool:
            if code in own:
                return True
            return only_parts and calls.get(code, 1) == 1 and operators > len(stacks) * 2 / 3

        found = _outermost([stack[: len(stack) - skips] for stack in stacks], calls, passes_over)
        for _, code in sorted(found, key=lambda pair: -pair[0]):
            if code not in self.functions and len(self.functions) < MOST_FUNCTIONS:
                function = self.functions[code] = self.compile(operator.call)
                function._capture.tensor_code.add(code)
                function._capture.most_nodes = MOST_NODES
                self.diversions.append((code, function))

    def _finder(self, own: Any, outer: Any) -> Callable[..., None]:
        """A profile function that finds the modules which are not called from another one."""
        inside: list[types.FrameType] = []

        events = itertools.count()

        def watch(frame: types.FrameType, event: str, _: object) -> None:
            if not _session.thread.session and next(events) > MOST_PROFILED_EVENTS:
                sys.setprofile(outer)
            if frame.f_code is not _private.call_module.__code__ or _session.thread.session:
                return
            if event == "return" and inside and inside[-1] is frame:
                inside.pop()
            elif event == "call" and (module := frame.f_locals["self"]) is not own:
                if not inside and not self.modules.get(module):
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
            self.diversions.append((None, None))  # so that a function which is found is one at once
            sys.setprofile(self._finder(values[values[0] is _private.call_module], profile))
            yield
        finally:
            sys.setprofile(profile)
            self.diversions[:] = [pair for pair in self.diversions if pair[0]]
