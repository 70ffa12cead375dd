/* The columns of the dtype table. */
#ifndef RUSH_SUPPORT_DTYPE_H
#define RUSH_SUPPORT_DTYPE_H

#include "rushlight.h"

static inline const char *rush_dtype_name(rush_dtype dtype) {
#define AS_NAME(id, name, bytes, class, torch_name) name,
    static const char *const names[] = {RUSH_DTYPES(AS_NAME)};
#undef AS_NAME
    return names[dtype];
}

static inline int64_t rush_dtype_size(rush_dtype dtype) {
#define AS_SIZE(id, name, bytes, class, torch_name) bytes,
    static const uint8_t sizes[] = {RUSH_DTYPES(AS_SIZE)};
#undef AS_SIZE
    return sizes[dtype];
}

static inline rush_dtype_class rush_class_of(rush_dtype dtype) {
#define AS_CLASS(id, name, bytes, class, torch_name) RUSH_CLASS_##class,
    static const rush_dtype_class classes[] = {RUSH_DTYPES(AS_CLASS)};
#undef AS_CLASS
    return classes[dtype];
}

static inline bool rush_is_narrow(rush_dtype dtype) {
    return rush_class_of(dtype) == RUSH_CLASS_NARROW_FLOAT;
}

static inline bool rush_is_floating(rush_dtype dtype) {
    return rush_class_of(dtype) == RUSH_CLASS_FLOAT || rush_is_narrow(dtype);
}

/* An empty array may have no memory at all. */
static inline char *rush_advance(char *data, int64_t elements, rush_dtype dtype) {
    return data ? data + elements * rush_dtype_size(dtype) : NULL;
}

static inline int64_t rush_array_count(const rush_array *array) {
    int64_t count = 1;
    for (int d = 0; d < array->rank; d++) count *= array->sizes[d];
    return count;
}

#endif
