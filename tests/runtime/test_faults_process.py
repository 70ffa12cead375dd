"""Threads, forks, signals, hooks and failed allocations: the right result or a clear error."""

import ctypes
import functools
import gc
import os
import random
import resource
import signal
import stat
import struct
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch.utils.data import DataLoader, Dataset

import rushlight
from helpers import fallbacks, run_python

HANGS_AFTER_SECONDS = 120


def in_child(work):
    """Runs `work` in a forked process, so that a crash or a hang fails one test alone."""
    child = os.fork()
    if not child:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(HANGS_AFTER_SECONDS)
            torch.set_num_threads(1)  # PyTorch's own pool does not survive a fork
            work()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0


def branching(x):
    y = x * 2 + x.sum(-1, keepdim=True)
    if y.sum() % 3 == 0:
        return y - 1
    return y.t() + 1 if y.sum() % 3 == 1 else y[1:].abs()


def integers(seed, *sizes):
    return torch.randint(-3, 4, sizes, generator=torch.Generator().manual_seed(seed)).float()


def test_threads_record_and_run_one_function():
    compiled = rushlight.compile(branching, fullgraph=True)
    together = threading.Barrier(4)

    def work(thread):
        together.wait()
        for call in range(60):
            x = integers(100 * thread + call, 300 if call % 2 else 3 + call % 5, 200)
            assert torch.equal(compiled(x), branching(x))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert rushlight.stats(compiled).eager_calls == 0


def test_threads_keep_their_own_state():
    def step(state, x):
        state.total += x
        state.calls += 1
        if state.total.sum() % 2 == 0:
            state.total[:1] += torch.randint(5, (1,), generator=state.generator)

    def work(function, thread):
        generator = torch.Generator().manual_seed(thread)
        state = SimpleNamespace(total=torch.zeros(50_000), calls=0, generator=generator)
        for call in range(50):
            function(state, integers(call, 50_000))
        return state.total.tolist(), state.calls

    compiled = rushlight.compile(step, fullgraph=True)
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(work, [compiled] * 3, range(3)))
    assert all(results[thread] == work(step, thread) for thread in range(3))


def test_threads_share_a_generator_without_repeating_a_draw():
    def draw(x):
        return torch.randint(2**60, (1,)) + (x * x).sum().long()

    compiled = rushlight.compile(draw, fullgraph=True)
    x = torch.zeros(300_000)
    compiled(x)
    torch.manual_seed(0)
    with ThreadPoolExecutor(3) as pool:
        drawn = list(pool.map(lambda _: compiled(x).item(), range(300)))
    torch.manual_seed(0)
    assert sorted(drawn) == sorted(draw(x).item() for _ in range(300))


def test_reset_while_other_threads_run():
    compiled = rushlight.compile(branching, fullgraph=True)

    def work(seed):
        x = integers(seed, 300, 200)
        assert torch.equal(compiled(x), branching(x))
        if seed % 10 == 0:
            rushlight.reset()

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(120)))


def test_re_entry_through_a_wrapped_function():
    def descend(x, depth):
        y = x * 2
        return y + deeper(y[1:], depth).sum() if depth else y

    @rushlight.wrap
    def deeper(x, depth):
        return current(x, depth - 1)

    x = integers(0, 9)
    current = descend
    expected = descend(x, 4)
    current = rushlight.compile(descend, fullgraph=True)
    for _ in range(3):
        assert torch.equal(current(x, 4), expected)


def test_a_forked_child_runs_and_compiles():
    compiled = rushlight.compile(branching, fullgraph=True)
    x = integers(0, 600, 600)  # starts the parent's threads
    compiled(x)

    def work():
        assert torch.equal(compiled(x), branching(x))
        assert torch.equal(rushlight.compile(lambda x: x * x - x // 7)(x), x * x - x // 7)

    in_child(work)


def test_a_fork_while_another_thread_records():
    recording, forked = threading.Event(), threading.Event()

    @rushlight.wrap
    def pause():
        recording.set()
        forked.wait(HANGS_AFTER_SECONDS)

    def pausing(x):
        pause()
        return x + 1

    x = integers(0, 4, 4)

    def work():
        compiled = rushlight.compile(branching, fullgraph=True)
        assert torch.equal(compiled(x), branching(x))

    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(rushlight.compile(pausing), x)
        recording.wait(HANGS_AFTER_SECONDS)
        try:
            in_child(work)
        finally:
            forked.set()
        assert torch.equal(result.result(), x + 1)


class Augmented(Dataset):
    def __init__(self, augment):
        self.augment = augment

    def __len__(self):
        return 12

    def __getitem__(self, index):
        return self.augment(integers(index, 300, 300))


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_data_loader_workers():
    def augment(image):
        flipped = image.flip(1) if random.random() < 0.5 else image
        return flipped + torch.randint(4, ())

    def batches(function):
        torch.manual_seed(0)
        options = {"timeout": HANGS_AFTER_SECONDS, "multiprocessing_context": "fork"}
        loader = DataLoader(Augmented(function), 3, num_workers=2, **options)
        return torch.cat(list(loader))

    compiled = rushlight.compile(augment, fullgraph=True)
    compiled(integers(0, 300, 300))  # one path; the workers record the other
    assert torch.equal(batches(compiled), batches(augment))


def counting_step(state, x):
    state.total += x
    state.calls += 1
    if torch.rand(()) < 0.5:
        state.total[0] += 1
    return state.total * 2


def new_counter():
    return SimpleNamespace(total=torch.zeros(4), calls=0)


def assert_goes_on_like_eager(compiled, state):
    twin = SimpleNamespace(total=state.total.clone(), calls=state.calls)
    for seed in range(4):
        torch.manual_seed(seed)
        actual = compiled(state, torch.ones(4))
        torch.manual_seed(seed)
        assert torch.equal(actual, counting_step(twin, torch.ones(4)))
        assert state.calls == twin.calls


def test_ctrl_c_in_the_recorded_function():
    @rushlight.wrap
    def maybe_interrupt():
        if interrupts:
            signal.raise_signal(interrupts.pop())
            os._exit(2)  # the interrupt must take effect at once

    def step(state, x):
        result = counting_step(state, x)
        maybe_interrupt()
        return result

    def work():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        compiled, state = rushlight.compile(step, fullgraph=True), new_counter()
        for _ in range(2):  # while it records, and then while it runs
            interrupts.append(signal.SIGINT)
            with pytest.raises(KeyboardInterrupt):
                compiled(state, torch.ones(4))
            assert state.total[1] == state.calls
            assert_goes_on_like_eager(compiled, state)

    interrupts = []
    in_child(work)


def interrupt_after(seconds):
    """By a timer of the kernel, since a thread would have to wait for the GIL."""
    libc, timer = ctypes.CDLL(None), ctypes.c_void_p()
    event = struct.pack("Pii48x", 0, signal.SIGINT, 0)  # a sigevent with SIGEV_SIGNAL
    assert libc.timer_create(time.CLOCK_MONOTONIC, event, ctypes.byref(timer)) == 0
    once = struct.pack("4l", 0, 0, *divmod(int(seconds * 1e9) + 1, 10**9))
    libc.timer_settime(timer, 0, once, None)


def ignore_what_other_tests_left():
    """Python swallows a Ctrl-C in anybody's finalizer or collector callback."""
    sys.unraisablehook = sys.__unraisablehook__  # which names one that does
    gc.callbacks.clear()
    gc.freeze()


def test_freeing_a_function_runs_no_python_that_could_swallow_ctrl_c():
    def work():
        ignore_what_other_tests_left()
        compiled, entered = rushlight.compile(counting_step), []
        compiled(new_counter(), torch.ones(4))
        sys.setprofile(lambda frame, event, _: event == "call" and entered.append(frame.f_code))
        del compiled
        gc.collect()
        sys.setprofile(None)
        assert not entered

    in_child(work)


def test_ctrl_c_in_python_code_that_a_guard_runs():
    def work():
        def interrupt(frame, event, _):
            if event == "call" and frame.f_back is here:  # and so not from the driver
                raise KeyboardInterrupt

        class Settings:
            pass

        here = sys._getframe()
        compiled = rushlight.compile(lambda x: x + len(dir(Settings)), fullgraph=True)
        compiled(x := torch.ones(2))
        with pytest.raises(KeyboardInterrupt) as caught:
            sys.setprofile(interrupt)
            compiled(x)
        assert "_names_in" in [entry.name for entry in caught.traceback]

    in_child(work)


def test_ctrl_c_at_any_moment_of_a_first_call():
    def work():
        ignore_what_other_tests_left()
        sys.addaudithook(lambda event, args: None)  # as filelock does
        assert_goes_on_like_eager(rushlight.compile(counting_step), new_counter())
        began = time.perf_counter()
        rushlight.compile(counting_step)(new_counter(), torch.ones(4))
        duration = time.perf_counter() - began
        signal.signal(signal.SIGINT, signal.default_int_handler)
        for moment in range(1, 300):
            compiled, state = rushlight.compile(counting_step, fullgraph=True), new_counter()
            with pytest.raises(KeyboardInterrupt):
                interrupt_after(duration * moment / 300)
                compiled(state, torch.ones(4))
                for _ in range(10_000):
                    time.sleep(0.001)
            assert state.total[1] == state.calls
            assert torch._C._len_torch_dispatch_stack() == torch._C._len_torch_function_stack() == 0
            assert sys.gettrace() is None
            assert_goes_on_like_eager(compiled, state)
            assert rushlight.stats(compiled).eager_calls == 0

    in_child(work)


def test_ctrl_c_during_a_compile(tmp_path, monkeypatch):
    """A terminal sends the signal to the compiler as well."""
    script, armed = tmp_path / "cc", tmp_path / "armed"
    script.write_text(f'#!/bin/sh\nrm "{armed}" 2>/dev/null && kill -INT $PPID $$\nexec cc "$@"\n')
    script.chmod(stat.S_IRWXU)
    monkeypatch.setenv("CC", str(script))

    def work():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        compiled, state = rushlight.compile(counting_step, fullgraph=True), new_counter()
        armed.touch()
        with pytest.raises(KeyboardInterrupt):
            compiled(state, torch.ones(4))
        assert (state.calls, state.total.sum()) == (0, 0)
        assert_goes_on_like_eager(compiled, state)
        assert rushlight.stats(compiled).host_ops == []

    in_child(work)


def test_a_sigint_to_python_alone_does_not_wait_for_the_compiler(tmp_path, monkeypatch):
    script = tmp_path / "cc"
    script.write_text(f"#!/bin/sh\nkill -INT $PPID\nexec sleep {2 * HANGS_AFTER_SECONDS}\n")
    script.chmod(stat.S_IRWXU)
    monkeypatch.setenv("CC", str(script))

    def work():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with pytest.raises(KeyboardInterrupt):
            rushlight.compile(counting_step)(new_counter(), torch.ones(4))

    in_child(work)


@pytest.mark.parametrize("kind", ["trace", "profile"])
def test_an_installed_hook_is_kept(kind):
    install, installed = getattr(sys, f"set{kind}"), getattr(sys, f"get{kind}")
    seen = set()

    def hook(frame, event, argument):
        seen.add(frame.f_code)
        return hook

    def afterwards():
        pass

    compiled, before = rushlight.compile(counting_step, fullgraph=True), installed()
    install(hook)
    try:
        assert_goes_on_like_eager(compiled, new_counter())
        assert installed() is hook
        afterwards()
    finally:
        install(before)
    assert afterwards.__code__ in seen
    assert rushlight.stats(compiled).eager_calls == 0


@pytest.mark.parametrize("returned", [True, False], ids=["result", "temporary"])
def test_a_failed_allocation_raises_from_eagers_state(returned):
    def grow(counter, size):
        counter += 1
        large = torch.arange(size).cumsum(0)
        return large if returned else large[-1].clone()

    compiled, counter = rushlight.compile(grow, fullgraph=True), torch.zeros(1)
    for size in (3, 4, 5):
        compiled(counter, size)
    for size in (2**55, 2**61):  # the bytes of the second overflow 64 bits
        with pytest.raises(RuntimeError, match=r"allocate|overflow"):
            compiled(counter, size)
    assert counter == 5
    assert torch.equal(compiled(counter, 6), grow(counter, 6))


def limit_address_space(headroom):
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + headroom, resource.RLIM_INFINITY))


def long_step(state, x):
    state.total += 1
    for _ in [None] * 500:  # a loop over a range would be rolled
        x = x.softmax(0)
    return x


def call_with_little_memory(megabytes):
    compiled, state = rushlight.compile(long_step, backend="reference"), new_counter()
    x = torch.ones(4)
    limit_address_space(megabytes << 20)
    with fallbacks() as warned:
        result = compiled(state, x)
    resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)
    assert (result.tolist(), state.total.tolist()) == ([0.25] * 4, [1] * 4)
    print(*(warning.message for warning in warned), flush=True)
    assert torch.equal(compiled(state, x), result)
    assert rushlight.stats(compiled).eager_calls == len(warned)


def test_running_out_of_memory_while_compiling_is_a_fallback():
    """In a new process, whose heap has no free stretches to hide the limit."""
    causes = run_python(__file__, MALLOC_ARENA_MAX=1)
    assert "not enough memory to record it" in causes
    assert "not enough memory to compile it" in causes


if __name__ == "__main__":
    rushlight.compile(counting_step)(new_counter(), torch.ones(4))
    for headroom in range(0, 12, 2):
        in_child(functools.partial(call_with_little_memory, headroom))
