/* The memory of a block's values. A small block gets all of it as it is entered. In a large one,
 * and wherever a large value outlives its block, each value has memory only while it is needed. */
#include <limits.h>

#include "runtime/program.h"
#include "support/pool.h"

void rush_release_cell(rush_frame *frame, rush_cell *cell) {
    if (!cell->owned) return;
    cell->owned = false;
    if (cell->handle)
        frame->host->release(frame->host, cell->handle);
    else
        rush_pool_give(cell->data);
}

void rush_release_cells(rush_frame *frame) {
    for (int k = frame->cell_count - 1; k >= 0; k--)
        if (frame->cells[k].owned) rush_release_cell(frame, &frame->cells[k]);
    frame->cell_count = 0;
}

void rush_release_kept(rush_frame *frame) {
    while (frame->owners.count)
        rush_release_cell(frame, &frame->kept[frame->owners.items[--frame->owners.count]]);
}

void rush_keep_cell(rush_frame *frame, rush_cell *cell, int place) {
    if (cell->owned) RUSH_PUSH(&frame->arena, frame->owners, place);
    frame->kept[place] = *cell;
    cell->owned = false;
}

static size_t bytes_in(const rush_frame *frame, const rush_slot *slot) {
    return (size_t)rush_value(slot->bytes, frame->values).i;
}

/* Any value that outlives its block may be carried across a jump, which a stack cannot allow. */
static bool take_kept_slot(rush_frame *frame, size_t bytes, char **place) {
    *place = frame->program->has_joins ? rush_carried_take(&frame->carried, bytes)
                                       : rush_scratch_take(rush_skewed(bytes));
    return *place;
}

/* Leaves NULL for each slot whose values come from the pool, and then starts the cursor. */
static bool take_slots(rush_frame *frame, const rush_plan *plan, char **places,
                       rush_scratch_mark *temporary) {
    size_t small = 0, all = 0;
    for (int k = 0; k < plan->slots.count; k++) {
        const size_t bytes = bytes_in(frame, &plan->slots.items[k]);
        places[k] = NULL;
        if (!plan->slots.items[k].kept) {
            if (__builtin_add_overflow(all, rush_skewed(bytes), &all)) return false;
            if (bytes < RUSH_LARGE_VALUE) small += rush_skewed(bytes);
        } else if (bytes >= RUSH_LARGE_VALUE) {
            frame->cursor.lifetime = 0;
        } else if (!take_kept_slot(frame, bytes, &places[k])) {
            return false;
        }
    }
    *temporary = rush_scratch_save();
    if (!all) return true;
    const bool large = all > RUSH_LARGE_BLOCK;
    /* A write that nothing undoes may come before a birth, so a lack of memory must show now. */
    if (large && !rush_pool_could_hold(all)) return false;
    if (large) frame->cursor.lifetime = 0;
    char *next = rush_scratch_take(large ? small : all);
    if (!next) return false;
    for (int k = 0; k < plan->slots.count; k++) {
        const size_t bytes = bytes_in(frame, &plan->slots.items[k]);
        if (plan->slots.items[k].kept || (large && bytes >= RUSH_LARGE_VALUE)) continue;
        places[k] = next;
        next += rush_skewed(bytes);
    }
    return true;
}

bool rush_fill_cells(rush_frame *frame, const rush_plan *plan, rush_scratch_mark *temporary) {
    char *slots[plan->slots.count + 1];
    frame->cursor = (rush_cursor){.lifetime = plan->lifetimes.count};
    if (!take_slots(frame, plan, slots, temporary)) return false;
    if (frame->cursor.lifetime == plan->lifetimes.count && !plan->drops.count)
        frame->cursor.due = INT_MAX;
    frame->cell_count = plan->cell_count;
    RUSH_EACH (link, plan->imports) {
        rush_cell *cell = &frame->cells[link->cell];
        if (link->home == RUSH_IN_INPUT) {
            *cell = frame->inputs[link->number];
        } else if (link->home == RUSH_IN_PARAMETER) {
            const rush_cell *kept = &frame->kept[link->number];
            *cell = (rush_cell){kept->data, kept->handle, false};
        } else {
            *cell = (rush_cell){.data = link->home == RUSH_IN_ARENA ? slots[link->number]
                                                                    : (char *)link->constant};
        }
    }
    return true;
}

bool rush_move_cursor(rush_frame *frame, const rush_plan *plan, int step) {
    rush_cursor *at = &frame->cursor;
    at->due = INT_MAX;
    for (; at->drop < plan->drops.count; at->drop++) {
        const rush_event *event = &plan->drops.items[at->drop];
        if (event->step > step) {
            at->due = event->step;
            break;
        }
        rush_release_cell(frame, &frame->kept[event->number]);
    }
    for (; at->lifetime < plan->lifetimes.count; at->lifetime++) {
        const rush_event *event = &plan->lifetimes.items[at->lifetime];
        if (event->step > step) {
            at->due = RUSH_MIN(at->due, event->step);
            break;
        }
        rush_cell *cell = &frame->cells[event->number];
        if (!event->bytes) rush_release_cell(frame, cell);
        /* A birth that has been passed was inside a chain, whose workers had room for it. */
        if (!event->bytes || event->step < step || cell->data) continue;
        cell->data = rush_pool_take((size_t)rush_value(event->bytes, frame->values).i);
        cell->owned = cell->data;
        if (!cell->data) return false;
    }
    return true;
}
