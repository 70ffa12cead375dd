"""The folders of src/binding are layers: each uses only those before it. Its stub is true."""

import ast
import enum
import re
from pathlib import Path

import pytest

from rushlight import _core

BINDING = Path(__file__).resolve().parents[2] / "src" / "binding"
# The headers at the top that include nothing come first, and the other files there last.
LAYERS = ("leaves", "cpython", "torch", "numpy", "run", "record", "merge", "inspect", "top")
MOST_FILES_AT_THE_TOP = 12

_COMMENT = re.compile(r"/\*.*?\*/", re.DOTALL)
_INCLUDE = re.compile(r'^#\s*include "(.*)"', re.MULTILINE)
_OUTERMOST = r"^(?!static|typedef|extern)\w[\w *]*?\b(rush_\w+)"
_DEFINITION = re.compile(_OUTERMOST + r"(?:\([^;{]*\{|(?:\[\w*\])? =|;)", re.MULTILINE)
_DECLARATION = re.compile(rf"^extern .*|{_OUTERMOST}\([^;{{]*;", re.MULTILINE)


@pytest.fixture(scope="module")
def sources() -> dict[str, str]:
    return {
        path.relative_to(BINDING).as_posix(): _COMMENT.sub("", path.read_text())
        for path in BINDING.rglob("*.[ch]")
    }


def layer_of(name: str, sources: dict[str, str]) -> int:
    if "/" in name:
        return LAYERS.index(name.split("/")[0])
    is_leaf = name.endswith(".h") and not _INCLUDE.search(sources[name])
    return LAYERS.index("leaves" if is_leaf else "top")


def test_every_folder_is_a_layer(sources: dict[str, str]) -> None:
    assert {name.rpartition("/")[0] for name in sources} == {"", *LAYERS[1:-1]}


def test_few_files_are_at_the_top(sources: dict[str, str]) -> None:
    assert sum("/" not in name for name in sources) <= MOST_FILES_AT_THE_TOP


def test_no_file_includes_a_later_layer(sources: dict[str, str]) -> None:
    for name, text in sources.items():
        for header in _INCLUDE.findall(text):
            assert (BINDING.parent / header).exists() or header == "rushlight.h", (name, header)
            if header.startswith("binding/"):
                layer = layer_of(header.removeprefix("binding/"), sources)
                assert layer <= layer_of(name, sources), (name, header)


def test_no_file_names_a_symbol_of_a_later_layer(sources: dict[str, str]) -> None:
    homes = {symbol: name for name, text in sources.items() for symbol in _DEFINITION.findall(text)}
    assert homes["rush_hook"] == "record/hook.c"
    assert homes["rush_variant_type"] == "run/variant.c"
    for name, text in sources.items():
        for symbol in homes.keys() & re.findall(r"\w+", text):
            assert layer_of(homes[symbol], sources) <= layer_of(name, sources), (name, symbol)


def test_only_headers_declare(sources: dict[str, str]) -> None:
    declaring = {name for name, text in sources.items() if _DECLARATION.search(text)}
    assert "record/hook.h" in declaring
    assert not [name for name in declaring if name.endswith(".c")]


def test_the_stub_declares_the_enums_of_the_module() -> None:
    stub = ast.parse(Path(_core.__file__).with_name("_core.pyi").read_text())
    declared = {
        node.name: (base, [ast.unparse(line).removesuffix(" = ...") for line in node.body])
        for node in stub.body
        if isinstance(node, ast.ClassDef)
        for base in map(ast.unparse, node.bases)
        if base.startswith("enum.")
    }
    exported = {
        name: (f"enum.{value.__bases__[0].__name__}", list(value.__members__))
        for name, value in vars(_core).items()
        if isinstance(value, enum.EnumType)
    }
    assert "Exit" in exported
    assert declared == exported
