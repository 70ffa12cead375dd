"""Puts an export's files in their folder, where it replaces only those of an earlier export."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

_OPENING = re.compile(rb"/\* .*, exported by Rushlight \d")
_STAGING = ".rushlight-"
_LONGEST_OPENING = 4096
_LONGEST_HEADER = 100_000_000  # that the safetensors format allows


def _was_exported(path: Path) -> bool:
    """C files say so in their first line, and safetensors files in their metadata."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        if path.suffix != ".safetensors":
            return bool(_OPENING.match(file.readline(_LONGEST_OPENING)))
        length = int.from_bytes(file.read(8), "little")
        if length > _LONGEST_HEADER:
            return False
        try:
            return "rushlight.version" in json.loads(file.read(length))["__metadata__"]
        except (ValueError, LookupError, TypeError, RecursionError):
            return False


def _check_replaceable(path: Path) -> None:
    if path.is_dir():
        raise IsADirectoryError(f"cannot write {path}, which is a folder")
    if os.path.lexists(path) and not _was_exported(path):
        raise FileExistsError(
            errno.EEXIST,
            "export would replace a file that it did not write; "
            "move that, or choose another folder or name=",
            str(path),
        )


@contextlib.contextmanager
def _cleared(directory: Path) -> Iterator[None]:
    """Exports to one folder take turns, so any staging folder there is that of a killed one."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # where the file system has no such locks
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            for staging in directory.glob(_STAGING + "[a-z0-9_]" * 8):
                shutil.rmtree(staging, ignore_errors=True)
        yield
    finally:
        os.close(descriptor)


def write_files(directory: Path, files: dict[str, bytes]) -> None:
    """The earlier files are replaced only once all the new ones are on the folder's disk."""
    for name in files:
        _check_replaceable(directory / name)
    missing = [folder for folder in (directory, *directory.parents) if not folder.exists()]
    try:
        directory.mkdir(parents=True, exist_ok=True)
        with (
            _cleared(directory),
            tempfile.TemporaryDirectory(prefix=_STAGING, dir=directory) as staging,
        ):
            for name, contents in files.items():
                Path(staging, name).write_bytes(contents)
            for name in files:
                Path(staging, name).replace(directory / name)
    except BaseException:
        with contextlib.suppress(OSError):
            for folder in missing:
                folder.rmdir()
        raise
