/* The pointwise operations that take a few instructions each. */

#define v_select_i32 rush_select_32
#define v_select_bool rush_select_32
#define v_select_u8 rush_select_32
#define v_select_i8 rush_select_32
#define v_select_i16 rush_select_32
#define v_select_f16 rush_select_32
#define v_select_bf16 rush_select_32
#define v_select_e4m3fn rush_select_32
#define v_select_e5m2 rush_select_32
#define v_select_e4m3fnuz rush_select_32
#define v_select_e5m2fnuz rush_select_32
#define v_select_e8m0fnu rush_select_32

RUSH_INLINE v_i32 rush_select_32(v_bool condition, v_i32 yes, v_i32 no) {
    return RUSH_BLEND(v_i32, v_i32, condition, yes, no);
}

RUSH_INLINE v_f32 v_select_f32(v_bool condition, v_f32 yes, v_f32 no) {
    return RUSH_BLEND(v_f32, v_i32, condition, yes, no);
}

#define RUSH_DEFINE_BINARY(name, T, expression)                                                    \
    RUSH_INLINE v_##T v_##name##_##T(v_##T a, v_##T b) { return expression; }

#define RUSH_DEFINE_COMPARISONS(T, to_bool)                                                        \
    RUSH_INLINE v_bool v_eq_##T(v_##T a, v_##T b) { return to_bool(a == b); }                      \
    RUSH_INLINE v_bool v_ne_##T(v_##T a, v_##T b) { return to_bool(a != b); }                      \
    RUSH_INLINE v_bool v_lt_##T(v_##T a, v_##T b) { return to_bool(a < b); }                       \
    RUSH_INLINE v_bool v_le_##T(v_##T a, v_##T b) { return to_bool(a <= b); }

#define RUSH_DEFINE_LOGIC(T)                                                                       \
    RUSH_DEFINE_BINARY(and, T, (a & b))                                                            \
    RUSH_DEFINE_BINARY(or, T, a | b)                                                               \
    RUSH_DEFINE_BINARY(xor, T, a ^ b)

/* I is the integer type of T's size, and `magnitude` masks all but the sign. A true comparison has
 * the bits of a NaN, which is how max and min pass one on. */
#define RUSH_DEFINE_FLOAT_ARITHMETIC(T, I, magnitude, to_bool)                                     \
    RUSH_INLINE v_##T v_neg_##T(v_##T x) { return -x; }                                            \
    RUSH_INLINE v_##T v_abs_##T(v_##T x) { return (v_##T)((v_##I)x & magnitude); }                 \
    RUSH_DEFINE_BINARY(add, T, a + b)                                                              \
    RUSH_DEFINE_BINARY(sub, T, a - b)                                                              \
    RUSH_DEFINE_BINARY(mul, T, (a * b))                                                            \
    RUSH_DEFINE_BINARY(div, T, a / b)                                                              \
    RUSH_DEFINE_BINARY(max, T, (v_##T)((v_##I)rush_above_##T(b, a) | (v_##I)(b != b)))             \
    RUSH_DEFINE_BINARY(min, T, (v_##T)((v_##I)rush_below_##T(b, a) | (v_##I)(b != b)))             \
    RUSH_DEFINE_BINARY(copysign, T, RUSH_BLEND(v_##T, v_##I, v_splat_##I(magnitude), a, b))        \
    RUSH_DEFINE_COMPARISONS(T, to_bool)

/* U is T without a sign, in which overflow is defined. */
#define RUSH_DEFINE_INTEGER_ARITHMETIC(T, U, top_bit, to_bool)                                     \
    RUSH_INLINE v_##T v_not_##T(v_##T x) { return ~x; }                                            \
    RUSH_INLINE v_##T v_neg_##T(v_##T x) { return (v_##T)(-(v_##U)x); }                            \
    RUSH_INLINE v_##T v_abs_##T(v_##T x) {                                                         \
        return RUSH_BLEND(v_##T, v_##T, x < 0, v_neg_##T(x), x);                                   \
    }                                                                                              \
    RUSH_DEFINE_BINARY(add, T, (v_##T)((v_##U)a + (v_##U)b))                                       \
    RUSH_DEFINE_BINARY(sub, T, (v_##T)((v_##U)a - (v_##U)b))                                       \
    RUSH_DEFINE_BINARY(mul, T, (v_##T)((v_##U)a * (v_##U)b))                                       \
    RUSH_DEFINE_BINARY(max, T, RUSH_BLEND(v_##T, v_##T, a > b, a, b))                              \
    RUSH_DEFINE_BINARY(min, T, RUSH_BLEND(v_##T, v_##T, a < b, a, b))                              \
    RUSH_DEFINE_BINARY(shl, T,                                                                     \
                       (v_##T)((v_##U)a << ((v_##U)b & top_bit)) & (v_##T)((v_##U)b <= top_bit))   \
    RUSH_DEFINE_BINARY(shr, T, a >> ((b | (v_##T)((v_##U)b > top_bit)) & top_bit))                 \
    RUSH_DEFINE_LOGIC(T)                                                                           \
    RUSH_DEFINE_COMPARISONS(T, to_bool)

#define v_not_bool v_not_i32
#define v_and_bool v_and_i32
#define v_or_bool v_or_i32
#define v_xor_bool v_xor_i32

RUSH_DEFINE_FLOAT_ARITHMETIC(f32, i32, 0x7FFFFFFF, )
RUSH_DEFINE_INTEGER_ARITHMETIC(i32, u32, 31, )

RUSH_INLINE v_u8 v_cast_i32_u8(v_i32 x) { return x & 0xFF; }
RUSH_INLINE v_i8 v_cast_i32_i8(v_i32 x) { return (v_i32)((v_u32)x << 24) >> 24; }
RUSH_INLINE v_i16 v_cast_i32_i16(v_i32 x) { return (v_i32)((v_u32)x << 16) >> 16; }

/* Small integers compute as i32, and wrap wherever the result can leave their range. */
#define RUSH_DEFINE_SMALL_ARITHMETIC(T)                                                            \
    RUSH_INLINE v_##T v_not_##T(v_##T x) { return v_cast_i32_##T(~x); }                            \
    RUSH_INLINE v_##T v_neg_##T(v_##T x) { return v_cast_i32_##T(-x); }                            \
    RUSH_INLINE v_##T v_abs_##T(v_##T x) { return v_cast_i32_##T(v_abs_i32(x)); }                  \
    RUSH_DEFINE_BINARY(add, T, v_cast_i32_##T(a + b))                                              \
    RUSH_DEFINE_BINARY(sub, T, v_cast_i32_##T(a - b))                                              \
    RUSH_DEFINE_BINARY(mul, T, v_cast_i32_##T((a * b)))                                            \
    RUSH_DEFINE_BINARY(shl, T, v_cast_i32_##T(v_shl_i32(a, b)))                                    \
    RUSH_DEFINE_BINARY(shr, T, v_shr_i32(a, b))                                                    \
    RUSH_DEFINE_BINARY(max, T, v_max_i32(a, b))                                                    \
    RUSH_DEFINE_BINARY(min, T, v_min_i32(a, b))                                                    \
    RUSH_DEFINE_LOGIC(T)                                                                           \
    RUSH_DEFINE_COMPARISONS(T, )

RUSH_DEFINE_SMALL_ARITHMETIC(u8)
RUSH_DEFINE_SMALL_ARITHMETIC(i8)
RUSH_DEFINE_SMALL_ARITHMETIC(i16)

#if RUSH_HAS_64
#define v_cast_i64_i32(x) __builtin_convertvector(x, v_i32)

RUSH_INLINE v_i64 v_select_i64(v_bool condition, v_i64 yes, v_i64 no) {
    v_i64 mask = v_cast_i32_i64(condition);
    return RUSH_BLEND(v_i64, v_i64, mask, yes, no);
}

RUSH_INLINE v_f64 v_select_f64(v_bool condition, v_f64 yes, v_f64 no) {
    return (v_f64)v_select_i64(condition, (v_i64)yes, (v_i64)no);
}

#define v_select_where_i64(mask, yes, no) RUSH_BLEND(v_i64, v_i64, mask, yes, no)
#define v_select_where_f64(mask, yes, no) RUSH_BLEND(v_f64, v_i64, mask, yes, no)

RUSH_DEFINE_FLOAT_ARITHMETIC(f64, i64, 0x7FFFFFFFFFFFFFFF, v_cast_i64_i32)
RUSH_DEFINE_INTEGER_ARITHMETIC(i64, u64, 63, v_cast_i64_i32)
#endif

/* An index that all lanes share is a scalar. */
#define rush_index_add(a, b) ((rush_i64)((unsigned long long)(a) + (unsigned long long)(b)))
#define rush_index_sub(a, b) ((rush_i64)((unsigned long long)(a) - (unsigned long long)(b)))
#define rush_index_mul(a, b) ((rush_i64)((unsigned long long)(a) * (unsigned long long)(b)))
#define rush_index_max(a, b) ((a) > (b) ? (a) : (b))
#define rush_index_min(a, b) ((a) < (b) ? (a) : (b))
#define rush_index_lt(a, b) ((a) < (b))
#define rush_index_select(condition, yes, no) ((condition) ? (yes) : (no))
