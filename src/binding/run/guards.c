#include "binding/run/guards.h"

#include <stdlib.h>

#include "binding/limits.h"
#include "binding/numpy/generators.h"
#include "support/arrays.h"

bool rush_equal_values(PyObject *a, PyObject *b) {
    if (a == b) return true;
    if (!Py_IS_TYPE(a, Py_TYPE(b))) return false;
    if (PyFloat_Check(a))
        return (rush_number){.f = PyFloat_AS_DOUBLE(a)}.i ==
               (rush_number){.f = PyFloat_AS_DOUBLE(b)}.i;
    int equal = PyObject_RichCompareBool(a, b, Py_EQ);
    if (equal < 0) rush_clear_error();
    return equal > 0;
}

static bool is_special_name(PyObject *name) {
    return PyUnicode_Check(name) && PyUnicode_GET_LENGTH(name) > 4 &&
           PyUnicode_READ_CHAR(name, 0) == '_' && PyUnicode_READ_CHAR(name, 1) == '_' &&
           PyUnicode_READ_CHAR(name, PyUnicode_GET_LENGTH(name) - 1) == '_';
}

PyObject *rush_special_methods(PyTypeObject *type) {
    PyObject *methods = PySequence_List(type->tp_mro);
    for (Py_ssize_t k = 0; methods && k < PyTuple_GET_SIZE(type->tp_mro); k++) {
        PyTypeObject *base = (PyTypeObject *)PyTuple_GET_ITEM(type->tp_mro, k);
        if (PyType_HasFeature(base, Py_TPFLAGS_IMMUTABLETYPE)) continue;
        PyObject *name;
        PyObject *value;
        for (Py_ssize_t position = 0;
             methods && PyDict_Next(base->tp_dict, &position, &name, &value);)
            if (is_special_name(name) &&
                (Py_TYPE(value)->tp_descr_get || PyCallable_Check(value)) &&
                (PyList_Append(methods, name) || PyList_Append(methods, value)))
                Py_CLEAR(methods);
    }
    return methods;
}

static bool has_same_methods(rush_probe *probe, PyTypeObject *type) {
    if (probe->version && probe->version == rush_type_version(type)) return true;
    PyObject *methods = rush_special_methods(type);
    bool same = rush_same_contents(methods, probe->expected);
    Py_XDECREF(methods);
    rush_clear_error();
    rush_type_lookup(type, RUSH_NAME("__class__")); /* gives the class a version */
    probe->version = same ? rush_type_version(type) : 0;
    return same;
}

static inline PyObject *load(const rush_probe *probe, PyObject *const *arguments, PyObject *owner) {
    switch (probe->kind) {
    case RUSH_AT_ARGUMENT: return Py_NewRef(arguments[PyLong_AsLong(probe->key)]);
    case RUSH_AT_CONSTANT: return Py_NewRef(probe->key);
    case RUSH_AT_OWNER: return Py_XNewRef(owner);
    default: return rush_load(probe->kind, owner, probe->key);
    }
}

void rush_array_extent(const rush_array *array, const char **begin, const char **end) {
    *begin = array->data;
    *end = rush_advance(array->data, rush_array_span(array), RUSH_U8);
}

static bool bind(const rush_expr *expr, int64_t value, rush_number *values) {
    if (rush_is_constant(expr)) return expr->value.i == value;
    if (values) values[expr->id].i = value;
    return true;
}

static int compare(int64_t a, int64_t b) { return (a > b) - (a < b); }

bool rush_strides_compare_alike(const rush_array *a, const rush_array *b) {
    for (int d = 0; d < a->rank; d++) {
        const int64_t in_a = a->strides[d], in_b = b->strides[d];
        const bool unit = a->sizes[d] == 1 && b->sizes[d] == 1;
        if (!in_a != !in_b) return false;
        for (int other = 0; other < a->rank; other++) {
            if (compare(in_a, a->strides[other]) != compare(in_b, b->strides[other])) return false;
            if (unit && (in_a < a->strides[other] * a->sizes[other]) !=
                            (in_b < b->strides[other] * b->sizes[other]))
                return false;
        }
    }
    return true;
}

bool rush_is_laid_out_in(const int *order, const rush_array *array) {
    rush_array dense = *array;
    int64_t stride = 1;
    for (int k = array->rank - 1; k >= 0; k--) {
        int d = order[k];
        if (array->sizes[d] > 1 && array->strides[d] != stride) return false;
        dense.strides[d] = stride;
        stride *= array->sizes[d];
    }
    return rush_strides_compare_alike(array, &dense);
}

static bool has_layout(const rush_tensor_guard *guard, const rush_input *input,
                       const rush_array *array, rush_number *values) {
    if (array->dtype != input->dtype || array->rank != input->sizes.rank) return false;
    bool exact = true, fits = true;
    int64_t dense = 1;
    for (int k = array->rank - 1; k >= 0; k--) {
        int d = guard->order[k];
        if (!bind(input->sizes.at[d], array->sizes[d], values)) return false;
        if (guard->example) {
            fits &= bind(input->strides.at[d], array->strides[d], values) || array->sizes[d] == 1;
            exact &= array->strides[d] == guard->example->strides[d];
        } else {
            exact &= array->strides[d] == dense;
        }
        dense *= array->sizes[d];
    }
    if (exact || dense == 0) return true;
    return guard->example ? fits && rush_strides_compare_alike(array, guard->example)
                          : rush_is_laid_out_in(guard->order, array);
}

typedef struct {
    rush_guards *guards;
    rush_frame *frame;
    PyObject **slots;
    rush_slots *out;
    /* The first of the distinct slots that hold another object now. */
    int moved_objects[RUSH_FEW_MOVED];
    int moved_object_count;
    int *moved; /* the inputs whose memory is not where it was */
    int moved_count;
} checker;

static bool take_tensor(checker *check, int number, PyObject *tensor) {
    rush_tensor_guard *guard = &check->guards->tensors.items[number];
    rush_frame *frame = check->frame;
    rush_array array;
    if (rush_tensor_keys(tensor) != guard->keys || !rush_tensor_array(tensor, &array) ||
        !has_layout(guard, &frame->program->graph.inputs.items[number], &array, frame->values) ||
        rush_requires_grad(tensor) != guard->requires_grad ||
        (guard->device && rush_tensor_device(tensor) != guard->device) ||
        (guard->frozen && !rush_sample_matches(guard->frozen, &array)))
        return false;
    frame->inputs[number] =
        (rush_cell){guard->device == check->guards->home ? array.data : NULL, tensor, false};
    if (!check->guards->any_written) return true;
    const char *begin;
    const char *end;
    rush_array_extent(&array, &begin, &end);
    if (begin != guard->begin || end != guard->end) check->moved[check->moved_count++] = number;
    guard->begin = begin;
    guard->end = end;
    return true;
}

static bool take_number(const checker *check, int number, PyObject *value) {
    int overflow = 0;
    rush_number *place =
        &check->frame->values[check->frame->program->graph.numbers.items[number]->id];
    if (PyFloat_CheckExact(value))
        place->f = PyFloat_AS_DOUBLE(value);
    else
        place->i = PyLong_AsLongLongAndOverflow(value, &overflow);
    return !overflow;
}

static bool take_generator(const checker *check, int number, PyObject *value) {
    rush_generator_kind kind = check->frame->program->graph.generators.items[number];
    void *state = kind == RUSH_PYTHON_GENERATOR  ? (void *)rush_random_state(value)
                  : kind == RUSH_NUMPY_GENERATOR ? (void *)rush_numpy_generator_in(value)
                                                 : (void *)rush_generator_state(value);
    if (kind == RUSH_DEVICE_GENERATOR) state = state ? NULL : value;
    check->frame->generators[number].state = state;
    return state;
}

/* With no checker, it judges only what needs neither other slots nor a frame. */
static inline bool holds(checker *check, rush_probe *probe, PyObject *value) {
    if (!value) return probe->expects == RUSH_EXPECT_NOTHING;
    switch (probe->expects) {
    case RUSH_EXPECT_NOTHING: return false;
    case RUSH_EXPECT_IDENTICAL: return value == probe->expected;
    case RUSH_EXPECT_EQUAL:
        return value == probe->expected || rush_equal_values(value, probe->expected);
    case RUSH_EXPECT_SLOT: return !check || value == check->slots[probe->number];
    case RUSH_EXPECT_SIZE: return rush_container_size(value) == probe->number;
    case RUSH_EXPECT_METHODS: return has_same_methods(probe, (PyTypeObject *)value);
    default: break;
    }
    if ((PyObject *)Py_TYPE(value) != probe->expected) return false;
    if (!check || probe->expects == RUSH_EXPECT_TYPE || probe->expects == RUSH_EXPECT_OPAQUE)
        return true;
    if (probe->expects == RUSH_EXPECT_TENSOR) return take_tensor(check, probe->number, value);
    if (probe->expects == RUSH_EXPECT_NUMBER) return take_number(check, probe->number, value);
    return take_generator(check, probe->number, value);
}

/* Loads a probe's value by way of its owners alone. False if one of those fails its check. */
static bool load_alone(rush_guards *guards, int slot, PyObject *const *arguments,
                       PyObject **value) {
    int above = guards->probes.items[slot].owner;
    PyObject *owner = NULL;
    bool sound = above == RUSH_NO_SLOT || (load_alone(guards, above, arguments, &owner) &&
                                           holds(NULL, &guards->probes.items[above], owner));
    *value = sound ? load(&guards->probes.items[slot], arguments, owner) : NULL;
    Py_XDECREF(owner);
    return sound;
}

PyObject *rush_guards_load(rush_guards *guards, int slot, PyObject *const *arguments) {
    PyObject *value;
    load_alone(guards, slot, arguments, &value);
    return value;
}

bool rush_guards_fail_again(rush_guards *guards, PyObject *const *arguments) {
    int slot = guards->last_failure;
    if (!slot) return false;
    PyObject *value;
    bool fails = !load_alone(guards, slot, arguments, &value) ||
                 !holds(NULL, &guards->probes.items[slot], value);
    Py_XDECREF(value);
    return fails;
}

/* A slot's value may be gone unless it is a number, so it is compared only by address. */
static bool is_as_before(rush_probe *probe, PyObject *const *now, PyObject *value,
                         PyObject *before) {
    if (!holds(NULL, probe, value)) return false;
    if (probe->expects == RUSH_EXPECT_NUMBER) return rush_equal_values(value, before);
    if (probe->expects == RUSH_EXPECT_SLOT) return value == now[probe->number];
    return value == before || !probe->distinct || probe->kind == RUSH_AT_CALL;
}

bool rush_guards_still_hold(rush_guards *guards, PyObject *const *arguments,
                            PyObject *const *slots) {
    PyObject **now = (PyObject **)rush_allocate(sizeof(void *) * (size_t)guards->probes.count);
    bool same = true;
    int count = 0;
    for (; same && count < guards->probes.count; count++) {
        rush_probe *probe = &guards->probes.items[count];
        now[count] =
            load(probe, arguments, probe->owner == RUSH_NO_SLOT ? NULL : now[probe->owner]);
        same = is_as_before(probe, now, now[count], slots[count]);
    }
    while (count) Py_XDECREF(now[--count]);
    free((void *)now);
    return same;
}

static bool is_alone(const checker *check, int slot) {
    PyObject *const *slots = check->slots;
    int count = check->guards->probes.count;
    int holders = 0;
    for (int other = 0; other < count; other++) holders += slots[other] == slots[slot];
    for (int other = 0; holders > 1 && other < count; other++)
        if (slots[other] == slots[slot] && other != slot &&
            check->guards->probes.items[other].distinct)
            return false;
    return true;
}

static bool are_distinct(const checker *check) {
    if (check->moved_object_count <= RUSH_FEW_MOVED) {
        for (int k = 0; k < check->moved_object_count; k++)
            if (!is_alone(check, check->moved_objects[k])) return false;
        return true;
    }
    size_t count = (size_t)check->guards->probes.count;
    size_t mask = 15;
    while (mask < 2 * count) mask = 2 * mask + 1;
    rush_scratch_mark mark = rush_scratch_save();
    const PyObject **seen = (const PyObject **)rush_scratch_take(sizeof(void *) * (mask + 1));
    bool distinct = seen != NULL;
    if (seen) memset((void *)seen, 0, sizeof(void *) * (mask + 1));
    for (size_t slot = 0; distinct && slot < count; slot++) {
        if (!check->guards->probes.items[slot].distinct) continue;
        const PyObject *object = check->slots[slot];
        size_t place = rush_hash_pointer(0, object) & mask;
        while (seen[place] && seen[place] != object) place = (place + 1) & mask;
        distinct = !seen[place];
        seen[place] = object;
    }
    rush_scratch_restore(mark);
    return distinct;
}

uint64_t rush_pair_key(int a, int b) {
    return (uint64_t)RUSH_MIN(a, b) << 32 | (uint64_t)RUSH_MAX(a, b);
}

static bool collide(const rush_guards *guards, const rush_tensor_guard *a,
                    const rush_tensor_guard *b) {
    const rush_tensor_guard *first = guards->tensors.items;
    return a->begin < b->end && b->begin < a->end && a != b && (a->written || b->written) &&
           !rush_table_find(&guards->may_overlap, rush_pair_key((int)(a - first), (int)(b - first)),
                            NULL, NULL);
}

static int by_address(const void *a, const void *b) {
    const char *first = (*(const rush_tensor_guard *const *)a)->begin;
    const char *second = (*(const rush_tensor_guard *const *)b)->begin;
    return (first > second) - (first < second);
}

static bool none_collide(const rush_guards *guards) {
    size_t count = (size_t)guards->tensors.count;
    rush_scratch_mark mark = rush_scratch_save();
    const rush_tensor_guard **sorted =
        (const rush_tensor_guard **)rush_scratch_take(sizeof(void *) * count);
    if (!sorted) return false;
    for (size_t k = 0; k < count; k++) sorted[k] = &guards->tensors.items[k];
    qsort((void *)sorted, count, sizeof(void *), by_address);
    bool apart = true;
    for (size_t a = 0; apart && a < count; a++)
        for (size_t b = a + 1; apart && b < count && sorted[b]->begin < sorted[a]->end; b++)
            apart = !collide(guards, sorted[a], sorted[b]);
    rush_scratch_restore(mark);
    return apart;
}

static bool writes_are_private(const checker *check) {
    enum { SORTING_PAYS_FROM = 128 };
    const rush_guards *guards = check->guards;
    if (check->moved_count >= SORTING_PAYS_FROM) return none_collide(guards);
    for (int k = 0; k < check->moved_count; k++) {
        RUSH_EACH (other, guards->tensors) {
            if (collide(guards, &guards->tensors.items[check->moved[k]], other)) return false;
        }
    }
    return true;
}

/* Takes over `value`. */
static inline bool admit(checker *check, int slot, PyObject *value) {
    rush_probe *probe = &check->guards->probes.items[slot];
    check->slots[slot] = check->out->held[check->out->held_count++] = value;
    check->out->calls += probe->kind == RUSH_AT_CALL;
    if (probe->distinct && probe->last != value) {
        probe->last = value;
        if (check->moved_object_count++ < RUSH_FEW_MOVED)
            check->moved_objects[check->moved_object_count - 1] = slot;
    }
    if (holds(check, probe, value)) return true;
    check->guards->last_failure = slot;
    return false;
}

static inline PyObject *load_slot(const checker *check, PyObject *const *arguments, int slot) {
    const rush_probe *probe = &check->guards->probes.items[slot];
    return load(probe, arguments, probe->owner == RUSH_NO_SLOT ? NULL : check->slots[probe->owner]);
}

typedef enum { HOLD, FAIL, UNSURE } verdict;

static verdict check_by_cache(checker *check, PyObject *const *arguments) {
    const rush_guard_cache *cache = &check->guards->cache;
    rush_probe *probes = check->guards->probes.items;
    memcpy((void *)check->slots, (const void *)cache->known,
           sizeof(void *) * (size_t)cache->slot_count);
    RUSH_EACH (step, cache->steps) {
        if (step->action <= RUSH_SEE_CLASS) {
            if (rush_seen_version(step->action, step->object) == step->version) continue;
            probes[step->slot].changes_inside =
                probes[step->slot].surprises++ >= RUSH_MOST_SURPRISES;
            return UNSURE;
        }
        if (step->action == RUSH_SEE_FIELD) {
            if (*step->field == step->object) continue;
            return UNSURE;
        }
        if (step->action == RUSH_SEE_TYPE) {
            if ((PyObject *)Py_TYPE(check->slots[step->slot]) == step->object) continue;
            return UNSURE;
        }
        PyObject *value = step->action == RUSH_USE_KNOWN ? Py_XNewRef(step->object)
                                                         : load_slot(check, arguments, step->slot);
        if (!admit(check, step->slot, value)) return FAIL;
        if (step->action != RUSH_LOAD_SAME || value == step->object) continue;
        probes[step->slot].moves = true;
        return UNSURE;
    }
    return HOLD;
}

static verdict check_every_probe(checker *check, PyObject *const *arguments) {
    for (int slot = 0; slot < check->guards->probes.count; slot++)
        if (!admit(check, slot, load_slot(check, arguments, slot))) return FAIL;
    return HOLD;
}

/* What was seen has not been found sound, so the next check must look at all of it again. */
static void distrust(checker *check) {
    rush_guards *guards = check->guards;
    while (check->moved_count) {
        rush_tensor_guard *guard = &guards->tensors.items[check->moved[--check->moved_count]];
        guard->begin = guard->end = NULL;
    }
    bool few = check->moved_object_count <= RUSH_FEW_MOVED;
    for (int k = 0; k < (few ? check->moved_object_count : guards->probes.count); k++)
        guards->probes.items[few ? check->moved_objects[k] : k].last = NULL;
    check->moved_object_count = 0;
}

bool rush_check_guards(rush_guards *guards, PyObject *const *arguments, rush_slots *slots,
                       rush_frame *frame, bool thorough) {
    int moved[guards->any_written ? guards->tensors.count + 1 : 1];
    checker check = {
        .guards = guards, .frame = frame, .slots = slots->values, .out = slots, .moved = moved};
    thorough |= guards->checking;
    guards->last_failure = 0;
    guards->checking++;
    verdict found =
        !thorough && guards->cache.slot_count ? check_by_cache(&check, arguments) : UNSURE;
    bool long_way = found == UNSURE;
    if (long_way) {
        distrust(&check);
        while (slots->held_count) Py_XDECREF(slots->held[--slots->held_count]);
        found = check_every_probe(&check, arguments);
    }
    bool passed = found == HOLD && are_distinct(&check) && writes_are_private(&check);
    if (!passed) distrust(&check);
    if (--guards->checking == 0 && passed && long_way && !thorough)
        rush_guard_cache_build(guards, slots->values);
    return passed;
}

void rush_guards_truncate(rush_guards *guards, int count) {
    while (guards->probes.count > count) {
        rush_probe *probe = &guards->probes.items[--guards->probes.count];
        Py_XDECREF(probe->key);
        Py_XDECREF(probe->expected);
    }
    guards->origins.count = guards->probes.count;
    guards->last_failure = guards->cache.slot_count = 0;
}

void rush_guards_clear(rush_guards *guards) {
    rush_guards_truncate(guards, 0);
    rush_arena_free(&guards->cache.arena);
    rush_arena_free(&guards->arena);
    *guards = (rush_guards){0};
}
