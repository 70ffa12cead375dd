/* Convolution keeps a filter or a channel in each lane, so it would transpose every image on the
 * way in and out. Here the images that kernels compute from one another form a family, and a family
 * puts its channels last unless one member cannot. */
#include "passes/prepare.h"

enum { BATCH, CHANNELS, FEWEST_LANES = 16, OUTSIDE = -1 };

typedef struct {
    int *leaders; /* by node index: another of its family, itself, or OUTSIDE */
    bool *stays;  /* it, and for a leader its whole family, keeps the layout */
} families;

static int leader_of(const families *all, int index) {
    while (all->leaders[index] != index)
        index = all->leaders[index] = all->leaders[all->leaders[index]];
    return index;
}

static bool is_member(const families *all, const rush_node *node) {
    return all->leaders[node->index] != OUTSIDE;
}

/* With one pixel, or one value for all pixels, the two layouts are the same. */
static bool has_pixels(const rush_node *node) {
    for (int d = CHANNELS + 1; d < node->sizes.rank; d++)
        if (!rush_is(node->sizes.at[d], 1) && !rush_is(node->strides.at[d], 0)) return true;
    return false;
}

static bool founds_family(const rush_node *node) {
    if (node->op != RUSH_OP_CONVOLUTION) return false;
    double filters = rush_typical(node->sizes.at[CHANNELS]), groups = (double)node->attrs[6];
    bool depthwise = filters == groups && rush_is(node->inputs[1]->sizes.at[CHANNELS], 1);
    return (depthwise ? filters : filters / groups) >= FEWEST_LANES;
}

static bool keeps_channels(const rush_map *map) {
    for (int d = 0; d < map->sizes.rank; d++) {
        if (rush_is(map->sizes.at[d], 1)) continue;
        if (d <= CHANNELS ? map->axis[d] != d : map->axis[d] == BATCH || map->axis[d] == CHANNELS)
            return false;
    }
    return map->sizes.rank > CHANNELS + 1;
}

static bool can_be_member(const rush_node *node) {
    bool mapped =
        node->op == RUSH_OP_VIEW || node->op == RUSH_OP_UPDATE || node->op == RUSH_OP_GATHER;
    if (mapped) return keeps_channels(node->map);
    return rush_op_is(node->op, RUSH_POINTWISE | RUSH_REDUCES) || node->op == RUSH_OP_CONCAT;
}

/* An image from outside that a kernel would have to read across its rows. */
static bool reads_planes(const families *all, const rush_node *node) {
    for (int k = 0; k < node->input_count; k++) {
        const rush_node *input = node->inputs[k];
        if (!is_member(all, input) && has_pixels(input) && input->op != RUSH_OP_EMPTY &&
            rush_typical(input->strides.at[CHANNELS]) > 1 && !rush_is(input->sizes.at[CHANNELS], 1))
            return true;
    }
    return false;
}

static void join(families *all, const rush_node *node) {
    all->leaders[node->index] = founds_family(node) ? node->index : OUTSIDE;
    if (node->op == RUSH_OP_FILTER_GRADIENT || node->op == RUSH_OP_CHECK) return; /* any layout */
    for (int k = node->op == RUSH_OP_CONVOLUTION; k < node->input_count; k++) {
        rush_node *input = node->inputs[k];
        if (!is_member(all, input) || !has_pixels(input)) continue;
        if (!can_be_member(node) || (node->op == RUSH_OP_GATHER && k > 0)) {
            all->stays[input->index] = true;
        } else if (is_member(all, node)) {
            all->leaders[leader_of(all, input->index)] = leader_of(all, node->index);
        } else {
            all->leaders[node->index] = leader_of(all, input->index);
        }
    }
    if (!is_member(all, node)) return;
    if (!has_pixels(node) && node->op != RUSH_OP_VIEW)
        all->leaders[node->index] = OUTSIDE;
    else if (node->op != RUSH_OP_CONVOLUTION && reads_planes(all, node))
        all->stays[node->index] = true;
}

static void put_channels_last(rush_exprs *pool, rush_node *node) {
    if (node->op == RUSH_OP_VIEW) {
        rush_map_address(pool, node->map, &node->inputs[0]->strides, &node->strides);
        return;
    }
    int order[RUSH_MAX_RANK] = {BATCH};
    for (int d = CHANNELS + 1; d < node->sizes.rank; d++) order[d - 1] = d;
    order[node->sizes.rank - 1] = CHANNELS;
    node->strides = rush_dense_strides(pool, &node->sizes, order);
}

void rush_choose_layouts(rush_body *body, rush_exprs *pool) {
    rush_arena arena = {0};
    rush_node *const *nodes = body->block->nodes.items;
    const int count = body->block->nodes.count;
    families all = {RUSH_NEW(&arena, int, count), rush_find_exposed(&arena, body)};
    for (int i = 0; i < count; i++) join(&all, nodes[i]);
    for (int i = 0; i < count; i++)
        if (is_member(&all, nodes[i])) all.stays[leader_of(&all, i)] |= all.stays[i];
    for (int i = 0; i < count; i++)
        if (is_member(&all, nodes[i]) && !all.stays[leader_of(&all, i)])
            put_channels_last(pool, nodes[i]);
    rush_arena_free(&arena);
}
