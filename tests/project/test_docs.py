import runpy
from pathlib import Path


def test_the_table_of_operators_is_the_lowering_tables():
    script = runpy.run_path(str(Path(__file__).parents[2] / "docs" / "list_operators.py"))
    assert script["PAGE"].read_text() == script["page"](), "run docs/list_operators.py"
