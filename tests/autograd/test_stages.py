"""Training through many random branches: the history is cut at joins, and gradients are eager's."""

import pytest
import torch
from torch import nn

import rushlight
from helpers import attempt, fallbacks, same_as_eager


class LayerDrop(nn.Module):
    def __init__(self, make_layer, combine):
        super().__init__()
        self.layers = nn.ModuleList(make_layer() for _ in range(16))
        self.combine = combine

    def forward(self, x):
        first = x = x * 2
        for layer in self.layers:
            if torch.rand(1).item() < 0.5:
                x = self.combine(x, layer, first)
        return x


def linear():
    return nn.Linear(4, 4, dtype=torch.float64)


SHARED = linear()
MODELS = {
    "residual": (linear, lambda x, layer, _: x + layer(x).tanh()),
    "plain": (linear, lambda x, layer, _: layer(x).relu()),
    "two tensors": (linear, lambda x, layer, first: layer(x).sigmoid() * first),
    "shared weights": (lambda: SHARED, lambda x, layer, _: layer(x).tanh()),
    "in place": (linear, lambda x, layer, first: (x + 1).add_(layer(first))),
    "cut off": (linear, lambda x, layer, _: layer(x.detach())),
    "dropout and statistics": (
        lambda: nn.Sequential(linear(), nn.BatchNorm1d(3, dtype=torch.float64), nn.Dropout(0.2)),
        lambda x, layer, _: x + layer(x),
    ),
}


def batch(size=2):
    return torch.randn(size, 3, 4, dtype=torch.float64, requires_grad=True)


@pytest.mark.parametrize("name", MODELS)
@same_as_eager(exact=False, recordings=35)
def test_gradients_through_sixteen_coins(compile, name):
    model = LayerDrop(*MODELS[name])
    compiled = compile(model, backend="native" if name == "residual" else "reference")
    for _ in range(50):
        model.zero_grad()
        x = batch()
        result = compiled(x)
        result.square().sum().backward()
        yield result, x, model


@same_as_eager(exact=False, recordings=45)
def test_sizes_that_vary(compile):
    model = LayerDrop(*MODELS["residual"])
    compiled = compile(model, backend="reference")
    for call in range(50):
        x = batch(2 + call % 5)
        compiled(x).mean().backward()
        yield x, model


@same_as_eager(exact=False, recordings=35)
def test_second_derivatives_and_several_passes(compile):
    model = LayerDrop(*MODELS["two tensors"])
    compiled = compile(model, backend="reference")
    for _ in range(12):
        x = batch()
        results = compiled(x), compiled(x)
        (slope,) = torch.autograd.grad((results[0] * results[1]).sum(), x, create_graph=True)
        slope.square().sum().backward()
        yield x, model


@same_as_eager(exact=False, recordings=20)
def test_a_loop_whose_trip_count_varies(compile):
    layer = linear()

    @compile
    def settle(x, count):
        while count > 0:
            x, count = layer(x).tanh(), count - 1
        return x

    for count in range(20, 100, 3):
        x = batch()
        settle(x, torch.tensor(count)).sum().backward()
        yield x, layer


def test_a_weight_that_changes_before_the_backward_is_noticed():
    torch.manual_seed(0)
    model = LayerDrop(*MODELS["residual"])
    compiled = rushlight.compile(model, backend="reference", fullgraph=True)
    for _ in range(10):
        result = compiled(batch())
    with torch.no_grad():
        for layer in model.layers:
            layer.weight += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


@same_as_eager(exact=False, may_fall_back=True)
def test_overwriting_what_an_earlier_stage_saved_fails_as_in_eager(compile):
    def function(x, spoils):
        for _ in range(16):
            x = x.tanh() if torch.rand(1).item() < 0.5 else x.sigmoid()
        return x.add_(1) if torch.rand(()) < spoils else x

    function = compile(function, backend="reference")
    for spoils in [0.0] * 10 + [1.0] * 2:
        result = function(batch(), torch.tensor(spoils))
        yield type(attempt(result.sum().backward)).__name__


def test_a_whole_training_step_runs_its_model_as_a_region():
    def train(compile):
        torch.manual_seed(0)
        model = LayerDrop(*MODELS["residual"])
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

        @compile
        def step(x):
            optimizer.zero_grad()
            model(x).square().mean().backward()
            optimizer.step()

        for _ in range(120):
            step(batch().detach())
        return step, list(model.parameters())

    _, expected = train(lambda function: function)
    with fallbacks() as found:
        step, weights = train(rushlight.compile(backend="reference"))
    torch.testing.assert_close(weights, expected)
    assert len(found) == 1
    (region,) = [region for region in step._capture.regions if region.name == "LayerDrop"]
    assert region.capture.eager_calls == 0
