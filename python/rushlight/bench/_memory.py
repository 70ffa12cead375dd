"""How much memory an engine needs for a workload."""

from __future__ import annotations

import ctypes
import gc
from collections.abc import Callable
from pathlib import Path

import torch

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def _call_glibc(name: str, *arguments: int) -> None:
    if function := getattr(ctypes.CDLL(None), name, None):
        function(*arguments)


def keep_freed_memory() -> None:
    """Whether glibc gives a large block back is luck, and its page faults can outweigh the work."""
    _call_glibc("mallopt", _M_TRIM_THRESHOLD, 2**31 - 1)
    _call_glibc("mallopt", _M_MMAP_MAX, 0)


def _status(field: str) -> int:
    for line in Path("/proc/self/status").read_text().splitlines():
        if line.startswith(f"{field}:"):
            return int(line.split()[1]) * 1024
    return 0


def in_use(device: str) -> int:
    """Bytes. On the CPU this asks the system, since engines keep memory outside PyTorch too."""
    gc.collect()
    if device != "cpu":
        return torch.cuda.memory_allocated(device)
    _call_glibc("malloc_trim", 0)
    return _status("RssAnon")


def peak_during(work: Callable[[], object], device: str) -> int:
    before = in_use(device)
    if device != "cpu":
        torch.cuda.reset_peak_memory_stats(device)
        work()
        return torch.cuda.max_memory_allocated(device)
    work()
    # Since `keep_freed_memory`, a page that has been touched stays.
    return max(before, _status("RssAnon"))
