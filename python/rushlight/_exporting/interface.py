"""Numbers the places as the fields of src/standalone/interface.h, and has the core print it all."""

from __future__ import annotations

import random
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from rushlight import _core
from rushlight._core import Place as At
from rushlight._core import Tie
from rushlight._exporting.examples import Examples, copy_of
from rushlight._exporting.links import Link, Links
from rushlight._exporting.names import distinct, printable, result_name
from rushlight._exporting.places import Unexportable
from rushlight._exporting.rehearsal import Outcomes

_WIDEST_ELEMENT = 16


class Field(NamedTuple):
    name: str
    start: Any
    free_sizes: int = 0  # a bit for each dimension
    owner: int = 0
    offset: int = 0
    bytes: int = 0
    cleared_by: int = 0


def _stretch(tensor: torch.Tensor) -> tuple[int, int]:
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    span = 1 + sum((size - 1) * stride for size, stride in steps) if tensor.numel() else 0
    return tensor.data_ptr(), tensor.data_ptr() + span * tensor.element_size()


def _share_memory(fields: list[Field], tensors: list[int]) -> None:
    """Those of the tensors that overlap now also do so in C."""
    stretches = {k: _stretch(fields[k].start) for k in tensors}
    groups: list[list[int]] = []
    reached = 0
    for k in sorted(tensors, key=stretches.__getitem__):
        if stretches[k][0] >= reached:
            groups.append([])
        groups[-1].append(k)
        reached = max(reached, stretches[k][1])
    for group in groups:
        begin = stretches[group[0]][0]
        if len(group) > 1:
            begin -= begin % _WIDEST_ELEMENT  # so that each stays aligned for its dtype
        size = max(stretches[k][1] for k in group) - begin
        for k in group:
            offset = stretches[k][0] - begin
            fields[k] = fields[k]._replace(owner=min(group), offset=offset, bytes=size)


class Interface:
    def __init__(self, examples: Examples, variants: list[_core.Variant]) -> None:
        self.examples, self.variants = examples, variants
        self.links = links = Links(examples, variants)
        targets = (*links.arguments.values(), *links.results, *links.state)
        self.numbers = {target: k for k, target in enumerate(targets)}
        self.constants: dict[tuple[type, str], tuple[int, Any]] = {}

    def _fields(self) -> list[Field]:
        links, content = self.links, self.links.contents.of
        names = distinct(place.name for place in links.arguments.values())
        fields = [
            Field(name, copy_of(place.value), self.examples.free_sizes(route))
            for name, (route, place) in zip(names, links.arguments.items(), strict=True)
        ]
        fields += [Field(name, content(None)) for name in distinct(map(result_name, links.results))]
        names = distinct(place.name for place in links.state)
        fields += map(Field, names, (content(place.value) for place in links.state))
        for place in links.state:
            if isinstance(place.value, random.Random):
                spare = self.numbers.get(links.places.below(place, At.ATTRIBUTE, "gauss_next"))
                if spare is not None:
                    fields[spare] = fields[spare]._replace(cleared_by=self.numbers[place] + 1)
        _share_memory(fields, [self.numbers[p] for p in links.state if torch.is_tensor(p.value)])
        return fields

    def _tie(self, link: Link) -> tuple[int, int, int]:
        target, kind, source = link
        if kind == Tie.CONSTANT:
            key = type(source), repr(source)
            source = self.constants.setdefault(key, (len(self.constants), source))[0]
        return self.numbers[target], kind, self.numbers[source] if kind == Tie.FIELD else source

    def _assignments(self, links: list[Link]) -> list[tuple[int, int, int]]:
        """One for each field. A result that the path does not give is None."""
        none = self.links.contents.of(None)
        defaults = [Link(route, Tie.CONSTANT, none) for route in self.links.results]
        return list(map(self._tie, {link.target: link for link in (*defaults, *links)}.values()))

    def _variants(self) -> Iterator[tuple[Any, ...]]:
        rows = zip(self.variants, self.links.guards, self.links.ends, strict=True)
        for variant, guards, ends in rows:
            assignments = {block: self._assignments(links) for block, links in ends.items()}
            yield variant, list(map(self._tie, guards)), assignments

    def _saved_calls(self, outcomes: list[Outcomes]) -> Iterator[tuple[list[Any], list[Any]]]:
        links = self.links
        for given, outcome in zip(self.examples.leaves, outcomes, strict=True):
            for route, leaf in outcome.results.items():
                if leaf is not None and route not in links.results:
                    raise Unexportable(f"no recorded path gives its '{result_name(route)}'")
            results = [links.contents.of(outcome.results.get(route)) for route in links.results]
            left = [outcome.arguments[route] for route in links.arguments]
            state = [links.contents.of(outcome.state.get(place)) for place in links.state]
            yield [copy_of(given[route]) for route in links.arguments], [*left, *results, *state]

    def export(
        self, name: str, outcomes: list[Outcomes], file: str, line: int
    ) -> tuple[list[bytes], list[tuple[str, int, str]]]:
        """The files' bytes, and the untaken sides. The function is defined at `file` and `line`."""
        counts = len(self.links.arguments), len(self.links.results)
        fields, variants = self._fields(), list(self._variants())
        constants = [content for _, content in self.constants.values()]
        calls = list(self._saved_calls(outcomes))
        untaken = [(printable(file), line, printable(text)) for text in set(self.links.untaken())]
        rows = fields, constants, variants, calls, sorted(untaken)
        try:
            return _core.export_files(name, *counts, *rows)
        except ValueError as error:
            raise Unexportable(str(error)) from None
