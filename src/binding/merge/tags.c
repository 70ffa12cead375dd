/* Attributes that every path carries as tagged unions, whether or not it has assigned to them.
 * While a write's note has its `tagged`, that is the attribute's value, and each read refreshes the
 * dict. The joiner names them by class. */
#include "binding/merge/joins.h"
#include "binding/record/opaque.h"
#include "binding/record/reach.h"
#include "binding/record/state.h"

enum { TAGGED_PARTS = 2 };

static uint64_t site_of(const PyTypeObject *type, PyObject *name) {
    return rush_hash_pointer((uint64_t)PyObject_Hash(name), type);
}

static bool is_tagged(const rush_recording *recording, PyTypeObject *type, PyObject *name) {
    PyObject *names = PyDict_GetItem(recording->joining->tagged_names, (PyObject *)type);
    return names && PyUnicode_CheckExact(name) && PySequence_Contains(names, name) > 0 &&
           !rush_is_forbidden(recording, site_of(type, name));
}

static rush_write_note *note_of(const rush_recording *recording, const PyObject *dict,
                                PyObject *name) {
    RUSH_EACH (write, recording->writes) {
        if (write->owner->object == dict && write->kind == RUSH_AT_ITEM &&
            PyUnicode_CheckExact(write->key) && !PyUnicode_Compare(write->key, name))
            return write;
    }
    return NULL;
}

/* Past the hook. Borrowed. */
static PyObject *call(rush_recording *recording, PyObject *object, const char *method,
                      PyObject *arguments) {
    PyObject *function = rush_keep(recording, PyObject_GetAttrString(object, method));
    if (!rush_keep(recording, arguments) || !function) return NULL;
    return rush_keep(recording, PyObject_Call(function, arguments, NULL));
}

/* The object in the slot, if this path has met it. */
static PyObject *met_in(const rush_recording *recording, int slot) {
    const rush_slot_state *state = &recording->slots.items[slot];
    const rush_reached *reached = state->visited ? rush_reached_of(recording, state->value) : NULL;
    return reached && reached->slot == slot ? state->value : NULL;
}

/* Notes the attribute as written, with symbols for what it held when the call began. */
static int begin_tagging(rush_recording *recording, const rush_reached *owner, PyObject *name) {
    PyObject *tags = recording->joining->tags;
    PyObject *attributes = rush_instance_dict(owner->object);
    PyObject *value = attributes ? PyDict_GetItem(attributes, name) : NULL;
    if (!value || rush_is_standin(value) || note_of(recording, attributes, name)) return 0;
    rush_reached *dict = rush_reach_dict(recording, owner);
    PyObject *part_at = rush_keep(recording, PyObject_GetAttrString(tags, "part_at"));
    if (!dict || !part_at) return -1;
    if (dict->expected) return 0;
    PyObject *parts[TAGGED_PARTS];
    for (int k = 0; k < TAGGED_PARTS; k++) {
        parts[k] = rush_read_varying(recording, dict->slot, Py_BuildValue("OOi", part_at, name, k));
        if (!parts[k] || parts[k] == Py_None) return parts[k] ? 0 : -1;
    }
    PyObject *tagged = call(recording, tags, "Tagged", PyTuple_Pack(2, parts[0], parts[1]));
    if (!tagged || rush_write_place(recording, RUSH_AT_ITEM, dict, name)) return -1;
    rush_write_note *note = note_of(recording, attributes, name);
    note->tagged = tagged;
    note->tag_site = site_of(Py_TYPE(owner->object), name);
    return 0;
}

int rush_use_place(rush_recording *recording, rush_place_kind kind, const rush_reached *owner,
                   PyObject *key, bool writes) {
    const bool is_attribute = kind == RUSH_AT_ATTRIBUTE;
    if (!PyDict_GET_SIZE(recording->joining->tagged_names)) return 0;
    if (kind == RUSH_AT_CONTENTS) {
        RUSH_EACH (write, recording->writes) {
            if (write->owner == owner && write->tag_site)
                return rush_blame(recording, write->tag_site);
        }
    }
    if (is_attribute ? !is_tagged(recording, Py_TYPE(owner->object), key)
                     : kind != RUSH_AT_ITEM || !PyUnicode_CheckExact(key))
        return 0;
    if (is_attribute && begin_tagging(recording, owner, key)) return -1;
    PyObject *dict = is_attribute ? rush_instance_dict(owner->object) : owner->object;
    rush_write_note *note = note_of(recording, dict, key);
    PyObject *tagged = note ? note->tagged : NULL;
    if (tagged && writes) note->tagged = NULL;
    if (!tagged || (writes && is_attribute)) return 0; /* only that is sure to overwrite it */
    PyObject *value = call(recording, tagged, "value", PyTuple_New(0));
    return value ? rush_store(RUSH_AT_ITEM, dict, key, value) : -1;
}

int rush_tag_attributes(rush_recording *recording) {
    const rush_joining *joining = recording->joining;
    if (!PyDict_GET_SIZE(joining->tagged_names)) return 0;
    for (int slot = 0; slot < recording->slots.count; slot++) {
        PyObject *object = met_in(recording, slot);
        const rush_reached *owner = object ? rush_reached_of(recording, object) : NULL;
        PyObject *names =
            owner ? PyDict_GetItem(joining->tagged_names, (PyObject *)Py_TYPE(object)) : NULL;
        for (Py_ssize_t k = 0; names && k < PyTuple_GET_SIZE(names); k++)
            if (is_tagged(recording, Py_TYPE(object), PyTuple_GET_ITEM(names, k)) &&
                begin_tagging(recording, owner, PyTuple_GET_ITEM(names, k)))
                return -1;
    }
    for (int k = 0; k < recording->writes.count; k++) {
        const rush_write_note write = recording->writes.items[k];
        PyObject *value =
            write.tag_site && !write.tagged ? PyDict_GetItem(write.owner->object, write.key) : NULL;
        if (!value) continue;
        PyObject *tagged = call(recording, joining->Tagged, "of", PyTuple_Pack(1, value));
        if (!tagged) return -1;
        recording->writes.items[k].tagged = tagged == Py_None ? NULL : tagged;
    }
    return 0;
}

/* A list of (object, whether the attribute has been written), for those of that class. */
static PyObject *list_alike(rush_recording *recording, const PyTypeObject *type, PyObject *name) {
    PyObject *alike = rush_keep(recording, PyList_New(0));
    for (int slot = 0; alike && slot < recording->slots.count; slot++) {
        PyObject *object = met_in(recording, slot);
        if (!object || !Py_IS_TYPE(object, (PyTypeObject *)type)) continue;
        PyObject *is_written =
            note_of(recording, rush_instance_dict(object), name) ? Py_True : Py_False;
        PyObject *pair = rush_keep(recording, PyTuple_Pack(2, object, is_written));
        if (!pair || PyList_Append(alike, pair)) return NULL;
    }
    return alike;
}

int rush_look_for_tags(rush_recording *recording, int copies) {
    uint64_t found = 0;
    rush_table asked = {0};
    for (int k = 0; k < recording->writes.count; k++) {
        const rush_write_note write = recording->writes.items[k];
        const rush_probe *probe = &recording->variant->guards.probes.items[write.owner->slot];
        if (probe->kind != RUSH_AT_DICT || write.kind != RUSH_AT_ITEM) continue;
        PyObject *owner = recording->slots.items[probe->owner].value;
        const uint64_t site = site_of(Py_TYPE(owner), write.key);
        if (!PyUnicode_CheckExact(write.key) || is_tagged(recording, Py_TYPE(owner), write.key) ||
            rush_is_forbidden(recording, site) || rush_table_find(&asked, site, NULL, NULL))
            continue;
        rush_table_add(&recording->arena, &asked, site, owner);
        PyObject *alike = list_alike(recording, Py_TYPE(owner), write.key);
        PyObject *tags = alike ? call(recording, recording->joining->joiner, "consider_tagging",
                                      Py_BuildValue("OOOi", owner, write.key, alike, copies))
                               : NULL;
        if (!tags) return -1;
        if (tags == Py_True) found = rush_contrary_site(site);
    }
    return found ? rush_blame(recording, found) : 0;
}
