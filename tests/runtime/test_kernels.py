"""Generated kernels at each vector width and under both compilers, on tensors that touch a page
which cannot be read, so that a tail which goes past its buffer is a crash."""

import ctypes
import faulthandler
import mmap
import os
import shutil
import sys

import pytest
import torch

import rushlight
from helpers import run_python
from random_programs import difference, generate

LONG = os.environ.get("RUSH_LONG_TESTS", "0") != "0"
DTYPES = (torch.float32, torch.float64, torch.bfloat16, torch.int16, torch.uint8)


def fenced(tensor, at_end=True):
    """A copy whose last byte, or else whose first, is next to a page that cannot be touched."""
    if not tensor.numel():
        return tensor
    span = 1 + sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
    size = (span + tensor.storage_offset()) * tensor.element_size()
    usable = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = mmap.mmap(-1, usable + 2 * mmap.PAGESIZE, mmap.MAP_PRIVATE)
    address = ctypes.addressof(ctypes.c_char.from_buffer(pages))
    for fence in (address, address + mmap.PAGESIZE + usable):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(fence), mmap.PAGESIZE, 0) == 0
    start = mmap.PAGESIZE + (usable - size if at_end else 0)
    count = size // tensor.element_size()
    memory = torch.frombuffer(pages, dtype=tensor.dtype, count=count, offset=start)
    return memory.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset()).copy_(tensor)


def accesses(x, rows):
    """Contiguous, reversed, strided, transposed and gathered reads, and writes in place."""
    wide = x.float()
    results = [x + x[-1], x.flip(1), x[:, 1::2] * 2, x[:, 2::3].clone(), x.t().contiguous()]
    results += [wide.sum(0), wide.sum(1), x.amax(), x[rows], x[:, rows]]
    x[:, ::2] += 1
    x += 1
    return results


def check_accesses():
    for dtype in DTYPES:
        compiled = rushlight.compile(accesses, fullgraph=True, dynamic=True)
        for columns in (*range(6, 20), 31, 32, 33, 63, 64, 65):
            for at_end in (True, False):
                x, rows = torch.randint(8, (5, columns)).to(dtype), torch.tensor([0, -1, 2])
                ours = fenced(x, at_end)
                actual = [*compiled(ours, fenced(rows, at_end)), ours]
                assert all(map(torch.equal, actual, [*accesses(x, rows), x])), (dtype, columns)
        assert rushlight.stats(compiled).host_ops == []


def check_programs(first, count):
    for seed in range(first, first + count):
        program = generate(seed, large=seed % 4 == 0)
        found = difference(program, "native", place=lambda x, end=seed % 3 > 0: fenced(x, end))
        assert not found, f"{found}\n{program}"


SETTINGS = [(isa, cc) for isa in ("avx512", "avx2", "baseline") for cc in ("gcc", "clang")]


@pytest.mark.parametrize(("isa", "compiler"), SETTINGS)
def test_kernels_stay_inside_their_tensors(isa, compiler):
    """A width that the CPU lacks runs as its widest."""
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    first = 500_000 + 1000 * SETTINGS.index((isa, compiler))
    run_python(__file__, first, 300 if LONG else 4, RUSHLIGHT_ISA=isa, CC=compiler)


def test_a_read_past_a_fence_is_a_crash():
    x = fenced(torch.ones(3))
    child = os.fork()
    if not child:
        faulthandler.disable()
        ctypes.string_at(x.data_ptr(), 13)
        os._exit(0)
    assert os.WIFSIGNALED(os.waitpid(child, 0)[1])


if __name__ == "__main__":
    faulthandler.enable()
    torch.set_num_threads(1)
    check_accesses()
    check_programs(*map(int, sys.argv[1:]))
