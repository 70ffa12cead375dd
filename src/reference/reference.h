/* The reference interpreter: each primitive's meaning, one element at a time. */
#ifndef RUSH_REFERENCE_REFERENCE_H
#define RUSH_REFERENCE_REFERENCE_H

#include "ir/graph.h"

/* Runs a node that kernels would otherwise compute: FILL, IOTA, GATHER, CONCAT, CHECK, a pointwise
 * one, a reduction, or an UPDATE whose `result` already holds its base. */
rush_status rush_interpret(const rush_node *node, const rush_array *inputs,
                           const rush_array *result, const rush_number *values);

/* Reduces `count` neighbouring elements. Sums of f32 accumulate in f64, as in kernels. */
void rush_reduce_elements(rush_op op, rush_dtype dtype, const char *elements, int64_t count,
                          char *result);

#endif
