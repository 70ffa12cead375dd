"""`torch.compile(backend="rushlight")`: each graph that Dynamo finds is recorded like any function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from rushlight import _private
from rushlight._api import compile


def compile_graph(
    graph: torch.fx.GraphModule, _: Sequence[Any], **settings: Any
) -> Callable[..., Any]:
    _private.generate_code(graph)
    return compile(graph, mode=settings.get("mode"))  # type: ignore[no-any-return]
