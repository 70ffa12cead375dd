"""The chart of speed-ups that --plot writes."""

from __future__ import annotations

import io
import math
import statistics
from pathlib import Path

from rushlight.bench._files import check_writable, write_whole
from rushlight.bench._settings import Result, Settings, UsageError

_FORMATS = (".png", ".svg", ".pdf")
_FASTER, _SLOWER, _INK = "#4c86c6", "#d9775c", "#333333"


def check_chart(path: Path) -> None:
    if path.suffix.lower() not in _FORMATS:
        raise UsageError(f"--plot needs a name that ends in {', '.join(_FORMATS)}, not {path}")
    check_writable(path)
    try:
        import matplotlib  # noqa: F401
    except ImportError:
        raise UsageError("--plot needs Matplotlib: pip install matplotlib") from None


def write_chart(path: Path, results: list[Result], settings: Settings) -> None:
    """The scale is logarithmic and the bars start at 1, so that half and double look alike."""
    import matplotlib
    from matplotlib.figure import Figure

    timed = [result for result in results if result.status == "pass"]
    least = min([1.0, *(result.speedup_low for result in timed)])
    most = max([1.5, *(result.speedup_high for result in timed)])
    title = f"{settings.backend} over {settings.baseline}"
    if timed:
        title += f": geometric mean {statistics.geometric_mean(r.speedup for r in timed):.2f}x"
    with matplotlib.rc_context({"text.parse_math": False, "font.size": 9}):
        figure = Figure(figsize=(7.5, 1.1 + 0.26 * len(results)), dpi=100, layout="constrained")
        axes = figure.subplots()
        for row, result in enumerate(results):
            label, end = "failed to run", 1.0
            if result.status == "pass":
                label, end = f"{result.speedup:.2f}x", max(result.speedup_high, 1)
                colour = _FASTER if result.speedup >= 1 else _SLOWER
                axes.barh(row, result.speedup - 1, left=1, height=0.65, color=colour)
                axes.hlines(row, result.speedup_low, result.speedup_high, _INK, linewidth=1)
            axes.annotate(label, (end, row), (4, 0), textcoords="offset points", va="center")
        axes.axvline(1, color=_INK, linewidth=0.8)
        axes.set_xscale("log")
        powers = range(math.floor(math.log10(least)), math.ceil(math.log10(most)) + 1)
        ticks = [digit * 10.0**power for power in powers for digit in (1, 2, 5)]
        axes.set_xticks(ticks, [f"{tick:g}x" for tick in ticks])
        axes.set_xlim(least / 1.1, most * (most / least) ** 0.14)
        axes.minorticks_off()
        axes.set_yticks(range(len(results)), [result.name for result in results])
        axes.set_ylim(len(results) - 0.4, -0.6)
        axes.set_xlabel("speed-up, with its 95% interval")
        axes.set_title(title, loc="left")
        axes.set_axisbelow(True)
        axes.grid(axis="x", color="#e5e5e5")
        axes.tick_params(length=0)
        axes.spines[["top", "right", "left"]].set_visible(False)
        picture = io.BytesIO()
        figure.savefig(picture, format=path.suffix[1:].lower())
    write_whole(path, picture.getvalue())
