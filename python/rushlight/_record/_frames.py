"""Reads a frame of a recording as a position and its values."""

from __future__ import annotations

import dataclasses
import gc
import inspect
import types
import weakref
from typing import Any

import torch

from rushlight import _core
from rushlight._core import Role
from rushlight._record._bytecode import flow_of
from rushlight._record._resume_code import Position, Step, origin_of, prologue_length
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


def read_frame(
    session: Session, frame: types.FrameType, role: Role, handled: list[Any]
) -> tuple[Position, list[Any]]:
    """The values are the frame's globals, its variables and its stack. A calling frame goes on with
    its callee's result, and any other with its present instruction. `handled` holds the exception
    that is being handled in the frame, and gets the one of its caller."""
    code, flow = frame.f_code, flow_of(frame.f_code)
    origin, shift = origin_of(code), prologue_length(code)
    state = flow.state(frame.f_lasti, role)
    handlers = flow.running_handlers(frame.f_lasti)
    in_generator = handlers and code.co_flags & inspect.CO_GENERATOR
    if not state or in_generator or any(handler.has_offset for handler in handlers):
        raise NoSnapshot(f"{code.co_qualname} is cleaning up after an exception")
    _, stack, alive = state
    original = origin.code if origin else code
    slots = range(len(flow_of(original).names))
    wanted = {slot for slot, _ in alive}
    if origin:  # it has been found mortal before
        wanted |= set(origin.variables) - flow_of(original).alive_slots(origin.offset)
    variables = {
        slot: value
        for slot in slots
        if (value := _core.frame_slot(frame, slot, _EMPTY)) is not _EMPTY
        and (slot in wanted or is_mortal(session, value))
    }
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
    position = Position(original, offset, step, tuple(variables), filled, handling)
    return position, [
        frame.f_globals,
        *variables.values(),
        *(x for x in entries if x is not _EMPTY),
    ]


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
        and all(flow.is_shared(slot) for slot in position.variables)
    )
