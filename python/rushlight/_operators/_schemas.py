"""What the core needs to know about an operator, read once from its schema."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import torch

from rushlight._core import Trait
from rushlight._operators import _operator_warnings
from rushlight._torch import _private
from rushlight._torch._transparent import DECOMPOSED


class Parameter(NamedTuple):
    name: str
    default: Any
    written: bool
    is_generator: bool
    written_undeclared: bool


class Operator(NamedTuple):
    name: str
    overload: str
    label: str
    parameters: tuple[Parameter, ...]
    traits: Trait
    kernel: Any
    decomposes: bool = False
    refusal: str | None = None

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any, bool]:
        """Gives the result, the kernel for a host call, and whether the operator has warned."""
        return _operator_warnings.run_operator(self.name, self.kernel, args, kwargs)


_UPDATES_STATISTICS = frozenset(
    "native_batch_norm cudnn_batch_norm miopen_batch_norm batch_norm_update_stats "
    "batch_norm_gather_stats batch_norm_gather_stats_with_counts".split()
)
_TAKES_TRAINING_FLAG = ("native_batch_norm", "cudnn_batch_norm", "miopen_batch_norm")
_USES_TENSOR_OBJECT = frozenset(
    "_backward _version is_leaf output_nr requires_grad_ retain_grad retains_grad "
    "storage_offset sym_storage_offset".split()
)
_HIDDEN_ARGUMENT_TYPES = ("Storage", "Stream", "__torch__", "PyObject")


def _refusal(label: str, name: str, schema: Any) -> str | None:
    if name in ("set_", "set_data", "record_stream"):
        return f"{label} replaces a tensor's memory"
    if name in _USES_TENSOR_OBJECT:
        return f"{label} uses a tensor's history or its place in memory"
    if any(kind in str(a.type) for a in schema.arguments for kind in _HIDDEN_ARGUMENT_TYPES):
        return f"{label} takes an object whose state no guard can see"
    if not label.startswith("aten.") and not schema.returns and not schema.is_mutable:
        return f"{label} has an effect that cannot be undone; call it under rushlight.wrap"
    return None


@functools.cache
def describe(operator: Any) -> Operator:
    schema = _private.schema_of(operator)
    namespace, _, name = schema.name.partition("::")
    label = f"{namespace}.{name}"
    traits = Trait.ATEN if namespace == "aten" else Trait(0)
    if torch.Tag.nondeterministic_seeded in operator.tags:
        traits |= Trait.RANDOM
    if torch.Tag.dynamic_output_shape in operator.tags:
        traits |= Trait.SIZES_FOLLOW_DATA
    if "SymInt" in str(schema).rpartition("->")[2]:
        traits |= Trait.GIVES_SYMINTS
    refusal = _refusal(label, name, schema)
    if name in ("resize_", "resize_as_"):
        traits |= Trait.RESIZES
    elif torch.Tag.inplace_view in operator.tags:
        traits |= Trait.CHANGES_LAYOUT
        name = name.removesuffix("_")
    kernel, composite = _private.kernel_of(operator), _private.is_composite(operator)
    spellings = name, name.removesuffix("_"), f"{name}.{schema.overload_name}"
    decomposes = composite and namespace == "aten" and not DECOMPOSED.isdisjoint(spellings)
    if not composite:
        traits |= Trait.MAY_VIEW
    parameters = tuple(
        Parameter(
            name=a.name,
            default=a.default_value,
            written=bool(
                a.alias_info and a.alias_info.is_write and not traits & Trait.CHANGES_LAYOUT
            ),
            is_generator="Generator" in str(a.type),
            written_undeclared=name in _UPDATES_STATISTICS and a.name.startswith("running_"),
        )
        for a in schema.arguments
    )
    return Operator(
        name, schema.overload_name, label, parameters, traits, kernel, decomposes, refusal
    )


@functools.cache
def describe_inference(operator: Any) -> Operator:
    """Batch norm outside training leaves its statistics alone, so they need no saving."""
    about = describe(operator)
    return about._replace(
        parameters=tuple(p._replace(written_undeclared=False) for p in about.parameters)
    )


def describe_call(operator: Any, args: tuple[Any, ...]) -> Operator:
    if isinstance(operator, Operator):
        return operator
    about = describe(operator)
    training = about.name not in _TAKES_TRAINING_FLAG or Trait.ATEN not in about.traits or args[5]
    return about if training else describe_inference(operator)


@functools.cache
def is_visible(name: str) -> bool | None:
    """Whether a dispatch mode sees all that a call of this operator does. None if there is no such
    operator."""
    overloads = _private.dispatched_overloads(name)
    if not overloads:
        return None
    if name.startswith(("aten::", "profiler::")):
        return all(
            describe(each).decomposes or not _private.is_composite(each) for each in overloads
        )
    return all(map(_private.has_device_kernel, overloads))
