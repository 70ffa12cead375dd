/* The tables by which the runtime takes bands and chains through their rows. */
#include "runtime/band.h"

static rush_pointer pointer_for(rush_band *band, const rush_schedule *schedule,
                                const rush_statement *access, rush_table *tiles) {
    rush_exprs *pool = schedule->pool;
    const rush_storage *storage = rush_placement_of(schedule, access->memory)->storage;
    const rush_expr *size = rush_int(pool, rush_dtype_size(access->dtype));
    rush_pointer pointer = {storage->cell, rush_mul(pool, access->offset, size), .tile = -1};
    if (storage->home != RUSH_IN_TILE) return pointer;
    const int *tile = rush_table_find(tiles, (uintptr_t)storage, NULL, NULL);
    pointer.tile = tile ? *tile : band->tile_bytes.count;
    if (tile) return pointer;
    rush_table_add(schedule->scratch, tiles, (uintptr_t)storage,
                   rush_arena_copy(schedule->scratch, &pointer.tile, sizeof pointer.tile));
    RUSH_PUSH(schedule->arena, band->tile_bytes, rush_bytes_of(pool, access->memory));
    return pointer;
}

static const rush_window *window_of(rush_plan *plan, rush_exprs *pool, const rush_node *value) {
    return rush_block_window(plan->owner, &(rush_window){.dtype = value->dtype,
                                                         .sizes = value->sizes,
                                                         .strides = value->strides,
                                                         .offset = rush_int(pool, 0)});
}

static rush_source source_of(const rush_schedule *schedule, const rush_kernel *kernel) {
    rush_arena arena = {0};
    rush_source source = rush_print_c(&arena, kernel);
    source.body = rush_graph_text(schedule->graph, source.body);
    RUSH_MOVE_LIST(&schedule->body->block->arena, source.pointers);
    RUSH_MOVE_LIST(schedule->arena, source.numbers);
    rush_arena_free(&arena);
    return source;
}

static int copied_bytes(const rush_kernel *kernel, const rush_accesses *pointers) {
    if (kernel->extents.rank != 1 || kernel->statements.count != 2 || pointers->count != 2)
        return 0;
    const rush_statement *load = pointers->items[0], *store = pointers->items[1];
    const bool copies = load->op == RUSH_OP_LOAD && store->op == RUSH_OP_STORE &&
                        !store->bypasses && rush_is(load->strides.at[0], 1) &&
                        rush_is(store->strides.at[0], 1);
    return copies && load->dtype == store->dtype && rush_dtype_size(load->dtype) <= 8
               ? (int)rush_dtype_size(load->dtype)
               : 0;
}

static void add_launch(rush_plan *plan, rush_band *band, const rush_schedule *schedule,
                       rush_kernel *kernel, rush_table *tiles) {
    rush_arena *arena = schedule->arena;
    rush_launch *launch = RUSH_NEW(arena, rush_launch, 1);
    *launch = (rush_launch){.kernel = kernel,
                            .summary = rush_summarize(schedule, kernel),
                            .source = source_of(schedule, kernel),
                            .scalars = rush_scalarize(schedule, kernel),
                            .rows = rush_kernel_rows(schedule->pool, kernel),
                            .elements = rush_dims_product(schedule->pool, &kernel->extents),
                            .is_static = rush_dims_constant(&kernel->extents)};
    launch->copied_bytes = copied_bytes(kernel, &launch->source.pointers);
    launch->pointers = RUSH_NEW(arena, rush_pointer, launch->source.pointers.count);
    for (int k = 0; k < launch->source.pointers.count; k++) {
        const rush_statement *access = launch->source.pointers.items[k];
        launch->pointers[k] = pointer_for(band, schedule, access, tiles);
        launch->pointers[k].memory = window_of(plan, schedule->pool, access->memory);
        launch->is_static &=
            rush_is_constant(access->offset) && rush_dims_constant(&access->strides);
        if (access->varies == (1U << kernel->extents.rank) - 1 &&
            !rush_op_is(access->op, RUSH_REDUCES))
            launch->bytes_per_element += (int)rush_dtype_size(access->dtype);
        if (!rush_kernel_is_total(kernel) || !rush_op_is(access->op, RUSH_REDUCES)) continue;
        launch->pointers[k].partial = access;
        band->partial_count++;
    }
    RUSH_PUSH(arena, band->launches, launch);
    RUSH_PUSH(arena, plan->sources, &launch->source);
}

rush_band *rush_band_assemble(rush_plan *plan, const rush_schedule *schedule,
                              const rush_scheduled *steps, int count) {
    rush_band *band = RUSH_NEW(schedule->arena, rush_band, 1);
    rush_table tiles = {0};
    band->units = rush_band_units(schedule->pool, steps, count);
    for (int i = 0; i < count; i++) add_launch(plan, band, schedule, steps[i].kernel, &tiles);
    if (steps->draw) {
        const rush_statement store = {.dtype = steps->draw->dtype,
                                      .memory = steps->draw,
                                      .offset = rush_int(schedule->pool, 0)};
        band->draw.node = steps->draw;
        band->draw.count = steps->draw->sizes.at[0];
        band->draw.pointer = pointer_for(band, schedule, &store, &tiles);
        band->draw.price = rush_draw_price_of(steps->draw);
    }
    band->is_small = rush_band_is_small(band);
    return band;
}

/* Whether a kernel counts on being cut between vectors, and its units do not see to that. */
static bool needs_granule(const rush_band *band, const rush_expr *units) {
    RUSH_EACH (launch, band->launches) {
        if ((*launch)->kernel->whole_vectors &&
            !rush_units_are_whole_vectors((*launch)->rows, units))
            return true;
    }
    return false;
}

rush_chain *rush_chain_assemble(const rush_schedule *schedule, const rush_group *group,
                                const rush_step *members, int count) {
    rush_exprs *pool = schedule->pool;
    rush_chain *chain = RUSH_NEW(schedule->arena, rush_chain, 1);
    *chain = (rush_chain){.units = group->units, .granule = 1};
    for (int k = 0; k < count; k++)
        if (members[k].band && needs_granule(members[k].band, group->units))
            chain->granule = RUSH_MOST_LANES;
    int *slots = RUSH_NEW(schedule->scratch, int, group->inner.count); /* by buffer */
    RUSH_EACH (storage, group->inner) {
        rush_passing value = {(*storage)->cell, rush_bytes_of(pool, (*storage)->shape), 0};
        while (value.buffer < chain->buffer_bytes.count && slots[value.buffer] != (*storage)->slot)
            value.buffer++;
        if (value.buffer == chain->buffer_bytes.count)
            RUSH_PUSH(schedule->arena, chain->buffer_bytes, value.bytes);
        slots[value.buffer] = (*storage)->slot;
        const rush_expr **bytes = &chain->buffer_bytes.items[value.buffer];
        *bytes = rush_expr2(pool, RUSH_EXPR_MAX, *bytes, value.bytes);
        RUSH_PUSH(schedule->arena, chain->passing, value);
    }
    return chain;
}
