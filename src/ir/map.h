/* Shapes, and the affine maps through which one tensor is seen as another. */
#ifndef RUSH_IR_MAP_H
#define RUSH_IR_MAP_H

#include "ir/expr.h"

typedef struct {
    int rank;
    const rush_expr *at[RUSH_MAX_RANK];
} rush_dims;

#define RUSH_NO_AXIS (-1)

/* Element p of the view is the base's element at `start`, moved for each dimension d of the view by
 * p[d] * step[d] along the base's dimension axis[d]. With RUSH_NO_AXIS, d repeats the element.
 * That covers slices, selections, permutations, broadcasts, flips, windows and split dimensions. */
typedef struct {
    rush_dims sizes; /* of the view */
    int axis[RUSH_MAX_RANK];
    const rush_expr *step[RUSH_MAX_RANK];
    rush_dims start; /* has the base's rank */
} rush_map;

rush_map rush_map_identity(rush_exprs *pool, const rush_dims *sizes);
bool rush_map_is_identity(const rush_map *map, const rush_dims *base_sizes);

/* Both ignore how a dimension of size 1 is mapped. */
bool rush_map_equal(const rush_map *a, const rush_map *b);
uint64_t rush_map_hash(uint64_t hash, const rush_map *map);

/* The one copy of `map` in that table. */
const rush_map *rush_map_share(rush_arena *arena, rush_table *maps, const rush_map *map);

/* A map onto a base of one dimension, from strides. */
rush_map rush_map_of_memory(const rush_dims *sizes, const rush_dims *strides,
                            const rush_expr *offset);

/* The same elements in row-major order under other sizes, if a map can show that. */
bool rush_map_reshape(rush_exprs *pool, const rush_map *map, const rush_dims *sizes, rush_map *out);

/* `outer` looks at the view that `inner` gives; the result looks at inner's base. */
rush_map rush_map_compose(rush_exprs *pool, const rush_map *inner, const rush_map *outer);

/* These edit a map in place. Each `dim` is a dimension of the view, and nothing is clamped. */
void rush_map_slice(rush_exprs *pool, rush_map *map, int dim, const rush_expr *first,
                    const rush_expr *count, const rush_expr *step);
void rush_map_select(rush_exprs *pool, rush_map *map, int dim, const rush_expr *index);
void rush_map_repeat(rush_exprs *pool, rush_map *map, int dim, const rush_expr *size); /* inserts */
void rush_map_permute(rush_map *map, const int *order); /* new dimension d is the old order[d] */

/* The view's strides and offset, when the base has `base_strides`. */
const rush_expr *rush_map_address(rush_exprs *pool, const rush_map *map,
                                  const rush_dims *base_strides, rush_dims *strides);

bool rush_dims_equal(const rush_dims *a, const rush_dims *b);
bool rush_strides_agree(const rush_dims *sizes, const rush_dims *a, const rush_dims *b);
bool rush_dims_constant(const rush_dims *dims);
const rush_expr *rush_dims_product(rush_exprs *pool, const rush_dims *dims);
double rush_typical_count(const rush_dims *sizes);

/* Gapless strides. `order` lists the dimensions from the outermost in; NULL means row-major. */
rush_dims rush_dense_strides(rush_exprs *pool, const rush_dims *sizes, const int *order);

/* Whether the strides are known to reach each element of their span exactly once. */
bool rush_is_gapless(rush_exprs *pool, const rush_dims *sizes, const rush_dims *strides);

/* The number of elements from the first to the last, for strides that are not negative. */
const rush_expr *rush_span(rush_exprs *pool, const rush_dims *sizes, const rush_dims *strides);

/* The array that `map` shows of `base` in a run with these values. */
rush_array rush_map_array(const rush_map *map, const rush_array *base, const rush_number *values);

static inline void rush_dims_evaluate(const rush_dims *dims, const rush_number *values,
                                      int64_t *out) {
    for (int d = 0; d < dims->rank; d++) out[d] = rush_value(dims->at[d], values).i;
}

#endif
