import re
import runpy
from pathlib import Path

import pytest

import rushlight

ROOT = Path(__file__).parents[2]


def test_the_table_of_operators_is_the_lowering_tables():
    script = runpy.run_path(str(ROOT / "docs" / "list_operators.py"))
    assert script["PAGE"].read_text() == script["page"](), "run docs/list_operators.py"


def scripts_in(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.parametrize(
    "script",
    scripts_in("README.md")[:1] + scripts_in("docs/recipes.md") + scripts_in("docs/numpy.md"),
    ids=["first", "rl", "training", "sampler", "numpy"],
)
def test_a_script_of_the_manual_runs_natively(script, capsys):
    if "gymnasium" in script:
        pytest.importorskip("gymnasium")
    names = {}
    exec(script, names)
    (compiled,) = [value for value in names.values() if isinstance(value, rushlight._core.Function)]
    assert rushlight.stats(compiled).kernels
    assert not rushlight.stats(compiled).eager_calls
    assert capsys.readouterr().out
