#include "binding/inspect/optimize.h"

#include <dlfcn.h>

#include "binding/record/reach.h"
#include "kernels/library.h"
#include "runtime/tune.h"

static bool is_weight(const rush_guards *guards, const rush_probe *probe, PyObject *tensor) {
    if (probe->owner == RUSH_NO_SLOT) return false; /* an argument is data, whatever its type */
    PyObject *holder = guards->probes.items[probe->owner].key;
    return Py_IS_TYPE(tensor, (PyTypeObject *)rush_lent.Parameter) ||
           (holder && PyUnicode_Check(holder) &&
            PyUnicode_CompareWithASCIIString(holder, "_buffers") == 0);
}

/* Bytes that are equal for as long as the guard of a frozen input would hold. */
static PyObject *sample_bytes(const rush_array *memory) {
    rush_arena arena = {0};
    const rush_sample *sample = rush_take_sample(&arena, memory);
    PyObject *bytes = PyBytes_FromStringAndSize((const char *)sample,
                                                (Py_ssize_t)(sizeof *sample + sample->size));
    rush_arena_free(&arena);
    return bytes;
}

/* weights(): (input, tensor, place, sample, is written) for each tensor that the path has reached.
 * `place` is the same in every recording of the function. Only a parameter or a buffer on the CPU
 * has a sample, and the others have None. */
PyObject *rush_method_weights(rush_recording *recording, PyObject *Py_UNUSED(nothing)) {
    const rush_guards *guards = &recording->variant->guards;
    PyObject *rows = PyList_New(0);
    for (int k = 0; rows && k < recording->inputs.count; k++) {
        PyObject *tensor = recording->inputs.items[k].object;
        const rush_tensor_guard *guard = &guards->tensors.items[k];
        const rush_probe *probe = &guards->probes.items[guard->slot];
        if (!tensor) continue;
        PyObject *sample = is_weight(guards, probe, tensor) && !guard->device
                               ? sample_bytes(&recording->inputs.items[k].memory)
                               : Py_NewRef(Py_None);
        PyObject *row = Py_BuildValue("iOKNi", k, tensor, (unsigned long long)probe->source, sample,
                                      guard->written);
        if (!row || PyList_Append(rows, row)) Py_CLEAR(rows);
        Py_XDECREF(row);
    }
    return rows;
}

static int freeze_input(rush_recording *recording, long number) {
    if (number < 0 || number >= recording->inputs.count ||
        !recording->inputs.items[number].object ||
        recording->variant->guards.tensors.items[number].device) {
        PyErr_SetString(PyExc_ValueError, "the path has no such input on the CPU");
        return -1;
    }
    const rush_input_state *state = &recording->inputs.items[number];
    rush_variant *variant = recording->variant;
    rush_tensor_guard *guard = &variant->guards.tensors.items[number];
    const rush_reached reached = {state->object, .slot = guard->slot};
    PyObject *member = rush_type_lookup(Py_TYPE(state->object), RUSH_NAME("_version"));
    if (rush_pin_identity(recording, &reached) ||
        rush_probe_place(recording, RUSH_AT_MEMBER, reached.slot, member,
                         rush_load(RUSH_AT_MEMBER, state->object, member), false) < 0)
        return -1;
    if (!guard->frozen) guard->frozen = rush_take_sample(&variant->guards.arena, &state->memory);
    if (state->memory.data)
        rush_freeze_input(&variant->program.frozen, (int)number, state->memory.data);
    return 0;
}

/* freeze(inputs): lets this path's plans use the contents of just these, and guards that each
 * remains this tensor at this version, and that a sample of its memory stays as it is. */
PyObject *rush_method_freeze(rush_recording *recording, PyObject *inputs) {
    if (!PyList_Check(inputs)) return PyErr_Format(PyExc_TypeError, "expected a list of inputs");
    recording->variant->program.frozen.inputs = (rush_table){0};
    for (Py_ssize_t k = 0; k < PyList_GET_SIZE(inputs); k++)
        if (freeze_input(recording, PyLong_AsLong(PyList_GET_ITEM(inputs, k)))) return NULL;
    Py_RETURN_NONE;
}

static void adopt_library(void) {
    void *torch = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
    if (torch) *(void **)&rush_library_sgemm = dlsym(torch, "sgemm_");
}

static bool report(void *progress, int done, int total) {
    PyObject *result = PyObject_CallFunction(progress, "ii", done, total);
    Py_XDECREF(result);
    return result;
}

/* tune(progress): tunes the planned path, calling progress(done, total) before each timing. */
PyObject *rush_method_tune(rush_recording *recording, PyObject *progress) {
    rush_variant *variant = recording->variant;
    if (!variant->program.native || variant->program.device || variant->closed) Py_RETURN_NONE;
    adopt_library();
    variant->closed = true;
    rush_tune(&variant->program.graph, report, progress);
    variant->closed = false;
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}
