/* Combining the lanes of a vector, and summing f32 without losing precision. */

RUSH_INLINE v_bool rush_live_lanes(int n) { return rush_lanes_i32 < n; }

RUSH_INLINE v_i32 v_live_i32(v_i32 x, v_i32 identity, int n) {
    return v_select_i32(rush_live_lanes(n), x, identity);
}

#define v_live_f32(x, identity, n) ((v_f32)v_live_i32((v_i32)(x), (v_i32)(identity), n))
#define v_live_bool v_live_i32
#define v_live_u8 v_live_i32
#define v_live_i8 v_live_i32
#define v_live_i16 v_live_i32
#define v_live_f16 v_live_i32
#define v_live_bf16 v_live_i32
#define v_live_e4m3fn v_live_i32
#define v_live_e5m2 v_live_i32
#define v_live_e4m3fnuz v_live_i32
#define v_live_e5m2fnuz v_live_i32
#define v_live_e8m0fnu v_live_i32

RUSH_INLINE int v_all(v_bool truths, int n) {
    return (~rush_truth_bits(truths) & ((1u << n) - 1)) == 0;
}

RUSH_INLINE v_bool v_across_and_bool(v_bool x) { return v_splat_bool(v_all(x, RUSH_LANES)); }
RUSH_INLINE v_bool v_across_or_bool(v_bool x) { return v_splat_bool(rush_truth_bits(x)); }

/* Folds the upper half onto the lower until one lane is left. The other lanes end up with the
 * operands in another order, which shows in the sign of a zero, so lane 0 replaces them. */
#define RUSH_DEFINE_ACROSS(name, T, I)                                                             \
    RUSH_INLINE v_##T v_across_##name##_##T(v_##T x) {                                             \
        RUSH_UNROLLED for (int half = RUSH_LANES / 2; half > 0; half /= 2) {                       \
            x = v_##name##_##T(x, RUSH_PERMUTE(x, rush_lanes_##I ^ half));                         \
        }                                                                                          \
        return RUSH_PERMUTE(x, (v_##I){0});                                                        \
    }

#define RUSH_DEFINE_REDUCTIONS(T, I)                                                               \
    RUSH_DEFINE_ACROSS(add, T, I)                                                                  \
    RUSH_DEFINE_ACROSS(mul, T, I)                                                                  \
    RUSH_DEFINE_ACROSS(max, T, I)                                                                  \
    RUSH_DEFINE_ACROSS(min, T, I)

RUSH_DEFINE_REDUCTIONS(f32, i32)
RUSH_DEFINE_REDUCTIONS(i32, i32)

#define v_across_add_u8(x) v_cast_i32_u8(v_across_add_i32(x))
#define v_across_mul_u8(x) v_cast_i32_u8(v_across_mul_i32(x))
#define v_across_max_u8 v_across_max_i32
#define v_across_min_u8 v_across_min_i32
#define v_across_add_i8(x) v_cast_i32_i8(v_across_add_i32(x))
#define v_across_mul_i8(x) v_cast_i32_i8(v_across_mul_i32(x))
#define v_across_max_i8 v_across_max_i32
#define v_across_min_i8 v_across_min_i32
#define v_across_add_i16(x) v_cast_i32_i16(v_across_add_i32(x))
#define v_across_mul_i16(x) v_cast_i32_i16(v_across_mul_i32(x))
#define v_across_max_i16 v_across_max_i32
#define v_across_min_i16 v_across_min_i32

#if RUSH_HAS_64
RUSH_INLINE v_i64 v_live_i64(v_i64 x, v_i64 identity, int n) {
    return RUSH_BLEND(v_i64, v_i64, rush_lanes_i64 < n, x, identity);
}

/* For the mask that a comparison of 64-bit values gives. */
RUSH_INLINE int v_all_where(v_i64 mask, int n) {
#if RUSH_PREFERS_32
    return (~__builtin_ia32_movmskpd256((v_f64)mask) & ((1 << n) - 1)) == 0;
#else
    return v_all(v_cast_i64_i32(mask), n);
#endif
}

#define v_live_f64(x, identity, n) ((v_f64)v_live_i64((v_i64)(x), (v_i64)(identity), n))

RUSH_DEFINE_REDUCTIONS(f64, i64)
RUSH_DEFINE_REDUCTIONS(i64, i64)
#endif

typedef struct {
    rush_doubles low, high;
} v_total;

RUSH_INLINE v_total v_total_zero(void) { return (v_total){{0}, {0}}; }

RUSH_INLINE v_total v_total_add(v_total total, v_f32 x) {
    total.low += rush_doubles_of_f32(RUSH_LOW(x));
    if (!RUSH_HAS_64) total.high += rush_doubles_of_f32(RUSH_HIGH(x));
    return total;
}

/* Pairs keep a sum of equal terms exact. The count is a power of two. */
RUSH_INLINE v_f32 v_sum_in_pairs(v_f32 *terms, int count) {
    RUSH_UNROLLED for (int i = count - 1; i > 0; i--) {
        const int half = 1 << (31 - __builtin_clz((unsigned)i));
        terms[i - half] += terms[i];
    }
    return terms[0];
}

RUSH_INLINE v_f32 rush_round_to_f32(rush_doubles low, rush_doubles high) {
    return RUSH_JOIN(__builtin_convertvector(low, rush_half_f32),
                     __builtin_convertvector(high, rush_half_f32));
}

RUSH_INLINE v_f32 v_total_lanes(v_total total) { return rush_round_to_f32(total.low, total.high); }

RUSH_INLINE v_f32 v_total_across(v_total total) {
#if RUSH_HAS_64
    return v_splat_f32(v_across_add_f64(total.low)[0]);
#else
    typedef long long lane_numbers RUSH_VECTOR(RUSH_VECTOR_BYTES);
    lane_numbers lanes = {RUSH_LIST_HALF(, 0)};
    rush_doubles sum = total.low + total.high;
    RUSH_UNROLLED
    for (int half = RUSH_LANES / 4; half > 0; half /= 2) sum += RUSH_PERMUTE(sum, lanes ^ half);
    return v_splat_f32(sum[0]);
#endif
}
