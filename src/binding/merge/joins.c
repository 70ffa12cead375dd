/* Which instructions are places to join. Below a join the answer may depend only on what has
 * happened since, or a known block would not be recorded alike again. */
#include "binding/merge/joins.h"

#include "binding/limits.h"
#include "binding/record/numbers.h"
#include "binding/record/numpy_values.h"
#include "binding/record/observer.h"

bool rush_can_join(const rush_recording *recording) {
    return !recording->joining->suspended && !recording->refusal && !recording->operator_failed;
}

/* What a tested value depends on, from the least to the most recent. */
typedef enum { ON_NOTHING, ON_INPUTS, ON_PARAMETERS, ON_DATA } dependence;

static dependence dependence_of(rush_recording *recording, PyObject *value) {
    if (rush_is_tensor(value) || rush_is_array_standin(value)) return ON_DATA;
    if (rush_is_scalar_standin(value)) {
        value = rush_keep(recording, PyObject_GetAttr(value, RUSH_NAME("_number")));
        if (!value || value == Py_None) return ON_INPUTS; /* an older one that nothing has read */
    }
    const rush_expr *expr = rush_is_symbol(value) ? rush_expr_of(recording, value) : NULL;
    if (!expr) return ON_NOTHING;
    if (expr->newest_symbol < 0) return ON_INPUTS;
    return expr->newest_symbol < recording->joining->parameter_count ? ON_PARAMETERS : ON_DATA;
}

bool rush_is_repeated(rush_recording *recording, uint64_t site) {
    rush_table *sites = &recording->joining->test_sites;
    if (rush_table_find(sites, site, NULL, NULL)) return true;
    rush_table_add(&recording->arena, sites, site, sites);
    return false;
}

static int join_at_test(rush_recording *recording, PyFrameObject *frame,
                        const rush_instruction *next) {
    if (!rush_can_join(recording)) return 0;
    rush_joining *joining = recording->joining;
    dependence depends = ON_NOTHING;
    for (int k = 0; k < next->count; k++) {
        dependence more = dependence_of(recording, next->operands[k]);
        depends = RUSH_MAX(depends, more);
    }
    if (PyErr_Occurred()) return -1;
    if (depends == ON_NOTHING) return 0;
    PyObject *answer = PyObject_CallMethod(joining->joiner, "test_at", "Oi", rush_code_of(frame),
                                           PyFrame_GetLasti(frame));
    if (!answer) return -1;
    rush_test_kind kind = (rush_test_kind)PyLong_AsLong(answer);
    Py_DECREF(answer);
    if (kind == RUSH_TEST_ERROR || (kind == RUSH_TEST_BRANCH && depends == ON_INPUTS)) return 0;
    joining->branches += depends >= ON_PARAMETERS;
    uint64_t site = rush_site_of(frame);
    bool wanted = rush_is_repeated(recording, site) || kind == RUSH_TEST_LOOP ||
                  joining->tests >= RUSH_MOST_UNJOINED_TESTS ||
                  (joining->last && depends == ON_DATA);
    int made = 0;
    int outcome = wanted && !rush_is_forbidden(recording, site)
                      ? rush_merge(recording, frame, kind == RUSH_TEST_LOOP, Py_None, &made)
                      : 1;
    if (outcome < 0) return -1;
    recording->forks += outcome || made;
    rush_is_repeated(recording, site);
    joining->tests++;
    return 0;
}

/* A join may replace what is on the stack, so the operands are then read again. */
static int join_before(rush_recording *recording, PyFrameObject *frame, rush_instruction *next,
                       bool turns) {
    bool tests = next->action == RUSH_TESTS_TRUTH || next->action == RUSH_COMPARES_FOR_TRUTH;
    if (!tests && !turns && next->action != RUSH_ADVANCES) return 0;
    int outcome = tests                           ? join_at_test(recording, frame, next)
                  : next->action == RUSH_ADVANCES ? rush_join_at_loop(recording, frame, next, turns)
                                                  : rush_join_at_turn(recording, frame);
    for (int k = 0; k < next->count; k++) Py_SETREF(next->operands[k], rush_operand_now(next, k));
    return outcome;
}

static int divert_call(rush_recording *recording, PyFrameObject *frame,
                       const rush_instruction *next) {
    if (next->count < 2) return 0;
    if (next->action == RUSH_CALLS_UNPACKED) return rush_divert_unpacked(recording, next->operands);
    int outcome = rush_divert_reader(recording, next->operands, next->operands[1]);
    return outcome ? outcome : rush_divert_iteration(recording, frame, next);
}

/* The place is read only once in a recording, so a path below a join might miss the pin. */
static void suspend(rush_recording *recording) { recording->joining->suspended = true; }

static int blame_last_join(rush_recording *recording) {
    const rush_join *last = recording->joining->last;
    return last ? rush_blame(recording, last->site) : 0;
}

const rush_observer rush_joining_observer = {
    .before_instruction = join_before,
    .begin_loop = rush_begin_loop,
    .divert_call = divert_call,
    .use_place = rush_use_place,
    .note_growth = rush_note_growth,
    .use_items = rush_use_items,
    .use_identity = rush_use_identity,
    .read_items = rush_read_through_column,
    .list_buffer_in = rush_list_buffer_in,
    .unwinder_of = rush_unwinder_of,
    .note_pin = suspend,
    .note_lost_symbol = blame_last_join,
    .end_path = rush_check_seals,
};
