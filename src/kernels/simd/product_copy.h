/* Copies between strided matrices, which is how operands are packed. */
#ifndef RUSH_KERNELS_SIMD_PRODUCT_COPY_H
#define RUSH_KERNELS_SIMD_PRODUCT_COPY_H

#include "kernels/simd/product_lanes.h"

static void copy_rows(rush_matrix target, rush_matrix source, int64_t rows, int64_t columns) {
    int rest = (int)(columns % LANES);
    int64_t whole = columns - rest;
    const int64_t ahead = (columns <= LINE ? 32 : 4) * source.down;
    for (int64_t i = 0; i < rows; i++) {
        const real *from = element(&source, i, 0);
        real *to = element(&target, i, 0);
        for (int64_t j = 0; j < whole; j += LANES) {
            prefetch(from + j, ahead);
            store(to + j, load(from + j));
        }
        if (rest) store_first(to + whole, load_first(from + whole, rest), rest);
    }
}

static void transpose_square(real *to, int64_t down, const real *from, int64_t across) {
    vec square[LANES];
    UNROLLED for (int j = 0; j < LANES; j++) square[j] = load(from + j * across);
    transpose(square);
    UNROLLED for (int i = 0; i < LANES; i++) store(to + i * down, square[i]);
}

static void transpose_edge(real *to, int64_t down, const real *from, int64_t across, int rows,
                           int columns) {
    vec square[LANES];
    UNROLLED for (int j = 0; j < LANES; j++) {
        square[j] = j < columns ? load_first(from + j * across, rows) : (vec){0};
    }
    transpose(square);
    UNROLLED for (int i = 0; i < LANES; i++) {
        if (i < rows) store_first(to + i * down, square[i], columns);
    }
}

/* The source's columns are contiguous, and the target's rows. */
static void copy_transposing(rush_matrix target, rush_matrix source, int64_t rows,
                             int64_t columns) {
    for (int64_t j = 0; j < columns; j += LANES) {
        for (int64_t i = 0; i < rows; i += LANES) {
            real *to = (real *)target.data + (i * target.down + j);
            const real *from = (real *)source.data + (i + j * source.across);
            if (i + LANES <= rows && j + LANES <= columns)
                transpose_square(to, target.down, from, source.across);
            else
                transpose_edge(to, target.down, from, source.across, (int)RUSH_MIN(LANES, rows - i),
                               (int)RUSH_MIN(LANES, columns - j));
        }
    }
}

static void copy_into_rows(rush_matrix target, rush_matrix source, int64_t rows, int64_t columns) {
    if (target.across == 1 && source.across == 1) {
        copy_rows(target, source, rows, columns);
    } else if (target.across == 1 && source.down == 1 && rows > 1) {
        copy_transposing(target, source, rows, columns);
    } else {
        for (int64_t i = 0; i < rows; i++)
            for (int64_t j = 0; j < columns; j++) *element(&target, i, j) = *element(&source, i, j);
    }
}

static void copy_matrix(const rush_matrix *target, const rush_matrix *source, int64_t rows,
                        int64_t columns) {
    if (target->across == 1 && (columns > 1 || target->down != 1))
        copy_into_rows(*target, *source, rows, columns);
    else
        copy_into_rows(rush_transposed(*target), rush_transposed(*source), columns, rows);
}

#endif
