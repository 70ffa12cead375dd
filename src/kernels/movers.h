/* The inner loops of rush_copy and rush_scatter. All steps and offsets here count bytes. */
#ifndef RUSH_KERNELS_MOVERS_H
#define RUSH_KERNELS_MOVERS_H

#include "kernels/movement.h"
#include "support/isa.h"

typedef struct {
    int64_t size, target_step, source_step;
} rush_axis;

/* Copies a plane of items that are each `item_bytes` long. */
typedef void rush_plane_copier(char *target, const char *source, rush_axis rows, rush_axis columns,
                               int64_t item_bytes);
RUSH_DECLARE_PER_ISA(rush_plane_copier, rush_copy_plane);

/* Run i begins at source + i * line.source_step. It belongs at target + i * line.target_step,
 * moved by indices[i * index_stride] * index_step. A sheet is such lines, one after another. */
typedef struct {
    rush_axis sheet, line, run;
    int64_t sheet_index_stride, index_stride, index_step;
    uint64_t last_index;
    rush_dtype dtype;
    int mode;
} rush_runs;

/* Beside the modes of a scatter: copies from the target to the source. */
enum { RUSH_SCATTER_SAVE = RUSH_SCATTER_MIN + 1 };

/* Returns false if an index lies beyond the last. The rest of its line is not moved. */
typedef bool rush_run_mover(const rush_runs *runs, char *target, char *source,
                            const int64_t *indices);
RUSH_DECLARE_PER_ISA(rush_run_mover, rush_move_runs);

/* Whether each of these adjacent indices is at least 0 and below the limit. */
typedef bool rush_index_checker(const int64_t *indices, int64_t count, int64_t limit);
RUSH_DECLARE_PER_ISA(rush_index_checker, rush_indices_are_below);

#endif
