"""Rushlight compiles a PyTorch function, with its draws, branches and state, into one program."""

from rushlight._api import Stats, compile, stats
from rushlight._core import VERSION as __version__
from rushlight._driver._capture import reset
from rushlight._errors import CaptureError, FallbackWarning, VerificationError
from rushlight._exporting import Exported, ExportError, export
from rushlight._inspect._explain import Explanation, explain, trace
from rushlight._record._paths import limits
from rushlight._report._graph import Graph
from rushlight._trace._followed import wrap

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
