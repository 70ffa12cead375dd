/* Turns what the audit had to assume into tests that a run makes.
 *
 * A block takes its memory, and may make its draws, before any of its nodes run. So what it assumes
 * of earlier numbers is tested in a new block above it. The rest is tested straight after the node
 * that binds the last symbol involved. */
#include <limits.h>
#include <stdlib.h>

#include "passes/prepare.h"
#include "text/parse.h"

static int by_block_and_symbol(const void *first, const void *second) {
    const rush_placed_assumption *a = first, *b = second;
    const int keys[][2] = {
        {a->block->id, b->block->id},
        {a->assumption.condition->newest_symbol, b->assumption.condition->newest_symbol},
        {a->line, b->line},
        {a->assumption.condition->id, b->assumption.condition->id}};
    for (int k = 0; k < RUSH_COUNT_OF(keys); k++)
        if (keys[k][0] != keys[k][1]) return keys[k][0] < keys[k][1] ? -1 : 1;
    return 0;
}

/* The new block takes over the place and the conditions of `block`. */
static rush_block *insert_above(rush_graph *graph, rush_block *block) {
    rush_block *above = rush_block_new(block->parent);
    above->id = ++graph->block_count;
    above->origin = block->origin;
    RUSH_EACH (sibling, block->parent->successors) {
        if (*sibling == block) *sibling = above;
    }
    RUSH_EACH (condition, block->conditions)
        RUSH_PUSH(&above->arena, above->conditions, *condition);
    RUSH_PUSH(&above->arena, above->successors, block);
    block->conditions.count = 0;
    block->parent = above;
    return above;
}

typedef struct {
    rush_placed_assumption *next, *end; /* of one block, by symbol */
    rush_arena arena;
    rush_table required;
} pending;

static bool has_more_before(const pending *work, int symbol) {
    return work->next < work->end && work->next->assumption.condition->newest_symbol < symbol;
}

static void require_before(pending *work, int symbol, rush_block *block) {
    for (; has_more_before(work, symbol); work->next++) {
        const rush_expr *condition = work->next->assumption.condition;
        work->next->block = block;
        if (rush_table_find(&work->required, (uintptr_t)condition, NULL, NULL)) continue;
        rush_table_add(&work->arena, &work->required, (uintptr_t)condition, condition);
        rush_block_append(
            block, &(rush_node){.op = RUSH_OP_REQUIRE, .exprs = &condition, .expr_count = 1});
    }
}

static void require_in(rush_graph *graph, rush_block *block, pending *work) {
    int first_symbol = INT_MAX;
    RUSH_EACH (node, block->nodes) {
        if ((*node)->binds) first_symbol = RUSH_MIN(first_symbol, (*node)->binds->newest_symbol);
    }
    if (has_more_before(work, first_symbol))
        require_before(work, first_symbol, insert_above(graph, block));
    rush_nodes nodes = rush_take_nodes(block);
    RUSH_EACH (node, nodes) {
        rush_put_back(*node);
        if ((*node)->binds) require_before(work, (*node)->binds->newest_symbol + 1, block);
    }
}

void rush_require_assumptions(rush_graph *graph, rush_annotations *annotations) {
    rush_placed_assumption *all = annotations->assumptions.items;
    int count = annotations->assumptions.count;
    if (count) qsort(all, (size_t)count, sizeof *all, by_block_and_symbol);
    for (int first = 0, end = 0; first < count; first = end) {
        rush_block *block = all[first].block;
        while (end < count && all[end].block == block) end++;
        pending work = {.next = all + first, .end = all + end};
        /* A join's parameters have the layouts of the tensors that each jump is found to pass. */
        if (block->parent && !block->is_join) require_in(graph, block, &work);
        rush_arena_free(&work.arena);
    }
    for (rush_block *block = &graph->root; (block = rush_block_next(block));)
        block->depth = block->parent->depth + 1;
}
