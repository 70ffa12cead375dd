"""The same compiler behind torch.compile."""

import importlib.metadata

import pytest
import torch
from torch import nn

import rushlight
from helpers import assert_same_rows, play, ramp, run_python
from rushlight.backend import compile_graph


def check_behind_dynamo(scenario, exact=True):
    """Compares with eager, and returns the counts of each graph that Dynamo found."""
    programs = []

    def backend(graph, examples):
        programs.append(compile_graph(graph, examples))
        return programs[-1]

    def compile(function, **options):
        return torch.compile(function, backend=backend, **options)

    torch.compiler.reset()
    expected = play(scenario, lambda function, **_: function, {})
    for step, pair in enumerate(zip(play(scenario, compile, {}), expected, strict=True)):
        assert_same_rows(*pair, exact, step)
    counts = [rushlight.stats(program) for program in programs]
    assert counts and all(count.kernels and not count.eager_calls for count in counts)
    return counts


def test_the_name_is_registered_without_an_import():
    try:
        importlib.metadata.distribution("rushlight")
    except importlib.metadata.PackageNotFoundError:
        pytest.skip("entry points exist only once the package is installed")
    script = """
import sys, torch
x = torch.arange(8.0)
assert torch.equal(torch.compile(lambda x: x * 2 + 1, backend="rushlight")(x), x * 2 + 1)
assert "rushlight._core" in sys.modules
"""
    run_python("-c", script)


def test_graph_breaks_draws_and_writes():
    def scenario(compile):
        total = torch.zeros(8)

        @compile
        def step(x):
            total.add_(x * torch.rand(8))
            return total * 2 if torch.rand(()) < 0.5 else total - 1

        for _ in range(8):
            yield step(ramp(8)), total

    assert len(check_behind_dynamo(scenario)) == 3


@pytest.mark.parametrize("dynamic", [None, True])
def test_dynamic_shapes(dynamic):
    def scenario(compile):
        fold = compile(lambda x: (x.view(-1)[len(x) :] * len(x)).relu(), dynamic=dynamic)
        for rows in range(4, 30):
            yield fold(ramp(rows, 3))

    assert sum(count.recordings for count in check_behind_dynamo(scenario)) <= 3


def test_training():
    def scenario(compile):
        model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Dropout(0.3), nn.Linear(8, 2))
        forward, optimizer = compile(model), torch.optim.SGD(model.parameters(), 0.1)
        for batch in 5, 5, 6, 7:
            optimizer.zero_grad()
            loss = forward(torch.randn(batch, 4)).square().mean()
            loss.backward()
            optimizer.step()
            yield loss, model

    check_behind_dynamo(scenario, exact=False)


def test_modes_and_custom_functions_inside_a_graph():
    class Reverse(torch.autograd.Function):
        @staticmethod
        def forward(_, x):
            return x * 2

        @staticmethod
        def backward(_, gradient):
            return -gradient

    def scenario(compile):
        @compile
        def forward(x):
            with torch.no_grad():
                scale = x.abs()
            with torch.autocast("cpu"):
                return Reverse.apply(x) @ scale

        for _ in range(2):
            x = ramp(2, 2).requires_grad_()
            result = forward(x)
            result.sum().backward()
            yield result, x

    check_behind_dynamo(scenario)


def test_structured_control_flow_is_native():
    def grow(x, rate):
        def step(count, x):
            return count + 1, torch.cond(x.sum() > 20, lambda x: x + rate, lambda x: x * rate, (x,))

        return torch.while_loop(lambda _, x: x.sum() < 100, step, (torch.tensor(0), x))

    compiled = torch.compile(grow, backend="rushlight", fullgraph=True)
    for start, count, end in ((1.0, 16, 34.0), (9.0, 13, 35.0), (50.0, 0, 50.0)):
        result = compiled(torch.full((3,), start), torch.tensor(2.0))
        assert (result[0].item(), result[1].tolist()) == (count, [end] * 3)
