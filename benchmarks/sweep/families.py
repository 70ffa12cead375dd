"""What the sweep runs. A family yields results for one point of its grid.

A result that needs a gradient is also passed backward.
"""

from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

import torch
from calls import Family, unobserved
from torch import bfloat16, float32, float64, int32, int64, nn
from torch.nn import functional as F

aten = torch.ops.aten
Sizes = tuple[int, ...]
Results = Iterator[Any]

FAMILIES: dict[str, tuple[Family, list[tuple[Any, ...]]]] = {}
DENSE, TRANSPOSED, SLICED, CHANNELS_LAST = "dense", "transposed", "sliced", "channels last"


def over(*grid: tuple[Any, ...]) -> Callable[[Family], Family]:
    def register(family: Family) -> Family:
        FAMILIES[family.__name__] = family, list(grid)
        return family

    return register


def in_both_layouts(*grid: tuple[Any, ...]) -> list[tuple[Any, ...]]:
    return [(*point, layout) for point, layout in product(grid, (DENSE, CHANNELS_LAST))]


def values(
    sizes: Sizes, layout: str = DENSE, dtype: torch.dtype = float32, span: Any = None
) -> torch.Tensor:
    """Normal values, or uniform ones over a span."""
    with unobserved():
        x = torch.randn(sizes) if span is None else torch.empty(sizes).uniform_(*span)
        x = x.to(dtype)
        if layout == SLICED:
            return torch.cat([x, x], -1)[..., : sizes[-1]]
        if layout == DENSE:
            return x
        inner = 0 if layout == TRANSPOSED else 1
        return x.movedim(inner, -1).contiguous().movedim(-1, inner)


def leaf(*args: Any, **kwargs: Any) -> torch.Tensor:
    return values(*args, **kwargs).requires_grad_()


def indices(sizes: Sizes, limit: int) -> torch.Tensor:
    with unobserved():
        return torch.randint(limit, sizes)


def mask(sizes: Sizes, layout: str = DENSE) -> torch.Tensor:
    return values(sizes, layout, torch.bool, (0, 0)).bernoulli_(0.5)


def named(space: Any, names: str) -> list[Any]:
    return [getattr(space, name) for name in names.split()]


POINTWISE = (
    ((64, 256), DENSE, float32),
    ((1000, 1000), DENSE, float32),
    ((300, 500), SLICED, float32),
    ((256, 512), DENSE, float64),
    ((256, 512), DENSE, bfloat16),
)


@over(*POINTWISE)
def elementary(*form: Any) -> Results:
    x, y, positive = values(*form), values(*form), values(*form, span=(0.05, 20))
    for function in named(
        torch,
        """abs neg sign sgn signbit ceil floor round trunc frac exp exp2 expm1 sin cos tan atan sinh
        cosh tanh asinh erf erfc sigmoid sinc deg2rad rad2deg reciprocal nan_to_num isnan isinf
        isposinf isneginf lgamma""",
    ):
        yield function(x)
    for function in named(torch, "log log2 log10 log1p sqrt rsqrt"):
        yield function(positive)
    for function in named(torch, "asin acos atanh logit"):
        yield function(values(*form, span=(0.01, 0.99)))
    yield torch.acosh(values(*form, span=(1, 20)))
    for function in named(torch, "atan2 hypot copysign logaddexp logaddexp2 fmod remainder"):
        yield function(x, y)
    yield torch.xlogy(x, positive), torch.special.xlog1py(x, positive), x // y
    yield positive**x, 2**x, x**2, x**3, positive**1.7, positive**-0.5


@over(*POINTWISE, ((50000, 3), DENSE, float32), ((512, 512), TRANSPOSED, float32))
def arithmetic(sizes: Sizes, layout: str, dtype: torch.dtype) -> Results:
    x, y, z = values(sizes, layout, dtype), values(sizes, DENSE, dtype), values(sizes, DENSE, dtype)
    for function in named(torch, "add sub mul div maximum minimum fmax fmin heaviside"):
        yield function(x, y)
    yield x + values(sizes[1:], DENSE, dtype), x * values((sizes[0], 1), DENSE, dtype), 1 - x
    yield x == y, x != y, x < y, x <= y, x > 0, x >= 0, torch.equal(x, x), torch.allclose(x, x)
    yield x.addcmul(y, z), x.addcdiv(y, z), x.lerp(y, 0.1), x.lerp(y, z)
    yield x.clamp(-1, 1), x.clamp_min(0), x.clamp_max(0)
    yield torch.where(mask(sizes), x, y), x.masked_fill(mask(sizes), 0)
    yield x.clone(), z.copy_(x), z.add_(x), x.to(torch.float16), x.to(int64), x.to(float32)
    yield torch._foreach_add([x, y, z], [z, x, y]), torch._foreach_norm([x, y, z])


@over(((64, 256), int64), ((512, 1000), int64), ((512, 1000), int32), ((512, 1000), torch.uint8))
def integers(sizes: Sizes, dtype: torch.dtype) -> Results:
    x, y = values(sizes, DENSE, dtype, (0, 100)), values(sizes, DENSE, dtype, (1, 7))
    yield x + y, x * y, x // y, x % y, x // 7, x % 7, x / y, x == y, x.float()
    yield x & y, x | y, x ^ y, ~x, x << y, x >> y, x.bitwise_left_shift(2), x.bitwise_right_shift(2)
    yield x.__ilshift__(1), x.__irshift__(1)
    yield y.sum(), y.sum(0), y.amax(1), y.argmax(1), y.cumsum(1)
    a, b = mask(sizes), mask(sizes)
    yield a.logical_and(b), a.logical_or(b), a.logical_xor(b), a.logical_not(), a & b, a.float()
    yield a.any(), a.all(), a.any(0), a.all(1), a.sum(), a.sum(1), a.count_nonzero(), a.nonzero()
    yield a._is_all_true(), a._is_any_true()


@over(*POINTWISE)
def activations(sizes: Sizes, *form: Any) -> Results:
    x = leaf(sizes, *form)
    for function in named(
        F,
        """relu relu6 leaky_relu elu celu gelu silu mish softplus hardsigmoid hardswish hardshrink
        softshrink logsigmoid glu tanh sigmoid""",
    ):
        yield function(x)
    yield F.gelu(x, approximate="tanh")
    yield F.threshold(x, 0.5, 0)
    yield F.prelu(x, leaf(sizes[1:], DENSE, x.dtype))


@over(((64, 256), float32), ((1000, 1000), float32), ((256, 512), float64), ((256, 512), bfloat16))
def factories(sizes: Sizes, dtype: torch.dtype) -> Results:
    x, count = values(sizes, DENSE, dtype), sizes[0] * sizes[1]
    for function in named(torch, "zeros ones rand randn"):
        yield function(sizes, dtype=dtype)
    for function in named(torch, "zeros_like ones_like rand_like randn_like"):
        yield function(x)
    yield x.new_zeros(sizes), x.new_ones(sizes), x.new_full(sizes, 2), torch.full_like(x, 2)
    yield torch.full(sizes, 2, dtype=dtype), x.zero_(), x.fill_(2), aten.lift_fresh_copy(x)
    yield torch.eye(sizes[0], dtype=dtype), torch.linspace(0, 1, count, dtype=dtype)
    yield torch.arange(count), torch.arange(count, dtype=dtype)
    yield x.normal_(), x.exponential_(), x.random_(10), x.bernoulli_(0.3), x.uniform_()
    yield torch.bernoulli(x), torch.normal(x, 1.0), torch.randint(100, sizes)
    yield torch.randint_like(x, 100), torch.randperm(count // 16), x.multinomial(8, True)
    yield torch.native_dropout(leaf(sizes, DENSE, dtype), 0.1, True)


ROWS = (
    ((64, 256), DENSE, float32),
    ((1000, 1000), DENSE, float32),
    ((20000, 10), DENSE, float32),
    ((8, 50000), DENSE, float32),
    ((300, 500), TRANSPOSED, float32),
    ((256, 512), DENSE, float64),
    ((256, 512), DENSE, bfloat16),
)


@over(*ROWS)
def reductions(*form: Any) -> Results:
    x, near_one = values(*form), values(*form, span=(0.999, 1.001))
    for function in named(torch, "sum mean var max min argmax aminmax norm count_nonzero"):
        yield function(x)
    for dim in 0, 1:
        for function in named(
            torch, "sum nansum mean amax amin max min argmax argmin logsumexp std var_mean std_mean"
        ):
            yield function(x, dim)
        yield near_one.prod(dim), x.norm(dim=dim), x.norm(1, dim), aten.norm(x, 2, [dim])
        yield x.cumsum(dim), near_one.cumprod(dim), x.cummax(dim), x.cummin(dim)


@over(*ROWS)
def sorting(sizes: Sizes, *form: Any) -> Results:
    x, edges = values(sizes, *form), values((100,), DENSE, form[1]).sort().values
    yield x.topk(5), x.topk(5, 0), x.topk(sizes[1] // 2), x.sort(stable=True), x.sort(0)
    yield torch.bucketize(x, edges), torch.searchsorted(x.sort().values, x)
    labels = indices(sizes[:1], 50)
    yield labels.bincount(), labels.unique(return_counts=True), labels.unique_consecutive()
    yield indices(sizes, 50).sort(), torch.repeat_interleave(indices(sizes[:1], 4))


@over(*ROWS)
def losses(sizes: Sizes, *form: Any) -> Results:
    x, target = leaf(sizes, *form), values(sizes, *form, span=(0.01, 0.99))
    for function in named(F, "mse_loss smooth_l1_loss huber_loss binary_cross_entropy_with_logits"):
        yield function(x, target)
    yield F.binary_cross_entropy(leaf(sizes, *form, span=(0.01, 0.99)), target)
    yield F.cross_entropy(x, indices(sizes[:1], sizes[1]))
    for dim in 0, 1:
        yield x.softmax(dim)
        yield x.log_softmax(dim)
    yield aten._safe_softmax(x, 1)
    yield F.layer_norm(x, sizes[1:], *(leaf(sizes[1:], DENSE, x.dtype) for _ in range(2)))


@over(*ROWS)
def movement(sizes: Sizes, *form: Any) -> Results:
    x, y = values(sizes, *form), values(sizes, *form)
    for dim in 0, 1:
        yield torch.cat([x, y], dim), torch.stack([x, y], dim + 1), x.flip(dim), x.roll(3, dim)
    yield x.repeat(2, 2), x.tril(), x.triu(1), x.trace(), x[:64, :64].diag_embed()
    yield x.slice_scatter(y[:, 1:-1], 1, 1, -1), x.select_scatter(y[0], 0, 1), x.t().contiguous()
    x = leaf(sizes, *form)
    yield from (x[:, 1:-1], x[:, ::2], x[1], x[:, 1], x.unfold(1, 4, 2), x.unfold(1, 5, 5))


@over(*ROWS)
def indexing(sizes: Sizes, *form: Any) -> Results:
    x, y, chosen = values(sizes, *form), values(sizes, *form), mask(sizes)
    for dim in 0, 1:
        each, some = indices(sizes, sizes[dim]), indices(sizes[dim : dim + 1], sizes[dim])
        yield x.gather(dim, each), x.scatter(dim, each, y), x.scatter_add(dim, each, y)
        yield x.index_select(dim, some), x.index_add(dim, some, y), x.index_copy(dim, some, y)
        yield x.index_fill(dim, some, 0), x.scatter_reduce(dim, each, y, "amax")
    rows, columns = indices(sizes[:1], sizes[0]), indices(sizes[:1], sizes[1])
    spread = rows[:, None].expand(sizes)
    yield x.gather(0, spread), x.scatter_add(0, spread, y), x.scatter_reduce(0, spread, y, "amax")
    yield x.scatter(1, columns[:, None], 1.0), x.take(indices(sizes, x.numel()))
    yield (
        x[chosen],
        x.masked_select(chosen),
        x.index_put((rows,), y),
        x.index_put_((chosen,), y[0, 0]),
    )
    yield aten._unsafe_index(x, [rows]), aten._unsafe_index_put(x, [rows], y, True)
    yield aten._index_put_impl_(x, [rows], y, True)
    x = leaf(sizes, *form)
    yield from (x[rows], x[rows, columns], F.embedding(rows, x))


@over(
    *((*sizes, float32) for sizes in [(32, 64, 64), (1, 768, 3072), (8, 1024, 1024)]),
    *((*sizes, float32) for sizes in [(128, 768, 768), (512, 512, 512), (4096, 16, 64)]),
    *((*sizes, float32) for sizes in [(4096, 256, 1), (2048, 128, 10), (10000, 3, 3)]),
    (256, 256, 256, float64),
    (8, 512, 512, float64),
    (16, 64, 64, bfloat16),
    (128, 768, 768, bfloat16),
)
def products(m: int, k: int, n: int, dtype: torch.dtype) -> Results:
    def matrix(*sizes: int) -> torch.Tensor:
        return leaf(sizes, DENSE, dtype)

    yield matrix(m, k) @ matrix(k, n)
    yield F.linear(matrix(m, k), matrix(n, k), matrix(n))
    yield matrix(m, k) @ matrix(k)
    yield torch.addmv(matrix(k), matrix(m, k).t(), matrix(m))
    yield matrix(m * k).dot(matrix(m * k)), matrix(m * k).vdot(matrix(m * k))
    m, k, n = (min(size, 128) for size in (m, k, n))
    yield torch.baddbmm(matrix(16, m, n), matrix(16, m, k), matrix(16, n, k).mT)
    if dtype != bfloat16:
        yield torch.cdist(values((20, k), DENSE, dtype), values((25, k), DENSE, dtype))
        yield torch.cdist(values((m, k), DENSE, dtype), values((n, k), DENSE, dtype), 1)
    yield torch.linalg.cross(matrix(m * k, 3), matrix(m * k, 3))


@over((4, 4, 16, 32), (8, 8, 128, 64), (1, 12, 256, 64), (1, 4, 1024, 64))
def sequences(batch: int, heads: int, length: int, width: int) -> Results:
    sizes, features = (batch, heads, length, width), heads * width
    for causal in False, True:
        yield F.scaled_dot_product_attention(*(leaf(sizes) for _ in range(3)), is_causal=causal)
    with unobserved():
        layer = nn.TransformerEncoderLayer(features, heads, 2 * features, batch_first=True).eval()
        recurrent = nn.LSTM(width, 2 * width, batch_first=True)
        x, attention = torch.randn(batch, length, features), layer.self_attn
    with torch.no_grad():
        results = layer(x), attention(x, x, x), recurrent(values((batch, length // 4, width)))
        step = values((batch, heads, 1, width)), values(sizes), values(sizes)
        results += (F.scaled_dot_product_attention(*step),)
    yield results


@over(((64, 64), 8), ((512, 1024), 2))
def optimizers(sizes: Sizes, count: int) -> Results:
    for kind in torch.optim.Adam, torch.optim.AdamW, torch.optim.SGD:
        parameters = [leaf(sizes) for _ in range(count)]
        for parameter in parameters:
            parameter.grad = values(sizes)
        yield kind(parameters, lr=1e-3, fused=True).step()


IMAGES = in_both_layouts(
    ((4, 16, 16, 16),), ((8, 64, 56, 56),), ((2, 3, 224, 224),), ((16, 512, 8, 8),)
)


@over(*IMAGES)
def images(sizes: Sizes, layout: str) -> Results:
    x, channels = leaf(sizes, layout), sizes[1:2]
    weights, running = (leaf(channels), leaf(channels)), (values(channels), torch.ones(channels))
    for trains in True, False:
        yield F.batch_norm(x, *running, *weights, trains)
    with torch.no_grad():
        normal = aten._native_batch_norm_legit(x, *weights, *running, True, 0.1, 1e-5)
        aten._native_batch_norm_legit_no_training(x, *weights, *running, 0.1, 1e-5)
    yield normal
    yield F.group_norm(x, max(1, sizes[1] // 8), *weights)
    yield F.cross_entropy(x, indices((sizes[0], *sizes[2:]), sizes[1]))
    for mode, width in product(("constant", "reflect", "replicate"), (1, 3)):
        yield F.pad(x, [width] * 4, mode)
    yield F.pixel_unshuffle(x, 2)
    yield F.unfold(x, 3, padding=1)
    yield F.unfold(x, 4, stride=4)
    yield x.mean((2, 3)), x.sum((0, 2, 3)), x.amax(1), torch.cat([x, x], 1)
    yield x.contiguous(), x.contiguous(memory_format=torch.channels_last)


@over(((8, 32, 1000), DENSE), *in_both_layouts(((2, 16, 16, 24, 24),)), *IMAGES)
def pooling(sizes: Sizes, layout: str) -> Results:
    x, rank = leaf(sizes, layout), len(sizes) - 2
    for kind in "max", "avg":
        for window in (2, 2, 0), (3, 2, 1), (3, 1, 1), (5, 1, 2):
            yield getattr(F, f"{kind}_pool{rank}d")(x, *window)
        for size in 1, 4:
            yield getattr(F, f"adaptive_{kind}_pool{rank}d")(x, size)


@over(((8, 32, 1000), DENSE), *in_both_layouts(((2, 16, 8, 16, 16),)), *IMAGES)
def resampling(sizes: Sizes, layout: str) -> Results:
    x, linear = leaf(sizes, layout), ["linear", "bilinear", "trilinear"][len(sizes) - 3]
    for mode, factor in product(("nearest", linear), (2, 1.5, 0.5)):
        yield F.interpolate(x, scale_factor=factor, mode=mode)
    yield F.interpolate(x, scale_factor=2, mode=linear, align_corners=True)
    for mode in "reflect", "replicate":
        yield F.pad(x, [2] * 2 * (len(sizes) - 2), mode)


# The image's sizes, then filters, taps, stride, dilation and groups.
LAYERS = in_both_layouts(
    ((4, 16, 16, 16), 32, 3, 1, 1, 1),
    ((64, 1, 28, 28), 16, 5, 1, 1, 1),
    ((2, 3, 128, 128), 64, 7, 2, 1, 1),
    ((8, 3, 96, 96), 32, 3, 2, 1, 1),
    ((2, 3, 224, 224), 192, 16, 16, 1, 1),
    ((4, 64, 56, 56), 64, 3, 1, 1, 1),
    ((4, 64, 56, 56), 128, 3, 2, 1, 1),
    ((8, 64, 32, 32), 128, 4, 2, 1, 1),
    ((8, 256, 14, 14), 256, 3, 1, 1, 1),
    ((8, 512, 4, 4), 512, 3, 1, 1, 1),
    ((8, 256, 8, 8), 512, 4, 2, 1, 1),
    ((2, 64, 32, 32), 64, 3, 1, 4, 1),
    ((4, 24, 40, 40), 40, 5, 1, 1, 1),
    ((4, 64, 56, 56), 256, 1, 1, 1, 1),
    ((8, 1024, 7, 7), 256, 1, 1, 1, 1),
    ((4, 128, 28, 28), 256, 1, 2, 1, 1),
    ((32, 256, 1, 1), 64, 1, 1, 1, 1),
    ((4, 64, 64, 64), 8, 3, 1, 1, 1),
    ((4, 32, 64, 64), 3, 3, 1, 1, 1),
    ((4, 32, 64, 64), 1, 1, 1, 1, 1),
    ((4, 64, 32, 32), 1, 4, 2, 1, 1),
    ((4, 4, 64, 64), 4, 3, 1, 1, 1),
    ((2, 3, 128, 128), 3, 11, 1, 1, 3),
    ((8, 96, 56, 56), 96, 3, 1, 1, 96),
    ((8, 96, 56, 56), 96, 3, 2, 1, 96),
    ((8, 240, 14, 14), 240, 5, 2, 1, 240),
    ((8, 192, 14, 14), 192, 7, 1, 1, 192),
    ((4, 32, 32, 32), 64, 3, 1, 1, 32),
    ((4, 128, 28, 28), 128, 3, 1, 1, 32),
    ((4, 256, 28, 28), 256, 3, 2, 1, 16),
    ((4, 128, 28, 28), 128, 1, 1, 1, 4),
)
SIGNALS = (
    ((8, 64, 1000), 64, 3, 1, 2, 1, DENSE),
    ((4, 1, 16000), 64, 10, 5, 1, 1, DENSE),
    ((8, 256, 200), 256, 31, 1, 1, 256, DENSE),
)


def convolved(transposed: bool, sizes: Sizes, filters: int, taps: int, *rest: Any) -> Any:
    stride, dilation, groups, layout = rest
    rank, padding = len(sizes) - 2, 0 if taps == stride else (taps - 1) // 2 * dilation
    weights = leaf((filters, sizes[1] // groups, *[taps] * rank), layout)
    if transposed:
        sizes = (sizes[0], filters, *(size // stride for size in sizes[2:]))
    bias = leaf((weights.shape[1] * groups if transposed else filters,))
    settings = [stride] * rank, [padding] * rank, [dilation] * rank, transposed, [0] * rank
    return torch.convolution(leaf(sizes, layout), weights, bias, *settings, groups)


@over(*LAYERS, *SIGNALS)
def convolutions(*layer: Any) -> Results:
    yield convolved(False, *layer)


@over(*(layer for layer in (*LAYERS, *SIGNALS) if layer[3] > 1))
def transposed_convolutions(*layer: Any) -> Results:
    yield convolved(True, *layer)


SMALL_SYSTEMS = ((1, 3, 1), (1, 8, 256), (256, 8, 1), (4096, 3, 3), (256, 16, 16), (256, 17, 1))
SYSTEMS = (
    *SMALL_SYSTEMS,
    (16, 40, 1),
    (1, 64, 1),
    (1, 128, 128),
    (1, 192, 4),
    (1, 384, 1),
    (1, 384, 384),
)


@over(*((*sizes, dtype) for sizes in SYSTEMS for dtype in (float32, float64)))
def linear_algebra(batch: int, n: int, m: int, dtype: torch.dtype) -> Results:
    with unobserved():
        x = torch.randn(batch, n, 2 * n, dtype=dtype)
        a = (x @ x.mT / n + torch.eye(n)).requires_grad_()
    b, factor = values((batch, n, m), dtype=dtype), torch.linalg.cholesky(a)
    yield torch.linalg.solve_triangular(factor, b, upper=False) + b.cholesky_solve(factor)
    yield torch.linalg.solve(a, b), torch.linalg.inv(a), a.det(), a.logdet()
    yield a.diagonal(0, 1, 2)
    yield factor.detach().cholesky_inverse(), torch.linalg.lu_factor(a.detach())


SPANS = ((0.001, 0.1), (0.5, 3.5), (8, 30), (100, 5000))


@over(*product((1, 12, 4096), SPANS, (float32, float64)))
def samplers(count: int, span: tuple[float, float], dtype: torch.dtype) -> Results:
    x = values((count, 1 + SPANS.index(span)), dtype=dtype, span=span)
    yield torch._sample_dirichlet(x), torch.poisson(x), x.digamma(), x.polygamma(1)
    yield x.clone().cauchy_(), torch.randn_like(x.t())
    yield torch.binomial(x.ceil(), values(x.shape, dtype=dtype, span=(0, 1)))
    yield torch._standard_gamma(x.requires_grad_())
