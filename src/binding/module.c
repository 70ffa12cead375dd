/* The extension module rushlight._core. Its stub lists what it offers. */
#include "binding/module.h"

#include "binding/merge/joins.h"

#include "binding/capture.h"
#include "binding/inspect/export.h"
#include "binding/inspect/report.h"
#include "binding/inspect/validation.h"
#include "binding/numpy/arrays.h"
#include "binding/numpy/generators.h"
#include "binding/record/reach.h"
#include "binding/run/callers.h"
#include "binding/run/gpu.h"
#include "binding/run/stage_log.h"
#include "binding/torch/settings.h"
#include "codegen/cache.h"
#include "codegen/compiler.h"
#include "lower/lower.h"
#include "support/files.h"
#include "support/isa.h"

static PyObject *start(PyObject *Py_UNUSED(module), PyObject *lent) {
    rush_journal_file_opener = rush_open_nameless_file;
    return rush_torch_start(lent) ? NULL : Py_NewRef(Py_None);
}

static PyObject *set_quirks(PyObject *Py_UNUSED(module), PyObject *quirks) {
    rush_quirks = (unsigned)PyLong_AsUnsignedLongMask(quirks);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyObject *new_variant(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_ssize_t positional;
    PyObject *keywords;
    int level;
    int native;
    int host_only;
    int resumes_loop;
    if (!PyArg_ParseTuple(arguments, "nOippp", &positional, &keywords, &level, &native, &host_only,
                          &resumes_loop))
        return NULL;
    rush_variant *variant = (rush_variant *)PyType_GenericAlloc(&rush_variant_type, 0);
    if (!variant) return NULL;
    variant->positional = positional;
    variant->keywords = PyTuple_Check(keywords) ? Py_NewRef(keywords) : NULL;
    variant->modes = rush_current_modes();
    variant->level = level;
    variant->program.native = native;
    variant->host_only = host_only;
    variant->program.graph.root.resumes_loop = resumes_loop;
    variant->closed = true;
    return (PyObject *)variant;
}

static PyObject *modes(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    rush_modes now = rush_current_modes();
    return Py_BuildValue("KKO", now.included, now.excluded, now.gradients ? Py_True : Py_False);
}

static PyObject *set_modes(PyObject *Py_UNUSED(module), PyObject *arguments) {
    unsigned long long keys[2];
    int gradients;
    if (!PyArg_ParseTuple(arguments, "KKp", &keys[0], &keys[1], &gradients)) return NULL;
    rush_set_modes((rush_modes){keys[0], keys[1], gradients});
    Py_RETURN_NONE;
}

/* Makes `method` the attribute Function.__call__, but leaves the type's slots as they are. */
static PyObject *name_call_method(PyObject *Py_UNUSED(module), PyObject *method) {
    if (PyDict_SetItem(rush_function_type.tp_dict, RUSH_NAME("__call__"), method)) return NULL;
    PyType_Modified(&rush_function_type);
    Py_RETURN_NONE;
}

static PyObject *settings(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    /* Every call asks, and its guard is quickest when it finds the same object again. */
    static uint64_t last_bits;
    static PyObject *last;
    const uint64_t bits = rush_current_settings();
    if (!last || bits != last_bits) Py_XSETREF(last, PyLong_FromUnsignedLongLong(bits));
    last_bits = bits;
    return Py_XNewRef(last);
}

static PyObject *has_accumulator_hooks(PyObject *Py_UNUSED(module), PyObject *tensor) {
    if (!rush_is_tensor(tensor)) return PyErr_Format(PyExc_TypeError, "expected a tensor");
    return PyBool_FromLong(rush_has_accumulator_hooks(tensor));
}

static PyObject *native_base(PyObject *Py_UNUSED(module), PyObject *type) {
    if (!PyType_Check(type)) return PyErr_Format(PyExc_TypeError, "expected a class");
    return Py_NewRef(rush_native_base((PyTypeObject *)type));
}

/* frame_slot(frame, slot, empty): a variable or an entry of the stack. The slot must be in use. */
static PyObject *frame_slot(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyFrameObject *frame;
    int slot;
    PyObject *empty;
    if (!PyArg_ParseTuple(arguments, "O!iO", &PyFrame_Type, &frame, &slot, &empty)) return NULL;
    PyObject *value = rush_frame_slot_at(frame, slot);
    return Py_NewRef(value ? value : empty);
}

/* copy_rows(tensor): a list of new tensors, for a contiguous one on the CPU. */
static PyObject *copy_rows(PyObject *Py_UNUSED(module), PyObject *tensor) {
    rush_array all;
    if (!rush_is_tensor(tensor) || rush_tensor_device(tensor) || !rush_tensor_array(tensor, &all) ||
        !all.rank)
        return PyErr_Format(PyExc_TypeError, "expected a tensor with rows on the CPU");
    rush_array row = {.dtype = all.dtype, .rank = all.rank - 1};
    memcpy(row.sizes, all.sizes + 1, sizeof(int64_t) * (size_t)row.rank);
    memcpy(row.strides, all.strides + 1, sizeof(int64_t) * (size_t)row.rank);
    const size_t bytes = (size_t)rush_array_count(&row) * rush_dtype_size(all.dtype);
    PyObject *rows = PyList_New(all.sizes[0]);
    for (int64_t k = 0; rows && k < all.sizes[0]; k++) {
        PyObject *copy = rush_new_tensor(&row);
        if (copy && bytes) memcpy(row.data, (char *)all.data + bytes * (size_t)k, bytes);
        PyList_SET_ITEM(rows, k, copy);
        if (!copy) Py_CLEAR(rows);
    }
    return rows;
}

/* call_handling(exception, function, args, **kwargs): as from inside an `except` block. */
static PyObject *call_handling(PyObject *Py_UNUSED(module), PyObject *arguments,
                               PyObject *keywords) {
    PyObject *parts[3];
    if (!PyArg_ParseTuple(arguments, "OOO", &parts[0], &parts[1], &parts[2])) return NULL;
    PyObject *outer = rush_swap_handled_exception(Py_NewRef(parts[0]));
    PyObject *given = PySequence_Tuple(parts[2]);
    PyObject *result = given ? PyObject_Call(parts[1], given, keywords) : NULL;
    Py_XDECREF(given);
    Py_XDECREF(rush_swap_handled_exception(outer));
    return result;
}

/* blank_frame(code, globals, variables): for a traceback. It has never run. */
static PyObject *blank_frame(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyCodeObject *code;
    PyObject *globals, *variables;
    if (!PyArg_ParseTuple(arguments, "O!O!O!", &PyCode_Type, &code, &PyDict_Type, &globals,
                          &PyTuple_Type, &variables))
        return NULL;
    PyFrameObject *frame = PyFrame_New(PyThreadState_Get(), code, globals, NULL);
    for (int slot = 0; frame && slot < PyTuple_GET_SIZE(variables) && slot < code->co_nlocals;
         slot++)
        rush_set_frame_slot(frame, slot, PyTuple_GET_ITEM(variables, slot));
    return (PyObject *)frame;
}

/* set_frame_slot(frame, slot, value) */
static PyObject *set_frame_slot(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyFrameObject *frame;
    int slot;
    PyObject *value;
    if (!PyArg_ParseTuple(arguments, "O!iO", &PyFrame_Type, &frame, &slot, &value)) return NULL;
    rush_set_frame_slot(frame, slot, value);
    Py_RETURN_NONE;
}

static PyObject *source_of_argument(PyObject *Py_UNUSED(module), PyObject *number) {
    return PyLong_FromUnsignedLongLong(rush_source_of(0, RUSH_AT_ARGUMENT, number));
}

static void list_name(void *names, const char *name) {
    PyObject *text = PyUnicode_FromString(name);
    if (text) PyList_Append(names, text);
    Py_XDECREF(text);
}

static PyObject *lowered_operators(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    PyObject *names = PyList_New(0);
    if (names) rush_each_lowering(list_name, names);
    if (PyErr_Occurred()) Py_CLEAR(names);
    return names;
}

/* The signal stays pending for Python. */
static bool is_interrupted(void) {
    const PyGILState_STATE state = PyGILState_Ensure();
    const bool has_come = PyOS_InterruptOccurred();
    if (has_come) PyErr_SetInterrupt();
    PyGILState_Release(state);
    return has_come;
}

static PyObject *start_toolchain(PyObject *Py_UNUSED(module), PyObject *zig) {
    const char *path = PyBytes_AsString(zig);
    if (path) rush_set_compiler_host(path, is_interrupted);
    return path ? Py_NewRef(Py_None) : NULL;
}

static PyObject *toolchain(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    return Py_BuildValue("NsN", PyUnicode_DecodeFSDefault(rush_compiler_command()),
                         rush_isa_name(rush_current_isa()),
                         PyUnicode_DecodeFSDefault(rush_cache_folder().text));
}

static PyMethodDef functions[] = {{"start", start, METH_O, NULL},
                                  {"start_toolchain", start_toolchain, METH_O, NULL},
                                  {"set_quirks", set_quirks, METH_O, NULL},
                                  {"new_variant", new_variant, METH_VARARGS, NULL},
                                  {"modes", modes, METH_NOARGS, NULL},
                                  {"set_modes", set_modes, METH_VARARGS, NULL},
                                  {"name_call_method", name_call_method, METH_O, NULL},
                                  {"settings", settings, METH_NOARGS, NULL},
                                  {"has_accumulator_hooks", has_accumulator_hooks, METH_O, NULL},
                                  {"native_base", native_base, METH_O, NULL},
                                  {"source_of_argument", source_of_argument, METH_O, NULL},
                                  {"contrary_site", rush_function_contrary_site, METH_O, NULL},
                                  {"copy_rows", copy_rows, METH_O, NULL},
                                  {"frame_slot", frame_slot, METH_VARARGS, NULL},
                                  {"call_handling", (PyCFunction)(void (*)(void))call_handling,
                                   METH_VARARGS | METH_KEYWORDS, NULL},
                                  {"blank_frame", blank_frame, METH_VARARGS, NULL},
                                  {"set_frame_slot", set_frame_slot, METH_VARARGS, NULL},
                                  {"lowered_operators", lowered_operators, METH_NOARGS, NULL},
                                  {"toolchain", toolchain, METH_NOARGS, NULL},
                                  {0}};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "rushlight._core", .m_size = -1,
                                 .m_methods = functions};

#define AS_TORCH_NAME(id, name, bytes, class, torch_name) torch_name " "

PyMODINIT_FUNC PyInit__core(void) {
    rush_variant_type.tp_methods = rush_variant_methods;
    rush_variant_type.tp_members = rush_variant_members;
    PyObject *module = PyModule_Create(&definition);
    if (module && (PyModule_AddFunctions(module, rush_device_functions) ||
                   PyModule_AddFunctions(module, rush_validation_functions) ||
                   PyModule_AddFunctions(module, rush_caller_functions) ||
                   PyModule_AddFunctions(module, rush_memoized_functions) ||
                   PyModule_AddFunctions(module, rush_numpy_array_functions) ||
                   PyModule_AddFunctions(module, rush_numpy_generator_functions) ||
                   PyModule_AddType(module, &rush_numpy_stream_type) ||
                   PyModule_AddType(module, &rush_function_type) ||
                   PyModule_AddType(module, &rush_segment_type) ||
                   PyModule_AddType(module, &rush_variant_type) || rush_add_enums(module) ||
                   PyModule_AddType(module, &rush_recording_type) ||
                   PyModule_AddType(module, &rush_budget_type) ||
                   PyModule_AddType(module, &rush_stage_log_type) ||
                   PyModule_AddType(module, &rush_capture_type) ||
                   PyModule_AddFunctions(module, rush_export_functions) ||
                   PyModule_AddStringConstant(module, "VERSION", RUSH_VERSION) ||
                   PyModule_AddStringConstant(module, "DTYPE_NAMES", RUSH_DTYPES(AS_TORCH_NAME))))
        Py_CLEAR(module);
    return module;
}
