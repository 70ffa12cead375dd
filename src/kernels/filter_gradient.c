/* The gradient of a convolution's weights sums over all pixels. Those are cut into boxes, as for
 * the convolution itself, and the boxes into slabs. A task sums one slab for a slice of the
 * filters, and the slabs are added up at the end. Only sizes decide on boxes and slabs, so threads
 * change no bit. */
#include <stdatomic.h>
#include <string.h>

#include "kernels/convolution.h"
#include "kernels/movement.h"
#include "support/dtype.h"
#include "support/scratch.h"

enum {
    BOX_PIXELS = 1024,
    SLICE = 64, /* filters */
    ENOUGH_TASKS = 32,
    MOST_PARTIAL_SUMS = 1 << 20,
};

typedef struct {
    rush_convolution_plan plan; /* its result is the gradient that is given */
    rush_gradient_adder *add;
    rush_boxes boxes;
    int64_t pixel_boxes, slabs;
    const rush_array *total;
    float *partials; /* of the slabs after the first, each laid out as the total */
    atomic_bool failed;
} gradient_job;

static void choose_adder(gradient_job *job) {
    const rush_convolution_plan *plan = &job->plan;
    job->boxes.span = plan->filters;
    job->boxes.slice = SLICE;
    switch (rush_lanes_of(plan)) {
    case RUSH_LANES_HOLD_GROUPS:
        job->add = RUSH_FOR_THIS_CPU(rush_add_depthwise_gradient);
        job->boxes.span = plan->result->sizes[RUSH_CHANNEL];
        job->boxes.slice = SLICE / 2;
        break;
    case RUSH_LANES_HOLD_PIXELS: job->add = RUSH_FOR_THIS_CPU(rush_add_planes_gradient); break;
    case RUSH_LANES_HOLD_FILTERS: job->add = RUSH_FOR_THIS_CPU(rush_add_dense_gradient); break;
    }
}

static void store_sums(const gradient_job *job, int64_t slab, const rush_box *box,
                       rush_matrix sums) {
    const rush_convolution_plan *plan = &job->plan;
    rush_array target = *job->total;
    if (slab > 0) target.data = (char *)(job->partials + (slab - 1) * rush_array_count(&target));
    target.data = rush_advance(target.data, box->first[RUSH_CHANNEL] * target.strides[0], RUSH_F32);
    target.sizes[0] = box->count[RUSH_CHANNEL];
    rush_array source = target;
    source.data = sums.data;
    source.strides[0] = 1;
    source.strides[RUSH_CHANNEL] =
        sums.down * (plan->channels_last ? 1 : plan->y.taps * plan->x.taps);
    source.strides[RUSH_X] = sums.down * (plan->channels_last ? plan->channels : 1);
    source.strides[RUSH_Y] = source.strides[RUSH_X] * plan->x.taps;
    rush_copy(&target, &source);
}

static bool sum_slab(const gradient_job *job, int64_t slab, int64_t slice) {
    const rush_convolution_plan *plan = &job->plan;
    rush_box box = rush_box_at(&job->boxes, slice, 0);
    const int64_t pitch = rush_round_up(box.count[RUSH_CHANNEL], plan->kernels->lanes);
    const size_t bytes = sizeof(float) * (size_t)(plan->depth * pitch);
    const rush_matrix sums = {rush_scratch_take(bytes), pitch, 1};
    if (!sums.data) return false;
    memset(sums.data, 0, bytes);
    const rush_scratch_mark mark = rush_scratch_save();
    const int64_t end = job->pixel_boxes * (slab + 1) / job->slabs;
    for (int64_t index = job->pixel_boxes * slab / job->slabs; index < end; index++) {
        box = rush_box_at(&job->boxes, slice, index);
        if (!job->add(plan, &box, sums)) return false;
        rush_scratch_restore(mark);
    }
    store_sums(job, slab, &box, sums);
    return true;
}

static void sum_share(void *context, int worker, int workers) {
    gradient_job *job = context;
    const int64_t slices = job->boxes.pieces[RUSH_CHANNEL], tasks = job->slabs * slices;
    const rush_scratch_mark mark = rush_scratch_save();
    for (int64_t task = rush_share(tasks, worker, workers);
         task < rush_share(tasks, worker + 1, workers); task++) {
        if (!sum_slab(job, task / slices, task % slices)) job->failed = true;
        rush_scratch_restore(mark);
    }
}

static void add_partials(const gradient_job *job) {
    const int64_t count = rush_array_count(job->total);
    float *restrict total = (float *)job->total->data;
    for (int64_t slab = 1; slab < job->slabs; slab++) {
        const float *restrict partial = job->partials + (slab - 1) * count;
        for (int64_t i = 0; i < count; i++) total[i] += partial[i];
    }
}

/* With one tap that meets every pixel, the two inputs may change places. That gives the lanes to
 * the channels where those are last, and more than the filters. */
static bool is_better_turned(const rush_routine_call *call) {
    const rush_array *input = &call->inputs[0], *gradient = &call->inputs[1];
    for (int k = 0, d = RUSH_Y; d <= RUSH_X; k++, d++)
        if (call->result->sizes[d] != 1 || call->attrs[k] != 1 || call->attrs[2 + k] != 0 ||
            input->sizes[d] != gradient->sizes[d])
            return false;
    return call->attrs[6] == 1 && input->strides[RUSH_CHANNEL] == 1 &&
           gradient->sizes[RUSH_CHANNEL] < RUSH_MIN(RUSH_THIN + 1, input->sizes[RUSH_CHANNEL]);
}

static rush_status sum_turned(const rush_routine_call *call) {
    const int64_t *sizes = call->result->sizes, *strides = call->result->strides;
    rush_routine_call turned = *call;
    turned.inputs = (const rush_array[]){call->inputs[1], call->inputs[0]};
    turned.result = &(rush_array){call->result->data,
                                  RUSH_F32,
                                  RUSH_IMAGE_RANK,
                                  {sizes[1], sizes[0], 1, 1},
                                  {strides[1], strides[0], 1, 1}};
    return rush_filter_gradient(&turned);
}

rush_status rush_filter_gradient(const rush_routine_call *call) {
    const rush_array *input = &call->inputs[0], *gradient = &call->inputs[1];
    const int64_t count = rush_array_count(call->result);
    if (count == 0) return RUSH_OK;
    if (rush_array_count(input) == 0 || rush_array_count(gradient) == 0) {
        memset(call->result->data, 0, sizeof(float) * (size_t)count);
        return RUSH_OK;
    }
    if (is_better_turned(call)) return sum_turned(call);
    gradient_job job = {.plan = rush_plan_convolution(call, call->result, gradient),
                        .boxes = rush_cut_pixels(gradient, BOX_PIXELS),
                        .total = call->result};
    job.plan.channels_last = input->strides[RUSH_CHANNEL] == 1;
    choose_adder(&job);
    rush_cut_channels(&job.boxes);
    job.pixel_boxes = rush_pixel_boxes(&job.boxes);
    job.slabs = RUSH_MIN(rush_divide_up(ENOUGH_TASKS, job.boxes.pieces[RUSH_CHANNEL]),
                         RUSH_MIN(job.pixel_boxes, 1 + MOST_PARTIAL_SUMS / count));
    const rush_scratch_mark mark = rush_scratch_save();
    job.partials = rush_scratch_take(sizeof(float) * (size_t)((job.slabs - 1) * count + 1));
    if (!job.partials) return RUSH_NO_MEMORY;
    rush_parallel(rush_convolution_workers(&job.plan), sum_share, &job);
    if (!job.failed) add_partials(&job);
    rush_scratch_restore(mark);
    return job.failed ? RUSH_NO_MEMORY : RUSH_OK;
}
