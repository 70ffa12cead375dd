/* What the Python layer needs for functions under functools.lru_cache. */
#include "binding/module.h"
#include "binding/record/recording.h"

/* call_if_cached(cache, key, function, args): a probe, which must never run the function itself. */
static PyObject *call_if_cached(PyObject *Py_UNUSED(module), PyObject *const *arguments,
                                Py_ssize_t count) {
    if (count != 4 || !PyDict_Check(arguments[0]) || !PyTuple_Check(arguments[3]))
        return PyErr_Format(PyExc_TypeError, "expected a dict, a key, a function and a tuple");
    int cached = PyDict_Contains(arguments[0], arguments[1]);
    if (!cached) PyErr_SetNone(PyExc_KeyError);
    return cached > 0 ? PyObject_Call(arguments[2], arguments[3], NULL) : NULL;
}

/* follow_miss(recording, call): the result, and whether the call has written to older objects. The
 * program will not contain the call, so a refusal inside it only ends it early, with None. */
static PyObject *follow_miss(PyObject *Py_UNUSED(module), PyObject *arguments) {
    rush_recording *recording;
    PyObject *call;
    if (!PyArg_ParseTuple(arguments, "O!O", &rush_recording_type, &recording, &call)) return NULL;
    PyObject *notes = rush_keep(recording, rush_note_again(recording->undo));
    if (!notes) return NULL;
    bool outer = recording->follows_miss;
    bool refused = recording->refusal;
    recording->follows_miss = true;
    PyObject *result = rush_keep(recording, PyObject_CallNoArgs(call));
    recording->follows_miss = outer;
    if (!result) {
        if (refused || recording->blamed || recording->stopped ||
            !PyErr_ExceptionMatches(rush_lent.Abort))
            return NULL;
        PyErr_Clear();
        Py_CLEAR(recording->refusal);
    }
    PyObject *later = rush_keep(
        recording, PyList_GetSlice(recording->undo, PyList_GET_SIZE(notes), PY_SSIZE_T_MAX));
    if (!later) return NULL;
    bool wrote = !rush_places_unchanged(notes) || !rush_places_unchanged(later);
    return Py_BuildValue("ON", result ? result : Py_None, PyBool_FromLong(wrote));
}

PyMethodDef rush_memoized_functions[] = {
    {"call_if_cached", (PyCFunction)(void (*)(void))call_if_cached, METH_FASTCALL, NULL},
    {"follow_miss", follow_miss, METH_VARARGS, NULL},
    {0}};
