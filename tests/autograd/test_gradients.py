"""Compiled results backpropagate, and a whole training step is one program."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import rushlight
from helpers import attempt, ramp, same_as_eager


def network(*middle):
    return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), *middle, nn.Linear(8, 2))


def leaf(*shape):
    return ramp(*shape).requires_grad_()


@same_as_eager(exact=False, recordings=1, native=True)
def test_gradients_accumulate_through_a_compiled_backward(compile):
    model = network(nn.Dropout(0.3))
    forward = compile(model)
    for _ in range(3):
        x = torch.randn(5, 4, requires_grad=True)
        result = forward(x)
        result.square().sum().backward()
        yield result, x, model


def test_the_backward_pass_is_compiled():
    compiled = rushlight.compile(lambda x: (x * x).relu() * x, fullgraph=True)
    result = compiled(leaf(8))
    forward_kernels = rushlight.stats(compiled).kernels
    result.backward(torch.ones(8))
    assert rushlight.stats(compiled).kernels > forward_kernels


@same_as_eager
def test_gradients_reach_history_from_before_the_call(compile):
    square = compile(lambda x: x * x)
    for _ in range(2):
        x = leaf(8)
        (square(x * 3) + square(square(x))).sum().backward()
        yield x


@same_as_eager
def test_unused_results_and_inputs_get_no_gradient(compile):
    split = compile(lambda a, b: (a * a, b * 3, a.detach() * 2, a.argmax()))
    for used in 0, 1, 0:
        a, b = leaf(8), leaf(8)
        results = split(a, b)
        results[used].sum().backward()
        yield results, a, b


@same_as_eager
def test_calls_keep_their_own_saved_tensors(compile):
    noisy = compile(lambda x: x * torch.rand(8) if torch.rand(()) < 0.5 else x * x)
    inputs = [leaf(8) for _ in range(6)]
    for result in reversed([noisy(x) for x in inputs]):
        result.sum().backward()
    yield inputs


@same_as_eager(recordings=4)
def test_gradients_through_sizes_that_vary(compile):
    head = compile(lambda x, count: (x[:count] * 3).sum() + x[x > count - 5].square().sum())
    for count in range(2, 12):
        x = leaf(12)
        head(x, torch.tensor(count)).backward()
        yield x


@same_as_eager
def test_a_graph_is_freed_unless_it_is_retained(compile):
    x = leaf(8)
    loss = compile(lambda x: (x * x).sum())(x)
    loss.backward(retain_graph=True)
    loss.backward()
    yield x, attempt(loss.backward)


@same_as_eager
def test_changing_a_saved_input_is_an_error(compile):
    weight, x = leaf(8), ramp(8)
    loss = compile(lambda x: (weight * x).sum())(x)
    x.add_(1)
    yield type(attempt(loss.backward)).__name__, weight


@same_as_eager
def test_double_backward(compile):
    cube = compile(lambda x: (x * x * x).sum())
    for _ in range(2):
        x = leaf(8)
        (slope,) = torch.autograd.grad(cube(x), x, create_graph=True)
        slope.sum().backward()
        yield slope, x


@same_as_eager(exact=False)
def test_a_gradient_penalty_inside(compile):
    model = network()

    @compile
    def step(x):
        x = x.detach().requires_grad_()
        (slope,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
        slope.square().sum().backward()

    for _ in range(3):
        yield step(torch.randn(5, 4)), model


OPTIMIZERS = {
    "sgd": lambda weights, form: torch.optim.SGD(weights, 0.1, 0.9, weight_decay=0.01, **form),
    "adam": lambda weights, form: torch.optim.Adam(weights, 0.01, **form),
    "adamw": lambda weights, form: torch.optim.AdamW(weights, 0.01, **form),
}
FORMS = {"loop": {"foreach": False}, "foreach": {"foreach": True}, "fused": {"fused": True}}


@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.parametrize("form", FORMS)
@same_as_eager(exact=False, recordings=4)
def test_a_whole_step_with_clipping_and_a_scheduler(compile, name, form):
    model = network()
    optimizer = OPTIMIZERS[name](model.parameters(), FORMS[form])
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)

    @compile
    def step(x, target):
        optimizer.zero_grad()
        loss = F.mse_loss(model(x), target)
        loss.backward()
        norm = nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        scheduler.step()
        return loss.item(), norm

    for _ in range(10):
        loss, norm = step(torch.randn(5, 4), torch.randn(5, 2))
        yield torch.tensor(loss), norm, model, optimizer.state_dict(), scheduler.get_last_lr()


@same_as_eager(exact=False, recordings=3)
def test_a_scheduler_outside_the_step(compile):
    model = network()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 20)

    @compile
    def step(x):
        model(x).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad(set_to_none=False)

    for _ in range(20):
        step(torch.randn(5, 4))
        scheduler.step()
        yield model


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("whole_step", [False, True])
@same_as_eager(exact=False)
def test_dropout_under_checkpoint(compile, reentrant, whole_step):
    model = network(nn.Dropout(0.5))

    @compile
    def run(x):
        loss = checkpoint(model, x, use_reentrant=reentrant).square().sum()
        return loss.backward() if whole_step else loss

    for _ in range(3):
        x = torch.randn(5, 4, requires_grad=True)
        if (loss := run(x)) is not None:
            loss.backward()
        yield x, model


class RoundThrough(torch.autograd.Function):
    """Its gradient is not that of its forward pass, so recording through it would show."""

    @staticmethod
    def forward(context, x, scale):
        context.save_for_backward(x)
        context.scale = scale
        return (x / 3).round()

    @staticmethod
    def backward(context, gradient):
        return gradient * (context.saved_tensors[0] > 0) * context.scale, None


@same_as_eager
def test_custom_functions(compile):
    forward = compile(lambda x, scale: RoundThrough.apply(x * 2, scale).sum())
    step = compile(lambda x, scale: RoundThrough.apply(x * 2, scale).sum().backward())
    for scale in 2.0, 2.0, 3.0, 4.0:
        x = leaf(8)
        forward(x, scale).backward()
        step(x, scale)
        yield x


@pytest.mark.parametrize("whole_step", [False, True])
@same_as_eager
def test_hooks_on_a_weight_run_once(compile, whole_step):
    weight, seen = leaf(8), []

    @compile
    def run(x):
        loss = (weight * x).sum()
        return loss.backward() if whole_step else loss

    def hook(gradient):
        seen.append(gradient.clone())
        return gradient * 2

    for k in range(5):
        if k == 1:
            handle = weight.register_hook(hook)
        if k == 3:
            handle.remove()
        if (loss := run(ramp(8) + k)) is not None:
            loss.backward()
        yield weight, seen


@same_as_eager(may_fall_back=True)
def test_hooks_and_retained_gradients_on_an_intermediate(compile):
    seen = []

    @compile
    def forward(x):
        hidden = x * 2
        hidden.register_hook(lambda gradient: seen.append(gradient.sum().item()))
        hidden.retain_grad()
        return hidden, (hidden * hidden).sum()

    for _ in range(3):
        x = leaf(8)
        hidden, loss = forward(x)
        yield seen
        loss.backward()
        yield x, hidden.grad, seen


@pytest.mark.parametrize("inside", [False, True])
@same_as_eager(exact=False)
def test_autocast(compile, inside):
    weight = leaf(4, 4)

    @compile
    def forward(x):
        with torch.autocast("cpu", enabled=inside or torch.is_autocast_enabled("cpu")):
            return F.linear(x, weight).relu()

    for outside in True, False, True:
        with torch.autocast("cpu", enabled=outside):
            result = forward(ramp(3, 4))
        result.sum().backward()
        yield result, weight


@same_as_eager
def test_grad_modes_around_and_inside(compile):
    weight = leaf(8)
    scale = compile(lambda x: x * weight)
    infer = compile(torch.inference_mode()(lambda x: x * weight))
    for mode in torch.enable_grad, torch.inference_mode, torch.no_grad, torch.enable_grad:
        with mode():
            results = scale(ramp(8)), infer(ramp(8))
        yield results, [result.is_inference() for result in results]


@same_as_eager(may_fall_back=True)
def test_function_transforms_around_a_compiled_function(compile):
    square = compile(lambda x: (x * x).sum())
    yield square(ramp(8))
    yield torch.func.grad(square)(ramp(8)), torch.vmap(square)(ramp(3, 8))


@same_as_eager
def test_a_conjugate_made_in_inference_mode_stays_conjugated(compile):
    def adjoint(x):
        with torch.inference_mode():
            return (x * 2).mH

    yield compile(adjoint)(torch.randn(2, 2, dtype=torch.complex64)).resolve_conj()
