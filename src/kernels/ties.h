/* The order in which eager's sort and topk leave equal elements. */
#ifndef RUSH_KERNELS_TIES_H
#define RUSH_KERNELS_TIES_H

#include <stdint.h>

typedef enum { RUSH_TIES_STABLE, RUSH_TIES_OF_SORT, RUSH_TIES_OF_TOPK } rush_tie_order;

enum { RUSH_LONGEST_STABLE = 16 }; /* in a sort of rows this short, ties stay as they came */

/* All have room for the row. `keys` are the row's, and `positions` count from 0. */
typedef struct {
    int64_t *keys, *positions, *spare[2];
} rush_tie_work;

/* Turns the `order` of a stable sort into the unstable one's, and overwrites the work's arrays. */
void rush_order_ties(int64_t *order, rush_tie_work work, int64_t count);

/* Writes the `wanted` positions that a sorted topk gives, and overwrites the work's arrays. */
void rush_select_top(int64_t *order, rush_tie_work work, int64_t wanted, int64_t count);

#endif
