"""Random autograd graphs agree with eager. RUSH_LONG_TESTS=1 or RUSH_PROGRAMS=n runs more."""

import os

import pytest

from random_autograd import difference, generate
from rushlight._autograd import _gradients, _history, _stage_log
from rushlight._torch import _autograd_graph

LONG = os.environ.get("RUSH_LONG_TESTS", "0") != "0"


def agreeing_programs(backend, first, count, **options):
    """The statistics of each."""
    statistics = []
    for seed in range(first, first + int(os.environ.get("RUSH_PROGRAMS", count))):
        if found := difference(program := generate(seed, **options), backend, statistics):
            pytest.fail(f"{found}\n{program}", pytrace=False)
    return statistics


@pytest.mark.parametrize(
    ("backend", "first", "quick", "long"),
    [("reference", 0, 300, 5000), ("native", 100_000, 8, 500)],
)
def test_graphs_agree_with_eager(backend, first, quick, long):
    statistics = agreeing_programs(backend, first, long if LONG else quick)
    assert sum(not counts.eager_calls for counts in statistics) >= 0.75 * len(statistics)


@pytest.mark.parametrize(
    ("backend", "first", "quick", "long"),
    [("reference", 0, 80, 5000), ("native", 100_000, 4, 200)],
)
def test_loops_branches_and_transforms_agree_with_eager(backend, first, quick, long):
    statistics = agreeing_programs(backend, first, long if LONG else quick, control_flow=True)
    assert (
        sum("rushlight.stage" in counts.host_ops for counts in statistics) >= len(statistics) // 5
    )


def test_so_do_the_variables_that_a_callee_finds():
    count = 1000 if LONG else 40
    statistics = agreeing_programs(
        "reference", 200_000, count, control_flow=True, reads_frames=True
    )
    assert sum(not counts.eager_calls for counts in statistics) >= len(statistics) / 2


def test_a_fault_in_the_rolled_backward_is_noticed(monkeypatch):
    monkeypatch.setattr(_stage_log.Log, "inputs_behind", lambda log, _: [0, ~min(log.older)])
    assert any(difference(generate(seed, control_flow=True), "reference") for seed in range(80))


def one_group(results, is_end, partition=_history.partition):
    if is_end.__self__.parents:  # a view is made from its base, so they cannot share a node
        return partition(results, is_end)
    return [list(_autograd_graph.nodes_behind(list(results), is_end))]


@pytest.mark.parametrize(
    ("owner", "name", "fault"),
    [
        (_history, "partition", one_group),
        (_history._Attacher, "_find_views", lambda *_: None),
        (_gradients, "_relay", lambda *_: []),
    ],
    ids=["one node for all results", "views without their bases", "gradients that stop at inputs"],
)
def test_a_fault_is_noticed(monkeypatch, owner, name, fault):
    monkeypatch.setattr(owner, name, fault)
    assert any(difference(generate(seed), "reference") for seed in range(300))
