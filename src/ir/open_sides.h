/* The sides of a block's decisions on which no successor has been recorded. */
#ifndef RUSH_IR_OPEN_SIDES_H
#define RUSH_IR_OPEN_SIDES_H

#include "ir/graph.h"

/* A run finds no successor if it meets the first `known` conditions of `ways`, which they share,
 * and fails the next of each. No two of those are the same. */
typedef void rush_side_visitor(void *context, const rush_block *const *ways, int count, int known);

/* Returns how many there are. `visit` may be NULL. */
int rush_each_open_side(const rush_block *block, rush_side_visitor *visit, void *context);

#endif
