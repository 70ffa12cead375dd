"""What a recording on a GPU ended with, and whether a run of its plan ends the same."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch

from rushlight._trace._generators import generator_state

BLANK = 0xA5  # the byte that a recording fills `empty` with

# By element size. Sums may run in another order, and a false alarm costs only speed.
_TOLERANCE = {8: 1e-10, 4: 1e-4, 2: 2e-2, 1: 0.0}
_LARGEST_PIECE = 1 << 20
_MOST_ON_CPU = 1 << 16  # below this, loading the GPU's kernels for a comparison takes longer


def _pieces(tensor: torch.Tensor) -> Iterator[torch.Tensor]:
    """Flat parts, each small enough for its comparison to take little memory."""
    if tensor.numel() <= _LARGEST_PIECE:
        placed = tensor.detach().to("cpu" if tensor.numel() <= _MOST_ON_CPU else tensor.device)
        dense = placed.resolve_conj().resolve_neg().contiguous()
        yield dense.as_strided((dense.numel(),), (1,))
        return
    for half in tensor.detach().chunk(2, tensor.shape.index(max(tensor.shape))):
        yield from _pieces(half)


def _typical(values: torch.Tensor) -> float:
    """The median magnitude, which a few huge values, as in a mask, do not move."""
    magnitudes = values[:: len(values) // 4096 | 1].cpu().double().abs()
    magnitudes = magnitudes[(magnitudes > 0) & magnitudes.isfinite()]
    return float(magnitudes.median()) if len(magnitudes) else 0.0


def _as_tensor(value: Any) -> Any:
    """A float from a GPU has most often been a float32."""
    if type(value) is float:
        return torch.tensor(value, dtype=torch.float32, device="cpu")
    return torch.tensor(value, device="cpu") if isinstance(value, int) else value


class Expected:
    def __init__(
        self,
        values: list[Any],
        written: list[torch.Tensor],
        generators: list[Any],
        blanks: bool,
        halves: bool,
    ) -> None:
        """`values` are the tensors and numbers that the call hands on; None stands for any."""
        self.written, self.generators, self.blanks = written, generators, blanks
        self.least_tolerance = _TOLERANCE[2] if halves else 0.0
        undone = {tensor.untyped_storage().data_ptr() for tensor in written}
        self.values = [
            value.detach().clone()
            if isinstance(value, torch.Tensor) and value.untyped_storage().data_ptr() in undone
            else _as_tensor(value)
            for value in (*values, *written)
        ]
        self.states = [generator_state(generator) for generator in generators]

    def difference(self, values: list[Any], generators: list[Any]) -> str | None:
        """Takes what the run hands on, while the inputs are as it has left them."""
        if [generator_state(generator) for generator in generators] != self.states:
            return "a generator ends in another state"
        got = [*map(_as_tensor, values), *self.written]
        if len(got) != len(self.values):
            return "it takes another path"
        pairs = [(a, b) for a, b in zip(got, self.values, strict=True) if b is not None]
        # A result that should be zero holds only the rounding of the values that cancelled in it.
        floor = 1e-3 * max(
            (_typical(next(_pieces(want))) for _, want in pairs if want.is_floating_point()),
            default=0.0,
        )
        for have, want in pairs:
            if (have.dtype, have.shape, have.device) != (want.dtype, want.shape, want.device):
                return f"a {_described(want)} comes out as a {_described(have)}"
            for piece, wanted in zip(_pieces(have), _pieces(want), strict=True):
                if (place := self._first_wrong(piece, wanted, floor)) is not None:
                    return (
                        f"a {_described(want)} has {piece[place].item()} "
                        f"where eager has {wanted[place].item()}"
                    )
        return None

    def _first_wrong(self, got: torch.Tensor, want: torch.Tensor, floor: float) -> int | None:
        size = want.element_size()
        got_bytes, want_bytes = (x.view(torch.uint8).view(-1, size) for x in (got, want))
        wrong = (got_bytes != want_bytes).any(1)
        if self.blanks:
            wrong &= (want_bytes != BLANK).any(1)
        if wrong.any() and (want.is_floating_point() or want.is_complex()):
            tolerance = _TOLERANCE[size // 2 if want.is_complex() else size]
            tolerance = tolerance and max(tolerance, self.least_tolerance)
            wide = torch.complex128 if want.is_complex() else torch.float64
            got, want = got.to(wide), want.to(wide)
            scale = max(_typical(want.abs()), floor)
            wrong &= ~got.isclose(want, tolerance, tolerance * scale, equal_nan=True)
        return int(wrong.nonzero()[0]) if wrong.any() else None


def _described(tensor: torch.Tensor) -> str:
    return f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}"
