/* The product by groups, for a few more rows than suit dot products. Each 16-byte group of a
 * vector works on a row of its own, so little is left to add up across lanes at the end.
 * As with dots, b is read once and in place. */
#ifndef RUSH_KERNELS_SIMD_PRODUCT_GROUPS_H
#define RUSH_KERNELS_SIMD_PRODUCT_GROUPS_H

#include "kernels/simd/product_lanes.h"
#include "support/scratch.h"

enum {
    BAND = LANES / GROUP, /* the rows that share a vector */
    MOST_BANDS = 3,
    BAND_COLUMNS = REGISTERS / 4,
    BAND_RUN = 128 * GROUP, /* the terms that are summed before they join the total */
};

typedef real group __attribute__((vector_size(16), aligned(REAL_BYTES)));

TEMPLATE vec load_repeated(const real *source) {
#if VECTOR_BYTES == 64
    return (vec)_mm512_broadcast_f32x4(_mm_loadu_ps((const float *)source));
#elif VECTOR_BYTES == 32
    return (vec)_mm256_broadcast_ps((const void *)source);
#else
    return load(source);
#endif
}

/* Lays a's rows side by side, a group of each per vector, with zeros beyond its edges. */
static void pack_bands(vec *packed, const rush_product *p, int64_t band_length) {
    int64_t whole = p->a.across == 1 ? p->k / GROUP : 0;
    for (int64_t i = 0; i < rush_round_up(p->m, BAND); i++) {
        group *target = (group *)(packed + i / BAND * band_length) + i % BAND;
        int64_t g = 0;
        for (; i < p->m && g < whole; g++)
            target[g * BAND] = ((const group *)element(&p->a, i, 0))[g];
        for (; g < band_length; g++) target[g * BAND] = (group){0};
        for (int64_t step = whole * GROUP; i < p->m && step < p->k; step++)
            target[step / GROUP * BAND][step % GROUP] = *element(&p->a, i, step);
    }
}

TEMPLATE void add_band_terms(vec sums[][BAND_COLUMNS], const vec *a, int64_t band_length,
                             const real *const *b, int64_t step, int bands, int count) {
    vec factors[MOST_BANDS];
    UNROLLED for (int i = 0; i < bands; i++) factors[i] = a[i * band_length];
    UNROLLED for (int j = 0; j < BAND_COLUMNS; j++) {
        vec term;
        if (count == GROUP) {
            term = load_repeated(b[j] + step);
        } else {
#define REPEAT_GROUP(unused, lane) ((lane) % GROUP)
            term = load_first(b[j] + step, count);
            term = SHUFFLE(term, term, EACH_LANE(REPEAT_GROUP, 0));
        }
        UNROLLED for (int i = 0; i < bands; i++) {
            sums[i][j] = multiply_add(factors[i], term, sums[i][j]);
        }
    }
}

/* Stores a band's sums from [row, column] on, or adds them to what is there. */
TEMPLATE void store_band(const rush_product *p, vec *sums, int64_t row, int64_t column,
                         bool accumulates) {
    group totals[BAND_COLUMNS / GROUP][BAND];
    UNROLLED for (int j = 0; j < BAND_COLUMNS; j += GROUP) {
        store((real *)totals[j / GROUP], sum_each(sums + j, GROUP, GROUP));
    }
    const rush_matrix c = corner(&p->c, row, column);
    int64_t rows = RUSH_MIN(BAND, p->m - row), columns = RUSH_MIN(BAND_COLUMNS, p->n - column);
    if (c.across == 1 && columns == BAND_COLUMNS) {
        for (int64_t i = 0; i < rows; i++) {
            group *target = (group *)element(&c, i, 0);
            UNROLLED for (int g = 0; g < BAND_COLUMNS / GROUP; g++) {
                target[g] = accumulates ? target[g] + totals[g][i] : totals[g][i];
            }
        }
        return;
    }
    for (int64_t j = 0; j < columns; j++) {
        for (int64_t i = 0; i < rows; i++) {
            real total = totals[j / GROUP][i][j % GROUP], *target = element(&c, i, j);
            *target = accumulates ? *target + total : total;
        }
    }
}

TEMPLATE void band_tile(const rush_product *p, const vec *packed, const real *const *b,
                        int64_t band, int64_t column, int bands) {
    const int64_t band_length = rush_divide_up(p->k, GROUP);
    const int64_t ahead = band == 0 && p->n * p->k > BLOCK ? BAND_COLUMNS * p->b.across : 0;
    const vec *a = packed + band * band_length;
    for (int64_t first = 0; first < p->k; first += BAND_RUN) {
        int64_t step = first, end = RUSH_MIN(p->k, first + BAND_RUN);
        vec sums[MOST_BANDS][BAND_COLUMNS];
        UNROLLED for (int i = 0; i < bands; i++) {
            UNROLLED for (int j = 0; j < BAND_COLUMNS; j++) sums[i][j] = (vec){0};
        }
        for (; step + LINE <= end; step += LINE) {
            if (ahead) {
                UNROLLED for (int j = 0; j < BAND_COLUMNS; j++) prefetch(b[j], step + ahead);
            }
            const int64_t o = opaque(step);
            UNROLLED for (int g = 0; g < LINE; g += GROUP)
                add_band_terms(sums, a++, band_length, b, o + g, bands, GROUP);
        }
        for (; step + GROUP <= end; step += GROUP)
            add_band_terms(sums, a++, band_length, b, step, bands, GROUP);
        if (step < end)
            add_band_terms(sums, a, band_length, b, step, bands, (int)(end - step) % GROUP);
        UNROLLED for (int i = 0; i < bands; i++) {
            store_band(p, sums[i], (band + i) * BAND, column, first > 0);
        }
    }
}

static bool multiply_by_groups(const rush_product *p) {
    int64_t bands = rush_divide_up(p->m, BAND), band_length = rush_divide_up(p->k, GROUP);
    rush_scratch_mark mark = rush_scratch_save();
    vec *packed = rush_scratch_take(sizeof(vec) * (size_t)(bands * band_length));
    if (!packed) return false;
    pack_bands(packed, p, band_length);
    for (int64_t column = 0; column < p->n; column += BAND_COLUMNS) {
        const real *b[BAND_COLUMNS]; /* beyond the edge, the last column stands in */
        UNROLLED for (int j = 0; j < BAND_COLUMNS; j++) {
            b[j] = element(&p->b, 0, RUSH_MIN(column + j, p->n - 1));
        }
        int64_t band = 0;
        /* Two tiles of two bands are quicker than one of three and one of one. */
        for (; bands - band >= 3 && bands - band != 4; band += 3)
            band_tile(p, packed, b, band, column, 3);
        for (; bands - band >= 2; band += 2) band_tile(p, packed, b, band, column, 2);
        if (band < bands) band_tile(p, packed, b, band, column, 1);
    }
    rush_scratch_restore(mark);
    return true;
}

#endif
