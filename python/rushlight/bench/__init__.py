"""Measure a compiler on your own functions. The `rushlight bench` command is built on these."""

from rushlight.bench._inputs import randomize_input
from rushlight.bench._timing import Latency, Speedup, latency_experiment, speedup_experiment

__all__ = ["Latency", "Speedup", "latency_experiment", "randomize_input", "speedup_experiment"]
