"""What `freeze=True` and `mode="max-autotune"` add to a recording."""

from __future__ import annotations

import sys

import torch

from rushlight import _core
from rushlight._torch import _private


def _address(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


class Weights:
    """Which of a function's weights may be frozen, by all that its recordings have seen."""

    def __init__(self) -> None:
        # By place: the identity, version and sample, or None once one of those has changed.
        self.states: dict[int, tuple[int, int, int] | None] = {}
        # By address. They are held, so that no new memory can pass for a frozen weight's.
        self.frozen: dict[int, torch.UntypedStorage] = {}
        self.written: set[int] = set()

    def freeze(self, recording: _core.Recording) -> bool:
        """False if the path writes to a weight that earlier programs have frozen."""
        inputs = recording.weights()
        self.written.update(_address(tensor) for _, tensor, _, _, writes in inputs if writes)
        if self.written & self.frozen.keys():
            self.frozen.clear()
            return False
        chosen = []
        for number, tensor, place, sample, _ in inputs:
            if not sample or tensor.is_inference() or _address(tensor) in self.written:
                continue
            state = id(tensor), _private.version_of(tensor), hash(sample)
            if self.states.setdefault(place, state) == state:
                self.frozen[_address(tensor)] = tensor.untyped_storage()
                chosen.append(number)
            else:
                self.states[place] = None
        recording.freeze(chosen)
        return True


def tune(recording: _core.Recording) -> None:
    """On a terminal, one line counts the steps that have to be timed."""
    shown = False

    def show(done: int, total: int) -> None:
        nonlocal shown
        if sys.stderr.isatty():
            shown = True
            print(f"\rRushlight is tuning step {done + 1} of {total}", end="", file=sys.stderr)

    try:
        recording.tune(show)
    finally:
        if shown:
            print("\r\033[K", end="", file=sys.stderr)
