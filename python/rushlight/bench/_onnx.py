"""ONNX Runtime as an engine, for modules that take tensors and keep no state."""

from __future__ import annotations

import importlib
import importlib.util
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from rushlight.bench._settings import UsageError

_PACKAGES = ("onnxruntime", "onnxscript")


def check_onnx() -> None:
    if not all(map(importlib.util.find_spec, _PACKAGES)):
        raise UsageError(f"this engine needs: pip install {' '.join(_PACKAGES)}")


def _session_for(module: nn.Module, args: tuple[Tensor, ...]) -> Any:
    runtime = importlib.import_module("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Its threads would otherwise spin through the other engine's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    program: Any = torch.onnx.export(module, args, dynamo=True, verbose=False)
    return runtime.InferenceSession(program.model_proto.SerializeToString(), options)


def onnx_engine(module: Any) -> Callable[..., Any]:
    """Exports once for each set of sizes. Several results come as a flat tuple."""
    if not isinstance(module, nn.Module):
        raise UsageError("onnxruntime takes only a workload that is an nn.Module, in inference")
    sessions: dict[tuple[torch.Size, ...], tuple[Any, list[str]]] = {}

    def run(*args: Tensor) -> Any:
        sizes = tuple(arg.shape for arg in args)
        if sizes not in sessions:
            session = _session_for(module, args)
            sessions[sizes] = session, [given.name for given in session.get_inputs()]
        session, names = sessions[sizes]
        arrays = session.run(None, dict(zip(names, map(Tensor.numpy, args), strict=True)))
        results = tuple(map(torch.from_numpy, arrays))
        return results[0] if len(results) == 1 else results

    return run
