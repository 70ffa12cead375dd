"""A function of PyTorch's as one host call, with a backward that is another.

The backward makes the call again under autograd, from the same generator state. So neither depends
on what the function read from its tensors, such as the lengths in a packed sequence.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from rushlight._core import Trait
from rushlight._operators._autocast import call_casting
from rushlight._operators._schemas import Operator, Parameter
from rushlight._torch import _private
from rushlight._trace._session import Session, active, current
from rushlight._trace._symbols import example
from rushlight._trace._tensors import plain_saving

Results = tuple[Tensor | None, ...]
# A function, its arguments, its keywords as pairs, and autocast's dtype by device.
Call = Sequence[Any]
_PARAMETERS = tuple(Parameter(name, None, False, False, False) for name in ("call", "draws"))


def _map(change: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple([_map(change, item) for item in value])
    return change(value)


def _tensors_in(value: Any) -> list[Tensor]:
    leaves: list[Any] = []
    _map(leaves.append, value)
    return [leaf for leaf in leaves if isinstance(leaf, Tensor)]


def _with_tensors(value: Any, tensors: Sequence[Any]) -> Any:
    """Puts these in the places of its tensors. The class itself marks a place that is empty."""
    rest = iter(tensors)
    return _map(lambda x: next(rest) if x is Tensor or isinstance(x, Tensor) else x, value)


def needs_gradients(args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """Under a transform a tensor does not say so."""
    if (session := active()) and session.transforms:
        return True
    tensors = _tensors_in((args, [*kwargs.values()]))
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)


def _evaluate(call: Call) -> Results:
    function, args, keywords, casts = call
    results = call_casting(casts, function, *args, **dict(keywords))
    return results if isinstance(results, tuple) else (results,)


def _kernel(call: Call, draws: bool) -> Results:
    """The last result is the state that the generator had before, if the call draws."""
    state = torch.get_rng_state() if draws else None
    return *(None if result is None else result.detach() for result in _evaluate(call)), state


@contextmanager
def _drawing_from(state: Tensor | None) -> Iterator[None]:
    with torch.random.fork_rng((), enabled=state is not None):
        if state is not None:
            torch.set_rng_state(state.clone())
        yield


def _differentiate(
    call: Call, state: Tensor | None, needed: Sequence[bool], gradients: Results
) -> Results:
    keeps_history = needs_gradients((call, gradients), {})
    with torch.enable_grad(), plain_saving():
        inputs = [
            x.view_as(x) if keeps_history and x.requires_grad else x.detach().requires_grad_(needs)
            for x, needs in zip(_tensors_in(call), needed, strict=True)
        ]
        with _drawing_from(state):
            results = _evaluate(_with_tensors(call, inputs))
        pairs = [
            (result, gradient)
            for result, gradient in zip(results, gradients, strict=True)
            if gradient is not None and result is not None and result.requires_grad
        ]
        if not pairs:
            return (None,) * len(needed)
        roots, given = zip(*pairs, strict=True)
        wanted = [x for x, needs in zip(inputs, needed, strict=True) if needs]
        found = torch.autograd.grad(roots, wanted, given, None, keeps_history, allow_unused=True)
    # Autograd may give one tensor for two inputs, and a host call's results must not share memory.
    copies = (None if gradient is None else gradient.clone() for gradient in found)
    return tuple([next(copies) if needs else None for needs in needed])


def _gradients(*args: Any) -> Results:
    """Host calls are made below autograd."""
    return _private.call_with_keys(_private.AUTOGRAD_KEYS, _differentiate, *args)  # type: ignore[no-any-return]


def _dispatch(label: str, call: Call, draws: bool) -> Results:
    traits = Trait.RANDOM if draws else Trait(0)
    operator = Operator(label, "", label, _PARAMETERS, traits, _kernel)
    with _private.modes_set_aside():
        return current().recording.dispatch(operator, (call, draws), {})  # type: ignore[no-any-return]


class _Recomputed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, label: str, call: Any, draws: bool, *tensors: Tensor) -> Results:
        dispatch = current().recording.unrecorded
        *results, state = dispatch(_dispatch, label, _with_tensors(call, tensors), draws)
        ctx.label, ctx.call = label, call
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(state, *tensors)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> Results:
        state, *tensors = ctx.saved_tensors
        args = _with_tensors(ctx.call, tensors), state, ctx.needs_input_grad[3:], gradients
        if active():
            found = _record(f"{ctx.label}_backward", (_gradients, args, (), ()), False)
        else:  # a kept backward, with create_graph
            with _private.modes_set_aside():
                found = _gradients(*_map(example, args))
        return None, None, None, *found


def _record(label: str, call: Call, draws: bool) -> Results:
    tensors = _tensors_in(call)
    if not needs_gradients(tensors, {}):
        return current().recording.unrecorded(_dispatch, label, call, draws)[:-1]
    apply = super(torch.autograd.Function, _Recomputed).apply
    return apply(label, _with_tensors(call, [Tensor] * len(tensors)), draws, *tensors)  # type: ignore[no-any-return]


def call_opaque(
    session: Session,
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    draws: bool = False,
) -> Any:
    """For a function that writes nothing, and gives one new tensor or a tuple of several."""
    name = function.__name__.partition(".")[0]
    if session.transforms:
        session.recording.refuse(f"it calls {name} inside a function transform")
    device = _tensors_in((args, [*kwargs.values()]))[0].device.type
    if draws and device != "cpu" and needs_gradients(args, kwargs):
        session.recording.refuse(f"the backward of {name} cannot repeat its dropout on {device}")
    casts = ((device, torch.get_autocast_dtype(device)),) * torch.is_autocast_enabled(device)
    results = _record(f"aten.{name}", (function, tuple(args), (*kwargs.items(),), casts), draws)
    return results if len(results) > 1 else results[0]
