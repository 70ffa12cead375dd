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

void rush_locate(rush_recording *recording) {
    PyFrameObject *frame = (PyFrameObject *)Py_XNewRef(PyEval_GetFrame());
    while (frame && recording->trace) {
        PyCodeObject *code = PyFrame_GetCode(frame);
        const char *file = starts_with(code->co_filename, rush_lent.library_folders)
                               ? NULL
                               : PyUnicode_AsUTF8(code->co_filename);
        if (file)
            recording->trace->origin = (rush_origin){rush_graph_text(recording->trace->graph, file),
                                                     PyFrame_GetLineNumber(frame)};
        Py_DECREF(code);
        PyErr_Clear();
        if (file) break;
        Py_SETREF(frame, PyFrame_GetBack(frame));
    }
    Py_XDECREF(frame);
}

PyObject *rush_method_origin(rush_recording *recording, PyObject *Py_UNUSED(nothing)) {
    rush_locate(recording);
    rush_origin where = recording->trace ? recording->trace->origin : (rush_origin){0};
    return Py_BuildValue("si", where.file ? where.file : "<unknown>", where.line);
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
        recording->refusal = Py_BuildValue("NN", PyUnicode_FromFormatV(format, arguments),
                                           rush_method_origin(recording, NULL));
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

int rush_refuse_older(rush_recording *recording, const char *format, ...) {
    recording->paused++;
    if (recording->resumes)
        Py_XDECREF(PyObject_CallMethod(recording->committer, "leave_to_python", NULL));
    recording->paused--;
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
