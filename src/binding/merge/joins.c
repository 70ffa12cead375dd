/* Which instructions are places to join. Below a join the answer may depend only on what has
 * happened since, or a known block would not be recorded alike again. */
#include "binding/merge/joins.h"

#include "binding/limits.h"
#include "binding/record/numbers.h"
#include "binding/record/observer.h"

static bool can_join(const rush_recording *recording) {
    return !recording->joining->suspended && !recording->refusal && !recording->operator_failed;
}

static PyObject *code_of(PyFrameObject *frame) {
    PyObject *code = (PyObject *)PyFrame_GetCode(frame);
    Py_DECREF(code);
    return code;
}

/* What a tested value depends on, from the least to the most recent. */
typedef enum { ON_NOTHING, ON_INPUTS, ON_PARAMETERS, ON_DATA } dependence;

static dependence dependence_of(rush_recording *recording, PyObject *value) {
    if (rush_is_tensor(value)) return ON_DATA;
    const rush_expr *expr = rush_is_symbol(value) ? rush_expr_of(recording, value) : NULL;
    if (!expr) return ON_NOTHING;
    if (expr->newest_symbol < 0) return ON_INPUTS;
    return expr->newest_symbol < recording->joining->parameter_count ? ON_PARAMETERS : ON_DATA;
}

static bool is_repeated(rush_recording *recording, uint64_t site) {
    rush_table *sites = &recording->joining->test_sites;
    if (rush_table_find(sites, site, NULL, NULL)) return true;
    rush_table_add(&recording->arena, sites, site, sites);
    return false;
}

static int join_at_test(rush_recording *recording, PyFrameObject *frame,
                        const rush_instruction *next) {
    if (!can_join(recording)) return 0;
    rush_joining *joining = recording->joining;
    dependence depends = ON_NOTHING;
    for (int k = 0; k < next->count; k++) {
        dependence more = dependence_of(recording, next->operands[k]);
        depends = RUSH_MAX(depends, more);
    }
    if (PyErr_Occurred()) return -1;
    if (depends == ON_NOTHING) return 0;
    PyObject *answer = PyObject_CallMethod(joining->joiner, "test_at", "Oi", code_of(frame),
                                           PyFrame_GetLasti(frame));
    if (!answer) return -1;
    rush_test_kind kind = (rush_test_kind)PyLong_AsLong(answer);
    Py_DECREF(answer);
    if (kind == RUSH_TEST_ERROR || (kind == RUSH_TEST_BRANCH && depends == ON_INPUTS)) return 0;
    uint64_t site = rush_site_of(frame);
    bool wanted = is_repeated(recording, site) || kind == RUSH_TEST_LOOP ||
                  joining->tests >= RUSH_MOST_UNJOINED_TESTS ||
                  (joining->last && depends == ON_DATA);
    int made = 0;
    int outcome =
        wanted && !rush_is_forbidden(recording, site) ? rush_merge(recording, frame, &made) : 1;
    if (outcome < 0) return -1;
    recording->forks += outcome || made;
    is_repeated(recording, site);
    joining->tests++;
    return 0;
}

static bool is_symbolic(PyObject *iterator, PyObject *name) {
    PyObject *number = PyObject_GetAttr(iterator, name);
    Py_XDECREF(number);
    return number && rush_is_symbol(number);
}

typedef struct {
    int first_node;
    int turns;
    int joins; /* that were made at its head */
} loop_tally;

static loop_tally *tally_of(rush_recording *recording, PyObject *iterator) {
    rush_table *tallies = &recording->joining->tallies;
    loop_tally *tally = rush_table_find(tallies, (uintptr_t)iterator, NULL, NULL);
    if (tally) return tally;
    tally = RUSH_NEW(&recording->arena, loop_tally, 1);
    tally->first_node = rush_trace_node_count(recording->trace);
    rush_table_add(&recording->arena, tallies, (uintptr_t)rush_keep(recording, Py_NewRef(iterator)),
                   tally);
    return tally;
}

static int join_at_loop(rush_recording *recording, PyFrameObject *frame, PyObject *iterator) {
    rush_joining *joining = recording->joining;
    if (!Py_IS_TYPE(iterator, (PyTypeObject *)joining->RangeIterator)) return 0;
    loop_tally *tally = tally_of(recording, iterator);
    bool symbolic =
        is_symbolic(iterator, RUSH_NAME("position")) || is_symbolic(iterator, RUSH_NAME("stop"));
    /* A loop that has only computed with plain numbers costs a native run nothing if unrolled. */
    bool plain = !symbolic && tally->first_node == rush_trace_node_count(recording->trace);
    if (++tally->turns < RUSH_MOST_PLAIN_TURNS && plain) return 0;
    /* A commit point may well come again before the next turn. */
    if (tally->turns == 1 && recording->resumes && !joining->last) return 0;
    bool joins = can_join(recording) && !rush_is_forbidden(recording, rush_site_of(frame));
    int outcome = joins ? rush_merge(recording, frame, &tally->joins) : 1;
    if (outcome < 0) return -1;
    /* A loop that does not close is better unrolled with plain numbers. */
    bool stays_open = outcome ? symbolic : tally->joins > RUSH_MOST_UNLIKE_TURNS;
    return stays_open ? rush_blame(recording, rush_counter_site(iterator)) : 0;
}

/* For a `while` that has gone round many times without a join, such as `while not stop`. */
static int join_at_turn(rush_recording *recording, PyFrameObject *frame) {
    rush_joining *joining = recording->joining;
    const uint64_t site = rush_site_of(frame);
    loop_tally *tally = rush_table_find(&joining->turn_tallies, site, NULL, NULL);
    if (!tally) {
        tally = RUSH_NEW(&recording->arena, loop_tally, 1);
        rush_table_add(&recording->arena, &joining->turn_tallies, site, tally);
    }
    tally->turns = is_repeated(recording, ~site) ? tally->turns + 1 : 0;
    bool rolled = joining->last && joining->last->site == site;
    if ((!rolled && tally->turns != RUSH_MOST_PLAIN_TURNS) || !can_join(recording) ||
        rush_is_forbidden(recording, site))
        return 0;
    PyObject *heads_for =
        rush_keep(recording, PyObject_CallMethod(joining->joiner, "heads_for", "Oi", code_of(frame),
                                                 PyFrame_GetLasti(frame)));
    if (heads_for != Py_False) return heads_for ? 0 : -1;
    int outcome = rush_merge(recording, frame, &tally->joins);
    if (outcome < 0) return -1;
    return rolled && (outcome || tally->joins > RUSH_MOST_UNLIKE_TURNS)
               ? rush_blame(recording, site)
               : 0;
}

/* A join may replace what is on the stack, so the operands are then read again. */
static int join_before(rush_recording *recording, PyFrameObject *frame, rush_instruction *next,
                       bool turns) {
    bool tests = next->action == RUSH_TESTS_TRUTH || next->action == RUSH_COMPARES_FOR_TRUTH;
    if (!tests && !turns && next->action != RUSH_ADVANCES) return 0;
    int outcome = tests ? join_at_test(recording, frame, next)
                  : next->action == RUSH_ADVANCES
                      ? join_at_loop(recording, frame, next->operands[0])
                      : join_at_turn(recording, frame);
    for (int k = 0; k < next->count; k++) Py_SETREF(next->operands[k], rush_operand_now(next, k));
    return outcome;
}

/* Takes over the reference; None leaves the operand as it is. Returns 1 if it has replaced it. */
static int replace(PyObject **operand, PyObject *replacement) {
    if (!replacement) return -1;
    if (replacement != Py_None) Py_SETREF(*operand, Py_NewRef(replacement));
    Py_DECREF(replacement);
    return replacement != Py_None;
}

static int roll_range(rush_recording *recording, PyFrameObject *frame, PyObject **operand) {
    /* The stack and the decoded instruction are then the iterator's only holders. */
    bool private_iterator =
        Py_REFCNT(*operand) == 2 && (Py_IS_TYPE(*operand, &PyRangeIter_Type) ||
                                     strcmp(Py_TYPE(*operand)->tp_name, "itertools.count") == 0);
    if (!can_join(recording) || !(PyRange_Check(*operand) || private_iterator)) return 0;
    uint64_t site = rush_site_of(frame);
    if (rush_is_forbidden(recording, site)) return 0;
    PyObject *rolled =
        PyObject_CallMethod(recording->joining->joiner, "rolled", "KO", site, *operand);
    return replace(operand, rolled) < 0 ? -1 : 0;
}

static int divert_call(rush_recording *recording, PyFrameObject *frame,
                       const rush_instruction *next) {
    if (next->count < 2) return 0;
    PyObject **operands = next->operands;
    PyObject *joiner = recording->joining->joiner;
    PyObject *list_buffer = rush_list_buffer_in(recording, operands[1]);
    if (list_buffer && rush_check_seals(recording)) return -1;
    if (list_buffer)
        return replace(operands, PyObject_CallMethod(joiner, "reader_of", "OK", operands[0],
                                                     rush_counter_site(list_buffer)));
    bool symbolic = false;
    for (int k = 1; operands[0] == (PyObject *)&PyRange_Type && k < next->count; k++)
        symbolic |= rush_is_symbol(operands[k]) || rush_is_tensor(operands[k]);
    if (!symbolic || !can_join(recording) || rush_is_forbidden(recording, rush_site_of(frame)))
        return 0;
    return replace(operands, PyObject_CallMethod(joiner, "range_at", "OiK", code_of(frame),
                                                 PyFrame_GetLasti(frame), rush_site_of(frame)));
}

/* The place is read only once in a recording, so a path below a join might miss the pin. */
static void suspend(rush_recording *recording) { recording->joining->suspended = true; }

static int blame_last_join(rush_recording *recording) {
    const rush_join *last = recording->joining->last;
    return last ? rush_blame(recording, last->site) : 0;
}

const rush_observer rush_joining_observer = {
    .before_instruction = join_before,
    .begin_loop = roll_range,
    .divert_call = divert_call,
    .note_growth = rush_note_growth,
    .use_items = rush_use_items,
    .list_buffer_in = rush_list_buffer_in,
    .unwinder_of = rush_unwinder_of,
    .note_pin = suspend,
    .note_lost_symbol = blame_last_join,
    .end_path = rush_check_seals,
};
