"""Functions that stay Python in a program, and run once per call however often it is retried."""

from __future__ import annotations

import functools
import random
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch

from rushlight._core import Kind
from rushlight._torch import _private
from rushlight._torch._user_modes import Modes, current_modes, entered
from rushlight._trace._session import Session, active, current
from rushlight._trace._symbols import example
from rushlight._trace._tensors import real


class _Entry(NamedTuple):
    """What a wrapped call did, for a later attempt at the same call of the compiled function."""

    result: Any
    outline: Any
    leaves: list[Any]
    written: dict[int, torch.Tensor]  # by place among its tensors
    states: list[tuple[Any, Any]]
    taken_back: list[Callable[[], Any]]  # each repeats a change to what the function itself uses


class _Resized(Exception):
    """A wrapped call changed a tensor's layout, which was taken back and cannot be repeated."""


class Collective(NamedTuple):
    """Marks a function that writes its tensors without moving their version counters."""

    function: Callable[..., Any]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


class _InModes(NamedTuple):
    """A native run enters no `with` block, so a call from inside one brings its modes along."""

    function: Callable[..., Any]
    modes: Modes

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with entered(self.modes):
            return self.function(*args, **kwargs)


def _outline(value: Any, tensors: Sequence[torch.Tensor], leaves: list[Any]) -> Any:
    """Moves a result's tensors and numbers to `leaves`. The rest must be the same in each run."""
    if isinstance(value, torch.Tensor):
        for place, tensor in enumerate(tensors):
            if tensor is value:
                return "given", place
    if isinstance(value, torch.Tensor) or type(value) in (int, float, bool):
        leaves.append(value)
        return "leaf", len(leaves) - 1
    if type(value) is dict:
        return dict, tuple((key, _outline(item, tensors, leaves)) for key, item in value.items())
    if isinstance(value, tuple) or type(value) is list:
        return type(value), tuple(_outline(item, tensors, leaves) for item in value)
    return (
        ("fixed", value) if value is None or type(value) in (str, bytes) else ("other", id(value))
    )


def _rebuild(outline: Any, tensors: Sequence[torch.Tensor], leaves: Sequence[Any]) -> Any:
    kind, content = outline
    if kind in ("given", "leaf"):
        return (tensors if kind == "given" else leaves)[content]
    if kind == "fixed":
        return content
    if kind == "other":
        current().recording.refuse(
            "a wrapped function returns something other than tensors, numbers and text"
        )
    if kind is dict:
        return {key: _rebuild(item, tensors, leaves) for key, item in content}
    items = [_rebuild(item, tensors, leaves) for item in content]
    return kind(*items) if hasattr(kind, "_fields") else kind(items)


def _state_of(generator: Any) -> Any:
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state()


def _replay(entry: _Entry, tensors: Sequence[torch.Tensor]) -> None:
    with torch.no_grad():
        for place, contents in entry.written.items():
            tensors[place].copy_(contents)
        for change in entry.taken_back:
            change()
    for generator, state in entry.states:
        (generator.setstate if isinstance(generator, random.Random) else generator.set_state)(state)


def _differ(tensor: torch.Tensor, other: torch.Tensor) -> bool:
    places = [(x.data_ptr(), x.shape, x.stride()) for x in (tensor, other)]
    return places[0] != places[1]


@contextmanager
def _layouts_kept(tensors: Sequence[torch.Tensor]) -> Iterator[None]:
    layouts = [tensor.detach() for tensor in tensors]
    try:
        yield
    finally:
        changed = [pair for pair in zip(tensors, layouts, strict=True) if _differ(*pair)]
        for tensor, layout in changed:
            tensor.data = layout
        if changed:
            raise _Resized


def run_logged(
    log: list[_Entry],
    number: int,
    call: tuple[Any, ...],
    tensors: Sequence[torch.Tensor],
    generators: list[Any],
) -> tuple[Any, list[Any]]:
    """Makes wrapped call `number`, unless an earlier attempt has; gives its outline and leaves."""
    if number >= len(log):
        function, args, kwargs = call
        versions = [_private.version_of(tensor) for tensor in tensors]
        try:
            with _layouts_kept(tensors):
                result = function(*args, **kwargs)
        except Exception as error:
            log.append(_Entry(error, None, [], {}, [], []))
            raise
        leaves: list[Any] = []
        written = {
            place: tensor.detach().clone()
            for place, tensor in enumerate(tensors)
            if isinstance(function, Collective) or _private.version_of(tensor) != versions[place]
        }
        states = [(generator, _state_of(generator)) for generator in generators]
        log.append(_Entry(result, _outline(result, tensors, leaves), leaves, written, states, []))
    else:
        _replay(log[number], tensors)
    if log[number].outline is None:
        raise log[number].result
    return log[number].outline, log[number].leaves


def _tensors_in(value: Any) -> list[torch.Tensor]:
    found = {id(x): x for x in _private.tree_flatten(value)[0] if isinstance(x, torch.Tensor)}
    return list(found.values())


def _call_again(
    session: Session, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """The function runs as Python now, after an attempt that had made some of its wrapped calls."""
    if session.replayed == len(session.log):
        return function(*args, **kwargs)
    entry: _Entry = session.log[session.replayed]
    session.replayed += 1
    if session.replayed == len(session.log):
        session.recording.stop_replaying()
    if isinstance(entry.result, _Resized):
        return function(*args, **kwargs)
    tensors = _tensors_in((args, kwargs))
    _replay(entry, tensors)
    if entry.outline is None:
        raise entry.result
    return tensors[entry.outline[1]] if entry.outline[0] == "given" else entry.result


def _record_call(session: Session, kind: Kind, call: tuple[Any, ...]) -> Any:
    recording = session.recording
    if recording.follows_miss:  # the cache will be filled by a run that is not recorded
        recording.refuse("it calls a wrapped function from a cached one")
    if session.assigned_data and kind is Kind.WRAPPED:
        recording.refuse("it calls a wrapped function after assigning to a tensor's .data")
    function = call[0].function if isinstance(call[0], Collective) else call[0]
    name = getattr(function, "__qualname__", type(function).__name__)
    if kind is Kind.WRAPPED and function is call[0] and current_modes() != session.outer_modes:
        call = _InModes(function, current_modes()), *call[1:]
    with _private.modes_set_aside():
        given = {id(real(tensor)) for tensor in _tensors_in(call)}
        others = (
            [t for t in recording.inputs() if id(t) not in given] if kind is Kind.WRAPPED else []
        )
        before = [(t, _private.version_of(t), t.detach().clone()) for t in others]
        try:
            outline, leaves, tensors = recording.call_on_host(kind, name, call, (), None)
        except _Resized:
            recording.refuse(f"the wrapped {name} resizes a tensor, or replaces its memory")
        changed = [(t, copy) for t, version, copy in before if _private.version_of(t) != version]
        if changed:
            for tensor, copy in changed:
                repeat = functools.partial(tensor.copy_, tensor.detach().clone())
                session.log[-1].taken_back.append(repeat)
                tensor.detach().copy_(copy)
            recording.refuse(
                f"the wrapped {name} writes to a tensor that it was not given; "
                "pass it as an argument"
            )
        if any(isinstance(leaf, torch.Tensor) and real(leaf).requires_grad for leaf in leaves):
            session.log.pop()
            recording.refuse(f"gradients would have to pass through the wrapped {name}")
    return _rebuild(outline, tensors, leaves)


def call_once(
    function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], kind: Kind = Kind.WRAPPED
) -> Any:
    session = active()
    if not session:
        return function(*args, **kwargs)
    recording = session.recording
    if recording.replays_only:
        return recording.unrecorded(_call_again, session, function, args, kwargs)
    return recording.unrecorded(_record_call, session, kind, (function, args, kwargs))


def call_undoable(function: Any, args: tuple[Any, ...], generator: Any) -> Any:
    """Records a call that does nothing but read or set the state of `generator`."""
    recording = current().recording

    def record() -> Any:
        plain = function, _private.tree_map(lambda arg: real(example(arg)), args)
        with _private.modes_set_aside():
            _, leaves, _ = recording.call_on_host(
                Kind.UNDOABLE, function.__qualname__, (function, args, {}), (generator,), plain
            )
        return tuple(leaves) if len(leaves) > 1 else next(iter(leaves), None)

    return recording.unrecorded(record)


def warn_from(filename: str, line: int, module: str, message: Any, category: Any) -> None:
    """`warnings.warn` for a frame that no longer exists."""
    registry = (
        vars(sys.modules[module]).setdefault("__warningregistry__", {})
        if module in sys.modules
        else None
    )
    warnings.warn_explicit(message, category or UserWarning, filename, line, module, registry)
