"""The example calls, and which of their leaves are the C function's arguments."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch

from rushlight._exporting.arrays import unboxed
from rushlight._exporting.contents import is_number, is_text
from rushlight._exporting.names import argument_name
from rushlight._exporting.places import Argument, Unexportable
from rushlight._exporting.trees import Route, branches, leaves, map_leaves
from rushlight._record._recording import Call


def _as_call(fn: Any, example: Any) -> Call:
    if isinstance(example, dict):
        names = tuple(sorted(example))
        return Call((fn, *(example[name] for name in names)), names or None, [])
    if isinstance(example, (tuple, list)):
        return Call((fn, *example), None, [])
    raise TypeError(
        "each example call is a tuple of arguments or a dict of keywords, as in [(x,), (y,)], "
        f"not a {type(example).__name__}"
    )


def _argument_names(call: Call) -> list[str]:
    fn = call.values[0]
    try:
        parameters = inspect.signature(getattr(fn, "forward", fn)).parameters.values()
    except (TypeError, ValueError):
        parameters = {}.values()
    known = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD][: call.positional]
    others = [f"argument_{k}" for k in range(len(known), call.positional)]
    return [*known, *others, *(call.keywords or ())]


def _form(leaf: Any) -> str | None:
    """Its type in C, if it can be an argument there."""
    if type(leaf) is np.ndarray:
        return f"an array of {leaf.dtype} and rank {leaf.ndim}"
    if unboxed(leaf) is not leaf:
        return f"a NumPy {type(leaf).__name__}"
    if isinstance(leaf, torch.Tensor):
        return f"a {leaf.dtype} tensor of rank {leaf.dim()}"
    return f"a Python {type(leaf).__name__}" if is_number(leaf) or is_text(leaf) else None


def _are_same(a: Any, b: Any) -> bool:
    return a is b or (
        type(a) is type(b) and isinstance(a, (str, bytes, int, torch.device)) and a == b
    )


def copy_of(leaf: Any) -> Any:
    """As C has it."""
    leaf = unboxed(leaf.copy() if type(leaf) is np.ndarray else leaf)
    if type(leaf) is np.ndarray:
        raise Unexportable(f"C has no arrays of {leaf.dtype}")
    if not isinstance(leaf, torch.Tensor):
        return leaf
    if leaf.layout is not torch.strided or not leaf.is_cpu:
        raise Unexportable(f"C has dense tensors on the CPU, not {leaf.layout} on {leaf.device}")
    return leaf.detach().clone(memory_format=torch.contiguous_format)


class Examples:
    """Tensors, numbers and strings that differ are arguments. Any other leaf is built in."""

    def __init__(self, fn: Any, example_calls: Iterable[Any]) -> None:
        if isinstance(example_calls, (torch.Tensor, dict, str)):
            raise TypeError("example_calls is a list of calls, as in [(x,), (y,)]")
        self.fn = fn
        self.calls = [_as_call(fn, example) for example in example_calls]
        if not self.calls:
            raise ValueError("export() needs at least one example call")
        self.names = _argument_names(self.calls[0])
        self.leaves = [self.leaves_of(call) for call in self.calls]
        self.arguments = {
            route: Argument(leaf)
            for route, leaf in self.leaves[0].items()
            if self._is_argument(route)
        }
        self.outline = self.changed(
            self.calls[0], lambda at, leaf: self.arguments.get(at, leaf)
        ).values

    def leaves_of(self, call: Call) -> dict[Route, Any]:
        if call.keywords != self.calls[0].keywords or len(call.values) != len(self.names) + 1:
            raise Unexportable("its examples differ in which arguments they pass")
        return dict(leaves(dict(zip(self.names, call.values[1:], strict=True))))

    def _is_argument(self, route: Route) -> bool:
        first = self.leaves[0][route]
        for number, others in enumerate(self.leaves):
            if others.keys() != self.leaves[0].keys():
                raise Unexportable(f"example {number} nests its arguments otherwise than example 0")
            other = others[route]
            if _form(other) != _form(first) or not (_form(first) or _are_same(first, other)):
                raise Unexportable(
                    f"the argument '{argument_name(route)}' is {_form(first) or repr(first)} "
                    f"in example 0 and {_form(other) or repr(other)} in example {number}, and C "
                    "needs one type for it"
                )
        if is_text(first):
            return any(others[route] != first for others in self.leaves)
        return _form(first) is not None

    def changed(self, call: Call, change: Callable[[Route, Any], Any]) -> Call:
        pairs = zip(self.names, call.values[1:], strict=True)
        values = [map_leaves(change, value, (name,)) for name, value in pairs]
        return Call((self.fn, *values), call.keywords, [])

    def fresh_calls(self) -> Iterable[Call]:
        """With row-major tensors of their own, as a caller in C passes them."""

        def own(_: Route, leaf: Any) -> Any:
            if isinstance(leaf, (np.ndarray, np.generic)):
                return leaf.copy()
            wants_grad = isinstance(leaf, torch.Tensor) and leaf.requires_grad
            return copy_of(leaf).requires_grad_() if wants_grad else copy_of(leaf)

        return (self.changed(call, own) for call in self.calls)

    def containers(self) -> set[int]:
        """The ids of the outline's containers, and of their attributes' dicts."""
        parts = list(branches(self.outline[1:]))
        return {*map(id, parts), *(id(vars(part)) for part in parts if hasattr(part, "__dict__"))}

    def free_sizes(self, route: Route) -> int:
        """A bit for each dimension whose size differs between the examples."""
        shapes = [getattr(others[route], "shape", ()) for others in self.leaves]
        return sum((len(set(sizes)) > 1) << d for d, sizes in enumerate(zip(*shapes, strict=True)))
