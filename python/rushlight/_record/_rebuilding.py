"""How a run makes again an object that the recording has made."""

from __future__ import annotations

import collections
import functools
import gc
import inspect
import itertools
import operator
import sys
import types
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from rushlight import _core, _numpy
from rushlight._calls._addresses import Address
from rushlight._core import Role
from rushlight._record import _counters, _dead_variables
from rushlight._record._frames import NoSnapshot, read_frame
from rushlight._record._resume_code import Position, resume_function
from rushlight._record._tables import TableIterator
from rushlight._record._tape_readers import Column, ItemIterator, blame_tape
from rushlight._torch import _private
from rushlight._trace import _followed
from rushlight._trace._frames import is_own
from rushlight._trace._session import Deferred, active, current, thread

_EMPTY_AT_FIRST = (
    *(object, dict, list, set, OrderedDict, collections.defaultdict),
    *(types.SimpleNamespace, types.CellType),
)
_PLAIN_VIEWS: tuple[Any, ...] = dict.keys, dict.values, dict.items
_ORDERED_VIEWS: tuple[Any, ...] = OrderedDict.keys, OrderedDict.values, OrderedDict.items
_VIEW_OF = {type(view(OrderedDict())): view for view in (*_PLAIN_VIEWS, *_ORDERED_VIEWS)}
# By the type of an iterator: the views that it may be over.
_VIEWS_BEHIND: dict[type, tuple[Any, ...]] = {
    **{type(iter(view({}))): (view,) for view in _PLAIN_VIEWS},
    type(iter(OrderedDict())): _ORDERED_VIEWS,
}
_RESUMED_RANGE = 1  # as the site of a guess


def _make_function(parts: tuple[Any, ...], attributes: dict[str, Any]) -> Any:
    function = types.FunctionType(*parts)
    for name, value in attributes.items():
        setattr(function, name, value)
    return function


def _make_partial(function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    return functools.partial(function, *args, **keywords)


def _make_generator(position: Position, has_started: bool, /, *values: Any) -> Any:
    generator = resume_function(position, *values)()
    if has_started:
        next(generator)  # which yields again where it had
    return generator


def _finished_generator() -> Iterator[None]:
    generator = (None for _ in ())
    generator.close()
    return generator


def _generator_again(generator: Any) -> Deferred | None:
    if generator.gi_running:
        committer = current().committer
        committer.ask_for(committer.chooser.advance_of(generator))
        return None
    if not generator.gi_frame:
        return Deferred(_finished_generator, ())
    try:
        position, values, _ = read_frame(current(), generator.gi_frame, Role.SUSPENDED, [])
    except NoSnapshot:
        return None
    has_started = inspect.getgeneratorstate(generator) != inspect.GEN_CREATED
    return Deferred(_make_generator, (position, has_started, *values))


def _guard_items(source: Any) -> None:
    """In a recording, where no instruction has begun to iterate over it."""
    if session := active():
        session.recording.read_whole(source)


def count_from(step: int, start: Any, stop: Any) -> Iterator[Any]:
    session = active()
    if session and not session.recording.is_forbidden(_RESUMED_RANGE):
        return _counters.RangeIterator(_RESUMED_RANGE, start, stop, step)
    return iter(range(start, stop, step))


def _unpickle(function: Callable[..., Any], state: Any, /, *args: Any) -> Any:
    for source in args:
        _guard_items(source)
    iterator = function(*args)
    if state is not None:
        iterator.__setstate__(state)
    return iterator


def _changed_size() -> Iterator[None]:
    raise RuntimeError("dictionary changed size during iteration")
    yield


def _iterate_dict(view: Callable[[Any], Any], size: int, left: int, source: Any) -> Any:
    _guard_items(source)
    if dict.__len__(source) != size:
        return _changed_size()
    iterator = iter(view(source))
    collections.deque(itertools.islice(iterator, size - left), 0)
    return iterator


def _dict_behind(value: Any) -> Any:
    return next((x for x in gc.get_referents(value) if isinstance(x, dict)), None)


def _identities(items: list[Any]) -> list[Any]:
    return [tuple(map(id, item)) if type(item) is tuple else id(item) for item in items]


def _dict_iterator_again(iterator: Any, rest: list[Any]) -> Deferred | None:
    """It is pickled as the items to come, but must see what is assigned to them later."""
    source, wanted = _dict_behind(iterator), _identities(rest)
    size = dict.__len__(source)
    views = [
        view
        for view in _VIEWS_BEHIND[type(iterator)]
        if _identities(list(view(source))[size - len(rest) :]) == wanted
    ]
    if not views or (rest and len(views) > 1):
        return None
    return Deferred(_iterate_dict, (views[0], size, len(rest), source))


def iterator_again(iterator: Any) -> Deferred | None:
    if type(iterator) is _counters.RangeIterator:
        return Deferred(count_from, (iterator.step, iterator.position, iterator.stop))
    if type(iterator) is _counters.PartIterator:
        return Deferred(_counters.parts_at, (iterator.split, iterator.places))
    if type(iterator) is TableIterator and iterator.source:
        return Deferred(_unpickle, (iter, iterator.position, iterator.source))
    if type(iterator).__module__ not in ("builtins", "collections", "_collections"):
        return None
    try:
        function, args, *state = iterator.__reduce__()
    except (TypeError, RuntimeError):
        return None
    if type(iterator) in _VIEWS_BEHIND and _dict_behind(iterator) is not None:
        return _dict_iterator_again(iterator, args[0])
    return Deferred(_unpickle, (function, state[0] if state else None, *args))


class _TheError:
    """Stands for an exception in its own traceback, since a recipe can have no cycle."""


def _extend_traceback(error: BaseException, places: Any) -> None:
    for code, namespace, offset, line, parts in reversed(places):
        found = _dead_variables.all_variables(*parts)
        names, values = tuple(found), found.values()
        # A frame that never ran has no cells.
        others = [name for name in code.co_varnames if name not in names]
        flat = code.replace(
            co_varnames=(*names, *others),
            co_nlocals=len(names) + len(others),
            co_cellvars=(),
            co_freevars=(),
        )
        variables = tuple(error if value is _TheError else value for value in values)
        frame = _core.blank_frame(flat, namespace, variables)
        error.__traceback__ = types.TracebackType(error.__traceback__, frame, offset, line)


def _places_of(error: BaseException, known: types.TracebackType | None) -> tuple[Any, ...]:
    places, entry = [], error.__traceback__
    while entry and entry is not known:
        frame = entry.tb_frame
        if not is_own(frame.f_code.co_filename):
            names, first, found, choices = _dead_variables.for_traceback(current(), frame)
            found = {name: _TheError if x is error else x for name, x in found.items()}
            where = frame.f_code, frame.f_globals, entry.tb_lasti, entry.tb_lineno
            places.append((*where, (names, first, found, choices)))
        entry = entry.tb_next
    return tuple(places)


def traceback_again(error: BaseException, known: types.TracebackType | None) -> Deferred:
    """For an older exception that has passed through the function's frames."""
    return Deferred(_extend_traceback, (error, _places_of(error, known)))


def _make_exception(cls: Any, args: Any, places: Any, cause: Any, context: Any) -> BaseException:
    base: Any = _core.native_base(cls)
    error: BaseException = base.__new__(cls)
    error.args, error.__cause__, error.__context__ = args, cause, context
    _extend_traceback(error, places)
    return error


def _exception_again(error: BaseException) -> Deferred | None:
    # It would have the exception that the caller is handling as its context.
    if current().recording.probe(None, _callers_exception) or isinstance(error, BaseExceptionGroup):
        return None
    parts = error.args, _places_of(error, None), error.__cause__, error.__context__
    return Deferred(_make_exception, (type(error), *parts))


def _callers_exception() -> bool:
    return (thread.session.outer_exception if thread.session else sys.exception()) is not None


def _bind(method: Any, owner: Any) -> Any:
    return method.__get__(owner)


def rebuilder_of(value: Any, base: type) -> Deferred | bool | None:
    """By a call, as an empty instance (True), or not at all."""
    cls = type(value)
    if cls in (_numpy.Array, _numpy.Scalar):
        return _numpy.rebuilder_of(value)
    if cls is _numpy.Seeds:
        return value._rebuilder()  # type: ignore[no-any-return]
    if cls in (Column, ItemIterator):
        blame_tape(value)
    if cls is TableIterator and not value.source:
        current().recording.blame(value.site)
    if cls in (base, _counters.RangeIterator, _counters.PartIterator, TableIterator) and hasattr(
        cls, "__next__"
    ):
        current().met_by_recipe.add(id(value))
        current().committer.leave_making_to_python(cls)
        return (_generator_again if cls is types.GeneratorType else iterator_again)(value)
    if id(value) in current().local_dicts:
        current().met_by_recipe.add(id(value))
    if base in _EMPTY_AT_FIRST and cls is not Address:
        return True
    if issubclass(cls, BaseException):
        return _exception_again(value)
    if cls is collections.deque:
        return Deferred(cls, ((), value.maxlen))
    if cls is frozenset:
        return Deferred(cls, (tuple(value),))
    if cls is slice:
        return Deferred(cls, (value.start, value.stop, value.step))
    if cls is weakref.ref and not value.__callback__:
        return Deferred(cls, (set() if value() is None else value(),))
    if cls in _VIEW_OF:
        return Deferred(_VIEW_OF[cls], (_dict_behind(value),))
    if cls is types.MethodType:
        is_numpys = type(value.__self__) in (_numpy.Array, _numpy.Scalar)
        return Deferred(_bind if is_numpys else cls, (value.__func__, value.__self__))
    if cls in (types.BuiltinMethodType, types.MethodWrapperType):
        method: Any = getattr(_core.native_base(type(value.__self__)), value.__name__, None)
        binds = hasattr(method, "__get__") and method.__get__(value.__self__) == value
        return Deferred(_bind, (method, value.__self__)) if binds else None
    if cls is types.FunctionType:
        parts = operator.attrgetter(
            *"__code__ __globals__ __name__ __defaults__ __closure__".split()
        )
        names = "__qualname__", "__module__", "__doc__", "__kwdefaults__"
        attributes = {name: getattr(value, name) for name in names}
        return Deferred(_make_function, (parts(value), attributes))
    if cls is functools.partial:
        return Deferred(_make_partial, (value.func, value.args, value.keywords))
    if id(value) in current().tokens:
        return Deferred(ContextVar.set, (value.var, current().tokens[id(value)][1]))
    if _private.is_profiler_range(value):
        return Deferred(_private.begin_profiler_range, ())
    if cls is _private.InferenceGuard:  # the ending enters it, unless it has been left
        return Deferred(_followed.EnteredGuard, ())
    current().committer.leave_making_to_python(cls)
    return None
