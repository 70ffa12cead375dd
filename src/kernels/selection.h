/* The vector kernels behind rush_rank and rush_nonzero. */
#ifndef RUSH_KERNELS_SELECTION_H
#define RUSH_KERNELS_SELECTION_H

#include "kernels/rows.h"
#include "kernels/ties.h"
#include "support/isa.h"

/* Writes the first `wanted` positions of each row's sort. False if memory ran out. */
typedef bool rush_row_ranker(int64_t *positions, const rush_rows *rows, int64_t wanted,
                             bool descending, rush_tie_order ties);
RUSH_DECLARE_PER_ISA(rush_row_ranker, rush_rank_rows);

/* Writes the positions of the first `wanted` bytes that are not zero. */
typedef void rush_mask_compactor(int64_t *positions, int64_t wanted, const uint8_t *mask,
                                 int64_t length);
RUSH_DECLARE_PER_ISA(rush_mask_compactor, rush_compact_mask);

/* A row is filtered before it is sorted when so few of its positions are wanted. */
static inline bool rush_filter_pays(int64_t length, int64_t wanted) {
    return length >= 48 && wanted <= length / 4;
}

#endif
