"""Single operators on a GPU beside eager's own kernels, from launch-bound to memory-bound sizes.

Prints eager's time over Rushlight's for each size. Any arguments select operators by name.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import rushlight

WIDTH = 1024
POWERS = (16, 20, 21, 22, 23, 26)  # of two, for the count of elements


def gradient(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Any]:
    def differentiated(x: Tensor) -> Any:
        result = function(leaf := x.detach().requires_grad_())
        return torch.autograd.grad(result, leaf, x if result.ndim else None)

    return differentiated


def labels(x: Tensor) -> Tensor:
    return torch.arange(len(x), device=x.device) * 7 % min(x.shape)


OPERATORS: dict[str, Callable[[Tensor], Any]] = {
    "add": lambda x: x + x,
    "gelu": F.gelu,
    "bias and silu": lambda x: F.silu(x + x[0]),
    "transpose": lambda x: x.t().contiguous(),
    "cat": lambda x: torch.cat([x, x], 1),
    "embedding": lambda x: F.embedding(labels(x), x),
    "mask": lambda x: x[x > 0],
    "sum": lambda x: x.sum(),
    "sum of columns": lambda x: x.sum(0),
    "sum of rows": lambda x: x.sum(1),
    "argmax": lambda x: x.argmax(1),
    "var": lambda x: x.var(1),
    "softmax": lambda x: x.softmax(1),
    "softmax gradient": gradient(lambda x: x.softmax(1)),
    "layer norm": lambda x: F.layer_norm(x, (WIDTH,), x[0], x[1]),
    "layer norm gradient": gradient(lambda x: F.layer_norm(x, (WIDTH,), x[0], x[1])),
    "group norm": lambda x: F.group_norm(x.view(-1, 32, WIDTH), 8),
    "cross entropy gradient": gradient(lambda x: F.cross_entropy(x, labels(x))),
    "rand": torch.rand_like,
    "randn": torch.randn_like,
    "noise": lambda x: x + torch.randn_like(x),
    "dropout": lambda x: F.dropout(x * 2),
}


def seconds(function: Callable[[Tensor], Any], x: Tensor) -> float:
    times = []
    for _ in range(5):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(20):
            function(x)
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return min(times)


def speed_up(function: Callable[[Tensor], Any], power: int, dtype: torch.dtype) -> float:
    x = torch.randn(2**power // WIDTH, WIDTH, dtype=dtype, device="cuda")
    compiled = rushlight.compile(function, fullgraph=True, dynamic=False)
    return seconds(function, x) / seconds(compiled, x)


def main() -> None:
    print(f"{torch.cuda.get_device_name():34}", *(f"2^{power:<4}" for power in POWERS))
    for dtype in (torch.float32, torch.bfloat16):
        for name, function in OPERATORS.items():
            if not sys.argv[1:] or name in sys.argv[1:]:
                gains = [f"{speed_up(function, power, dtype):<6.2f}" for power in POWERS]
                print(f"{name:24} {str(dtype).removeprefix('torch.'):9}", *gains, flush=True)


if __name__ == "__main__":
    main()
