"""`id` and `hash`, which give away an object's address. That of a new one differs in each call."""

from __future__ import annotations

import sys
import types
from typing import Any, NoReturn

from rushlight import _core
from rushlight._trace._opaque_values import Disguised
from rushlight._trace._session import current

_LASTING = (type, types.ModuleType, types.NoneType, bool)


class Address(Disguised):
    """The id of a new object, for as long as it is only hashed and compared, as by `deepcopy`."""

    __slots__ = ("target",)
    __class__ = int  # type: ignore[assignment]

    def __init__(self, target: Any) -> None:
        self.target = target

    def __hash__(self) -> int:
        return id(self.target)

    def __eq__(self, other: Any) -> bool:
        if type(other) is Address:
            return self.target is other.target
        return type(other) is int and other == id(self.target) and _refuse()


def _refuse(*_: Any) -> NoReturn:
    current().recording.ask_for_python("it needs the address of an object that it has made")


for _name in (
    "index int float repr format reduce_ex lt le gt ge neg "
    "add radd sub rsub mul rmul floordiv mod and rand or ror xor rxor lshift rshift"
).split():
    setattr(Address, f"__{_name}__", _refuse)


def _is_for_a_table(frame: Any) -> bool:
    """Whether the frame is a __hash__ that only a dict or a set will hear from."""
    if frame.f_code.co_name != "__hash__":
        return False
    while frame.f_code.co_name == "__hash__":
        frame = frame.f_back
        if frame.f_code is hash_of.__code__:
            return _is_for_a_table(frame.f_back)
    return True


def _pin(value: Any) -> bool:
    """The program may compare the number with a stored one, so the object must stay the same."""
    recording = current().recording
    recording.pin_identity(value)
    return recording.is_older(value) or isinstance(value, _LASTING)


def identity(value: Any, /) -> Any:
    caller = sys._getframe(1)
    if _is_for_a_table(caller) or _pin(value):
        return id(value)
    if caller.f_code.co_name == "__hash__":
        _refuse()
    session = current()
    session.recording.unrecorded(session.committer.note_maker, Address)
    return Address(value)


def _pin_hashed(value: Any) -> None:
    method: Any = type(value).__hash__
    if method is tuple.__hash__ or method is frozenset.__hash__:
        for item in _core.native_base(type(value)).__iter__(value):  # type: ignore[attr-defined]
            _pin_hashed(item)
    elif type(value) is types.MethodType:
        _pin_hashed((value.__func__, value.__self__))
    elif (method is object.__hash__ or type(value) is Address) and not _pin(value):
        _refuse()


def hash_of(value: Any, /) -> int:
    if not _is_for_a_table(sys._getframe(1)):
        _pin_hashed(value)
    return hash(value)


def default_hash(value: Any, /) -> int:
    return object.__hash__(value) if _is_for_a_table(sys._getframe(1)) or _pin(value) else _refuse()
