"""Other threads, other processes and signal handlers beside a recording or a long native loop."""

import collections
import contextlib
import faulthandler
import itertools
import mmap
import queue
import signal
import sys
import threading
import types

import pytest
import torch

import rushlight
from helpers import fallbacks, interrupted

X = torch.ones(3)
STEPS = list(range(500))


@pytest.fixture(autouse=True)
def watchdog():
    faulthandler.dump_traceback_later(120, exit=True, file=sys.__stderr__)
    yield
    faulthandler.cancel_dump_traceback_later()


def compile(function):
    return rushlight.compile(function, fullgraph=True)


def slow_to_record(x):
    for _ in STEPS:
        x = x * 1.0001
    return x


@contextlib.contextmanager
def in_a_thread(work):
    done = threading.Event()

    def repeat():
        while not done.wait(0.001):
            work()

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


@contextlib.contextmanager
def in_a_handler(work):
    before = signal.signal(signal.SIGALRM, lambda *_: work())
    signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


each_bystander = pytest.mark.parametrize("beside", [in_a_thread, in_a_handler])


@each_bystander
def test_nobody_loses_a_write(beside):
    items, theirs, rows = [], [], torch.zeros(2)

    def write():
        items.append("theirs"), theirs.append(1)
        rows[1] += 1

    def function(x):
        items.append("mine")
        rows[0] += 1
        return slow_to_record(x)

    compiled = compile(function)
    with beside(write):
        while not theirs or rushlight.stats(compiled).calls < 3:
            compiled(X)
    calls = rushlight.stats(compiled).calls
    assert (items.count("theirs"), items.count("mine")) == (len(theirs), calls)
    assert rows.tolist() == [calls, len(theirs)]


@each_bystander
def test_nobody_sees_a_write_that_is_taken_back(beside):
    state, total, seen = types.SimpleNamespace(calls=0), torch.zeros(()), []

    def function(x, k):
        state.calls += 1
        total.add_(1)
        x = slow_to_record(x)
        return x + 1 if total > k else x - 1

    compiled = compile(function)
    with beside(lambda: seen.append((state.calls, total.item()))):
        for k in (0, 9, 0, 9, 0):
            compiled(X, k)
    assert seen and {type(calls) for calls, _ in seen} == {int}
    for values in zip(*seen, strict=True):
        assert list(values) == sorted(values)


@pytest.mark.parametrize("ending", ["new path", "error"])
def test_no_thread_comes_between_a_write_and_its_undo_in_an_operator_of_pytorch(ending):
    counts, matrix, seen = torch.zeros(2), torch.randn(300, 300), []

    def function(limit):
        counts.add_(torch.tensor([1.0, 0.0]))
        total = torch.linalg.svdvals(matrix).sum()
        if total > limit:
            return total + 1
        return total - 1 if ending == "new path" else total.view(2)

    def look_and_write():
        seen.append(counts[0].item())
        counts.numpy()[1] += 1

    compiled = compile(function)
    compiled(torch.tensor(0.0))
    with in_a_thread(look_and_write):
        while len(seen) < 20:
            compiled(torch.tensor(0.0))
        with contextlib.suppress(RuntimeError):
            compiled(torch.tensor(1e9))
    assert seen == sorted(seen)
    assert counts.tolist() == [rushlight.stats(compiled).calls, len(seen)]


@each_bystander
def test_a_consumer_gets_each_item_once(beside):
    outbox, got = collections.deque(), []
    with beside(lambda: outbox and got.append(outbox.popleft())):
        compile(lambda x: outbox.append(x.sum().item()) or slow_to_record(x))(X)
    assert [(type(item), item) for item in (*got, *outbox)] == [(float, 3.0)]


@pytest.mark.parametrize("last", [torch.tanh, torch.special.bessel_j0], ids=["native", "host"])
def test_a_counter_counts_the_calls_of_every_thread(last):
    state, weight = types.SimpleNamespace(calls=0), torch.randn(128, 128)

    def function(x):
        state.calls += 1
        return last(x @ weight)[1:]

    compiled, x = rushlight.compile(function), torch.randn(256, 128)
    threads = [
        threading.Thread(target=lambda f=f: [f(x) for _ in range(100)])
        for f in (compiled, compiled, compiled, function)
    ]
    with fallbacks():
        [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert state.calls == 400


def test_a_wrapped_function_may_wait_for_a_thread_that_records():
    inbox, produce = queue.Queue(), compile(lambda x: x * 3)

    @rushlight.wrap
    def receive():
        threading.Thread(target=lambda: inbox.put(produce(X))).start()
        return inbox.get()

    assert torch.equal(compile(lambda x: receive() + x)(X), X * 4)


def test_a_recording_may_wait_for_a_lock_of_a_thread_that_it_has_paused(tmp_path, monkeypatch):
    (tmp_path / "slow_to_import.py").write_text("import time\ntime.sleep(0.3)\nGAIN = 2\n")
    monkeypatch.syspath_prepend(tmp_path)

    def function(x):
        import slow_to_import

        return x * slow_to_import.GAIN

    compiled = compile(function)
    compile(torch.neg)(X)
    thread = threading.Thread(target=__import__, args=["slow_to_import"])
    thread.start()
    while "slow_to_import" not in sys.modules:
        pass
    assert torch.equal(compiled(X), X * 2)
    thread.join()


def test_a_paused_thread_keeps_its_tracer():
    kept, events = [], []

    def tracer(frame, event, _):
        events.append(event)
        return tracer

    def work():
        if not kept:
            sys.settrace(tracer)
        kept.append(sys.gettrace() is tracer)

    with in_a_thread(work):
        while len(kept) < 10:
            compile(slow_to_record)(X)
    assert all(kept) and "line" in events and "opcode" not in events


@pytest.mark.parametrize("kind", ["tensor", "mapping"])
def test_shared_memory_is_written_once(kind):
    shared = torch.zeros(4).share_memory_()
    if kind == "mapping":
        shared = torch.frombuffer(mmap.mmap(-1, 16), dtype=torch.float32)

    def function(x):
        shared[:3] += x
        return x + 1 if shared[0] > 2 else x

    compiled = compile(function)
    for _ in range(4):
        compiled(X)
    assert shared.tolist() == [4, 4, 4, 0]
    variants = [v for each in compiled._capture.every_segment() for v in each.variants]
    assert not any("store" in variant.text() for variant in variants)


def counted(x, stop):
    for _ in range(10**12):
        x = x * 0.5 + 1
        if stop.is_set():
            break
    return x


def unbounded(x, stop):
    while not stop.is_set():
        x = x * 0.5 + 1
    return x


def spinning(x, stop):
    while not stop.is_set():
        pass
    return x * 2


def collecting(x, stop):
    rows = []
    while not stop.is_set():
        x = x * 0.5 + 1
        rows.append(x.sum())
    return torch.stack([*rows, X[0] * 6])[-1:].expand(3) / 3


def never_rolled(x, stop):
    for _ in iter(stop.is_set, True):
        x = x * 0.5 + 1
    return x


@each_bystander
@pytest.mark.parametrize("loop", [counted, unbounded, spinning, collecting, never_rolled])
def test_a_flag_ends_a_loop(beside, loop):
    stop, compiled = threading.Event(), rushlight.compile(loop, backend="reference")
    turns = itertools.count()
    with fallbacks(), beside(lambda: next(turns) == 10 and stop.set()):
        result = compiled(X, stop)
    assert stop.is_set() and result.tolist() in ([1] * 3, [1.5] * 3, [2] * 3)


@each_bystander
def test_a_checkpoint_is_consistent_and_shows_progress(beside):
    state, weight, saved = (
        types.SimpleNamespace(step=0, done=False),
        torch.zeros((), dtype=torch.int64),
        [],
    )

    def train():
        for _ in range(10**12):
            weight.add_(1)
            state.step += 1
            if state.done:
                return

    def save():
        if len(saved) < 30 and state.step:
            saved.append(weight.tolist() - state.step if beside is in_a_handler else 0)
        state.done = len(saved) == 30

    compiled = compile(train)
    with beside(save):
        compiled()
    assert saved == [0] * 30 and weight == state.step > 0
    assert rushlight.stats(compiled).eager_calls == 0


def test_ctrl_c_keeps_progress_and_reaches_the_handler():
    weight = torch.zeros((), dtype=torch.int64)

    def train(steps):
        done, x = 0, X
        try:
            with torch.no_grad():
                for _ in range(steps):
                    weight.add_(1)
                    done, x = done + 1, -x
        except KeyboardInterrupt:
            return done, x, torch.is_grad_enabled()

    compiled = compile(train)
    compiled(100), compiled(101), weight.zero_()
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.3)
    try:
        done, x, has_gradients = compiled(10**12)
    finally:
        signal.signal(signal.SIGALRM, before)
    assert weight == done > 0 and has_gradients and torch.equal(x, X * (-1) ** done)


def test_a_loop_gives_the_same_bits_however_often_it_commits():
    torch.manual_seed(0)
    net, start = torch.nn.Linear(40, 40).requires_grad_(False), torch.randn(33, 40)
    total = torch.zeros(40)

    def wander(x):
        rows = []
        for turn in range(300):
            x = torch.layer_norm(net(x) + torch.randn_like(x), (40,)).softmax(0) * 40
            kept = x[x[:, 0] > 1]
            total.add_(kept.sum(0) / (turn + 1) + (kept @ kept.T).mean())
            rows.append(x.T.pow(2).sum())
        return x, torch.stack(rows), total.clone()

    def run():
        total.zero_(), torch.manual_seed(1)
        return compiled(start)

    compiled = compile(wander)
    calm = run()
    with interrupted():
        disturbed = [run() for _ in range(3)]
    assert rushlight.stats(compiled).recordings > compiled._capture.recordings
    torch.testing.assert_close(disturbed, [calm] * 3, rtol=0, atol=0)
