/* The work that goes before all other in a block. Where it stands it would cut the kernels and
 * bands around it in two, and a condition that fails would have to undo the writes before it. */
#include <limits.h>

#include "schedule/schedule.h"

static void note_newest(void *newest, const rush_expr *expr) {
    *(int *)newest = RUSH_MAX(*(int *)newest, expr->newest_symbol);
}

static int newest_symbol_in(const rush_node *node) {
    int newest = -1;
    rush_node_each_expr(node, note_newest, &newest);
    return newest;
}

static bool is_small_draw(const rush_node *node) {
    return rush_op_is(node->op, RUSH_DRAWS) && !node->input_count && newest_symbol_in(node) < 0 &&
           rush_typical_count(&node->sizes) <= RUSH_SMALL_COUNT &&
           (!node->binds || rush_op_is(node->op, RUSH_GPU_ONLY));
}

/* A counter, its value as a number, or a condition on numbers. */
static bool is_bookkeeping(const rush_node *node) {
    switch (node->op) {
    case RUSH_OP_REQUIRE:
    case RUSH_OP_ITEM: return true;
    case RUSH_OP_LOAD:
    case RUSH_OP_PARAMETER:
    case RUSH_OP_CONSTANT:
    case RUSH_OP_FILL: return !node->sizes.rank;
    default: return rush_op_is(node->op, RUSH_POINTWISE) && !node->sizes.rank;
    }
}

/* Marks the bookkeeping that leads from the block's start to a number or a condition. */
static bool *find_bookkeeping(rush_arena *arena, const rush_block *block) {
    bool *possible = RUSH_NEW(arena, bool, block->nodes.count);
    bool *found = RUSH_NEW(arena, bool, block->nodes.count);
    int unbound = INT_MAX; /* symbols are bound in order, so the first that must wait stops all */
    RUSH_EACH (each, block->nodes) {
        const rush_node *node = *each;
        bool early = is_bookkeeping(node) && newest_symbol_in(node) < unbound &&
                     (!node->binds || unbound == INT_MAX);
        for (int k = 0; k < node->input_count; k++) early &= possible[node->inputs[k]->index];
        possible[node->index] = early;
        if (node->binds && !early) unbound = RUSH_MIN(unbound, node->binds->newest_symbol);
        if (node->op == RUSH_OP_RESULT && node->attrs[1]) unbound = -1;
    }
    for (int i = block->nodes.count - 1; i >= 0; i--) {
        const rush_node *node = block->nodes.items[i];
        found[i] |= possible[i] && rush_op_is(node->op, RUSH_NO_TENSOR);
        for (int k = 0; found[i] && k < node->input_count; k++)
            found[node->inputs[k]->index] = true;
    }
    return found;
}

static bool is_small(const rush_node *node) {
    return rush_typical_count(&node->sizes) <= RUSH_SMALL_COUNT;
}

static bool can_be_prepared(const rush_node *node) {
    bool is_source = node->op == RUSH_OP_LOAD || node->op == RUSH_OP_PARAMETER ||
                     node->op == RUSH_OP_CONSTANT || node->op == RUSH_OP_FILL ||
                     node->op == RUSH_OP_IOTA;
    return (is_source || node->op == RUSH_OP_VIEW || rush_op_is(node->op, RUSH_POINTWISE)) &&
           rush_dims_constant(&node->sizes) && is_small(node) && newest_symbol_in(node) < 0;
}

/* Marks the small values that come from inputs alone and are broadcast, like `1 + weight`. */
static bool *find_preparations(rush_arena *arena, const rush_block *block) {
    bool *possible = RUSH_NEW(arena, bool, block->nodes.count);
    bool *found = RUSH_NEW(arena, bool, block->nodes.count);
    RUSH_EACH (each, block->nodes) {
        const rush_node *node = *each;
        possible[node->index] = can_be_prepared(node);
        for (int k = 0; k < node->input_count; k++)
            possible[node->index] &= possible[node->inputs[k]->index];
    }
    for (int i = block->nodes.count - 1; i >= 0; i--) {
        const rush_node *node = block->nodes.items[i];
        bool spreads =
            node->op == RUSH_OP_VIEW && !(rush_dims_constant(&node->sizes) && is_small(node));
        for (int k = 0; (found[i] || spreads) && k < node->input_count; k++)
            found[node->inputs[k]->index] = possible[node->inputs[k]->index];
    }
    return found;
}

bool *rush_find_early(rush_arena *arena, const rush_block *block) {
    bool *early = find_bookkeeping(arena, block);
    const bool *prepared = find_preparations(arena, block);
    bool passed_effect = false, passed_binding = false;
    RUSH_EACH (each, block->nodes) {
        const rush_node *node = *each;
        bool *goes = &early[node->index];
        *goes |= prepared[node->index] ||
                 (!passed_effect && is_small_draw(node) && !(node->binds && passed_binding));
        passed_effect |= !*goes && rush_op_is(node->op, RUSH_EFFECT);
        passed_binding |= !*goes && node->binds;
    }
    return early;
}
