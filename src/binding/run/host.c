#include "binding/run/host.h"

#include "binding/cpython/threads.h"
#include "binding/run/devices.h"
#include "binding/run/resizing.h"
#include "binding/run/stage_log.h"
#include "binding/torch/recycle.h"
#include "support/pool.h"

void rush_host_return(rush_python_host *host) {
    if (!host->aside) return;
    PyEval_RestoreThread(host->aside);
    host->aside = NULL;
    rush_wait_while_paused();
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
    if (!host->aside && !rush_runs_alone(host->variant)) host->aside = PyEval_SaveThread();
}

/* PyTorch releases the GIL in each operator, and whenever it frees a tensor, which the pool may do
 * too. So a run that must be alone pauses the other threads first. */
static void enter_pytorch(rush_python_host *host) {
    rush_host_return(host);
    if (!rush_runs_alone(host->variant) || !rush_has_other_threads() || rush_threads_are_paused())
        return;
    rush_pause_threads();
    host->has_paused = true;
}

static void *allocate(rush_host *services, rush_array *shape) {
    rush_python_host *host = (rush_python_host *)services;
    enter_pytorch(host);
    int home = host->variant->guards.home;
    return home ? rush_new_tensor_on(shape, home) : rush_recycled_tensor(shape);
}

static void release(rush_host *services, void *handle) {
    enter_pytorch((rush_python_host *)services);
    Py_DECREF((PyObject *)handle);
}

void rush_host_let_others_run(rush_python_host *host) {
    if (host->has_paused) rush_resume_threads();
    host->has_paused = false;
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
    int taken = 0;
    bool fits = true;
    for (Py_ssize_t i = 0; fits && i < PyList_GET_SIZE(leaves); i++) {
        PyObject *leaf = PyList_GET_ITEM(leaves, i);
        bool handed_back = Py_IS_TYPE(leaf, (PyTypeObject *)rush_lent.Generator);
        for (int k = 0; k < tensor_count; k++) handed_back |= leaf == tensors[k] && call->writes[k];
        if (handed_back) continue;
        fits = taken < count && read_leaf(leaf, &results[taken]);
        taken++;
    }
    fits = fits && taken == count;
    for (int k = 0; fits && k < count; k++) Py_XINCREF((PyObject *)results[k].handle);
    Py_DECREF(leaves);
    return fits ? RUSH_OK : RUSH_WRONG_GUESS;
}

/* A kernel that may warn returns a function in place of its result. */
static PyObject *give_warnings(rush_python_host *host, PyObject *giver) {
    rush_attempt *attempt = host->attempt;
    if (!attempt->served && !(attempt->served = PyList_New(0))) return NULL;
    return PyObject_CallFunction(giver, "Oi", attempt->validates ? Py_None : attempt->served,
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

bool rush_state_is_unchanged(rush_python_host *host) {
    host->switches = rush_thread_switches();
    return rush_guards_still_hold(&host->variant->guards, host->attempt->arguments, host->slots);
}

/* Threads go on if an operator blocks, and one may have updated what this run is going to. */
static bool has_lost_race(rush_python_host *host) {
    rush_wait_while_paused();
    return host->variant->updates_state && host->switches != rush_thread_switches() &&
           !rush_state_is_unchanged(host);
}

static rush_status call_with(rush_python_host *host, const rush_host_call *call,
                             PyObject *const *tensors, int tensor_count, const rush_number *numbers,
                             rush_returned *results, int count) {
    PyObject *result =
        call_operator(host, call->callee, &(rush_ingredients){host->slots, tensors, numbers});
    if (!result) return RUSH_HOST_FAILED;
    rush_status status = take_leaves(result, tensors, call, tensor_count, results, count);
    for (int k = 0; status == RUSH_OK && k < count; k++)
        if (results[k].device != host->variant->guards.home) results[k].array.data = NULL;
    Py_DECREF(result);
    return status;
}

static rush_status call(rush_host *services, const rush_node *node, const rush_operand *operands,
                        const rush_number *numbers, rush_returned *results, int count) {
    rush_python_host *host = (rush_python_host *)services;
    const rush_callee *callee = node->host->callee;
    const rush_logging *logging = &callee->logging;
    if (callee->kind == RUSH_CALLEE_STAGE) {
        bool is_first;
        if (!rush_log_stage(host->slots[logging->slot], logging,
                            host->variant->guards.tensors.count, operands, numbers, &is_first))
            return RUSH_NO_MEMORY;
        if (node->host->borrows && !is_first) return RUSH_OK;
    }
    rush_pool_trim();
    enter_pytorch(host);
    PyObject *tensors[node->input_count + 1];
    int made = 0;
    for (; made < node->input_count; made++) {
        const rush_operand *operand = &operands[made];
        if (made < logging->copies)
            tensors[made] = Py_NewRef(Py_None);
        else if (operand->whole)
            tensors[made] = Py_NewRef((PyObject *)operand->handle);
        else
            tensors[made] = rush_operand_tensor(operand, false);
        if (!tensors[made]) break;
    }
    rush_status status = made == node->input_count
                             ? call_with(host, node->host, tensors, made, numbers, results, count)
                             : RUSH_HOST_FAILED;
    bool resized = false;
    for (int k = 0; k < made; k++)
        resized |= node->host->writes[k] && rush_was_resized(tensors[k], &operands[k].array);
    if (resized || status != RUSH_OK) rush_mend_run(host->frame);
    while (made) Py_DECREF(tensors[--made]);
    host->disturbed = status == RUSH_OK && has_lost_race(host);
    bool fails = resized || host->disturbed;
    for (int k = 0; fails && status == RUSH_OK && k < count; k++)
        Py_XDECREF((PyObject *)results[k].handle);
    return fails ? RUSH_HOST_FAILED : status;
}

rush_python_host rush_host_for(rush_variant *variant, rush_attempt *attempt) {
    return (rush_python_host){.services = {.allocate = allocate,
                                           .release = release,
                                           .call = call,
                                           .step_aside = step_aside,
                                           .save = save,
                                           .save_generator = save_generator},
                              .variant = variant,
                              .attempt = attempt,
                              .switches = rush_thread_switches()};
}
