/* Bands of kernels: how they are put together, cut into tiles and shared among threads. */
#include <stdatomic.h>

#include "reference/reference.h"
#include "runtime/frame.h"
#include "support/threads.h"

enum {
    TILE_BYTES = 96 << 10, /* what a tile reads and writes; it should stay near the first cache */
    MOST_PARTIALS = 4096,
    FEWEST_COLUMNS = 64, /* in a tile of column sums, whose rows must be long enough to stream */
    ENOUGH_COLUMNS = 256,
};

static const double NANOSECONDS_PER_BYTE = 0.012;
static const double LONG_WORK = 20e3;

static rush_pointer pointer_for(rush_band *band, const rush_schedule *schedule,
                                const rush_statement *access, rush_table *tiles) {
    rush_exprs *pool = schedule->pool;
    const rush_storage *storage = rush_placement_of(schedule, access->memory)->storage;
    const rush_expr *size = rush_int(pool, rush_dtype_size(access->dtype));
    rush_pointer pointer = {storage->cell, rush_mul(pool, access->offset, size), -1, NULL};
    if (storage->home != RUSH_IN_TILE) return pointer;
    const int *tile = rush_table_find(tiles, (uintptr_t)storage, NULL, NULL);
    pointer.tile = tile ? *tile : band->tile_bytes.count;
    if (tile) return pointer;
    rush_table_add(schedule->arena, tiles, (uintptr_t)storage,
                   rush_arena_copy(schedule->arena, &pointer.tile, sizeof pointer.tile));
    RUSH_PUSH(schedule->arena, band->tile_bytes,
              rush_mul(pool, rush_dims_product(pool, &access->memory->sizes), size));
    return pointer;
}

rush_band *rush_band_assemble(rush_plan *plan, const rush_schedule *schedule,
                              const rush_scheduled *steps, int count) {
    rush_arena *arena = schedule->arena;
    rush_band *band = RUSH_NEW(arena, rush_band, 1);
    rush_table tiles = {0};
    band->units = rush_band_units(schedule->pool, steps, count);
    for (int i = 0; i < count; i++) {
        const rush_kernel *kernel = steps[i].kernel;
        rush_launch *launch = RUSH_NEW(arena, rush_launch, 1);
        *launch = (rush_launch){.kernel = kernel,
                                .source = rush_print_c(arena, kernel),
                                .rows = rush_kernel_rows(schedule->pool, kernel),
                                .elements = rush_dims_product(schedule->pool, &kernel->extents)};
        launch->pointers = RUSH_NEW(arena, rush_pointer, launch->source.pointers.count);
        for (int k = 0; k < launch->source.pointers.count; k++) {
            const rush_statement *access = launch->source.pointers.items[k];
            launch->pointers[k] = pointer_for(band, schedule, access, &tiles);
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
    return band;
}

typedef struct {
    const rush_frame *frame;
    const rush_band *band;
    int64_t units, tile_units, tile_count;
    int64_t *partials; /* tile_count places for each partial reduction; NULL with one tile */
    atomic_int status;
} band_run;

static char *cell_address(const rush_frame *frame, const rush_pointer *pointer) {
    return rush_advance(frame->cells[pointer->cell].data,
                        rush_value(pointer->offset, frame->values).i, RUSH_U8);
}

static int64_t per_unit(const band_run *run, const rush_expr *total) {
    int64_t count = rush_value(total, run->frame->values).i;
    return count == run->units ? 1 : count / RUSH_MAX(run->units, 1);
}

static bool run_tile(const band_run *run, int64_t tile, char *const *buffers) {
    const rush_number *values = run->frame->values;
    int64_t begin = tile * run->tile_units;
    int64_t end = RUSH_MIN(begin + run->tile_units, run->units);
    int64_t *partials = run->partials;
    bool ok = true;
    RUSH_EACH (each, run->band->launches) {
        const rush_launch *launch = *each;
        const rush_source *source = &launch->source;
        char *pointers[source->pointers.count + 1];
        rush_number numbers[source->numbers.count + 1];
        for (int k = 0; k < source->numbers.count; k++)
            numbers[k] = rush_value(source->numbers.items[k], values);
        for (int k = 0; k < source->pointers.count; k++) {
            const rush_pointer *pointer = &launch->pointers[k];
            if (pointer->partial && partials) {
                pointers[k] = rush_advance((char *)partials, tile, pointer->partial->dtype);
                partials += run->tile_count;
            } else if (pointer->tile >= 0) {
                /* Where the whole value would begin, if this tile's slab lay in the buffer. */
                int64_t before = begin * per_unit(run, run->band->tile_bytes.items[pointer->tile]);
                pointers[k] =
                    buffers[pointer->tile] + (rush_value(pointer->offset, values).i - before);
            } else {
                pointers[k] = cell_address(run->frame, pointer);
            }
        }
        int64_t rows = per_unit(run, launch->rows);
        ok &= source->function(pointers, numbers, begin * rows, end * rows) != 0;
    }
    return ok;
}

static void run_share(void *context, int worker, int workers) {
    band_run *run = context;
    int count = run->band->tile_bytes.count;
    char *buffers[count + 1];
    rush_scratch_mark mark = count ? rush_scratch_save() : (rush_scratch_mark){0};
    for (int k = 0; k < count; k++) {
        int64_t bytes = run->tile_units * per_unit(run, run->band->tile_bytes.items[k]);
        buffers[k] = rush_scratch_take((size_t)bytes);
        if (!buffers[k]) run->status = RUSH_NO_MEMORY;
    }
    int64_t first = workers > 1 ? rush_share(run->tile_count, worker, workers) : 0;
    int64_t end = workers > 1 ? rush_share(run->tile_count, worker + 1, workers) : run->tile_count;
    for (int64_t tile = first; tile < end && run->status == RUSH_OK; tile++)
        if (!run_tile(run, tile, buffers)) run->status = RUSH_CHECK_FAILED;
    if (count) rush_scratch_restore(mark);
}

static void combine_partials(const band_run *run) {
    const int64_t *partials = run->partials;
    RUSH_EACH (launch, run->band->launches) {
        for (int k = 0; k < (*launch)->source.pointers.count; k++) {
            const rush_pointer *pointer = &(*launch)->pointers[k];
            if (!pointer->partial) continue;
            rush_reduce_elements(pointer->partial->op, pointer->partial->dtype,
                                 (const char *)partials, run->tile_count,
                                 cell_address(run->frame, pointer));
            partials += run->tile_count;
        }
    }
}

/* Where tiles decide the order of a sum, they depend on the sizes alone and not on the workers. */
static void cut_tiles(band_run *run, double bytes, int workers) {
    const rush_band *band = run->band;
    bool tiled = band->launches.count > 1 || band->partial_count;
    double tile_bytes = (double)rush_chosen_tile(band->choice, TILE_BYTES);
    if (run->units < 2 || (tiled ? bytes <= tile_bytes : workers == 1)) return;
    int64_t size = (run->units + workers - 1) / workers;
    if (tiled)
        size = RUSH_MAX((int64_t)((double)run->units * tile_bytes / bytes),
                        run->units / MOST_PARTIALS + 1);
    RUSH_EACH (launch, band->launches) {
        const rush_kernel *kernel = (*launch)->kernel;
        if (tiled && kernel->by_columns && kernel->vector_loop == 0 &&
            (*launch)->rows == band->units)
            size =
                RUSH_MAX(size, RUSH_MIN(RUSH_MAX(run->units / 4, FEWEST_COLUMNS), ENOUGH_COLUMNS));
    }
    const rush_kernel *first = band->launches.items[0]->kernel;
    if (size > RUSH_MOST_LANES ||
        (first->vector_loop == 0 && band->launches.items[0]->rows == band->units))
        size = (size + RUSH_MOST_LANES - 1) / RUSH_MOST_LANES * RUSH_MOST_LANES;
    run->tile_units = size;
    run->tile_count = (run->units + size - 1) / size;
}

rush_status rush_run_band(rush_frame *frame, const rush_band *band) {
    double bytes = 0;
    double nanoseconds = 0;
    RUSH_EACH (launch, band->launches) {
        double elements = (double)rush_value((*launch)->elements, frame->values).i;
        bytes += elements * (*launch)->bytes_per_element;
        nanoseconds += elements * (*launch)->kernel->cost;
    }
    nanoseconds += bytes * NANOSECONDS_PER_BYTE;
    if (nanoseconds > LONG_WORK) frame->host->step_aside(frame->host);
    int workers = rush_chosen_workers(band->choice, nanoseconds);
    int64_t units = rush_value(band->units, frame->values).i;
    band_run run = {frame, band, units, units, 1, NULL, RUSH_OK};
    cut_tiles(&run, bytes, workers);
    if (run.tile_count == 1) {
        run_share(&run, 0, 1);
        return (rush_status)run.status;
    }
    rush_scratch_mark mark = rush_scratch_save();
    run.partials =
        rush_scratch_take(sizeof(int64_t) * (size_t)(run.tile_count * band->partial_count));
    if (!run.partials) return RUSH_NO_MEMORY;
    rush_parallel((int)RUSH_MIN(workers, run.tile_count), run_share, &run);
    if (run.status == RUSH_OK) combine_partials(&run);
    rush_scratch_restore(mark);
    return (rush_status)run.status;
}
