#include "binding/cpython/evaluator.h"

#include "binding/cpython/frame.h"
#include "binding/cpython/threads.h"
#include "binding/limits.h"

static int users;
static _Thread_local rush_diversions *current;
static _Thread_local int depth;

static PyObject *evaluate(PyThreadState *thread, _PyInterpreterFrame *frame, int throws);

static void put_in_place(bool wanted) {
    PyInterpreterState *interpreter = PyInterpreterState_Get();
    _PyFrameEvalFunction usual = _PyEval_EvalFrameDefault;
    if (_PyInterpreterState_GetEvalFrameFunc(interpreter) == (wanted ? usual : evaluate))
        _PyInterpreterState_SetEvalFrameFunc(interpreter, wanted ? evaluate : usual);
}

void rush_add_evaluator_users(int change) {
    users += change;
    put_in_place(users);
}

rush_diversions *rush_swap_diversions(rush_diversions *diversions) {
    rush_diversions *outer = current;
    current = diversions;
    if (!outer != !diversions) rush_add_evaluator_users(diversions ? 1 : -1);
    return outer;
}

static PyObject *function_of(const _PyInterpreterFrame *frame) {
#if RUSH_PYTHON == 311
    return (PyObject *)frame->f_func;
#else
    return rush_slot_object(frame->f_funcobj);
#endif
}

static PyCodeObject *code_of(const _PyInterpreterFrame *frame) {
#if RUSH_PYTHON <= 312
    return frame->f_code;
#else
    return (PyCodeObject *)rush_slot_object(frame->f_executable);
#endif
}

/* The frame has not begun, so its first slots hold just the arguments. */
static PyObject *call_with_arguments(PyObject *target, const _PyInterpreterFrame *frame) {
    PyCodeObject *code = code_of(frame);
    const rush_frame_slot *slots = frame->localsplus;
    int slot = code->co_argcount + code->co_kwonlyargcount;
    PyObject *rest = code->co_flags & CO_VARARGS ? rush_slot_object(slots[slot++]) : NULL;
    PyObject *keywords =
        code->co_flags & CO_VARKEYWORDS ? PyDict_Copy(rush_slot_object(slots[slot])) : PyDict_New();
    Py_ssize_t more = rest ? PyTuple_GET_SIZE(rest) : 0;
    PyObject *arguments = keywords ? PyTuple_New(1 + code->co_argcount + more) : NULL;
    if (arguments) {
        PyObject **next = PySequence_Fast_ITEMS(arguments);
        *next++ = Py_NewRef(function_of(frame));
        for (int k = 0; k < code->co_argcount; k++) *next++ = Py_NewRef(rush_slot_object(slots[k]));
        for (Py_ssize_t k = 0; k < more; k++) *next++ = Py_NewRef(PyTuple_GET_ITEM(rest, k));
    }
    for (int k = code->co_argcount; arguments && k < code->co_argcount + code->co_kwonlyargcount;
         k++)
        if (PyDict_SetItem(keywords, PyTuple_GET_ITEM(code->co_localsplusnames, k),
                           rush_slot_object(slots[k])))
            Py_CLEAR(arguments);
    PyObject *result = arguments ? PyObject_Call(target, arguments, keywords) : NULL;
    Py_XDECREF(arguments);
    Py_XDECREF(keywords);
    return result;
}

/* From 3.12 on the hook must dispose of the frame, and only raising in it does so in all versions.
 */
static void discard(PyThreadState *thread, _PyInterpreterFrame *frame) {
    if (RUSH_PYTHON == 311) return;
    PyObject *type;
    PyObject *value;
    PyObject *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyThreadState_EnterTracing(thread);
    PyErr_SetNone(PyExc_GeneratorExit);
    Py_XDECREF(_PyEval_EvalFrameDefault(thread, frame, 1));
    PyThreadState_LeaveTracing(thread);
    PyErr_Restore(type, value, traceback);
}

static PyObject *divert(PyThreadState *thread, _PyInterpreterFrame *frame, PyObject *target) {
    Py_INCREF(target);
    rush_diversions *outer = rush_swap_diversions(NULL);
    PyObject *result = call_with_arguments(target, frame);
    rush_swap_diversions(outer);
    Py_DECREF(target);
    discard(thread, frame);
    return result;
}

static PyObject *target_for(const _PyInterpreterFrame *frame) {
    current->frames++;
    for (Py_ssize_t k = 0; k < PyList_GET_SIZE(current->targets); k++) {
        PyObject *pair = PyList_GET_ITEM(current->targets, k);
        if (PyTuple_GET_ITEM(pair, 0) == (PyObject *)code_of(frame))
            return PyTuple_GET_ITEM(pair, 1);
    }
    return NULL;
}

static PyObject *evaluate(PyThreadState *thread, _PyInterpreterFrame *frame, int throws) {
    if (!throws) rush_wait_while_paused();
    PyObject *target = current && !throws && !thread->tracing ? target_for(frame) : NULL;
    /* Under the hook, Python's recursion takes the C stack. */
    if (++depth > RUSH_DEEPEST_EVALUATION || !users) put_in_place(false);
    PyObject *result =
        target ? divert(thread, frame, target) : _PyEval_EvalFrameDefault(thread, frame, throws);
    depth--;
    return result;
}
