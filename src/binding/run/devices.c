#include "binding/run/devices.h"

#include "binding/numpy/generators.h"
#include "binding/run/gpu.h"
#include "runtime/generator_state.h"

/* Calls past autograd and any recording's modes. Takes over `callable`. */
static PyObject *call_quietly(PyObject *callable, PyObject *argument) {
    rush_modes modes = rush_current_modes();
    rush_set_modes(rush_kernel_modes(modes));
    PyObject *result = callable ? PyObject_CallFunctionObjArgs(callable, argument, NULL) : NULL;
    rush_set_modes(modes);
    Py_XDECREF(callable);
    return result;
}

/* Notes that `owner.setter(owner.getter())` puts things back as they are now. */
static bool save(PyObject **saved, PyObject *owner, PyObject *getter, PyObject *setter) {
    if (!*saved && !(*saved = PyList_New(0))) return false;
    PyObject *contents = call_quietly(PyObject_GetAttr(owner, getter), NULL);
    PyObject *note = contents ? PyTuple_Pack(3, owner, setter, contents) : NULL;
    bool noted = note && PyList_Append(*saved, note) == 0;
    Py_XDECREF(contents);
    Py_XDECREF(note);
    return noted;
}

bool rush_save_region(PyObject **saved, const rush_operand *region) {
    rush_array shape = region->array;
    /* PyTorch refuses to copy into an expanded tensor. */
    for (int d = 0; d < shape.rank; d++)
        if (!shape.strides[d]) shape.sizes[d] = RUSH_MIN(shape.sizes[d], 1);
    uint64_t keys = rush_tensor_keys(region->handle);
    PyObject *view = rush_new_view(region->handle, &shape, region->offset,
                                   rush_keys_conjugated(keys), rush_keys_negated(keys), false);
    bool noted = view && save(saved, view, RUSH_NAME("clone"), RUSH_NAME("copy_"));
    Py_XDECREF(view);
    return noted;
}

bool rush_save_tensor(PyObject **saved, PyObject *tensor) {
    rush_operand whole = {.handle = tensor};
    rush_tensor_array(tensor, &whole.array);
    return rush_save_region(saved, &whole);
}

bool rush_save_generator(PyObject **saved, PyObject *generator) {
    if (rush_generator_kind_of(generator) == RUSH_PYTHON_GENERATOR)
        return save(saved, generator, RUSH_NAME("getstate"), RUSH_NAME("setstate"));
    PyObject *owner =
        rush_generator_state(generator) ? Py_NewRef(generator) : rush_generator_twin(generator);
    bool noted = owner && save(saved, owner, RUSH_NAME("get_state"), RUSH_NAME("set_state"));
    Py_XDECREF(owner);
    return noted;
}

/* A copy fails only on a device that has failed for good, whose next use raises anyway. */
void rush_restore_saved(PyObject **saved) {
    if (!*saved) return;
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    for (Py_ssize_t k = PyList_GET_SIZE(*saved) - 1; k >= 0; k--) {
        PyObject **note = PySequence_Fast_ITEMS(PyList_GET_ITEM(*saved, k));
        Py_XDECREF(call_quietly(PyObject_GetAttr(note[0], note[1]), note[2]));
        rush_clear_error();
    }
    Py_CLEAR(*saved);
    PyErr_Restore(type, value, traceback);
}

int rush_generator_kind_of(PyObject *object) {
    if (PyObject_TypeCheck(object, (PyTypeObject *)rush_lent.Random)) return RUSH_PYTHON_GENERATOR;
    if (rush_numpy_generator_in(object)) return RUSH_NUMPY_GENERATOR;
    if (!Py_IS_TYPE(object, (PyTypeObject *)rush_lent.Generator)) return -1;
    return rush_generator_state(object) ? RUSH_TORCH_GENERATOR : RUSH_DEVICE_GENERATOR;
}

void *rush_generator_identity(PyObject *generator) {
    if (rush_generator_kind_of(generator) == RUSH_PYTHON_GENERATOR)
        return rush_random_state(generator);
    if (rush_numpy_generator_in(generator)) return rush_numpy_generator_in(generator);
    void *state = rush_generator_state(generator);
    return state ? state : rush_generator_address(generator);
}

PyObject *rush_generator_bytes(rush_generator_kind kind, void *state) {
    const rush_generator_parts parts = rush_parts_of_generator(kind, state);
    return Py_BuildValue("y#y#", parts.starts[0], (Py_ssize_t)parts.sizes[0], parts.starts[1],
                         (Py_ssize_t)parts.sizes[1]);
}

void rush_set_generator_bytes(rush_generator_kind kind, void *state, PyObject *bytes) {
    const rush_generator_parts parts = rush_parts_of_generator(kind, state);
    for (int k = 0; k < RUSH_GENERATOR_PARTS && parts.sizes[k]; k++)
        memcpy(parts.starts[k], PyBytes_AS_STRING(PyTuple_GET_ITEM(bytes, k)), parts.sizes[k]);
}
