"""trace, explain, the logs and the profiler's event."""

from __future__ import annotations

import inspect
import random
import re
import shutil
from collections.abc import Callable, Iterator
from typing import Any
from xml.etree import ElementTree

import pytest
import torch
from torch import Tensor, nn

import rushlight

needs_dot = pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")


class Walker:
    def __init__(self) -> None:
        self.generator = torch.Generator().manual_seed(0)
        self.x = torch.zeros(64)
        self.steps = 0

    def step(self, drift: Tensor) -> Tensor:
        self.steps += 1
        moved = drift.tanh()
        self.x += moved * torch.randn(64)
        if torch.rand(1, generator=self.generator).item() < 0.4:
            return self.x.sum() * random.random()
        return self.x.amax()


def line_of(function: Callable[..., Any], text: str) -> int:
    lines, first = inspect.getsourcelines(function)
    return first + next(number for number, line in enumerate(lines) if text in line)


def texts_in(svg: str | None) -> list[str]:
    assert svg
    return [e.text or "" for e in ElementTree.fromstring(svg).iter() if e.tag.endswith("}text")]


def test_trace_leaves_state_and_generators_alone() -> None:
    walker = Walker()
    walker.generator.manual_seed(3)  # takes the side that draws from Python's stream
    before = torch.get_rng_state(), walker.generator.get_state(), random.getstate()
    graph = rushlight.trace(walker.step, torch.ones(64))
    assert "py_random" in str(graph)
    assert (walker.steps, walker.x.count_nonzero()) == (0, 0)
    assert torch.get_rng_state().equal(before[0])
    assert walker.generator.get_state().equal(before[1])
    assert random.getstate() == before[2]


def test_the_table_shows_a_draw_and_an_open_branch(capsys: pytest.CaptureFixture[str]) -> None:
    graph = rushlight.trace(Walker().step, drift=torch.ones(64))
    graph.print_tabular()
    heading, _, *lines = capsys.readouterr().out.splitlines()
    assert heading.split() == ["opcode", "name", "target", "args", "kwargs"]
    rows = graph.rows()
    assert [line.split()[0] for line in lines] == [row.opcode for row in rows]
    assert {row.target for row in rows if row.opcode == "placeholder"} == {"drift", "self.x"}
    draws = [(row.target, row.kwargs["generator"]) for row in rows if row.opcode == "draw"]
    assert draws == [("normal", "torch.default_generator"), ("uniform", "self.generator")]
    (branch,) = (row for row in rows if row.opcode == "branch")
    assert "0.4" in branch.target
    assert branch.args[-1] == "open"
    named = {row.name for row in rows}
    assert all(arg in named for row in rows for arg in row.args if arg.startswith("%"))


def test_trace_takes_modules_and_what_is_compiled() -> None:
    class Scaler:
        factor = 3.0

        @rushlight.compile
        def scale(self, x: Tensor) -> Tensor:
            return x * self.factor

    model, x = nn.Linear(4, 2), torch.ones(3, 4)
    for fn in (model, rushlight.compile(model)):
        rows = rushlight.trace(fn, x).rows()
        inputs = {row.target for row in rows if row.opcode == "placeholder"}
        assert inputs == {"input", "self.bias", "self.weight"}
    assert "mul" in str(rushlight.trace(Scaler().scale, x))


def test_trace_raises_the_function_s_error_or_the_reason_for_a_fallback() -> None:
    with pytest.raises(KeyError, match="missing"):
        rushlight.trace(lambda table: table["missing"], {})
    with pytest.raises(rushlight.CaptureError, match=r"test_inspect\.py"):
        rushlight.trace(lambda x: eval("x"), torch.ones(2))


@needs_dot
def test_the_picture_shows_kernels_and_the_open_side() -> None:
    graph = rushlight.trace(Walker().step, torch.ones(64))
    texts = texts_in(graph._repr_svg_())
    assert "open" in texts
    assert any(text.startswith("tanh") for text in texts)
    assert graph.to_dot()._repr_svg_() == graph._repr_svg_()


@needs_dot
def test_a_user_s_text_stays_text_in_the_picture() -> None:
    def double(x: Tensor) -> Tensor:
        return x * 2

    double.__qualname__ = r'"]; <b>&amp;</b> \N {|}'
    assert double.__qualname__ in texts_in(rushlight.trace(double, torch.ones(2))._repr_svg_())


def test_explain_makes_one_real_call_and_closes_a_branch_with_both_sides() -> None:
    walker, twin, drift = Walker(), Walker(), torch.ones(64)
    explain = rushlight.explain(walker.step)
    reports = []
    for seed in range(6):
        torch.manual_seed(seed), random.seed(seed)
        reports.append(explain(drift))
        torch.manual_seed(seed), random.seed(seed)
        torch.testing.assert_close(reports[-1].result, twin.step(drift))
    assert walker.steps == 6
    assert [path.split()[-1] for path in reports[0].paths] == ["open", "return"]
    assert [path.split()[-1] for path in reports[-1].paths][-2:] == ["return", "return"]
    assert not reports[-1].graphs[-1].blocks[1].open


def halve(x: Tensor) -> Tensor:
    while x.sum() > 1:
        x = x / 2
    return -x if x[0] < 0 else x


def test_a_loop_shows_as_a_join_and_jumps(
    logs: Callable[[str], None], caplog: pytest.LogCaptureFixture
) -> None:
    logs("recompiles")
    explain = rushlight.explain(halve)
    explain(torch.tensor([1e6, 1.0]))
    caplog.clear()
    report = explain(torch.tensor([-1.0, 1e6]))
    assert re.search(r"it had recorded not s\d+, and now s\d+$", caplog.text.strip())
    graph = report.graphs[-1]
    joins = {row.name: row.args for row in graph.rows() if row.opcode == "join"}
    jumps = [row for row in graph.rows() if row.opcode == "jump"]
    assert len(jumps) > len(joins) > 0
    for jump in jumps:
        assert len(jump.args) == len(joins[jump.target])
        assert any(path.endswith(f"jump {jump.target}") for path in report.paths)
        assert f"{jump.name.removesuffix('.end')} -> {jump.target} " in graph.to_dot()
        assert f"b0 -> {jump.target} " not in graph.to_dot()


def test_explain_gives_each_kernel_its_lines_its_time_and_its_code() -> None:
    report = rushlight.explain(Walker().step)(torch.ones(64))
    assert all(step.seconds is not None for step in report.kernels)
    (fused,) = (work for step in report.kernels for work in step.works if "tanh" in work.operations)
    assert {(__file__, line_of(Walker.step, text)) for text in ("tanh", "+= moved")} <= {
        *fused.origins
    }
    assert fused.code
    assert fused.code in report.code
    assert any(re.match(r"self\.x is a torch\.float32 tensor \[64\]", g) for g in report.guards)
    for title in ("Paths", "Guards", "Pinned values", "Kernels", "Host calls", "Regions", "C"):
        assert f"{title}:" in str(report)


def test_explain_lists_host_calls_and_pinned_values() -> None:
    def choose(x: Tensor, which: Tensor) -> Tensor:
        return torch.linalg.matrix_exp(x) * [2, 3, 5][int(which)]

    explain = rushlight.explain(choose)
    explain(torch.eye(2), torch.tensor(0))
    report = explain(torch.eye(2), torch.tensor(2))
    assert "matrix_exp" in report.host_calls[0].works[0].operations[0]
    (pin,) = report.pinned
    assert pin.endswith(f"test_inspect.py:{line_of(choose, 'return')}: 0, 2")


def test_explain_names_the_fallback_and_its_regions() -> None:
    model = nn.Linear(3, 3)
    explain = rushlight.explain(lambda x: (model(x), eval("x")))
    with pytest.warns(rushlight.FallbackWarning), torch.no_grad():
        report = [explain(torch.ones(3)) for _ in range(2)][-1]
    assert "eval" in (report.fallback or "")
    assert report.regions == ["Linear"]
    assert report.kernels


@pytest.fixture
def logs(monkeypatch: pytest.MonkeyPatch) -> Iterator[Callable[[str], None]]:
    monkeypatch.delenv("RUSHLIGHT_LOGS", raising=False)
    yield lambda names: monkeypatch.setenv("RUSHLIGHT_LOGS", names)
    torch._logging.set_logs()


def scaled(x: Tensor, unit: str = "m", sizes: tuple[int, ...] = (1,)) -> Tensor:
    return x * len(unit) * len(sizes)


@pytest.mark.parametrize(
    ("args", "change"),
    [
        ((torch.ones(2), "km", (1,)), r"unit was 'm', and is now 'km'"),
        ((torch.ones(2), "m", (1, 2)), r"sizes was of length 1, and is now of length 2"),
        ((torch.ones(5), "m", (1,)), r"x was .* \[2\].*, and is now .* \[5\]"),
        ((torch.ones(2).double(), "m", (1,)), r"x was .*float32.*, and is now .*float64"),
        ((torch.ones(2),), r"were 3 positional, and are now 1 positional"),
    ],
)
def test_a_recompile_names_the_guard_and_both_values(
    logs: Callable[[str], None], caplog: pytest.LogCaptureFixture, args: Any, change: str
) -> None:
    logs("recompiles")
    compiled = rushlight.compile(scaled)
    compiled(torch.ones(2), "m", (1,))
    assert not caplog.text
    compiled(*args)
    assert re.search(change, caplog.text)


def test_a_recompile_names_a_new_path_and_a_new_grad_mode(
    logs: Callable[[str], None], caplog: pytest.LogCaptureFixture
) -> None:
    logs("recompiles")
    compiled = rushlight.compile(lambda x: x + 1 if x.sum() > 0 else x - 1)
    compiled(torch.ones(2))
    compiled(-torch.ones(2))
    assert re.search(r"a new path at test_inspect\.py:\d+", caplog.text)
    with torch.no_grad():
        compiled(torch.ones(2))
    assert "is_grad_enabled() was True, and is now False" in caplog.text


def test_only_the_chosen_logs_are_written(
    logs: Callable[[str], None], caplog: pytest.LogCaptureFixture
) -> None:
    rushlight.compile(scaled)(torch.ones(2))
    assert not caplog.records
    logs("all, -guards")
    rushlight.compile(scaled)(torch.ones(2))
    logs("+guards")
    rushlight.compile(scaled)(torch.ones(2))
    code, guards = caplog.messages
    assert "int kernel_0(" in code
    assert "x is a torch.float32 tensor [2]" in guards


def test_set_logs_turns_on_the_same_logs(
    logs: Callable[[str], None], caplog: pytest.LogCaptureFixture
) -> None:
    torch._logging.set_logs(recompiles=True, graph_breaks=True)
    compiled = rushlight.compile(scaled)
    compiled(torch.ones(2), "m"), compiled(torch.ones(2), "km")
    with pytest.warns(rushlight.FallbackWarning):
        rushlight.compile(lambda x: eval("x"))(torch.ones(2))
    assert [r.name for r in caplog.records] == ["rushlight.recompiles", "rushlight.graph_breaks"]


def test_an_unknown_log_lists_the_known_ones(logs: Callable[[str], None]) -> None:
    logs("guards,recompile")
    with pytest.raises(ValueError, match=r"'recompile'.*graph_breaks, guards, output_code"):
        rushlight.compile(scaled)(torch.ones(2))


def test_a_compiled_call_shows_by_name_in_the_profiler() -> None:
    function, module = rushlight.compile(scaled), rushlight.compile(nn.Tanh())
    function(torch.ones(2)), module(torch.ones(2))
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        function(torch.ones(2)), function(torch.ones(2)), module(torch.ones(2))
    names = [event.name for event in profile.events() if "rushlight" in event.name]
    assert names == ["rushlight: scaled", "rushlight: scaled", "rushlight: Tanh"]
