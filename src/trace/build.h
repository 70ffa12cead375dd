/* Builders for nodes. They work on values, which have no memory and cannot be written.
 * The caller has matched the dtypes; a mismatch is a bug that the verifier reports. */
#ifndef RUSH_TRACE_BUILD_H
#define RUSH_TRACE_BUILD_H

#include "kernels/movement.h"
#include "trace/trace.h"

/* No dimensions. Any dtype but an opaque one. */
rush_node *rush_fill(rush_trace *trace, rush_dtype dtype, const rush_expr *value);
rush_node *rush_iota(rush_trace *trace, const rush_expr *size);
rush_node *rush_empty(rush_trace *trace, rush_dtype dtype, const rush_dims *sizes);

/* Any pair of dtypes, rounding as eager does. Returns `x` itself if it has that dtype. */
rush_node *rush_cast(rush_trace *trace, rush_node *x, rush_dtype dtype);
rush_node *rush_bitcast(rush_trace *trace, rush_node *x, rush_dtype dtype);

/* Pointwise primitives. Operands are broadcast, with the conditions on sizes which that needs. */
rush_node *rush_unary(rush_trace *trace, rush_op op, rush_node *x);
rush_node *rush_binary(rush_trace *trace, rush_op op, rush_node *a, rush_node *b);
rush_node *rush_ternary(rush_trace *trace, rush_op op, rush_node *a, rush_node *b, rush_node *c);

/* Both add the conditions on which the sizes broadcast as they do in this run. */
rush_dims rush_broadcast_sizes(rush_trace *trace, const rush_dims *a, const rush_dims *b);
rush_map rush_broadcast_map(rush_trace *trace, const rush_dims *from, const rush_dims *to);
rush_node *rush_expand(rush_trace *trace, rush_node *x, const rush_dims *sizes);

rush_node *rush_view(rush_trace *trace, rush_node *x, const rush_map *map);

/* The memory that `x` lies in, as one dimension. `x` is not a view. */
rush_node *rush_flatten(rush_trace *trace, rush_node *x, rush_dtype dtype);

/* `strides` if they are gapless, and otherwise gapless ones in their order. */
rush_dims rush_gapless_like(rush_trace *trace, const rush_dims *sizes, const rush_dims *strides);

/* The same elements in row-major order. Merging dimensions puts `x` in memory; the rest is free. */
rush_node *rush_reshape(rush_trace *trace, rush_node *x, const rush_dims *sizes);

/* `dims` is a bit set. Those dimensions stay, with size 1. */
rush_node *rush_reduce(rush_trace *trace, rush_op op, rush_node *x, uint32_t dims);

/* indices[d] is NULL, or an i64 value that broadcasts to the map's sizes and is added to the
 * coordinate along x's dimension d. A gather clamps, so check the indices if eager does; an
 * indexed dimension must not be empty unless the result is. A scatter checks for itself. */
rush_node *rush_gather(rush_trace *trace, rush_node *x, const rush_map *map,
                       rush_node *const *indices);
rush_node *rush_scatter_into(rush_trace *trace, rush_node *x, const rush_map *map,
                             rush_node *const *indices, rush_node *source, rush_scatter_mode mode);

/* `x` with `source`, which broadcasts to the map's sizes, in the place that the map shows. */
rush_node *rush_update(rush_trace *trace, rush_node *x, const rush_map *map, rush_node *source);

/* The parts have one rank. Adds the conditions that their other sizes are equal. */
rush_node *rush_concat(rush_trace *trace, rush_node *const *parts, int count, int dim);

/* If any element of the bool `ok` is false, the call is undone and eager raises its own error. */
void rush_check(rush_trace *trace, rush_node *ok);

/* The only element of `x` as a number; `example` is its value in this run. */
const rush_expr *rush_item(rush_trace *trace, rush_node *x, bool is_size, rush_number example);

#endif
