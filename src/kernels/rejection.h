/* Samplers that take more words until they accept a value.
 *
 * Eager makes one value after another with libm. A *run* makes many at once from the words that the
 * generator has ready, with vectors of estimates. It stops before a value for which it lacks words,
 * or whose estimates are too close to a threshold, and that one is made as eager makes it. */
#ifndef RUSH_KERNELS_REJECTION_H
#define RUSH_KERNELS_REJECTION_H

#include "kernels/specialize.h"
#include "kernels/stream.h"

/* A unit is a uniform f64, and takes two words. */
enum { RUSH_MOST_UNITS = RUSH_MT_WORDS / 2, RUSH_UNIT_PADDING = 16 };

/* The second value of a pair of normals waits for the next draw. */
enum { RUSH_NO_SPARE = -1, RUSH_OLD_SPARE = -2 };

typedef struct {
    rush_dtype dtype;
    const void *parameters;
    void *values;
    const uint32_t *words; /* tempered, with RUSH_UNIT_PADDING units after them */
    double old_spare;
    /* A run sets these to how many values it has made, and how many units they took. */
    int count, units;
    int spare; /* likewise: the unit at which its pair begins, or one of the two above */
} rush_sampler_run;

typedef struct {
    /* In f64 its values are only estimates, to about 2^-40. */
    void (*gamma)(rush_sampler_run *run);
    void (*poisson)(rush_sampler_run *run);
} rush_rejection_kernels;

RUSH_DECLARE_PER_ISA(const rush_rejection_kernels, rush_rejection);

/* Arithmetic in f64 that is rounded like this gives what f32 arithmetic gives. */
RUSH_TEMPLATE double rush_rounded(rush_dtype dtype, double x) {
    return dtype == RUSH_F32 ? (float)x : x;
}

/* Marsaglia and Tsang's constants, with the precision that they have in eager. */
#define RUSH_GAMMA_SHIFT ((double)(1.0F / 3))
#define RUSH_GAMMA_SQUEEZE ((double)0.0331F)

/* log(k!) less Stirling's (k + 1/2) log(k + 1) - (k + 1) + log(2 pi) / 2, to 10 digits. */
double rush_stirling_rest(double k);

enum { RUSH_LARGE_RATE = 10 };

/* One try of Hoermann's transformed rejection for a large Poisson rate, on four words. */
bool rush_try_large_rate(double rate, const uint32_t *words, double *count);

#endif
