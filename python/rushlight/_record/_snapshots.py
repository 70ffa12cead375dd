"""A snapshot of a commit point: a `Point`, which is the same in every call, and a list of values.

The segment that goes on from there takes the values as its arguments, and so guards them.
"""

from __future__ import annotations

import dataclasses
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from rushlight._record import _counters, _dead_variables
from rushlight._record._bytecode import flow_of
from rushlight._record._frames import is_mortal, only_returns
from rushlight._record._rebuilding import count_from, iterator_again
from rushlight._record._resume_code import Position, Step, resume_code, resume_function
from rushlight._record._tables import TableIterator
from rushlight._trace._frames import INSTALLED_FOLDERS, is_own
from rushlight._trace._session import Deferred, Session, active
from rushlight._trace._symbols import MOST_SEPARATE_TURNS

_FIXED = (
    int,
    bool,
    range,
    type,
    types.NoneType,
    types.BuiltinFunctionType,
    types.MethodDescriptorType,
)


class Exhausted:
    """What `next` gives for a `for` loop that ends."""


class Fixed(NamedTuple):
    value: Any


class Made(NamedTuple):
    """An iterator that the next segment makes for itself, so that its loop stays native."""

    function: Callable[..., Any]
    args: tuple[Form, ...]


Form = Fixed | Made | None  # the last stands for the next of the values
Frame = tuple[Position, tuple[Form, ...]]


class Point(NamedTuple):
    frames: tuple[Frame, ...]  # from the innermost out
    call: str | None  # the name of the call before it, if the user has not asked for that one
    has_own_caller: bool = False  # the call's function stands for the innermost frame
    raises: bool = False  # the call has raised, and its outcome is the exception

    @property
    def callers(self) -> list[Position]:
        """The frames that the call sees, from the innermost out."""
        return [each for each, _ in self.frames if not is_own(each.code.co_filename)]

    @property
    def origin(self) -> tuple[str, int] | None:
        """The innermost line that is the user's own, or else the innermost."""
        places = [(each.code.co_filename, each.line) for each in self.callers]
        own = [place for place in places if not place[0].startswith(INSTALLED_FOLDERS)]
        return next(iter(own + places), None)

    @property
    def only_returns(self) -> bool:
        return all(only_returns(position) for position, _ in self.frames)

    @property
    def is_interruption(self) -> bool:
        return bool(self.frames) and self.frames[0][0].step is Step.INTERRUPT

    def first_values(self) -> Iterator[tuple[Position, int]]:
        """Where each frame's values begin: its globals, and then its variables."""
        first = 0
        for position, forms in self.frames:
            yield position, first
            first += _count_values(forms)

    def after(self, outcome: Any) -> Point:
        """At the next instruction, if the call has entered a `with`, which an error must leave."""
        if self.raises or not self.frames:
            return self
        (position, forms), *outer = self.frames
        flow = flow_of(position.code)
        calls = position.step is Step.PUSH and flow.decode(position.offset).opname == "CALL"
        offset = flow.offset_after(position.offset)
        if not ((calls or position.step is Step.UNPACK) and flow.handler_at(offset)):
            return self
        pushed = [outcome] if calls else outcome[::-1]
        stack = (*position.stack, *[True] * len(pushed))
        position = dataclasses.replace(position, offset=offset, step=Step.INTERRUPT, stack=stack)
        return self._replace(frames=((position, (*forms, *map(Fixed, pushed))), *outer))

    @property
    def has_handler(self) -> bool:
        return any(flow_of(each.code).handler_at(each.offset) for each, _ in self.frames)


class Describer:
    """Takes the iterators of loops apart, as far as that leaves few points and the same objects."""

    def __init__(self, session: Session, kept_whole: set[int]) -> None:
        self.session, self.kept_whole = session, kept_whole
        self.values: list[Any] = []
        self.counters: list[int] = []  # the places of those among the values
        self.taken_apart: set[int] = set()
        self.rolled: list[Any] = []  # which keeps their addresses from being used again
        self.room = MOST_SEPARATE_TURNS  # each turn over a sequence is a point of its own

    def _parts(self, value: Any) -> Deferred | None:
        if not hasattr(type(value), "__next__") or id(value) in self.kept_whole:
            return None
        return None if self.session.recording.is_older(value) else iterator_again(value)

    def _turns(self, value: Any) -> int | None:
        """How many an iterator may make in all, if it only walks through sequences and dicts."""
        if type(value) is range:
            return len(value[: self.room + 1])
        if base := next((x for x in (list, tuple, str, dict) if issubclass(type(value), x)), None):
            return base.__len__(value)
        parts = self._parts(value)
        if not parts or parts.function is count_from:
            return None
        sources = [x for x in parts.args if type(x) is range or type(x) not in _FIXED]
        turns: list[Any] = [self._turns(source) for source in sources]
        return None if None in turns else max(turns, default=0)

    def _form(self, value: Any) -> Form:
        if type(value) in _FIXED:
            return Fixed(value)
        if type(value) is _counters.RangeIterator:
            self.counters.append(len(self.values))
            self.values += value.position, value.stop
            return Made(count_from, (Fixed(value.step), None, None))
        if parts := self._parts(value):
            self.taken_apart.add(id(value))
            return Made(parts.function, tuple(map(self._form, parts.args)))
        self.values.append(value)
        return None

    def of_entry(self, value: Any) -> Form:
        """For an entry of a stack."""
        if self._parts(value):
            parts = _counters.parts_of(value)
            counts = _counters.turns_left(value) is not None and TableIterator not in map(
                type, parts
            )
            if counts and all(map(self._parts, parts)):
                self.taken_apart.update(map(id, parts))
                self.rolled.append(_counters.rolled(0, value))
                return self._form(self.rolled[-1])
            if (turns := self._turns(value)) is not None and turns <= self.room:
                self.room //= turns or 1
                return self._form(value)
        self.values.append(value)
        return None

    def of_frame(self, position: Position, values: Sequence[Any]) -> Frame:
        count = 1 + len(position.variables)
        self.values += values[:count]
        return position, (None,) * count + tuple(map(self.of_entry, values[count:]))


def _count_values(forms: Sequence[Form]) -> int:
    return sum(_count_values(x.args) if isinstance(x, Made) else x is None for x in forms)


def _build(form: Form, values: Iterator[Any]) -> Any:
    if isinstance(form, Made):
        return form.function(*[_build(each, values) for each in form.args])
    return form.value if form else next(values)


def _function(position: Position, values: list[Any]) -> Callable[[], Any]:
    if session := active():
        session.recording.note_made(resume_code(position))
    return resume_function(position, *values)


class Resumer:
    """Stands for the function in a segment that starts at the point."""

    def __init__(self, point: Point, name: str) -> None:
        self.point, self.__qualname__ = point, name

    def function_for(self, given: Sequence[Any]) -> Callable[[], Any]:
        """The outcome of the call follows the point's values."""
        session = active()
        if not session:
            return rebuild(self.point, given)
        return session.recording.unhooked(_rebuild_for, session, self.point, given)


def _rebuild_for(session: Session, point: Point, given: Sequence[Any]) -> Callable[[], Any]:
    errors = {id(value): value for value in given if issubclass(type(value), BaseException)}
    session.tracebacks = [(error, error.__traceback__) for error in errors.values()]
    for value in given:
        if is_mortal(session, value):
            session.recording.note_mortal(value)
    return rebuild(point, given)


def rebuild(
    point: Point, given: Sequence[Any], dead: dict[int, Any] | None = None
) -> Callable[[], Any]:
    """Takes the frames' dead variables out of `dead`."""
    places = _dead_variables.first_places(each.code for each in point.callers[::-1])[:-1]
    source = iter(given)
    last = [given[-1]]

    def outcome() -> Any:
        if point.raises:
            raise last.pop()
        return last.pop()

    callee: Callable[[], Any] = outcome
    for position, forms in point.frames:
        values = [_build(form, source) for form in forms]
        if dead and not is_own(position.code.co_filename):
            position = _dead_variables.restored(position, values, dead, first := places.pop())
            if position.step is not Step.REPEAT:
                callee = _dead_variables.with_locals(position, callee, dead, first)
        advances = flow_of(position.code).instruction_at(position.offset)[1] == "FOR_ITER"
        if position.step is Step.REPEAT:  # the callee is the generator that its loop advances
            values.append(callee())
        elif position.step is Step.PUSH and advances and given[-1] is Exhausted:
            position, values[-1] = dataclasses.replace(position, step=Step.REPEAT), iter(())
        else:
            values.append(callee)
        callee = _function(position, values)
    return callee
