"""The samples of PyTorch's own OpInfo database, and how their results are compared."""

import itertools
import random
import warnings

import pytest
import torch
from torch.testing._internal import common_methods_invocations as database
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from against_eager import close, copy_of
from rushlight import _core

LOWERED = frozenset(_core.lowered_operators())
RECORDED_DIRECTLY = frozenset({"as_strided", "_local_scalar_dense", "lift_fresh"})
UNSPECIFIED = ("empty", "new_empty", "resize", "jiterator")


class CallNames(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.names.add(operator.overloadpacket.__name__)
        return operator(*args, **(kwargs or {}))


def has_lowering(name):
    return bool({name, name.removesuffix("_")} & (LOWERED | RECORDED_DIRECTLY))


def is_in_scope(function, arguments):
    tensors = [value for value in tree_leaves(arguments) if isinstance(value, torch.Tensor)]
    if any(tensor.layout != torch.strided or tensor.is_complex() for tensor in tensors):
        return False
    arguments = copy_of(arguments)
    with CallNames() as calls, warnings.catch_warnings(action="ignore"):
        try:
            function(*arguments)
        except Exception:
            return False
    return bool(calls.names) and all(map(has_lowering, calls.names))


def as_function(op, variant=None):
    operator = variant or op.op

    def function(args, kwargs):
        return operator(*args, **kwargs)

    return function


def with_gradients(function):
    def differentiated(args, kwargs):
        results = [
            x for x in tree_leaves(function(args, kwargs)) if getattr(x, "requires_grad", False)
        ]
        inputs = [x for x in tree_leaves((args, kwargs)) if getattr(x, "requires_grad", False)]
        weights = [(torch.arange(x.numel()) % 7 / 4 - 0.625).view(x.shape).to(x) for x in results]
        return torch.autograd.grad(results, inputs, weights, allow_unused=True)

    return differentiated


def arguments_of(sample):
    return (sample.input, *sample.args), sample.kwargs


def in_float64(value):
    if isinstance(value, torch.Tensor) and value.is_floating_point():
        return value.detach().double().requires_grad_(value.requires_grad)
    return torch.float64 if isinstance(value, torch.dtype) and value.is_floating_point else value


def root_mean_square(x):
    return x.square().mean().sqrt()


def close_or_as_accurate(function, arguments):
    """Sums may run in another order, if their error stays within twice eager's plus one ulp."""

    def compare(actual, expected):
        try:
            close(actual, expected)
        except AssertionError:
            if expected.dtype not in (torch.float32, torch.bfloat16, torch.float16):
                raise
            torch.manual_seed(0)
            results = tree_leaves(function(*tree_map(in_float64, copy_of(arguments))))
            exact = [x.detach() for x in results if getattr(x, "shape", None) == expected.shape]
            truth = min(exact, key=lambda x: root_mean_square(x - expected))
            ulp = torch.finfo(expected.dtype).eps * root_mean_square(truth)
            if not root_mean_square(actual - truth) <= 2 * root_mean_square(expected - truth) + ulp:
                raise

    return compare


def samples_of(op, dtype, most, device="cpu", **options):
    torch.manual_seed(0)
    samples = list(itertools.islice(op.sample_inputs(device, dtype, **options), 200))
    chosen = random.Random(0).sample(samples, min(len(samples), most))
    spread = [sample.noncontiguous() for sample in chosen[::2] if is_dense(sample)]
    return [arguments_of(sample) for sample in chosen + spread]


def is_dense(sample):
    leaves = tree_leaves(arguments_of(sample))
    return all(x.layout == torch.strided for x in leaves if isinstance(x, torch.Tensor))


def draw_without_reseeding(monkeypatch):
    """OpInfo wraps each random operator to seed it, which would hide the generator's state."""
    monkeypatch.setattr(
        database, "wrapper_set_seed", lambda op, *args, **kwargs: op(*args, **kwargs)
    )


def operators_on(device, count, dtypes, is_wanted):
    """Parametrizes a test by a seeded slice of so many operators and dtypes, or by all for None."""
    every = [
        pytest.param(op, dtype, id=f"{op.formatted_name}-{str(dtype).removeprefix('torch.')}")
        for op in database.op_db
        for dtype in dtypes
        if dtype in op.supported_dtypes(device)
        and not op.name.startswith(UNSPECIFIED)
        and is_wanted(op)
    ]
    chosen = every if count is None else random.Random(0).sample(every, count)
    return pytest.mark.parametrize(("op", "dtype"), chosen)
