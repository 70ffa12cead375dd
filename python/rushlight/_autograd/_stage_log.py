"""What a native forward keeps of the stages that it passes, and how that is read back.

A saved tensor is kept in one of three ways. A small one is *copied* among the log's words, which
takes no Python. A view of an input that is the same on every turn is *steady*, and is noted once in
a run. Any other is *held* by a call into Python on each pass.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from rushlight import _core
from rushlight._autograd._templates import Template

WORD = 8  # bytes


class Logged(NamedTuple):
    """Stands for one of an entry's numbers."""

    place: int


class Copied(NamedTuple):
    place: int


class Held(NamedTuple):
    place: int


@dataclass(eq=False)
class Stage:
    number: int  # which no other stage has
    template: Template
    sources: list[int]  # by leaf: a result of the stage before, or ~n for the program's input n
    holes: list[Copied | Held | str]  # or a steady tensor's name
    wholes: list[list[str]]  # by hole: the steady inputs in whose memory it lies
    behind: list[list[int]]  # by result: the sources that its history leads to
    kinds: list[type]  # of its entry's numbers
    numbers: tuple[Any, ...]  # the template's
    copies: list[tuple[tuple[Any, ...], torch.dtype]]  # their shapes and dtypes
    forms: list[tuple[tuple[Any, ...], torch.dtype, torch.device]]  # of its results


class Log(_core.StageLog):
    def __init__(self) -> None:
        self.stages: dict[int, Stage] = {}
        self.steady: dict[str, torch.Tensor] = {}
        self.older: dict[int, torch.Tensor] = {}  # the inputs that need gradients, by source
        self.held: dict[int, list[tuple[torch.Tensor, ...]]] = {}  # by stage, for each pass

    def inputs_for(self, places: Sequence[int]) -> dict[int, torch.Tensor]:
        """By source: those that these results of the last stage lead to."""
        numbers = {number for place in places for number in self.inputs_behind(place)}
        return {~number: self.older[~number] for number in sorted(numbers)}


class Kept(NamedTuple):
    """A log's tensors, as a backward pass gets them."""

    stores: dict[torch.dtype, torch.Tensor]  # all its words, in each dtype that it has
    steady: dict[str, torch.Tensor]
    held: dict[int, list[tuple[torch.Tensor, ...]]]


class Entry(NamedTuple):
    """One pass through a stage."""

    stage: Stage
    saved: list[torch.Tensor]
    numbers: list[Any]
    forms: list[tuple[list[Any], torch.dtype, torch.device]]
    start: Any  # in words


def _number(kept: Kept, place: Any, kind: type) -> Any:
    number = kept.stores[torch.float64 if kind is float else torch.int64][place].item()
    return number != 0 if kind is bool else number


def read_entry(kept: Kept, stage: Stage, end: Any) -> Entry:
    """The one that ends before that word. It takes what the entry holds out of `kept`."""
    start = end - 1 - len(stage.kinds)
    numbers = [_number(kept, start + place, kind) for place, kind in enumerate(stage.kinds)]

    def filled(values: Sequence[Any]) -> list[Any]:
        return [numbers[value.place] if type(value) is Logged else value for value in values]

    copies: list[torch.Tensor] = []
    for shape, dtype in reversed(stage.copies):
        sizes, per_word = filled(shape), WORD // dtype.itemsize
        count = math.prod(sizes)
        start = start - (count + per_word - 1) // per_word
        copies.insert(0, kept.stores[dtype].narrow(0, start * per_word, count).view(sizes))
    passes = kept.held.get(stage.number, [()])
    held = passes.pop() if len(passes) > 1 else passes[0]
    saved = [
        kept.steady[x] if isinstance(x, str) else (copies if type(x) is Copied else held)[x.place]
        for x in stage.holes
    ]
    forms = [(filled(shape), dtype, device) for shape, dtype, device in stage.forms]
    return Entry(stage, saved, filled(stage.numbers), forms, start)
