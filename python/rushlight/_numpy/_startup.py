"""Gives the core NumPy's C functions, and confirms what the lowerings take for granted."""

from __future__ import annotations

import ctypes
import functools
import os
import struct
from typing import Any

import numpy as np
import torch

from rushlight import _core
from rushlight._numpy._checks import ERROR_STATE
from rushlight._numpy._values import CARRIED_DTYPES

_BIT_GENERATORS = "MT19937 PCG64 PCG64DXSM Philox SFC64".split()


def start(dtypes: tuple[torch.dtype, ...]) -> None:
    """Arrays can then pass to and from PyTorch, with any NumPy."""
    own = {dtype: np.dtype(cls) for cls, dtype in CARRIED_DTYPES.items()}
    core: Any = getattr(np, "_core" if ERROR_STATE else "core")
    _core.start_numpy_arrays(
        core.multiarray._ARRAY_API, tuple(map(own.get, dtypes)), torch.from_numpy
    )


def _start_generators() -> bool:
    legacy = np.random.RandomState(5)
    legacy.standard_normal()
    spare = struct.pack("d", legacy.get_state()[4])  # type: ignore[index]
    value_at = ctypes.string_at(id(legacy), type(legacy).__basicsize__).find(spare)
    bits = np.random.PCG64(5)
    bits_at = (bits.ctypes.bit_generator.value or 0) - id(bits)
    words_at = np.random.BitGenerator.__basicsize__
    library: Any = getattr(np.random, "_generator")  # noqa: B009
    classes = tuple(getattr(np.random, name) for name in _BIT_GENERATORS)
    return (
        value_at > 0
        and 0 < bits_at < words_at
        and _core.start_numpy_generators(
            os.fsencode(library.__file__),
            classes,
            np.random.RandomState,
            bits_at,
            words_at,
            value_at - 8,
        )
    )


def _draws_alike(generator: Any, sampler: str) -> bool:
    """Each recorded draw is compared with NumPy's too. This also tries putting a state back."""
    stream = _core.stream_of(generator)
    assert stream
    state, expected = stream.get_state(), generator.standard_normal(701)
    stream.set_state(state)
    return bool(np.array_equal(stream.draw(sampler, 701, 0, 0).numpy(), expected))


@functools.cache
def is_modelled() -> bool:
    """Whether this NumPy's functions may be compiled."""
    if not (ERROR_STATE and np.__version__.startswith("2.") and _start_generators()):
        return False
    generators = [np.random.Generator(getattr(np.random, name)(5)) for name in _BIT_GENERATORS]
    legacy_agrees = _draws_alike(np.random.RandomState(5), "polar_normal")
    return legacy_agrees and all(_draws_alike(generator, "normal") for generator in generators)
