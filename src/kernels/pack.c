/* Packs the weights of a matmul or a convolution, a share of the panels on each thread. */
#include <stdatomic.h>

#include "kernels/routines.h"
#include "kernels/winograd.h"
#include "support/dtype.h"
#include "support/memory.h"
#include "support/scratch.h"

static const double NANOSECONDS_PER_ELEMENT = 0.2;

typedef struct {
    rush_convolution_plan plan; /* a matrix's columns are its filters */
    const rush_array *result;
    bool transforms;
    atomic_bool failed;
} pack_job;

static void pack_share(void *context, int worker, int workers) {
    pack_job *job = context;
    const rush_convolution_plan *plan = &job->plan;
    const rush_dtype dtype = job->result->dtype;
    const int64_t panel = plan->kernels->panel, panels = rush_divide_up(plan->filters, panel);
    rush_scratch_mark mark = rush_scratch_save();
    for (int64_t filter = panel * rush_share(panels, worker, workers);
         filter < panel * rush_share(panels, worker + 1, workers); filter += panel) {
        void *target = rush_advance(job->result->data, filter * job->result->sizes[0], dtype);
        rush_matrix source = rush_transposed(plan->weights);
        source.data = rush_advance(source.data, filter * source.across, dtype);
        if (!job->transforms)
            plan->kernels->pack(target, &source, plan->depth,
                                RUSH_MIN(panel, plan->filters - filter));
        else if (!RUSH_FOR_THIS_CPU(rush_winograd)->pack(target, plan, filter))
            job->failed = true;
        rush_scratch_restore(mark);
    }
}

rush_status rush_pack(const rush_routine_call *call) {
    const rush_array *weights = call->inputs;
    const int64_t *sizes = weights->sizes, *strides = weights->strides;
    if (rush_array_count(call->result) == 0) return RUSH_OK;
    pack_job job = {.result = call->result, .transforms = call->attrs[0] == RUSH_PACK_WINOGRAD};
    rush_convolution_plan *plan = &job.plan;
    plan->kernels = weights->dtype == RUSH_F32 ? RUSH_FOR_THIS_CPU(rush_product_f32)
                                               : RUSH_FOR_THIS_CPU(rush_product_f64);
    rush_scratch_mark mark = rush_scratch_save();
    if (call->attrs[0] == RUSH_PACK_MATRIX) {
        const int last = weights->rank - 1;
        plan->filters = sizes[last];
        plan->depth = sizes[last - 1];
        plan->weights = (rush_matrix){weights->data, strides[last], strides[last - 1]};
    } else {
        plan->filters = sizes[0];
        plan->channels = sizes[RUSH_CHANNEL];
        plan->depth = plan->channels * sizes[RUSH_Y] * sizes[RUSH_X];
        job.failed = !rush_flatten_weights(plan, weights);
    }
    double elements = (double)plan->filters * (double)call->result->sizes[0];
    if (!job.failed)
        rush_parallel(rush_workers_for(elements * NANOSECONDS_PER_ELEMENT), pack_share, &job);
    rush_scratch_restore(mark);
    return job.failed ? RUSH_NO_MEMORY : RUSH_OK;
}
