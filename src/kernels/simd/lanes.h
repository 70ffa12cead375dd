/* Vectors as wide as this build's registers, for the random, ordering and movement kernels. */
#ifndef RUSH_KERNELS_SIMD_LANES_H
#define RUSH_KERNELS_SIMD_LANES_H

#include <stdint.h>
#include <string.h>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#define X86(operation) _mm512_##operation
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#define X86(operation) _mm256_##operation
#else
#define VECTOR_BYTES 16
#endif

enum { LANES32 = VECTOR_BYTES / 4, LANES64 = VECTOR_BYTES / 8 };

/* These need no alignment, so a pointer to any element may be cast to one. */
#define VECTOR_OF(type, bytes) type __attribute__((vector_size(bytes), aligned(1)))
typedef VECTOR_OF(float, VECTOR_BYTES) f32s;
typedef VECTOR_OF(double, VECTOR_BYTES) f64s;
typedef VECTOR_OF(int32_t, VECTOR_BYTES) i32s;
typedef VECTOR_OF(uint32_t, VECTOR_BYTES) u32s;
typedef VECTOR_OF(int64_t, VECTOR_BYTES) i64s;
typedef VECTOR_OF(uint64_t, VECTOR_BYTES) u64s;

/* Half as wide: as many lanes as the 64-bit vectors have. */
typedef VECTOR_OF(float, VECTOR_BYTES / 2) half_f32s;
typedef VECTOR_OF(int32_t, VECTOR_BYTES / 2) half_i32s;
typedef VECTOR_OF(uint32_t, VECTOR_BYTES / 2) half_u32s;

/* Subtracting zero keeps the sign of -0.0, which adding would lose. */
static inline f32s splat_f32(float value) { return value - (f32s){0}; }
static inline f64s splat_f64(double value) { return value - (f64s){0}; }

/* `mask` is the result of a comparison, with lanes as wide as the operands'. */
#define SELECT(mask, chosen, otherwise)                                                            \
    ((__typeof__(chosen))(((mask) & (__typeof__(mask))(chosen)) |                                  \
                          (~(mask) & (__typeof__(mask))(otherwise))))

static inline f32s fma_f32(f32s a, f32s b, f32s c) {
#ifdef X86
    return X86(fmadd_ps)(a, b, c);
#else
    for (int i = 0; i < LANES32; i++) a[i] = __builtin_fmaf(a[i], b[i], c[i]);
    return a;
#endif
}

static inline f64s fma_f64(f64s a, f64s b, f64s c) {
#ifdef X86
    return X86(fmadd_pd)(a, b, c);
#else
    for (int i = 0; i < LANES64; i++) a[i] = __builtin_fma(a[i], b[i], c[i]);
    return a;
#endif
}

static inline f32s sqrt_f32(f32s x) {
#ifdef X86
    return X86(sqrt_ps)(x);
#else
    for (int i = 0; i < LANES32; i++) x[i] = __builtin_sqrtf(x[i]);
    return x;
#endif
}

/* `old` stays where `candidate` is NaN. */
static inline f32s greater_f32(f32s candidate, f32s old) {
#ifdef X86
    return X86(max_ps)(candidate, old);
#else
    return SELECT(candidate > old, candidate, old);
#endif
}

/* Bit i is set where lane i of a comparison is true. */
static inline unsigned lane_bits(i32s mask) {
#if defined(__AVX512F__)
    return _mm512_movepi32_mask((__m512i)mask);
#elif defined(__AVX2__)
    return (unsigned)_mm256_movemask_ps((__m256)mask);
#elif defined(__x86_64__)
    return (unsigned)_mm_movemask_ps((__m128)mask);
#else
    mask &= (i32s){1, 2, 4, 8};
    return (unsigned)(mask[0] + mask[1] + mask[2] + mask[3]);
#endif
}

/* Stores the first `bytes` bytes, which are fewer than a vector's. */
static inline void store_part(void *target, u32s vector, int64_t bytes) {
#if defined(__AVX512F__)
    _mm512_mask_storeu_epi8(target, _bzhi_u64(~UINT64_C(0), (unsigned)bytes), (__m512i)vector);
#else
    memcpy(target, &vector, (size_t)bytes);
#endif
}

/* Stores the lanes of the variable `vector` at elements[i], but none from elements[count] on. */
#define STORE_WITHIN(elements, i, count, vector)                                                   \
    do {                                                                                           \
        int64_t room = ((int64_t)(count) - (i)) * (int64_t)sizeof *(elements);                     \
        if (__builtin_expect(room >= (int64_t)sizeof(vector), 1)) {                                \
            *(__typeof__(vector) *)&(elements)[i] = (vector);                                      \
        } else {                                                                                   \
            u32s padded = {0};                                                                     \
            *(__typeof__(vector) *)&padded = (vector);                                             \
            store_part(&(elements)[i], padded, room);                                              \
        }                                                                                          \
    } while (0)

#endif
