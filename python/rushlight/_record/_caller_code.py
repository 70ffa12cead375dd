"""Makes the functions whose frames stand for the user's own during a call into Python.

Each has the names, the line and the variables of one frame: see src/binding/run/callers.h.
"""

from __future__ import annotations

import types
from collections.abc import Sequence
from typing import Any

from rushlight import _core
from rushlight._record._assembler import (
    Instruction,
    assemble,
    calling,
    handler_entry,
    line_entries,
    making_cells,
)
from rushlight._record._bytecode import flow_of
from rushlight._trace._frames import COLLECTS_ARGUMENTS, SUSPENDS

NONE, _OPERANDS, _FILL, _READ_BACK, TUPLE, _CALL_INWARD = (("LOAD_CONST", k) for k in range(6))


def _start_of(code: types.CodeType, shift: int = 0) -> list[Instruction]:
    start = [("COPY_FREE_VARS", len(code.co_freevars)), *making_cells(code, shift), ("RESUME", 0)]
    return start[not code.co_freevars :]


def _function_like(
    code: types.CodeType,
    offset: int,
    namespace: dict[str, Any],
    text: bytes,
    handlers: bytes = b"",
    **changes: Any,
) -> types.FunctionType:
    shift = len(changes.get("co_varnames", code.co_varnames)) - code.co_nlocals
    place = flow_of(code).place_in_source(offset)
    lines = line_entries(len(text), (place.lineno or 0) - code.co_firstlineno, place)
    made = code.replace(
        co_code=text,
        co_consts=(None, shift, _core.fill_frame, _core.read_frame_back, tuple, _core.call_inward),
        co_linetable=b"".join(lines),
        co_exceptiontable=handlers,
        **changes,
    )
    closure = tuple(types.CellType() for _ in code.co_freevars)
    return types.FunctionType(made, namespace, closure=closure)


def caller_at(code: types.CodeType, offset: int, namespace: dict[str, Any]) -> types.FunctionType:
    """It takes no arguments, but has the code's parameters for `inspect.getargvalues`."""
    named = code.co_argcount + code.co_kwonlyargcount
    parameters = range(named + (code.co_flags & COLLECTS_ARGUMENTS).bit_count())
    body = [*(("DELETE_FAST", slot) for slot in parameters), *calling([_CALL_INWARD])]
    text = assemble([*_start_of(code), *body, ("RETURN_VALUE", 0)])
    flags = code.co_flags & ~SUSPENDS
    function = _function_like(code, offset, namespace, text, co_flags=flags, co_stacksize=2)
    function.__defaults__ = (None,) * code.co_argcount
    function.__kwdefaults__ = dict.fromkeys(code.co_varnames[code.co_argcount : named])
    return function


def doing(
    frame: types.FrameType, operands: int, work: Sequence[Instruction], more_stack: int = 0
) -> types.FunctionType:
    """It takes the operands of the frame's present instruction, and is the innermost caller. The
    `work` finds them on the stack, and leaves one result."""
    code = frame.f_code
    taking = [(name, slot) for slot in range(operands) for name in ("LOAD_FAST", "DELETE_FAST")]
    start = assemble([*_start_of(code, operands), *calling([_FILL], _OPERANDS), *taking])
    body = start + assemble(work)
    read_back = [("SWAP", 2), *calling([_READ_BACK], ("COPY", 3)), *[("POP_TOP", 0)] * 2]
    returning = body + assemble([*read_back, ("RETURN_VALUE", 0)])
    handler = types.SimpleNamespace(target=len(returning), depth=1, lasti=False)
    return _function_like(
        code,
        frame.f_lasti,
        frame.f_globals,
        returning + assemble([*read_back, ("RERAISE", 0)]),
        handler_entry(len(start), len(body), handler, 0),
        co_stacksize=operands + more_stack + 5,
        co_varnames=(*(f"<operand {slot}>" for slot in range(operands)), *code.co_varnames),
        co_nlocals=operands + code.co_nlocals,
        co_argcount=operands,
        co_posonlyargcount=0,
        co_kwonlyargcount=0,
        co_flags=code.co_flags & ~(SUSPENDS | COLLECTS_ARGUMENTS),
    )


def is_caller(code: types.CodeType) -> bool:
    return bool(code.co_consts) and code.co_consts[-1] is _core.call_inward
