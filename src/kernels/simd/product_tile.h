/* The register tile: a few rows of c, as sums of b's rows times single elements of a.
 * Define TILE_GATHERS_A or TILE_GATHERS_B first to find that operand by tables of offsets. */
#ifndef RUSH_KERNELS_SIMD_PRODUCT_TILE_H
#define RUSH_KERNELS_SIMD_PRODUCT_TILE_H

#include "kernels/simd/product_lanes.h"

enum {
    PANEL_ROWS = 6,  /* the sums of the widest tile fill three quarters of the registers */
    NARROW_ROWS = 8, /* enough sums to hide the latency of a multiply-add */
    ROW_BLOCK = 48,  /* a multiple of both heights, and of LANES */
    SLOW_DEPTH = 64, /* a tile this deep has time to prefetch its part of c */
};

/* Contiguous rows that will be needed soon. The tiles fetch them bit by bit, as long as the strip
 * is deep, so that the wait for memory is hidden behind the arithmetic. */
typedef struct {
    const real *data;
    int64_t down, rows;
    int64_t share; /* how many of them fall to each row of the strip */
} upcoming;

/* Any number of rows of c, at most PANEL columns wide. The rows of b and c are contiguous. */
typedef struct {
    const real *a, *b;
    real *c;
    const int64_t *row_offsets, *step_offsets; /* for the operand that is gathered */
    int64_t a_down, a_across, b_down, c_down;
    int64_t rows, columns, depth;
    bool accumulates;
    upcoming ahead;
} strip;

#ifdef TILE_GATHERS_A
TEMPLATE int64_t a_row(const strip *s, int64_t row) { return s->row_offsets[row]; }
TEMPLATE int64_t a_column(const strip *s, int64_t step) { return s->step_offsets[step]; }
#else
TEMPLATE int64_t a_row(const strip *s, int64_t row) { return row * s->a_down; }
TEMPLATE int64_t a_column(const strip *s, int64_t step) { return opaque(step * s->a_across); }
#endif

#ifdef TILE_GATHERS_B
TEMPLATE int64_t b_row(const strip *s, int64_t step) { return s->step_offsets[step]; }
#else
TEMPLATE int64_t b_row(const strip *s, int64_t step) { return step * s->b_down; }
#endif

TEMPLATE upcoming upcoming_rows(rush_matrix matrix, int64_t rows, int64_t strip_rows) {
    return (upcoming){matrix.data, matrix.down, rows, rush_divide_up(rows, strip_rows)};
}

TEMPLATE void add_terms(vec sums[][PANEL_VECTORS], const real *const *a, int64_t offset,
                        const real *b, int rows, int vectors, int count) {
    vec terms[PANEL_VECTORS];
    UNROLLED for (int v = 0; v < vectors; v++) terms[v] = load_some(b + v * LANES, count);
    UNROLLED for (int i = 0; i < rows; i++) {
        vec factor = splat(a[i][offset]);
        UNROLLED for (int v = 0; v < vectors; v++) {
            sums[i][v] = multiply_add(factor, terms[v], sums[i][v]);
        }
    }
}

/* A `ragged` tile is the part of one vector from `column` to the strip's edge. */
TEMPLATE void multiply_tile(const strip *s, int64_t row, int64_t column, int rows, int vectors,
                            bool ragged) {
    const int count = ragged ? (int)(s->columns - column) % LANES : LANES;
    const int64_t c_down = s->c_down, depth = s->depth;
    const int64_t first_ahead = row * s->ahead.share;
    const int64_t end_ahead = RUSH_MIN(s->ahead.rows, (row + rows) * s->ahead.share);
    const bool accumulates = s->accumulates;
    const real *a[NARROW_ROWS], *b = s->b + column;
    real *c = s->c + row * c_down + column;
    vec sums[NARROW_ROWS][PANEL_VECTORS];
    UNROLLED for (int i = 0; i < rows; i++) {
        a[i] = s->a + a_row(s, row + i);
        UNROLLED for (int v = 0; v < vectors; v++) {
            sums[i][v] = (vec){0};
            if (depth >= SLOW_DEPTH) __builtin_prefetch(c + i * c_down + v * LANES, 1);
        }
    }
    int64_t step = 0;
    do {
        const int64_t end = first_ahead < end_ahead ? RUSH_MIN(depth, step + LINE) : depth;
        for (int64_t i = first_ahead; i < end_ahead; i++)
            prefetch(s->ahead.data, i * s->ahead.down + step);
        do {
            add_terms(sums, a, a_column(s, step), b + b_row(s, step), rows, vectors, count);
        } while (++step < end);
    } while (step < depth);
    UNROLLED for (int i = 0; i < rows; i++) {
        UNROLLED for (int v = 0; v < vectors; v++) {
            real *target = c + i * c_down + v * LANES;
            store_some(target, accumulates ? load_some(target, count) + sums[i][v] : sums[i][v],
                       count);
        }
    }
}

TEMPLATE void multiply_tiles(const strip *s, int64_t column, int vectors, bool ragged) {
    const int tallest = vectors == PANEL_VECTORS ? PANEL_ROWS : NARROW_ROWS;
    int64_t row = 0;
    for (; row + tallest <= s->rows; row += tallest)
        multiply_tile(s, row, column, tallest, vectors, ragged);
    int64_t rest = s->rows - row;
    if (rest & 4) multiply_tile(s, row, column, 4, vectors, ragged);
    if (rest & 2) multiply_tile(s, row + (rest & 4), column, 2, vectors, ragged);
    if (rest & 1) multiply_tile(s, row + (rest & 6), column, 1, vectors, ragged);
}

static inline void multiply_strip(const strip *s) {
    int64_t vectors = s->columns / LANES;
    if (vectors == 1) multiply_tiles(s, 0, 1, false);
    if (vectors == 2) multiply_tiles(s, 0, 2, false);
#if REGISTERS == 32
    if (vectors == 3) multiply_tiles(s, 0, 3, false);
    if (vectors == 4) multiply_tiles(s, 0, 4, false);
#endif
    if (s->columns % LANES) multiply_tiles(s, vectors * LANES, 1, true);
}

#endif
