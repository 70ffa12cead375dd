/* A copy is reduced to as few axes as its strides allow, and then walked plane by plane. */
#include <stdlib.h>
#include <string.h>

#include "kernels/movers.h"
#include "support/dtype.h"
#include "support/memory.h"
#include "support/threads.h"

static const double NANOSECONDS_PER_BYTE = 0.03, NANOSECONDS_PER_ITEM = 0.3;

/* An item is a stretch of elements that are adjacent on both sides. axes[0] is the innermost. */
typedef struct {
    char *target;
    const char *source;
    int64_t item_bytes;
    int rank;
    rush_axis axes[RUSH_MAX_RANK];
} copy_plan;

/* Orders the axes as the target's memory is ordered. False if there is nothing to copy. */
static bool list_axes(copy_plan *plan, const rush_array *target, const rush_array *source) {
    plan->rank = 0;
    for (int d = target->rank - 1; d >= 0; d--) {
        if (target->sizes[d] == 0) return false;
        if (target->sizes[d] == 1) continue;
        rush_axis axis = {target->sizes[d], target->strides[d] * plan->item_bytes,
                          source->strides[d] * plan->item_bytes};
        int place = plan->rank++;
        for (; place && llabs(plan->axes[place - 1].target_step) > llabs(axis.target_step); place--)
            plan->axes[place] = plan->axes[place - 1];
        plan->axes[place] = axis;
    }
    return true;
}

static void merge_axes(copy_plan *plan) {
    int kept = 0;
    for (int d = 0; d < plan->rank; d++) {
        rush_axis axis = plan->axes[d];
        rush_axis *inner = &plan->axes[kept ? kept - 1 : 0];
        if (!kept && axis.target_step == plan->item_bytes && axis.source_step == plan->item_bytes)
            plan->item_bytes *= axis.size;
        else if (kept && axis.target_step == inner->size * inner->target_step &&
                 axis.source_step == inner->size * inner->source_step)
            inner->size *= axis.size;
        else
            plan->axes[kept++] = axis;
    }
    plan->rank = kept;
}

/* The plane's second axis is the one along which the source is densest, so that a tile of the plane
 * uses whole cache lines on both sides. */
static void choose_plane(copy_plan *plan) {
    int densest = 0;
    for (int d = 1; d < plan->rank; d++) {
        int64_t step = llabs(plan->axes[d].source_step);
        if (step != 0 && step < llabs(plan->axes[densest].source_step)) densest = d;
    }
    for (; densest > 1; densest--) {
        rush_axis axis = plan->axes[densest];
        plan->axes[densest] = plan->axes[densest - 1];
        plan->axes[densest - 1] = axis;
    }
}

static void copy_axes(const copy_plan *plan, int rank, char *target, const char *source) {
    if (rank == 0) {
        memcpy(target, source, (size_t)plan->item_bytes);
    } else if (rank <= 2) {
        rush_axis rows = rank == 2 ? plan->axes[1] : (rush_axis){.size = 1};
        RUSH_FOR_THIS_CPU(rush_copy_plane)(target, source, rows, plan->axes[0], plan->item_bytes);
    } else {
        rush_axis axis = plan->axes[rank - 1];
        for (int64_t i = 0; i < axis.size; i++)
            copy_axes(plan, rank - 1, target + i * axis.target_step, source + i * axis.source_step);
    }
}

/* Cuts the outermost axis that divides about evenly, or else the longest one, or the item. */
static void copy_share(void *context, int worker, int workers) {
    copy_plan plan = *(const copy_plan *)context;
    rush_axis item = {plan.item_bytes, 1, 1}, *cut = &item;
    for (int d = 0; d < plan.rank; d++) {
        int64_t size = plan.axes[d].size;
        if (size > cut->size || size >= (int64_t)8 * workers || size % workers == 0)
            cut = &plan.axes[d];
    }
    int64_t first = rush_share(cut->size, worker, workers);
    cut->size = rush_share(cut->size, worker + 1, workers) - first;
    plan.item_bytes = item.size;
    if (cut->size > 0)
        copy_axes(&plan, plan.rank, plan.target + first * cut->target_step,
                  plan.source + first * cut->source_step);
}

void rush_copy(const rush_array *target, const rush_array *source) {
    copy_plan plan;
    plan.target = target->data;
    plan.source = source->data;
    plan.item_bytes = rush_dtype_size(target->dtype);
    if (!list_axes(&plan, target, source)) return;
    merge_axes(&plan);
    choose_plane(&plan);
    double nanoseconds = NANOSECONDS_PER_ITEM + (double)plan.item_bytes * NANOSECONDS_PER_BYTE;
    for (int d = 0; d < plan.rank; d++) nanoseconds *= (double)plan.axes[d].size;
    int workers = rush_workers_for(nanoseconds);
    if (workers == 1)
        copy_axes(&plan, plan.rank, plan.target, plan.source);
    else
        rush_parallel(workers, copy_share, &plan);
}
