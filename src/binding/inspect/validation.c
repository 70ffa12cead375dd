/* A new plan for a GPU is validated before it serves a call: it is run from the state that its
 * recording began in, compared with what that ended with, and undone. */
#include "binding/inspect/validation.h"

#include "binding/cpython/threads.h"
#include "binding/run/devices.h"

static bool save_state(PyObject **saved, PyObject *state) {
    for (Py_ssize_t k = 0; k < PyList_GET_SIZE(state); k++) {
        PyObject *part = PyList_GET_ITEM(state, k);
        if (!(rush_is_tensor(part) ? rush_save_tensor : rush_save_generator)(saved, part))
            return false;
    }
    return true;
}

/* rehearse(variant, values, keywords, served, state, judge): calls judge(outcome, detail), where a
 * finished run's detail is (values, generators), and then puts back the tensors and generators in
 * `state`. No Python state is written, and other threads wait. */
static PyObject *validate(PyObject *Py_UNUSED(module), PyObject *arguments) {
    rush_variant *variant;
    PyObject *values, *state, *judge;
    rush_attempt attempt = {.validates = true};
    if (!PyArg_ParseTuple(arguments, "O!O!OO!O!O", &rush_variant_type, &variant, &PyTuple_Type,
                          &values, &attempt.keywords, &PyList_Type, &attempt.served, &PyList_Type,
                          &state, &judge))
        return NULL;
    if (!PyTuple_Check(attempt.keywords)) attempt.keywords = NULL;
    attempt.arguments = PySequence_Fast_ITEMS(values);
    attempt.positional = variant->positional;
    PyObject *saved = NULL;
    PyObject *verdict = NULL;
    const bool pauses = rush_has_other_threads() && !rush_threads_are_paused();
    if (pauses) rush_pause_threads();
    if (save_state(&saved, state)) {
        PyObject *detail;
        rush_exit outcome = rush_variant_call(variant, &attempt, &detail);
        if (!PyErr_Occurred())
            verdict = PyObject_CallFunction(judge, "iO", outcome, detail ? detail : Py_None);
        Py_XDECREF(detail);
    }
    rush_restore_saved(&saved);
    if (pauses) rush_resume_threads();
    return verdict;
}

PyMethodDef rush_validation_functions[] = {{"rehearse", validate, METH_VARARGS, NULL}, {0}};
