"""Chooses the `for` loops that are rolled.

A long one is rolled at once. Unrolling any other, and the first turn of a long one, is a guess.
It is blamed when the loop's work or its joins turn out to be many.
"""

from __future__ import annotations

import math
import operator
import types
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

import torch

from rushlight import _core
from rushlight._record import _counters
from rushlight._record._bytecode import flow_of
from rushlight._record._tape_readers import ItemIterator
from rushlight._trace import _followed
from rushlight._trace._session import Session
from rushlight._trace._symbols import MOST_SEPARATE_TURNS, example, is_symbol

LONGEST_UNROLLED = 32
_FEWEST_ROLLED_TURNS = 3  # since the first often differs from the others
_MOST_UNROLLED_OPERATORS, _MOST_NESTED_OPERATORS = 1000, 4000  # with the loops around it
_MOST_UNROLLED_JOINS = 8
_SEQUENCE_ITERATORS = *(type(iter(x)) for x in ([0], (0,), reversed([0]))), reversed
KINDS = *_counters.KINDS, ItemIterator, *_SEQUENCE_ITERATORS


def _form_of(item: Any) -> Any:
    """Equal for items of data that one program could serve."""
    if type(item) in (tuple, list):
        return tuple(map(_form_of, item))
    if type(item) is dict:
        return tuple((key, _form_of(value)) for key, value in item.items())
    if type(item) is torch.Tensor:
        return item.dtype, item.ndim, item.shape[1:]
    kind = type(example(item))
    return kind if kind in (int, float, bool) else object()


def _items_left(iterator: Any) -> int | None:
    is_sequence = type(iterator) in _SEQUENCE_ITERATORS
    if is_sequence and type(iterator.__reduce__()[1][0]) in (list, tuple):
        return operator.length_hint(iterator)
    return _counters.turns_left(iterator)


def _holds_like_data(iterator: Any) -> bool:
    if type(iterator) not in _SEQUENCE_ITERATORS:
        return True
    return len({*map(_form_of, iterator.__reduce__()[1][0][:MOST_SEPARATE_TURNS])}) == 1


def _numbers_a_generator(iterator: Any) -> bool:
    return [*map(type, _counters.parts_of(iterator))] == [enumerate, types.GeneratorType]


@dataclass
class _Loop:
    site: int
    turns: int | None  # in all, if it can be rolled
    operators: int  # of the recording, as it began
    jumps: int
    done: int = 0


class Roller:
    def __init__(self, session: Session, forbidden: set[int]) -> None:
        self.session, self.recording, self.forbidden = session, session.recording, forbidden
        self.loops: dict[tuple[types.CodeType, int], _Loop] = {}  # by their heads
        self.unrolled: set[int] = set()  # the sites of those that cannot be joined

    def begin(
        self, code: types.CodeType, offset: int, site: int, jumps: int, iterator: Any, private: bool
    ) -> Any:
        """Gives the iterator that is to take its place, or None."""
        recording, head = self.recording, (code, flow_of(code).instruction_at(offset)[0])
        self.loops.pop(head, None)
        if recording.is_forbidden(site):
            return None
        turns = _counters.turns_left(iterator)
        is_wanted = recording.is_forbidden(_core.contrary_site(site))
        if not is_wanted and site not in self.unrolled:
            self.loops[head] = _Loop(site, turns if private else None, recording.operators, jumps)
        if turns is None:
            return self._counted(iterator) if private and is_wanted else None
        varies = any(is_symbol(getattr(x, "stop", 0)) for x in _counters.innermost(iterator))
        rolls = is_wanted or varies or turns > LONGEST_UNROLLED
        return _counters.rolled(site, iterator) if private and rolls else None

    def _counted(self, iterator: Any) -> Iterator[Any] | None:
        """A generator can be joined at its own loop, unless C code advances it."""
        if not _numbers_a_generator(iterator):
            return None
        return self.recording.hold(_followed.counted)(*iterator.__reduce__()[1])

    def _around(self) -> list[_Loop]:
        """The loops whose unrolling is a guess, from the outermost to the running one."""
        heads = [
            (frame.f_code, head)
            for frame in self.recording.frames()[0]
            for head in flow_of(frame.f_code).loops_around(frame.f_lasti)
        ]
        found = [self.loops[head] for head in heads if head in self.loops]
        return [loop for loop in found if (loop.turns or 0) >= 2]

    def _is_too_much(self, loop: _Loop, turns: int, jumps: int) -> bool:
        operators = (self.recording.operators - loop.operators) * turns / loop.done
        if jumps == loop.jumps and operators < _MOST_UNROLLED_OPERATORS:
            return False
        repeats = math.prod(each.turns or 1 for each in self._around() if each is not loop)
        if jumps > loop.jumps:
            return turns * repeats >= _MOST_UNROLLED_JOINS
        return operators * repeats >= _MOST_NESTED_OPERATORS

    def _leave_to_python(self, loop: _Loop, iterator: Any) -> None:
        """Python hands a long list's items to one segment, where they are alike."""
        ends = _counters.innermost(iterator)
        turns = min(_items_left(each) or 0 for each in ends)
        operators = (self.recording.operators - loop.operators) * turns / loop.done
        is_long = turns > MOST_SEPARATE_TURNS and operators >= _MOST_NESTED_OPERATORS
        if is_long and not self.recording.avoids_python and all(map(_holds_like_data, ends)):
            self.recording.ask_for_python("it loops over a long list")

    def review(self, code: types.CodeType, offset: int, jumps: int, iterator: Any) -> list[int]:
        """After a turn. Gives the sites of the loops that are better rolled from their start."""
        loop = self.loops.get((code, flow_of(code).instruction_at(offset)[0]))
        if not loop:
            return []
        loop.done += 1
        if loop.done & (loop.done - 1) or self.recording.operators == loop.operators:
            return []
        if loop.turns is None:
            self._leave_to_python(loop, iterator)
            goes_on = loop.done == LONGEST_UNROLLED and _numbers_a_generator(iterator)
            return [loop.site] if goes_on else []
        is_rolled = _counters.counter_of(iterator) is not None
        if is_rolled and jumps == loop.jumps:
            return [each.site for each in self._around() if each is not loop]
        if loop.turns >= _FEWEST_ROLLED_TURNS and self._is_too_much(loop, loop.turns, jumps):
            return [] if is_rolled else [each.site for each in self._around()]
        return []

    def insist_on(self, sites: list[int]) -> NoReturn:
        """Asks for a recording that makes these guesses from the start."""
        self.forbidden.update({*map(_core.contrary_site, sites)} - {_core.contrary_site(sites[-1])})
        self.recording.blame(_core.contrary_site(sites[-1]))

    def decide(self, sites: list[int], can_join: bool) -> None:
        """About what `review` has proposed."""
        if can_join:
            self.insist_on(sites)
        self.unrolled.update(sites)
        self.loops = {head: x for head, x in self.loops.items() if x.site not in self.unrolled}
