#include "kernels/rows.h"

#include "kernels/movement.h"
#include "support/dtype.h"
#include "support/memory.h"
#include "support/scratch.h"
#include "support/threads.h"

/* Whether the dimensions from `first` up to `end` can be walked with one stride. */
static bool merge_dimensions(const rush_array *array, int first, int end, int64_t *size,
                             int64_t *stride) {
    bool even = true;
    *size = *stride = 1;
    for (int d = end - 1; d >= first; d--) {
        if (*size == 1 && array->sizes[d] != 1) *stride = array->strides[d];
        even &= array->sizes[d] == 1 || array->strides[d] == *stride * *size;
        *size *= array->sizes[d];
    }
    return even;
}

static char *row_major_copy(const rush_array *array) {
    rush_array copy = *array;
    int64_t count = 1;
    for (int d = copy.rank - 1; d >= 0; d--) {
        copy.strides[d] = count;
        count *= copy.sizes[d];
    }
    copy.data = rush_scratch_take((size_t)(count * rush_dtype_size(copy.dtype)));
    if (copy.data) rush_copy(&copy, array);
    return copy.data;
}

static bool split_at(const rush_array *array, int first_in_row, rush_rows *rows) {
    int64_t row_stride, element_stride;
    bool even = merge_dimensions(array, 0, first_in_row, &rows->count, &row_stride);
    even &= merge_dimensions(array, first_in_row, array->rank, &rows->length, &element_stride);
    bool empty = rows->count == 0 || rows->length == 0;
    bool in_place = empty || (even && element_stride == 1);
    rows->dtype = array->dtype;
    rows->data = empty ? "" : in_place ? array->data : row_major_copy(array);
    rows->step = empty ? 0 : (in_place ? row_stride : rows->length) * rush_dtype_size(array->dtype);
    return rows->data != NULL;
}

bool rush_rows_of(const rush_array *array, rush_rows *rows) {
    return split_at(array, array->rank ? array->rank - 1 : 0, rows);
}

bool rush_flatten_rows(const rush_array *array, rush_rows *rows) {
    return split_at(array, 0, rows);
}

int rush_workers_for_rows(const rush_rows *rows, double nanoseconds) {
    int workers = rush_workers_for((double)(rows->count * rows->length) * nanoseconds);
    return (int)RUSH_MIN(workers, rows->count);
}
