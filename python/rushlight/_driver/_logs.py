"""The logs that RUSHLIGHT_LOGS and `torch._logging.set_logs` turn on."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from rushlight import _core
from rushlight._errors import Refusal
from rushlight._report._facts import blocks_of, kernel_code, source_lines, steps_of
from rushlight._report._guards import Guards, why_unguarded
from rushlight._torch import _private

if TYPE_CHECKING:
    from rushlight._driver._capture import Capture
    from rushlight._record._recording import Call

NAMES = ("graph_breaks", "guards", "output_code", "recompiles")


def enabled() -> set[str]:
    """Read afresh each time, which is only ever on the way to a recording or a fallback."""
    names = {name for name in NAMES if _private.log_is_enabled(name)}
    for word in os.environ.get("RUSHLIGHT_LOGS", "").replace(",", " ").split():
        name = word.lstrip("+-")
        if name not in (*NAMES, "all"):
            raise ValueError(
                f"RUSHLIGHT_LOGS has no log {name!r}; choose from {', '.join(NAMES)} and all"
            )
        chosen = set(NAMES) if name == "all" else {name}
        names = names - chosen if word.startswith("-") else names | chosen
    return names


def _write(log: str, heading: str, lines: Sequence[str] = ()) -> None:
    """As a warning, the one level that shows without the program's setting logging up."""
    text = "".join(f"\n    {line}" for line in lines)
    logging.getLogger(f"rushlight.{log}").warning("[rushlight %s] %s%s", log, heading, text)


def graph_break(problem: str) -> None:
    if "graph_breaks" in enabled():
        _write("graph_breaks", problem)


def python_call(name: str, refusal: Refusal) -> None:
    graph_break(f"{name} calls into Python at {source_lines([refusal.origin])}: {refusal.reason}")


def _new_path(variant: _core.Variant, known: set[int], function: Any) -> str:
    """Where the newest path parts from the `known` blocks."""
    blocks, guards = {block.id: block for block in blocks_of(variant)}, Guards(variant, function)
    added = (block for block in blocks.values() if block.id not in known and not block.is_join)
    new = min(added, key=lambda block: block.id)
    ways = [blocks[number] for number in blocks[new.parent].successors if number in known]
    tests = (guards.named(" and ".join(way.conditions)) for way in [new, *ways] if not way.is_join)
    now, *old = tests
    where = source_lines([new.origin]) or "its start"
    return f"a new path at {where}: it had recorded {'; '.join(old) or 'none'}, and now {now}"


@contextmanager
def recording(capture: Capture, call: Call, extended: _core.Variant | None) -> Iterator[None]:
    """Logs the recording that is made inside, if it is kept. `extended` is to get a new path."""
    logs = enabled() - {"graph_breaks"}
    if not logs:
        yield
        return
    function, number = call.values[0], capture.recordings + 1
    reasons = [
        why_unguarded(variant, call.values, call.keywords)[0]
        for variant in capture.variants
        if not extended
    ]
    known_blocks = {block.id for block in blocks_of(extended)} if extended else set()
    known_guards = len(extended.guards()) if extended else 0
    known_kernels = {body for variant in capture.variants for body in variant.kernels()}
    yield
    if capture.recordings < number:
        return
    if extended and extended in capture.variants and len(extended.blocks()) > len(known_blocks):
        variant, reasons = extended, [_new_path(extended, known_blocks, function)]
    else:
        variant, known_guards = capture.variants[-1], 0
    name = getattr(function, "__qualname__", type(function).__name__)
    heading = f"{name}, recording {number}:"
    if "recompiles" in logs and number > 1:
        reasons = list(dict.fromkeys(reasons))
        _write("recompiles", heading, reasons or ["an earlier recording could not be kept"])
    if "guards" in logs:
        _write(
            "guards", heading, Guards(variant, function).lines()[known_guards:] or ["no new one"]
        )
    if "output_code" in logs:
        works = [work for step in steps_of(variant) for work in step.works]
        code = kernel_code([work for work in works if work.code not in known_kernels])
        _write("output_code", heading, code.splitlines() or ["no new kernel"])
