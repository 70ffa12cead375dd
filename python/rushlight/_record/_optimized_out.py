"""What a frame shows for a dead variable, to a reader that _calls/_frame_readers.py has missed."""

from __future__ import annotations

import warnings
import weakref
from typing import TYPE_CHECKING, Any, NoReturn

from rushlight import _core
from rushlight._errors import CaptureError, FallbackWarning

if TYPE_CHECKING:
    from rushlight._record._commits import Segments

_PROBLEM = (
    "a variable is read from the frame of a compiled function, but has been optimized out. Later "
    "calls keep it. So does the first, if the function mentions the code that reads it."
)


class OptimizedOut:
    """Any use of it has the function keep its variables from then on, and is never silent."""

    __slots__ = ("_function",)

    def __init__(self, function: Segments) -> None:
        self._function = weakref.ref(function)
        _core.untrack(self)  # or whoever searches gc.get_objects() would use it

    def _note_use(self) -> None:
        if function := self._function():
            function.keep_dead_variables()

    def _note_glance(self) -> None:
        """A debugger or a report of an error has to go on."""
        self._note_use()
        warnings.warn(_PROBLEM, FallbackWarning, stacklevel=3)

    def __repr__(self) -> str:
        self._note_glance()
        return "<optimized out>"

    def __getattr__(self, name: str) -> NoReturn:
        self._note_glance()
        raise AttributeError(_PROBLEM)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        self._note_glance()
        return OptimizedOut


def _use(value: OptimizedOut, *_: Any) -> NoReturn:
    value._note_use()
    raise CaptureError(_PROBLEM)


for _name in (
    "call eq lt le gt ge bool format reduce_ex len iter getitem setitem index int float "
    "neg add radd sub rsub mul rmul truediv rtruediv pow matmul"
).split():
    setattr(OptimizedOut, f"__{_name}__", _use)
