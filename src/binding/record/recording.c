#include "binding/record/recording.h"

static _Thread_local rush_recording *current;

rush_recording *rush_active_recording(void) { return current && !current->paused ? current : NULL; }

rush_recording *rush_swap_recording(rush_recording *recording) {
    rush_recording *outer = current;
    current = recording;
    return outer;
}

PyObject *rush_keep(rush_recording *recording, PyObject *object) {
    return rush_keep_in(recording->keep, object);
}

static bool starts_with(PyObject *text, PyObject *prefixes) {
    for (Py_ssize_t k = 0; k < PyTuple_GET_SIZE(prefixes); k++)
        if (PyUnicode_Tailmatch(text, PyTuple_GET_ITEM(prefixes, k), 0, PY_SSIZE_T_MAX, -1) == 1)
            return true;
    return false;
}

/* Of the innermost frame outside those folders. */
static bool locate_outside(rush_recording *recording, PyObject *folders) {
    PyFrameObject *frame = (PyFrameObject *)Py_XNewRef(PyEval_GetFrame());
    const char *file = NULL;
    while (frame && recording->trace && !file) {
        PyCodeObject *code = PyFrame_GetCode(frame);
        file = starts_with(code->co_filename, folders) ? NULL : PyUnicode_AsUTF8(code->co_filename);
        if (file)
            recording->trace->origin = (rush_origin){rush_graph_text(recording->trace->graph, file),
                                                     PyFrame_GetLineNumber(frame)};
        Py_DECREF(code);
        PyErr_Clear();
        if (!file) Py_SETREF(frame, PyFrame_GetBack(frame));
    }
    Py_XDECREF(frame);
    return file;
}

void rush_locate(rush_recording *recording) {
    locate_outside(recording, rush_lent.library_folders);
}

PyObject *rush_method_origin(rush_recording *recording, PyObject *Py_UNUSED(nothing)) {
    if (!locate_outside(recording, rush_lent.installed_folders)) rush_locate(recording);
    rush_origin where = recording->trace ? recording->trace->origin : (rush_origin){0};
    return Py_BuildValue("si", where.file ? where.file : "<unknown>", where.line);
}

/* (reason, origin). The reason names the line too if that is a package's. Takes it over. */
static PyObject *describe(rush_recording *recording, PyObject *reason) {
    rush_origin inner = {0};
    if (locate_outside(recording, rush_lent.library_folders)) inner = recording->trace->origin;
    PyObject *origin = rush_method_origin(recording, NULL);
    if (reason && inner.file && strcmp(inner.file, recording->trace->origin.file) != 0)
        Py_SETREF(reason, PyUnicode_FromFormat("%U (at %s:%d)", reason, inner.file, inner.line));
    return Py_BuildValue("NN", reason, origin);
}

static int refuse(rush_recording *recording, const char *format, va_list arguments) {
    PyErr_Clear();
    if (!recording->unclosed && recording->keep) {
        recording->unclosed = PySequence_List(recording->started);
        for (Py_ssize_t k = 0; recording->unclosed && k < Py_SIZE(recording->unclosed); k++)
            PyList_SetItem(recording->unclosed, k,
                           PyObject_CallNoArgs(PyList_GET_ITEM(recording->unclosed, k)));
    }
    if (!recording->refusal)
        recording->refusal = describe(recording, PyUnicode_FromFormatV(format, arguments));
    PyErr_SetNone(rush_lent.Abort);
    return -1;
}

int rush_refuse(rush_recording *recording, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    refuse(recording, format, arguments);
    va_end(arguments);
    return -1;
}

static void ask(rush_recording *recording) {
    PyErr_Clear();
    recording->paused++;
    Py_XDECREF(PyObject_CallMethod(recording->committer, "leave_to_python", NULL));
    recording->paused--;
}

int rush_ask_for_python(rush_recording *recording, const char *format, ...) {
    ask(recording);
    va_list arguments;
    va_start(arguments, format);
    refuse(recording, format, arguments);
    va_end(arguments);
    return -1;
}

int rush_refuse_older(rush_recording *recording, const char *format, ...) {
    if (recording->resumes) ask(recording);
    va_list arguments;
    va_start(arguments, format);
    refuse(recording, format, arguments);
    va_end(arguments);
    return -1;
}

int rush_check_memory(rush_recording *recording) {
    return rush_hold_reserve() ? 0
                               : rush_refuse(recording, "there is not enough memory to record it");
}
