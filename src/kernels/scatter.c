/* A scatter is walked in row-major order as runs: stretches along which no index changes. */
#include "kernels/movers.h"
#include "support/dtype.h"
#include "support/memory.h"

enum { CHUNK = 256 };

typedef struct {
    rush_axis axis;
    int64_t index_strides[RUSH_MAX_RANK];
} scatter_axis;

/* axes[0] is the run, and axes[1] leads from one run to the next. Either may have size 1. */
typedef struct {
    const rush_scatter_spec *spec;
    rush_run_mover *move;
    int mode, rank;
    scatter_axis axes[RUSH_MAX_RANK + 1];
} scatter_plan;

static bool all_below(const rush_array *index, int dimension, const int64_t *entries,
                      uint64_t limit) {
    while (dimension < index->rank && (index->sizes[dimension] == 1 || !index->strides[dimension]))
        dimension++;
    if (dimension == index->rank) return (uint64_t)*entries < limit;
    int64_t size = index->sizes[dimension], stride = index->strides[dimension];
    bool innermost = true, below = true;
    for (int d = dimension + 1; d < index->rank; d++)
        innermost &= index->sizes[d] == 1 || !index->strides[d];
    if (innermost)
        for (int64_t i = 0; i < size; i++) below &= (uint64_t)entries[i * stride] < limit;
    else
        for (int64_t i = 0; i < size && below; i++)
            below = all_below(index, dimension + 1, entries + i * stride, limit);
    return below;
}

bool rush_scatter_in_range(const rush_scatter_spec *spec) {
    if (rush_array_count(spec->source) == 0) return true;
    for (int k = 0; k < spec->index_count; k++) {
        const rush_array *index = &spec->indices[k];
        if (!all_below(index, 0, (const int64_t *)index->data, (uint64_t)spec->index_limits[k]))
            return false;
    }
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

static void move_line(const scatter_plan *plan, char *target, char *source,
                      const int64_t *const *indices) {
    const rush_scatter_spec *spec = plan->spec;
    const scatter_axis *line = &plan->axes[1];
    int64_t offsets[CHUNK], target_step = line->axis.target_step;
    rush_runs runs = {.target = target,
                      .offsets = offsets,
                      .source_step = line->axis.source_step,
                      .run = plan->axes[0].axis,
                      .dtype = spec->target.dtype};
    for (int64_t first = 0; first < line->axis.size; first += CHUNK) {
        int64_t count = RUSH_MIN(CHUNK, line->axis.size - first);
        for (int64_t i = 0; i < count; i++) offsets[i] = (first + i) * target_step;
        for (int k = 0; k < spec->index_count; k++) {
            int64_t stride = line->index_strides[k];
            int64_t step = spec->index_strides[k] * rush_dtype_size(runs.dtype);
            for (int64_t i = 0; i < count; i++)
                offsets[i] += indices[k][(first + i) * stride] * step;
        }
        runs.source = source + first * runs.source_step;
        runs.count = count;
        plan->move(&runs, plan->mode);
    }
}

static void move_axes(const scatter_plan *plan, int rank, char *target, char *source,
                      const int64_t *const *indices) {
    if (rank == 2) {
        move_line(plan, target, source, indices);
        return;
    }
    const scatter_axis *outer = &plan->axes[rank - 1];
    for (int64_t i = 0; i < outer->axis.size; i++) {
        const int64_t *moved[RUSH_MAX_RANK];
        for (int k = 0; k < plan->spec->index_count; k++)
            moved[k] = indices[k] + i * outer->index_strides[k];
        move_axes(plan, rank - 1, target + i * outer->axis.target_step,
                  source + i * outer->axis.source_step, moved);
    }
}

static void move_all(const rush_scatter_spec *spec, int mode) {
    if (rush_array_count(spec->source) == 0) return;
    scatter_plan plan;
    plan.spec = spec;
    plan.move = RUSH_FOR_THIS_CPU(rush_move_runs);
    plan.mode = mode;
    list_axes(&plan);
    const int64_t *indices[RUSH_MAX_RANK];
    for (int k = 0; k < spec->index_count; k++) indices[k] = (const int64_t *)spec->indices[k].data;
    move_axes(&plan, plan.rank, spec->target.data, spec->source->data, indices);
}

void rush_scatter(const rush_scatter_spec *spec, rush_scatter_mode mode) {
    move_all(spec, (int)mode);
}

void rush_scatter_save(const rush_scatter_spec *spec) { move_all(spec, RUSH_SCATTER_SAVE); }
