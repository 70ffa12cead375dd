/* Prebuilt routines that move elements between strided arrays. */
#ifndef RUSH_KERNELS_MOVEMENT_H
#define RUSH_KERNELS_MOVEMENT_H

#include "rushlight.h"

/* Equal sizes and dtype, of any class. The two do not overlap. */
void rush_copy(const rush_array *target, const rush_array *source);

typedef enum {
    RUSH_SCATTER_SET, /* any dtype; the others take the integers, f32 and f64 */
    RUSH_SCATTER_ADD,
    RUSH_SCATTER_MULTIPLY,
    RUSH_SCATTER_MAX,
    RUSH_SCATTER_MIN,
} rush_scatter_mode;

/* Position p of `source` goes to target[p], moved by indices[k][p] * index_strides[k] elements for
 * each k. `target`, `source` and the i64 `indices` have equal sizes. */
typedef struct {
    rush_array target;
    const rush_array *source;
    const rush_array *indices;
    int index_count;
    int64_t index_strides[RUSH_MAX_RANK];
    int64_t index_limits[RUSH_MAX_RANK];
} rush_scatter_spec;

/* Whether every index is at least 0 and below its limit. */
bool rush_scatter_in_range(const rush_scatter_spec *spec);

/* Elements that meet in one place are combined in row-major order of `source`. Returns false
 * for an index out of range, perhaps after some have been written. */
bool rush_scatter(const rush_scatter_spec *spec, rush_scatter_mode mode);

/* The reverse: fills `source` from the places that a scatter would write. They are in range. */
void rush_scatter_save(const rush_scatter_spec *spec);

#endif
