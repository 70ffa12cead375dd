"""Writes CPython's bytecode, with its tables of lines and of handlers."""

from __future__ import annotations

import dis
import opcode
import sys
import types
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rushlight._trace._frames import variable_names

Instruction = tuple[str, int]

NULL: Instruction = ("PUSH_NULL", 0)
NULL_COMES_FIRST = sys.version_info < (3, 13)  # on the stack, beside a callable
_LONG_FORM = 14  # the kind of a line table's entry


def assemble(instructions: Iterable[Instruction]) -> bytes:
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


def line_entries(length: int, step: int, place: dis.Positions) -> Iterator[bytes]:
    """For that many bytes of code, `step` lines below the code before, with the place's extent."""
    lines = (place.end_lineno or 0) - (place.lineno or 0)
    columns = [0 if x is None else x + 1 for x in (place.col_offset, place.end_col_offset)]
    for left in range(length // 2, 0, -8):
        yield bytes([128 | _LONG_FORM << 3 | min(left, 8) - 1])
        for number in (abs(step) << 1 | (step < 0), lines, *columns):
            yield _continued(_digits(number))
        step = 0


def handler_entry(start: int, end: int, handler: Any, shift: int) -> bytes:
    numbers = start // 2, (end - start) // 2, (handler.target + shift) // 2
    entry = b"".join(
        _continued(_digits(number)[::-1])
        for number in (*numbers, handler.depth << 1 | handler.lasti)
    )
    return bytes([entry[0] | 128]) + entry[1:]


def calling(load: Sequence[Instruction], *arguments: Instruction) -> list[Instruction]:
    """Calls what the first instructions load. Each of the others loads one argument."""
    call = [(name, len(arguments)) for name in ("PRECALL", "CALL") if name in dis.opmap]
    return [*([NULL, *load] if NULL_COMES_FIRST else [*load, NULL]), *arguments, *call]


def making_cells(code: types.CodeType, shift: int = 0) -> list[Instruction]:
    """Without these, `f_locals` would show a variable's cell in place of its value."""
    names = variable_names(code)
    return [("MAKE_CELL", shift + names.index(name)) for name in code.co_cellvars]
