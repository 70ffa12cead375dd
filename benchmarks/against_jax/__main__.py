"""Races whole jobs against their rewrites in JAX, on one core and from empty caches."""

import argparse
import functools
import importlib.util
import itertools
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time

JOBS = [
    ("pendulums", 1, 1000),
    ("pendulums", 256, 200),
    ("interest_rates", 1, 5000),
    ("interest_rates", 512, 1000),
    ("epidemic", 2000),
    ("random_walk_sampler", 5000),
    ("oscillator", 50),
    ("minibatch_epochs", 1024, 10),
]
WARM_UP_CALLS, ROUNDS, ROUND_SECONDS = 30, 9, 0.05


def cpu_seconds():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def seconds(call, count):
    start = cpu_seconds()
    for _ in range(count):
        call()
    return (cpu_seconds() - start) / count


def race(name, *sizes):
    """Gives the seconds of a settled call by engine, and what the first calls took beyond that."""
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # before XLA sizes its pool
    modules = "jax", "torch", "torch._dynamo", "rushlight", "in_jax", "in_pytorch"
    jax, torch, _, rushlight, in_jax, in_pytorch = map(importlib.import_module, modules)
    torch.set_num_threads(1)
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    build, rewrite = getattr(in_pytorch, name), jax.jit(getattr(in_jax, name)(*sizes))
    keys = itertools.cycle(list(jax.random.split(jax.random.key(0), 16)))
    calls = {
        "rushlight": rushlight.compile(build(*sizes), fullgraph=True),
        "jax": lambda: jax.block_until_ready(rewrite(next(keys))),
    }
    early = {engine: seconds(call, WARM_UP_CALLS) for engine, call in calls.items()}
    calls["eager"] = build(*sizes)
    timers = {
        engine: functools.partial(seconds, call, 1 + int(ROUND_SECONDS / seconds(call, 1)))
        for engine, call in calls.items()
    }
    rounds = [{engine: timer() for engine, timer in timers.items()} for _ in range(ROUNDS)]
    settled = {engine: statistics.median(each[engine] for each in rounds) for engine in calls}
    return settled, {name: (early[name] - settled[name]) * WARM_UP_CALLS for name in early}


def race_apart(job):
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, os.path.dirname(__file__), "--job", json.dumps(job)]
        environment = os.environ | {"RUSHLIGHT_CACHE_DIR": cache}
        return json.loads(subprocess.check_output(command, env=environment))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", help="only the jobs whose name contains this")
    parser.add_argument("--job", type=json.loads, help=argparse.SUPPRESS)
    flags = parser.parse_args()
    if flags.job:
        return print(json.dumps(race(*flags.job)))
    if not importlib.util.find_spec("jax"):
        parser.error("this race needs JAX: pip install jax")
    if not (jobs := [job for job in JOBS if flags.k in job[0]]):
        parser.error(f"no job's name contains {flags.k!r}")
    print("| Job | Call (ms) | Over eager | Over JAX | Warm-up (s) | JAX's warm-up (s) |")
    print("| --- |", "---: | " * 4 + "---: |")
    ratios = []
    for name, *sizes in jobs:
        settled, warm_up = race_apart([name, *sizes])
        ours = settled["rushlight"]
        ratios.append((settled["eager"] / ours, settled["jax"] / ours))
        cells = f"{ours * 1e3:.3f}", f"{ratios[-1][0]:.0f}", f"{ratios[-1][1]:.2f}"
        label = f"`{name}({', '.join(map(str, sizes))})`"
        print(
            "|",
            " | ".join([label, *cells, *(f"{x:.2f}" for x in warm_up.values())]),
            "|",
            flush=True,
        )
    over_eager, over_jax = map(statistics.geometric_mean, zip(*ratios, strict=True))
    print(f"| Geometric mean |  | {over_eager:.0f} | {over_jax:.2f} |  |  |")


if __name__ == "__main__":
    main()
