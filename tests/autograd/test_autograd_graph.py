"""What a caller can do with the graph that a call leaves. test_random_autograd.py tries more."""

import pytest
import torch
from torch import nn
from torch.autograd import grad
from torch.utils.checkpoint import checkpoint

import rushlight
from helpers import attempt, fallbacks, ramp, same_as_eager


def weights(count):
    return [torch.randn(4, 4, requires_grad=True) for _ in range(count)]


def fails(function, *args):
    return isinstance(attempt(function, *args), RuntimeError)


@pytest.mark.parametrize("dynamic", [False, True])
@same_as_eager(exact=False)
def test_heads_on_a_trunk_are_freed_apart(compile, dynamic):
    trunk, actor, critic, other = weights(4)

    def losses(x):
        shared = (x @ trunk).tanh()
        return (shared @ actor).sin().sum(), (shared @ critic).cos().sum(), (x @ other).sin().sum()

    compiled = compile(losses, dynamic=dynamic)
    for rows in (3, 5, 2):
        first, second, third = compiled(torch.randn(rows, 4))
        first.backward()
        third.backward()
        yield trunk, actor, other
        yield grad(second, critic, retain_graph=True), fails(grad, second, trunk)


@same_as_eager(exact=False)
def test_a_weight_that_every_result_uses_gets_each_part_once(compile):
    (weight,) = weights(1)

    def states(h):
        return [h := (h @ weight).tanh() for _ in range(150)]

    results = compile(states, backend="reference")(torch.randn(2, 4) / 100)
    yield grad(results[5].sum(), [weight, results[2]], retain_graph=True)
    yield grad(results[-1].sum(), results[-3])


@same_as_eager(exact=False)
def test_a_pass_ignores_an_overwritten_weight_that_it_does_not_need(compile):
    actor, critic = weights(2)
    loss = compile(lambda x: (x @ actor).sin().sum() + (x @ critic @ critic).sum())(ramp(3, 4))
    with torch.no_grad():
        critic.mul_(2)
    yield grad(loss, actor, retain_graph=True), fails(grad, loss, critic)


@same_as_eager(exact=False)
def test_a_step_may_return_a_loss_for_another_backward(compile):
    first, second = weights(2)
    first.register_hook(lambda gradient: gradient / 2)

    def step(x):
        hidden = (x @ first).tanh()
        hidden.sum().backward(retain_graph=True)
        return (hidden @ second).sin().sum()

    compiled = compile(step)
    for _ in range(3):
        compiled(torch.randn(3, 4)).backward()
        yield first, second


@same_as_eager(exact=False)
def test_a_spent_loss_is_not_taken_for_one_that_ignores_its_weight(compile):
    (weight,) = weights(1)

    def step(x):
        leaf = x.clone().requires_grad_()
        loss = (leaf @ weight).sin().sum()
        loss.backward()
        return loss, leaf

    loss, leaf = compile(step)(ramp(3, 4))
    yield leaf, fails(lambda: grad(loss, weight, allow_unused=True))


@same_as_eager(may_fall_back=True)
def test_hooks_on_the_node_of_a_weight_that_come_and_go(compile):
    (weight,), calls = weights(1), []
    compiled = compile(lambda x: (x @ weight).sum().backward())
    for register in ("register_prehook", "register_hook"):
        compiled(ramp(2, 4)), compiled(ramp(2, 4))
        node = torch.autograd.graph.get_gradient_edge(weight).node
        getattr(node, register)(lambda *_: calls.append(1))
        compiled(ramp(2, 4))
        del node
        yield weight, len(calls)


def test_a_node_without_hooks_needs_no_recording():
    (weight,) = weights(1)
    compiled = rushlight.compile(lambda x: (x @ weight).sum().backward(), fullgraph=True)
    compiled(ramp(2, 4)), compiled(ramp(2, 4))
    recordings, pending = rushlight.stats(compiled).recordings, weight.sum()
    compiled(ramp(2, 4))
    assert pending.grad_fn and rushlight.stats(compiled).recordings == recordings


@same_as_eager(exact=False, may_fall_back=True)
def test_a_leaf_that_gives_way_to_a_tensor_with_history(compile):
    (weight,) = weights(1)
    compiled = compile(lambda code: code.sin().sum().backward())
    for code in (ramp(2, 4).requires_grad_(), ramp(2, 4) @ weight):
        compiled(code)
    yield weight


@same_as_eager
def test_only_a_declared_write_moves_the_version(compile):
    target = ramp(4)
    for write in (lambda: target.data.mul_(2), lambda: target.mul_(2)):
        compiled, before = compile(write), target._version
        compiled(), compiled()
        yield target, target._version > before


@same_as_eager(exact=False, may_fall_back=True)
def test_checkpoint_around_a_function_that_is_native_only_once(compile):
    layers, settings = nn.ModuleList([nn.Linear(4, 4) for _ in range(3)]), {"lock": None}

    def block(x):
        if settings.pop("lock", True) is None:
            open(__file__).close()
        hidden = layers[0](x).tanh()
        return layers[1](hidden).sin(), layers[2](hidden).cos()

    results = checkpoint(compile(block), torch.randn(4, 4), use_reentrant=False)
    (results[0] * results[1]).sum().backward()
    yield layers


def test_several_results_after_many_branches_keep_their_structure():
    first, second = weights(2)

    def towers(x, coins):
        a = b = x
        for coin in coins:
            if coin:
                a, b = (a @ first).tanh(), (b @ second).tanh()
        return a.sum(), b.sum()

    compiled = rushlight.compile(towers, backend="reference")
    generator = torch.Generator().manual_seed(0)
    with fallbacks():
        for _ in range(8):
            coins = torch.rand(12, generator=generator) < 0.5
            pairs = zip(compiled(ramp(2, 4), coins), towers(ramp(2, 4), coins), strict=True)
            for (ours, eagers), weight in zip(pairs, (first, second), strict=True):
                torch.testing.assert_close(grad(ours, weight), grad(eagers, weight))


@same_as_eager(exact=False)
def test_a_pass_for_one_term_leaves_the_other(compile):
    first, second = weights(2)
    total = compile(lambda: first.sin().sum() + second.cos().sum())()
    yield grad(total, first), grad(total, second)


@same_as_eager(exact=False)
def test_a_pass_runs_no_custom_backward_that_it_does_not_need(compile):
    first, second = weights(2)

    class Noisy(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2

        @staticmethod
        def backward(ctx, gradient):
            return gradient + torch.rand(4)

    compiled = compile(lambda: (Noisy.apply(first) * second).sum())
    yield [grad(compiled(), weight) for weight in (first, second, first)]


@pytest.mark.parametrize("inside", [False, True])
@same_as_eager(may_fall_back=True)
def test_a_dtype_for_gradients_that_is_set_later(compile, inside):
    weight = torch.ones(4, dtype=torch.bfloat16, requires_grad=True)
    compiled = compile(lambda x: (weight * x).sum().backward() if inside else (weight * x).sum())
    for dtype in (torch.bfloat16, torch.float32):
        weight.grad, weight.grad_dtype = None, dtype
        if (loss := compiled(ramp(4) / 3)) is not None:
            loss.backward()
        yield weight.grad


@same_as_eager(may_fall_back=True)
def test_an_input_that_is_detached_in_place(compile):
    (weight,), compiled = weights(1), compile(lambda hidden: hidden.detach_() * 2)
    for _ in range(4):
        yield compiled(hidden := weight * 2), hidden


@same_as_eager
def test_a_detached_part_of_a_new_leaf_needs_no_gradient(compile):
    def parts(x):
        leaf = x.clone().requires_grad_()
        return leaf, leaf.detach()[1]

    yield compile(parts)(ramp(3, 4))


@pytest.mark.parametrize("view", [torch.t, lambda x: x.expand(3, 4, 4), lambda x: x[1]])
@same_as_eager
def test_the_gradient_through_a_view_of_an_input_has_eagers_bits_and_strides(compile, view):
    for x in (*weights(1), weights(1)[0][:1].expand(4, 4)):
        result = compile(view, backend="eager")(x)
        yield grad(result, x, torch.randn(result.shape))


@pytest.mark.parametrize("steps", [1, 1500])
@same_as_eager(exact=False)
def test_a_second_derivative_goes_where_a_tensor_led_before_it_was_written_to(compile, steps):
    def function(x, steps):
        given = x + 1
        x = x * 2
        for _ in range(steps):
            x = x + 0.001 * x.sin()
        return [x.tanh(), given, (given + 1).tanh()] if steps == 1 else [x.tanh()]

    compiled, leaf = compile(function), torch.linspace(0, 1, 4).double().requires_grad_()
    for _ in range(2):
        x = leaf.square()
        results = compiled(x, steps)
        for written in (x, *results[1:2]):
            written.mul_(3)
        (first,) = torch.autograd.grad(sum(results).sum(), leaf, create_graph=True)
        yield torch.autograd.grad(first.square().sum(), leaf)
