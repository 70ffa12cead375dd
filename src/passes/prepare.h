/* Passes that fit a body to the CPU's routines and caches. They edit it in place, and may leave
 * nodes that nothing reads. */
#ifndef RUSH_PASSES_PREPARE_H
#define RUSH_PASSES_PREPARE_H

#include "passes/passes.h"

/* A program's inputs that no longer change, and what has been computed from them. It starts zeroed.
 */
typedef struct {
    rush_table inputs; /* their memory, by number */
    rush_block forms;  /* each computation once, so that all blocks share its result */
    rush_table known;
    RUSH_LIST(rush_array) mappings;
} rush_frozen;

/* The memory must hold the input's contents until `inputs` is emptied. */
void rush_freeze_input(rush_frozen *frozen, int input, char *memory);
void rush_frozen_clear(rush_frozen *frozen);

/* Runs all of the passes below. */
void rush_prepare_body(rush_body *body, rush_exprs *pool, rush_frozen *frozen);

/* A matmul with an attribute may skip the widening of its operands from bf16. */
void rush_multiply_in_bf16(rush_body *body);

/* Attention is not computed again beside the same with totals. */
void rush_share_attention(rush_body *body, rush_exprs *pool);

/* Puts the channels last in images that only convolutions and kernels see. */
void rush_choose_layouts(rush_body *body, rush_exprs *pool);

/* An update of most of a copy, or of padding, writes just the border around its region. */
void rush_write_borders(rush_body *body, rush_exprs *pool);

/* A small update that reads other elements of its base, as in x[0] = x[-2], first puts those
 * aside. It can then work in place, where it would have had to copy all of the base. */
void rush_stage_edges(rush_body *body, rush_exprs *pool);

/* Transposes the small operands of a short reduction over pairs of rows. */
void rush_turn_tables(rush_body *body, rush_exprs *pool);

/* Appends a COPY with an attribute, which is never fused, for `reader` to read. */
rush_node *rush_copy_apart(rush_node *source, const rush_dims *strides, const rush_node *reader);

rush_node *rush_append_view(rush_exprs *pool, rush_node *base, rush_map map);

/* Counts in 32 bits, transposes large operands by blocks, and reduces large inputs by fours. */
void rush_fill_lanes(rush_body *body, rush_exprs *pool);

/* By node index: whether its value is the same in every run, and cheap enough to keep. */
bool *rush_find_frozen(rush_arena *arena, const rush_body *body, const rush_frozen *frozen);

/* Gives a matmul or a convolution its weights packed, where they are frozen or that pays anyway. */
void rush_pack_weights(rush_body *body, rush_exprs *pool, const rush_frozen *frozen);

/* Makes constants of what is computed from frozen inputs alone. */
void rush_fold_frozen(rush_body *body, rush_frozen *frozen);

/* By node index: whether its memory is seen outside the plan. */
bool *rush_find_exposed(rush_arena *arena, const rush_body *body);

/* To add nodes in the middle, a pass takes them all out and puts them back one by one. */
static inline rush_nodes rush_take_nodes(rush_block *block) {
    rush_nodes nodes = {block->nodes.items, block->nodes.count, block->nodes.capacity};
    block->nodes.capacity = nodes.count + nodes.count / 8;
    block->nodes.items = RUSH_NEW(&block->arena, rush_node *, block->nodes.capacity);
    block->nodes.count = 0;
    return nodes;
}

static inline void rush_put_back(rush_node *node) {
    node->index = node->block->nodes.count;
    RUSH_PUSH(&node->block->arena, node->block->nodes, node);
}

#endif
