#include "binding/torch/profiler.h"

#include <dlfcn.h>

static bool find_functions(void);

static struct {
    bool (*enabled)(void);
    int (*start)(const char *name, void *keywords, const void *inputs, uint64_t count,
                 void **event);
    int (*end)(void *event);
} profiler = {.enabled = find_functions};

static bool never(void) { return false; }

/* A PyTorch that lacks one of them only goes without the events. */
static bool find_functions(void) {
    void *library = dlopen("libtorch_cpu.so", RTLD_NOW | RTLD_NOLOAD);
    if (library) {
        *(void **)&profiler.enabled = dlsym(library, "_ZN5torch8profiler4impl15profilerEnabledEv");
        *(void **)&profiler.start = dlsym(library, "aoti_record_function_start");
        *(void **)&profiler.end = dlsym(library, "aoti_record_function_end");
    }
    if (!profiler.enabled || !profiler.start || !profiler.end) profiler.enabled = never;
    return profiler.enabled();
}

/* Asks no attribute of the callable, since that could run its Python code. */
static PyObject *event_name(PyObject *function) {
    if (PyMethod_Check(function)) function = PyMethod_GET_FUNCTION(function);
    if (PyFunction_Check(function))
        return PyUnicode_FromFormat("rushlight: %U", ((PyFunctionObject *)function)->func_qualname);
    return PyUnicode_FromFormat("rushlight: %s", Py_TYPE(function)->tp_name);
}

void *rush_profiler_enter(PyObject *function) {
    if (!profiler.enabled()) return NULL;
    PyObject *name = event_name(function);
    const char *text = name ? PyUnicode_AsUTF8(name) : NULL;
    void *event = NULL;
    if (!text)
        rush_clear_error();
    else if (profiler.start(text, NULL, NULL, 0, &event))
        event = NULL;
    Py_XDECREF(name);
    return event;
}

void rush_profiler_leave(void *event) {
    if (event) profiler.end(event);
}
