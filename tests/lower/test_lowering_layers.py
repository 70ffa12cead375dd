"""Transposed convolution, the gradients of convolution, and layers that are one operator."""

import random

import pytest
import torch
from torch import nn
from torch.nn import functional

import rushlight
from against_eager import check, close, randn
from helpers import ramp


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def settings_for(seed):
    stream = random.Random(seed)
    rank = stream.choice([1, 2, 2])
    stride = [stream.randint(1, 3) for _ in range(rank)]
    return {
        "stride": stride,
        "padding": [stream.randint(0, 3) for _ in stride],
        "dilation": [stream.randint(1, 2) if step == 1 else 1 for step in stride],
    }, [stream.randint(1, 4) for _ in stride]


@pytest.mark.parametrize("seed", range(24))
def test_transposed_convolution(seed):
    settings, taps = settings_for(seed)
    settings["output_padding"] = [seed % step for step in settings["stride"]]
    groups = 1 + seed % 2
    operator = [functional.conv_transpose1d, functional.conv_transpose2d][len(taps) - 1]

    def function(x, weights, bias):
        return operator(x, weights, bias, groups=groups, **settings) + 0.0

    check(function, (ramp(2, 4, *[9, 8][: len(taps)]), ramp(4, 3, *taps), ramp(3 * groups)))


@pytest.mark.parametrize(
    "settings", [{}, {"stride": 2}, {"stride": 3, "padding": 1, "output_padding": 2}]
)
def test_transposed_convolution_of_one_pixel(settings):
    def function(x, weights, bias):
        return functional.conv_transpose2d(x, weights, bias, **settings) + 0.0

    check(function, (ramp(2, 4, 1, 1), ramp(4, 3, 4, 5), ramp(3)))


@pytest.mark.parametrize("corners", [False, True])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(
    "target", [{"scale_factor": 2}, {"scale_factor": 0.37}, {"size": (1, 1001)}, {"size": (700, 9)}]
)
def test_bilinear_interpolation(target, layout, corners):
    """Far from the origin, a place that is rounded otherwise gives visibly other weights."""
    x = randn(2, 5, 301, 411).contiguous(memory_format=layout)
    check(
        lambda x: functional.interpolate(x, mode="bilinear", align_corners=corners, **target),
        [x],
        compare=close,
    )


def test_adaptive_max_pool_and_its_gradient():
    def function(x):
        x = x.detach().requires_grad_()
        y, places = functional.adaptive_max_pool2d_with_indices(x, (2, 1))
        return y.detach(), places, torch.autograd.grad(y, x, y.detach())

    x = ramp(2, 3, 6, 20)
    x[0, 0, 1, 3] = x[0, 0, 2, 5] = torch.nan
    check(function, [x], [x.contiguous(memory_format=torch.channels_last)])


@pytest.mark.parametrize("seed", range(24))
def test_gradients_of_convolution(seed):
    settings, taps = settings_for(seed)
    operator = [functional.conv1d, functional.conv2d][len(taps) - 1]

    def function(x, weights, bias):
        leaves = [tensor.detach().requires_grad_() for tensor in (x, weights, bias)]
        y = operator(*leaves, **settings)
        gradients = torch.autograd.grad(y, leaves[seed % 3 == 0 :], y.detach().sign())
        return [gradient + 0.0 for gradient in gradients]

    check(function, (ramp(2, 3, *[9, 8][: len(taps)]), ramp(5, 3, *taps), ramp(5)))


def test_gradients_of_convolution_are_as_accurate_as_eager():
    def gradients(x, weights, given):
        return torch.ops.aten.convolution_backward(
            given, x, weights, None, [1, 1], [1, 1], [1, 1], False, [0, 0], 1, [True, True, False]
        )[:2]

    arguments = randn(16, 16, 24, 24), randn(32, 16, 3, 3), randn(16, 32, 24, 24)
    exact = gradients(*(tensor.double() for tensor in arguments))
    ours, theirs = rushlight.compile(gradients)(*arguments), gradients(*arguments)
    for true, our, their in zip(exact, ours, theirs, strict=True):
        assert (our - true).norm() <= 2 * (their - true).norm()


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="eager has no such operator")
@pytest.mark.parametrize(
    "options", [{}, {"bias": False, "bidirectional": True, "batch_first": True}]
)
@torch.no_grad()
def test_lstm(options):
    model = nn.LSTM(5, 7, 2, **options).eval()
    check(lambda x: model(x), (randn(4, 3, 5),), (randn(4, 3, 5),), compare=close)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"bias": False, "batch_first": True},
        {"bidirectional": True, "dropout": 0.4},
        {"proj_size": 3},
    ],
)
def test_lstm_with_gradients(options):
    model = nn.LSTM(5, 7, 2, **options)

    def differentiate(x):
        output, (hidden, cell) = model(x)
        loss = output.square().sum() + hidden.sum() + cell.sin().sum()
        return output, hidden, cell, torch.autograd.grad(loss, [x, *model.parameters()])

    calls = [(randn(*sizes, 5).requires_grad_(),) for sizes in ((4, 4), (4, 4), (1, 1))]
    check(differentiate, *calls, compare=close, dynamic=False)
    check(differentiate, *calls, (randn(3, 2, 5).requires_grad_(),), compare=close, host_ops=None)


def masks_for(batch, length):
    hidden = torch.rand(batch, length) < 0.3
    hidden[0] = True
    return [(None, None), (None, hidden), (torch.ones(length, length).triu(1) / 2, None)]


@pytest.mark.parametrize("norm_first", [False, True])
@pytest.mark.parametrize("activation", ["relu", "gelu"])
@torch.no_grad()
def test_encoder_layer(norm_first, activation):
    model = nn.TransformerEncoderLayer(
        12, 2, 20, activation=activation, batch_first=True, norm_first=norm_first
    ).eval()
    for parameter in model.parameters():
        parameter.normal_(std=0.4)
    calls = [(randn(3, n, 12), *masks) for n in (5, 6) for masks in masks_for(3, n)]
    check(lambda *arguments: model(*arguments), *calls, compare=close)


@pytest.mark.parametrize("options", [{}, {"need_weights": False}, {"average_attn_weights": False}])
@torch.no_grad()
def test_multi_head_attention(options):
    model = nn.MultiheadAttention(12, 2, batch_first=True).eval()

    def function(x, hidden):
        return model(x, x, x, key_padding_mask=hidden, **options)

    check(
        function, *[(randn(3, 5, 12), hidden) for _, hidden in masks_for(3, 5)[:2]], compare=close
    )
