/* Liveness over the trees of blocks, from the leaves up. A value is dropped after the last step
 * that reads it, or else on entering a side that never does:
 *
 *     b1: x = ...; y = ...
 *       b2, if s0:     drop y; read x; drop x
 *       b3, if not s0: read y; drop y
 *         b4:          read x; drop x
 *
 * A jump lets go of all that it does not pass, so nothing is live beyond it. */
#include "runtime/drops.h"

#include <limits.h>
#include <stdlib.h>

typedef RUSH_LIST(int) place_list;

typedef struct {
    rush_arena *scratch;
    int *owners;     /* by place: the first that had its memory, which a block may write over */
    int *marks, now; /* by place: it is in the set at hand if the two are equal */
    int *last_steps; /* by place, for the block at hand */
    rush_table live; /* by block: the owners that it or a later block reads */
} analysis;

static void note_owners(analysis *work, const rush_block *block) {
    const rush_plan *plan = block->plan;
    RUSH_EACH (export, plan->exports) {
        work->owners[export->number] = export->number;
        if (export->home == RUSH_IN_PARAMETER)
            work->owners[export->number] = work->owners[export->source];
    }
}

static bool mark(analysis *work, int place) {
    const bool added = work->marks[place] != work->now;
    work->marks[place] = work->now;
    return added;
}

static place_list *live_in(const analysis *work, const rush_block *block) {
    return rush_table_find(&work->live, (uintptr_t)block, NULL, NULL);
}

static void add_drop(rush_plan *plan, int step, int place) {
    RUSH_PUSH(&plan->owner->arena, plan->drops, (rush_event){step, place, NULL});
}

static int by_step(const void *a, const void *b) {
    const rush_event *one = a, *other = b;
    return one->step != other->step ? one->step - other->step : one->number - other->number;
}

static void drop_on_entry(analysis *work, const rush_block *side, const place_list *held) {
    rush_plan *plan = side->plan;
    work->now++;
    RUSH_EACH (place, *live_in(work, side)) mark(work, *place);
    RUSH_EACH (place, *held) {
        if (mark(work, *place)) add_drop(plan, 0, *place);
    }
    if (plan->drops.count)
        qsort(plan->drops.items, (size_t)plan->drops.count, sizeof(rush_event), by_step);
}

/* Adds to `live`, whose places are marked, those that the block is last to read. */
static void drop_after_reading(analysis *work, rush_plan *plan, place_list *live) {
    const int read_later = live->count;
    RUSH_EACH (link, plan->imports) {
        if (link->home != RUSH_IN_PARAMETER || !link->needed_until) continue;
        const int place = work->owners[link->number];
        if (mark(work, place)) {
            RUSH_PUSH(work->scratch, *live, place);
            work->last_steps[place] = 0;
        }
        work->last_steps[place] = RUSH_MAX(work->last_steps[place], link->needed_until);
    }
    for (int k = read_later; k < live->count; k++)
        if (work->last_steps[live->items[k]] != INT_MAX)
            add_drop(plan, work->last_steps[live->items[k]], live->items[k]);
}

static void analyse(analysis *work, const rush_block *block) {
    rush_plan *plan = block->plan;
    place_list held = {0}, *live = RUSH_NEW(work->scratch, place_list, 1);
    work->now++;
    RUSH_EACH (side, block->successors) {
        RUSH_EACH (place, *live_in(work, *side)) {
            if (mark(work, *place)) RUSH_PUSH(work->scratch, held, *place);
        }
    }
    const int read_later = held.count;
    plan->drops.count = 0;
    drop_after_reading(work, plan, &held);
    work->now++;
    RUSH_EACH (export, plan->exports) mark(work, export->number);
    RUSH_EACH (place, held) {
        if (mark(work, *place)) RUSH_PUSH(work->scratch, *live, *place);
    }
    rush_table_add(work->scratch, &work->live, (uintptr_t)block, live);
    held.count = read_later;
    RUSH_EACH (side, block->successors) drop_on_entry(work, *side, &held);
}

void rush_plan_drops(rush_program *program, rush_arena *scratch) {
    analysis work = {.scratch = scratch,
                     .owners = RUSH_NEW(scratch, int, program->kept_count),
                     .marks = RUSH_NEW(scratch, int, program->kept_count),
                     .last_steps = RUSH_NEW(scratch, int, program->kept_count)};
    RUSH_LIST(const rush_block *) blocks = {0};
    for (const rush_block *block = &program->graph.root; (block = rush_block_next(block));) {
        RUSH_PUSH(scratch, blocks, block);
        note_owners(&work, block);
    }
    while (blocks.count) analyse(&work, blocks.items[--blocks.count]);
}
