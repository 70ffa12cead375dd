"""`trace`, `explain` and `rushlight doctor`."""
