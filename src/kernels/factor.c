/* Divides a batch of factorizations or linear systems among the threads. */
#include "kernels/factor.h"

#include <stdatomic.h>

#include "support/dtype.h"
#include "support/threads.h"

static const double NANOSECONDS_PER_TERM = 0.015, NANOSECONDS_PER_ROW = 10;

typedef struct {
    const rush_routine_call *call;
    const rush_factor_kernels *kernels;
    rush_factor_method *method;
    int64_t count, n;
    atomic_bool failed;
} factor_job;

static rush_matrix matrix_in_batch(const rush_array *array, int64_t index) {
    int64_t offset = 0;
    for (int d = array->rank - 3; index > 0; d--) {
        offset += (d ? index % array->sizes[d] : index) * array->strides[d];
        index = d ? index / array->sizes[d] : 0;
    }
    return (rush_matrix){rush_advance(array->data, offset, array->dtype),
                         array->strides[array->rank - 2], array->strides[array->rank - 1]};
}

static const rush_factor_kernels *kernels_for(const rush_routine_call *call) {
    return call->result->dtype == RUSH_F32 ? RUSH_FOR_THIS_CPU(rush_factor_f32)
                                           : RUSH_FOR_THIS_CPU(rush_factor_f64);
}

static void factor_share(void *context, int worker, int workers) {
    factor_job *job = context;
    const int64_t end = rush_share(job->count, worker + 1, workers);
    for (int64_t index = rush_share(job->count, worker, workers); index < end; index++) {
        const rush_matrix factors = matrix_in_batch(job->call->result, index);
        const rush_matrix matrix = matrix_in_batch(job->call->inputs, index);
        if (!job->method(&factors, &matrix, job->n, job->call->numbers[0].f)) job->failed = true;
    }
}

/* The work is counted in panels, so that one wide system is shared too. */
static void solve_share(void *context, int worker, int workers) {
    factor_job *job = context;
    const rush_routine_call *call = job->call;
    const rush_array *result = call->result;
    const int64_t m = result->sizes[result->rank - 1], width = job->kernels->panel;
    const int64_t panels = rush_divide_up(m, width), total = job->count * panels;
    const int64_t first = rush_share(total, worker, workers);
    int64_t left = rush_share(total, worker + 1, workers) - first;
    for (int64_t index = first / panels, panel = first % panels; left > 0; index++, panel = 0) {
        const int64_t taken = RUSH_MIN(left, panels - panel), column = panel * width;
        rush_system system = {.a = matrix_in_batch(&call->inputs[0], index),
                              .b = matrix_in_batch(&call->inputs[1], index),
                              .x = matrix_in_batch(result, index),
                              .n = job->n,
                              .m = RUSH_MIN(taken * width, m - column),
                              .form = (rush_solve_form)call->attrs[0]};
        if (call->input_count > 2) system.pivots = matrix_in_batch(&call->inputs[2], index);
        system.b.data = rush_advance(system.b.data, column * system.b.across, result->dtype);
        system.x.data = rush_advance(system.x.data, column * system.x.across, result->dtype);
        if (!job->kernels->solve(&system)) job->failed = true;
        left -= taken;
    }
}

static rush_status run_batch(const rush_routine_call *call, rush_task *task,
                             rush_factor_method *method) {
    const rush_array *result = call->result, *matrices = call->inputs;
    if (rush_array_count(result) == 0) return RUSH_OK;
    factor_job job = {call, kernels_for(call), method, 1, matrices->sizes[matrices->rank - 1], 0};
    for (int d = 0; d < result->rank - 2; d++) job.count *= result->sizes[d];
    const int64_t columns = result->sizes[result->rank - 1];
    const double terms = (double)job.n * (double)columns / 2;
    const int workers = rush_workers_for((double)(job.count * job.n) *
                                         (terms * NANOSECONDS_PER_TERM + NANOSECONDS_PER_ROW));
    const int64_t parts = job.count * (method ? 1 : rush_divide_up(columns, job.kernels->panel));
    rush_parallel((int)RUSH_MIN(workers, parts), task, &job);
    return job.failed ? RUSH_NO_MEMORY : RUSH_OK;
}

rush_status rush_cholesky(const rush_routine_call *call) {
    return run_batch(call, factor_share, kernels_for(call)->cholesky);
}

rush_status rush_lu(const rush_routine_call *call) {
    return run_batch(call, factor_share, kernels_for(call)->lu);
}

rush_status rush_solve(const rush_routine_call *call) { return run_batch(call, solve_share, NULL); }
