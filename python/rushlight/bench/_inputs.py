"""Fresh values for a benchmark's inputs."""

from __future__ import annotations

import copy
import numbers
from typing import Any, TypeVar

import torch
from torch import nn

T = TypeVar("T")


class Randomizer:
    """Rebuilds one set of inputs. Whatever was shared within it stays shared."""

    def __init__(self, generator: torch.Generator | None = None) -> None:
        self.generator = generator
        self.replaced = 0
        self._rebuilt: dict[int, Any] = {}
        self._memories: dict[tuple[int, torch.dtype], torch.Tensor] = {}

    def rebuild(self, value: Any, place: str) -> Any:
        if value is None or isinstance(value, (numbers.Number, str)):
            return value
        if id(value) not in self._rebuilt:
            self._rebuilt[id(value)] = self._rebuild_new(value, place)
        return self._rebuilt[id(value)]

    def _rebuild_new(self, value: Any, place: str) -> Any:
        cls = type(value)
        if cls is torch.Tensor or cls is nn.Parameter:
            return self._tensor(value, place)
        if isinstance(value, dict):
            rebuilt = copy.copy(value)
            for key, item in value.items():
                rebuilt[key] = self.rebuild(item, f"{place}[{key!r}]")
            return rebuilt
        if isinstance(value, tuple) and hasattr(cls, "_fields"):
            fields = zip(cls._fields, value, strict=True)
            return cls._make(self.rebuild(item, f"{place}.{name}") for name, item in fields)
        # The last are the named tuples that C defines, such as what `topk` returns.
        if cls in (list, tuple, torch.Size) or (
            isinstance(value, tuple) and hasattr(cls, "n_fields")
        ):
            return cls([self.rebuild(item, f"{place}[{k}]") for k, item in enumerate(value)])
        raise RuntimeError(f"cannot randomize the {cls.__qualname__} at {place}")

    def _normal(self, shape: Any, like: torch.Tensor) -> torch.Tensor:
        """Drawn in a wide type, since PyTorch has no normal draws in FP8."""
        wide = like.dtype if like.dtype in (torch.float64, torch.complex128) else torch.float32
        wide = torch.complex64 if like.is_complex() and wide is torch.float32 else wide
        values = torch.randn(shape, dtype=wide, device="cpu", generator=self.generator)
        return values.to(like.device, like.dtype)

    def _strided(self, tensor: torch.Tensor) -> torch.Tensor:
        """Replaces the whole storage, so that gaps, repeats and overlaps all stay as they were."""
        storage = tensor.untyped_storage()
        key = storage.data_ptr(), tensor.dtype
        if key not in self._memories:
            self._memories[key] = self._normal(storage.nbytes() // tensor.element_size(), tensor)
        memory = self._memories[key].untyped_storage()
        fresh = tensor.new_empty(0).set_(
            memory, tensor.storage_offset(), tensor.shape, tensor.stride()
        )
        return fresh.conj() if tensor.is_conj() else fresh

    def _tensor(self, tensor: torch.Tensor, place: str) -> torch.Tensor:
        if not (tensor.is_floating_point() or tensor.is_complex()):
            return tensor
        if tensor.is_nested or tensor.is_mkldnn:
            kind = "nested" if tensor.is_nested else "oneDNN"
            raise RuntimeError(f"cannot randomize the {kind} tensor at {place}")
        fresh = tensor.detach()
        if tensor.layout is torch.strided:
            fresh = self._strided(fresh)
        else:
            fresh = fresh.clone().coalesce() if tensor.is_sparse else fresh.clone()
            fresh.values().copy_(self._normal(fresh.values().shape, tensor))
        self.replaced += 1
        if isinstance(tensor, nn.Parameter):
            return nn.Parameter(fresh, tensor.requires_grad)
        return fresh.requires_grad_(tensor.requires_grad)


def randomize_input(inputs: T, generator: torch.Generator | None = None) -> T:
    """Rebuild lists, tuples, named tuples and dicts with normal values in each floating tensor.

    Layout, `requires_grad` and shared identity are kept. Integer and boolean tensors, numbers,
    strings and `None` stay as they are, and any other type raises `RuntimeError`.
    """
    rebuilt: T = Randomizer(generator).rebuild(inputs, "inputs")
    return rebuilt


def randomized(calls: T, seed: int) -> tuple[T, int]:
    """The same values for the same seed, with the count of tensors. No other stream moves."""
    randomizer = Randomizer(torch.Generator().manual_seed(seed))
    return randomizer.rebuild(calls, "calls"), randomizer.replaced
