/* Lists that grow in a loop. All their like items but the last move to a tape, which is one tensor
 * (python/rushlight/_loops.py), so that the list looks the same on every turn. */
#include "binding/joins.h"

rush_growth *rush_growing_list(const rush_recording *recording, const PyObject *list) {
    return recording->joining
               ? rush_table_find(&recording->joining->lists, (uintptr_t)list, NULL, NULL)
               : NULL;
}

void rush_note_growth(rush_recording *recording, PyObject *list) {
    rush_joining *joining = recording->joining;
    if (!joining || !(joining->last || joining->tallies.count) ||
        recording->variant->level != RUSH_LEVEL_SYMBOLIC || !PyList_CheckExact(list) ||
        rush_reached_of(recording, list) || rush_growing_list(recording, list))
        return;
    rush_growth growth = {.site = rush_site_of(PyEval_GetFrame())};
    if (rush_is_forbidden(recording, growth.site)) return;
    rush_table_add(&recording->arena, &joining->lists,
                   (uintptr_t)rush_keep(recording, Py_NewRef(list)),
                   rush_arena_copy(&recording->arena, &growth, sizeof growth));
}

static Py_ssize_t place_of_tape(const rush_recording *recording, PyObject *list) {
    Py_ssize_t place = 0;
    while (!Py_IS_TYPE(PyList_GET_ITEM(list, place), (PyTypeObject *)recording->joining->Tape))
        place++;
    return place;
}

PyObject *rush_tape_in(const rush_recording *recording, PyObject *list) {
    const rush_growth *growth = rush_growing_list(recording, list);
    return growth && growth->taped ? PyList_GET_ITEM(list, place_of_tape(recording, list)) : NULL;
}

int rush_use_items(rush_recording *recording, PyObject *list) {
    const rush_growth *growth = rush_growing_list(recording, list);
    return growth && growth->taped ? rush_blame(recording, growth->site) : 0;
}

bool rush_is_sealed(const rush_recording *recording, const rush_buffer *buffer) {
    RUSH_EACH (seal, recording->joining->seals) {
        if (seal->buffer == buffer) return true;
    }
    return false;
}

int rush_check_seals(rush_recording *recording) {
    const rush_joining *joining = recording->joining;
    if (!joining) return 0;
    if (joining->input_taped_at && recording->variant->guards.any_written)
        return rush_blame(recording, joining->input_taped_at);
    if (joining->stage_site && recording->variant->writes_saved_input)
        return rush_blame(recording, joining->stage_site);
    RUSH_EACH (seal, joining->seals) {
        if (seal->buffer->value != seal->value) return rush_blame(recording, seal->site);
    }
    return 0;
}

static void carry_seals(const rush_fingerprint *print) {
    rush_joining *joining = print->recording->joining;
    int kept = 0;
    RUSH_EACH (seal, joining->seals) {
        seal->value = seal->buffer->value;
        if (rush_count_holders(print, seal->buffer)) joining->seals.items[kept++] = *seal;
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

/* The dtype and sizes of an item as a row of a tape. */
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
static bool is_alone(const rush_fingerprint *print, PyObject *item, const rush_tensor *tensor) {
    rush_dims strides = rush_dense_strides(print->recording->trace->pool, &tensor->sizes, NULL);
    const rush_buffer *buffer = tensor->buffer;
    return buffer->input < 0 && rush_count_holders(print, buffer) == 1 &&
           !Py_IS_TYPE(item, (PyTypeObject *)rush_lent.Parameter) && rush_is(tensor->offset, 0) &&
           rush_dims_equal(&tensor->strides, &strides) &&
           !rush_is_sealed(print->recording, buffer) &&
           rush_dims_product(print->recording->trace->pool, &buffer->sizes) ==
               rush_dims_product(print->recording->trace->pool, &tensor->sizes);
}

void rush_seal_buffer(rush_recording *recording, const rush_buffer *buffer, uint64_t site) {
    if (buffer->input >= 0)
        recording->joining->input_taped_at = site;
    else if (!rush_is_sealed(recording, buffer))
        RUSH_PUSH(&recording->arena, recording->joining->seals,
                  (rush_seal){buffer, buffer->value, site});
}

/* Where a new tape goes: before the like items at the end. The first of them is often the input
 * that a loop starts from, and then stays as it is. */
static Py_ssize_t place_for_tape(rush_recording *recording, PyObject *list, const row_form *form) {
    Py_ssize_t place = PyList_GET_SIZE(list) - 1;
    while (place && has_form(recording, PyList_GET_ITEM(list, place - 1), form)) place--;
    return place + (rush_reached_of(recording, PyList_GET_ITEM(list, place)) != NULL);
}

/* Returns 1 if it has changed the list. */
static int wind(const rush_fingerprint *print, PyObject *list, rush_growth *growth) {
    rush_recording *recording = print->recording;
    Py_ssize_t last = PyList_GET_SIZE(list) - 1;
    row_form form;
    if (last < 0 || rush_table_find(&print->iterated, (uintptr_t)list, NULL, NULL) ||
        !form_of(recording, PyList_GET_ITEM(list, last), &form))
        return 0;
    Py_ssize_t place =
        growth->taped ? place_of_tape(recording, list) : place_for_tape(recording, list, &form);
    if (place + (Py_ssize_t)growth->taped * 2 > last) return 0;
    bool exact = true;
    for (Py_ssize_t k = place + 1; growth->taped && k < last; k++) {
        PyObject *item = PyList_GET_ITEM(list, k);
        if (!has_form(recording, item, &form)) return rush_blame(recording, growth->site);
        const rush_tensor *tensor = form.tensor ? rush_tensor_of(recording, item) : NULL;
        if (!tensor || is_alone(print, item, tensor)) continue;
        exact = false;
        rush_seal_buffer(recording, tensor->buffer, growth->site);
    }
    growth->taped = true;
    recording->paused--;
    PyObject *done = PyObject_CallMethod(recording->joining->joiner, "wind", "OnKO", list, place,
                                         growth->site, exact ? Py_True : Py_False);
    recording->paused++;
    Py_XDECREF(done);
    return done ? 1 : -1;
}

int rush_wind_tapes(rush_fingerprint *print) {
    carry_seals(print);
    int changed = 0;
    RUSH_EACH (list, print->lists) {
        int outcome = wind(print, *list, rush_growing_list(print->recording, *list));
        if (outcome < 0) return -1;
        changed |= outcome;
    }
    RUSH_EACH (older, print->recording->containers) {
        if ((*older)->appended && !(*older)->expected && mirror_appended(*older)) return -1;
    }
    return changed;
}
