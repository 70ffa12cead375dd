/* The f32 logarithm, sine and cosine behind eager's normal values on AVX2 and AVX-512.
 * The coefficients are Cephes'. Every rounding is eager's, so no step may be regrouped. */
#ifndef RUSH_KERNELS_SIMD_BOX_MULLER_H
#define RUSH_KERNELS_SIMD_BOX_MULLER_H

#include "kernels/simd/lanes.h"
#include "kernels/specialize.h"
#include "support/memory.h"

/* Each step waits for the one before it, so several vectors take every step together. */
enum { BATCH = VECTOR_BYTES == 64 ? 4 : 2 };
#define EACH_IN_BATCH(k) _Pragma("GCC unroll 4") for (int k = 0; k < BATCH; k++)

RUSH_TEMPLATE void horner_f32(f32s *sum, const f32s *x, const float *coefficients, int count) {
    EACH_IN_BATCH(k) { sum[k] = splat_f32(coefficients[0]); }
#pragma GCC unroll 16
    for (int i = 1; i < count; i++) {
        EACH_IN_BATCH(k) { sum[k] = fma_f32(sum[k], x[k], splat_f32(coefficients[i])); }
    }
}

/* In place, for positive, normal numbers. */
RUSH_TEMPLATE void log_f32(f32s *values) {
    static const float series[] = {7.0376836292e-2F,  -1.1514610310e-1F, 1.1676998740e-1F,
                                   -1.2420140846e-1F, 1.4249322787e-1F,  -1.6668057665e-1F,
                                   2.0000714765e-1F,  -2.4999993993e-1F, 3.3333331174e-1F};
    /* value = (1 + x) 2^power, with 1 + x from sqrt(1/2) up to sqrt(2). */
    enum { ROOT_OF_HALF = 0x3F3504F3, FRACTION = (1 << 23) - 1 };
    f32s power[BATCH], x[BATCH], sum[BATCH];
    EACH_IN_BATCH(k) {
        i32s distance = (i32s)values[k] - ROOT_OF_HALF;
        power[k] = __builtin_convertvector(distance >> 23, f32s);
        x[k] = (f32s)((distance & FRACTION) + ROOT_OF_HALF) - 1;
    }
    horner_f32(sum, x, series, RUSH_COUNT_OF(series));
    EACH_IN_BATCH(k) {
        f32s square = x[k] * x[k];
        f32s rest = fma_f32(sum[k] * x[k], square, power[k] * -2.12194440e-4F);
        rest = fma_f32(square, splat_f32(-0.5F), rest);
        values[k] = fma_f32(power[k], splat_f32(0.693359375F), x[k] + rest);
    }
}

/* For angles from 0 to 2 pi. */
RUSH_TEMPLATE void sincos_f32(const f32s *angles, f32s *sines, f32s *cosines) {
    static const float odd_series[] = {-1.9515295891e-4F, 8.3321608736e-3F, -1.6666654611e-1F};
    static const float even_series[] = {2.443315711809948e-5F, -1.388731625493765e-3F,
                                        4.166664568298827e-2F};
    u32s octant[BATCH];
    f32s x[BATCH], square[BATCH], odd_sum[BATCH], even_sum[BATCH];
    EACH_IN_BATCH(k) {
        i32s nearest = (__builtin_convertvector(angles[k] * 1.27323954473516F, i32s) + 1) & ~1;
        f32s octants = __builtin_convertvector(nearest, f32s);
        octant[k] = (u32s)nearest;
        x[k] = fma_f32(octants, splat_f32(-0.78515625F), angles[k]); /* pi / 4, in three parts */
        x[k] = fma_f32(octants, splat_f32(-2.4187564849853515625e-4F), x[k]);
        x[k] = fma_f32(octants, splat_f32(-3.77489497744594108e-8F), x[k]);
        square[k] = x[k] * x[k];
    }
    horner_f32(odd_sum, square, odd_series, RUSH_COUNT_OF(odd_series));
    horner_f32(even_sum, square, even_series, RUSH_COUNT_OF(even_series));
    EACH_IN_BATCH(k) {
        u32s odd = (u32s)fma_f32(odd_sum[k] * square[k], x[k], x[k]);
        u32s even = (u32s)(fma_f32(even_sum[k] * square[k], square[k], square[k] * -0.5F) + 1);
        u32s half_turn = octant[k] << 29, quarter_turn = octant[k] << 30; /* in the sign bit */
        u32s exchange = (u32s)((i32s)quarter_turn >> 31) & (odd ^ even);
        sines[k] = (f32s)(odd ^ exchange ^ (half_turn & 0x80000000U));
        cosines[k] = (f32s)(even ^ exchange ^ ((half_turn ^ quarter_turn) & 0x80000000U));
    }
}

#endif
