"""Writes operators.md from the core's lowering table."""

import itertools
from pathlib import Path

from rushlight import _core

PAGE = Path(__file__).with_name("operators.md")


def page() -> str:
    aten = [name for name in _core.lowered_operators() if "." not in name]
    names = sorted(set(aten), key=lambda name: (name.lstrip("_"), name))
    rows = [
        f"| {letter} | {', '.join(f'`{name}`' for name in group)} |"
        for letter, group in itertools.groupby(names, key=lambda name: name.lstrip("_")[0])
    ]
    return "\n".join(
        [
            "# Native operators",
            "",
            f"These {len(names)} ATen operators are compiled, with their in-place, `out=` and",
            "`_foreach_` forms. So is whatever PyTorch builds from them, such as `linear`,",
            "`matmul`, `dropout` and `cross_entropy`. Any other operator, and any of these on",
            "complex numbers or with an unusual option, is a call to PyTorch, which",
            "`stats(f).host_ops` lists.",
            "",
            "`python docs/list_operators.py` writes this page.",
            "",
            "| | Operators |",
            "| --- | --- |",
            *rows,
            "",
        ]
    )


if __name__ == "__main__":
    PAGE.write_text(page())
