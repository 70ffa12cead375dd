/* The product by panels: b was packed beforehand, so it streams past a block of a's rows. */
#ifndef RUSH_KERNELS_SIMD_PRODUCT_PANELS_H
#define RUSH_KERNELS_SIMD_PRODUCT_PANELS_H

#include "kernels/simd/product_copy.h"
#include "kernels/simd/product_tile.h"

enum { DEEPEST_BLOCK = 2 * RUSH_LONGEST_RUN };

static void pack_panels(void *panels, const rush_matrix *b, int64_t k, int64_t n) {
    if (n % LANES)
        memset((real *)panels + n / PANEL * PANEL * k, 0, sizeof(real) * PANEL * (size_t)k);
    for (int64_t column = 0; column < n; column += PANEL)
        copy_into_rows((rush_matrix){(real *)panels + column * k, PANEL, 1}, corner(b, 0, column),
                       k, RUSH_MIN(PANEL, n - column));
}

static void pass_panels(const rush_product *p, int64_t row, int64_t rows, int64_t first,
                        int64_t end) {
    const real *panel = p->b.data;
    for (int64_t column = 0; column < p->n; column += PANEL, panel += p->b.across) {
        for (int64_t step = first; step < end; step += p->run) {
            const int64_t depth = RUSH_MIN(p->run, end - step);
            strip part = strip_of(
                corner(&p->a, row, step), (rush_matrix){(void *)(panel + step * PANEL), PANEL, 1},
                corner(&p->c, row, column), rows, RUSH_MIN(PANEL, p->n - column), depth);
            part.accumulates = step > 0;
            if (step + depth < end)
                part.ahead = upcoming_panel(part.b + depth * PANEL, depth, rows);
            else if (column + PANEL < p->n)
                part.ahead = upcoming_panel(panel + p->b.across + first * PANEL, depth, rows);
            multiply_strip(&part);
        }
    }
}

static bool multiply_by_panels(const rush_product *p) {
    const int64_t blocks = rush_divide_up(p->m * RUSH_MIN(p->k, DEEPEST_BLOCK), BLOCK);
    const int64_t rows = rush_round_up(rush_divide_up(p->m, blocks), PANEL_ROWS);
    for (int64_t row = 0; row < p->m; row += rows)
        for (int64_t step = 0; step < p->k; step += DEEPEST_BLOCK)
            pass_panels(p, row, RUSH_MIN(rows, p->m - row), step,
                        RUSH_MIN(p->k, step + DEEPEST_BLOCK));
    return true;
}

#endif
