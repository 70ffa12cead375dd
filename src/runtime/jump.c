/* Jumps: a block's results become a join's parameters, and all its other memory is given back. */
#include "runtime/program.h"

enum { SHORT_JOURNAL = 16 << 10 };

/* Takes over the memory of a cell from whichever place owns it. */
static rush_cell take_over(rush_frame *frame, rush_cell *cell) {
    for (int k = 0; !cell->owned && k < frame->owners.count; k++) {
        rush_cell *owner = &frame->kept[frame->owners.items[k]];
        if (owner->owned && owner->handle == cell->handle && owner->data == cell->data)
            cell = owner;
    }
    const rush_cell taken = *cell;
    cell->owned = false;
    if (!taken.owned) rush_carried_hold(&frame->carried, taken.data);
    return taken;
}

static void pass_tensors(rush_frame *frame, const rush_plan *plan, const rush_plan *join) {
    const rush_link *links = join->exports.items;
    const int count = join->exports.count;
    rush_cell cells[count + 1];
    for (int k = 0; k < count; k++)
        cells[k] = take_over(frame, &frame->cells[plan->results.items[links[k].cell].cell]);
    rush_release_cells(frame);
    rush_release_kept(frame);
    rush_carried_sweep(&frame->carried);
    for (int k = 0; k < count; k++) rush_keep_cell(frame, &cells[k], links[k].number);
}

/* A loop's numbers are made from the very symbols that they replace. */
void rush_pass_numbers(rush_frame *frame) {
    const rush_block *block = frame->block;
    const rush_plan *join = block->jump->plan;
    rush_number numbers[join->symbols.count + 1];
    for (int k = 0; k < join->symbols.count; k++)
        numbers[k] = rush_value(block->results.numbers.items[k], frame->values);
    for (int k = 0; k < join->symbols.count; k++)
        frame->values[join->symbols.items[k]->id] = numbers[k];
}

rush_array rush_frame_input(rush_frame *frame, int number) {
    const rush_input *input = &frame->program->graph.inputs.items[number];
    rush_array array = {frame->inputs[number].data, input->dtype, .rank = input->sizes.rank};
    for (int d = 0; d < array.rank; d++) {
        rush_expr_compute(input->sizes.at[d], frame->values);
        rush_expr_compute(input->strides.at[d], frame->values);
    }
    rush_dims_evaluate(&input->sizes, frame->values, array.sizes);
    rush_dims_evaluate(&input->strides, frame->values, array.strides);
    return array;
}

/* Once a loop has saved twice what there is to overwrite, one whole copy serves for the rest. */
bool rush_bound_journal(rush_frame *frame) {
    rush_journal *journal = &frame->journal;
    if (frame->program->device) return true; /* the host keeps what is saved there */
    if (journal->complete || journal->used < RUSH_MAX(frame->journal_bound, SHORT_JOURNAL))
        return true;
    bool measured = frame->journal_bound;
    RUSH_EACH (input, frame->program->saved_inputs) {
        rush_array array = rush_frame_input(frame, *input);
        if (!measured)
            frame->journal_bound +=
                2 * (size_t)(rush_array_count(&array) * rush_dtype_size(array.dtype));
        else if (array.data && !rush_journal_save(journal, &array))
            return false;
    }
    journal->complete = measured;
    return true;
}

rush_status rush_jump(rush_frame *frame) {
    const rush_block *block = frame->block;
    if (frame->host->jumped && !frame->host->jumped(frame->host, frame)) return RUSH_HOST_FAILED;
    pass_tensors(frame, block->plan, block->jump->plan);
    rush_pass_numbers(frame);
    frame->block = block->jump;
    return rush_bound_journal(frame) ? RUSH_OK : RUSH_NO_MEMORY;
}

rush_status rush_run_adoption(rush_frame *frame, const rush_step *step) {
    rush_cell *cell = &frame->cells[step->result.cell];
    if (cell->handle) return RUSH_OK;
    rush_array source;
    rush_place_array(frame, &step->result, &source);
    rush_array copy = source;
    void *handle = frame->host->allocate(frame->host, &copy);
    if (!handle) return RUSH_NO_MEMORY;
    rush_copy(&copy, &source);
    *cell = (rush_cell){copy.data, handle, true};
    const int place = frame->block->plan->imports.items[step->number].number;
    rush_release_cell(frame, &frame->kept[place]);
    rush_keep_cell(frame, cell, place);
    return RUSH_OK;
}
