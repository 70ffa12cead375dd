"""State that cuDNN keeps for itself, which no recording can undo or repeat."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from rushlight._trace._session import Session

RECURRENT = frozenset({"lstm", "gru", "rnn_tanh", "rnn_relu"})


def vet_recurrent(session: Session, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
    """Refuses a call that would use the random state of cuDNN's dropout, before it does."""
    tensor = args[0] if args else kwargs.get("input", kwargs.get("data"))
    if not isinstance(tensor, torch.Tensor) or not tensor.is_cuda:
        return
    packed = "batch_sizes" in kwargs or (len(args) > 3 and isinstance(args[3], list | tuple))
    given = dict(zip(("dropout", "train"), args[5 + packed :], strict=False), **kwargs)
    if given.get("train") and given.get("dropout") and _uses_cudnn(session, tensor):
        session.recording.refuse(
            "it trains an RNN with dropout, whose random state cuDNN keeps; "
            "use single layers with nn.Dropout between them"
        )


def _uses_cudnn(session: Session, tensor: torch.Tensor) -> bool:
    return bool(session.recording.unrecorded(torch.backends.cudnn.is_acceptable, tensor))
