import re
import runpy
from pathlib import Path

import pytest

import rushlight

ROOT = Path(__file__).parents[2]


def test_the_table_of_operators_is_the_lowering_tables():
    script = runpy.run_path(str(ROOT / "docs" / "list_operators.py"))
    assert script["PAGE"].read_text() == script["page"](), "run docs/list_operators.py"


def test_the_page_of_warnings_is_current_and_quotes_real_ones():
    script = runpy.run_path(str(ROOT / "docs" / "list_warnings.py"))
    assert script["PAGE"].read_text() == script["page"](), "run docs/list_warnings.py"
    files = [*(ROOT / "python").rglob("*.py"), *(ROOT / "src").rglob("*.c")]
    texts = re.sub(r'"\s+f?"', "", "".join(file.read_text() for file in files))
    quoted = [row[0] for _, _, rows in script["SECTIONS"] for row in rows]
    assert [words for words in quoted if words not in texts] == []


def test_every_link_of_the_manual_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}

    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / path if path else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (
                page,
                path,
                anchor,
            )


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
