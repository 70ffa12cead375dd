/* Casts and bitcasts, with the results of eager PyTorch on x86. */

#define RUSH_DEFINE_CAST(from, to, expression)                                                     \
    RUSH_INLINE v_##to v_cast_##from##_##to(v_##from x) { return expression; }

/* NaN and whatever is out of range become the least integer, as x86 has it. */
RUSH_INLINE v_i32 v_cast_f32_i32(v_f32 x) {
#if RUSH_AVX
    RUSH_RETURN_UNARY(v_i32, "vcvttps2dq", x);
#else
    v_f32 in_range = v_select_f32(v_abs_f32(x) < 0x1p31f, x, v_splat_f32(-0x1p31f));
    return __builtin_convertvector(in_range, v_i32);
#endif
}

/* Eager reaches u8 through i64. That changes nothing here: an f32 beyond i32 ends in 8 zeros. */
RUSH_DEFINE_CAST(f32, u8, v_cast_i32_u8(v_cast_f32_i32(x)))
RUSH_DEFINE_CAST(f32, i8, v_cast_i32_i8(v_cast_f32_i32(x)))
RUSH_DEFINE_CAST(f32, i16, v_cast_i32_i16(v_cast_f32_i32(x)))
RUSH_DEFINE_CAST(f32, bool, x != 0)
RUSH_DEFINE_CAST(i32, bool, x != 0)
RUSH_DEFINE_CAST(i32, f32, __builtin_convertvector(x, v_f32))
RUSH_DEFINE_CAST(bool, i32, x & 1)
RUSH_DEFINE_CAST(bool, f32, (v_f32)(x & (v_i32)v_splat_f32(1)))

#define v_cast_bool_u8 v_cast_bool_i32
#define v_cast_bool_i8 v_cast_bool_i32
#define v_cast_bool_i16 v_cast_bool_i32
#define v_cast_u8_bool v_cast_i32_bool
#define v_cast_u8_i8 v_cast_i32_i8
#define v_cast_u8_i16(x) (x)
#define v_cast_u8_i32(x) (x)
#define v_cast_u8_f32 v_cast_i32_f32
#define v_cast_i8_bool v_cast_i32_bool
#define v_cast_i8_u8 v_cast_i32_u8
#define v_cast_i8_i16(x) (x)
#define v_cast_i8_i32(x) (x)
#define v_cast_i8_f32 v_cast_i32_f32
#define v_cast_i16_bool v_cast_i32_bool
#define v_cast_i16_u8 v_cast_i32_u8
#define v_cast_i16_i8 v_cast_i32_i8
#define v_cast_i16_i32(x) (x)
#define v_cast_i16_f32 v_cast_i32_f32

#if RUSH_HAS_64
#define RUSH_WITHIN(x, limit) RUSH_BLEND(v_f64, v_i64, v_abs_f64(x) < limit, x, v_splat_f64(-limit))

#define v_cast_f32_f64 rush_doubles_of_f32
#define v_cast_i32_f64 rush_doubles_of_i32
#define v_cast_i16_f64 rush_doubles_of_i32
#define v_cast_i8_f64 rush_doubles_of_i32
#define v_cast_u8_f64 rush_doubles_of_i32
#define v_cast_i16_i64 v_cast_i32_i64
#define v_cast_i8_i64 v_cast_i32_i64
#define v_cast_u8_i64 v_cast_i32_i64
RUSH_DEFINE_CAST(bool, i64, v_cast_i32_i64(x & 1))
RUSH_DEFINE_CAST(bool, f64, v_cast_i32_f64(x & 1))
RUSH_DEFINE_CAST(i64, bool, v_cast_i64_i32(x != 0))
RUSH_DEFINE_CAST(i64, u8, v_cast_i32_u8(v_cast_i64_i32(x)))
RUSH_DEFINE_CAST(i64, i8, v_cast_i32_i8(v_cast_i64_i32(x)))
RUSH_DEFINE_CAST(i64, i16, v_cast_i32_i16(v_cast_i64_i32(x)))
RUSH_DEFINE_CAST(f64, bool, v_cast_i64_i32(x != 0))
RUSH_DEFINE_CAST(f64, i32, __builtin_convertvector(RUSH_WITHIN(x, 0x1p31), v_i32))

/* AVX2 converts i64 a lane at a time, so there small values go by way of i32. */
#define RUSH_PREFERS_32 (RUSH_AVX && !RUSH_AVX512)

RUSH_INLINE int rush_all_small(v_i64 x) {
    return !rush_truth_bits(v_cast_i64_i32((v_i64)(((v_u64)x + (1ull << 31)) >> 32)) != 0);
}

#define RUSH_DEFINE_CAST_OF_I64(T)                                                                 \
    RUSH_DEFINE_CAST(i64, T,                                                                       \
                     RUSH_PREFERS_32 && !RUSH_RARELY(!rush_all_small(x))                           \
                         ? v_cast_i32_##T(v_cast_i64_i32(x))                                       \
                         : __builtin_convertvector(x, v_##T))

RUSH_DEFINE_CAST_OF_I64(f32)
RUSH_DEFINE_CAST_OF_I64(f64)

RUSH_INLINE v_i64 v_cast_f64_i64(v_f64 x) {
#if RUSH_PREFERS_32
    v_i32 small = __builtin_ia32_cvttpd2dq256(x); /* the least i32 for what does not fit */
    if (!RUSH_RARELY(rush_truth_bits(small == -__INT_MAX__ - 1))) return v_cast_i32_i64(small);
#endif
    return __builtin_convertvector(RUSH_WITHIN(x, 0x1p63), v_i64);
}

RUSH_DEFINE_CAST(f64, i16, v_cast_i32_i16(v_cast_f64_i32(x)))
RUSH_DEFINE_CAST(f64, i8, v_cast_i32_i8(v_cast_f64_i32(x)))
RUSH_DEFINE_CAST(f64, u8, v_cast_i64_u8(v_cast_f64_i64(x)))
RUSH_DEFINE_CAST(f64, f32, __builtin_convertvector(x, v_f32))
RUSH_DEFINE_CAST(f32, i64, v_cast_f64_i64(v_cast_f32_f64(x)))
#endif

/* Narrow floats. A "code" is the bits without the sign, and rises with the magnitude. */

RUSH_INLINE v_bool rush_is_nan(v_f32 x) { return x != x; }

/* Drops low bits, rounding to nearest and ties to even. */
RUSH_INLINE v_i32 rush_round_off(v_u32 bits, int dropped) {
    return (v_i32)((bits + ((1u << (dropped - 1)) - 1) + (bits >> dropped & 1)) >> dropped);
}

RUSH_INLINE v_f32 rush_power_of_two(int exponent) {
    return (v_f32)v_splat_i32((exponent + 127) << 23);
}

RUSH_INLINE v_i32 rush_encode(v_f32 x, int fraction_bits, int bias, int overflow) {
    v_f32 magnitude = v_abs_f32(x);
    v_i32 normal =
        rush_round_off((v_u32)magnitude, 23 - fraction_bits) - ((127 - bias) << fraction_bits);
    /* The last place of this sum is the step between subnormals, so the addition rounds. */
    v_f32 offset = rush_power_of_two(24 - bias - fraction_bits);
    v_i32 subnormal = (v_i32)((v_u32)(magnitude + offset) - (v_u32)offset);
    v_i32 code = v_select_i32(magnitude < rush_power_of_two(1 - bias), subnormal, normal);
    return v_min_i32(code, v_splat_i32(overflow));
}

/* The bits of the f32 magnitude, as if every code were finite. */
RUSH_INLINE v_i32 rush_decode(v_i32 code, int fraction_bits, int bias) {
    v_i32 normal = (code << (23 - fraction_bits)) + ((127 - bias) << 23);
    v_f32 subnormal = v_cast_i32_f32(code) * rush_power_of_two(1 - bias - fraction_bits);
    return v_select_i32(code < 1 << fraction_bits, (v_i32)subnormal, normal);
}

RUSH_INLINE v_f32 rush_with_sign(v_i32 magnitude, v_i32 bits, int width) {
    return v_copysign_f32((v_f32)magnitude, (v_f32)((v_u32)bits << (32 - width)));
}

RUSH_INLINE v_i32 rush_sign_bit(v_f32 x, int width) {
    return (v_i32)((v_u32)x >> 31 << (width - 1));
}

RUSH_INLINE v_f32 v_cast_f16_f32(v_f16 x) {
#if RUSH_AVX
    RUSH_RETURN_UNARY(v_f32, "vcvtph2ps", rush_pack_16(x));
#else
    v_i32 code = x & 0x7FFF;
    v_i32 special = code << 13 | 0x7F800000 | ((code > 0x7C00) & 0x400000);
    return rush_with_sign(v_select_i32(code < 0x7C00, rush_decode(code, 10, 15), special), x, 16);
#endif
}

#if RUSH_AVX
RUSH_INLINE rush_packed_16 rush_halves_of(v_f32 x) {
    RUSH_RETURN_UNARY(rush_packed_16, "vcvtps2ph $0,", x);
}
#endif

RUSH_INLINE v_f16 v_cast_f32_f16(v_f32 x) {
#if RUSH_AVX
    return rush_unpack_16(rush_halves_of(x));
#else
    v_i32 nan = ((v_i32)x >> 13 & 0x3FF) | 0x7E00;
    return v_select_i32(rush_is_nan(x), nan, rush_encode(x, 10, 15, 0x7C00)) | rush_sign_bit(x, 16);
#endif
}

RUSH_DEFINE_CAST(bf16, f32, (v_f32)((v_u32)x << 16))

/* The high half of each lane is the nearest bf16. */
RUSH_INLINE v_u32 rush_rounded_bits(v_f32 x) {
    const v_u32 bits = (v_u32)x;
    return (bits + 0x7FFF + (bits >> 16 & 1)) | (v_u32)rush_is_nan(x);
}

RUSH_DEFINE_CAST(f32, bf16, (v_bf16)(rush_rounded_bits(x) >> 16))

RUSH_INLINE v_f32 v_cast_e4m3fn_f32(v_e4m3fn x) {
    v_i32 code = x & 0x7F;
    v_i32 magnitude = v_select_i32(code == 0x7F, v_splat_i32(0x7FF00000), rush_decode(code, 3, 7));
    return rush_with_sign(magnitude, x, 8);
}

RUSH_INLINE v_i32 rush_encode_signed_8(v_f32 x, int fraction_bits, int bias, int overflow) {
    return rush_encode(x, fraction_bits, bias, overflow) | (rush_is_nan(x) & 0x7F) |
           rush_sign_bit(x, 8);
}

#define v_cast_f32_e4m3fn(x) rush_encode_signed_8(x, 3, 7, 0x7E)
#define v_cast_f32_e5m2(x) rush_encode_signed_8(x, 2, 15, 0x7C)
#define v_cast_e5m2_f32(x) v_cast_f16_f32((x) << 8)

/* These types spend the bits of -0 on NaN, so overflow runs into it by itself. */
RUSH_INLINE v_i32 rush_encode_fnuz(v_f32 x, int fraction_bits, int bias) {
    v_i32 code = rush_encode(x, fraction_bits, bias, 0x80);
    return code | (rush_sign_bit(x, 8) & (code != 0));
}

RUSH_INLINE v_f32 rush_decode_fnuz(v_i32 x, int fraction_bits, int bias) {
    v_f32 finite = rush_with_sign(rush_decode(x & 0x7F, fraction_bits, bias), x, 8);
    return v_select_f32(x == 0x80, (v_f32)v_splat_i32(0x7F800001), finite);
}

#define v_cast_f32_e4m3fnuz(x) rush_encode_fnuz(x, 3, 8)
#define v_cast_f32_e5m2fnuz(x) rush_encode_fnuz(x, 2, 16)
#define v_cast_e4m3fnuz_f32(x) rush_decode_fnuz(x, 3, 8)
#define v_cast_e5m2fnuz_f32(x) rush_decode_fnuz(x, 2, 16)

/* Ties go up, except among the subnormals of f32. The sign is dropped. */
RUSH_INLINE v_e8m0fnu v_cast_f32_e8m0fnu(v_f32 x) {
    v_i32 magnitude = v_min_i32((v_i32)v_abs_f32(x), v_splat_i32(0x7F800000));
    return (magnitude + 0x400000) >> 23 & (magnitude != 0x400000);
}

RUSH_DEFINE_CAST(e8m0fnu, f32, (v_f32)(x << 23 | ((x == 0) & 0x400000) | ((x == 0xFF) & 1)))

/* The last place of the sum is the narrow type's at this magnitude, so the addition rounds. */
RUSH_INLINE v_f32 v_round_as_e4m3fn(v_f32 x) {
    v_f32 magnitude = rush_below_f32(v_splat_f32(448), v_abs_f32(x));
    v_f32 binade = (v_f32)((v_i32)rush_above_f32(magnitude, rush_power_of_two(-6)) & 0x7F800000);
    v_f32 offset = binade * 0x1p20f;
    return (v_f32)((v_u32)(magnitude + offset - offset) | ((v_u32)x & 0x80000000));
}

RUSH_INLINE v_f32 v_round_as_bf16(v_f32 x) { return (v_f32)(rush_rounded_bits(x) & 0xFFFF0000); }

RUSH_INLINE v_f32 v_round_as_f16(v_f32 x) {
#if RUSH_AVX
    RUSH_RETURN_UNARY(v_f32, "vcvtph2ps", rush_halves_of(x));
#else
    return v_cast_f16_f32(v_cast_f32_f16(x));
#endif
}

#define v_round_as_e5m2(x) v_cast_e5m2_f32(v_cast_f32_e5m2(x))
#define v_round_as_e4m3fnuz(x) v_cast_e4m3fnuz_f32(v_cast_f32_e4m3fnuz(x))
#define v_round_as_e5m2fnuz(x) v_cast_e5m2fnuz_f32(v_cast_f32_e5m2fnuz(x))
#define v_round_as_e8m0fnu(x) v_cast_e8m0fnu_f32(v_cast_f32_e8m0fnu(x))

/* Bitcasts. Among the small types only the signed integers hold anything but their raw bits. */

#define v_bitcast_f32_i32(x) ((v_i32)(x))
#define v_bitcast_i32_f32(x) ((v_f32)(x))
#define v_bitcast_f64_i64(x) ((v_i64)(x))
#define v_bitcast_i64_f64(x) ((v_f64)(x))
#define v_bitcast_i16_f16(x) ((x) & 0xFFFF)
#define v_bitcast_i16_bf16(x) ((x) & 0xFFFF)
#define v_bitcast_f16_i16 v_cast_i32_i16
#define v_bitcast_bf16_i16 v_cast_i32_i16
#define v_bitcast_f16_bf16(x) (x)
#define v_bitcast_bf16_f16(x) (x)

#define RUSH_DEFINE_BITCAST(from, to, expression)                                                  \
    RUSH_INLINE v_##to v_bitcast_##from##_##to(v_##from x) { return expression; }

#define RUSH_DEFINE_BYTE_BITCASTS(T)                                                               \
    RUSH_DEFINE_BITCAST(i8, T, x & 0xFF)                                                           \
    RUSH_DEFINE_BITCAST(T, i8, v_cast_i32_i8(x))                                                   \
    RUSH_DEFINE_BITCAST(T, u8, x)                                                                  \
    RUSH_DEFINE_BITCAST(T, e4m3fn, x)                                                              \
    RUSH_DEFINE_BITCAST(T, e5m2, x)                                                                \
    RUSH_DEFINE_BITCAST(T, e4m3fnuz, x)                                                            \
    RUSH_DEFINE_BITCAST(T, e5m2fnuz, x)                                                            \
    RUSH_DEFINE_BITCAST(T, e8m0fnu, x)

RUSH_DEFINE_BYTE_BITCASTS(u8)
RUSH_DEFINE_BYTE_BITCASTS(e4m3fn)
RUSH_DEFINE_BYTE_BITCASTS(e5m2)
RUSH_DEFINE_BYTE_BITCASTS(e4m3fnuz)
RUSH_DEFINE_BYTE_BITCASTS(e5m2fnuz)
RUSH_DEFINE_BYTE_BITCASTS(e8m0fnu)
