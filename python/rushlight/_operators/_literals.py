"""Sequences that PyTorch turns into tensors, reading their items behind the dispatcher's back.

A recording takes the result for a constant. So only plain numbers may get that far: a sequence
that holds tensors or symbols is assembled by operators instead.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Sequence
from typing import Any

import torch

from rushlight._torch import _private
from rushlight._trace._opaque_values import NumpyValue
from rushlight._trace._session import Session
from rushlight._trace._symbols import example, is_symbol
from rushlight._trace._tensors import real, stand_in

_LONGEST_INDEX_TUPLE = 31  # in PyTorch's treatSequenceAsTuple
_PLAIN = (int, float, complex, str, bytes)


def _is_sequence(value: Any) -> bool:
    builtin = issubclass(type(value), (list, tuple, range, collections.deque))
    return builtin or Sequence in type(value).__mro__


def _items(session: Session, sequence: Any) -> list[Any]:
    if type(sequence) in (list, tuple):
        return list(sequence)
    from rushlight._operators._modes import FunctionMode

    # Its methods may be the user's code, which must not run outside the mode.
    mode = session.recording.unrecorded(FunctionMode, session)
    return _private.call_under(mode, list, sequence)  # type: ignore[no-any-return]


def _is_numpy(value: Any) -> bool:
    return any(cls.__module__ == "numpy" for cls in type(value).__mro__)


def _listed(session: Session, data: Any) -> Any:
    """The data as nested lists."""
    if is_symbol(data) or issubclass(type(data), _PLAIN):
        return data
    if issubclass(type(data), NumpyValue):
        if hasattr(data.__class__, "__len__"):
            session.recording.ask_for_python("it makes a tensor of a list of arrays")
        return data._as_tensor()
    if isinstance(data, torch.Tensor):
        return stand_in(session, data)
    if _is_sequence(data):
        return [_listed(session, item) for item in _items(session, data)]
    if hasattr(type(data), "__len__") or not _is_numpy(data):
        session.refuse_unless_it_raises(
            f"PyTorch reads numbers from a {type(data).__name__} where no recording can see; "
            "make it a tensor or a number first"
        )
    return data


def _varies(data: Any) -> bool:
    if type(data) is list:
        return any(map(_varies, data))
    return is_symbol(data) or isinstance(data, torch.Tensor)


def _plain(data: Any) -> Any:
    return [_plain(item) for item in data] if type(data) is list else real(example(data))


def _assemble(data: Any, like: torch.Tensor) -> torch.Tensor:
    if isinstance(data, torch.Tensor):
        return data.detach().reshape(()).to(like.device, like.dtype)
    if is_symbol(data):
        return torch.scalar_tensor(data, dtype=like.dtype, device=like.device)
    if not _varies(data):
        return torch.tensor(data, dtype=like.dtype, device=like.device)
    return torch.stack([_assemble(item, like) for item in data])


def _convert(session: Session, data: Any, convert: Callable[[Any], Any]) -> Any:
    if isinstance(data, torch.Tensor):
        return convert(data)
    data = _listed(session, data)
    if not _varies(data):
        return convert(data)
    like = session.recording.unrecorded(convert, _plain(data))
    made = _assemble(data, like).reshape(like.shape).clone()
    return made.requires_grad_() if like.requires_grad else made


def make_tensor(session: Session, func: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """`torch.tensor` and its kin."""
    place = int(func.__name__ == "new_tensor")
    keyword = "obj" if func.__name__ == "asarray" else "data"
    data = args[place] if len(args) > place else kwargs.pop(keyword, None)
    before, after = [*map(real, args[:place])], args[place + 1 :]
    return _convert(session, data, lambda data: func(*before, data, *after, **kwargs))


def new_tensor(
    session: Session, func: Callable[..., Any], like: torch.Tensor, /, *args: Any, **kwargs: Any
) -> Any:
    """`Tensor.new`, which takes sizes as well as data."""
    given = (*args, *(value for name, value in kwargs.items() if name != "device"))
    if all(isinstance(value, int | torch.Size | torch.Tensor) for value in given):
        return func(like, *args, **kwargs)
    if len(args) != 1:
        session.refuse_unless_it_raises("it calls Tensor.new with keywords; use new_tensor")
        return func(like, *args, **kwargs)
    return _convert(session, args[0], lambda data: func(real(like), data, **kwargs))


def plain_index(item: Any) -> Any:
    """An integer of NumPy's indexes as Python's does."""
    is_integer = issubclass(type(item), NumpyValue) and hasattr(item.__class__, "denominator")
    return item._as_number() if is_integer else item


def _index_tensor(session: Session, item: Any, device: torch.device) -> Any:
    if issubclass(type(item), NumpyValue) and hasattr(item.__class__, "__len__"):
        return item._as_index()
    if not _is_sequence(item) and not hasattr(item.__class__, "__len__"):
        return plain_index(item)
    data = _listed(session, item)
    if type(data) is not list or not _varies(data):
        return data
    index = make_tensor(session, torch.tensor, data, device=device)
    if index.is_floating_point() or index.is_complex():
        session.refuse_unless_it_raises("it indexes by a list of floats")
        return _plain(data)
    return index if index.dtype in (torch.bool, torch.uint8) else index.long()


def _indexes_a_dimension(item: Any) -> bool:
    special = item is None or item is Ellipsis or type(item) is slice
    return special or hasattr(item.__class__, "__len__")


def with_index_tensors(session: Session, index: Any, device: torch.device) -> Any:
    """The index, with tensors for those of its sequences that vary."""
    if isinstance(index, tuple):
        return tuple([_index_tensor(session, item, device) for item in index])
    if _is_sequence(index):
        index = _items(session, index)
        if len(index) <= _LONGEST_INDEX_TUPLE and any(map(_indexes_a_dimension, index)):
            return [_index_tensor(session, item, device) for item in index]  # taken as a tuple
    return _index_tensor(session, index, device)
