/* Convolution picks a kernel by the shape of a group, and cuts the result into boxes that keep a
 * window in the cache and every thread busy. */
#include <stdatomic.h>
#include <string.h>

#include "kernels/convolution.h"
#include "kernels/movement.h"
#include "kernels/routines.h"
#include "kernels/winograd.h"
#include "support/dtype.h"
#include "support/memory.h"
#include "support/scratch.h"
#include "support/threads.h"

/* The pixels of a box. A dense one needs enough of them to pay for packing the weights. */
enum { DENSE_PIXELS = 512, DEPTHWISE_PIXELS = 1024, PLANE_PIXELS = 2048 };

typedef struct {
    rush_convolution_plan plan;
    rush_convolver *convolve;
    rush_boxes boxes;
    atomic_bool failed;
} convolution_job;

/* Whether these dimensions, outermost first, can be walked by one stride. */
static bool merge(const rush_array *array, const int *dimensions, int count, int64_t *stride) {
    int64_t size = 1;
    *stride = 1;
    while (count-- > 0) {
        int d = dimensions[count];
        if (array->sizes[d] == 1) continue;
        if (size == 1) *stride = array->strides[d];
        if (array->strides[d] != size * *stride) return false;
        size *= array->sizes[d];
    }
    return true;
}

/* Taps that run backwards are turned round on both sides, since a copy transposes forwards. */
static void copy_weights(rush_array target, rush_array source) {
    for (int d = RUSH_Y; d <= RUSH_X; d++) {
        if (source.strides[d] >= 0) continue;
        source.data =
            rush_advance(source.data, (source.sizes[d] - 1) * source.strides[d], RUSH_F32);
        target.data =
            rush_advance(target.data, (target.sizes[d] - 1) * target.strides[d], RUSH_F32);
        source.strides[d] *= -1;
        target.strides[d] *= -1;
    }
    rush_copy(&target, &source);
}

bool rush_flatten_weights(rush_convolution_plan *plan, const rush_array *weights) {
    const int64_t *sizes = weights->sizes, *strides = weights->strides;
    plan->weights = (rush_matrix){weights->data, strides[0], 1};
    if (merge(weights, (int[]){RUSH_CHANNEL, RUSH_Y, RUSH_X}, 3, &plan->weights.across))
        return true;
    plan->channels_last =
        merge(weights, (int[]){RUSH_Y, RUSH_X, RUSH_CHANNEL}, 3, &plan->weights.across);
    if (plan->channels_last) return true;
    /* The filters come out side by side, as the tiles want them. */
    const int64_t filters = sizes[0], row = sizes[RUSH_X] * filters;
    const rush_array copy = {rush_scratch_take(sizeof(float) * (size_t)rush_array_count(weights)),
                             RUSH_F32,
                             RUSH_IMAGE_RANK,
                             {filters, sizes[RUSH_CHANNEL], sizes[RUSH_Y], sizes[RUSH_X]},
                             {1, sizes[RUSH_Y] * row, row, filters}};
    if (!copy.data) return false;
    plan->weights = (rush_matrix){copy.data, 1, filters};
    copy_weights(copy, *weights);
    return true;
}

/* A filter of one tap that meets every pixel of a plane, and gives planes, is a plain product. */
static bool is_matmul(const rush_convolution_plan *plan) {
    const rush_convolution_axis *y = &plan->y, *x = &plan->x;
    if (y->taps * x->taps != 1 || y->stride * x->stride != 1 || y->padding || x->padding)
        return false;
    for (int d = RUSH_Y; d <= RUSH_X; d++)
        if (plan->input->sizes[d] != plan->result->sizes[d]) return false;
    int64_t stride;
    return merge(plan->input, (int[]){RUSH_Y, RUSH_X}, 2, &stride) &&
           merge(plan->result, (int[]){RUSH_IMAGE, RUSH_CHANNEL, RUSH_Y, RUSH_X}, 4, &stride);
}

static rush_status convolve_by_matmul(const rush_convolution_plan *plan) {
    const int64_t *sizes = plan->result->sizes, *from = plan->input->strides;
    int64_t images = sizes[RUSH_IMAGE], groups = sizes[RUSH_CHANNEL] / plan->filters;
    int64_t m = plan->filters, k = plan->channels, n = sizes[RUSH_Y] * sizes[RUSH_X];
    const rush_matrix *w = &plan->weights;
    const rush_array operands[] = {
        {w->data, RUSH_F32, 4, {images, groups, m, k}, {0, m * w->down, w->down, w->across}},
        {plan->input->data,
         RUSH_F32,
         4,
         {images, groups, k, n},
         {from[RUSH_IMAGE], k * from[RUSH_CHANNEL], from[RUSH_CHANNEL],
          from[sizes[RUSH_X] > 1 ? RUSH_X : RUSH_Y]}}};
    const rush_array result = {
        plan->result->data, RUSH_F32, 4, {images, groups, m, n}, {groups * m * n, m * n, n, 1}};
    return rush_matmul(&(rush_routine_call){
        .inputs = operands, .input_count = 2, .result = &result, .choice = plan->choice});
}

static void choose_kernel(convolution_job *job) {
    const rush_convolution_plan *plan = &job->plan;
    int64_t pixels = DENSE_PIXELS, span = plan->filters, slice = span;
    switch (rush_lanes_of(plan)) {
    case RUSH_LANES_HOLD_GROUPS:
        job->convolve = RUSH_FOR_THIS_CPU(rush_convolve_depthwise);
        pixels = DEPTHWISE_PIXELS;
        slice = span = plan->result->sizes[RUSH_CHANNEL];
        if (!rush_is_square_in_place(plan))
            slice = plan->input->strides[RUSH_CHANNEL] == 1 ? 32 : 16;
        break;
    case RUSH_LANES_HOLD_PIXELS:
        job->convolve = RUSH_FOR_THIS_CPU(rush_convolve_planes);
        pixels = PLANE_PIXELS;
        break;
    case RUSH_LANES_HOLD_FILTERS: job->convolve = RUSH_FOR_THIS_CPU(rush_convolve_dense); break;
    }
    job->boxes = rush_cut_pixels(plan->result, rush_chosen_tile(plan->choice, pixels));
    job->boxes.span = span;
    job->boxes.slice = slice;
}

static int64_t box_count(const convolution_job *job) {
    return job->boxes.pieces[RUSH_CHANNEL] * rush_pixel_boxes(&job->boxes);
}

static void cut_for_workers(convolution_job *job, int workers) {
    rush_boxes *boxes = &job->boxes;
    const int64_t *sizes = boxes->sizes, panel = job->plan.kernels->panel;
    /* Threads that share pixels each copy the window, and those that share filters each pack them.
     */
    bool lone = rush_pixel_boxes(boxes) == 1;
    if (job->plan.choice.split >= RUSH_SPLIT_ROWS)
        lone = job->plan.choice.split == RUSH_SPLIT_COLUMNS;
    if (lone && boxes->slice == sizes[RUSH_CHANNEL] && boxes->slice >= 2 * panel)
        boxes->slice = rush_round_up(rush_divide_up(boxes->slice, workers),
                                     job->plan.panels ? panel : job->plan.kernels->lanes);
    rush_cut_channels(boxes);
    for (int i = RUSH_COUNT_OF(RUSH_PIXEL_DIMS) - 1; i >= 0; i--) {
        int64_t *pieces = &boxes->pieces[RUSH_PIXEL_DIMS[i]];
        while (box_count(job) % workers && box_count(job) < 8 * (int64_t)workers &&
               *pieces < sizes[RUSH_PIXEL_DIMS[i]])
            ++*pieces;
    }
}

/* Neighbouring boxes read neighbouring memory: planes go one by one through each image. */
static rush_box box_at(const convolution_job *job, int64_t index) {
    const int64_t *pieces = job->boxes.pieces, slices = pieces[RUSH_CHANNEL];
    const int64_t inner =
        job->plan.input->strides[RUSH_CHANNEL] == 1 ? 1 : pieces[RUSH_Y] * pieces[RUSH_X];
    return rush_box_at(&job->boxes, index / inner % slices,
                       index / inner / slices * inner + index % inner);
}

static void convolve_share(void *context, int worker, int workers) {
    convolution_job *job = context;
    int64_t end = rush_share(box_count(job), worker + 1, workers);
    rush_scratch_mark mark = rush_scratch_save();
    for (int64_t index = rush_share(box_count(job), worker, workers); index < end; index++) {
        rush_box box = box_at(job, index);
        if (!job->convolve(&job->plan, &box)) job->failed = true;
        rush_scratch_restore(mark);
    }
}

static rush_status convolve(convolution_job *job, const rush_array *weights) {
    rush_convolution_plan *plan = &job->plan;
    if (!rush_flatten_weights(plan, weights)) return RUSH_NO_MEMORY;
    if (is_matmul(plan)) return convolve_by_matmul(plan);
    const int workers = rush_convolution_workers(plan);
    choose_kernel(job);
    cut_for_workers(job, workers);
    rush_parallel(workers, convolve_share, job);
    return job->failed ? RUSH_NO_MEMORY : RUSH_OK;
}

rush_status rush_convolution(const rush_routine_call *call) {
    const rush_array *weights = &call->inputs[1], *result = call->result;
    if (rush_array_count(result) == 0) return RUSH_OK;
    if (rush_array_count(weights) == 0 || rush_array_count(&call->inputs[0]) == 0) {
        memset(result->data, 0, sizeof(float) * (size_t)rush_array_count(result));
        return RUSH_OK;
    }
    convolution_job job = {.plan = rush_plan_convolution(call, weights, result)};
    if (call->input_count > 2) job.plan.panels = (const float *)call->inputs[2].data;
    if (job.plan.panels && call->inputs[2].sizes[0] != job.plan.depth) {
        rush_status status = rush_convolve_by_winograd(&job.plan);
        if (status != RUSH_CHECK_FAILED) return status;
        job.plan.panels = NULL;
    }
    rush_scratch_mark mark = rush_scratch_save();
    rush_status status = convolve(&job, weights);
    rush_scratch_restore(mark);
    return status;
}
