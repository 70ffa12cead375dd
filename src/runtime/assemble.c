/* From a schedule to a plan: places, the evaluation of sizes, allocation, and what undo needs. */
#include <limits.h>

#include "ir/host.h"
#include "runtime/plan.h"
#include "support/pool.h"

typedef RUSH_LIST(const rush_storage *) storage_list;

typedef struct {
    rush_plan *plan;
    rush_arena *arena;
    const rush_schedule *schedule;
    rush_arena scratch;
    rush_table evaluated;
    rush_expr_list pending;     /* what the next step must evaluate first */
    int last_failure;           /* the last scheduled step after which the run may be undone */
    bool *saved;                /* by cell: undo already has all of this input */
    bool in_group;              /* whose head evaluates for all of its members */
    storage_list *born, *dying; /* the handles and what the pool may hold, by scheduled step */
    int *steps_after;           /* by scheduled step: the plan's first step that follows it */
} assembler;

/* Chains of floats can be as long as the program, so this does not recurse. */
static void need(void *context, const rush_expr *expr) {
    assembler *work = context;
    if (!expr->operands[0]) return;
    rush_expr_list stack = {0};
    RUSH_PUSH(&work->scratch, stack, expr);
    while (stack.count) {
        expr = stack.items[stack.count - 1];
        const rush_expr *missing = NULL;
        for (int k = 0; k < 3 && expr->operands[k]; k++)
            if (expr->operands[k]->operands[0] &&
                !rush_table_find(&work->evaluated, (uintptr_t)expr->operands[k], NULL, NULL))
                missing = expr->operands[k];
        if (missing) {
            RUSH_PUSH(&work->scratch, stack, missing);
            continue;
        }
        stack.count--;
        if (rush_table_find(&work->evaluated, (uintptr_t)expr, NULL, NULL)) continue;
        rush_table_add(&work->scratch, &work->evaluated, (uintptr_t)expr, expr);
        RUSH_PUSH(&work->scratch, work->pending, expr);
    }
}

static rush_expr_list take_pending(assembler *work) {
    rush_expr_list taken = work->pending;
    RUSH_MOVE_LIST(work->arena, taken);
    work->pending.count = 0;
    return taken;
}

static rush_step *add_step(assembler *work, rush_step step) {
    if (!work->in_group) step.evaluate = take_pending(work);
    RUSH_PUSH_FREEING(&work->scratch, work->plan->steps, step);
    return &work->plan->steps.items[work->plan->steps.count - 1];
}

static rush_storage *storage_of(const assembler *work, rush_node *node) {
    return rush_placement_of(work->schedule, rush_memory_of(node))->storage;
}

static rush_place place_in(assembler *work, const rush_storage *storage, rush_window window) {
    const rush_node *shape = storage->shape;
    window.whole = window.whole && shape && shape->dtype == window.dtype &&
                   rush_dims_equal(&shape->sizes, &window.sizes) &&
                   rush_dims_equal(&shape->strides, &window.strides);
    for (int d = 0; d < window.sizes.rank; d++) {
        need(work, window.sizes.at[d]);
        need(work, window.strides.at[d]);
    }
    need(work, window.offset);
    return (rush_place){storage->cell, rush_block_window(work->plan->owner, &window)};
}

static rush_window window_through(const assembler *work, const rush_node *base,
                                  const rush_map *map) {
    rush_window window = {.dtype = base->dtype, .sizes = base->sizes, .strides = base->strides};
    window.offset = rush_int(work->schedule->pool, 0);
    if (!map) return window;
    window.sizes = map->sizes;
    window.offset = rush_map_address(work->schedule->pool, map, &base->strides, &window.strides);
    return window;
}

static rush_place place_of(assembler *work, rush_node *node) {
    bool view = node->op == RUSH_OP_VIEW;
    return place_in(work, storage_of(work, node),
                    window_through(work, view ? node->inputs[0] : node, view ? node->map : NULL));
}

static rush_place place_of_input(assembler *work, const rush_storage *storage) {
    const rush_input *input = &work->schedule->graph->inputs.items[storage->number];
    const rush_node like = {
        .dtype = input->dtype, .sizes = input->sizes, .strides = input->strides};
    return place_in(work, storage, window_through(work, &like, NULL));
}

static bool may_fail(const rush_scheduled *step) {
    if (step->node) {
        rush_op op = step->node->op;
        return op == RUSH_OP_HOST || op == RUSH_OP_REQUIRE || op == RUSH_OP_CHECK ||
               op == RUSH_OP_SCATTER || op == RUSH_OP_CATEGORICAL;
    }
    RUSH_EACH (statement, step->kernel->statements) {
        if (statement->op == RUSH_OP_CHECK) return true;
    }
    return false;
}

static bool needs_saving(const assembler *work, const rush_storage *storage, int at) {
    return storage && storage->home == RUSH_IN_INPUT && at <= work->last_failure &&
           !work->saved[storage->cell];
}

static void save_input(assembler *work, const rush_storage *storage, int at) {
    if (!needs_saving(work, storage, at)) return;
    work->saved[storage->cell] = true;
    add_step(work, (rush_step){RUSH_STEP_SAVE, .result = place_of_input(work, storage)});
}

static void add_copy(assembler *work, rush_place target, rush_node *source) {
    rush_place from = place_of(work, source);
    add_step(work, (rush_step){RUSH_STEP_COPY, .result = target,
                               .inputs = rush_arena_copy(work->arena, &from, sizeof from)});
}

/* `at` is the first step of the band or group that writes the node. */
static void prepare_write(assembler *work, rush_node *node, int at) {
    const rush_placement *placement = rush_placement_of(work->schedule, node);
    if (placement->alias || node->op == RUSH_OP_NUMBER) return;
    if (placement->copies_base) {
        add_copy(work, place_of(work, node), node->inputs[0]);
    } else if (node->op == RUSH_OP_UPDATE && needs_saving(work, placement->storage, at)) {
        rush_window region = window_through(work, node, node->map);
        add_step(work,
                 (rush_step){RUSH_STEP_SAVE, .result = place_in(work, placement->storage, region)});
    } else if (node->op != RUSH_OP_SCATTER) {
        save_input(work, placement->storage, at);
    }
}

static void add_band(assembler *work, int at, int count) {
    rush_band *band =
        rush_band_assemble(work->plan, work->schedule, &work->schedule->steps.items[at], count);
    need(work, band->units);
    if (band->draw.node) rush_node_each_expr(band->draw.node, need, work);
    RUSH_EACH (bytes, band->tile_bytes) need(work, *bytes);
    RUSH_EACH (launch, band->launches) {
        need(work, (*launch)->rows);
        need(work, (*launch)->elements);
        RUSH_EACH (number, (*launch)->source.numbers) need(work, *number);
        for (int k = 0; k < (*launch)->source.pointers.count; k++)
            need(work, (*launch)->pointers[k].offset);
    }
    add_step(work, (rush_step){RUSH_STEP_BAND, .band = band});
}

static void add_host_call(assembler *work, rush_step *step, int at) {
    const rush_node *node = step->node;
    for (int k = 0; k < node->input_count; k++) {
        const rush_storage *storage = storage_of(work, node->inputs[k]);
        if (node->host->writes[k]) save_input(work, storage, at);
        step->inputs[k] = place_in(work, storage, node->host->windows[k]);
    }
    /* A result's layout may depend on its own sizes, so the run evaluates that for itself. */
    RUSH_EACH (made, work->schedule->steps.items[at].made) {
        if ((*made)->op == RUSH_OP_WRITTEN) continue;
        int cell = (*made)->op == RUSH_OP_RESULT ? storage_of(work, *made)->cell : -1;
        RUSH_PUSH(work->arena, step->host_results, (rush_host_result){cell, *made});
    }
}

static void save_generators(assembler *work, const rush_node *node, int at) {
    int generators = node->host ? node->attr_count : rush_op_is(node->op, RUSH_DRAWS);
    for (int k = 0; at <= work->last_failure && k < generators; k++)
        add_step(work, (rush_step){RUSH_STEP_SAVE_GENERATOR, .number = (int)node->attrs[k]});
}

static void add_node(assembler *work, rush_node *node, int at) {
    const rush_placement *placement = rush_placement_of(work->schedule, node);
    if (node->op == RUSH_OP_STORE) {
        if (storage_of(work, node->inputs[0]) == placement->storage) return;
        save_input(work, placement->storage, at);
        add_copy(work, place_of_input(work, placement->storage), node->inputs[0]);
        return;
    }
    if (node->op == RUSH_OP_COPY) {
        add_copy(work, place_of(work, node), node->inputs[0]);
        return;
    }
    save_generators(work, node, at);
    rush_step step = {RUSH_STEP_NODE, .node = node,
                      .inputs = RUSH_NEW(work->arena, rush_place, node->input_count)};
    if (node->host) add_host_call(work, &step, at);
    for (int k = 0; !node->host && k < node->input_count; k++)
        step.inputs[k] = place_of(work, node->inputs[k]);
    if (!rush_op_is(node->op, RUSH_NO_TENSOR)) step.result = place_of(work, node);
    step.undoable = node->op == RUSH_OP_SCATTER && needs_saving(work, placement->storage, at + 1);
    step.writes_own_memory =
        node->op == RUSH_OP_SCATTER && !step.undoable && placement->storage->home == RUSH_IN_ARENA;
    step.discarded = rush_op_is(node->op, RUSH_DRAWS) && !node->input_count &&
                     node->op != RUSH_OP_NUMPY_DRAW && !placement->demanded &&
                     placement->last_read < 0;
    rush_node_each_expr(node, need, work);
    add_step(work, step);
}

static void add_event(assembler *work, const rush_storage *storage, const rush_expr *bytes) {
    RUSH_PUSH(&work->scratch, work->plan->lifetimes,
              (rush_event){work->plan->steps.count, storage->cell, bytes});
}

/* What stays inside a chain gets memory between its members, in case they run one by one. */
static void add_births(assembler *work, int at, int end) {
    for (; at < end; at++) {
        RUSH_EACH (each, work->born[at + 1]) {
            const rush_storage *storage = *each;
            if (storage->stays_in_chain != work->in_group) continue;
            if (!storage->needs_handle) {
                add_event(work, storage, rush_bytes_of(work->schedule->pool, storage->shape));
                continue;
            }
            rush_place place = place_in(work, storage, window_through(work, storage->shape, NULL));
            add_step(work, (rush_step){RUSH_STEP_ALLOCATE, .result = place});
        }
    }
}

static void add_deaths(assembler *work, int at, int end) {
    for (; at < end; at++) {
        RUSH_EACH (each, work->dying[at]) {
            const rush_storage *storage = *each;
            if (storage->stays_in_chain != work->in_group) continue;
            if (storage->needs_handle || storage->home == RUSH_IN_RESULT)
                add_step(work, (rush_step){RUSH_STEP_RELEASE, .result.cell = storage->cell});
            else
                add_event(work, storage, NULL);
        }
    }
}

static void add_work(assembler *work, int at) {
    const rush_scheduled *step = &work->schedule->steps.items[at];
    if (step->draw) save_generators(work, step->draw, at);
    if (step->kernel)
        add_band(work, at, rush_band_end(work->schedule, at) - at);
    else if (!step->handed_over)
        add_node(work, step->node, at);
}

static void add_group(assembler *work, const rush_group *group) {
    work->in_group = true;
    add_step(work, (rush_step){.kind = group->units ? RUSH_STEP_CHAIN : RUSH_STEP_BUNDLE});
    const int first = work->plan->steps.count;
    for (int at = group->first, end; at < group->end; at = end) {
        end = rush_band_end(work->schedule, at);
        add_births(work, at, end);
        add_work(work, at);
        add_deaths(work, at, end);
    }
    rush_step *head = &work->plan->steps.items[first - 1];
    head->number = work->plan->steps.count - first;
    if (group->units) {
        head->chain = rush_chain_assemble(work->schedule, group, head + 1, head->number);
        need(work, group->units);
        RUSH_EACH (value, head->chain->passing) need(work, value->bytes);
        RUSH_EACH (bytes, head->chain->buffer_bytes) need(work, *bytes);
    }
    head->evaluate = take_pending(work);
    work->in_group = false;
}

static void add_steps(assembler *work) {
    const rush_scheduled *steps = work->schedule->steps.items;
    add_births(work, -1, 0);
    for (int at = 0, end; at < work->schedule->steps.count; at = end) {
        const rush_group *group = steps[at].group;
        end = group ? group->end : rush_band_end(work->schedule, at);
        for (int i = at; i < end; i++) {
            add_births(work, i, i + 1);
            RUSH_EACH (node, steps[i].made) prepare_write(work, *node, at);
        }
        if (group)
            add_group(work, group);
        else
            add_work(work, at);
        for (int i = at; i < end; i++) work->steps_after[i] = work->plan->steps.count;
        add_deaths(work, at, end);
    }
}

static void note_lifetime(assembler *work, const rush_storage *storage) {
    if (storage->home == RUSH_IN_ARENA)
        RUSH_PUSH(&work->scratch, work->born[storage->first + 1], storage);
    if (!storage->exported && storage->last >= 0)
        RUSH_PUSH(&work->scratch, work->dying[storage->last], storage);
}

static void link_storage(assembler *work, const rush_storage *storage) {
    rush_exprs *pool = work->schedule->pool;
    rush_link link = {.cell = storage->cell, .home = storage->home, .number = storage->number};
    if ((storage->home == RUSH_IN_ARENA && storage->needs_handle) ||
        storage->home == RUSH_IN_RESULT) {
        note_lifetime(work, storage);
        return;
    }
    if (storage->home == RUSH_IN_TILE) return;
    if (storage->home == RUSH_IN_CONSTANT) {
        link.constant = storage->shape->data;
        link.constant_bytes = storage->shape->data_size;
    }
    if (storage->home == RUSH_IN_ARENA) {
        rush_slot *slot = &work->plan->slots.items[link.number = storage->slot];
        const rush_expr *bytes = rush_bytes_of(pool, storage->shape);
        *slot = (rush_slot){rush_expr2(pool, RUSH_EXPR_MAX, slot->bytes, bytes), storage->exported};
        link.dtype = storage->shape->dtype;
        if (rush_is_constant(bytes) && bytes->value.i <= RUSH_LARGE_BLOCK)
            link.count = (int)(bytes->value.i / rush_dtype_size(link.dtype));
    }
    RUSH_PUSH(&work->scratch, work->plan->imports, link);
}

static bool may_be_large(const rush_expr *bytes) {
    return !rush_is_constant(bytes) || bytes->value.i >= RUSH_LARGE_VALUE;
}

static bool may_be_large_block(const rush_plan *plan) {
    size_t total = 0;
    RUSH_EACH (slot, plan->slots) {
        if (slot->kept) continue;
        if (!rush_is_constant(slot->bytes)) return true;
        total += rush_skewed((size_t)slot->bytes->value.i);
        if (total > RUSH_LARGE_BLOCK) return true;
    }
    return false;
}

static void note_pooled_values(assembler *work) {
    const bool large = may_be_large_block(work->plan);
    RUSH_EACH (link, work->plan->imports) {
        if (link->home != RUSH_IN_ARENA) continue;
        const rush_slot *slot = &work->plan->slots.items[link->number];
        if (!may_be_large(slot->bytes) || !(large || slot->kept)) continue;
        const rush_storage *storage = work->schedule->storages.items[link->cell];
        need(work, rush_bytes_of(work->schedule->pool, storage->shape));
        note_lifetime(work, storage);
    }
}

static void note_last_uses(const assembler *work) {
    RUSH_EACH (link, work->plan->imports) {
        const rush_storage *storage = work->schedule->storages.items[link->cell];
        if (link->home != RUSH_IN_PARAMETER ||
            !may_be_large(rush_bytes_of(work->schedule->pool, storage->shape)))
            continue;
        bool ends = storage->last >= 0 && !storage->exported;
        link->needed_until = ends ? work->steps_after[storage->last] : INT_MAX;
    }
}

/* A carried value has a handle on some ways into its join, and is given one here on the others. */
static void add_adoptions(assembler *work) {
    for (int k = 0; k < work->plan->imports.count; k++) {
        const rush_storage *storage =
            work->schedule->storages.items[work->plan->imports.items[k].cell];
        if (storage->home != RUSH_IN_PARAMETER || !storage->needs_handle ||
            work->plan->body.parameters.items[storage->number]->op != RUSH_OP_ARGUMENT)
            continue;
        rush_place place = place_in(work, storage, window_through(work, storage->shape, NULL));
        add_step(work, (rush_step){RUSH_STEP_ADOPT, .result = place, .number = k});
    }
}

static void plan_entry(assembler *work, const rush_block *block) {
    rush_plan *plan = work->plan;
    RUSH_EACH (condition, block->conditions) {
        need(work, *condition);
        RUSH_PUSH(work->arena, plan->conditions, take_pending(work));
    }
    for (int k = 0; k < work->schedule->slot_count; k++)
        RUSH_PUSH(work->arena, plan->slots, (rush_slot){rush_int(work->schedule->pool, 0), false});
    RUSH_EACH (storage, work->schedule->storages) link_storage(work, *storage);
    RUSH_EACH (slot, plan->slots) need(work, slot->bytes);
    note_pooled_values(work);
    plan->on_entry = take_pending(work);
}

static void plan_exit(assembler *work, const rush_block *block, const int *result_exports) {
    rush_plan *plan = work->plan;
    rush_node *const *exports = plan->body.exports.items;
    for (int k = 0; !block->returns && !block->jump && k < plan->body.exports.count; k++) {
        const rush_storage *storage = storage_of(work, exports[k]);
        RUSH_PUSH(work->arena, plan->exports,
                  (rush_link){storage->cell, storage->home, k, .source = storage->number});
    }
    for (int k = 0; k < block->results.tensors.count; k++)
        RUSH_PUSH(&work->scratch, plan->results,
                  place_in(work, storage_of(work, exports[result_exports[k]]),
                           *block->results.tensors.items[k].window));
    RUSH_EACH (number, block->results.numbers) need(work, *number);
    plan->on_exit = take_pending(work);
}

void rush_plan_assemble(rush_plan *plan, const rush_schedule *schedule, const rush_block *block,
                        const int *result_exports) {
    assembler work = {.plan = plan, .arena = schedule->arena, .schedule = schedule};
    int steps = schedule->steps.count;
    plan->cell_count = schedule->storages.count;
    work.saved = RUSH_NEW(&work.scratch, bool, plan->cell_count);
    work.born = RUSH_NEW(&work.scratch, storage_list, steps + 1);
    work.dying = RUSH_NEW(&work.scratch, storage_list, steps);
    work.steps_after = RUSH_NEW(&work.scratch, int, steps);
    work.last_failure = block->returns ? steps - 1 : INT_MAX;
    while (block->returns && work.last_failure >= 0 &&
           !may_fail(&schedule->steps.items[work.last_failure]))
        work.last_failure--;
    plan_entry(&work, block);
    add_adoptions(&work);
    add_steps(&work);
    note_last_uses(&work);
    plan_exit(&work, block, result_exports);
    RUSH_MOVE_LIST(work.arena, plan->lifetimes);
    RUSH_MOVE_LIST(work.arena, plan->steps);
    RUSH_MOVE_LIST(work.arena, plan->imports);
    RUSH_MOVE_LIST(work.arena, plan->results);
    rush_arena_free(&work.scratch);
}
