#include "binding/run/callers.h"

#include "binding/run/snapshot.h"
#include "support/memory.h"

/* The fields of a _segments.Caller. */
enum { FUNCTION, LAYOUT };

typedef struct {
    int first_dead, slot_count;  /* and then the places below */
    int first_value, live_count; /* among the commit's values */
    int live_slots[];
} layout;

/* The frames are a list of those that callees have kept, each followed by its count of operands. */
enum { LOCALS_PLACE, FRAMES_PLACE, MORE_PLACES };

/* Until its last frame has been filled. */
static _Thread_local rush_callers *opening;

_Thread_local const rush_dead_variables *rush_dead_of_call;

static void let_go_from(rush_dead_variables *dead, int first) {
    for (int k = first; k < dead->count; k++) Py_CLEAR(dead->slots[k]);
    dead->count = RUSH_MIN(dead->count, first);
}

static void extend_to(rush_dead_variables *dead, int count) {
    if (count > dead->capacity) {
        dead->capacity = 2 * count;
        PyObject **slots = (PyObject **)rush_allocate(sizeof(void *) * (size_t)dead->capacity);
        for (int k = 0; k < dead->count; k++) slots[k] = dead->slots[k];
        free((void *)dead->slots);
        dead->slots = slots;
    }
    while (dead->count < count) dead->slots[dead->count++] = NULL;
}

/* The commit has how many slots its frames share with the last one's, then places and values.
 * The complement of a place goes with the parts of a Choice: see _record/_choices.py. */
void rush_keep_dead_variables(rush_dead_variables *dead, PyObject **commit) {
    PyObject *news = commit[RUSH_COMMIT_DEAD];
    if (news == Py_None) return;
    let_go_from(dead, (int)PyLong_AsLong(PyTuple_GET_ITEM(news, 0)));
    for (Py_ssize_t k = 1; k < PyTuple_GET_SIZE(news); k += 2) {
        int place = (int)PyLong_AsLong(PyTuple_GET_ITEM(news, k));
        PyObject *value = PyTuple_GET_ITEM(news, k + 1);
        if (place < 0) {
            const long chosen = PyLong_AsLong(PyTuple_GET_ITEM(value, 0));
            if (!chosen) continue;
            place = ~place;
            value = PyTuple_GET_ITEM(value, chosen);
        }
        extend_to(dead, place + 1);
        Py_XSETREF(dead->slots[place], Py_NewRef(value));
    }
    Py_SETREF(commit[RUSH_COMMIT_DEAD], Py_NewRef(Py_None));
}

PyObject *rush_dict_of_dead_variables(const rush_dead_variables *dead) {
    PyObject *found = PyDict_New();
    for (int k = 0; found && k < dead->count; k++) {
        if (!dead->slots[k]) continue;
        PyObject *place = PyLong_FromLong(k);
        if (!place || PyDict_SetItem(found, place, dead->slots[k])) Py_CLEAR(found);
        Py_XDECREF(place);
    }
    return found;
}

/* dead_variables(): those of the innermost call that has come to a commit point, by place. */
static PyObject *dead_variables(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    return rush_dead_of_call ? rush_dict_of_dead_variables(rush_dead_of_call) : PyDict_New();
}

void rush_drop_dead_variables(rush_dead_variables *dead) {
    let_go_from(dead, 0);
    free((void *)dead->slots);
    *dead = (rush_dead_variables){0};
}

static PyObject *field_of(const rush_callers *callers, Py_ssize_t depth, int field) {
    return PyTuple_GET_ITEM(PyTuple_GET_ITEM(callers->callers, depth), field);
}

static const layout *layout_of(const rush_callers *callers, Py_ssize_t depth) {
    return (const layout *)PyBytes_AS_STRING(field_of(callers, depth, LAYOUT));
}

/* In eager the frames of earlier calls are the running one, so they get its variables. */
static void refresh(PyObject *kept, const layout *frame, PyObject **values, PyObject **dead) {
    for (Py_ssize_t k = PyList_GET_SIZE(kept) - 2; k >= 0; k -= 2) {
        PyFrameObject *earlier = (PyFrameObject *)PyList_GET_ITEM(kept, k);
        const int operands = (int)PyLong_AsLong(PyList_GET_ITEM(kept, k + 1));
        if (Py_REFCNT(earlier) == 1) {
            PyList_SetSlice(kept, k, k + 2, NULL);
            continue;
        }
        for (int slot = 0; slot < frame->slot_count; slot++)
            if (dead[slot]) rush_set_frame_slot(earlier, operands + slot, dead[slot]);
        for (int live = 0; live < frame->live_count; live++)
            rush_set_frame_slot(earlier, operands + frame->live_slots[live], values[live]);
    }
}

/* Only so many, since a callee that collects exceptions keeps a frame with each. */
static void note_kept(PyObject **kept, PyFrameObject *seen, int operands) {
    enum { MOST_FRAMES = 64 };
    if (*kept && PyList_GET_SIZE(*kept) == (Py_ssize_t)2 * MOST_FRAMES) return;
    PyObject *pair = Py_BuildValue("[Oi]", seen, operands);
    Py_XSETREF(*kept, *kept && pair ? PySequence_Concat(*kept, pair) : Py_XNewRef(pair));
    Py_XDECREF(pair);
}

/* Of the running frame, after the `operands` that it has as its first variables. */
static void fill(const rush_callers *callers, const layout *frame, int operands) {
    extend_to(callers->dead, frame->first_dead + frame->slot_count + MORE_PLACES);
    PyObject **dead = callers->dead->slots + frame->first_dead;
    PyObject **values = callers->commit + RUSH_COMMIT_VALUES + frame->first_value;
    struct _PyInterpreterFrame *running = rush_running_frame();
    for (int k = 0; k < frame->live_count; k++) {
        rush_set_variable(running, operands + frame->live_slots[k], values[k]);
        Py_CLEAR(dead[frame->live_slots[k]]);
    }
    for (int slot = 0; slot < frame->slot_count; slot++)
        if (dead[slot]) rush_set_variable(running, operands + slot, dead[slot]);
    Py_XSETREF(*rush_locals_of_frame(running), Py_XNewRef(dead[frame->slot_count + LOCALS_PLACE]));
    if (dead[frame->slot_count + FRAMES_PLACE])
        refresh(dead[frame->slot_count + FRAMES_PLACE], frame, values, dead);
}

static void replace(PyObject **kept, PyObject *now) {
    if (*kept && now) Py_SETREF(*kept, Py_NewRef(now));
}

/* A callee may assign to `f_locals`, as a debugger does. */
static void read_back(const rush_callers *callers, const layout *frame, int operands) {
    struct _PyInterpreterFrame *running = rush_running_frame();
    PyObject **more = callers->dead->slots + frame->first_dead + frame->slot_count;
    Py_XSETREF(more[LOCALS_PLACE], Py_XNewRef(*rush_locals_of_frame(running)));
    PyFrameObject *seen = rush_object_of_frame(running);
    if (seen && Py_REFCNT(seen) > 1 && !PyErr_Occurred())
        note_kept(&more[FRAMES_PLACE], seen, operands);
    PyObject **values = callers->commit + RUSH_COMMIT_VALUES + frame->first_value;
    for (int k = 0; seen && k < frame->live_count; k++)
        replace(&values[k], rush_frame_slot_at(seen, operands + frame->live_slots[k]));
    for (int slot = 0; seen && slot < frame->slot_count; slot++)
        replace(&callers->dead->slots[frame->first_dead + slot],
                rush_frame_slot_at(seen, operands + slot));
}

/* fill_frame(operands): for a function that does one instruction, and is its own caller. It keeps
 * the result for read_frame_back. */
static PyObject *fill_frame(PyObject *Py_UNUSED(module), PyObject *operands) {
    rush_callers *callers = opening;
    opening = NULL;
    if (callers) {
        callers->operands = (int)PyLong_AsLong(operands);
        fill(callers, layout_of(callers, callers->depth), callers->operands);
    }
    return PyLong_FromVoidPtr(callers);
}

static PyObject *read_frame_back(PyObject *Py_UNUSED(module), PyObject *filled) {
    const rush_callers *callers = PyLong_AsVoidPtr(filled);
    if (callers) read_back(callers, layout_of(callers, callers->depth), callers->operands);
    Py_RETURN_NONE;
}

/* call_with_locals(names, function): for a resumed frame, which takes over its `f_locals`. */
static PyObject *call_with_locals(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *names, *function;
    if (!PyArg_ParseTuple(arguments, "O!O", &PyDict_Type, &names, &function)) return NULL;
    Py_XSETREF(*rush_locals_of_frame(rush_running_frame()), Py_NewRef(names));
    return PyObject_CallNoArgs(function);
}

/* call_from(frame, function, arguments, keywords) */
static PyObject *call_from(PyObject *Py_UNUSED(module), PyObject *given) {
    PyFrameObject *frame;
    PyObject *function, *arguments, *keywords;
    if (!PyArg_ParseTuple(given, "O!OO!O!", &PyFrame_Type, &frame, &function, &PyTuple_Type,
                          &arguments, &PyDict_Type, &keywords))
        return NULL;
    return rush_call_from(frame, function, arguments, keywords);
}

static PyObject *make_call(PyObject *const *commit) {
    PyObject *arguments = PySequence_Tuple(commit[RUSH_COMMIT_ARGUMENTS]);
    PyObject *keywords =
        commit[RUSH_COMMIT_KEYWORDS] == Py_None ? NULL : commit[RUSH_COMMIT_KEYWORDS];
    PyObject *outcome =
        arguments ? PyObject_Call(commit[RUSH_COMMIT_FUNCTION], arguments, keywords) : NULL;
    Py_XDECREF(arguments);
    return outcome;
}

/* call_inward(): fills the caller that calls it, and calls the next or the commit's function. */
static PyObject *call_inward(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    rush_callers *callers = opening;
    if (!callers) return PyErr_Format(PyExc_RuntimeError, "no call into Python is being made");
    const layout *frame = callers->depth < 0 ? NULL : layout_of(callers, callers->depth);
    if (frame) fill(callers, frame, 0);
    const bool is_last = ++callers->depth == PyTuple_GET_SIZE(callers->callers);
    if (is_last) opening = NULL;
    PyObject *next = is_last ? Py_None : field_of(callers, callers->depth, FUNCTION);
    PyObject *outcome = next == Py_None ? make_call(callers->commit) : PyObject_CallNoArgs(next);
    if (frame) read_back(callers, frame, 0);
    return outcome;
}

PyMethodDef rush_caller_functions[] = {{"call_inward", call_inward, METH_NOARGS, NULL},
                                       {"dead_variables", dead_variables, METH_NOARGS, NULL},
                                       {"fill_frame", fill_frame, METH_O, NULL},
                                       {"read_frame_back", read_frame_back, METH_O, NULL},
                                       {"call_with_locals", call_with_locals, METH_VARARGS, NULL},
                                       {"call_from", call_from, METH_VARARGS, NULL},
                                       {0}};

PyObject *rush_open_callers(rush_callers *callers) {
    static PyObject *start;
    if (!start) start = PyCFunction_New(rush_caller_functions, NULL);
    callers->depth = -1;
    callers->outer = opening; /* which a signal handler has interrupted */
    opening = callers;
    return start;
}

void rush_close_callers(const rush_callers *callers) { opening = callers->outer; }
