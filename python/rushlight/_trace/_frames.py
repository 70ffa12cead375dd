"""Which frames are the package's own, and what their slots are called."""

import os
import types

PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_BENCHMARKS = os.path.join(PACKAGE, "bench") + os.sep


def is_own(file: str) -> bool:
    """The built-in workloads are programs like any user's."""
    return file.startswith(PACKAGE) and not file.startswith(_BENCHMARKS)


def variable_names(code: types.CodeType) -> tuple[str, ...]:
    """By slot."""
    cells = [name for name in code.co_cellvars if name not in code.co_varnames]
    return (*code.co_varnames, *cells, *code.co_freevars)
