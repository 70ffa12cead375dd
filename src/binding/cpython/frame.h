/* The interpreter's frame, which each version of CPython lays out differently. Only the cpython*.c
 * files include this. */
#ifndef RUSH_BINDING_CPYTHON_FRAME_H
#define RUSH_BINDING_CPYTHON_FRAME_H

#include "binding/cpython/cpython.h"

#include <opcode.h>

#define Py_BUILD_CORE
#include <internal/pycore_frame.h>

#if RUSH_PYTHON >= 313
#include <internal/pycore_signal.h>
#endif

#if RUSH_PYTHON >= 314
#include <internal/pycore_interpframe_structs.h>

/* A local variable or an entry of the value stack. Its lowest bit is set if it owns no reference,
 * and CPython counts on that bit being set for immortal objects. */
typedef _PyStackRef rush_frame_slot;

enum { RUSH_SLOT_BORROWS = 1 };

static inline PyObject *rush_slot_object(rush_frame_slot slot) {
    return (PyObject *)(slot.bits & ~(uintptr_t)RUSH_SLOT_BORROWS);
}

static inline void rush_set_slot(rush_frame_slot *slot, PyObject *object) {
    rush_frame_slot old = *slot;
    slot->bits = (uintptr_t)Py_NewRef(object) | (_Py_IsImmortal(object) ? RUSH_SLOT_BORROWS : 0);
    if (!(old.bits & RUSH_SLOT_BORROWS)) Py_DECREF(rush_slot_object(old));
}
#else
typedef PyObject *rush_frame_slot;

static inline PyObject *rush_slot_object(rush_frame_slot slot) { return slot; }

static inline void rush_set_slot(rush_frame_slot *slot, PyObject *object) {
    Py_XSETREF(*slot, Py_NewRef(object));
}
#endif

/* Borrowed. */
static inline PyCodeObject *rush_frame_code(PyFrameObject *frame) {
    PyCodeObject *code = PyFrame_GetCode(frame);
    Py_DECREF(code);
    return code;
}

/* The argument of the instruction at `offset`, with the bytes that its prefixes supply. Bytecode
 * from PyCode_GetCode has zeros in its caches, so none of those looks like a prefix. */
static inline int rush_argument_at(const uint8_t *bytecode, int offset) {
    bool prefixed = offset && bytecode[offset - 2] == EXTENDED_ARG;
    return (prefixed ? rush_argument_at(bytecode, offset - 2) << 8 : 0) | bytecode[offset + 1];
}

/* One past the last entry of the value stack, for a frame that is stopped at an opcode event. NULL,
 * perhaps with an exception, if that cannot be worked out. */
rush_frame_slot *rush_stack_top(PyFrameObject *frame);

#endif
