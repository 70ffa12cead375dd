"""Memory that other processes can see, where no write may be undone."""

from __future__ import annotations

from pathlib import Path

import torch

from rushlight._trace._session import current


def _is_mapped_shared(address: int) -> bool:
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        span, permissions, *_ = line.split()
        start, end = (int(bound, 16) for bound in span.split(b"-"))
        if start <= address < end:
            return permissions.endswith(b"s")
    return False


def vet_write(tensor: torch.Tensor) -> None:
    """For a tensor on the CPU that is older than the recording."""
    storage = tensor.untyped_storage()
    if storage.is_shared() or (not storage.resizable() and _is_mapped_shared(storage.data_ptr())):
        current().recording.ask_for_python(
            "it writes to memory that is shared with other processes"
        )
