#include "binding/record/opaque.h"

#include "binding/limits.h"
#include "binding/record/reach.h"

static bool is_text(PyObject *value) { return PyUnicode_Check(value) || PyBytes_Check(value); }

/* A few texts are more likely to be modes, on which the function branches. */
bool rush_should_be_opaque(rush_recording *recording, const rush_probe *probe, PyObject *value) {
    const void *key;
    if (recording->variant->level == RUSH_LEVEL_PLAIN_NUMBERS) return false;
    if (recording->variant->program.graph.standalone) return rush_is_numpy_scalar(value);
    if (recording->avoids_python ||
        (PySet_Contains(rush_lent.opaque_types, (PyObject *)Py_TYPE(value)) != 1 &&
         !rush_bound_self(value, &key)))
        return false;
    return rush_has_taken_more(recording, probe->source, value,
                               is_text(value) ? RUSH_MOST_GUARDED_TEXTS : 1);
}

int rush_visit_opaque(rush_recording *recording, int slot) {
    PyObject *value = recording->slots.items[slot].value;
    if (rush_is_numpy_value(value)) return rush_visit_numpy_value(recording, slot);
    PyObject *type = (PyObject *)Py_TYPE(value);
    recording->paused++;
    PyObject *standin = rush_keep(recording, PyObject_CallOneArg(rush_lent.Opaque, type));
    recording->paused--;
    if (!standin) return -1;
    recording->made_proxies = recording->has_opaque_values = true;
    recording->slots.items[slot].standin = standin;
    rush_alias_reached(recording, standin, slot);
    return 0;
}
