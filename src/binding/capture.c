#include "binding/capture.h"

#include "binding/cpython/evaluator.h"
#include "binding/limits.h"
#include "binding/record/hidden_work.h"
#include "support/memory.h"

bool rush_takes_python_for_granted(rush_capture *capture) {
    if (!capture->skips)
        return capture->has_overdrawn && rush_budget_is_spent(rush_budget_of(capture));
    capture->skips--;
    return true;
}

/* A region takes the place that `Module.compile` would, and only while the call lasts. */
static int set_region(PyObject *install, bool present) {
    PyObject *module = PyObject_CallNoArgs(PyTuple_GET_ITEM(install, 0));
    PyObject *name = PyTuple_GET_ITEM(install, 1);
    PyObject *region = PyTuple_GET_ITEM(install, 2);
    PyObject *dict = module && module != Py_None ? PyObject_GenericGetDict(module, NULL) : NULL;
    PyObject *now = dict ? PyDict_GetItem(dict, name) : NULL;
    if (dict && present && (!now || now == Py_None)) {
        PyObject *method = PyMethod_New(region, module);
        if (method) PyDict_SetItem(dict, name, method);
        Py_XDECREF(method);
    } else if (!present && now && PyMethod_Check(now) && PyMethod_GET_FUNCTION(now) == region) {
        PyDict_DelItem(dict, name);
    }
    Py_XDECREF(dict);
    Py_XDECREF(module);
    return PyErr_Occurred() ? -1 : 0;
}

static int set_regions(PyObject *installs, bool present) {
    for (Py_ssize_t k = 0; k < PyList_GET_SIZE(installs); k++)
        if (set_region(PyList_GET_ITEM(installs, k), present)) return -1;
    return 0;
}

static PyObject *call_diverting(rush_capture *capture, PyObject *function,
                                PyObject *const *arguments, Py_ssize_t positional,
                                PyObject *keywords) {
    if (!PyList_GET_SIZE(capture->diversions))
        return PyObject_Vectorcall(function, arguments, (size_t)positional, keywords);
    rush_diversions diversions = {Py_NewRef(capture->diversions), 0};
    double savings = rush_thread_savings();
    rush_diversions *outer = rush_swap_diversions(&diversions);
    PyObject *result = PyObject_Vectorcall(function, arguments, (size_t)positional, keywords);
    rush_swap_diversions(outer);
    double loss = (double)diversions.frames * RUSH_FRAME_PRICE - (rush_thread_savings() - savings);
    capture->frame_losses = RUSH_MAX(capture->frame_losses + loss, 0);
    if (result && capture->frame_losses > RUSH_MOST_FRAME_LOSSES &&
        PyList_SetSlice(diversions.targets, 0, PY_SSIZE_T_MAX, NULL))
        Py_CLEAR(result);
    Py_DECREF(diversions.targets);
    return result;
}

PyObject *rush_call_with_regions(rush_capture *capture, PyObject *function,
                                 PyObject *const *arguments, Py_ssize_t positional,
                                 PyObject *keywords) {
    PyObject *installs = Py_NewRef(capture->installs);
    PyObject *result = set_regions(installs, true)
                           ? NULL
                           : call_diverting(capture, function, arguments, positional, keywords);
    PyObject *type;
    PyObject *value;
    PyObject *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    if (set_regions(installs, false)) PyErr_WriteUnraisable(function);
    PyErr_Restore(type, value, traceback);
    Py_DECREF(installs);
    return result;
}

PyObject *rush_call_as_python(rush_capture *capture, PyObject *function, PyObject *const *arguments,
                              Py_ssize_t positional, PyObject *keywords) {
    capture->eager_calls++;
    rush_account_for_python(rush_budget_of(capture));
    return rush_call_with_regions(capture, function, arguments, positional, keywords);
}

/* call_watching(note, function, *args): see binding/record/hidden_work.h. */
static PyObject *call_watching(PyObject *Py_UNUSED(capture), PyObject *const *arguments,
                               Py_ssize_t count) {
    if (count < 2) return PyErr_Format(PyExc_TypeError, "expected two functions");
    return rush_call_watching(arguments[1], arguments + 2, (size_t)count - 2, arguments[0]);
}

/* call_as_python(function, *args) */
static PyObject *call_as_python(rush_capture *capture, PyObject *const *arguments,
                                Py_ssize_t count) {
    if (!count) return PyErr_Format(PyExc_TypeError, "expected a function");
    return rush_call_as_python(capture, arguments[0], arguments + 1, count - 1, NULL);
}

/* restart(budget, installs, diversions) */
static PyObject *restart(rush_capture *capture, PyObject *arguments) {
    PyObject *budget;
    PyObject *installs;
    PyObject *diversions;
    if (!PyArg_ParseTuple(arguments, "O!O!O!", &rush_budget_type, &budget, &PyList_Type, &installs,
                          &PyList_Type, &diversions))
        return NULL;
    Py_XSETREF(capture->budget, Py_NewRef(budget));
    Py_XSETREF(capture->installs, Py_NewRef(installs));
    Py_XSETREF(capture->diversions, Py_NewRef(diversions));
    capture->skips = 0;
    capture->frame_losses = 0;
    capture->has_overdrawn = false;
    Py_RETURN_NONE;
}

static int traverse(rush_capture *capture, visitproc visit, void *arg) {
    Py_VISIT(capture->budget);
    Py_VISIT(capture->installs);
    Py_VISIT(capture->diversions);
    return 0;
}

static void deallocate(rush_capture *capture) {
    PyObject_GC_UnTrack(capture);
    Py_XDECREF(capture->budget);
    Py_XDECREF(capture->installs);
    Py_XDECREF(capture->diversions);
    Py_TYPE(capture)->tp_free(capture);
}

static PyMethodDef methods[] = {
    {"call_as_python", (PyCFunction)(void (*)(void))call_as_python, METH_FASTCALL, NULL},
    {"call_watching", (PyCFunction)(void (*)(void))call_watching, METH_FASTCALL, NULL},
    {"restart", (PyCFunction)restart, METH_VARARGS, NULL},
    {0}};

static PyMemberDef members[] = {
    {"budget", T_OBJECT, offsetof(rush_capture, budget), READONLY, NULL},
    {"skips", T_PYSSIZET, offsetof(rush_capture, skips), 0, NULL},
    {"has_overdrawn", T_BOOL, offsetof(rush_capture, has_overdrawn), 0, NULL},
    {"calls_to_watch", T_PYSSIZET, offsetof(rush_capture, calls_to_watch), 0, NULL},
    {"native_seconds", T_DOUBLE, offsetof(rush_capture, native_seconds), 0, NULL},
    {"python_seconds", T_DOUBLE, offsetof(rush_capture, python_seconds), 0, NULL},
    {"eager_calls", T_PYSSIZET, offsetof(rush_capture, eager_calls), 0, NULL},
    {0}};

PyTypeObject rush_capture_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "rushlight._core.Capture",
    .tp_basicsize = sizeof(rush_capture),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_BASETYPE,
    .tp_new = PyType_GenericNew,
    .tp_dealloc = (destructor)deallocate,
    .tp_traverse = (traverseproc)traverse,
    .tp_methods = methods,
    .tp_members = members,
};
