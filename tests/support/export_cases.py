"""Functions that export must carry over, each with its example calls."""

import collections
import dataclasses
import enum
import math
import random
import types

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

CALLS = 6
STATE, ROUTINES = {}, {}
Pair = collections.namedtuple("Pair", "left right")


def case(group):
    return lambda build: group.setdefault(build.__name__, build)


def vectors(size=3):
    return [(torch.randn(size),) for _ in range(CALLS)]


@case(STATE)
def numbers_on_self():
    own = types.SimpleNamespace(count=0, total=0, rate=0.5, warm=False)

    def step(x):
        own.count += 1
        own.total += x.sum().item()
        own.rate = max(0.1, own.rate * 0.7)
        own.warm = own.count > 2
        return x * own.rate + own.count, own.total, own.count, own.warm

    return step, vectors()


@case(STATE)
def arrays_and_scalars_of_numpy():
    own = types.SimpleNamespace(place=np.zeros(3), rows=np.ones((4, 3), np.float32), last=None)
    own.count, own.total, own.gain, own.far = 0, 0.0, np.float32(0.5), np.False_

    def step(push, scale):
        own.last, own.place = own.place, np.clip(own.place + push * scale, -1, 1)
        own.rows[own.count % 4] = own.place * own.gain
        own.count += 1 + int(own.far)
        own.far = own.place[0] > 0.5
        own.total += own.rows.sum()
        push[0] = own.total
        return (
            own.last,
            own.rows,
            torch.from_numpy(own.place).exp().numpy(),
            own.total,
            push.argmax(),
        )

    return step, [(np.random.randn(3), np.float64(k + 1)) for k in range(CALLS)]


@case(STATE)
def a_cell_and_a_class_attribute():
    class Base:
        calls = 0

    class Derived(Base):
        pass

    mean = torch.zeros(3)

    def step(x):
        nonlocal mean
        Base.calls += 1
        mean = mean + (x - mean) / Derived.calls
        return mean

    return step, vectors()


@case(STATE)
def state_that_begins_as_none():
    own = types.SimpleNamespace(hidden=None, previous=None)

    def step(x):
        h, c = own.hidden or (torch.zeros(3), torch.ones(3))
        own.hidden = Pair((h + x).tanh(), c * 0.5 + h)
        change = None if own.previous is None else x - own.previous
        own.previous = x
        return own.hidden, change

    return step, vectors()


@case(STATE)
def swapped_and_overlapping_buffers():
    whole = torch.randn(4, 3)
    own = types.SimpleNamespace(front=torch.zeros(3), back=torch.ones(3), column=whole[1:, 1])

    def step(x):
        own.front.add_(x)
        own.front, own.back = own.back, own.front
        whole.mul_(0.9)
        return own.front + own.column

    return step, vectors()


@case(STATE)
def windows_of_frames():
    frames = collections.deque([torch.zeros(3)] * 1, maxlen=2)
    recent = [torch.zeros(3), torch.ones(3)]

    def step(x):
        frames.append(x * 2) if len(list(frames)) else None
        recent[:] = [*recent[1:], x + recent[0]]
        return torch.stack([*frames]).sum(0), recent[-1]

    return step, vectors()


@case(STATE)
def a_dict_that_is_filled_and_returned():
    seen, memo = {"total": torch.zeros(3), "calls": 0}, {}

    def step(x):
        if not memo:
            memo["first"] = x.clone()
        seen["total"] = seen["total"] + x - memo["first"]
        seen["calls"] += 1
        return seen

    return step, vectors()


@case(STATE)
def a_mode_in_words():
    class Phase(enum.Enum):
        RISING = 1
        FALLING = 2

    own = types.SimpleNamespace(phase=Phase.RISING, word="up")

    def step(x):
        said, rising = own.word, own.phase is Phase.RISING
        own.phase, own.word = (Phase.FALLING, "down") if rising else (Phase.RISING, "up")
        return (x if rising else -x), said

    return step, vectors()


@case(STATE)
def a_cache_that_grows():
    own = types.SimpleNamespace(keys=torch.zeros(2, 3))

    def step(x):
        own.keys = torch.cat([own.keys, x[None]])
        return own.keys.t(), own.keys.shape

    return step, vectors()


@case(STATE)
def nested_arguments():
    @dataclasses.dataclass
    class Batch:
        rows: torch.Tensor
        scale: float

    def step(batch, extras, mode, nothing):
        y = batch.rows * batch.scale + extras["pair"].left[extras["pair"].right]
        extras["written"].add_(1)
        return {"batch": Batch(y.abs() if mode == "abs" else y, batch.scale / 2), "top": y.max(0)}

    def call(k):
        extras = {"pair": Pair(torch.randn(4), k % 4), "written": torch.zeros(2)}
        return Batch(torch.randn(3, k + 2).t(), k / 3), extras, "abs" if k % 2 else "plain", None

    return step, [call(k) for k in range(CALLS)]


@case(STATE)
def python_draws():
    own = random.Random(3)

    def step(x):
        x = x * 2 if random.random() < 0.5 else x + own.randrange(10)
        return x + own.gauss(0, 1), random.uniform(1, 2)

    return step, vectors()


@case(STATE)
def a_size_that_follows_the_data():
    def step(x):
        kept = x[x > 0]
        return kept, len(kept), math.sqrt(len(kept))

    return step, vectors(16)


@case(STATE)
def a_loop_that_follows_the_data():
    steps = torch.zeros(())

    def step(x):
        while x.abs().max() > 0.05:
            x = x / 2 + 0.001 * torch.rand(3)
            steps.add_(1)
        return x, steps.clone()

    return step, [(torch.randn(3) * 10**k,) for k in range(CALLS)]


@case(STATE)
def a_walk_of_scalars():
    def step(x):
        wide, weights, time = x.double(), torch.eye(3) * 0.5, 0.0
        while time < 3:
            x = (weights @ x).tanh() + 0.1 * torch.randn(3)
            wide = wide.abs().pow(0.5) + math.sin(time) * torch.rand(3, dtype=torch.float64).exp()
            time += 0.125 + torch.rand(()).item() % 0.25
        while x[0] < 3:
            x = x + torch.empty(3).normal_(0.02, 0.1)
        return x, wide

    return step, vectors()


@case(STATE)
def many_coin_flips():
    def step(x):
        for k in range(6):
            if torch.rand(()).item() < 0.5:
                x = x * 1.5 + k
        return x

    return step, vectors()


@case(STATE)
def chaos():
    own = types.SimpleNamespace(angle=torch.rand(5, 40).t())

    def step(x):
        own.angle = 20 * own.angle.sin() + x
        return own.angle / 20

    return step, vectors(5)


@case(STATE)
def every_dtype():
    def step(x):
        kinds = (torch.float16, torch.bfloat16, torch.float64, torch.float8_e4m3fn, torch.int8)
        return [(x * 9).to(kind) for kind in kinds], x.double().exp(), x.int() // 2, x > 0

    return step, vectors(20)


@case(ROUTINES)
def products():
    layer, wide = nn.Linear(24, 40), nn.Linear(5, 3).double()
    halves = torch.randn(80, 80).bfloat16()

    def step(x):
        return layer(x), wide(x[:, :5].double()), halves @ halves

    return step, [(torch.randn(2 + 9 * k, 24),) for k in range(CALLS)]


@case(ROUTINES)
def work_in_tiles():
    model = nn.Sequential(nn.Linear(8, 48), nn.Tanh(), nn.Linear(48, 2))
    levels = [torch.rand(9000 + k) for k in range(3)]

    def step(x):
        y = model(x + torch.randn_like(x))
        return y, [level.cos_().amax() for level in levels]

    return step, [(torch.randn(2000 + 301 * k, 8),) for k in range(CALLS)]


@case(ROUTINES)
def convolutions():
    model = nn.Sequential(
        nn.Conv2d(3, 32, 3, 2),
        nn.BatchNorm2d(32),
        nn.Conv2d(32, 32, 3, padding=1),
        nn.Conv2d(32, 32, 3, groups=32),
        nn.MaxPool2d(2),
    )
    return model, [(torch.randn(2, 3, 33, 33),) for _ in range(CALLS)]


@case(ROUTINES)
def attention_with_a_cache():
    keys = torch.randn(1, 2, 24, 8)

    def step(q, position):
        keys[:, :, position] = q[:, :, :1]
        seen = torch.arange(24)[None] <= position
        return F.scaled_dot_product_attention(q, keys, keys, attn_mask=seen)

    return step, [(torch.randn(1, 2, 20, 8), torch.tensor([k + 3])) for k in range(CALLS)]


@case(ROUTINES)
def sorting_and_sampling():
    own = torch.Generator().manual_seed(5)

    def step(x):
        weights = x.softmax(-1)
        chosen = torch.multinomial(weights, 3, replacement=True, generator=own)
        places = torch.searchsorted(weights.cumsum(-1), torch.rand(4))
        draws = torch.randn(20), torch.randperm(5), torch.randint(9, (3,)), torch.randn(3).half()
        others = torch.empty(3).exponential_(), torch.empty(3).bernoulli_(0.3)
        return x.topk(4), chosen, places, draws, others

    return step, vectors(60)


@case(ROUTINES)
def linear_systems():
    def step(x):
        a = x @ x.T / len(x) + torch.eye(len(x))
        return x.cholesky_solve(torch.linalg.cholesky(a)), a.double().inverse(), a.logdet()

    return step, [(torch.randn(3 + 14 * k, 2 + k % 2),) for k in range(CALLS)]


@case(ROUTINES)
def draws_by_rejection():
    def step(x):
        counts = torch.poisson(x.abs() * 9)
        draws = torch.binomial(counts, x.abs() / 3), torch._sample_dirichlet(x * x)
        return counts, draws, x.abs().multinomial(300, True), torch.randn(40, dtype=torch.float64)

    return step, vectors(200)


def training_step():
    model = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

    def step(x):
        optimizer.zero_grad()
        loss = (model(x) - x.sum()).square().mean()
        loss.backward()
        optimizer.step()
        return loss

    return step, vectors()


@case(ROUTINES)
def gradients_of_convolutions():
    model = nn.Sequential(
        nn.Conv2d(3, 16, 3, 2), nn.Conv2d(16, 16, 3, groups=16), nn.ConvTranspose2d(16, 2, 4, 2)
    )

    def step(x):
        return torch.autograd.grad(model(x).square().mean(), list(model.parameters()))

    return step, [(torch.randn(2, 3, 13, 13),) for _ in range(CALLS)]


def together(builds):
    """One function that makes a call of each, so that one run of the C compiler serves them all."""
    steps, calls = zip(*(build() for build in builds), strict=True)

    def each(*arguments):
        return [step(*own) for step, own in zip(steps, arguments, strict=True)]

    return each, list(zip(*calls, strict=True))
