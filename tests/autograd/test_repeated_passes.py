"""Several passes through one forward run and free what eager's would, and no more."""

import pytest
import torch

import rushlight
from helpers import attempt, same_as_eager


def logged(calls):
    class Squash(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.sin()

        @staticmethod
        def backward(ctx, gradient):
            calls.append(None)
            return gradient.tanh() * ctx.saved_tensors[0].cos()

    return Squash.apply


def leaves():
    return [torch.randn(3, dtype=torch.float64, requires_grad=True) for _ in range(2)]


@pytest.mark.parametrize("turns", [1, 40])
@pytest.mark.parametrize("uses_result", [False, True])
@same_as_eager(exact=False)
def test_a_custom_backward_runs_once_in_each_pass(compile, turns, uses_result):
    calls, (x, weight) = [], leaves()
    squash = logged(calls)

    @compile
    def function(x, turns):
        for _ in range(turns):
            x = (x + 0.1 * squash(x * weight).square()).tanh()
        return x * weight

    for more in range(3):
        y = function(x, turns + more * (turns > 1))
        slopes = [torch.autograd.grad(y.sum(), z, create_graph=True)[0] for z in (x, weight)]
        total = (slopes[0] * slopes[1]).sum() + (y.sum() if uses_result else 0)
        (curvature,) = torch.autograd.grad(total, weight, create_graph=True)
        yield curvature.detach(), len(calls)
        yield torch.autograd.grad(curvature.square().sum() + total, x), len(calls)


@same_as_eager(exact=False)
def test_two_results_of_a_loop_share_its_custom_backward(compile):
    calls, (x, weight) = [], leaves()
    squash = logged(calls)

    @compile
    def function(x, turns):
        total = x * 0
        for _ in range(turns):
            x = squash(x * weight)
            total = total + x
        return x * 2, total * 2

    for turns in (3, 4, 5):
        yield torch.autograd.grad(sum(function(x, turns)).sum(), weight), len(calls)


def two_states(x, weight, other, turns):
    total, apart = x * 0, other * 1
    for _ in range(turns):
        x, apart = (x * weight).sin(), (apart * other).sin()
        total = total + x
    return x * 2, total * 2, apart * 2


def test_a_pass_frees_the_stages_that_another_result_shares():
    compiled, (x, weight), (other, _) = rushlight.compile(two_states), leaves(), leaves()
    for turns in (40, 41, 42):
        last, total, apart = compiled(x, weight, other, turns)
        last.sum().backward()
        apart.sum().backward()
        with pytest.raises(RuntimeError, match="a second time"):
            total.sum().backward()
    assert "rushlight.stage" in rushlight.stats(compiled).host_ops


@same_as_eager(exact=False)
def test_a_write_to_a_result_that_a_loop_has_saved_is_noticed(compile):
    x, weight = leaves()

    @compile
    def function(x, turns):
        for _ in range(turns):
            x = (x * weight).tanh()
        return x

    for turns in (40, 41, 42):
        y = function(x, turns)
        yield type(attempt(y.mul_(2).sum().backward)).__name__


@same_as_eager
def test_a_custom_function_that_saves_nothing_survives_a_pass_inside_the_call(compile):
    class Halve(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x + 0

        @staticmethod
        def backward(ctx, gradient):
            return gradient / 2

    @compile
    def function(x):
        y = Halve.apply(x)
        y.square().sum().backward()
        return y

    x = torch.ones(3, requires_grad=True)
    for _ in range(2):
        function(x).sum().backward()
        yield x.grad
