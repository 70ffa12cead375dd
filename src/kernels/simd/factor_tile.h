/* Forward substitution by blocks of rows, which the factorizations are made of too.
 *
 * Row i of x is (b[i] - a[i][0] x[0] - ... - a[i][i - 1] x[i - 1]) / a[i][i]. For a block of rows,
 * the terms of all earlier blocks are a product, which a register tile takes. Only the small
 * triangle on the diagonal then goes row by row. */
#ifndef RUSH_KERNELS_SIMD_FACTOR_TILE_H
#define RUSH_KERNELS_SIMD_FACTOR_TILE_H

#include "kernels/simd/product_lanes.h"

enum { BLOCK_ROWS = REGISTERS / 4, BLOCK_VECTORS = 3, SOLVED_COLUMNS = BLOCK_VECTORS * LANES };

/* Rows in scratch memory, which are padded so that whole vectors can be read and written. */
typedef struct {
    real *data;
    int64_t pitch;
} padded_rows;

TEMPLATE padded_rows rows_from(padded_rows x, int64_t row, int64_t column) {
    return (padded_rows){x.data + row * x.pitch + column, x.pitch};
}

TEMPLATE rush_matrix as_matrix(padded_rows x) { return (rush_matrix){x.data, x.pitch, 1}; }

/* c [rows, vectors] -= a [rows, depth] times b [depth, vectors]. b and c have one pitch. */
TEMPLATE void subtract_tile(real *c, const rush_matrix *a, padded_rows b, int64_t depth, int rows,
                            int vectors) {
    vec sums[BLOCK_ROWS * BLOCK_VECTORS];
    const real *factors[BLOCK_ROWS];
    const int64_t across = a->across;
    UNROLLED for (int i = 0; i < rows; i++) factors[i] = element(a, i, 0);
    UNROLLED for (int i = 0; i < rows * vectors; i++) sums[i] = (vec){0};
    int64_t step = 0;
    do {
        vec terms[BLOCK_VECTORS];
        const int64_t at = opaque(step * across);
        UNROLLED for (int v = 0; v < vectors; v++) {
            terms[v] = load(b.data + step * b.pitch + v * LANES);
        }
        UNROLLED for (int i = 0; i < rows; i++) {
            const vec factor = splat(factors[i][at]);
            UNROLLED for (int v = 0; v < vectors; v++) {
                sums[i * vectors + v] = multiply_add(factor, terms[v], sums[i * vectors + v]);
            }
        }
    } while (++step < depth);
    int64_t at = opaque(0);
    UNROLLED for (int i = 0; i < rows; i++) {
        UNROLLED for (int v = 0; v < vectors; v++) {
            store(c + at + v * LANES, load(c + at + v * LANES) - sums[i * vectors + v]);
        }
        at = opaque(at + b.pitch);
    }
}

typedef void tile_subtractor(real *c, const rush_matrix *a, padded_rows b, int64_t depth);

#define DEFINE_SUBTRACTOR(name, rows, vectors)                                                     \
    static void name(real *c, const rush_matrix *a, padded_rows b, int64_t depth) {                \
        subtract_tile(c, a, b, depth, rows, vectors);                                              \
    }
#define DEFINE_SUBTRACTORS(name, rows)                                                             \
    DEFINE_SUBTRACTOR(name##_by_1, rows, 1)                                                        \
    DEFINE_SUBTRACTOR(name##_by_2, rows, 2)                                                        \
    DEFINE_SUBTRACTOR(name##_by_3, rows, 3)                                                        \
    static tile_subtractor *const name[] = {name##_by_1, name##_by_2, name##_by_3};

DEFINE_SUBTRACTORS(subtract_from_block, BLOCK_ROWS)
DEFINE_SUBTRACTORS(subtract_from_pair, 2)
DEFINE_SUBTRACTORS(subtract_from_row, 1)

/* The same for any number of rows and columns. The padding of c changes too. */
static void subtract_product(real *c, rush_matrix a, padded_rows b, int64_t rows, int64_t columns,
                             int64_t depth) {
    for (int64_t column = 0; depth > 0 && column < columns; column += SOLVED_COLUMNS) {
        const int64_t last = (RUSH_MIN(SOLVED_COLUMNS, columns - column) - 1) / LANES;
        for (int64_t row = 0, height; row < rows; row += height) {
            height = rows - row >= BLOCK_ROWS ? BLOCK_ROWS : RUSH_MIN(2, rows - row);
            const rush_matrix factors = corner(&a, row, 0);
            (height == BLOCK_ROWS ? subtract_from_block
             : height == 2        ? subtract_from_pair
                                  : subtract_from_row)[last](c + row * b.pitch + column, &factors,
                                                      rows_from(b, 0, column), depth);
        }
    }
}

/* Solves with the lower triangle of a [rows, rows], which is no higher than a block. */
TEMPLATE void substitute_vectors(const rush_matrix *a, padded_rows x, int rows, int64_t columns,
                                 bool unit) {
    const rush_matrix triangle = *a;
    for (int64_t column = 0; column < columns; column += LANES) {
        vec solved[BLOCK_ROWS];
        UNROLLED for (int i = 0; i < BLOCK_ROWS; i++) {
            if (i == rows) break;
            real *row = x.data + i * x.pitch + column;
            vec rest = load(row);
            UNROLLED for (int k = 0; k < i; k++) {
                rest = multiply_add(-splat(*element(&triangle, i, k)), solved[k], rest);
            }
            solved[i] = unit ? rest : rest / splat(*element(&triangle, i, i));
            store(row, solved[i]);
        }
    }
}

static void substitute_in_block(rush_matrix a, padded_rows x, int64_t rows, int64_t columns,
                                bool unit) {
    if (unit)
        substitute_vectors(&a, x, (int)rows, columns, true);
    else
        substitute_vectors(&a, x, (int)rows, columns, false);
}

/* Solves for the rows from `first` up to `end` in place, given those before them. */
static void substitute(rush_matrix a, padded_rows x, int64_t first, int64_t end, int64_t columns,
                       bool unit) {
    for (int64_t row = first; row < end; row += BLOCK_ROWS) {
        const int64_t rows = RUSH_MIN(BLOCK_ROWS, end - row);
        const padded_rows block = rows_from(x, row, 0);
        if (row) subtract_product(block.data, corner(&a, row, 0), x, rows, columns, row);
        substitute_in_block(corner(&a, row, row), block, rows, columns, unit);
    }
}

#endif
