"""`rushlight bench`: checks the request, runs each workload, and reports."""

from __future__ import annotations

import argparse
import dataclasses

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from rushlight.bench._chart import check_chart, write_chart
from rushlight.bench._files import check_writable, read_speedups, write_csv
from rushlight.bench._flags import earlier_output, settings_from
from rushlight.bench._settings import Result, Settings, UsageError
from rushlight.bench._table import outcome, print_summary
from rushlight.bench._worker import run_apart
from rushlight.bench._workloads import JOBS, PRETRAINED, Workload, built_in, find, prefix_for


def _is_chosen(name: str, flags: argparse.Namespace) -> bool:
    return (
        flags.only in (None, name, name.rpartition(".")[2])
        and (not flags.filter or any(pattern.search(name) for pattern in flags.filter))
        and not any(pattern.search(name) for pattern in flags.exclude or ())
    )


def _jobs(flags: argparse.Namespace, settings: Settings) -> list[tuple[Workload, Settings]]:
    training = True if flags.training else False if flags.inference else None
    suite = [JOBS] if flags.jobs else [PRETRAINED] if flags.pretrained else built_in(training)
    workloads = find(flags.files or suite, prefix_for(settings))
    training = True if flags.jobs else training  # a job sets its own grad mode
    jobs = []
    for workload in workloads:
        if _is_chosen(workload.name, flags):
            trains = "training" in workload.path.stem if training is None else training
            if trains and settings.freezing:
                raise UsageError(f"--freezing is for --inference, and {workload.name} would train")
            workload.arguments(settings)
            jobs.append((workload, dataclasses.replace(settings, training=trains)))
    if not jobs:
        names = ", ".join(workload.name for workload in workloads)
        raise UsageError(f"--only, -k and -x leave no workload; there are {names}")
    return jobs


def bench(flags: argparse.Namespace) -> int:
    settings = settings_from(flags)
    prior = read_speedups(path) if (path := earlier_output(flags)) else None
    if flags.output:
        check_writable(flags.output)
    if flags.plot:
        check_chart(flags.plot)
    jobs = _jobs(flags, settings)
    results: list[Result] = []
    console = Console(stderr=True, highlight=False, markup=False, emoji=False)
    current = TextColumn("{task.description}", markup=False)
    columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), current
    # Drawing the bar takes processor time from what is being timed, so it is done rarely.
    with Progress(
        *columns,
        console=console,
        refresh_per_second=1,
        transient=True,
        disable=not console.is_terminal,
    ) as progress:
        task = progress.add_task("", total=len(jobs))
        for workload, own in jobs:
            progress.update(task, description=workload.name, completed=len(results), refresh=True)
            cold = flags.cold_start_latency or flags.jobs
            results.append(run_apart(workload, own, flags.timeout, cold))
            line = f"[{len(results)}/{len(jobs)}] {workload.name}: {outcome(results[-1], own)}"
            console.print(line, soft_wrap=True)
            if flags.output:
                write_csv(flags.output, results, settings, prior)
    print_summary(results, settings, prior)
    if flags.plot:
        write_chart(flags.plot, results, settings)
    return int(any(result.status != "pass" for result in results))
