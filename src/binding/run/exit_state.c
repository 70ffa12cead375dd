#include "binding/run/exit_state.h"

#include <time.h>

#include "binding/cpython/threads.h"
#include "binding/limits.h"
#include "binding/run/aside.h"
#include "binding/run/devices.h"
#include "binding/run/snapshot.h"

/* Takes over the value's reference. */
static bool put(PyObject *dict, int64_t number, PyObject *value) {
    PyObject *key = value ? PyLong_FromLongLong(number) : NULL;
    bool done = key && PyDict_SetItem(dict, key, value) == 0;
    Py_XDECREF(key);
    Py_XDECREF(value);
    return done;
}

static PyObject *numbers_read(const rush_frame *frame) {
    PyObject *numbers = PyDict_New();
    for (const rush_block *block = frame->block; numbers && block; block = block->parent) {
        RUSH_EACH (node, block->nodes) {
            const rush_expr *symbol = (*node)->binds;
            if ((*node)->op != RUSH_OP_ITEM || symbol->kind == RUSH_INT || !numbers) continue;
            if (!put(numbers, symbol->value.i,
                     rush_number_object(symbol->kind, frame->values[symbol->id])))
                Py_CLEAR(numbers);
        }
    }
    return numbers;
}

static bool lies_on_cpu(const rush_frame *frame) {
    bool all = !frame->program->device;
    RUSH_EACH (place, frame->block->plan->results) all &= frame->cells[place->cell].data != NULL;
    RUSH_EACH (input, frame->program->saved_inputs) all &= frame->inputs[*input].data != NULL;
    RUSH_EACH (kind, frame->program->graph.generators) all &= *kind != RUSH_DEVICE_GENERATOR;
    return all;
}

static PyObject *checkpoint(const rush_exit_state *exit_state, rush_frame *frame,
                            const rush_join *join) {
    const rush_results *results = &frame->block->results;
    const rush_graph *graph = &frame->program->graph;
    PyObject *state = Py_BuildValue("iL{}{}{}{}", join->number, (long long)exit_state->jumps);
    if (!state) return NULL;
    PyObject **parts = PySequence_Fast_ITEMS(state) + 2;
    bool done = true;
    for (int k = 0; done && k < results->numbers.count; k++) {
        const rush_expr *number = results->numbers.items[k];
        done =
            put(parts[0], k, rush_number_object(number->kind, rush_value(number, frame->values)));
    }
    for (int k = 0; done && k < results->tensors.count; k++) {
        rush_operand operand;
        rush_frame_result(frame, k, &operand);
        done = put(parts[1], k, rush_copy_to_tensor(&operand.array));
    }
    PyObject *file = NULL;
    RUSH_EACH (input, frame->program->saved_inputs) {
        rush_array array = rush_frame_input(frame, *input);
        done = done && put(parts[2], *input, rush_put_aside(&array, &file));
    }
    Py_XDECREF(file);
    for (int k = 0; done && k < graph->generators.count; k++)
        done = put(parts[3], k,
                   rush_generator_bytes(graph->generators.items[k], frame->generators[k].state));
    if (!done) Py_CLEAR(state);
    return state;
}

static bool note_route(rush_exit_state *exit_state, rush_frame *frame, const rush_join *join) {
    if (exit_state->jumps < exit_state->skips_to) return true;
    rush_host_return(&exit_state->host);
    if (exit_state->jumps == exit_state->skips_to)
        return !lies_on_cpu(frame) || put(exit_state->checkpoints, exit_state->skips_from,
                                          checkpoint(exit_state, frame, join));
    const int64_t ahead = exit_state->last_arrivals[join->number] - exit_state->jumps;
    if (ahead >= RUSH_SHORTEST_SKIP || ahead * rush_nodes_run(frame) >= RUSH_FEWEST_SKIPPED_NODES) {
        exit_state->skips_from = exit_state->jumps;
        exit_state->skips_to = exit_state->last_arrivals[join->number];
    }
    return PyDict_GET_SIZE(exit_state->numbers) == RUSH_LONGEST_ROUTE ||
           put(exit_state->numbers, exit_state->jumps - 1, numbers_read(frame));
}

static int64_t microseconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
    return time.tv_sec * 1000000 + time.tv_nsec / 1000;
}

/* As often as CPython would switch threads, in whole milliseconds. */
static bool is_time_to_poll(rush_exit_state *exit_state) {
    const int64_t now = microseconds();
    if (now < exit_state->next_poll) return false;
    bool first = !exit_state->next_poll;
    exit_state->next_poll = now + rush_switch_interval() / 1000 * 1000;
    return !first;
}

/* An exception that a handler has raised becomes the commit's call. */
static void commit(rush_exit_state *exit_state, const rush_join *join) {
    PyObject *error = rush_take_exception();
    PyObject *arguments = error ? Py_BuildValue("(N)", error) : NULL;
    PyObject *made = PyErr_Occurred() ? NULL : rush_follow_snapshot(&exit_state->host, join);
    if (made && arguments) {
        PyTuple_SetItem(made, RUSH_COMMIT_FUNCTION, Py_NewRef(rush_lent.raise_error));
        PyTuple_SetItem(made, RUSH_COMMIT_ARGUMENTS, Py_NewRef(arguments));
    }
    if (made) rush_journal_forget(&exit_state->host.frame->journal);
    exit_state->commit = made;
    exit_state->interrupted |= !made;
    Py_XDECREF(arguments);
}

/* A loop may run for long, so handlers and other threads get their turn: here and now if they
 * cannot tell this run's state from eager's, and otherwise after a commit. */
static bool poll(rush_exit_state *exit_state, const rush_join *join) {
    rush_python_host *host = &exit_state->host;
    rush_host_return(host);
    if (!rush_python_is_wanted() && host->switches == rush_thread_switches()) return true;
    if (!join->owes_writes && !host->variant->program.saved_inputs.count) {
        rush_host_let_others_run(host);
        host->aside = PyEval_SaveThread();
        rush_host_return(host);
        exit_state->interrupted = PyErr_CheckSignals() != 0;
        if (!exit_state->interrupted && rush_state_is_unchanged(host)) return true;
    }
    if (join->snapshot)
        commit(exit_state, join);
    else
        host->disturbed = true;
    return false;
}

static int64_t nodes_down_to(const rush_block *block) {
    int64_t count = 1;
    for (; block; block = block->parent) count += block->nodes.count;
    return count;
}

int64_t rush_nodes_run(const rush_frame *frame) { return nodes_down_to(frame->block); }

/* `last` counts from the jumps that have been noted before. */
static void note_jumps(rush_exit_state *exit_state, const rush_block *block, rush_tally tally) {
    const rush_callee *stretch = block->host_data;
    const rush_join *join = block->jump->host_data;
    for (int k = 0; k < stretch->written_count; k++)
        exit_state->written[stretch->written[k]] = true;
    exit_state->nodes += tally.count * nodes_down_to(block);
    int64_t *arrival = &exit_state->arrivals[join->number];
    *arrival = RUSH_MAX(*arrival, exit_state->jumps + tally.last);
}

static void jumped_unseen(rush_host *services, const rush_block *const *blocks,
                          const rush_tally *tallies, int count) {
    rush_exit_state *exit_state = (rush_exit_state *)services;
    for (int k = 0; k < count; k++)
        if (tallies[k].count) note_jumps(exit_state, blocks[k], tallies[k]);
    for (int k = 0; k < count; k++) exit_state->jumps += tallies[k].count;
}

/* So that a long run commits at the same turn with hot functions as without. */
static int64_t jumps_before_commit(const rush_exit_state *exit_state,
                                   const rush_block *const *blocks, int count) {
    const double cost = exit_state->host.variant->worth.cost;
    bool may_commit = false;
    int64_t most_nodes = 1;
    for (int k = 0; k < count; k++) {
        const rush_join *join = blocks[k]->jump->host_data;
        may_commit |= join->heads_loop && join->snapshot;
        most_nodes = RUSH_MAX(most_nodes, nodes_down_to(blocks[k]));
    }
    if (!may_commit || cost <= 0) return INT64_MAX;
    const double nodes = RUSH_MOST_UNCOMMITTED_COST / cost - (double)exit_state->nodes;
    return (int64_t)RUSH_MIN(nodes / (double)most_nodes - 1, INT32_MAX);
}

/* None while a poll is overdue, and for a route only those that it skips. */
static int64_t unseen_jumps(rush_host *services, const rush_block *const *blocks, int count) {
    rush_exit_state *exit_state = (rush_exit_state *)services;
    if (!exit_state->next_poll)
        is_time_to_poll(exit_state);
    else if (microseconds() > exit_state->next_poll)
        return 0;
    const int64_t jumps = jumps_before_commit(exit_state, blocks, count);
    if (!exit_state->last_arrivals) return jumps;
    return RUSH_MIN(jumps, exit_state->skips_to - exit_state->jumps - 1);
}

static bool jumped(rush_host *services, rush_frame *frame) {
    rush_exit_state *exit_state = (rush_exit_state *)services;
    const rush_join *join = frame->block->jump->host_data;
    note_jumps(exit_state, frame->block, (rush_tally){1, 1});
    exit_state->jumps++;
    if (exit_state->last_arrivals && !note_route(exit_state, frame, join)) return false;
    if (!join->heads_loop || exit_state->host.attempt->validates) return true;
    const double cost = (double)exit_state->nodes * exit_state->host.variant->worth.cost;
    if (cost < RUSH_MOST_UNCOMMITTED_COST || !join->snapshot)
        return !is_time_to_poll(exit_state) || poll(exit_state, join);
    rush_host_return(&exit_state->host);
    commit(exit_state, join);
    return false;
}

bool rush_exit_state_begin(rush_exit_state *exit_state) {
    const rush_variant *variant = exit_state->host.variant;
    if (!variant->joins.count) return true;
    size_t arrivals = sizeof(int64_t) * (size_t)variant->joins.count;
    size_t bytes = arrivals + (size_t)variant->program.graph.inputs.count;
    char *memory = rush_scratch_take(bytes);
    if (!memory) return false;
    exit_state->arrivals = memset(memory, 0, bytes);
    exit_state->written = (bool *)(memory + arrivals);
    exit_state->host.services.jumped = jumped;
    exit_state->host.services.unseen_jumps = unseen_jumps;
    exit_state->host.services.jumped_unseen = jumped_unseen;
    return true;
}

PyObject *rush_exit_state_route(const rush_exit_state *exit_state, const rush_frame *frame) {
    if (!exit_state->jumps) return numbers_read(frame);
    if (!exit_state->last_arrivals)
        return Py_BuildValue("{sLsy#}", "jumps", (long long)exit_state->jumps, "arrivals",
                             exit_state->arrivals,
                             (Py_ssize_t)sizeof(int64_t) * exit_state->host.variant->joins.count);
    if (!put(exit_state->numbers, exit_state->jumps, numbers_read(frame))) return NULL;
    PyObject *route = Py_BuildValue("{sLsOsO}", "jumps", (long long)exit_state->jumps, "numbers",
                                    exit_state->numbers, "checkpoints", exit_state->checkpoints);
    PyObject *first = rush_numbered_item(exit_state->numbers, 0);
    if (route && first && PyDict_Update(route, first)) Py_CLEAR(route);
    return route;
}
