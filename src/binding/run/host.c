#include "binding/run/host.h"

#include "binding/run/devices.h"
#include "binding/run/resizing.h"
#include "binding/torch/recycle.h"

void rush_host_return(rush_python_host *host) {
    if (host->aside) PyEval_RestoreThread(host->aside);
    host->aside = NULL;
}

void rush_host_finish(rush_python_host *host, rush_status status) {
    rush_host_return(host);
    if (status != RUSH_OK) rush_restore_saved(&host->saved);
    Py_CLEAR(host->saved);
    Py_CLEAR(host->wholly_saved);
}

/* A loop may write for ever, but one whole copy of a tensor serves for the rest of the run. */
static bool save(rush_host *services, const rush_operand *region) {
    enum { MOST_PARTS = 32 };
    rush_python_host *host = (rush_python_host *)services;
    rush_host_return(host);
    if (!host->saved || PyList_GET_SIZE(host->saved) < MOST_PARTS)
        return rush_save_region(&host->saved, region);
    if (!host->wholly_saved && !(host->wholly_saved = PySet_New(NULL))) return false;
    Py_ssize_t known = PySet_GET_SIZE(host->wholly_saved);
    PyObject *key = PyLong_FromVoidPtr(region->handle);
    bool added = key && PySet_Add(host->wholly_saved, key) == 0;
    Py_XDECREF(key);
    return added && (PySet_GET_SIZE(host->wholly_saved) == known ||
                     rush_save_tensor(&host->saved, region->handle));
}

static bool save_generator(rush_host *services, void *generator) {
    rush_python_host *host = (rush_python_host *)services;
    rush_host_return(host);
    return rush_save_generator(&host->saved, generator);
}

static void step_aside(rush_host *services) {
    rush_python_host *host = (rush_python_host *)services;
    if (!host->aside) host->aside = PyEval_SaveThread();
}

static void *allocate(rush_host *services, rush_array *shape) {
    rush_python_host *host = (rush_python_host *)services;
    rush_host_return(host);
    int home = host->variant->guards.home;
    return home ? rush_new_tensor_on(shape, home) : rush_recycled_tensor(shape);
}

static void release(rush_host *services, void *handle) {
    rush_host_return((rush_python_host *)services);
    Py_DECREF((PyObject *)handle);
}

PyObject *rush_operand_tensor(const rush_operand *operand, bool lasting) {
    return rush_new_view(operand->handle, &operand->array, operand->offset, operand->conjugated,
                         operand->negated, lasting);
}

int rush_flatten_result(PyObject *result, PyObject *leaves) {
    if (!PyList_Check(result) && !PyTuple_Check(result))
        return result == Py_None ? 0 : PyList_Append(leaves, result);
    for (Py_ssize_t k = 0; k < Py_SIZE(result); k++)
        if (rush_flatten_result(PySequence_Fast_ITEMS(result)[k], leaves)) return -1;
    return 0;
}

bool rush_read_number(PyObject *object, rush_kind *kind, rush_number *number) {
    int overflow = 0;
    if (PyFloat_Check(object)) {
        *kind = RUSH_REAL;
        number->f = PyFloat_AS_DOUBLE(object);
    } else if (PyLong_Check(object)) {
        *kind = PyBool_Check(object) ? RUSH_TRUTH : RUSH_INT;
        number->i = PyLong_AsLongLongAndOverflow(object, &overflow);
    } else {
        return false;
    }
    return !overflow;
}

static bool read_leaf(PyObject *leaf, rush_returned *returned) {
    returned->handle = rush_is_tensor(leaf) ? leaf : NULL;
    returned->device = returned->handle ? rush_tensor_device(leaf) : 0;
    if (!returned->handle) return rush_read_number(leaf, &returned->kind, &returned->number);
    return rush_keys_are_plain(rush_tensor_keys(leaf)) && rush_tensor_array(leaf, &returned->array);
}

/* An operator hands back the arguments that it wrote, which are no new results. */
static rush_status take_leaves(PyObject *result, PyObject *const *tensors,
                               const rush_host_call *call, int tensor_count, rush_returned *results,
                               int count) {
    PyObject *leaves = PyList_New(0);
    if (!leaves || rush_flatten_result(result, leaves)) {
        Py_XDECREF(leaves);
        return RUSH_HOST_FAILED;
    }
    bool operator = ((const rush_callee *)call->callee)->kind == RUSH_CALLEE_UNDOABLE;
    int taken = 0;
    bool fits = true;
    for (Py_ssize_t i = 0; fits && i < PyList_GET_SIZE(leaves); i++) {
        PyObject *leaf = PyList_GET_ITEM(leaves, i);
        bool handed_back = Py_IS_TYPE(leaf, (PyTypeObject *)rush_lent.Generator);
        for (int k = 0; operator && k < tensor_count; k++)
            handed_back |= leaf == tensors[k] && call->writes[k];
        if (handed_back) continue;
        fits = taken < count && read_leaf(leaf, &results[taken]);
        taken++;
    }
    fits = fits && taken == count;
    for (int k = 0; fits && k < count; k++) Py_XINCREF((PyObject *)results[k].handle);
    Py_DECREF(leaves);
    return fits ? RUSH_OK : RUSH_WRONG_GUESS;
}

/* A kernel that may warn returns a function in place of its result. The
 * log stands for the call, across its attempts. */
static PyObject *give_warnings(rush_python_host *host, PyObject *giver) {
    rush_attempt *attempt = host->attempt;
    if (!attempt->log && !(attempt->log = PyList_New(0))) return NULL;
    return PyObject_CallFunction(giver, "Oi", attempt->validates ? Py_None : attempt->log,
                                 host->warnings++);
}

static PyObject *call_operator(rush_python_host *host, const rush_callee *callee,
                               const rush_ingredients *ingredients) {
    PyObject *call = rush_follow_recipe(&callee->recipe, ingredients);
    if (!call) return NULL;
    rush_modes modes = rush_current_modes();
    rush_modes inside = rush_kernel_modes(modes);
    inside.gradients = callee->gradients;
    rush_set_modes(inside);
    PyObject *result = PyObject_Call(PyTuple_GET_ITEM(call, 0), PyTuple_GET_ITEM(call, 1),
                                     PyTuple_GET_ITEM(call, 2));
    rush_set_modes(modes);
    Py_DECREF(call);
    if (result && PyFunction_Check(result)) Py_SETREF(result, give_warnings(host, result));
    return result;
}

PyObject *rush_generators_of(const rush_python_host *host) {
    PyObject *generators = PyList_New(0);
    for (int slot = 0; generators && slot < host->variant->guards.probes.count; slot++)
        if (host->variant->guards.probes.items[slot].expects == RUSH_EXPECT_GENERATOR &&
            PyList_Append(generators, host->slots[slot]))
            Py_CLEAR(generators);
    return generators;
}

static PyObject *store_again(PyObject *changes, PyObject *Py_UNUSED(nothing)) {
    rush_undo_writes(changes);
    Py_RETURN_NONE;
}

/* The function is about to run as Python. Its last wrapped call stays in the log if the changes
 * that it made to `places` can be repeated, and otherwise must run again. */
static void take_back(PyObject *places, PyObject *log, int number) {
    static PyMethodDef definition = {"store_again", store_again, METH_NOARGS, NULL};
    PyObject *changes = rush_note_plain_changes(places);
    rush_undo_writes(places);
    PyObject *repeat = changes ? PyCFunction_New(&definition, changes) : NULL;
    PyObject *list =
        repeat ? PyObject_GetAttr(PyList_GET_ITEM(log, number), RUSH_NAME("taken_back")) : NULL;
    if (!list || PyList_Append(list, repeat)) PyList_SetSlice(log, number, PY_SSIZE_T_MAX, NULL);
    Py_XDECREF(list);
    Py_XDECREF(repeat);
    Py_XDECREF(changes);
}

static PyObject *call_once(rush_python_host *host, const rush_callee *callee, PyObject *call,
                           PyObject *const *tensors, int tensor_count, PyObject *writes) {
    rush_attempt *attempt = host->attempt;
    if (!attempt->log) attempt->log = PyList_New(0);
    int number = host->wrapped_calls++;
    bool watched =
        callee->kind == RUSH_CALLEE_WRAPPED && attempt->log && number >= Py_SIZE(attempt->log);
    PyObject *places =
        watched ? rush_note_guarded_places(&host->variant->guards, host->slots, writes) : NULL;
    if (!attempt->log || (watched && !places)) return NULL;
    PyObject *result = PyObject_CallFunction(
        rush_lent.run_logged, "OiONN", attempt->log, number, call,
        rush_tuple_of_type(&PyTuple_Type, tensors, tensor_count), rush_generators_of(host));
    if (result && places && !rush_places_unchanged(places)) {
        host->disturbed = true;
        take_back(places, attempt->log, number);
        Py_CLEAR(result);
    }
    Py_XDECREF(places);
    return result;
}

PyObject *rush_call_wrapped(rush_python_host *host, const rush_callee *callee,
                            PyObject *const *tensors, int tensor_count,
                            const rush_number *numbers) {
    PyObject *writes = PyList_New(0);
    if (!writes) return NULL;
    PyObject *call = rush_follow_recipe(&callee->recipe,
                                        &(rush_ingredients){host->slots, tensors, numbers, writes});
    PyObject *result = call ? call_once(host, callee, call, tensors, tensor_count, writes) : NULL;
    rush_undo_writes(writes);
    Py_DECREF(writes);
    Py_XDECREF(call);
    return result;
}

static rush_status call_with(rush_python_host *host, const rush_host_call *call,
                             PyObject *const *tensors, int tensor_count, const rush_number *numbers,
                             rush_returned *results, int count) {
    const rush_callee *callee = call->callee;
    bool operator = callee->kind == RUSH_CALLEE_UNDOABLE;
    PyObject *result =
        operator
            ? call_operator(host, callee, &(rush_ingredients){host->slots, tensors, numbers, NULL})
            : rush_call_wrapped(host, callee, tensors, tensor_count, numbers);
    if (!result) return RUSH_HOST_FAILED;
    rush_status status = RUSH_WRONG_GUESS;
    if (operator || rush_equal_values(PyTuple_GET_ITEM(result, 0), callee->outline))
        status = take_leaves(operator ? result : PyTuple_GET_ITEM(result, 1), tensors, call,
                             tensor_count, results, count);
    for (int k = 0; status == RUSH_OK && k < count; k++)
        if (results[k].device != host->variant->guards.home) results[k].array.data = NULL;
    Py_DECREF(result);
    return status;
}

static rush_status call(rush_host *services, const rush_node *node, const rush_operand *operands,
                        const rush_number *numbers, rush_returned *results, int count) {
    rush_python_host *host = (rush_python_host *)services;
    rush_host_return(host);
    bool lasting = ((const rush_callee *)node->host->callee)->kind != RUSH_CALLEE_UNDOABLE;
    PyObject *tensors[node->input_count + 1];
    int made = 0;
    for (; made < node->input_count; made++) {
        const rush_operand *operand = &operands[made];
        if (operand->whole)
            tensors[made] = Py_NewRef((PyObject *)operand->handle);
        else
            tensors[made] = rush_operand_tensor(operand, lasting);
        if (!tensors[made]) break;
    }
    rush_status status = made == node->input_count
                             ? call_with(host, node->host, tensors, made, numbers, results, count)
                             : RUSH_HOST_FAILED;
    bool resized = false;
    for (int k = 0; k < made; k++)
        resized |= node->host->writes[k] && rush_was_resized(tensors[k], &operands[k].array);
    if (host->frame && (resized || status != RUSH_OK)) rush_mend_run(host->frame);
    for (int k = 0; resized && status == RUSH_OK && k < count; k++)
        Py_XDECREF((PyObject *)results[k].handle);
    while (made) Py_DECREF(tensors[--made]);
    return resized ? RUSH_HOST_FAILED : status;
}

rush_python_host rush_host_for(const rush_variant *variant, rush_attempt *attempt,
                               PyObject *const *slots) {
    return (rush_python_host){.services = {.allocate = allocate,
                                           .release = release,
                                           .call = call,
                                           .step_aside = step_aside,
                                           .save = save,
                                           .save_generator = save_generator},
                              .variant = variant,
                              .attempt = attempt,
                              .slots = slots};
}
