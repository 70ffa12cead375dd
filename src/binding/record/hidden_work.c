#include "binding/record/hidden_work.h"

#include "binding/limits.h"
#include "binding/run/place.h"
#include "support/memory.h"

enum { MOST_STACKS = 1000 };

typedef struct {
    PyObject *stacks, *calls;
    PyObject *note;                /* NULL once it has been called */
    const PyFrameObject *outside;  /* which makes the call */
    const PyFrameObject *plumbing; /* NULL, or a frame in which nothing counts */
    int64_t events;
} watch;

static bool says(PyObject *question, PyObject *object) {
    PyObject *answer = PyObject_CallOneArg(question, object);
    Py_XDECREF(answer);
    return answer == Py_True;
}

static bool is_plain_tensor(PyObject *object) {
    return (Py_IS_TYPE(object, (PyTypeObject *)rush_lent.Tensor) ||
            Py_IS_TYPE(object, (PyTypeObject *)rush_lent.Parameter)) &&
           rush_keys_are_plain(rush_tensor_keys(object));
}

static bool is_work(const rush_instruction *next) {
    bool any = false;
    for (int k = 0; k < next->count; k++) {
        if (!rush_is_tensor(next->operands[k])) continue;
        if (!is_plain_tensor(next->operands[k])) return false;
        any = true;
    }
    if (next->action == RUSH_CALLS || next->action == RUSH_CALLS_UNPACKED)
        return (PyCFunction_Check(next->operands[0]) ||
                Py_IS_TYPE(next->operands[0], &PyMethodDescr_Type)) &&
               says(rush_lent.is_tensor_work, next->operands[0]);
    return any && (next->action == RUSH_STORES_ITEM || next->action == RUSH_LOADS_ITEM ||
                   (next->action == RUSH_READS_OPERANDS && next->reading != RUSH_TAKES_STR &&
                    next->reading != RUSH_TAKES_REPR));
}

static void note_stack(watch *state, PyFrameObject *innermost) {
    PyObject *codes = PyList_New(0);
    PyFrameObject *frame = (PyFrameObject *)Py_NewRef(innermost);
    while (frame && frame != state->outside) {
        rush_add_row(&codes, (PyObject *)PyFrame_GetCode(frame));
        Py_SETREF(frame, PyFrame_GetBack(frame));
    }
    Py_XDECREF(frame);
    if (codes) PyList_Append(state->stacks, codes);
    Py_XDECREF(codes);
}

static void count_call(PyObject *calls, PyObject *code) {
    PyObject *known = PyDict_GetItem(calls, code);
    PyObject *count = PyLong_FromLong(known ? PyLong_AsLong(known) + 1 : 1);
    if (count) PyDict_SetItem(calls, code, count);
    Py_XDECREF(count);
}

static int trace(PyObject *capsule, PyFrameObject *frame, int event, PyObject *value);

/* A debugger or a coverage tool has the better claim to the thread's tracer, whenever it comes. */
static void stop_tracing(void) {
    if (rush_tracer_function() == trace) Py_XDECREF(rush_swap_tracer((rush_tracer){0}).object);
}

/* A debugger that takes over would not know what to do with an event for each instruction. */
static void make_way_for_tracer(const watch *state, PyFrameObject *innermost,
                                const rush_instruction *next) {
    if (next->action != RUSH_CALLS || next->operands[0] != PySys_GetObject("settrace")) return;
    PyFrameObject *frame = (PyFrameObject *)Py_NewRef(innermost);
    while (frame && frame != state->outside &&
           !PyObject_SetAttr((PyObject *)frame, RUSH_NAME("f_trace_opcodes"), Py_False))
        Py_SETREF(frame, PyFrame_GetBack(frame));
    Py_XDECREF(frame);
}

static int report(watch *state) {
    PyObject *note = state->note;
    state->note = NULL;
    PyObject *none = PyObject_CallFunctionObjArgs(note, state->stacks, state->calls, NULL);
    Py_XDECREF(none);
    return none ? 0 : -1;
}

static int trace(PyObject *capsule, PyFrameObject *frame, int event, PyObject *Py_UNUSED(value)) {
    watch *state = PyCapsule_GetContext(capsule);
    if (!state || !state->note) return 0;
    if (event == PyTrace_RETURN && frame == state->plumbing) state->plumbing = NULL;
    if (event == PyTrace_CALL && !state->plumbing) {
        PyObject *code = (PyObject *)PyFrame_GetCode(frame);
        if (says(rush_lent.is_plumbing, code))
            state->plumbing = frame;
        else if (!PyErr_Occurred() && !rush_follow_frame(frame))
            count_call(state->calls, code);
        Py_DECREF(code);
    } else if (event == PyTrace_OPCODE && !state->plumbing) {
        rush_instruction next;
        rush_decode(frame, &next);
        if (is_work(&next)) note_stack(state, frame);
        make_way_for_tracer(state, frame, &next);
        rush_resume(&next);
    }
    if (PyErr_Occurred()) return -1;
    state->events++;
    if (state->plumbing ||
        (state->events < RUSH_MOST_WATCHED_EVENTS && PyList_GET_SIZE(state->stacks) < MOST_STACKS))
        return 0;
    stop_tracing(); /* since the call may go on for hours */
    return report(state);
}

PyObject *rush_call_watching(PyObject *function, PyObject *const *arguments, size_t count,
                             PyObject *note) {
    watch state = {PyList_New(0), PyDict_New(), note, .outside = PyEval_GetFrame()};
    PyObject *capsule = state.stacks && state.calls ? PyCapsule_New(note, NULL, NULL) : NULL;
    PyObject *result = NULL;
    if (capsule) {
        PyCapsule_SetContext(capsule, &state);
        if (!rush_tracer_function() && !PyThreadState_Get()->tracing)
            Py_XDECREF(rush_swap_tracer((rush_tracer){trace, capsule}).object);
        rush_clear_error();
        result = PyObject_Vectorcall(function, arguments, count, NULL);
        PyObject *type;
        PyObject *value;
        PyObject *traceback;
        PyErr_Fetch(&type, &value, &traceback);
        stop_tracing();
        PyCapsule_SetContext(capsule, NULL); /* somebody may have kept the tracer, to put it back */
        PyErr_Restore(type, value, traceback);
    }
    if (result && state.note && report(&state)) Py_CLEAR(result);
    Py_XDECREF(capsule);
    Py_XDECREF(state.stacks);
    Py_XDECREF(state.calls);
    return result;
}
