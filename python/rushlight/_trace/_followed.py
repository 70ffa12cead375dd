"""The only code of this package that the instruction hook follows, as it does the user's.

What these functions read from their arguments and closures is therefore guarded.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ParamSpec, TypeVar

import torch

from rushlight._trace._wrapped import call_once

P = ParamSpec("P")
R = TypeVar("R")

_FUNCTION, _ARGUMENTS, _KEYWORDS = (
    vars(functools.partial)[name].__get__ for name in ("func", "args", "keywords")
)


def wrap(fn: Callable[P, R]) -> Callable[P, R]:
    """Keep `fn` as Python inside a compiled function: it runs exactly once per call, in order."""

    @functools.wraps(fn)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> R:
        return call_once(fn, *args, **kwargs)  # type: ignore[no-any-return]

    return wrapped


def call(function: Callable[..., R], args: Iterable[Any], kwargs: dict[str, Any]) -> R:
    """A call that the hook sees, and so checks against the allowed list."""
    return function(*args, **kwargs)


class EnteredGuard:
    """Takes the place of a guard of C++ that was entered before a commit point."""

    __slots__ = ("guard",)
    guard: Any

    def __exit__(self, *args: Any) -> None:
        call_once(leave_mode, self, *args)


def leave_mode(entered: EnteredGuard, *args: Any) -> None:
    entered.guard.__exit__(*args)


def forward(function: Callable[..., R], /, *args: Any, **kwargs: Any) -> R:
    return function(*args, **kwargs)


def cond(pred: Any, true_fn: Any, false_fn: Any, operands: Iterable[Any] = ()) -> Any:
    return (true_fn if pred else false_fn)(*operands)


def while_loop(
    cond_fn: Any, body_fn: Any, carried_inputs: Any, additional_inputs: Iterable[Any] = ()
) -> Any:
    while cond_fn(*carried_inputs, *additional_inputs):
        carried_inputs = body_fn(*carried_inputs, *additional_inputs)
    return carried_inputs


def custom_function(forward: Any, backward: Any, fixed: tuple[int, ...]) -> Callable[..., Any]:
    """A Function from Dynamo's two graphs; `forward` gives its results and what it saves."""

    class Custom(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *args: Any) -> Any:
            results, saved = forward(*args)
            ctx.save_for_backward(*[x if isinstance(x, torch.Tensor) else None for x in saved])
            ctx.others = [None if isinstance(x, torch.Tensor) else x for x in saved]
            listed = results if isinstance(results, (tuple, list)) else [results]
            ctx.mark_non_differentiable(*[listed[place] for place in fixed])
            return results

        @staticmethod
        def backward(ctx: Any, *gradients: Any) -> Any:
            pairs = zip(ctx.saved_tensors, ctx.others, strict=True)
            return backward(*gradients, *[other if x is None else x for x, other in pairs])

    def apply_custom(*args: Any) -> Any:
        return Custom.apply(*args)

    return apply_custom


def unpack_partial(partial: Any) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    """What it was made with, whatever a subclass has put under those names."""
    return _FUNCTION(partial), _ARGUMENTS(partial), {**_KEYWORDS(partial)}


def call_partial(partial: Any, /, *args: Any, **kwargs: Any) -> Any:
    function, first, keywords = unpack_partial(partial)
    return function(*first, *args, **{**keywords, **kwargs})


def is_same(a: Any, b: Any, /) -> bool:
    return a is b


def is_other(a: Any, b: Any, /) -> bool:
    return a is not b


def remainder(a: Any, b: Any, /) -> Any:
    return a % b


def call_compiled(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return function._original(*args, **kwargs)


def call_compiled_module(module: Any, /, *args: Any, **kwargs: Any) -> Any:
    return module.forward(*args, **kwargs)


def call_static(method: Any, /, *args: Any, **kwargs: Any) -> Any:
    return method.__func__(*args, **kwargs)


def get_attributes(names: tuple[str, ...], value: Any) -> Any:
    found = []
    for name in names:
        item = value
        for part in name.split("."):
            item = getattr(item, part)
        found.append(item)
    return tuple(found) if len(found) > 1 else found[0]


def guard_hooks(leaves: Iterable[Any], accumulates: bool) -> None:
    """Touches what the autograd engine is about to read and write from C++."""
    for leaf in leaves:
        leaf.grad_dtype  # noqa: B018 (only a leaf has one, so its guard also turns others away)
        for hooks in (leaf._backward_hooks, leaf._post_accumulate_grad_hooks):
            if hooks is not None:
                list(hooks)
        if accumulates:
            leaf.grad = leaf.grad


def reduce_object(value: Any, reduce: Callable[..., Any], protocol: int) -> Any:
    """Touches what `object.__reduce_ex__` is about to read."""
    list(getattr(value, "__dict__", ()))
    for name in getattr(value, "__slots__", ()):
        getattr(value, name, None)
    return reduce(value, protocol)


def clear_optimizer(usual: Any, optimizer: Any, set_to_none: bool = True) -> None:
    """Writes without looking, so that one program serves the first step and the later ones."""
    if not set_to_none:
        return usual(optimizer, set_to_none)  # type: ignore[no-any-return]
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            parameter.grad = None


def clear_module(usual: Any, module: Any, set_to_none: bool = True) -> None:
    if not set_to_none or getattr(module, "_is_replica", False):
        return usual(module, set_to_none)  # type: ignore[no-any-return]
    for parameter in module.parameters():
        parameter.grad = None


def _has_few_names(source: Any) -> bool:
    if type(source) is not dict or len(source) > 64:  # a name would be a guard
        return False
    return False not in [type(key) is str for key in source]


def update_dict(target: Any, /, *sources: Any, **named: Any) -> None:
    """Writes without looking, so that one program serves whatever else the dict holds."""
    if len(sources) > 1:
        raise TypeError(f"update expected at most 1 argument, got {len(sources)}")
    for source in (*sources, named):
        if type(target) is dict and _has_few_names(source):
            for name in source:
                target[name] = source[name]
        else:
            dict.__ior__(target, source)


def check(usual: Any, cond: Any, message: Any = None) -> None:
    if cond is not True:
        usual(cond, message)


def counted(items: Iterable[Any], number: int) -> Iterator[tuple[int, Any]]:
    for item in items:
        yield number, item
        number += 1


def walk_back(begin: Any, step: Any, kept: Any, older: Any, carried: Any) -> Any:
    """The loop of _autograd/_reverse.py, where a recording can roll it."""
    end, totals, reached = begin(kept, older)
    carried = [*carried]
    while end > 0:
        end, carried, reached = step(kept, end, carried, totals, reached)
    return totals, reached


def copy_of(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: attributes[name] for name in attributes}
