/* Reading MT19937's words, and the vector kernels that turn them into random values. */
#ifndef RUSH_KERNELS_STREAM_H
#define RUSH_KERNELS_STREAM_H

#include <math.h>

#include "kernels/generator.h"
#include "support/isa.h"

/* The words from `next` up to `end` are unread; the twist waits until another is needed.
 * Both are private copies, so another thread that uses the generator cannot push them outside. */
typedef struct {
    uint32_t *words;
    int next, end;
} rush_stream;

rush_stream rush_stream_open(rush_torch_generator *generator);
void rush_stream_close(const rush_stream *stream, rush_torch_generator *generator);
void rush_stream_read(rush_stream *stream, uint32_t *tempered, int count);
void rush_stream_skip(rush_stream *stream, int64_t count);

/* Works in place on a word, or on a vector of them. */
#define RUSH_TEMPER(word)                                                                          \
    do {                                                                                           \
        (word) ^= (word) >> 11;                                                                    \
        (word) ^= ((word) << 7) & 0x9D2C5680U;                                                     \
        (word) ^= ((word) << 15) & 0xEFC60000U;                                                    \
        (word) ^= (word) >> 18;                                                                    \
    } while (0)

/* PyTorch's 64-bit draw: the first word is the high one. */
static inline uint64_t rush_word_pair(const uint32_t *words) {
    return (uint64_t)words[0] << 32 | words[1];
}

/* PyTorch's f64 in [0, 1), from the low bits of two words. */
static inline double rush_unit_f64(const uint32_t *words) {
    return (double)(int64_t)(rush_word_pair(words) & ((UINT64_C(1) << 53) - 1)) * 0x1p-53;
}

static inline double rush_exponential_f64(const uint32_t *words, double rate) {
    return -1 / rate * log1p(-rush_unit_f64(words));
}

/* The pair of standard normal values that eager's serial method makes from four words. */
void rush_serial_normals(const uint32_t *words, double *first, double *second);

/* By a draw's attrs[1] and its range. */
static inline bool rush_integer_takes_pair(int64_t words, uint64_t range) {
    return words == 2 || (words == 0 && range - 1 >= (1U << 28) - 1);
}

/* The block method makes normal values in groups of this many. */
enum { RUSH_NORMAL_GROUP = 16 };

/* Makes `count` values from tempered words, given the draw's `numbers`. It may read on to the next
 * multiple of 128 words, but stores no more than it was asked for. */
typedef void rush_sampler(void *values, const uint32_t *words, int count,
                          const rush_number *numbers);

typedef struct {
    void (*twist)(uint32_t *words);
    void (*temper)(uint32_t *tempered, const uint32_t *words, int count);
    rush_sampler *uniform_f32, *uniform_f64, *bernoulli, *exponential_f32;
    rush_sampler *integer;                 /* one word each */
    rush_sampler *normal_f32, *normal_f64; /* whole groups */
    rush_sampler *serial_normal_f32;       /* whole pairs */
} rush_random_kernels;

RUSH_DECLARE_PER_ISA(const rush_random_kernels, rush_random);

/* Two standard values of the serial method from each four words, to within a few ulp. `pairs` is a
 * multiple of 8. */
typedef void rush_normal_estimator(double *values, const uint32_t *words, int pairs);
RUSH_DECLARE_PER_ISA(rush_normal_estimator, rush_estimate_normals);

typedef void rush_half_rounder(rush_dtype dtype, uint16_t *halves, const float *values, int count);
RUSH_DECLARE_PER_ISA(rush_half_rounder, rush_round_to_halves);

#endif
