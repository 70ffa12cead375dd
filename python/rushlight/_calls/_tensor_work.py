"""Tells tensor work, which belongs in a program, from the Python around it."""

from __future__ import annotations

import functools
import os
import types
from typing import Any

import torch

from rushlight import _core
from rushlight._torch import _private
from rushlight._trace._frames import is_own

# These only take data into or out of tensors, or ask about them.
_NO_WORK = frozenset(
    "tensor as_tensor asarray from_numpy numpy item tolist detach cpu to float long double clone "
    "size dim numel stride element_size storage_offset set_ empty new_empty data "
    "_to_copy _local_scalar_dense lift_fresh alias device".split()
)
_PLUMBING = tuple(
    os.path.join(os.path.dirname(torch.__file__), name)
    for name in "_tensor_str.py _utils.py serialization.py storage.py multiprocessing jit".split()
)
_TRANSFORMS = os.path.join(os.path.dirname(torch.__file__), "_functorch")
_PLUMBING_METHODS = frozenset(
    "Tensor.__deepcopy__ Tensor.__reduce_ex__ Tensor.__format__ Parameter.__deepcopy__".split()
)


@functools.cache
def _is_work(name: str) -> bool:
    asks = name.lstrip("_").startswith(("is_", "has_", "get_"))
    return not asks and name not in _NO_WORK and hasattr(torch.ops.aten, name)


def is_tensor_work(function: Any) -> bool:
    """For a function, or the name of an operator."""
    name = function if type(function) is str else _private.c_function_name(function)
    return name is not None and _is_work(name)


def is_plumbing(code: types.CodeType) -> bool:
    """What it does with tensors could not be native. A compiled function is native already."""
    file = code.co_filename
    return code.co_qualname in _PLUMBING_METHODS or file.startswith(_PLUMBING) or is_own(file)


def _is_torch(value: Any) -> bool:
    return type(value) is types.ModuleType and value.__name__.partition(".")[0] == "torch"


def imports_torch(frame: types.FrameType) -> bool:
    return any(map(_is_torch, frame.f_globals.values()))


def _reaches_network(value: Any, names: tuple[str, ...]) -> bool:
    """Whether it is one, or has one that code with these names reads or may leave to a method."""
    cls = type(value)
    if issubclass(cls, torch.nn.Module):
        return True
    is_instance = _core.native_base(cls) is object and cls.__dictoffset__
    parts = object.__getattribute__(value, "__dict__") if is_instance else {}
    networks = {name for name, part in parts.items() if issubclass(type(part), torch.nn.Module)}
    is_method = (
        type(vars(base).get(x)) is types.FunctionType for base in cls.__mro__ for x in names
    )
    return bool(networks) and (not networks.isdisjoint(names) or any(is_method))


def suggests_tensor_work(frame: types.FrameType, variables: list[Any]) -> bool:
    """A guess about what the frame has yet to do. Watching its call corrects a wrong no."""
    code = frame.f_code
    if code.co_filename.startswith(_TRANSFORMS):
        return True
    if is_plumbing(code) or not imports_torch(frame):
        return False
    named = [frame.f_globals.get(name) for name in code.co_names]
    if "backward" in code.co_names or any(
        _reaches_network(x, code.co_names) for x in (*variables, *named)
    ):
        return True
    modules = list(filter(_is_torch, named))
    if any(_is_work(name) and name in vars(module) for module in modules for name in code.co_names):
        return True
    has_tensor = any(issubclass(type(x), torch.Tensor) for x in variables)
    return has_tensor and {"numpy", "item", "tolist"}.isdisjoint(code.co_names)
