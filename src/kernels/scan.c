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

RUSH_TEMPLATE void scan_row(rush_dtype dtype, bool product, void *result, const void *row,
                            int64_t length) {
    double real = product;
    uint64_t integer = product;
    for (int64_t i = 0; i < length; i++) {
        if (rush_is_real(dtype)) {
            double term = rush_real_at(dtype, row, i);
            real = product ? real * term : real + term;
            rush_set_real(dtype, result, i, real);
        } else {
            uint64_t term = (uint64_t)rush_integer_at(dtype, row, i);
            integer = product ? integer * term : integer + term;
            rush_set_integer(dtype, result, i, integer);
        }
    }
}

RUSH_TEMPLATE void scan_rows(rush_dtype dtype, const scan_job *job, int64_t first, int64_t end) {
    int64_t length = job->input.length;
    for (int64_t r = first; r < end; r++) {
        char *result = job->result + r * length * rush_dtype_size(dtype);
        if (job->product)
            scan_row(dtype, true, result, rush_row(&job->input, r), length);
        else
            scan_row(dtype, false, result, rush_row(&job->input, r), length);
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
