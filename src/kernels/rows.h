/* An array seen as rows, for the routines that work along the last dimension. */
#ifndef RUSH_KERNELS_ROWS_H
#define RUSH_KERNELS_ROWS_H

#include "rushlight.h"

/* The elements of a row are adjacent. Rank 0 counts as one row of one element. */
typedef struct {
    const char *data;
    rush_dtype dtype;
    int64_t count, length;
    int64_t step; /* bytes from one row to the next */
} rush_rows;

/* Where the strides do not allow this view, the rows are a copy in scratch memory, which the caller
 * gives back. False if there is no memory for it. */
bool rush_rows_of(const rush_array *array, rush_rows *rows);

/* Likewise, all the elements in row-major order as one row. */
bool rush_flatten_rows(const rush_array *array, rush_rows *rows);

/* How many workers pay, when each takes whole rows and an element takes about `nanoseconds`. */
int rush_workers_for_rows(const rush_rows *rows, double nanoseconds);

static inline const char *rush_row(const rush_rows *rows, int64_t row) {
    return rows->data + row * rows->step;
}

static inline int64_t rush_row_length(const rush_array *array) {
    return array->rank ? array->sizes[array->rank - 1] : 1;
}

#endif
