"""What the runtime asks of the driver, and what it does when the driver or a kernel is at fault."""

import random
import sys

import pytest
import torch

import rushlight
from helpers import fallbacks, ramp
from rushlight._driver import _cuda

pretend_gpu = sys.modules.get("pretend_gpu")
pytestmark = pytest.mark.skipif(
    not (pretend_gpu and pretend_gpu.driver),
    reason="tests/runtime/test_cuda.py runs it on a pretended GPU",
)


@pytest.fixture
def driver():
    pretend_gpu.driver.double_reset()
    yield pretend_gpu.driver
    assert pretend_gpu.driver.double_contexts() == 0
    pretend_gpu.driver.double_reset()
    pretend_gpu.devices.pretend_out_of_memory(-1)


@pytest.fixture
def restart(monkeypatch, tmp_path):
    """Makes the GPU forget what this process has loaded; with `cold`, the cache too."""

    def restart(cold=False):
        _cuda._gpus.clear()
        if cold:
            monkeypatch.setenv("RUSHLIGHT_CACHE_DIR", str(tmp_path))

    yield restart
    _cuda._gpus.clear()


def calls_during(driver, work, *names):
    before = [driver.double_count(name.encode()) for name in names]
    work()
    return [
        driver.double_count(name.encode()) - old for name, old in zip(names, before, strict=True)
    ]


class Walk:
    """Several kernels, a constant, a decision, two generators, and state that is written last."""

    def __init__(self):
        self.place = ramp(8, 3).cuda()
        self.generator, self.python = torch.Generator("cuda").manual_seed(1), random.Random(1)

    def step(self):
        noise = torch.rand(8, 3, device="cuda", generator=self.generator) * self.python.random()
        moved = self.place + noise + torch.tensor([1.0, 2, 4], device="cuda")
        moved = moved - moved.amax(0)
        moved = moved - moved.amin(1, keepdim=True)
        if moved.amax() > 0:
            self.place.copy_(moved)
        return self.place.amax(0)

    def state(self):
        return self.place.tolist(), self.generator.get_offset(), self.python.getstate()


def assert_steps_as_eager(compiled, walk, twin, count=2):
    for _ in range(count):
        assert compiled().tolist() == twin.step().tolist()
        assert walk.state() == twin.state()


def walking(**options):
    walk = Walk()
    return rushlight.compile(walk.step, fullgraph=True, **options), walk, Walk()


def test_a_noisy_update_is_one_launch_on_the_current_stream(driver, monkeypatch):
    step = rushlight.compile(lambda a, b, g: a + torch.randn(1, device="cuda", generator=g) * b)
    arguments = ramp(9).cuda(), ramp(9).cuda(), torch.Generator("cuda")
    step(*arguments)
    monkeypatch.setattr(pretend_gpu, "stream", 0x1230)
    names = "cuLaunchKernel", "cuStreamSynchronize", "cuCtxSynchronize", "cuMemAlloc_v2"
    assert calls_during(driver, lambda: step(*arguments), *names) == [1, 0, 0, 0]
    assert driver.double_last_stream() == 0x1230


def test_it_waits_once_for_each_decision_and_never_for_a_check(driver):
    step = rushlight.compile(lambda x, at: x[at] + 1 if x.sum() > 0 else x, fullgraph=True)
    x, inside, outside = ramp(20).cuda(), torch.tensor([3]).cuda(), torch.tensor([20]).cuda()
    step(x, inside)
    assert calls_during(driver, lambda: step(x, inside), "cuStreamSynchronize") == [1]
    assert not driver.double_lasting_error()
    step(x, outside)
    assert driver.double_lasting_error()  # the kernel has asserted, as eager's does


@pytest.mark.parametrize(
    ("mode", "graphs"),
    [
        ("default", 0),
        ("reduce-overhead", 1),
        ("max-autotune", 1),
        ("max-autotune-no-cudagraphs", 0),
    ],
)
def test_a_straight_stretch_is_replayed_as_a_graph(driver, mode, graphs):
    compiled, walk, twin = walking(mode=mode)
    assert_steps_as_eager(compiled, walk, twin)
    counts = calls_during(
        driver,
        lambda: assert_steps_as_eager(compiled, walk, twin, 1),
        "cuGraphLaunch",
        "cuGraphCreate",
    )
    assert counts == [graphs, 0]
    driver.double_capture(1)
    assert_steps_as_eager(compiled, walk, twin)
    assert calls_during(driver, rushlight.reset, "cuGraphExecDestroy")[0] >= graphs


def test_cubins_are_cached_and_a_damaged_one_is_compiled_again(driver, restart, tmp_path):
    def compiler_runs():
        restart(cold=True)
        compiled = rushlight.compile(lambda x: x * 3)
        assert compiled(ramp(4).cuda()).tolist() == (ramp(4) * 3).tolist()
        return rushlight.stats(compiled).compiler_runs

    assert [compiler_runs(), compiler_runs()] == [1, 0]
    (cubin,) = tmp_path.iterdir()
    cubin.write_bytes(cubin.read_bytes()[:-20])
    assert [compiler_runs(), compiler_runs()] == [1, 0]


FIRST_CALL = (
    "cuInit cuDeviceGet cuDeviceGetAttribute cuDevicePrimaryCtxRetain cuCtxPushCurrent_v2 "
    "cuMemAlloc_v2 cuMemcpyHtoD_v2 cuCtxSynchronize cuGraphCreate cuGraphAddKernelNode_v2 "
    "cuGraphInstantiateWithFlags"
).split()
EVERY_CALL = (
    "cuCtxPushCurrent_v2 cuLaunchKernel cuMemcpyDtoHAsync_v2 cuStreamSynchronize "
    "cuStreamIsCapturing cuGraphExecKernelNodeSetParams_v2 cuGraphLaunch"
).split()


@pytest.mark.parametrize(
    ("name", "steady"),
    [*((name, 0) for name in FIRST_CALL + EVERY_CALL), *((name, 1) for name in EVERY_CALL)],
)
def test_a_driver_error_warns_once_and_leads_to_pytorchs_operators(driver, restart, name, steady):
    restart()
    compiled, walk, twin = walking(mode="reduce-overhead")
    assert_steps_as_eager(compiled, walk, twin, steady)
    driver.double_fail(name.encode(), 0)
    with fallbacks() as warnings:
        assert_steps_as_eager(compiled, walk, twin)
        assert calls_during(driver, lambda: assert_steps_as_eager(*walking()), "kernels") == [0]
    (warning,) = warnings
    assert name.removesuffix("_v2").removesuffix("WithFlags") in str(warning.message)
    assert rushlight.stats(compiled).eager_calls == 0


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("nvrtcCompileProgram", "the double was told to fail"),
        ("cuModuleLoadData", "cuModuleLoadData gives CUDA_ERROR_LAUNCH_FAILED"),
        ("cuModuleGetFunction", "cuModuleGetFunction"),
        (None, "libnvrtc.so.98"),
    ],
)
def test_without_kernels_it_says_why(driver, restart, monkeypatch, name, words):
    restart(cold=True)
    if name:
        driver.double_fail(name.encode(), 0)
    else:
        monkeypatch.setattr(torch.version, "cuda", "98.0")
    with pytest.warns(rushlight.FallbackWarning, match=words) as warnings:
        assert rushlight.compile(torch.neg)(torch.ones(2).cuda()).tolist() == [-1, -1]
    assert len(warnings) == 1


def test_the_real_nvrtc_is_found_and_gives_the_driver_a_cubin(driver, restart, monkeypatch):
    if not _cuda.find_nvrtc("13").startswith("/"):
        pytest.skip("NVRTC 13 is not installed: pip install nvidia-cuda-nvrtc")
    restart(cold=True)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    with pytest.warns(rushlight.FallbackWarning, match="cuModuleLoadData"):
        rushlight.compile(torch.neg)(torch.ones(2).cuda())
    assert driver.double_count(b"real cubins") == 1


def test_a_launch_that_fails_after_a_write_that_cannot_be_undone_raises(driver):
    step = rushlight.compile(lambda x: x.add_(1).sum(1) * x.sum(0), fullgraph=True)
    x = torch.zeros(40, 40).cuda()
    step(x)
    driver.double_fail(b"cuLaunchKernel", 1)
    with fallbacks() as warnings, pytest.raises(RuntimeError, match="update tensors in place"):
        step(x)
    assert len(warnings) == 1 and x.unique().tolist() == [2]


def test_running_out_of_memory_anywhere_leaves_eagers_state(driver):
    compiled, walk, twin = walking()
    assert_steps_as_eager(compiled, walk, twin)
    for allocations in range(6):
        pretend_gpu.devices.pretend_out_of_memory(allocations)
        result = compiled()
        pretend_gpu.devices.pretend_out_of_memory(-1)
        assert result.tolist() == twin.step().tolist() and walk.state() == twin.state()


def faint_noise(x):
    return x + 1e-9 * torch.rand_like(x)


def add_in_place(x):
    x.add_(x)


@pytest.mark.parametrize(
    ("function", "right", "wrong", "words"),
    [
        (lambda x: x + x, "OF_TWO(add, __fadd_rn", "OF_TWO(add, __fmul_rn", "float32"),
        (add_in_place, "OF_TWO(add, __fadd_rn", "OF_TWO(add, __fmul_rn", "float32"),
        (
            lambda x: x.sum().item(),
            "distance; distance /= 2",
            "distance > 1; distance /= 2",
            r"\[\]",
        ),
        (lambda x: x + 1 if x.sum() > 0 else x, "return a < b", "return a > b", "does not finish"),
        (faint_noise, "round < 10", "round < 9", "random draws"),
    ],
    ids=["result", "written input", "number", "decision", "faint noise"],
)
def test_a_wrong_kernel_never_serves_a_call(driver, restart, function, right, wrong, words):
    restart(cold=True)
    driver.double_sabotage(right.encode(), wrong.encode())
    compiled = rushlight.compile(function, fullgraph=True)

    def outcome(run):
        torch.manual_seed(0)
        x = (ramp(30) + 5).cuda()
        return run(x), run(x), x, torch.cuda.default_generators[0].get_state()

    with pytest.warns(rushlight.FallbackWarning, match=words) as warnings:
        torch.testing.assert_close(outcome(compiled), outcome(function), rtol=0, atol=0)
    assert len(warnings) == 1 and rushlight.stats(compiled).host_ops


def test_a_generator_that_eager_moves_otherwise_is_noticed(driver, monkeypatch):
    monkeypatch.setattr("eager_draws.WORDS_PER_STEP", 8)
    generator = torch.Generator("cuda")
    with pytest.warns(rushlight.FallbackWarning, match="generator"):
        rushlight.compile(lambda g: torch.rand(3, device="cuda", generator=g))(generator)
    assert generator.get_offset() == 8


def test_a_new_path_is_checked_too(driver, restart):
    restart(cold=True)
    compiled = rushlight.compile(lambda x: x * 2 if x.sum() > 0 else x.exp(), fullgraph=True)
    compiled(torch.ones(3).cuda())
    driver.double_sabotage(b"op_exp(", b"op_exp2(")
    with pytest.warns(rushlight.FallbackWarning, match="first run differs"):
        assert compiled(-torch.ones(3).cuda()).equal((-torch.ones(3).cuda()).exp())


@pytest.mark.parametrize("backend", ["native", "eager"])
def test_only_seeding_makes_cudnn_reseed_its_rnn_dropout(backend):
    reseeds = pretend_gpu.devices.pretend_rnn_reseeds
    add_noise = rushlight.compile(lambda x: x + torch.rand_like(x), fullgraph=True, backend=backend)
    torch.manual_seed(1)
    assert reseeds()
    for call in range(1, 4):
        add_noise(ramp(8).cuda())
        assert torch.cuda.default_generators[0].get_offset() == 4 * call
        assert not reseeds()
    torch.manual_seed(1)
    add_noise(ramp(8).cuda())
    assert reseeds()


def with_own_statistics(x, weight, bias, mean, variance, training, momentum, eps):
    return torch.native_batch_norm(x, weight, bias, mean, variance, training, momentum, eps)


def gathered(x, means, scales, mean, variance, momentum, eps, counts):
    return with_own_statistics(x, None, None, mean, variance, True, momentum, eps)[1:]


# For each operator: a kernel with the CPU's arithmetic, and its arguments for x and the statistics.
UNDECLARED_WRITERS = {
    "cudnn_batch_norm": (None, lambda x, *running: (x, x[0], x[1], *running, True, 0.5, 1e-5)),
    "miopen_batch_norm": (
        with_own_statistics,
        lambda x, *running: (x, x[0], x[1], *running, True, 0.5, 1e-5),
    ),
    "batch_norm_gather_stats": (gathered, lambda x, *running: (x, x, x, *running, 0.5, 1e-5, 4)),
    "batch_norm_gather_stats_with_counts": (
        gathered,
        lambda x, *running: (x, x, x, *running, 0.5, 1e-5, x[:, 0]),
    ),
}


@pytest.mark.parametrize("name", UNDECLARED_WRITERS)
def test_statistics_that_no_schema_declares_are_updated_once(name):
    kernel, arguments = UNDECLARED_WRITERS[name]
    operator = getattr(torch, name)

    def step(x, mean, variance):
        before = mean + variance
        operator(*arguments(x, mean, variance))
        return before, mean + variance

    compiled = rushlight.compile(step, fullgraph=True)
    ours, eagers = ([torch.zeros(3).cuda(), torch.ones(3).cuda()] for _ in range(2))
    library = torch.library.Library("aten", "IMPL")  # its kernels go when it does
    if kernel:
        library.impl(name, kernel, "CUDA")
    for call in range(3):
        x = (ramp(4, 3) + call).cuda()
        found, expected = [*compiled(x, *ours), *ours], [*step(x, *eagers), *eagers]
        assert [t.tolist() for t in found] == [t.tolist() for t in expected]
