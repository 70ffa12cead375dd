"""Makes the functions whose frames stand for the user's own during a call into Python.

Each has the names, the line and the variables of one frame: see src/binding/run/callers.h.
"""

from __future__ import annotations

import types
from collections.abc import Sequence
from typing import Any

from rushlight import _core
from rushlight._record._assembler import Instruction, assemble, calling, line_entries, making_cells
from rushlight._record._bytecode import flow_of
from rushlight._trace._frames import COLLECTS_ARGUMENTS, SUSPENDS

_AFTER_RESULTS: tuple[Sequence[Instruction], ...] = (
    [("LOAD_CONST", 0)],
    [],
    [("SWAP", 2), ("BUILD_TUPLE", 2)],
)


def _function_like(
    code: types.CodeType,
    offset: int,
    namespace: dict[str, Any],
    body: list[Instruction],
    **changes: Any,
) -> types.FunctionType:
    shift = len(changes.get("co_varnames", code.co_varnames)) - code.co_nlocals
    start = [("COPY_FREE_VARS", len(code.co_freevars)), *making_cells(code, shift), ("RESUME", 0)]
    text = assemble([*start[not code.co_freevars :], *body, ("RETURN_VALUE", 0)])
    place = flow_of(code).place_in_source(offset)
    lines = line_entries(len(text), (place.lineno or 0) - code.co_firstlineno, place)
    made = code.replace(
        co_code=text,
        co_consts=(None, shift, _core.fill_frame, _core.call_inward),
        co_linetable=b"".join(lines),
        co_exceptiontable=b"",
        co_stacksize=shift + 3,
        **changes,
    )
    closure = tuple(types.CellType() for _ in code.co_freevars)
    return types.FunctionType(made, namespace, closure=closure)


def caller_at(code: types.CodeType, offset: int, namespace: dict[str, Any]) -> types.FunctionType:
    """It takes no arguments, but has the code's parameters for `inspect.getargvalues`."""
    named = code.co_argcount + code.co_kwonlyargcount
    parameters = range(named + (code.co_flags & COLLECTS_ARGUMENTS).bit_count())
    body = [*(("DELETE_FAST", slot) for slot in parameters), *calling([("LOAD_CONST", 3)])]
    function = _function_like(code, offset, namespace, body, co_flags=code.co_flags & ~SUSPENDS)
    function.__defaults__ = (None,) * code.co_argcount
    function.__kwdefaults__ = dict.fromkeys(code.co_varnames[code.co_argcount : named])
    return function


def doing_instruction(frame: types.FrameType, operands: int, results: int) -> types.FunctionType:
    """It takes the operands of the frame's present instruction, and is the innermost caller."""
    code, instruction = frame.f_code, flow_of(frame.f_code).decode(frame.f_lasti)
    body = [(name, slot) for slot in range(operands) for name in ("LOAD_FAST", "DELETE_FAST")]
    body += [*calling([("LOAD_CONST", 2)], ("LOAD_CONST", 1)), ("POP_TOP", 0)]
    body += [(instruction.opname, instruction.arg or 0), *_AFTER_RESULTS[results]]
    return _function_like(
        code,
        frame.f_lasti,
        frame.f_globals,
        body,
        co_varnames=(*(f"<operand {slot}>" for slot in range(operands)), *code.co_varnames),
        co_nlocals=operands + code.co_nlocals,
        co_argcount=operands,
        co_posonlyargcount=0,
        co_kwonlyargcount=0,
        co_flags=code.co_flags & ~(SUSPENDS | COLLECTS_ARGUMENTS),
    )


def is_caller(code: types.CodeType) -> bool:
    return bool(code.co_consts) and code.co_consts[-1] is _core.call_inward
