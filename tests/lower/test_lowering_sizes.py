"""A path that was recorded at some sizes and numbers is right at all others, or is not taken.

Each function is called on random small sizes, 0 and 1 included, of which many are invalid. A
missing condition shows as a wrong result, or as a result where eager raises.
"""

import os
import random

import pytest
import torch
import torch.nn.functional as F

from against_eager import check, close, randn

CALLS = 400 if os.environ.get("RUSH_LONG_TESTS") else 40

# In a signature each word is an argument. Letters are a float tensor's sizes, "<x:" before them
# makes it indices below x, and "?:" a mask. "#" is any small integer, and "#x" the size x.
CASES = {
    "slice": ("ab # #", lambda x, i, j: (x[i:j], x[:, i:], x[:j, ::2], x[1:], x[:, -2:-1])),
    "slice_step": ("a # # #", lambda x, i, j, k: x[i:j:k] * 2),
    "select": ("ab #", lambda x, i: (x[i], x[:, -1] + 1)),
    "view": ("abc #a #b", lambda x, a, b: (x.view(a, -1), x.view(-1, b).sum(0))),
    "view_exact": ("ab #b #a", lambda x, b, a: x.view(b, a) + 1),
    "reshape": ("abc", lambda x: (x.transpose(0, 1).flatten(1) + 1, x[:, :2].reshape(-1))),
    "view_dtype": ("ab", lambda x: (x.view(torch.int16), x.view(torch.int64) + 1)),
    "expand": ("ab #a #", lambda x, a, i: x.expand(a, i) + 1),
    "squeeze": ("abc", lambda x: (x.squeeze(), x.squeeze(1), x.unsqueeze(1))),
    "bincount": (
        "<a:b b #",
        lambda i, w, n: (i.bincount(), i.bincount(w, n), (i - 1).abs().bincount(w.double())),
    ),
    "bincount_negative": ("<a:b #", lambda i, n: (i - n).bincount()),
    "repeat_runs": ("<a:b bc #", lambda i, x, n: x.repeat_interleave(i + n, 0)),
    "repeat_runs_sized": ("<a:b #", lambda i, n: torch.repeat_interleave(i.int(), output_size=n)),
    "unique": (
        "<a:bc",
        lambda i: (i.unique(), *i.t().unique(True, True, True), *i.unique(return_counts=True)),
    ),
    "unique_runs": (
        "<a:bc",
        lambda i: i.unique_consecutive(return_inverse=True, return_counts=True),
    ),
    "distances": ("abc adc", lambda x, y: (torch.cdist(x, y), torch.cdist(x, y[:1], p=1))),
    "pixel_shuffle": ("abcd", lambda x: F.pixel_shuffle(x, 2)),
    "pixel_unshuffle": ("abc", lambda x: F.pixel_unshuffle(x, 2)),
    "patches": (
        "abcd",
        lambda x: F.unfold(x, (2, 1), dilation=(1, 2), padding=(1, 0), stride=(1, 2)),
    ),
    "split": ("a #", lambda x, i: x.split(i)),
    "split_sizes": ("a # #a", lambda x, i, a: x.split([i, a - i])),
    "chunk": ("ab", lambda x: (x.chunk(2, 1), x.unbind())),
    "unfold": ("ab #a #c", lambda x, i, j: x.unfold(1, i, j).sum(-1)),
    "diagonal": ("ab #", lambda x, i: (x.diagonal(i), x.diagonal(i) + 1, x.tril(i), x.triu(i))),
    "diag_embed": ("ab", lambda x: (x.diag_embed(1), x.diag_embed(-2, 2, 0), x.trace())),
    "broadcast": ("ab ab b", lambda x, y, z: x * y + z),
    "cross": ("a3 b3 3c", lambda x, y, z: (x.cross(y, 1), x.cross(z.t(), 1), z.cross(z + 1, 0))),
    "in_place": ("ab ab", lambda x, y: x.mul_(y)),
    "copy": ("ab b", lambda x, y: x.copy_(y)),
    "slice_write": ("ab # #", lambda x, i, j: x[i:j].fill_(2)),
    "layout": ("abc", lambda x: (x.permute(2, 0, 1) + 1, x.mT.clone(), x.mT.contiguous())),
    "channels_last": ("abcd", lambda x: x.clone(memory_format=torch.channels_last) + 1),
    "factories": ("# #", lambda i, j: (torch.ones(i, j), torch.eye(i, j), torch.full((j,), i))),
    "arange": ("# # #", lambda i, j, k: (torch.arange(i, j, k), torch.arange(i, j, 0.5))),
    "linspace": ("# #", lambda i, j: torch.linspace(i, 0.7, j)),
    "cat": ("ab cb", lambda x, y: torch.cat([x, y, x])),
    "cat_vector": ("ab c", lambda x, y: torch.cat([x, y[:-3]])),
    "stack": ("ab ab", lambda x, y: torch.stack([x, y], 1)),
    "repeat": ("ab #", lambda x, i: x.repeat(2, i, 1)),
    "roll": ("ab #", lambda x, i: (x.roll(i, 1), x.roll(i), x.flip(0))),
    "pad": ("ab # #", lambda x, i, j: F.pad(x, (i, j), value=2)),
    "reflect": ("ab # #", lambda x, i, j: F.pad(x, (i, j), "reflect")),
    "replicate": ("ab # #", lambda x, i, j: F.pad(x, (i, j), "replicate")),
    "slice_scatter": ("ab cb #", lambda x, y, i: x.slice_scatter(y, 0, i)),
    "sum": ("abc", lambda x: (x.sum((0, 2)), x.mean(1), x.prod(2), x.logsumexp(0), x.norm(dim=1))),
    "any": ("?:ab", lambda x: (x.any(0), x.all(), x.count_nonzero(1))),
    "var": ("ab", lambda x: (torch.var_mean(x, 0), x.std())),
    "max": ("ab", lambda x: x.max(1)),
    "argmax": ("ab", lambda x: (x.argmax(), x.t().argmin(), x.amax())),
    "inf_norm": ("ab", lambda x: x.norm(float("inf"), 1)),
    "scan": ("ab", lambda x: (x.cumsum(0), x.cumprod(1), x.sort(0))),
    "topk": ("ab #", lambda x, i: x.topk(i)),
    "running_extremes": (
        "ab",
        lambda x: (
            x.cummax(0),
            x.round().cummin(1),
            x.log().cummax(1),
            x.int().cummin(0),
            (x > 0).cummax(1),
        ),
    ),
    "search": ("ab ac", lambda x, y: torch.searchsorted(x.sort().values, y)),
    "bucketize": ("ab c", lambda x, y: torch.bucketize(x, y.sort().values)),
    "index": ("abc <a:d <c:d", lambda x, i, j: (x[i], x[i, :, j], x[:, :, j - 1])),
    "index_mask": ("abc ?:ab", lambda x, mask: (x[mask], mask.nonzero())),
    "masked_select": ("ab ?:b", lambda x, mask: x.masked_select(mask)),
    "put": ("ab <a:c cb", lambda x, i, y: x.index_put_((i,), y, accumulate=True)),
    "put_mask": ("abc ?:ab c", lambda x, mask, y: x.index_put_((mask,), y)),
    "put_mask_rows": ("ab ?:a cb", lambda x, mask, y: x.index_put_((mask,), y)),
    "index_select": ("ab <b:c", lambda x, i: x.index_select(1, i)),
    "index_add": ("ab <a:c cb", lambda x, i, y: x.index_add(0, i, y)),
    "index_fill": ("ab <a:c", lambda x, i: x.index_fill(0, i - 1, 2)),
    "embedding": ("ab <a:cd", lambda x, i: F.embedding(i, x)),
    "take": ("ab <a:c", lambda x, i: x.take(i - 1)),
    "gather": ("ab <b:ac", lambda x, i: x.gather(1, i)),
    "scatter_add": ("ab <b:ac ac", lambda x, i, y: x.scatter_add(1, i, y)),
    "addmm": ("c ab bc", lambda bias, x, y: torch.addmm(bias, x, y)),
    "bmm": ("abc acd", lambda x, y: x.bmm(y)),
    "mv": ("ab b b", lambda x, y, z: (x.mv(y), y.dot(z))),
    "conv1d": ("abc db2 d", lambda x, w, bias: F.conv1d(x, w, bias, stride=2)),
    "conv2d": ("1abc da22", lambda x, w: F.conv2d(x, w, padding=(0, 1), dilation=(2, 1))),
    "attention": (
        "1ab4 1ac4 66",
        lambda q, k, mask: F.scaled_dot_product_attention(q, k, k, mask[: q.size(2), : k.size(2)]),
    ),
    "softmax": ("ab", lambda x: (x.softmax(0), x.log_softmax(1))),
    "layer_norm": ("ab b #b", lambda x, w, b: F.layer_norm(x, (b,), w)),
    "group_norm": ("abc b", lambda x, w: F.group_norm(x, 2, w, w, eps=0.1)),
    "batch_norm": ("abc b b", lambda x, mean, var: F.batch_norm(x, mean, var, training=True)),
    "glu": ("ab", lambda x: F.glu(x)),
    "mse": ("ab ab", lambda x, y: F.mse_loss(x, y)),
    "nll": ("ab <b:a b", lambda x, i, w: F.nll_loss(x, i, w.abs(), ignore_index=1)),
    "max_pool": ("abc", lambda x: F.max_pool2d_with_indices(x, 3, 2, 1, ceil_mode=True)),
    "avg_pool": ("abc", lambda x: F.avg_pool2d(x, (2, 3), 2, (0, 1), True, False)),
    "adaptive_pool": ("abc", lambda x: F.adaptive_avg_pool2d(x, (2, 1))),
    "upsample": ("1ab #", lambda x, i: (F.interpolate(x, i), F.interpolate(x, scale_factor=1.5))),
    "adaptive_max": ("abc", lambda x: F.adaptive_max_pool2d_with_indices(x, (2, 1))),
    "linear": ("abc #", lambda x, i: F.interpolate(x, i, mode="linear", align_corners=True)),
    "bilinear": ("abcd", lambda x: F.interpolate(x, scale_factor=(1.5, 0.7), mode="bilinear")),
    "rand": ("# #", lambda i, j: (torch.rand(i, j), torch.randn(i, 3, j), torch.randperm(i))),
    "rand_like": ("abc", lambda x: (torch.rand_like(x.mT), torch.randn_like(x.mT))),
    "uniform_": ("ab # #", lambda x, i, j: (x.t().uniform_(i, j), x[:, ::2].normal_(0, j))),
    "randint": ("# #", lambda i, j: torch.randint(i, j, (3,))),
    "multinomial": ("ab #", lambda x, i: x.abs().multinomial(i)),
    "multinomial_again": ("ab #", lambda x, i: x.abs().multinomial(i, True)),
}


def random_arguments(signature, chance):
    """Mostly a letter has one size throughout, but now and then one use of it has another."""

    def any_size():
        return chance.choice((0, 1, 1, 2, 2, 3, 4, 4, 6))

    sizes = {letter: any_size() for letter in "abcd"}

    def size_of(letter):
        if letter.isdigit():
            return int(letter)
        return sizes[letter] if chance.random() < 0.9 else any_size()

    def argument(word):
        if word.startswith("#"):
            return size_of(word[1]) if word[1:] else chance.randint(-3, 6)
        kind, _, letters = word.rpartition(":")
        shape = [size_of(letter) for letter in letters]
        if kind == "?":
            return torch.rand(shape) < 0.5
        return torch.randint(max(size_of(kind[1]), 1), shape) if kind else torch.randn(shape)

    return [argument(word) for word in signature.split()]


@pytest.mark.parametrize("name", CASES)
def test_random_sizes(name):
    signature, function = CASES[name]
    chance = random.Random(name)
    torch.manual_seed(0)
    calls = [random_arguments(signature, chance) for _ in range(CALLS)]
    for start in range(0, CALLS, 40):
        check(
            function,
            *calls[start : start + 40],
            compare=close,
            host_ops=None,
            errors=None,
            dynamic=True,
        )


def test_slices_take_one_path_for_all_bounds():
    """An integer is a constant until it first changes, which takes one more recording."""
    calls = [(randn(6), bound) for bound in (3, 2, 0, -2, 9, -9, 1)]
    assert check(lambda x, i: (x[0:i] * 2, x[i:] + 1), *calls, dynamic=True).recordings <= 2


def test_sizes_zero_and_one_take_the_general_path():
    weight = randn(4, 3)
    calls = [[randn(rows, 4)] for rows in (5, 1, 0, 7)]
    statistics = check(
        lambda x: (x @ weight).relu().softmax(0).sum(1), *calls, compare=close, dynamic=True
    )
    assert statistics.recordings == 1


def test_masks_take_one_path_for_any_count():
    def function(x, limit):
        chosen = x[x > limit] * 2
        x[x > limit] = 0
        return chosen

    calls = [(randn(9), torch.tensor(limit)) for limit in (0.0, 99.0, -99.0, 1.0)]
    assert check(function, *calls).recordings == 1


def test_sorts_order_ties_as_eager():
    short, long = torch.randint(3, (4, 16)), torch.randint(3, (4, 100))
    check(lambda x: (x.sort(), x.sort(descending=True)), [short])
    check(lambda x: x.sort(stable=True, descending=True), [long])
    check(lambda x: x.sort(), [torch.arange(40_000) % 7], host_ops=["sort"])


@pytest.mark.parametrize(
    "dtype", [torch.float32, torch.float64, torch.bfloat16, torch.int64, torch.uint8, torch.bool]
)
def test_a_long_unstable_sort_orders_ties_as_eager(dtype):
    calls = []
    for length in (2, 17, 18, 33, 100, 1000, 5001):
        for levels in (1, 3, length // 2 + 1, 20 * length):
            x = (torch.randint(levels, (3, length)) - levels // 2).to(dtype)
            if dtype.is_floating_point:
                x[1, ::5], x[1, 1::7] = torch.nan, -0.0
            calls.append([x])
    check(lambda x: (x.sort(), x.sort(descending=True), x.t().argsort(0)), *calls)


def test_ties_are_eagers_where_its_sort_turns_to_a_heap():
    """Rows that rise and fall make the median of three a poor pivot again and again."""
    rising = [torch.arange(n, dtype=torch.float32) for n in (300, 1000, 1001, 20_000)]
    calls = [[torch.cat([x, x.flip(0)]) // step] for x in rising for step in (1, 3)]
    check(lambda x: (x.argsort(), x.argsort(descending=True)), *calls)
