/* The host's own matrix product, which autotuning tries against ours. */
#ifndef RUSH_KERNELS_LIBRARY_H
#define RUSH_KERNELS_LIBRARY_H

#include "kernels/product.h"

/* BLAS's sgemm, as Fortran calls it. */
typedef void rush_sgemm(const char *turn_a, const char *turn_b, const int *m, const int *n,
                        const int *k, const float *alpha, const float *a, const int *a_pitch,
                        const float *b, const int *b_pitch, const float *beta, float *c,
                        const int *c_pitch);

extern rush_sgemm *rush_library_sgemm; /* NULL unless the host has set it */

/* For a product in f32. */
bool rush_library_takes(const rush_product *product);
rush_product_method rush_multiply_by_library;

#endif
