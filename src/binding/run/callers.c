#include "binding/run/callers.h"

#include "binding/run/snapshot.h"

/* The fields of a _segments.Caller. */
enum { FUNCTION, FIRST_VALUE, SLOTS };

/* Until its last frame has been filled. */
static _Thread_local rush_callers *opening;

static PyObject *field_of(const rush_callers *callers, Py_ssize_t depth, int field) {
    return PyTuple_GET_ITEM(PyTuple_GET_ITEM(callers->callers, depth), field);
}

/* The values of the live variables, in the order of SLOTS. */
static PyObject **live_values(const rush_callers *callers, Py_ssize_t depth) {
    return callers->commit + RUSH_COMMIT_VALUES +
           PyLong_AsSsize_t(field_of(callers, depth, FIRST_VALUE));
}

static int drop_live_variables(PyObject *dead, PyObject *slots) {
    for (Py_ssize_t k = 0; k < PyTuple_GET_SIZE(slots) && PyDict_GET_SIZE(dead); k++) {
        PyObject *slot = PyTuple_GET_ITEM(slots, k);
        if (PyDict_GetItem(dead, slot) && PyDict_DelItem(dead, slot)) return -1;
    }
    return 0;
}

/* The commit has the count of the frames that the last one had too, and a dict for each frame. */
int rush_keep_dead_variables(const rush_callers *callers) {
    PyObject *news = callers->commit[RUSH_COMMIT_DEAD];
    PyObject *dead = callers->dead;
    if (news == Py_None) return 0;
    if (PyList_SetSlice(dead, PyLong_AsSsize_t(PyTuple_GET_ITEM(news, 0)), PY_SSIZE_T_MAX, NULL))
        return -1;
    for (Py_ssize_t depth = 0; depth < PyTuple_GET_SIZE(news) - 1; depth++) {
        PyObject *variables = PyTuple_GET_ITEM(news, depth + 1);
        if (depth < PyList_GET_SIZE(dead)) {
            if (PyDict_Update(PyList_GET_ITEM(dead, depth), variables)) return -1;
            continue;
        }
        PyObject *copy = PyDict_Copy(variables); /* which may be a constant of the recipe's */
        const bool failed = !copy || PyList_Append(dead, copy);
        Py_XDECREF(copy);
        if (failed) return -1;
    }
    for (Py_ssize_t depth = 0; depth < PyTuple_GET_SIZE(callers->callers); depth++)
        if (drop_live_variables(PyList_GET_ITEM(dead, depth), field_of(callers, depth, SLOTS)))
            return -1;
    Py_SETREF(callers->commit[RUSH_COMMIT_DEAD], Py_NewRef(Py_None));
    return 0;
}

/* A frame that does one instruction has its operands before the variables. */
static int operands_of(const rush_callers *callers, Py_ssize_t depth) {
    if (field_of(callers, depth, FUNCTION) != Py_None) return 0;
    PyCodeObject *code = PyFrame_GetCode(callers->frames[depth]);
    Py_DECREF(code);
    return code->co_argcount;
}

static void fill(rush_callers *callers, Py_ssize_t depth, PyFrameObject *frame) {
    callers->frames[depth] = (PyFrameObject *)Py_NewRef(frame);
    const int shift = operands_of(callers, depth);
    PyObject *slot;
    PyObject *value;
    for (Py_ssize_t at = 0; PyDict_Next(PyList_GET_ITEM(callers->dead, depth), &at, &slot, &value);)
        rush_set_frame_slot(frame, shift + (int)PyLong_AsLong(slot), value);
    PyObject *slots = field_of(callers, depth, SLOTS);
    PyObject **values = live_values(callers, depth);
    for (Py_ssize_t k = 0; k < PyTuple_GET_SIZE(slots); k++)
        rush_set_frame_slot(frame, shift + (int)PyLong_AsLong(PyTuple_GET_ITEM(slots, k)),
                            values[k]);
}

static void read_back(const rush_callers *callers, Py_ssize_t depth) {
    PyFrameObject *frame = callers->frames[depth];
    const int shift = operands_of(callers, depth);
    PyObject *dead = PyList_GET_ITEM(callers->dead, depth);
    PyObject *slot;
    PyObject *value;
    for (Py_ssize_t at = 0; PyDict_Next(dead, &at, &slot, &value);) {
        PyObject *now = rush_frame_slot_at(frame, shift + (int)PyLong_AsLong(slot));
        if (now && now != value) PyDict_SetItem(dead, slot, now);
    }
    PyObject *slots = field_of(callers, depth, SLOTS);
    PyObject **values = live_values(callers, depth);
    for (Py_ssize_t k = 0; k < PyTuple_GET_SIZE(slots); k++) {
        PyObject *now =
            rush_frame_slot_at(frame, shift + (int)PyLong_AsLong(PyTuple_GET_ITEM(slots, k)));
        if (now && now != values[k]) Py_SETREF(values[k], Py_NewRef(now));
    }
}

/* fill_frame(): gives the frame that calls it its variables. */
static PyObject *fill_frame(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    rush_callers *callers = opening;
    if (!callers) Py_RETURN_NONE;
    if (callers->depth >= 0) {
        PyFrameObject *frame = PyEval_GetFrame();
        if (!frame) return PyErr_NoMemory();
        fill(callers, callers->depth, frame);
    }
    if (++callers->depth == PyTuple_GET_SIZE(callers->callers)) opening = NULL;
    Py_RETURN_NONE;
}

/* call_inward(): does that too, and then calls the next caller or else the commit's function. */
static PyObject *call_inward(PyObject *module, PyObject *nothing) {
    const rush_callers *callers = opening;
    if (!callers) return PyErr_Format(PyExc_RuntimeError, "no call into Python is being made");
    PyObject *none = fill_frame(module, nothing);
    if (!none) return NULL;
    Py_DECREF(none);
    PyObject *next = opening ? field_of(callers, callers->depth, FUNCTION) : Py_None;
    if (next != Py_None) return PyObject_CallNoArgs(next);
    PyObject *const *commit = callers->commit;
    PyObject *arguments = PySequence_Tuple(commit[RUSH_COMMIT_ARGUMENTS]);
    PyObject *keywords =
        commit[RUSH_COMMIT_KEYWORDS] == Py_None ? NULL : commit[RUSH_COMMIT_KEYWORDS];
    PyObject *outcome =
        arguments ? PyObject_Call(commit[RUSH_COMMIT_FUNCTION], arguments, keywords) : NULL;
    Py_XDECREF(arguments);
    return outcome;
}

PyMethodDef rush_caller_functions[] = {{"call_inward", call_inward, METH_NOARGS, NULL},
                                       {"fill_frame", fill_frame, METH_NOARGS, NULL},
                                       {0}};

PyObject *rush_open_callers(rush_callers *callers) {
    static PyObject *start;
    if (!start) start = PyCFunction_New(rush_caller_functions, NULL);
    callers->depth = -1;
    callers->outer = opening; /* which a signal handler has interrupted */
    opening = callers;
    return start;
}

void rush_close_callers(rush_callers *callers) {
    opening = callers->outer;
    while (--callers->depth >= 0) {
        read_back(callers, callers->depth);
        Py_DECREF(callers->frames[callers->depth]);
    }
}
