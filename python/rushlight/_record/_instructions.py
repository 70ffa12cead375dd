"""Functions that do what an instruction does, for when Python has to run just that one."""

from __future__ import annotations

import operator
import types
from typing import Any

from rushlight._calls._objects import special_method
from rushlight._record._bytecode import flow_of
from rushlight._record._resume_code import Step
from rushlight._record._snapshots import Exhausted

_BINARY = dict(
    zip(
        "+ & // << @ * % | ** >> - / ^".split(),
        "add and floordiv lshift matmul mul mod or pow rshift sub truediv xor".split(),
        strict=True,
    )
)


def _enter(manager: Any) -> tuple[Any, Any]:
    methods = [special_method(type(manager), name) for name in ("__enter__", "__exit__")]
    if None in methods:
        with manager:  # which raises
            pass
    enter, leave = (method.__get__(manager, type(manager)) for method in methods)
    return enter(), leave


def _store_item(value: Any, container: Any, key: Any) -> None:
    container[key] = value


def _load_slice(container: Any, start: Any, stop: Any) -> Any:
    return container[start:stop]


def _store_slice(value: Any, container: Any, start: Any, stop: Any) -> None:
    container[start:stop] = value


def _store_attribute(value: Any, owner: Any, name: str) -> None:
    setattr(owner, name, value)


def as_call(frame: types.FrameType) -> tuple[Any, int, tuple[Any, ...], Step] | None:
    """A function that does the frame's instruction, how many operands it takes off the stack, its
    further arguments, and what becomes of its result."""
    instruction = flow_of(frame.f_code).decode(frame.f_lasti)
    name, symbol = instruction.opname, instruction.argrepr
    if name == "BINARY_SUBSCR" or (name, symbol) == ("BINARY_OP", "[]"):
        return operator.getitem, 2, (), Step.PUSH
    if name == "BINARY_OP":
        method = "i" * symbol.endswith("=") + _BINARY[symbol.removesuffix("=")]
        return getattr(operator, f"__{method}__"), 2, (), Step.PUSH
    if name in ("LOAD_ATTR", "LOAD_METHOD"):
        binds = name == "LOAD_METHOD" or "NULL|self" in symbol
        return getattr, 1, (instruction.argval,), Step.BIND if binds else Step.PUSH
    return {
        "STORE_SUBSCR": (_store_item, 3, (), Step.DROP),
        "BINARY_SLICE": (_load_slice, 3, (), Step.PUSH),
        "STORE_SLICE": (_store_slice, 4, (), Step.DROP),
        "STORE_ATTR": (_store_attribute, 2, (instruction.argval,), Step.DROP),
        "BEFORE_WITH": (_enter, 1, (), Step.UNPACK),
        "GET_ITER": (iter, 1, (), Step.PUSH),
        "FOR_ITER": (next, 0, (Exhausted,), Step.PUSH),
    }.get(name)
