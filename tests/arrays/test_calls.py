"""The table of NumPy's calls. RUSH_LONG_TESTS=1 tries many more dtypes and layouts."""

import os

import pytest

from numpy_calls import EXACT, ROUNDED, compare, random_form

SEEDS = range(1 if os.environ.get("RUSH_LONG_TESTS", "0") == "0" else 40)
ON_INTEGERS = ("&", "|", "^", "<<", ">>", "~", "invert", "bitwise", "shift")
RAISING = {f"a {operator} 2.5" for operator in ON_INTEGERS[:5]}
LEFT_TO_PYTHON = {
    *(f"np.{name}({x})" for name in ("arcsin", "arccos", "arctanh") for x in "as"),  # which warn
    *"np.add(a, b, a); a[::-1]; np.diag(a); np.median(a); a.view(np.uint8); str(s); a.real".split(
        "; "
    ),
    *"np.average(a, 0, b[0]); np.max(a, 0, None, True); np.diff(a, 2)".split("; "),
    *"np.flip(a); round(s); divmod(s, t); s in a".split("; "),
}


@pytest.mark.parametrize("seed", SEEDS)
def test_each_call_agrees_with_numpy_on_any_dtype_layout_and_value(seed):
    for source in EXACT + ROUNDED:
        compare(source, *random_form(source, seed), seed=seed)


def test_the_calls_are_native_on_plain_values():
    def is_native(source):
        dtype = "int64" if any(name in source for name in ON_INTEGERS) else "float64"
        return not compare(source, (dtype, dtype), ("dense", "dense"), kinds=(0, 0)).host_ops

    sources = {*EXACT, *ROUNDED} - RAISING
    assert {source for source in sources if not is_native(source)} == LEFT_TO_PYTHON
