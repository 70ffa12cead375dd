#include "binding/cpython.h"

#include <opcode.h>

#define Py_BUILD_CORE
#include <internal/pycore_frame.h>

static rush_instruction on_top(rush_action action, PyObject **top, int count, PyObject *name) {
    return (rush_instruction){action, name, top - count, count};
}

/* The stack holds a method and its object, or else NULL and a callable; then the arguments. */
static rush_instruction call_of(PyObject **top, int arguments) {
    return on_top(RUSH_CALLS, top, arguments + (top[-arguments - 2] ? 2 : 1), NULL);
}

static rush_instruction decode(_PyInterpreterFrame *frame, int opcode, int argument) {
    PyObject **top = frame->localsplus + frame->stacktop;
    PyObject **names = ((PyTupleObject *)frame->f_code->co_names)->ob_item;
    switch (opcode) {
    case LOAD_ATTR:
    case LOAD_METHOD:
    case IMPORT_FROM: return on_top(RUSH_LOADS_ATTRIBUTE, top, 1, names[argument]);
    case STORE_ATTR: return on_top(RUSH_STORES_ATTRIBUTE, top, 1, names[argument]);
    case DELETE_ATTR: return on_top(RUSH_DELETES_ATTRIBUTE, top, 1, names[argument]);
    case LOAD_GLOBAL: return on_top(RUSH_LOADS_GLOBAL, top, 0, names[argument >> 1]);
    case STORE_GLOBAL:
    case DELETE_GLOBAL: return on_top(RUSH_STORES_GLOBAL, top, 0, names[argument]);
    case LOAD_DEREF: return on_top(RUSH_LOADS_CELL, frame->localsplus + argument + 1, 1, NULL);
    case STORE_DEREF:
    case DELETE_DEREF: return on_top(RUSH_STORES_CELL, frame->localsplus + argument + 1, 1, NULL);
    case BINARY_SUBSCR: return on_top(RUSH_LOADS_ITEM, top, 2, top[-1]);
    case STORE_SUBSCR: return on_top(RUSH_STORES_ITEM, top, 2, top[-1]);
    case CONTAINS_OP: return on_top(RUSH_TESTS_MEMBERSHIP, top, 1, top[-2]);
    case IS_OP: return on_top(RUSH_TESTS_IDENTITY, top, 2, NULL);
    case UNARY_NOT:
    case JUMP_IF_FALSE_OR_POP:
    case JUMP_IF_TRUE_OR_POP:
    case POP_JUMP_FORWARD_IF_FALSE:
    case POP_JUMP_FORWARD_IF_TRUE:
    case POP_JUMP_BACKWARD_IF_FALSE:
    case POP_JUMP_BACKWARD_IF_TRUE: return on_top(RUSH_TESTS_TRUTH, top, 1, NULL);
    case UNPACK_SEQUENCE:
    case UNPACK_EX:
    case LIST_EXTEND:
    case DICT_UPDATE:
    case DICT_MERGE:
    case GET_LEN:
    case GET_ITER:
    case GET_YIELD_FROM_ITER:
    case FOR_ITER: return on_top(RUSH_ITERATES, top, 1, NULL);
    case UNARY_POSITIVE:
    case UNARY_NEGATIVE:
    case UNARY_INVERT:
    case SET_UPDATE:
    case BEFORE_WITH: return on_top(RUSH_READS_OPERANDS, top, 1, NULL);
    case DELETE_SUBSCR:
    case BINARY_OP:
    case COMPARE_OP:
    case MATCH_KEYS: return on_top(RUSH_READS_OPERANDS, top, 2, NULL);
    case FORMAT_VALUE: return on_top(RUSH_READS_OPERANDS, top, argument & 4 ? 2 : 1, NULL);
    case MATCH_CLASS:
        return on_top(argument || PyTuple_GET_SIZE(top[-1]) ? RUSH_IS_UNSUPPORTED
                                                            : RUSH_DOES_NOTHING,
                      top, 0, NULL);
    case CALL: return call_of(top, argument);
    case CALL_FUNCTION_EX: return on_top(RUSH_CALLS_UNPACKED, top, 2 + (argument & 1), NULL);
    case MAKE_FUNCTION: return on_top(RUSH_MAKES_FUNCTION, top, 1, NULL);
    case IMPORT_NAME: return on_top(RUSH_IMPORTS, top, 0, NULL);
    case LOAD_NAME:
    case STORE_NAME:
    case DELETE_NAME:
    case LOAD_BUILD_CLASS:
    case IMPORT_STAR:
    case PRINT_EXPR:
    case GET_AWAITABLE:
    case GET_AITER:
    case BEFORE_ASYNC_WITH: return on_top(RUSH_IS_UNSUPPORTED, top, 0, NULL);
    default: return on_top(RUSH_DOES_NOTHING, top, 0, NULL);
    }
}

rush_instruction rush_decode(PyFrameObject *frame) {
    /* The code object keeps this copy of its bytecode, which has no specialised instructions. */
    PyObject *bytecode = PyCode_GetCode(frame->f_frame->f_code);
    if (!bytecode) return (rush_instruction){.action = RUSH_IS_UNSUPPORTED};
    const uint8_t *next = (const uint8_t *)PyBytes_AS_STRING(bytecode) + PyFrame_GetLasti(frame);
    int argument = next[1];
    /* The instruction that a prefix belongs to gets no event of its own. */
    for (; next[0] == EXTENDED_ARG; next += 2) argument = argument << 8 | next[3];
    rush_instruction instruction = decode(frame->f_frame, next[0], argument);
    Py_DECREF(bytecode);
    return instruction;
}

int rush_follow_frame(PyFrameObject *frame) {
    frame->f_trace_opcodes = 1;
    return 0;
}

PyObject *rush_frame_function(PyFrameObject *frame) { return (PyObject *)frame->f_frame->f_func; }

PyObject *rush_frame_globals(PyFrameObject *frame) { return frame->f_frame->f_globals; }

PyObject *rush_frame_builtins(PyFrameObject *frame) { return frame->f_frame->f_builtins; }

PyObject *rush_type_lookup(PyTypeObject *type, PyObject *name) {
    return _PyType_Lookup(type, name);
}

PyObject *rush_instance_dict(PyObject *object) {
    PyObject **place = _PyObject_GetDictPtr(object);
    return place ? *place : NULL;
}

rush_tracer rush_swap_tracer(rush_tracer tracer) {
    const PyThreadState *thread = PyThreadState_Get();
    rush_tracer previous = {thread->c_tracefunc, Py_XNewRef(thread->c_traceobj)};
    PyEval_SetTrace(tracer.function, tracer.object);
    return previous;
}

uint64_t rush_type_version(PyTypeObject *type) { return type->tp_version_tag; }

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
    while (is_written_in_python(type)) type = type->tp_base;
    return type;
}

/* The layout of the method-wrapper type, which CPython does not publish. */
typedef struct {
    PyObject_HEAD PyWrapperDescrObject *descriptor;
    PyObject *self;
} method_wrapper;

PyObject *rush_bound_self(PyObject *callable, const void **key) {
    *key = callable;
    if (Py_IS_TYPE(callable, &_PyMethodWrapper_Type)) {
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

rush_python_generator *rush_random_state(PyObject *random) {
    return (rush_python_generator *)(random + 1);
}
