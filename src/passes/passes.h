/* From a recorded block to a body: a closed, simplified copy of it that can be scheduled alone. */
#ifndef RUSH_PASSES_PASSES_H
#define RUSH_PASSES_PASSES_H

#include "ir/graph.h"

typedef RUSH_LIST(rush_node *) rush_nodes;

typedef struct {
    rush_block *block;     /* owns everything here */
    rush_nodes parameters; /* the earlier blocks' nodes that PARAMETER nodes stand for */
    rush_nodes exports;    /* one node of the body for each that was asked for */
    bool may_regroup;      /* another plan may fuse the same work in other ways */
} rush_body;

/* The node in whose memory a view lies. */
static inline rush_node *rush_memory_of(rush_node *node) {
    while (node->op == RUSH_OP_VIEW || node->op == RUSH_OP_FLATTEN) node = node->inputs[0];
    return node;
}

/* Folds constants, merges common subexpressions and copies, and drops dead code. `wanted` are the
 * nodes, of this block or earlier ones, that must outlive it. No two of them, and no two stored
 * values, become one node. */
rush_body rush_simplify(const rush_block *recorded, const rush_nodes *wanted);

/* By node: whether it checks that something is finite which a later check of the block implies. */
bool *rush_find_implied_checks(rush_arena *arena, const rush_block *block);

/* If `node` is small, worth saving and made only of constants, turns it into a CONSTANT whose data
 * lives in `arena`. */
void rush_fold(rush_arena *arena, rush_node *node);

/* The value of a node with constant sizes: a source, a view, a PACK or one that kernels compute.
 * What it computes goes to `memory`. Its `data` is NULL if there was no scratch memory. */
rush_array rush_evaluate(const rush_node *node, const rush_array *inputs, char *memory);

bool rush_node_is_static(const rush_node *node); /* all of its expressions are constants */

#endif
