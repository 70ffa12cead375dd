"""An LSTM that needs gradients, as plain operators. Eager's own keeps its steps out of sight."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from rushlight._trace._symbols import is_symbol

_LONGEST_UNROLLED = 128


def can_unroll(*args: Any) -> bool:
    """Takes the arguments of `torch.lstm`. A packed sequence has a tensor in second place."""
    if len(args) != 9 or isinstance(args[1], Tensor) or not torch.is_grad_enabled():
        return False
    x, state, weights, has_biases, layers, dropout, _, both_ways, batch_first = args
    if x.ndim != 3 or len(state) != 2 or any(part.ndim != 3 for part in state):
        return False
    length, count = x.shape[int(batch_first)], layers * (1 + both_ways)
    tensors = (x, *state, *weights)
    return (
        not is_symbol(length)
        and not is_symbol(dropout)
        and 0 < length <= _LONGEST_UNROLLED
        and len(weights) == count * (4 if has_biases else 2)  # more with projections
        and state[0].shape
        == state[1].shape
        == (count, x.shape[1 - batch_first], weights[1].shape[1])
        and all(tensor.is_cpu and tensor.dtype == torch.float32 for tensor in tensors)
        and any(tensor.requires_grad for tensor in tensors)
        and not torch.is_autocast_enabled("cpu")
    )


def _one_way(
    x: Tensor, hidden: Tensor, cell: Tensor, weights: Sequence[Tensor], step: int
) -> tuple[Tensor, Tensor, Tensor]:
    bias = weights[2] + weights[3] if len(weights) == 4 else None
    of_state, outputs = weights[1].t(), []
    for driven in F.linear(x, weights[0], bias).unbind()[::step]:
        enter, keep, fresh, show = torch.addmm(driven, hidden, of_state).chunk(4, 1)
        cell = keep.sigmoid() * cell + enter.sigmoid() * fresh.tanh()
        hidden = show.sigmoid() * cell.tanh()
        outputs.append(hidden)
    return torch.stack(outputs[::step]), hidden, cell


def unrolled_lstm(*args: Any) -> tuple[Tensor, Tensor, Tensor]:
    x, (hiddens, cells), weights, has_biases, layers, dropout, trains, both_ways, batch_first = args
    x = x.transpose(0, 1) if batch_first else x
    each = 4 if has_biases else 2
    runs: list[tuple[Tensor, Tensor, Tensor]] = []
    for layer in range(layers):
        if layer:
            x = F.dropout(x, dropout, trains)
        for step in (1, -1)[: 1 + both_ways]:
            k = len(runs)
            runs.append(_one_way(x, hiddens[k], cells[k], weights[k * each : (k + 1) * each], step))
        x = torch.cat([runs[-2][0], runs[-1][0]], 2) if both_ways else runs[-1][0]
    _, hiddens, cells = zip(*runs, strict=True)
    return x.transpose(0, 1) if batch_first else x, torch.stack(hiddens), torch.stack(cells)
