"""Which frames are the package's own."""

import os

PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_BENCHMARKS = os.path.join(PACKAGE, "bench") + os.sep


def is_own(file: str) -> bool:
    """The built-in workloads are programs like any user's."""
    return file.startswith(PACKAGE) and not file.startswith(_BENCHMARKS)
