"""The prices of recordings and programs. src/binding/run/budget.c counts the runs.

Prices are nanoseconds on a current core, fitted to the times of many recordings and rounded up.
"""

from __future__ import annotations

import math

from rushlight import _core

ALLOWANCE = 2e9  # of the three seconds that a job may lose, since machines differ
DEAR_RECORDING = ALLOWANCE / 10
_LEFT_AFTER_FIRST_PROGRAM = 0.25  # of the allowance, however large that program is
_MOST_OUTLAY, _OUTLAY_PER_WORK = ALLOWANCE * 5 / 4, 1 / 8  # whatever it has overdrawn
_LARGE_RECORDINGS = 2  # that a first program may take beyond the allowance

# What eager takes.
_INSTRUCTION, _OPERATOR, _NUMPY_CALL, _ELEMENT = 15, 2_500, 300, 1
# What a recording takes.
_RECORDING = 700_000
# Of a segment. Later ones are unlikely to be its last, and each keeps a program in memory.
_USUAL_RECORDINGS, _SURCHARGE = 8, 10_000_000
_HOOKED_INSTRUCTION, _RECORDED_OPERATOR, _LOWERED_CALL = 600, 30_000, 50_000
_NODE, _PROBE, _KEYED_OBJECT = 15_000, 600, 4_000
_COMPILER_START, _KERNEL_BYTE = 40_000_000, 10_000
# What a program takes beyond eager where it leaves work to PyTorch or to Python.
_HOST_CALL, RESUMING, TEMPLATE_NODE = 1_000, 50_000, 15_000

_WASTE_PER_PRICE = 1 / 16  # at which a variant is dropped
_IDLE_WORK_PER_WASTE = 1024


def _eager_overhead(recording: _core.Recording) -> float:
    """Half of an operator's price is its call from Python, which a backward pass lacks."""
    operators = recording.operators - recording.numpy_operators
    called_from_python = min(operators, recording.instructions / 2)
    return (
        recording.instructions * _INSTRUCTION
        + recording.numpy_calls * _NUMPY_CALL
        + (operators + called_from_python) * _OPERATOR / 2
    )


def _price_of(recording: _core.Recording) -> float:
    return (
        _RECORDING
        + recording.instructions * _HOOKED_INSTRUCTION
        + recording.operators * _RECORDED_OPERATOR
        + recording.numpy_calls * _LOWERED_CALL
        + recording.elements * _ELEMENT
        + recording.nodes * _NODE
        + recording.probes * _PROBE
        + recording.objects * _KEYED_OBJECT
    )


def _price_of_kernels(recording: _core.Recording) -> float:
    """As with an empty cache, so that a warm one changes no decision."""
    return recording.kernel_bytes and _COMPILER_START + recording.kernel_bytes * _KERNEL_BYTE


class Budget(_core.Budget):
    """Of a function with its later segments and its backward passes, or of a region."""

    def __init__(self, allowance: float, unlimited: bool) -> None:
        self.balance, self.unlimited = allowance, unlimited
        self.reserve = allowance * _LEFT_AFTER_FIRST_PROGRAM
        self.outlay = 0.0  # all that its recordings have cost
        self.forgiven = self.largest = 0.0  # of first programs' prices: in all, and the highest
        self.waste: str | None = None  # what has cost more than it saved since the last recording

    def _appraise(self, recording: _core.Recording, variant: _core.Variant) -> None:
        """Native work surely saves most of eager's overhead, but perhaps none of its arithmetic."""
        overhead, arithmetic = _eager_overhead(recording), recording.elements * _ELEMENT
        spared = max(overhead - recording.host_calls * _OPERATOR, 0)
        hosts = (recording.host_calls + recording.handovers) * _HOST_CALL
        nodes = recording.nodes + 1
        self.recorded_work = overhead + arithmetic
        fused = (recording.elements - recording.products) * _ELEMENT * 3 / 4
        # Runs count a loop's nodes many times, and those after it, which may be large, only once.
        if not (variant.has_loops and 0 < variant.work < self.recorded_work / nodes):
            variant.work = self.recorded_work / nodes
            variant.saving = (spared / 2 + arithmetic / 16 - hosts) / nodes
            variant.cost = variant.work - (spared * 15 / 16 + fused - hosts) / nodes
        variant.served_at = self.work
        self.waste = (
            "nearly all its work is left to PyTorch or to Python" if variant.saving < 0 else None
        )

    def note_recording(
        self, recording: _core.Recording, variant: _core.Variant, earlier: int, is_first: bool
    ) -> float:
        """Gives its price, even if none of it is kept. Its segment has had `earlier` ones."""
        self._appraise(recording, variant)
        price = _price_of(recording) + _SURCHARGE * (earlier >= _USUAL_RECORDINGS)
        self.dearest = max(self.dearest, price)
        price += _price_of_kernels(recording)
        floor = min(self.balance, self.reserve) if is_first else -math.inf
        self.outlay += price
        self.forgiven += max(floor - (self.balance - price), 0)
        self.largest = max(self.largest, price * is_first)
        self.balance = max(self.balance - price, floor)
        variant.credit = variant.most_credit = variant.most_credit + price * _WASTE_PER_PRICE
        self.most_credit = max(self.most_credit, variant.most_credit)
        self.credit = max(self.credit, variant.credit)
        return price

    def is_too_dear(self, recording: _core.Recording) -> bool:
        """For one that is still running, and of whose path there are countless others."""
        return not self.unlimited and _price_of(recording) > ALLOWANCE / 2

    def forgives(self) -> bool:
        """A first program may be of any size, but may not take recordings without end."""
        return self.unlimited or self.forgiven <= self.reserve + _LARGE_RECORDINGS * self.largest

    def has_room(self) -> bool:
        """Whether the job can bear a recording that no balance pays for."""
        most = _MOST_OUTLAY + self.largest + self.work * _OUTLAY_PER_WORK
        return self.unlimited or self.outlay < most

    def grant(self, amount: float) -> None:
        """For recordings of another kind, to which the prices so far do not apply."""
        self.balance, self.dearest = max(self.balance, 0) + amount, 0

    def foresee_many_paths(self) -> None:
        """Each further call that takes a new one makes it less likely that all of them will fit."""
        if not self.unlimited:
            self.balance = min(self.balance, self.balance / 2)

    def note_waste(self, variant: _core.Variant, amount: float, reason: str) -> None:
        if not self.unlimited:
            self.balance -= amount
            self.credit -= amount
            variant.credit -= amount
            self.waste = reason

    def is_idle(self, variant: _core.Variant) -> bool:
        """Whether calls need it so rarely that recording it each time would hardly show."""
        return self.work - variant.served_at > variant.most_credit * _IDLE_WORK_PER_WASTE
