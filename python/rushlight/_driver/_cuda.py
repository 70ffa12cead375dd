"""Which programs get CUDA kernels, and the checks that those must pass before they serve a call.

A function is first recorded with its CUDA tensors left to PyTorch's operators. That program is
always right, and is what every failure here comes back to.
"""

from __future__ import annotations

import ctypes
import dataclasses
import os
import sys
import warnings
import weakref
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from rushlight import _core
from rushlight._errors import FallbackWarning
from rushlight._record._signals import signals_deferred
from rushlight._torch import _private
from rushlight._trace import _devices
from rushlight._weak import WeakTable

if TYPE_CHECKING:
    from rushlight._driver._capture import Capture
    from rushlight._record._recording import Call
    from rushlight._trace._session import Session


@dataclasses.dataclass
class Gpu:
    device: torch.device
    number: int  # as the core knows the device
    handle: Any
    resident_threads: int
    draws_checked: bool = False


class NeedsGpu(Exception):
    """The recording is to be made again, as a program for this GPU."""

    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu


_gpus: dict[torch.device, Gpu] = {}
_every_fusion: WeakTable[Fusion, None] = WeakTable()
failure: str | None = None  # why this process makes no more CUDA kernels


def _warn(whose: str, cause: str) -> None:
    warnings.warn(
        f"Rushlight runs PyTorch's operators instead of {whose}: {cause}.",
        FallbackWarning,
        stacklevel=2,
    )


def give_up(cause: str) -> None:
    global failure
    first, failure = failure is None, failure or cause
    for fusion, _ in _every_fusion.items():
        fusion.drop_programs()
    if first:
        _warn("its own CUDA kernels", cause)


_devices.failure_listeners.append(give_up)


def find_nvrtc(major: str) -> str:
    """The library that is already loaded or on the system's path, or else the one from PyPI."""
    name = f"libnvrtc.so.{major}"
    try:
        ctypes.CDLL(name)
    except OSError:
        for folder in (f"cu{major}", "cuda_nvrtc"):
            for root in sys.path:
                if (path := Path(root, "nvidia", folder, "lib", name)).is_file():
                    # It looks for its other half by name alone.
                    for builtins in path.parent.glob("libnvrtc-builtins.so.*"):
                        ctypes.CDLL(str(builtins))
                    return str(path)
    return name


def _inverts_in_f64(device: torch.device) -> bool:
    """Versions of PyTorch differ in it, and this divisor's reciprocal shows the difference."""
    ones = torch.ones(1, dtype=torch.float32, device=device)
    return (ones / 1.1).equal(ones * (1 / 1.1))


def _open(device: torch.device) -> Gpu | None:
    if device.type != "cuda" or not torch.version.cuda or failure:
        return None
    if device not in _gpus:
        number = _core.device_of(torch.empty(0, device=device))
        try:
            opened = _core.open_gpu(
                number,
                device.index,
                os.fsencode(find_nvrtc(torch.version.cuda.partition(".")[0])),
                _private.stream_getter(device.index),
                _inverts_in_f64(device),
            )
        except OSError as error:
            give_up(str(error))
            return None
        _gpus[device] = Gpu(device, number, *opened)
    return _gpus[device]


def _draw_each_kind(count: int, generator: torch.Generator) -> tuple[torch.Tensor, ...]:
    like = torch.empty(count, dtype=torch.float32, device=generator.device)
    return (
        torch.empty_like(like).uniform_(generator=generator),
        torch.empty_like(like).normal_(generator=generator),
        torch.empty_like(like).random_(0, 1000, generator=generator),
        torch.empty_like(like).bernoulli_(0.5, generator=generator),
    )


class Fusion:
    """One function's use of GPUs."""

    def __init__(self, capture: Capture) -> None:
        self.capture = weakref.proxy(capture)
        self.rejection: str | None = None
        self.warns = True
        self.unguarded = 0
        _every_fusion[self] = None

    def drop_programs(self) -> None:
        variants = self.capture.variants
        variants[:] = [variant for variant in variants if not _core.home_of(variant)]

    def prepare(self, session: Session, variant: _core.Variant, gpu: Gpu | None) -> None:
        """Before each recording. A new variant goes to `gpu`, if one has been asked for."""
        options = self.capture.options
        if gpu and not variant.paths:
            _core.move_to_gpu(variant, gpu.handle, options.uses_graphs)
        notes = _devices.notes_of(session)
        notes.on_gpu = bool(_core.home_of(variant))
        if options.backend == "native" and not self.rejection and not gpu:
            notes.on_ending = _ask_for_gpu

    def keep(self, session: Session, variant: _core.Variant, call: Call) -> bool:
        """Plans the new path of a program for a GPU, which serves no call until it has passed."""
        variants = self.capture.variants
        place = variants.index(variant) if variant in variants else len(variants)
        del variants[place : place + 1]
        status, message, runs = session.recording.plan()
        self.capture.compiler_runs += runs
        if status == _core.Status.NO_COMPILER:
            give_up(message)
        elif status:
            self._reject(message)
        elif self._rehearse(session, variant, call) and self._draws_agree(variant):
            variants.insert(place, variant)
            self.capture.recordings += 1
            self.unguarded = 0
            return True
        return False

    def _reject(self, cause: str, warns: bool = True) -> None:
        self.rejection = cause
        self.drop_programs()
        if warns and self.warns and not failure:
            _warn("CUDA kernels for this function", cause)

    def _rehearse(self, session: Session, variant: _core.Variant, call: Call) -> bool:
        expected = _devices.notes_of(session).expected
        assert expected

        def judge(outcome: int, detail: Any) -> tuple[int, str | None]:
            done = outcome == _core.Exit.DONE
            return outcome, expected.difference(*detail) if done else "it does not finish"

        state = [*expected.written, *expected.generators]
        with signals_deferred(session.recording):
            try:
                outcome, difference = _core.rehearse(variant, *call, state, judge)
            except (RuntimeError, MemoryError) as error:
                outcome, difference = _core.Exit.DONE, f"checking it fails with {error!r}"
        if outcome == _core.Exit.UNGUARDED:
            # Recording may have set something up. If it goes on so, the plain program says what.
            self.unguarded += 1
            if self.unguarded > 2:
                self._reject("its guards never hold", warns=False)
        elif difference:
            self._reject(f"their first run differs from eager's, in that {difference}")
        return not difference

    def _draws_agree(self, variant: _core.Variant) -> bool:
        """Faint noise could hide within the tolerance, so draws are also checked on their own."""
        gpu = next(gpu for gpu in _gpus.values() if gpu.number == _core.home_of(variant))
        if gpu.draws_checked or not any("op_philox" in text for text in variant.kernels()):
            return True
        gpu.draws_checked = True
        draw = self.capture.compile_quietly(_draw_each_kind)
        fusion = draw._capture.fusion
        fusion.warns = False
        for count in (300, 5 * gpu.resident_threads):
            draw(count, torch.Generator(gpu.device).manual_seed(0x5EED << 32 | count))
        if not any(map(_core.home_of, draw._capture.variants)):
            give_up(f"for random draws, {fusion.rejection or draw._capture.last_fallback}")
        return not failure


def _ask_for_gpu(device: torch.device) -> None:
    if gpu := _open(device):
        raise NeedsGpu(gpu)
