"""Frozen weights, autotuning, and the passes that fit a program to the CPU's routines."""

import copy
import io
import os
import sys

import pytest
import torch
from torch import nn
from torch.nn import functional

import rushlight
from helpers import ramp, run_python, same_as_eager


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def whole_numbers(module):
    """Sums of these are exact in any order, and so are Winograd's halves."""
    for parameter in module.parameters():
        parameter.copy_(torch.randint(-1, 2, parameter.shape))
    return module


def steps_of(compiled, *args):
    return [
        work.summary() for step in rushlight.explain(compiled)(*args).kernels for work in step.works
    ]


def error_against_float64(function, model, x):
    return (function(x).double() - copy.deepcopy(model).double()(x.double())).square().mean().sqrt()


# Freezing


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@same_as_eager(native=True)
def test_frozen_linear_layers_serve_any_batch(compile, dtype):
    model = whole_numbers(nn.Sequential(nn.Linear(600, 70), nn.ReLU(), nn.Linear(70, 17))).to(dtype)
    compiled = compile(model, freeze=True)
    for rows in (8, 1, 0, 2, 31, 300):
        yield compiled(ramp(rows, 600).to(dtype))


def test_freezing_leaves_no_work_on_weights_to_the_call():
    model = nn.Sequential(nn.Conv2d(16, 16, 3), nn.BatchNorm2d(16), nn.ReLU()).eval()
    model[1].running_var.uniform_(0.5, 2)
    x = torch.randn(1, 16, 14, 14)
    frozen = rushlight.compile(model, freeze=True)
    torch.testing.assert_close(frozen(x), model(x))
    for name in ("pack", "sqrt"):
        assert name in " ".join(steps_of(rushlight.compile(model), x))
        assert name not in " ".join(steps_of(frozen, x))


@same_as_eager(recordings=2)
def test_a_weight_that_changes_after_all_is_thawed(compile):
    model = whole_numbers(nn.Linear(20, 20))
    compiled = compile(model, freeze=True)
    for _ in range(4):
        yield compiled(ramp(5, 20))
        model.load_state_dict(whole_numbers(nn.Linear(20, 20)).state_dict())


def fused_step(model):
    for parameter in model.parameters():
        parameter.grad = torch.ones_like(parameter)
    torch.optim.Adam(model.parameters(), 0.25, fused=True).step()


UNVERSIONED_CHANGES = {
    "fused_adam": fused_step,
    "batch_norm_training": lambda model: model.train()(ramp(5, 100)),
    "vector_to_parameters": lambda model: nn.utils.vector_to_parameters(
        nn.utils.parameters_to_vector(model.parameters()) / 2, model.parameters()
    ),
    "large_through_data": lambda model: model[0].weight.data.mul_(0.5),
    "one_element_of_a_small_one": lambda model: model[1].running_var.numpy().put(37, 0.1),
    "new_memory_with_one_element_changed": lambda model: setattr(
        model[0].weight, "data", model[0].weight.put(torch.tensor(150), torch.randn(()))
    ),
}


@pytest.mark.parametrize("name", UNVERSIONED_CHANGES)
@same_as_eager(exact=False, recordings=2)
def test_a_change_that_leaves_the_version_thaws_a_weight_too(compile, name):
    model = nn.Sequential(nn.Linear(100, 50), nn.BatchNorm1d(50)).eval()
    compiled = compile(model, freeze=True)
    for _ in range(4):
        yield compiled(ramp(5, 100) / 8)
        UNVERSIONED_CHANGES[name](model)
        model.eval()


@same_as_eager(recordings=2)
def test_another_module_does_not_get_the_frozen_weights(compile):
    compiled = compile(lambda model, x: model(x), freeze=True)
    first = whole_numbers(nn.Linear(20, 20))
    for _ in range(3):
        yield compiled(first, ramp(5, 20))
        yield compiled(whole_numbers(nn.Linear(20, 20)), ramp(5, 20))


@same_as_eager
def test_a_weight_that_another_path_writes_is_not_frozen(compile):
    model = whole_numbers(nn.Linear(20, 20))

    def step(x, learns):
        if learns:
            model.weight.data += 1
        return model(x)

    compiled = compile(step, freeze=True)
    for learns in (False, torch.tensor(False), torch.tensor(True), False, True, False):
        yield compiled(ramp(5, 20), learns)


@same_as_eager(recordings=1)
def test_state_that_is_no_weight_may_change_by_any_route(compile):
    table = ramp(20, 20)
    compiled = compile(lambda x: x @ (table + 1).t(), freeze=True)
    for _ in range(3):
        yield compiled(ramp(5, 20))
        table.numpy()[0] += 1


@same_as_eager
def test_results_made_from_frozen_weights_are_fresh_on_every_path(compile):
    model = whole_numbers(nn.Linear(20, 20))

    def run(x):
        doubled = torch.cat([model.weight, model.weight]) * 2
        return (doubled, x @ doubled.t()) if x.sum() > 0 else (model.bias[1:] + 1, model(x))

    compiled = compile(run, freeze=True)
    for sign in (1, 1, -1, -1, 1):
        results = compiled(sign * ramp(5, 20))
        yield results
        results[0].zero_()


# Convolutional networks


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 16, 5, 2, 2)
        self.square = nn.Conv2d(16, 48, 3, padding=1)
        self.depthwise = nn.Conv2d(48, 48, 3, padding=1, groups=48)
        self.point = nn.Conv2d(48, 24, 1)

    def forward(self, x):
        x = functional.max_pool2d(self.stem(x).relu_(), 3, 1, 1).sign()
        y = self.square(x).clamp(-2, 2)
        y = y + self.depthwise(torch.cat(y.chunk(2, 1)[::-1], 1))
        features = self.point(functional.interpolate(y, scale_factor=2.0))
        return features.sum((2, 3)), y.amax(1), x.flatten(1)[:, ::7]


@pytest.mark.parametrize("freeze", [False, True])
@same_as_eager(native=True)
def test_networks_keep_their_values_and_layouts(compile, freeze):
    compiled = compile(whole_numbers(Network()), freeze=freeze)
    for sizes in ((1, 3, 27, 30), (2, 3, 9, 13)):
        yield compiled(ramp(*sizes))


def test_images_between_convolutions_have_their_channels_last():
    model = nn.Sequential(nn.Conv2d(3, 24, 3), nn.ReLU(), nn.Conv2d(24, 32, 1))
    assert any("24]" in step for step in steps_of(rushlight.compile(model), torch.ones(1, 3, 9, 9)))


@pytest.mark.parametrize("channels", [16, 128])
@pytest.mark.parametrize("offset", [0, 10])
def test_winograd_is_as_accurate_as_eager(channels, offset):
    torch.manual_seed(0)
    model, x = nn.Conv2d(channels, 32, 3, bias=False), torch.randn(1, channels, 17, 17) + offset
    compiled = rushlight.compile(model)
    assert any(step.startswith("pack") for step in steps_of(compiled, x))
    assert error_against_float64(compiled, model, x) < 2 * error_against_float64(model, model, x)


@same_as_eager(native=True)
def test_winograd_keeps_infinities(compile):
    weights, x = torch.ones(16, 16, 3, 3), ramp(1, 16, 16, 16)
    x[0, 3, 5, 6], x[0, 0, 12, 12] = torch.inf, torch.nan
    yield compile(lambda x: functional.conv2d(x, weights))(x)


# Borders


@same_as_eager(native=True)
def test_an_updated_clone_keeps_its_border(compile):
    def relax(u):
        fresh = u.clone()
        fresh[1:-2, 3:] += u[:-3, :-3] + fresh[3:, 3:]
        kept = u.clone()
        kept[2:] = 0
        u[0] += 1
        return fresh, kept, functional.pad(u * 2, (1, 2, 0, 3), value=7.0)

    u = ramp(200, 203)
    compiled = compile(relax)
    for _ in range(2):
        yield compiled(u), u


# Autotuning

TUNED = """
import torch, rushlight
from rushlight._driver import _optimize

timed = []
_optimize.tune = lambda recording: recording.tune(lambda done, total: timed.append(total))
tuned = rushlight.compile(lambda x: (x @ x).softmax(1), mode="max-autotune")
x = torch.randn(96, 96)
torch.testing.assert_close(tuned(x), (x @ x).softmax(1), atol=1e-4, rtol=1e-4)
print(len(timed))
"""


def test_winners_are_kept_for_the_next_process(tmp_path):
    assert int(run_python("-c", TUNED, RUSHLIGHT_CACHE_DIR=tmp_path)) >= 2
    os.truncate(next(tmp_path.glob("rush_choice_*")), 1)
    assert int(run_python("-c", TUNED, RUSHLIGHT_CACHE_DIR=tmp_path)) == 1


@same_as_eager(native=True, recordings=1)
def test_tuning_changes_no_state_and_no_exact_result(compile):
    model, total = whole_numbers(nn.Conv2d(16, 32, 3)), torch.zeros(32, 32)

    def step(x):
        y = model(x).clamp(-3, 3).flatten(2)[0]
        total.add_(y @ y.t())
        return (y - y.amax(1, keepdim=True)).square().sum(1), torch.rand(3)

    compiled = compile(step, mode="max-autotune", freeze=True)
    for _ in range(2):
        yield compiled(ramp(1, 16, 30, 30)), total


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_tuning_shows_its_progress_on_a_terminal(monkeypatch, tmp_path):
    monkeypatch.setenv("RUSHLIGHT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(sys, "stderr", Terminal())
    rushlight.compile(torch.mm, mode="max-autotune-no-cudagraphs")(ramp(67, 71), ramp(71, 73))
    assert "step 1 of 1" in sys.stderr.getvalue()
