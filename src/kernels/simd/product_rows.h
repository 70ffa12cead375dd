/* The product by rows: cuts the operands into blocks that fit the caches, and feeds the tiles.
 * b is packed into panels unless it is small or used only once; a is mostly read where it lies. */
#ifndef RUSH_KERNELS_SIMD_PRODUCT_ROWS_H
#define RUSH_KERNELS_SIMD_PRODUCT_ROWS_H

#include "kernels/simd/product_copy.h"
#include "kernels/simd/product_tile.h"
#include "support/scratch.h"

enum { STRETCH = 512 };

/* Such a product mostly writes, so it takes c a few whole rows at a time. */
static bool is_shallow(const rush_product *p) { return p->k <= 8; }

/* A block of b. A buffer is NULL where its operand is used in place. */
typedef struct {
    int64_t step, column, depth, width;
    real *packed_a, *packed_b, *staged_c;
} block;

static bool needs_packed_b(const rush_product *p) {
    if (p->b.across != 1) return true;
    return !is_shallow(p) && p->m > 2 * NARROW_ROWS && p->n > PANEL && p->run * p->b.down > NEAR;
}

/* A transposed a offers a tile only a few elements of each cache line, at a stride that tends to
 * map all of those lines to the same few sets. */
static bool needs_packed_a(const rush_product *p) {
    return !is_shallow(p) && p->a.down == 1 && p->m > ROW_BLOCK && p->n > PANEL &&
           p->run * p->a.across > 4 * NEAR;
}

static rush_matrix panel_of(const rush_product *p, const block *at, int64_t column) {
    if (!at->packed_b) return corner(&p->b, at->step, at->column + column);
    int64_t width = RUSH_MIN(PANEL, rush_round_up(at->width - column, LANES));
    return (rush_matrix){at->packed_b + column * at->depth, width, 1};
}

static void pack_b(const rush_product *p, const block *at) {
    /* Contiguous rows are read a few at a time and to their ends, which the prefetcher follows. */
    int64_t together = p->b.across == 1 ? 4 : at->depth;
    for (int64_t step = 0; step < at->depth; step += together) {
        for (int64_t j = 0; j < at->width; j += PANEL) {
            rush_matrix panel = panel_of(p, at, j);
            copy_into_rows(corner(&panel, step, 0), corner(&p->b, at->step + step, at->column + j),
                           RUSH_MIN(together, at->depth - step), RUSH_MIN(PANEL, at->width - j));
        }
    }
}

/* The tiles prefetch an operand that is too large for the cache: a's rows, one tile ahead... */
static upcoming next_of_a(const rush_product *p, int64_t row, int64_t rows, int64_t step) {
    int64_t next = row + NARROW_ROWS;
    if (p->a.across != 1 || next >= p->m) return (upcoming){0};
    return upcoming_rows(corner(&p->a, next, step), RUSH_MIN(rows, p->m - next), rows);
}

/* ...or else b's next block. The panel at `j` takes as many of its rows or columns as it is wide.
 */
static upcoming next_of_b(const rush_product *p, const block *at, int64_t rows, int64_t step,
                          int64_t j) {
    bool deeper = at->step + at->depth < p->k;
    int64_t column = deeper ? at->column : at->column + at->width;
    step += deeper ? at->step + at->depth : 0;
    if (p->b.down == 1 && column + j < p->n && step < p->k)
        return upcoming_rows(rush_transposed(corner(&p->b, step, column + j)),
                             RUSH_MIN(PANEL, p->n - column - j), rows);
    if (p->b.across == 1 && column < p->n && step + j < p->k)
        return upcoming_rows(corner(&p->b, step + j, column), RUSH_MIN(PANEL, p->k - step - j),
                             rows);
    return (upcoming){0};
}

static void multiply_row_block(const rush_product *p, const block *at, int64_t row, int64_t rows) {
    rush_matrix result = corner(&p->c, row, at->column), c = result;
    if (at->staged_c) {
        c = (rush_matrix){at->staged_c, rush_round_up(at->width, LANES), 1};
        if (at->step > 0) copy_matrix(&c, &result, rows, at->width);
    }
    for (int64_t step = 0; step < at->depth; step += p->run) {
        int64_t depth = RUSH_MIN(p->run, at->depth - step);
        rush_matrix a = corner(&p->a, row, at->step + step);
        if (at->packed_a) {
            copy_rows((rush_matrix){at->packed_a, ROW_BLOCK, 1}, rush_transposed(a), depth, rows);
            a = (rush_matrix){at->packed_a, 1, ROW_BLOCK};
        }
        const int64_t width =
            at->packed_b || (p->m > ROW_BLOCK && !is_shallow(p)) ? PANEL : at->width;
        for (int64_t j = 0; j < at->width; j += width) {
            rush_matrix b = panel_of(p, at, j);
            strip part = strip_of(a, corner(&b, step, 0), corner(&c, 0, j), rows,
                                  RUSH_MIN(width, at->width - j), depth);
            part.accumulates = at->step + step > 0;
            if (p->m * p->k > BLOCK) {
                if (j == 0) part.ahead = next_of_a(p, row, rows, at->step + step);
            } else if (row == 0 && at->packed_b && p->n * p->k > BLOCK) {
                part.ahead = next_of_b(p, at, rows, step, j);
            }
            multiply_strip(&part);
        }
    }
    if (at->staged_c) copy_matrix(&result, &c, rows, at->width);
}

static void multiply_blocks(const rush_product *p, block at) {
    const int64_t depth = at.depth, width = at.width;
    int64_t height = ROW_BLOCK;
    if (is_shallow(p) && !at.staged_c)
        height = p->k <= 2 && width >= RUSH_LONGEST_RUN ? 1 : PANEL_ROWS;
    for (at.column = 0; at.column < p->n; at.column += width) {
        at.width = RUSH_MIN(width, p->n - at.column);
        for (at.step = 0; at.step < p->k; at.step += depth) {
            at.depth = RUSH_MIN(depth, p->k - at.step);
            if (at.packed_b) pack_b(p, &at);
            for (int64_t row = 0; row < p->m; row += height)
                multiply_row_block(p, &at, row, RUSH_MIN(height, p->m - row));
        }
    }
}

static bool multiply_by_runs(const rush_product *p) {
    const bool has_long_rows = is_shallow(p) && p->n >= RUSH_LONGEST_RUN;
    if ((p->n <= PANEL || p->k * p->b.down <= NEAR / 8) && p->k <= p->run && p->b.across == 1 &&
        p->c.across == 1 && !has_long_rows) {
        strip whole = strip_of(p->a, p->b, p->c, p->m, p->n, p->k);
        multiply_strip(&whole);
        return true;
    }
    bool packs_a = needs_packed_a(p), packs_b = needs_packed_b(p), stages_c = p->c.across != 1;
    block at = {.depth = p->k, .width = p->n};
    if (packs_b || stages_c || p->m > ROW_BLOCK) {
        /* Wide blocks read a less often. If a is in the cache, small ones leave room for the next.
         */
        bool cached_a = p->m * p->k <= BLOCK;
        int64_t widest = !cached_a          ? BLOCK / RUSH_LONGEST_RUN
                         : p->b.across == 1 ? RUSH_LONGEST_RUN
                                            : PANEL;
        int64_t room = cached_a ? RUSH_LONGEST_RUN * RUSH_LONGEST_RUN : BLOCK;
        at.width = RUSH_MIN(rush_round_up(p->n, LANES), widest);
        if (at.width * p->k > room) at.depth = room / (at.width * p->run) * p->run;
    }
    if (!packs_a && !packs_b && !stages_c) {
        multiply_blocks(p, at);
        return true;
    }
    int64_t a_size = packs_a ? ROW_BLOCK * p->run : 0, b_size = packs_b ? at.depth * at.width : 0;
    int64_t c_size = stages_c ? ROW_BLOCK * at.width : 0;
    rush_scratch_mark mark = rush_scratch_save();
    real *memory = rush_scratch_take(sizeof(real) * (size_t)(a_size + b_size + c_size));
    if (!memory) return false;
    if (packs_a) at.packed_a = memory;
    if (packs_b) at.packed_b = memory + a_size;
    if (stages_c) at.staged_c = memory + a_size + b_size;
    multiply_blocks(p, at);
    rush_scratch_restore(mark);
    return true;
}

/* Short runs would be too many to add up accurately, so each stretch of them has a subtotal. */
static bool multiply_by_stretches(const rush_product *p) {
    const int64_t pitch = rush_round_up(p->n, LANES), size = p->m * pitch;
    const size_t bytes = 2 * sizeof(real) * (size_t)size;
    rush_scratch_mark mark = rush_scratch_save();
    real *total = rush_scratch_take(bytes);
    if (!total) return false;
    memset(total, 0, bytes);
    real *subtotal = total + size;
    bool done = true;
    for (int64_t step = 0; done && step < p->k; step += STRETCH) {
        done = multiply_by_runs(&(rush_product){corner(&p->a, 0, step),
                                                corner(&p->b, step, 0),
                                                {subtotal, pitch, 1},
                                                p->m,
                                                p->n,
                                                RUSH_MIN(STRETCH, p->k - step),
                                                p->run});
        for (int64_t i = 0; i < size; i += LANES)
            store(total + i, load(total + i) + load(subtotal + i));
    }
    copy_matrix(&p->c, &(rush_matrix){total, pitch, 1}, p->m, p->n);
    rush_scratch_restore(mark);
    return done;
}

static bool multiply_by_rows(const rush_product *p) {
    return p->run < RUSH_LONGEST_RUN && p->k > RUSH_MOST_SHORT_TERMS ? multiply_by_stretches(p)
                                                                     : multiply_by_runs(p);
}

#endif
