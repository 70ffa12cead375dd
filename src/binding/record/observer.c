#include "binding/record/observer.h"

static int keep_operands(rush_recording *Py_UNUSED(recording), PyFrameObject *Py_UNUSED(frame),
                         rush_instruction *Py_UNUSED(next), bool Py_UNUSED(turns)) {
    return 0;
}

static int keep_iterable(rush_recording *Py_UNUSED(recording), PyFrameObject *Py_UNUSED(frame),
                         PyObject **Py_UNUSED(operand)) {
    return 0;
}

static int keep_callable(rush_recording *Py_UNUSED(recording), PyFrameObject *Py_UNUSED(frame),
                         const rush_instruction *Py_UNUSED(next)) {
    return 0;
}

static int keep_list(rush_recording *Py_UNUSED(recording), PyObject **Py_UNUSED(operand)) {
    return 0;
}

static int allow_place(rush_recording *Py_UNUSED(recording), rush_place_kind Py_UNUSED(kind),
                       const rush_reached *Py_UNUSED(owner), PyObject *Py_UNUSED(key),
                       bool Py_UNUSED(writes)) {
    return 0;
}

static void ignore_list(rush_recording *Py_UNUSED(recording), PyObject *Py_UNUSED(list)) {}

static int allow_use(rush_recording *Py_UNUSED(recording), PyObject *Py_UNUSED(list)) { return 0; }

static PyObject *find_nothing(const rush_recording *Py_UNUSED(recording),
                              PyObject *Py_UNUSED(list)) {
    return NULL;
}

static void ignore(rush_recording *Py_UNUSED(recording)) {}

static int allow(rush_recording *Py_UNUSED(recording)) { return 0; }

const rush_observer rush_idle_observer = {
    .before_instruction = keep_operands,
    .begin_loop = keep_iterable,
    .divert_call = keep_callable,
    .use_place = allow_place,
    .note_growth = ignore_list,
    .use_items = allow_use,
    .use_identity = allow_use,
    .read_items = keep_list,
    .list_buffer_in = find_nothing,
    .unwinder_of = NULL, /* asked only about what has been found */
    .note_pin = ignore,
    .note_lost_symbol = allow,
    .end_path = allow,
};
