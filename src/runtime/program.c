/* Planning across blocks: what each must keep for those after it. */
#include "runtime/program.h"

#include "codegen/loader.h"
#include "hot/compile.h"
#include "hot/defer.h"
#include "ir/verify.h"
#include "runtime/detach.h"
#include "runtime/drops.h"
#include "support/isa.h"
#include "support/text.h"

/* A value that later blocks read. */
typedef struct {
    rush_node *node;
    int place; /* among the frame's kept cells */
    bool needs_handle;
    RUSH_LIST(const rush_block *) readers;
    RUSH_LIST(rush_block *) overwriters; /* blocks whose plans count on being its last reader */
} crossing;

typedef struct {
    RUSH_LIST(crossing *) crossings;
    bool stale; /* the block's plan no longer serves every path through it */
} block_needs;

static void *entry_in(rush_program *program, rush_table *table, uint64_t key, size_t size) {
    void *entry = rush_table_find(table, key, NULL, NULL);
    if (entry) return entry;
    entry = rush_arena_take(&program->graph.arena, size);
    rush_table_add(&program->graph.arena, table, key, entry);
    return entry;
}

static block_needs *needs_of(rush_program *program, const rush_block *block) {
    return entry_in(program, &program->needs, (uintptr_t)block, sizeof(block_needs));
}

static bool is_above(const rush_block *block, const rush_block *below) {
    if (below->depth <= block->depth) return false;
    while (below->depth > block->depth) below = below->parent;
    return below == block;
}

static crossing *read_in(rush_program *program, rush_node *node, const rush_block *reader) {
    crossing *value = entry_in(program, &program->crossings, (uintptr_t)node, sizeof(crossing));
    if (!value->node) {
        *value = (crossing){.node = node, .place = program->kept_count++};
        block_needs *needs = needs_of(program, node->block);
        RUSH_PUSH(&program->graph.arena, needs->crossings, value);
        needs->stale = true;
    }
    RUSH_PUSH(&program->graph.arena, value->readers, reader);
    RUSH_EACH (block, value->overwriters) {
        if (is_above(*block, reader)) needs_of(program, *block)->stale = true;
    }
    return value;
}

static bool may_overwrite(const crossing *value, const rush_block *block) {
    /* The host may have held on to what it was given. */
    if (value->node->op == RUSH_OP_WRITTEN || value->node->op == RUSH_OP_RESULT) return false;
    for (int k = value->readers.count - 1; block->successors.count && k >= 0; k--)
        if (is_above(block, value->readers.items[k])) return false;
    return true;
}

static void note_parameter_use(rush_program *program, rush_block *block,
                               const rush_storage *storage, crossing *value) {
    if (storage->needs_handle && !value->needs_handle && value->node->op != RUSH_OP_ARGUMENT)
        needs_of(program, value->node->block)->stale = value->needs_handle = true;
    if (storage->overwritten) RUSH_PUSH(&program->graph.arena, value->overwriters, block);
}

typedef struct {
    rush_nodes nodes;
    RUSH_LIST(bool) handles;
    int *result_places;
} wanted_values;

static wanted_values wanted_of(rush_program *program, rush_arena *arena, const rush_block *block) {
    wanted_values wanted = {.result_places = RUSH_NEW(arena, int, block->results.tensors.count)};
    RUSH_EACH (value, needs_of(program, block)->crossings) {
        RUSH_PUSH(arena, wanted.nodes, (*value)->node);
        RUSH_PUSH(arena, wanted.handles, (*value)->needs_handle);
    }
    rush_table places = {0};
    for (int k = 0; k < block->results.tensors.count; k++) {
        rush_node *node = block->results.tensors.items[k].value;
        const int *known = rush_table_find(&places, (uintptr_t)node, NULL, NULL);
        wanted.result_places[k] = known ? *known : wanted.nodes.count;
        if (known) continue;
        rush_table_add(arena, &places, (uintptr_t)node, &wanted.result_places[k]);
        RUSH_PUSH(arena, wanted.nodes, node);
        RUSH_PUSH(arena, wanted.handles, block->returns);
    }
    return wanted;
}

static void free_plan(rush_block *block) {
    if (!block->plan) return;
    if (block->plan->body.block) rush_block_free(block->plan->body.block);
    rush_block_free(block->plan->owner);
    block->plan = NULL;
}

static rush_plan *renew_plan(rush_block *block) {
    free_plan(block);
    rush_block *owner = rush_block_new(NULL);
    block->plan = RUSH_NEW(&owner->arena, rush_plan, 1);
    block->plan->owner = owner;
    return block->plan;
}

static void plan_join(rush_program *program, rush_block *join) {
    rush_plan *plan = renew_plan(join);
    rush_block *owner = plan->owner;
    RUSH_EACH (node, join->nodes) {
        if ((*node)->binds) RUSH_PUSH(&owner->arena, plan->symbols, (*node)->binds);
    }
    block_needs *needs = needs_of(program, join);
    RUSH_RESERVE(&owner->arena, plan->exports, needs->crossings.count);
    RUSH_EACH (value, needs->crossings)
        RUSH_PUSH(&owner->arena, plan->exports,
                  (rush_link){.cell = (int)(*value)->node->attrs[0], .number = (*value)->place});
    needs->stale = false;
    program->has_joins = true;
}

static void note_saved_inputs(rush_program *program, const rush_plan *plan,
                              const rush_schedule *schedule) {
    RUSH_EACH (step, plan->steps) {
        if (step->kind != RUSH_STEP_SAVE && !step->undoable) continue;
        int input = schedule->storages.items[step->result.cell]->number;
        bool *noted = entry_in(program, &program->saved, (uint64_t)input, sizeof(bool));
        if (!*noted) RUSH_PUSH(&program->graph.arena, program->saved_inputs, input);
        *noted = true;
    }
}

static void plan_block(rush_program *program, rush_block *block) {
    rush_arena scratch = {0};
    wanted_values wanted = wanted_of(program, &scratch, block);
    rush_plan *plan = renew_plan(block);
    rush_body *body = &plan->body;
    *body = rush_simplify(block, &wanted.nodes);
    if (program->native && !program->device)
        rush_prepare_body(body, &program->graph.exprs, &program->frozen);

    crossing **parameters = RUSH_NEW(&scratch, crossing *, body->parameters.count);
    bool *dead_after = RUSH_NEW(&scratch, bool, body->parameters.count);
    for (int k = 0; k < body->parameters.count; k++) {
        parameters[k] = read_in(program, body->parameters.items[k], block);
        dead_after[k] = may_overwrite(parameters[k], block);
    }
    rush_schedule schedule = {.arena = &plan->owner->arena,
                              .scratch = &scratch,
                              .pool = &program->graph.exprs,
                              .graph = &program->graph,
                              .body = body,
                              .vector_bytes =
                                  program->native ? rush_isa_vector_bytes(rush_current_isa()) : 0,
                              .may_overwrite = dead_after,
                              .export_handles = wanted.handles.items};
    rush_choose_residents(&schedule);
    rush_fuse(&schedule);
    rush_assign_storage(&schedule);
    if (program->device) {
        RUSH_EACH (storage, schedule.storages) (*storage)->needs_handle = true;
    } else if (program->native) {
        rush_form_bands(&schedule);
        rush_form_groups(&schedule);
        rush_add_hints(&schedule);
    }
    rush_assign_slots(&schedule);
    rush_plan_assemble(plan, &schedule, block, wanted.result_places);
    note_saved_inputs(program, plan, &schedule);
    if (program->device) program->device->adapt(program->device, plan, &schedule, block);

    RUSH_EACH (link, plan->imports) {
        if (link->home != RUSH_IN_PARAMETER) continue;
        note_parameter_use(program, block, schedule.storages.items[link->cell],
                           parameters[link->number]);
        link->number = parameters[link->number]->place;
    }
    block_needs *needs = needs_of(program, block);
    RUSH_EACH (link, plan->exports) {
        link->number = needs->crossings.items[link->number]->place;
        if (link->home == RUSH_IN_PARAMETER) link->source = parameters[link->source]->place;
    }
    needs->stale = false;
    program->most_cells = RUSH_MAX(program->most_cells, plan->cell_count);
    rush_arena_free(&scratch);
    if (!program->device && !program->keeps_bodies) rush_plan_detach(plan);
}

typedef struct {
    rush_program *program;
    rush_arena scratch;
    RUSH_LIST(rush_source *) sources;
} planning;

/* A block is planned after all those below it, which say what it must keep. */
static void plan_blocks(void *context) {
    planning *work = context;
    RUSH_LIST(rush_block *) blocks = {0};
    for (rush_block *block = &work->program->graph.root; (block = rush_block_next(block));)
        RUSH_PUSH(&work->scratch, blocks, block);
    rush_reset_heat(work->program);
    const bool defers =
        work->program->heat && (work->program->forced_heat || rush_has_loop(&work->program->graph));
    while (blocks.count) {
        rush_block *block = blocks.items[--blocks.count];
        if (block->plan && !needs_of(work->program, block)->stale) continue;
        (block->is_join ? plan_join : plan_block)(work->program, block);
        if (defers) rush_defer_kernels(block->plan);
        RUSH_EACH (source, block->plan->sources) {
            if (!(*source)->function && !(*source)->is_deferred)
                RUSH_PUSH(&work->scratch, work->sources, *source);
        }
    }
    rush_plan_drops(work->program, &work->scratch);
}

static void abandon_planning(void *context) { rush_program_clear(((planning *)context)->program); }

rush_status rush_program_plan(rush_program *program, rush_error *error) {
    rush_status status = RUSH_OK;
    for (rush_block *block = &program->graph.root;
         status == RUSH_OK && (block = rush_block_next(block));)
        if (!block->plan) status = rush_verify_block(block, error);
    program->revision++;
    if (status != RUSH_OK) return status;
    planning work = {.program = program};
    if (!rush_try_allocating(plan_blocks, abandon_planning, &work))
        return rush_fail(error, RUSH_NO_MEMORY, "there is not enough memory to compile it");
    if (program->device)
        status = program->device->load(program->device, &program->compiler_runs, error);
    else
        status = rush_load_kernels(work.sources.items, work.sources.count, &program->compiler_runs,
                                   error);
    rush_arena_free(&work.scratch);
    return status;
}

void rush_program_clear(rush_program *program) {
    if (program->spare) rush_frame_free(program->spare);
    for (rush_block *block = rush_block_next(&program->graph.root); block;
         block = rush_block_next(block))
        free_plan(block);
    if (program->device) program->device->free(program->device);
    rush_arena_free(&program->hot_arena);
    rush_frozen_clear(&program->frozen);
    rush_graph_clear(&program->graph);
    *program = (rush_program){0};
}
