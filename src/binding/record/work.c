#include "binding/record/work.h"

#include "binding/record/tensors.h"

enum { TERMS_PER_ELEMENT = 64 }; /* of a product, which take as long as one pointwise element */

static bool is_on_cpu(PyObject *object, rush_array *array) {
    return rush_is_tensor(object) && rush_keys_are_plain(rush_tensor_keys(object)) &&
           !rush_tensor_device(object) && rush_tensor_array(object, array);
}

/* In each element of a matrix product or a convolution. */
static int64_t terms_of(const char *name, PyObject *operands) {
    Py_ssize_t count = PyList_GET_SIZE(operands);
    bool convolves = !strcmp(name, "convolution");
    const char *suffix = strstr(name, "mm");
    rush_array factor;
    if (count < 2 || !(convolves || (suffix && !suffix[2])) ||
        !is_on_cpu(rush_real_tensor(PyList_GET_ITEM(operands, convolves ? 1 : count - 1)),
                   &factor) ||
        factor.rank < 2)
        return 0;
    return convolves ? rush_array_count(&factor) / RUSH_MAX(factor.sizes[0], 1)
                     : factor.sizes[factor.rank - 2];
}

/* A view costs nothing, and a write may touch only a few elements, so neither is counted. */
void rush_count_work(rush_recording *recording, const char *name, PyObject *operands,
                     PyObject *results) {
    recording->counts.operators++;
    PyObject *works = PyObject_CallFunction(rush_lent.is_tensor_work, "s", name);
    recording->counts.working_operators += works != Py_False;
    Py_XDECREF(works);
    PyErr_Clear();
    const void *first = PyList_GET_SIZE(operands)
                            ? rush_tensor_storage(rush_real_tensor(PyList_GET_ITEM(operands, 0)))
                            : NULL;
    for (Py_ssize_t k = 0; k < PyList_GET_SIZE(results); k++) {
        PyObject *result = PyList_GET_ITEM(results, k);
        rush_array array;
        if (!is_on_cpu(result, &array) || rush_tensor_storage(result) == first ||
            strstr(name, "empty"))
            continue;
        const int64_t products =
            rush_array_count(&array) * (terms_of(name, operands) / TERMS_PER_ELEMENT);
        recording->counts.elements += rush_array_count(&array) + products;
        recording->counts.products += products;
    }
}
