/* y = x.clone(); y[1:-1] = ... would write most of y twice, and so would padding or y[0] = y[1]. */
#include "passes/prepare.h"

static const double WORTH_A_BORDER = 1 << 15;

/* The size of a region that is a box with the base's own axes; else 0. */
static double box_count(const rush_node *update) {
    const rush_map *map = update->map;
    if (map->sizes.rank != update->sizes.rank || !rush_node_is_static(update)) return 0;
    for (int d = 0; d < map->sizes.rank; d++)
        if (!rush_is(map->sizes.at[d], 1) && (map->axis[d] != d || !rush_is(map->step[d], 1)))
            return 0;
    return rush_typical_count(&map->sizes);
}

/* What the base is a copy of, if it need not be made at all. Only a source that is there anyway
 * qualifies: any other would have to be put in memory for the border's sake. */
static rush_node *original_of(rush_node *base, const bool *exposed) {
    if (base->op == RUSH_OP_COPY && !exposed[base->index]) {
        rush_node *source = base->inputs[0];
        bool lies_there = source->op == RUSH_OP_LOAD || source->op == RUSH_OP_PARAMETER;
        if (lies_there && rush_dims_equal(&source->strides, &base->strides)) return source;
    }
    return base->op == RUSH_OP_VIEW && base->inputs[0]->op == RUSH_OP_FILL ? base : NULL;
}

static rush_node *copy_region(rush_exprs *pool, rush_node *target, rush_node *original,
                              const rush_map *region) {
    rush_node view = {.op = RUSH_OP_VIEW,
                      .dtype = target->dtype,
                      .sizes = region->sizes,
                      .inputs = &original,
                      .input_count = 1,
                      .origin = target->origin};
    rush_map map = *region;
    if (original->op == RUSH_OP_VIEW) {
        map = rush_map_compose(pool, original->map, region);
        original = original->inputs[0];
    }
    view.map = &map;
    rush_map_address(pool, &map, &original->strides, &view.strides);
    rush_node update = *target;
    update.op = RUSH_OP_UPDATE;
    update.inputs = (rush_node *[]){target, rush_block_append(target->block, &view)};
    update.input_count = 2;
    update.map = region;
    return rush_block_append(target->block, &update);
}

/* Each dimension in turn loses the slabs before and after the region. */
static rush_node *border_of(rush_exprs *pool, const rush_node *update, rush_node *original) {
    rush_node *border = rush_block_append(update->block, &(rush_node){.op = RUSH_OP_EMPTY,
                                                                      .dtype = update->dtype,
                                                                      .sizes = update->sizes,
                                                                      .strides = update->strides,
                                                                      .origin = update->origin});
    const rush_expr *zero = rush_int(pool, 0), *one = rush_int(pool, 1);
    rush_map rest = rush_map_identity(pool, &update->sizes);
    for (int d = 0; d < update->sizes.rank; d++) {
        const rush_expr *first = update->map->start.at[d], *count = update->map->sizes.at[d];
        const rush_expr *end = rush_add(pool, first, count);
        const rush_expr *const slabs[2][2] = {{zero, first},
                                              {end, rush_sub(pool, update->sizes.at[d], end)}};
        for (int side = 0; side < 2; side++) {
            if (slabs[side][1] == zero) continue;
            rush_map slab = rest;
            rush_map_slice(pool, &slab, d, slabs[side][0], slabs[side][1], one);
            border = copy_region(pool, border, original, &slab);
        }
        rush_map_slice(pool, &rest, d, first, count, one);
    }
    return border;
}

void rush_write_borders(rush_body *body, rush_exprs *pool) {
    rush_arena arena = {0};
    const bool *exposed = rush_find_exposed(&arena, body);
    rush_node **originals = RUSH_NEW(&arena, rush_node *, body->block->nodes.count);
    rush_node **skipped = RUSH_NEW(&arena, rush_node *, body->block->nodes.count);
    RUSH_EACH (each, body->block->nodes) {
        rush_node *node = *each;
        if (node->op != RUSH_OP_UPDATE) continue;
        double region = box_count(node);
        if (region < WORTH_A_BORDER || 2 * region < rush_typical_count(&node->sizes)) continue;
        rush_node *base = node->inputs[0];
        originals[node->index] = original_of(base, exposed);
        if (base->op == RUSH_OP_COPY) skipped[base->index] = originals[node->index];
    }
    RUSH_EACH (node, body->block->nodes) {
        rush_node **base = (*node)->inputs;
        if ((*node)->op == RUSH_OP_VIEW && skipped[(*base)->index]) *base = skipped[(*base)->index];
    }
    rush_nodes nodes = rush_take_nodes(body->block);
    RUSH_EACH (node, nodes) {
        rush_node *original = originals[node - nodes.items];
        if (original) (*node)->inputs[0] = border_of(pool, *node, original);
        rush_put_back(*node);
    }
    rush_arena_free(&arena);
}

/* Whether the formula of `value` reads other elements of the update's base than it writes. */
static bool reads_elsewhere(const rush_node *update, const rush_node *value, int *budget) {
    if (value->op == RUSH_OP_VIEW && value->inputs[0] == update->inputs[0])
        return !rush_map_equal(value->map, update->map);
    if (value->op != RUSH_OP_VIEW && !rush_op_is(value->op, RUSH_POINTWISE)) return false;
    for (int k = 0; k < value->input_count && --*budget > 0; k++)
        if (reads_elsewhere(update, value->inputs[k], budget)) return true;
    return false;
}

static bool is_edge(const rush_node *update) {
    enum { WORTH_A_STEP = 1 << 11, MOST_VISITS = 64 };
    const double whole = rush_typical_count(&update->sizes);
    return whole >= WORTH_A_STEP && 4 * rush_typical_count(&update->map->sizes) <= whole &&
           reads_elsewhere(update, update->inputs[1], &(int){MOST_VISITS});
}

void rush_stage_edges(rush_body *body, rush_exprs *pool) {
    rush_nodes nodes = rush_take_nodes(body->block);
    RUSH_EACH (each, nodes) {
        rush_node *node = *each;
        if (node->op == RUSH_OP_UPDATE && is_edge(node)) {
            const rush_dims strides = rush_dense_strides(pool, &node->inputs[1]->sizes, NULL);
            node->inputs[1] = rush_copy_apart(node->inputs[1], &strides, node);
        }
        rush_put_back(node);
    }
}
