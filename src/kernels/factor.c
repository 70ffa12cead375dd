/* Picks a method for a batch of factorizations or linear systems, and divides it among the threads.
 * The choice looks at sizes and strides alone, so the bits never depend on the thread count. */
#include "kernels/factor.h"

#include <stdatomic.h>

#include "support/dtype.h"
#include "support/threads.h"

static const double NANOSECONDS_PER_TERM = 0.015, NANOSECONDS_PER_ELEMENT = 0.5;

/* A task is `together` systems of the batch, or `width` columns of one. */
typedef struct {
    const rush_routine_call *call;
    rush_factor_method *method;
    int together;
    int64_t width;
    rush_system_group settings;
    int64_t count, parts;
    atomic_bool failed;
} factor_job;

static inline rush_matrix matrix_in_batch(const rush_array *array, int64_t index, int64_t column) {
    const int64_t down = array->strides[array->rank - 2], across = array->strides[array->rank - 1];
    int64_t offset = column * across;
    for (int d = array->rank - 3; index > 0; d--) {
        offset += (d ? index % array->sizes[d] : index) * array->strides[d];
        index = d ? index / array->sizes[d] : 0;
    }
    return (rush_matrix){array->data + offset * (array->dtype == RUSH_F32 ? 4 : 8), down, across};
}

static int64_t task_count(const factor_job *job) {
    return rush_divide_up(job->count, job->together) * job->parts;
}

static void run_share(void *context, int worker, int workers) {
    factor_job *job = context;
    const rush_routine_call *call = job->call;
    rush_system systems[RUSH_LARGEST_GROUP];
    rush_system_group group = job->settings;
    group.systems = systems;
    const int64_t end = rush_share(task_count(job), worker + 1, workers);
    for (int64_t task = rush_share(task_count(job), worker, workers); task < end; task++) {
        const int64_t first = task / job->parts * job->together;
        const int64_t column = task % job->parts * job->width;
        group.count = (int)RUSH_MIN(job->together, job->count - first);
        group.m = RUSH_MIN(job->width, job->settings.m - column);
        for (int k = 0; k < group.count; k++) {
            rush_system *system = &systems[k];
            system->a = matrix_in_batch(&call->inputs[0], first + k, 0);
            system->result = matrix_in_batch(call->result, first + k, column);
            if (call->input_count > 1)
                system->b = matrix_in_batch(&call->inputs[1], first + k, column);
            if (call->input_count > 2)
                system->pivots = matrix_in_batch(&call->inputs[2], first + k, 0);
        }
        if (!job->method(&group)) job->failed = true;
    }
}

static const rush_factor_kernels *kernels_for(const rush_routine_call *call) {
    return call->result->dtype == RUSH_F32 ? RUSH_FOR_THIS_CPU(rush_factor_f32)
                                           : RUSH_FOR_THIS_CPU(rush_factor_f64);
}

static void begin_job(factor_job *job, const rush_routine_call *call) {
    const rush_array *result = call->result;
    const int last = result->rank - 1;
    *job = (factor_job){.call = call,
                        .together = 1,
                        .width = result->sizes[last],
                        .settings = {.n = call->inputs->sizes[last], .m = result->sizes[last]},
                        .count = 1};
    for (int d = 0; d < last - 1; d++) job->count *= result->sizes[d];
}

static rush_status run_job(factor_job *job) {
    const double elements = (double)rush_array_count(job->call->result);
    if (elements == 0) return RUSH_OK;
    job->parts = rush_divide_up(job->settings.m, job->width);
    const int workers = rush_workers_for(
        elements * ((double)job->settings.n / 2 * NANOSECONDS_PER_TERM + NANOSECONDS_PER_ELEMENT));
    rush_parallel((int)RUSH_MIN(workers, task_count(job)), run_share, job);
    return job->failed ? RUSH_NO_MEMORY : RUSH_OK;
}

/* Lanes pay where the systems fill more of a vector than the rows of one would. */
static const rush_factor_methods *choose_methods(factor_job *job) {
    enum { TINY = 4 };
    const rush_factor_kernels *kernels = kernels_for(job->call);
    const int64_t m = job->settings.m;
    if (job->settings.n > RUSH_MOST_ROWS_IN_LANES || m > RUSH_MOST_ROWS_IN_LANES ||
        (m > TINY && m > 2 * job->count))
        return &kernels->by_blocks;
    job->together = kernels->lanes;
    return &kernels->by_lanes;
}

static rush_status factor_batch(const rush_routine_call *call, bool by_lu) {
    factor_job job;
    begin_job(&job, call);
    const rush_factor_methods *methods = choose_methods(&job);
    job.method = by_lu ? methods->lu : methods->cholesky;
    job.settings.tolerance = call->numbers[0].f;
    return run_job(&job);
}

rush_status rush_cholesky(const rush_routine_call *call) { return factor_batch(call, false); }
rush_status rush_lu(const rush_routine_call *call) { return factor_batch(call, true); }

rush_status rush_solve(const rush_routine_call *call) {
    enum { ROWS_FOR_TWO_COLUMNS = 128 };
    factor_job job;
    begin_job(&job, call);
    const rush_matrix a = matrix_in_batch(call->inputs, 0, 0);
    const int64_t m = job.settings.m;
    const bool is_thin = m == 1 ? job.settings.n > RUSH_MOST_ROWS_IN_LANES
                                : m == 2 && job.settings.n >= ROWS_FOR_TWO_COLUMNS;
    job.method = is_thin && (a.down == 1 || a.across == 1) ? kernels_for(call)->solve_by_columns
                                                           : choose_methods(&job)->solve;
    if (job.together == 1) job.width = kernels_for(call)->panel;
    job.settings.form = (rush_solve_form)call->attrs[0];
    return run_job(&job);
}
