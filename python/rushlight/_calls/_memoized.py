"""Functions under `functools.lru_cache`. A program holds only hits, each of which is a guard, and
makes them for real as it ends.

An entry cannot be taken back, so a miss first follows the function like any other. If that has no
effect, the cache is filled for real and the recording goes on. Otherwise it is a call into Python.
"""

from __future__ import annotations

import functools
import gc
import operator
import random
import types
from typing import Any

import torch

from rushlight import _core
from rushlight._calls._replacements import is_fixed, with_keywords
from rushlight._torch import _private
from rushlight._trace import _followed
from rushlight._trace._generators import generator_state
from rushlight._trace._session import Session, current
from rushlight._trace._symbols import is_symbol, pinned
from rushlight._trace._wrapped import call_once


def _keyword_mark() -> object:
    sample: Any = functools.cache(dict)
    sample(name=0)
    (key,) = next(x for x in gc.get_referents(sample) if type(x) is dict and "__wrapped__" not in x)
    return key[0]


_KEYWORD_MARK = _keyword_mark()


def _insides(cached: Any) -> tuple[Any, dict[Any, Any], dict[str, Any]]:
    """The function, the cache and its parameters. Only the garbage collector is shown the cache."""
    parts = gc.get_referents(cached)
    mark = next(place for place, part in enumerate(parts) if part is _KEYWORD_MARK)
    function, cache = sorted(parts[mark - 2 : mark], key=lambda part: type(part) is dict)
    return function, cache, cached.cache_parameters()


def _key(args: tuple[Any, ...], kwargs: dict[str, Any], typed: bool) -> Any:
    if not typed and not kwargs and len(args) == 1 and type(args[0]) in (str, int):
        return args[0]
    named = [_KEYWORD_MARK, *(x for pair in kwargs.items() for x in pair)] if kwargs else []
    return *args, *named, *(map(type, (*args, *kwargs.values())) if typed else ())


def _fixed(recording: _core.Recording, value: Any) -> Any:
    """The argument as each run will give it."""
    if type(value) in (tuple, torch.Size):
        return type(value)([_fixed(recording, item) for item in value])
    value = pinned(value)
    if isinstance(value, torch.Tensor) or not (is_fixed(value) or recording.is_older(value)):
        recording.ask_for_python(f"it calls a cached function on a {type(value).__name__}")
    recording.pin_identity(value)
    return value


def _generator_states(recording: _core.Recording) -> dict[Any, Any]:
    generators: list[Any] = [torch.default_generator, random._inst, *recording.generators()]
    with _private.modes_set_aside():
        return {generator: generator_state(generator) for generator in generators}


def _holds_symbol(recording: _core.Recording, value: Any) -> bool:
    pending, seen = [value], set()
    while pending:
        item = pending.pop()
        if is_symbol(item):
            return True
        lasting = isinstance(item, (type, types.ModuleType)) or (
            type(item) is dict and "__builtins__" in item
        )
        if id(item) not in seen and not lasting and not recording.is_older(item):
            seen.add(id(item))
            pending += gc.get_referents(item)
    return False


def _has_effects(session: Session, function: Any, args: Any, kwargs: Any) -> bool:
    """One that cannot be followed to its end may have any, which must not meet the undo."""
    recording = session.recording
    inputs = recording.inputs()

    def observe() -> Any:
        return _generator_states(recording), [_private.version_of(tensor) for tensor in inputs]

    before, had_symbols = recording.unrecorded(observe), bool(session.nodes())
    unrepeatable = session.unrepeatable
    result, wrote, is_known = _core.follow_miss(
        recording, lambda: _followed.call(recording.hold(function), args, kwargs)
    )
    session.unrepeatable = unrepeatable
    symbolic = had_symbols and recording.unrecorded(_holds_symbol, recording, result)
    is_safe = is_known or _core.has_changed_nothing(recording)
    return bool(wrote or symbolic or not is_safe or recording.unrecorded(observe) != before)


def call_cached(cached: Any, /, *args: Any, **kwargs: Any) -> Any:
    session = current()
    recording = session.recording
    recording.pin_identity(cached)
    function, cache, parameters = recording.unrecorded(_insides, cached)
    if parameters["maxsize"] == 0:
        return _followed.call(recording.hold(function), args, kwargs)
    args = _fixed(recording, args)
    kwargs = {name: _fixed(recording, value) for name, value in kwargs.items()}
    key = _key(args, kwargs, parameters["typed"])
    call = with_keywords(cached, **kwargs) if kwargs else cached
    if key not in cache:
        if (id(cache), key) in session.committer.sites:
            recording.probe(cache, operator.contains, key)
            return call_once(call, *args)
        try:
            effects = _has_effects(session, function, args, kwargs)
        except Exception:
            recording.probe(cache, operator.contains, key)
            raise
        # The earlier hits of this call, which are yet to be made, decide what it evicts.
        if effects or (len(cache) == parameters["maxsize"] and recording.is_older(cache)):
            session.committer.ask_for_miss(cache, key)
            recording.refuse("it calls a cached function whose miss has effects")
        recording.unrecorded(call, *args)
        _core.discount_hit(cached, cache)
    _, _, count = session.cache_hits.pop((id(cache), key), (None, None, 0))
    session.cache_hits[id(cache), key] = [call, args, count + 1]
    return recording.probe(cache, _core.cached_result, key)
