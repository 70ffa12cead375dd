"""What an export calls its arguments, results and state."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable

from rushlight._exporting.trees import Route

_LONGEST_NAME = 200


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else "_" for c in text)


def distinct(names: Iterable[str]) -> list[str]:
    """A name that is taken, also by safetensors itself, gets a number."""
    taken = {"__metadata__": None}
    for name in (printable(name[:_LONGEST_NAME]) for name in names):
        copies = itertools.chain([name], (f"{name}.{k}" for k in itertools.count(2)))
        taken[next(copy for copy in copies if copy not in taken)] = None
    return list(taken)[1:]


def state_name(spelling: str) -> str:
    """As a state_dict would have it: `self.layers[0].weight` becomes `layers.0.weight`."""
    dotted = re.sub(r"\[(?:'([^']*)'|(\w+))\]", lambda m: f".{m[1] or m[2] or ''}", spelling)
    return re.sub(r"^(self|function)\.", "", dotted)


def argument_name(route: Route) -> str:
    return ".".join(map(str, route))


def result_name(route: Route) -> str:
    is_named = route and isinstance(route[0], str)
    return argument_name(route if is_named else ("result", *route))
