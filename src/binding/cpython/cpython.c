#include "binding/cpython/frame.h"

PyObject *rush_frame_function(PyFrameObject *frame) {
#if RUSH_PYTHON == 311
    return (PyObject *)frame->f_frame->f_func;
#else
    return rush_slot_object(frame->f_frame->f_funcobj);
#endif
}

PyObject *rush_frame_slot_at(PyFrameObject *frame, int slot) {
    return rush_slot_object(frame->f_frame->localsplus[slot]);
}

bool rush_frame_is_starting(PyFrameObject *frame) {
    return PyFrame_GetLasti(frame) / 2 == rush_frame_code(frame)->_co_firsttraceable + 1;
}

bool rush_frame_holds(PyFrameObject *frame, const PyObject *object) {
    const rush_frame_slot *top = rush_stack_top(frame);
    for (const rush_frame_slot *slot = frame->f_frame->localsplus; top && slot < top; slot++)
        if (rush_slot_object(*slot) == object) return true;
    return false;
}

void rush_set_frame_slot(PyFrameObject *frame, int slot, PyObject *object) {
    rush_set_slot(&frame->f_frame->localsplus[slot], object);
}

static struct _PyInterpreterFrame **top_of_stack(void) {
#if RUSH_PYTHON >= 313
    return &PyThreadState_Get()->current_frame;
#else
    return &PyThreadState_Get()->cframe->current_frame;
#endif
}

struct _PyInterpreterFrame *rush_running_frame(void) { return *top_of_stack(); }

PyObject *rush_call_from(PyFrameObject *caller, PyObject *function, PyObject *arguments,
                         PyObject *keywords) {
    struct _PyInterpreterFrame *running = *top_of_stack();
    *top_of_stack() = caller->f_frame;
    PyObject *result = PyObject_Call(function, arguments, keywords);
    *top_of_stack() = running;
    return result;
}

PyFrameObject *rush_object_of_frame(const struct _PyInterpreterFrame *frame) {
    return frame->frame_obj;
}

PyObject **rush_locals_of_frame(struct _PyInterpreterFrame *frame) { return &frame->f_locals; }

void rush_set_variable(struct _PyInterpreterFrame *frame, int slot, PyObject *object) {
    rush_set_slot(&frame->localsplus[slot], object);
}

PyObject *rush_frame_globals(PyFrameObject *frame) { return frame->f_frame->f_globals; }

PyObject *rush_frame_builtins(PyFrameObject *frame) { return frame->f_frame->f_builtins; }

PyObject *rush_type_lookup(PyTypeObject *type, PyObject *name) {
    return _PyType_Lookup(type, name);
}

PyObject *rush_type_dict(PyTypeObject *type) {
#if RUSH_PYTHON == 311
    return type->tp_dict;
#else
    /* The interpreter keeps the dictionaries of built-in types, whose tp_dict is NULL. */
    PyObject *dict = PyType_GetDict(type);
    Py_XDECREF(dict);
    return dict;
#endif
}

PyObject *rush_instance_dict(PyObject *object) {
    PyObject **place = _PyObject_GetDictPtr(object);
    return place ? *place : NULL;
}

PyObject *rush_swap_handled_exception(PyObject *exception) {
    PyObject **place = &PyThreadState_Get()->exc_info->exc_value;
    PyObject *before = *place;
    *place = exception;
    return before;
}

PyObject *rush_take_exception(void) {
    PyObject *type;
    PyObject *exception;
    PyObject *traceback;
    PyErr_Fetch(&type, &exception, &traceback);
    PyErr_NormalizeException(&type, &exception, &traceback);
    if (traceback) PyException_SetTraceback(exception, traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return exception;
}

static int raise_again(void *error) {
    PyErr_SetObject((PyObject *)Py_TYPE((PyObject *)error), error);
    Py_DECREF((PyObject *)error);
    return -1;
}

void rush_clear_error(void) {
    const bool is_interrupt =
        PyErr_Occurred() && (PyErr_ExceptionMatches(PyExc_KeyboardInterrupt) ||
                             PyErr_ExceptionMatches(PyExc_SystemExit));
    if (!is_interrupt || !_PyOS_IsMainThread()) {
        PyErr_Clear();
        return;
    }
    PyObject *error = rush_take_exception();
    if (Py_AddPendingCall(raise_again, error)) Py_DECREF(error);
}

uint64_t rush_type_version(PyTypeObject *type) { return type->tp_version_tag; }

bool rush_has_weak_references(PyObject *object) {
    Py_ssize_t offset = Py_TYPE(object)->tp_weaklistoffset;
    return offset && *(PyObject **)((char *)object + offset);
}

static bool is_written_in_python(PyTypeObject *type) {
    /* A class statement gives every class these two, and no C type has both. */
    static const PyTypeObject *sample;
    if (!sample)
        sample = (PyTypeObject *)PyObject_CallFunction((PyObject *)&PyType_Type, "s(){}", "sample");
    return sample && type->tp_dealloc == sample->tp_dealloc &&
           type->tp_traverse == sample->tp_traverse &&
           !PyType_HasFeature(type, Py_TPFLAGS_IMMUTABLETYPE);
}

PyTypeObject *rush_native_base(PyTypeObject *type) {
    /* Generic is written in C from 3.12 on, but still gives its instances no state. */
    while (is_written_in_python(type) || strcmp(type->tp_name, "typing.Generic") == 0)
        type = type->tp_base;
    return type;
}

/* The layout of the method-wrapper type, which CPython does not publish. */
typedef struct {
    PyObject_HEAD PyWrapperDescrObject *descriptor;
    PyObject *self;
} method_wrapper;

static bool is_method_wrapper(PyObject *callable) {
    static const PyTypeObject *type; /* which 3.13 no longer exports */
    if (!type) {
        PyObject *sample = PyObject_GetAttrString(Py_None, "__repr__");
        type = sample ? Py_TYPE(sample) : NULL;
        Py_XDECREF(sample);
    }
    return Py_TYPE(callable) == type;
}

PyObject *rush_bound_self(PyObject *callable, const void **key) {
    *key = callable;
    if (is_method_wrapper(callable)) {
        *key = &((method_wrapper *)callable)->descriptor->d_base;
        return ((method_wrapper *)callable)->self;
    }
    if (!PyCFunction_Check(callable)) return NULL;
    PyObject *self = PyCFunction_GET_SELF(callable);
    if (!self || PyModule_Check(self) || PyType_Check(self)) return NULL;
    /* pybind11 keeps its own record of a function in the place of `self`. */
    if (PyCapsule_CheckExact(self) || strstr(Py_TYPE(self)->tp_name, "function_record"))
        return NULL;
    *key = ((PyCFunctionObject *)callable)->m_ml;
    return self;
}

/* Two more layouts that are not published: a bounded cache's entry, and how a cache begins. */
typedef struct {
    PyObject_HEAD void *previous, *next;
    Py_hash_t hash;
    PyObject *key, *result;
} cache_entry;

typedef struct {
    cache_entry root;
    void *wrapper;
    int typed;
    PyObject *cache;
    Py_ssize_t hits;
} cached_function;

PyObject *rush_result_in_cache(PyObject *entry) {
    bool is_link = strcmp(Py_TYPE(entry)->tp_name, "functools._lru_list_elem") == 0;
    return is_link ? ((cache_entry *)entry)->result : entry;
}

Py_ssize_t *rush_hits_of_cache(PyObject *function, const PyObject *cache) {
    cached_function *cached = (cached_function *)function;
    bool fits = (size_t)Py_TYPE(function)->tp_basicsize >= sizeof *cached && cached->cache == cache;
    return fits ? &cached->hits : NULL;
}

rush_python_generator *rush_random_state(PyObject *random) {
    return (rush_python_generator *)(random + 1);
}
