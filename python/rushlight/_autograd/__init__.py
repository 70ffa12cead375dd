"""Gradients inside a recording, and the graph that a call's results get."""
