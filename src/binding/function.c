/* The callable that rushlight.compile returns. */
#include "binding/module.h"
#include "binding/record/reach.h"
#include "binding/torch/profiler.h"

typedef struct {
    PyObject_HEAD vectorcallfunc vectorcall;
    PyObject *original;
    PyObject *variants; /* a list, tried from the oldest on, so that a call's bits never change */
    PyObject *capture;  /* the Python object that deals with a miss */
    PyObject *attributes, *weak_references;
    Py_ssize_t calls;
} rush_function;

/* On a miss, `*result` is (outcome, variant, detail). */
static rush_exit try_variants(const rush_function *function, rush_attempt *attempt,
                              PyObject **result) {
    PyObject *miss = NULL;
    rush_exit outcome = RUSH_EXIT_UNGUARDED;
    for (Py_ssize_t k = 0; k < PyList_GET_SIZE(function->variants); k++) {
        PyObject *variant = Py_NewRef(PyList_GET_ITEM(function->variants, k));
        rush_exit now = rush_variant_call((rush_variant *)variant, attempt, result);
        if (now != RUSH_EXIT_DONE && now != RUSH_EXIT_UNGUARDED) {
            Py_XSETREF(miss,
                       Py_BuildValue("iON", now, variant, *result ? *result : Py_NewRef(Py_None)));
            now = miss ? now : RUSH_EXIT_DONE;
            *result = NULL;
        }
        Py_DECREF(variant);
        if (now != RUSH_EXIT_UNGUARDED) outcome = now;
        if (now != RUSH_EXIT_UNGUARDED && now != RUSH_EXIT_OPEN_SIDE && now != RUSH_EXIT_FAILED)
            break;
    }
    if (outcome == RUSH_EXIT_DONE) {
        Py_XDECREF(miss);
        return outcome;
    }
    *result = miss ? miss : Py_BuildValue("iOO", outcome, Py_None, Py_None);
    return *result ? outcome : RUSH_EXIT_DONE;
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
    Py_ssize_t count = PyVectorcall_NARGS(flags) + (keywords ? PyTuple_GET_SIZE(keywords) : 0);
    enum { FEW = 16 };
    PyObject *few[FEW];
    PyObject **values =
        count < FEW ? few : (PyObject **)rush_allocate(sizeof(void *) * (size_t)(count + 1));
    values[0] = function->original;
    for (Py_ssize_t k = 0; k < count; k++) values[k + 1] = arguments[k];
    if (keywords && !PyTuple_GET_SIZE(keywords)) keywords = NULL;
    rush_attempt attempt = {values, PyVectorcall_NARGS(flags), .keywords = keywords};
    PyObject *result = NULL;
    void *event = rush_profiler_enter(function->original);
    if (try_variants(function, &attempt, &result) != RUSH_EXIT_DONE)
        result = PyObject_CallMethod(function->capture, "miss", "ONONN", self,
                                     rush_tuple_of_type(&PyTuple_Type, values, count + 1),
                                     keywords ? keywords : Py_None,
                                     attempt.log ? Py_NewRef(attempt.log) : PyList_New(0), result);
    rush_profiler_leave(event);
    Py_XDECREF(attempt.log);
    if (values != few) free((void *)values);
    return result;
}

/* attempt(values, keywords, log[, arrivals]): (outcome, variant, detail), where the detail may be
 * the result.
 */
static PyObject *attempt_again(rush_function *function, PyObject *arguments) {
    PyObject *values;
    rush_attempt attempt = {0};
    if (!PyArg_ParseTuple(arguments, "O!OO!|S", &PyTuple_Type, &values, &attempt.keywords,
                          &PyList_Type, &attempt.log, &attempt.arrivals))
        return NULL;
    if (!PyTuple_Check(attempt.keywords)) attempt.keywords = NULL;
    attempt.arguments = PySequence_Fast_ITEMS(values);
    attempt.positional =
        PyTuple_GET_SIZE(values) - 1 - (attempt.keywords ? PyTuple_GET_SIZE(attempt.keywords) : 0);
    PyObject *result = NULL;
    if (try_variants(function, &attempt, &result) != RUSH_EXIT_DONE || !result) return result;
    return Py_BuildValue("iON", RUSH_EXIT_DONE, Py_None, result);
}

/* Function(original, capture, variants) */
static PyObject *create(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
    PyObject *given[3];
    if (!PyArg_ParseTuple(arguments, "OOO!", &given[0], &given[1], &PyList_Type, &given[2]))
        return NULL;
    rush_function *function = (rush_function *)type->tp_alloc(type, 0);
    if (!function) return NULL;
    function->vectorcall = call;
    function->original = Py_NewRef(given[0]);
    function->capture = Py_NewRef(given[1]);
    function->variants = Py_NewRef(given[2]);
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
    Py_VISIT(function->attributes);
    return 0;
}

static void deallocate(rush_function *function) {
    PyObject_GC_UnTrack(function);
    if (function->weak_references) PyObject_ClearWeakRefs((PyObject *)function);
    Py_XDECREF(function->original);
    Py_XDECREF(function->variants);
    Py_XDECREF(function->capture);
    Py_XDECREF(function->attributes);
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
