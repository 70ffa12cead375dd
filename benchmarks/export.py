"""The time of a call of an exported program, beside the same function compiled in Python.

Each workload is exported, built with `-O2 -march=native -fopenmp`, and checked by its example. The
two sides then take turns, and the median round of each counts. With no files it takes the suite.
"""

import argparse
import math
import os
import random
import shlex
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import torch

import rushlight
from rushlight.bench._workloads import built_in, find

ROUND_SECONDS = 0.03
FEWEST_CALLS, MOST_CALLS = 32, 1024

# It goes through the exported calls from the start, so it never meets an untaken branch.
TIMER = r"""
#define main run_example
#include "timed_example.c"
#undef main
#include <time.h>

static double seconds_for_calls(const timed_arguments *arguments) {
    timed_instance *instance;
    timed_results results;
    struct timespec begin, end;
    if (timed_new("timed.safetensors", &instance, NULL)) exit(1);
    clock_gettime(CLOCK_MONOTONIC, &begin);
    for (int call = 0; call < SAVED_CALLS; call++)
        if (timed_call(instance, &arguments[call % DISTINCT_CALLS], &results, NULL)) exit(1);
    clock_gettime(CLOCK_MONOTONIC, &end);
    timed_free(instance);
    return (double)(end.tv_sec - begin.tv_sec) + 1e-9 * (double)(end.tv_nsec - begin.tv_nsec);
}

int main(int count, char **words) {
    if (count > 1) return run_example();
    rush_replay *saved = rush_replay_open("timed_example.safetensors");
    timed_arguments arguments[DISTINCT_CALLS];
    for (int call = 0; call < DISTINCT_CALLS; call++) arguments[call] = arguments_of(saved, call);
    seconds_for_calls(arguments);
    printf("%.9f\n", seconds_for_calls(arguments));
}
"""


def fresh(workload):
    torch.manual_seed(0)
    random.seed(0)
    return workload.build()


def seconds_for(fn, calls):
    start = time.perf_counter()
    for arguments in calls:
        fn(*arguments)
    return time.perf_counter() - start


def measure(workload, folder, rounds):
    """Microseconds a call in Python and in C, and whether the example passes."""
    fn, calls = fresh(workload)
    compiled = rushlight.compile(fn, fullgraph=True)
    cycle = min(seconds_for(compiled, calls) for _ in range(MOST_CALLS // 4 // len(calls) + 1))
    count = min(max(ROUND_SECONDS / cycle * len(calls), FEWEST_CALLS), MOST_CALLS)
    repeats = math.ceil(count / len(calls))

    twin, examples = fresh(workload)
    rushlight.export(twin, examples * repeats, folder, name="timed")
    Path(folder, "timer.c").write_text(TIMER)
    flags = f"-std=c11 -O2 -march=native -fopenmp -DDISTINCT_CALLS={len(calls)} timed.c timer.c -lm"
    subprocess.run(
        [*shlex.split(os.environ.get("CC", "cc")), *flags.split()], cwd=folder, check=True
    )

    def run(*words):
        environment = {**os.environ, "OMP_NUM_THREADS": str(torch.get_num_threads())}
        command = ["./a.out", *words]
        return subprocess.run(command, cwd=folder, env=environment, capture_output=True)

    in_python, in_c = [], []
    for _ in range(rounds):
        seconds_for(compiled, calls * repeats)
        in_python.append(seconds_for(compiled, calls * repeats))
        time.sleep(0.1)  # until PyTorch's idle threads have stopped spinning
        in_c.append(float(run().stdout or "nan"))
    scale = 1e6 / (repeats * len(calls))
    agrees = run("check").returncode == 0
    return statistics.median(in_python) * scale, statistics.median(in_c) * scale, agrees


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "paths", nargs="*", type=Path, help="files of bench_* functions, or folders"
    )
    parser.add_argument("-k", nargs="+", default=[""], help="only names that hold one of these")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--rounds", type=int, default=11)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    print(f"{'workload':36}{'Python, us':>12}{'C, us':>12}{'C / Python':>12}")
    for workload in find(args.paths or built_in(training=False)):
        if not any(word in workload.name for word in args.k):
            continue
        trains = "training" in workload.path.stem
        with tempfile.TemporaryDirectory() as folder, torch.set_grad_enabled(trains):
            try:
                python, c, agrees = measure(workload, folder, args.rounds)
            except rushlight.CaptureError as error:
                print(f"{workload.name:36}{error}")
                continue
        remark = "" if agrees else "  its example FAILS"
        print(f"{workload.name:36}{python:12.1f}{c:12.1f}{c / python:12.2f}{remark}", flush=True)


if __name__ == "__main__":
    main()
