/* A short reduction over pairs of rows, such as ((points[:, None] - centres) ** 2).sum(-1), has no
 * good loop for the lanes. With the small operand transposed, each lane takes one of its rows. */
#include "passes/prepare.h"

enum {
    FEWEST_ROWS = 8,
    LONGEST_ROW = 32,
    FEWEST_REPEATS = 16,
    MOST_OPERANDS = 16,
    MOST_VISITS = 64
};

static const double WORTH_TURNING = 1 << 14;

typedef struct {
    const int *readers; /* by node index */
    int visits, count;
    rush_node **places[MOST_OPERANDS]; /* where the operands to transpose are read */
} search;

static bool is_small_table(const rush_node *view) {
    return view->op == RUSH_OP_VIEW && rush_is(view->strides.at[view->sizes.rank - 1], 1) &&
           rush_dims_constant(&view->inputs[0]->sizes) &&
           rush_typical_count(&view->inputs[0]->sizes) * FEWEST_REPEATS <=
               rush_typical_count(&view->sizes);
}

/* Returns whether every operand of the formula at `place` could then be read in whole vectors. */
static bool find_tables(search *found, rush_node **place) {
    rush_node *node = *place;
    if (++found->visits > MOST_VISITS) return false;
    if (rush_op_is(node->op, RUSH_POINTWISE) && found->readers[node->index] == 1) {
        for (int k = 0; k < node->input_count; k++)
            if ((!k || node->inputs[k] != node->inputs[k - 1] ||
                 node->inputs[k]->op == RUSH_OP_VIEW) &&
                !find_tables(found, &node->inputs[k]))
                return false;
        return true;
    }
    const rush_expr *stride = node->strides.at[node->sizes.rank - 2];
    if (rush_is(stride, 0) || rush_is(stride, 1)) return true;
    if (!is_small_table(node) || found->count == MOST_OPERANDS) return false;
    found->places[found->count++] = place;
    return true;
}

static rush_node *append_view(rush_exprs *pool, const rush_node *like, rush_node *base,
                              const rush_map *map) {
    rush_node view = *like;
    view.sizes = map->sizes;
    view.inputs = &base;
    view.map = map;
    rush_map_address(pool, map, &base->strides, &view.strides);
    return rush_block_append(like->block, &view);
}

static rush_node *turned(rush_exprs *pool, const rush_node *view) {
    const int last = view->sizes.rank - 1;
    rush_map distinct = *view->map, repeated = rush_map_identity(pool, &view->sizes);
    int order[RUSH_MAX_RANK];
    for (int d = 0; d < view->sizes.rank; d++) {
        order[d] = d < last - 1 ? d : 2 * last - 1 - d;
        if (distinct.axis[d] != RUSH_NO_AXIS) continue;
        distinct.sizes.at[d] = rush_int(pool, 1);
        rush_map_select(pool, &repeated, d, rush_int(pool, 0));
        rush_map_repeat(pool, &repeated, d, view->sizes.at[d]);
    }
    const rush_dims strides = rush_dense_strides(pool, &distinct.sizes, order);
    rush_node *table = append_view(pool, view, view->inputs[0], &distinct);
    return append_view(pool, view, rush_copy_apart(table, &strides, view), &repeated);
}

static bool is_short_reduction(const rush_node *node) {
    if (!rush_op_is(node->op, RUSH_REDUCES)) return false;
    const rush_dims *sizes = &node->inputs[0]->sizes;
    const int last = sizes->rank - 1;
    return last >= 2 && node->attrs[0] == 1 << last && rush_is_constant(sizes->at[last]) &&
           sizes->at[last]->value.i <= LONGEST_ROW &&
           rush_typical(sizes->at[last - 1]) >= FEWEST_ROWS &&
           rush_typical_count(sizes) >= WORTH_TURNING;
}

/* A node that reads a value twice counts once. */
static int *count_readers(rush_arena *arena, const rush_body *body) {
    int *readers = RUSH_NEW(arena, int, body->block->nodes.count);
    RUSH_EACH (node, body->exports) readers[(*node)->index] = 2;
    RUSH_EACH (each, body->block->nodes) {
        rush_node *const *inputs = (*each)->inputs;
        for (int k = 0; k < (*each)->input_count; k++)
            readers[inputs[k]->index] += !k || inputs[k] != inputs[k - 1];
    }
    return readers;
}

void rush_turn_tables(rush_body *body, rush_exprs *pool) {
    rush_arena arena = {0};
    const int *readers = count_readers(&arena, body);
    rush_table wanted = {0}; /* by the place of an operand */
    RUSH_EACH (node, body->block->nodes) {
        if (!is_short_reduction(*node)) continue;
        search found = {.readers = readers};
        if (!find_tables(&found, (*node)->inputs)) continue;
        for (int k = 0; k < found.count; k++)
            rush_table_add(&arena, &wanted, (uintptr_t)found.places[k], *node);
    }
    rush_nodes nodes = rush_take_nodes(body->block);
    RUSH_EACH (node, nodes) {
        for (int k = 0; k < (*node)->input_count; k++) {
            rush_node **place = &(*node)->inputs[k];
            if (rush_table_find(&wanted, (uintptr_t)place, NULL, NULL))
                *place = turned(pool, *place);
        }
        rush_put_back(*node);
    }
    rush_arena_free(&arena);
}
