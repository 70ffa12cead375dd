/* Rewrites that keep a large kernel's lanes full and its loads contiguous. */
#include "passes/prepare.h"

enum { WORTH_TRANSPOSING = 1 << 14, SHORTEST_SIDE = 16, WORTH_NARROWING = 1 << 11 };
enum { WORTH_QUARTERING = 1 << 13, FEWEST_QUARTERED = 256, LONG_COLUMN = 32, MOST_VISITS = 16 };

/* The long dimension along which its elements are neighbours, or -1. */
static int contiguous_dim(const rush_node *node) {
    for (int d = 0; d < node->sizes.rank; d++)
        if (rush_is(node->strides.at[d], 1) && rush_typical(node->sizes.at[d]) >= SHORTEST_SIDE)
            return d;
    return -1;
}

static bool reads_across(const rush_node *node, rush_node *input) {
    int along = contiguous_dim(node), other = contiguous_dim(input);
    double count = rush_typical_count(&input->sizes);
    return along >= 0 && other >= 0 && along != other && count >= WORTH_TRANSPOSING &&
           rush_typical(input->strides.at[along]) >= SHORTEST_SIDE &&
           rush_dtype_size(input->dtype) > 1 && rush_memory_of(input)->op != RUSH_OP_CONSTANT;
}

/* Strides without gaps for a part of the node, in the node's own order. */
static rush_dims strides_of_part(rush_exprs *pool, const rush_node *node, const rush_dims *sizes) {
    int order[RUSH_MAX_RANK];
    for (int d = 0; d < sizes->rank; d++) {
        int place = d;
        for (; place &&
               rush_typical(node->strides.at[order[place - 1]]) < rush_typical(node->strides.at[d]);
             place--)
            order[place] = order[place - 1];
        order[place] = d;
    }
    return rush_dense_strides(pool, sizes, order);
}

/* A kernel would fetch each lane from a cache line of its own, where rush_copy goes by blocks. */
static void transpose_inputs(rush_exprs *pool, rush_node *node) {
    static const int64_t by_blocks = 1;
    for (int k = 0; k < node->input_count; k++) {
        rush_node *input = node->inputs[k];
        if (!reads_across(node, input)) continue;
        if (node->op == RUSH_OP_COPY) {
            node->attrs = rush_arena_copy(&node->block->arena, &by_blocks, sizeof by_blocks);
            node->attr_count = 1;
            return;
        }
        const rush_dims strides =
            node->op == RUSH_OP_CONCAT ? strides_of_part(pool, node, &input->sizes) : node->strides;
        node->inputs[k] = rush_copy_apart(input, &strides, node);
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

/* Whether a few cheap steps lead to the value from memory that this body does not write. */
static bool is_barely_computed(const rush_node *node, int steps) {
    if (node->op == RUSH_OP_LOAD || node->op == RUSH_OP_PARAMETER || node->op == RUSH_OP_FILL)
        return true;
    if (node->op == RUSH_OP_VIEW) return is_barely_computed(node->inputs[0], steps);
    if (steps == 0 || !rush_op_is(node->op, RUSH_POINTWISE) || rush_op_is(node->op, RUSH_COSTLY) ||
        node->op == RUSH_OP_MUL)
        return false;
    for (int k = 0; k < node->input_count; k++)
        if (!is_barely_computed(node->inputs[k], steps - 1)) return false;
    return true;
}

/* The outermost reduced dimension that can be cut in quarters, or -1. */
static int quartered_dim(const rush_node *reduction) {
    const rush_node *x = reduction->inputs[0];
    int found = -1;
    for (int d = 0; d < x->sizes.rank; d++) {
        if (!(reduction->attrs[0] >> d & 1) || x->sizes.at[d]->value.i % 4) continue;
        const double stride = rush_typical(x->strides.at[d]);
        if (x->sizes.at[d]->value.i >= (stride == 1 ? FEWEST_QUARTERED : 8) &&
            (found < 0 || stride > rush_typical(x->strides.at[found])))
            found = d;
    }
    return found;
}

/* A plain reduction waits for its one accumulator, and widens each term of a sum. So four terms
 * are combined first, in pairs, which keeps a sum of equal terms exact. */
static void reduce_by_fours(rush_exprs *pool, rush_node *reduction) {
    rush_node *x = reduction->inputs[0];
    const int rank = x->sizes.rank;
    if (rank == RUSH_MAX_RANK || !rush_dims_constant(&x->sizes) ||
        rush_typical_count(&x->sizes) < WORTH_QUARTERING || !is_barely_computed(x, 3))
        return;
    const int dim = quartered_dim(reduction);
    const double terms = rush_typical_count(&x->sizes) / rush_typical_count(&reduction->sizes);
    const int along = contiguous_dim(x);
    /* Columns are reduced by blocks only if they are long, which a quarter would not be. */
    const bool loses_blocks = along >= 0 && !(reduction->attrs[0] >> along & 1) &&
                              terms >= LONG_COLUMN && terms < 4 * LONG_COLUMN;
    /* The printer adds up successive vectors, which needs no more streams. */
    const bool is_printed_so =
        reduction->op == RUSH_OP_SUM && reduction->dtype == RUSH_F32 && along >= 0 &&
        (!(reduction->attrs[0] >> along & 1) || x->sizes.at[along]->value.i >= FEWEST_QUARTERED);
    if (dim < 0 || loses_blocks || is_printed_so) return;
    rush_map quarters = rush_map_identity(pool, &x->sizes);
    quarters.sizes.at[dim] = rush_int(pool, x->sizes.at[dim]->value.i / 4);
    rush_map_repeat(pool, &quarters, rank, rush_int(pool, 4));
    quarters.axis[rank] = dim;
    quarters.step[rank] = quarters.sizes.at[dim];
    rush_node fours = *reduction;
    fours.sizes = quarters.sizes;
    fours.sizes.at[rank] = rush_int(pool, 1);
    fours.strides = rush_dense_strides(pool, &fours.sizes, NULL);
    fours.inputs = (rush_node *[]){rush_append_view(pool, x, quarters)};
    fours.attrs = (int64_t[]){1 << rank};
    rush_map flat = rush_map_identity(pool, &fours.sizes);
    rush_map_select(pool, &flat, rank, rush_int(pool, 0));
    reduction->inputs[0] = rush_append_view(pool, rush_block_append(x->block, &fours), flat);
}

/* Sums over the same loops share a kernel, and there hide each other's waiting. */
static uint64_t key_of_loops(const rush_node *reduction) {
    const rush_dims *sizes = &reduction->inputs[0]->sizes;
    return rush_hash_bytes((uint64_t)reduction->attrs[0], (const void *)sizes->at,
                           sizeof(void *) * (size_t)sizes->rank);
}

static bool depends_on_order(const rush_node *reduction) {
    return rush_is_floating(reduction->dtype) &&
           (reduction->op == RUSH_OP_SUM || reduction->op == RUSH_OP_PRODUCT);
}

/* Whether it waits for another reduction, as a variance does for its mean. */
static bool follows_reduction(const rush_node *node, int *budget) {
    for (int k = 0; k < node->input_count && --*budget > 0; k++) {
        const rush_node *input = node->inputs[node->input_count - 1 - k];
        if (rush_op_is(input->op, RUSH_REDUCES) || follows_reduction(input, budget)) return true;
    }
    return false;
}

void rush_fill_lanes(rush_body *body, rush_exprs *pool) {
    rush_arena arena = {0};
    rush_table seen = {0}, shared = {0};
    RUSH_EACH (node, body->block->nodes) {
        if (!rush_op_is((*node)->op, RUSH_REDUCES) || follows_reduction(*node, &(int){MOST_VISITS}))
            continue;
        const uint64_t key = key_of_loops(*node);
        rush_table *table = rush_table_find(&seen, key, NULL, NULL) ? &shared : &seen;
        if (!rush_table_find(table, key, NULL, NULL)) rush_table_add(&arena, table, key, *node);
    }
    rush_nodes nodes = rush_take_nodes(body->block);
    RUSH_EACH (node, nodes) {
        if (rush_op_is((*node)->op, RUSH_POINTWISE) || (*node)->op == RUSH_OP_CONCAT)
            transpose_inputs(pool, *node);
        if ((*node)->op == RUSH_OP_SUM) narrow_count(*node);
        if (rush_op_is((*node)->op, RUSH_REDUCES) &&
            !(depends_on_order(*node) &&
              (body->may_regroup || rush_table_find(&shared, key_of_loops(*node), NULL, NULL))))
            reduce_by_fours(pool, *node);
        rush_put_back(*node);
    }
    rush_arena_free(&arena);
}
