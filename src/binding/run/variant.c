/* The steady call: guards, the run, and the result. */
#include "binding/run/variant.h"

#include "binding/limits.h"
#include "binding/run/exit_state.h"
#include "binding/torch/recycle.h"

void rush_callee_free(rush_callee *callee) {
    rush_recipe_clear(&callee->recipe);
    Py_XDECREF(callee->site);
    free(callee);
}

/* A stage's log takes a tensor's version only as the call ends, which would hide such a write. */
void rush_note_input_use(rush_variant *variant, int input, rush_input_use use) {
    int *uses = rush_table_find(&variant->input_uses, (uint64_t)input, NULL, NULL);
    if (!uses) {
        uses = RUSH_NEW(&variant->guards.arena, int, 1);
        rush_table_add(&variant->guards.arena, &variant->input_uses, (uint64_t)input, uses);
    }
    *uses |= (int)use;
    variant->writes_saved_input |= *uses == (RUSH_INPUT_SAVED | RUSH_INPUT_BUMPED);
}

/* Autograd notices by these counters that a tensor it saved has been overwritten. */
static int bump_versions(const rush_frame *frame, const rush_callee *ending, bool *written) {
    int count = written ? frame->program->graph.inputs.count : 0;
    for (int k = 0; written && k < ending->written_count; k++) written[ending->written[k]] = false;
    if (!ending->written_count && !(count && memchr(written, true, (size_t)count))) return 0;
    PyObject *tensors = PyList_New(ending->written_count);
    for (int k = 0; tensors && k < ending->written_count; k++)
        PyList_SET_ITEM(tensors, k,
                        Py_NewRef((PyObject *)frame->inputs[ending->written[k]].handle));
    for (int k = 0; tensors && k < count; k++)
        if (written[k] && PyList_Append(tensors, frame->inputs[k].handle)) Py_CLEAR(tensors);
    PyObject *done = tensors ? PyObject_CallOneArg(rush_lent.increment_version, tensors) : NULL;
    Py_XDECREF(tensors);
    Py_XDECREF(done);
    return done ? 0 : -1;
}

static PyObject *build_result(const rush_frame *frame, const rush_exit_state *exit_state) {
    const rush_callee *ending = frame->block->host_data;
    const rush_results *results = &frame->block->results;
    rush_number *numbers = rush_scratch_take(
        sizeof *numbers * (size_t)(results->numbers.count + results->tensors.count));
    if (!numbers) return PyErr_NoMemory();
    PyObject **tensors = (PyObject **)(numbers + results->numbers.count);
    for (int k = 0; k < results->numbers.count; k++)
        numbers[k] = rush_value(results->numbers.items[k], frame->values);
    const rush_ingredients ingredients = {exit_state->host.slots, tensors, numbers};
    if (rush_make_updates(&ending->recipe, &ingredients)) return NULL;
    int made = 0;
    for (; made < results->tensors.count; made++) {
        rush_operand operand;
        rush_frame_result(frame, made, &operand);
        tensors[made] = operand.whole && ending->takes_handle[made]
                            ? Py_NewRef((PyObject *)operand.handle)
                            : rush_operand_tensor(&operand, true);
        if (!tensors[made]) break;
    }
    PyObject *result = NULL;
    if (made == results->tensors.count && bump_versions(frame, ending, exit_state->written) == 0)
        result = rush_follow_recipe(&ending->recipe, &ingredients);
    while (made) Py_DECREF(tensors[--made]);
    return result;
}

/* What a finished validation run gives in place of the call's result. Takes over `generators`. */
static PyObject *validation_result(const rush_frame *frame, PyObject *generators) {
    const rush_results *results = &frame->block->results;
    PyObject *values = PyList_New(0);
    for (int k = 0; values && k < results->tensors.count; k++) {
        rush_operand operand;
        rush_frame_result(frame, k, &operand);
        rush_add_row(&values, rush_operand_tensor(&operand, true));
    }
    RUSH_EACH (number, results->numbers)
        rush_add_row(&values,
                     rush_number_object((*number)->kind, rush_value(*number, frame->values)));
    return Py_BuildValue("NN", values, generators);
}

static PyObject *wrong_guess(const rush_frame *frame) {
    const rush_node *node = frame->wrong_guess;
    const rush_callee *callee = (node->host ? node : node->inputs[0])->host->callee;
    bool sizes = node->op == RUSH_OP_RESULT;
    return Py_BuildValue("OLI", callee->site, sizes ? (long long)node->attrs[0] : 0,
                         sizes ? frame->wrong_sizes : 0);
}

/* The run has left a loop at its header, and is not undone. */
static PyObject *take_commit(const rush_frame *frame, const rush_exit_state *exit_state) {
    if (!bump_versions(frame, frame->block->host_data, exit_state->written))
        return exit_state->commit;
    Py_DECREF(exit_state->commit);
    return NULL;
}

static rush_exit explain_exit(const rush_frame *frame, const rush_exit_state *exit_state,
                              rush_status status, PyObject **detail) {
    if (exit_state->commit) {
        *detail = take_commit(frame, exit_state);
        return RUSH_EXIT_DONE;
    }
    if (status == RUSH_OPEN_EXIT) {
        exit_state->host.variant->open_block = frame->block->id;
        *detail = rush_exit_state_route(exit_state, frame);
        return *detail ? RUSH_EXIT_OPEN_SIDE : RUSH_EXIT_DONE;
    }
    if (status == RUSH_WRONG_GUESS) {
        *detail = wrong_guess(frame);
        return *detail ? RUSH_EXIT_MISGUESSED : RUSH_EXIT_DONE;
    }
    /* Python will meet an ordinary error again, at its proper place. Ctrl-C must not be lost. */
    if (exit_state->interrupted || exit_state->host.raises ||
        (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)))
        return RUSH_EXIT_DONE;
    PyErr_Clear();
    return exit_state->host.disturbed ? RUSH_EXIT_DISTURBED : RUSH_EXIT_FAILED;
}

static bool fits_call(const rush_variant *variant, const rush_attempt *attempt) {
    if (variant->closed || variant->positional != attempt->positional) return false;
    if (!variant->keywords || !attempt->keywords) return variant->keywords == attempt->keywords;
    return rush_equal_values(variant->keywords, attempt->keywords);
}

static rush_exit run(rush_frame *frame, rush_exit_state *exit_state, PyObject **result) {
    PyObject *arrivals = exit_state->host.attempt->arrivals;
    if (arrivals && (size_t)PyBytes_GET_SIZE(arrivals) ==
                        sizeof(int64_t) * (size_t)exit_state->host.variant->joins.count) {
        exit_state->numbers = PyDict_New();
        exit_state->checkpoints = PyDict_New();
        if (exit_state->numbers && exit_state->checkpoints)
            exit_state->last_arrivals = (const int64_t *)PyBytes_AS_STRING(arrivals);
    }
    rush_status status = rush_exit_state_begin(exit_state) ? rush_run(frame) : RUSH_NO_MEMORY;
    rush_host_finish(&exit_state->host, exit_state->commit ? RUSH_OK : status);
    exit_state->nodes += rush_nodes_run(frame);
    rush_exit outcome =
        status == RUSH_OK ? RUSH_EXIT_DONE : explain_exit(frame, exit_state, status, result);
    if (status == RUSH_OK)
        *result = exit_state->host.attempt->validates
                      ? validation_result(frame, rush_generators_of(&exit_state->host))
                      : build_result(frame, exit_state);
    Py_XDECREF(exit_state->numbers);
    Py_XDECREF(exit_state->checkpoints);
    return outcome;
}

rush_exit rush_variant_call(rush_variant *variant, rush_attempt *attempt, PyObject **result) {
    *result = NULL;
    variant->tries++;
    if (!fits_call(variant, attempt) || !rush_same_modes(variant->modes, rush_current_modes()) ||
        rush_guards_fail_again(&variant->guards, attempt->arguments))
        return RUSH_EXIT_UNGUARDED;
    rush_exit_state exit_state = {.host = rush_host_for(variant, attempt)};
    rush_frame *frame = rush_frame_take(&variant->program, &exit_state.host.services);
    size_t count = (size_t)variant->guards.probes.count;
    PyObject **values = (PyObject **)rush_scratch_take(2 * sizeof(void *) * count);
    rush_slots slots = {values, .held = values ? values + count : NULL};
    exit_state.host.slots = values;
    exit_state.host.frame = frame;
    variant->running++;
    rush_exit outcome = RUSH_EXIT_UNGUARDED;
    if (values && rush_check_guards(&variant->guards, attempt->arguments, &slots, frame, false))
        outcome = run(frame, &exit_state, result);
    const double beside = attempt->budget ? rush_cost_beside(attempt->budget, &variant->worth) : 0;
    if (outcome == RUSH_EXIT_DONE && beside > 0) variant->program.work_beside += (int64_t)beside;
    if (attempt->budget)
        (outcome == RUSH_EXIT_DONE ? rush_account_for_served : rush_account_for_vain)(
            attempt->budget, &variant->worth, exit_state.nodes,
            slots.held_count + slots.calls * RUSH_PROBES_PER_CALL);
    while (slots.held_count) Py_XDECREF(slots.held[--slots.held_count]);
    rush_frame_close(frame);
    variant->running--;
    rush_host_let_others_run(&exit_state.host);
    return outcome;
}

static int traverse(rush_variant *variant, visitproc visit, void *arg) {
    Py_VISIT(variant->named);
    RUSH_EACH (probe, variant->guards.probes) {
        Py_VISIT(probe->key);
        Py_VISIT(probe->expected);
    }
    RUSH_EACH (callee, variant->callees) {
        RUSH_EACH (step, (*callee)->recipe.steps) Py_VISIT(step->object);
    }
    return 0;
}

static int clear(rush_variant *variant) {
    variant->closed = true;
    Py_CLEAR(variant->named);
    while (variant->callees.count)
        rush_callee_free(variant->callees.items[--variant->callees.count]);
    rush_guards_truncate(&variant->guards, 0);
    return 0;
}

static void deallocate(rush_variant *variant) {
    PyObject_GC_UnTrack(variant);
    if (variant->weak_references) PyObject_ClearWeakRefs((PyObject *)variant);
    clear(variant);
    Py_XDECREF(variant->keywords);
    Py_XDECREF(variant->forbidden);
    rush_guards_clear(&variant->guards);
    rush_program_clear(&variant->program);
    rush_drop_recycled();
    Py_TYPE(variant)->tp_free(variant);
}

PyTypeObject rush_variant_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "rushlight._core.Variant",
    .tp_basicsize = sizeof(rush_variant),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .tp_dealloc = (destructor)deallocate,
    .tp_traverse = (traverseproc)traverse,
    .tp_weaklistoffset = offsetof(rush_variant, weak_references),
    .tp_clear = (inquiry)clear,
};
