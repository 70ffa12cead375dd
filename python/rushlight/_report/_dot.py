"""Draws a program's blocks and their steps in Graphviz's language."""

from __future__ import annotations

import html
import textwrap
from collections.abc import Iterator, Mapping, Sequence

from rushlight._report._facts import Block, Step, source_lines

_COLOURS = {
    "kernel": "#dbeafe",
    "routine": "#e5e7eb",
    "draw": "#fef3c7",
    "host": "#fee2e2",
    "python": "#fee2e2",
}
_WIDTH = 60


def _text(words: str) -> str:
    """Any text as part of an HTML label, where Graphviz would also act on a backslash."""
    printable = "".join(c if c.isprintable() else "?" for c in words)
    lines = textwrap.wrap(printable, _WIDTH) or [" "]
    return "<br/>".join(html.escape(line).replace("\\", "\\\\") for line in lines)


def _cells(block: Block, steps: Sequence[Step]) -> Iterator[str]:
    returns = not (block.successors or block.jump or block.open)
    ending = ", a join" if block.is_join else ", returns" if returns else ""
    yield f'<td colspan="3" align="left"><b>b{block.id}{ending}</b></td>'
    for step in steps:
        for work in step.works:
            texts = (step.kind, work.summary(), source_lines(work.origins))
            style = f'align="left" balign="left" bgcolor="{_COLOURS[step.kind]}"'
            yield "".join(f"<td {style}>{_text(text)}</td>" for text in texts)


def draw(
    name: str, blocks: Mapping[int, Block], conditions: Mapping[int, str], steps: Sequence[Step]
) -> str:
    lines = [
        'node [shape=plain, fontname="Helvetica", fontsize=11]',
        'edge [fontname="Helvetica", fontsize=10]',
        f"b0 [shape=box, style=rounded, label=<{_text(name)}>]",
    ]
    steps_by_block: dict[int, list[Step]] = {number: [] for number in blocks}
    for step in steps:
        steps_by_block[step.block].append(step)
    for number, block in blocks.items():
        if number:
            rows = "".join(f"<tr>{row}</tr>" for row in _cells(block, steps_by_block[number]))
            table = f'<table cellborder="0" cellspacing="0" cellpadding="4">{rows}</table>'
            lines.append(f"b{number} [label=<{table}>]")
        if block.jump:
            lines.append(f'b{number} -> b{block.jump} [style=bold, label=" jump"]')
        if number and not block.is_join:
            label = conditions[number] and f"{conditions[number]}, {source_lines([block.origin])}"
            lines.append(f"b{block.parent} -> b{number} [label=< {_text(label.rstrip(', '))}>]")
        if block.open:
            lines.append(f'open{number} [shape=box, style="rounded,dashed", label="open"]')
            lines.append(f'b{number} -> open{number} [style=dashed, label=" otherwise"]')
    return "digraph program {\n" + "".join(f"    {line};\n" for line in lines) + "}\n"
