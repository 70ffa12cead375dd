"""What a recording sees of a value that keeps changing, and is guarded by its type alone.

The hook leaves nearly every use to Python before it gets here: see src/binding/record/opaque.h.
"""

from __future__ import annotations

from typing import Any, NoReturn

from rushlight._trace._session import current


class Disguised:
    """Its `__class__` is the one that the function must see."""

    __slots__ = ()


class NumpyValue(Disguised):
    """Stands for an array or a scalar: see _numpy/_values.py."""

    __slots__ = ()

    def _as_tensor(self) -> Any:
        """In its own dtype, and an array's in the same memory."""
        raise NotImplementedError

    def _as_index(self) -> Any:
        """An array, for indexing a tensor."""
        raise NotImplementedError

    def _as_number(self) -> Any:
        """Itself, if it has dimensions."""
        raise NotImplementedError


class Opaque(Disguised):
    __slots__ = ("__weakref__", "_class")

    def __init__(self, cls: type) -> None:
        self._class = cls

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._class


def _use(*_: Any) -> NoReturn:
    current().recording.ask_for_python("it uses a value that keeps changing")


for _name in (
    "call getattr eq ne lt le gt ge hash bool repr str format reduce reduce_ex sizeof dir "
    "len getitem contains index int float complex round add radd mul rmul mod rmod"
).split():
    setattr(Opaque, f"__{_name}__", _use)
