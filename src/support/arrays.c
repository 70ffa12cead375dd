#include "support/arrays.h"

#include <inttypes.h>

#include "support/memory.h"

int64_t rush_lay_out_rows(rush_array *array) {
    int64_t bytes = rush_dtype_size(array->dtype), room = bytes, stride = 1;
    for (int d = array->rank - 1; d >= 0; d--) {
        int64_t size = array->sizes[d];
        if (size < 0 || __builtin_mul_overflow(room, RUSH_MAX(size, 1), &room)) return -1;
        array->strides[d] = stride;
        stride *= RUSH_MAX(size, 1);
        bytes *= size;
    }
    return bytes;
}

int64_t rush_array_span(const rush_array *array) {
    int64_t span = 1;
    for (int d = 0; d < array->rank; d++) span += (array->sizes[d] - 1) * array->strides[d];
    return rush_array_count(array) ? span * rush_dtype_size(array->dtype) : 0;
}

bool rush_arrays_overlap(const rush_array *a, const rush_array *b) {
    uintptr_t begins[] = {(uintptr_t)a->data, (uintptr_t)b->data};
    return RUSH_MAX(begins[0], begins[1]) < RUSH_MIN(begins[0] + (uintptr_t)rush_array_span(a),
                                                     begins[1] + (uintptr_t)rush_array_span(b));
}

void rush_put_array_type(rush_writer *out, const rush_array *array) {
    rush_put(out, "%s[", rush_dtype_name(array->dtype));
    for (int d = 0; d < array->rank; d++) {
        if (d) rush_put(out, ", ");
        if (array->sizes[d] < 0)
            rush_put(out, "any");
        else
            rush_put(out, "%" PRId64, array->sizes[d]);
    }
    rush_put(out, "]");
}
