/* What the Python layer needs for functions under functools.lru_cache. */
#include "binding/module.h"
#include "binding/record/recording.h"

/* cached_result(cache, key): a probe, which must not count as a hit. */
static PyObject *cached_result(PyObject *Py_UNUSED(module), PyObject *const *arguments,
                               Py_ssize_t count) {
    if (count != 2 || !PyDict_Check(arguments[0]))
        return PyErr_Format(PyExc_TypeError, "expected a dict and a key");
    PyObject *entry = PyDict_GetItemWithError(arguments[0], arguments[1]);
    if (!entry && !PyErr_Occurred()) PyErr_SetNone(PyExc_KeyError);
    return entry ? Py_NewRef(rush_result_in_cache(entry)) : NULL;
}

/* repeat_hit(function, args, count): what a run owes the cache for the hits that it has skipped. */
static PyObject *repeat_hit(PyObject *Py_UNUSED(module), PyObject *const *arguments,
                            Py_ssize_t count) {
    if (count != 3 || !PyTuple_Check(arguments[1]))
        return PyErr_Format(PyExc_TypeError, "expected a function, a tuple and a count");
    for (long long left = PyLong_AsLongLong(arguments[2]); left > 0; left--) {
        PyObject *result = PyObject_Call(arguments[0], arguments[1], NULL);
        if (!result) return NULL;
        Py_DECREF(result);
    }
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

/* discount_hit(function, cache): after a miss that the call is going to repeat as a hit. */
static PyObject *discount_hit(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *function;
    PyObject *cache;
    if (!PyArg_ParseTuple(arguments, "OO!", &function, &PyDict_Type, &cache)) return NULL;
    Py_ssize_t *hits = rush_hits_of_cache(function, cache);
    if (!hits) return PyErr_Format(PyExc_TypeError, "expected a cached function and its cache");
    --*hits;
    Py_RETURN_NONE;
}

/* follow_miss(recording, call): the result, whether the call has written to older objects, and
 * whether it was followed to its end. The program will not contain the call, so a refusal inside it
 * only ends it early. */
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
        if (refused || recording->blamed || recording->stopped || recording->interrupted ||
            !PyErr_ExceptionMatches(rush_lent.Abort))
            return NULL;
        PyErr_Clear();
        Py_CLEAR(recording->refusal);
        Py_CLEAR(recording->unclosed);
    }
    PyObject *later = rush_keep(
        recording, PyList_GetSlice(recording->undo, PyList_GET_SIZE(notes), PY_SSIZE_T_MAX));
    if (!later) return NULL;
    bool wrote = !rush_places_unchanged(notes) || !rush_places_unchanged(later);
    return Py_BuildValue("ONN", result ? result : Py_None, PyBool_FromLong(wrote),
                         PyBool_FromLong(result != NULL));
}

/* has_changed_nothing(recording): whether its undo would have nothing to do so far. */
static PyObject *has_changed_nothing(PyObject *Py_UNUSED(module), PyObject *object) {
    if (!Py_IS_TYPE(object, &rush_recording_type))
        return PyErr_Format(PyExc_TypeError, "expected a recording");
    const rush_recording *recording = (const rush_recording *)object;
    return PyBool_FromLong(!recording->journal.used && !recording->saved &&
                           rush_places_unchanged(recording->undo));
}

PyMethodDef rush_memoized_functions[] = {
    {"cached_result", (PyCFunction)(void (*)(void))cached_result, METH_FASTCALL, NULL},
    {"repeat_hit", (PyCFunction)(void (*)(void))repeat_hit, METH_FASTCALL, NULL},
    {"discount_hit", discount_hit, METH_VARARGS, NULL},
    {"follow_miss", follow_miss, METH_VARARGS, NULL},
    {"has_changed_nothing", has_changed_nothing, METH_O, NULL},
    {0}};
