/* The way into a hot function and out of it. The function knows values by their addresses alone, so
 * whatever owns a parameter's memory is set aside, and goes to where that address turns up. */
#include "runtime/hot.h"

#include <stdatomic.h>
#include <string.h>

#include "runtime/program.h"

static bool take_hot_step(rush_hot_state *state, int block, int step) {
    rush_hot_run *run = (rush_hot_run *)state;
    const rush_plan *plan = run->function->blocks.items[block]->plan;
    run->frame->cell_count = plan->cell_count;
    const rush_status status = rush_run_step(run->frame, &plan->steps.items[step]);
    if (status != RUSH_OK) run->failure = status;
    return status == RUSH_OK;
}

bool rush_hot_apply(int op, bool on_reals, rush_number a, rush_number b, rush_number *out) {
    const rush_expr operand = {.kind = on_reals ? RUSH_REAL : RUSH_INT};
    const rush_expr expr = {(rush_expr_op)op, .operands = {&operand}};
    return rush_expr_apply(&expr, (rush_number[3]){a, b}, out);
}

/* Not so for a tensor on another device, or for two of the host's that share their memory. */
static bool addresses_tell_parameters(const rush_frame *frame, const rush_plan *join) {
    RUSH_EACH (link, join->exports) {
        const rush_cell *cell = &frame->kept[link->number];
        if (!cell->handle) continue;
        if (!cell->data) return false;
        RUSH_EACH (other, join->exports) {
            if (other != link && frame->kept[other->number].data == cell->data) return false;
        }
    }
    return true;
}

static void hold_parameters(rush_hot_run *run, const rush_plan *join) {
    /* A parameter that nothing reads has no memory, but the code passes it on all the same. */
    static const int64_t zeros[RUSH_MOST_LOCAL_ELEMENTS];
    rush_frame *frame = run->frame;
    for (int k = 0; k < run->function->most_parameters; k++)
        run->state.parameters[k] = (char *)zeros;
    RUSH_EACH (link, join->exports) {
        rush_cell *cell = &frame->kept[link->number];
        run->state.parameters[link->cell] = cell->data;
        if (cell->handle || cell->owned) run->held[run->held_count++] = *cell;
        cell->owned = false;
    }
    frame->owners.count = 0;
}

static void keep_address(rush_hot_run *run, char *data, int place) {
    rush_cell *cell = &(rush_cell){.data = data};
    for (int k = 0; k < run->held_count; k++)
        if (run->held[k].data == data) cell = &run->held[k];
    rush_keep_cell(run->frame, cell, place);
}

/* Returns the count of the exports down to this block's. */
static int keep_values(rush_hot_run *run, const rush_block *block) {
    int count = 0;
    if (!block || !block->plan) return count; /* the root */
    if (block->is_join) {
        RUSH_EACH (link, block->plan->exports)
            keep_address(run, run->state.parameters[link->cell], link->number);
        return count;
    }
    count = keep_values(run, block->parent);
    RUSH_EACH (drop, block->plan->drops)
        rush_release_cell(run->frame, &run->frame->kept[drop->number]);
    RUSH_EACH (link, block->plan->exports)
        keep_address(run, run->state.exports[count++], link->number);
    return count;
}

static rush_status take_outcome(rush_hot_run *run, int outcome) {
    rush_frame *frame = run->frame;
    if (outcome >= 0) {
        frame->block = run->function->blocks.items[outcome];
        frame->cell_count = frame->block->returns ? frame->block->plan->cell_count : 0;
        keep_values(run, frame->block);
        return RUSH_OK;
    }
    const int site = ~outcome / 2, step = site % (RUSH_MOST_HOT_STEPS + 1) - 1;
    frame->block = run->function->blocks.items[site / (RUSH_MOST_HOT_STEPS + 1)];
    frame->failed = step < 0 ? NULL : &frame->block->plan->steps.items[step];
    frame->lacks_number = ~outcome % 2;
    return run->failure;
}

/* Returns the count of all the jumps. */
static int64_t report_jumps(const rush_hot_run *run) {
    rush_host *host = run->frame->host;
    const rush_tally *tallies = run->state.tallies;
    const int count = run->function->jumpers.count;
    int64_t jumps = 0;
    for (int k = 0; k < count; k++) jumps += tallies[k].count;
    if (jumps && host->jumped)
        host->jumped_unseen(host, run->function->jumpers.items, tallies, count);
    return jumps;
}

/* Earlier calls' memory is taken back first, unless a parameter still lies in it. */
static char *take_lasting(rush_frame *frame, int bytes) {
    if (frame->block->is_join) {
        RUSH_EACH (link, frame->block->plan->exports)
            rush_carried_hold(&frame->carried, frame->kept[link->number].data);
        rush_carried_sweep(&frame->carried);
    }
    return rush_carried_take(&frame->carried, (size_t)bytes);
}

/* Sets `*paused` if the function has ended only because it has made enough jumps. */
static rush_status call_function(rush_frame *frame, const rush_hot_entry *entry, int64_t enough,
                                 bool *paused) {
    const rush_hot_function *function = entry->function;
    char *parameters[function->most_parameters + 1], *exports[function->most_exports + 1];
    rush_cell held[function->most_parameters + 1];
    rush_tally tallies[function->jumpers.count + 1];
    for (int k = 0; k < function->jumpers.count; k++) tallies[k] = (rush_tally){0};
    rush_normals_ahead normals;
    normals.used = normals.count = normals.reach = 0;
    rush_hot_run run = {{frame->values, frame->inputs, frame->cells, frame->generators,
                         &frame->journal.complete, function->addresses, NULL, NULL, parameters,
                         exports, tallies, enough, take_hot_step, &normals},
                        frame,
                        function,
                        RUSH_CHECK_FAILED,
                        held,
                        0};
    if (function->lasting_bytes &&
        !(run.state.lasting = take_lasting(frame, function->lasting_bytes)))
        return RUSH_NO_MEMORY;
    const rush_scratch_mark mark = rush_scratch_save();
    if (function->temporary_bytes &&
        !(run.state.temporary = rush_scratch_take((size_t)function->temporary_bytes)))
        return RUSH_NO_MEMORY;
    if (frame->block->is_join) hold_parameters(&run, frame->block->plan);
    const rush_status status = take_outcome(&run, function->code(&run.state, entry->block));
    if (normals.used) normals.catch_up(&normals);
    rush_scratch_restore(mark);
    for (int k = 0; k < run.held_count; k++) rush_release_cell(frame, &held[k]);
    const int64_t jumps = report_jumps(&run);
    if (jumps && frame->program->note_hot)
        atomic_fetch_add_explicit(&frame->program->hot_work, jumps * function->work_of_a_jump,
                                  memory_order_relaxed);
    *paused = jumps >= enough && status == RUSH_OK && frame->block->is_join;
    return status;
}

/* A function may go on through each of its joins once before it looks at the count. */
static int64_t jumps_to_make(const rush_frame *frame, const rush_hot_function *function) {
    rush_host *host = frame->host;
    if (!host->jumped || !function->jumpers.count) return function->enough_jumps;
    const int64_t allowed =
        host->unseen_jumps(host, function->jumpers.items, function->jumpers.count);
    return RUSH_MIN(allowed - function->join_count, function->enough_jumps);
}

rush_status rush_run_hot(rush_frame *frame) {
    for (bool paused = true; paused;) {
        const rush_hot_entry *entry = atomic_load_explicit(
            &frame->program->heat[frame->block->id].entry, memory_order_acquire);
        if (!entry || rush_thread_stopwatch) break;
        const int64_t enough = jumps_to_make(frame, entry->function);
        if (enough <= 0 ||
            (frame->block->is_join && !addresses_tell_parameters(frame, frame->block->plan)))
            break;
        const rush_status status = call_function(frame, entry, enough, &paused);
        if (status != RUSH_OK) return status;
        if (paused && !rush_bound_journal(frame)) return RUSH_NO_MEMORY;
    }
    return RUSH_OK;
}
