"""The allowed list, and what a recording calls in place of C functions."""
