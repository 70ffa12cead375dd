/* The f32 logarithm, sine and cosine behind eager's normal values on AVX2 and AVX-512.
 * The coefficients are Cephes'. Every rounding is eager's, so no step may be regrouped. */
#ifndef RUSH_KERNELS_SIMD_BOX_MULLER_H
#define RUSH_KERNELS_SIMD_BOX_MULLER_H

#include "kernels/simd/lanes.h"
#include "support/memory.h"

static inline f32s horner_f32(f32s x, const float *coefficients, int count) {
    f32s sum = splat_f32(coefficients[0]);
#pragma GCC unroll 16
    for (int i = 1; i < count; i++) sum = fma_f32(sum, x, splat_f32(coefficients[i]));
    return sum;
}

/* For positive, normal numbers. */
static inline f32s log_f32(f32s value) {
    static const float series[] = {7.0376836292e-2F,  -1.1514610310e-1F, 1.1676998740e-1F,
                                   -1.2420140846e-1F, 1.4249322787e-1F,  -1.6668057665e-1F,
                                   2.0000714765e-1F,  -2.4999993993e-1F, 3.3333331174e-1F};
    /* value = (1 + x) 2^power, with 1 + x from sqrt(1/2) up to sqrt(2). */
    enum { ROOT_OF_HALF = 0x3F3504F3, FRACTION = (1 << 23) - 1 };
    i32s distance = (i32s)value - ROOT_OF_HALF;
    f32s power = __builtin_convertvector(distance >> 23, f32s);
    f32s x = (f32s)((distance & FRACTION) + ROOT_OF_HALF) - 1;
    f32s square = x * x;
    f32s rest = horner_f32(x, series, RUSH_COUNT_OF(series)) * x;
    rest = fma_f32(rest, square, power * -2.12194440e-4F);
    rest = fma_f32(square, splat_f32(-0.5F), rest);
    return fma_f32(power, splat_f32(0.693359375F), x + rest);
}

/* For angles from 0 to 2 pi. */
static inline void sincos_f32(f32s angle, f32s *sine, f32s *cosine) {
    static const float odd_series[] = {-1.9515295891e-4F, 8.3321608736e-3F, -1.6666654611e-1F};
    static const float even_series[] = {2.443315711809948e-5F, -1.388731625493765e-3F,
                                        4.166664568298827e-2F};
    i32s octant = (__builtin_convertvector(angle * 1.27323954473516F, i32s) + 1) & ~1;
    f32s octants = __builtin_convertvector(octant, f32s);
    f32s x = fma_f32(octants, splat_f32(-0.78515625F), angle); /* pi / 4, in three parts */
    x = fma_f32(octants, splat_f32(-2.4187564849853515625e-4F), x);
    x = fma_f32(octants, splat_f32(-3.77489497744594108e-8F), x);
    f32s square = x * x;
    f32s odd = horner_f32(square, odd_series, RUSH_COUNT_OF(odd_series)) * square;
    f32s even = horner_f32(square, even_series, RUSH_COUNT_OF(even_series)) * square;
    odd = fma_f32(odd, x, x);
    even = fma_f32(even, square, square * -0.5F) + 1;

    u32s half_turn = (u32s)octant << 29, quarter_turn = (u32s)octant << 30; /* in the sign bit */
    u32s exchange = (u32s)((i32s)quarter_turn >> 31) & ((u32s)odd ^ (u32s)even);
    *sine = (f32s)((u32s)odd ^ exchange ^ (half_turn & 0x80000000U));
    *cosine = (f32s)((u32s)even ^ exchange ^ ((half_turn ^ quarter_turn) & 0x80000000U));
}

#endif
