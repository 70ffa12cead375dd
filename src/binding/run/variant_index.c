#include "binding/run/variant_index.h"

typedef RUSH_LIST(int) positions;

/* A leaf lists variants. Any other node reads one place, with a probe of one of its variants. */
typedef struct rush_index_node {
    positions members;
    int position, slot;
    rush_table children;            /* by the key of what their variants expect there */
    struct rush_index_node *others; /* those that expect no particular value */
} node;

static rush_variant *variant_at(PyObject *variants, int position) {
    return (rush_variant *)PyList_GET_ITEM(variants, position);
}

static Py_ssize_t argument_count(Py_ssize_t positional, PyObject *keywords) {
    return positional + (keywords ? PyTuple_GET_SIZE(keywords) : 0);
}

/* Keys --------------------------------------------------------------------------------------------
 */

/* Hashing a value of any other type may run Python. */
static bool has_plain_hash(PyObject *value) {
    return !PyType_HasFeature(Py_TYPE(value), Py_TPFLAGS_HEAPTYPE);
}

static uint64_t key_of_value(PyObject *value) {
    if (PyFloat_Check(value)) return (uint64_t)(rush_number){.f = PyFloat_AS_DOUBLE(value)}.i;
    Py_hash_t hash = PyObject_Hash(value);
    if (hash == -1) rush_clear_error();
    return (uint64_t)hash;
}

/* False if the probe admits values with different keys. */
static bool expected_key(const rush_variant *variant, const rush_probe *probe, uint64_t *key) {
    *key =
        probe->expects == RUSH_EXPECT_SIZE ? (uint64_t)probe->number : (uintptr_t)probe->expected;
    if (probe->expects == RUSH_EXPECT_EQUAL) {
        if (!has_plain_hash(probe->expected)) return false;
        *key = key_of_value(probe->expected);
    } else if (probe->expects == RUSH_EXPECT_TENSOR) {
        const rush_input *input = &variant->program.graph.inputs.items[probe->number];
        if (!rush_dims_constant(&input->sizes)) return false;
        *key = input->dtype;
        for (int d = 0; d < input->sizes.rank; d++)
            *key = rush_hash(*key, (uint64_t)input->sizes.at[d]->value.i);
    }
    return probe->expects == RUSH_EXPECT_EQUAL || probe->expects == RUSH_EXPECT_TENSOR ||
           probe->expects == RUSH_EXPECT_SIZE || probe->expects == RUSH_EXPECT_IDENTICAL ||
           probe->expects == RUSH_EXPECT_TYPE;
}

/* False if no probe of this one's kind admits the value. */
static bool found_key(const rush_probe *probe, PyObject *value, uint64_t *key) {
    rush_array array;
    switch (probe->expects) {
    case RUSH_EXPECT_SIZE: *key = (uint64_t)rush_container_size(value); return true;
    case RUSH_EXPECT_TYPE: *key = (uintptr_t)Py_TYPE(value); return true;
    case RUSH_EXPECT_EQUAL:
        if (!Py_IS_TYPE(value, Py_TYPE(probe->expected))) return false;
        *key = key_of_value(value);
        return true;
    case RUSH_EXPECT_TENSOR:
        if (!rush_is_tensor(value) || !rush_keys_are_plain(rush_tensor_keys(value)) ||
            !rush_tensor_array(value, &array))
            return false;
        *key = array.dtype;
        for (int d = 0; d < array.rank; d++) *key = rush_hash(*key, (uint64_t)array.sizes[d]);
        return true;
    default: *key = (uintptr_t)value; return true;
    }
}

/* Building ----------------------------------------------------------------------------------------
 */

/* Probes with one signature read the same place in the same way, past the same checks. */
typedef struct {
    uint64_t signature, key;
    int slot;
} keyed_probe;

typedef RUSH_LIST(keyed_probe) keyed_probes;

static keyed_probes keyed_probes_of(rush_arena *arena, const rush_variant *variant) {
    keyed_probes keyed = {0};
    int count = variant->closed ? 0 : variant->guards.probes.count;
    uint64_t *passed = RUSH_NEW(arena, uint64_t, count); /* the signature with what is expected */
    for (int slot = 0; slot < count; slot++) {
        const rush_probe *probe = &variant->guards.probes.items[slot];
        uint64_t signature = probe->owner == RUSH_NO_SLOT
                                 ? (uint64_t)argument_count(variant->positional, variant->keywords)
                                 : passed[probe->owner];
        signature = rush_hash(rush_hash(signature, probe->source), probe->expects);
        if (probe->kind == RUSH_AT_INDEX) /* -1 and -2 have one hash, and so one source */
            signature = rush_hash(signature, (uint64_t)PyLong_AsSsize_t(probe->key));
        passed[slot] = rush_hash_pointer(signature, probe->expected);
        if (probe->expects == RUSH_EXPECT_EQUAL)
            signature = rush_hash_pointer(signature, Py_TYPE(probe->expected));
        uint64_t key;
        if (expected_key(variant, probe, &key))
            RUSH_PUSH(arena, keyed, (keyed_probe){signature, key, slot});
    }
    return keyed;
}

typedef struct {
    uint64_t signature;
    int position, slot;
    int keyed, largest; /* variants that have it, and the most with one key */
} split;

static void *entry_for(rush_arena *arena, rush_table *table, uint64_t hash, size_t bytes) {
    void *entry = rush_table_find(table, hash, NULL, NULL);
    if (!entry) rush_table_add(arena, table, hash, entry = rush_arena_take(arena, bytes));
    return entry;
}

/* The one that rules out the most variants whatever a call has there. */
static split best_split(const keyed_probes *probes, const positions *members) {
    rush_arena arena = {0};
    rush_table splits = {0}, counts = {0};
    RUSH_LIST(split *) all = {0};
    RUSH_EACH (position, *members) {
        RUSH_EACH (probe, probes[*position]) {
            split *way = entry_for(&arena, &splits, probe->signature, sizeof *way);
            if (!way->keyed++) {
                *way = (split){probe->signature, *position, probe->slot, 1, 0};
                RUSH_PUSH(&arena, all, way);
            }
            int *count =
                entry_for(&arena, &counts, rush_hash(probe->signature, probe->key), sizeof *count);
            ++*count;
            way->largest = RUSH_MAX(way->largest, *count);
        }
    }
    split best = {0};
    RUSH_EACH (way, all) {
        if ((*way)->keyed - (*way)->largest > best.keyed - best.largest) best = **way;
    }
    rush_arena_free(&arena);
    return best;
}

static void divide(rush_arena *arena, const keyed_probes *probes, node *parent) {
    if (parent->members.count <= RUSH_FEW_VARIANTS) return;
    split way = best_split(probes, &parent->members);
    if (way.keyed - way.largest <= parent->members.count / 8) return; /* which bounds the depth */
    RUSH_LIST(node *) children = {0};
    parent->others = RUSH_NEW(arena, node, 1);
    RUSH_EACH (position, parent->members) {
        node *child = parent->others;
        RUSH_EACH (probe, probes[*position]) {
            if (probe->signature == way.signature)
                child =
                    entry_for(arena, &parent->children, rush_hash(0, probe->key), sizeof *child);
        }
        if (!child->members.count) RUSH_PUSH(arena, children, child);
        RUSH_PUSH(arena, child->members, *position);
    }
    parent->members.count = 0;
    parent->position = way.position;
    parent->slot = way.slot;
    RUSH_EACH (child, children) divide(arena, probes, *child);
}

static void build(rush_variant_index *index, PyObject *variants) {
    int count = (int)PyList_GET_SIZE(variants);
    rush_arena_free(&index->arena);
    *index =
        (rush_variant_index){.count = count, .serial = variant_at(variants, count - 1)->serial};
    index->root = RUSH_NEW(&index->arena, node, 1);
    rush_arena scratch = {0};
    keyed_probes *probes = RUSH_NEW(&scratch, keyed_probes, count);
    for (int position = 0; position < count; position++) {
        probes[position] = keyed_probes_of(&scratch, variant_at(variants, position));
        RUSH_PUSH(&index->arena, index->root->members, position);
    }
    divide(&index->arena, probes, index->root);
    rush_arena_free(&scratch);
}

/* Searching ---------------------------------------------------------------------------------------
 */

static bool is_current(const rush_variant_index *index, PyObject *variants) {
    return index->count && index->count <= PyList_GET_SIZE(variants) &&
           variant_at(variants, index->count - 1)->serial == index->serial;
}

static const node *child_for(const node *parent, rush_variant *variant,
                             const rush_attempt *attempt) {
    if (argument_count(variant->positional, variant->keywords) !=
        argument_count(attempt->positional, attempt->keywords))
        return NULL;
    Py_INCREF(variant);
    PyObject *value = rush_guards_load(&variant->guards, parent->slot, attempt->arguments);
    uint64_t key;
    bool keyed = value && found_key(&variant->guards.probes.items[parent->slot], value, &key);
    Py_XDECREF(value);
    Py_DECREF(variant);
    return keyed ? rush_table_find(&parent->children, rush_hash(0, key), NULL, NULL) : NULL;
}

/* False if there are too many, or the list has changed. */
static bool collect(const rush_variant_index *index, const node *at, PyObject *variants,
                    const rush_attempt *attempt, rush_candidates *candidates) {
    for (; at->others; at = at->others) {
        if (!is_current(index, variants)) return false;
        const node *child = child_for(at, variant_at(variants, at->position), attempt);
        if (child && !collect(index, child, variants, attempt, candidates)) return false;
    }
    if (candidates->count + at->members.count > RUSH_MOST_CANDIDATES) return false;
    RUSH_EACH (position, at->members) {
        int k = candidates->count++;
        for (; k && candidates->found[k - 1] > *position; k--)
            candidates->found[k] = candidates->found[k - 1];
        candidates->found[k] = *position;
    }
    return true;
}

/* A tree is built once the tries that it would have saved have cost as much as building it. */
void rush_find_candidates(rush_variant_index *index, PyObject *variants,
                          const rush_attempt *attempt, rush_candidates *candidates) {
    int count = (int)PyList_GET_SIZE(variants);
    candidates->count = candidates->rest = 0;
    if (count <= RUSH_FEW_VARIANTS) return;
    index->tries += count - (is_current(index, variants) ? index->count : 0);
    if (index->tries > (int64_t)count * variant_at(variants, count - 1)->guards.probes.count &&
        !index->users)
        build(index, variants);
    if (!is_current(index, variants)) return;
    index->users++;
    if (collect(index, index->root, variants, attempt, candidates))
        candidates->rest = index->count;
    else
        candidates->count = 0;
    index->users--;
}
