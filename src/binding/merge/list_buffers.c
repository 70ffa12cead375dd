/* Lists that grow in a loop. All their like items but the last move to a list buffer, which is a
 * few tensors (the class Tape), so that the list looks the same on every turn. */
#include "binding/merge/joins.h"
#include "binding/record/numbers.h"
#include "binding/record/reach.h"
#include "binding/record/tensors.h"

rush_growth *rush_growing_list(const rush_recording *recording, const PyObject *list) {
    return rush_table_find(&recording->joining->lists, (uintptr_t)list, NULL, NULL);
}

void rush_note_growth(rush_recording *recording, PyObject *list) {
    rush_joining *joining = recording->joining;
    if (!(joining->last || joining->tallies.count) ||
        recording->variant->level != RUSH_LEVEL_SYMBOLIC || !PyList_CheckExact(list) ||
        rush_reached_of(recording, list))
        return;
    rush_growth *growth = rush_growing_list(recording, list);
    if (!growth) {
        const uint64_t site = rush_site_of(PyEval_GetFrame());
        if (rush_is_forbidden(recording, site)) {
            joining->has_real_list = true;
            return;
        }
        growth = rush_arena_copy(&recording->arena, &(rush_growth){.site = site}, sizeof *growth);
        rush_table_add(&recording->arena, &joining->lists,
                       (uintptr_t)rush_keep(recording, Py_NewRef(list)), growth);
    }
    growth->period = joining->period;
}

PyObject *rush_list_buffer_in(const rush_recording *recording, PyObject *list) {
    const rush_growth *growth = rush_growing_list(recording, list);
    for (Py_ssize_t k = 0; growth && growth->buffered && k < PyList_GET_SIZE(list); k++)
        if (Py_IS_TYPE(PyList_GET_ITEM(list, k), (PyTypeObject *)recording->joining->Tape))
            return PyList_GET_ITEM(list, k);
    return NULL;
}

int rush_use_items(rush_recording *recording, PyObject *list) {
    const rush_growth *growth = rush_growing_list(recording, list);
    if (growth && growth->buffered) return rush_blame(recording, growth->site);
    const bool may_change = list && !PyTuple_Check(list) && !rush_is_tensor(list);
    return may_change ? rush_use_identity(recording, list) : 0;
}

int rush_read_through_column(rush_recording *recording, PyObject **operand) {
    if (!rush_list_buffer_in(recording, *operand)) return 0;
    return rush_replace_operand(operand, PyObject_CallOneArg(recording->joining->Column, *operand));
}

int rush_divert_reader(rush_recording *recording, PyObject **function, PyObject *argument) {
    rush_joining *joining = recording->joining;
    if (!Py_IS_TYPE(argument, (PyTypeObject *)joining->Column) &&
        !rush_list_buffer_in(recording, argument))
        return 0;
    if (rush_check_seals(recording)) return -1;
    return rush_replace_operand(
        function, PyObject_CallMethod(joining->joiner, "reader_of", "(O)", *function));
}

int rush_divert_unpacked(rush_recording *recording, PyObject **operands) {
    PyObject *arguments = operands[1];
    if (PyTuple_CheckExact(arguments) && PyTuple_GET_SIZE(arguments))
        return rush_divert_reader(recording, operands, PyTuple_GET_ITEM(arguments, 0));
    if (operands[0] != (PyObject *)&PyZip_Type || !rush_list_buffer_in(recording, arguments))
        return 0;
    if (rush_replace_operand(operands,
                             PyObject_GetAttrString(recording->joining->joiner, "transposed")) < 0)
        return -1;
    return rush_replace_operand(operands + 1, PyTuple_Pack(1, arguments));
}

PyObject *rush_unwinder_of(rush_recording *recording, PyObject *list_buffer, const char *name) {
    if (recording->variant->program.graph.standalone || /* which has no Python to make the items */
        rush_keep(recording, PyObject_GetAttr(list_buffer, RUSH_NAME("exact"))) != Py_True) {
        rush_blame(recording, rush_counter_site(list_buffer));
        return NULL;
    }
    PyObject *function =
        rush_keep(recording, PyObject_GetAttrString(recording->joining->joiner, name));
    return !function || rush_check_seals(recording) ? NULL : function;
}

/* An older list or deque is not walked itself, and must end in the same items as its list of
 * appended ones. */
static int mirror_appended(const rush_reached *older) {
    PyObject *object = older->object;
    if (PyList_Check(object))
        return PyList_SetSlice(object, Py_SIZE(older->original), PY_SSIZE_T_MAX, older->appended);
    int outcome = rush_store(RUSH_AT_CONTENTS, object, NULL, older->original);
    for (Py_ssize_t k = 0; !outcome && k < Py_SIZE(older->appended); k++)
        outcome = rush_append(object, PyList_GET_ITEM(older->appended, k));
    return outcome;
}

PyObject *rush_method_can_be_row(rush_recording *recording, PyObject *object) {
    const rush_tensor *tensor = rush_tensor_of(recording, object);
    PyObject *attributes = rush_instance_dict(object);
    const bool is_plain = !rush_requires_grad(object) ||
                          (recording->joining->stages && !rush_reached_of(recording, object));
    return PyBool_FromLong(tensor && is_plain && !tensor->conjugated && !tensor->negated &&
                           !(attributes && PyDict_GET_SIZE(attributes)) &&
                           tensor->sizes.rank < RUSH_MAX_RANK);
}

/* is_alone(object, holders), while a list is wound: whether it has no other holders, and a
 * row-major copy is as good as the object itself. */
PyObject *rush_method_is_alone(rush_recording *recording, PyObject *arguments) {
    PyObject *object;
    int holders;
    if (!PyArg_ParseTuple(arguments, "Oi", &object, &holders)) return NULL;
    const rush_state_key *state_key = recording->joining->winding;
    const rush_tensor *tensor = rush_tensor_of(recording, object);
    if (rush_site_of_copy(recording, object)) Py_RETURN_FALSE;
    if (!tensor) return PyBool_FromLong(rush_count_holders(state_key, object) == holders);
    rush_exprs *pool = recording->trace->pool;
    const rush_dims strides = rush_dense_strides(pool, &tensor->sizes, NULL);
    const rush_buffer *buffer = tensor->buffer;
    return PyBool_FromLong(
        buffer->input < 0 && rush_count_holders(state_key, buffer) == holders &&
        !Py_IS_TYPE(object, (PyTypeObject *)rush_lent.Parameter) && rush_is(tensor->offset, 0) &&
        rush_dims_equal(&tensor->strides, &strides) &&
        rush_sealing_of(recording, buffer) != RUSH_SEALED_FOR_GOOD &&
        rush_sealing_of(recording, buffer) != RUSH_SEALED_SAVED &&
        rush_dims_product(pool, &buffer->sizes) == rush_dims_product(pool, &tensor->sizes));
}

/* Its operators are recorded. Returns 1 if it has changed the list. */
static int call_joiner(rush_recording *recording, const char *method, PyObject *arguments) {
    PyObject *function =
        arguments ? PyObject_GetAttrString(recording->joining->joiner, method) : NULL;
    recording->paused--;
    PyObject *changed = function ? PyObject_CallObject(function, arguments) : NULL;
    recording->paused++;
    Py_XDECREF(function);
    Py_XDECREF(arguments);
    Py_XDECREF(changed);
    return changed ? changed == Py_True : -1;
}

int rush_wind_lists(rush_state_key *state_key) {
    rush_recording *recording = state_key->recording;
    rush_joining *joining = recording->joining;
    int changed = 0;
    joining->winding = state_key;
    RUSH_EACH (list, state_key->lists) {
        rush_growth *growth = rush_growing_list(recording, *list);
        if ((!growth->buffered && growth->period != joining->period) ||
            rush_table_find(&state_key->iterated, (uintptr_t)*list, NULL, NULL))
            continue;
        int outcome = call_joiner(recording, "wind", Py_BuildValue("OK", *list, growth->site));
        if (outcome < 0) return -1;
        growth->buffered |= outcome;
        changed |= outcome;
    }
    RUSH_EACH (older, recording->containers) {
        if (changed && (*older)->appended && !(*older)->expected && mirror_appended(*older))
            return -1;
    }
    return changed;
}

int rush_grow_list_buffers(rush_state_key *state_key) {
    int changed = 0;
    RUSH_EACH (list, state_key->lists) {
        PyObject *list_buffer = rush_list_buffer_in(state_key->recording, *list);
        int outcome = list_buffer ? call_joiner(state_key->recording, "make_room",
                                                PyTuple_Pack(1, list_buffer))
                                  : 0;
        if (outcome < 0) return -1;
        changed |= outcome;
    }
    return changed;
}
