/* The routines that answer with positions: rush_rank and rush_nonzero. */
#include "kernels/selection.h"

#include <stdatomic.h>

#include "kernels/routines.h"
#include "support/dtype.h"
#include "support/scratch.h"
#include "support/threads.h"

typedef struct {
    rush_rows rows;
    int64_t *positions;
    int64_t wanted;
    bool descending;
    rush_tie_order ties;
    atomic_bool out_of_memory;
} rank_job;

static void rank_share(void *context, int worker, int workers) {
    rank_job *job = context;
    int64_t first = rush_share(job->rows.count, worker, workers);
    rush_rows share = job->rows;
    share.data = rush_row(&job->rows, first);
    share.count = rush_share(job->rows.count, worker + 1, workers) - first;
    rush_scratch_mark mark = rush_scratch_save();
    if (!RUSH_FOR_THIS_CPU(rush_rank_rows)(job->positions + first * job->wanted, &share,
                                           job->wanted, job->descending, job->ties))
        job->out_of_memory = true;
    rush_scratch_restore(mark);
}

static double nanoseconds_to_rank(const rank_job *job) {
    double sorted = (double)job->wanted / (double)job->rows.length;
    return rush_filter_pays(job->rows.length, job->wanted) ? 0.12 + 15 * sorted
           : job->rows.length <= 16                        ? 1
                                                           : 8;
}

rush_status rush_rank(const rush_routine_call *call) {
    if (rush_array_count(call->result) == 0) return RUSH_OK;
    rush_scratch_mark mark = rush_scratch_save();
    rank_job job = {.positions = (int64_t *)call->result->data,
                    .wanted = rush_row_length(call->result),
                    .descending = call->attrs[0],
                    .ties = call->attrs[2]   ? RUSH_TIES_OF_TOPK
                            : call->attrs[1] ? RUSH_TIES_OF_SORT
                                             : RUSH_TIES_STABLE};
    bool ready = rush_rows_of(&call->inputs[0], &job.rows);
    if (ready)
        rush_parallel(rush_workers_for_rows(&job.rows, nanoseconds_to_rank(&job)), rank_share,
                      &job);
    rush_scratch_restore(mark);
    return ready && !job.out_of_memory ? RUSH_OK : RUSH_NO_MEMORY;
}

/* `flat` may be the tail of `coordinates`: each entry is read before it is overwritten. */
static void unravel(int64_t *coordinates, const int64_t *flat, int64_t count,
                    const rush_array *mask) {
    for (int64_t i = 0; i < count; i++, coordinates += mask->rank) {
        uint64_t rest = (uint64_t)flat[i];
        for (int d = mask->rank - 1; d > 0; d--) {
            uint64_t size = (uint64_t)mask->sizes[d];
            uint64_t outer = (rest | size) >> 32 ? rest / size : (uint32_t)rest / (uint32_t)size;
            coordinates[d] = (int64_t)(rest - outer * size);
            rest = outer;
        }
        coordinates[0] = (int64_t)rest;
    }
}

rush_status rush_nonzero(const rush_routine_call *call) {
    if (rush_array_count(call->result) == 0) return RUSH_OK;
    const rush_array *mask = &call->inputs[0];
    rush_scratch_mark mark = rush_scratch_save();
    rush_rows bytes;
    bool ready = rush_flatten_rows(mask, &bytes);
    if (ready) {
        int64_t *coordinates = (int64_t *)call->result->data, count = call->result->sizes[0];
        int64_t *flat = coordinates + count * (mask->rank - 1);
        RUSH_FOR_THIS_CPU(rush_compact_mask)(flat, count, (const uint8_t *)bytes.data,
                                             bytes.length);
        if (mask->rank > 1) unravel(coordinates, flat, count, mask);
    }
    rush_scratch_restore(mark);
    return ready ? RUSH_OK : RUSH_NO_MEMORY;
}
