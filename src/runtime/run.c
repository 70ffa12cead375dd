/* Runs a program: chooses blocks and takes their steps. */
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "runtime/generator_state.h"
#include "runtime/group.h"
#include "runtime/program.h"
#include "support/pool.h"

rush_frame *rush_frame_take(rush_program *program, rush_host *host) {
    rush_frame *frame = program->spare;
    program->spare = NULL;
    if (frame && frame->revision != program->revision) {
        rush_frame_free(frame);
        frame = NULL;
    }
    if (!frame) {
        const rush_graph *graph = &program->graph;
        frame = rush_allocate(sizeof *frame);
        frame->program = program;
        frame->revision = program->revision;
        frame->inputs = RUSH_NEW(&frame->arena, rush_cell, graph->inputs.count);
        frame->generators = RUSH_NEW(&frame->arena, rush_generator, graph->generators.count);
        frame->values = RUSH_NEW(&frame->arena, rush_number, graph->exprs.all.count);
        frame->cells = RUSH_NEW(&frame->arena, rush_cell, program->most_cells);
        frame->kept = RUSH_NEW(&frame->arena, rush_cell, program->kept_count);
    }
    frame->host = host;
    frame->mark = rush_scratch_save();
    return frame;
}

void rush_frame_free(rush_frame *frame) {
    rush_carried_trim(&frame->carried);
    rush_journal_free(&frame->journal);
    rush_arena_free(&frame->arena);
    free(frame);
}

void rush_frame_close(rush_frame *frame) {
    rush_release_cells(frame);
    rush_release_kept(frame);
    rush_carried_sweep(&frame->carried);
    rush_journal_forget(&frame->journal);
    frame->journal_bound = 0;
    rush_scratch_restore(frame->mark);
    if (frame->program->spare)
        rush_frame_free(frame);
    else
        frame->program->spare = frame;
}

static bool admits(rush_frame *frame, const rush_block *block) {
    if (block->is_join) return false;
    for (int k = 0; k < block->conditions.count; k++)
        if (!rush_evaluate_all(frame, &block->plan->conditions.items[k]) ||
            !rush_value(block->conditions.items[k], frame->values).i)
            return false;
    return true;
}

static bool save_generator(rush_frame *frame, int number) {
    rush_generator *generator = &frame->generators[number];
    if (generator->saved) return true;
    generator->saved = true;
    rush_generator_kind kind = frame->program->graph.generators.items[number];
    if (kind == RUSH_DEVICE_GENERATOR)
        return frame->host->save_generator(frame->host, generator->state);
    return rush_journal_save_generator(&frame->journal, kind, generator->state);
}

rush_status rush_run_step(rush_frame *frame, const rush_step *step) {
    rush_array result;
    switch (step->kind) {
    case RUSH_STEP_BAND: return rush_run_band(frame, step->band);
    case RUSH_STEP_NODE: return rush_run_node(frame, step);
    case RUSH_STEP_SAVE_GENERATOR:
        return save_generator(frame, step->number) ? RUSH_OK : RUSH_NO_MEMORY;
    case RUSH_STEP_ADOPT: return rush_run_adoption(frame, step);
    case RUSH_STEP_RELEASE:
        rush_release_cell(frame, &frame->cells[step->result.cell]);
        return RUSH_OK;
    case RUSH_STEP_SAVE:
        if (!frame->cells[step->result.cell].data) return rush_run_host_save(frame, step);
        rush_place_array(frame, &step->result, &result);
        return rush_journal_save(&frame->journal, &result) ? RUSH_OK : RUSH_NO_MEMORY;
    case RUSH_STEP_COPY: {
        rush_array source;
        rush_place_array(frame, &step->result, &result);
        rush_place_array(frame, step->inputs, &source);
        rush_copy(&result, &source);
        return RUSH_OK;
    }
    default: {
        rush_place_array(frame, &step->result, &result);
        rush_pool_trim();
        void *handle = frame->host->allocate(frame->host, &result);
        frame->cells[step->result.cell] = (rush_cell){result.data, handle, handle != NULL};
        return handle ? RUSH_OK : RUSH_NO_MEMORY;
    }
    }
}

_Thread_local rush_stopwatch *rush_thread_stopwatch;

double rush_seconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

void rush_add_lap(rush_stopwatch *watch, const rush_step *step, double seconds) {
    RUSH_PUSH(&watch->arena, watch->laps, (rush_lap){step, seconds});
}

static rush_status take_steps(rush_frame *frame, const rush_plan *plan) {
    rush_stopwatch *watch = rush_thread_stopwatch;
    for (const rush_step *step = plan->steps.items, *end = step ? step + plan->steps.count : NULL;
         step != end; step++) {
        if (!rush_reach_step(frame, plan, (int)(step - plan->steps.items))) return RUSH_NO_MEMORY;
        double start = watch ? rush_seconds() : 0;
        rush_status status = RUSH_CHECK_FAILED;
        bool evaluated = rush_evaluate_all(frame, &step->evaluate);
        if (evaluated && rush_heads_group(step)) {
            status = rush_run_group(frame, &step);
        } else if (evaluated) {
            status = rush_run_step(frame, step);
            if (watch) rush_add_lap(watch, step, rush_seconds() - start);
        }
        if (status == RUSH_OK) continue;
        frame->failed = step;
        frame->lacks_number = !evaluated;
        return status;
    }
    return RUSH_OK;
}

static rush_status run_block(rush_frame *frame, const rush_block *block) {
    const rush_plan *plan = block->plan;
    rush_scratch_mark temporary;
    if (!rush_evaluate_all(frame, &plan->on_entry)) return RUSH_CHECK_FAILED;
    if (!rush_fill_cells(frame, plan, &temporary) || !rush_reach_step(frame, plan, 0))
        return RUSH_NO_MEMORY;
    rush_device *device = frame->program->device;
    rush_status status = device ? device->run(device, frame, plan) : take_steps(frame, plan);
    if (status != RUSH_OK) return status;
    if (!rush_reach_step(frame, plan, plan->steps.count)) return RUSH_NO_MEMORY;
    if (!rush_evaluate_all(frame, &plan->on_exit)) return RUSH_CHECK_FAILED;
    if (block->returns) return RUSH_OK;
    rush_scratch_restore(temporary);
    if (block->jump) return rush_jump(frame);
    RUSH_EACH (link, plan->exports) rush_keep_cell(frame, &frame->cells[link->cell], link->number);
    rush_release_cells(frame);
    return RUSH_OK;
}

static void count_run(rush_frame *frame, const rush_block *block) {
    rush_heat *heat = &frame->program->heat[block->id];
    const int64_t runs = atomic_load_explicit(&heat->runs, memory_order_relaxed) + 1;
    atomic_store_explicit(&heat->runs, runs, memory_order_relaxed);
    if (runs >= atomic_load_explicit(&heat->due, memory_order_relaxed))
        frame->program->note_hot(frame, block);
}

static rush_status run_successor(rush_frame *frame) {
    RUSH_EACH (next, frame->block->successors) {
        if (!admits(frame, *next)) continue;
        frame->block = *next;
        if (frame->program->note_hot) count_run(frame, *next);
        return run_block(frame, *next);
    }
    return RUSH_OPEN_EXIT;
}

static rush_status follow_path(rush_frame *frame) {
    const rush_heat *heat = frame->program->heat;
    frame->block = &frame->program->graph.root;
    rush_status status = RUSH_OK;
    while (status == RUSH_OK && !frame->block->returns) {
        if (heat && atomic_load_explicit(&heat[frame->block->id].entry, memory_order_relaxed))
            status = rush_run_hot(frame);
        if (status == RUSH_OK && !frame->block->returns) status = run_successor(frame);
    }
    return status;
}

rush_status rush_run(rush_frame *frame) {
    for (int k = 0; k < frame->program->graph.generators.count; k++)
        frame->generators[k].saved = false;
    frame->failed = NULL;
    rush_status status = follow_path(frame);
    if (status != RUSH_OK) rush_journal_undo(&frame->journal);
    return status;
}

void rush_frame_result(const rush_frame *frame, int number, rush_operand *result) {
    rush_place_operand(frame, &frame->block->plan->results.items[number], result);
}
