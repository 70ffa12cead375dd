#include "variant.h"

#include "kernels/vector/vector.h"

/* bool is a macro, and here it must stay the name of a dtype. */
#undef bool

/* clang-format off */
/* X(name, result, first operand, other operands, expression). */
#define UNARY(X, op, T) X(op##_##T, T, T, T, v_##op##_##T(A(T)))
#define BINARY(X, op, T) X(op##_##T, T, T, T, v_##op##_##T(A(T), B(T)))
#define COMPARISON(X, op, T) X(op##_##T, bool, T, T, v_##op##_##T(A(T), B(T)))
#define CONVERSION(X, op, from, to) X(op##_##from##_##to, to, from, from, v_##op##_##from##_##to(A(from)))
#define BOTH_WAYS(X, op, S, T) CONVERSION(X, op, S, T) CONVERSION(X, op, T, S)

#if RUSH_HAS_64
#define IF_64(...) __VA_ARGS__
#else
#define IF_64(...)
#endif

#define ON_ALL(X, T)                                                                               \
    X(select_##T, T, bool, T, v_select_##T(A(bool), B(T), C(T)))                                   \
    X(live_##T, T, T, T, v_live_##T(A(T), B(T), n))                                                \
    IF_64(X(gather_##T, T, i64, T, v_gather_##T(b, A(i64), n)))

#define ON_ORDERED(X, T) ON_ALL(X, T)                                                              \
    X(splat_integer_##T, T, i64, i64, v_splat_##T(((const rush_scalar *)a)->i))                    \
    X(splat_real_##T, T, f64, f64, v_splat_##T(((const rush_scalar *)a)->f))

#define ON_BITS(X, T) UNARY(X, not, T) BINARY(X, and, T) BINARY(X, or, T) BINARY(X, xor, T)

#define ON_NUMBERS(X, T) ON_ORDERED(X, T)                                                          \
    UNARY(X, neg, T) UNARY(X, abs, T) BINARY(X, add, T) BINARY(X, sub, T) BINARY(X, mul, T)        \
    BINARY(X, div, T) BINARY(X, rem, T) BINARY(X, max, T) BINARY(X, min, T)                        \
    COMPARISON(X, eq, T) COMPARISON(X, ne, T) COMPARISON(X, lt, T) COMPARISON(X, le, T)            \
    UNARY(X, across_add, T) UNARY(X, across_mul, T) UNARY(X, across_max, T)                        \
    UNARY(X, across_min, T) BOTH_WAYS(X, cast, bool, T)

#define ON_INTEGER(X, T) ON_NUMBERS(X, T) ON_BITS(X, T) BINARY(X, shl, T) BINARY(X, shr, T)        \
    BOTH_WAYS(X, cast, T, f32) IF_64(BOTH_WAYS(X, cast, T, f64))

#define ON_FLOAT(X, T) ON_NUMBERS(X, T)                                                            \
    UNARY(X, floor, T) UNARY(X, ceil, T) UNARY(X, trunc, T) UNARY(X, round, T) UNARY(X, sqrt, T)   \
    UNARY(X, exp, T) UNARY(X, exp2, T) UNARY(X, expm1, T) UNARY(X, log, T) UNARY(X, log2, T)       \
    UNARY(X, log10, T) UNARY(X, log1p, T) UNARY(X, sin, T) UNARY(X, cos, T) UNARY(X, tan, T)       \
    UNARY(X, asin, T) UNARY(X, acos, T) UNARY(X, atan, T) UNARY(X, sinh, T) UNARY(X, cosh, T)      \
    UNARY(X, tanh, T) UNARY(X, asinh, T) UNARY(X, acosh, T) UNARY(X, atanh, T) UNARY(X, erf, T)    \
    UNARY(X, erfc, T) UNARY(X, lgamma, T) BINARY(X, pow, T) BINARY(X, atan2, T)                    \
    BINARY(X, hypot, T) BINARY(X, copysign, T) X(fma_##T, T, T, T, v_fma_##T(A(T), B(T), C(T)))

#define ON_NARROW(X, T) ON_ALL(X, T) BOTH_WAYS(X, cast, T, f32)                                    \
    X(round_as_##T, f32, f32, f32, v_round_as_##T(A(f32)))
#define ON_FP8(X, T) ON_NARROW(X, T) BOTH_WAYS(X, bitcast, T, u8) BOTH_WAYS(X, bitcast, T, i8)     \
    CONVERSION(X, bitcast, T, e4m3fn) CONVERSION(X, bitcast, T, e5m2)                              \
    CONVERSION(X, bitcast, T, e4m3fnuz) CONVERSION(X, bitcast, T, e5m2fnuz)                        \
    CONVERSION(X, bitcast, T, e8m0fnu)

#define OPERATIONS(X)                                                                              \
    ON_ORDERED(X, bool) ON_BITS(X, bool) UNARY(X, across_and, bool) UNARY(X, across_or, bool)      \
    ON_INTEGER(X, u8) ON_INTEGER(X, i8) ON_INTEGER(X, i16) ON_INTEGER(X, i32) ON_FLOAT(X, f32)     \
    ON_NARROW(X, f16) ON_NARROW(X, bf16) ON_FP8(X, e4m3fn) ON_FP8(X, e5m2) ON_FP8(X, e4m3fnuz)     \
    ON_FP8(X, e5m2fnuz) ON_FP8(X, e8m0fnu)                                                         \
    BOTH_WAYS(X, cast, u8, i8) BOTH_WAYS(X, cast, u8, i16) BOTH_WAYS(X, cast, u8, i32)             \
    BOTH_WAYS(X, cast, i8, i16) BOTH_WAYS(X, cast, i8, i32) BOTH_WAYS(X, cast, i16, i32)           \
    BOTH_WAYS(X, bitcast, u8, i8) BOTH_WAYS(X, bitcast, i16, f16) BOTH_WAYS(X, bitcast, i16, bf16) \
    BOTH_WAYS(X, bitcast, f16, bf16) BOTH_WAYS(X, bitcast, i32, f32)                               \
    X(all, i32, bool, bool, v_splat_i32(v_all(A(bool), n)))                                        \
    X(total_lanes, f32, f32, f32, v_total_lanes(total_of(a, n)))                                   \
    X(total_across, f32, f32, f32, v_total_across(total_of(a, n)))                                 \
    IF_64(ON_INTEGER(X, i64) ON_FLOAT(X, f64)                                                      \
          BOTH_WAYS(X, cast, u8, i64) BOTH_WAYS(X, cast, i8, i64) BOTH_WAYS(X, cast, i16, i64)     \
          BOTH_WAYS(X, cast, i32, i64) BOTH_WAYS(X, cast, f32, f64)                                \
          BOTH_WAYS(X, bitcast, i64, f64)                                                          \
          X(iota, i64, i64, i64, v_iota_i64(v_first_i64(A(i64)), v_first_i64(B(i64)))))

/* X(dtype, name, stride, whether literal counts are built too). */
#define ANY_STRIDE(X, T) X(T, any, RUN_TIME_STRIDE, 0)
#define COMMON_STRIDES(X, T) ANY_STRIDE(X, T) X(T, back, -1, 0) X(T, 0, 0, 0) X(T, 1, 1, 1) X(T, 2, 2, 0)
#define EVERY_STRIDE(X, T) COMMON_STRIDES(X, T)                                                    \
    X(T, 3, 3, 1) X(T, 4, 4, 1) X(T, 5, 5, 0) X(T, 6, 6, 0) X(T, 7, 7, 0) X(T, 8, 8, 0)            \
    X(T, 9, 9, 0) X(T, 10, 10, 0) X(T, 11, 11, 0) X(T, 12, 12, 0) X(T, 13, 13, 0) X(T, 14, 14, 0)  \
    X(T, 15, 15, 0) X(T, 16, 16, 0) X(T, 17, 17, 0)

#define ACCESSES(X)                                                                                \
    COMMON_STRIDES(X, u8) COMMON_STRIDES(X, i16) EVERY_STRIDE(X, f32) ANY_STRIDE(X, bool)          \
    ANY_STRIDE(X, i8) ANY_STRIDE(X, i32) ANY_STRIDE(X, f16) ANY_STRIDE(X, bf16)                    \
    ANY_STRIDE(X, e4m3fn) ANY_STRIDE(X, e5m2) ANY_STRIDE(X, e4m3fnuz) ANY_STRIDE(X, e5m2fnuz)      \
    ANY_STRIDE(X, e8m0fnu) IF_64(EVERY_STRIDE(X, f64) ANY_STRIDE(X, i64))
/* clang-format on */

#define A(T) (*(const v_##T *)a)
#define B(T) (*(const v_##T *)b)
#define C(T) (*(const v_##T *)c)
#define UNUSED __attribute__((unused))

static v_total total_of(const v_f32 *vectors, int count) {
    v_total total = v_total_zero();
    for (int i = 0; i < count; i++) total = v_total_add(total, vectors[i]);
    return total;
}

#define AS_FUNCTION(name, result_type, first, other, expression)                                   \
    static void run_##name(void *result, const void *a, UNUSED const void *b,                      \
                           UNUSED const void *c, UNUSED int n) {                                   \
        *(v_##result_type *)result = expression;                                                   \
    }
OPERATIONS(AS_FUNCTION)

#define STRIDE(constant) ((constant) == RUN_TIME_STRIDE ? stride : (constant))
#define AS_ACCESS_FUNCTIONS(T, name, constant, has_literals)                                       \
    static void load_##T##_##name(void *vector, const void *p, int64_t stride, int n,              \
                                  _Bool literal_n) {                                               \
        if (has_literals && literal_n && n == RUSH_LANES)                                          \
            *(v_##T *)vector = v_load_##T(p, STRIDE(constant), RUSH_LANES);                        \
        else if (has_literals && literal_n && n == 1)                                              \
            *(v_##T *)vector = v_load_##T(p, STRIDE(constant), 1);                                 \
        else                                                                                       \
            *(v_##T *)vector = v_load_##T(p, STRIDE(constant), n);                                 \
    }                                                                                              \
    static void store_##T##_##name(void *p, int64_t stride, int n, _Bool literal_n,                \
                                   const void *a) {                                                \
        if (has_literals && literal_n && n == RUSH_LANES)                                          \
            v_store_##T(p, STRIDE(constant), RUSH_LANES, A(T));                                    \
        else if (has_literals && literal_n && n == 1)                                              \
            v_store_##T(p, STRIDE(constant), 1, A(T));                                             \
        else                                                                                       \
            v_store_##T(p, STRIDE(constant), n, A(T));                                             \
    }
ACCESSES(AS_ACCESS_FUNCTIONS)

#define AS_OPERATION(name, result_type, first, other, expression)                                  \
    {#name, #result_type, #first, #other, run_##name},
#define AS_ACCESS(T, name, constant, has_literals)                                                 \
    {#T, constant, load_##T##_##name, store_##T##_##name},
#define QUOTE(name) #name
#define NAME_OF(macro) QUOTE(macro)

const variant VARIANT = {
    .name = NAME_OF(VARIANT),
    .vector_bytes = RUSH_VECTOR_BYTES,
    .lanes = RUSH_LANES,
    .has_fma = RUSH_HAS_FMA,
    .has_64 = RUSH_HAS_64,
    .operations = (const operation[]){OPERATIONS(AS_OPERATION){0}},
    .accesses = (const access_pair[]){ACCESSES(AS_ACCESS){0}},
};
