"""What the core needs to know about an operator, read once from its schema."""

from __future__ import annotations

import enum
import functools
from typing import Any, NamedTuple

import torch

from rushlight import _private


class Trait(enum.IntFlag):
    """These, and the two tuples below, are read by position in src/binding/dispatch.c."""

    ATEN = 1
    RANDOM = 2
    SIZES_FOLLOW_DATA = 4
    CHANGES_LAYOUT = 8
    RESIZES = 16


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
    composite: bool
    refusal: str | None


_UPDATES_STATISTICS = ("native_batch_norm", "_batch_norm_impl_index", "batch_norm_update_stats")
_HIDDEN_ARGUMENT_TYPES = ("Storage", "Stream", "__torch__", "PyObject")


def _refusal(label: str, namespace: str, name: str, schema: Any) -> str | None:
    if name in ("set_", "set_data", "record_stream") and namespace == "aten":
        return f"{label} replaces a tensor's memory"
    if any(kind in str(a.type) for a in schema.arguments for kind in _HIDDEN_ARGUMENT_TYPES):
        return f"{label} takes an object whose state no guard can see"
    if "c10d" in namespace or (
        namespace != "aten" and not schema.returns and not schema.is_mutable
    ):
        return f"{label} has an effect that cannot be undone; call it under rushlight.wrap"
    return None


@functools.cache
def describe(operator: Any) -> Operator:
    schema = _private.schema_of(operator)
    namespace, _, name = schema.name.partition("::")
    label = f"{namespace}.{name}"
    traits = Trait.ATEN if namespace == "aten" else Trait(0)
    if torch.Tag.nondeterministic_seeded in operator.tags or namespace not in ("aten", "prims"):
        traits |= Trait.RANDOM
    if torch.Tag.dynamic_output_shape in operator.tags:
        traits |= Trait.SIZES_FOLLOW_DATA
    refusal = _refusal(label, namespace, name, schema)
    if name in ("resize_", "resize_as_"):
        traits |= Trait.RESIZES
    elif torch.Tag.inplace_view in operator.tags:
        traits |= Trait.CHANGES_LAYOUT
        name = name.removesuffix("_")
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
    kernel, composite = _private.kernel_of(operator), _private.is_composite(operator)
    return Operator(
        name, schema.overload_name, label, parameters, traits, kernel, composite, refusal
    )


@functools.cache
def describe_inference(operator: Any) -> Operator:
    """Batch norm outside training leaves its statistics alone, so they need no saving."""
    about = describe(operator)
    return about._replace(
        parameters=tuple(p._replace(written_undeclared=False) for p in about.parameters)
    )


def describe_call(operator: Any, args: tuple[Any, ...]) -> Operator:
    about = describe(operator)
    training = about.name != "native_batch_norm" or args[5]
    return about if training else describe_inference(operator)
