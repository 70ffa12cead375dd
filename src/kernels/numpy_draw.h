/* Draws from NumPy's generators, by NumPy's own samplers. */
#ifndef RUSH_KERNELS_NUMPY_DRAW_H
#define RUSH_KERNELS_NUMPY_DRAW_H

#include "rushlight.h"

/* NumPy's bitgen_t. */
typedef struct {
    void *state;
    uint64_t (*next_uint64)(void *state);
    uint32_t (*next_uint32)(void *state);
    double (*next_double)(void *state);
    uint64_t (*next_raw)(void *state);
} rush_bit_generator;

/* How a sampler is called. Its parameters are a draw's two numbers. */
typedef enum {
    RUSH_SAMPLES_F32,
    RUSH_SAMPLES_F64,
    RUSH_SAMPLES_BY_ONE,
    RUSH_SAMPLES_BY_TWO,
    RUSH_SAMPLES_POISSON,
    RUSH_SAMPLES_BINOMIAL,
    RUSH_SAMPLES_INTEGERS, /* from the first to the second, both included */
    RUSH_SAMPLES_PERMUTATION,
    /* RandomState's, which NumPy does not export. They are made of its uniform values. */
    RUSH_SAMPLES_POLAR_NORMAL,
    RUSH_SAMPLES_LOG_EXPONENTIAL,
} rush_sampling;

/* clang-format off */
/*    name                    NumPy's function                   how it is called */
#define RUSH_NUMPY_SAMPLERS(X)                                                                     \
    X("uniform",              "random_standard_uniform",         F64)                              \
    X("uniform_f32",          "random_standard_uniform_f",       F32)                              \
    X("normal",               "random_standard_normal",          F64)                              \
    X("normal_f32",           "random_standard_normal_f",        F32)                              \
    X("exponential",          "random_standard_exponential",     F64)                              \
    X("exponential_f32",      "random_standard_exponential_f",   F32)                              \
    X("standard_cauchy",      "random_standard_cauchy",          F64)                              \
    X("standard_gamma",       "random_standard_gamma",           BY_ONE)                           \
    X("chisquare",            "random_chisquare",                BY_ONE)                           \
    X("standard_t",           "random_standard_t",               BY_ONE)                           \
    X("gamma",                "random_gamma",                    BY_TWO)                           \
    X("beta",                 "random_beta",                     BY_TWO)                           \
    X("lognormal",            "random_lognormal",                BY_TWO)                           \
    X("laplace",              "random_laplace",                  BY_TWO)                           \
    X("gumbel",               "random_gumbel",                   BY_TWO)                           \
    X("logistic",             "random_logistic",                 BY_TWO)                           \
    X("poisson",              "random_poisson",                  POISSON)                          \
    X("binomial",             "random_binomial",                 BINOMIAL)                         \
    X("integers",             "random_bounded_uint64_fill",      INTEGERS)                         \
    X("permutation",          "random_interval",                 PERMUTATION)                      \
    X("polar_normal",         "random_standard_uniform",         POLAR_NORMAL)                     \
    X("log_exponential",      "random_standard_uniform",         LOG_EXPONENTIAL)
/* clang-format on */

/* The spare value of RandomState's polar method. */
typedef struct {
    int present;
    double value;
} rush_spare_normal;

typedef struct {
    rush_bit_generator *bits;
    void (*const *samplers)(void); /* NumPy's functions, in the order above */
    void *words;                   /* all that the bit generator changes */
    size_t word_bytes;
    rush_spare_normal *spare; /* NULL unless it is a RandomState */
} rush_numpy_generator;

rush_dtype rush_dtype_of_sampler(int64_t sampler);

#endif
