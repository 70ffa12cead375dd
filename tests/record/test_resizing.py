"""An operator or a wrapped function may resize a tensor, and so move memory that undo needs."""

import pytest
import torch

import rushlight
from helpers import attempt, ramp, same_as_eager

pytestmark = pytest.mark.filterwarnings("ignore:An output with one or more elements was resized")

# The C library unmaps so large a block when it is freed, so that a write to it is a crash.
LARGE = 9_000_000


@pytest.mark.parametrize("size", [0, 3, 20, LARGE])
@same_as_eager(may_fall_back=True)
def test_an_out_of_another_size(compile, size):
    @compile
    def step(x, out):
        out += 1
        before = out[:2] * len(out)
        return before, torch.add(x, 1, out=out) is out

    x, out = torch.ones(LARGE + 1 if size == LARGE else 8), torch.zeros(size)
    yield step(x, out), out[:20], out.shape


@same_as_eager(may_fall_back=True)
def test_an_out_that_shares_memory_with_another_written_input(compile):
    @compile
    def step(x, whole, part):
        whole += 1
        torch.neg(x, out=part)
        return whole + 1

    whole = ramp(8)
    part = whole[6:]
    yield step(ramp(100), whole, part), whole, part


@same_as_eager(may_fall_back=True)
def test_an_operator_that_resizes_and_then_raises(compile):
    @compile
    def step(x, y):
        y += 1
        return torch.cat((x, y), out=y)

    y = ramp(4, 6)
    yield attempt(step, ramp(4, 6), y), y[:4], y.shape


@pytest.mark.parametrize("backend", ["native", "eager"])
@same_as_eager(may_fall_back=True)
def test_a_host_call_that_resizes_only_in_a_later_call(compile, backend):
    def step(x, rows, out):
        out[rows] += 1
        before = out.sum() * len(out)
        torch.special.zeta(x, 2, out=out)
        return before, out + 1

    step = compile(step, dynamic=True, backend=backend)
    for size, out_size in (5, 5), (6, 6), (90, 7), (3, 8):
        out = ramp(out_size)
        yield step(torch.full((size,), 2.0), torch.tensor([0, 2]), out), out


CHANGES = {
    "grow": lambda x: x.resize_(50).fill_(2),
    "reshape": lambda x: x.unsqueeze_(0),
    "replace": lambda x: x.set_(torch.ones(8)),
}


@pytest.mark.parametrize("start", [0, 2], ids=["recording", "native run"])
@pytest.mark.parametrize("name", CHANGES)
@same_as_eager
def test_a_wrapped_function_that_changes_a_layout(compile, name, start):
    @rushlight.wrap
    def change(x):
        if call >= start:
            CHANGES[name](x)

    @compile
    def step(x):
        x += 1
        before = x * 2
        change(x)
        return before, x + 1

    for call in range(4):  # noqa: B007
        x = ramp(8)
        yield step(x), x


def test_the_cause_is_named():
    out = ramp(8)
    with pytest.raises(rushlight.CaptureError, match="resizes"):
        rushlight.compile(lambda out: torch.neg(ramp(50), out=out), fullgraph=True)(out)
    assert torch.equal(out, ramp(8))
