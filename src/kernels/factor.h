/* Factors of matrices on one thread, and solving with them. */
#ifndef RUSH_KERNELS_FACTOR_H
#define RUSH_KERNELS_FACTOR_H

#include "kernels/product.h"

/* One member of a batch. A factorization has only `a` and its result. */
typedef struct {
    rush_matrix a, b, pivots, result;
} rush_system;

/* Systems of the same sizes, with the settings of kernels/routines.h. */
typedef struct {
    const rush_system *systems;
    int count;
    int64_t n, m;
    rush_solve_form form;
    double tolerance;
} rush_system_group;

/* The bits of a system, and of each of its columns, do not depend on the others.
 * Returns false when there is no scratch memory. */
typedef bool rush_factor_method(const rush_system_group *group);

typedef struct {
    rush_factor_method *cholesky, *lu, *solve;
} rush_factor_methods;

enum { RUSH_MOST_ROWS_IN_LANES = 16, RUSH_LARGEST_GROUP = 16 };

typedef struct {
    int lanes, panel;
    /* For one system, with vectors along its rows. It solves for `panel` columns together. */
    rush_factor_methods by_blocks;
    /* For up to `lanes` small systems, one in each lane. */
    rush_factor_methods by_lanes;
    /* For one system with few columns. One of a's strides is 1. */
    rush_factor_method *solve_by_columns;
} rush_factor_kernels;

RUSH_DECLARE_PER_ISA(const rush_factor_kernels, rush_factor_f32);
RUSH_DECLARE_PER_ISA(const rush_factor_kernels, rush_factor_f64);

#endif
