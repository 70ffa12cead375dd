"""What a function may do to autograd itself and still be a program."""

import functools
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import rushlight
from helpers import attempt, same_as_eager
from rushlight._autograd import _nodes, _templates

SETTINGS = {"scale": 2.0}


def keeping(keep, use):
    class Keeps(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, factor):
            ctx.kept, ctx.factor = keep(x), factor
            return x.sin()

        @staticmethod
        def backward(ctx, gradient):
            return gradient * use(ctx) * ctx.factor, None

    return Keeps


def counting(ctx):
    ctx.kept = ctx.kept + 1
    return ctx.kept


CONTEXTS = {
    "mask": keeping(lambda x: x.abs() < 0.5, lambda ctx: ctx.kept),
    "nested": keeping(lambda x: {"a": [x.cos(), 3]}, lambda ctx: ctx.kept["a"][0]),
    "older object": keeping(lambda _: SETTINGS.get, lambda ctx: ctx.kept("scale")),
    "with history": keeping(lambda x: x, lambda ctx: ctx.kept.cos()),
}


@pytest.mark.parametrize("name", CONTEXTS)
@same_as_eager(exact=False)
def test_attributes_on_a_context(compile, name):
    layer = nn.Linear(4, 4, dtype=torch.float64)
    compiled = compile(lambda x, factor: CONTEXTS[name].apply(layer(x), factor).square().sum())
    for call in range(4):
        SETTINGS["scale"] = 2.0 + call
        x = torch.randn(2 + call, 4, dtype=torch.float64, requires_grad=True)
        first, second = compiled(x, 1.5 + call), compiled(-x, 0.5)
        yield torch.autograd.grad(second, x)
        (slope,) = torch.autograd.grad(first, x, create_graph=True)
        (first + slope.sum()).backward()
        yield x, layer


@same_as_eager(exact=False)
def test_a_backward_that_changes_its_context(compile):
    function = keeping(torch.cos, counting)
    compiled = compile(lambda x: function.apply(x * 2, 1.0).sum())
    for _ in range(3):
        result = compiled(x := torch.randn(3, requires_grad=True))
        yield [torch.autograd.grad(result, x, retain_graph=True) for _ in range(3)]


def test_a_tensor_on_a_context_needs_no_python():
    compiled = rushlight.compile(lambda x: CONTEXTS["mask"].apply(x * 2, 1.0), fullgraph=True)
    compiled(torch.randn(3, requires_grad=True)).sum().backward()
    assert rushlight.stats(compiled).host_ops == []


@same_as_eager(exact=False)
def test_an_input_that_is_marked_for_gradients(compile):
    potential = nn.Linear(3, 1)

    @compile
    def forces(positions):
        positions.requires_grad_()
        return -torch.autograd.grad(potential(positions).tanh().sum(), positions)[0]

    for _ in range(3):
        yield forces(positions := torch.randn(3)), positions
    yield attempt(forces, torch.ones(3, dtype=torch.long))


@same_as_eager(exact=False)
def test_a_module_that_is_frozen_for_a_part_of_the_step(compile):
    maker, judge = nn.Linear(3, 3), nn.Linear(3, 1)

    @compile
    def step(x):
        judge.requires_grad_(False)
        judge(maker(x)).sum().backward()
        judge.requires_grad_(True)
        judge(maker(x).detach()).square().sum().backward()

    for _ in range(3):
        yield step(torch.randn(2, 3)), maker, judge


@same_as_eager(exact=False)
def test_a_write_to_an_input_with_history(compile):
    stem = nn.Linear(4, 4)
    block = compile(nn.Sequential(nn.ReLU(inplace=True), nn.Linear(4, 2)))
    for _ in range(3):
        hidden = stem(torch.randn(3, 4))
        (block(hidden).sum() + hidden.square().sum()).backward()
        yield hidden, stem
    yield attempt(block, torch.ones(4, requires_grad=True))


def derivative(y, x):
    return torch.autograd.grad(y, x, torch.ones_like(y), create_graph=True)[0]


@same_as_eager(exact=False)
def test_third_derivatives_of_a_compiled_network(compile):
    layers = nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 8), nn.Softplus(), nn.Linear(8, 1), nn.Tanh()
    network = nn.Sequential(*layers).double()
    compiled = compile(network)
    for _ in range(3):
        x = torch.randn(5, 2, dtype=torch.float64, requires_grad=True)
        slope = derivative(u := compiled(x), x)
        u.register_hook(lambda gradient: gradient * 0.5)
        (derivative(slope[:, 0], x) + u * slope).square().sum().backward()
        yield slope, x, network


def test_a_gradient_penalty_leaves_nothing_to_pytorch(monkeypatch):
    monkeypatch.delattr(_templates.Template, "on_operators")
    critic = rushlight.compile(nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1)))
    x = torch.randn(5, 3, requires_grad=True)
    derivative(critic(x), x).norm(dim=1).sum().backward()
    assert x.grad.abs().sum() > 0


def blocks():
    return [nn.Sequential(nn.Linear(8, 8), nn.Dropout(0.3), nn.BatchNorm1d(8)) for _ in range(3)]


def through_checkpoints(layers, x, reentrant=False):
    for layer in layers:
        x = checkpoint(lambda x, layer=layer: layer(x).tanh().sin(), x * 2, use_reentrant=reentrant)
    return x.sum()


@pytest.mark.parametrize("reentrant", [False, True])
@same_as_eager(exact=False)
def test_checkpoints_with_the_backward_outside(compile, reentrant):
    layers, compiled = nn.ModuleList(blocks()).double(), compile(through_checkpoints)
    for _ in range(3):
        x = torch.randn(5, 8, dtype=torch.float64, requires_grad=True)
        compiled(layers, x, reentrant).backward()
        yield x, layers


def test_a_checkpointed_function_is_native_and_saves_only_its_input():
    layers, compiled = blocks(), rushlight.compile(through_checkpoints, fullgraph=True)
    compiled(layers, torch.randn(5, 8)).backward()
    made = []
    real = _nodes.Compiled.forward

    def forward(ctx, parts, *inputs):
        made.extend(weakref.ref(x.untyped_storage()) for x in parts[2] if x.shape == (5, 8))
        return real(ctx, parts, *inputs)

    with mock.patch.object(_nodes.Compiled, "forward", forward):
        result = compiled(layers, torch.randn(5, 8))
    assert len(made) >= 12 and sum(reference() is not None for reference in made) <= 3
    result.backward()
    assert compiled._capture.checkpointed._capture.eager_calls == 0


def in_new_thread(function, nodes):
    """Each thread numbers autograd's nodes from zero. This one begins by making so many."""

    def work():
        for _ in range(nodes):
            torch.ones(1, requires_grad=True).neg()
        return function()

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


@pytest.mark.parametrize("nodes", [0, 3, 500])
@same_as_eager(exact=False)
def test_a_second_derivative_in_another_thread_than_the_forward(compile, nodes):
    x = torch.linspace(-1, 1, 5).requires_grad_()
    function = compile(lambda x: (x.sin() * x).tanh().sum())
    y = in_new_thread(lambda: function(x), nodes)
    (slope,) = in_new_thread(lambda: torch.autograd.grad(y, x, create_graph=True), 0)
    yield slope, torch.autograd.grad(slope.sum(), x)


@pytest.mark.parametrize("nodes", [0, 1, 500])
@same_as_eager(exact=False, may_fall_back=True)
def test_a_backward_inside_through_a_history_from_another_thread(compile, nodes):
    weight = torch.linspace(-1, 1, 5).requires_grad_()
    step = compile(lambda x: (x.sin() * x).sum().backward())
    for _ in range(3):
        x = in_new_thread(weight.exp, nodes)
        in_new_thread(functools.partial(step, x), 0)
        weight.data += 1
        yield weight


@same_as_eager(exact=False, may_fall_back=True)
def test_a_loop_of_backward_passes_under_the_callers_hooks(compile):
    weight, packed = torch.ones(4, requires_grad=True), []

    @compile
    def train(x):
        for _ in range(100):
            (x * weight).sin().sum().backward()

    with torch.autograd.graph.saved_tensors_hooks(lambda x: packed.append(1) or x, lambda x: x):
        train(torch.ones(4))
    yield weight.grad, len(packed)
