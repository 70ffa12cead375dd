/* A band is a run of kernels that the runtime takes through their rows a tile at a time, in one
 * parallel region. It may begin each tile by drawing that tile's random values. */
#include "schedule/slabs.h"

enum {
    LONGEST_BAND = 24,
    FEWEST_UNITS = 8,
    FURTHEST_DRAW = 32, /* steps between a draw and its band */
    MOST_USES = 16,     /* elements of a kernel for each value that its band draws */
};

rush_draw_price rush_draw_price_of(const rush_node *node) {
    bool wide = node->dtype == RUSH_F64;
    switch (node->op) {
    case RUSH_OP_UNIFORM: return wide ? RUSH_PRICE_OF_PAIR : RUSH_PRICE_OF_WORD;
    case RUSH_OP_BERNOULLI: return RUSH_PRICE_OF_PAIR;
    case RUSH_OP_INTEGER: return RUSH_PRICE_OF_INTEGER;
    case RUSH_OP_NORMAL:
        return wide || node->attrs[1] || node->attrs[2] ? RUSH_PRICE_OF_LIBM : RUSH_PRICE_OF_NORMAL;
    case RUSH_OP_EXPONENTIAL: return wide ? RUSH_PRICE_OF_LIBM : RUSH_PRICE_OF_DIVISION;
    default: return (rush_draw_price){0};
    }
}

const rush_expr *rush_band_units(rush_exprs *pool, const rush_scheduled *steps, int count) {
    const rush_expr *units = rush_kernel_rows(pool, steps[0].kernel);
    for (int i = 1; units && i < count; i++)
        units = rush_common_units(pool, units, rush_kernel_rows(pool, steps[i].kernel));
    return units;
}

static bool can_join(const rush_schedule *schedule, const rush_scheduled *band, int count) {
    const rush_scheduled *step = &band[count];
    if (!step->kernel || !band->kernel || !rush_is_worth_tiling(&band->kernel->extents) ||
        count == LONGEST_BAND || rush_needs_preparation(schedule, step))
        return false;
    const rush_expr *units = rush_band_units(schedule->pool, band, count + 1);
    if (!units || rush_typical(units) < FEWEST_UNITS) return false;
    bool shares = false;
    for (int i = 0; i < count; i++)
        if (!rush_can_follow(schedule, band[i].kernel, step->kernel, &shares)) return false;
    return shares;
}

static bool stays_in_slabs(const rush_schedule *schedule, const rush_storage *storage, int first,
                           int end) {
    for (const rush_scheduled *step = &schedule->steps.items[first];
         step < &schedule->steps.items[end]; step++)
        if (!rush_keeps_to_slabs(schedule, step, step->kernel, storage)) return false;
    return true;
}

/* Whether the step reads or writes the storage, or depends on when a draw happens. */
static bool stops_draw(const rush_schedule *schedule, const rush_scheduled *step,
                       const rush_storage *storage) {
    if (step->node && rush_op_is(step->node->op, RUSH_EFFECT)) return true;
    for (int k = 0; step->node && k < step->node->input_count; k++)
        if (rush_placement_of(schedule, rush_memory_of(step->node->inputs[k]))->storage == storage)
            return true;
    RUSH_EACH (node, step->made) {
        if ((*node)->op == RUSH_OP_UPDATE &&
            rush_placement_of(schedule, rush_memory_of((*node)->inputs[0]))->storage == storage)
            return true;
    }
    for (int k = 0; step->kernel && k < step->kernel->statements.count; k++)
        if (rush_storage_of(schedule, &step->kernel->statements.items[k]) == storage) return true;
    return false;
}

static bool can_draw(const rush_schedule *schedule, const rush_node *draw, int first, int end) {
    const rush_scheduled *steps = schedule->steps.items;
    for (int i = first; i < end; i++)
        if (rush_needs_preparation(schedule, &steps[i]) ||
            rush_typical_count(&steps[i].kernel->extents) >
                MOST_USES * rush_typical_count(&draw->sizes))
            return false;
    const rush_expr *units = rush_band_units(schedule->pool, &steps[first], end - first);
    return rush_typical(units) >= FEWEST_UNITS &&
           rush_is_exact_multiple(schedule->pool, draw->sizes.at[0], units) &&
           stays_in_slabs(schedule, rush_placement_of(schedule, draw)->storage, first, end);
}

/* Leaves the draw at step `at` to the band that first reads it, if nothing stands between them. */
static void hand_over_draw(const rush_schedule *schedule, int at) {
    rush_scheduled *steps = schedule->steps.items;
    rush_node *draw = steps[at].node;
    rush_storage *storage = rush_placement_of(schedule, draw)->storage;
    if (!rush_is_worth_tiling(&draw->sizes) || storage->home != RUSH_IN_ARENA) return;
    int first = at + 1, last = RUSH_MIN(storage->last, schedule->steps.count - 1);
    last = RUSH_MIN(last, at + FURTHEST_DRAW);
    while (first <= last && !stops_draw(schedule, &steps[first], storage)) first++;
    if (first > last || !steps[first].kernel) return;
    while (steps[first].joins_band) first--;
    if (!can_draw(schedule, draw, first, rush_band_end(schedule, first))) return;
    steps[at].handed_over = true;
    steps[first].draw = draw;
    storage->first = first;
}

/* A value that never leaves the band needs room for one tile. The rest live through all of it. */
static void fit_lifetime(const rush_schedule *schedule, rush_storage *storage) {
    const rush_scheduled *steps = schedule->steps.items;
    if (storage->home != RUSH_IN_ARENA) return;
    bool inside = storage->first >= 0 && storage->last < schedule->steps.count &&
                  !storage->needs_handle &&
                  (storage->last > storage->first || steps[storage->first].draw == storage->shape);
    for (int i = storage->first + 1; inside && i <= storage->last; i++)
        inside = steps[i].joins_band;
    if (inside && stays_in_slabs(schedule, storage, storage->first, storage->last + 1))
        storage->home = RUSH_IN_TILE;
    while (storage->first > 0 && steps[storage->first].joins_band) storage->first--;
    if (storage->last >= 0 && storage->last < schedule->steps.count)
        storage->last = rush_band_end(schedule, storage->last) - 1;
}

static void finish_band(const rush_schedule *schedule, int first, int end) {
    const rush_scheduled *steps = schedule->steps.items;
    const rush_expr *units = rush_band_units(schedule->pool, &steps[first], end - first);
    for (int i = first; i < end; i++) {
        rush_kernel *kernel = steps[i].kernel;
        rush_kernel_unroll(&schedule->body->block->arena, schedule->pool, kernel);
        const rush_expr *rows = rush_kernel_rows(schedule->pool, kernel);
        /* The runtime cuts a lone kernel's rows between vectors. */
        kernel->whole_vectors = kernel->vector_loop == 0 && rush_is_whole_vectors(rows) &&
                                (end - first == 1 || rush_units_are_whole_vectors(rows, units));
    }
}

void rush_form_bands(rush_schedule *schedule) {
    rush_scheduled *steps = schedule->steps.items;
    for (int first = 0, end; first < schedule->steps.count; first = end) {
        for (end = first + 1;
             end < schedule->steps.count && can_join(schedule, &steps[first], end - first); end++)
            steps[end].joins_band = true;
        if (steps[first].kernel) finish_band(schedule, first, end);
    }
    for (int at = 0; at < schedule->steps.count; at++)
        if (steps[at].node && rush_draw_price_of(steps[at].node).value)
            hand_over_draw(schedule, at);
    RUSH_EACH (storage, schedule->storages) fit_lifetime(schedule, *storage);
}
