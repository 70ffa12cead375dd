"""Which of eager's nodes a backward pass through stages stands for, and so would free."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from rushlight._autograd._history import saves
from rushlight._autograd._stage_log import Stage
from rushlight._torch._autograd_graph import nodes_behind

FREED = (
    "Trying to backward through the graph a second time (or directly access saved tensors after "
    "they have already been freed). Specify retain_graph=True if you need to do so."
)


def leading_places(stages: Sequence[Stage], inputs: set[int]) -> Iterator[frozenset[int]]:
    """For each stage in the order of the run: its sources that lead to one of the inputs."""
    sources = frozenset(inputs)
    for stage in stages:
        yield sources
        places = (place for place, own in enumerate(stage.behind) if not sources.isdisjoint(own))
        sources = frozenset((*inputs, *places))


def _savers(stage: Stage, places: frozenset[int], sources: frozenset[int]) -> set[Any]:
    template = stage.template
    pairs = zip(template.stops, stage.sources, strict=True)
    ends = {stop.node for stop, source in pairs if source in sources}
    nodes = filter(saves, nodes_behind([template.roots[place].node for place in places]))
    return {node for node in nodes if not ends.isdisjoint(nodes_behind([node]))}


class Pass(NamedTuple):
    number: int  # the engine's
    places: Collection[int]  # in the last cut, from which it starts
    inputs: set[int]  # the sources that it wants

    def _ways(self, stages: Sequence[Stage]) -> Iterator[tuple[frozenset[int], frozenset[int]]]:
        """For each stage from the last on: the results and the sources that it runs between."""
        places, leading = frozenset(self.places), [*leading_places(stages, self.inputs)]
        for stage, sources in zip(reversed(stages), reversed(leading), strict=True):
            yield places, sources
            places = frozenset(x for place in places for x in stage.behind[place] if x >= 0)

    def vet(self, stages: Sequence[Stage], freeing: Sequence[Pass]) -> None:
        """Raises if it needs what one of those has freed."""
        savers = functools.cache(_savers)
        for other in freeing:
            ways = zip(reversed(stages), self._ways(stages), other._ways(stages), strict=True)
            if any(savers(stage, *own) & savers(stage, *its) for stage, own, its in ways):
                raise RuntimeError(FREED)
