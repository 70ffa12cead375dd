"""Dead variables that joins carry as tagged unions.

Otherwise each one that only some paths assign, or that is a bool, would double a join's states.
"""

from __future__ import annotations

import collections
import itertools
import math
import types
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from rushlight import _core
from rushlight._record._counters import Counter
from rushlight._record._items import Form, Irregular, Parts, put_together
from rushlight._trace._symbols import example, is_symbol
from rushlight._weak import WeakTable

UNBOUND = object()
_SITE, _FIRST_SITE = 3, 1 << 33  # which no other sites are
_FIRST_LANE, _MOST_LANES, _MOST_ELEMENTS = 3, 4, 1 << 16

Variable = tuple[types.CodeType, int]  # and its slot


class Choice(Counter):
    """`position` says which of its parts the variable holds, or is 0. The other lanes hold
    something of the form that they have on other paths. The last is for any other value."""

    __slots__ = ("lanes",)

    def __init__(self, position: Any, lanes: list[Any]) -> None:
        self.site, self.position, self.lanes = _SITE, position, lanes

    def parts(self) -> tuple[Any, ...]:
        return self.position, False, True, *self.lanes


class _Lane(NamedTuple):
    form: Form
    leaves: tuple[Any, ...]  # a number's type, or a tensor's shape, dtype and device

    def filler(self) -> Any:
        made = [
            leaf() if type(leaf) is type else torch.zeros(leaf[0], dtype=leaf[1], device=leaf[2])
            for leaf in self.leaves
        ]
        return put_together(self.form, 1, ([leaf] for leaf in made))[0]


Table = dict[Variable, tuple[_Lane, ...]]


def _holds_older(form: Form) -> bool:
    if form.cls is None:
        return type(form.keys[0]) not in (str, types.NoneType)
    return any(map(_holds_older, form.parts))


def _lane_for(recording: _core.Recording, value: Any) -> _Lane | None:
    try:
        parts = Parts(recording, value)
    except Irregular:
        return None
    leaves = [
        (x.shape, x.dtype, x.device) if isinstance(x, torch.Tensor) else type(example(x))
        for x in parts.leaves
    ]
    shapes = [leaf[0] for leaf in leaves if isinstance(leaf, tuple)]
    if any(is_symbol(size) for shape in shapes for size in shape) or _holds_older(parts.form):
        return None
    return _Lane(parts.form, (*leaves,)) if sum(map(math.prod, shapes)) <= _MOST_ELEMENTS else None


def choice_for(lanes: Sequence[_Lane], kind: Any, value: Any) -> Choice:
    filled = [value if lane == kind else lane.filler() for lane in lanes]
    if kind is bool or kind is UNBOUND:
        return Choice(value + 1 if kind is bool else 0, [*filled, None])
    if kind in lanes:
        return Choice(_FIRST_LANE + lanes.index(kind), [*filled, None])
    return Choice(_FIRST_LANE + len(lanes), [*filled, value])


class Choices:
    """What one segment's recordings have seen in dead variables."""

    def __init__(self) -> None:
        # By variable and by the instruction of its frame: the kinds of value, in order.
        self.seen: dict[tuple[Variable, int], dict[Any, None]] = collections.defaultdict(dict)
        self.tables: WeakTable[_core.Variant, Table] = WeakTable()
        self.sites = itertools.count(_FIRST_SITE)

    def note(self, recording: _core.Recording, place: tuple[Variable, int], value: Any) -> Any:
        """Gives its kind, which is None if no lane could be for it."""
        is_bool = type(example(value)) is bool
        kind = bool if is_bool else value if value is UNBOUND else _lane_for(recording, value)
        self.seen[place][kind] = None
        return kind

    def _table(self) -> Table:
        found: dict[Variable, dict[_Lane, None]] = {
            variable: {} for (variable, _), kinds in self.seen.items() if len(kinds) > 1
        }
        for (variable, _), kinds in self.seen.items():
            if variable in found:
                found[variable] |= {kind: None for kind in kinds if type(kind) is _Lane}
        return {variable: (*lanes,)[:_MOST_LANES] for variable, lanes in found.items()}

    def table_for(self, variant: _core.Variant) -> Table:
        """A variant goes on with the one that it has begun with."""
        if (table := self.tables.get(variant)) is None:
            table = self.tables[variant] = self._table()
        return table

    def consider(self, recording: _core.Recording, table: Table) -> None:
        """For paths that differ only in dead variables. Blames, if other lanes may join them."""
        if table != self._table():
            recording.blame(next(self.sites))
