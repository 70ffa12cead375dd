/* Runs matmuls and the bands around them a stretch of rows at a time. Each worker takes its own
 * rows through all of them, so what passes between them stays in its cache. The bits are those of
 * the same steps run one by one. */
#include <math.h>

#include "runtime/band.h"
#include "runtime/group.h"
#include "support/pool.h"
#include "support/threads.h"

enum {
    STRETCH_BYTES = 192 << 10, /* of a matmul's rows and its result's */
    FEWEST_ROWS = 288,         /* that pay for going through the right-hand matrix once more */
};

static const double NANOSECONDS_PER_PRODUCT_BYTE = 0.004; /* for each multiplication */

typedef struct {
    const rush_group_run *group;
    const rush_chain *chain;
    int64_t units, stretch_units;
} chain_run;

/* All of a matmul's batch counts as rows. */
typedef struct {
    double m, n, k, item_size;
} product_sizes;

static product_sizes sizes_of(const rush_frame *frame, const rush_step *matmul) {
    const rush_dims *a = &matmul->inputs[0].window->sizes, *c = &matmul->result.window->sizes;
    product_sizes sizes = {1, (double)rush_value(c->at[c->rank - 1], frame->values).i,
                           (double)rush_value(a->at[a->rank - 1], frame->values).i,
                           (double)rush_dtype_size(matmul->result.window->dtype)};
    for (int d = 0; d < c->rank - 1; d++) sizes.m *= (double)rush_value(c->at[d], frame->values).i;
    return sizes;
}

static void borrow_cells(rush_frame *view, const rush_frame *frame, const rush_step *step) {
    for (int k = 0; step->node && k <= step->node->input_count; k++) {
        int cell = k < step->node->input_count ? step->inputs[k].cell : step->result.cell;
        view->cells[cell] = frame->cells[cell];
    }
    for (int i = 0; step->band && i < step->band->launches.count; i++) {
        const rush_launch *launch = step->band->launches.items[i];
        for (int k = 0; k < launch->source.pointers.count; k++)
            view->cells[launch->pointers[k].cell] = frame->cells[launch->pointers[k].cell];
    }
}

static rush_status run_member(const chain_run *run, const rush_frame *view, const rush_step *step,
                              int64_t begin, int64_t end) {
    if (step->band) {
        int64_t each = rush_value(step->band->units, view->values).i / run->units;
        return rush_band_stretch(view, step->band, begin * each, end * each);
    }
    rush_array inputs[3], result;
    for (int k = 0; k < step->node->input_count; k++)
        rush_place_array(view, &step->inputs[k], &inputs[k]);
    rush_place_array(view, &step->result, &result);
    int64_t each = (int64_t)sizes_of(view, step).m / run->units;
    return rush_call_routine(view, step->node,
                             &(rush_routine_call){.inputs = inputs,
                                                  .result = &result,
                                                  .choice = step->choice,
                                                  .first_row = begin * each,
                                                  .end_row = end * each});
}

static int64_t unit_bytes(const chain_run *run, const rush_expr *bytes) {
    return rush_value(bytes, run->group->frame->values).i / run->units;
}

/* Every stretch of a passing value lies at the start of this worker's buffer for it. */
static void place_stretch(const chain_run *run, rush_frame *view, char *const *buffers,
                          int64_t begin) {
    RUSH_EACH (value, run->chain->passing)
        view->cells[value->cell].data =
            buffers[value->buffer] - begin * unit_bytes(run, value->bytes);
}

static void run_stretches(const chain_run *run, int64_t first, int64_t end, int64_t size) {
    const rush_group_run *group = run->group;
    rush_frame view = {.values = group->frame->values};
    view.cells = rush_scratch_take(sizeof *view.cells * (size_t)group->frame->cell_count);
    bool going = view.cells;
    const rush_expr_list *bytes = &run->chain->buffer_bytes;
    char *buffers[bytes->count + 1];
    for (int k = 0; going && k < bytes->count; k++) {
        buffers[k] =
            rush_scratch_take(rush_skewed((size_t)(size * unit_bytes(run, bytes->items[k]))));
        going = buffers[k];
    }
    if (!going) group->outcomes->status = RUSH_NO_MEMORY;
    for (int k = 0; going && k < group->count; k++)
        borrow_cells(&view, group->frame, &group->members[k]);
    for (int64_t begin = first; going && begin < end; begin += size) {
        place_stretch(run, &view, buffers, begin);
        for (int k = 0; going && k < group->count; k++) {
            double start = rush_member_begins(group);
            going = rush_member_ends(
                group, k, start,
                run_member(run, &view, &group->members[k], begin, RUSH_MIN(begin + size, end)));
        }
    }
}

static void chain_share(void *context, int worker, int workers) {
    const chain_run *run = context;
    const int64_t granule = run->chain->granule, granules = rush_divide_up(run->units, granule);
    const int64_t first = rush_share(granules, worker, workers),
                  count = rush_share(granules, worker + 1, workers) - first;
    if (!count) return;
    const int64_t stretches = RUSH_MAX(count * granule / run->stretch_units, 1);
    rush_scratch_mark mark = rush_scratch_save();
    run_stretches(run, first * granule, RUSH_MIN((first + count) * granule, run->units),
                  rush_divide_up(count, stretches) * granule);
    rush_scratch_restore(mark);
}

static double nanoseconds_of(const rush_frame *frame, const rush_step *step) {
    if (step->band) {
        rush_band_run band;
        rush_band_measure(&band, frame, step->band);
        return band.nanoseconds;
    }
    product_sizes p = sizes_of(frame, step);
    return p.m * p.n * p.k * p.item_size * NANOSECONDS_PER_PRODUCT_BYTE;
}

/* 0 if some matmul should not be cut by rows. */
static int64_t choose_stretch(const chain_run *run) {
    const rush_group_run *group = run->group;
    double fewest = 1, cached = (double)run->units;
    for (const rush_step *step = group->members; step < group->members + group->count; step++) {
        if (step->band) continue;
        product_sizes p = sizes_of(group->frame, step);
        if (p.n * p.k == 0 || p.m < RUSH_CHAIN_ROWS * group->workers ||
            step->choice.method == RUSH_BY_LIBRARY ||
            !rush_is_cheaper_by_rows(p.m, p.n, p.k, group->workers))
            return 0;
        double units_per_row = (double)run->units / p.m;
        fewest = fmax(fewest, FEWEST_ROWS * units_per_row);
        cached = fmin(cached, STRETCH_BYTES / ((p.k + p.n) * p.item_size) * units_per_row);
    }
    return (int64_t)fmax(fewest, cached);
}

/* Whether the largest share is within an eighth of an even one. */
static bool shares_evenly(int64_t units, int64_t granule, int workers) {
    int64_t largest = rush_share(rush_divide_up(units, granule), 1, workers) * granule;
    return 8 * largest * workers <= 9 * units;
}

bool rush_run_chain(rush_group_run *group) {
    rush_frame *frame = group->frame;
    const rush_chain *chain = group->head->chain;
    chain_run run = {group, chain, rush_value(chain->units, frame->values).i, 0};
    const rush_step *matmul = group->members;
    while (matmul->band) matmul++;
    if (sizes_of(frame, matmul).m < 2 * RUSH_CHAIN_ROWS) return false;
    double nanoseconds = 0;
    for (int k = 0; k < group->count; k++) nanoseconds += nanoseconds_of(frame, &group->members[k]);
    group->workers = rush_workers_for(nanoseconds);
    if (nanoseconds < RUSH_LONG_WORK || !shares_evenly(run.units, chain->granule, group->workers))
        return false;
    run.stretch_units = choose_stretch(&run);
    if (!run.stretch_units || (group->workers == 1 && run.units < 2 * run.stretch_units))
        return false;
    frame->host->step_aside(frame->host);
    rush_parallel(group->workers, chain_share, &run);
    return true;
}
