"""Lends the core what it needs from Python, and probes what differs between builds of PyTorch."""

from __future__ import annotations

import collections
import contextlib
import ctypes
import enum
import functools
import operator
import os
import random
import re
import struct
import types
import typing
import zlib

import numpy as np
import torch
from torch.autograd.graph import get_gradient_edge

from rushlight import _core, _numpy
from rushlight._calls import _allowed, _lookups, _objects, _policy, _tensor_work
from rushlight._core import Quirk
from rushlight._errors import Abort
from rushlight._numpy import _startup as _numpy_startup
from rushlight._numpy._values import TORCH_DTYPES
from rushlight._operators._schemas import describe_call
from rushlight._record._rebuilding import rebuilder_of
from rushlight._record._resume_code import Position
from rushlight._record._snapshots import Resumer
from rushlight._torch import _private
from rushlight._trace import _devices, _sharing
from rushlight._trace._frames import INSTALLED_FOLDERS, PACKAGE
from rushlight._trace._opaque_values import Disguised, Opaque
from rushlight._trace._session import Deferred
from rushlight._trace._symbols import SYMBOL_TYPES, make_number
from rushlight._trace._tensors import SymbolicTensor, make_tensor, strided_view

_PLACEMENT_TYPES = (torch.device, torch.layout, torch.memory_format)

# Guarded by identity. Their attributes, where they have any that can change, are guarded as read.
_CONSTANT_TYPES = (
    *(bool, type, enum.Enum, property, classmethod, staticmethod, re.Pattern, typing.TypeVar),
    *(
        types.NoneType,
        types.EllipsisType,
        types.NotImplementedType,
        types.ModuleType,
        types.CodeType,
    ),
    *(types.BuiltinFunctionType, types.MethodDescriptorType, types.WrapperDescriptorType),
    *(types.ClassMethodDescriptorType, types.GetSetDescriptorType, types.MemberDescriptorType),
    *(types.GenericAlias, types.UnionType, operator.itemgetter, operator.attrgetter),
    *(torch.dtype, torch.layout, torch.memory_format, torch.finfo, torch.iinfo, torch.qscheme),
    *(*_private.OPERATOR_TYPES, _private.FunctionTable, _core.Segment, Position, Resumer),
    *(np.ufunc, type(np.sum), type(np.random.Generator.random)),
)
_NUMPY_NUMBERS = [
    np.dtype(code).type for code in np.typecodes["AllInteger"] + np.typecodes["AllFloat"]
]
# What src/kernels/ties.c makes of the rows in probe_quirks, a byte for each position.
_ORDER_OF_TIES = "0a14190f1e23050021081c0d032617121f01241a1506100b27130422091d0e180c1b200711250216"
_TIES_OF_TOPK = "2f7a437f4d1170166b52341b66572a20615c25480702"
# What src/kernels/draw_rejection.c gives in _checksum_of_samplers.
_SAMPLERS = 0xADF707CD
# By the checksum of a block: the two ways in which src/kernels/draw.c makes normals.
_NORMALS = {0x492CF026: Quirk(0), 0x560EFEC7: Quirk.LIBM_NORMALS}


def _raise(error: BaseException) -> None:
    raise error


def _offset_of(wanted: bytes, start: int, limit: int, what: str) -> int:
    """Reads no further than it must, since the object's size differs between versions."""
    for offset in range(0, limit, len(wanted)):
        if ctypes.string_at(start + offset, len(wanted)) == wanted:
            return offset
    raise RuntimeError(f"this build of PyTorch keeps {what} in an unknown place")


def _word(value: int) -> bytes:
    return struct.pack("Q", value)


def _generator_offset() -> int:
    """Confirms rush_torch_generator and rush_python_generator, and finds where the first begins."""
    generator = torch.Generator().manual_seed(0x5EED5EED5EED)
    torch.randn(1, generator=generator)  # leaves a normal in the cache
    state = bytes(generator.get_state().tolist())
    seed, left, _, position, *words, _, normal = struct.unpack_from("QiiQ624Qdd", state)
    start = _private.address(generator)
    offset = _offset_of(_word(seed), start, 256, "a generator's seed")
    layout = struct.Struct("Qi?I624I0df?d?")
    found = layout.unpack(ctypes.string_at(start + offset, layout.size))
    python = random.Random(5)
    *python_words, index = python.getstate()[1]
    if (
        found[:-4] != (seed, left, True, position, *words)
        or found[-2:] != (normal, True)
        or ctypes.string_at(id(python) + object.__basicsize__, 2500)
        != struct.pack("i624I", index, *python_words)
    ):
        raise RuntimeError(
            "this build of PyTorch or Python lays out its generators in an unknown way"
        )
    return offset


def _word_at(address: int) -> int:
    return ctypes.c_uint64.from_address(address).value


def _new_vector(start: int, other: int = -1) -> int:
    """Where an object has a std::vector of one pointer, apart from the one at `other`."""
    for offset in range(0, 512, 8):
        begin, end, limit = (_word_at(start + offset + 8 * k) for k in range(3))
        if offset != other and begin and begin + 8 == end == limit:
            return offset
    raise RuntimeError("this build of PyTorch keeps a node's hooks in an unknown place")


def _accumulator_layout(storage_at: int) -> dict[str, int]:
    """Finds what rush_has_accumulator_hooks reads, by putting hooks on a node and dropping it."""
    leaf, autograd_at = torch.empty(1), storage_at + 8
    before = _word_at(_private.address(leaf) + autograd_at)
    autograd = _word_at(_private.address(leaf.requires_grad_()) + autograd_at)
    if before or not autograd:
        raise RuntimeError("this build of PyTorch keeps a tensor's history in an unknown place")
    node = get_gradient_edge(leaf).node
    start = _word_at(id(node) + object.__basicsize__)
    accumulator_at = _offset_of(_word(start), autograd, 256, "a leaf's node")
    node.register_prehook(print)
    pre_hooks_at = _new_vector(start)
    node.register_hook(print)
    post_hooks_at = _new_vector(start, pre_hooks_at)
    del node
    # Owners are counted in the node, or for a std::weak_ptr in the block that it points to next.
    counts_itself = not ctypes.c_uint32.from_address(start + 8).value
    return {
        "autograd_at": autograd_at,
        "accumulator_at": accumulator_at,
        "owners_at": accumulator_at + (0 if counts_itself else 8),
        "pre_hooks_at": pre_hooks_at,
        "post_hooks_at": post_hooks_at,
    }


def _layouts() -> dict[str, int]:
    tensor = torch.empty(1)
    start = _private.address(tensor)
    if _offset_of(_word(start), id(tensor), 64, "a tensor") != object.__basicsize__:
        raise RuntimeError("this build of PyTorch lays out its tensors in an unknown way")
    bits = _private.functionality_bits
    autograd = bits("AutogradCPU", "AutogradOther", "ADInplaceOrView")
    autocast = bits(*_private.AUTOCAST_KEYS)
    optional = autograd | autocast | bits("Conjugate", "Negative")
    backends = _private.backend_bits("CPU") | _private.backend_bits("Meta")
    backends = (1 << backends.bit_length()) - 1  # Meta is the last
    storage = _private.address(tensor.untyped_storage())
    storage_at = _offset_of(_word(storage), start, 64, "a tensor's storage")
    return {
        "keys_at": _offset_of(_word(_private.keys_of(tensor)), start, 192, "a tensor's keys"),
        "storage_at": storage_at,
        **_accumulator_layout(storage_at),
        "generator_at": _generator_offset(),
        "plain_keys": _private.keys_of(tensor) & ~(optional | backends),
        "backend_keys": backends,
        "cpu_keys": _private.backend_bits("CPU"),
        "meta_keys": _private.backend_bits("Meta"),
        "optional_keys": optional,
        "conjugate_keys": bits("Conjugate"),
        "negative_keys": bits("Negative"),
        "autograd_keys": autograd,
        "autocast_keys": autocast,
    }


def _checksum_of_samplers(generator: torch.Generator) -> int:
    """Meets each of their methods, in an order of memory that is not row-major."""
    levels = (torch.arange(24, dtype=torch.float32).square() / 8).view(4, 6).t()
    draws = (
        torch._standard_gamma(levels, generator),
        torch._sample_dirichlet(levels, generator),
        torch.poisson(levels, generator),
        torch.binomial(levels.floor(), levels.flip(0) / 70, generator),
        torch.rand(6, 4, dtype=torch.float32, generator=generator),
    )
    wide = torch._standard_gamma(levels.double().repeat(4, 1), generator)  # shows fused products
    return zlib.crc32(struct.pack("216d", *torch.cat([*draws, wide]).flatten().tolist()))


def probe_quirks() -> Quirk:
    """Where eager's arithmetic is not what the lowerings model, those operators stay with it."""
    quirks = Quirk(0)
    # The product is 1 + 2**-11 + 2**-24, whose last bit only a fused multiply-add keeps.
    factor = 1 + 2**-12
    ones = torch.ones(64, dtype=torch.float32)
    if ((-ones).add(ones * factor, alpha=factor) != 2**-11 + 2**-24).any():
        quirks |= Quirk.NO_FMA
    generator = torch.Generator().manual_seed(1)
    ones.bernoulli_(0.5, generator=generator).exponential_(generator=generator)
    words = struct.unpack_from("Q", bytes(generator.get_state()[16:24].tolist()))[0]
    if words != 4 * len(ones):
        quirks |= Quirk.OTHER_DRAWS
    normals = ones.normal_(generator=generator.manual_seed(1)).tolist()
    quirks |= _NORMALS.get(zlib.crc32(struct.pack("64f", *normals)), Quirk.OTHER_DRAWS)
    # Older builds fill a 16-bit float from the low bits of a word instead of rounding a float32.
    wide, narrow = (
        torch.rand(4, dtype=dtype, generator=generator.manual_seed(1))
        for dtype in (torch.float32, torch.bfloat16)
    )
    if not wide.bfloat16().equal(narrow):
        quirks |= Quirk.OTHER_DRAWS
    if _checksum_of_samplers(generator.manual_seed(1)) != _SAMPLERS:
        quirks |= Quirk.OTHER_SAMPLERS
    if torch.tensor(1e6, dtype=torch.float32).to(torch.float8_e4m3fn).float().isnan():
        quirks |= Quirk.FP8_OVERFLOW
    order = (torch.arange(40, dtype=torch.float32) * 7 % 5).argsort()
    row = torch.arange(130, dtype=torch.float32) * 7 % 5
    top = row.topk(20).indices.tolist() + row[:128].topk(2).indices.tolist()
    if (bytes(order.tolist()).hex(), bytes(top).hex()) != (_ORDER_OF_TIES, _TIES_OF_TOPK):
        quirks |= Quirk.OTHER_TIES
    # The upper triangle of the factors shows whether they are those of the transpose.
    shear = torch.tensor([[2, 1], [0, 2]], dtype=torch.float32)
    factors = torch.ops.aten._linalg_det(shear)[1], torch.ops.aten._linalg_solve_ex(shear, shear)[1]
    if [lu[0, 1].item() for lu in factors] != [0, 1]:
        quirks |= Quirk.OTHER_FACTORS
    return quirks


def _settings() -> types.SimpleNamespace:
    dtypes = tuple(getattr(torch, name) for name in _core.DTYPE_NAMES.split())
    _numpy_startup.start(dtypes)
    folders = PACKAGE, os.path.dirname(torch.__file__) + os.sep
    return types.SimpleNamespace(
        **_layouts(),
        extension=os.fsencode(_private.extension),
        dtypes=dtypes,
        samples=tuple(torch.empty(0, dtype=torch.uint8).view(dtype) for dtype in dtypes),
        Tensor=torch.Tensor,
        Parameter=torch.nn.Parameter,
        Generator=torch.Generator,
        Random=random.Random.__base__,
        SymbolicTensor=SymbolicTensor,
        Deferred=Deferred,
        Abort=Abort,
        deque=collections.deque,
        devices=_devices,
        objects=_objects,
        lookups=_lookups,
        Disguised=Disguised,
        Opaque=Opaque,
        opaque_types=frozenset([str, bytes, np.bool_, *_NUMPY_NUMBERS]),
        scalar_types=frozenset(TORCH_DTYPES),
        Array=_numpy.Array,
        Scalar=_numpy.Scalar,
        numpy=_numpy,
        is_tensor_work=_tensor_work.is_tensor_work,
        is_plumbing=_tensor_work.is_plumbing,
        installed_folders=(*folders, *INSTALLED_FOLDERS),
        forward_ad=_private.forward_ad_state,
        cpu=torch.device("cpu"),
        default_generator=torch.default_generator,
        default_dtype=torch.get_default_dtype,
        increment_version=_private.increment_version,
        constant_types=_CONSTANT_TYPES,
        value_types=(str, bytes, int, float, complex, range, torch.device, np.generic, np.dtype),
        array_types=(np.ndarray,),
        placement_types=_PLACEMENT_TYPES,
        plain_types=_allowed.PLAIN_TYPES,
        symbol_types=SYMBOL_TYPES,
        tensor_members=_private.AUTOGRAD_MEMBERS,
        attention_for=_policy.attention_for,
        library_folders=(*folders, random.__file__, contextlib.__file__, "<frozen"),
        treatment_of=_policy.treatment_of,
        describe_operator=describe_call,
        make_number=make_number,
        make_tensor=make_tensor,
        marked_dims=_private.marked_dims,
        rebuilder_of=rebuilder_of,
        raise_error=_raise,
        vet_write=_sharing.vet_write,
        strided_view=strided_view,
    )


@functools.cache
def start() -> str | None:
    """Prepares the core once. Returns the reason if this PyTorch cannot be compiled for."""
    # The default tensor type may be a GPU's.
    with _private.modes_set_aside(), torch.device("cpu"), torch.inference_mode(False):
        try:
            _core.start(_settings())
        except RuntimeError as error:
            return str(error)
        _core.set_quirks(probe_quirks())
    return None
