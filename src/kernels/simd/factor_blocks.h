/* Cholesky's and LU's factors, and solves, by blocks of rows.
 * Each works on a padded copy in scratch memory, so its operands may have any strides. */
#ifndef RUSH_KERNELS_SIMD_FACTOR_BLOCKS_H
#define RUSH_KERNELS_SIMD_FACTOR_BLOCKS_H

#include "kernels/simd/factor_steps.h"
#include "kernels/simd/factor_tile.h"
#include "kernels/simd/product_copy.h"
#include "support/scratch.h"

/* A pitch of an odd number of vectors spreads a column over the cache's sets. */
static padded_rows take_rows(int64_t rows, int64_t columns) {
    const int64_t pitch = (rush_divide_up(columns, LANES) | 1) * LANES;
    return (padded_rows){rush_scratch_take((size_t)(rows * pitch) * sizeof(real)), pitch};
}

/* The padding becomes zeros, since a subnormal there would slow the arithmetic down. */
static void fill_rows(padded_rows x, rush_matrix source, int64_t rows, int64_t columns) {
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = columns / LANES * LANES; j < x.pitch; j += LANES)
            store(x.data + i * x.pitch + j, (vec){0});
    copy_into_rows(as_matrix(x), source, rows, columns);
}

static void store_rows(const rush_matrix *target, padded_rows x, int64_t rows, int64_t columns) {
    const rush_matrix source = as_matrix(x);
    copy_matrix(target, &source, rows, columns);
}

static void fill_with_nan(const rush_matrix *target, int64_t rows, int64_t columns) {
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < columns; j++) *element(target, i, j) = NAN;
}

static void swap_rows(padded_rows x, int64_t one, int64_t other, int64_t columns) {
    real *a = x.data + one * x.pitch, *b = x.data + other * x.pitch;
    for (int64_t j = 0; j < columns; j += LANES) {
        const vec kept = load(a + j);
        store(a + j, load(b + j));
        store(b + j, kept);
    }
}

/* Cholesky ------------------------------------------------------------------------------------- */

/* The upper triangle of a block on the diagonal becomes its own factor. */
static bool factor_triangle(padded_rows u, int rows, rush_matrix original, real tolerance) {
    for (int i = 0; i < rows; i++) {
        real *row = u.data + i * u.pitch;
        if (!(row[i] > tolerance * *element(&original, i, i) && row[i] > 0 && row[i] < INFINITY))
            return false;
        const real root = row[i] = BY_TYPE(sqrtf, sqrt)(row[i]);
        for (int j = i + 1; j < rows; j++) {
            row[j] /= root;
            for (int k = i + 1; k <= j; k++) u.data[k * u.pitch + j] -= row[k] * row[j];
        }
    }
    return true;
}

/* u = l^T solves l u = a, and the rows of u so far are all of l that the next ones need. */
static bool factor_by_cholesky(padded_rows u, rush_matrix original, int64_t n, real tolerance) {
    const rush_matrix l = rush_transposed(as_matrix(u));
    for (int64_t row = 0; row < n; row += BLOCK_ROWS) {
        const int64_t rows = RUSH_MIN(BLOCK_ROWS, n - row), next = row + rows;
        const int64_t aligned = row / LANES * LANES;
        subtract_product(rows_from(u, row, aligned).data, corner(&l, row, 0),
                         rows_from(u, 0, aligned), rows, n - aligned, row);
        if (!factor_triangle(rows_from(u, row, row), (int)rows, corner(&original, row, row),
                             tolerance))
            return false;
        if (next < n)
            substitute_in_block(corner(&l, row, row), rows_from(u, row, next), rows, n - next,
                                false);
    }
    return true;
}

static void clear_below_diagonal(padded_rows u, int64_t n) {
    for (int64_t i = 1; i < n; i++) {
        real *row = u.data + i * u.pitch;
        int64_t j = 0;
        for (; j + LANES <= i; j += LANES) store(row + j, (vec){0});
        store(row + j, choose(LANE_NUMBERS < (lane_number)(i - j), (vec){0}, load(row + j)));
    }
}

static bool cholesky_by_blocks(const rush_system_group *group) {
    const rush_matrix *matrix = &group->systems->a, *factors = &group->systems->result;
    const int64_t n = group->n;
    const rush_scratch_mark mark = rush_scratch_save();
    /* Vectors that begin beside the diagonal reach further than aligned ones. */
    const padded_rows u = take_rows(n, n > BLOCK_ROWS ? n + LANES : n);
    if (!u.data) return false;
    fill_rows(u, rush_transposed(*matrix), n, n);
    const rush_matrix target = rush_transposed(*factors);
    if (factor_by_cholesky(u, *matrix, n, (real)group->tolerance)) {
        clear_below_diagonal(u, n);
        store_rows(&target, u, n, n);
    } else {
        fill_with_nan(&target, n, n);
    }
    rush_scratch_restore(mark);
    return true;
}

/* LU ------------------------------------------------------------------------------------------- */

TEMPLATE real magnitude(real x) { return BY_TYPE(fabsf, fabs)(x); }

/* Eliminates below the diagonal in the columns from `first` up to `end`, which one vector holds.
 * In the row after the matrix, a column's pivot takes the place of the size that it must exceed. */
static bool eliminate(padded_rows w, int64_t n, int64_t first, int64_t end) {
    real *pivots = w.data + n * w.pitch;
    for (int64_t j = first; j < end; j++) {
        int64_t best = j;
        real greatest = magnitude(w.data[j * w.pitch + j]);
        for (int64_t i = j + 1; i < n; i++) {
            const real size = magnitude(w.data[i * w.pitch + j]);
            if (size > greatest) {
                greatest = size;
                best = i;
            }
        }
        if (!(greatest > pivots[j] && greatest < INFINITY)) return false;
        pivots[j] = (real)(best + 1);
        if (best != j) swap_rows(w, j, best, n);
        const lane_number lane = (lane_number)(j - first);
        const real pivot = w.data[j * w.pitch + j];
        const vec top = choose(LANE_NUMBERS > lane, -load(w.data + j * w.pitch + first), (vec){0});
        for (real *row = w.data + (j + 1) * w.pitch; row < pivots; row += w.pitch) {
            const vec multiple = splat(row[j] / pivot);
            const vec rest = multiply_add(multiple, top, load(row + first));
            store(row + first, choose(LANE_NUMBERS == lane, multiple, rest));
        }
    }
    return true;
}

/* Crout's order: a vector's width of l's columns, and then as many rows of u. */
static bool factor_by_elimination(padded_rows w, int64_t n) {
    const rush_matrix l = as_matrix(w);
    for (int64_t first = 0; first < n; first += LANES) {
        const int64_t end = RUSH_MIN(n, first + LANES);
        subtract_product(rows_from(w, first, first).data, corner(&l, first, 0),
                         rows_from(w, 0, first), n - first, end - first, first);
        if (!eliminate(w, n, first, end)) return false;
        if (end < n) substitute(l, rows_from(w, 0, end), first, end, n - end, true);
    }
    return true;
}

static bool lu_by_blocks(const rush_system_group *group) {
    const rush_matrix *matrix = &group->systems->a, *factors = &group->systems->result;
    const int64_t n = group->n;
    const rush_scratch_mark mark = rush_scratch_save();
    const padded_rows w = take_rows(n + 1, n);
    if (!w.data) return false;
    fill_rows(w, *matrix, n, n);
    for (int64_t j = 0; j < n; j += LANES)
        store(rows_from(w, n, j).data, least_pivots(w.data + j, w.pitch, n, group->tolerance));
    if (factor_by_elimination(w, n))
        store_rows(factors, w, n + 1, n);
    else
        fill_with_nan(factors, n + 1, n);
    rush_scratch_restore(mark);
    return true;
}

/* Solving -------------------------------------------------------------------------------------- */

static bool solve_by_blocks(const rush_system_group *group) {
    const rush_system *system = group->systems;
    const int64_t n = group->n, m = group->m;
    const rush_scratch_mark mark = rush_scratch_save();
    const padded_rows x = take_rows(n, m);
    if (!x.data) return false;
    const padded_rows reversed = {rows_from(x, n - 1, 0).data, -x.pitch};
    fill_rows(x, system->b, n, m);
    for (const solving_step *step = SOLVING_STEPS[group->form]; step->action; step++) {
        if (!swaps_rows(step)) {
            substitute(as_lower(step, system->a, n), step->action == WITH_LOWER ? x : reversed, 0,
                       n, m, step->unit);
            continue;
        }
        for (int64_t turn = 0; turn < n; turn++) {
            const int64_t row = row_in_turn(step, turn, n);
            swap_rows(x, row, pivot_row(system, row, n), m);
        }
    }
    store_rows(&system->result, x, n, m);
    rush_scratch_restore(mark);
    return true;
}

#endif
