/* The elementary functions that are worth a vector polynomial. Each reduces its argument to a short
 * interval first. tests/core/vector/fit_polynomials.py prints the coefficients.
 *
 * Where AVX-512 has one instruction for a step, the other targets compute the same bits. */

#if RUSH_HAS_FMA

/* Horner's rule, with the constant term first. */
#define RUSH_POLYNOMIAL_1(T, x, c) v_splat_##T(c)
#define RUSH_POLYNOMIAL_2(T, x, c, ...)                                                            \
    v_fma_##T(RUSH_POLYNOMIAL_1(T, x, __VA_ARGS__), x, v_splat_##T(c))
#define RUSH_POLYNOMIAL_3(T, x, c, ...)                                                            \
    v_fma_##T(RUSH_POLYNOMIAL_2(T, x, __VA_ARGS__), x, v_splat_##T(c))
#define RUSH_POLYNOMIAL_4(T, x, c, ...)                                                            \
    v_fma_##T(RUSH_POLYNOMIAL_3(T, x, __VA_ARGS__), x, v_splat_##T(c))
#define RUSH_POLYNOMIAL_5(T, x, c, ...)                                                            \
    v_fma_##T(RUSH_POLYNOMIAL_4(T, x, __VA_ARGS__), x, v_splat_##T(c))
#define RUSH_POLYNOMIAL_6(T, x, c, ...)                                                            \
    v_fma_##T(RUSH_POLYNOMIAL_5(T, x, __VA_ARGS__), x, v_splat_##T(c))
#define RUSH_POLYNOMIAL_7(T, x, c, ...)                                                            \
    v_fma_##T(RUSH_POLYNOMIAL_6(T, x, __VA_ARGS__), x, v_splat_##T(c))
#define RUSH_POLYNOMIAL_8(T, x, c, ...)                                                            \
    v_fma_##T(RUSH_POLYNOMIAL_7(T, x, __VA_ARGS__), x, v_splat_##T(c))
#define RUSH_POLYNOMIAL_9(T, x, c, ...)                                                            \
    v_fma_##T(RUSH_POLYNOMIAL_8(T, x, __VA_ARGS__), x, v_splat_##T(c))
#define RUSH_POLYNOMIAL_10(T, x, c, ...)                                                           \
    v_fma_##T(RUSH_POLYNOMIAL_9(T, x, __VA_ARGS__), x, v_splat_##T(c))

/* So T may also be "doubles". */
#define v_fma_doubles rush_fma_doubles
#define v_splat_doubles(number) ((double)(number) - (rush_doubles){0})

/* a * b + c, where b is a number. */
#define RUSH_ADD_TIMES(T, c, a, b) v_fma_##T(a, v_splat_##T(b), c)

/* NaN stays. */
#define RUSH_CLAMP(T, x, low, high)                                                                \
    rush_above_##T(v_splat_##T(low), rush_below_##T(v_splat_##T(high), x))

/* Adding one of these rounds a float to an integer, and leaves that in the low bits of the sum,
 * plus twice the bias of an exponent. */
#define RUSH_ROUNDER_f32 (0x1.8p23f + 2 * 127)
#define RUSH_ROUNDER_f64 (0x1.8p52 + 2 * 1023)

/* rush_scale_T(x, k, k + rounder) is x * 2^k, rounded once, for a whole k that may lie somewhat
 * outside the range of exponents.
 *
 * rush_significand_T and rush_exponent_T split a positive x into m * 2^k, with m in [0.75, 1.5).
 * The logarithm's special values come out of them: m is NaN for a negative x, and k is infinite
 * for zero and infinity. */
#if RUSH_AVX512
#define RUSH_DEFINE_EXPONENT_ACCESS(T, I, U, packed, fraction_bits, bias, least_normal)            \
    RUSH_INLINE v_##T rush_scale_##T(v_##T x, v_##T k, v_##T k_and_rounder) {                      \
        (void)k_and_rounder;                                                                       \
        RUSH_RETURN_BINARY(v_##T, "vscalef" packed, x, k);                                         \
    }                                                                                              \
    RUSH_INLINE v_##T rush_significand_##T(v_##T x) {                                              \
        RUSH_RETURN_UNARY(v_##T, "vgetmant" packed " $11,", x);                                    \
    }                                                                                              \
    RUSH_INLINE v_##T rush_floor_log2_##T(v_##T x) {                                               \
        RUSH_RETURN_UNARY(v_##T, "vgetexp" packed, x);                                             \
    }                                                                                              \
    RUSH_INLINE v_##T rush_exponent_##T(v_##T x) {                                                 \
        return rush_floor_log2_##T(x) - rush_floor_log2_##T(rush_significand_##T(x));              \
    }
#else
#define RUSH_DEFINE_EXPONENT_ACCESS(T, I, U, packed, fraction_bits, bias, least_normal)            \
    RUSH_INLINE v_##T rush_scale_##T(v_##T x, v_##T k, v_##T k_and_rounder) {                      \
        (void)k;                                                                                   \
        v_##U half = (v_##U)k_and_rounder >> 1 << fraction_bits;                                   \
        return x * (v_##T)half * (v_##T)(((v_##U)k_and_rounder << fraction_bits) - half);          \
    }                                                                                              \
    RUSH_INLINE int rush_all_ordinary_##T(v_##T x) {                                               \
        v_bool ordinary =                                                                          \
            v_le_##T(v_splat_##T(least_normal), x) & v_lt_##T(x, v_splat_##T(__builtin_inf()));    \
        return !RUSH_RARELY(!v_all(ordinary, RUSH_LANES));                                         \
    }                                                                                              \
    /* The bits of |x|, made normal. A significand from 1.5 up carries into the exponent. */       \
    RUSH_INLINE v_##U rush_carried_bits_##T(v_##T x, int ordinary) {                               \
        v_##T size = v_abs_##T(x);                                                                 \
        if (!ordinary) x = RUSH_BLEND(v_##T, v_##I, size < least_normal, size * 0x1p64f, size);    \
        return (v_##U)x + ((v_##U)v_splat_##T(1) - (v_##U)v_splat_##T(0.75));                      \
    }                                                                                              \
    RUSH_INLINE v_##T rush_significand_##T(v_##T x) {                                              \
        const int ordinary = rush_all_ordinary_##T(x);                                             \
        v_##U fraction =                                                                           \
            rush_carried_bits_##T(x, ordinary) & (v_##U)v_splat_##I((1ll << fraction_bits) - 1);   \
        fraction += (v_##U)v_splat_##T(0.75);                                                      \
        return (v_##T)(ordinary ? fraction : fraction | ~(v_##U)(x >= 0));                         \
    }                                                                                              \
    RUSH_INLINE v_##T rush_exponent_##T(v_##T x) {                                                 \
        const int ordinary = rush_all_ordinary_##T(x);                                             \
        v_##T size = v_abs_##T(x), infinity = v_splat_##T(__builtin_inf());                        \
        v_##T rounder = v_splat_##T(RUSH_ROUNDER_##T);                                             \
        v_##T k =                                                                                  \
            (v_##T)((rush_carried_bits_##T(x, ordinary) >> fraction_bits) + (v_##U)rounder) -      \
            (rounder + bias);                                                                      \
        if (ordinary) return k;                                                                    \
        k = RUSH_BLEND(v_##T, v_##I, size < least_normal, k - 64, k);                              \
        k = RUSH_BLEND(v_##T, v_##I, size == 0, -infinity, k);                                     \
        return RUSH_BLEND(v_##T, v_##I, size < infinity, k, size);                                 \
    }
#endif

RUSH_DEFINE_EXPONENT_ACCESS(f32, i32, u32, "ps", 23, 127, __FLT_MIN__)

/* Exponentials: x = k ln 2 + r. The constants come as a rounded part and what it lacks. */

#define RUSH_LOG2_E 1.4426950408889634
#define RUSH_LN2_F32 0.6931472f
#define RUSH_LN2_F32_REST (-1.9046542e-9f)

RUSH_INLINE v_f32 rush_less_ln2_times(v_f32 x, v_f32 k) {
    return RUSH_ADD_TIMES(f32, RUSH_ADD_TIMES(f32, x, k, -RUSH_LN2_F32), k, -RUSH_LN2_F32_REST);
}

/* At the lower limit the power of two is itself zero, so masked scores cause no slow underflow. */
RUSH_INLINE v_f32 v_exp_f32(v_f32 x) {
    x = RUSH_CLAMP(f32, x, -176, 89);
    v_f32 rounded = RUSH_ADD_TIMES(f32, v_splat_f32(RUSH_ROUNDER_f32), x, RUSH_LOG2_E);
    v_f32 k = rounded - RUSH_ROUNDER_f32, r = rush_less_ln2_times(x, k);
    v_f32 power = RUSH_POLYNOMIAL_7(f32, r, 1, 1, 0.49999994f, 0.16666521f, 0.041668266f,
                                    0.008368676f, 0.0013820741f);
    return rush_scale_f32(power, k, rounded);
}

RUSH_INLINE v_f32 rush_exp2_near_zero(v_f32 r) {
    return RUSH_POLYNOMIAL_7(f32, r, 1, 0.6931472f, 0.24022648f, 0.055503596f, 0.009618499f,
                             0.0013390972f, 0.00015329331f);
}

RUSH_INLINE v_f32 v_exp2_f32(v_f32 x) {
    x = RUSH_CLAMP(f32, x, -151, 129);
    v_f32 rounded = x + RUSH_ROUNDER_f32, k = rounded - RUSH_ROUNDER_f32;
    return rush_scale_f32(rush_exp2_near_zero(x - k), k, rounded);
}

/* 2^-k, for a correction that no longer matters by the time that k is out of range. */
RUSH_INLINE v_f32 rush_inverse_power_of_two(v_f32 k) {
    return (v_f32)((v_u32)(0x1p23f + 127 - RUSH_CLAMP(f32, k, -100, 100)) << 23);
}

/* 2^k (1 - 2^-k + expm1(r)), whose first sum is exact wherever it cancels. */
RUSH_INLINE v_f32 v_expm1_f32(v_f32 x) {
    v_f32 clamped = RUSH_CLAMP(f32, x, -18, 89);
    v_f32 rounded = RUSH_ADD_TIMES(f32, v_splat_f32(RUSH_ROUNDER_f32), clamped, RUSH_LOG2_E);
    v_f32 k = rounded - RUSH_ROUNDER_f32, r = rush_less_ln2_times(clamped, k);
    v_f32 curve = RUSH_POLYNOMIAL_5(f32, r, 0.49999997f, 0.16666546f, 0.04166744f, 0.008366259f,
                                    0.0013870304f);
    v_f32 sum = v_fma_f32(curve, r * r, 1 - rush_inverse_power_of_two(k) + r);
    return v_copysign_f32(rush_scale_f32(sum, k, rounded), x);
}

/* Logarithms: x = (1 + f) 2^k. */

/* (log(1 + f) - f) / f^2. */
RUSH_INLINE v_f32 rush_log_curve(v_f32 f) {
    return RUSH_POLYNOMIAL_9(f32, f, -0.5f, 0.3333345f, -0.250001f, 0.19990812f, -0.16647069f,
                             0.1447855f, -0.13163602f, 0.10467328f, -0.045098457f);
}

RUSH_INLINE v_f32 rush_log_of_parts(v_f32 f, v_f32 k) {
    return RUSH_ADD_TIMES(f32, v_fma_f32(rush_log_curve(f), f * f, f), k, RUSH_LN2_F32);
}

RUSH_INLINE v_f32 v_log_f32(v_f32 x) {
    return rush_log_of_parts(rush_significand_f32(x) - 1, rush_exponent_f32(x));
}

/* What the sum with 1 rounds away is put back into f. */
RUSH_INLINE v_f32 v_log1p_f32(v_f32 x) {
    v_f32 sum = x + 1, k = rush_exponent_f32(sum);
    v_f32 lost = rush_below_f32(x - (sum - 1), v_splat_f32(1)); /* else NaN for infinity */
    v_f32 f = v_fma_f32(lost, rush_inverse_power_of_two(k), rush_significand_f32(sum) - 1);
    return v_copysign_f32(rush_log_of_parts(f, k), x);
}

/* log(1 + f) * (factor + rest). */
RUSH_INLINE v_f32 rush_log1p_times(v_f32 f, float factor, float rest) {
    v_f32 small = RUSH_ADD_TIMES(f32, v_splat_f32(rest), rush_log_curve(f) * f, factor) * f;
    return RUSH_ADD_TIMES(f32, small, f, factor);
}

RUSH_INLINE v_f32 v_log2_f32(v_f32 x) {
    return rush_log1p_times(rush_significand_f32(x) - 1, 1.442695f, 1.925963e-8f) +
           rush_exponent_f32(x);
}

/* log10(2) is rounded down, so that an infinite k gives two terms of one sign. */
RUSH_INLINE v_f32 v_log10_f32(v_f32 x) {
    v_f32 k = rush_exponent_f32(x);
    v_f32 fraction = rush_log1p_times(rush_significand_f32(x) - 1, 0.4342945f, -1.010305e-8f);
    return RUSH_ADD_TIMES(f32, RUSH_ADD_TIMES(f32, fraction, k, 1.5481334e-8f), k, 0.30102998f);
}

/* The product of y and log2(x) needs some 32 bits, so it is formed in f64, from the series of
 * log((1 + s) / (1 - s)). */
RUSH_INLINE rush_doubles rush_log2_times(rush_half_f32 m, rush_half_f32 k, rush_half_f32 y) {
    rush_doubles wide = rush_doubles_of_f32(m), s = (wide - 1) / (wide + 1), square = s * s;
    rush_doubles series =
        RUSH_POLYNOMIAL_5(doubles, square, 2.8853900818350984, 0.961796622248228,
                          0.5770922875610789, 0.4112085320349972, 0.34836561130743393);
    return rush_fma_doubles(series, s, rush_doubles_of_f32(k)) * rush_doubles_of_f32(y);
}

RUSH_INLINE v_f32 rush_pow_of_positive(v_f32 x, v_f32 y) {
    v_f32 m = rush_significand_f32(x), e = rush_exponent_f32(x);
    rush_doubles low = rush_log2_times(RUSH_LOW(m), RUSH_LOW(e), RUSH_LOW(y));
    rush_doubles high = rush_log2_times(RUSH_HIGH(m), RUSH_HIGH(e), RUSH_HIGH(y));
    v_f32 rounded = RUSH_CLAMP(f32, rush_round_to_f32(low, high), -152, 129) + RUSH_ROUNDER_f32;
    v_f32 k = rounded - RUSH_ROUNDER_f32;
    v_f32 r = rush_round_to_f32(low - rush_doubles_of_f32(RUSH_LOW(k)),
                                high - rush_doubles_of_f32(RUSH_HIGH(k)));
    return rush_scale_f32(rush_exp2_near_zero(RUSH_CLAMP(f32, r, -1, 1)), k, rounded);
}

RUSH_OUTLINE v_f32 v_pow_f32(v_f32 x, v_f32 y) {
    v_f32 size = v_abs_f32(x), half = y * 0.5f, infinity = v_splat_f32(__builtin_inff());
    v_bool whole = v_trunc_f32(y) == y, odd = whole & (v_trunc_f32(half) != half);
    v_bool is_one = (y == 0) | (x == 1) | ((size == 1) & (v_abs_f32(y) == infinity));
    v_bool is_complex = (x < 0) & (size < infinity) & ~whole;
    v_f32 power = v_copysign_f32(rush_pow_of_positive(size, y), (v_f32)((v_i32)x & odd));
    power = v_select_f32(is_complex, v_splat_f32(__builtin_nanf("")), power);
    return v_select_f32(is_one, v_splat_f32(1), power);
}

/* Sine and cosine: |x| = quarters * pi / 2 + r. Each needs both polynomials, so a kernel that takes
 * both of one angle pays once. Three parts of pi reach this limit; libm takes the lanes beyond. */

#define RUSH_PI 3.141592653589793
#define RUSH_ANGLE_LIMIT 0x1p20f

RUSH_OUTLINE v_f32 rush_redo_large_angles(double (*function)(double), v_f32 x, v_f32 result) {
    for (int i = 0; i < RUSH_LANES; i++)
        if (__builtin_fabsf(x[i]) > RUSH_ANGLE_LIMIT) result[i] = (float)function(x[i]);
    return result;
}

/* sin(size + lead * pi / 2). */
RUSH_INLINE v_f32 rush_sine(v_f32 size, unsigned lead) {
    v_f32 rounded = RUSH_ADD_TIMES(f32, v_splat_f32(0x1.8p23f), size, 0.63661975f);
    v_f32 quarters = rounded - 0x1.8p23f, r = RUSH_ADD_TIMES(f32, size, quarters, -1.5707964f);
    r = RUSH_ADD_TIMES(f32, r, quarters, 4.371139e-8f);
    r = RUSH_ADD_TIMES(f32, r, quarters, 1.7151245e-15f);
    v_f32 square = r * r;
    v_f32 curve = RUSH_POLYNOMIAL_3(f32, square, -0.1666665f, 0.008331844f, -0.00019474466f);
    v_f32 sine = v_fma_f32(curve, square * r, r);
    v_f32 cosine =
        RUSH_POLYNOMIAL_5(f32, square, 1, -0.5f, 0.041666638f, -0.0013886952f, 2.4392413e-05f);
    v_u32 quadrant = (v_u32)rounded + lead;
    v_f32 chosen = v_select_f32((v_i32)(quadrant << 31) < 0, cosine, sine);
    return (v_f32)((v_u32)chosen ^ (quadrant << 30 & 0x80000000));
}

RUSH_INLINE v_f32 rush_mend_large_angles(double (*function)(double), v_f32 x, v_f32 result) {
    if (RUSH_RARELY(rush_any_above_f32(v_abs_f32(x), RUSH_ANGLE_LIMIT)))
        return rush_redo_large_angles(function, x, result);
    return result;
}

RUSH_INLINE v_f32 v_sin_f32(v_f32 x) {
    v_u32 odd = (v_u32)rush_sine(v_abs_f32(x), 0) ^ ((v_u32)x & 0x80000000);
    return rush_mend_large_angles(sin, x, (v_f32)odd);
}

RUSH_INLINE v_f32 v_cos_f32(v_f32 x) {
    return rush_mend_large_angles(cos, x, rush_sine(v_abs_f32(x), 1));
}

/* A multiple of pi / 4, plus the arctangent of a ratio of at most 9 / 16. */
RUSH_INLINE v_f32 v_atan2_f32(v_f32 y, v_f32 x) {
    v_f32 rise = v_abs_f32(y), run = v_abs_f32(x);
    v_bool steep = rise > run, backward = (v_i32)x < 0;
    v_f32 less = v_select_f32(steep, run, rise), more = v_select_f32(steep, rise, run);
    v_bool diagonal = less > more * 0.5625f;
    v_f32 t = v_select_f32(diagonal, less - more, less) / v_select_f32(diagonal, less + more, more);
    v_f32 eighths = v_cast_bool_f32(diagonal);
    eighths = v_select_f32(steep, 2 - eighths, eighths);
    eighths = v_select_f32(backward, 4 - eighths, eighths);
    t = (v_f32)((v_u32)t ^ (v_u32)(steep ^ backward) << 31);
    v_f32 square = t * t;
    v_f32 curve = RUSH_POLYNOMIAL_6(f32, square, -0.3333331f, 0.19998573f, -0.1425558f, 0.1081219f,
                                    -0.075295836f, 0.03277421f);
    v_f32 rest = t + v_fma_f32(curve, square * t, eighths * -2.1855694e-08f);
    v_f32 angle = v_copysign_f32(RUSH_ADD_TIMES(f32, rest, eighths, RUSH_PI / 4), y);
    v_bool ordinary = (more > 0x1p-120f) & (more < 0x1p120f);
    return rush_mend_pairs_f32(atan2, y, x, (v_f32)((v_i32)angle | ~ordinary));
}

#define v_atan_f32(x) v_atan2_f32(x, v_splat_f32(1))

/* tanh and erf: one of eight polynomials in |x| - centre, which a permutation fetches for each
 * lane. That beats going through exp, and needs no division. */

#if RUSH_LANES == 16
typedef v_f32 rush_table;
#define RUSH_TABLE(...) {__VA_ARGS__, __VA_ARGS__}
#elif RUSH_AVX
typedef float rush_table RUSH_VECTOR(32);
#define RUSH_TABLE(...) {__VA_ARGS__}
#else
typedef float rush_table[8];
#define RUSH_TABLE(...) {__VA_ARGS__}
#endif

/* Only the low three bits of `piece` count. */
RUSH_INLINE v_f32 rush_look_up(const rush_table table, v_u32 piece) {
#if RUSH_LANES >= 8
    RUSH_RETURN_BINARY(v_f32, "vpermps", piece, table);
#elif RUSH_AVX
    typedef int eight_lanes RUSH_VECTOR(32);
    eight_lanes pieces = (eight_lanes)RUSH_CONCAT(piece, piece, 0, 1, 2, 3, -1, -1, -1, -1);
    rush_table found = __builtin_ia32_permvarsf256(table, pieces);
    return RUSH_HALF(found, 0, 0, 1, 2, 3);
#else
#define RUSH_LANE(i) table[piece[i] & 7]
    return (v_f32){RUSH_LIST_LANES(RUSH_LANE, 0)};
#undef RUSH_LANE
#endif
}

/* The rows are the centres, the values there, and the coefficients of the powers from 1 to 6. */
enum { RUSH_ROW_CENTRE, RUSH_ROW_VALUE, RUSH_ROW_SLOPE, RUSH_ROW_COUNT = 8 };

/* The polynomial less its constant term, divided by `offset`. */
RUSH_INLINE v_f32 rush_piece_slope(const rush_table *rows, v_u32 piece, v_f32 offset) {
    v_f32 slope = rush_look_up(rows[RUSH_ROW_COUNT - 1], piece);
    RUSH_UNROLLED
    for (int row = RUSH_ROW_COUNT - 2; row >= RUSH_ROW_SLOPE; row--)
        slope = v_fma_f32(slope, offset, rush_look_up(rows[row], piece));
    return slope;
}

/* Pieces widen with |x|: two for each power of two of 2 + 3.125 |x|. */
RUSH_INLINE v_f32 v_tanh_f32(v_f32 x) {
    static const rush_table rows[RUSH_ROW_COUNT] = {
        RUSH_TABLE(0.0f, 0.4816f, 0.9056f, 1.66016f, 2.464f, 3.86496f, 5.59872f, 8.115165f),
        RUSH_TABLE(0.0f, 0.44752407f, 0.7190137f, 0.9302387f, 0.98562217f, 0.9991214f, 0.9999726f,
                   0.9999998f),
        RUSH_TABLE(1.0f, 0.79972225f, 0.4830197f, 0.13465588f, 0.02854904f, 0.0017565109f,
                   5.5052933e-05f, 3.583778e-07f),
        RUSH_TABLE(-3.36544e-06f, -0.3578949f, -0.34729347f, -0.1252591f, -0.028136179f,
                   -0.0017551266f, -5.4498716e-05f, -3.575692e-07f),
        RUSH_TABLE(-0.33318043f, -0.10642218f, 0.08866351f, 0.07164419f, 0.018214721f,
                   0.0011648911f, 3.5301546e-05f, 2.3225218e-07f),
        RUSH_TABLE(-0.0022688638f, 0.16691588f, 0.051832862f, -0.025022136f, -0.0086028725f,
                   -0.0005787716f, -1.8989964e-05f, -1.1814352e-07f),
        RUSH_TABLE(0.14819252f, -0.020286381f, -0.055103313f, 0.0020259088f, 0.0030387535f,
                   0.00024601756f, 9.083536e-06f, 5.7894635e-08f),
        RUSH_TABLE(-0.04519859f, -0.053761948f, 0.01608217f, 0.004811401f, -0.00065777404f,
                   -8.4243875e-05f, -2.2932854e-06f, -1.802178e-08f),
    };
    v_f32 size = rush_below_f32(v_splat_f32(9.25f), v_abs_f32(x));
    v_u32 piece = (v_u32)RUSH_POLYNOMIAL_2(f32, size, 2, 3.125f) >> 22;
    v_f32 offset = size - rush_look_up(rows[RUSH_ROW_CENTRE], piece);
    v_f32 value = rush_look_up(rows[RUSH_ROW_VALUE], piece);
    return v_copysign_f32(v_fma_f32(rush_piece_slope(rows, piece, offset), offset, value), x);
}

/* Pieces are equally wide. The slope at 0 is far from any f32, so the first piece holds erf(x) - x.
 * Only there does the offset exceed the value, which makes adding x back a single maximum. */
RUSH_INLINE v_f32 v_erf_f32(v_f32 x) {
    static const rush_table rows[RUSH_ROW_COUNT] = {
        RUSH_TABLE(0.0f, 0.5592f, 1.0909333f, 1.7154666f, 2.2328f, 2.7522666f, 3.2925334f,
                   3.7440333f),
        RUSH_TABLE(0.0f, 0.57095575f, 0.8771238f, 0.98473525f, 0.99840957f, 0.9999007f, 0.9999968f,
                   0.9999999f),
        RUSH_TABLE(0.12837918f, 0.8253712f, 0.3432306f, 0.059484206f, 0.007714793f, 0.0005790291f,
                   2.2102604e-05f, 9.217383e-07f),
        RUSH_TABLE(-3.276522e-06f, -0.46154377f, -0.37443858f, -0.10204093f, -0.017225228f,
                   -0.0015937145f, -7.2812065e-05f, -3.4206632e-06f),
        RUSH_TABLE(-0.37600872f, -0.103089735f, 0.15789084f, 0.09688259f, 0.023071533f,
                   0.0027286261f, 0.00015184523f, 8.295234e-06f),
        RUSH_TABLE(-0.0015377061f, 0.18243034f, 0.038503278f, -0.049222793f, -0.020037783f,
                   -0.0032198627f, -0.00022370987f, -1.5745936e-05f),
        RUSH_TABLE(0.121952176f, -0.008974292f, -0.063266285f, 0.0041687605f, 0.010873983f,
                   0.002806179f, 0.00026840312f, 2.008779e-05f),
        RUSH_TABLE(-0.02518022f, -0.04324918f, 0.015044847f, 0.012507916f, -0.0024279172f,
                   -0.0017404326f, -0.0002558667f, -5.4087895e-06f),
    };
    v_f32 size = rush_below_f32(v_splat_f32(4), v_abs_f32(x));
    v_u32 piece = (v_u32)RUSH_POLYNOMIAL_2(f32, size, 1.046875f, 0.234375f) >> 20;
    v_f32 offset = size - rush_look_up(rows[RUSH_ROW_CENTRE], piece);
    v_f32 value = rush_above_f32(offset, rush_look_up(rows[RUSH_ROW_VALUE], piece));
    return v_copysign_f32(v_fma_f32(rush_piece_slope(rows, piece, offset), offset, value), x);
}

#define RUSH_LN2_F64 0.6931471805599453
#define RUSH_LN2_F64_REST 2.3190468138462996e-17

/* With s = f / (2 + f), log(1 + f) is 2s plus higher odd powers of s. Writing 2s as f - sf keeps
 * the rounding of s out of the leading term. */
RUSH_INLINE rush_doubles rush_log_of_double_parts(rush_doubles f, rush_doubles k) {
    rush_doubles s = f / (f + 2), square = s * s;
    rush_doubles series =
        RUSH_POLYNOMIAL_8(doubles, square, 0.666666666666666, 0.4000000000005644,
                          0.2857142855591601, 0.2222222428441785, 0.18181666682520564,
                          0.15391083650372475, 0.13174098984978413, 0.1383953385424417);
    rush_doubles fraction = v_fma_doubles(v_fma_doubles(series, square, -f), s, f);
    return RUSH_ADD_TIMES(doubles, RUSH_ADD_TIMES(doubles, fraction, k, RUSH_LN2_F64_REST), k,
                          RUSH_LN2_F64);
}

#if RUSH_HAS_64
RUSH_DEFINE_EXPONENT_ACCESS(f64, i64, u64, "pd", 52, 1023, __DBL_MIN__)

RUSH_INLINE v_f64 v_exp_f64(v_f64 x) {
    x = RUSH_CLAMP(f64, x, -746, 710);
    v_f64 rounded = RUSH_ADD_TIMES(f64, v_splat_f64(RUSH_ROUNDER_f64), x, RUSH_LOG2_E);
    v_f64 k = rounded - RUSH_ROUNDER_f64;
    v_f64 r = RUSH_ADD_TIMES(f64, RUSH_ADD_TIMES(f64, x, k, -RUSH_LN2_F64), k, -RUSH_LN2_F64_REST);
    v_f64 curve = RUSH_POLYNOMIAL_10(
        f64, r, 0.5000000000000011, 0.16666666666666435, 0.04166666666652702, 0.008333333333480873,
        0.0013888888944333145, 0.00019841269534603365, 2.480149244964841e-05,
        2.7557562175293704e-06, 2.763046067241276e-07, 2.5007537580752115e-08);
    return rush_scale_f64(v_fma_f64(curve, r * r, r) + 1, k, rounded);
}

RUSH_INLINE v_f64 v_log_f64(v_f64 x) {
    /* AVX-512 gives -0 the significand -1, which must not lead to a division by zero. */
    v_f64 f = rush_above_f64(v_splat_f64(-1), rush_significand_f64(x) - 1);
    return rush_log_of_double_parts(f, rush_exponent_f64(x));
}
#endif

#endif
