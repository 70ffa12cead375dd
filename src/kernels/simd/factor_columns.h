/* Solving for one column at a time, with vectors along whichever way the matrix is contiguous. */
#ifndef RUSH_KERNELS_SIMD_FACTOR_COLUMNS_H
#define RUSH_KERNELS_SIMD_FACTOR_COLUMNS_H

#include "kernels/simd/factor_steps.h"
#include "support/scratch.h"

enum { RUN_ROWS = 8 };

/* x [RUN_ROWS] -= a [RUN_ROWS, count] times known [count], for a.across == 1. */
static void subtract_dots(real *x, rush_matrix a, const real *known, int64_t count) {
    vec sums[RUSH_MAX(RUN_ROWS, LANES)] = {{0}};
    for (int64_t k = 0; k < count; k += LANES) {
        const int some = (int)RUSH_MIN(LANES, count - k);
        const vec terms = load_some(known + k, some);
        UNROLLED for (int i = 0; i < RUN_ROWS; i++) {
            sums[i] = multiply_add(load_some((const real *)a.data + i * a.down + k, some), terms,
                                   sums[i]);
        }
    }
    const int together = RUSH_MIN(RUN_ROWS, LANES);
    UNROLLED for (int i = 0; i < RUN_ROWS; i += together) {
        const vec totals = sum_each(sums + i, together, LANES);
        store_some(x + i, load_some(x + i, together) - totals, together);
    }
}

/* x [count] -= a [count, RUN_ROWS] times known [RUN_ROWS], for a.down == 1. */
static void subtract_multiples(real *x, rush_matrix a, const real *known, int64_t count) {
    vec factors[RUN_ROWS];
    UNROLLED for (int k = 0; k < RUN_ROWS; k++) factors[k] = splat(known[k]);
    for (int64_t i = 0; i < count; i += LANES) {
        const int some = (int)RUSH_MIN(LANES, count - i);
        vec sum = {0};
        UNROLLED for (int k = 0; k < RUN_ROWS; k++) {
            sum = multiply_add(load_some((const real *)a.data + i + k * a.across, some), factors[k],
                               sum);
        }
        store_some(x + i, load_some(x + i, some) - sum, some);
    }
}

/* Solves with the triangle of a [rows, rows] alone. */
TEMPLATE void substitute_scalars(const solving_step *step, rush_matrix a, real *x, int64_t rows) {
    const rush_matrix l = as_lower(&(solving_step){.action = step->action}, a, rows);
    real solved[RUN_ROWS];
    UNROLLED for (int i = 0; i < RUN_ROWS; i++) {
        if (i == rows) break;
        real *place = &x[row_in_turn(step, i, rows)], rest = *place;
        UNROLLED for (int k = 0; k < i; k++) rest -= *element(&l, i, k) * solved[k];
        *place = solved[i] = step->unit ? rest : rest / *element(&l, i, i);
    }
}

/* The run of fewer rows comes where it has no terms to subtract, or none to pass on. */
static void substitute_in_column(const solving_step *step, rush_matrix a, real *x, int64_t n) {
    if (step->transposes) a = rush_transposed(a);
    const bool is_lower = step->action == WITH_LOWER, by_dots = a.across == 1;
    for (int64_t done = 0, rows; done < n; done += rows) {
        rows = by_dots && !done ? (n - 1) % RUN_ROWS + 1 : RUSH_MIN(RUN_ROWS, n - done);
        const int64_t left = n - done - rows, row = is_lower ? done : left;
        const int64_t earlier = is_lower ? 0 : row + rows, later = is_lower ? row + rows : 0;
        if (by_dots && done) subtract_dots(x + row, corner(&a, row, earlier), x + earlier, done);
        substitute_scalars(step, corner(&a, row, row), x + row, rows);
        if (!by_dots && left) subtract_multiples(x + later, corner(&a, later, row), x + row, left);
    }
}

static void swap_in_column(const solving_step *step, const rush_system *system, real *x,
                           int64_t n) {
    for (int64_t turn = 0; turn < n; turn++) {
        const int64_t row = row_in_turn(step, turn, n), other = pivot_row(system, row, n);
        const real kept = x[row];
        x[row] = x[other];
        x[other] = kept;
    }
}

static bool solve_by_columns(const rush_system_group *group) {
    const rush_system *system = group->systems;
    const int64_t n = group->n;
    const rush_scratch_mark mark = rush_scratch_save();
    real *x = rush_scratch_take((size_t)n * sizeof *x);
    if (!x) return false;
    for (int64_t j = 0; j < group->m; j++) {
        for (int64_t i = 0; i < n; i++) x[i] = *element(&system->b, i, j);
        for (const solving_step *step = SOLVING_STEPS[group->form]; step->action; step++) {
            if (swaps_rows(step))
                swap_in_column(step, system, x, n);
            else
                substitute_in_column(step, system->a, x, n);
        }
        for (int64_t i = 0; i < n; i++) *element(&system->result, i, j) = x[i];
    }
    rush_scratch_restore(mark);
    return true;
}

#endif
