/* The order in which eager's sort leaves equal elements, unless it is asked to be stable. */
#ifndef RUSH_KERNELS_TIES_H
#define RUSH_KERNELS_TIES_H

#include <stdint.h>

enum { RUSH_LONGEST_STABLE = 16 }; /* in rows this short, ties stay as they came */

/* All have room for the row. `keys` are the row's, and `positions` count from 0. */
typedef struct {
    int64_t *keys, *positions, *spare[2];
} rush_tie_work;

/* Turns the `order` of a stable sort into that one, and overwrites the work's arrays. */
void rush_order_ties(int64_t *order, rush_tie_work work, int64_t count);

#endif
