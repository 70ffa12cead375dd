"""Reading, dividing and running a graph of PyTorch's autograd nodes."""

from __future__ import annotations

import collections
import contextlib
import functools
import graphlib
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction
from torch.autograd.graph import GradientEdge, get_gradient_edge

from rushlight._torch import _private

Gradients = tuple[torch.Tensor | None, ...]
Edge = tuple[Any, int]  # a node, and which of its forward's results


def edge_of(value: Any) -> GradientEdge:
    if isinstance(value, GradientEdge):
        return value
    if not value.grad_fn:
        return get_gradient_edge(value)
    # Before PyTorch 2.13, a custom function's node lives only as long as its result.
    owner = value if isinstance(value.grad_fn, BackwardCFunction) else None
    return GradientEdge(value.grad_fn, value.output_nr, owner)


def key_of(value: Any) -> Edge:
    return edge_of(value)[:2]


def defined(roots: Sequence[Any], gradients: Sequence[Any]) -> list[tuple[Any, torch.Tensor]]:
    """Each root that gets a gradient, with that gradient."""
    pairs = zip(roots, gradients, strict=False)
    return [pair for pair in pairs if pair[0] is not None and pair[1] is not None]


def is_leaf(node: Any) -> bool:
    return isinstance(node, _private.AccumulateGrad)


def edges_from(node: Any) -> list[Edge]:
    return [edge for edge in node.next_functions if edge[0] is not None]


def nodes_behind(
    roots: Sequence[Any], is_stop: Callable[[Any], bool] = lambda _: False
) -> Iterator[Any]:
    """The roots and all that they lead to, short of the stops."""
    pending = [node for node in dict.fromkeys(roots) if not is_stop(node)]
    seen = set(pending)
    while pending:
        yield (parent := pending.pop())
        for node, _ in edges_from(parent):
            if node not in seen and not is_stop(node):
                seen.add(node)
                pending.append(node)


def partition(results: Collection[Any], is_end: Callable[[Any], bool]) -> list[list[Any]]:
    """Divides the nodes behind some results into groups, with those nearest the leaves first.

    Two nodes are in one group if the same results lead to them without passing another result.
    Any backward pass of the caller's then goes through all of a group or through none of it.
    For two heads on a trunk there are three groups, and the trunk comes first.
    """
    nodes = list(nodes_behind(list(results), is_end))
    waiting = collections.Counter(child for node in nodes for child, _ in edges_from(node))
    reached_from: dict[Any, frozenset[Any]] = {node: frozenset([node]) for node in results}
    ready = [node for node in nodes if not waiting[node]]
    groups: dict[frozenset[Any], list[Any]] = {}
    while ready:
        node = ready.pop()
        own = reached_from[node]
        groups.setdefault(own, []).append(node)
        for child, _ in edges_from(node):
            if child not in results and (known := reached_from.setdefault(child, own)) is not own:
                reached_from[child] = known | own
            waiting[child] -= 1
            if not waiting[child] and not is_end(child):
                ready.append(child)
    return _leaves_first(list(groups.values()))


def _leaves_first(groups: list[list[Any]]) -> list[list[Any]]:
    number_of = {node: number for number, group in enumerate(groups) for node in group}
    sorter: graphlib.TopologicalSorter[int] = graphlib.TopologicalSorter()
    for number, group in enumerate(groups):
        behind = {number_of.get(child, number) for node in group for child, _ in edges_from(node)}
        sorter.add(number, *sorted(behind - {number}))
    return [groups[number] for number in sorter.static_order()]


class _Finished(Exception):
    """The engine has nothing left to run but nodes beyond the stops."""


def _finish(_: Gradients) -> None:
    raise _Finished


def _divert(
    edges: Sequence[Edge], take: Callable[[Edge, Any], bool], gradients: Gradients, _: Gradients
) -> Gradients:
    pairs = zip(edges, gradients, strict=True)
    return tuple([None if take(edge, gradient) else gradient for edge, gradient in pairs])


def _discard(gradients: Gradients, _: Gradients) -> Gradients:
    return (None,) * len(gradients)


@contextlib.contextmanager
def _fenced(
    roots: list[Any], ends: set[Any], inner: set[Any], take: Callable[[Edge, Any], bool]
) -> Iterator[None]:
    """Has `take` see what leaves for an end, and stops the engine before it passes one.

    The nodes behind an `inner` end may be needed too. They wait for it, so it runs for nothing.
    """
    beyond = ends - inner
    with contextlib.ExitStack() as changes:
        needed = set(nodes_behind(roots, ends.__contains__))
        for node in nodes_behind([*roots, *inner], beyond.__contains__):
            _private.renumber(node, _private.sequence_number(node) or 1)  # which ends come after
            if node not in needed:
                changes.enter_context(node.register_hook(_discard))
            elif any(child in ends for child, _ in node.next_functions):
                hook = functools.partial(_divert, node.next_functions, take)
                changes.enter_context(node.register_hook(hook))
        for node in beyond:
            if not is_leaf(node):
                changes.enter_context(node.register_prehook(_finish))
                # The engine runs the node with the lowest number last.
                changes.callback(_private.renumber, node, _private.sequence_number(node))
                _private.renumber(node, 0)
        yield


def differentiate(
    given: Sequence[tuple[Any, torch.Tensor]],
    stops: Sequence[GradientEdge],
    create: bool,
    inner: Collection[Any] = (),
    unrecorded: Callable[..., Any] = lambda function, *args: function(*args),
) -> Gradients:
    """The gradients that arrive at `stops` from the given roots, passing no other stop.

    Only behind the `inner` nodes may there be one that the roots also reach without passing a stop.
    """

    def run(pairs: Sequence[tuple[Any, torch.Tensor]]) -> Gradients:
        if not pairs or not stops:
            return (None,) * len(stops)
        roots, gradients = zip(*pairs, strict=True)
        # A GPU's thread would have another order of nodes, and no values for a template's holes.
        one_thread = unrecorded(torch.autograd.set_multithreading_enabled, False)
        try:
            return _private.run_backward(roots, gradients, True, create, tuple(stops), True, False)  # type: ignore[no-any-return]
        finally:
            unrecorded(one_thread.__exit__, None, None, None)

    if all(is_leaf(stop.node) for stop in stops):
        return run(given)
    # By itself the engine would go on through one stop to another, as to a weight that is shared.
    totals: dict[Edge, Any] = {stop[:2]: None for stop in stops}

    def take(edge: Edge, gradient: Any) -> bool:
        if edge in totals and gradient is not None:
            totals[edge] = gradient if totals[edge] is None else totals[edge] + gradient
        return edge in totals

    inside = [(edge_of(root), g) for root, g in given if not take(key_of(root), g)]
    ends = {stop.node for stop in stops}
    fence = unrecorded(_fenced, [root.node for root, _ in inside], ends, ends & {*inner}, take)
    unrecorded(fence.__enter__)
    try:
        run(inside)
    except _Finished:
        pass
    finally:
        unrecorded(fence.__exit__, None, None, None)
    return tuple(totals.values())
