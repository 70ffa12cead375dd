"""The CSV files, in the columns of PyTorch's benchmarks/dynamo, and safe writing."""

from __future__ import annotations

import csv
import io
import os
from pathlib import Path

from rushlight.bench._settings import Result, Settings, UsageError

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def check_writable(path: Path) -> None:
    """Before the measuring, which may take long."""
    if path.is_dir():
        raise UsageError(f"cannot write {path}: it is a folder")
    if not path.parent.is_dir():
        raise UsageError(f"cannot write {path}: there is no folder {path.parent}")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise UsageError(f"cannot write {path}: permission denied")


def write_whole(path: Path, contents: bytes) -> None:
    """The file is either what it was or complete."""
    staged = path.resolve().with_name(f".{path.name}.{os.getpid()}")
    try:
        if path.exists() and not path.is_file():
            path.write_bytes(contents)  # a pipe or a device, which must not be replaced
            return
        try:
            staged.write_bytes(contents)
            staged.replace(path.resolve())
        finally:
            staged.unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None


def _inert(text: str) -> str:
    """A spreadsheet would run a cell that begins like a formula."""
    return f"'{text}" if text.startswith(_FORMULA_STARTS) else text


def _speed_cells(
    result: Result, settings: Settings, prior: dict[str, float] | None
) -> dict[str, float]:
    cells = {
        "speedup": result.speedup,
        "abs_latency": result.seconds * 1e3,
        "compilation_latency": result.compile_seconds,
    }
    if settings.job_seconds:
        cells["settled_speedup"] = result.settled_speedup
        cells["baseline_latency"] = result.baseline_seconds * 1e3
    else:
        cells |= {
            "compression_ratio": result.peak_bytes
            and result.baseline_peak_bytes / result.peak_bytes,
            "eager_peak_mem": result.baseline_peak_bytes / 1e9,
            "dynamo_peak_mem": result.peak_bytes / 1e9,
            "speedup_low": result.speedup_low,
            "speedup_high": result.speedup_high,
            "baseline_latency": result.baseline_seconds * 1e3,
            "randomized_tensors": result.replaced,
        }
    if prior is not None:
        earlier = prior.get(result.name, 0.0)
        cells |= {"baseline": earlier, "speedup_vs_baseline": earlier and result.speedup / earlier}
    return cells


def write_csv(
    path: Path, results: list[Result], settings: Settings, prior: dict[str, float] | None
) -> None:
    rows = []
    for result in results:
        row = {"dev": settings.device, "name": _inert(result.name), "batch_size": result.batch_size}
        if settings.accuracy:
            row["accuracy"] = result.status
        else:
            cells = _speed_cells(result, settings, prior)
            row |= {name: f"{value:.6g}" for name, value in cells.items()}
        rows.append(row)
    text = io.StringIO()
    writer = csv.DictWriter(text, rows[0], lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    write_whole(path, text.getvalue().encode(errors="replace"))


def read_speedups(path: Path) -> dict[str, float]:
    """From an earlier --output, by name. A spreadsheet may have saved it since."""
    try:
        lines = [line for line in path.read_text("utf-8-sig").splitlines() if line.strip()]
        rows = csv.DictReader(lines, delimiter=csv.Sniffer().sniff(lines[0], ",;\t").delimiter)
        # Where a spreadsheet has a decimal comma, it saves that.
        speedups = {
            row["name"].removeprefix("'"): float(row["speedup"].replace(",", "."))
            for row in rows
            if any(row.values())
        }
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except (LookupError, ValueError, TypeError, AttributeError, csv.Error):
        speedups = {}
    if not speedups:
        raise UsageError(f"{path} is not the --output of a --performance run")
    return speedups
