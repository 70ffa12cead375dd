"""What a recording must know about devices other than the CPU. src/binding calls these by name."""

from __future__ import annotations

import collections
import dataclasses
import operator
from collections.abc import Callable
from typing import Any

import torch

from rushlight._torch import _private
from rushlight._trace import _session
from rushlight._trace._tensors import strided_view
from rushlight._trace._validation import BLANK, Expected
from rushlight._weak import WeakTable


@dataclasses.dataclass
class Notes:
    """What one recording has met."""

    # Hears of the busiest device as the recording ends, and may raise to have it made again.
    on_ending: Callable[[torch.device], None] | None = None
    on_gpu: bool = False
    operators: collections.Counter[torch.device] = dataclasses.field(
        default_factory=collections.Counter
    )
    has_blanks: bool = False
    has_halves: bool = False  # operands of 16 bits, whose rounding wider results inherit
    expected: Expected | None = None


_notes: WeakTable[_session.Session, Notes] = WeakTable()


def notes_of(session: _session.Session) -> Notes:
    if not (notes := _notes.get(session)):
        notes = _notes[session] = Notes()
    return notes


def meet(found: torch.Tensor | torch.device) -> torch.device | None:
    """The device that an operator works on, given its first argument that is not on the CPU."""
    session = _session.current()
    device = found if isinstance(found, torch.device) else found.device
    if device.type in ("cpu", "meta"):
        return None
    if device.index is None:
        index = session.recording.probe(None, _private.index_getter(device.type))
        device = torch.device(device.type, index)
    if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
        session.recording.refuse("it is not yet recorded, and a CUDA graph is being captured")
    notes = notes_of(session)
    notes.operators[device] += 1
    notes.has_halves |= getattr(found, "dtype", None) in (torch.float16, torch.bfloat16)
    return device


def generator_for(device: torch.device, given: torch.Generator | None) -> Any:
    if given is not None:
        return given
    recording = _session.current().recording
    defaults = getattr(torch.get_device_module(device), "default_generators", ())
    if device.index >= len(defaults):
        recording.refuse(f"it draws on {device}, whose generator is unknown; pass generator=")
    return recording.probe(None, operator.getitem, defaults, device.index)


def copy_to_cpu(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().cpu()


def literal_call(tensor: torch.Tensor) -> tuple[Any, ...]:
    """A call that makes the tensor again."""
    options = {"dtype": tensor.dtype, "device": tensor.device}
    if not tensor.numel():
        return torch.empty, (tuple(tensor.shape),), options
    return torch.tensor, (tensor.tolist(),), options


def mark_blank(tensor: torch.Tensor) -> None:
    """Fills what `empty` has made, so that a rehearsal can tell which elements have no value."""
    notes_of(_session.current()).has_blanks = True
    size = tensor.untyped_storage().nbytes()
    strided_view(tensor, torch.uint8, (size,), (1,), 0, False, False).fill_(BLANK)


def note_ending(values: list[Any], written: list[torch.Tensor]) -> None:
    """The function has returned, and its run is not yet undone."""
    session = _session.current()
    notes = notes_of(session)
    for kind in sorted({device.type for device in notes.operators}):
        if torch.amp.is_autocast_available(kind):
            session.recording.probe(None, torch.get_autocast_dtype, kind)
    if notes.on_gpu:
        generators = session.recording.generators()
        notes.expected = Expected(values, written, generators, notes.has_blanks, notes.has_halves)
    elif notes.operators and notes.on_ending:
        notes.on_ending(notes.operators.most_common(1)[0][0])


failure_listeners: list[Callable[[str], None]] = []


def run_failed(cause: str | None, spoiled: bool) -> None:
    if cause:
        for listener in failure_listeners:
            listener(cause)
    if spoiled:
        raise RuntimeError(
            f"a compiled call failed on the GPU ({cause or 'out of memory'}) after it had begun to "
            "update tensors in place, so it cannot be made again"
        )
