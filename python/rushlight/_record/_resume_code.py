"""Makes a function that starts in the middle of another's code.

Its code is the original behind a prologue. That fills the variables and the stack from cells of
the closure, may call what the frame was waiting for, and jumps. So CPython itself rebuilds the
frame, with its handlers, line numbers and caller.
"""

from __future__ import annotations

import dis
import enum
import functools
import inspect
import types
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rushlight._record._assembler import (
    NULL,
    NULL_COMES_FIRST,
    Instruction,
    assemble,
    calling,
    handler_entry,
    line_entries,
    making_cells,
)
from rushlight._record._bytecode import flow_of
from rushlight._trace._frames import COLLECTS_ARGUMENTS


class Step(enum.Enum):
    """How a frame goes on. All but the first begin with a call."""

    REPEAT = enum.auto()  # with its instruction
    INTERRUPT = enum.auto()  # likewise
    RETRY = enum.auto()  # likewise, with the call's result as its operand
    # With the next instruction, after the call's result has been
    PUSH = enum.auto()
    DROP = enum.auto()
    UNPACK = enum.auto()  # into two
    BIND = enum.auto()  # as a method that is about to be called


_AFTER_THE_CALL: dict[Step, list[Instruction]] = {
    Step.INTERRUPT: [("POP_TOP", 0)],
    Step.RETRY: [],
    Step.PUSH: [],
    Step.DROP: [("POP_TOP", 0)],
    Step.UNPACK: [("UNPACK_SEQUENCE", 2)],
    Step.BIND: [NULL, ("SWAP", 2)] if NULL_COMES_FIRST else [NULL],
}


@dataclass(frozen=True)
class Position:
    """All of a frame but its values."""

    code: types.CodeType
    offset: int
    step: Step
    variables: tuple[int, ...]  # the slots that have values
    stack: tuple[bool, ...]  # by entry: whether it is not empty
    handling: tuple[int, ...]  # the entries whose values are exceptions that it is handling

    @property
    def line(self) -> int:
        return flow_of(self.code).place_in_source(self.offset).lineno or self.code.co_firstlineno

    @property
    def is_generator(self) -> bool:
        return bool(self.code.co_flags & inspect.CO_GENERATOR)


def origin_of(code: types.CodeType) -> Position | None:
    """For code that `resume_code` has made."""
    return code.co_consts[-1] if code.co_consts and type(code.co_consts[-1]) is Position else None


def original_of(code: types.CodeType) -> types.CodeType:
    return origin.code if (origin := origin_of(code)) else code


def prologue_length(code: types.CodeType) -> int:
    origin = origin_of(code)
    return len(code.co_code) - len(origin.code.co_code) if origin else 0


def _take(cell: int) -> list[Instruction]:
    return [("LOAD_DEREF", cell), ("DELETE_DEREF", cell)]


def _restoring(position: Position, cells: range) -> list[Instruction]:
    code, cell = position.code, iter(cells)
    found = [("COPY_FREE_VARS", len(code.co_freevars) + len(cells)), *making_cells(code)]
    found += [("RETURN_GENERATOR", 0), ("POP_TOP", 0)] * position.is_generator
    found += [("RESUME", 0)] + [("DELETE_FAST", 0)] * bool(code.co_argcount)
    for slot in position.variables:
        found += [*_take(next(cell)), ("STORE_FAST", slot)]
    for entry, is_filled in enumerate(position.stack):
        found += _take(next(cell)) if is_filled else [NULL]
        found += [("PUSH_EXC_INFO", 0), ("POP_TOP", 0)] * (entry in position.handling)
    return found


@functools.lru_cache(maxsize=1024)
def resume_code(position: Position) -> types.CodeType:
    code, flow = position.code, flow_of(position.code)
    calls = position.step is not Step.REPEAT
    count = len(position.variables) + sum(position.stack) + calls
    cells = range(len(flow.names), len(flow.names) + count)
    restore = assemble(_restoring(position, cells))
    call = assemble(calling(_take(cells[-1])) + _AFTER_THE_CALL[position.step] if calls else ())
    repeats = position.step in (Step.REPEAT, Step.INTERRUPT, Step.RETRY)
    target = position.offset if repeats else flow.offset_after(position.offset)
    jump = assemble([("JUMP_FORWARD", target // 2)])
    prologue = restore + call + jump

    shift, place = len(prologue), flow.place_in_source(position.offset)
    below = (place.lineno or 0) - code.co_firstlineno
    lines = (
        *line_entries(len(restore + call), below, place),
        *line_entries(len(jump), -below, dis.Positions()),
    )
    ranges = [(each.start + shift, each.end + shift, each) for each in flow.exception_entries]
    if calls and (handler := flow.handler_at(position.offset)):
        ranges.insert(0, (len(restore), len(restore + call), handler))
    return code.replace(
        co_code=prologue + code.co_code,
        co_linetable=b"".join(lines) + code.co_linetable,
        co_exceptiontable=b"".join(handler_entry(*each, shift) for each in ranges),
        co_consts=(*code.co_consts, position),
        co_freevars=(*code.co_freevars, *(f"<{cell}>" for cell in cells)),
        co_stacksize=code.co_stacksize + 2,
        co_argcount=min(code.co_argcount, 1),  # super() wants one
        co_posonlyargcount=0,
        co_kwonlyargcount=0,
        co_flags=code.co_flags & ~COLLECTS_ARGUMENTS,
    )


def resume_function(
    position: Position, namespace: dict[str, Any], *values: Any
) -> Callable[[], Any]:
    """`values` are those of the variables and the stack, and then what is to be called."""
    spare = [types.CellType() for _ in position.code.co_freevars]
    closure = (*spare, *map(types.CellType, values))
    return types.FunctionType(resume_code(position), namespace, None, (None,), closure)
