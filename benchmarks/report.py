"""Measures and prints the tables of docs/performance.md. Run it on an idle machine."""

import argparse
import csv
import re
import statistics
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import limits
import torch

import rushlight
from rushlight.bench import latency_experiment
from rushlight.bench._engines import build
from rushlight.bench._memory import keep_freed_memory
from rushlight.bench._settings import Settings
from rushlight.bench._workloads import PRETRAINED, built_in, find

SHORTEST_BOUND_CALL = 100e-6


def bench(flags, only):
    """The rows of one `rushlight bench` by name, apart from those that failed."""
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "rows.csv")
        command = [sys.executable, "-m", "rushlight", "bench", *flags.split(), "-k", only]
        subprocess.run([*command, "--output", output], stdout=sys.stderr, check=False)
        rows = list(csv.DictReader(output.read_text().splitlines())) if output.exists() else []
    return {row["name"]: row for row in rows if float(row["speedup"])}


def print_table(titles, rows):
    for cells in (titles, ["---", *["---:"] * (len(titles) - 1)], *rows):
        print("|", " | ".join(cells), "|")
    print(flush=True)


def print_columns(columns):
    """Each column is (rows, field, factor, format)."""
    names = dict.fromkeys(name for rows, *_ in columns.values() for name in rows)

    def cell(name, rows, field, factor, form):
        return format(float(rows[name][field]) * factor, form) if name in rows else "failed"

    lines = [[f"`{name}`", *(cell(name, *column) for column in columns.values())] for name in names]
    means = [
        f"{statistics.geometric_mean(float(row[field]) for row in rows.values()):.2f}"
        if field.endswith("speedup") and rows
        else ""
        for rows, field, *_ in columns.values()
    ]
    print_table(["Workload", *columns], [*lines, ["Geometric mean", *means]])


def call_time(rows):
    return rows, "abs_latency", 1e3, ",.1f"


def ratio(rows):
    return rows, "speedup", 1, ".2f"


def suite(only):
    eager, inductor = bench("--cold-start-latency", only), bench("--baseline inductor", only)
    better = {
        name: min(row, inductor.get(name, row), key=lambda row: float(row["speedup"]))
        for name, row in eager.items()
    }
    columns = {
        "Call (µs)": call_time(eager),
        "Over eager": ratio(eager),
        "Over Inductor": ratio(inductor),
        "Over the better": ratio(better),
        "Cold compile (s)": (eager, "compilation_latency", 1, ".2f"),
        "Peak (MB)": (eager, "dynamo_peak_mem", 1e3, ".1f"),
        "Eager's peak (MB)": (eager, "eager_peak_mem", 1e3, ".1f"),
    }
    print_columns(columns)


def jobs(only):
    rows = bench("--jobs", only)
    columns = {
        "Whole job": ratio(rows),
        "Last third": (rows, "settled_speedup", 1, ".2f"),
        "First step's extra (s)": (rows, "compilation_latency", 1, ".2f"),
    }
    print_columns(columns)


def tuned(only):
    flags = "--inference --freezing --autotune --baseline inductor -x ^(dynamic|simulators)"
    rows = bench(flags, only)
    print_columns({"Over tuned Inductor": ratio(rows)})


def pretrained(only):
    names = {"eager": "eager", "inductor": "Inductor", "onnxruntime": "ONNX Runtime"}
    runs = {names[key]: bench(f"--pretrained --freezing --baseline {key}", only) for key in names}
    ratios = {f"Over {name}": ratio(rows) for name, rows in runs.items()}
    print_columns({"Call (µs)": call_time(runs["eager"]), **ratios})


def workloads(files, only):
    for workload in find(files):
        if re.search(only, workload.name):
            settings = Settings(training=workload.path.stem == "training")
            with torch.set_grad_enabled(settings.training):
                yield workload, settings


def seconds_per_call(fn, calls):
    compiled = rushlight.compile(fn)
    latency_experiment(compiled, calls, repeat=3)
    return statistics.median(
        statistics.mean(latency_experiment(compiled, calls, repeat=1).samples) for _ in range(15)
    )


def peak_and_product(size):
    """The best rates of the bare loop and of a square product, which take turns."""
    square, product = torch.randn(size, size), rushlight.compile(torch.mm)
    turns = [
        (limits.peak_flops(), min(timeit.repeat(lambda: product(square, square), number=1)))
        for _ in range(15)
    ]
    peaks, seconds = zip(*turns, strict=True)
    return max(peaks), 2 * size**3 / min(seconds)


def shares(only):
    rows = []
    for workload, settings in workloads([*built_in(None), PRETRAINED], only):
        seconds = seconds_per_call(*build(workload, settings))
        if seconds >= SHORTEST_BOUND_CALL:
            least, bound = limits.least_seconds(*build(workload, settings))
            rows.append([f"`{workload.name}`", bound, f"{least / seconds:.0%}"])
    peak, product = peak_and_product(1536)
    print(f"Peak: {peak / 1e9:.0f} GFLOP/s.", end=" ")
    print(f"A product of 1536 x 1536 reaches {product / peak:.0%} of it.", end=" ")
    print(f"Main memory: {limits.bandwidth(1 << 29) / 1e9:.0f} GB/s.\n")
    print_table(["Workload", "Limit set by", "Share"], rows)


def tenfold(only):
    rows = []
    for workload, settings in workloads(built_in(None), only):
        found = []
        for size in (workload.batch_size(settings), 10 * workload.batch_size(settings)):
            fn, calls = build(workload, settings, batch_size=size)
            flops, elements, _ = limits.work_of(fn, calls[0])
            eager = statistics.mean(latency_experiment(fn, calls, repeat=2).samples)
            found.append((elements, flops, eager, seconds_per_call(fn, calls)))
        growths = [large / small if small else 0 for small, large in zip(*found, strict=True)]
        rows.append([f"`{workload.name}`", *(f"{x:.1f}" for x in (max(growths[:2]), *growths[2:]))])
    print_table(["Workload", "Work grows by", "Eager's time", "Rushlight's time"], rows)


def main():
    tables = {table.__name__: table for table in (suite, jobs, tuned, pretrained, shares, tenfold)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", choices=tables)
    parser.add_argument("-k", default=".", metavar="REGEX", help="only the workloads that match")
    flags = parser.parse_args()
    keep_freed_memory()
    for name in flags.tables:
        tables[name](flags.k)


if __name__ == "__main__":
    main()
