/* The layout of arrays that come from outside: from a file, or from a caller in C. */
#ifndef RUSH_SUPPORT_ARRAYS_H
#define RUSH_SUPPORT_ARRAYS_H

#include "support/dtype.h"
#include "support/text.h"

/* Sets row-major strides. Returns the bytes, or -1 if a size is negative or they pass 63 bits. */
int64_t rush_lay_out_rows(rush_array *array);

/* The bytes from the first element to the end of the last, for strides that are not negative. */
int64_t rush_array_span(const rush_array *array);

/* Whether those two stretches meet. */
bool rush_arrays_overlap(const rush_array *a, const rush_array *b);

/* Such as f32[2, 3]. A negative size is written as "any". */
void rush_put_array_type(rush_writer *out, const rush_array *array);

#endif
