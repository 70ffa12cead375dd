/* Tells the caches what large kernels are about to do. No hint changes a result. */
#include "schedule/slabs.h"

static const double WORTH_PREFETCHING = 1 << 17, BEYOND_CACHES = 1 << 21; /* elements */

/* Bytes that a band moves. Where they fit the last cache, bypassing it is several times slower. */
static const double WORTH_BYPASSING = 48 << 20;

static bool streams(const rush_schedule *schedule, const rush_kernel *kernel,
                    const rush_statement *load) {
    return load->op == RUSH_OP_LOAD && load->varies == (1U << kernel->extents.rank) - 1 &&
           rush_is(load->strides.at[kernel->vector_loop], 1) &&
           rush_goes_by_slabs(schedule->pool, kernel, load);
}

/* The first kernel to read a tile waits for memory. If another reads it again, that one can fetch
 * the next tile while it computes. A cheap one has no time for that, unless the wait is long. */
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
            if (seen && (rush_kernel_is_costly(kernel) ||
                         rush_typical_count(&kernel->extents) >= BEYOND_CACHES))
                second = load;
        }
        seen |= reads;
    }
    if (second) second->prefetches = true;
}

/* Whether the store fills whole cache lines of a value that its band does not touch again. */
static bool may_bypass(const rush_schedule *schedule, const rush_kernel *kernel,
                       const rush_statement *store, int first, int end) {
    const int last = kernel->extents.rank - 1;
    const rush_storage *storage = rush_storage_of(schedule, store);
    if (store->dtype != RUSH_F32 || kernel->wide || kernel->vector_loop != last ||
        storage->home != RUSH_IN_ARENA || !rush_dims_constant(&kernel->extents) ||
        !rush_is(store->strides.at[last], 1) || !rush_is_whole_vectors(store->offset) ||
        (last && !rush_is_whole_vectors(kernel->extents.at[last])))
        return false;
    for (int d = 0; d < last; d++)
        if (!rush_is_whole_vectors(store->strides.at[d])) return false;
    for (int i = first; i < end; i++) {
        RUSH_EACH (load, schedule->steps.items[i].kernel->statements) {
            if (load->op == RUSH_OP_LOAD && rush_storage_of(schedule, load) == storage)
                return false;
        }
    }
    return true;
}

static bool overflows_cache(const rush_schedule *schedule, int first, int end) {
    rush_table seen = {0};
    double bytes = 0;
    for (const rush_scheduled *step = &schedule->steps.items[first];
         step < &schedule->steps.items[end]; step++) {
        double elements = rush_typical_count(&step->kernel->extents);
        if (elements < WORTH_PREFETCHING) continue;
        RUSH_EACH (access, step->kernel->statements) {
            const rush_storage *storage = rush_storage_of(schedule, access);
            if (!storage || storage->home == RUSH_IN_TILE ||
                rush_table_find(&seen, (uintptr_t)storage, NULL, NULL))
                continue;
            rush_table_add(schedule->scratch, &seen, (uintptr_t)storage, storage);
            bytes += fmin(rush_typical_count(&access->memory->sizes), 2 * elements) *
                     (double)rush_dtype_size(access->dtype);
        }
    }
    return bytes >= WORTH_BYPASSING;
}

static void hint_band(const rush_schedule *schedule, int first, int end) {
    const rush_group *group = schedule->steps.items[first].group;
    const bool overflows = !(group && group->units) && overflows_cache(schedule, first, end);
    for (int i = first; i < end; i++) {
        const rush_kernel *kernel = schedule->steps.items[i].kernel;
        if (rush_typical_count(&kernel->extents) < WORTH_PREFETCHING) continue;
        RUSH_EACH (access, kernel->statements) {
            if (access->op == RUSH_OP_LOAD &&
                rush_placement_of(schedule, access->memory)->ready < first)
                prefetch_for(schedule, access->memory, first, end);
            if (access->op == RUSH_OP_STORE && overflows)
                access->bypasses = may_bypass(schedule, kernel, access, first, end);
        }
    }
}

void rush_add_hints(const rush_schedule *schedule) {
    for (int first = 0, end; first < schedule->steps.count; first = end) {
        end = rush_band_end(schedule, first);
        if (schedule->steps.items[first].kernel) hint_band(schedule, first, end);
    }
}
