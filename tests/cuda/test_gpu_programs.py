"""Whole programs on a GPU, beside eager. The warning of a failed rehearsal is an error here."""

import math
import random
import signal
import threading
import time

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import rushlight
from helpers import attempt, interrupted, ramp, same_as_eager
from rushlight._inspect._doctor import doctor
from rushlight._trace._validation import Expected

pytestmark = pytest.mark.gpu
BACKENDS = pytest.mark.parametrize("backend", ["native", "eager"])


def gpu(*shape):
    return ramp(*shape).cuda()


def generator(seed):
    return torch.Generator("cuda").manual_seed(seed)


def resident_threads():
    about = torch.cuda.get_device_properties()
    return about.multi_processor_count * about.max_threads_per_multi_processor


def default_state():
    return torch.cuda.default_generators[0].get_state()


@same_as_eager(exact=False, recordings=1, native=True)
def test_a_draw_is_one_kernel_with_its_reader(compile):
    step = compile(lambda a, b, g: a + torch.randn(1, device="cuda", generator=g) * b)
    g = generator(2**63 + 5)
    for _ in range(3):
        yield step(gpu(7), gpu(7) + 1, g), g
    assert not hasattr(step, "_capture") or rushlight.stats(step).kernels == 1


@same_as_eager(native=True)
def test_uniform_integer_and_bernoulli_draws_have_eagers_bits(compile):
    threads = resident_threads()

    @compile
    def draw(like, low):
        return (
            torch.rand_like(like),
            torch.empty_like(like, dtype=torch.float16).uniform_(low, 3),
            torch.rand(like.shape, dtype=torch.bfloat16, device="cuda"),
            torch.randint(-5, 1000, like.shape, device="cuda"),
            torch.empty_like(like).bernoulli_(0.3),
        )

    torch.cuda.default_generators[0].set_offset(2**34 - 8)  # the counter's low word wraps
    for count in (1, 100, 0, threads // 2, threads // 2 + 1, 2 * threads, 5 * threads + 3):
        yield draw(gpu(2, count).t(), -(count % 999) / 7), default_state()


@same_as_eager(exact=False, native=True)
def test_normal_draws(compile):
    draw = compile(lambda x, g: x + torch.empty_like(x).normal_(1.5, 0.25, generator=g))
    for count in (3, 3, 2 * resident_threads() + 1, 5 * resident_threads()):
        g = generator(count)
        yield draw(gpu(count), g), g


@same_as_eager(exact=False)
def test_other_draws_stay_with_pytorch_and_in_order(compile):
    @compile
    def draw(x):
        first = torch.rand_like(x)
        others = torch.rand_like(x, dtype=torch.float64), torch.empty_like(x).exponential_()
        wide = torch.randint(2**40, (3,), device="cuda")
        return first, others, torch.bernoulli(first), wide, F.dropout(x), torch.rand_like(x)

    for _ in range(3):
        yield draw(gpu(9)), default_state()


@same_as_eager
def test_seeding_and_making_generators_inside(compile):
    @compile
    def draw(x, seed):
        before = torch.rand_like(x)
        torch.manual_seed(seed)
        own = torch.Generator("cuda").manual_seed(seed + 1)
        return before, torch.rand_like(x), torch.rand(3, device="cuda", generator=own)

    for seed in (1, 1, 2):
        yield draw(gpu(3), seed), default_state()


@pytest.mark.parametrize("device", ["cuda", "cpu"])
@same_as_eager
def test_the_default_generator_may_also_be_an_argument(compile, device):
    default = torch.cuda.default_generators[0] if device == "cuda" else torch.default_generator
    draw = compile(
        lambda g: torch.rand(2, device=device, generator=g) + torch.rand(2, device=device)
    )
    for g in (default, torch.Generator(device).manual_seed(1), default):
        yield draw(g), g, default_state()


@BACKENDS
@same_as_eager(recordings=3)
def test_an_exit_undoes_writes_and_draws(compile, backend):
    state, table, g = gpu(6), gpu(4, 3), generator(3)
    on_cpu = torch.zeros(2)

    def step(x, row):
        state.add_(torch.randint(3, (6,), device="cuda", generator=g))
        table[1:3, ::2] *= 2
        table[row] = gpu(2, 3)
        on_cpu.add_(torch.rand(2) + random.random())
        if x.sum() > 0:
            return state * 2 if x.max() > 5 else state - 1
        return -state

    step = compile(step, backend=backend, dynamic=False)
    row = torch.tensor([True, False, False, True]).cuda()
    for x in (1, -1, 9, 1, -1, 9):
        yield step(torch.full((2,), x).cuda(), row), state, state._version, table, on_cpu, g


@BACKENDS
@same_as_eager(exact=False)
def test_tensors_and_numbers_cross_between_the_devices(compile, backend):
    def step(x, scale, on_cpu):
        y = x * scale + (on_cpu.exp() + torch.rand(4)).cuda()
        y = y + torch.tensor([1.0, 2, 3, 4], device="cuda") + torch.tensor([4.0, 3, 2, 1]).cuda()
        y[0] = 7
        total = y.cpu().sum() + 1
        return y.view(2, 2).t(), total, total.item() * 2, y.max().item(), y.view(torch.int16).shape

    step = compile(step, backend=backend)
    for k in range(3):
        yield step(gpu(4) + k, torch.tensor(0.5 + k), ramp(4))


@same_as_eager
def test_each_device_has_its_own_program(compile):
    step = compile(lambda x: (x + 1, torch.ones(2, device="cuda")))
    last = torch.cuda.device_count() - 1
    try:
        for device, current in (("cpu", 0), (0, 0), (last, 0), (last, last), (0, last), (0, 0)):
            torch._C._cuda_setDevice(current)
            yield [(y, str(y.device)) for y in step(ramp(3).to(device))]
    finally:
        torch._C._cuda_setDevice(0)


@same_as_eager(may_fall_back=True)
def test_an_error_leaves_eagers_state(compile):
    state, g = gpu(3), generator(1)

    @compile
    def step(other):
        state.add_(torch.rand(3, device="cuda", generator=g))
        return torch.linalg.cholesky(other) + state

    for sign in (1, -1, 1):
        yield type(attempt(step, sign * torch.eye(3).cuda())).__name__, state, g


@same_as_eager
def test_a_wrapped_function_runs_once(compile):
    seen = []

    @rushlight.wrap
    def note(x):
        seen.append(x.sum().item())
        x.mul_(2)
        return x.cpu() + 1

    @compile
    def step(x):
        y = x + 1
        return note(y) * 2, y + 1

    for k in range(3):
        yield step(gpu(4) + k), seen


@BACKENDS
@same_as_eager(exact=False)
def test_a_loop_on_the_data(compile, backend):
    history = gpu(80)

    def settle(x):
        steps = 0
        while x.max() > 1:
            x = x - 1 + torch.rand_like(x) / 64
            history[steps] += x[0]
            steps += 1
        return (x, steps) if steps < 60 else (-x, 0)

    settle = compile(settle, backend=backend)
    for start in (3, 5, 9, 50, 70, 2):
        yield settle(torch.full((3,), start + 0.25).cuda()), history, default_state()


@BACKENDS
@same_as_eager(exact=False)
def test_a_loop_commits_for_signals_and_for_calls_into_python(compile, backend):
    total, seen = gpu(3), []
    note = rushlight.wrap(lambda x: seen.append(x.clone()))

    def walk(x):
        for turn in range(120):
            x = (x + torch.rand_like(x)).tanh()
            total.add_(x)
            if turn == 100:
                note(x)
        return x

    walk = compile(walk, backend=backend)
    for _ in range(3):
        with interrupted():
            result = walk(gpu(3))
        yield result, total, seen, default_state()


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
@same_as_eager(exact=False, native=True)
def test_simulators(compile, mode):
    class Poles:
        def __init__(self):
            self.rng = generator(2)
            self.state, self.steps = gpu(300, 4) / 9, torch.arange(300).cuda()

        def step(self, action):
            x, speed, angle, spin = self.state.unbind(-1)
            push = (torch.where(action == 1, 10.0, -10.0) + spin**2 * angle.sin()) / 1.1
            self.state = self.state + 0.02 * torch.stack([speed, push, spin, angle.cos()], -1)
            self.steps += 1
            done = (self.steps % 400 == 302) | (x > 100)
            if done.any():
                self.state[done] = torch.rand(int(done.sum()), 4, device="cuda", generator=self.rng)
                self.steps[done] = 0
            return (self.state + math.pi) % (2 * math.pi), done

    poles = Poles()
    step = compile(poles.step, mode=mode)
    for k in range(6):
        yield step((gpu(300).long() + k) % 2), poles.state, poles.steps, poles.rng


@pytest.mark.parametrize("inside", [False, True])
@same_as_eager(exact=False)
def test_training(compile, inside):
    model = nn.Sequential(nn.Linear(5, 8), nn.LayerNorm(8), nn.GELU(), nn.Linear(8, 3)).cuda()
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    forward = model if inside else compile(model)

    def step(x, labels):
        optimizer.zero_grad()
        loss = F.cross_entropy(forward(x), labels)
        loss.backward()
        optimizer.step()
        return loss.detach()

    step = compile(step) if inside else step
    for k in range(3):
        yield step(gpu(6, 5) / (k + 1), torch.arange(6).cuda() % 3), model


@same_as_eager(exact=False)
def test_autocast_and_frozen_weights(compile):
    model = compile(nn.Sequential(nn.Linear(4, 4), nn.ReLU()).cuda(), freeze=True)
    for dtype in (torch.float16, torch.bfloat16, None):
        with torch.no_grad(), torch.autocast("cuda", dtype, enabled=bool(dtype)):
            result = model(gpu(2, 4))
        yield result


def test_it_may_be_the_first_to_use_the_gpu(monkeypatch):
    lock = threading.Lock()  # starting CUDA takes one, which no recording can follow

    def has_started():
        with lock:
            return True

    monkeypatch.setattr(torch.cuda, "is_initialized", has_started)
    make = rushlight.compile(
        lambda: torch.cuda.init() or torch.ones(2, device="cuda"), fullgraph=True
    )
    assert make().tolist() == [1, 1]


def test_empty_has_no_contents_to_compare():
    def make(x):
        part = torch.empty(6, device="cuda")
        part[:3] = x
        return torch.empty(1 << 28, dtype=torch.float8_e4m3fn, device="cuda"), part

    compiled = rushlight.compile(make, fullgraph=True)
    huge, part = compiled(gpu(3))
    assert huge.shape == (1 << 28,) and huge.is_cuda and part[:3].equal(gpu(3))
    assert rushlight.stats(compiled).host_ops == []


@BACKENDS
@same_as_eager(exact=False)
def test_a_rolled_loop_that_carries_and_collects_on_both_devices(compile, backend):
    weight = gpu(3, 3) / 16

    def rollout(x, turns):
        states, totals, total = [], [], torch.zeros(())
        for _ in range(turns):
            x = (x @ weight).tanh() + torch.rand_like(x)
            total = total + x.sum().cpu()
            states.append(x)
            totals.append(total)
        return torch.stack(states), totals

    rollout = compile(rollout, backend=backend)
    for turns in (40, 40, 45):
        yield rollout(gpu(2, 3), turns), default_state()


@same_as_eager(exact=False)
def test_numbers_that_vary_in_dropout_literals_and_lists(compile):
    @compile
    def step(x, p):
        literal = torch.tensor([p, 1, x[0]], device="cuda")
        return F.dropout(x, p) + literal, (x * 2).tolist(), x[:1].expand(1, 1)

    for p in (0.25, 0.5, 0.75):
        yield step(gpu(3), p), default_state()


def test_the_tools_that_look_at_a_program(monkeypatch, tmp_path, capsys):
    def step(x):
        return (x.exp() @ x).sum() + torch.rand(2, device=x.device)

    x = gpu(2, 2)
    assert "philox" in str(rushlight.trace(step, x))
    report = rushlight.explain(step)(x)
    assert "aten.mm" in str(report) and "not run" not in str(report) and "op_exp" in report.code
    assert doctor() == 0 and "trial on CUDA" in capsys.readouterr().out
    with pytest.raises(Exception, match="CPU"):
        rushlight.export(lambda x: x + 1, [(x,)], tmp_path, name="step")
    monkeypatch.setenv("RUSHLIGHT_VERIFY", "1")
    assert rushlight.compile(step, fullgraph=True)(x).is_cuda


@same_as_eager(exact=False)
def test_adam(compile):
    model = nn.Linear(3, 2).cuda()
    optimizer = torch.optim.Adam(model.parameters())

    @compile
    def step(x):
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()

    for _ in range(4):
        yield step(gpu(4, 3)), model


@pytest.mark.parametrize("writer", ["thread", "handler"])
def test_undoing_a_rehearsal_takes_back_nobody_elses_write(monkeypatch, writer):
    rows, compare = torch.zeros(4).cuda(), Expected.difference
    is_rehearsing = threading.Event()
    thread = threading.Thread(target=lambda: (is_rehearsing.wait(), rows[1:].fill_(7)))

    def compare_slowly(*args):
        difference = compare(*args)
        is_rehearsing.set() if writer == "thread" else signal.raise_signal(signal.SIGUSR1)
        end = time.monotonic() + 0.1
        while time.monotonic() < end:
            pass
        return difference

    monkeypatch.setattr(Expected, "difference", compare_slowly)
    handler = signal.signal(signal.SIGUSR1, lambda *_: rows[1:].fill_(7))
    thread.start()
    try:
        rushlight.compile(lambda: rows[:1].add_(1), fullgraph=True)()
        if writer == "thread":
            thread.join()
        assert rows.tolist() == [1, 7, 7, 7]
    finally:
        is_rehearsing.set()
        thread.join()
        signal.signal(signal.SIGUSR1, handler)
