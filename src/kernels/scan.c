#include "kernels/routines.h"
#include "kernels/rows.h"
#include "kernels/specialize.h"
#include "support/dtype.h"
#include "support/scratch.h"
#include "support/threads.h"

typedef struct {
    rush_rows input;
    char *result;
    bool product;
} scan_job;

/* Each step waits for the one before it, so several rows go side by side. */
enum { ROWS_AT_ONCE = 4 };

RUSH_TEMPLATE void scan_together(rush_dtype dtype, bool product, const scan_job *job, int64_t first,
                                 int count) {
    const int64_t length = job->input.length;
    char *result = job->result + first * length * rush_dtype_size(dtype);
    const void *rows[ROWS_AT_ONCE];
    double real[ROWS_AT_ONCE];
    uint64_t integer[ROWS_AT_ONCE];
    for (int r = 0; r < count; r++) {
        rows[r] = rush_row(&job->input, first + r);
        real[r] = product;
        integer[r] = product;
    }
    for (int64_t i = 0; i < length; i++) {
#pragma GCC unroll 4
        for (int r = 0; r < count; r++) {
            if (rush_is_real(dtype)) {
                double term = rush_real_at(dtype, rows[r], i);
                real[r] = product ? real[r] * term : real[r] + term;
                rush_set_real(dtype, result, r * length + i, real[r]);
            } else {
                uint64_t term = (uint64_t)rush_integer_at(dtype, rows[r], i);
                integer[r] = product ? integer[r] * term : integer[r] + term;
                rush_set_integer(dtype, result, r * length + i, integer[r]);
            }
        }
    }
}

RUSH_TEMPLATE void scan_rows(rush_dtype dtype, const scan_job *job, int64_t first, int64_t end) {
    for (; rush_is_real(dtype) && first + ROWS_AT_ONCE <= end; first += ROWS_AT_ONCE) {
        if (job->product)
            scan_together(dtype, true, job, first, ROWS_AT_ONCE);
        else
            scan_together(dtype, false, job, first, ROWS_AT_ONCE);
    }
    for (; first < end; first++) {
        if (job->product)
            scan_together(dtype, true, job, first, 1);
        else
            scan_together(dtype, false, job, first, 1);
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
    scan_job job = {.result = call->result->data, .product = call->attrs[0] == RUSH_SCAN_PRODUCT};
    bool ready = rush_rows_of(&call->inputs[0], &job.input);
    if (ready) rush_parallel(rush_workers_for_rows(&job.input, 0.7), scan_share, &job);
    rush_scratch_restore(mark);
    return ready ? RUSH_OK : RUSH_NO_MEMORY;
}
