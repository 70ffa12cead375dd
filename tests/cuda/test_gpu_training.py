"""What ordinary training and an RL step use on a GPU."""

import time

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import distributions, nn

import rushlight
from helpers import attempt, same_as_eager

pytestmark = pytest.mark.gpu


def noise(*sizes):
    return torch.randn(*sizes).cuda()


def default_state():
    return torch.cuda.default_generators[0].get_state()


@same_as_eager(exact=False, native=True)
def test_a_random_branch_on_a_generator_of_its_own(compile):
    own = torch.Generator("cuda").manual_seed(11)

    @compile
    def step(x, y):
        if torch.rand(1, generator=own, device="cuda") < 0.5:
            return x * torch.rand(x.shape, generator=own, device="cuda")
        return x + y * torch.randn(1, generator=own, device="cuda")

    for _ in range(8):
        yield step(noise(5000), noise(5000)), own


@same_as_eager(exact=False)
def test_cudnns_batch_norm_trains(compile):
    norm = nn.BatchNorm2d(3).cuda()
    step = compile(lambda x: norm(x).square().mul(x).sum().backward())
    for _ in range(3):
        yield step(noise(4, 3, 5, 5) + 5), norm


@same_as_eager(exact=False, recordings=1)
def test_autocast_to_bfloat16_inside(compile):
    layer = nn.Linear(6, 3).cuda().requires_grad_(False)

    @compile
    def forward(x):
        with torch.autocast("cuda", torch.bfloat16):
            return layer(x)

    yield forward(noise(4, 6)), forward(noise(4, 6))


def test_mixed_precision_training_keeps_its_kernels():
    torch.manual_seed(0)
    hidden = nn.Linear(64, 64), nn.LayerNorm(64), nn.Linear(64, 256), nn.GELU()
    model = nn.Sequential(*hidden, nn.Linear(256, 10)).cuda()
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)

    @rushlight.compile(fullgraph=True)
    def step(x, labels):
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.float16):
            loss = F.cross_entropy(model(x), labels)
        loss.backward()
        optimizer.step()

    step(noise(128, 64), torch.randint(10, (128,)).cuda())
    assert rushlight.stats(step).kernels


@same_as_eager(exact=False, recordings=3)
def test_flash_attention_serves_every_length(compile):
    flash = torch.ops.aten._scaled_dot_product_flash_attention
    attend = compile(lambda q: flash(q * 2, q, q)[0] + 1)
    for length in range(20, 50):
        yield attend(noise(2, 2, length, 8).half())


@same_as_eager(exact=False, recordings=3)
def test_so_does_its_backward(compile):
    flash = torch.ops.aten._scaled_dot_product_flash_attention
    scale = torch.ones(8).cuda().half().requires_grad_()
    slope = compile(lambda x: torch.autograd.grad(flash(*[x * scale] * 3)[0].sum(), scale))
    for length in range(20, 30):
        yield slope(noise(2, 2, length, 8).half())


@pytest.mark.parametrize("name", ["manual_seed", "manual_seed_all"])
@same_as_eager(recordings=3)
def test_seeding_the_gpu_inside(compile, name):
    @compile
    def draw(seed):
        before = torch.rand(3, device="cuda")
        getattr(torch.cuda, name)(seed)
        return before, torch.rand(3, device="cuda")

    for seed in (3, 3, 4, 5):
        yield draw(seed), default_state()


@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
@same_as_eager(exact=False)
def test_cudnns_recurrent_layers(compile, kind, trains):
    layers = kind(4, 5, num_layers=2, dropout=0.3).cuda().train(trains).requires_grad_(trains)

    @compile
    def step(x):
        loss = layers(x * 2)[0].square().mean()
        return loss.backward() if trains else loss

    for _ in range(3):
        yield step(noise(6, 2, 4)), layers


@pytest.mark.parametrize("rows", [1, 3, 8, 1001, 2000])
@same_as_eager(exact=False, native=True)
def test_what_an_rl_step_draws_is_fused(compile, rows):
    @compile
    def act(x):
        logits = F.dropout(x.tanh(), 0.25)
        return (
            logits,
            distributions.Normal(logits, x.abs() + 0.1).sample(),
            torch.normal(logits, 2.0),
            distributions.Categorical(logits=logits[:, :4]).sample(),
            torch.bernoulli(logits.sigmoid()),
            torch.empty_like(x).exponential_(2),
        )

    for _ in range(2):
        yield act(noise(rows, 5)), default_state()


@same_as_eager(exact=False)
def test_dropout_whose_width_is_not_known_stays_with_pytorch(compile):
    drop = compile(lambda x, y: (F.dropout(x), F.dropout(y * 2), F.dropout((x * 2).half())))
    yield drop(noise(16), noise(6)), default_state()


@same_as_eager(exact=False)
def test_a_negative_deviation_raises_and_leaves_the_gpu_usable(compile):
    draw = compile(lambda x: torch.normal(x, x))
    for shift in (1, 1, -9, 1):
        yield attempt(draw, noise(5).abs() + shift), default_state()


@same_as_eager(exact=False)
def test_numpy_beside_a_gpu_is_left_to_numpy(compile):
    rng, place = np.random.default_rng(0), np.zeros(3, np.float32)

    @compile
    def step(x):
        place[:] += rng.normal(size=3) * (x * 2).cpu().numpy()
        return x + torch.from_numpy(place).cuda(), place.sum()

    for _ in range(4):
        yield step(noise(3)), place, rng


@same_as_eager(exact=False)
def test_transforms_loops_and_calls_into_python(compile):
    log = []

    @compile
    def descend(x):
        for turn in range(40):
            x = x - 0.1 * torch.func.vmap(torch.func.grad(lambda row: row.sin().sum()))(x)
            if turn % 20 == 0:
                log.append(f"{turn} {time.monotonic() > 0}")
        return x

    for _ in range(2):
        yield descend(noise(4, 3)), log


@pytest.mark.parametrize("ending", ["cuda", "cpu"])
@pytest.mark.parametrize("dynamic", [False, True])
@same_as_eager(exact=False)
def test_higher_derivatives_whose_passes_run_on_the_gpus_thread(compile, dynamic, ending):
    layers = nn.Sequential(nn.Linear(2, 6), nn.Tanh(), nn.Linear(6, 1)).double().cuda()
    scale = torch.tensor(1.5, dtype=torch.float64, requires_grad=True)
    field = compile(lambda x: (layers(x) * scale.exp()).to(ending), dynamic=dynamic)
    for rows in (4, 5, 4):
        value = field(x := noise(rows, 2).double().requires_grad_())
        for _ in range(2):
            (value,) = torch.autograd.grad(value.square().sum(), x, create_graph=True)
        value.square().sum().backward()
        yield value.detach(), layers, scale
