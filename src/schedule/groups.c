/* Finds the neighbouring bands and matmuls that can share one parallel region. */
#include "kernels/choice.h"
#include "passes/reuse.h"
#include "schedule/slabs.h"

enum {
    LONGEST_CHAIN = 64, /* kernels and matmuls */
    LONGEST_BUNDLE = 256,
    LARGEST_BUNDLE = 16 << 20, /* in bytes of new values, while none of the old ones can die */
    FEWEST_UNITS = 16,
};

static const double FEWEST_PRODUCTS = 1 << 14; /* of a matmul in a chain */

typedef struct {
    rush_schedule *schedule;
    const rush_kernel **accesses; /* by step: its kernel, or one like it; NULL if no chain has it */
    int *read_in, *written_in;    /* by cell: the end of the last band that did so */
} grouper;

static rush_statement access_to(rush_exprs *pool, rush_op op, rush_node *node, uint32_t loops) {
    rush_dims strides = node->strides;
    if (node->op == RUSH_OP_VIEW)
        rush_map_address(pool, node->map, &node->inputs[0]->strides, &strides);
    rush_statement access = {.op = op, .dtype = node->dtype, .memory = rush_memory_of(node)};
    for (int d = 0; loops >> d; d++)
        if (loops >> d & 1) access.strides.at[access.strides.rank++] = strides.at[d];
    return access;
}

static bool may_be_cut_by_rows(const rush_node *matmul) {
    const rush_dims *a = &matmul->inputs[0]->sizes;
    if (!rush_dims_constant(a) || !rush_dims_constant(&matmul->sizes)) return true;
    double k = rush_typical(a->at[a->rank - 1]), n = rush_typical(matmul->sizes.at[a->rank - 1]);
    double m = rush_typical_count(a) / fmax(k, 1);
    return m >= 2 * RUSH_CHAIN_ROWS && m * n * k >= FEWEST_PRODUCTS &&
           rush_is_cheaper_by_rows(m, n, k, 2);
}

/* A kernel that touches memory as the matmul does. Every row reads all of the right-hand side. */
static const rush_kernel *kernel_like(const grouper *work, rush_node *matmul) {
    rush_exprs *pool = work->schedule->pool;
    rush_kernel *kernel = RUSH_NEW(work->schedule->scratch, rush_kernel, 1);
    const int last = matmul->sizes.rank - 1;
    uint32_t loops = 1U << last;
    for (int d = 0; d < last; d++) {
        if (rush_is(matmul->sizes.at[d], 1)) continue;
        kernel->extents.at[kernel->row_loops++] = matmul->sizes.at[d];
        loops |= 1U << d;
    }
    kernel->extents.at[kernel->row_loops] = matmul->sizes.at[last];
    kernel->extents.rank = kernel->row_loops + 1;
    RUSH_PUSH(work->schedule->scratch, kernel->statements,
              access_to(pool, RUSH_OP_STORE, matmul, loops));
    for (int k = 0; k < matmul->input_count; k++) {
        rush_statement load = access_to(pool, RUSH_OP_LOAD, matmul->inputs[k], k ? 0 : loops);
        load.arg_count = k > 0;
        RUSH_PUSH(work->schedule->scratch, kernel->statements, load);
    }
    return kernel;
}

static const rush_kernel *accesses_of(const grouper *work, const rush_scheduled *step) {
    if (step->kernel) return step->draw || rush_kernel_is_total(step->kernel) ? NULL : step->kernel;
    return step->node->op == RUSH_OP_MATMUL && may_be_cut_by_rows(step->node)
               ? kernel_like(work, step->node)
               : NULL;
}

/* The units of the chain with the steps up to `end` added, or NULL if they cannot join it. */
static const rush_expr *extend_chain(const grouper *work, const rush_group *chain, int end) {
    const rush_schedule *schedule = work->schedule;
    const rush_expr *units = chain->units;
    bool shares = chain->first == chain->end;
    if (end - chain->first > LONGEST_CHAIN) return NULL;
    for (int at = chain->end; at < end; at++) {
        const rush_kernel *kernel = work->accesses[at];
        if (!kernel ||
            (at > chain->first && rush_needs_preparation(schedule, &schedule->steps.items[at])))
            return NULL;
        const rush_expr *rows = rush_kernel_rows(schedule->pool, kernel);
        units = units ? rush_common_units(schedule->pool, units, rows) : rows;
        if (!units || rush_typical(units) < FEWEST_UNITS) return NULL;
        for (int earlier = chain->first; earlier < chain->end; earlier++)
            if (!rush_can_follow(schedule, work->accesses[earlier], kernel, &shares)) return NULL;
    }
    return shares ? units : NULL;
}

static void add_group(const rush_schedule *schedule, rush_group found) {
    rush_group *group = rush_arena_copy(schedule->scratch, &found, sizeof found);
    for (int at = found.first; at < found.end; at++) schedule->steps.items[at].group = group;
}

/* Returns where to look next. */
static int form_chain(const grouper *work, int first) {
    const rush_schedule *schedule = work->schedule;
    rush_group chain = {.first = first, .end = first};
    bool multiplies = false;
    while (chain.end < schedule->steps.count) {
        int end = rush_band_end(schedule, chain.end);
        const rush_expr *units = extend_chain(work, &chain, end);
        if (!units) break;
        multiplies |= schedule->steps.items[chain.end].node != NULL;
        chain.units = units;
        chain.end = end;
    }
    int next = rush_band_end(schedule, first);
    if (multiplies && chain.end > next) add_group(schedule, chain);
    return RUSH_MAX(next, chain.end);
}

/* Whether the band from `at` to `end` can run beside the steps from `first` on. */
static bool can_bundle(const grouper *work, int first, int at, int end) {
    const rush_scheduled *steps = work->schedule->steps.items;
    if (!steps[at].kernel || steps[at].draw || steps[at].group) return false;
    for (int i = at; at > first && i < end; i++) {
        if (rush_needs_preparation(work->schedule, &steps[i])) return false;
        RUSH_EACH (access, steps[i].kernel->statements) {
            const rush_storage *storage = rush_storage_of(work->schedule, access);
            if (storage &&
                (work->written_in[storage->cell] > first ||
                 (rush_statement_writes(access) && work->read_in[storage->cell] > first)))
                return false;
        }
    }
    return true;
}

static double bytes_born(const rush_schedule *schedule, int first, int end) {
    double bytes = 0;
    for (int at = first; at < end; at++) {
        RUSH_EACH (node, schedule->steps.items[at].made) {
            const rush_storage *storage = rush_placement_of(schedule, *node)->storage;
            if (storage && storage->home == RUSH_IN_ARENA && storage->first >= first)
                bytes += rush_assumed_bytes(*node);
        }
    }
    return bytes;
}

static int form_bundle(const grouper *work, int first) {
    const rush_schedule *schedule = work->schedule;
    double nanoseconds = 0, bytes = 0;
    int at = first, bands = 0;
    for (; at < schedule->steps.count && bands < LONGEST_BUNDLE; bands++) {
        int end = rush_band_end(schedule, at);
        bytes += bytes_born(schedule, at, end);
        if (bytes > LARGEST_BUNDLE || !can_bundle(work, first, at, end)) break;
        for (; at < end; at++) {
            const rush_kernel *kernel = schedule->steps.items[at].kernel;
            nanoseconds += kernel->cost * rush_typical_count(&kernel->extents);
            RUSH_EACH (access, kernel->statements) {
                const rush_storage *storage = rush_storage_of(schedule, access);
                int *marks = rush_statement_writes(access) ? work->written_in : work->read_in;
                if (storage) marks[storage->cell] = end;
            }
        }
    }
    if (bands > 1 && nanoseconds >= RUSH_WORK_PER_WORKER)
        add_group(schedule, (rush_group){.first = first, .end = at});
    return RUSH_MAX(at, rush_band_end(schedule, first));
}

static rush_group *group_at(const rush_schedule *schedule, int step) {
    return step >= 0 && step < schedule->steps.count ? schedule->steps.items[step].group : NULL;
}

/* The steps of a group overlap in time. Only what a chain keeps to itself need not last through. */
static void fit_group_lifetime(const grouper *work, rush_storage *storage) {
    const rush_schedule *schedule = work->schedule;
    if (storage->home != RUSH_IN_ARENA) return;
    rush_group *born = group_at(schedule, storage->first),
               *dies = group_at(schedule, storage->last);
    bool inner = born && born == dies && born->units && !storage->needs_handle;
    for (int at = storage->first; inner && at <= storage->last; at++)
        inner =
            rush_keeps_to_slabs(schedule, &schedule->steps.items[at], work->accesses[at], storage);
    if (inner) {
        storage->stays_in_chain = true;
        RUSH_PUSH(schedule->scratch, born->inner, storage);
        return;
    }
    if (born) storage->first = born->first;
    if (dies) storage->last = dies->end - 1;
}

void rush_form_groups(rush_schedule *schedule) {
    const int count = schedule->steps.count;
    grouper work = {.schedule = schedule};
    work.accesses = RUSH_NEW(schedule->scratch, const rush_kernel *, count);
    work.read_in = RUSH_NEW(schedule->scratch, int, schedule->storages.count);
    work.written_in = RUSH_NEW(schedule->scratch, int, schedule->storages.count);
    for (int at = 0; at < count; at++)
        work.accesses[at] = accesses_of(&work, &schedule->steps.items[at]);
    for (int at = 0; at < count;) at = form_chain(&work, at);
    for (int at = 0; at < count;) at = form_bundle(&work, at);
    RUSH_EACH (storage, schedule->storages) fit_group_lifetime(&work, *storage);
}
