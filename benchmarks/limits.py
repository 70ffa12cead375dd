"""The least time that a call can take: its arithmetic and its memory over this machine's rates."""

import ctypes
import functools
import os
import shlex
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode

aten = torch.ops.aten
LOOK_UPS = (aten.embedding, aten.index, aten.index_select, aten.gather)


@functools.cache
def loops():
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-O2", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"]
        command = [*shlex.split(os.environ.get("CC") or "cc"), *flags, "-o", f"{folder}/limits.so"]
        subprocess.run([*command, Path(__file__).with_suffix(".c")], check=True)
        library = ctypes.CDLL(f"{folder}/limits.so")
    library.multiply_and_add.restype = library.read_memory.restype = ctypes.c_int64
    return library


def best_rate(loop, floats, *counts):
    """Of all of PyTorch's threads together, each on `floats` of its own."""
    threads, rates = torch.get_num_threads(), []
    buffers = [torch.zeros(floats) for _ in range(threads)]

    def run(memory):
        return loop(ctypes.c_void_p(memory.data_ptr()), *map(ctypes.c_int64, counts))

    with ThreadPoolExecutor(threads) as pool:
        for _ in range(5):
            start = time.perf_counter()
            rates.append(sum(pool.map(run, buffers)) / (time.perf_counter() - start))
    return max(rates)


def peak_flops():
    """Measured afresh each time, since clocks and a shared machine's load drift."""
    return best_rate(loops().multiply_and_add, 64, 4_000_000)


def bandwidth(footprint):
    """Bytes per second from whichever cache holds that many."""
    floats = max(footprint // 4 // torch.get_num_threads(), 1024)
    return best_rate(loops().read_memory, floats, floats, max(1, 2**28 // floats))


def storages_in(tree):
    tensors = (leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor))
    return {t.untyped_storage().data_ptr(): t.untyped_storage().nbytes() for t in tensors}


class Traffic(TorchDispatchMode):
    """The memory that was there before and is used. Of a table, only what is looked up counts."""

    def __init__(self):
        super().__init__()
        self.older, self.made = {}, set()
        self.elements = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if func.is_view:
            return result
        used, results = storages_in((args, kwargs)), storages_in(result)
        if func.overloadpacket in LOOK_UPS:
            table = args[0].untyped_storage().data_ptr()
            used[table] = min(used[table], result.nbytes)
        for address in used.keys() - self.made:
            self.older[address] = max(used[address], self.older.get(address, 0))
        self.made |= results.keys() - used.keys()
        self.elements += sum(t.numel() for t in tree_leaves(result) if isinstance(t, torch.Tensor))
        return result


def attention_flops(query, key, value, *_, **__):
    return 2 * query[:-1].numel() * key[-2] * (query[-1] + value[-1])


def work_of(fn, args):
    """For one eager call: the FLOPs of its products, its elements, and its bytes by address."""
    counted = {aten._scaled_dot_product_flash_attention_for_cpu: attention_flops}
    with FlopCounterMode(display=False, custom_mapping=counted) as flops, Traffic() as traffic:
        result = fn(*args)
    return flops.get_total_flops(), traffic.elements, traffic.older | storages_in(result)


def least_seconds(fn, calls):
    """Per call, and whether "arithmetic" or "memory" decides it."""
    flops, _, memories = zip(*(work_of(fn, args) for args in calls), strict=True)
    footprint = sum({key: size for memory in memories for key, size in memory.items()}.values())
    traffic = sum(sum(memory.values()) for memory in memories)
    return max(
        (sum(flops) / peak_flops() / len(calls), "arithmetic"),
        (traffic / bandwidth(footprint) / len(calls), "memory"),
    )
