/* A scatter is walked in row-major order as runs: stretches along which no index changes. */
#include <assert.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/movers.h"
#include "support/dtype.h"
#include "support/memory.h"
#include "support/threads.h"

enum { CHUNK = 256, FEWEST_COLUMNS = 64 };

static const double NANOSECONDS_PER_RUN = 1, NANOSECONDS_PER_ELEMENT = 0.1;

typedef struct {
    rush_axis axis;
    int64_t index_strides[RUSH_MAX_RANK];
} scatter_axis;

/* axes[0] is the run, and axes[1] leads from one run to the next. Either may have size 1. */
typedef struct {
    const rush_scatter_spec *spec;
    rush_run_mover *move;
    rush_runs runs;
    atomic_bool *failed;
    int rank;
    int shared; /* the axis that threads divide */
    scatter_axis axes[RUSH_MAX_RANK + 1];
} scatter_plan;

static bool all_below(const int64_t *entries, const int64_t *sizes, const int64_t *strides,
                      int rank, uint64_t limit) {
    if (rank == 0) return (uint64_t)*entries < limit;
    int64_t size = sizes[0], stride = strides[0];
    if (rank == 1 && stride == 1)
        return RUSH_FOR_THIS_CPU(rush_indices_are_below)(entries, size, (int64_t)limit);
#pragma GCC unroll 4
    for (int64_t i = 0; i < size; i++)
        if (rank == 1 ? (uint64_t)entries[i * stride] >= limit
                      : !all_below(entries + i * stride, sizes + 1, strides + 1, rank - 1, limit))
            return false;
    return true;
}

/* Reads each entry once, however often the index repeats it. */
static bool index_in_range(const rush_array *index, int64_t limit) {
    int64_t sizes[RUSH_MAX_RANK], strides[RUSH_MAX_RANK];
    int rank = 0;
    for (int d = 0; d < index->rank; d++) {
        int64_t size = index->sizes[d], stride = index->strides[d];
        if (size == 1 || stride == 0) continue;
        if (rank > 0 && strides[rank - 1] == size * stride) size *= sizes[--rank];
        sizes[rank] = size;
        strides[rank++] = stride;
    }
    return all_below((const int64_t *)index->data, sizes, strides, rank, (uint64_t)limit);
}

bool rush_scatter_in_range(const rush_scatter_spec *spec) {
    if (rush_array_count(spec->source) == 0) return true;
    for (int k = 0; k < spec->index_count; k++)
        if (!index_in_range(&spec->indices[k], spec->index_limits[k])) return false;
    return true;
}

/* Whether `outer` only continues where `inner` ends, in every operand. */
static bool continues(const scatter_axis *inner, const scatter_axis *outer, int index_count) {
    int64_t size = inner->axis.size;
    bool even = outer->axis.target_step == size * inner->axis.target_step &&
                outer->axis.source_step == size * inner->axis.source_step;
    for (int k = 0; k < index_count; k++)
        even &= outer->index_strides[k] == size * inner->index_strides[k];
    return even;
}

static void add_unit_axis(scatter_plan *plan) {
    int64_t bytes = rush_dtype_size(plan->spec->target.dtype);
    plan->axes[plan->rank++] = (scatter_axis){.axis = {1, bytes, bytes}};
}

static void list_axes(scatter_plan *plan) {
    const rush_scatter_spec *spec = plan->spec;
    int64_t bytes = rush_dtype_size(spec->target.dtype);
    plan->rank = 0;
    for (int d = spec->source->rank - 1; d >= 0; d--) {
        if (spec->source->sizes[d] == 1) continue;
        bool indexed = false;
        for (int k = 0; k < spec->index_count; k++) indexed |= spec->indices[k].strides[d] != 0;
        if (plan->rank == 0 && indexed) add_unit_axis(plan);
        scatter_axis *axis = &plan->axes[plan->rank];
        axis->axis = (rush_axis){spec->source->sizes[d], spec->target.strides[d] * bytes,
                                 spec->source->strides[d] * bytes};
        for (int k = 0; k < spec->index_count; k++)
            axis->index_strides[k] = spec->indices[k].strides[d];
        if (plan->rank > 0 && continues(axis - 1, axis, spec->index_count))
            axis[-1].axis.size *= axis->axis.size;
        else
            plan->rank++;
    }
    while (plan->rank < 2) add_unit_axis(plan);
}

/* For any number of indices but one: they are first summed into one offset per run. */
static void move_by_offsets(const scatter_plan *plan, char *target, char *source,
                            const int64_t *const *indices) {
    const scatter_axis *line = &plan->axes[1];
    rush_runs runs = plan->runs;
    for (int64_t first = 0; first < line->axis.size; first += CHUNK) {
        int64_t offsets[CHUNK], count = RUSH_MIN(CHUNK, line->axis.size - first);
        memset(offsets, 0, (size_t)count * sizeof *offsets);
        for (int k = 0; k < plan->spec->index_count; k++) {
            assert(indices[k]);
            int64_t stride = line->index_strides[k], step = plan->spec->index_strides[k];
            for (int64_t i = 0; i < count; i++)
                offsets[i] += indices[k][(first + i) * stride] * step;
        }
        runs.line.size = count;
        plan->move(&runs, target + first * runs.line.target_step,
                   source + first * runs.line.source_step, offsets);
    }
}

static void move_sheet(const scatter_plan *plan, const scatter_axis *sheet, char *target,
                       char *source, const int64_t *indices) {
    rush_runs runs = plan->runs;
    runs.sheet = sheet->axis;
    runs.sheet_index_stride = sheet->index_strides[0];
    if (!plan->move(&runs, target, source, indices)) *plan->failed = true;
}

static void move_axes(const scatter_plan *plan, int rank, char *target, char *source,
                      const int64_t *const *indices) {
    if (rank == 2) {
        if (plan->spec->index_count == 1)
            move_sheet(plan, &(scatter_axis){.axis.size = 1}, target, source, indices[0]);
        else
            move_by_offsets(plan, target, source, indices);
        return;
    }
    const scatter_axis *outer = &plan->axes[rank - 1];
    if (rank == 3 && plan->spec->index_count == 1) {
        move_sheet(plan, outer, target, source, indices[0]);
        return;
    }
    for (int64_t i = 0; i < outer->axis.size; i++) {
        const int64_t *moved[RUSH_MAX_RANK] = {0};
        for (int k = 0; k < plan->spec->index_count; k++) {
            assert(indices[k]);
            moved[k] = indices[k] + i * outer->index_strides[k];
        }
        move_axes(plan, rank - 1, target + i * outer->axis.target_step,
                  source + i * outer->axis.source_step, moved);
    }
}

/* Whether steps along the outermost axis go to separate stretches of the target, at any indices. */
static bool has_separate_slabs(const scatter_plan *plan) {
    const rush_scatter_spec *spec = plan->spec;
    int64_t reach = 0;
    for (int k = 0; k < spec->index_count; k++)
        reach += (spec->index_limits[k] - 1) * llabs(spec->index_strides[k]) *
                 rush_dtype_size(spec->target.dtype);
    for (int d = 0; d < plan->rank - 1; d++)
        reach += (plan->axes[d].axis.size - 1) * llabs(plan->axes[d].axis.target_step);
    return plan->rank > 2 && llabs(plan->axes[plan->rank - 1].axis.target_step) > reach;
}

/* Whether runs are whole rows of the target, so that their columns never meet. */
static bool has_separate_columns(const scatter_plan *plan) {
    const rush_scatter_spec *spec = plan->spec;
    const int64_t row = plan->axes[0].axis.size * plan->axes[0].axis.target_step;
    bool separate = row != 0;
    for (int k = 0; separate && k < spec->index_count; k++)
        separate = spec->index_strides[k] * rush_dtype_size(spec->target.dtype) % row == 0;
    for (int d = 1; separate && d < plan->rank; d++)
        separate = plan->axes[d].axis.size == 1 || plan->axes[d].axis.target_step % row == 0;
    return separate;
}

static void move_share(void *context, int worker, int workers) {
    scatter_plan plan = *(const scatter_plan *)context;
    const rush_scatter_spec *spec = plan.spec;
    scatter_axis *outer = &plan.axes[plan.shared];
    const int64_t first = rush_share(outer->axis.size, worker, workers);
    outer->axis.size = rush_share(outer->axis.size, worker + 1, workers) - first;
    plan.runs.run = plan.axes[0].axis;
    const int64_t *indices[RUSH_MAX_RANK] = {0};
    for (int k = 0; k < spec->index_count; k++)
        indices[k] = (const int64_t *)spec->indices[k].data + first * outer->index_strides[k];
    move_axes(&plan, plan.rank, spec->target.data + first * outer->axis.target_step,
              spec->source->data + first * outer->axis.source_step, indices);
}

static bool move_all(const rush_scatter_spec *spec, int mode) {
    const int64_t count = rush_array_count(spec->source);
    if (count == 0) return true;
    atomic_bool failed = false;
    scatter_plan plan;
    plan.failed = &failed;
    plan.spec = spec;
    plan.move = RUSH_FOR_THIS_CPU(rush_move_runs);
    list_axes(&plan);
    rush_dtype dtype = spec->target.dtype;
    plan.runs = (rush_runs){.sheet.size = 1,
                            .line = plan.axes[1].axis,
                            .run = plan.axes[0].axis,
                            .index_stride = 1,
                            .index_step = rush_dtype_size(dtype),
                            .last_index = UINT64_MAX,
                            .dtype = dtype,
                            .mode = mode};
    if (spec->index_count == 1) {
        plan.runs.index_stride = plan.axes[1].index_strides[0];
        plan.runs.index_step *= spec->index_strides[0];
        if (spec->index_limits[0] == 0) return false;
        plan.runs.last_index = (uint64_t)spec->index_limits[0] - 1;
    } else if (!rush_scatter_in_range(spec)) {
        return false;
    }
    int workers =
        rush_workers_for((double)count * (NANOSECONDS_PER_ELEMENT +
                                          NANOSECONDS_PER_RUN / (double)plan.runs.run.size));
    plan.shared = workers > 1 && has_separate_slabs(&plan) ? plan.rank - 1 : 0;
    if (plan.shared == 0)
        workers = has_separate_columns(&plan)
                      ? (int)RUSH_MIN(workers, plan.runs.run.size / FEWEST_COLUMNS)
                      : 1;
    if (workers > 1) {
        rush_parallel(workers, move_share, &plan);
        return !failed;
    }
    const int64_t *indices[RUSH_MAX_RANK] = {0};
    for (int k = 0; k < spec->index_count; k++) indices[k] = (const int64_t *)spec->indices[k].data;
    move_axes(&plan, plan.rank, spec->target.data, spec->source->data, indices);
    return !failed;
}

bool rush_scatter(const rush_scatter_spec *spec, rush_scatter_mode mode) {
    return move_all(spec, (int)mode);
}

void rush_scatter_save(const rush_scatter_spec *spec) { move_all(spec, RUSH_SCATTER_SAVE); }
