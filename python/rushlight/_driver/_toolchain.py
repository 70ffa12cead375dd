"""The C compiler and the cache of kernels, and what the user is told when either fails."""

from __future__ import annotations

import importlib.util
import os
import stat
import warnings

from rushlight import _core
from rushlight._errors import FallbackWarning

_said: set[str] = set()


def _zig() -> bytes:
    spec = importlib.util.find_spec("ziglang")
    return (
        os.fsencode(os.path.join(os.path.dirname(spec.origin), "zig"))
        if spec and spec.origin
        else b""
    )


_core.start_toolchain(_zig())


def compiler_advice() -> str:
    if os.environ.get("CC", "").strip():
        return "Name GCC 11 or Clang 14 or a later one in CC, or unset it"
    return 'Run pip install "rushlight[cc]", or install GCC 11 or Clang 14 or a later one'


def cache_problem() -> str | None:
    folder = _core.toolchain()[2]
    try:
        about = os.stat(folder)
    except OSError as error:
        return f"{folder or 'no folder is set'}: {error.strerror}"
    if about.st_uid != os.geteuid():
        return f"{folder} belongs to another user"
    if about.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        return f"others may write to {folder}, which chmod go-w would stop"
    if not os.path.isdir(folder) or not os.access(folder, os.W_OK):
        return f"{folder} cannot be written"
    return None


def _warn_once(message: str, category: type[Warning]) -> None:
    if message not in _said:
        _said.add(message)
        warnings.warn(message, category, stacklevel=9)


def report_compiler(failure: str) -> None:
    problem = f"Rushlight runs PyTorch's operators instead of native kernels: {failure}"
    _warn_once(f"{problem}. {compiler_advice()}.", FallbackWarning)


def review_cache() -> None:
    """Once the compiler has run."""
    if problem := cache_problem():
        problem = f"Rushlight cannot cache its kernels, so each process compiles them: {problem}"
        _warn_once(f"{problem}. RUSHLIGHT_CACHE_DIR names another folder.", RuntimeWarning)
