#include <math.h>

#include "kernels/routines.h"
#include "kernels/rows.h"
#include "kernels/specialize.h"
#include "support/dtype.h"
#include "support/memory.h"
#include "support/scratch.h"
#include "support/threads.h"

typedef struct {
    rush_rows input;
    char *result;
    int mode;
} scan_job;

/* Each step waits for the one before it, so several rows go side by side. */
enum { ROWS_AT_ONCE = 4 };

/* As in eager, a tie takes the later element, and a NaN stays. */
RUSH_TEMPLATE double real_step(int mode, double total, double term) {
    if (mode == RUSH_SCAN_SUM) return total + term;
    if (mode == RUSH_SCAN_PRODUCT) return total * term;
    bool replaces = mode == RUSH_SCAN_GREATEST ? term >= total : term <= total;
    return replaces || term != term ? term : total;
}

RUSH_TEMPLATE int64_t integer_step(int mode, int64_t total, int64_t term) {
    if (mode == RUSH_SCAN_SUM) return (int64_t)((uint64_t)total + (uint64_t)term);
    if (mode == RUSH_SCAN_PRODUCT) return (int64_t)((uint64_t)total * (uint64_t)term);
    return mode == RUSH_SCAN_GREATEST ? RUSH_MAX(total, term) : RUSH_MIN(total, term);
}

RUSH_TEMPLATE void scan_together(rush_dtype dtype, int mode, const scan_job *job, int64_t first,
                                 int count) {
    const int64_t length = job->input.length;
    char *result = job->result + first * length * rush_dtype_size(dtype);
    const void *rows[ROWS_AT_ONCE];
    double real[ROWS_AT_ONCE];
    int64_t integer[ROWS_AT_ONCE];
    for (int r = 0; r < count; r++) {
        rows[r] = rush_row(&job->input, first + r);
        real[r] = (double[]){0, 1, -INFINITY, INFINITY}[mode];
        integer[r] = (int64_t[]){0, 1, INT64_MIN, INT64_MAX}[mode];
    }
    for (int64_t i = 0; i < length; i++) {
#pragma GCC unroll 4
        for (int r = 0; r < count; r++) {
            if (rush_is_real(dtype)) {
                real[r] = real_step(mode, real[r], rush_real_at(dtype, rows[r], i));
                rush_set_real(dtype, result, r * length + i, real[r]);
            } else {
                integer[r] = integer_step(mode, integer[r], rush_integer_at(dtype, rows[r], i));
                rush_set_integer(dtype, result, r * length + i, (uint64_t)integer[r]);
            }
        }
    }
}

RUSH_TEMPLATE void scan_rows_by(rush_dtype dtype, int mode, const scan_job *job, int64_t first,
                                int64_t end) {
    for (; rush_is_real(dtype) && first + ROWS_AT_ONCE <= end; first += ROWS_AT_ONCE)
        scan_together(dtype, mode, job, first, ROWS_AT_ONCE);
    for (; first < end; first++) scan_together(dtype, mode, job, first, 1);
}

RUSH_TEMPLATE void scan_rows(rush_dtype dtype, const scan_job *job, int64_t first, int64_t end) {
    switch (job->mode) {
    case RUSH_SCAN_SUM: scan_rows_by(dtype, RUSH_SCAN_SUM, job, first, end); break;
    case RUSH_SCAN_PRODUCT: scan_rows_by(dtype, RUSH_SCAN_PRODUCT, job, first, end); break;
    case RUSH_SCAN_GREATEST: scan_rows_by(dtype, RUSH_SCAN_GREATEST, job, first, end); break;
    default: scan_rows_by(dtype, RUSH_SCAN_LEAST, job, first, end); break;
    }
}

static void scan_share(void *context, int worker, int workers) {
    const scan_job *job = context;
    RUSH_FOR_DTYPE(job->input.dtype, scan_rows, job, rush_share(job->input.count, worker, workers),
                   rush_share(job->input.count, worker + 1, workers));
}

rush_status rush_scan(const rush_routine_call *call) {
    if (rush_array_count(call->result) == 0) return RUSH_OK;
    rush_scratch_mark mark = rush_scratch_save();
    scan_job job = {.result = call->result->data, .mode = (int)call->attrs[0]};
    bool ready = rush_rows_of(&call->inputs[0], &job.input);
    if (ready) rush_parallel(rush_workers_for_rows(&job.input, 0.7), scan_share, &job);
    rush_scratch_restore(mark);
    return ready ? RUSH_OK : RUSH_NO_MEMORY;
}
