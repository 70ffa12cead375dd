/* The register tile: a few rows of c, as sums of b's rows times single elements of a.
 * Define TILE_GATHERS_A or TILE_GATHERS_B first to find that operand by tables of offsets. */
#ifndef RUSH_KERNELS_SIMD_PRODUCT_TILE_H
#define RUSH_KERNELS_SIMD_PRODUCT_TILE_H

#include "kernels/simd/product_lanes.h"

enum {
    PANEL_ROWS = 6,  /* the sums of the widest tile fill three quarters of the registers */
    NARROW_ROWS = 8, /* enough sums to hide the latency of a multiply-add */
    ROW_VECTORS = 8, /* the same, for a lone row */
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

/* A part of c, which the tiles cover panel by panel. The rows of b and c are contiguous. */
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

TEMPLATE strip strip_of(rush_matrix a, rush_matrix b, rush_matrix c, int64_t rows, int64_t columns,
                        int64_t depth) {
    return (strip){.a = a.data,
                   .b = b.data,
                   .c = c.data,
                   .a_down = a.down,
                   .a_across = a.across,
                   .b_down = b.down,
                   .c_down = c.down,
                   .rows = rows,
                   .columns = columns,
                   .depth = depth};
}

/* The `depth` rows of packed weights that begin at `next`. */
TEMPLATE upcoming upcoming_panel(const real *next, int64_t depth, int64_t strip_rows) {
    return upcoming_rows((rush_matrix){(void *)next, depth, 1}, PANEL, strip_rows);
}

TEMPLATE void add_terms(vec *sums, const real *const *a, int64_t offset, const real *b, int rows,
                        int vectors, int count) {
    vec terms[ROW_VECTORS];
    UNROLLED for (int v = 0; v < vectors; v++) terms[v] = load_some(b + v * LANES, count);
    UNROLLED for (int i = 0; i < rows; i++) {
        vec factor = splat(a[i][offset]);
        UNROLLED for (int v = 0; v < vectors; v++) {
            sums[i * vectors + v] = multiply_add(factor, terms[v], sums[i * vectors + v]);
        }
    }
}

/* A `ragged` tile is the part of one vector from `column` to the strip's edge. */
TEMPLATE void multiply_tile(const strip *s, int64_t row, int64_t column, int rows, int vectors,
                            bool ragged) {
    const int count = ragged ? (int)(s->columns - column) % LANES : LANES;
    const int64_t c_down = s->c_down, depth = s->depth;
    const real *a[NARROW_ROWS], *b = s->b + column;
    real *c = s->c;
    const int64_t start = row * c_down + column;
    vec sums[NARROW_ROWS * PANEL_VECTORS];
    UNROLLED for (int i = 0; i < rows; i++) a[i] = s->a + a_row(s, row + i);
    UNROLLED for (int i = 0; i < rows * vectors; i++) sums[i] = (vec){0};
    int64_t step = 0;
    if (rows >= PANEL_ROWS && depth >= SLOW_DEPTH) {
        for (int64_t i = 0, at = opaque(start); i < rows; i++, at = opaque(at + c_down)) {
            UNROLLED for (int j = 0; j < vectors * LANES; j += LINE)
                __builtin_prefetch(c + at + j, 1);
        }
        const upcoming *ahead = &s->ahead;
        const int64_t first = row * ahead->share,
                      end = RUSH_MIN(ahead->rows, first + rows * ahead->share);
        while (first < end) {
            for (int64_t i = first; i < end; i++) {
                prefetch(ahead->data, i * ahead->down + step);
                prefetch(ahead->data, i * ahead->down + step + LINE);
            }
            if (step + 2 * LINE >= depth) break;
            for (int64_t stop = opaque(step + 2 * LINE); step < stop; step++)
                add_terms(sums, a, a_column(s, step), b + b_row(s, step), rows, vectors, count);
        }
    }
    do add_terms(sums, a, a_column(s, step), b + b_row(s, step), rows, vectors, count);
    while (++step < depth);
    const bool accumulates = s->accumulates;
    int64_t at = opaque(start);
    UNROLLED for (int i = 0; i < rows; i++) {
        vec *totals = sums + i * vectors;
        if (accumulates) {
            UNROLLED for (int v = 0; v < vectors; v++) totals[v] +=
                load_some(c + at + v * LANES, count);
        }
        UNROLLED for (int v = 0; v < vectors; v++) store_some(c + at + v * LANES, totals[v], count);
        at = opaque(at + c_down);
    }
}

/* Each tile is a function of its own: inside a larger one its pointers lose their registers. */
#define DEFINE_TILE(name, rows, vectors, ragged)                                                   \
    __attribute__((noinline)) static void name(const strip *s, int64_t row, int64_t column) {      \
        multiply_tile(s, row, column, rows, vectors, ragged);                                      \
    }

/* Defines `name`, which covers all rows of the strip at one width. Two rows alone would wait for
 * their multiply-adds, so the last eight go as four and four. */
#define DEFINE_TILES(name, height, vectors, ragged)                                                \
    DEFINE_TILE(name##_tall, height, vectors, ragged)                                              \
    DEFINE_TILE(name##_4_rows, 4, vectors, ragged)                                                 \
    DEFINE_TILE(name##_2_rows, 2, vectors, ragged)                                                 \
    DEFINE_TILE(name##_1_row, 1, vectors, ragged)                                                  \
    static inline void name(const strip *s, int64_t column) {                                      \
        int64_t row = 0, rest = s->rows;                                                           \
        for (; rest >= (height) && (rest != 8 || (height) == 8);                                   \
             row += (height), rest -= (height))                                                    \
            name##_tall(s, row, column);                                                           \
        if (rest == 8) {                                                                           \
            name##_4_rows(s, row, column);                                                         \
            name##_4_rows(s, row + 4, column);                                                     \
        }                                                                                          \
        if (rest & 4) name##_4_rows(s, row, column);                                               \
        if (rest & 2) name##_2_rows(s, row + (rest & 4), column);                                  \
        if (rest & 1) name##_1_row(s, row + (rest & 6), column);                                   \
    }

DEFINE_TILE(multiply_lone_row, 1, ROW_VECTORS, false)
DEFINE_TILES(multiply_panel, PANEL_ROWS, PANEL_VECTORS, false)
DEFINE_TILES(multiply_ragged, NARROW_ROWS, 1, true)
DEFINE_TILES(multiply_1_vector, NARROW_ROWS, 1, false)
#if REGISTERS == 32
DEFINE_TILES(multiply_2_vectors, NARROW_ROWS, 2, false)
DEFINE_TILES(multiply_3_vectors, NARROW_ROWS, 3, false)
#endif

/* Covers the strip's whole panels, and returns where they end. */
static inline int64_t multiply_panels(const strip *s) {
    const int64_t row_tile = (int64_t)ROW_VECTORS * LANES;
    int64_t column = 0;
    for (; s->rows == 1 && column + row_tile <= s->columns; column += row_tile)
        multiply_lone_row(s, 0, column);
    for (; column + PANEL <= s->columns; column += PANEL) multiply_panel(s, column);
    return column;
}

static inline void multiply_strip(const strip *s) {
    int64_t column = multiply_panels(s), vectors = (s->columns - column) / LANES;
    if (vectors == 1) multiply_1_vector(s, column);
#if REGISTERS == 32
    if (vectors == 2) multiply_2_vectors(s, column);
    if (vectors == 3) multiply_3_vectors(s, column);
#endif
    if (s->columns % LANES) multiply_ragged(s, column + vectors * LANES);
}

#endif
