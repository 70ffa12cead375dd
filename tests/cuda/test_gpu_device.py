"""What only a real GPU shows: work that is still running, streams, graphs and its memory."""

import gc
import threading

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import rushlight
from helpers import attempt, ramp, run_python, same_as_eager

pytestmark = [pytest.mark.gpu, pytest.mark.real_gpu]
MODES = pytest.mark.parametrize("mode", ["default", "reduce-overhead"])


def gpu(*shape):
    return ramp(*shape).cuda()


def keep_busy():
    """So that the current stream is far behind the CPU."""
    torch.cuda._sleep(20_000_000)


def three_launches(x):
    y = x - x.amax(0)
    return y * 2 - y.sum(1, keepdim=True)


@MODES
@same_as_eager
def test_it_runs_behind_what_its_stream_has_queued(compile, mode):
    step = compile(three_launches, mode=mode)
    x, streams = gpu(300, 40), [torch.cuda.Stream(), torch.cuda.Stream()]
    for stream in [torch.cuda.current_stream(), *streams] * 2:
        with torch.cuda.stream(stream):
            keep_busy()
            x.mul_(-1).add_(gpu(40))
            result = step(x)
        stream.synchronize()
        yield result


@MODES
@same_as_eager
def test_calls_that_are_queued_keep_their_own_arguments(compile, mode):
    step = compile(lambda x, k: three_launches(x * k), mode=mode)
    inputs = [gpu(50, 8) + k for k in range(30)]
    for _ in range(2):
        keep_busy()
        yield [step(x, k) for k, x in enumerate(inputs)]


@MODES
@same_as_eager
def test_threads_with_a_stream_each(compile, mode):
    step = compile(three_launches, mode=mode)
    results = {}

    def work(number):
        with torch.cuda.stream(stream := torch.cuda.Stream()):
            x = gpu(200, 30) * number
            for _ in range(200):
                x = step(x) % 7
            stream.synchronize()
        results[number] = x

    threads = [threading.Thread(target=work, args=(number,)) for number in range(1, 5)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    yield [results[number] for number in range(1, 5)]


@pytest.mark.parametrize("warm", [False, True])
@pytest.mark.parametrize("draws", [False, True])
@MODES
@same_as_eager(may_fall_back=True)
def test_the_caller_captures_a_graph(compile, mode, draws, warm):
    x, total = gpu(20, 6), gpu(20, 6)

    def step(x):
        total.add_(three_launches(x))
        return total + torch.rand_like(x) if draws else total * 2

    step = compile(step, mode=mode)
    for _ in range(3 * warm):
        step(x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = step(x)
    for _ in range(3):
        x.add_(gpu(6))
        graph.replay()
        yield result, total, step(x)


@same_as_eager(may_fall_back=True)
def test_streams_and_events_inside(compile):
    side = torch.cuda.Stream()

    @compile
    def step(x):
        y = x * 2
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            keep_busy()
            z = y + 1
            y.record_stream(side)
        side.record_event().wait()
        return z - x

    for k in range(4):
        yield step(gpu(1000) + k)


@same_as_eager(may_fall_back=True)
def test_copies_that_do_not_block(compile):
    inbox, outbox = torch.zeros(1000).pin_memory(), torch.zeros(1000).pin_memory()

    @compile
    def step(x):
        y = x + inbox.to("cuda", non_blocking=True)
        outbox.copy_(y, non_blocking=True)
        back = (y * 2).to("cpu", non_blocking=True)
        torch.cuda.synchronize()
        return back + outbox, back.is_pinned()

    for k in range(5):
        x = gpu(1000) * k
        inbox.fill_(k)
        keep_busy()
        yield step(x)


@same_as_eager
def test_a_copy_to_the_cpu_that_the_caller_waits_for(compile):
    fetch = compile(lambda x: (x * 2).to("cpu", non_blocking=True))
    for k in range(4):
        x = gpu(1000) + k
        keep_busy()
        result = fetch(x)
        torch.cuda.synchronize()
        yield result, result.is_pinned()


@same_as_eager
def test_an_exit_undoes_a_copy_to_the_cpu_that_does_not_block(compile):
    outbox = torch.zeros(1000).pin_memory()

    @compile
    def post(x, flag):
        before = outbox.clone()
        outbox.copy_(x * 2, non_blocking=True)
        return before + 1 if flag else before - 1

    for k in range(6):
        x = gpu(1000) + k
        keep_busy()
        before = post(x, torch.tensor(k < 3))
        torch.cuda.synchronize()
        yield before, outbox


@same_as_eager
def test_pinning_inside(compile):
    stage = compile(lambda x, y: ((x + 1).pin_memory(), y + torch.ones(3, pin_memory=True).cuda()))
    for k in range(3):
        pinned, total = stage(ramp(3) + k, gpu(3))
        yield pinned, pinned.is_pinned(), total


@pytest.mark.parametrize("dynamic", [False, True])
def test_more_elements_than_32_bits_count(dynamic):
    if torch.cuda.mem_get_info()[0] < 50 << 30:
        pytest.skip("needs 50 GiB on the GPU")

    def work(x):
        y = x * 3 + 1
        return y, y.amax(0), y.amin(1)

    x = torch.randint(80, (2**16 + 3, 2**16), dtype=torch.uint8, device="cuda")
    x[-1, -1] = 84
    compiled = rushlight.compile(work, fullgraph=True, dynamic=dynamic)
    compiled(x[:5, :7].clone() if dynamic else x)
    assert all(map(torch.equal, compiled(x), work(x)))
    assert rushlight.stats(compiled).kernels
    torch.cuda.empty_cache()


def peak_of(function, x):
    gc.collect()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    function(x)
    return torch.cuda.max_memory_allocated() - before


def test_it_takes_little_more_memory_than_eager_and_keeps_none():
    def work(x):
        for _ in range(6):
            x = (x - x.mean(0)).tanh().roll(1, 0)
        return x

    x, compiled = torch.randn(8192, 8192, device="cuda"), rushlight.compile(work, fullgraph=True)
    before = torch.cuda.memory_allocated()
    peaks = [peak_of(compiled, x) for _ in range(3)]
    assert torch.cuda.memory_allocated() == before
    assert max(peaks) <= 1.25 * peak_of(work, x) + 50e6, peaks


@same_as_eager(may_fall_back=True)
def test_running_out_of_memory_raises_eagers_error(compile):
    state = gpu(3)

    @compile
    def step(count):
        state.add_(1)
        return torch.ones(count, device="cuda") * state[0]

    for count in (5, 6, 1 << 42, 7):
        result = attempt(step, count)
        yield type(result) if count > 9 else result, state


OUT_OF_RANGE = """
import torch, rushlight
pick = rushlight.compile(lambda x, index: x[index] + 1, fullgraph=True)
x = torch.ones(3, device="cuda")
for index in (0, 1, 3):
    try:
        print(pick(x, torch.tensor([index], device="cuda")).item())
    except RuntimeError as error:
        print(type(error).__name__, "assert" in str(error))
"""


def test_an_index_out_of_range_is_a_device_side_assertion():
    assert run_python("-c", OUT_OF_RANGE).split() == ["2.0", "2.0", "AcceleratorError", "True"]


def classifier():
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()
    return nn.Sequential(*layers, nn.Dropout(0.2), nn.Linear(72, 4)).cuda()


@pytest.mark.parametrize("options", [{}, {"fused": True}, {"foreach": False}], ids=str)
@pytest.mark.parametrize("inside", [False, True])
@torch.backends.cudnn.flags(enabled=True, allow_tf32=False)
@same_as_eager(exact=False)
def test_training_with_cudnn(compile, inside, options):
    model = classifier()
    optimizer = torch.optim.AdamW(model.parameters(), eps=1e-3, **options)
    forward = model if inside else compile(model)

    def step(x, labels):
        optimizer.zero_grad()
        loss = F.cross_entropy(forward(x), labels)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss.item() > 0

    step = compile(step) if inside else step
    for _ in range(5):
        yield step(torch.randn(8, 3, 8, 8).cuda(), torch.arange(8).cuda() % 4), model


@same_as_eager(exact=False, may_fall_back=True)
def test_a_gradient_scaler_skips_the_steps_that_overflow(compile):
    model, scaler = nn.Linear(8, 2).cuda(), torch.amp.GradScaler(growth_interval=2)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)

    @compile
    def step(x):
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.float16):
            loss = model(x).float().square().mean()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()

    for _ in range(12):
        step(gpu(4, 8))
        yield model.weight.detach(), scaler.get_scale()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@same_as_eager(exact=False)
def test_attention_with_dropout(compile, dtype):
    @compile
    def slope(q):
        result = F.scaled_dot_product_attention(q, q, q, dropout_p=0.2, is_causal=True)
        return result.detach(), torch.autograd.grad(result.sum(), q)[0].isfinite()

    for length in (16, 16, 24, 31, 31):
        q = torch.randn(2, 2, length, 16).to("cuda", dtype).requires_grad_()
        yield slope(q), torch.cuda.get_rng_state()


@same_as_eager(exact=False)
def test_a_change_of_the_matmul_precision_is_followed(compile, monkeypatch):
    product = compile(lambda x: (x @ x) * 2)
    x = torch.randn(256, 256).cuda()
    for allowed in (False, True, False):
        monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", allowed)
        yield product(x)


@pytest.mark.filterwarnings("ignore:torch.set_default_tensor_type")
@same_as_eager
def test_a_change_of_the_default_tensor_type_is_followed(compile):
    make = compile(lambda: (torch.ones(2) * 2, torch.tensor([1.0]) + 1, torch.Tensor([1, 2])))
    try:
        for kind in (torch.FloatTensor, torch.cuda.FloatTensor) * 2:
            torch.set_default_tensor_type(kind)
            yield [(x.tolist(), x.is_cuda) for x in make()]
    finally:
        torch.set_default_tensor_type(torch.FloatTensor)


STARTING_WITH_THAT_TYPE = """
import torch, rushlight
torch.set_default_tensor_type(torch.cuda.FloatTensor)
step = rushlight.compile(lambda x: x + torch.ones(1), fullgraph=True)
print([step(torch.ones(1)).item() for _ in range(2)], rushlight.stats(step).kernels)
"""


def test_it_starts_under_a_default_tensor_type_of_the_gpu():
    assert run_python("-c", STARTING_WITH_THAT_TYPE) == "[2.0, 2.0] 1\n"
