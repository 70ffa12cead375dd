/* Lowering for a GPU: which operators are lowered there, and those that eager computes otherwise.
 */
#ifndef RUSH_LOWER_GPU_H
#define RUSH_LOWER_GPU_H

#include "lower/lowering.h"

/* Takes the place of `row->lower`. */
bool rush_lower_on_gpu(lowering *ctx, const lowering_row *row);

/* Which elements take the four words of a thread's step. */
typedef enum {
    RUSH_SPREAD_APART,    /* four that lie as many apart as there are threads */
    RUSH_SPREAD_IN_FOURS, /* four neighbours */
    RUSH_SPREAD_ONCE,     /* likewise, with a thread for each four. The values are in (0, 1]. */
} rush_gpu_spread;

/* The values of a draw that is about to be added, as arithmetic on the words of eager's Philox
 * stream. NULL, with nothing drawn, if it is left to the host. */
rush_node *rush_draw_on_gpu(lowering *ctx, const rush_node *draw, rush_gpu_spread spread);

#endif
