"""The rows that src/binding/inspect/report*.c hand over, with their columns named."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch

from rushlight import _core

Origin = tuple[str, int] | None


class Input(NamedTuple):
    type: str
    dtype: torch.dtype
    sizes: list[str]
    strides: list[str]
    requires_grad: bool


class Node(NamedTuple):
    name: str
    family: str  # host, draw, reduction or primitive
    target: str
    type: str | None
    inputs: list[str]
    numbers: list[str]
    attrs: list[int]
    map: str
    origin: Origin


class Block(NamedTuple):
    id: int
    parent: int
    conditions: list[str]
    pins: list[list[str]]  # (expression, value) for each condition that asks for one value
    origin: Origin
    nodes: list[Node]
    successors: list[int]
    open: bool  # some run could find no successor to enter
    result_tensors: list[str]
    result_numbers: list[str]
    is_join: bool  # only jumps enter it, and its nodes are its parameters
    jump: int  # the join that gets its results, or 0


class Work(NamedTuple):
    """One kernel, or one node that runs on its own."""

    operations: list[str]
    type: str
    origins: list[Origin]
    code: str | None

    def summary(self, most: int = 8) -> str:
        names = list(dict.fromkeys(self.operations)) or ["copy"]
        return " ".join([*names[:most], *["..."] * (len(names) > most), self.type]).strip()


class Step(NamedTuple):
    id: int
    block: int
    kind: str  # kernel, routine, draw, host or memory
    works: list[Work]  # several kernels that run tile by tile share a step


def inputs_of(variant: _core.Variant) -> list[Input]:
    return [Input(*row) for row in variant.inputs()]


def blocks_of(variant: _core.Variant) -> list[Block]:
    """Depth first, from the root, which has no nodes."""
    blocks: list[Any] = [Block(*row) for row in variant.blocks()]
    return [block._replace(nodes=[Node(*row) for row in block.nodes]) for block in blocks]


def steps_of(variant: _core.Variant) -> list[Step]:
    return [
        Step(id, block, kind, [Work(*row) for row in works])
        for id, block, kind, works in variant.steps()
    ]


def source_lines(origins: Iterable[Origin]) -> str:
    """Such as `env.py:12,14 model.py:7`."""
    lines: dict[str, list[str]] = {}
    for file, line in sorted({origin for origin in origins if origin}):
        lines.setdefault(os.path.basename(file), []).append(str(line))
    return " ".join(f"{file}:{','.join(numbers)}" for file, numbers in lines.items())


def kernel_code(works: list[Work]) -> str:
    """Each distinct kernel as a C function, under a comment that says where it comes from."""
    distinct = {work.code: work for work in reversed(works) if work.code}
    functions = []
    for number, (code, work) in enumerate(reversed(distinct.items())):
        remark = f"{source_lines(work.origins)}  {work.summary()}".replace("*/", "* /")
        functions.append(
            f"/* {remark} */\nint kernel_{number}(char *const *pointers, "
            f"const rush_scalar *numbers, rush_i64 begin, rush_i64 end) {{\n{code}}}\n"
        )
    return "\n".join(functions)
