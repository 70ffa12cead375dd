/* searchsorted. It agrees with eager also on rows that are unsorted or hold NaN. */
#include "kernels/search.h"

#include "kernels/routines.h"
#include "kernels/rows.h"
#include "kernels/specialize.h"
#include "support/dtype.h"
#include "support/memory.h"
#include "support/scratch.h"
#include "support/threads.h"

/* This many searches advance together, so that each one's load hides behind the others'. */
enum { TOGETHER = 8 };

typedef struct {
    rush_rows sorted, values;
    int64_t *positions;
    bool right;
} search_job;

RUSH_TEMPLATE bool goes_before(rush_dtype dtype, bool right, const void *values, int64_t i,
                               const void *sorted, int64_t probe) {
    if (rush_is_real(dtype)) {
        double value = rush_real_at(dtype, values, i), other = rush_real_at(dtype, sorted, probe);
        return right ? value < other : value <= other;
    }
    int64_t value = rush_integer_at(dtype, values, i),
            other = rush_integer_at(dtype, sorted, probe);
    return right ? value < other : value <= other;
}

RUSH_TEMPLATE bool is_in_order(rush_dtype dtype, const void *row, int64_t length) {
    int in_order = length > 0;
    for (int64_t i = 1; i < length; i++) in_order &= goes_before(dtype, false, row, i - 1, row, i);
    return in_order;
}

/* For TOGETHER values in a row that is in order. Any probes find the same answer there, so all the
 * searches can share one span. */
RUSH_TEMPLATE void search_in_order(rush_dtype dtype, bool right, int64_t *positions,
                                   const void *values, const void *sorted, int64_t length) {
    int64_t starts[TOGETHER] = {0};
    for (int64_t span = length + 1; span > 1; span -= span >> 1) {
        int64_t half = span >> 1;
#pragma GCC unroll 8
        for (int i = 0; i < TOGETHER; i++) {
            int64_t after = !goes_before(dtype, right, values, i, sorted, starts[i] + half - 1);
            starts[i] += after * half;
        }
    }
    for (int i = 0; i < TOGETHER; i++) positions[i] = starts[i];
}

/* Probes the very elements that eager probes. */
RUSH_TEMPLATE void search_as_eager(rush_dtype dtype, bool right, int64_t *positions,
                                   const void *values, int64_t count, const void *sorted,
                                   int64_t length) {
    int64_t spans[TOGETHER];
    for (int64_t i = 0; i < count; i++) {
        positions[i] = 0;
        spans[i] = length;
    }
    for (int64_t shortest = length; shortest > 0; shortest = (shortest - 1) / 2) {
        for (int64_t i = 0; i < count; i++) {
            int64_t half = spans[i] >> 1;
            int64_t after = !goes_before(dtype, right, values, i, sorted, positions[i] + half);
            positions[i] += -after & (half + 1);
            spans[i] = (spans[i] - after) >> 1;
        }
    }
    /* Spans differ by at most one, so each now holds one element or none. */
    for (int64_t i = 0; length > 0 && i < count; i++) {
        int64_t probe = RUSH_MIN(positions[i], length - 1);
        positions[i] += spans[i] & !goes_before(dtype, right, values, i, sorted, probe);
    }
}

RUSH_TEMPLATE void search_row(rush_dtype dtype, bool right, int64_t *positions, const char *values,
                              int64_t count, const char *sorted, int64_t length) {
    if (rush_is_real(dtype) && rush_guide_pays(length, count) &&
        RUSH_FOR_THIS_CPU(rush_search_by_guide)(
            &(rush_searches){dtype, right, sorted, values, length, count, positions}))
        return;
    bool worth_checking = count >= TOGETHER && count >= length / 8;
    int64_t done = 0, bytes = rush_dtype_size(dtype);
    if (worth_checking && is_in_order(dtype, sorted, length))
        for (; done + TOGETHER <= count; done += TOGETHER)
            search_in_order(dtype, right, positions + done, values + done * bytes, sorted, length);
    for (; done < count; done += TOGETHER)
        search_as_eager(dtype, right, positions + done, values + done * bytes,
                        RUSH_MIN(TOGETHER, count - done), sorted, length);
}

/* `first` and `end` count values across rows, so that one long row is shared too. */
RUSH_TEMPLATE void search_values(rush_dtype dtype, const search_job *job, int64_t first,
                                 int64_t end) {
    int64_t row = first / job->values.length, column = first % job->values.length;
    for (; first < end; row++, column = 0) {
        int64_t count = RUSH_MIN(end - first, job->values.length - column);
        const char *values = rush_row(&job->values, row) + column * rush_dtype_size(dtype);
        const char *sorted = rush_row(&job->sorted, row);
        int64_t *positions = job->positions + first;
        if (job->right)
            search_row(dtype, true, positions, values, count, sorted, job->sorted.length);
        else
            search_row(dtype, false, positions, values, count, sorted, job->sorted.length);
        first += count;
    }
}

static void search_share(void *context, int worker, int workers) {
    const search_job *job = context;
    int64_t count = job->values.count * job->values.length;
    RUSH_FOR_DTYPE(job->values.dtype, search_values, job, rush_share(count, worker, workers),
                   rush_share(count, worker + 1, workers));
}

rush_status rush_search(const rush_routine_call *call) {
    int64_t count = rush_array_count(call->result);
    if (count == 0) return RUSH_OK;
    rush_scratch_mark mark = rush_scratch_save();
    search_job job = {.positions = (int64_t *)call->result->data, .right = call->attrs[0]};
    bool ready =
        rush_rows_of(&call->inputs[0], &job.sorted) && rush_rows_of(&call->inputs[1], &job.values);
    if (ready) {
        int probes = 64 - __builtin_clzll((uint64_t)job.sorted.length | 1);
        rush_parallel(rush_workers_for((double)count * probes), search_share, &job);
    }
    rush_scratch_restore(mark);
    return ready ? RUSH_OK : RUSH_NO_MEMORY;
}
