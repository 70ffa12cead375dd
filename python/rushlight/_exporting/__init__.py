"""`export`: a function, with its state and draws, as plain C. See docs/export.md."""

from __future__ import annotations

import dataclasses
import linecache
import os
import types
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from rushlight import _core
from rushlight._api import function_of
from rushlight._driver._capture import definition
from rushlight._errors import CaptureError
from rushlight._exporting.examples import Examples
from rushlight._exporting.folder import write_files
from rushlight._exporting.interface import Interface
from rushlight._exporting.places import Unexportable
from rushlight._exporting.rehearsal import Rehearsal

_SUFFIXES = (".c", ".h", "_example.c", ".safetensors", "_example.safetensors")


class ExportError(CaptureError):
    """A function does something that C cannot do without Python or PyTorch."""


class Untaken(NamedTuple):
    """A side of a branch that no example took."""

    file: str
    line: int
    condition: str

    def __str__(self) -> str:
        source = linecache.getline(self.file, self.line).strip()
        return f"{self.file}:{self.line}: {self.condition}" + f"\n    {source}" * bool(source)


@dataclasses.dataclass(frozen=True)
class Exported:
    """What `export` has written."""

    files: list[Path]
    untaken: list[Untaken]

    def __str__(self) -> str:
        lines = [f"Wrote {', '.join(f.name for f in self.files)} in {self.files[0].parent}."]
        if self.untaken:
            lines += ["No example took these sides, so reaching one returns a status:"]
        return "\n".join([*lines, *map(str, self.untaken)])


def _uncompiled(fn: Callable[..., Any]) -> Any:
    try:
        original = function_of(fn)._original
    except TypeError:
        return fn
    return types.MethodType(original, fn.__self__) if isinstance(fn, types.MethodType) else original


def _default_name(fn: Any) -> str:
    name = str(getattr(fn, "__name__", type(fn).__name__)).strip("_").lower()
    return "program" if _core.why_bad_name(name) else name


def export(
    fn: Callable[..., Any],
    example_calls: Iterable[Any],
    directory: str | os.PathLike[str],
    name: str | None = None,
) -> Exported:
    """Write a function, a method or an `nn.Module` as C that needs neither Python nor PyTorch.

    The examples are run in order, and then everything that they changed is put back.

    Args:
        example_calls: A tuple of arguments, or a dict of keywords, for each call. The program has
            the paths that they take, and a size that differs between them stays free.
        directory: Gets `name.c`, `name.h`, `name.safetensors`, and an example with its data.
        name: Begins the names of the files and of the C API. By default it is the function's.

    Raises:
        ExportError: The function does something that only Python or PyTorch can do.
        FileExistsError: One of the files exists and is not from an export. Nothing is written.
    """
    if not callable(fn):
        raise TypeError(f"export() needs a function or an nn.Module, not {type(fn).__name__}")
    fn, folder = _uncompiled(fn), Path(directory)
    name = _default_name(fn) if name is None else name
    if problem := _core.why_bad_name(name):
        raise ValueError(problem)
    title, file, line = definition(fn)
    try:
        examples = Examples(fn, example_calls)
        rehearsal = Rehearsal(examples)
        variants = rehearsal.record()
        with rehearsal.grad_mode():
            interface = Interface(examples, variants)
        outcomes = rehearsal.run_eagerly(interface.links.state)
        contents, sides = interface.export(name, outcomes, file, line)
    except Unexportable as refusal:
        raise ExportError(f"{title} ({file}:{line}) cannot be exported: {refusal}") from None
    files = {name + suffix: data for suffix, data in zip(_SUFFIXES, contents, strict=True)}
    write_files(folder, files)
    return Exported([folder / name for name in files], [Untaken(*side) for side in sides])
