"""What a recording puts in the place of a growing list's items, so that a loop can close."""

from __future__ import annotations

import itertools
from typing import Any

import torch

from rushlight import _core
from rushlight._autograd import _rows
from rushlight._numpy import Array, Scalar
from rushlight._record._counters import Counter
from rushlight._record._items import DTYPE_OF, Form, Irregular, Parts, put_together
from rushlight._trace._symbols import fresh

_LINK_BITS = 62


def _as_row(leaf: Any) -> torch.Tensor:
    if isinstance(leaf, torch.Tensor):
        return leaf
    return torch.empty((), dtype=DTYPE_OF[leaf.__class__], device="cpu")


class Tape(Counter):
    """An item of a list that stands for `position` like items. Each of their leaves is a row of one
    of the `stores`.

    A row of `links` has a digit for each leaf. One that is not 0 says that the leaf is the very
    tensor which comes so many leaves later, as after a sampler's rejection. The highest says that
    it is the same leaf of the item before the tape, which is the input that a sampler starts from.
    """

    __slots__ = ("dense", "exact", "first", "following", "form", "links", "stores")

    def __init__(self, site: int, position: Any, form: Form, stores: list[torch.Tensor]) -> None:
        self.site, self.position, self.form, self.stores = site, position, form, stores
        self.exact = True  # nothing else shares an item's memory, so copies can stand for them
        self.dense = True  # each tensor had the strides of its copy
        self.links: torch.Tensor | None = None
        self.first: list[Any] = []  # the older leaves of the item before
        self.following: list[Any] = []  # the leaves of the next item, if there are links

    def rows(self, store: torch.Tensor) -> torch.Tensor:
        return torch.narrow(store, 0, 0, self.position)

    def make_room(self, count: int) -> bool:
        """True if it has had to grow."""
        if self.position + count <= self.stores[0].shape[0]:
            return False
        capacity = fresh(2 * (self.position + count))
        self.stores = [_rows.grown(store, self.position, capacity) for store in self.stores]
        if self.links is not None:
            self.links = _rows.grown(self.links, self.position, capacity)
        return True

    def append(self, leaves: list[Any], link: int) -> None:
        self.make_room(1)
        if link and self.links is None:
            self.links = torch.zeros(self.stores[0].shape[0], dtype=torch.int64, device="cpu")
        pairs = zip(self.stores, leaves, strict=True)
        self.stores = [_rows.written(store, self.position, leaf) for store, leaf in pairs]
        if any(store.requires_grad for store in self.stores):
            self.dense = False  # only a use of all the rows gives each a gradient
        if self.links is not None:
            self.links[self.position] = link
        self.position += 1


def find_tape(items: list[Any]) -> tuple[int, Tape]:
    return next((place, item) for place, item in enumerate(items) if type(item) is Tape)


def _fits(parts: Parts, form: Form, rows: list[torch.Tensor], skipped: int) -> bool:
    return parts.form.is_like(form) and all(
        (a.dtype, a.device, a.shape) == (b.dtype, b.device, b.shape[skipped:])
        for a, b in zip(map(_as_row, parts.leaves), rows, strict=True)
    )


def _start(recording: _core.Recording, items: list[Any], site: int) -> bool:
    """Puts a tape before the like items at the end. The first of them often holds the input that a
    loop starts from, and then stays as it is."""
    alike: list[Parts] = []
    try:
        for item in reversed(items):
            parts = Parts(recording, item)
            if alike and not _fits(parts, alike[0].form, [*map(_as_row, alike[0].leaves)], 0):
                break
            alike.append(parts)
    except Irregular:
        pass
    first = [x if recording.is_older(x) else None for x in alike[-1].leaves] if alike else []
    if any(leaf is not None for leaf in first):
        alike.pop()
    if not alike or not alike[0].leaves:
        return False
    capacity = fresh(len(alike))
    stores = [row.new_empty((capacity, *row.shape)) for row in map(_as_row, alike[0].leaves)]
    items.insert(len(items) - len(alike), tape := Tape(site, 0, alike[0].form, stores))
    tape.first = first
    return True


def _digit_bits(leaf_count: int) -> int:
    return (2 * leaf_count).bit_length()


def _link(recording: _core.Recording, tape: Tape, parts: Parts, following: list[Any]) -> int:
    """Notes what the item shares with others, and gives its row of `links`."""
    shared = [each for each in parts.containers if not recording.is_alone(each, 1)]
    shared = [each for each in shared if type(each) is not Scalar]
    if not all(isinstance(each, tuple) or type(each) is Array for each in shared):
        raise Irregular  # whoever else holds it could change it
    tape.exact &= not (shared or parts.has_views)
    link, bits = 0, _digit_bits(len(parts.leaves))
    leaves = parts.leaves + following[: len(parts.leaves)]
    for place, leaf in enumerate(parts.leaves):
        if not isinstance(leaf, torch.Tensor):
            continue
        tape.dense &= leaf.is_contiguous() is True
        later = [step for step, other in enumerate(leaves[place:]) if other is leaf and step]
        holders = sum(other is leaf for other in (*parts.leaves, *tape.following))
        later = [2 * len(parts.leaves)] if leaf is tape.first[place] else later
        if later and (place + 1) * bits <= _LINK_BITS:
            link |= later[0] << place * bits
            recording.seal(leaf, tape.site, True)
        elif later or shared or not recording.is_alone(leaf, holders):
            tape.exact = False
            recording.seal(leaf, tape.site, False)
    return link


def _is_held(recording: _core.Recording, tape: Tape, parts: Parts, last: Parts) -> bool:
    """Whether more than the list holds the last item but one, as `previous = x` does."""
    own = *parts.leaves, *tape.following
    tensors = [x for x in parts.leaves if isinstance(x, torch.Tensor)]
    unlinked = [x for x in tensors if not any(x is other for other in (*last.leaves, *tape.first))]
    return not all(recording.is_alone(x, sum(x is other for other in own)) for x in unlinked)


def wind(recording: _core.Recording, items: list[Any], site: int) -> bool:
    """Moves the like items at the end to a tape, but the last one or two. True if it changed."""
    is_new = Tape not in map(type, items)
    if is_new and not _start(recording, items, site):
        return False
    place, tape = find_tape(items)
    if len(items) == place + 2:
        return is_new
    waiting = [Parts(recording, item) for item in items[place + 1 :]]
    if not all(_fits(parts, tape.form, tape.stores, 1) for parts in waiting[:-1]):
        raise Irregular
    if tape.exact and _is_held(recording, tape, *waiting[-2:]):
        waiting.pop()  # by the next turn it may be alone
    if len(waiting) == 1:
        return is_new
    # The last item may have been changed since a link was made to it.
    pairs = itertools.zip_longest(tape.following, waiting[0].leaves)
    tape.exact &= all(then is None or then is now for then, now in pairs)
    for parts, following in itertools.pairwise(waiting):
        tape.append(parts.leaves, _link(recording, tape, parts, following.leaves))
    del items[place + 1 : place + len(waiting)]
    if tape.links is not None:
        tape.following = [x if isinstance(x, torch.Tensor) else None for x in waiting[-1].leaves]
    # Or else a turn that repeats an item would end in another state than one that does not.
    for leaf in tape.following:
        if leaf is not None:
            recording.seal(leaf, tape.site, True)
    return True


def _items_of(tape: Tape) -> list[Any]:
    columns = [
        _rows.copies_of(rows) if form.cls is torch.Tensor else rows.tolist()
        for form, rows in zip(leaf_forms(tape.form), map(tape.rows, tape.stores), strict=True)
    ]
    if tape.links is not None:
        width, bits = len(columns), _digit_bits(len(columns))
        leaves = [*itertools.chain.from_iterable(zip(*columns, strict=True)), *tape.following]
        links = tape.rows(tape.links).tolist()
        for place in reversed(range(len(links) * width)):
            row, column = divmod(place, width)
            step = (links[row] >> column * bits) % (1 << bits)
            leaves[place] = tape.first[column] if step == 2 * width else leaves[place + step]
        columns = [leaves[column : len(links) * width : width] for column in range(width)]
    return put_together(tape.form, tape.position, iter(columns))


def leaf_forms(form: Form) -> list[Form]:
    return [form] if form.is_leaf else [x for part in form.parts for x in leaf_forms(part)]


def unwind(items: tuple[Any, ...]) -> list[Any]:
    """The list as Python would have it. A native run calls this."""
    place, tape = find_tape(list(items))
    return [*items[:place], *_items_of(tape), *items[place + 1 :]]


def extend(container: Any, tape: Tape) -> None:
    container.extend(unwind((tape,)))
