"""A recorded program as a table, as text and as a picture."""

from __future__ import annotations

import re
import shutil
import subprocess
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from rushlight import _core
from rushlight._report import _dot
from rushlight._report._facts import Block, Node, blocks_of, steps_of
from rushlight._report._guards import Guards

_OPCODES = {"host": "call_host", "draw": "draw"}
_LONGEST_NAME = 500


class Row(NamedTuple):
    """The columns of `torch.fx.Graph.print_tabular`."""

    opcode: str
    name: str
    target: str
    args: tuple[str, ...]
    kwargs: dict[str, str]


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _as_key(place: str) -> str:
    """`self.layers[0].weight` as a `state_dict` has it."""
    return re.sub(r"\[(\d+)\]", r".\1", place).removeprefix("self.")


def _declared_names(guards: Guards) -> list[dict[int, str]]:
    """The user's names for inputs, numbers and generators, where the text form can have them."""
    numbers = {
        int(expr[1:]): name
        for expr, name in guards.number_names.items()
        if re.fullmatch(r"n\d+", expr) and not re.search(r"\.(size|stride)\(\d+\)$", name)
    }
    groups = [guards.input_names, numbers, guards.generator_names]
    shared = Counter(_as_key(name) for group in groups for name in group.values())
    groups = [
        {k: name if shared[_as_key(name)] > 1 else _as_key(name) for k, name in group.items()}
        for group in groups
    ]
    uses = Counter(name for group in groups for name in group.values())

    def is_fit(name: str) -> bool:
        is_taken = uses[name] > 1 or re.fullmatch(r"[xng]\d+", name)
        return not is_taken and name.isprintable() and len(name) <= _LONGEST_NAME

    return [{k: name for k, name in group.items() if is_fit(name)} for group in groups]


class Graph:
    """One recorded program. It is a copy, which later recordings do not change."""

    def __init__(self, variant: _core.Variant, function: Any) -> None:
        self.name: str = getattr(function, "__qualname__", type(function).__name__)
        self.paths: int = variant.paths
        self.guards = Guards(variant, function)
        self.blocks = {block.id: block for block in blocks_of(variant)}
        self.steps = steps_of(variant)
        self._text = variant.text(*_declared_names(self.guards))
        self._shorthands = self._find_shorthands()

    def _find_shorthands(self) -> dict[str, str]:
        """What the table writes for a value that is only a copy of another, or a plain number."""
        found: dict[str, str] = {}
        numbers: set[str] = set()
        for node in (node for block in self.blocks.values() for node in block.nodes):
            if node.family != "primitive":
                continue
            if node.target == "fill":
                found[node.name] = self.guards.named(node.numbers[0])
                numbers.add(node.name)
            elif node.target == "copy" and node.inputs[0] not in numbers:
                found[node.name] = found.get(node.inputs[0], node.inputs[0])
            elif node.target == "view" and node.inputs[0] in numbers:
                found[node.name] = found[node.inputs[0]]
                numbers.add(node.name)
        return found

    def _operands(self, tensors: list[str], numbers: list[str]) -> tuple[str, ...]:
        names = (self._shorthands.get(name, name) for name in tensors)
        return (*names, *map(self.guards.named, numbers))

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return f"<Graph of {self.name}: {len(self.blocks) - 1} blocks, {self.paths} paths>"

    def condition(self, block: Block) -> str:
        """What must hold for a run to enter the block."""
        return " and ".join(map(self.guards.named, block.conditions))

    def _node_row(self, node: Node) -> Row:
        opcode, target, attrs = _OPCODES.get(node.family, "call_function"), node.target, node.attrs
        kwargs = {"type": node.type} if node.type else {}
        if node.family == "draw":
            kwargs["generator"], attrs = self.guards.generator_names[attrs[0]], attrs[1:]
        elif node.family == "reduction":
            dims = [dim for dim in range(attrs[0].bit_length()) if attrs[0] >> dim & 1]
            kwargs["dims"], attrs = str(dims), attrs[1:]
        elif node.family == "primitive" and target in ("load", "store"):
            opcode = "placeholder" if target == "load" else "store"
            target, attrs = self.guards.input_names[attrs[0]], []
        if attrs and (node.family != "draw" or any(attrs)):
            kwargs["attrs"] = str(attrs)
        if node.map:
            kwargs["at"] = node.map
        return Row(opcode, node.name, target, self._operands(node.inputs, node.numbers), kwargs)

    def _block_rows(self, block: Block) -> Iterator[Row]:
        name = f"b{block.id}"
        ways = [self.blocks[k] for k in block.successors if not self.blocks[k].is_join]
        if block.is_join:
            parameters = tuple(node.name for node in block.nodes)
            yield Row("join", name, "", parameters, {n.name: n.type for n in block.nodes if n.type})
        else:
            if block.id and len(self.blocks) > 2:
                yield Row("block", name, "", (), {})
            yield from (self._node_row(n) for n in block.nodes if n.name not in self._shorthands)
        tensors = self._operands(block.result_tensors, [])
        numbers = self._operands([], block.result_numbers)
        if block.jump:
            yield Row("jump", f"{name}.end", f"b{block.jump}", (*numbers, *tensors), {})
        elif block.open or len(ways) > 1:
            sides = {f"b{way.id}": self.condition(way) or "otherwise" for way in ways}
            first = next(iter(sides.values()), "")
            args = (*sides, *["open"] * block.open)
            yield Row("branch", f"{name}.end", first, args, sides if len(ways) > 1 else {})
        elif not ways:
            yield Row("output", "output", "output", (*tensors, *numbers), {})

    def rows(self) -> list[Row]:
        return [row for block in self.blocks.values() for row in self._block_rows(block)]

    def print_tabular(self) -> None:
        """Print a row for each node and each branch. An `open` side has not been recorded yet."""
        cells: list[Sequence[str]] = [Row._fields]
        for row in self.rows():
            kwargs = ", ".join(f"{key}: {value}" for key, value in row.kwargs.items())
            cells.append((*row[:3], f"({', '.join(row.args)})", f"{{{kwargs}}}"))
        rules = ["-" * max(map(len, column)) for column in zip(*cells, strict=True)]
        print(*aligned([cells[0], rules, *cells[1:]]), sep="\n")

    def to_dot(self) -> Dot:
        """The blocks and their kernels in Graphviz's language."""
        conditions = {number: self.condition(block) for number, block in self.blocks.items()}
        return Dot(_dot.draw(self.name, self.blocks, conditions, self.steps))

    def _repr_svg_(self) -> str | None:
        return self.to_dot()._repr_svg_()


class Dot(str):
    """DOT source, which a notebook shows as a picture if Graphviz is installed."""

    def _repr_svg_(self) -> str | None:
        if not shutil.which("dot"):
            return None
        command = ["dot", "-Tsvg"]
        done = subprocess.run(
            command, input=self, encoding="utf-8", capture_output=True, check=True
        )
        return done.stdout
