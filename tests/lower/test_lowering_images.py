"""The gradients of layers on images, in both layouts. Most values are small, so sums are exact."""

import itertools
import random
from collections.abc import Callable
from typing import Any

import pytest
import torch
from torch import nn
from torch.nn import functional

import rushlight
from against_eager import check, close, randn, same_values

aten = torch.ops.aten
BACKENDS = ["reference", "native"]


@pytest.fixture(autouse=True)
def _seed() -> None:
    torch.manual_seed(0)


def small(*sizes: int) -> torch.Tensor:
    return torch.randint(-4, 5, sizes).float()


def channels_last(x: torch.Tensor) -> torch.Tensor:
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


def with_gradients(layer: Callable[..., torch.Tensor]) -> Callable[..., list[torch.Tensor]]:
    def function(given: torch.Tensor, *inputs: torch.Tensor) -> list[torch.Tensor]:
        leaves = [tensor.detach().requires_grad_() for tensor in inputs]
        y = layer(*leaves)
        return [y.detach(), *torch.autograd.grad((y * given).sum(), leaves)]

    return function


def check_layer(layer: Callable[..., torch.Tensor], *calls: list[torch.Tensor], **options: Any):
    calls = tuple([torch.randint_like(layer(*call), -4, 5), *call] for call in calls)
    return check(with_gradients(layer), *calls, **{"compare": same_values} | options)


@pytest.mark.parametrize("seed", range(60))
def test_convolutions_of_every_kind(seed: int) -> None:
    stream = random.Random(seed)
    rank, transposed = stream.choice([1, 2, 2]), seed % 2 == 1
    groups, channels, filters = stream.choice([(1, 3, 20), (1, 20, 2), (3, 2, 4), (17, 1, 1)])
    stride = [stream.randint(1, 3) for _ in range(rank)]
    taps = [stream.randint(1, 4) for _ in stride]
    dilation = [stream.randint(1, 2) if step == 1 else 1 for step in stride]
    padding = [stream.randint(0, 3) for _ in stride]
    extra = [stream.randrange(step) * transposed for step in stride]

    def layer(x, weights, bias):
        return torch.convolution(
            x, weights, bias, stride, padding, dilation, transposed, extra, groups
        )

    shape = (groups * channels, filters) if transposed else (groups * filters, channels)
    x, others = small(2, groups * channels, *[9, 8][:rank]), [small(*shape, *taps)]
    others.append(small(groups * filters))
    check_layer(layer, [channels_last(x) if rank == 2 and seed % 3 else x, *others])


@pytest.mark.parametrize("operator", [functional.conv2d, functional.conv_transpose2d])
def test_strided_convolution_of_images_that_vary(operator: Callable[..., torch.Tensor]) -> None:
    weights = small(4, 4, 3, 3)
    calls = [[small(2, 4, size, size + 3), weights] for size in (5, 6, 7, 8, 11, 1, 2)]
    check_layer(lambda x, weights: operator(x, weights, stride=2, padding=1), *calls)


@pytest.mark.parametrize(
    ("channels", "filters", "taps", "groups"),
    [(16, 32, 3, 1), (32, 1, 1, 1), (32, 3, 3, 1), (32, 32, 3, 32), (1, 1, 5, 1), (16, 16, 1, 4)],
)
@pytest.mark.parametrize("images", [1, 8])
def test_gradient_of_weights_is_as_accurate_as_eager(
    images: int, channels: int, filters: int, taps: int, groups: int
) -> None:
    def gradient(given, x, weights):
        settings = [1, 1], [taps // 2] * 2, [1, 1], False, [0, 0], groups, [False, True, False]
        return aten.convolution_backward(given, x, weights, None, *settings)[1]

    weights = randn(filters, channels // groups, taps, taps)
    arguments = randn(images, filters, 40, 40), randn(images, channels, 40, 40), weights
    true = gradient(*(tensor.double() for tensor in arguments))
    ours, theirs = rushlight.compile(gradient)(*arguments), gradient(*arguments)
    assert (ours - true).norm() <= 2 * (theirs - true).norm() + 2**-23 * true.norm()


WINDOWS = [(2, 2, 0), (2, 2, 1), (3, 2, 1), (3, 2, 0), (3, 1, 1), (2, 3, 0), (5, 3, 2), (1, 2, 0)]


@pytest.mark.parametrize("rounds_up", [False, True])
@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize("kind", ["avg", "max"])
def test_pooling(kind: str, window: tuple[int, int, int], rounds_up: bool) -> None:
    options = {"count_include_pad": not rounds_up} if kind == "avg" else {}
    for sizes in (48, 16, 9), (32, 16, 5, 6), (3, 6, 9), (8, 16, 5, 6, 5):
        rank = 2 if sizes == (3, 6, 9) else len(sizes) - 2
        pool = getattr(functional, f"{kind}_pool{rank}d")
        x = small(*sizes)
        check_layer(
            lambda x, pool=pool: pool(x, *window, ceil_mode=rounds_up, **options),
            [x],
            *[[channels_last(x)]] * (len(sizes) > 3),
            compare=close,
            host_ops=None
            if kind == "max" and (window[0] > 3 or window[1] == 1 or rank == 3)
            else (),
        )


@pytest.mark.parametrize(
    "pool",
    [nn.MaxPool2d(3, 2, 1), nn.MaxPool2d(2), nn.AvgPool2d(3, 2, 1), nn.AdaptiveAvgPool2d(2)],
    ids=str,
)
def test_pooling_of_large_images_that_vary(pool: nn.Module) -> None:
    calls = [[small(batch, 16, 12, 24)] for batch in (2, 3, 5)]
    if not isinstance(pool, nn.MaxPool2d):
        calls += [[small(2, 16, size, 2 * size)] for size in (14, 20)]
    check_layer(pool, *calls, [channels_last(*calls[0])], compare=close, backend="native")


def test_infinite_gradient_stays_in_its_window() -> None:
    given = small(1, 16, 4, 4)
    given[0, 0, 1, 2] = torch.inf
    for layer in nn.AvgPool2d(3, 2, 1), nn.MaxPool2d(3, 2, 1):
        check(with_gradients(layer), [given, small(1, 16, 8, 8)], compare=close)
    for mode, size in itertools.product(("nearest", "bilinear"), (2, 3)):
        layer = nn.Upsample(4, mode=mode)
        check(with_gradients(layer), [given, small(1, 16, size, size)], compare=close)


def test_maximum_outside_its_window_gets_its_gradient() -> None:
    def gradient(given, x):
        places = functional.max_pool2d(x, 3, 2, 1, return_indices=True)[1]
        settings = [2, 2], [2, 2], [0, 0], [1, 1], False
        return aten.max_pool2d_with_indices_backward(given, x, *settings, places)

    given, rising = small(2, 16, 4, 4) + 5, torch.arange(2048.0).view(2, 16, 8, 8)
    check(gradient, [given, rising])
    with pytest.warns(rushlight.FallbackWarning):
        assert torch.equal(rushlight.compile(gradient)(given, -rising), gradient(given, -rising))


@pytest.mark.parametrize("factor", [2, 3, 4, 1.01, 1.5, 1.999, 2.6, 7.3])
@pytest.mark.parametrize("mode", ["nearest", "linear", "aligned"])
def test_upsampling(mode: str, factor: float) -> None:
    for sizes in (1, 2, 1201), (2, 3, 101, 113), (1, 2, 3, 4, 5):
        if len(sizes) == 5 and not 1.5 <= factor <= 4:
            continue
        options: dict[str, Any] = {}
        if mode != "nearest":
            name = ["linear", "bilinear", "trilinear"][len(sizes) - 3]
            options = {"mode": name, "align_corners": mode == "aligned"}
        for target in {"scale_factor": factor}, {"size": [int(n * factor) for n in sizes[2:]]}:
            layer = nn.Upsample(**target, **options)
            x = small(*sizes) / 8
            check(
                with_gradients(layer),
                [torch.rand_like(layer(x)), channels_last(x) if "size" in target else x],
                compare=close,
                backend="native",
            )


@pytest.mark.parametrize("mode", ["reflect", "replicate"])
@pytest.mark.parametrize("widths", [(1, 1, 1, 1), (3, 0, 0, 2), (4, 4, 4, 4), (2, 3), (0, 0, 1, 0)])
@pytest.mark.parametrize("sizes", [(1, 2, 5, 5), (2, 16, 9, 21)])
def test_padding(mode: str, widths: tuple[int, ...], sizes: tuple[int, ...]) -> None:
    x = small(*sizes[: 2 + len(widths) // 2])
    calls = [x], [channels_last(x)], [torch.cat([x, x], -1)]
    check_layer(lambda x: functional.pad(x, widths, mode), *calls)


@pytest.mark.parametrize("window", [(4, 2), (5, 5), (2, 3), (5, 2), (7, 1), (0, 1)])
def test_unfold(window: tuple[int, int]) -> None:
    check_layer(lambda x: x.unfold(1, *window), [small(3, 12, 2)], [small(3, 13, 2)])


def test_pixel_shuffle() -> None:
    x = small(2, 18, 4, 5)
    check_layer(nn.PixelShuffle(3), [x], [channels_last(x)])


@pytest.mark.parametrize("backend", BACKENDS)
def test_training_step_needs_no_host_call(backend: str) -> None:
    model = nn.Sequential(
        *(nn.Conv2d(3, 16, 3, 2, 1), nn.GroupNorm(4, 16), nn.Tanh(), nn.MaxPool2d(2)),
        *(nn.Conv2d(16, 16, 3, 2, 1, groups=16), nn.BatchNorm2d(16), nn.AvgPool2d(3, 1, 1)),
        *(nn.ConvTranspose2d(16, 32, 4, 2, 1), nn.Upsample(scale_factor=2, mode="bilinear")),
        *(nn.ReflectionPad2d(1), nn.Conv2d(32, 16, 3), nn.Upsample(scale_factor=2)),
        nn.Conv2d(16, 2, 1),
    )

    def gradients(x):
        return torch.autograd.grad(model(x).square().mean(), list(model.parameters()))

    check(gradients, [randn(2, 3, 40, 32)], compare=close, backend=backend)
