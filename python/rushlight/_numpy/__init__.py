"""NumPy's arrays, scalars and generators in a recording, as ATen's operators and symbols."""

from rushlight._numpy import (  # noqa: F401 (each fills its part of the table)
    _constructors,
    _indexing,
    _linalg,
    _protocols,
    _random,
    _reductions,
    _shapes,
    _ufuncs,
)
from rushlight._numpy._calls import call, replacement_for
from rushlight._numpy._seeds import Seeds
from rushlight._numpy._values import (
    Array,
    IndexedByArray,
    Scalar,
    constant_scalar,
    number_for_torch,
    rebuilder_of,
    stand_in_for,
)

__all__ = [
    "Array",
    "IndexedByArray",
    "Scalar",
    "Seeds",
    "call",
    "constant_scalar",
    "number_for_torch",
    "rebuilder_of",
    "replacement_for",
    "stand_in_for",
]
