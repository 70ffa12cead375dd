/* Factors of single matrices on one thread, and solving with them. */
#ifndef RUSH_KERNELS_FACTOR_H
#define RUSH_KERNELS_FACTOR_H

#include "kernels/product.h"

/* Gives false when there is no scratch memory. The operands are those of kernels/routines.h. */
typedef bool rush_factor_method(const rush_matrix *factors, const rush_matrix *matrix, int64_t n,
                                double tolerance);

typedef struct {
    rush_matrix a, b, x; /* [n, n], [n, m] and [n, m] */
    rush_matrix pivots;  /* [1, n], for the forms that have LU's factors */
    int64_t n, m;
    rush_solve_form form;
} rush_system;

typedef struct {
    int panel; /* how many columns are solved for together */
    rush_factor_method *cholesky, *lu;
    /* A column's bits do not depend on the others. */
    bool (*solve)(const rush_system *system);
} rush_factor_kernels;

RUSH_DECLARE_PER_ISA(const rush_factor_kernels, rush_factor_f32);
RUSH_DECLARE_PER_ISA(const rush_factor_kernels, rush_factor_f64);

#endif
