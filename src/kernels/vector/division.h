/* Integer division, and remainders.
 *
 * No target divides integer vectors, but a rounded float quotient truncates to the right integer
 * whenever the dividend fits the significand. */

RUSH_INLINE v_i32 rush_divide_small(v_i32 a, v_i32 b) {
    return v_cast_f32_i32(v_cast_i32_f32(a) / v_cast_i32_f32(b)) & (b != 0);
}

RUSH_INLINE rush_half_i32 rush_divide_half(rush_half_i32 a, rush_half_i32 b) {
    return __builtin_convertvector(rush_doubles_of_i32(a) / rush_doubles_of_i32(b), rush_half_i32);
}

RUSH_INLINE v_i32 v_div_i32(v_i32 a, v_i32 b) {
    /* For 0 and -1, whose quotients can be out of range, the answer is the product. */
    v_bool multiplies = (v_u32)b + 1 <= 1;
    v_i32 divisor = v_select_i32(multiplies, v_splat_i32(1), b);
    v_i32 quotient = RUSH_JOIN(rush_divide_half(RUSH_LOW(a), RUSH_LOW(divisor)),
                               rush_divide_half(RUSH_HIGH(a), RUSH_HIGH(divisor)));
    return v_select_i32(multiplies, v_neg_i32(a) & b, quotient);
}

#define v_div_u8 rush_divide_small
#define v_div_i8(a, b) v_cast_i32_i8(rush_divide_small(a, b))
#define v_div_i16(a, b) v_cast_i32_i16(rush_divide_small(a, b))

#define RUSH_DEFINE_INTEGER_REMAINDER(T)                                                           \
    RUSH_DEFINE_BINARY(rem, T, v_sub_##T(a, v_mul_##T(v_div_##T(a, b), b)) & (v_##T)(b != 0))

RUSH_DEFINE_INTEGER_REMAINDER(u8)
RUSH_DEFINE_INTEGER_REMAINDER(i8)
RUSH_DEFINE_INTEGER_REMAINDER(i16)
RUSH_DEFINE_INTEGER_REMAINDER(i32)

/* Up to `limit` the rounded quotient truncates to the true one or to one more, and in both cases
 * the FMA is exact. An infinite divisor has the quotient 0, so any finite one can stand in. */
#if RUSH_HAS_FMA
#define RUSH_DEFINE_FLOAT_REMAINDER(T, I, limit, greatest, fmod)                                   \
    RUSH_INLINE v_##T v_rem_##T(v_##T a, v_##T b) {                                                \
        v_##T dividend = v_abs_##T(a), divisor = v_abs_##T(b), quotient = dividend / divisor;      \
        if (RUSH_RARELY(rush_any_above_##T(quotient, limit)))                                      \
            return rush_map_pairs_##T(fmod, a, b);                                                 \
        divisor = rush_below_##T(divisor, v_splat_##T(greatest));                                  \
        v_##T rest = v_fma_##T(-v_trunc_##T(quotient), divisor, dividend);                         \
        return v_copysign_##T(rest + (v_##T)((v_##I)(rest < 0) & (v_##I)divisor), a);              \
    }
#else
#define RUSH_DEFINE_FLOAT_REMAINDER(T, I, limit, greatest, fmod)                                   \
    RUSH_DEFINE_BINARY(rem, T, rush_map_pairs_##T(fmod, a, b))
#endif

RUSH_DEFINE_FLOAT_REMAINDER(f32, i32, 0x1p23f, __FLT_MAX__, fmodf)

#if RUSH_HAS_64
RUSH_DEFINE_FLOAT_REMAINDER(f64, i64, 0x1p52, __DBL_MAX__, fmod)

RUSH_OUTLINE v_i64 rush_divide_lanes(v_i64 a, v_i64 b) {
    v_i64 quotient = v_neg_i64(a) & b; /* right for 0 and -1, which could trap */
    for (int i = 0; i < RUSH_LANES; i++)
        if (b[i] != 0 && b[i] != -1) quotient[i] = a[i] / b[i];
    return quotient;
}

/* Only AVX-512 converts i64 vectors quickly. Elsewhere an integer of 52 bits, its sign included, is
 * added to the bits of an f64 whose last place is 1. */
#define RUSH_UNIT_SPACED v_splat_f64(0x1.8p52)

RUSH_INLINE int rush_fit_doubles(v_i64 a, v_i64 b) {
    const v_i64 excess = (v_i64)((((v_u64)a + (1ull << 51)) | ((v_u64)b + (1ull << 51))) >> 52);
#if RUSH_PREFERS_32
    return __builtin_ia32_ptestz256(excess, excess);
#else
    return !rush_truth_bits(v_cast_i64_bool(excess));
#endif
}

RUSH_INLINE v_f64 rush_as_doubles(v_i64 x) {
    return (v_f64)(x + (v_i64)RUSH_UNIT_SPACED) - RUSH_UNIT_SPACED;
}

RUSH_INLINE v_i64 rush_as_integers(v_f64 whole) {
    return v_sub_i64((v_i64)(whole + RUSH_UNIT_SPACED), (v_i64)RUSH_UNIT_SPACED);
}

RUSH_INLINE v_f64 rush_whole_quotient(v_i64 a, v_i64 b) {
    return v_trunc_f64(rush_as_doubles(a) / rush_as_doubles(b));
}

RUSH_INLINE v_i64 v_div_i64(v_i64 a, v_i64 b) {
    if (RUSH_PREFERS_32 && !RUSH_RARELY(!rush_fit_doubles(a, b)))
        return rush_as_integers(rush_whole_quotient(a, b)) & (v_i64)(b != 0);
    if (!RUSH_AVX512 || RUSH_RARELY(rush_truth_bits(v_cast_i64_bool(v_abs_i64(a) >> 53))))
        return rush_divide_lanes(a, b);
    return v_cast_f64_i64(v_cast_i64_f64(a) / v_cast_i64_f64(b)) & (v_i64)(b != 0);
}

RUSH_INLINE v_i64 v_rem_i64(v_i64 a, v_i64 b) {
    const v_i64 rest =
        RUSH_PREFERS_32 && !RUSH_RARELY(!rush_fit_doubles(a, b))
            ? rush_as_integers(rush_as_doubles(a) - rush_whole_quotient(a, b) * rush_as_doubles(b))
            : v_sub_i64(a, v_mul_i64(v_div_i64(a, b), b));
    return rest & (v_i64)(b != 0);
}
#endif
