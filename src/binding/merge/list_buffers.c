/* Lists that grow in a loop. All their like items but the last move to a list buffer, which is one
 * tensor (the class Tape), so that the list looks the same on every turn. */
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
        rush_reached_of(recording, list) || rush_growing_list(recording, list))
        return;
    rush_growth growth = {.site = rush_site_of(PyEval_GetFrame())};
    if (rush_is_forbidden(recording, growth.site)) return;
    rush_table_add(&recording->arena, &joining->lists,
                   (uintptr_t)rush_keep(recording, Py_NewRef(list)),
                   rush_arena_copy(&recording->arena, &growth, sizeof growth));
}

static Py_ssize_t place_of_list_buffer(const rush_recording *recording, PyObject *list) {
    Py_ssize_t place = 0;
    while (!Py_IS_TYPE(PyList_GET_ITEM(list, place), (PyTypeObject *)recording->joining->Tape))
        place++;
    return place;
}

PyObject *rush_list_buffer_in(const rush_recording *recording, PyObject *list) {
    const rush_growth *growth = rush_growing_list(recording, list);
    return growth && growth->buffered ? PyList_GET_ITEM(list, place_of_list_buffer(recording, list))
                                      : NULL;
}

int rush_use_items(rush_recording *recording, PyObject *list) {
    const rush_growth *growth = rush_growing_list(recording, list);
    return growth && growth->buffered ? rush_blame(recording, growth->site) : 0;
}

bool rush_is_sealed(const rush_recording *recording, const rush_buffer *buffer) {
    RUSH_EACH (seal, recording->joining->seals) {
        if (seal->buffer == buffer) return true;
    }
    return false;
}

int rush_check_seals(rush_recording *recording) {
    const rush_joining *joining = recording->joining;
    if (joining->input_buffered_at && recording->variant->guards.any_written)
        return rush_blame(recording, joining->input_buffered_at);
    if (joining->stage_site && recording->variant->writes_saved_input)
        return rush_blame(recording, joining->stage_site);
    RUSH_EACH (seal, joining->seals) {
        if (seal->buffer->value != seal->value) return rush_blame(recording, seal->site);
    }
    return 0;
}

PyObject *rush_unwinder_of(rush_recording *recording, PyObject *list_buffer, const char *name) {
    if (rush_keep(recording, PyObject_GetAttr(list_buffer, RUSH_NAME("exact"))) != Py_True) {
        rush_blame(recording, rush_counter_site(list_buffer));
        return NULL;
    }
    PyObject *function =
        rush_keep(recording, PyObject_GetAttrString(recording->joining->joiner, name));
    return !function || rush_check_seals(recording) ? NULL : function;
}

static void carry_seals(const rush_state_key *state_key) {
    rush_joining *joining = state_key->recording->joining;
    int kept = 0;
    RUSH_EACH (seal, joining->seals) {
        seal->value = seal->buffer->value;
        if (rush_count_holders(state_key, seal->buffer)) joining->seals.items[kept++] = *seal;
    }
    joining->seals.count = kept;
}

/* An older list or deque is not walked itself, and must end in the same items as its list of
 * appended ones.
 */
static int mirror_appended(const rush_reached *older) {
    PyObject *object = older->object;
    if (PyList_Check(object))
        return PyList_SetSlice(object, Py_SIZE(older->original), PY_SSIZE_T_MAX, older->appended);
    int outcome = rush_store(RUSH_AT_CONTENTS, object, NULL, older->original);
    for (Py_ssize_t k = 0; !outcome && k < Py_SIZE(older->appended); k++)
        outcome = rush_append(object, PyList_GET_ITEM(older->appended, k));
    return outcome;
}

/* The dtype and sizes of an item as a row of a list buffer. */
typedef struct {
    rush_dtype dtype;
    rush_dims sizes;
    const rush_tensor *tensor; /* NULL for a number */
    int device;
} row_form;

static bool form_of(rush_recording *recording, PyObject *item, row_form *form) {
    const rush_tensor *tensor = rush_is_tensor(item) ? rush_tensor_of(recording, item) : NULL;
    if (tensor) {
        *form = (row_form){tensor->dtype, tensor->sizes, tensor,
                           rush_tensor_device(rush_real_tensor(item))};
        PyObject *attributes = rush_instance_dict(item);
        return !rush_requires_grad(item) && !tensor->conjugated && !tensor->negated &&
               !(attributes && PyDict_GET_SIZE(attributes)) && tensor->sizes.rank < RUSH_MAX_RANK;
    }
    bool number = PyLong_CheckExact(item) || PyFloat_CheckExact(item) || rush_is_symbol(item);
    const rush_expr *expr = number ? rush_expr_of(recording, item) : NULL;
    *form = (row_form){.dtype = expr && expr->kind == RUSH_REAL ? RUSH_F64 : RUSH_I64};
    return expr && expr->kind != RUSH_TRUTH;
}

static bool has_form(rush_recording *recording, PyObject *item, const row_form *wanted) {
    row_form form;
    return form_of(recording, item, &form) && form.dtype == wanted->dtype &&
           form.device == wanted->device && !form.tensor == !wanted->tensor &&
           rush_dims_equal(&form.sizes, &wanted->sizes);
}

/* Whether a row-major copy is as good as the item itself, to whoever gets the list. */
static bool is_alone(const rush_state_key *state_key, PyObject *item, const rush_tensor *tensor) {
    rush_dims strides = rush_dense_strides(state_key->recording->trace->pool, &tensor->sizes, NULL);
    const rush_buffer *buffer = tensor->buffer;
    return buffer->input < 0 && rush_count_holders(state_key, buffer) == 1 &&
           !Py_IS_TYPE(item, (PyTypeObject *)rush_lent.Parameter) && rush_is(tensor->offset, 0) &&
           rush_dims_equal(&tensor->strides, &strides) &&
           !rush_is_sealed(state_key->recording, buffer) &&
           rush_dims_product(state_key->recording->trace->pool, &buffer->sizes) ==
               rush_dims_product(state_key->recording->trace->pool, &tensor->sizes);
}

void rush_seal_buffer(rush_recording *recording, const rush_buffer *buffer, uint64_t site) {
    if (buffer->input >= 0)
        recording->joining->input_buffered_at = site;
    else if (!rush_is_sealed(recording, buffer))
        RUSH_PUSH(&recording->arena, recording->joining->seals,
                  (rush_seal){buffer, buffer->value, site});
}

/* Where a new list buffer goes: before the like items at the end. The first of them is often the
 * input that a loop starts from, and then stays as it is. */
static Py_ssize_t place_for_list_buffer(rush_recording *recording, PyObject *list,
                                        const row_form *form) {
    Py_ssize_t place = PyList_GET_SIZE(list) - 1;
    while (place && has_form(recording, PyList_GET_ITEM(list, place - 1), form)) place--;
    return place + (rush_reached_of(recording, PyList_GET_ITEM(list, place)) != NULL);
}

/* Returns 1 if it has changed the list. */
static int wind(const rush_state_key *state_key, PyObject *list, rush_growth *growth) {
    rush_recording *recording = state_key->recording;
    Py_ssize_t last = PyList_GET_SIZE(list) - 1;
    row_form form;
    if (last < 0 || rush_table_find(&state_key->iterated, (uintptr_t)list, NULL, NULL) ||
        !form_of(recording, PyList_GET_ITEM(list, last), &form))
        return 0;
    Py_ssize_t place = growth->buffered ? place_of_list_buffer(recording, list)
                                        : place_for_list_buffer(recording, list, &form);
    if (place + (Py_ssize_t)growth->buffered * 2 > last) return 0;
    bool exact = true;
    for (Py_ssize_t k = place + 1; growth->buffered && k < last; k++) {
        PyObject *item = PyList_GET_ITEM(list, k);
        if (!has_form(recording, item, &form)) return rush_blame(recording, growth->site);
        const rush_tensor *tensor = form.tensor ? rush_tensor_of(recording, item) : NULL;
        if (!tensor || is_alone(state_key, item, tensor)) continue;
        exact = false;
        rush_seal_buffer(recording, tensor->buffer, growth->site);
    }
    growth->buffered = true;
    recording->paused--;
    PyObject *done = PyObject_CallMethod(recording->joining->joiner, "wind", "OnKO", list, place,
                                         growth->site, exact ? Py_True : Py_False);
    recording->paused++;
    Py_XDECREF(done);
    return done ? 1 : -1;
}

int rush_append_to_list_buffers(rush_state_key *state_key) {
    carry_seals(state_key);
    int changed = 0;
    RUSH_EACH (list, state_key->lists) {
        int outcome = wind(state_key, *list, rush_growing_list(state_key->recording, *list));
        if (outcome < 0) return -1;
        changed |= outcome;
    }
    RUSH_EACH (older, state_key->recording->containers) {
        if ((*older)->appended && !(*older)->expected && mirror_appended(*older)) return -1;
    }
    return changed;
}
