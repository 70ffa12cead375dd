/* Brings the operands into the layout that Winograd's kernel needs, and divides its work. */
#include "kernels/winograd.h"

#include <stdatomic.h>

#include "kernels/movement.h"
#include "support/dtype.h"
#include "support/memory.h"
#include "support/scratch.h"

static const double NANOSECONDS_PER_VECTOR_TERM = 0.2;

/* With fewer patches than this each, threads share out the filters instead. */
enum { ENOUGH_PATCHES = 24 };

typedef struct {
    rush_convolution_plan plan;
    int64_t patches;
    atomic_int status;
} winograd_job;

static void convolve_share(void *context, int worker, int workers) {
    winograd_job *job = context;
    const rush_convolution_plan *plan = &job->plan;
    const int64_t panel = plan->kernels->panel, panels = rush_divide_up(plan->filters, panel);
    bool by_filters = job->patches < ENOUGH_PATCHES * (int64_t)workers && panels >= workers;
    if (plan->choice.split >= RUSH_SPLIT_ROWS)
        by_filters = plan->choice.split == RUSH_SPLIT_COLUMNS;
    rush_winograd_part part = {0, job->patches, 0, plan->filters};
    if (by_filters) {
        part.filter = panel * rush_share(panels, worker, workers);
        part.filter_end = RUSH_MIN(plan->filters, panel * rush_share(panels, worker + 1, workers));
    } else {
        part.patch = rush_share(job->patches, worker, workers);
        part.patch_end = rush_share(job->patches, worker + 1, workers);
    }
    if (part.patch == part.patch_end || part.filter >= part.filter_end) return;
    rush_scratch_mark mark = rush_scratch_save();
    rush_status status = RUSH_FOR_THIS_CPU(rush_winograd)->convolve(plan, part);
    if (status != RUSH_OK) job->status = (int)status;
    rush_scratch_restore(mark);
}

/* The array itself if its channels are last, or else room for it in scratch memory. */
static rush_array with_channels_last(const rush_array *array) {
    if (array->strides[RUSH_CHANNEL] == 1) return *array;
    const int64_t *sizes = array->sizes, pixel = sizes[RUSH_CHANNEL], row = sizes[RUSH_X] * pixel;
    return (rush_array){rush_scratch_take(sizeof(float) * (size_t)rush_array_count(array)),
                        RUSH_F32,
                        RUSH_IMAGE_RANK,
                        {sizes[RUSH_IMAGE], pixel, sizes[RUSH_Y], sizes[RUSH_X]},
                        {sizes[RUSH_Y] * row, 1, row, pixel}};
}

rush_status rush_convolve_by_winograd(const rush_convolution_plan *plan) {
    const int64_t *sizes = plan->result->sizes;
    rush_scratch_mark mark = rush_scratch_save();
    const rush_array input = with_channels_last(plan->input);
    const rush_array result = with_channels_last(plan->result);
    winograd_job job = {*plan,
                        sizes[RUSH_IMAGE] * rush_divide_up(sizes[RUSH_Y], 2) *
                            rush_divide_up(sizes[RUSH_X], 2),
                        RUSH_NO_MEMORY};
    if (input.data && result.data) {
        job.plan.input = &input;
        job.plan.result = &result;
        job.status = RUSH_OK;
        if (input.data != plan->input->data) rush_copy(&input, plan->input);
        double terms = (double)job.patches * (double)(plan->channels * plan->filters) *
                       RUSH_WINOGRAD_POINTS / plan->kernels->lanes;
        rush_parallel(rush_chosen_workers(plan->choice, terms * NANOSECONDS_PER_VECTOR_TERM),
                      convolve_share, &job);
        if (result.data != plan->result->data) rush_copy(plan->result, &result);
    }
    rush_scratch_restore(mark);
    return (rush_status)job.status;
}
