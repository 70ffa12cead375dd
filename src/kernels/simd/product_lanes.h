/* Vectors of `real` for the product kernels. Define REAL_BYTES as 4 or 8 first. */
#ifndef RUSH_KERNELS_SIMD_PRODUCT_LANES_H
#define RUSH_KERNELS_SIMD_PRODUCT_LANES_H

#include <stdint.h>
#include <string.h>

#include "kernels/product.h"
#include "support/memory.h"

#if defined(__AVX512F__)
#include <immintrin.h>
#define VECTOR_BYTES 64
#define X86(name) BY_TYPE(_mm512_##name##_ps, _mm512_##name##_pd)
#elif defined(__AVX2__) && defined(__FMA__)
#include <immintrin.h>
#define VECTOR_BYTES 32
#define X86(name) BY_TYPE(_mm256_##name##_ps, _mm256_##name##_pd)
#else
#define VECTOR_BYTES 16
#endif

#ifdef __aarch64__
#include <arm_neon.h>
#endif

#if VECTOR_BYTES == 64 || defined(__aarch64__)
#define REGISTERS 32
#else
#define REGISTERS 16
#endif

#if REAL_BYTES == 4
#define BY_TYPE(for_f32, for_f64) for_f32
#else
#define BY_TYPE(for_f32, for_f64) for_f64
#endif

#define LANES (VECTOR_BYTES / REAL_BYTES)

#ifndef __has_feature
#define __has_feature(name) 0
#endif

/* Sizes that reach a template as constants unroll its loops, so its arrays become registers.
 * With a sanitizer's checks in every copy, that would take minutes to compile. */
#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
#define TEMPLATE static inline
#define UNROLLED _Pragma("GCC unroll 1")
#elif defined(__clang__)
#define TEMPLATE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define TEMPLATE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 32")
#endif

typedef BY_TYPE(float, double) real;
typedef real vec __attribute__((vector_size(VECTOR_BYTES)));
typedef real unaligned_vec __attribute__((vector_size(VECTOR_BYTES), aligned(REAL_BYTES)));
typedef BY_TYPE(int32_t, int64_t) lane_number;
typedef lane_number lane_numbers __attribute__((vector_size(VECTOR_BYTES)));

/* clang-format off */
#define TWO_LANES(f, x, i) f(x, (i)), f(x, (i) + 1)
#define FOUR_LANES(f, x, i) TWO_LANES(f, x, i), TWO_LANES(f, x, (i) + 2)
#define EIGHT_LANES(f, x, i) FOUR_LANES(f, x, i), FOUR_LANES(f, x, (i) + 4)
/* clang-format on */
#if LANES == 2
#define EACH_LANE(f, x) TWO_LANES(f, x, 0)
#elif LANES == 4
#define EACH_LANE(f, x) FOUR_LANES(f, x, 0)
#elif LANES == 8
#define EACH_LANE(f, x) EIGHT_LANES(f, x, 0)
#else
#define EACH_LANE(f, x) EIGHT_LANES(f, x, 0), EIGHT_LANES(f, x, 8)
#endif

#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (lane_numbers){__VA_ARGS__})
#endif

#define COUNT_FROM(first, lane) ((first) + (lane))
#define LANE_NUMBERS ((lane_numbers){EACH_LANE(COUNT_FROM, 0)})

#ifdef LANES_HOLD_BF16_PAIRS
TEMPLATE vec splat(real value) { return _mm512_set1_ps(value); } /* arithmetic could change bits */
#else
TEMPLATE vec splat(real value) { return value - (vec){0}; }
#endif
TEMPLATE vec load(const real *source) { return *(const unaligned_vec *)source; }
TEMPLATE void store(real *target, vec value) { *(unaligned_vec *)target = value; }

TEMPLATE vec multiply_add(vec a, vec b, vec c) {
#if defined(LANES_HOLD_BF16_PAIRS)
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(c) : "v"(a), "v"(b));
    return c;
#elif defined(X86)
    return X86(fmadd)(a, b, c);
#elif defined(__aarch64__)
    return BY_TYPE(vfmaq_f32, vfmaq_f64)(c, a, b);
#else
    return a * b + c;
#endif
}

/* The first `count` lanes, from 0 to LANES, and zeros in the rest. */
TEMPLATE vec load_first(const real *source, int count) {
#if VECTOR_BYTES == 64
    return X86(maskz_loadu)((1U << count) - 1, source);
#elif VECTOR_BYTES == 32
    return X86(maskload)(source, (__m256i)(LANE_NUMBERS < count));
#else
#define LANE_OR_ZERO(from, lane) ((lane) < count ? (from)[lane] : 0)
    return (vec){EACH_LANE(LANE_OR_ZERO, source)};
#endif
}

TEMPLATE void store_first(real *target, vec value, int count) {
#if VECTOR_BYTES == 64
    X86(mask_storeu)(target, (1U << count) - 1, value);
#else
    /* AVX2's masked store is slower than this on AMD's cores. */
    if (count == LANES) {
        store(target, value);
        return;
    }
    UNROLLED for (int lane = 0; lane < LANES - 1; lane++) {
        if (lane < count) target[lane] = value[lane];
    }
#endif
}

/* For templates, where a `count` that is the constant LANES should cost no mask. */
TEMPLATE vec load_some(const real *source, int count) {
    return count == LANES ? load(source) : load_first(source, count);
}

TEMPLATE void store_some(real *target, vec value, int count) {
    if (count == LANES)
        store(target, value);
    else
        store_first(target, value, count);
}

/* Every second element of a, then of b. Shuffles are cheapest inside groups of 16 bytes, so a
 * transposition unzips the elements of each group first and whole groups afterwards. */
#define GROUP (16 / REAL_BYTES)
#define UNZIP_IN_GROUPS(odd, lane)                                                                 \
    ((lane) % GROUP * 2 / GROUP * LANES + (lane) / GROUP * GROUP + (lane) * 2 % GROUP + (odd))
#define UNZIP_GROUPS(odd, lane)                                                                    \
    ((((lane) / GROUP * 2 + (odd)) * GROUP + (lane) % GROUP) % (2 * LANES))

enum { STAGES = (LANES >= 2) + (LANES >= 4) + (LANES >= 8) + (LANES >= 16) };

TEMPLATE vec evens(vec a, vec b, int stage) {
    return 1 << stage < GROUP ? SHUFFLE(a, b, EACH_LANE(UNZIP_IN_GROUPS, 0))
                              : SHUFFLE(a, b, EACH_LANE(UNZIP_GROUPS, 0));
}

TEMPLATE vec odds(vec a, vec b, int stage) {
    return 1 << stage < GROUP ? SHUFFLE(a, b, EACH_LANE(UNZIP_IN_GROUPS, 1))
                              : SHUFFLE(a, b, EACH_LANE(UNZIP_GROUPS, 1));
}

TEMPLATE void transpose(vec rows[LANES]) {
    UNROLLED for (int stage = 0; stage < STAGES; stage++) {
        vec next[LANES];
        UNROLLED for (int i = 0; i < LANES; i += 2) {
            next[i / 2] = evens(rows[i], rows[i + 1], stage);
            next[(i + LANES) / 2] = odds(rows[i], rows[i + 1], stage);
        }
        UNROLLED for (int i = 0; i < LANES; i++) rows[i] = next[i];
    }
}

/* Within each `span` of lanes, GROUP or LANES, lane i of the result is the sum of rows[i], for
 * i < count. Overwrites `rows`. */
TEMPLATE vec sum_each(vec *rows, int count, int span) {
    UNROLLED for (int stage = 0; stage < STAGES; stage++) {
        UNROLLED for (int i = 0; i < LANES; i += 2) {
            if (i << stage >= count || 1 << stage >= span) continue;
            vec partner = rows[(i + 1) << stage < count ? i + 1 : i];
            rows[i / 2] = evens(rows[i], partner, stage) + odds(rows[i], partner, stage);
        }
    }
    return rows[0];
}

/* The width of the widest tile. */
enum { PANEL_VECTORS = REGISTERS / 8, PANEL = PANEL_VECTORS * LANES };

/* In elements: a cache line, what stays in the first cache, and what stays in the second beside
 * the other operands. Cores with AVX-512 have a megabyte there. */
enum {
    LINE = 64 / REAL_BYTES,
    NEAR = (32 << 10) / REAL_BYTES,
    BLOCK = (VECTOR_BYTES == 64 ? 512 << 10 : 256 << 10) / REAL_BYTES
};

/* Into the second cache. The address may lie outside the array, so it is not made as a pointer. */
TEMPLATE void prefetch(const real *base, int64_t offset) {
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): the address may lie past the array. */
    __builtin_prefetch((const void *)((uintptr_t)base + (uintptr_t)offset * sizeof(real)), 0, 2);
}

/* Hides an index from the optimiser, which would keep each address made from it, and spill some. */
TEMPLATE int64_t opaque(int64_t index) {
    __asm__("" : "+r"(index));
    return index;
}

TEMPLATE real *element(const rush_matrix *matrix, int64_t row, int64_t column) {
    return (real *)matrix->data + (row * matrix->down + column * matrix->across);
}

TEMPLATE rush_matrix corner(const rush_matrix *matrix, int64_t row, int64_t column) {
    return (rush_matrix){element(matrix, row, column), matrix->down, matrix->across};
}

#endif
