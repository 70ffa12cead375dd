/* Seeded arrays with awkward layouts, for the tests of the prebuilt routines. */
#ifndef RUSH_TESTS_SAMPLE_ARRAYS_H
#define RUSH_TESTS_SAMPLE_ARRAYS_H

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "unit.h"

#include "kernels/specialize.h"
#include "support/dtype.h"
#include "support/memory.h"

static const rush_dtype NUMERIC_DTYPES[] = {RUSH_U8,  RUSH_I8,  RUSH_I16, RUSH_I32,
                                            RUSH_I64, RUSH_F32, RUSH_F64};

static inline uint64_t random_bits(void) {
    static uint64_t state = 88172645463325252U;
    state ^= state << 13;
    state ^= state >> 7;
    return state ^= state << 17;
}

static inline int64_t random_below(int64_t limit) {
    return (int64_t)((random_bits() >> 11) % (uint64_t)limit);
}

#define RANDOM_ITEM(array) (array)[random_below(RUSH_COUNT_OF(array))]

/* An array, and the allocation around it: no larger than it must be, so that ASan sees overruns. */
typedef struct {
    rush_array array;
    char *memory;
    size_t bytes;
} sample;

typedef enum { ROW_MAJOR, PERMUTED, IRREGULAR /* also gaps and negative strides */ } sample_layout;

/* Filled with random bytes. */
static inline sample new_sample(rush_dtype dtype, int rank, const int64_t *sizes,
                                sample_layout layout) {
    sample made = {.array = {.dtype = dtype, .rank = rank}};
    int order[RUSH_MAX_RANK] = {0};
    for (int d = 0; d < rank; d++) {
        int other = layout == ROW_MAJOR ? d : (int)random_below(d + 1);
        order[d] = order[other];
        order[other] = d;
    }
    int64_t extent = 1, origin = 0;
    for (int place = rank - 1; place >= 0; place--) {
        int d = order[place];
        int64_t stride = extent + (layout == IRREGULAR && random_below(3) == 0);
        bool reversed = layout == IRREGULAR && sizes[d] > 0 && random_below(4) == 0;
        made.array.sizes[d] = sizes[d];
        made.array.strides[d] = reversed ? -stride : stride;
        origin += reversed ? (sizes[d] - 1) * stride : 0;
        extent += (RUSH_MAX(sizes[d], 1) - 1) * stride;
    }
    made.bytes = (size_t)(extent * rush_dtype_size(dtype));
    made.memory = malloc(made.bytes);
    assert_non_null(made.memory);
    for (size_t i = 0; i < made.bytes; i += 8)
        memcpy(made.memory + i, &(uint64_t){random_bits()}, RUSH_MIN(8, made.bytes - i));
    made.array.data = made.memory + origin * rush_dtype_size(dtype);
    return made;
}

static inline sample copy_sample(const sample *original) {
    sample copy = *original;
    copy.memory = malloc(copy.bytes);
    assert_non_null(copy.memory);
    memcpy(copy.memory, original->memory, copy.bytes);
    copy.array.data = copy.memory + (original->array.data - original->memory);
    return copy;
}

/* The element that comes `position`th in row-major order. */
static inline char *element_at(const rush_array *array, int64_t position) {
    int64_t offset = 0;
    for (int d = array->rank - 1; d >= 0; d--) {
        offset += position % array->sizes[d] * array->strides[d];
        position /= array->sizes[d];
    }
    return array->data + offset * rush_dtype_size(array->dtype);
}

static inline int64_t integer_at(const rush_array *array, int64_t position) {
    rush_dtype dtype = array->dtype == RUSH_BOOL ? RUSH_U8 : array->dtype;
    return rush_integer_at(dtype, element_at(array, position), 0);
}

static inline double real_at(const rush_array *array, int64_t position) {
    return rush_real_at(array->dtype, element_at(array, position), 0);
}

/* For an integer dtype, `value` must be finite. */
static inline void set_element(const rush_array *array, int64_t position, double value) {
    char *element = element_at(array, position);
    if (rush_is_real(array->dtype))
        rush_set_real(array->dtype, element, 0, value);
    else if (array->dtype == RUSH_BOOL)
        *element = (char)(value > 0);
    else
        rush_set_integer(array->dtype, element, 0, (uint64_t)(int64_t)value);
}

/* `levels` evenly spaced values around zero. A float is special with a chance of `special` in 100.
 */
static inline void fill_levels(const rush_array *array, int64_t levels, int special) {
    static const double specials[] = {NAN, -NAN, INFINITY, -INFINITY, 0.0, -0.0, 1e-42, -1e-310};
    bool real = rush_is_real(array->dtype);
    for (int64_t i = 0, count = rush_array_count(array); i < count; i++) {
        int64_t level = random_below(levels) - (levels - 1) / 2;
        double value = (double)level * (real ? 0.37 : 1);
        set_element(array, i, real && random_below(100) < special ? RANDOM_ITEM(specials) : value);
    }
}

#endif
