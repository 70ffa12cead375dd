/* Operators whose operands lie in the memory that they write. */
#ifndef RUSH_LOWER_OVERLAP_H
#define RUSH_LOWER_OVERLAP_H

#include "lower/lowering.h"

/* Declines unless eager's result is what it would be if all of `source` were read before any of
 * `target` is written. A pointwise operator reads each element just before it writes its own. */
void rush_need_independence(lowering *ctx, const rush_tensor *target, const rush_tensor *source,
                            bool pointwise);

/* Declines if elements of `target` share memory, or elements of its buffer, as in an expanded
 * input. A write to one of those would be a write to the others. */
void rush_need_distinct_elements(lowering *ctx, const rush_tensor *target);

#endif
