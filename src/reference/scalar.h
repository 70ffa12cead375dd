/* What each pointwise primitive makes of single elements. */
#ifndef RUSH_REFERENCE_SCALAR_H
#define RUSH_REFERENCE_SCALAR_H

#include "ir/ops.h"
#include "rushlight.h"

/* An element is held as `f` if it is an f32 or f64, and otherwise as `i`: a narrow float as bits.
 */
rush_number rush_element_read(const char *place, rush_dtype dtype);
void rush_element_write(char *place, rush_dtype dtype, rush_number value);
rush_number rush_element_cast(rush_number value, rush_dtype from, rush_dtype to);

/* `operand` is the dtype of the last input. */
rush_number rush_element_apply(rush_op op, rush_dtype operand, rush_dtype result,
                               const rush_number inputs[3]);

/* A reduction's value over nothing, and the pointwise primitive that it repeats. */
rush_number rush_reduction_identity(rush_op op, rush_dtype dtype);
rush_op rush_reduction_step(rush_op op, rush_dtype dtype);

#endif
