"""Chooses the `for` loops that are rolled.

A long one is rolled at once. Unrolling any other, and the first turn of a long one, is a guess.
It is blamed when the loop's work or its joins turn out to be many.
"""

from __future__ import annotations

import functools
import math
import operator
import types
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NoReturn

import torch

from rushlight import _core
from rushlight._record import _counters, _tables
from rushlight._record._bytecode import flow_of
from rushlight._trace import _followed
from rushlight._trace._session import Session
from rushlight._trace._symbols import MOST_SEPARATE_TURNS, example, is_symbol

LONGEST_UNROLLED = 32
_FEWEST_ROLLED_TURNS = 3  # since the first often differs from the others
_MOST_UNROLLED_OPERATORS, _MOST_NESTED_OPERATORS = 1000, 4000  # with the loops around it
_MOST_UNROLLED_JOINS = 8
_MOST_OPEN_OPERATORS = 2000  # of a loop with gradients whose end is not in sight
# Handing an item to a segment takes Python as long as so many operators take a program.
_OPERATORS_PER_COMMIT = 40
_MOST_LIGHT_OPERATORS = 20_000  # of a loop that would gain far less with a commit on each turn
_FEWEST_LIKE_TURNS = 8
_FEWEST_OPERATORS = 4  # that a turn which has yet to be seen is taken to have


def _form_of(item: Any) -> Any:
    """Equal for items of data that one program could serve."""
    if type(item) in (tuple, list):
        return tuple(map(_form_of, item[:8]))
    if type(item) is dict:
        return tuple((type(key), _form_of(value)) for key, value in item.items())
    if type(item) is torch.Tensor:
        return item.dtype, item.ndim, item.shape[1:]
    kind = type(example(item))
    return kind if kind in (int, float, bool, str) else object()


def _items_left(iterator: Any) -> int | None:
    is_sequence = type(iterator) in _tables.ITERATORS
    return operator.length_hint(iterator) if is_sequence else _counters.turns_left(iterator)


def _numbers_a_generator(iterator: Any) -> bool:
    return [*map(type, _counters.parts_of(iterator))] == [enumerate, types.GeneratorType]


def _head_of(frame: types.FrameType) -> tuple[types.CodeType, int]:
    return frame.f_code, flow_of(frame.f_code).instruction_at(frame.f_lasti)[0]


@dataclass
class _Loop:
    site: int
    turns: int | None  # in all, if it can be rolled
    operators: int  # of the recording, as it began
    jumps: int
    may_roll: bool
    varies: bool  # its count of turns does
    done: int = 0
    forms: set[Any] = field(default_factory=set)  # of some of its items


class Roller:
    def __init__(self, session: Session, rolled: set[int], stage: Callable[[], None]) -> None:
        """`stage` asks for a recording in stages, if only gradients have prevented a join."""
        self.stage = stage
        self.session, self.recording, self.rolled = session, session.recording, rolled
        self.loops: dict[tuple[types.CodeType, int], _Loop] = {}  # by their heads
        # Likewise: the turns of each, if those are fixed, and the operators before it.
        self.fixed: dict[tuple[types.CodeType, int], tuple[float, int]] = {}
        self.unrolled: set[int] = set()  # the sites of those that cannot be joined

    def begin(
        self, frame: types.FrameType, site: int, jumps: int, iterator: Any, private: bool
    ) -> Any:
        """Gives the iterator that is to take its place, or None."""
        recording, head = self.recording, _head_of(frame)
        self.loops.pop(head, None)
        may_roll = private and not recording.is_forbidden(site)
        is_wanted = may_roll and recording.is_forbidden(_core.contrary_site(site))
        turns = _counters.turns_left(iterator) if may_roll else None
        varies = any(
            type(x) is _counters.RangeIterator and is_symbol(x.stop)
            for x in _counters.innermost(iterator)
        )
        self.fixed[head] = math.inf if varies or turns is None else turns, recording.operators
        if not is_wanted:
            is_open = may_roll and site not in self.unrolled
            self.loops[head] = _Loop(
                site, turns if is_open else None, recording.operators, jumps, is_open, varies
            )
        if is_wanted and _numbers_a_generator(iterator):  # which C code must not advance
            return recording.hold(_followed.counted)(*iterator.__reduce__()[1])
        if is_wanted or (turns is not None and (varies or turns > LONGEST_UNROLLED)):
            return _counters.rolled(site, iterator, functools.partial(_tables.tabulated, site))
        return None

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

    def is_heavy(self, operators: int = 0) -> bool:
        """At a loop's header: whether unrolling it would take long. A `while` has had so many
        `operators`."""
        around = self._around()
        repeats = math.prod(each.turns or 1 for each in around)
        loop = self.loops.get(_head_of(self.recording.frames()[0][-1]))
        if not loop or loop not in around:
            return operators >= _MOST_OPEN_OPERATORS
        done = self.recording.operators - loop.operators
        per_turn = done / loop.done if loop.done else _FEWEST_OPERATORS
        return loop.varies or per_turn * repeats >= _MOST_NESTED_OPERATORS

    def can_unroll(self, done: int) -> bool:
        """At the header of a loop after so many turns: whether all would be quick to record."""
        head = _head_of(self.recording.frames()[0][-1])
        turns, operators = self.fixed.get(head, (math.inf, -1))
        outer = [each.turns or 1 for each in self._around() if each is not self.loops.get(head)]
        per_turn = (self.recording.operators - operators) / done
        return per_turn * turns * math.prod(outer) < _MOST_LIGHT_OPERATORS

    def _review_other(self, loop: _Loop, frame: types.FrameType, iterator: Any) -> list[int]:
        """For a loop that does not only count."""
        ends = [x for x in _counters.innermost(iterator) if _counters.turns_left(x) is None]
        if not ends or self.session.last_saved():  # a backward pass gains from one program
            return []
        left = [_items_left(each) for each in _counters.innermost(iterator)]
        turns = loop.done + min(count or 0 for count in left)
        per_turn = (self.recording.operators - loop.operators) / loop.done
        is_light = per_turn < _OPERATORS_PER_COMMIT
        if loop.may_roll and _numbers_a_generator(iterator):
            return [loop.site] * (turns >= LONGEST_UNROLLED)
        is_long = turns > LONGEST_UNROLLED and per_turn * turns >= _MOST_UNROLLED_OPERATORS
        if loop.may_roll and is_long and is_light and all(map(_tables.source_of, ends)):
            self.insist_on([loop.site])  # the items may be too many for a state key
        slots = flow_of(frame.f_code).targets_of_loop(frame.f_lasti)
        loop.forms.add(_form_of([_core.frame_slot(frame, slot, None) for slot in slots] or None))
        # A snapshot takes an iterator over a short sequence apart, which unrolls it all the same.
        fewest = _FEWEST_LIKE_TURNS if None in left else MOST_SEPARATE_TURNS
        most = _MOST_LIGHT_OPERATORS if is_light else _MOST_NESTED_OPERATORS
        if len(loop.forms) == 1 < loop.done and turns > fewest and per_turn * turns >= most:
            self._let_python_advance()
        return []

    def _let_python_advance(self) -> None:
        """One segment then serves every item."""
        committer = self.session.committer
        if not self.recording.avoids_python:
            committer.ask_for(committer.chooser.instruction(may_hide=True))
        if committer.new_site:
            self.recording.refuse("it loops over many items")

    def review(self, frame: types.FrameType, jumps: int, iterator: Any) -> list[int]:
        """After a turn. Gives the sites of the loops that are better rolled from their start."""
        loop = self.loops.get(_head_of(frame))
        if not loop:
            return []
        loop.done += 1
        if loop.done & (loop.done - 1) or self.recording.operators == loop.operators:
            return []
        if loop.turns is None:
            is_joined = jumps > loop.jumps and type(iterator) is types.GeneratorType
            return [] if is_joined else self._review_other(loop, frame, iterator)
        is_rolled = _counters.counter_of(iterator) is not None
        if is_rolled and jumps == loop.jumps:
            return [each.site for each in self._around() if each is not loop]
        if loop.turns >= _FEWEST_ROLLED_TURNS and self._is_too_much(loop, loop.turns, jumps):
            return [] if is_rolled else [each.site for each in self._around()]
        return []

    def insist_on(self, sites: list[int]) -> NoReturn:
        """Asks for a recording that makes these guesses from the start."""
        self.rolled.update(map(_core.contrary_site, sites))
        self.recording.blame(_core.contrary_site(sites[-1]))

    def decide(self, sites: list[int], can_join: bool) -> None:
        """About what `review` has proposed."""
        if can_join:
            self.insist_on(sites)
        if self.is_heavy():
            self.stage()
        self.unrolled.update(sites)
        for loop in self.loops.values():
            if loop.site in sites:
                loop.turns, loop.may_roll = None, False
