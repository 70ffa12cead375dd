"""The workloads that `rushlight bench` runs when it is given no file."""

from collections.abc import Callable, Sequence
from typing import Any

Workload = tuple[Callable[..., Any], Sequence[tuple[Any, ...]]]
