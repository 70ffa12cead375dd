/* Loops that do nothing but multiply and add, or read: what one core can do at best. */
#include <stdint.h>

#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#elif defined(__AVX__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif

typedef float vec __attribute__((vector_size(VECTOR_BYTES), aligned(4)));

enum { SUMS = 12, STREAMS = 4, LANES = VECTOR_BYTES / 4 };

/* Each returns the amount of work, and leaves a result so that the compiler must do it. */
int64_t multiply_and_add(float *memory, int64_t steps) {
    vec sums[SUMS];
    const vec factor = *(vec *)memory;
    for (int k = 0; k < SUMS; k++) sums[k] = factor + (float)k;
    for (int64_t step = 0; step < steps; step++) {
#pragma GCC unroll 12
        for (int k = 0; k < SUMS; k++) sums[k] = sums[k] * factor + factor;
    }
    for (int k = 0; k < SUMS; k++) *(vec *)memory += sums[k];
    return steps * SUMS * LANES * 2;
}

int64_t read_memory(float *memory, int64_t count, int64_t passes) {
    const int64_t length = count / LANES / STREAMS;
    vec sums[STREAMS] = {{0}};
    for (int64_t pass = 0; pass < passes; pass++) {
        for (int64_t i = 0; i < length; i++) {
#pragma GCC unroll 4
            for (int k = 0; k < STREAMS; k++) sums[k] += ((const vec *)memory)[k * length + i];
        }
    }
    for (int k = 0; k < STREAMS; k++) *(vec *)memory += sums[k];
    return passes * length * STREAMS * VECTOR_BYTES;
}
