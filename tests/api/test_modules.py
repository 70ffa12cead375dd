"""A compiled module's life cycle, and the modules inside a function that cannot be captured."""

import copy
import pickle

import pytest
import torch
from torch import nn

import rushlight
from helpers import fallbacks, ramp, same_as_eager

X = ramp(5, 4) / 4


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(0.5))
        self.gain = 2.0

    def forward(self, x):
        return self.layers(x) * self.gain

    def width(self):
        return self.layers[0].out_features


def test_a_compiled_module_stands_for_its_original():
    model = Network()
    compiled = rushlight.compile(model)
    assert isinstance(compiled, nn.Module)
    assert compiled._orig_mod is model
    assert (compiled.layers, compiled.width()) == (model.layers, 4)
    assert list(map(id, compiled.parameters())) == list(map(id, model.parameters()))
    compiled.gain = 3.0
    assert compiled.eval() is compiled
    assert (model.gain, model.training, compiled.training) == (3.0, False, False)


def test_state_dict_keys_are_the_modules_own():
    model = Network()
    assert list(rushlight.compile(model).state_dict()) == list(model.state_dict())
    parent = nn.Sequential(rushlight.compile(model))
    assert list(parent.state_dict()) == list(nn.Sequential(model).state_dict())


@pytest.mark.parametrize("prefix", ["", "_orig_mod."])
@pytest.mark.parametrize("nested", [False, True])
def test_both_spellings_of_keys_load(prefix, nested):
    source, compiled = Network(), rushlight.compile(Network())
    target, prefix = (nn.Sequential(compiled), f"0.{prefix}") if nested else (compiled, prefix)
    target.load_state_dict({prefix + key: value for key, value in source.state_dict().items()})
    torch.testing.assert_close(compiled.state_dict(), source.state_dict(), rtol=0, atol=0)


@same_as_eager(exact=False, recordings=2)
def test_training_and_evaluating_in_turn(compile):
    model = compile(Network())
    for training in True, False, True, False:
        yield model.train(training)(X), model.state_dict()


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))]
)
@same_as_eager(exact=False)
def test_a_copy_has_weights_of_its_own(compile, duplicate):
    model = compile(Network().eval())
    yield model(X)
    other = duplicate(model)
    assert type(other) is type(model)
    with torch.no_grad():
        other.layers[0].weight.add_(1)
    yield model(X), other(X)


@same_as_eager(exact=False)
def test_a_module_may_be_changed_between_calls(compile):
    model = compile(Network().eval().requires_grad_(False))
    yield model(X)
    model.load_state_dict(Network().state_dict())
    yield model(X)
    model.layers[0].bias = None
    yield model(X)
    model.layers[1] = nn.ReLU()
    yield model(X)
    model.layers.append(nn.Flatten(0))
    yield model(X)
    yield model.requires_grad_()(X)
    yield model.to(torch.float64)(X.double())


@same_as_eager(exact=False)
def test_hooks_may_come_and_go(compile):
    model, seen = compile(nn.Sequential(nn.Linear(4, 4))), []
    registrations = [
        lambda: model.register_forward_pre_hook(lambda _, args: (args[0] * 2,)),
        lambda: model[0].register_forward_hook(
            lambda _, args, result: seen.append(result.detach())
        ),
        lambda: nn.modules.module.register_module_forward_hook(lambda _, args, result: result + 1),
    ]
    yield model(X)
    for register in registrations:
        with register():
            yield model(X), model(X + 1), seen
        yield model(X), seen


@same_as_eager(exact=False)
def test_tied_weights(compile):
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
    forward = compile(model)
    for tied in False, True:
        if tied:
            model[1].weight = model[0].weight
        forward(X).sum().backward()
        yield model


@same_as_eager(exact=False, may_fall_back=True)
def test_a_lazy_module_initialises_itself_once(compile):
    model = compile(nn.Sequential(nn.LazyLinear(3)))
    for _ in range(3):
        yield model(X), model.state_dict()


@same_as_eager(exact=False, recordings=3)
def test_a_transformer_layer_at_many_lengths(compile):
    layer = compile(nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, batch_first=True))
    for length in range(2, 10):
        with torch.no_grad():
            yield layer(torch.randn(2, length, 8))


@same_as_eager(exact=False, recordings=1)
def test_a_convolutional_network(compile):
    layers = nn.Conv2d(2, 4, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()
    model = nn.Sequential(*layers)
    forward = compile(model)
    for _ in range(2):
        result = forward(torch.randn(2, 2, 6, 6))
        result.mean().backward()
        yield result, model


def timed_rollout(policy, critic):
    def rollout(x):
        for _ in range(3):
            eval("x")
            x = policy(x)
        return critic(x)

    return rollout


@same_as_eager(exact=False, may_fall_back=True)
def test_regions_give_eagers_results_and_gradients(compile):
    policy, critic = Network(), nn.Linear(4, 1)
    rollout = compile(timed_rollout(policy.eval(), critic))
    for _ in range(4):
        result = rollout(X)
        result.sum().backward()
        yield result, policy, critic


def test_each_outermost_module_becomes_a_region():
    policy, critic = Network().eval(), nn.Linear(4, 1)
    attributes = set(vars(policy))
    rollout = rushlight.compile(timed_rollout(policy, critic))
    with fallbacks() as warned, torch.no_grad():
        for _ in range(4):
            rollout(X)
    counts = rushlight.stats(rollout)
    assert (len(warned), counts.eager_calls, counts.regions) == (1, 4, 2)
    assert counts.kernels > 0
    assert set(vars(policy)) == attributes


def test_a_module_that_cannot_be_captured_leaves_regions_inside_it():
    class Timed(Network):
        def forward(self, x):
            eval("x")
            return super().forward(x)

    model = Timed().eval()
    compiled = rushlight.compile(model)
    with fallbacks() as warned, torch.no_grad():
        for _ in range(4):
            torch.testing.assert_close(compiled(X), model(X))
    assert (len(warned), rushlight.stats(compiled).regions) == (1, 1)
