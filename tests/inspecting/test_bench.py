"""`rushlight bench` and the experiments behind it. Few tests pay for a process of their own."""

from __future__ import annotations

import collections
import csv
import random
from pathlib import Path
from typing import Any, NamedTuple

import pytest
import torch
from torch import Tensor, nn

import rushlight
from rushlight._cli import main
from rushlight.bench import (
    _command,
    _memory,
    _timing,
    _workloads,
    latency_experiment,
    randomize_input,
    speedup_experiment,
)
from rushlight.bench._engines import build
from rushlight.bench._files import read_speedups
from rushlight.bench._settings import Settings
from rushlight.bench._worker import run_here

Output = pytest.CaptureFixture[str]


WORKLOADS = """
import os, signal, time
import torch

def bench_plain():
    return lambda x: x.sin() * 2, [(torch.randn(8),), (torch.randn(8),)]

def bench_sized(device, dtype=torch.float32, batch_size=4):
    model = torch.nn.Linear(8, 8, device=device, dtype=dtype)
    return model, [(torch.randn(batch_size, 8, dtype=dtype),)]

def cancelling(x):
    return (x + 30000) - 30000

def bench_cancelling(dtype=torch.float32):
    return cancelling, [(torch.randn(64, dtype=dtype),)]

def bench_cancelling_in_one_dtype():
    return bench_cancelling()

def bench_cancelling_and_drawing(dtype=torch.float32):
    own = torch.Generator()
    return lambda x: cancelling(x) + 0 * torch.rand(1, generator=own), bench_cancelling(dtype)[1]

def bench_unrepeatable():
    return lambda: torch.tensor(time.perf_counter_ns()), [()]

def bench_malformed():
    return torch.sin, [torch.ones(3)]

def bench_crash():
    os.kill(os.getpid(), signal.SIGKILL)

def bench_hang():
    time.sleep(600)

def slightly_wrong(fn):
    return lambda *args: fn(*args) + 0.01

def without_rounding(fn):
    return lambda x: x.clone()

def broken(fn):
    raise OSError("no licence")
"""


@pytest.fixture
def file(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(WORKLOADS)
    return Path("mine.py")


@pytest.fixture
def in_process(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(_command, "run_apart", lambda job, settings, *_: run_here(job, settings))
    monkeypatch.setattr(_memory, "keep_freed_memory", lambda: None)


def run(flags: str, status: int = 0) -> list[dict[str, str]]:
    assert main(["bench", *flags.split(), "--output", "out.csv"]) == status
    with Path("out.csv").open() as file:
        return list(csv.DictReader(file))


class Pair(NamedTuple):
    values: Tensor
    indices: Tensor


def test_randomize_input_keeps_structure_and_sharing() -> None:
    shared, indices, mask = torch.zeros(50), torch.arange(3), torch.ones(2, dtype=torch.bool)
    table = collections.OrderedDict(again=shared, rest=(mask, 1, 2.5, "text", None))
    pair, fresh_table, tail = randomize_input([Pair(shared, indices), table, shared[10:]])
    assert type(pair) is Pair
    assert type(fresh_table) is collections.OrderedDict
    assert pair.values is fresh_table["again"]
    assert pair.values.count_nonzero() == 50
    assert tail.data_ptr() == pair.values[10:].data_ptr()
    assert pair.indices is indices
    assert fresh_table["rest"][0] is mask
    assert fresh_table["rest"][1:] == (1, 2.5, "text", None)
    assert table["again"] is shared
    assert not shared.any()


@pytest.mark.parametrize(
    "dtype", [torch.float64, torch.float16, torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2]
)
def test_randomize_input_draws_normal_values_in_each_dtype(dtype: torch.dtype) -> None:
    fresh = randomize_input(torch.zeros(10000, dtype=dtype), torch.Generator().manual_seed(0))
    assert fresh.dtype is dtype
    assert (fresh.float().mean(), fresh.float().std()) == pytest.approx((0, 1), abs=0.05)


@pytest.mark.parametrize(
    "tensor",
    [
        torch.ones(2, 3, 4, 5).contiguous(memory_format=torch.channels_last),
        torch.ones(6, 6)[1:, ::2].t(),
        torch.ones(3).expand(4, 3),
        torch.ones(3, requires_grad=True) * 2,
        nn.Parameter(torch.ones(3)),
        torch.ones(3, dtype=torch.complex64).conj(),
        torch.eye(3).to_sparse(),
    ],
)
def test_randomize_input_keeps_a_tensor_s_form(tensor: Tensor) -> None:
    def form(x: Tensor) -> Any:
        return type(x), x.layout, x.shape, x.stride(), x.requires_grad, x.is_conj()

    fresh = randomize_input(tensor)
    assert form(fresh) == form(tensor)
    assert not fresh.to_dense().equal(tensor.to_dense())


def test_randomize_input_names_what_it_cannot_rebuild() -> None:
    with pytest.raises(RuntimeError, match=r"the set at inputs\[1\]\['seen'\]\.indices"):
        randomize_input([1, {"seen": Pair(torch.ones(1), {3})}])  # type: ignore[arg-type]


class Clock:
    """Time that passes only when a pretended engine says so."""

    def __init__(self, monkeypatch: pytest.MonkeyPatch) -> None:
        self.now = 0.0
        self.seen: list[tuple[str, Any]] = []
        monkeypatch.setattr(_timing, "_clock", lambda: self.now)

    def engine(self, name: str, cost: Any) -> Any:
        def call(x: Any) -> None:
            self.now += cost(x)
            self.seen.append((name, x))

        return call


def test_speedup_is_the_ratio_of_medians_within_its_interval(
    monkeypatch: pytest.MonkeyPatch,
) -> None:
    clock, noise = Clock(monkeypatch), random.Random(0)
    slow = clock.engine("slow", lambda _: noise.uniform(2.7, 3.3))
    fast = clock.engine("fast", lambda _: 100 if noise.random() < 0.1 else 1)
    found = speedup_experiment(slow, fast, [(0,)])
    low, high = found.interval
    assert 2.7 < low < found.speedup < high < 3.3
    assert len(found.subject.samples) == 30


def test_engines_take_turns_on_equal_fresh_values(monkeypatch: pytest.MonkeyPatch) -> None:
    clock, stream = Clock(monkeypatch), torch.get_rng_state()
    engines = clock.engine("a", lambda _: 1), clock.engine("b", lambda _: 1)
    found = speedup_experiment(
        *engines, [(torch.zeros(4),)], repeat=3, iterations_per_run=2, randomize_input=True
    )
    names, values = zip(*clock.seen[2:], strict=True)
    assert "".join(names) == "aabbbbaaaabb"
    for first, second in zip(values[::4], values[2::4], strict=True):
        assert first.equal(second)
        assert first is not second
    assert not values[0].equal(values[4])
    assert found.subject.replaced == 1
    assert torch.get_rng_state().equal(stream)


def test_latency_gives_percentiles_of_single_calls(monkeypatch: pytest.MonkeyPatch) -> None:
    engine = Clock(monkeypatch).engine("only", lambda cost: cost)
    found = latency_experiment(engine, [(cost,) for cost in range(101)], repeat=1)
    assert (found.p50, found.p90, found.p99) == (50, 90, 99)


def test_a_crash_costs_one_row(file: Path, capsys: Output) -> None:
    flags = "-k plain -k crash -n 3 -t 1 --randomize-input --cold-start-latency --plot out.png"
    plain, crash = run(f"{file} --performance {flags}", status=1)
    assert ",".join(plain).startswith(
        "dev,name,batch_size,speedup,abs_latency,compilation_latency,compression_ratio,"
        "eager_peak_mem,dynamo_peak_mem"
    )
    assert (plain["name"], plain["randomized_tensors"]) == ("mine.plain", "2")
    ratio = float(plain["baseline_latency"]) / float(plain["abs_latency"])
    assert float(plain["speedup"]) == pytest.approx(ratio, rel=1e-4)
    assert crash["speedup"] == "0"
    report = capsys.readouterr().out
    assert all(text in report for text in ("crashed", "geometric mean", "2 tensors", "1 failed"))
    assert Path("out.png").read_bytes().startswith(b"\x89PNG")


def test_a_hang_costs_one_row(file: Path, capsys: Output) -> None:
    (row,) = run(f"{file} --accuracy --only hang --timeout 1", status=1)
    assert row == {"dev": "cpu", "name": "mine.hang", "batch_size": "0", "accuracy": "fail_to_run"}
    assert "timed out after 1 s" in capsys.readouterr().out


@pytest.mark.usefixtures("in_process")
@pytest.mark.parametrize(
    ("flags", "verdict"),
    [
        ("--only plain --randomize-input", "pass"),
        ("--only sized --inference --amp --dynamic-shapes --freezing", "pass"),
        ("--only sized --training --bfloat16", "pass"),
        ("--only plain --backend mine.py:slightly_wrong", "fail_accuracy"),
        ("--only sized --backend mine.py:slightly_wrong", "fail_accuracy"),
        ("--only cancelling --backend mine.py:slightly_wrong", "fail_accuracy"),
        ("--only cancelling --backend mine.py:without_rounding", "pass"),
        ("--only cancelling --backend mine.py:without_rounding --randomize-input", "pass"),
        ("--only cancelling_in_one_dtype --backend mine.py:without_rounding", "fail_accuracy"),
        ("--only cancelling_and_drawing --backend mine.py:without_rounding", "fail_accuracy"),
        ("--only plain --backend mine.py:broken", "fail_to_run"),
        ("--only malformed", "fail_to_run"),
        ("--only unrepeatable", "eager_two_runs_differ"),
    ],
)
def test_accuracy(file: Path, flags: str, verdict: str) -> None:
    (row,) = run(f"{file} --accuracy {flags}", status=int(verdict != "pass"))
    assert row["accuracy"] == verdict


def test_flags_reach_the_workload(file: Path) -> None:
    (sized,) = (w for w in _workloads.workloads_in(file) if w.name == "mine.sized")
    model, calls = build(sized, Settings(dtype="bfloat16", batch_size=7))
    assert (model(*calls[0]).dtype, calls[0][0].shape) == (torch.bfloat16, (7, 8))
    mixed, calls = build(sized, Settings(amp=True))
    assert (mixed(*calls[0]).dtype, calls[0][0].dtype) == (torch.bfloat16, torch.float32)
    step, calls = build(sized, Settings(training=True))
    assert step(*calls[0])[0] > step(*calls[0])[0]


@pytest.mark.usefixtures("in_process")
def test_an_earlier_output_is_a_baseline_and_names_stay_text(file: Path, capsys: Output) -> None:
    odd = file.rename('=[red]$a,"b$.py')
    Path("earlier.csv").write_text('name,speedup\n"\'=[red]$a,""b$.plain",4\n')
    (row,) = run(f"{odd} -k plain|hang -x hang -n 2 --baseline earlier.csv --plot out.svg")
    assert row["name"] == f"'{odd.stem}.plain"
    assert float(row["speedup_vs_baseline"]) == pytest.approx(float(row["speedup"]) / 4, rel=1e-4)
    assert f"{odd.stem}.plain" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("absent.py", "cannot read absent.py"),
        ("empty.py", "no function named bench_*"),
        ("faulty.py", "faulty.py:2: ZeroDivisionError"),
        ("mine.py --batch-size 2", "mine.plain cannot take --batch-size"),
        ("mine.py --bfloat16", "mine.plain cannot take --bfloat16"),
        ("mine.py --only plane", "there are mine.plain, mine.sized"),
        ("mine.py -k (", "no regular expression"),
        ("mine.py -n 0", "at least 1"),
        ("mine.py -d tpu", "'tpu'"),
        ("mine.py --fast", "--fast"),
        ("mine.py --accuracy --performance", "not allowed with"),
        ("mine.py --accuracy --plot out.png", "--plot is for --performance"),
        ("mine.py --training --freezing", "--freezing is for --inference"),
        ("mine.py --backend eager --autotune", "--autotune is for"),
        ("mine.py --pretrained", "takes no file"),
        ("mine.py --backend eager --dynamic-shapes", "--dynamic-shapes"),
        ("mine.py --backend mine.py:absent", "no function 'absent'"),
        ("mine.py --backend rushlite", "did you mean rushlight"),
        ("mine.py --baseline ./mine.py", "is not the --output"),
        ("mine.py --output absent/out.csv", "no folder absent"),
        ("mine.py --plot out.doc", ".png"),
    ],
)
def test_a_bad_request_gets_one_line(file: Path, flags: str, cause: str, capsys: Output) -> None:
    Path("empty.py").write_text("")
    Path("faulty.py").write_text("\n1 / 0\n")
    assert main(["bench", *flags.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert not list(Path().glob("*out*"))


@pytest.mark.parametrize(
    "path", [p for p in _workloads.built_in(None) if p.stem != "huggingface"], ids=lambda p: p.stem
)
def test_the_suite_takes_a_dtype_and_a_batch_size(path: Path) -> None:
    for workload in _workloads.find([path]):
        fn, calls = build(workload, Settings(dtype="float64", batch_size=3))
        result = fn(*calls[0])
        first = result[0] if isinstance(result, tuple) else result
        assert first.dtype is torch.float64, workload.name
        assert first.isfinite().all(), workload.name


JOBS = """
import torch

steps = []

def job_counted(compile, batch_size=2):
    steps.append(mine := [])
    double = compile(lambda x: x * 2)
    return lambda: mine.append(double(torch.randn(batch_size)).tolist())

def job_without_a_step(compile):
    return None
"""


@pytest.mark.usefixtures("file", "in_process")
def test_whole_jobs_do_equal_work_from_the_first_step() -> None:
    Path("whole.py").write_text(JOBS)
    counted, broken = run("whole.py --jobs --seconds 1 --batch-size 3 -k counted") + run(
        "whole.py --jobs --only without_a_step", status=1
    )
    assert float(counted["speedup"]) == pytest.approx(
        float(counted["baseline_latency"]) / float(counted["abs_latency"]), rel=1e-4
    )
    assert float(counted["settled_speedup"]) > 0
    assert (broken["name"], broken["speedup"]) == ("whole.without_a_step", "0")


def test_both_engines_take_the_same_steps_of_a_job(tmp_path: Path) -> None:
    (path := tmp_path / "whole.py").write_text(JOBS)
    job = _workloads.find([path], "job_")[0]
    assert run_here(job, Settings(job_seconds=0.1, training=True)).status == "pass"
    _, eager, compiled = job.build.__globals__["steps"]
    assert len(eager) > 12
    assert eager == compiled


@pytest.mark.filterwarnings("ignore::rushlight.FallbackWarning")
@pytest.mark.parametrize(
    "job", _workloads.find([_workloads.JOBS], "job_"), ids=lambda job: job.name
)
def test_the_built_in_jobs_run(job: _workloads.Workload) -> None:
    step = job.build(rushlight.compile(backend="reference"))
    assert all(step() is not None for _ in range(3))


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffdev,name,speedup\r\ncpu,a.b,1.5\r\n",
        "\ndev;name;speedup\n\ncpu;a.b;1,5\n;;\n",
        '"dev"\t"name"\t"speedup"\r\n"cpu"\t"a.b"\t1.5\r\n',
        'dev,name,speedup\ncpu,a.b,"1,5"\n',
    ],
)
def test_a_baseline_that_a_spreadsheet_has_saved(text: str, tmp_path: Path) -> None:
    (tmp_path / "saved.csv").write_bytes(text.encode())
    assert read_speedups(tmp_path / "saved.csv") == {"a.b": 1.5}
