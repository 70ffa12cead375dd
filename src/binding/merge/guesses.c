/* The guesses that joins make, and who is blamed for a bad one. */
#include "binding/limits.h"
#include "binding/merge/joins.h"
#include "binding/record/numbers.h"

uint64_t rush_site_of(PyFrameObject *frame) {
    PyCodeObject *code = PyFrame_GetCode(frame);
    Py_DECREF(code);
    return rush_hash_pointer(rush_hash(1, (uint64_t)PyFrame_GetLasti(frame)), code);
}

uint64_t rush_counter_site(PyObject *counter) {
    PyObject *site = PyObject_GetAttr(counter, RUSH_NAME("site"));
    uint64_t number = site ? PyLong_AsUnsignedLongLongMask(site) : 0;
    Py_XDECREF(site);
    return number;
}

bool rush_is_forbidden(const rush_recording *recording, uint64_t site) {
    PyObject *key = PyLong_FromUnsignedLongLong(site);
    bool forbidden = !key || PySet_Contains(recording->variant->forbidden, key);
    Py_XDECREF(key);
    return forbidden;
}

int rush_blame(rush_recording *recording, uint64_t site) {
    if (!recording->refusal) recording->blamed = site;
    return rush_refuse(recording, "its paths were joined wrongly");
}

static uint64_t search(const rush_joining *joining, const rush_expr *expr, int depth) {
    if (expr->op == RUSH_EXPR_SYMBOL && expr->value.i < joining->parameter_count)
        return joining->sites[expr->value.i];
    uint64_t site = 0;
    for (int k = 0; !site && depth && k < 3 && expr->operands[k]; k++)
        if (expr->operands[k]->newest_symbol >= 0)
            site = search(joining, expr->operands[k], depth - 1);
    return site;
}

uint64_t rush_guess_behind(const rush_recording *recording, const rush_expr *expr) {
    return recording->joining ? search(recording->joining, expr, RUSH_DEEPEST_SEARCH) : 0;
}

static PyObject *part_of(rush_recording *recording, PyObject *joiner, const char *name) {
    return rush_keep(recording, PyObject_GetAttrString(joiner, name));
}

/* allow_joins(joiner, forbidden, may_stop, stages). A variant keeps the sites that were forbidden
 * when it was made, since its known blocks must be recorded alike again. */
PyObject *rush_method_allow_joins(rush_recording *recording, PyObject *arguments) {
    PyObject *joiner;
    PyObject *forbidden;
    int may_stop;
    int stages;
    if (!PyArg_ParseTuple(arguments, "OOpp", &joiner, &forbidden, &may_stop, &stages)) return NULL;
    rush_variant *variant = recording->variant;
    if (variant->level == RUSH_LEVEL_PLAIN_NUMBERS) Py_RETURN_NONE;
    if (!variant->forbidden) variant->forbidden = PyFrozenSet_New(forbidden);
    if (!variant->named) variant->named = PyList_New(0);
    rush_joining joining = {rush_keep(recording, Py_NewRef(joiner)),
                            part_of(recording, joiner, "Counter"),
                            part_of(recording, joiner, "Tape"),
                            part_of(recording, joiner, "Column"),
                            part_of(recording, joiner, "tags"),
                            part_of(recording, joiner, "Tagged"),
                            part_of(recording, joiner, "tagged_names"),
                            part_of(recording, joiner, "keeper"),
                            part_of(recording, joiner, "roller"),
                            .route = recording->forced,
                            .may_stop = may_stop,
                            .stages = stages};
    PyObject *jumps = PyDict_GetItemString(recording->forced, "jumps");
    joining.known_jumps = jumps ? PyLong_AsLongLong(jumps) : 0;
    if (PyErr_Occurred()) return NULL;
    recording->joining = rush_arena_copy(&recording->arena, &joining, sizeof joining);
    recording->observer = &rush_joining_observer;
    Py_RETURN_NONE;
}

PyObject *rush_method_is_forbidden(rush_recording *recording, PyObject *site) {
    return PyBool_FromLong(!recording->joining ||
                           rush_is_forbidden(recording, PyLong_AsUnsignedLongLongMask(site)));
}

PyObject *rush_method_blame(rush_recording *recording, PyObject *site) {
    rush_blame(recording, PyLong_AsUnsignedLongLongMask(site));
    return NULL;
}

/* guess_behind(id): the site of the guess that made this number a symbol, or 0. */
PyObject *rush_method_guess_behind(rush_recording *recording, PyObject *id) {
    const rush_expr *expr = rush_expr_with_id(recording, id);
    return expr ? PyLong_FromUnsignedLongLong(rush_guess_behind(recording, expr)) : NULL;
}

PyObject *rush_function_contrary_site(PyObject *Py_UNUSED(module), PyObject *site) {
    return PyLong_FromUnsignedLongLong(rush_contrary_site(PyLong_AsUnsignedLongLongMask(site)));
}
