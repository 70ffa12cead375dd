"""Takes a run of eager PyTorch apart into ATen calls that can be repeated alone."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

Family = Callable[..., Iterable[Any]]
unobserved = _disable_current_modes


def describe(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{','.join(map(describe, value))}]"
    if not isinstance(value, torch.Tensor):
        return f"{value:.3g}" if isinstance(value, float) else str(value).removeprefix("torch.")
    layout = "" if value.is_contiguous() else f"/{describe(value.stride())}"
    return describe(value.dtype) + describe(value.shape) + layout


class Call:
    """`function(*tensors)` makes the call, with every other argument written into its source."""

    def __init__(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.name: str = operator.overloadpacket.__name__
        self.operator = operator
        self.args, self.kwargs = tree_map_only(torch.Tensor, torch.Tensor.detach, (args, kwargs))
        self.label = f"{self.name}({', '.join(map(describe, [*args, *kwargs.values()]))})"
        self.tensors: list[torch.Tensor] = []
        self.constants: dict[str, Any] = {"operator": operator}
        spelled = [self.spell(arg) for arg in self.args]
        spelled += [f"{name}={self.spell(arg)}" for name, arg in self.kwargs.items()]
        parameters = ", ".join(f"t{k}" for k in range(len(self.tensors)))
        self.function = eval(f"lambda {parameters}: operator({', '.join(spelled)})", self.constants)

    def spell(self, value: Any) -> str:
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(self.spell, value))}]"
        if isinstance(value, torch.Tensor):
            known = [tensor is value for tensor in self.tensors]
            self.tensors += [] if any(known) else [value]
            return f"t{[*known, True].index(True)}"
        self.constants[name := f"c{len(self.constants)}"] = value
        return name

    def __str__(self) -> str:
        return self.label


class Observer(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Call] = []

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        self.calls.append(Call(func, args, kwargs or {}))
        return func(*args, **(kwargs or {}))


def pass_back(result: Any) -> None:
    first = next((leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)), None)
    if first is not None and first.requires_grad:
        with unobserved():
            gradient = torch.randn_like(first)
        torch.autograd.grad(first, leaves_of(first), gradient, allow_unused=True)


def leaves_of(result: torch.Tensor) -> list[torch.Tensor]:
    pending, seen = [result.grad_fn], set()
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            seen.add(node)
            pending += [parent for parent, _ in node.next_functions]
    return [node.variable for node in seen if hasattr(node, "variable")] or [result]


def calls_of(family: Family, point: tuple[Any, ...]) -> Iterator[Call]:
    """Those that make each result of the family, and those of the result's backward pass."""
    results, finished = iter(family(*point)), object()
    while True:
        with Observer() as observer:
            if (result := next(results, finished)) is finished:
                return
            pass_back(result)
        # Only now, since a repeated call may spoil what the backward pass reads.
        yield from observer.calls
