"""Equal inputs and seeds give equal bits: at any thread count, on any call, with any cache."""

import hashlib
import json

import pytest
import torch
from torch.nn import functional

import rushlight
from helpers import run_python


def reductions(x, weight):
    return x.sum(), x.sum(0), x.mean(1), x.var(), (x * x).t().sum(0), x.reshape(-1, 7).sum(0)


def normalization(x, weight):
    y = functional.layer_norm(functional.gelu(x), x.shape[-1:]).softmax(-1)
    return y, (y * x).sum(), x.logsumexp(0), x.cumsum(1)


def products(x, weight):
    heads = x[:, :64].reshape(1, -1, 4, 16).transpose(1, 2)
    image = x[:, :294].reshape(1, -1, 21, 14)[:, :16]
    return (
        (x @ weight).tanh(),
        x.t() @ x[:, :3],
        weight[:, 0] @ x.t(),
        functional.scaled_dot_product_attention(heads, heads, heads),
        functional.conv2d(image, weight[:144, :8].reshape(8, 16, 3, 3)),
    )


def draws(x, weight):
    noisy = functional.dropout(x + torch.randn_like(x), 0.3)
    rows = torch.randint(5, (len(x),))
    return noisy.sum(1), x.new_zeros(5, x.shape[1]).index_add(0, rows, noisy)


FUNCTIONS = [reductions, normalization, products, draws]


def digest(compiled, rows=333):
    generator = torch.Generator().manual_seed(rows)
    x, weight = (torch.randn(shape, generator=generator) for shape in ((rows, 301), (301, 40)))
    torch.manual_seed(1)
    contents = (result.numpy().tobytes() for result in compiled(x, weight))
    return [hashlib.sha256(content).hexdigest()[:16] for content in contents]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("function", FUNCTIONS)
def test_threads_do_not_change_bits(function, dynamic):
    threads, digests = torch.get_num_threads(), []
    try:
        for recording_threads in (1, 3):
            compiled = rushlight.compile(function, fullgraph=True, dynamic=dynamic)
            for count in (recording_threads, 1, 2, 3):
                torch.set_num_threads(count)
                digests.append(digest(compiled))
    finally:
        torch.set_num_threads(threads)
    assert rushlight.stats(compiled).host_ops == []
    assert digests == digests[:1] * 8


@pytest.mark.parametrize("function", FUNCTIONS)
def test_other_calls_in_between_do_not_change_bits(function):
    compiled = rushlight.compile(function, fullgraph=True)
    first = [digest(compiled, rows) for rows in (333, 100, 57)]
    assert [digest(compiled, rows) for rows in (57, 100, 333)] == first[::-1]


@pytest.mark.parametrize("sizes", [(256, 1024), (16, 100)])
@pytest.mark.parametrize(
    "both",
    [
        lambda x: (x.sum(1), x.amax(1)),
        lambda x: ((products := x * x.flip(0)).sum(1), products[:, 0]),
        lambda x: ((x * x).sum(1), x.double().sum(1)),
        lambda x: (x.exp().sum(1), x.long().sum(1)),
    ],
)
def test_a_new_path_that_needs_more_does_not_change_a_sum(both, sizes):
    def branch(x, sign):
        total, other = both(x)
        return total if sign.sum() > 0 else total + other

    compiled, sign = rushlight.compile(branch, fullgraph=True), torch.ones(2)
    x = torch.randn(sizes, generator=torch.Generator().manual_seed(0))
    first = compiled(x, sign)
    torch.testing.assert_close(compiled(x, -sign), branch(x, -sign), atol=1e-3, rtol=1e-5)
    assert torch.equal(compiled(x, sign), first)


def test_a_warm_start_gives_the_same_bits_without_a_compiler(tmp_path):
    cold, warm = (json.loads(run_python(__file__, RUSHLIGHT_CACHE_DIR=tmp_path)) for _ in range(2))
    assert cold["compiler runs"] > 0
    assert warm["compiler runs"] == 0
    assert warm["digests"] == cold["digests"]


if __name__ == "__main__":
    programs = [rushlight.compile(function, fullgraph=True) for function in FUNCTIONS]
    digests = [digest(program) for program in programs]
    runs = sum(rushlight.stats(program).compiler_runs for program in programs)
    print(json.dumps({"digests": digests, "compiler runs": runs}))
