/* Convolution picks a kernel by the shape of a group, and cuts the result into boxes that keep a
 * window in the cache and every thread busy. */
#include <stdatomic.h>
#include <string.h>

#include "kernels/convolution.h"
#include "kernels/routines.h"
#include "kernels/winograd.h"
#include "support/dtype.h"
#include "support/memory.h"
#include "support/scratch.h"
#include "support/threads.h"

/* The pixels of a box. A dense one needs enough of them to pay for packing the weights. */
enum { DENSE_PIXELS = 512, DEPTHWISE_PIXELS = 1024, PLANE_PIXELS = 2048 };
static const double NANOSECONDS_PER_VECTOR_TERM = 0.2, NANOSECONDS_PER_RESULT = 0.2;

typedef struct {
    rush_convolution_plan plan;
    rush_convolver *convolve;
    int64_t pixels;                  /* the most in a box */
    int64_t pieces[RUSH_IMAGE_RANK]; /* how often each dimension of the result is cut */
    int64_t span, slice;             /* each `span` of channels is cut into slices this wide */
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

static void copy_by_planes(const rush_convolution_plan *plan, const rush_array *weights) {
    const int64_t *sizes = weights->sizes, *strides = weights->strides;
    for (int64_t i = 0; i < sizes[0] * sizes[1]; i++) {
        float *taps =
            (float *)weights->data + (i / sizes[1] * strides[0] + i % sizes[1] * strides[1]);
        plan->kernels->copy(
            &(rush_matrix){(float *)plan->weights.data + i * sizes[2] * sizes[3], sizes[3], 1},
            &(rush_matrix){taps, strides[2], strides[3]}, sizes[2], sizes[3]);
    }
}

/* For a few taps. The filters come out side by side, as the tiles want them. */
static void copy_by_taps(const rush_convolution_plan *plan, const rush_array *weights) {
    const int64_t *sizes = weights->sizes, *strides = weights->strides;
    float *copy = plan->weights.data;
    for (int64_t c = 0; c < sizes[RUSH_CHANNEL]; c++) {
        for (int64_t y = 0; y < sizes[RUSH_Y]; y++) {
            for (int64_t x = 0; x < sizes[RUSH_X]; x++) {
                const float *tap =
                    (float *)weights->data +
                    (c * strides[RUSH_CHANNEL] + y * strides[RUSH_Y] + x * strides[RUSH_X]);
                for (int64_t filter = 0; filter < sizes[0]; filter++)
                    *copy++ = tap[filter * strides[0]];
            }
        }
    }
}

bool rush_flatten_weights(rush_convolution_plan *plan, const rush_array *weights) {
    const int64_t *sizes = weights->sizes, *strides = weights->strides;
    plan->weights = (rush_matrix){weights->data, strides[0], 1};
    if (merge(weights, (int[]){RUSH_CHANNEL, RUSH_Y, RUSH_X}, 3, &plan->weights.across))
        return true;
    plan->channels_last =
        merge(weights, (int[]){RUSH_Y, RUSH_X, RUSH_CHANNEL}, 3, &plan->weights.across);
    if (plan->channels_last) return true;
    float *copy = rush_scratch_take(sizeof(float) * (size_t)rush_array_count(weights));
    if (!copy) return false;
    if (sizes[RUSH_X] < plan->kernels->lanes && sizes[RUSH_Y] < plan->kernels->lanes) {
        plan->weights = (rush_matrix){copy, 1, sizes[0]};
        copy_by_taps(plan, weights);
    } else {
        plan->weights = (rush_matrix){copy, plan->depth, 1};
        copy_by_planes(plan, weights);
    }
    return true;
}

/* A filter of one tap that meets every pixel of a plane, and gives planes, is a plain product. */
static bool is_matmul(const rush_convolution_plan *plan) {
    const rush_convolution_axis *y = &plan->y, *x = &plan->x;
    if (y->taps * x->taps != 1 || y->stride * x->stride != 1 || y->padding || x->padding)
        return false;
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
    const int64_t *sizes = plan->result->sizes, lanes = plan->kernels->lanes;
    job->span = job->slice = plan->filters;
    if (plan->channels == 1 && plan->filters == 1 && 2 * sizes[RUSH_CHANNEL] >= lanes) {
        job->convolve = RUSH_FOR_THIS_CPU(rush_convolve_depthwise);
        job->pixels = DEPTHWISE_PIXELS;
        job->span = sizes[RUSH_CHANNEL];
        job->slice = plan->input->strides[RUSH_CHANNEL] == 1 ? 32 : 16;
        if (rush_is_square_in_place(plan)) job->slice = job->span;
    } else if (2 * plan->filters <= RUSH_MAX(lanes, 8)) {
        job->convolve = RUSH_FOR_THIS_CPU(rush_convolve_planes);
        job->pixels = PLANE_PIXELS;
    } else {
        job->convolve = RUSH_FOR_THIS_CPU(rush_convolve_dense);
        job->pixels = DENSE_PIXELS;
    }
}

static int64_t box_count(const convolution_job *job) {
    const int64_t *pieces = job->pieces;
    return pieces[RUSH_IMAGE] * pieces[RUSH_CHANNEL] * pieces[RUSH_Y] * pieces[RUSH_X];
}

static void cut_into_boxes(convolution_job *job, int workers) {
    const int64_t *sizes = job->plan.result->sizes, panel = job->plan.kernels->panel;
    const int spatial[] = {RUSH_X, RUSH_Y, RUSH_IMAGE};
    int64_t room = rush_chosen_tile(job->plan.choice, job->pixels);
    for (int i = 0; i < RUSH_COUNT_OF(spatial); i++) {
        job->pieces[spatial[i]] = rush_divide_up(sizes[spatial[i]], room);
        room = RUSH_MAX(1, room / sizes[spatial[i]]);
    }
    /* Threads that share pixels each copy the window, and those that share filters each pack them.
     */
    bool lone = job->pieces[RUSH_IMAGE] * job->pieces[RUSH_Y] * job->pieces[RUSH_X] == 1;
    if (job->plan.choice.split >= RUSH_SPLIT_ROWS)
        lone = job->plan.choice.split == RUSH_SPLIT_COLUMNS;
    if (lone && job->slice == sizes[RUSH_CHANNEL] && job->slice >= 2 * panel)
        job->slice = rush_round_up(rush_divide_up(job->slice, workers),
                                   job->plan.panels ? panel : job->plan.kernels->lanes);
    job->pieces[RUSH_CHANNEL] =
        sizes[RUSH_CHANNEL] / job->span * rush_divide_up(job->span, job->slice);
    for (int i = RUSH_COUNT_OF(spatial) - 1; i >= 0; i--) {
        int64_t *pieces = &job->pieces[spatial[i]];
        while (box_count(job) % workers && box_count(job) < 8 * (int64_t)workers &&
               *pieces < sizes[spatial[i]])
            ++*pieces;
    }
}

static rush_box box_at(const convolution_job *job, int64_t index) {
    const int64_t *sizes = job->plan.result->sizes;
    /* Neighbouring boxes read neighbouring memory. */
    static const int orders[2][RUSH_IMAGE_RANK] = {{RUSH_X, RUSH_Y, RUSH_CHANNEL, RUSH_IMAGE},
                                                   {RUSH_CHANNEL, RUSH_X, RUSH_Y, RUSH_IMAGE}};
    rush_box box;
    for (int i = 0; i < RUSH_IMAGE_RANK; i++) {
        int d = orders[job->plan.input->strides[RUSH_CHANNEL] == 1][i];
        int64_t piece = index % job->pieces[d];
        index /= job->pieces[d];
        if (d == RUSH_CHANNEL) {
            int64_t slices = rush_divide_up(job->span, job->slice),
                    start = piece % slices * job->slice;
            box.first[d] = piece / slices * job->span + start;
            box.count[d] = RUSH_MIN(job->slice, job->span - start);
        } else {
            box.first[d] = sizes[d] * piece / job->pieces[d];
            box.count[d] = sizes[d] * (piece + 1) / job->pieces[d] - box.first[d];
        }
    }
    return box;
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
    double per_result = NANOSECONDS_PER_RESULT +
                        NANOSECONDS_PER_VECTOR_TERM * (double)plan->depth / plan->kernels->lanes;
    int workers =
        rush_chosen_workers(plan->choice, per_result * (double)rush_array_count(plan->result));
    choose_kernel(job);
    cut_into_boxes(job, workers);
    rush_parallel(workers, convolve_share, job);
    return job->failed ? RUSH_NO_MEMORY : RUSH_OK;
}

rush_status rush_convolution(const rush_routine_call *call) {
    const rush_array *weights = &call->inputs[1], *result = call->result;
    const int64_t *sizes = weights->sizes, *attrs = call->attrs;
    if (rush_array_count(result) == 0) return RUSH_OK;
    if (rush_array_count(weights) == 0 || rush_array_count(&call->inputs[0]) == 0) {
        memset(result->data, 0, sizeof(float) * (size_t)rush_array_count(result));
        return RUSH_OK;
    }
    convolution_job job = {.plan = {.input = &call->inputs[0],
                                    .result = result,
                                    .kernels = RUSH_FOR_THIS_CPU(rush_product_f32),
                                    .y = {sizes[RUSH_Y], attrs[0], attrs[2], attrs[4]},
                                    .x = {sizes[RUSH_X], attrs[1], attrs[3], attrs[5]},
                                    .channels = sizes[RUSH_CHANNEL],
                                    .filters = sizes[0] / attrs[6],
                                    .depth = sizes[RUSH_CHANNEL] * sizes[RUSH_Y] * sizes[RUSH_X],
                                    .choice = call->choice}};
    if (call->input_count > 2) job.plan.panels = (const float *)call->inputs[2].data;
    if (job.plan.panels && call->inputs[2].sizes[0] != job.plan.depth) {
        rush_status status = rush_convolve_by_winograd(&job.plan);
        if (status != RUSH_CHECK_FAILED) return status;
        job.plan.panels = NULL;
    }
    /* A stride that is never taken may be huge, and would still split a window into phases. */
    if (result->sizes[RUSH_Y] == 1) job.plan.y.stride = 1;
    if (result->sizes[RUSH_X] == 1) job.plan.x.stride = 1;
    rush_scratch_mark mark = rush_scratch_save();
    rush_status status = convolve(&job, weights);
    rush_scratch_restore(mark);
    return status;
}
