/* Joins at the heads of loops that test no data. The Python layer's roller says which `for` loops
 * those are, and gives them iterators whose state is counters. */
#include "binding/limits.h"
#include "binding/merge/joins.h"
#include "binding/record/exposure.h"
#include "binding/record/numbers.h"
#include "binding/record/numpy_values.h"
#include "binding/record/tensors.h"

typedef struct {
    int first_node;
    long long first_operator;
    int turns;
    int joins; /* that were made at its head */
} loop_tally;

static PyObject *ask_about(rush_recording *recording, const char *question, PyObject *iterator) {
    return PyObject_CallMethod(recording->joining->joiner, question, "(O)", iterator);
}

/* Whether a copy could take its place. A counter or a generator would be kept, and may be shared.
 */
static bool is_private(rush_recording *recording, PyObject *iterator, Py_ssize_t holders) {
    if (PyGen_CheckExact(iterator) ||
        PyObject_TypeCheck(iterator, (PyTypeObject *)recording->joining->Counter))
        return true;
    if (Py_REFCNT(iterator) > holders) return false;
    PyObject *sources = ask_about(recording, "sources_of", iterator);
    bool private = sources;
    /* A zip gives the very tuple that it holds. */
    for (Py_ssize_t k = 0; private && k < PyTuple_GET_SIZE(sources); k++)
        private =
            is_private(recording, PyTuple_GET_ITEM(sources, k), Py_REFCNT(sources) > 1 ? 1 : 2);
    Py_XDECREF(sources);
    return private;
}

static int begin(rush_recording *recording, PyFrameObject *frame, rush_instruction *next) {
    PyObject *code = rush_code_of(frame);
    PyObject *iterator = next->operands[0];
    /* The stack and the decoded instruction hold it, and so does a comprehension's argument. */
    bool is_argument =
        ((PyCodeObject *)code)->co_argcount == 1 &&
        PyUnicode_READ_CHAR(((PyCodeObject *)code)->co_name, 0) == '<' &&
        PyUnicode_CompareWithASCIIString(((PyCodeObject *)code)->co_name, "<lambda>") &&
        rush_frame_slot_at(frame, 0) == iterator;
    bool private = is_private(recording, iterator, 2 + is_argument);
    if (PyErr_Occurred()) return -1;
    recording->paused--; /* it may make a table */
    int outcome = rush_replace_operand(next->operands,
                                       PyObject_CallMethod(recording->joining->roller, "begin",
                                                           "OKLOO", frame, rush_site_of(frame),
                                                           (long long)recording->joining->jumps,
                                                           iterator, private ? Py_True : Py_False));
    recording->paused++;
    rush_write_operands(next);
    return RUSH_MIN(outcome, 0);
}

static int review(rush_recording *recording, PyFrameObject *frame, PyObject *iterator) {
    PyObject *roller = recording->joining->roller;
    PyObject *sites = PyObject_CallMethod(roller, "review", "OLO", frame,
                                          (long long)recording->joining->jumps, iterator);
    if (sites && PyList_GET_SIZE(sites)) {
        rush_state_key state_key;
        bool has_key = !rush_take_state_key(&state_key, recording, frame);
        rush_release_state_key(&state_key);
        Py_SETREF(sites, PyErr_Occurred()
                             ? NULL
                             : PyObject_CallMethod(roller, "decide", "Oi", sites, has_key));
    }
    Py_XDECREF(sites);
    return sites ? 0 : -1;
}

static bool is_symbolic(PyObject *counter, PyObject *name) {
    PyObject *number = PyObject_GetAttr(counter, name);
    Py_XDECREF(number);
    return number && rush_is_symbol(number);
}

static loop_tally *tally_of(rush_recording *recording, PyObject *counter) {
    rush_table *tallies = &recording->joining->tallies;
    loop_tally *tally = rush_table_find(tallies, (uintptr_t)counter, NULL, NULL);
    if (tally) return tally;
    tally = RUSH_NEW(&recording->arena, loop_tally, 1);
    tally->first_node = rush_trace_node_count(recording->trace);
    rush_table_add(&recording->arena, tallies, (uintptr_t)rush_keep(recording, Py_NewRef(counter)),
                   tally);
    return tally;
}

static int join_at_counter(rush_recording *recording, PyFrameObject *frame, PyObject *counter) {
    rush_joining *joining = recording->joining;
    const uint64_t site = rush_site_of(frame);
    loop_tally *tally = tally_of(recording, counter);
    bool symbolic =
        is_symbolic(counter, RUSH_NAME("position")) || is_symbolic(counter, RUSH_NAME("stop"));
    /* A loop that has only computed with plain numbers costs a native run nothing if unrolled. */
    const bool is_wanted = rush_is_forbidden(recording, rush_contrary_site(site));
    bool plain =
        !symbolic && !is_wanted && tally->first_node == rush_trace_node_count(recording->trace);
    joining->period += !tally->turns;
    if (++tally->turns < RUSH_MOST_PLAIN_TURNS && plain) return 0;
    /* A commit point may well come again before the next turn. */
    if (tally->turns == 1 && recording->resumes && !joining->last) return 0;
    PyObject *ends = rush_keep(recording, ask_about(recording, "ends_loop", counter));
    if (ends != Py_False) return ends ? 0 : -1;
    bool joins = rush_can_join(recording) && !rush_is_forbidden(recording, site);
    int outcome = joins ? rush_merge(recording, frame, true, counter, &tally->joins) : 1;
    if (outcome < 0) return -1;
    /* A loop that does not close is better unrolled with plain numbers. */
    bool stays_open = outcome ? symbolic || is_wanted : tally->joins > RUSH_MOST_UNLIKE_TURNS;
    return stays_open ? rush_blame(recording, symbolic ? rush_counter_site(counter) : site) : 0;
}

int rush_join_at_loop(rush_recording *recording, PyFrameObject *frame, rush_instruction *next,
                      bool turns) {
    if (rush_can_join(recording) &&
        (turns ? review(recording, frame, next->operands[0]) : begin(recording, frame, next)))
        return -1;
    PyObject *counter = ask_about(recording, "counter_of", next->operands[0]);
    int outcome = !counter             ? -1
                  : counter == Py_None ? 0
                                       : join_at_counter(recording, frame, counter);
    Py_XDECREF(counter);
    return outcome;
}

/* For a `while` that has gone round many times without a join, such as `while not stop`. */
int rush_join_at_turn(rush_recording *recording, PyFrameObject *frame) {
    rush_joining *joining = recording->joining;
    const uint64_t site = rush_site_of(frame);
    loop_tally *tally = rush_table_find(&joining->turn_tallies, site, NULL, NULL);
    if (!tally) {
        tally = RUSH_NEW(&recording->arena, loop_tally, 1);
        rush_table_add(&recording->arena, &joining->turn_tallies, site, tally);
    }
    if (!rush_is_repeated(recording, ~site))
        *tally = (loop_tally){
            .first_operator = recording->counts.operators, .joins = tally->joins, .turns = -1};
    /* At a power of two, so that a loop which cannot be joined is rarely tried. */
    const int turns = ++tally->turns;
    const bool is_long =
        turns == RUSH_MOST_PLAIN_TURNS ||
        (turns >= RUSH_FEWEST_ROLLED_TURNS && !(turns & (turns - 1)) &&
         recording->counts.operators - tally->first_operator >= RUSH_OPERATORS_PER_RECORDING);
    bool rolled = joining->last && joining->last->site == site;
    PyObject *at_once =
        joining->stages
            ? rush_keep(recording, PyObject_CallMethod(joining->joiner, "joins_inside_turns", NULL))
            : Py_False;
    if (!at_once) return -1;
    if ((!rolled && !is_long && at_once != Py_True) || !rush_can_join(recording) ||
        rush_is_forbidden(recording, site))
        return 0;
    PyObject *heads_for =
        rush_keep(recording, PyObject_CallMethod(joining->joiner, "heads_for", "Oi",
                                                 rush_code_of(frame), PyFrame_GetLasti(frame)));
    if (heads_for != Py_False) return heads_for ? 0 : -1;
    int outcome = rush_merge(recording, frame, true, Py_None, &tally->joins);
    if (outcome < 0) return -1;
    return rolled && (outcome || tally->joins > RUSH_MOST_UNLIKE_TURNS)
               ? rush_blame(recording, site)
               : 0;
}

/* The stack and the decoded instruction are the tuple's only holders. */
static bool is_private_parts(PyObject *source) {
    bool private = PyTuple_CheckExact(source) && Py_REFCNT(source) == 2 && PyTuple_GET_SIZE(source);
    for (Py_ssize_t k = 0; private && k < PyTuple_GET_SIZE(source); k++)
        private = rush_is_tensor(PyTuple_GET_ITEM(source, k)) &&
                  Py_REFCNT(PyTuple_GET_ITEM(source, k)) == 1;
    return private;
}

int rush_begin_loop(rush_recording *recording, PyFrameObject *frame, PyObject **operand) {
    const uint64_t site = rush_site_of(frame);
    if (rush_read_through_column(recording, operand) < 0) return -1;
    if (!(rush_is_tensor(*operand) || rush_is_array_standin(*operand) ||
          is_private_parts(*operand)) ||
        !rush_can_join(recording) || rush_is_forbidden(recording, site))
        return 0;
    recording->paused--;
    PyObject *rows =
        PyObject_CallMethod(recording->joining->joiner, "rows_of", "KO", site, *operand);
    recording->paused++;
    return rush_replace_operand(operand, rows) < 0 ? -1 : 0;
}

int rush_divert_iteration(rush_recording *recording, PyFrameObject *frame,
                          const rush_instruction *next) {
    PyObject **operands = next->operands;
    const int sources = operands[0] == (PyObject *)&PyZip_Type
                            ? next->count - 1
                            : operands[0] == (PyObject *)&PyEnum_Type;
    for (int k = 1; k <= sources; k++)
        if (rush_vet(recording, operands[k]) || rush_begin_loop(recording, frame, &operands[k]))
            return -1;
    if (operands[0] == (PyObject *)&PyReversed_Type &&
        rush_read_through_column(recording, operands + 1) < 0)
        return -1;
    bool symbolic = false;
    for (int k = 1; operands[0] == (PyObject *)&PyRange_Type && k < next->count; k++)
        symbolic |= rush_is_symbol(operands[k]) || rush_is_tensor(operands[k]) ||
                    rush_is_scalar_standin(operands[k]);
    if (!symbolic || !rush_can_join(recording) || rush_is_forbidden(recording, rush_site_of(frame)))
        return 0;
    return rush_replace_operand(operands,
                                PyObject_CallMethod(recording->joining->joiner, "range_at", "OiK",
                                                    rush_code_of(frame), PyFrame_GetLasti(frame),
                                                    rush_site_of(frame)));
}
