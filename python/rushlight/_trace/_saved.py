"""A tensor that autograd saves while a call is recorded."""

from __future__ import annotations

import torch

from rushlight._torch import _private

OVERWRITTEN = "a tensor needed for gradients has been modified by an inplace operation"
SAVES_NOTHING = "rushlight.saves_nothing"  # in the metadata of a custom function's node


class Saved:
    """What a node keeps for a tensor that it saves. Without the tensor it is a hole."""

    __slots__ = ("__weakref__", "tensor", "version")

    def __init__(self, tensor: torch.Tensor, version: int) -> None:
        self.tensor: torch.Tensor | None = tensor
        self.version = version

    def is_intact(self) -> bool:
        return self.tensor is None or _private.version_of(self.tensor) == self.version

    def unpack(self) -> torch.Tensor:
        if self.tensor is None or not self.is_intact():
            raise RuntimeError(OVERWRITTEN)
        return self.tensor
