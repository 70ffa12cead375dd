"""CUDA kernels beside the reference interpreter, which runs the same function on the CPU."""

import os

import pytest
import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_map_only

import rushlight
from against_eager import assert_same_tree, close, edge_pairs, operator_names, same_bits
from helpers import ramp

pytestmark = pytest.mark.gpu
LONG = os.environ.get("RUSH_LONG_TESTS", "0") != "0"
FP8 = [getattr(torch, f"float8_{name}") for name in "e4m3fn e5m2 e4m3fnuz e5m2fnuz e8m0fnu".split()]


def check(function, *calls, compare=same_bits, host_ops=(), **options):
    reference = rushlight.compile(function, fullgraph=True, backend="reference", **options)
    compiled = rushlight.compile(function, fullgraph=True, **options)
    for arguments in calls:
        on_gpu = tree_map_only(torch.Tensor, torch.Tensor.cuda, arguments)
        results = tree_map_only(torch.Tensor, torch.Tensor.cpu, compiled(*on_gpu))
        assert_same_tree(results, reference(*arguments), compare)
    counts = rushlight.stats(compiled)
    assert operator_names(counts.host_ops) == set(host_ops) and counts.kernels
    return counts


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16], ids=str)
def test_float_arithmetic_rounds_after_each_operator(dtype):
    def work(a, b):
        exact = a * b + a, a / b - b, -a, a.abs().sqrt(), a.floor(), a.ceil(), a.trunc(), a.round()
        chosen = torch.where(a < b, a, b), a.copysign(b.nan_to_num()), a.relu() + 1
        return exact, chosen, a.maximum(b) + 0, a.minimum(b) + 0, a == b, a != b, a <= b

    check(work, edge_pairs(dtype), tuple(torch.randn(2, 300, dtype=dtype)))


@pytest.mark.parametrize("dtype", [torch.float32, *[torch.float64] * LONG], ids=str)
def test_elementary_functions(dtype):
    names = "exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh"
    functions = [getattr(torch, name) for name in f"{names} acosh atanh erf erfc lgamma".split()]

    def work(a, b):
        return [f(a) for f in functions], a**b, a.atan2(b), a.hypot(b), a.fmod(b), a % 1.5

    check(work, tuple(torch.randn(2, 200, dtype=dtype)), compare=close)


@pytest.mark.parametrize(
    "dtype", [torch.int64, torch.uint8, *[torch.int32, torch.int16, torch.int8] * LONG], ids=str
)
def test_integers_wrap(dtype):
    def work(a, b):
        bits = a & b, a | b, a ^ b, ~a, a << b, a >> b, (a < b) ^ ~(a == 3)
        casts = a.float(), a.double(), a.to(torch.int8), a.bool(), (a % 100).float().to(dtype)
        return a + b, a - b, a * b, -a, a.abs(), a // 7, a % 7, a.maximum(b), bits, casts

    check(work, edge_pairs(dtype))


def test_every_narrow_code_and_every_tie_between_two():
    narrow = [torch.float16, torch.bfloat16, *FP8]
    codes = [torch.arange(256**dtype.itemsize).to(bits).view(dtype) for dtype in narrow
             for bits in [torch.uint8 if dtype.itemsize == 1 else torch.int16]]  # fmt: skip
    check(lambda *codes: [x.float() for x in codes], codes)
    values = torch.cat([x.float() for x in (codes[0][::5], codes[1][::5], *codes[2:])])
    ties = torch.cat(
        [x.float().sort().values.unfold(0, 2, 1).mean(1)[:: len(x) // 2048 | 1] for x in codes]
    )
    values = torch.cat([values, ties, ties.nextafter(2 * ties), ties.nextafter(0 * ties)])
    check(lambda x: [x.to(dtype) for dtype in narrow], (values,))


def test_eagers_own_ways_with_python_numbers():
    def work(x, half, divisor):
        return x / 1.1, x / divisor, half + 0.1, 0.1 - half, half.add(half, alpha=0.3), half * 0.1

    compiled, x = rushlight.compile(work, fullgraph=True), torch.randn(200).cuda()
    half = x.half()
    for divisor in (1.7, 1.1):
        got = compiled(x, half, divisor)
        assert got[0].equal(x * (1 / 1.1)) or got[0].equal(x * (1 / torch.tensor(1.1)).item())
        wide = half.float()
        wanted = wide + 0.1, 0.1 - wide, wide.add(wide, alpha=0.3), wide * 0.1
        assert all(a.equal(b.half()) for a, b in zip(got[2:], wanted, strict=True))
    assert got[1].equal(got[0])


def reductions(x, dim):
    whole = x.long()
    truths = (x > 7).any(dim), (x > -4).all(dim)
    return x.sum(dim), x.amax(dim), whole.amin(dim), whole.sum(dim), truths


@pytest.mark.parametrize(
    ("shape", "dim"),
    [
        ((300, 5), 1),  # a few lanes for each row
        ((11, 70), 1),  # a warp
        ((3, 700), 1),  # a block
        ((2, 9001), 1),  # several blocks, and a second run
        ((150, 40), 0),  # a thread for each column, and a second run
        ((4, 6, 5), (0, 2)),
    ],
    ids=str,
)
def test_reductions(shape, dim):
    check(lambda x: reductions(x, dim), (ramp(*shape).roll(1, 0),))


def test_threads_that_take_several_elements_stop_at_the_end():
    def work(x, rows):
        x.mul_(2)
        return x + 1, x[rows].to(torch.int8), x[rows].sum(1)

    calls = [(ramp(count, 41), torch.arange(count).flip(0)) for count in (5, 27, 3)]
    assert check(work, *calls, dynamic=True).recordings == 1


def test_reductions_keep_nan_and_give_their_identity_for_nothing():
    x = ramp(5, 40).index_put((torch.tensor(2), torch.tensor(33)), torch.tensor(torch.nan))

    def work(x):
        return x.amax(1), x[:, 31:35].argmin(1), x[:, :3].prod(1), x[:, :0].sum(1), x[:0].sum()

    check(work, (x,))


def test_symbolic_sizes_need_one_recording():
    def work(x, row):
        return (x + row).logsumexp(1), x.sum(), x.t().contiguous(), torch.cat([x, x[:1]]).mean(0)

    calls = [(ramp(rows, columns), ramp(columns)) for rows, columns in ((3, 5), (40, 9), (2, 300))]
    assert check(work, *calls, compare=close, dynamic=True).recordings == 1


def test_views_gathers_and_writes_through_views():
    def work(x, indices):
        y = x.clone()
        y[1:, ::2] += x.flip(0)[:-1, 1::2]
        y.diagonal().zero_()
        picked = (
            x[indices, 2],
            x.gather(1, indices.abs().expand(2, -1)),
            F.embedding(indices.abs(), x),
        )
        return (
            y,
            picked,
            x.view(torch.int32) + 1,
            F.pad(x, (1, 2)).tril(),
            x.roll(2, 1) * torch.arange(6, device=x.device),
        )

    check(work, (ramp(5, 6), torch.tensor([4, 0, -1, 2])))


def test_a_write_that_overlaps_what_it_reads_goes_by_a_copy():
    def work(x):
        x.copy_(x.t() + 1)
        return x * 2

    check(work, (ramp(40, 40),))


@pytest.mark.parametrize(("shapes", "dynamic"), [([(7, 50)], False), ([(3, 4), (90, 70)], True)])
def test_compaction(shapes, dynamic):
    def work(x, limit):
        y = x.clone()
        y[x[:, 0] > limit] = -x[x[:, 0] > limit]
        return (x.t() > limit).nonzero(), x[x > limit] * 2, y

    calls = [(ramp(*shape), torch.tensor(limit)) for shape in shapes for limit in (3, -9, 9)]
    check(work, *calls, dynamic=dynamic)


def test_what_has_no_kernel_is_left_to_pytorch():
    def work(x, divisors):
        return (x @ x.t()).relu().cumsum(0) + 1, x.sort().values, divisors // divisors

    check(
        work, (ramp(3, 4), torch.tensor([1, 2])), host_ops=("mm", "cumsum", "sort", "floor_divide")
    )


def test_so_is_what_eager_does_in_fewer_kernels():
    def work(x):
        return x.softmax(1) + 1, x.var(1), x.max(1), F.layer_norm(x, x.shape[1:]), x.max()

    check(work, (ramp(3, 4),), compare=close, host_ops=["native_layer_norm"])
    check(
        work, (ramp(3, 5),), compare=close, host_ops=["_softmax", "var", "max", "native_layer_norm"]
    )
