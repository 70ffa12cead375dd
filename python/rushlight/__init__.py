"""Rushlight compiles a PyTorch function, with its draws, branches and state, into one program."""

from rushlight._api import Stats, compile, reset, stats
from rushlight._core import VERSION as __version__
from rushlight._errors import CaptureError, FallbackWarning, VerificationError
from rushlight._explain import Explanation, explain, trace
from rushlight._exporting import Exported, ExportError, export
from rushlight._followed import wrap
from rushlight._graph import Graph
from rushlight._paths import limits

__all__ = [
    "CaptureError",
    "Explanation",
    "ExportError",
    "Exported",
    "FallbackWarning",
    "Graph",
    "Stats",
    "VerificationError",
    "__version__",
    "compile",
    "explain",
    "export",
    "limits",
    "reset",
    "stats",
    "trace",
    "wrap",
]
