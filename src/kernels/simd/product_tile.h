/* The register tile: a few rows of c, as sums of b's rows times single elements of a.
 * Define TILE_GATHERS first: 1 finds a's elements by tables of offsets, and 0 by strides. */
#ifndef RUSH_KERNELS_SIMD_PRODUCT_TILE_H
#define RUSH_KERNELS_SIMD_PRODUCT_TILE_H

#include "kernels/simd/lanes.h"

enum {
    PANEL_VECTORS = REGISTERS / 8,
    PANEL = PANEL_VECTORS * LANES,
    PANEL_ROWS = 6,  /* the sums of the widest tile fill three quarters of the registers */
    NARROW_ROWS = 8, /* enough sums to hide the latency of a multiply-add */
    ROW_BLOCK = 48,  /* a multiple of both heights, and of LANES */
};

/* Any number of rows of c, at most PANEL columns wide. The rows of b and c are contiguous. */
typedef struct {
    const real *a, *b;
    real *c;
#if TILE_GATHERS
    const int64_t *row_offsets, *step_offsets;
#else
    int64_t a_down, a_across;
#endif
    int64_t b_down, c_down;
    int64_t rows, columns, depth;
    bool accumulates;
} strip;

#if TILE_GATHERS
TEMPLATE int64_t row_offset(const strip *s, int64_t row) { return s->row_offsets[row]; }
TEMPLATE int64_t step_offset(const strip *s, int64_t step) { return s->step_offsets[step]; }
#else
TEMPLATE int64_t row_offset(const strip *s, int64_t row) { return row * s->a_down; }
TEMPLATE int64_t step_offset(const strip *s, int64_t step) { return step * s->a_across; }
#endif

/* A `ragged` tile is the part of one vector from `column` to the strip's edge. */
TEMPLATE void multiply_tile(const strip *s, int64_t row, int64_t column, int rows, int vectors,
                            bool ragged) {
    const int count = (int)(s->columns - column);
    const int64_t b_down = s->b_down, c_down = s->c_down, depth = s->depth;
    const bool accumulates = s->accumulates;
    const real *a[NARROW_ROWS], *b = s->b + column;
    real *c = s->c + row * c_down + column;
    vec sums[NARROW_ROWS][PANEL_VECTORS];
    UNROLLED for (int i = 0; i < rows; i++) {
        a[i] = s->a + row_offset(s, row + i);
        UNROLLED for (int v = 0; v < vectors; v++) sums[i][v] = (vec){0};
    }
    int64_t step = 0;
    do {
        const real *b_row = b + step * b_down;
        int64_t offset = step_offset(s, step);
        vec terms[PANEL_VECTORS];
        UNROLLED for (int v = 0; v < vectors; v++) {
            terms[v] = ragged ? load_first(b_row, count) : load(b_row + v * LANES);
        }
        UNROLLED for (int i = 0; i < rows; i++) {
            vec factor = splat(a[i][offset]);
            UNROLLED for (int v = 0; v < vectors; v++) {
                sums[i][v] = multiply_add(factor, terms[v], sums[i][v]);
            }
        }
    } while (++step < depth);
    UNROLLED for (int i = 0; i < rows; i++) {
        UNROLLED for (int v = 0; v < vectors; v++) {
            real *target = c + i * c_down + v * LANES;
            vec sum = sums[i][v];
            if (accumulates) sum += ragged ? load_first(target, count) : load(target);
            if (ragged) store_first(target, sum, count);
            if (!ragged) store(target, sum);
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

static void multiply_strip(const strip *s) {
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
