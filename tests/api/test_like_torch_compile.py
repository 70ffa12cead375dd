"""What scripts written for torch.compile do with its result, and with its switches."""

import copy
import inspect
import pickle

import pytest
import torch
from torch import nn

import rushlight
from helpers import ramp, run_python, same_as_eager


def counts(compiled):
    found = rushlight.stats(compiled)
    return found.recordings, found.eager_calls


class Doubling:
    def __init__(self, inner):
        self.inner = inner

    def __call__(self, x):
        return 2 * self.inner(x)


@same_as_eager(exact=False)
def test_a_new_forward_may_call_the_old_one(compile):
    model = compile(nn.Linear(4, 2).requires_grad_(False))
    model.forward = Doubling(model.forward)
    for twin in (model, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        yield twin(ramp(3, 4))
    yield compile(lambda x: model(x) + 1)(ramp(3, 4))
    del model.forward
    yield model(ramp(3, 4))


def test_forward_looks_like_the_modules_own():
    module = nn.Bilinear(2, 2, 2)
    forward = rushlight.compile(module).forward
    assert inspect.signature(forward) == inspect.signature(module.forward)
    assert forward.__name__ == "forward"


def test_export_and_dynamo_trace_through():
    module = nn.Linear(4, 2)
    compiled, wave = rushlight.compile(module), rushlight.compile(lambda x: x.sin())
    exported = torch.export.export(compiled, (ramp(3, 4),)).module()
    assert torch.equal(exported(ramp(3, 4)), module(ramp(3, 4)))
    outer = torch.compile(lambda x: wave(compiled(x)), backend="eager", fullgraph=True)
    assert torch.equal(outer(ramp(3, 4)), module(ramp(3, 4)).sin())


def test_a_decorated_class_stays_a_class():
    @rushlight.compile(fullgraph=True)
    class Wave(nn.Module):
        def forward(self, x):
            return x.abs()

    class Shifted(Wave):
        def forward(self, x):
            return super().forward(x) + 1

    assert torch.equal(Shifted()(ramp(5)), ramp(5).abs() + 1)
    assert counts(Wave.__call__) == (1, 0)
    with pytest.raises(TypeError, match="instances can be called"):
        rushlight.compile(type("Plain", (), {}))


@pytest.mark.filterwarnings("error")
@same_as_eager(exact=False)
def test_a_scheduler_keeps_track_of_a_compiled_step(compile):
    weight = torch.ones(3, requires_grad=True)
    optimizer = torch.optim.SGD([weight], 0.5)
    schedulers = [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]
    optimizer.step = compile(optimizer.step)
    schedulers.append(torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9))
    for _ in range(3):
        weight.grad = ramp(3)
        optimizer.step()
        for scheduler in schedulers:
            scheduler.step()
        yield weight


def test_every_mode_and_back_end_of_torch_compile_is_taken():
    for mode in torch._inductor.list_mode_options():
        assert callable(rushlight.compile(torch.neg, mode=mode))
    for backend in (None, *torch.compiler.list_backends(exclude_tags=())):
        assert callable(rushlight.compile(torch.neg, backend=backend))


def test_the_users_own_back_end_gets_its_graph():
    graphs = []

    def backend(graph, _):
        graphs.append(graph)
        return graph

    assert torch.equal(rushlight.compile(lambda x: x + 1, backend=backend)(ramp(3)), ramp(3) + 1)
    assert len(graphs) == 1


@pytest.mark.parametrize(
    ("stance", "expected"),
    [("force_eager", (1, 2)), ("eager_on_recompile", (1, 1)), ("default", (2, 0))],
)
def test_a_stance_decides_about_known_and_new_calls(stance, expected):
    compiled = rushlight.compile(lambda x: x + 1, fullgraph=True)
    compiled(ramp(3))
    with torch.compiler.set_stance(stance):
        compiled(ramp(3)), compiled(ramp(3, 2))
    compiled(ramp(3))
    assert counts(compiled) == expected


def test_a_stance_may_forbid_or_delay_recording():
    compiled = rushlight.compile(lambda x: x + 1)
    with torch.compiler.set_stance("eager_then_compile"):
        compiled(ramp(3)), compiled(ramp(3))
    assert counts(compiled) == (1, 1)
    with torch.compiler.set_stance("fail_on_recompile"):
        compiled(ramp(3))
        with pytest.raises(RuntimeError, match="fail_on_recompile"):
            compiled(ramp(3, 2))


@pytest.mark.parametrize("variable", ["TORCH_COMPILE_DISABLE", "TORCHDYNAMO_DISABLE"])
def test_the_environment_turns_compiling_off(monkeypatch, variable):
    monkeypatch.setenv(variable, "1")
    compiled = rushlight.compile(lambda x: x + 1, fullgraph=True)
    compiled(ramp(3))
    assert counts(compiled) == (0, 1)


def test_pytorchs_resets_forget_recordings():
    script = """
import torch, rushlight
f = rushlight.compile(lambda x: x + 1, backend="reference")
for reset in ("torch.compiler.reset()", "torch._dynamo.reset()", ""):
    f(torch.ones(2)), exec(reset)
print(rushlight.stats(f).recordings)
"""
    assert run_python("-c", script).strip() == "3"


def test_a_compiler_that_has_failed_is_tried_again(tmp_path, monkeypatch):
    compiler, broken = tmp_path / "cc", tmp_path / "broken"
    compiler.write_text(f'#!/bin/sh\n[ -e "{broken}" ] && exit 1\nexec cc "$@"\n')
    compiler.chmod(0o700)
    broken.touch()
    monkeypatch.setenv("CC", str(compiler))
    monkeypatch.setenv("RUSHLIGHT_CACHE_DIR", str(tmp_path / "cache"))
    first, second = (
        rushlight.compile(lambda x: x.floor().abs().neg().ceil() * 3 + 1) for _ in range(2)
    )
    with pytest.warns(rushlight.FallbackWarning, match="C compiler"):
        expected = first(ramp(3))
    broken.unlink()
    assert torch.equal(second(ramp(3)), expected)
    assert not rushlight.stats(first).kernels and rushlight.stats(second).kernels
