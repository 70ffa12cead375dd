/* The product by dots: a few rows of a against the contiguous columns of b, which are read once
 * and in place. This is how a small batch meets the weights of a linear layer. */
#ifndef RUSH_KERNELS_SIMD_PRODUCT_DOTS_H
#define RUSH_KERNELS_SIMD_PRODUCT_DOTS_H

#include "kernels/simd/product_copy.h"
#include "support/scratch.h"

enum {
    DOT_ROWS = REGISTERS == 32 ? 4 : 3,
    DOT_COLUMNS = 4,
    LONE_ROW_COLUMNS = 8, /* enough sums to hide the latency of a multiply-add */
    MOST_DOTS = 16,
    DOT_RUN = 64 * LANES, /* the terms that are summed before they join the total */
};

TEMPLATE void add_dot_terms(vec *sums, const real *const *a, const real *const *b, int64_t step,
                            int rows, int columns, int count) {
    vec factors[DOT_ROWS];
    UNROLLED for (int i = 0; i < rows; i++) factors[i] = load_some(a[i] + step, count);
    UNROLLED for (int j = 0; j < columns; j++) {
        vec term = load_some(b[j] + step, count);
        UNROLLED for (int i = 0; i < rows; i++) {
            sums[i * columns + j] = multiply_add(factors[i], term, sums[i * columns + j]);
        }
    }
}

/* totals[i * columns + j] gains one run of the dot product of a[i] and b[j]. */
TEMPLATE void add_dot_run(vec *totals, const real *const *a, const real *const *b, int64_t step,
                          int64_t end, int64_t ahead, int rows, int columns) {
    vec sums[MOST_DOTS];
    UNROLLED for (int i = 0; i < rows * columns; i++) sums[i] = (vec){0};
    for (; step + LANES <= end; step += LANES) {
        if (ahead && (LANES == LINE || step % LINE == 0)) {
            UNROLLED for (int j = 0; j < columns; j++) prefetch(b[j], step + ahead);
        }
        add_dot_terms(sums, a, b, opaque(step), rows, columns, LANES);
    }
    if (step < end) add_dot_terms(sums, a, b, step, rows, columns, (int)(end - step) % LANES);
    UNROLLED for (int i = 0; i < rows * columns; i += LANES) {
        totals[i / LANES] += sum_each(sums + i, RUSH_MIN(LANES, rows * columns - i), LANES);
    }
}

TEMPLATE void dot_tile(const rush_product *p, int64_t row, int64_t column, int rows, int columns) {
    const real *a[DOT_ROWS], *b[LONE_ROW_COLUMNS];
    UNROLLED for (int i = 0; i < rows; i++) a[i] = element(&p->a, row + i, 0);
    UNROLLED for (int j = 0; j < columns; j++) b[j] = element(&p->b, 0, column + j);
    /* The hardware follows a lone row's long columns, and narrow vectors leave no time to help. */
    const bool streams = LANES < LINE && columns == LONE_ROW_COLUMNS && p->k >= NEAR / 8;
    const int64_t ahead =
        row == 0 && p->n * p->k > BLOCK && !streams ? 2 * DOT_COLUMNS * p->b.across : 0;
    vec totals[MOST_DOTS / LANES] = {0};
    for (int64_t step = 0; step < p->k; step += DOT_RUN)
        add_dot_run(totals, a, b, step, RUSH_MIN(p->k, step + DOT_RUN), ahead, rows, columns);
    const rush_matrix c = corner(&p->c, row, column);
    UNROLLED for (int i = 0; i < rows; i++) {
        const real *dots = (const real *)totals + i * columns;
        if (c.across == 1) {
            memcpy(element(&c, i, 0), dots, sizeof(real) * (size_t)columns);
        } else {
            UNROLLED for (int j = 0; j < columns; j++) * element(&c, i, j) = dots[j];
        }
    }
}

TEMPLATE void dot_tiles(const rush_product *p, int64_t column, int columns) {
    int64_t row = 0;
    for (; row + DOT_ROWS <= p->m; row += DOT_ROWS) dot_tile(p, row, column, DOT_ROWS, columns);
    int64_t rest = p->m - row;
    if (rest & 2) dot_tile(p, row, column, 2, columns);
    if (rest & 1) dot_tile(p, p->m - 1, column, 1, columns);
}

static void dot_contiguous_rows(const rush_product *p) {
    int64_t column = 0;
    for (; p->m == 1 && column + LONE_ROW_COLUMNS <= p->n; column += LONE_ROW_COLUMNS)
        dot_tile(p, 0, column, 1, LONE_ROW_COLUMNS);
    for (; column + DOT_COLUMNS <= p->n; column += DOT_COLUMNS) dot_tiles(p, column, DOT_COLUMNS);
    for (; column < p->n; column++) dot_tiles(p, column, 1);
}

static bool multiply_by_dots(const rush_product *p) {
    if (p->a.across == 1) {
        dot_contiguous_rows(p);
        return true;
    }
    rush_product packed = *p;
    rush_scratch_mark mark = rush_scratch_save();
    int64_t length = rush_round_up(p->k, LANES);
    packed.a = (rush_matrix){rush_scratch_take(sizeof(real) * (size_t)(p->m * length)), length, 1};
    if (!packed.a.data) return false;
    copy_into_rows(packed.a, p->a, p->m, p->k);
    dot_contiguous_rows(&packed);
    rush_scratch_restore(mark);
    return true;
}

#endif
