"""Results and arguments share memory exactly where they do in eager."""

import pytest
import torch

from helpers import attempt, ramp, same_as_eager

RESULTS = {
    "itself": lambda x: x,
    "views": lambda x: (x.T, x[1:], x.view(-1), x.detach(), x.diagonal(), x[:1].expand(3, 4)),
    "no_ops": lambda x: (x.contiguous(), x.float(), x.reshape(2, 8), x.T.reshape(-1)),
    "neutral_arithmetic": lambda x: (x + 0, x * 1, x.clone(), torch.cat([x])),
    "equal_results": lambda x: (x * 2, x * 2),
    "one_result_twice": lambda x: (y := x * 2, y, y[0], y.T),
    "pieces": lambda x: (x * 2).chunk(2, dim=1),
    "another_dtype": lambda x: (x.view(torch.int32), (x * 2).view(torch.uint8)),
    "permuted_layout": lambda x: (x.T * 2, x.T.clone(), torch.ones_like(x.T)),
    "in_place": lambda x: x.mul_(2),
    "out": lambda x: torch.add(x[0], x[1], out=x[2]),
}


@pytest.mark.parametrize("name", RESULTS)
@same_as_eager(recordings=1)
def test_results(compile, name):
    function = compile(RESULTS[name])
    first, second = ramp(4, 4), ramp(4, 4) + 1
    yield first, function(first), second, function(second)


@same_as_eager
def test_a_constant_result_is_the_callers_to_change(compile):
    make = compile(lambda: (torch.zeros(3), torch.tensor([1.0, 2.0]), torch.arange(4).sum()))
    for _ in range(3):
        results = make()
        yield results
        for result in results:
            result.add_(1)


@same_as_eager
def test_a_result_can_be_resized(compile):
    double = compile(lambda x: x * 2)
    yield double(ramp(4)).resize_(1000)[:4]


@same_as_eager(recordings=1)
def test_writes_through_views_are_seen_in_order(compile):
    @compile
    def scribble(x):
        before, row = x + 1, x[1]
        x[:, 0] = 9
        row.mul_(2)
        x.diagonal().add_(row.clone())
        x.view(-1)[::5].neg_()
        return before, row + 1

    x = ramp(4, 4)
    for _ in range(3):
        yield scribble(x), x


@same_as_eager(recordings=1)
def test_an_update_may_read_its_own_neighbours(compile):
    @compile
    def smooth(x):
        x[1:-1] = x[:-2] + x[2:]
        x.copy_(x.flip(0))

    x = ramp(100)
    for _ in range(3):
        yield smooth(x), x


@same_as_eager
def test_arguments_may_begin_or_cease_to_overlap(compile):
    @compile
    def update(a, b):
        a.add_(1)
        return b * 2

    x, y = ramp(12), ramp(12)
    for a, b in (x[:6], y[:6]), (x[:6], x[:6]), (x[:6], x[3:9]), (x[:6], x[6:]), (x[2:8], x[:6]):
        yield update(a, b), x, y
    yield update(x, x), update(x, y), x


@same_as_eager
def test_an_argument_may_be_the_functions_own_state(compile):
    total = ramp(8)

    @compile
    def accumulate(x):
        total.add_(1)
        return x * 2

    for x in ramp(8), total, total.view(8), ramp(8):
        yield accumulate(x), total


@same_as_eager
def test_overlap_that_eager_rejects_is_rejected(compile):
    add = compile(lambda a, b: a.add_(b))
    x, y = ramp(12), ramp(12)
    yield add(x[:6], y[:6]), x
    yield attempt(add, x[:6], x[1:7]), x
    yield attempt(add, x[:1].expand(6), y[:6]), x


@same_as_eager(recordings=3)
def test_a_slice_by_a_tensor_stays_a_view(compile):
    @compile
    def bump_head(x, count):
        head = x[0:count]
        head.add_(1)
        return head

    x = ramp(8)
    for count in 3, 5, 8, 2:
        yield bump_head(x, torch.tensor(count)), x


@same_as_eager
def test_an_earlier_result_survives_later_calls(compile):
    state = {"value": ramp(8)}

    @compile
    def step():
        state["value"] = state["value"] + 1
        return state["value"]

    yield [step() for _ in range(4)], state


@same_as_eager
def test_autograd_notices_a_write_in_place(compile):
    overwrite = compile(lambda x: x.add_(1))
    weight = ramp(8).requires_grad_()
    for _ in range(2):
        x = ramp(8)
        loss = (weight * x).sum()
        overwrite(x)
        yield attempt(loss.backward)


@same_as_eager
def test_two_among_many_written_inputs_come_to_overlap(compile):
    @compile
    def step(tensors):
        for tensor in tensors:
            tensor += tensors[0]

    for shared in None, 150, 7, None, 150:
        tensors = list(ramp(200, 4).unbind())[::-1]
        if shared:
            tensors[shared] = tensors[shared + 20][:]
        step(tensors)
        yield tensors
