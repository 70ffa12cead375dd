"""A compiled nn.Module: calls go to the program, and everything else to the module inside."""

from __future__ import annotations

import copy
import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any

from torch import nn

from rushlight import _core

_WRAPPER_PREFIX = "_orig_mod."


def _strip_prefix(state: dict[str, Any], prefix: str) -> None:
    """Accepts the keys that torch.compile's wrapper saves."""
    for key in [key for key in state if key.startswith(prefix + _WRAPPER_PREFIX)]:
        state[prefix + key.removeprefix(prefix + _WRAPPER_PREFIX)] = state.pop(key)


class _Call(property):
    """A property, so that a call enters no Python frame. Dynamo calls it as it would a method."""

    def __call__(self, module: CompiledModule, /, *args: Any, **kwargs: Any) -> Any:
        return module.forward(*args, **kwargs)


class CompiledModule(nn.Module):
    _orig_mod: nn.Module
    _compiled: _core.Function

    def __init__(self, compiled: _core.Function) -> None:
        vars(self).update(_orig_mod=compiled._original, _compiled=compiled, forward=compiled)

    __call__ = _Call(operator.attrgetter("forward"))

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self)["_orig_mod"], name)

    def __setattr__(self, name: str, value: Any) -> None:
        # A new `forward` usually calls the old one, and so must stay outside the program.
        if name == "forward":
            vars(self)[name] = value
        else:
            setattr(self._orig_mod, name, value)

    def __delattr__(self, name: str) -> None:
        if name == "forward":
            self.forward = self._compiled
        else:
            delattr(self._orig_mod, name)

    def __dir__(self) -> list[str]:
        return sorted({*dir(self._orig_mod), "_orig_mod"})

    def __repr__(self) -> str:
        return f"CompiledModule({self._orig_mod!r})"

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        return len(self._orig_mod)  # type: ignore[arg-type]

    def __iter__(self) -> Any:
        return iter(self._orig_mod)  # type: ignore[call-overload]

    def __getitem__(self, key: Any) -> Any:
        return self._orig_mod[key]  # type: ignore[index]

    def __reduce__(self) -> Any:
        return CompiledModule, (self._compiled,), {"forward": self.forward}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def __deepcopy__(self, memo: dict[int, Any]) -> CompiledModule:
        twin = memo[id(self)] = CompiledModule(copy.deepcopy(self._compiled, memo))
        twin.forward = copy.deepcopy(self.forward, memo)
        return twin

    def load_state_dict(self, state_dict: Any, *args: Any, **kwargs: Any) -> Any:
        state = copy.copy(state_dict)
        _strip_prefix(state, "")
        return self._orig_mod.load_state_dict(state, *args, **kwargs)

    def _load_from_state_dict(
        self, state_dict: Any, prefix: str, *args: Any, **kwargs: Any
    ) -> None:
        _strip_prefix(state_dict, prefix)
        self._orig_mod._load_from_state_dict(state_dict, prefix, *args, **kwargs)


def _forwarded(name: str) -> Callable[..., Any]:
    """The module's own version of a method, which its class may have overridden."""

    @functools.wraps(getattr(nn.Module, name))
    def method(self: CompiledModule, *args: Any, **kwargs: Any) -> Any:
        result = getattr(self._orig_mod, name)(*args, **kwargs)
        return self if result is self._orig_mod and name != "get_submodule" else result

    return method


for _name, _member in vars(nn.Module).items():
    if (
        inspect.isfunction(_member)
        and not _name.startswith("__")
        and _name not in vars(CompiledModule)
    ):
        setattr(CompiledModule, _name, _forwarded(_name))
