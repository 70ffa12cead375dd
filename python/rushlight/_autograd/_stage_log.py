"""What a native forward keeps of the stages that it passes, and how that is read back.

A saved tensor is kept in one of three ways. A small one is *copied* among the log's words, which
takes no Python. A view of an input that is the same on every turn is *steady*, and is noted once in
a run. Any other is *held* by a call into Python on each pass.
"""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from rushlight import _core
from rushlight._autograd._templates import Template, blank

WORD = 8  # bytes
SAVING = ~0  # counts as a source of each history that saves anything, if only a number
COPIED, HELD, STEADY = range(3)


def source_of(input: int) -> int:
    return ~(input + 1)


class Logged(NamedTuple):
    """Stands for one of an entry's numbers."""

    place: int


class Sharers(NamedTuple):
    """What else lies in the memory of a stage's result."""

    holes: list[int]
    sources: list[int]  # results of the stage before


@dataclass(eq=False)
class Stage:
    number: int  # which no other stage has
    template: Template
    sources: list[int]  # by leaf: a result of the stage before, or `source_of` an input
    holes: list[tuple[int, Any]]  # the way in which each is kept, and its place or name there
    wholes: list[list[str]]  # by hole: the steady inputs in whose memory it lies
    behind: list[list[int]]  # by result: the sources that its history leads to
    kinds: list[type]  # of its entry's numbers
    numbers: tuple[Any, ...]  # the template's
    copies: list[tuple[tuple[Any, ...], torch.dtype]]  # their shapes and dtypes
    forms: list[tuple[tuple[Any, ...], torch.dtype, torch.device]]  # of its results
    sharers: list[Sharers]  # likewise


class Log(_core.StageLog):
    def __init__(self) -> None:
        self.stages: dict[int, Stage] = {}
        self.steady: dict[str, torch.Tensor] = {}
        self.older: dict[int, torch.Tensor] = {}  # the inputs that need gradients, by source
        self.held: dict[int, list[tuple[torch.Tensor, ...]]] = {}  # by stage, for each pass

    def inputs_for(self, places: Sequence[int]) -> dict[int, torch.Tensor]:
        """By source: those that these results of the last stage lead to."""
        numbers = {number for place in places for number in self.inputs_behind(place)}
        return {~number: self.older[~number] for number in sorted(numbers - {~SAVING})}

    def saves_for(self, places: Sequence[int]) -> bool:
        return any(~SAVING in self.inputs_behind(place) for place in places)


class Kept(NamedTuple):
    """A log's tensors, as a backward pass gets them."""

    stores: dict[torch.dtype, torch.Tensor]  # all its words, in each dtype that it has
    steady: dict[str, torch.Tensor]
    held: dict[int, list[tuple[torch.Tensor, ...]]]
    plain: dict[type, Any]  # outside a recording: its words as Python's `int` and `float`

    def word(self, place: Any, kind: type) -> Any:
        if kind is bool:
            return self.word(place, int) != 0
        if self.plain:
            return self.plain[kind][place]
        return self.stores[torch.float64 if kind is float else torch.int64][place].item()

    def open_to_python(self) -> int:
        """Gives the count of its words."""
        words = self.stores[torch.int64]
        for kind, word in ((int, ctypes.c_int64), (float, ctypes.c_double)):
            self.plain[kind] = ctypes.cast(words.data_ptr(), ctypes.POINTER(word))
        return words.shape[0]


def _filled(values: Sequence[Any], logged: list[Any]) -> list[Any]:
    return [logged[value.place] if type(value) is Logged else value for value in values]


class Entry:
    """One pass through a stage: the one that ends before a word. Reading it takes what it holds
    out of `kept`."""

    __slots__ = ("logged", "numbers", "saved", "stage", "start")

    def __init__(self, kept: Kept, stage: Stage, end: Any) -> None:
        start = end - 1 - len(stage.kinds)
        logged = [kept.word(start + place, kind) for place, kind in enumerate(stage.kinds)]
        copies: list[torch.Tensor] = []
        for shape, dtype in reversed(stage.copies):
            sizes, per_word = _filled(shape, logged), WORD // dtype.itemsize
            count = math.prod(sizes)
            start = start - (count + per_word - 1) // per_word
            copies.insert(0, kept.stores[dtype].narrow(0, start * per_word, count).view(sizes))
        passes = kept.held.get(stage.number, [()])
        ways: Any = copies, passes.pop() if len(passes) > 1 else passes[0], kept.steady
        self.saved: list[torch.Tensor] = [ways[way][key] for way, key in stage.holes]
        self.stage, self.start, self.logged = stage, start, logged
        self.numbers = _filled(stage.numbers, logged)

    def blanks(self) -> tuple[torch.Tensor, ...]:
        """For its results."""
        forms = self.stage.forms
        return tuple(
            [blank(_filled(shape, self.logged), dtype, device) for shape, dtype, device in forms]
        )
