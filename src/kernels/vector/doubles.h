/* The elementary functions that are computed in f64, also for f32 results.
 *
 * Each has a core for ordinary arguments, which gives NaN for any other. libm redoes those lanes,
 * so a core need not know the special values. */

#if RUSH_HAS_FMA

#define RUSH_PI_REST 1.2246467991473532e-16

typedef long long rush_double_bits RUSH_VECTOR(RUSH_VECTOR_BYTES);
typedef unsigned long long rush_double_words RUSH_VECTOR(RUSH_VECTOR_BYTES);

#define RUSH_PICK(mask, yes, no) RUSH_BLEND(rush_doubles, rush_double_bits, mask, yes, no)
#define RUSH_NAN_UNLESS(mask, x) ((rush_doubles)((rush_double_bits)(x) | ~(rush_double_bits)(mask)))
/* Only the sign of the mask counts. */
#define RUSH_NEGATE_IF(mask, x)                                                                    \
    ((rush_doubles)((rush_double_bits)(x) ^ ((rush_double_bits)(mask) & ~__LONG_LONG_MAX__)))
/* An odd function's result for x, from that for |x|. */
#define RUSH_ODD(x, result) RUSH_NEGATE_IF(x, result)
#define RUSH_SIZE(x) ((rush_doubles)((rush_double_bits)(x) & __LONG_LONG_MAX__))

/* Horner's rule again, for longer lists. */
#define RUSH_SERIES(x, ...)                                                                        \
    rush_series(x, (const double[]){__VA_ARGS__}, sizeof (double[]){__VA_ARGS__} / sizeof(double))

RUSH_INLINE rush_doubles rush_series(rush_doubles x, const double *terms, int count) {
    rush_doubles sum = v_splat_doubles(terms[count - 1]);
    RUSH_UNROLLED
    for (int i = count - 2; i >= 0; i--) sum = v_fma_doubles(sum, x, v_splat_doubles(terms[i]));
    return sum;
}

/* sin(size + lead * pi / 2), as rush_sine takes it. */
RUSH_INLINE rush_doubles rush_sine_core(rush_doubles size, int lead) {
    rush_doubles rounded = RUSH_ADD_TIMES(doubles, v_splat_doubles(0x1.8p52), size, 2 / RUSH_PI);
    rush_doubles quarters = rounded - 0x1.8p52;
    rush_doubles r = RUSH_ADD_TIMES(doubles, size, quarters, -RUSH_PI / 2);
    r = RUSH_ADD_TIMES(doubles, r, quarters, -RUSH_PI_REST / 2);
    r = RUSH_ADD_TIMES(doubles, r, quarters, 1.4973849048591698e-33);
    rush_doubles square = r * r;
    rush_doubles curve =
        RUSH_SERIES(square, -0.1666666666666663, 0.008333333333321886, -0.00019841269829418465,
                    2.755731356543583e-06, -2.5050739365822204e-08, 1.5895758368373477e-10);
    rush_doubles sine = v_fma_doubles(curve, square * r, r);
    rush_doubles cosine = RUSH_SERIES(square, 1, -0.5, 0.041666666666666595, -0.0013888888888873318,
                                      2.4801587288976418e-05, -2.7557314207218853e-07,
                                      2.087570379564335e-09, -1.1358654816585633e-11);
    rush_double_bits quadrant = ((rush_double_bits)rounded & 3) + lead;
    rush_doubles chosen = RUSH_PICK(-(quadrant & 1), cosine, sine);
    return RUSH_NAN_UNLESS(size <= RUSH_ANGLE_LIMIT, RUSH_NEGATE_IF(-(quadrant & 2), chosen));
}

RUSH_INLINE rush_doubles rush_sin_core(rush_doubles x) {
    return RUSH_ODD(x, rush_sine_core(RUSH_SIZE(x), 0));
}

RUSH_INLINE rush_doubles rush_cos_core(rush_doubles x) { return rush_sine_core(RUSH_SIZE(x), 1); }

/* As v_atan2_f32. */
RUSH_MAY_INLINE rush_doubles rush_atan2_core(rush_doubles y, rush_doubles x) {
    rush_doubles rise = RUSH_SIZE(y), run = RUSH_SIZE(x);
    rush_double_bits steep = rise > run, backward = (rush_double_bits)x < 0;
    rush_doubles less = RUSH_PICK(steep, run, rise), more = RUSH_PICK(steep, rise, run);
    rush_double_bits diagonal = less > more * 0.5625;
    rush_doubles t =
        RUSH_PICK(diagonal, less - more, less) / RUSH_PICK(diagonal, less + more, more);
    rush_doubles eighths = (rush_doubles)(diagonal & (rush_double_bits)v_splat_doubles(1.0));
    eighths = RUSH_PICK(steep, 2 - eighths, eighths);
    eighths = RUSH_PICK(backward, 4 - eighths, eighths);
    t = RUSH_NEGATE_IF(steep ^ backward, t);
    rush_doubles square = t * t;
    rush_doubles curve = RUSH_SERIES(
        square, -0.3333333333333331, 0.19999999999993093, -0.14285714285015846, 0.11111111075267528,
        -0.09090907995834636, 0.07692285938379285, -0.06666370179233587, 0.058794859962122546,
        -0.05243089775976829, 0.04659192563161162, -0.03962749173302915, 0.02947585130332281,
        -0.016233732676074825, 0.004707968539882724);
    rush_doubles rest = t + v_fma_doubles(curve, square * t, eighths * (RUSH_PI_REST / 4));
    rush_doubles angle = RUSH_ADD_TIMES(doubles, rest, eighths, RUSH_PI / 4);
    return RUSH_NAN_UNLESS((more > 0x1p-1000) & (more < 0x1p1000), RUSH_ODD(y, angle));
}

RUSH_INLINE rush_doubles rush_atan_core(rush_doubles x) {
    return rush_atan2_core(x, v_splat_doubles(1.0));
}

/* 2^k, from the sum of k and RUSH_ROUNDER_f64. */
RUSH_INLINE rush_doubles rush_two_to_the(rush_doubles rounded) {
    return (rush_doubles)(((rush_double_words)rounded - 1023) << 52);
}

/* As v_expm1_f32, with what the reduction leaves over kept apart. */
RUSH_MAY_INLINE rush_doubles rush_expm1_core(rush_doubles x) {
    rush_doubles rounder = v_splat_doubles(RUSH_ROUNDER_f64);
    rush_doubles rounded = RUSH_ADD_TIMES(doubles, rounder, x, RUSH_LOG2_E), k = rounded - rounder;
    rush_doubles high = RUSH_ADD_TIMES(doubles, x, k, -RUSH_LN2_F64), low = k * -RUSH_LN2_F64_REST;
    rush_doubles r = high + low;
    rush_doubles curve = RUSH_SERIES(
        r, 0.5, 0.16666666666666677, 0.04166666666666669, 0.008333333333321822,
        0.001388888888889018, 0.0001984126988524684, 2.4801587285332553e-05, 2.755724526492095e-06,
        2.755732460644959e-07, 2.5108644094623347e-08, 2.0895306090420714e-09);
    rush_doubles sum = 1 - rush_two_to_the(rounder - k) + high + v_fma_doubles(curve, r * r, low);
    rush_doubles size = RUSH_SIZE(sum * rush_two_to_the(rounded));
    return RUSH_NAN_UNLESS(RUSH_SIZE(x) < 700, RUSH_ODD(x, size));
}

/* e / (e + 2) for e = expm1(2 |x|), corrected for the rounding of the sum and of the quotient. */
RUSH_INLINE rush_doubles rush_tanh_core(rush_doubles x) {
    rush_doubles size = RUSH_SIZE(x);
    rush_doubles e = rush_expm1_core(RUSH_PICK(size > 20, v_splat_doubles(40.0), size + size));
    rush_doubles sum = e + 2, two = sum - e, lost = (e - (sum - two)) + (2 - two);
    rush_doubles inverse = 1 / sum, quotient = e * inverse;
    rush_doubles excess = v_fma_doubles(quotient, lost, v_fma_doubles(quotient, sum, -e));
    return RUSH_ODD(x, v_fma_doubles(-excess, inverse, quotient));
}

/* As v_log1p_f32. */
RUSH_MAY_INLINE rush_doubles rush_log1p_core(rush_doubles x) {
    rush_doubles sum = x + 1, rounder = v_splat_doubles(RUSH_ROUNDER_f64);
    rush_double_words bits = (rush_double_words)sum + (1ull << 51);
    rush_doubles k = (rush_doubles)((bits >> 52) + (rush_double_words)rounder) - (rounder + 1023);
    rush_double_words m = (bits << 12 >> 12) + (rush_double_words)v_splat_doubles(0.75);
    rush_doubles f =
        v_fma_doubles(x - (sum - 1), rush_two_to_the(rounder - k), (rush_doubles)m - 1);
    rush_doubles size = RUSH_SIZE(rush_log_of_double_parts(f, k));
    return RUSH_NAN_UNLESS((x > -1) & (x < 0x1p1000), RUSH_ODD(x, size));
}

RUSH_INLINE rush_doubles rush_log_of_normal(rush_doubles x) {
    rush_doubles rounder = v_splat_doubles(RUSH_ROUNDER_f64);
    rush_double_words bits = (rush_double_words)x + (1ull << 51);
    rush_doubles k = (rush_doubles)((bits >> 52) + (rush_double_words)rounder) - (rounder + 1023);
    rush_double_words m = (bits << 12 >> 12) + (rush_double_words)v_splat_doubles(0.75);
    return rush_log_of_double_parts((rush_doubles)m - 1, k);
}

/* These are just precise enough for f32. */

/* Five terms of Lambert's continued fraction. */
RUSH_INLINE rush_doubles rush_tan_core(rush_doubles x) {
    rush_doubles rounded = RUSH_ADD_TIMES(doubles, v_splat_doubles(0x1.8p52), x, 2 / RUSH_PI);
    rush_doubles quarters = rounded - 0x1.8p52;
    rush_doubles r = RUSH_ADD_TIMES(doubles, x, -quarters, RUSH_PI / 2);
    r = RUSH_ADD_TIMES(doubles, r, -quarters, RUSH_PI_REST / 2);
    rush_doubles rise = r * RUSH_SERIES(r * r, 945, -105, 1),
                 run = RUSH_SERIES(r * r, 945, -420, 15);
    rush_double_bits odd = -((rush_double_bits)rounded & 1);
    rush_doubles slope = RUSH_PICK(odd, -run, rise) / RUSH_PICK(odd, rise, run);
    return RUSH_NAN_UNLESS(RUSH_SIZE(x) <= RUSH_ANGLE_LIMIT, slope);
}

/* asin(size), or beyond a half, acos(size) / 2. */
RUSH_INLINE rush_doubles rush_short_arc(rush_doubles size) {
    rush_doubles square = RUSH_PICK(size > 0.5, 0.5 - 0.5 * size, size * size);
    rush_doubles s = RUSH_PICK(size > 0.5, rush_sqrt_doubles(square), size);
    return s * RUSH_SERIES(square, 1, 0.16666659993739566, 0.07500504051772525, 0.04451697882316768,
                           0.03180753294342363, 0.014439269190174799, 0.03751556150915897);
}

RUSH_INLINE rush_doubles rush_asin_core(rush_doubles x) {
    rush_doubles size = RUSH_SIZE(x), arc = rush_short_arc(size);
    return RUSH_ODD(x, RUSH_PICK(size > 0.5, RUSH_PI / 2 - 2 * arc, arc));
}

RUSH_INLINE rush_doubles rush_acos_core(rush_doubles x) {
    rush_doubles size = RUSH_SIZE(x), arc = RUSH_ODD(x, rush_short_arc(size));
    rush_doubles base = (rush_doubles)((x < 0) & (rush_double_bits)v_splat_doubles(RUSH_PI));
    return RUSH_PICK(size > 0.5, base + 2 * arc, RUSH_PI / 2 - arc);
}

RUSH_INLINE rush_doubles rush_sinh_core(rush_doubles x) {
    rush_doubles e = rush_expm1_core(RUSH_SIZE(x));
    return RUSH_ODD(x, (e + e / (e + 1)) * 0.5);
}

RUSH_INLINE rush_doubles rush_cosh_core(rush_doubles x) {
    rush_doubles e = rush_expm1_core(RUSH_SIZE(x)) + 1;
    return (e + 1 / e) * 0.5;
}

RUSH_INLINE rush_doubles rush_asinh_core(rush_doubles x) {
    rush_doubles rest = x * x / (1 + rush_sqrt_doubles(1 + x * x));
    return RUSH_ODD(x, rush_log1p_core(RUSH_SIZE(x) + rest));
}

RUSH_INLINE rush_doubles rush_acosh_core(rush_doubles x) {
    return RUSH_NAN_UNLESS(x >= 1, rush_log1p_core(x - 1 + rush_sqrt_doubles(x * x - 1)));
}

RUSH_INLINE rush_doubles rush_atanh_core(rush_doubles x) {
    rush_doubles size = RUSH_SIZE(x);
    rush_doubles result = RUSH_ODD(x, rush_log1p_core((size + size) / (1 - size)) * 0.5);
    return RUSH_NAN_UNLESS(size < 1, result);
}

/* For a = |x|, Stirling's series at a + 6, less log(a (a + 1) ... (a + 5)). Below zero it is
 * log(pi / |a sin(pi a)|) less that, with the two logarithms taken as one. These cancel near a
 * root: 1 and 2 have Taylor's series, and the negative ones go to libm. */
RUSH_MAY_INLINE rush_doubles rush_lgamma_core(rush_doubles x, int reflects) {
    rush_doubles size = RUSH_SIZE(x), far = size + 6, inverse = 1 / far, pair = size * (size + 5);
    rush_doubles product = pair * (pair + 4) * (pair + 6);
    rush_doubles bounded = RUSH_PICK(size > 0x1p30, v_splat_doubles(0x1p30), size);
    rush_doubles fraction = RUSH_SIZE(bounded - (bounded + 0x1.8p52 - 0x1.8p52));
    if (reflects) {
        rush_doubles sinc =
            RUSH_SERIES(fraction * fraction, 1, -1.6449340668482264, 0.8117424252833535,
                        -0.1907518241220842, 0.02614784781765479, -0.0023460810354558226,
                        0.00014842879303107092, -6.975873661656377e-06, 2.531217404137026e-07);
        product /= RUSH_PICK(x < 0, size * fraction * sinc, v_splat_doubles(1.0));
    }
    rush_doubles value =
        v_fma_doubles(far - 0.5, rush_log_of_normal(far), 0.9189385332046728 - far) -
        rush_log_of_normal(product) +
        inverse * RUSH_SERIES(inverse * inverse, 1.0 / 12, -1.0 / 360, 1.0 / 1260, -1.0 / 1680,
                              1.0 / 1188);
    value = RUSH_PICK(x < 0, RUSH_NAN_UNLESS(RUSH_SIZE(value) > 0x1p-10, -value), value);
    rush_doubles first = x - 1, second = x - 2;
    value = RUSH_PICK(RUSH_SIZE(first) < 0x1p-8,
                      first * RUSH_SERIES(first, -0.5772156649015329, 0.8224670334241132,
                                          -0.4006856343865314, 0.2705808084277845) +
                          0.0,
                      value);
    value = RUSH_PICK(
        RUSH_SIZE(second) < 0x1p-8,
        second * RUSH_SERIES(second, 0.42278433509846713, 0.3224670334241132, -0.0673523010531981),
        value);
    return RUSH_PICK((x <= 0) & (fraction == 0), v_splat_doubles(__builtin_inf()),
                     RUSH_NAN_UNLESS(size < 0x1p128, value));
}

RUSH_INLINE rush_doubles rush_hypot_core(rush_doubles a, rush_doubles b) {
    return rush_sqrt_doubles(a * a + b * b);
}

#define RUSH_LOW_DOUBLES(x) rush_doubles_of_f32(RUSH_LOW(x))
#define RUSH_HIGH_DOUBLES(x) rush_doubles_of_f32(RUSH_HIGH(x))
#define RUSH_IN_DOUBLES(name, x)                                                                   \
    rush_mend_f32(name, x,                                                                         \
                  rush_round_to_f32(rush_##name##_core(RUSH_LOW_DOUBLES(x)),                       \
                                    rush_##name##_core(RUSH_HIGH_DOUBLES(x))))

#define v_tan_f32(x) RUSH_IN_DOUBLES(tan, x)
#define v_asin_f32(x) RUSH_IN_DOUBLES(asin, x)
#define v_acos_f32(x) RUSH_IN_DOUBLES(acos, x)
#define v_sinh_f32(x) RUSH_IN_DOUBLES(sinh, x)
#define v_cosh_f32(x) RUSH_IN_DOUBLES(cosh, x)
#define v_asinh_f32(x) RUSH_IN_DOUBLES(asinh, x)
#define v_acosh_f32(x) RUSH_IN_DOUBLES(acosh, x)
#define v_atanh_f32(x) RUSH_IN_DOUBLES(atanh, x)

RUSH_INLINE v_f32 v_lgamma_f32(v_f32 x) {
    int reflects = rush_truth_bits(v_lt_f32(x, v_splat_f32(0))) != 0;
    rush_doubles low = rush_lgamma_core(RUSH_LOW_DOUBLES(x), reflects);
    rush_doubles high = rush_lgamma_core(RUSH_HIGH_DOUBLES(x), reflects);
    return rush_mend_f32(rush_lgamma, x, rush_round_to_f32(low, high));
}

RUSH_INLINE v_f32 v_hypot_f32(v_f32 a, v_f32 b) {
    rush_doubles low = rush_hypot_core(RUSH_LOW_DOUBLES(a), RUSH_LOW_DOUBLES(b));
    rush_doubles high = rush_hypot_core(RUSH_HIGH_DOUBLES(a), RUSH_HIGH_DOUBLES(b));
    return rush_mend_pairs_f32(hypot, a, b, rush_round_to_f32(low, high));
}

#if RUSH_HAS_64
#define v_expm1_f64(x) rush_mend_f64(expm1, x, rush_expm1_core(x))
#define v_log1p_f64(x) rush_mend_f64(log1p, x, rush_log1p_core(x))
#define v_sin_f64(x) rush_mend_f64(sin, x, rush_sin_core(x))
#define v_cos_f64(x) rush_mend_f64(cos, x, rush_cos_core(x))
#define v_atan_f64(x) rush_mend_f64(atan, x, rush_atan_core(x))
#define v_tanh_f64(x) rush_mend_f64(tanh, x, rush_tanh_core(x))
#define v_atan2_f64(a, b) rush_mend_pairs_f64(atan2, a, b, rush_atan2_core(a, b))
#endif

#endif
