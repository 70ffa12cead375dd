/* Tensors whose sizes grow with each turn, as a cache of keys does. Keeping a size as it is at a
 * join is a guess, which is blamed once it has grown twice by the same amount. It is then a
 * parameter. */
#include "binding/merge/joins.h"
#include "binding/record/tensors.h"

static uint64_t site_of_size(uint64_t tensor_site, int rank, int dim) {
    return rush_hash(rush_hash(tensor_site, (uint64_t)rank), (uint64_t)dim);
}

static bool is_widened(const rush_recording *recording, uint64_t site) {
    return rush_is_forbidden(recording, rush_contrary_site(site)) &&
           !rush_is_forbidden(recording, site);
}

void rush_key_add_sizes(rush_state_key *state_key, const rush_tensor *tensor,
                        uint64_t tensor_site) {
    rush_recording *recording = state_key->recording;
    const rush_dims *sizes = &tensor->buffer->sizes;
    if (tensor->buffer->input >= 0 || recording->variant->level != RUSH_LEVEL_SYMBOLIC ||
        tensor->conjugated || tensor->negated)
        return;
    rush_passage *passage = &state_key->passage;
    uint32_t dims = 0;
    uint64_t guess = 0;
    for (int d = 0; d < sizes->rank; d++) {
        const uint64_t site = site_of_size(tensor_site, sizes->rank, d);
        RUSH_PUSH(&passage->arena, state_key->sizes,
                  (rush_size){site, rush_example(recording->trace, sizes->at[d]).i});
        if (!PySet_GET_SIZE(recording->variant->forbidden) || !is_widened(recording, site))
            continue;
        dims |= 1U << d;
        guess = site;
    }
    if (dims) rush_passage_widen(recording->trace, passage, tensor->buffer, dims);
    while (state_key->widened_sites.count < passage->widened.count)
        RUSH_PUSH(&passage->arena, state_key->widened_sites, guess);
}

typedef struct {
    int count;
    rush_size *sizes;
    int64_t *steps; /* since the arrival before */
} history;

int rush_watch_sizes(const rush_state_key *state_key) {
    rush_recording *recording = state_key->recording;
    rush_table *table = &recording->joining->size_histories;
    const int count = state_key->sizes.count;
    const uint64_t key = rush_hash(state_key->position, (uint64_t)count);
    history *seen = rush_table_find(table, key, NULL, NULL);
    if (!seen) {
        seen = RUSH_NEW(&recording->arena, history, 1);
        *seen = (history){count, RUSH_NEW(&recording->arena, rush_size, count),
                          RUSH_NEW(&recording->arena, int64_t, count)};
        rush_table_add(&recording->arena, table, key, seen);
    }
    PyObject *sites = PyList_New(0);
    for (int k = 0; sites && k < RUSH_MIN(count, seen->count); k++) {
        const rush_size now = state_key->sizes.items[k];
        const int64_t step =
            now.site == seen->sizes[k].site ? now.example - seen->sizes[k].example : 0;
        if (step && step == seen->steps[k] &&
            !rush_is_forbidden(recording, rush_contrary_site(now.site))) {
            PyObject *site = PyLong_FromUnsignedLongLong(now.site);
            if (!site || PyList_Append(sites, site)) Py_CLEAR(sites);
            Py_XDECREF(site);
        }
        seen->sizes[k] = now;
        seen->steps[k] = step;
    }
    if (sites && PyList_GET_SIZE(sites))
        Py_SETREF(sites,
                  PyObject_CallMethod(recording->joining->roller, "insist_on", "(O)", sites));
    Py_XDECREF(sites);
    return sites ? 0 : -1;
}

int rush_present_widened(rush_state_key *state_key) {
    rush_recording *recording = state_key->recording;
    PyObject *made = rush_key_borrow(state_key, PyDict_New());
    RUSH_EACH (held, state_key->widened) {
        PyObject *key = made ? rush_key_borrow(state_key, PyLong_FromVoidPtr(held->tensor)) : NULL;
        PyObject *tensor = key ? PyDict_GetItem(made, key) : NULL;
        if (key && !tensor)
            tensor = rush_key_borrow(state_key,
                                     rush_present_tensor(recording, rush_real_tensor(held->tensor),
                                                         rush_tensor_of(recording, held->tensor)));
        if (!tensor || PyDict_SetItem(made, key, tensor) ||
            rush_replace_held(state_key, &held->holder, tensor))
            return -1;
    }
    return 0;
}
