#include "binding/record/opaque.h"

#include "binding/limits.h"
#include "binding/record/reach.h"

static bool is_text(PyObject *value) { return PyUnicode_Check(value) || PyBytes_Check(value); }

/* A few texts are more likely to be modes, on which the function branches. */
bool rush_should_be_opaque(rush_recording *recording, const rush_probe *probe, PyObject *value) {
    const void *key;
    if (recording->avoids_python || recording->variant->level == RUSH_LEVEL_PLAIN_NUMBERS ||
        (PySet_Contains(rush_lent.opaque_types, (PyObject *)Py_TYPE(value)) != 1 &&
         !rush_bound_self(value, &key)))
        return false;
    return rush_has_taken_more(recording, probe->source, value,
                               is_text(value) ? RUSH_MOST_GUARDED_TEXTS : 1);
}

int rush_visit_opaque(rush_recording *recording, int slot) {
    PyObject *type = (PyObject *)Py_TYPE(recording->slots.items[slot].value);
    recording->paused++;
    PyObject *standin = rush_keep(recording, PyObject_CallOneArg(rush_lent.Opaque, type));
    recording->paused--;
    if (!standin) return -1;
    recording->made_proxies = recording->has_opaque_values = true;
    recording->slots.items[slot].standin = standin;
    rush_alias_reached(recording, standin, slot);
    return 0;
}

static int unwrap(rush_recording *recording, PyObject **operand) {
    int slot = rush_reached_of(recording, *operand)->slot;
    PyObject *value = recording->slots.items[slot].value;
    if (is_text(value) || PyCallable_Check(value)) return 0;
    PyTypeObject *kind = PyIndex_Check(value) ? &PyLong_Type : &PyFloat_Type;
    PyObject *key = rush_keep(recording, PyTuple_Pack(1, kind));
    uint64_t source = recording->variant->guards.probes.items[slot].source;
    if (!key || rush_expect_to_vary(recording, rush_source_of(source, RUSH_AT_CALL, key)))
        return -1;
    slot = rush_probe_place(recording, RUSH_AT_CALL, slot, key, rush_load(RUSH_AT_CALL, value, key),
                            true);
    if (slot < 0) return -1;
    const rush_slot_state *number = &recording->slots.items[slot];
    Py_SETREF(*operand, Py_NewRef(number->standin ? number->standin : number->value));
    return 0;
}

int rush_unwrap_numbers(rush_recording *recording, PyObject **operands, int count) {
    for (int k = 0; k < count; k++)
        if (rush_is_opaque_value(operands[k]) && unwrap(recording, &operands[k])) return -1;
    return 0;
}

int rush_unwrap_arguments(rush_recording *recording, PyObject **operands, int count) {
    bool any = false;
    for (int k = 1; k < count; k++) any |= rush_is_opaque_value(operands[k]);
    if (!any) return 0;
    recording->exposed_symbol = true;
    PyObject *takes = rush_keep(
        recording, PyObject_CallMethod(rush_lent.lookups, "takes_numbers", "(O)", operands[0]));
    if (takes != Py_True) return takes ? 0 : -1;
    return rush_unwrap_numbers(recording, operands + 1, count - 1);
}
