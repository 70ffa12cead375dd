"""Large results reuse dropped ones' memory, and never memory that somebody can still see."""

import resource

import pytest
import torch

import rushlight

COUNT = 1 << 18


def successor():
    return rushlight.compile(lambda x: x + 1, fullgraph=True)


def test_a_steady_call_takes_no_page_faults():
    compiled, x = successor(), torch.zeros(9 << 20)  # glibc maps this much afresh each time
    for _ in range(2):
        compiled(x)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(4):
        compiled(x)
    pages = x.nbytes // resource.getpagesize()
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before < pages


@pytest.mark.parametrize(
    "hold",
    [
        lambda y: y,
        lambda y: y[5:],
        lambda y: y.numpy(),
        lambda y: torch.from_dlpack(y.detach()),
        lambda y: torch.empty(0).set_(y.untyped_storage()),
        torch._lazy_clone,
    ],
)
def test_memory_that_is_still_held_is_left_alone(hold):
    compiled = successor()
    held = [hold(compiled(torch.full((COUNT,), float(k)))) for k in range(3)]
    assert [float(values[-1]) for values in held] == [1, 2, 3]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda y: y.resize_(4 * COUNT),
        lambda y: y.untyped_storage().resize_(0),
        lambda y: y.share_memory_(),
        lambda y: y.numpy(),
        lambda y: y.mul_(2).requires_grad_(),
    ],
)
def test_a_result_is_new_whatever_became_of_the_last(spoil):
    compiled, x = successor(), torch.ones(COUNT)
    spoil(compiled(x))
    y = compiled(x)
    assert torch.equal(y, x + 1) and y.untyped_storage().nbytes() == x.nbytes
    assert not (y.is_shared() or y.requires_grad or y._version or y._is_view())
    y.resize_(2 * COUNT)


def test_inference_mode_does_not_carry_over():
    compiled, x = successor(), torch.ones(COUNT)
    for inference in (True, False, True):
        with torch.inference_mode(inference):
            assert compiled(x).is_inference() == inference
