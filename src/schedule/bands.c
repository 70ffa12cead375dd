/* A band is a run of kernels that the runtime takes through their rows a tile at a time, in one
 * parallel region. It is sound when everything that the band writes is touched slab by slab: the
 * same fraction of each kernel's rows touches the same stretch of that memory, and no other. */
#include "schedule/schedule.h"

enum { LONGEST_BAND = 24, FEWEST_UNITS = 8 };

/* Below this many elements a kernel's values stay in cache without any help. */
static const double WORTH_TILING = 1 << 14;
static const double WORTH_PREFETCHING = 1 << 17;

static bool is_exact_multiple(rush_exprs *pool, const rush_expr *a, const rush_expr *b) {
    return a == b || (!rush_is(b, 0) && rush_is(rush_expr2(pool, RUSH_EXPR_MOD, a, b), 0));
}

const rush_expr *rush_band_units(rush_exprs *pool, const rush_scheduled *steps, int count) {
    const rush_expr *units = rush_kernel_rows(pool, steps[0].kernel);
    for (int i = 1; i < count; i++) {
        const rush_expr *rows = rush_kernel_rows(pool, steps[i].kernel);
        if (is_exact_multiple(pool, rows, units)) continue;
        if (!is_exact_multiple(pool, units, rows)) return NULL;
        units = rows;
    }
    return units;
}

static rush_storage *storage_of(const rush_schedule *schedule, const rush_statement *statement) {
    return statement->memory ? rush_placement_of(schedule, statement->memory)->storage : NULL;
}

/* All of the access is in bounds, so if the rows span the memory, each stays within its slab. */
static bool goes_by_slabs(rush_exprs *pool, const rush_kernel *kernel,
                          const rush_statement *access) {
    if (access->op == RUSH_OP_LOAD && access->arg_count) return false;
    const rush_expr *extent = rush_dims_product(pool, &access->memory->sizes);
    if (access->dtype != access->memory->dtype ||
        !rush_is_gapless(pool, &access->memory->sizes, &access->memory->strides))
        return false;
    for (int d = 0; d < kernel->extents.rank; d++) {
        if (access->strides.at[d]->low < 0) return false;
        if (d >= kernel->row_loops) continue;
        if (rush_mul(pool, access->strides.at[d], kernel->extents.at[d]) != extent) return false;
        extent = access->strides.at[d];
    }
    return true;
}

/* Whether `kernel` may follow `earlier` in a band; notes if the two share memory. */
static bool can_follow(const rush_schedule *schedule, const rush_kernel *earlier,
                       const rush_kernel *kernel, bool *shares) {
    RUSH_EACH (access, kernel->statements) {
        const rush_storage *storage = storage_of(schedule, access);
        if (!storage) continue;
        RUSH_EACH (other, earlier->statements) {
            if (storage_of(schedule, other) != storage) continue;
            *shares = true;
            if ((rush_statement_writes(access) || rush_statement_writes(other)) &&
                !(goes_by_slabs(schedule->pool, kernel, access) &&
                  goes_by_slabs(schedule->pool, earlier, other)))
                return false;
        }
    }
    return true;
}

static bool is_large(const rush_kernel *kernel) {
    return !rush_dims_constant(&kernel->extents) ||
           rush_typical_count(&kernel->extents) >= WORTH_TILING;
}

static bool can_join(const rush_schedule *schedule, const rush_scheduled *band, int count) {
    const rush_scheduled *step = &band[count];
    if (!step->kernel || !band->kernel || !is_large(band->kernel) || count == LONGEST_BAND)
        return false;
    RUSH_EACH (node, step->made) {
        const rush_placement *placement = rush_placement_of(schedule, *node);
        /* The copy of its base, or the saving of an input, comes before the whole band. */
        if (placement->copies_base || ((*node)->op == RUSH_OP_UPDATE && placement->storage &&
                                       placement->storage->overwritten))
            return false;
    }
    const rush_expr *units = rush_band_units(schedule->pool, band, count + 1);
    if (!units || rush_typical(units) < FEWEST_UNITS) return false;
    bool shares = false;
    for (int i = 0; i < count; i++)
        if (!can_follow(schedule, band[i].kernel, step->kernel, &shares)) return false;
    return shares;
}

static bool stays_in_slabs(const rush_schedule *schedule, const rush_storage *storage) {
    for (int i = storage->first; i <= storage->last; i++) {
        const rush_kernel *kernel = schedule->steps.items[i].kernel;
        RUSH_EACH (node, schedule->steps.items[i].made) {
            const rush_placement *placement = rush_placement_of(schedule, *node);
            if (placement->copies_base && placement->storage == storage) return false;
        }
        RUSH_EACH (access, kernel->statements) {
            if (storage_of(schedule, access) == storage &&
                !goes_by_slabs(schedule->pool, kernel, access))
                return false;
        }
    }
    return true;
}

/* A value that never leaves the band needs room for one tile. The rest live through all of it. */
static void fit_lifetime(const rush_schedule *schedule, rush_storage *storage) {
    const rush_scheduled *steps = schedule->steps.items;
    if (storage->home != RUSH_IN_ARENA) return;
    bool inside = storage->first >= 0 && storage->last < schedule->steps.count &&
                  storage->last > storage->first && !storage->needs_handle;
    for (int i = storage->first + 1; inside && i <= storage->last; i++)
        inside = steps[i].joins_band;
    if (inside && stays_in_slabs(schedule, storage)) storage->home = RUSH_IN_TILE;
    while (storage->first > 0 && steps[storage->first].joins_band) storage->first--;
    while (storage->last < schedule->steps.count - 1 && steps[storage->last + 1].joins_band)
        storage->last++;
}

static bool streams(const rush_schedule *schedule, const rush_kernel *kernel,
                    const rush_statement *load) {
    return load->op == RUSH_OP_LOAD && load->varies == (1U << kernel->extents.rank) - 1 &&
           rush_is(load->strides.at[kernel->vector_loop], 1) &&
           goes_by_slabs(schedule->pool, kernel, load);
}

/* The first kernel to read a tile waits for memory. If another reads it again, that one can fetch
 * the next tile while it computes. */
static void prefetch_for(const rush_schedule *schedule, const rush_node *memory, int first,
                         int end) {
    rush_statement *second = NULL;
    bool seen = false;
    for (int i = first; i < end && !second; i++) {
        const rush_kernel *kernel = schedule->steps.items[i].kernel;
        bool reads = false;
        RUSH_EACH (load, kernel->statements) {
            if (load->memory != memory || !streams(schedule, kernel, load)) continue;
            reads = true;
            if (seen) second = load;
        }
        seen |= reads;
    }
    if (second) second->prefetches = true;
}

static void finish_band(const rush_schedule *schedule, int first, int end) {
    const rush_scheduled *steps = schedule->steps.items;
    const rush_expr *units = rush_band_units(schedule->pool, &steps[first], end - first);
    for (int i = first; i < end; i++) {
        rush_kernel *kernel = steps[i].kernel;
        rush_kernel_unroll(schedule->arena, schedule->pool, kernel);
        const rush_expr *rows = rush_kernel_rows(schedule->pool, kernel);
        /* The runtime cuts a lone kernel's rows between vectors. */
        kernel->whole_vectors =
            kernel->vector_loop == 0 && rush_is_whole_vectors(rows) &&
            (end - first == 1 || (rush_is_constant(units) && units->value.i &&
                                  rows->value.i / units->value.i % RUSH_MOST_LANES == 0));
        if (rush_typical_count(&kernel->extents) < WORTH_PREFETCHING) continue;
        RUSH_EACH (load, kernel->statements) {
            if (load->op == RUSH_OP_LOAD &&
                rush_placement_of(schedule, load->memory)->ready < first)
                prefetch_for(schedule, load->memory, first, end);
        }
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
    RUSH_EACH (storage, schedule->storages) fit_lifetime(schedule, *storage);
}
