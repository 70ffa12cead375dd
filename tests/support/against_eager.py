"""Runs a function both compiled and in eager, and compares everything that a caller can observe."""

import warnings
from dataclasses import dataclass

import torch
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only

import rushlight

INF, NAN = float("inf"), float("nan")
FLOATS = (torch.float32, torch.float64, torch.bfloat16, torch.float16)
INTEGERS = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)
BITS_OF_WIDTH = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


@dataclass
class Outcome:
    result: object
    error: type | None
    arguments: object
    generator_state: torch.Tensor


def copy_of(arguments):
    """Copies tensors with their strides, and with whatever memory they share."""
    storages = {}

    def copy(tensor):
        storage = tensor.untyped_storage()
        if storage._cdata not in storages:
            storages[storage._cdata] = storage.clone()
        place = tensor.storage_offset(), tensor.shape, tensor.stride()
        fresh = tensor.new_empty(0).set_(storages[storage._cdata], *place)
        return fresh.requires_grad_(tensor.requires_grad)

    return tree_map_only(torch.Tensor, copy, arguments)


def outcome_of(function, arguments, seed):
    arguments = copy_of(arguments)
    torch.manual_seed(seed)
    result, error = None, None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.simplefilter("error", rushlight.FallbackWarning)
        try:
            result = function(*arguments)
        except (rushlight.CaptureError, rushlight.FallbackWarning):
            raise
        except Exception as raised:
            error = type(raised)
    generators = torch.default_generator, *torch.cuda.default_generators
    return Outcome(result, error, arguments, torch.cat([g.get_state() for g in generators]))


def same_bits(actual, expected):
    """Zeros must have the same sign, but any NaN is as good as another."""
    if expected.is_floating_point():
        bits = BITS_OF_WIDTH[expected.element_size()]
        both_nan = actual.float().isnan() & expected.float().isnan()
        differ = (actual.view(bits) != expected.view(bits)) & ~both_nan
    else:
        differ = actual != expected
    assert not differ.any(), (
        f"{int(differ.sum())} of {differ.numel()} differ, first at {differ.nonzero()[0].tolist()}: "
        f"{actual[differ][0].item()!r} where eager has {expected[differ][0].item()!r}"
    )


def same_values(actual, expected):
    """For where eager's own sign of zero depends on the place in its loop."""
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


def close(actual, expected):
    """Within PyTorch's default tolerance for the dtype, which is none for integers."""
    torch.testing.assert_close(actual, expected, equal_nan=True)


def meaningful_strides(tensor):
    pairs = zip(tensor.shape, tensor.stride(), strict=True)
    return [stride for size, stride in pairs if size > 1 and tensor.numel()]


def assert_same_tree(actual, expected, compare):
    (actual, actual_form), (expected, expected_form) = tree_flatten(actual), tree_flatten(expected)
    assert actual_form == expected_form
    for ours, eagers in zip(actual, expected, strict=True):
        if isinstance(eagers, torch.Tensor):
            assert (ours.dtype, ours.shape) == (eagers.dtype, eagers.shape)
            assert meaningful_strides(ours) == meaningful_strides(eagers)
            compare(ours.detach(), eagers.detach())
        else:
            assert repr(ours) == repr(eagers)


def describe(arguments):
    return [
        f"{value.dtype}{list(value.shape)} by {list(value.stride())}"
        if isinstance(value, torch.Tensor)
        else value
        for value in tree_leaves(arguments)
    ]


def assert_call_matches(compiled, function, arguments, compare, seed=0):
    """Calls twice, since the first call may only record. Returns eager's outcome."""
    expected = outcome_of(function, arguments, seed)
    for _ in range(2):
        actual = outcome_of(compiled, arguments, seed)
        try:
            assert actual.error == expected.error
            assert_same_tree(actual.result, expected.result, compare)
            assert_same_tree(actual.arguments, expected.arguments, compare)
            assert torch.equal(actual.generator_state, expected.generator_state)
        except AssertionError as failure:
            failure.add_note(f"called with {describe(arguments)}")
            raise
    return expected


def check(
    function, *calls, compare=same_bits, host_ops=(), errors=0, backend="reference", **options
):
    """Makes each call in turn, of which eager must reject exactly `errors` (None: not all).

    `host_ops` names the operators that some call leaves to PyTorch (None: any). Returns the
    compiled function's statistics.
    """
    compiled = rushlight.compile(function, fullgraph=True, backend=backend, **options)
    raised = [
        assert_call_matches(compiled, function, arguments, compare, seed).error
        for seed, arguments in enumerate(calls)
    ]
    error_count = sum(error is not None for error in raised)
    assert error_count < len(calls) if errors is None else error_count == errors, raised
    statistics = rushlight.stats(compiled)
    if host_ops is not None:
        assert operator_names(statistics.host_ops) == set(host_ops)
    assert statistics.eager_calls <= statistics.recordings + 2 * error_count
    return statistics


def operator_names(host_ops):
    return {name.removeprefix("aten.").removeprefix("aten::").split(".")[0] for name in host_ops}


def randn(*sizes, dtype=torch.float32):
    return (3 * torch.randn(sizes, dtype=torch.float64)).to(dtype)


def edge_values(dtype):
    if dtype == torch.bool:
        return torch.tensor([False, True])
    if dtype.is_floating_point:
        limits = torch.finfo(dtype)
        sizes = [0.0, limits.tiny, 0.1, 0.5, 1.0, 1.5, 2.5, 3.0, 7.0, 123.0, limits.max, INF]
        return torch.tensor([*sizes, *(-size for size in sizes), NAN], dtype=dtype)
    limits = torch.iinfo(dtype)
    return torch.tensor([0, 1, 2, 3, 7, 8, 64, -1, -2, -7, limits.max, limits.min]).to(dtype)


def edge_pairs(dtype):
    """Every pair of edge values, in whole vectors so that eager never enters its scalar tail."""
    pairs = torch.cartesian_prod(edge_values(dtype), edge_values(dtype))
    pairs = pairs[torch.arange(-len(pairs) // 128 * -128) % len(pairs)]
    return pairs[:, 0].clone(), pairs[:, 1].clone()
