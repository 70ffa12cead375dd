"""Settings of the process and the thread that change after a function has been recorded."""

import contextlib
import functools

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad
from torch.nn.attention import SDPBackend, sdpa_kernel

import rushlight
from helpers import attempt, ramp, same_as_eager


@contextlib.contextmanager
def switched(setter, value, usual):
    setter(value)
    try:
        yield
    finally:
        setter(usual)


def flipped(name, usual):
    return functools.partial(switched, getattr(torch._C, f"_set_{name}"), not usual, usual)


EVERY_BACKEND = [
    SDPBackend.MATH,
    SDPBackend.FLASH_ATTENTION,
    SDPBackend.EFFICIENT_ATTENTION,
    SDPBackend.CUDNN_ATTENTION,
    SDPBackend.OVERRIDEABLE,
]
SETTINGS = {
    **{
        name: flipped(name, True)
        for name in "cudnn_enabled mkldnn_enabled nnpack_enabled sdp_use_flash sdp_use_math "
        "sdp_use_cudnn sdp_use_mem_efficient sdp_use_overrideable "
        "deterministic_fill_uninitialized_memory".split()
    },
    **{
        name: flipped(name, False)
        for name in "deterministic_algorithms math_sdp_allow_fp16_bf16_reduction warnAlways".split()
    },
    "anomaly": lambda: torch.autograd.set_detect_anomaly(True),
    "denormals": lambda: switched(torch.set_flush_denormal, True, False),
    "attention order": lambda: sdpa_kernel(EVERY_BACKEND, set_priority=True),
}


@pytest.mark.parametrize("name", SETTINGS)
def test_each_setting_has_programs_of_its_own(name):
    compiled = rushlight.compile(lambda x: x + 1, fullgraph=True, backend="reference")
    for _ in range(2):
        compiled(ramp(3))
        with SETTINGS[name]():
            compiled(ramp(3))
    assert rushlight.stats(compiled).recordings == 2


@same_as_eager(exact=False)
def test_the_kernel_of_attention_decides_its_layout_and_its_errors(compile):
    attend = compile(lambda q: F.scaled_dot_product_attention(q, q, q))
    query = torch.randn(2, 5, 3, 8).transpose(1, 2)
    yield attend(query)
    with sdpa_kernel(SDPBackend.MATH):
        yield attend(query)
    with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):
        yield type(attempt(attend, query)).__name__


@same_as_eager(exact=False, may_fall_back=True)
def test_a_tangent_passes_through(compile):
    wave = compile(lambda x: x.sin() * 2)
    yield wave(ramp(3))
    with forward_ad.dual_level():
        yield forward_ad.unpack_dual(wave(forward_ad.make_dual(ramp(3), ramp(3)))).tangent


@pytest.mark.filterwarnings("ignore:Error detected")
@pytest.mark.parametrize("where", ["inside", "after", "only after"])
@same_as_eager(may_fall_back=True)
def test_anomaly_detection_finds_a_nan(compile, where):
    weight = torch.ones(3, requires_grad=True)

    def loss(x):
        total = (weight * x).sqrt().mul(0).sum()
        return total.backward() if where == "inside" else total

    compiled = compile(loss)
    for detects in (False, False, True):
        with torch.autograd.set_detect_anomaly(detects and where != "only after"):
            outcome = attempt(compiled, torch.zeros(3))
        with torch.autograd.set_detect_anomaly(detects):
            outcome = outcome if where == "inside" else attempt(outcome.backward)
        yield type(outcome).__name__


@same_as_eager(exact=False, may_fall_back=True)
def test_the_callers_saved_tensor_hooks_reach_a_backward_inside(compile):
    weight = torch.randn(3, requires_grad=True)
    step = compile(lambda x: torch.autograd.grad((weight * x).sin().sum(), weight))
    yield step(ramp(3) / 3)
    with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.round, lambda saved: saved):
        yield step(ramp(3) / 3)


@same_as_eager(may_fall_back=True)
def test_a_call_with_torch_functions_turned_off(compile):
    listed = compile(lambda x: x.tolist())
    with torch._C.DisableTorchFunction():
        results = [listed(ramp(3) + shift) for shift in range(3)]
    yield results
