/* Objects that C code gets. The hook cannot see what that code reads, so all that it could read is
 * guarded beforehand. `a == [b]`, for one, may look at every item of both lists, and into any
 * namespace among them. */
#include "binding/record/exposure.h"

#include "binding/limits.h"
#include "binding/record/attributes.h"
#include "binding/record/calls.h"
#include "binding/record/numbers.h"
#include "binding/record/observer.h"
#include "binding/record/opaque.h"
#include "binding/record/reach.h"
#include "binding/record/state.h"

static bool is_opaque(rush_recording *recording, PyObject *object) {
    if (rush_is_one_of(object, rush_lent.array_types) || rush_is_opaque_value(object)) return true;
    const rush_reached *reached = rush_reached_of(recording, object);
    if (!reached || rush_is_numpy_standin(object) ||
        recording->variant->guards.probes.items[reached->slot].expects != RUSH_EXPECT_TYPE)
        return false;
    if (PyTuple_Check(object)) return false;
    PyObject *base = (PyObject *)rush_native_base(Py_TYPE(object));
    return PySet_Contains(rush_lent.plain_types, base) != 1 ||
           rush_unseen_method(recording, Py_TYPE(object)) != Py_None;
}

int rush_vet(rush_recording *recording, PyObject *object) {
    if (!is_opaque(recording, object)) return 0;
    if (rush_is_opaque_value(object))
        return rush_ask_for_python(recording, "it uses a value that keeps changing");
    if (rush_is_tensor(object))
        return rush_ask_for_python(recording, "it uses a %s that is not a plain strided CPU tensor",
                                   Py_TYPE(object)->tp_name);
    return rush_ask_for_python(recording,
                               "it uses an object of type %s, whose state no guard can see",
                               Py_TYPE(object)->tp_name);
}

typedef enum {
    PASSED,
    COMPARED,
    HASHED,
    STORED_KEY, /* its hash was taken before the call, from state that nothing will read again */
} object_use;

typedef struct {
    rush_recording *recording;
    rush_arena arena;
    rush_table entered; /* the objects whose attributes it has walked, which may form cycles */
} object_walk;

static int expose(object_walk *walk, PyObject *object, object_use use, int depth);

static bool has_data_slots(const PyTypeObject *type) {
    const PyNumberMethods *number = type->tp_as_number;
    return type->tp_iter || (type->tp_as_sequence && type->tp_as_sequence->sq_length) ||
           (type->tp_as_mapping && type->tp_as_mapping->mp_length) ||
           (number && (number->nb_add || number->nb_bool || number->nb_index || number->nb_float));
}

static bool is_often_replaced(rush_recording *recording, const rush_reached *reached) {
    uint64_t source = recording->variant->guards.probes.items[reached->slot].source;
    PyObject *address = rush_keep(recording, PyLong_FromVoidPtr(reached->object));
    return address && !recording->avoids_python &&
           rush_has_taken_more(recording, source, address, RUSH_MOST_GUARDED_TEXTS);
}

/* One inside a container may only be along for the ride, as a lock among settings is. */
static int vet_item(rush_recording *recording, PyObject *object) {
    if (!is_opaque(recording, object)) return 0;
    if (rush_unseen_method(recording, Py_TYPE(object)) != Py_None)
        return rush_vet(recording, object);
    /* Such as a weight that `functional_call` puts aside. No operator accepts it. */
    if (rush_is_tensor(object) && rush_keys_are_meta(rush_tensor_keys(object)))
        return rush_pin_identity(recording, rush_reached_of(recording, object));
    const PyTypeObject *base = rush_native_base(Py_TYPE(object));
    bool compares =
        base->tp_richcompare && base->tp_richcompare != PyBaseObject_Type.tp_richcompare;
    bool holds_data = PyObject_CheckBuffer(object) || PyIter_Check(object) ||
                      rush_is_tensor(object) || base->tp_iter;
    /* What is hashed by value, such as a date or a Decimal, never changes. */
    if (compares && !holds_data && base->tp_hash != PyObject_HashNotImplemented &&
        !is_often_replaced(recording, rush_reached_of(recording, object)))
        return rush_pin_identity(recording, rush_reached_of(recording, object));
    return compares || holds_data || has_data_slots(base) ? rush_vet(recording, object) : 0;
}

static int expose_members(object_walk *walk, PyObject *object, const char *const *names,
                          object_use use, int depth) {
    for (; *names; names++) {
        PyObject *value = rush_read_member(walk->recording, object, *names);
        if (!value || expose(walk, value, use, depth + 1)) return -1;
    }
    return 0;
}

static int expose_referent(object_walk *walk, PyObject *reference, object_use use, int depth) {
    rush_recording *recording = walk->recording;
    PyObject *call = rush_type_lookup(rush_native_base(Py_TYPE(reference)), RUSH_NAME("__call__"));
    PyObject *key = rush_keep(recording, PyTuple_Pack(1, call));
    PyObject *referent = key ? rush_load(RUSH_AT_CALL, reference, key) : NULL;
    if (!referent) return -1;
    const rush_reached *reached = rush_reached_of(recording, reference);
    bool failed = (reached && rush_probe_place(recording, RUSH_AT_CALL, reached->slot, key,
                                               Py_NewRef(referent), false) < 0) ||
                  expose(walk, referent, use, depth + 1);
    Py_DECREF(referent);
    return failed ? -1 : 0;
}

static int expose_slots(object_walk *walk, PyObject *object, object_use use, int depth) {
    PyObject *order = Py_TYPE(object)->tp_mro;
    for (Py_ssize_t k = 0; k < PyTuple_GET_SIZE(order); k++) {
        PyTypeObject *class = (PyTypeObject *)PyTuple_GET_ITEM(order, k);
        PyObject *member;
        for (Py_ssize_t at = 0;
             rush_native_base(class) != class && PyDict_Next(class->tp_dict, &at, NULL, &member);) {
            if (!Py_IS_TYPE(member, &PyMemberDescr_Type)) continue;
            if (rush_read_descriptor(walk->recording, member, object)) return -1;
            PyObject *value = rush_keep(walk->recording, rush_load(RUSH_AT_MEMBER, object, member));
            if (value && expose(walk, value, use, depth + 1)) return -1;
        }
    }
    return 0;
}

static int expose_attributes(object_walk *walk, PyObject *object, object_use use, int depth) {
    if (rush_table_find(&walk->entered, (uintptr_t)object, NULL, NULL)) return 0;
    rush_table_add(&walk->arena, &walk->entered, (uintptr_t)object, object);
    const rush_reached *reached = rush_reached_of(walk->recording, object);
    PyObject *dict = rush_instance_dict(object);
    if (dict && ((reached && !rush_reach_dict(walk->recording, reached)) ||
                 expose(walk, dict, use, depth + 1)))
        return -1;
    return expose_slots(walk, object, use, depth);
}

/* A new iterator or dict view. What a generator yields is exposed as it comes. */
static bool is_view(const rush_recording *recording, PyObject *object) {
    PyTypeObject *type = Py_TYPE(object);
    return (PyIter_Check(object) || PyDictViewSet_Check(object) || PyDictValues_Check(object)) &&
           !PyGen_Check(object) && rush_native_base(type) == type && type->tp_traverse &&
           !rush_reached_of(recording, object);
}

static int add_source(PyObject *source, void *sources) { return PyList_Append(sources, source); }

static int expose_sources(object_walk *walk, PyObject *view, int depth) {
    PyObject *sources = PyList_New(0);
    int outcome = sources ? Py_TYPE(view)->tp_traverse(view, add_source, sources) : -1;
    if (!outcome) outcome = expose(walk, sources, COMPARED, depth + 1);
    Py_XDECREF(sources);
    return outcome;
}

static bool hashes_in_python(PyObject *object) {
    PyObject *method = rush_type_lookup(Py_TYPE(object), RUSH_NAME("__hash__"));
    return method && PyFunction_Check(method) && !rush_is_one_of(object, rush_lent.constant_types);
}

static int expose_other(object_walk *walk, PyObject *object, object_use use, int depth) {
    if (use >= HASHED && rush_is_tensor(object)) return 0;
    if (rush_is_opaque_value(object)) {
        walk->recording->exposed_symbol = true;
        return use == PASSED ? 0 : rush_vet(walk->recording, object);
    }
    if (rush_is_numpy_standin(object)) {
        walk->recording->exposed_numpy = true;
        return use == STORED_KEY ? rush_pin_standin(walk->recording, object) : 0;
    }
    if (depth && vet_item(walk->recording, object)) return -1;
    if (PySlice_Check(object))
        return expose_members(walk, object, (const char *[]){"start", "stop", "step", NULL}, use,
                              depth);
    if (PyWeakref_CheckRef(object)) return expose_referent(walk, object, use, depth);
    if (rush_is_symbol(object)) {
        walk->recording->exposed_symbol = true;
        return use == STORED_KEY ? rush_pin_standin(walk->recording, object) : 0;
    }
    if (use == PASSED) return 0;
    if (use == COMPARED && is_view(walk->recording, object))
        return expose_sources(walk, object, depth);
    bool by_attributes = rush_has_native_base(object, "types.SimpleNamespace") ||
                         (use == STORED_KEY && hashes_in_python(object));
    return by_attributes ? expose_attributes(walk, object, use, depth) : 0;
}

static int expose_contents(object_walk *walk, PyObject *container, bool values, object_use use,
                           int depth) {
    bool keyed = PyDict_Check(container) || PyAnySet_Check(container);
    object_use key_use = keyed && rush_reached_of(walk->recording, container) ? STORED_KEY : use;
    PyObject *items = PyTuple_Check(container) ? Py_NewRef(container)
                                               : rush_load(RUSH_AT_CONTENTS, container, NULL);
    int outcome = 0;
    for (Py_ssize_t k = 0; items && !outcome && k < Py_SIZE(items); k++) {
        bool is_value = PyDict_Check(container) && k % 2;
        if (values || !is_value)
            outcome =
                expose(walk, PySequence_Fast_ITEMS(items)[k], is_value ? use : key_use, depth + 1);
    }
    Py_XDECREF(items);
    return outcome;
}

static bool holds_integers(const rush_reached *list) {
    return PyList_CheckExact(list->object) && Py_SIZE(list->object) &&
           PyLong_CheckExact(PyList_GET_ITEM(list->object, 0));
}

int rush_vet_length(rush_recording *recording, const rush_reached *list) {
    const rush_probe *probe = &recording->variant->guards.probes.items[list->slot];
    if (list->expected || !(PyList_CheckExact(list->object) ||
                            Py_IS_TYPE(list->object, (PyTypeObject *)rush_lent.deque)))
        return 0;
    Py_ssize_t length = Py_SIZE(list->original ? list->original : list->object);
    PyObject *number = rush_keep(recording, PyLong_FromSsize_t(length));
    if (!number) return -1;
    bool is_local = recording->resumes && probe->kind == RUSH_AT_ARGUMENT;
    if (!is_local && recording->avoids_python) return 0;
    const int most = recording->is_dear ? RUSH_MOST_DEAR_LENGTHS : RUSH_MOST_GUARDED_LENGTHS;
    return (is_local && length > (holds_integers(list) ? RUSH_LONGEST_GUARDED_INDICES
                                                       : RUSH_LONGEST_GUARDED_LIST)) ||
                   rush_has_taken_more(recording, rush_hash(probe->source, RUSH_AT_CONTENTS),
                                       number, is_local && !holds_integers(list) ? 1 : most)
               ? rush_ask_for_python(
                     recording, "it reads all of a list that is long or keeps changing its length")
               : 0;
}

static int expose(object_walk *walk, PyObject *object, object_use use, int depth) {
    rush_recording *recording = walk->recording;
    if (PyUnicode_CheckExact(object) || PyLong_CheckExact(object) || PyFloat_CheckExact(object))
        return 0;
    if (depth > RUSH_DEEPEST_NESTING)
        return rush_ask_for_python(recording, "it uses containers nested more than %d deep",
                                   RUSH_DEEPEST_NESTING);
    /* Containers take an item for equal to itself without asking it. */
    if (use != PASSED && depth && recording->observer->use_identity(recording, object)) return -1;
    if (!rush_is_container(object)) return expose_other(walk, object, use, depth);
    if (recording->observer->use_items(recording, object) || rush_watch_factory(recording, object))
        return -1;
    rush_reached *reached = rush_reached_of(recording, object);
    if (reached && reached->deep && use == PASSED && PyTuple_Check(object)) return 0;
    if (reached && (rush_vet_length(recording, reached) || rush_read_whole(recording, reached)))
        return -1;
    if (reached) reached->deep = true;
    return expose_contents(walk, object, true, use, depth);
}

static int expose_from(rush_recording *recording, PyObject *object, object_use use, int depth) {
    object_walk walk = {.recording = recording};
    int outcome = expose(&walk, object, use, depth);
    rush_arena_free(&walk.arena);
    return outcome;
}

int rush_expose(rush_recording *recording, PyObject *object) {
    return expose_from(recording, object, PASSED, 0);
}

int rush_expose_compared(rush_recording *recording, PyObject *object) {
    return expose_from(recording, object, COMPARED, 0);
}

int rush_expose_key(rush_recording *recording, PyObject *key) {
    return expose_from(recording, key, HASHED, 1);
}

int rush_expose_result(rush_recording *recording, PyObject *object) {
    return expose_from(recording, object, COMPARED, 1);
}

int rush_expose_keys(rush_recording *recording, rush_reached *container) {
    /* Those that the call adds are exposed as they come. */
    if (container->keys_exposed) return 0;
    container->keys_exposed = true;
    object_walk walk = {.recording = recording};
    int outcome = rush_read_whole(recording, container)
                      ? -1
                      : expose_contents(&walk, container->object, false, HASHED, 0);
    rush_arena_free(&walk.arena);
    return outcome;
}
