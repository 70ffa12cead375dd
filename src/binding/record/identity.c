/* `a is b`. Guards keep track of which objects are the same, except for numbers, strings and
 * tuples, which they compare by value. Unequal values are never one object; equal ones need more
 * guards. */
#include "binding/record/identity.h"

#include "binding/record/exposure.h"
#include "binding/record/observer.h"
#include "binding/record/opaque.h"
#include "binding/record/reach.h"

/* CPython has one object for each of these. */
enum { LEAST_SHARED_INT = -5, GREATEST_SHARED_INT = 256 };

static bool slot_gives(const rush_recording *recording, int slot, const PyObject *operand) {
    const rush_slot_state *state = &recording->slots.items[slot];
    return recording->variant->guards.probes.items[slot].kind != RUSH_AT_OWNER &&
           (state->value == operand || state->standin == operand);
}

/* Guards that the places that have given the operand hold that very object. */
static int pin_sources(rush_recording *recording, PyObject **operand) {
    PyObject *source = *operand;
    for (int slot = 0; slot < recording->slots.count; slot++) {
        if (!slot_gives(recording, slot, *operand)) continue;
        if (rush_pin_slot(recording, slot)) return -1;
        source = recording->slots.items[slot].value;
    }
    if (rush_is_symbol(source))
        return rush_ask_for_python(recording, "it tests two equal numbers with `is`; use ==");
    Py_SETREF(*operand, Py_NewRef(source));
    return 0;
}

static int pin_both(rush_recording *recording, PyObject **operands) {
    return pin_sources(recording, &operands[0]) ? -1 : pin_sources(recording, &operands[1]);
}

static const rush_expr *is_nan(rush_exprs *pool, const rush_expr *number) {
    return rush_expr1(pool, RUSH_EXPR_NOT, rush_expr2(pool, RUSH_EXPR_EQ, number, number));
}

static int test_numbers(rush_recording *recording, PyObject **operands, const rush_expr *a,
                        const rush_expr *b) {
    rush_trace *trace = recording->trace;
    if (a->kind != b->kind || (operands[0] == operands[1] && rush_is_symbol(operands[0]))) return 0;
    const rush_expr *alike = rush_expr2(trace->pool, RUSH_EXPR_EQ, a, b);
    if (a->kind == RUSH_REAL)
        alike = rush_expr2(
            trace->pool, RUSH_EXPR_OR, alike,
            rush_expr2(trace->pool, RUSH_EXPR_AND, is_nan(trace->pool, a), is_nan(trace->pool, b)));
    rush_locate(recording);
    if (!rush_decide(trace, alike)) return 0;
    int64_t value = rush_example(trace, a).i;
    if (a->kind == RUSH_REAL || value < LEAST_SHARED_INT || value > GREATEST_SHARED_INT)
        return pin_both(recording, operands);
    rush_pin(trace, a);
    Py_SETREF(operands[1], Py_NewRef(operands[0]));
    return 0;
}

/* Two places that held one tuple are guarded to do so again, so only the converse is left. */
static void test_tuples(rush_recording *recording, PyObject **operands) {
    int slots[2] = {RUSH_NO_SLOT, RUSH_NO_SLOT};
    for (int k = 0; k < 2; k++)
        for (int slot = 0; slots[k] == RUSH_NO_SLOT && slot < recording->slots.count; slot++)
            if (slot_gives(recording, slot, operands[k])) slots[k] = slot;
    if (slots[0] == RUSH_NO_SLOT || slots[1] == RUSH_NO_SLOT) return;
    for (int k = 0; k < 2; k++) {
        Py_SETREF(operands[k], Py_NewRef(recording->slots.items[slots[k]].value));
        if (slots[0] != slots[1]) recording->variant->guards.probes.items[slots[k]].distinct = true;
    }
}

int rush_test_identity(rush_recording *recording, PyObject **operands) {
    if (operands[0] == Py_None || operands[1] == Py_None) return 0;
    for (int k = 0; k < 2; k++)
        if (recording->observer->use_identity(recording, operands[k])) return -1;
    if (rush_reveal_operands(recording, operands)) return -1;
    for (int k = 0; k < 2; k++)
        if (rush_is_opaque_value(operands[k]) &&
            (rush_is_opaque_value(operands[!k]) ||
             rush_is_one_of(operands[!k], rush_lent.value_types)) &&
            !PyBool_Check(operands[!k]))
            return rush_vet(recording, operands[k]);
    const rush_expr *numbers[2];
    for (int k = 0; k < 2; k++) {
        bool number = rush_is_symbol(operands[k]) || PyLong_CheckExact(operands[k]) ||
                      PyFloat_CheckExact(operands[k]);
        numbers[k] = number ? rush_expr_of(recording, operands[k]) : NULL;
        if (PyErr_Occurred()) return -1;
        if (!numbers[k] || numbers[k]->kind != RUSH_TRUTH) continue;
        /* `flag is True` must compare the truth value, not the symbol that stands for it. */
        Py_SETREF(operands[k], PyBool_FromLong(rush_decide(recording->trace, numbers[k])));
        numbers[k] = NULL;
    }
    if (numbers[0] && numbers[1]) return test_numbers(recording, operands, numbers[0], numbers[1]);
    if (!Py_IS_TYPE(operands[0], Py_TYPE(operands[1])) ||
        rush_is_one_of(operands[0], rush_lent.constant_types))
        return 0;
    if (PyTuple_Check(operands[0]) || PyMethod_Check(operands[0])) test_tuples(recording, operands);
    return rush_is_one_of(operands[0], rush_lent.value_types) &&
                   rush_equal_values(operands[0], operands[1])
               ? pin_both(recording, operands)
               : 0;
}
