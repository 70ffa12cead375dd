/* Rewrites that keep a large kernel's lanes full and its loads contiguous. */
#include "passes/prepare.h"

enum { WORTH_TRANSPOSING = 1 << 14, SHORTEST_SIDE = 16, WORTH_NARROWING = 1 << 11 };

/* The long dimension along which its elements are neighbours, or -1. */
static int contiguous_dim(const rush_node *node) {
    for (int d = 0; d < node->sizes.rank; d++)
        if (rush_is(node->strides.at[d], 1) && rush_typical(node->sizes.at[d]) >= SHORTEST_SIDE)
            return d;
    return -1;
}

static bool reads_across(const rush_node *node, rush_node *input) {
    int along = contiguous_dim(node), other = contiguous_dim(input);
    double count = rush_typical_count(&node->sizes);
    return along >= 0 && other >= 0 && along != other && count >= WORTH_TRANSPOSING &&
           rush_typical(input->strides.at[along]) > SHORTEST_SIDE &&
           rush_dtype_size(input->dtype) > 1 && rush_memory_of(input)->op != RUSH_OP_CONSTANT;
}

/* A kernel would fetch each lane from a cache line of its own, where rush_copy goes by blocks. */
static void transpose_inputs(rush_node *node) {
    static const int64_t by_blocks = 1;
    for (int k = 0; k < node->input_count; k++) {
        rush_node *input = node->inputs[k];
        if (!reads_across(node, input)) continue;
        if (node->op == RUSH_OP_COPY) {
            node->attrs = rush_arena_copy(&node->block->arena, &by_blocks, sizeof by_blocks);
            node->attr_count = 1;
            return;
        }
        node->inputs[k] = rush_copy_apart(input, &node->strides, node);
    }
}

/* A count of true elements fits 32 bits if their number does. */
static void narrow_count(rush_node *sum) {
    const rush_node *cast = sum->inputs[0];
    if (sum->dtype != RUSH_I64 || cast->op != RUSH_OP_CAST || cast->inputs[0]->dtype != RUSH_BOOL ||
        !rush_dims_constant(&cast->sizes))
        return;
    double count = rush_typical_count(&cast->sizes);
    if (count < WORTH_NARROWING || count > INT32_MAX) return;
    rush_node narrow_cast = *cast, narrow_sum = *sum;
    narrow_cast.dtype = narrow_sum.dtype = RUSH_I32;
    narrow_sum.inputs = (rush_node *[]){rush_block_append(sum->block, &narrow_cast)};
    sum->inputs[0] = rush_block_append(sum->block, &narrow_sum);
    sum->op = RUSH_OP_CAST;
    sum->attr_count = 0;
}

void rush_fill_lanes(rush_body *body) {
    rush_nodes nodes = rush_take_nodes(body->block);
    RUSH_EACH (node, nodes) {
        if (rush_op_is((*node)->op, RUSH_POINTWISE)) transpose_inputs(*node);
        if ((*node)->op == RUSH_OP_SUM) narrow_count(*node);
        rush_put_back(*node);
    }
}
