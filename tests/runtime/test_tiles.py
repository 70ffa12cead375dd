"""Work that is large enough to be cut up: draws inside bands, chains of matmuls, and bundles.

RUSH_LONG_TESTS=1 runs many more of the random programs.
"""

import itertools
import os
import random
from types import SimpleNamespace

import pytest
import torch
from torch import nn

import rushlight
from helpers import attempt, ramp, run_python, same_as_eager

PROGRAMS = 1500 if os.environ.get("RUSH_LONG_TESTS") else 24
WIDTHS = (3, 16, 40, 64, 100)
ROWS = (33, 64, 100, 257, 640, 1203, 2048)

# Each makes [..., width] from the same. Values stay small integers, so any order of a sum is exact.
STATEMENTS = (
    *["{new} = ({a} @ s.square).clamp(-9, 9)"] * 3,
    *["{new} = (({a} @ s.wide.T + s.bias).clamp(0, 9) @ s.wide).fmod(7)"] * 2,
    "{new} = ({a} @ s.square.T).fmod(5) + ({b} @ s.wide[:2].T)[..., :1].sign()",
    "{new} = (s.square @ {a}.mT).mT.fmod(7)",
    "{new} = (({a} @ {b}[..., :48, :].mT).fmod(3) @ {b}[..., :48, :]).fmod(7)",
    "{new} = ({a} @ ({b}.mT @ {a}).fmod(3)).fmod(7)",
    "{new} = ({a}.double() @ s.square.double()).fmod(7).float()",
    "{new} = ({a} - {b}.amax(-1, keepdim=True)).fmod(9)",
    "{new} = ({a} + {b}.sum(-2, keepdim=True)).fmod(9)",
    "{new} = ({a} + {b}.sum()).fmod(9)",
    "{new} = ({a} * {b}).fmod(9)",
    "{new} = torch.maximum({a}.flip(-2), {b}.roll(1, -1))",
    "{new} = torch.cat([{a}[..., 1:], {b}[..., :1]], -1)",
    "{new} = s.square[{a}[..., 0].long().abs() % len(s.square)]",
    "{new} = s.square[({a}[..., 0] == 0).long() * k]",
    "{new} = {a} * (torch.rand({a}.shape) < 0.7)",
    "{new} = {a} * torch.empty_like({a}).bernoulli_(0.4)",
    "{new} = torch.randint_like({a}, 5).add_({b}).fmod(7)",
    "{new} = torch.where(torch.rand({a}.shape[:-1], generator=s.own)[..., None] < 0.5, {a}, {b})",
    "{new} = {a}.clone(); {new}[..., ::2] = {b}[..., ::2]",
    "{new} = {a}.neg_()",
    "{new} = {a}; s.square.neg_(); s.wide.neg_(); s.bias.neg_()",
    "{new} = {a}; s.kept = {b}.abs()",
    "{new} = {a}; s.totals.add_({b}.sum())",
)


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def random_function(choices):
    names, lines = ["x", "y"], ["def program(x, y, s, k):"]
    for number in range(choices.randint(2, 8)):
        a, b = choices.choice(names[-2:]), choices.choice(names)
        lines.append("    " + choices.choice(STATEMENTS).format(new=f"v{number}", a=a, b=b))
        names.append(f"v{number}")
    lines.append(f"    return {names[-1]}, {choices.choice(names)}")
    scope = {"torch": torch}
    exec("\n".join(lines), scope)
    print(*lines, sep="\n")
    return scope["program"]


@pytest.mark.parametrize("seed", range(PROGRAMS))
@same_as_eager
def test_random_programs_over_many_rows(compile, seed, threads):
    choices = random.Random(seed)
    width, hidden = choices.choice(WIDTHS), choices.choice(WIDTHS)
    batch, dynamic = choices.choice([(), (), (1,), (3,)]), choices.random() < 0.4
    program = compile(random_function(choices), dynamic=dynamic)

    def small(*shape):
        return torch.randint(-3, 4, shape).float()

    state = SimpleNamespace(
        square=small(width, width),
        wide=small(hidden, width),
        bias=small(hidden),
        totals=torch.zeros((), dtype=torch.float64),
        own=torch.Generator().manual_seed(seed),
    )
    rows = choices.choice(ROWS)
    for count in (2, 1, 3, 5):
        threads(count)
        rows = choices.choice(ROWS) if dynamic else rows
        x, y = small(*batch, rows, width), small(*batch, width, rows).mT
        y = y if seed % 3 == 0 else y.contiguous()
        yield attempt(program, x, y, state, 1000 if count == 3 else 1), x, y, state


DRAWS = {
    "normal": lambda shape: torch.randn(shape),
    "double": lambda shape: torch.randn(shape, dtype=torch.float64),
    "half": lambda shape: torch.randn(shape, dtype=torch.bfloat16),
    "uniform": lambda shape: torch.rand(shape),
    "exponential": lambda shape: torch.empty(shape).exponential_(),
    "wide integer": lambda shape: torch.randint(2**40, shape),
}


@pytest.mark.parametrize("columns", [1, 3, 16])
@pytest.mark.parametrize("kind", DRAWS)
@same_as_eager(exact=False, native=True)
def test_a_draw_in_tiles_gives_eagers_stream_wherever_it_ends(compile, kind, columns, threads):
    """The last 16 normal values are drawn again if the count is no multiple of 16."""
    draw = DRAWS[kind]
    step = compile(lambda x: (draw(x.shape) * x).amax(1), dynamic=True)
    for rows in (2, 5, 17, *range(12280, 12310), *range(30001, 32000, 211)):
        threads(1 + rows % 3)
        yield step(torch.ones(rows, columns))


def test_a_large_draw_is_made_by_the_band_that_reads_it():
    report = rushlight.explain(lambda x: x + torch.randn_like(x))(torch.zeros(100_000))
    assert [[work.operations for work in step.works] for step in report.kernels] == [
        [["normal"], ["add"]]
    ]


@same_as_eager(native=True)
def test_a_band_that_fails_takes_back_its_draw(compile):
    table = ramp(10)
    pick = compile(lambda places: table[places + torch.randint(2, places.shape)])
    for place in (3, 9, 4):
        yield attempt(pick, torch.full((50_000,), place))


@pytest.mark.parametrize("count", [1, 2, 3])
@same_as_eager(native=True)
def test_layers_of_many_widths_share_memory_in_a_chain(compile, count, threads):
    """Rows of 3 and of 100 end inside a vector, and the last layer's result outlives the chain."""
    threads(count)
    widths = (40, 100, 3, 64, 16, 100, 24, 64, 3)
    weights = [ramp(*shape).sign() for shape in itertools.pairwise(widths)]

    def layers(x):
        for weight in weights:
            x = (x @ weight + 1).fmod(5)
        return x.flip(0)

    yield compile(layers)(torch.randint(5, (4096, 40)).float())
    yield compile(lambda x: x @ weights[1] + 1)(torch.randint(5, (16_384, 100)).float())


@same_as_eager(native=True)
def test_a_right_hand_matrix_is_whole_before_any_row_meets_it(compile, threads):
    threads(1)
    yield compile(lambda x: (x + 1) @ (x + 1))(torch.randint(5, (640, 640)).float())


@same_as_eager(native=True)
def test_a_bundle_does_not_write_what_its_other_bands_read(compile, threads):
    threads(2)

    def shift(x):
        mirrored = x[1:].flip(0).fmod(7)
        x.sqrt_().floor_().add_(3).square_()
        return mirrored

    x, shift = torch.randint(9, (700, 300)).float(), compile(shift)
    for _ in range(3):
        yield shift(x), x


def test_a_chain_has_the_bits_of_its_steps_run_one_by_one(threads):
    """With one thread these rows are too few to be cut."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(300, 70), nn.GELU(), nn.LayerNorm(70), nn.Linear(70, 3))
    compiled, x = rushlight.compile(model.requires_grad_(False)), torch.randn(500, 300)
    results = []
    for count in (1, 2, 3):
        threads(count)
        results.append(compiled(x))
    torch.testing.assert_close(results[0], model(x))
    assert all(torch.equal(result, results[0]) for result in results)


@same_as_eager(native=True)
def test_a_bundle_that_fails_leaves_eagers_state(compile, threads):
    threads(2)
    tensors = [ramp(5000 + 3000 * k) for k in range(8)]

    def update(table, places):
        for tensor in tensors[:4]:
            tensor.mul_(-1)
        picked = table[places]
        for tensor in tensors[4:]:
            tensor.add_(1)
        return picked, [tensor.abs().sum() for tensor in tensors]

    update = compile(update)
    for last in (3, 10, 4):
        places = torch.cat([torch.arange(40_000) % 10, torch.tensor([last])])
        yield attempt(update, ramp(10), places), tensors


@pytest.mark.parametrize(("count", "bypasses"), [(3_000_003, False), (7_000_003, True)])
def test_only_work_that_overflows_the_cache_writes_past_it(count, bypasses):
    x = ramp(count)
    report = rushlight.explain(lambda x: x * 2 + 1)(x)
    assert torch.equal(report.result, x * 2 + 1)
    assert ("v_bypass_f32" in report.code) == bypasses


def test_explain_times_each_step_of_a_chain(threads):
    threads(2)
    weight = torch.ones(64, 64)
    report = rushlight.explain(lambda x: (x @ weight).tanh() @ weight)(torch.ones(2048, 64))
    assert [step.kind for step in report.kernels] == ["routine", "kernel", "routine"]
    assert all(step.seconds > 0 for step in report.kernels)


PEAK = """
import torch, rushlight
from rushlight.bench import _memory

wide = torch.ones(4, 512)
step = rushlight.compile(lambda x: {}, fullgraph=True, dynamic=True)
step(torch.ones(70, 4))
x = torch.ones(50_000, 4)
_memory.keep_freed_memory()
before = _memory.in_use("cpu")
print(_memory.peak_during(lambda: step(x), "cpu") - before, rushlight.stats(step).recordings)
"""


@pytest.mark.parametrize(
    "formula", ["(x @ wide).relu() @ wide.T", "(torch.randn(len(x), 512) * wide[0]).sum(1)"]
)
def test_what_passes_between_steps_never_lies_in_memory_whole(formula):
    growth, recordings = map(int, run_python("-c", PEAK.format(formula), OMP_NUM_THREADS=2).split())
    assert recordings == 1
    assert growth < 50_000 * 512 * 4 / 8
