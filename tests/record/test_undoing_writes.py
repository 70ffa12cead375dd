"""A recording and a native run save what they overwrite, and put it back when they are undone."""

import pytest
import torch

from helpers import attempt, ramp, same_as_eager

ROWS, COLUMNS = torch.tensor([7, -2, 0]), torch.tensor([[1], [-1]])
PLACES = torch.tensor([3, 0, 3])
MASK = ramp(20, 6) == 8

# None of them may be idempotent, or a write that is not undone would go unseen.
WRITES = {
    "rows": lambda x: x.index_put_((ROWS,), torch.ones(()), accumulate=True),
    "broadcast": lambda x: x.index_put_((ROWS, COLUMNS), torch.ones(()), accumulate=True),
    "int32": lambda x: x.index_put_((ROWS.int(),), torch.ones(()), accumulate=True),
    "mask": lambda x: x.index_put_((MASK,), torch.ones(()), accumulate=True),
    "mask and index": lambda x: x.__setitem__(
        (MASK[:, 0], ..., ROWS[2:]), x[MASK[:, 0], ..., ROWS[2:]] + 1
    ),
    "later dimension": lambda x: x.__setitem__((..., PLACES[:2]), x[..., PLACES[:2]] + 1),
    "in a view": lambda x: x[2:].transpose(0, 2).index_add_(-1, PLACES, torch.ones(5, 6, 3)),
    "no index": lambda x: x.index_add_(0, PLACES[:0], torch.ones(0, 6, 5)).select(0, 1).add_(1),
    "copy": lambda x: x.index_copy_(1, PLACES[:2], x[:, PLACES[:2]] + 1),
    "fill": lambda x: x.index_fill_(0, ROWS, x[7, 0, 0] + 1),
    "scatter": lambda x: x.scatter_add_(1, PLACES.expand(4, 2, 3), torch.ones(4, 2, 3)),
    "reduce": lambda x: x.scatter_reduce_(0, PLACES.view(3, 1, 1), torch.ones(3, 1, 1), "sum"),
}


def then_branch(write):
    def step(x, flag):
        write(x)
        return x.sum() if flag else x.amax()

    return step


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
@same_as_eager
def test_an_indexed_write_happens_once(compile, write):
    step, x = compile(then_branch(write)), ramp(20, 6, 5)
    for flag in (True, False, True):
        yield step(x, torch.tensor(flag)), x


@pytest.mark.parametrize("places", [[1, 20], [1, -21], [[1, 2]] * 2])
@same_as_eager(may_fall_back=True)
def test_a_write_with_a_bad_index_leaves_what_eager_leaves(compile, places):
    x, places = ramp(20, 6), torch.tensor(places)
    yield attempt(compile(lambda: x.index_add_(0, places, torch.ones(2, 6)))), x


@pytest.mark.parametrize("has_folder", [True, False], ids=["in a file", "in memory"])
@same_as_eager
def test_large_writes_happen_once(compile, has_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path if has_folder else tmp_path / "missing"))
    x, rows = torch.zeros(1100, 10_000), torch.arange(0, 1100, 3)

    @compile
    def step(flag):
        x[rows] += 1
        x.t()[1:].add_(2)
        return x[0, 0] + 1 if flag else x[0, 1] + 1

    for flag in (True, False):
        yield step(torch.tensor(flag)), x.sum(0), x.sum(1)
    assert not [path for path in tmp_path.iterdir() if path.name.startswith("rushlight")]


@same_as_eager
def test_a_recording_skips_to_a_late_turn_with_a_large_input(compile):
    totals = torch.zeros(300, 1000)

    @compile
    def run(limit):
        for turn in range(300):
            totals[turn] += totals[turn - 1] % 3 + 1
            if limit == turn:
                totals.mul_(2)

    for limit in (500, 250, 120):
        yield run(torch.tensor(limit)), totals
