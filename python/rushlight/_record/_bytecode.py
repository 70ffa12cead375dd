"""What joins and snapshots ask of a code object: what is alive where, and what ends a loop."""

from __future__ import annotations

import bisect
import dis
import functools
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

from rushlight._core import Role, Test
from rushlight._trace._frames import variable_names

_RAISES = ("RAISE_VARARGS", "RERAISE")
_ENDS = (*_RAISES, "RETURN_VALUE", "RETURN_CONST")
_GOES = ("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT")
_JUMPS = frozenset(dis.hasjrel)
_BEFORE_A_JUMP = ("TO_BOOL", "UNARY_NOT", "COPY", "COMPARE_OP", "EXTENDED_ARG")
_SUSPENDS = ("YIELD_VALUE", "RETURN_GENERATOR")


def _accesses(instruction: dis.Instruction) -> Iterator[tuple[str, bool]]:
    """The locals that it uses, in order, and whether it stores to each."""
    if "_FAST" in instruction.opname:
        names = instruction.argval
        verbs = [word for word in instruction.opname.split("_") if word in ("LOAD", "STORE")]
        for place, name in enumerate(names if isinstance(names, tuple) else (names,)):
            yield name, verbs[place : place + 1] == ["STORE"]


class Handler(NamedTuple):
    """An entry of the stack that a running handler of an exception has put there."""

    entry: int
    has_offset: bool  # of the instruction that raised; or else the exception handled before


class _Stack(NamedTuple):
    depth: int
    handlers: tuple[Handler, ...]


class Flow:
    """The control flow of one code object. Instructions are named by their place in it."""

    def __init__(self, code: types.CodeType) -> None:
        bytecode = dis.Bytecode(code)
        self.instructions = list(bytecode)
        self.offsets = [instruction.offset for instruction in self.instructions]
        self.exception_entries: list[Any] = bytecode.exception_entries  # type: ignore[attr-defined]
        self.handlers = {
            place: entry
            for entry in self.exception_entries
            for place in range(self._place(entry.start), self._place(entry.end - 1) + 1)
        }
        self.names = variable_names(code)
        shared = {*code.co_cellvars, *code.co_freevars}
        if "__class__" in code.co_freevars:  # super() looks at the first argument
            shared.update(code.co_varnames[:1])
        self.stacks = self._measure_stack()
        self.depths = {place: stack.depth for place, stack in self.stacks.items()}
        self.shared = shared
        self.deleted_slots = {x.arg or 0 for x in self.instructions if x.opname == "DELETE_FAST"}
        self._cycles = [(x.argval, x.offset) for x in self.instructions if "BACKWARD" in x.opname]
        self._tests: dict[int, Test] = {}
        seen = set(self.names) if "locals" in code.co_names else shared
        alive = self._find_live_locals()
        distinct = {names: names | seen for names in alive}
        self.alive = [distinct[names] for names in alive]

    def _place(self, offset: int) -> int:
        return bisect.bisect_right(self.offsets, offset) - 1

    def _at(self, offset: int) -> int:
        place = self._place(offset)
        while self.instructions[place].opname == "EXTENDED_ARG":
            place += 1
        return place

    def decode(self, offset: int) -> dis.Instruction:
        return self.instructions[self._at(offset)]

    def instruction_at(self, offset: int) -> tuple[int, str]:
        """Where it begins, its prefixes included, and its name."""
        place = self._at(offset)
        while self.instructions[place - 1].opname == "EXTENDED_ARG":
            place -= 1
        return self.offsets[place], self.decode(offset).opname

    def offset_after(self, offset: int) -> int:
        return self.offsets[self._at(offset) + 1]

    def first_offset(self) -> int:
        """After the instructions that set up the frame."""
        return self.offset_after(next(x.offset for x in self.instructions if x.opname == "RESUME"))

    def place_in_source(self, offset: int) -> dis.Positions:
        """Of the instruction, or of the last one before it that has a line."""
        places = (each.positions for each in self.instructions[self._at(offset) :: -1])
        return next(place for place in places if place and place.lineno)

    def handler_at(self, offset: int) -> Any:
        return self.handlers.get(self._at(offset))

    def running_handlers(self, offset: int) -> tuple[Handler, ...]:
        stack = self.stacks.get(self._at(offset))
        return stack.handlers if stack else ()

    def alive_slots(self, offset: int) -> set[int]:
        alive = self.alive[self._at(offset)]
        return {slot for slot, name in enumerate(self.names) if name in alive}

    def dead_variables(self, offset: int) -> list[tuple[int, str]]:
        alive = self.alive[self._at(offset)]
        return [each for each in enumerate(self.names) if each[1] not in alive]

    def is_in_loop(self, offset: int) -> bool:
        return any(start <= offset <= end for start, end in self._cycles)

    def is_shared(self, slot: int) -> bool:
        return self.names[slot] in self.shared

    def _successors(self, place: int) -> Iterator[tuple[int, bool]]:
        """Where it may go without raising, and whether it jumps to get there."""
        instruction = self.instructions[place]
        if instruction.opcode in _JUMPS:
            yield self._place(instruction.argval), True
        if instruction.opname not in (*_ENDS, *_GOES) and place + 1 < len(self.instructions):
            yield place + 1, False

    def _measure_stack(self) -> dict[int, _Stack]:
        """Before each instruction."""
        stacks: dict[int, _Stack] = {}
        pending = [(0, _Stack(0, ()))]
        while pending:
            place, (depth, handlers) = pending.pop()
            if place in stacks:
                continue
            stacks[place] = _Stack(depth, handlers)
            instruction, entry = self.instructions[place], self.handlers.get(place)
            if entry:
                kept = [handler for handler in handlers if handler.entry < entry.depth]
                kept += [Handler(entry.depth, has_offset=True)] * entry.lasti
                stack = _Stack(entry.depth + entry.lasti + 1, tuple(kept))
                pending.insert(0, (self._place(entry.target), stack))
            if instruction.opname == "PUSH_EXC_INFO":
                handlers = *handlers, Handler(depth - 1, has_offset=False)
            if instruction.opname == "POP_EXCEPT":
                last = next((x for x in reversed(handlers) if not x.has_offset), None)
                handlers = tuple(handler for handler in handlers if handler != last)
            for successor, jumps in self._successors(place):
                effect = dis.stack_effect(instruction.opcode, instruction.arg, jump=jumps)
                # A generator starts with the value that was sent to it.
                effect = 1 if instruction.opname == "RETURN_GENERATOR" else effect
                kept = [handler for handler in handlers if handler.entry < depth + effect]
                pending.append((successor, _Stack(depth + effect, tuple(kept))))
        return stacks

    def _find_live_locals(self) -> list[frozenset[str]]:
        alive: list[frozenset[str]] = [frozenset()] * len(self.instructions)
        changed = True
        while changed:
            changed = False
            for place in reversed(range(len(alive))):
                names = {name for after, _ in self._successors(place) for name in alive[after]}
                for name, stores in reversed(list(_accesses(self.instructions[place]))):
                    (names.discard if stores else names.add)(name)
                if entry := self.handlers.get(place):
                    names |= alive[self._place(entry.target)]
                changed |= names != alive[place]
                alive[place] = frozenset(names)
        return alive

    def _depth(self, place: int, role: Role) -> int | None:
        name = self.instructions[place].opname
        if role == Role.RUNNING or name == "FOR_ITER":
            return self.depths.get(place)
        # The entry that the callee returns, or that the generator is sent, is not there yet.
        after = self.depths.get(place + (role == Role.CALLING or name in _SUSPENDS))
        return None if after is None else after - 1

    def state(self, offset: int, role: Role) -> tuple[int, range, list[tuple[int, str]]] | None:
        """The instruction, the slots of its stack, and the locals that it may still read."""
        place = self._at(offset)
        depth = self._depth(place, role)
        if depth is None:
            return None
        kept = [x for x in enumerate(self.names) if x[1] in self.alive[place]]
        return place, range(len(self.names), len(self.names) + depth), kept

    def _only_raises(self, place: int) -> bool:
        while len(after := list(self._successors(place))) == 1 and after[0][0] > place:
            place = after[0][0]
        return self.instructions[place].opname in _RAISES

    def test(self, offset: int) -> Test:
        if offset not in self._tests:
            self._tests[offset] = self._kind_of_test(offset)
        return self._tests[offset]

    def _kind_of_test(self, offset: int) -> Test:
        place = self._at(offset)
        while self.instructions[place].opname in _BEFORE_A_JUMP:
            place += 1
        sides = [successor for successor, _ in self._successors(place)]
        if len(sides) < 2:
            return Test.BRANCH
        if any(map(self._only_raises, sides)):
            return Test.ERROR
        for end, jump in enumerate(self.instructions):
            if "BACKWARD" not in jump.opname or end not in self.stacks or self.stacks[end].handlers:
                continue
            start = self._at(jump.argval)
            if self.instructions[start].opname == "FOR_ITER" or place > end:
                continue
            if {start <= self._at(self.offsets[side]) <= end for side in sides} == {True, False}:
                return Test.LOOP
        return Test.BRANCH

    def loops_around(self, offset: int) -> list[int]:
        """Where the heads of the `for` loops begin that the instruction is part of."""
        heads = [each for each in self.instructions if each.opname == "FOR_ITER"]
        starts = [(self.instruction_at(head.offset)[0], head.argval) for head in heads]
        return [start for start, end in starts if start <= offset < end]

    def targets_of_loop(self, offset: int) -> list[int]:
        """The slots of the variables that the `for` with this head assigns its item to."""
        slots = []
        for instruction in self.instructions[self._at(offset) + 1 :]:
            if not instruction.opname.startswith(("UNPACK", "STORE_FAST")):
                break
            slots += [self.names.index(name) for name, stores in _accesses(instruction) if stores]
        return slots

    def feeds_loop(self, offset: int) -> bool:
        """Whether the call's result is only iterated over."""
        return self.instructions[self._at(offset) + 1].opname == "GET_ITER"


@functools.lru_cache(maxsize=1024)
def flow_of(code: types.CodeType) -> Flow:
    return Flow(code)
