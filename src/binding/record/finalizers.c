/* In eager, `state.handle = None` may end an object on the spot: its __del__ runs, and weak
 * references to it die. A recording keeps the object for its undo, and a native run writes only at
 * its end. So a program serves just those calls in which no such end could be seen. */
#include "binding/record/finalizers.h"

#include "binding/record/observer.h"
#include "binding/record/reach.h"
#include "binding/record/state.h"

static bool ends_visibly(PyObject *object, bool reads_weakly) {
    if (PyType_Check(object) || rush_is_tensor(object)) return false;
    PyObject *finalizer = rush_type_lookup(Py_TYPE(object), RUSH_NAME("__del__"));
    return (finalizer && PyFunction_Check(finalizer)) ||
           (reads_weakly && rush_has_weak_references(object));
}

static bool any_ends_visibly(PyObject *container, Py_ssize_t count, bool reads_weakly) {
    PyObject *items = rush_native_base(Py_TYPE(container))->tp_iter(container);
    bool found = !items;
    for (PyObject *item; !found && count-- && (item = PyIter_Next(items)); Py_DECREF(item))
        found = ends_visibly(item, reads_weakly);
    Py_XDECREF(items);
    return found;
}

/* The probe: has_finalizer(owner, place kind, key, reads_weakly). Of a container's contents it
 * looks at the first `key`. */
static PyObject *has_finalizer(PyObject *Py_UNUSED(self), PyObject *const *arguments,
                               Py_ssize_t Py_UNUSED(count)) {
    const rush_place_kind kind = (rush_place_kind)PyLong_AsLong(arguments[1]);
    const bool reads_weakly = arguments[3] == Py_True;
    if (kind == RUSH_AT_CONTENTS)
        return PyBool_FromLong(
            any_ends_visibly(arguments[0], PyLong_AsSsize_t(arguments[2]), reads_weakly));
    PyObject *value = rush_load(kind, arguments[0], arguments[2]);
    bool found = value && ends_visibly(value, reads_weakly);
    Py_XDECREF(value);
    return PyBool_FromLong(found);
}

static int probe(rush_recording *recording, int owner, rush_place_kind kind, PyObject *key,
                 bool reads_weakly) {
    static PyMethodDef definition = {"has_finalizer", (PyCFunction)(void (*)(void))has_finalizer,
                                     METH_FASTCALL, NULL};
    static PyObject *function;
    if (!function && !(function = PyCFunction_New(&definition, NULL))) return -1;
    PyObject *call = rush_keep(recording, Py_BuildValue("OiON", function, kind, key ? key : Py_None,
                                                        PyBool_FromLong(reads_weakly)));
    return call && rush_probe_place(recording, RUSH_AT_CALL, owner, call, Py_NewRef(Py_False),
                                    false) >= 0
               ? 0
               : -1;
}

/* A place that has been read is guarded by its class already, and a gradient is a tensor. */
static bool has_known_class(const rush_recording *recording, const rush_write_note *write) {
    const rush_probe *owner = &recording->variant->guards.probes.items[write->owner->slot];
    return rush_is_tensor(write->owner->object) ||
           (write->kind == RUSH_AT_ITEM && write->owner->expected) ||
           rush_has_probe(recording, write->kind, write->owner->slot, write->key) ||
           (owner->kind == RUSH_AT_DICT &&
            rush_has_probe(recording, RUSH_AT_ATTRIBUTE, owner->owner, write->key));
}

/* Each item that is appended to a full deque pushes out the first. */
static int guard_pushed_out(rush_recording *recording, const rush_reached *container,
                            bool reads_weakly) {
    if (container->expected || !container->appended || PyList_Check(container->object)) return 0;
    PyObject *limit = rush_read_member(recording, container->object, "maxlen");
    if (!limit || limit == Py_None) return limit ? 0 : -1;
    PyObject *count = recording->observer->list_buffer_in(recording, container->appended)
                          ? limit
                          : rush_keep(recording, PyLong_FromSsize_t(Py_SIZE(container->appended)));
    return count ? probe(recording, container->slot, RUSH_AT_CONTENTS, count, reads_weakly) : -1;
}

int rush_guard_finalizers(rush_recording *recording) {
    PyObject *weak_types =
        rush_keep(recording, PyObject_GetAttr(rush_lent.objects, RUSH_NAME("WEAK_TYPES")));
    PyObject *displaced =
        weak_types ? rush_keep(recording, rush_displaced_objects(recording->undo)) : NULL;
    if (!displaced) return -1;
    bool reads_weakly = false;
    RUSH_EACH (slot, recording->slots)
        reads_weakly |= slot->value && rush_is_one_of(slot->value, weak_types);
    for (Py_ssize_t k = 0; k < PyList_GET_SIZE(displaced); k++) {
        PyObject *object = PyList_GET_ITEM(displaced, k);
        if (ends_visibly(object, reads_weakly))
            return rush_refuse(
                recording,
                "it lets go of a %s that has a __del__ or weak references; do that outside",
                Py_TYPE(object)->tp_name);
        const rush_reached *reached = reads_weakly ? rush_reached_of(recording, object) : NULL;
        if (reached && probe(recording, reached->slot, RUSH_AT_OWNER, NULL, true)) return -1;
    }
    for (int k = 0; k < recording->containers.count; k++)
        if (guard_pushed_out(recording, recording->containers.items[k], reads_weakly)) return -1;
    RUSH_EACH (write, recording->writes) {
        if ((reads_weakly || !has_known_class(recording, write)) &&
            probe(recording, write->owner->slot, write->kind, write->key, reads_weakly))
            return -1;
    }
    return 0;
}
