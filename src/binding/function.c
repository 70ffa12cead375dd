/* The callable that rushlight.compile returns. A call runs one segment after another, with a call
 * into Python between each two. */
#include "binding/capture.h"
#include "binding/module.h"
#include "binding/record/hidden_work.h"
#include "binding/record/reach.h"
#include "binding/run/callers.h"
#include "binding/run/snapshot.h"
#include "binding/run/variant_index.h"
#include "binding/torch/profiler.h"

typedef struct {
    PyObject_HEAD vectorcallfunc vectorcall;
    PyObject *original;
    PyObject *variants; /* a list, tried from the oldest on, so that a call's bits never change */
    PyObject *capture;  /* the Python object that deals with a miss */
    PyObject *callers;  /* of the call before a segment */
    PyObject *attributes, *weak_references;
    Py_ssize_t calls;
    rush_variant_index index;
} rush_function;

typedef struct {
    rush_exit exit;
    PyObject *variant; /* NULL, or the last whose guards held but that did not serve */
    PyObject *detail;  /* NULL, or the result, or what that variant has to say */
    bool wasteful;     /* some variant has used up its credit */
} verdict;

/* In seconds while `explain` is timing this thread, and otherwise 0. */
static double stopwatch(void) { return rush_thread_stopwatch ? rush_seconds() : 0; }

static verdict try_variants(rush_function *function, rush_attempt *attempt) {
    verdict found = {.exit = RUSH_EXIT_UNGUARDED};
    double start = stopwatch();
    rush_candidates candidates;
    rush_find_candidates(&function->index, function->variants, attempt, &candidates);
    attempt->budget = (rush_budget *)Py_NewRef(((rush_capture *)function->capture)->budget);
    for (int k = 0;; k++) {
        int position = k < candidates.count ? candidates.found[k] : candidates.rest++;
        if (position >= PyList_GET_SIZE(function->variants)) break;
        rush_variant *variant =
            (rush_variant *)Py_NewRef(PyList_GET_ITEM(function->variants, position));
        PyObject *detail;
        rush_exit now = rush_variant_call(variant, attempt, &detail);
        /* One that serves at a loss may be the price of the function's other segments. */
        found.wasteful |= variant->worth.credit.amount < 0 &&
                          (now != RUSH_EXIT_DONE || attempt->budget->credit.amount < 0);
        if (now != RUSH_EXIT_UNGUARDED) {
            found.exit = now;
            Py_XSETREF(found.variant, now == RUSH_EXIT_DONE ? NULL : Py_NewRef(variant));
            Py_XSETREF(found.detail, detail);
        }
        Py_DECREF(variant);
        if (now != RUSH_EXIT_UNGUARDED && now != RUSH_EXIT_OPEN_SIDE && now != RUSH_EXIT_FAILED)
            break;
    }
    Py_CLEAR(attempt->budget);
    ((rush_capture *)function->capture)->native_seconds += stopwatch() - start;
    return found;
}

/* (exit, variant, detail). Takes over the verdict's references. */
static PyObject *outcome_of(const verdict *found) {
    return Py_BuildValue("iNN", found->exit, found->variant ? found->variant : Py_NewRef(Py_None),
                         found->detail ? found->detail : Py_NewRef(Py_None));
}

static void drop_wasteful(const rush_function *function, rush_budget *budget) {
    if (budget->credit.amount < 0) { /* recording them again is likely to end alike */
        budget->balance = RUSH_MIN(budget->balance, 0);
        budget->dearest *= 2;
    }
    for (Py_ssize_t k = PyList_GET_SIZE(function->variants); k--;)
        if (k < PyList_GET_SIZE(function->variants) &&
            ((rush_variant *)PyList_GET_ITEM(function->variants, k))->worth.credit.amount < 0)
            PySequence_DelItem(function->variants, k);
}

static bool is_commit(PyObject *result) {
    return result && PyTuple_CheckExact(result) && PyTuple_GET_SIZE(result) &&
           Py_IS_TYPE(PyTuple_GET_ITEM(result, RUSH_COMMIT_SEGMENT), &rush_segment_type);
}

/* Lets Python raise the pending exception at the start of the segment, and run on from there. */
static PyObject *throw(const rush_function *segment, PyObject *const *values, Py_ssize_t count,
                       const rush_dead_variables *dead, PyObject *outcome) {
    PyObject *error = rush_take_exception();
    return PyObject_CallMethod(segment->capture, "throw", outcome ? "NNNO" : "NNN",
                               rush_tuple_of_type(&PyTuple_Type, values, count),
                               rush_dict_of_dead_variables(dead), error, outcome);
}

static PyObject *throw_after(PyObject *commit, rush_dead_variables *dead) {
    PyObject **parts = PySequence_Fast_ITEMS(commit);
    rush_keep_dead_variables(dead, parts);
    return throw((rush_function *)parts[RUSH_COMMIT_SEGMENT], parts + RUSH_COMMIT_VALUES,
                 PyTuple_GET_SIZE(commit) - RUSH_COMMIT_VALUES, dead, NULL);
}

/* Runs one segment, on the arguments and then on `last` if there is one. Gives the function's
 * result or a commit. */
static PyObject *enter(rush_function *function, PyObject *const *arguments, Py_ssize_t positional,
                       PyObject *keywords, PyObject *last, rush_dead_variables *dead) {
    Py_ssize_t count = positional + (keywords ? PyTuple_GET_SIZE(keywords) : 0);
    enum { FEW = 32 };
    PyObject *few[FEW + 2];
    PyObject **values =
        count <= FEW ? few : (PyObject **)rush_allocate(sizeof(void *) * (size_t)(count + 2));
    values[0] = function->original;
    for (Py_ssize_t k = 0; k < count; k++) values[k + 1] = arguments[k];
    values[count + 1] = last;
    rush_attempt attempt = {values, positional + (last != NULL), .keywords = keywords};
    verdict found = try_variants(function, &attempt);
    PyObject *result = found.detail;
    rush_capture *capture = (rush_capture *)function->capture;
    if (found.exit != RUSH_EXIT_DONE && !last && !attempt.served &&
        rush_takes_python_for_granted(capture)) {
        Py_XDECREF(found.variant);
        Py_XDECREF(found.detail);
        result = rush_call_as_python(capture, function->original, arguments, positional, keywords);
    } else if (found.exit != RUSH_EXIT_DONE) {
        if (!attempt.served) attempt.served = PyList_New(0);
        result = PyObject_CallMethod(
            function->capture, "miss", "ONOONN", function,
            rush_tuple_of_type(&PyTuple_Type, values, count + 1 + (last != NULL)),
            keywords ? keywords : Py_None, attempt.served, outcome_of(&found),
            rush_dict_of_dead_variables(dead));
    }
    if (result && found.wasteful) drop_wasteful(function, rush_budget_of(capture));
    /* An exception that is not the function's own, such as Ctrl-C, must pass through its frames. */
    if (!result) {
        PyObject *served = attempt.served && PyList_GET_SIZE(attempt.served)
                               ? PyList_GET_ITEM(attempt.served, 0)
                               : NULL;
        if (is_commit(served)) result = throw_after(served, dead);
        if (!served && last) result = throw(function, arguments, count, dead, last);
    }
    Py_XDECREF(attempt.served);
    if (values != few) free((void *)values);
    return result;
}

static PyObject *call_python(const rush_function *segment, PyObject *call) {
    rush_capture *capture = (rush_capture *)segment->capture;
    bool watches = capture->calls_to_watch == 1;
    if (capture->calls_to_watch) capture->calls_to_watch--;
    double start = stopwatch();
    PyObject *outcome;
    if (watches) {
        capture->calls_to_watch = 1; /* unless it returns */
        PyObject *note = PyObject_GetAttr(segment->capture, RUSH_NAME("note_watched"));
        outcome = note ? rush_call_watching(call, NULL, 0, note) : NULL;
        Py_XDECREF(note);
    } else if (PyList_GET_SIZE(capture->diversions)) {
        outcome = rush_call_with_regions(capture, call, NULL, 0, NULL);
    } else {
        outcome = PyObject_CallNoArgs(call);
    }
    capture->python_seconds += stopwatch() - start;
    return outcome;
}

static PyObject *go_on(PyObject *commit, rush_dead_variables *dead) {
    PyObject **parts = PySequence_Fast_ITEMS(commit);
    rush_function *segment = (rush_function *)parts[RUSH_COMMIT_SEGMENT];
    if (segment->capture == Py_None) { /* Python makes the rest of the call */
        rush_drop_dead_variables(dead);
        return PyObject_CallNoArgs(parts[RUSH_COMMIT_FUNCTION]);
    }
    rush_keep_dead_variables(dead, parts);
    rush_callers callers = {segment->callers, parts, .dead = dead};
    PyObject *call = rush_open_callers(&callers);
    PyObject *outcome = call ? call_python(segment, call) : NULL;
    rush_close_callers(&callers);
    rush_dead_of_call = dead; /* only now, since the callee may have switched greenlets */
    /* The call's arguments end now, as in eager, unless something else holds them. So do the
     * variables, from the innermost frame out, if the function only returns the outcome. */
    const bool only_returns = segment->original == Py_None;
    const Py_ssize_t end = only_returns ? PyTuple_GET_SIZE(commit) : RUSH_COMMIT_VALUES;
    for (Py_ssize_t k = RUSH_COMMIT_FUNCTION; k < end; k++) Py_SETREF(parts[k], Py_NewRef(Py_None));
    if (only_returns) return outcome;
    if (!outcome) return throw_after(commit, dead);
    segment->calls++;
    PyObject *result = enter(segment, parts + RUSH_COMMIT_VALUES,
                             PyTuple_GET_SIZE(commit) - RUSH_COMMIT_VALUES, NULL, outcome, dead);
    Py_DECREF(outcome);
    return result;
}

static PyObject *finish_call(PyObject *result, rush_dead_variables *dead) {
    const rush_dead_variables *outer = rush_dead_of_call;
    while (is_commit(result)) Py_SETREF(result, go_on(result, dead));
    rush_dead_of_call = outer;
    return result;
}

static PyObject *call(PyObject *self, PyObject *const *arguments, size_t flags,
                      PyObject *keywords) {
    rush_function *function = (rush_function *)self;
    function->calls++;
    rush_recording *recording = rush_active_recording();
    if (recording) {
        if (rush_hold_object(recording, function->original)) return NULL;
        return PyObject_Vectorcall(function->original, arguments, flags, keywords);
    }
    if (keywords && !PyTuple_GET_SIZE(keywords)) keywords = NULL;
    void *event = rush_profiler_enter(function->original);
    rush_dead_variables dead = {0};
    PyObject *result = enter(function, arguments, PyVectorcall_NARGS(flags), keywords, NULL, &dead);
    if (is_commit(result)) result = finish_call(result, &dead);
    if (dead.slots) rush_drop_dead_variables(&dead);
    rush_profiler_leave(event);
    return result;
}

/* attempt(values, keywords, served[, arrivals]): (outcome, variant, detail), where the detail may
 * be the result.
 */
static PyObject *attempt_again(rush_function *function, PyObject *arguments) {
    PyObject *values;
    rush_attempt attempt = {0};
    if (!PyArg_ParseTuple(arguments, "O!OO!|S", &PyTuple_Type, &values, &attempt.keywords,
                          &PyList_Type, &attempt.served, &attempt.arrivals))
        return NULL;
    if (!PyTuple_Check(attempt.keywords)) attempt.keywords = NULL;
    attempt.arguments = PySequence_Fast_ITEMS(values);
    attempt.positional =
        PyTuple_GET_SIZE(values) - 1 - (attempt.keywords ? PyTuple_GET_SIZE(attempt.keywords) : 0);
    verdict found = try_variants(function, &attempt);
    if (found.exit == RUSH_EXIT_DONE &&
        (!found.detail || PyList_Append(attempt.served, found.detail))) {
        Py_XDECREF(found.detail);
        return NULL;
    }
    return outcome_of(&found);
}

/* Function(original, capture, variants) and Segment(original, capture, variants, callers) */
static PyObject *create(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
    PyObject *given[4] = {0};
    if (!PyArg_ParseTuple(arguments, type == &rush_segment_type ? "OOO!O!" : "OOO!", &given[0],
                          &given[1], &PyList_Type, &given[2], &PyTuple_Type, &given[3]))
        return NULL;
    if (given[0] != Py_None &&
        !(PyObject_TypeCheck(given[1], &rush_capture_type) && ((rush_capture *)given[1])->budget))
        return PyErr_Format(PyExc_TypeError, "expected a capture that has been started");
    rush_function *function = (rush_function *)type->tp_alloc(type, 0);
    if (!function) return NULL;
    function->vectorcall = call;
    function->original = Py_NewRef(given[0]);
    function->capture = Py_NewRef(given[1]);
    function->variants = Py_NewRef(given[2]);
    function->callers = Py_XNewRef(given[3]);
    return (PyObject *)function;
}

/* In a class it binds like the function that it replaces. */
static PyObject *bind(PyObject *self, PyObject *instance, PyObject *Py_UNUSED(type)) {
    bool binds =
        instance && instance != Py_None && PyFunction_Check(((rush_function *)self)->original);
    return binds ? PyMethod_New(self, instance) : Py_NewRef(self);
}

static PyObject *reduce(rush_function *function, PyObject *Py_UNUSED(nothing)) {
    return PyObject_CallMethod(function->capture, "reduce", "O", function);
}

static int traverse(rush_function *function, visitproc visit, void *arg) {
    Py_VISIT(function->original);
    Py_VISIT(function->variants);
    Py_VISIT(function->capture);
    Py_VISIT(function->callers);
    Py_VISIT(function->attributes);
    return 0;
}

static void deallocate(rush_function *function) {
    PyObject_GC_UnTrack(function);
    if (function->weak_references) PyObject_ClearWeakRefs((PyObject *)function);
    Py_XDECREF(function->original);
    Py_XDECREF(function->variants);
    Py_XDECREF(function->capture);
    Py_XDECREF(function->callers);
    Py_XDECREF(function->attributes);
    rush_arena_free(&function->index.arena);
    Py_TYPE(function)->tp_free(function);
}

static PyMethodDef methods[] = {{"_attempt", (PyCFunction)attempt_again, METH_VARARGS, NULL},
                                {"__reduce__", (PyCFunction)reduce, METH_NOARGS, NULL},
                                {0}};

static PyMemberDef members[] = {
    {"_original", T_OBJECT, offsetof(rush_function, original), READONLY, NULL},
    {"_capture", T_OBJECT, offsetof(rush_function, capture), READONLY, NULL},
    {"_calls", T_PYSSIZET, offsetof(rush_function, calls), READONLY, NULL},
    {0}};

static PyGetSetDef properties[] = {
    {"__dict__", PyObject_GenericGetDict, PyObject_GenericSetDict, NULL, NULL}, {0}};

PyTypeObject rush_function_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "rushlight._core.Function",
    .tp_basicsize = sizeof(rush_function),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL,
    .tp_new = create,
    .tp_dealloc = (destructor)deallocate,
    .tp_traverse = (traverseproc)traverse,
    .tp_call = PyVectorcall_Call,
    .tp_vectorcall_offset = offsetof(rush_function, vectorcall),
    .tp_dictoffset = offsetof(rush_function, attributes),
    .tp_weaklistoffset = offsetof(rush_function, weak_references),
    .tp_descr_get = bind,
    .tp_methods = methods,
    .tp_members = members,
    .tp_getset = properties,
};

PyTypeObject rush_segment_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "rushlight._core.Segment",
    .tp_base = &rush_function_type,
};
