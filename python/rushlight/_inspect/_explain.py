"""`trace` and `explain`: what a function compiles to, and where its time goes."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import MethodType
from typing import Any, NamedTuple

from rushlight import _core
from rushlight._api import compile, function_of
from rushlight._driver._capture import Capture, definition
from rushlight._module import CompiledModule
from rushlight._record._recording import Call
from rushlight._report._facts import Block, Work, kernel_code, source_lines
from rushlight._report._graph import Graph, aligned
from rushlight._trace import _session

_MOST_GUARDS_SHOWN = 24
_MOST_PATHS_SHOWN = 32


def _is_compiled(fn: Any) -> bool:
    return isinstance(getattr(fn, "__func__", fn), (_core.Function, CompiledModule))


def trace(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Graph:
    """Record one call of `fn` and return its graph. State and generators stay as they were.

    Raises `CaptureError` where `compile` would fall back to Python.
    """
    if _is_compiled(fn):
        args = (fn.__self__, *args) if isinstance(fn, MethodType) else args
        fn = function_of(fn)._original
    function = function_of(compile(fn, fullgraph=True))
    call = Call((fn, *args, *kwargs.values()), tuple(kwargs) or None, [])
    with _session.recording_lock:
        return Graph(function._capture.record_only(function, call), fn)


class Timed(NamedTuple):
    """One step of a program. Kernels that run tile by tile together are timed together."""

    kind: str
    works: list[Work]
    seconds: float | None
    """The least that it has taken, or None if no explained call has reached it."""


class Part(NamedTuple):
    """A segment, a call into Python, or a region, with its time in all the explained calls."""

    kind: str
    line: str
    what: str
    seconds: float


@dataclass(frozen=True)
class Explanation:
    """Print it for a report. `code` is the generated C."""

    result: Any
    graphs: list[Graph]
    """One for each set of guards, and then those of later segments, regions and backward passes."""
    regions: list[str]
    """The modules and functions that run as programs inside Python."""
    fallback: str | None
    """Why the function has run as Python, if it has."""
    apart: list[str]
    """Why paths could not be joined, where they could not."""
    times: dict[int, float]
    parts: list[Part]
    """Where the time goes. Recording and compiling are left out."""

    def _steps(self, graphs: list[Graph], *kinds: str) -> list[Timed]:
        return [
            Timed(step.kind, step.works, self.times.get(step.id))
            for graph in graphs
            for step in graph.steps
            if step.kind in kinds
        ]

    @property
    def paths(self) -> list[str]:
        return [path for graph in self.graphs for path in _paths(graph)]

    @property
    def guards(self) -> list[str]:
        return [line for graph in self.graphs for line in graph.guards.lines()]

    @property
    def pinned(self) -> list[str]:
        return [line for graph in self.graphs for line in _pins(graph)]

    @property
    def kernels(self) -> list[Timed]:
        """Generated kernels, prebuilt routines and draws."""
        return self._steps(self.graphs, "kernel", "routine", "draw")

    @property
    def host_calls(self) -> list[Timed]:
        """The operators that are left to PyTorch."""
        return self._steps(self.graphs, "host")

    @property
    def code(self) -> str:
        return kernel_code([work for step in self.kernels for work in step.works])

    def _describe(self, graph: Graph) -> Iterator[str]:
        paths = _paths(graph)
        yield from _section("Paths", paths[:_MOST_PATHS_SHOWN], len(paths), "paths")
        guards = graph.guards.lines(everything=False)[:_MOST_GUARDS_SHOWN]
        yield from _section("Guards", guards, len(graph.guards.probes), "guards")
        yield from _section("Pinned values", _pins(graph))
        for title, kinds in (
            ("Kernels", ("kernel", "routine", "draw")),
            ("Host calls", ("host",)),
        ):
            yield from _section(title, _timed_lines(self._steps([graph], *kinds)))
        memory = sum(step.seconds or 0 for step in self._steps([graph], "memory"))
        yield f"Allocating, copying and saving for undo: {memory * 1e6:.1f} us"

    def __str__(self) -> str:
        lines = [f"Runs as Python: {self.fallback}"] if self.fallback else []
        lines.extend(_section("Time", _shares(self.parts)))
        ran = [graph for graph in self.graphs if any(s.id in self.times for s in graph.steps)]
        for number, graph in enumerate(self.graphs, 1):
            lines.append(f"Program {number} of {len(self.graphs)}: {graph.name}")
            if graph not in ran and any(other.name == graph.name for other in ran):
                lines[-1] += ", whose guards these calls did not pass"
            else:
                lines.extend(f"  {line}" for line in self._describe(graph))
        lines.extend(self.apart)
        lines.extend(_section("Regions", self.regions))
        lines.append(f"Generated C: {len(self.code.splitlines())} lines, in .code")
        return "\n".join(lines)

    __repr__ = __str__


def _section(title: str, lines: list[str], total: int | None = None, rest: str = "") -> list[str]:
    hidden = 0 if total is None else total - len(lines)
    lines = [*lines, f"and {hidden} more, in .{rest}"] if hidden else lines
    return [f"{title}:", *(f"  {line}" for line in lines)] if lines else [f"{title}: none"]


def _shares(parts: list[Part]) -> list[str]:
    total = sum(part.seconds for part in parts) or 1
    return aligned([(f"{x.seconds / total:4.0%}", x.kind, x.line, x.what) for x in parts])


def _parts(capture: Capture, line: str, kind: str = "native") -> Iterator[Part]:
    """In the order in which calls have first met them."""
    for each in capture.every_segment():
        if each.point:
            line = source_lines([each.point.origin])
            why = f": {each.watch.site.reason}" if each.watch else ""
            name = each.point.call or ("next" if each.watch else "a wrapped call")
            inside = sum(x.seconds for r in each.regions for x in _parts(r.capture, ""))
            if each.python_seconds:
                yield Part("Python", line, name + why, max(each.python_seconds - inside, 0))
        if each.native_seconds and each.variants:
            start = "what follows" if each.point else f"the start of {capture.name}"
            yield Part(kind, line, start, each.native_seconds)
        for part in each.parts:
            if part.native_seconds:
                yield Part(kind, line, "its backward", part.native_seconds)
        for region in each.regions:
            yield from _parts(
                region.capture, source_lines([definition(region.source)[1:]]), "region"
            )


def _timed_lines(steps: list[Timed]) -> list[str]:
    rows = []
    for step in steps:
        time = "not run" if step.seconds is None else f"{step.seconds * 1e6:.1f} us"
        for work in step.works:
            rows.append((f"{time:>10}", step.kind, work.summary(), source_lines(work.origins)))
            time = "with above"
    return aligned(rows)


def _paths(graph: Graph) -> list[str]:
    """Each way through the blocks, and each way out that has not been recorded."""
    routes: dict[int, list[str]] = {0: []}
    lines = []
    for block in graph.blocks.values():
        if block.id:
            condition = graph.condition(block)
            test = condition and f" if {condition} at {_where(block)}"
            name = f"join b{block.id}" if block.is_join else f"b{block.id}"
            routes[block.id] = [*routes[block.parent], name + test]
        if block.open or not block.successors:
            end = "open" if block.open else f"jump b{block.jump}" if block.jump else "return"
            lines.append(" -> ".join([*routes[block.id], end]))
    return lines


def _where(block: Block) -> str:
    return source_lines([block.origin]) or "the start"


def _pins(graph: Graph) -> list[str]:
    values: dict[str, list[str]] = {}
    for block in graph.blocks.values():
        for expr, value in block.pins:
            values.setdefault(f"{graph.guards.named(expr)} at {_where(block)}", []).append(value)
    return [f"{site}: {', '.join(dict.fromkeys(found))}" for site, found in values.items()]


def _programs(capture: Capture, function: Any) -> Iterator[tuple[_core.Variant, Any]]:
    for variant in capture.variants:
        yield variant, function
    for point, segment in capture.segments.items():
        after = source_lines([point.origin])
        yield from _programs(segment._capture, _Named(f"{capture.name}, after {after}"))
    for name, source, region in capture.regions:
        yield from _programs(region, _Named(f"region {name}", source if callable(source) else None))
    for part in capture.parts:
        yield from _programs(part, _Named("backward"))


class _Named:
    """Stands for a function that the user did not write. `forward` names its arguments."""

    def __init__(self, name: str, forward: Any = None) -> None:
        self.__qualname__, self.forward = name, forward


def explain(fn: Callable[..., Any], **options: Any) -> Callable[..., Explanation]:
    """Return a function that makes one compiled call of `fn`, for real, and explains it.

    Each further call adds its path, and improves the times, since the first run is a cold one.
    `fn` may be compiled already; otherwise `options` go to `compile`.
    """
    if _is_compiled(fn) and options:
        raise TypeError(f"explain() cannot apply {min(options)!r} to what is compiled already")
    compiled = fn if _is_compiled(fn) else compile(fn, **options)
    function = function_of(compiled)
    capture: Capture = function._capture
    times: dict[int, float] = {}
    eager_seconds: list[float] = []  # of the calls that have run as Python, less their regions
    start = source_lines([definition(function._original)[1:]])
    known_paths: list[tuple[_core.Variant, int]] = []

    def explain_call(*args: Any, **kwargs: Any) -> Explanation:
        known, began = capture.eager_calls, time.perf_counter()
        counted = sum(part.seconds for part in _parts(capture, start))
        result, laps = _core.Variant.time_steps(lambda: compiled(*args, **kwargs))
        seconds = time.perf_counter() - began
        with _session.recording_lock:
            programs = list(_programs(capture, function._original))
            paths = [(variant, variant.paths) for variant, _ in programs]
            # A recording plans blocks anew, and a new step may have an old one's id.
            fresh = paths != known_paths
            known_paths[:] = paths
            for step, lap in dict(laps).items():
                times[step] = lap if fresh else min(lap, times.get(step, lap))
            if capture.eager_calls > known and not fresh:
                counted = sum(part.seconds for part in _parts(capture, start)) - counted
                eager_seconds.append(seconds - counted)
            regions = [region for each in capture.every_segment() for region in each.regions]
            rest = [Part("Python", start, f"the rest of {capture.name}", sum(eager_seconds))]
            return Explanation(
                result,
                [Graph(*program) for program in programs],
                [region.name for region in regions if region.capture.variants],
                capture.last_fallback,
                capture.paths.kept_apart(),
                dict(times),
                [*_parts(capture, start), *rest * bool(eager_seconds)],
            )

    return explain_call
