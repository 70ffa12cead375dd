/* Merging two equal nodes keeps the first one's value alive until the second is read. Across a
 * backward pass that could hold a value of every layer which eager computes again. */
#ifndef RUSH_PASSES_REUSE_H
#define RUSH_PASSES_REUSE_H

#include "ir/graph.h"

/* What the value counts for when memory is weighed; 0 if it is too small to matter. */
double rush_assumed_bytes(const rush_node *node);

/* A zeroed budget has spent nothing. */
typedef struct {
    RUSH_LIST(double) charges; /* by node index */
    double spent, largest;
    int last_routine; /* the index of the last large result that no kernel computes */
} rush_reuse_budget;

/* Whether `known` may stand for an equal node at the present end of its block. */
bool rush_may_reuse(rush_arena *arena, rush_reuse_budget *budget, const rush_node *known);

#endif
