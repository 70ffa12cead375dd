#include "binding/record/ending.h"

#include "binding/record/compose.h"
#include "binding/record/devices.h"
#include "binding/record/observer.h"
#include "binding/record/tensors.h"

/* outputs(result, substitutes): the new tensors that the result and the writes hand on. */
PyObject *rush_method_outputs(rush_recording *recording, PyObject *arguments) {
    rush_composer composer = rush_composer_for(recording, RUSH_CALLEE_ENDING);
    PyObject *result;
    PyObject *tensors = NULL;
    composer.keep = PyList_New(0);
    if (composer.keep &&
        PyArg_ParseTuple(arguments, "OO!", &result, &PyDict_Type, &composer.substitutes) &&
        !rush_compose_result(&composer, result) && !rush_compose_writes(&composer))
        tensors = rush_tuple_of_type(&PyTuple_Type, composer.tensors.items, composer.tensors.count);
    Py_XDECREF(composer.keep);
    return tensors;
}

/* An ending is (result, substitutes, first, last). The last two are Deferred calls that each run
 * makes for their own sake. The writes precede the result, whose iterators may need them. */
static int compose_ending(rush_composer *composer, PyObject *ending) {
    PyObject *result;
    PyObject *first;
    PyObject *last;
    if (!PyArg_ParseTuple(ending, "OO!O!O!", &result, &PyDict_Type, &composer->substitutes,
                          &PyTuple_Type, &first, &PyTuple_Type, &last) ||
        rush_compose_updates(composer) || rush_compose_result(composer, first) ||
        rush_compose_writes(composer) || rush_compose_result(composer, result) ||
        (PyTuple_GET_SIZE(last) && rush_compose_result(composer, last)))
        return -1;
    return rush_compose_result(composer, result);
}

static rush_handover hand_over(rush_composer *composer) {
    rush_recording *recording = composer->recording;
    rush_callee *ending = composer->callee;
    rush_handover results = {0};
    rush_table handed = {0};
    rush_store_inputs(recording->trace);
    ending->takes_handle = RUSH_NEW(&ending->recipe.arena, bool, composer->tensors.count);
    for (int k = 0; k < composer->tensors.count; k++) {
        const rush_tensor *tensor = rush_tensor_of(recording, composer->tensors.items[k]);
        rush_window window = rush_tensor_window(recording->trace, tensor);
        RUSH_PUSH(&recording->arena, results.tensors, window);
        ending->takes_handle[k] = window.whole && tensor->buffer->input < 0 &&
                                  !rush_table_find(&handed, (uintptr_t)tensor->buffer, NULL, NULL);
        if (ending->takes_handle[k])
            rush_table_add(&recording->arena, &handed, (uintptr_t)tensor->buffer, tensor);
    }
    RUSH_EACH (number, composer->numbers) RUSH_PUSH(&recording->arena, results.numbers, *number);
    rush_note_written_inputs(recording, ending);
    return results;
}

/* end(ending): whatever the function does from now on is no part of the path. */
PyObject *rush_method_end(rush_recording *recording, PyObject *ending) {
    rush_composer composer = rush_composer_for(recording, RUSH_CALLEE_ENDING);
    if (compose_ending(&composer, ending) || rush_note_ending(&composer)) return NULL;
    rush_handover results = hand_over(&composer);
    if (recording->observer->end_path(recording)) return NULL;
    rush_trace_return(recording->trace, &results, composer.callee);
    recording->ended = true;
    Py_RETURN_NONE;
}

/* Just after a jump, each tensor is a view of a parameter or of an input. */
static rush_snapshot *snapshot_of(const rush_composer *composer) {
    rush_arena *arena = &composer->callee->recipe.arena;
    rush_snapshot *snapshot = RUSH_NEW(arena, rush_snapshot, 1);
    snapshot->callee = composer->callee;
    RUSH_EACH (number, composer->numbers) RUSH_PUSH(arena, snapshot->numbers, *number);
    RUSH_EACH (object, composer->tensors) {
        const rush_tensor *tensor = rush_tensor_of(composer->recording, *object);
        const rush_buffer *buffer = tensor->buffer;
        if (buffer->input < 0 && buffer->value->op != RUSH_OP_ARGUMENT) return NULL;
        RUSH_PUSH(arena, snapshot->tensors,
                  (rush_snapshot_tensor){buffer->input,
                                         buffer->input < 0 ? (int)buffer->value->attrs[0] : -1,
                                         tensor->dtype, tensor->sizes, tensor->strides,
                                         tensor->offset, tensor->conjugated, tensor->negated});
    }
    return snapshot;
}

/* The recording goes on afterwards, so this must neither end it nor keep its objects alive. */
int rush_record_snapshot(rush_recording *recording, rush_join *join) {
    rush_composer composer = rush_composer_for(recording, RUSH_CALLEE_ENDING);
    composer.keep = PyList_New(0);
    PyObject *ending =
        composer.keep ? PyObject_CallMethod(recording->committer, "at_loop", NULL) : NULL;
    bool composed = ending && !compose_ending(&composer, ending);
    const rush_snapshot *snapshot = composed ? snapshot_of(&composer) : NULL;
    if (snapshot)
        RUSH_PUSH(&recording->arena, recording->snapshots, (rush_new_snapshot){join, snapshot});
    Py_XDECREF(ending);
    Py_XDECREF(composer.keep);
    if (composed || !PyErr_ExceptionMatches(rush_lent.Abort)) return composed ? 0 : -1;
    PyErr_Clear();
    PyObject *error =
        rush_keep(recording, PyObject_GetAttr(recording->committer, RUSH_NAME("error")));
    if (error != Py_None) return rush_refuse(recording, "the driver has to step in");
    Py_CLEAR(recording->refusal);
    Py_CLEAR(recording->unclosed);
    recording->blamed = 0;
    return 0;
}

/* The variant takes the callees that its new blocks and snapshots use. */
static void give_callees(rush_recording *recording) {
    rush_variant *variant = recording->variant;
    variant->guards.cache.slot_count = 0;
    rush_table used = {0};
    for (const rush_block *block = &variant->program.graph.root;
         (block = rush_block_next(block));) {
        if (block->plan) continue;
        if (block->host_data)
            rush_table_add(&recording->arena, &used, (uintptr_t)block->host_data, block);
        RUSH_EACH (node, block->nodes) {
            if ((*node)->host)
                rush_table_add(&recording->arena, &used, (uintptr_t)(*node)->host->callee, block);
        }
    }
    RUSH_EACH (added, recording->snapshots) {
        added->join->snapshot = added->snapshot;
        rush_table_add(&recording->arena, &used, (uintptr_t)added->snapshot->callee, added);
    }
    RUSH_EACH (callee, recording->callees) {
        if (!rush_table_find(&used, (uintptr_t)*callee, NULL, NULL)) continue;
        RUSH_PUSH(&variant->guards.arena, variant->callees, *callee);
        variant->updates_state |= (*callee)->updates_state;
        RUSH_EACH (step, (*callee)->recipe.steps) {
            if (step->making == RUSH_MAKE_SLOT)
                variant->guards.probes.items[step->number].needed = true;
        }
        *callee = NULL;
    }
}

/* graft(): joins the path to the variant, and returns a rush_path_outcome. One that has not been
 * ended goes as far as its last jump. */
PyObject *rush_method_graft(rush_recording *recording, PyObject *Py_UNUSED(nothing)) {
    rush_path_outcome outcome = rush_trace_finish(recording->trace, NULL, NULL);
    recording->grafted = outcome == RUSH_PATH_ADDED || outcome == RUSH_PATH_MISJOINED;
    if (outcome == RUSH_PATH_ADDED) give_callees(recording);
    if (outcome == RUSH_PATH_MISJOINED)
        recording->blamed = ((const rush_join *)recording->trace->misjoined->host_data)->site;
    return PyLong_FromLong(outcome);
}
