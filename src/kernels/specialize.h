/* One loop body for many dtypes: an inlined function whose dtype is a constant at each call. */
#ifndef RUSH_KERNELS_SPECIALIZE_H
#define RUSH_KERNELS_SPECIALIZE_H

#include <assert.h>

#include "rushlight.h"

#define RUSH_TEMPLATE static inline __attribute__((always_inline))

/* Calls function(dtype, ...) for an integer, f32 or f64. A bool is handled as a u8. */
#define RUSH_FOR_DTYPE(dtype, function, ...)                                                       \
    switch (dtype) {                                                                               \
    case RUSH_BOOL:                                                                                \
    case RUSH_U8: function(RUSH_U8, __VA_ARGS__); break;                                           \
    case RUSH_I8: function(RUSH_I8, __VA_ARGS__); break;                                           \
    case RUSH_I16: function(RUSH_I16, __VA_ARGS__); break;                                         \
    case RUSH_I32: function(RUSH_I32, __VA_ARGS__); break;                                         \
    case RUSH_I64: function(RUSH_I64, __VA_ARGS__); break;                                         \
    case RUSH_F32: function(RUSH_F32, __VA_ARGS__); break;                                         \
    case RUSH_F64: function(RUSH_F64, __VA_ARGS__); break;                                         \
    default: assert(!"this routine does not take the dtype");                                      \
    }

/* Calls function(bytes, ...). The size of every dtype is a constant there. */
#define RUSH_FOR_SIZE(bytes, function, ...)                                                        \
    switch (bytes) {                                                                               \
    case 1: function(1, __VA_ARGS__); break;                                                       \
    case 2: function(2, __VA_ARGS__); break;                                                       \
    case 4: function(4, __VA_ARGS__); break;                                                       \
    case 8: function(8, __VA_ARGS__); break;                                                       \
    case 12: function(12, __VA_ARGS__); break;                                                     \
    case 16: function(16, __VA_ARGS__); break;                                                     \
    default: function(bytes, __VA_ARGS__);                                                         \
    }

RUSH_TEMPLATE int64_t rush_integer_at(rush_dtype dtype, const void *elements, int64_t i) {
    switch (dtype) {
    case RUSH_U8: return ((const uint8_t *)elements)[i];
    case RUSH_I8: return ((const int8_t *)elements)[i];
    case RUSH_I16: return ((const int16_t *)elements)[i];
    case RUSH_I32: return ((const int32_t *)elements)[i];
    default: return ((const int64_t *)elements)[i];
    }
}

/* Keeps the low bits that fit. */
RUSH_TEMPLATE void rush_set_integer(rush_dtype dtype, void *elements, int64_t i, uint64_t value) {
    switch (dtype) {
    case RUSH_U8:
    case RUSH_I8: ((uint8_t *)elements)[i] = (uint8_t)value; break;
    case RUSH_I16: ((uint16_t *)elements)[i] = (uint16_t)value; break;
    case RUSH_I32: ((uint32_t *)elements)[i] = (uint32_t)value; break;
    default: ((uint64_t *)elements)[i] = value;
    }
}

RUSH_TEMPLATE bool rush_is_real(rush_dtype dtype) { return dtype == RUSH_F32 || dtype == RUSH_F64; }

RUSH_TEMPLATE double rush_real_at(rush_dtype dtype, const void *elements, int64_t i) {
    return dtype == RUSH_F32 ? ((const float *)elements)[i] : ((const double *)elements)[i];
}

RUSH_TEMPLATE void rush_set_real(rush_dtype dtype, void *elements, int64_t i, double value) {
    if (dtype == RUSH_F32)
        ((float *)elements)[i] = (float)value;
    else
        ((double *)elements)[i] = value;
}

#endif
