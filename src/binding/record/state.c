/* What the function reads from and writes to containers and other places that it has reached. */
#include "binding/record/state.h"

#include "binding/record/calls.h"
#include "binding/record/exposure.h"
#include "binding/record/numbers.h"
#include "binding/record/observer.h"
#include "binding/record/opaque.h"
#include "binding/record/reach.h"

static uint64_t write_hash(const PyObject *owner, PyObject *key) {
    return rush_hash_pointer(key ? (uint64_t)PyObject_Hash(key) : 0, owner);
}

static bool same_write(const void *item, const void *wanted) {
    PyObject *const *a = (PyObject *const *)item;
    PyObject *const *b = (PyObject *const *)wanted;
    return a[0] == b[0] && (a[1] == b[1] || PyObject_RichCompareBool(a[1], b[1], Py_EQ) > 0);
}

static bool was_written(const rush_recording *recording, PyObject *owner, PyObject *key) {
    PyObject *wanted[] = {owner, key};
    return rush_table_find(&recording->written, write_hash(owner, key), same_write, (void *)wanted);
}

static void note_written(rush_recording *recording, PyObject *owner, PyObject *key) {
    PyObject *place[] = {owner, key};
    rush_table_add(&recording->arena, &recording->written, write_hash(owner, key),
                   rush_arena_copy(&recording->arena, (void *)place, sizeof place));
}

static int take_snapshot(rush_recording *recording, rush_reached *container) {
    if (container->original) return 0;
    container->original =
        rush_keep(recording, rush_load(RUSH_AT_CONTENTS, container->object, NULL));
    if (!container->original)
        return rush_ask_for_python(recording, "it uses a container that cannot be listed");
    RUSH_PUSH(&recording->arena, recording->containers, container);
    return 0;
}

rush_reached *rush_reach_dict(rush_recording *recording, const rush_reached *owner) {
    int slot = rush_probe_place(recording, RUSH_AT_DICT, owner->slot, NULL,
                                rush_load(RUSH_AT_DICT, owner->object, NULL), false);
    return slot < 0 ? NULL : rush_reached_of(recording, recording->slots.items[slot].value);
}

static PyObject *class_that_defines(PyTypeObject *type, PyObject *name) {
    for (Py_ssize_t k = 0; k < PyTuple_GET_SIZE(type->tp_mro); k++) {
        PyTypeObject *base = (PyTypeObject *)PyTuple_GET_ITEM(type->tp_mro, k);
        if (PyType_HasFeature(base, Py_TPFLAGS_IMMUTABLETYPE)) continue;
        if (PyDict_GetItem(base->tp_dict, name)) return (PyObject *)base;
    }
    return NULL;
}

static bool is_replaceable(rush_place_kind kind, PyObject *owner, PyObject *key) {
    if (kind == RUSH_AT_MEMBER)
        return Py_IS_TYPE(key, &PyMemberDescr_Type) &&
               !(((PyMemberDescrObject *)key)->d_member->flags & READONLY);
    return kind == RUSH_AT_CLASS ? class_that_defines((PyTypeObject *)owner, key) != NULL
                                 : kind != RUSH_AT_DICT;
}

static int put_standin(rush_recording *recording, rush_place_kind kind, rush_reached *owner,
                       PyObject *key, int slot) {
    const rush_slot_state state = recording->slots.items[slot];
    if (!state.standin || rush_keep(recording, rush_load(kind, owner->object, key)) != state.value)
        return 0;
    if (kind == RUSH_AT_ATTRIBUTE) {
        kind = RUSH_AT_ITEM;
        owner = rush_reach_dict(recording, owner);
    }
    if (!owner ||
        ((kind == RUSH_AT_ITEM || kind == RUSH_AT_INDEX) && take_snapshot(recording, owner)))
        return -1;
    PyObject *object = kind == RUSH_AT_CLASS
                           ? class_that_defines((PyTypeObject *)owner->object, key)
                           : owner->object;
    return rush_note_place(recording->undo, kind, object, key) ||
                   rush_store(kind, object, key, state.standin)
               ? -1
               : 0;
}

int rush_read_place(rush_recording *recording, rush_place_kind kind, rush_reached *owner,
                    PyObject *key) {
    if (recording->observer->use_place(recording, kind, owner, key, false)) return -1;
    /* Once some dictionary has got this name, it matters whether that is the object's own. */
    if (kind == RUSH_AT_ATTRIBUTE && was_written(recording, NULL, key) &&
        !rush_reach_dict(recording, owner))
        return -1;
    PyObject *holder =
        kind == RUSH_AT_ATTRIBUTE ? rush_instance_dict(owner->object) : owner->object;
    const rush_reached *container = holder ? rush_reached_of(recording, holder) : NULL;
    bool in_container = kind == RUSH_AT_ATTRIBUTE || kind == RUSH_AT_ITEM || kind == RUSH_AT_INDEX;
    if (in_container && container && container->expected)
        return kind == RUSH_AT_ATTRIBUTE && !rush_reach_dict(recording, owner) ? -1 : 0;
    if (kind == RUSH_AT_CLASS) {
        PyObject *definer = class_that_defines((PyTypeObject *)holder, key);
        if (definer && was_written(recording, definer, key)) return 0;
    }
    if (holder && kind != RUSH_AT_DICT && was_written(recording, holder, key)) return 0;
    PyObject *value = rush_load(kind, owner->object, key);
    /* Another probe of the same place has put a stand-in there. */
    if (value && rush_is_standin(value)) {
        Py_DECREF(value);
        /* It may have counted from the other end. */
        if (kind == RUSH_AT_INDEX && !rush_has_probe(recording, kind, owner->slot, key))
            return rush_probe_size(recording, owner->slot, Py_SIZE(owner->object));
        return kind == RUSH_AT_ATTRIBUTE && !rush_reach_dict(recording, owner) ? -1 : 0;
    }
    bool replaceable = !recording->follows_miss && is_replaceable(kind, owner->object, key);
    int slot = rush_probe_place(recording, kind, owner->slot, key, value, replaceable);
    if (slot < 0) return -1;
    return replaceable ? put_standin(recording, kind, owner, key, slot) : 0;
}

PyObject *rush_read_varying(rush_recording *recording, int slot, PyObject *call) {
    const uint64_t source = recording->variant->guards.probes.items[slot].source;
    if (!rush_keep(recording, call) ||
        rush_expect_to_vary(recording, rush_source_of(source, RUSH_AT_CALL, call)))
        return NULL;
    PyObject *value = rush_load(RUSH_AT_CALL, recording->slots.items[slot].value, call);
    slot = rush_probe_place(recording, RUSH_AT_CALL, slot, call, value, true);
    if (slot < 0) return NULL;
    const rush_slot_state *number = &recording->slots.items[slot];
    return number->standin ? number->standin : number->value;
}

PyObject *rush_read_member(rush_recording *recording, PyObject *object, const char *name) {
    PyObject *member =
        PyDict_GetItemString(rush_type_dict(rush_native_base(Py_TYPE(object))), name);
    rush_reached *owner = rush_reached_of(recording, object);
    if (owner && rush_read_place(recording, RUSH_AT_MEMBER, owner, member)) return NULL;
    PyObject *value = rush_load(RUSH_AT_MEMBER, object, member);
    return value ? rush_keep(recording, value) : Py_None;
}

int rush_write_place(rush_recording *recording, rush_place_kind kind, rush_reached *owner,
                     PyObject *key) {
    if (owner && recording->observer->use_place(recording, kind, owner, key, true)) return -1;
    if (kind == RUSH_AT_ATTRIBUTE) {
        kind = RUSH_AT_ITEM;
        owner = rush_reach_dict(recording, owner);
    }
    if (!owner || (kind == RUSH_AT_ITEM && take_snapshot(recording, owner))) return -1;
    if (was_written(recording, owner->object, key)) return 0;
    if (key) rush_keep(recording, Py_NewRef(key));
    note_written(recording, owner->object, key);
    if (kind == RUSH_AT_ITEM && !was_written(recording, NULL, key))
        note_written(recording, NULL, key);
    RUSH_PUSH(&recording->arena, recording->writes, (rush_write_note){kind, owner, .key = key});
    return rush_note_place(recording->undo, kind, owner->object, key);
}

/* Puts the stand-ins of `expected` wherever the container still holds what they stand for. */
static int put_standins(const rush_recording *recording, const rush_reached *container) {
    PyObject *object = container->object;
    PyObject **expected = PySequence_Fast_ITEMS(container->expected);
    PyObject **original = PySequence_Fast_ITEMS(container->original);
    if (rush_same_contents(container->expected, container->original)) return 0;
    /* Refilling a dictionary would break an iteration over it, so its values are set one by one. */
    for (Py_ssize_t k = 1; PyDict_Check(object) && k < Py_SIZE(container->original); k += 2)
        if (expected[k] != original[k] && PyDict_GetItem(object, original[k - 1]) == original[k] &&
            !was_written(recording, object, original[k - 1]) &&
            rush_store(RUSH_AT_ITEM, object, original[k - 1], expected[k]))
            return -1;
    if (PyDict_Check(object)) return 0;
    int outcome = rush_store(RUSH_AT_CONTENTS, object, NULL, container->expected);
    for (Py_ssize_t k = 0; !outcome && container->appended && k < Py_SIZE(container->appended); k++)
        outcome = rush_append(object, PyList_GET_ITEM(container->appended, k));
    return outcome;
}

static int probe_contents(rush_recording *recording, rush_reached *container) {
    PyObject *object = container->object;
    PyObject *original = container->original;
    bool pairs = PyDict_Check(object);
    int list = container->slot;
    if (rush_probe_size(recording, list, Py_SIZE(original) / (1 + pairs))) return -1;
    if (!PyList_Check(object) && Py_SIZE(original)) {
        list = rush_probe_place(recording, RUSH_AT_CONTENTS, list, NULL, PySequence_List(original),
                                false);
        if (list < 0) return -1;
    }
    bool replaceable = !recording->follows_miss && !PyAnySet_Check(object);
    for (Py_ssize_t k = 0; k < Py_SIZE(original); k++) {
        int slot = rush_probe_place(
            recording, RUSH_AT_INDEX, list, rush_keep(recording, PyLong_FromSsize_t(k)),
            Py_NewRef(PyList_GET_ITEM(original, k)), replaceable && (!pairs || k % 2));
        if (slot < 0) return -1;
        PyObject *standin = recording->slots.items[slot].standin;
        if (standin && replaceable && (!pairs || k % 2))
            PyList_SetItem(container->expected, k, Py_NewRef(standin));
    }
    return 0;
}

int rush_read_whole(rush_recording *recording, rush_reached *container) {
    if (container->expected || PyTuple_Check(container->object)) return 0;
    if (recording->observer->use_items(recording, container->appended) ||
        recording->observer->use_place(recording, RUSH_AT_CONTENTS, container, NULL, false) ||
        take_snapshot(recording, container))
        return -1;
    container->expected = rush_keep(recording, PySequence_List(container->original));
    if (!container->expected || probe_contents(recording, container) ||
        rush_note_place(recording->undo, RUSH_AT_CONTENTS, container->object, NULL))
        return -1;
    return put_standins(recording, container);
}

static rush_reached *changing_container(const rush_recording *recording, PyObject *object) {
    rush_reached *reached = rush_reached_of(recording, object);
    return reached && !reached->expected && rush_is_container(object) && !PyTuple_Check(object)
               ? reached
               : NULL;
}

int rush_read_size(rush_recording *recording, PyObject *object) {
    if (recording->observer->use_items(recording, object)) return -1;
    rush_reached *container = changing_container(recording, object);
    if (!container) return rush_is_container(object) ? 0 : rush_vet(recording, object);
    if (container->original) return rush_read_whole(recording, container);
    return rush_probe_size(recording, container->slot, rush_container_size(object));
}

/* A list buffer is one item that stands for several. */
static PyObject *count_items(rush_recording *recording, PyObject *list, PyObject *before) {
    Py_ssize_t count = list ? PyList_GET_SIZE(list) : 0;
    PyObject *list_buffer = recording->observer->list_buffer_in(recording, list);
    return list_buffer ? Py_BuildValue("OnN", before, count - 1,
                                       PyObject_GetAttr(list_buffer, RUSH_NAME("position")))
                       : Py_BuildValue("On", before, count);
}

PyObject *rush_length_of(rush_recording *recording, PyObject *object) {
    if (recording->observer->list_buffer_in(recording, object))
        return count_items(recording, object, Py_False);
    bool is_deque = Py_IS_TYPE(object, (PyTypeObject *)rush_lent.deque);
    rush_reached *list =
        PyList_CheckExact(object) || is_deque ? changing_container(recording, object) : NULL;
    if (list && is_deque && list->appended && rush_vet_length(recording, list)) return NULL;
    if (!list || (is_deque && list->appended)) /* which may have pushed others out */
        return rush_read_size(recording, object) ? NULL : Py_NewRef(Py_None);
    Py_ssize_t appended = list->appended ? PyList_GET_SIZE(list->appended) : 0;
    PyObject *key = rush_keep(
        recording, PyTuple_Pack(1, rush_type_lookup(Py_TYPE(object), RUSH_NAME("__len__"))));
    int slot = key ? rush_probe_place(recording, RUSH_AT_CALL, list->slot, key,
                                      PyLong_FromSsize_t(Py_SIZE(object) - appended), true)
                   : -1;
    if (slot < 0) return NULL;
    const rush_slot_state *length = &recording->slots.items[slot];
    return count_items(recording, list->appended,
                       length->standin ? length->standin : length->value);
}

int rush_read_truth(rush_recording *recording, PyObject *object) {
    if (recording->observer->list_buffer_in(recording, object)) return 0;
    rush_reached *list = PyList_CheckExact(object) ? changing_container(recording, object) : NULL;
    if (!list || !PyList_GET_SIZE(object)) return rush_read_size(recording, object);
    if (list->appended) return 0;
    /* A log that is not empty may go on growing. */
    PyObject *key = rush_keep(recording, PyTuple_Pack(1, &PyBool_Type));
    return key && rush_probe_place(recording, RUSH_AT_CALL, list->slot, key, Py_NewRef(Py_True),
                                   false) >= 0
               ? 0
               : -1;
}

bool rush_is_near_end(const rush_recording *recording, PyObject *list, PyObject *index) {
    int overflow;
    long place = list && PyList_Check(list) && PyLong_CheckExact(index)
                     ? PyLong_AsLongAndOverflow(index, &overflow)
                     : 0;
    if (place >= 0 || overflow || place < -PyList_GET_SIZE(list)) return false;
    const PyObject *list_buffer = recording->observer->list_buffer_in(recording, list);
    while (place < 0 && PyList_GET_ITEM(list, PyList_GET_SIZE(list) + place) != list_buffer)
        place++;
    return place == 0;
}

static bool is_plain_key(PyObject *key) {
    for (Py_ssize_t k = 0; PyTuple_CheckExact(key) && k < PyTuple_GET_SIZE(key); k++)
        if (!is_plain_key(PyTuple_GET_ITEM(key, k))) return false;
    return PyTuple_CheckExact(key) || rush_is_one_of(key, rush_lent.value_types) ||
           rush_is_one_of(key, rush_lent.constant_types);
}

/* For a key that no probe can look up by itself. */
static int search(rush_recording *recording, PyObject *container, PyObject *key) {
    rush_reached *reached =
        rush_is_container(container) ? rush_reached_of(recording, container) : NULL;
    if (!PyDict_Check(container))
        return rush_vet(recording, container) || rush_vet(recording, key) ||
                       rush_expose(recording, key) ||
                       (reached && (rush_vet_length(recording, reached) ||
                                    rush_read_whole(recording, reached)))
                   ? -1
                   : 0;
    return rush_expose_key(recording, key) || (reached && rush_expose_keys(recording, reached)) ? -1
                                                                                                : 0;
}

int rush_read_item(rush_recording *recording, PyObject *container, PyObject *key) {
    if (recording->observer->list_buffer_in(recording, container))
        return rush_is_near_end(recording, container, key)
                   ? 0
                   : recording->observer->use_items(recording, container);
    rush_reached *reached = changing_container(recording, container);
    if (rush_watch_factory(recording, container)) return -1;
    if (!reached) return search(recording, container, key);
    /* A missing key may make a defaultdict write to itself. */
    if (PyDict_Check(container) && is_plain_key(key) &&
        (PyDict_GetItem(container, key) ||
         !rush_type_lookup(Py_TYPE(container), RUSH_NAME("__missing__"))))
        return rush_read_place(recording, RUSH_AT_ITEM, reached, key);
    if (PyList_Check(container) && rush_is_near_end(recording, reached->appended, key)) return 0;
    if (PyList_Check(container) && PyLong_CheckExact(key) && !reached->appended)
        return rush_read_place(recording, RUSH_AT_INDEX, reached, key);
    return search(recording, container, key);
}

int rush_write_item(rush_recording *recording, PyObject *container, PyObject *key) {
    if (recording->observer->use_items(recording, container)) return -1;
    rush_reached *reached = changing_container(recording, container);
    if (!reached) return search(recording, container, key);
    if (PyDict_Check(container) && is_plain_key(key))
        return rush_write_place(recording, RUSH_AT_ITEM, reached, key);
    return search(recording, container, key);
}

int rush_note_append(rush_recording *recording, PyObject *container, PyObject *item) {
    rush_reached *reached = changing_container(recording, container);
    if (recording->observer->use_identity(recording, container)) return -1;
    recording->observer->note_growth(recording, container);
    if (!reached) return 0;
    if (!reached->appended) {
        reached->appended = rush_keep(recording, PyList_New(0));
        if (!reached->appended || take_snapshot(recording, reached) ||
            rush_note_place(recording->undo, RUSH_AT_CONTENTS, container, NULL))
            return -1;
    }
    recording->observer->note_growth(recording, reached->appended);
    return PyList_Append(reached->appended, item);
}
