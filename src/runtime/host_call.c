/* Calls to the host, and the check that what comes back is what the graph expects. */
#include "runtime/frame.h"
#include "runtime/inputs.h"

void rush_place_operand(const rush_frame *frame, const rush_place *place, rush_operand *operand) {
    operand->handle = frame->cells[place->cell].handle;
    operand->whole = place->window->whole;
    operand->conjugated = place->window->conjugated;
    operand->negated = place->window->negated;
    operand->offset = rush_value(place->window->offset, frame->values).i;
    rush_place_array(frame, place, &operand->array);
}

rush_status rush_run_host_save(rush_frame *frame, const rush_step *step) {
    rush_operand region;
    rush_place_operand(frame, &step->result, &region);
    bool saved = !rush_array_count(&region.array) || frame->host->save(frame->host, &region);
    return saved ? RUSH_OK : RUSH_NO_MEMORY;
}

static bool take_tensor(rush_frame *frame, const rush_node *node, const rush_returned *returned) {
    const rush_array *array = &returned->array;
    frame->wrong_sizes = 0;
    if (!returned->handle || array->dtype != node->dtype || array->rank != node->sizes.rank ||
        returned->device != rush_result_device(node))
        return false;
    for (int d = 0; d < array->rank; d++) {
        if (node->attrs[1] >> d & 1)
            frame->values[node->sizes.at[d]->id].i = array->sizes[d];
        else if (!rush_evaluates_to(node->sizes.at[d], array->sizes[d], frame->values))
            frame->wrong_sizes |= 1U << d;
    }
    for (int d = 0; rush_array_count(array) && d < array->rank; d++)
        if (array->sizes[d] > 1 &&
            !rush_evaluates_to(node->strides.at[d], array->strides[d], frame->values))
            return false;
    return !frame->wrong_sizes;
}

static bool take_number(rush_frame *frame, const rush_node *node, const rush_returned *returned) {
    frame->values[node->binds->id] = returned->number;
    return !returned->handle && returned->kind == node->binds->kind;
}

static rush_status take_results(rush_frame *frame, const rush_step *step,
                                const rush_returned *results) {
    rush_status status = RUSH_OK;
    for (int k = 0; k < step->host_results.count; k++) {
        const int cell = step->host_results.items[k].cell;
        const rush_node *node = step->host_results.items[k].node;
        if (cell >= 0)
            frame->cells[cell] =
                (rush_cell){results[k].array.data, results[k].handle, results[k].handle != NULL};
        else if (results[k].handle)
            frame->host->release(frame->host, results[k].handle);
        if (status != RUSH_OK || (cell >= 0 ? take_tensor : take_number)(frame, node, &results[k]))
            continue;
        frame->wrong_guess = node;
        status = RUSH_WRONG_GUESS;
    }
    return status;
}

rush_status rush_run_host_call(rush_frame *frame, const rush_step *step) {
    const rush_node *node = step->node;
    size_t count = (size_t)step->host_results.count;
    rush_scratch_mark mark = rush_scratch_save();
    rush_operand *operands = rush_scratch_take(sizeof *operands * (size_t)node->input_count);
    rush_number *numbers = rush_scratch_take(sizeof *numbers * (size_t)node->expr_count);
    rush_returned *results = rush_scratch_take(sizeof *results * count);
    rush_status status = RUSH_NO_MEMORY;
    if (operands && numbers && results) {
        for (int k = 0; k < node->input_count; k++)
            rush_place_operand(frame, &step->inputs[k], &operands[k]);
        for (int k = 0; k < node->expr_count; k++)
            numbers[k] = rush_value(node->exprs[k], frame->values);
        frame->wrong_guess = node;
        status = frame->host->call(frame->host, node, operands, numbers, results, (int)count);
        if (status == RUSH_OK) status = take_results(frame, step, results);
    }
    rush_scratch_restore(mark);
    return status;
}
