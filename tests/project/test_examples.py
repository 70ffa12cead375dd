"""The examples check themselves against eager; these tests run them as scripts."""

import runpy
import sys
from pathlib import Path

import pytest
import torch

EXAMPLES = Path(__file__).parents[2] / "examples"


def output_of(name, capsys):
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    return capsys.readouterr().out


def test_demo_agrees_with_eager(capsys):
    output = output_of("demo", capsys)
    assert "results: identical to eager" in output
    assert "generator state: identical to eager" in output


@pytest.mark.parametrize("name", ["rl_environment", "random_branch", "trimmed_attention"])
def test_example_runs_natively(name, capsys):
    output = output_of(name, capsys)
    assert "as in eager" in output
    assert "eager_calls=0" in output
    assert "host_ops=[]" in output


def test_a_controller_learns_through_a_rolled_loop(capsys):
    output = output_of("train_controller", capsys)
    assert "eager_calls=0" in output
    assert "rushlight.stage" in output


def test_ppo_learns_cartpole_both_ways(capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["ppo_cartpole.py", "12"])
    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)
    output = output_of("ppo_cartpole", capsys)
    assert output.count("12,288 steps") == 2
    assert "s with compiling, against" in output
