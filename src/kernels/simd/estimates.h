/* Vector estimates of what eager's samplers ask libm for. Each states its error. */
#ifndef RUSH_KERNELS_SIMD_ESTIMATES_H
#define RUSH_KERNELS_SIMD_ESTIMATES_H

#include <math.h>

#include "kernels/simd/lanes.h"
#include "kernels/specialize.h"

/* Each word becomes the fraction of a power of two, since few CPUs convert 64-bit integers. */
static inline f64s units_f64(const uint32_t *words) {
    u64s pairs = *(const u64s *)words;
    f64s high = (f64s)((pairs & 0x1FFFFF) | (u64s)splat_f64(0x1p31));
    f64s low = (f64s)(pairs >> 32 | (u64s)splat_f64(0.5));
    return (high - (0x1p31 + 0.5)) + low;
}

/* a * b + c, in whichever way is quicker. */
static inline f64s estimate_sum(f64s a, f64s b, f64s c) {
#ifdef X86
    return fma_f64(a, b, c);
#else
    return a * b + c;
#endif
}

static inline f64s sqrt_f64(f64s x) {
#ifdef X86
    return X86(sqrt_pd)(x);
#else
    for (int i = 0; i < LANES64; i++) x[i] = __builtin_sqrt(x[i]);
    return x;
#endif
}

/* -log(value) for positive, normal numbers, with a relative error below 2^-48. */
static inline f64s minus_log_f64(f64s value) {
    const uint64_t root_of_half = 0x3FE6A09E667F3BCD, fraction = (UINT64_C(1) << 52) - 1;
    u64s distance = (u64s)value + ((u64s)splat_f64(1) - root_of_half);
    f64s minus_power = (0x1p52 + 1023) - (f64s)(distance >> 52 | (u64s)splat_f64(0x1p52));
    f64s mantissa = (f64s)((distance & fraction) + root_of_half);
    /* -log(m) = 2 atanh(s), and |s| < 0.172. */
    f64s s = (1 - mantissa) / (1 + mantissa), square = s * s, series = splat_f64(2.0 / 17);
#pragma GCC unroll 8
    for (int k = 15; k > 0; k -= 2) series = estimate_sum(series, square, splat_f64(2.0 / k));
    return minus_power * M_LN2 + series * s;
}

/* -log(unit) for a vector of f32 lanes, within 2^-23 (2 + the result) up to a result of 16. */
static inline f32s minus_log_of_units_f32(const uint32_t *words) {
    enum { ROOT_OF_HALF = 0x3F3504F3, FRACTION = (1 << 23) - 1 };
    i32s highs = {0}, lows = {0};
    for (ptrdiff_t k = 0; k < LANES32; k++) {
        highs[k] = (int32_t)(words[2 * k] & 0x1FFFFF);
        lows[k] = (int32_t)(words[2 * k + 1] >> 1);
    }
    const f32s unit = __builtin_convertvector(highs, f32s) * 0x1p-21F +
                      __builtin_convertvector(lows | 1, f32s) * 0x1p-52F;
    const i32s distance = (i32s)unit - ROOT_OF_HALF;
    const f32s mantissa = (f32s)((distance & FRACTION) + ROOT_OF_HALF);
    const f32s s = (1 - mantissa) / (1 + mantissa), square = s * s;
    const f32s series = 2 + square * (2.0F / 3 + square * (0.4F + square * (2.0F / 7)));
    return series * s - __builtin_convertvector(distance >> 23, f32s) * (float)M_LN2;
}

/* The sum of x^k / (first + 2 k)! for k below `count`. */
RUSH_TEMPLATE f64s taylor_series(f64s x, int first, int count) {
    static const double factorials[] = {
        1,     1,      2,       6,        24,        120,        720,         5040,
        40320, 362880, 3628800, 39916800, 479001600, 6227020800, 87178291200, 1307674368000};
    f64s sum = splat_f64(1 / factorials[first + 2 * (count - 1)]);
#pragma GCC unroll 16
    for (int k = count - 2; k >= 0; k--)
        sum = estimate_sum(sum, x, splat_f64(1 / factorials[first + 2 * k]));
    return sum;
}

/* For the angle 2 pi `turns`, within 2^-48. */
RUSH_TEMPLATE void sincos_of_turns(f64s turns, f64s *sine, f64s *cosine) {
    const f64s rounded = 4 * turns + 0x1.8p52;
    const f64s angle = (4 * turns - (rounded - 0x1.8p52)) * (M_PI / 2),
               minus_square = -angle * angle;
    const u64s odd = (u64s)(angle * taylor_series(minus_square, 1, 8));
    const u64s even = (u64s)taylor_series(minus_square, 0, 8);
    const u64s quadrant = (u64s)rounded, exchange = -(quadrant & 1) & (odd ^ even);
    *sine = (f64s)(odd ^ exchange ^ (quadrant >> 1 << 63));
    *cosine = (f64s)(even ^ exchange ^ ((quadrant + 1) >> 1 << 63));
}

/* 2^power exp(x) where that is normal, with a relative error below 2^-46 + 2^-52 |x|. */
static inline f64s scaled_exp_f64(f64s x, int power) {
    const f64s rounded = x * M_LOG2E + (0x1.8p52 + 1023 + power);
    const f64s rest = x - (rounded - (0x1.8p52 + 1023 + power)) * M_LN2;
    const f64s even = taylor_series(rest * rest, 0, 6), odd = taylor_series(rest * rest, 1, 6);
    return estimate_sum(odd, rest, even) * (f64s)((u64s)rounded << 52);
}

#endif
