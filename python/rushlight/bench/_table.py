"""The table and the summary that end a run."""

from __future__ import annotations

import statistics

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from rushlight.bench._settings import Result, Settings


def duration(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{seconds * 1e6:.1f} us"
    return f"{seconds * 1e3:.2f} ms" if seconds < 1 else f"{seconds:.2f} s"


def outcome(result: Result, settings: Settings) -> str:
    timed = result.status == "pass" and not settings.accuracy
    return f"{result.speedup:.2f}x" if timed else result.status


def _cells(result: Result, settings: Settings, prior: dict[str, float] | None) -> dict[str, str]:
    if settings.accuracy:
        cells = {"accuracy": result.status}
    else:
        cells = {
            "baseline": duration(result.baseline_seconds),
            "backend": duration(result.seconds),
            "speed-up": outcome(result, settings),
        }
        if settings.job_seconds:
            cells["settled"] = f"{result.settled_speedup:.2f}x"
        else:
            cells["95% interval"] = f"{result.speedup_low:.2f}-{result.speedup_high:.2f}"
        cells["compile"] = f"{result.compile_seconds:.2f} s"
    if prior is not None:
        earlier = prior.get(result.name)
        cells["vs. earlier"] = f"{result.speedup / earlier:.2f}x" if earlier else ""
    if result.status == "fail_to_run":
        cells = {key: text if text == result.status else "" for key, text in cells.items()}
    return cells


def print_summary(
    results: list[Result], settings: Settings, prior: dict[str, float] | None
) -> None:
    console = Console(highlight=False, markup=False, emoji=False)
    if not console.is_terminal:
        console.width = 200
    engines = {"baseline": settings.baseline, "backend": settings.backend}
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    table.add_column("workload", no_wrap=True)
    for title in _cells(results[0], settings, prior):
        table.add_column(Text(engines.get(title, title)), justify="right", overflow="fold")
    for result in results:
        cells = (result.name, *_cells(result, settings, prior).values())
        table.add_row(*map(Text, cells), style=None if result.status == "pass" else "red")
    console.print(table)
    console.print()
    for result in results:
        if result.note:
            console.print(f"{result.name}: {result.note}", soft_wrap=True)
    if settings.randomize_input:
        counts = ", ".join(f"{result.replaced} tensors in {result.name}" for result in results)
        console.print(f"randomized: {counts}")
    passed = [result for result in results if result.status == "pass"]
    if passed and not settings.accuracy:
        mean = statistics.geometric_mean(result.speedup for result in passed)
        console.print(f"geometric mean: {mean:.2f}x over {settings.baseline}")
    console.print(f"{len(passed)} passed, {len(results) - len(passed)} failed")
