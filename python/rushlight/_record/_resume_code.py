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
import opcode
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from rushlight._record._bytecode import flow_of

Instruction = tuple[str, int]

_NULL: Instruction = ("PUSH_NULL", 0)
_NULL_COMES_FIRST = sys.version_info < (3, 13)  # on the stack, beside a callable
_LONG_FORM = 14  # the kind of a line table's entry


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
    Step.BIND: [_NULL, ("SWAP", 2)] if _NULL_COMES_FIRST else [_NULL],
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
    def is_generator(self) -> bool:
        return bool(self.code.co_flags & inspect.CO_GENERATOR)


def origin_of(code: types.CodeType) -> Position | None:
    """For code that `resume_code` has made."""
    return code.co_consts[-1] if code.co_consts and type(code.co_consts[-1]) is Position else None


def prologue_length(code: types.CodeType) -> int:
    origin = origin_of(code)
    return len(code.co_code) - len(origin.code.co_code) if origin else 0


def _assemble(instructions: Iterable[Instruction]) -> bytes:
    caches = opcode._inline_cache_entries  # type: ignore[attr-defined]
    code = bytearray()
    for name, argument in instructions:
        number = dis.opmap[name]
        *prefixes, last = argument.to_bytes(4).lstrip(b"\0") or b"\0"
        for prefix in prefixes:
            code += bytes([dis.EXTENDED_ARG, prefix])
        units = caches.get(name, 0) if isinstance(caches, dict) else caches[number]
        code += bytes([number, last]) + bytes(2 * units)
    return bytes(code)


def _digits(number: int) -> list[int]:
    """In base 64, the lowest first."""
    return [number >> shift & 63 for shift in range(0, number.bit_length() or 1, 6)]


def _continued(digits: Sequence[int]) -> bytes:
    return bytes([*(digit | 64 for digit in digits[:-1]), digits[-1]])


def _line_entries(length: int, step: int, place: dis.Positions) -> Iterator[bytes]:
    """For that many bytes of code, `step` lines below the code before, with the place's extent."""
    lines = (place.end_lineno or 0) - (place.lineno or 0)
    columns = [0 if x is None else x + 1 for x in (place.col_offset, place.end_col_offset)]
    for left in range(length // 2, 0, -8):
        yield bytes([128 | _LONG_FORM << 3 | min(left, 8) - 1])
        for number in (abs(step) << 1 | (step < 0), lines, *columns):
            yield _continued(_digits(number))
        step = 0


def _handler_entry(start: int, end: int, handler: Any, shift: int) -> bytes:
    numbers = start // 2, (end - start) // 2, (handler.target + shift) // 2
    entry = b"".join(
        _continued(_digits(number)[::-1])
        for number in (*numbers, handler.depth << 1 | handler.lasti)
    )
    return bytes([entry[0] | 128]) + entry[1:]


def _take(cell: int) -> list[Instruction]:
    return [("LOAD_DEREF", cell), ("DELETE_DEREF", cell)]


def _restoring(position: Position, cells: range) -> list[Instruction]:
    code, cell = position.code, iter(cells)
    found = [("COPY_FREE_VARS", len(code.co_freevars) + len(cells))]
    found += [("RETURN_GENERATOR", 0), ("POP_TOP", 0)] * position.is_generator
    found += [("RESUME", 0)] + [("DELETE_FAST", 0)] * bool(code.co_argcount)
    for slot in position.variables:
        found += [*_take(next(cell)), ("STORE_FAST", slot)]
    for entry, is_filled in enumerate(position.stack):
        found += _take(next(cell)) if is_filled else [_NULL]
        found += [("PUSH_EXC_INFO", 0), ("POP_TOP", 0)] * (entry in position.handling)
    return found


def _calling(cell: int, step: Step) -> list[Instruction]:
    callable_ = [_NULL, *_take(cell)] if _NULL_COMES_FIRST else [*_take(cell), _NULL]
    call = [(name, 0) for name in ("PRECALL", "CALL") if name in dis.opmap]
    return [*callable_, *call, *_AFTER_THE_CALL[step]]


@functools.lru_cache(maxsize=1024)
def resume_code(position: Position) -> types.CodeType:
    code, flow = position.code, flow_of(position.code)
    calls = position.step is not Step.REPEAT
    count = len(position.variables) + sum(position.stack) + calls
    cells = range(len(flow.names), len(flow.names) + count)
    restore = _assemble(_restoring(position, cells))
    call = _assemble(_calling(cells[-1], position.step) if calls else ())
    repeats = position.step in (Step.REPEAT, Step.INTERRUPT, Step.RETRY)
    target = position.offset if repeats else flow.offset_after(position.offset)
    jump = _assemble([("JUMP_FORWARD", target // 2)])
    prologue = restore + call + jump

    shift, place = len(prologue), flow.place_in_source(position.offset)
    below = (place.lineno or 0) - code.co_firstlineno
    lines = (
        *_line_entries(len(restore + call), below, place),
        *_line_entries(len(jump), -below, dis.Positions()),
    )
    ranges = [(each.start + shift, each.end + shift, each) for each in flow.exception_entries]
    if calls and (handler := flow.handler_at(position.offset)):
        ranges.insert(0, (len(restore), len(restore + call), handler))
    return code.replace(
        co_code=prologue + code.co_code,
        co_linetable=b"".join(lines) + code.co_linetable,
        co_exceptiontable=b"".join(_handler_entry(*each, shift) for each in ranges),
        co_consts=(*code.co_consts, position),
        co_freevars=(*code.co_freevars, *(f"<{cell}>" for cell in cells)),
        co_stacksize=code.co_stacksize + 2,
        co_argcount=min(code.co_argcount, 1),  # super() wants one
        co_posonlyargcount=0,
        co_kwonlyargcount=0,
        co_flags=code.co_flags & ~(inspect.CO_VARARGS | inspect.CO_VARKEYWORDS),
    )


def resume_function(
    position: Position, namespace: dict[str, Any], *values: Any
) -> Callable[[], Any]:
    """`values` are those of the variables and the stack, and then what is to be called."""
    spare = [types.CellType() for _ in position.code.co_freevars]
    closure = (*spare, *map(types.CellType, values))
    return types.FunctionType(resume_code(position), namespace, None, (None,), closure)


OPERAND = "<operand>"  # begins the names of the parameters of `code_for`


def code_for(
    code: types.CodeType, instruction: dis.Instruction, operands: int, results: int
) -> types.CodeType:
    """Of a function that does one instruction, at that one's line, which warnings go by."""
    body = [("RESUME", 0), *(("LOAD_FAST", slot) for slot in range(operands))]
    body += [(instruction.opname, instruction.arg or 0), *[("LOAD_CONST", 0)] * (not results)]
    text = _assemble([*body, ("RETURN_VALUE", 0)])
    place = flow_of(code).place_in_source(instruction.offset)
    return (lambda: None).__code__.replace(
        co_code=text,
        co_consts=(None,),
        co_names=code.co_names,
        co_varnames=tuple(f"{OPERAND}{slot}" for slot in range(operands)),
        co_argcount=operands,
        co_nlocals=operands,
        co_stacksize=operands + 2,
        co_filename=code.co_filename,
        co_name=code.co_name,
        co_qualname=code.co_qualname,
        co_firstlineno=place.lineno or code.co_firstlineno,
        co_linetable=b"".join(_line_entries(len(text), 0, place)),
    )
