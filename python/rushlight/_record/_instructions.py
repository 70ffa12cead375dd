"""Functions that do what an instruction does, for when Python has to run just that one."""

from __future__ import annotations

import dis
import types
from typing import Any, NamedTuple

from rushlight._calls._objects import special_method
from rushlight._record._assembler import Instruction, calling
from rushlight._record._bytecode import flow_of
from rushlight._record._caller_code import NONE, TUPLE, doing
from rushlight._record._resume_code import Step
from rushlight._record._snapshots import Exhausted

# By name: how many results it leaves in place of its operands.
_RESULTS = {
    **dict.fromkeys("STORE_SUBSCR STORE_SLICE STORE_ATTR DELETE_SUBSCR DELETE_ATTR".split(), 0),
    **dict.fromkeys(
        "BINARY_OP BINARY_SUBSCR BINARY_SLICE COMPARE_OP CONTAINS_OP IS_OP GET_ITER TO_BOOL "
        "UNARY_NOT UNARY_NEGATIVE UNARY_INVERT UNARY_POSITIVE CALL_INTRINSIC_1 LIST_TO_TUPLE "
        "FORMAT_VALUE FORMAT_SIMPLE FORMAT_WITH_SPEC CONVERT_VALUE BUILD_STRING BUILD_SET "
        "BUILD_MAP".split(),
        1,
    ),
    "BEFORE_WITH": 2,
}
_STEPS = Step.DROP, Step.PUSH, Step.UNPACK  # by those
_AS_ONE: tuple[list[Instruction], ...] = [NONE], [], [("SWAP", 2), ("BUILD_TUPLE", 2)]


class AsCall(NamedTuple):
    name: str | None  # for reports
    function: Any
    pops: int  # operands that it takes off the stack
    more: tuple[Any, ...]  # its further arguments
    step: Step


def _special(owner: Any, name: str) -> Any:
    if special_method(type(owner), name) is None:
        with owner:  # which raises
            pass
    return special_method(type(owner), name).__get__(owner, type(owner))


def _unpacking(name: str, count: int) -> list[Instruction]:
    """Leaves the items as a tuple."""
    if name == "UNPACK_SEQUENCE":  # which reverses them, so it is done twice
        return [(name, count), ("BUILD_TUPLE", count)] * 2
    listing = [("BUILD_LIST", 0), ("SWAP", 2), (name, 1)] if name == "LIST_EXTEND" else [(name, 0)]
    return [*listing, *calling([TUPLE], ("COPY", 3)), ("SWAP", 2), ("POP_TOP", 0)]


def as_call(frame: types.FrameType) -> AsCall | None:
    instruction = flow_of(frame.f_code).decode(frame.f_lasti)
    name, argument = instruction.opname, instruction.argval
    if name in _RESULTS:
        pops = _RESULTS[name] - dis.stack_effect(instruction.opcode, instruction.arg)
        label = instruction.argrepr if name in ("BINARY_OP", "COMPARE_OP") else name.lower()
        function = doing(frame, pops, [(name, instruction.arg or 0), *_AS_ONE[_RESULTS[name]]])
        return AsCall(label.removeprefix("before_"), function, pops, (), _STEPS[_RESULTS[name]])
    if name in ("LOAD_ATTR", "LOAD_METHOD"):
        binds = name == "LOAD_METHOD" or "NULL|self" in instruction.argrepr
        return AsCall(f".{argument}", getattr, 1, (argument,), Step.BIND if binds else Step.PUSH)
    if name.startswith("POP_JUMP") and name.endswith(("TRUE", "FALSE")):
        return AsCall("bool", bool, 1, (), Step.RETRY)
    if name in ("UNPACK_SEQUENCE", "UNPACK_EX", "LIST_EXTEND"):
        count = argument if name == "UNPACK_SEQUENCE" else 0
        function = doing(frame, 1, _unpacking(name, count), count)
        return AsCall("unpacking", function, 1, (), Step.RETRY)
    if name == "LOAD_SPECIAL":
        return AsCall("with", _special, 1, (instruction.argrepr,), Step.BIND)
    return AsCall(None, next, 0, (Exhausted,), Step.PUSH) if name == "FOR_ITER" else None
