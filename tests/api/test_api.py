"""The public surface: compile and its options, stats, reset, limits and what users are told."""

import copy
import ctypes
import gc
import inspect
import pickle
import sys
import threading
import weakref

import pytest
import torch

import rushlight
from helpers import fallbacks, ramp, same_as_eager


def affine(x):
    """Doubles and adds one."""
    return x * 2 + 1


def evaluates_text(x):
    y = x + 1
    eval("y")
    return y


EVAL_LINE = inspect.getsourcelines(evaluates_text)[1] + 2


@rushlight.compile
def decorated(x):
    return x * 2 + 1


@pytest.mark.parametrize("decorator", [rushlight.compile, rushlight.compile(fullgraph=True)])
def test_decorator_keeps_name_and_signature(decorator):
    compiled = decorator(affine)
    assert torch.equal(compiled(ramp(8)), affine(ramp(8)))
    assert (compiled.__name__, compiled.__doc__) == ("affine", affine.__doc__)
    assert inspect.signature(compiled) == inspect.signature(affine)


@same_as_eager
def test_decorated_methods_bind(compile):
    class Scaler:
        base = 5.0

        def __init__(self, factor):
            self.factor = factor

        @compile
        def scale(self, x):
            return x * self.factor

        @classmethod
        @compile
        def by_base(cls, x):
            return x * cls.base

        @staticmethod
        @compile
        def negate(x):
            return -x

    for scaler in Scaler(2.0), Scaler(3.0), Scaler(2.0):
        yield scaler.scale(ramp(8)), Scaler.scale(scaler, ramp(8))
        yield scaler.by_base(ramp(8)), scaler.negate(ramp(8))


@same_as_eager
def test_arguments_by_position_and_keyword(compile):
    @compile
    def mix(x, /, scale=2.0, *rest, shift=1.0, **extra):
        return x * scale + shift, len(rest), list(extra)

    x = ramp(8)
    yield mix(x)
    yield mix(x, 3.0)
    yield mix(x, shift=3.0)
    yield mix(x, scale=3.0, shift=4.0)
    yield mix(x, shift=3.0, scale=4.0)
    yield mix(x, 1.0, *range(20), b=1, a=2)


@same_as_eager
def test_torch_functions_compile_directly(compile):
    yield compile(torch.relu)(ramp(8))
    yield compile(torch.Tensor.neg)(ramp(8))


@same_as_eager
def test_compiled_functions_call_each_other(compile):
    inner = compile(affine)
    outer = compile(lambda x: inner(inner(x)) - 1)
    yield outer(ramp(8)), inner(ramp(8)), outer(ramp(8) + 1)


@pytest.mark.parametrize("backend", ["native", "inductor", "eager", "reference"])
@same_as_eager
def test_back_ends_agree(compile, backend):
    total = torch.zeros(8)

    def step(x):
        total.add_(x * torch.rand(8))
        return total[:4] * 2 if torch.rand(()) < 0.5 else total.max()

    step = compile(step, backend=backend)
    for _ in range(8):
        yield step(ramp(8)), total


@pytest.mark.parametrize(
    ("backend", "kernels", "host_operators"),
    [("native", 1, 0), ("reference", 0, 0), ("eager", 0, 2)],
)
def test_back_ends_differ_in_who_computes(backend, kernels, host_operators):
    compiled = rushlight.compile(affine, backend=backend)
    compiled(ramp(8))
    counts = rushlight.stats(compiled)
    assert (counts.kernels, len(counts.host_ops)) == (kernels, host_operators)


@pytest.mark.parametrize(
    "options",
    [
        {"mode": "reduce-overhead"},
        {"mode": "max-autotune"},
        {"mode": "max-autotune-no-cudagraphs"},
        {"options": {"epilogue_fusion": True}},
        {"freeze": True},
    ],
)
@same_as_eager
def test_options_of_torch_compile_are_accepted(compile, options):
    yield compile(affine, **options)(ramp(8))


@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({"backend": "turbo"}, ValueError, "unknown backend 'turbo'"),
        ({"mode": "fastest"}, ValueError, "unknown mode 'fastest'"),
        ({"fulgraph": True}, TypeError, "fulgraph"),
        ({"fn": 3}, TypeError, "not int"),
    ],
)
def test_bad_options_are_named(options, error, text):
    with pytest.raises(error, match=text):
        rushlight.compile(**{"fn": affine} | options)


def test_stats_count_calls_and_name_host_operators():
    compiled = rushlight.compile(lambda x: torch.fft.rfft(x * 2).real, fullgraph=True)
    for _ in range(3):
        torch.testing.assert_close(compiled(ramp(8)), torch.fft.rfft(ramp(8) * 2).real)
    counts = rushlight.stats(compiled)
    assert (counts.calls, counts.recordings, counts.eager_calls, counts.regions) == (3, 1, 0, 0)
    assert any("fft" in name for name in counts.host_ops)
    assert counts.host_ops == sorted(counts.host_ops)


def test_stats_rejects_a_plain_function():
    with pytest.raises(TypeError, match="not function"):
        rushlight.stats(affine)


def test_reset_forgets_recordings_but_not_kernels():
    compiled = rushlight.compile(affine)
    compiled(ramp(8))
    before = rushlight.stats(compiled)
    rushlight.reset()
    assert rushlight.stats(compiled).kernels == 0
    assert torch.equal(compiled(ramp(8)), affine(ramp(8)))
    after = rushlight.stats(compiled)
    assert (after.recordings, after.compiler_runs) == (2, before.compiler_runs)


@pytest.mark.parametrize("by_environment", [False, True])
def test_disabled_functions_run_as_python_in_silence(by_environment, monkeypatch):
    monkeypatch.setenv("RUSHLIGHT_DISABLE", str(int(by_environment)))
    compiled = rushlight.compile(evaluates_text, fullgraph=True, disable=not by_environment)
    assert torch.equal(compiled(ramp(8)), ramp(8) + 1)
    counts = rushlight.stats(compiled)
    assert (counts.recordings, counts.eager_calls) == (0, 1)


@pytest.mark.parametrize(("dynamic", "recordings"), [(True, 1), (None, 2), (False, 4)])
def test_dynamic_decides_when_sizes_become_symbolic(dynamic, recordings):
    compiled = rushlight.compile(affine, dynamic=dynamic)
    for size in 5, 6, 7, 8, 5:
        assert torch.equal(compiled(ramp(size)), affine(ramp(size)))
    assert rushlight.stats(compiled).recordings == recordings


@same_as_eager(recordings=1)
def test_mark_dynamic_saves_the_second_recording(compile):
    compiled = compile(affine)
    first = ramp(5, 3)
    torch._dynamo.mark_dynamic(first, 0)
    for x in first, ramp(6, 3), ramp(9, 3):
        yield compiled(x)


def repeat(x, count):
    return [x + 1 for _ in "x" * count]


def test_past_the_path_limit_known_paths_stay_native(monkeypatch):
    monkeypatch.setattr(rushlight.limits, "paths", 3)
    compiled = rushlight.compile(lambda x, name: (x + 1, name.upper()))
    with fallbacks() as warned:
        for name in "abcdefgh":
            assert compiled(ramp(8), name)[1] == name.upper()
    assert len(warned) == 1
    assert "rushlight.limits.paths" in str(warned[0].message)
    for name in "abc":
        compiled(ramp(8), name)
    counts = rushlight.stats(compiled)
    assert (counts.recordings, counts.eager_calls) == (3, 5)


def test_past_the_node_limit_capture_fails(monkeypatch):
    monkeypatch.setattr(rushlight.limits, "nodes", 50)
    compiled = rushlight.compile(repeat, fullgraph=True)
    assert len(compiled(ramp(8), 1)) == 1
    with pytest.raises(rushlight.CaptureError, match=r"limits\.nodes"):
        compiled(ramp(8), 100)


def test_a_site_is_pinned_to_sixteen_values_at_most():
    compiled = rushlight.compile(lambda x, n: (x + 1, [0] * n), fullgraph=True, backend="reference")
    for n in range(60):
        assert compiled(ramp(8), n)[1] == [0] * n
    assert rushlight.stats(compiled).recordings <= 20
    assert rushlight.stats(compiled).host_ops == ["*"]


def bytes_in_use():
    class HeapInfo(ctypes.Structure):
        _fields_ = [("counts", ctypes.c_size_t * 10)]

    try:
        heap_info = ctypes.CDLL(None).mallinfo2
    except AttributeError:
        pytest.skip("needs glibc's mallinfo2")
    heap_info.restype = HeapInfo
    gc.collect()
    counts = heap_info().counts
    mapped, allocated = counts[4], counts[7]
    return mapped + allocated + 16 * sys.getallocatedblocks()


def growth_over(calls, call):
    for number in range(200):
        call(number)
    before = bytes_in_use()
    for number in range(200, 200 + calls):
        call(number)
    return bytes_in_use() - before


def test_memory_stops_growing_past_the_limit(monkeypatch):
    monkeypatch.setattr(rushlight.limits, "paths", 4)
    compiled = rushlight.compile(lambda x, name: (x + 1, name.upper()))
    with fallbacks():
        assert growth_over(5000, lambda number: compiled(ramp(8), str(number))) < 5000 * 8


def test_steady_calls_leak_nothing():
    state = {"count": 0, "last": None}

    @rushlight.compile(fullgraph=True)
    def step(x):
        state["count"] += 1
        state["last"] = x * torch.rand(8)
        return {"parts": [state["last"][:4], x.sum().item()]}

    assert growth_over(5000, lambda _: step(ramp(8))) < 5000 * 8


def test_arguments_and_results_are_not_kept_alive():
    compiled = rushlight.compile(affine)
    x = ramp(8)
    references = [weakref.ref(x), weakref.ref(compiled(x))]
    del x
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_a_dropped_function_frees_what_it_closed_over():
    def make():
        weights = ramp(8)
        compiled = rushlight.compile(lambda x: x * weights)
        compiled(ramp(8))
        return weakref.ref(weights)

    reference = make()
    gc.collect()
    assert reference() is None


def test_capture_error_names_the_line_and_the_cause():
    with pytest.raises(rushlight.CaptureError) as raised:
        rushlight.compile(evaluates_text, fullgraph=True)(ramp(8))
    for part in f"{__file__}:{EVAL_LINE}", "eval", "its frames":
        assert part in str(raised.value)


def test_falling_back_warns_once_at_the_users_line():
    compiled = rushlight.compile(evaluates_text)
    with fallbacks() as warned:
        for size in range(1, 20):
            assert torch.equal(compiled(ramp(size)), ramp(size) + 1)
    assert [(warning.filename, warning.lineno) for warning in warned] == [(__file__, EVAL_LINE)]
    for part in f"{__file__}:{EVAL_LINE}", "eval", "its frames":
        assert part in str(warned[0].message)
    assert rushlight.stats(compiled).eager_calls == 19


def python_frames_in(function, *args):
    entered = []
    sys.setprofile(lambda frame, event, _: event == "call" and entered.append(frame.f_code))
    try:
        function(*args)
    finally:
        sys.setprofile(None)
    return [code.co_qualname for code in entered]


def test_a_steady_call_enters_no_python_frame():
    class Walker:
        def __init__(self):
            self.rng, self.position, self.steps = torch.Generator(), torch.zeros(8), 0

        def step(self, x):
            self.position = self.position + x * torch.rand(8, generator=self.rng)
            self.steps += 1
            return {"position": self.position, "steps": self.steps}

    compiled = rushlight.compile(Walker().step, fullgraph=True)
    for _ in range(3):
        compiled(ramp(8))
    assert python_frames_in(Walker().step, ramp(8))
    assert python_frames_in(compiled, ramp(8)) == []


def test_a_steady_call_of_a_module_enters_no_python_frame():
    compiled = rushlight.compile(torch.nn.Linear(8, 2), fullgraph=True)
    with torch.no_grad():
        compiled(ramp(8))
        assert python_frames_in(compiled, ramp(8)) == []


def test_compiled_functions_can_be_pickled_and_copied():
    assert pickle.loads(pickle.dumps(decorated)) is decorated
    for duplicate in copy.deepcopy, lambda function: pickle.loads(pickle.dumps(function)):
        assert torch.equal(duplicate(rushlight.compile(affine))(ramp(8)), affine(ramp(8)))


def test_threads_share_one_compiled_function():
    def fold(x):
        return x * 2 if x.sum() > 0 else x - 1

    compiled = rushlight.compile(fold, fullgraph=True)
    inputs = [[ramp(50 + k) * (n % 3 - 1) for n in range(40)] for k in range(4)]
    results = [[] for _ in inputs]
    threads = [
        threading.Thread(target=found.extend, args=(map(compiled, given),))
        for found, given in zip(results, inputs, strict=True)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    expected = [[fold(x) for x in given] for given in inputs]
    torch.testing.assert_close(results, expected, rtol=0, atol=0)


def test_bits_do_not_depend_on_the_call_or_the_thread_count():
    compiled = rushlight.compile(lambda x: (x.exp().sum(), x.softmax(1).sum(0), x @ x.T))
    x, threads = torch.randn(300, 1001), torch.get_num_threads()
    first = compiled(x)
    try:
        for count in 1, 2, 3:
            torch.set_num_threads(count)
            torch.testing.assert_close(compiled(x), first, rtol=0, atol=0)
    finally:
        torch.set_num_threads(threads)
