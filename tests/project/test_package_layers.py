"""The package's folders and top-level modules use each other without a circle."""

import ast
import collections
import graphlib
import importlib.util
from pathlib import Path

import rushlight

PACKAGE = Path(rushlight.__file__).parent
PARTS = {path.name.partition(".")[0] for path in PACKAGE.iterdir()}


def imported_by(path):
    """Also inside functions and for type checking."""
    package = ".".join(path.relative_to(PACKAGE.parent).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def test_no_circle():
    uses = collections.defaultdict(set)
    for path in PACKAGE.rglob("*.py"):
        user = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for name in imported_by(path):
            root, part, *_ = (*name.split("."), "")
            if root == "rushlight":
                uses[user] |= {part if part in PARTS else "__init__"} - {user}
    order = list(graphlib.TopologicalSorter(uses).static_order())
    assert order.index("_torch") < order.index("_record") < order.index("_driver")


def test_few_files_lie_outside_the_folders():
    assert len([*PACKAGE.glob("*.py"), *PACKAGE.glob("*.pyi")]) <= 12
