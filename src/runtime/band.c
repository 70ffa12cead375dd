/* How bands of kernels are cut into tiles and shared among threads. */
#include "runtime/band.h"

#include "reference/reference.h"
#include "support/threads.h"

enum {
    TILE_BYTES = 96 << 10, /* what a tile reads and writes; it should stay near the first cache */
    MOST_PARTIALS = 4096,
    FEWEST_COLUMNS = 64, /* in a tile of column sums, whose rows must be long enough to stream */
    ENOUGH_COLUMNS = 256,
};

static const double NANOSECONDS_PER_BYTE = 0.012;

static char *cell_address(const rush_frame *frame, const rush_pointer *pointer) {
    return rush_advance(frame->cells[pointer->cell].data,
                        rush_value(pointer->offset, frame->values).i, RUSH_U8);
}

static int64_t per_unit(const rush_band_run *run, const rush_expr *total) {
    int64_t count = rush_value(total, run->frame->values).i;
    return count == run->units ? 1 : count / RUSH_MAX(run->units, 1);
}

static inline bool run_tile(const rush_band_run *run, int64_t begin, int64_t end,
                            char *const *buffers) {
    const rush_number *values = run->frame->values;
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
                pointers[k] = rush_advance((char *)partials, begin / run->tile_units,
                                           pointer->partial->dtype);
                partials += run->tile_count;
            } else if (buffers && pointer->tile >= 0) {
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

/* Draws the values of these units, or without `buffers` skips them. */
static void draw_units(const rush_band_run *run, void *generator, int64_t begin, int64_t end,
                       char *const *buffers) {
    const rush_node *node = run->band->draw.node;
    const rush_pointer *pointer = &run->band->draw.pointer;
    const int64_t each = per_unit(run, run->band->draw.count);
    rush_array values = {NULL, node->dtype, 1, {(end - begin) * each}, {1}};
    if (buffers)
        values.data = pointer->tile >= 0 ? buffers[pointer->tile]
                                         : rush_advance(cell_address(run->frame, pointer),
                                                        begin * each, node->dtype);
    rush_call_routine(run->frame, node,
                      &(rush_routine_call){.result = &values, .generator = generator});
}

static void run_units(rush_band_run *run, int64_t begin, int64_t end, void *generator) {
    int count = run->band->tile_bytes.count;
    char *buffers[count + 1];
    rush_scratch_mark mark = count ? rush_scratch_save() : (rush_scratch_mark){0};
    for (int k = 0; k < count; k++) {
        int64_t bytes = run->tile_units * per_unit(run, run->band->tile_bytes.items[k]);
        buffers[k] = rush_scratch_take((size_t)bytes);
        if (!buffers[k]) run->status = RUSH_NO_MEMORY;
    }
    /* A band of no rows runs too, since a sum over them has a value. */
    for (int64_t stop = -1; stop < end && run->status == RUSH_OK; begin = stop) {
        stop = RUSH_MIN(begin + run->tile_units, end);
        if (generator) draw_units(run, generator, begin, stop, buffers);
        if (!run_tile(run, begin, stop, buffers)) run->status = RUSH_CHECK_FAILED;
    }
    if (count) rush_scratch_restore(mark);
}

static rush_torch_generator *generator_of(const rush_band_run *run) {
    const rush_node *draw = run->band->draw.node;
    return draw ? run->frame->generators[draw->attrs[0]].state : NULL;
}

static int64_t share_start(const rush_band_run *run, int worker, int workers) {
    if (worker == workers) return run->units;
    int64_t tile = rush_share(run->tile_count, worker, workers);
    if (run->start) {
        rush_draw_price price = run->band->draw.price;
        price.value =
            run->nanoseconds / (double)(run->units * per_unit(run, run->band->draw.count));
        tile = llround(rush_drawn_before(price, worker, workers) * (double)run->tile_count);
    }
    return RUSH_MIN(tile * run->tile_units, run->units);
}

void rush_band_share(void *context, int worker, int workers) {
    rush_band_run *run = context;
    if (workers == 1) {
        run_units(run, 0, run->units, generator_of(run));
        return;
    }
    int64_t begin = share_start(run, worker, workers), end = share_start(run, worker + 1, workers);
    if (begin == end) return;
    if (!run->start) {
        run_units(run, begin, end, NULL);
        return;
    }
    rush_torch_generator own = *run->start;
    draw_units(run, &own, 0, begin, NULL);
    run_units(run, begin, end, &own);
    if (end == run->units) *generator_of(run) = own;
}

rush_status rush_band_finish(const rush_band_run *run) {
    const int64_t *partials = run->partials;
    if (run->status != RUSH_OK || !partials) return (rush_status)run->status;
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
    return RUSH_OK;
}

/* The next size of tile whose values may be drawn in parts. */
static int64_t fit_draw(const rush_band_run *run, int64_t size) {
    const int64_t each = per_unit(run, run->band->draw.count);
    if (each % RUSH_DRAW_UNIT == 0) return size;
    size = rush_round_up(size, RUSH_DRAW_UNIT);
    while (size < run->units && ((run->units - 1) % size + 1) * each < RUSH_DRAW_UNIT)
        size += RUSH_DRAW_UNIT;
    return size;
}

/* Where tiles decide the order of a sum, they depend on the sizes alone and not on the workers. */
void rush_band_cut(rush_band_run *run, int workers) {
    const rush_band *band = run->band;
    bool tiled = band->launches.count > 1 || band->partial_count || band->draw.node;
    double tile_bytes = (double)rush_chosen_tile(band->choice, TILE_BYTES);
    if (run->units < 2 || (tiled ? run->bytes <= tile_bytes : workers == 1)) return;
    int64_t size = rush_divide_up(run->units, workers);
    if (tiled)
        size = RUSH_MAX((int64_t)((double)run->units * tile_bytes / run->bytes),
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
        size = rush_round_up(size, RUSH_MOST_LANES);
    if (band->draw.node) size = fit_draw(run, size);
    run->tile_units = size;
    run->tile_count = rush_divide_up(run->units, size);
}

void rush_band_measure(rush_band_run *run, const rush_frame *frame, const rush_band *band) {
    double bytes = 0;
    double nanoseconds = 0;
    RUSH_EACH (launch, band->launches) {
        double elements = (double)rush_value((*launch)->elements, frame->values).i;
        bytes += elements * (*launch)->bytes_per_element;
        nanoseconds += elements * (*launch)->kernel->cost;
    }
    if (band->draw.node) {
        double count = (double)rush_value(band->draw.count, frame->values).i;
        bytes += count * sizeof(uint32_t);
        nanoseconds += count * band->draw.price.value;
    }
    int64_t units = rush_value(band->units, frame->values).i;
    *run = (rush_band_run){frame, band,   bytes, nanoseconds + bytes * NANOSECONDS_PER_BYTE,
                           units, units,  1,     NULL,
                           NULL,  RUSH_OK};
}

bool rush_band_take_partials(rush_band_run *run) {
    if (run->tile_count == 1 || !run->band->partial_count) return true;
    run->partials =
        rush_scratch_take(sizeof(int64_t) * (size_t)(run->tile_count * run->band->partial_count));
    return run->partials;
}

rush_status rush_band_stretch(const rush_frame *frame, const rush_band *band, int64_t begin,
                              int64_t end) {
    rush_band_run run;
    rush_band_measure(&run, frame, band);
    rush_band_cut(&run, 1);
    run.tile_units = RUSH_MIN(run.tile_units, end - begin);
    run_units(&run, begin, end, NULL);
    return (rush_status)run.status;
}

static rush_status run_tiles(rush_band_run *run, int workers) {
    rush_torch_generator start;
    if (run->band->draw.node) {
        start = *generator_of(run);
        run->start = &start;
    }
    rush_parallel((int)RUSH_MIN(workers, run->tile_count), rush_band_share, run);
    run->start = NULL;
    return rush_band_finish(run);
}

bool rush_band_is_small(const rush_band *band) {
    if (band->draw.node || band->tile_bytes.count) return false;
    RUSH_EACH (launch, band->launches) {
        if (!rush_dims_constant(&(*launch)->kernel->extents)) return false;
    }
    const rush_frame no_values = {0};
    rush_band_run run;
    rush_band_measure(&run, &no_values, band);
    return run.bytes <= TILE_BYTES && run.nanoseconds < 2 * RUSH_WORK_PER_WORKER;
}

rush_status rush_run_band(rush_frame *frame, const rush_band *band) {
    rush_status (*const interpret)(const rush_frame *, const rush_band *) = band->interpret;
    if (interpret) return interpret(frame, band);
    if (band->is_small && !band->choice.split) {
        const int64_t units = band->units->value.i;
        const rush_band_run whole = {frame, band, .units = units};
        return run_tile(&whole, 0, units, NULL) ? RUSH_OK : RUSH_CHECK_FAILED;
    }
    rush_band_run run;
    rush_band_measure(&run, frame, band);
    /* A draw keeps the host's lock, as in a step of its own. */
    if (run.nanoseconds > RUSH_LONG_WORK && !band->draw.node) frame->host->step_aside(frame->host);
    int workers = rush_chosen_workers(band->choice, run.nanoseconds);
    rush_band_cut(&run, workers);
    if (run.tile_count == 1) {
        run_units(&run, 0, run.units, generator_of(&run));
        return (rush_status)run.status;
    }
    rush_scratch_mark mark = rush_scratch_save();
    rush_status status = rush_band_take_partials(&run) ? run_tiles(&run, workers) : RUSH_NO_MEMORY;
    rush_scratch_restore(mark);
    return status;
}
