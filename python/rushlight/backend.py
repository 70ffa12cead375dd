"""`torch.compile(backend="rushlight")`: each graph from Dynamo is recorded like any function."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from rushlight._api import compile
from rushlight._torch import _private
from rushlight._trace import _followed


def _settle_custom_functions(graph: torch.fx.GraphModule) -> None:
    """Dynamo's node for a custom Function defines a class on every call, which no program can."""
    for node in graph.graph.nodes:
        if getattr(node.target, "__name__", "") != "autograd_function_apply":
            continue
        if not node.kwargs.get("dirty_idx"):
            forward, backward = (getattr(graph, part.target) for part in node.args[:2])
            fixed = node.kwargs["non_differentiable_idx"]
            node.target = _followed.custom_function(forward, backward, tuple(fixed))
            node.args, node.kwargs = node.args[2:], {}


def _settle_control_flow(graph: torch.fx.GraphModule) -> None:
    plain = {
        torch.ops.higher_order.cond: _followed.cond,
        torch.ops.higher_order.while_loop: _followed.while_loop,
    }
    for node in graph.graph.nodes:
        node.target = plain.get(node.target, node.target)


def compile_graph(graph: torch.fx.GraphModule, _: Sequence[Any], **settings: Any) -> Any:
    for module in graph.modules():
        if isinstance(module, torch.fx.GraphModule):
            _settle_custom_functions(module)
            _settle_control_flow(module)
            _private.generate_code(module)
    return compile(graph, mode=settings.get("mode"))
