"""Reads a frame of a recording as a position and its values."""

from __future__ import annotations

import dataclasses
import gc
import inspect
import types
import weakref
from typing import Any, NamedTuple

import torch

from rushlight import _core
from rushlight._core import Role
from rushlight._record._bytecode import flow_of
from rushlight._record._dead_variables import need_dead_variables
from rushlight._record._resume_code import Position, Step, origin_of, original_of, prologue_length
from rushlight._trace._frames import is_own
from rushlight._trace._session import Session
from rushlight._trace._symbols import is_symbol

_EMPTY = object()
_IMMORTAL = (torch.Tensor, torch.nn.Module, type, types.ModuleType, types.FunctionType)
_MOST_SEARCHED = 100


class NoSnapshot(Exception):
    """Says why Python could not resume here."""


def _has_finalizer(value: Any) -> bool:
    callbacks = (r.__callback__ for r in weakref.getweakrefs(value) if type(r) is weakref.ref)
    return hasattr(type(value), "__del__") or weakref.finalize in map(type, callbacks)


def is_mortal(session: Session, value: Any) -> bool:
    """Whether it has a finalizer, or holds what has one. It must then live as long as in eager."""
    pending, seen = [value], set[int]()
    while pending and len(seen) < _MOST_SEARCHED:
        item = pending.pop()
        if id(item) in seen or issubclass(type(item), _IMMORTAL) or is_symbol(item):
            continue
        seen.add(id(item))
        if _has_finalizer(item):
            return True
        if type(item) in (list, tuple) or not session.recording.is_older(item):
            pending += gc.get_referents(item)[:_MOST_SEARCHED]
    return False


class FrameState(NamedTuple):
    position: Position
    values: list[Any]  # its globals, its variables and its stack
    dead: dict[int, Any]  # its other variables, by slot


def passed_slots(code: types.CodeType) -> set[int]:
    """Those that the next segment gets even if they are dead. What is only kept beside it would
    not follow a generator, nor end at `del`."""
    origin, flow = origin_of(code), flow_of(original_of(code))
    if is_own(code.co_filename):
        slots = set[int]()
    elif code.co_flags & inspect.CO_GENERATOR:
        slots = set(range(len(flow.names)))
    else:
        slots = flow.deleted_slots
    # Those that have been found mortal before.
    return slots | (set(origin.variables) - flow.alive_slots(origin.offset) if origin else set())


def _read_variables(
    session: Session, frame: types.FrameType, alive: set[int]
) -> tuple[dict[int, Any], dict[int, Any]]:
    """Those that the next segment gets, and those that are only kept."""
    need_dead_variables(session, frame)
    alive |= passed_slots(frame.f_code)
    passed: dict[int, Any] = {}
    dead: dict[int, Any] = {}
    for slot in range(len(flow_of(original_of(frame.f_code)).names)):
        if (value := _core.frame_slot(frame, slot, _EMPTY)) is not _EMPTY:
            (passed if slot in alive or is_mortal(session, value) else dead)[slot] = value
    return passed, dead if session.has_python else {}


def read_frame(
    session: Session, frame: types.FrameType, role: Role, handled: list[Any]
) -> FrameState:
    """A calling frame goes on with its callee's result, and any other with its present instruction.
    `handled` holds the exception that is being handled in the frame, and gets its caller's."""
    code, flow = frame.f_code, flow_of(frame.f_code)
    origin, shift = origin_of(code), prologue_length(code)
    state = flow.state(frame.f_lasti, role)
    handlers = flow.running_handlers(frame.f_lasti)
    in_generator = handlers and code.co_flags & inspect.CO_GENERATOR
    if not state or in_generator or any(handler.has_offset for handler in handlers):
        raise NoSnapshot(f"{code.co_qualname} is cleaning up after an exception")
    _, stack, alive = state
    variables, dead = _read_variables(session, frame, {slot for slot, _ in alive})
    entries = [_core.frame_slot(frame, slot, _EMPTY) for slot in stack]
    for handler in reversed(handlers):
        entries[handler.entry], handled[0] = handled[0], entries[handler.entry]
    offset, name = flow.instruction_at(frame.f_lasti)
    if role is Role.SUSPENDED and name in ("RESUME", "POP_TOP"):  # from 3.13 on, it has moved on
        offset, name = flow.instruction_at(offset - 1)
    step = Step.PUSH if role is Role.CALLING and name != "FOR_ITER" else Step.REPEAT
    if name == "RETURN_GENERATOR":
        if origin:
            raise NoSnapshot(f"{code.co_qualname} is about to be resumed")
        offset = flow.first_offset()
    elif role is Role.SUSPENDED:
        entries.append(None)  # for it to yield again
    offset -= shift
    if origin and offset < 0:  # it is still in the call that its prologue makes
        offset, step = origin.offset, origin.step
    if not session.recording.is_older(frame.f_globals):
        session.recording.hold(frame.f_globals)
    filled = tuple(entry is not _EMPTY for entry in entries)
    handling = tuple(handler.entry for handler in handlers)
    position = Position(original_of(code), offset, step, tuple(variables), filled, handling)
    values = [frame.f_globals, *variables.values(), *(x for x in entries if x is not _EMPTY)]
    return FrameState(position, values, dead)


def going_on(position: Position, step: Step, pops: int = 0) -> Position:
    """For a running frame whose instruction is done by a call, which takes `pops` operands."""
    kept = position.stack[: len(position.stack) - pops]
    return dataclasses.replace(position, step=step, stack=kept)


def only_returns(position: Position) -> bool:
    """Whether the frame does nothing with its callee's result but hand it on."""
    flow = flow_of(position.code)
    return (
        position.step is Step.PUSH
        and not (position.stack or position.is_generator or flow.handler_at(position.offset))
        and flow.instruction_at(flow.offset_after(position.offset))[1] == "RETURN_VALUE"
    )


def can_be_left_out(position: Position) -> bool:
    """Whether it is Rushlight's own frame, and has no work left and nothing to keep alive."""
    holds_nothing = all(map(flow_of(position.code).is_shared, position.variables))
    return is_own(position.code.co_filename) and holds_nothing and only_returns(position)
