/* Padding by a constant, and by repeating or mirroring the edges. */
#include "lower/lowering.h"

/* The image is the first argument, or the second of a gradient. */
static int image_position(const lowering *ctx) { return tensor_at(ctx, 1) != NULL; }

static int first_padded_dim(const lowering *ctx) {
    return tensor_at(ctx, 0)->sizes.rank - rush_arg_at(ctx, image_position(ctx) + 1)->count / 2;
}

/* The list holds a pair for each dimension, from the last one backwards. */
static const rush_expr *padding(lowering *ctx, int dim, bool after) {
    const rush_arg *list = rush_arg_at(ctx, image_position(ctx) + 1);
    int place = 2 * (tensor_at(ctx, 0)->sizes.rank - 1 - dim) + after;
    return place < list->count ? list->items[place].number : integer(ctx, 0);
}

static rush_dims padded_sizes(lowering *ctx) {
    rush_dims sizes = tensor_at(ctx, image_position(ctx))->sizes;
    for (int d = first_padded_dim(ctx); d < sizes.rank; d++) {
        sizes.at[d] =
            plus(ctx, sizes.at[d], plus(ctx, padding(ctx, d, false), padding(ctx, d, true)));
        if (!decide(ctx, positive(ctx, sizes.at[d]))) ctx->declined = true;
    }
    return sizes;
}

/* Negative padding crops. */
static bool lower_constant_pad(lowering *ctx) {
    rush_node *x = input(ctx, 0);
    const rush_expr *zero = integer(ctx, 0);
    rush_dims sizes = padded_sizes(ctx), before = {.rank = sizes.rank};
    for (int d = 0; d < sizes.rank; d++) {
        const rush_expr *first = minus(ctx, zero, lesser(ctx, padding(ctx, d, false), zero));
        const rush_expr *end = plus(ctx, x->sizes.at[d], lesser(ctx, padding(ctx, d, true), zero));
        if (!decide(ctx, at_most(ctx, first, end))) return false;
        x = rush_narrow(ctx, x, d, first, minus(ctx, end, first));
        before.at[d] = greater(ctx, padding(ctx, d, false), zero);
    }
    return give(ctx, rush_surround(ctx, x, scalar_at(ctx, 2), &before, &sizes));
}

/* Edges ---------------------------------------------------------------------------------------- */

enum { REPLICATE, REFLECT };

static bool has_fixed_borders(lowering *ctx, int dim) {
    for (int after = 0; after < 2; after++)
        if (!rush_is_constant(padding(ctx, dim, after)) || padding(ctx, dim, after)->value.i < 0)
            return false;
    return true;
}

/* The conditions under which eager pads an image's edges. */
static bool has_edges(lowering *ctx, const rush_dims *image) {
    rush_need(ctx, positive(ctx, image->at[first_padded_dim(ctx) - 1]));
    for (int d = first_padded_dim(ctx); d < image->rank; d++) {
        const rush_expr *reach = integer(ctx, 0);
        for (int after = 0; after < 2 && ctx->variant == REFLECT; after++)
            reach = greater(ctx, reach, padding(ctx, d, after));
        if (!decide(ctx, below(ctx, reach, image->at[d]))) return false;
    }
    return !ctx->declined;
}

/* The elements of the image that one border shows, in its order. A repeated one comes once. */
static rush_map edge_of(lowering *ctx, const rush_dims *image, int dim, bool after) {
    const rush_expr *one = integer(ctx, 1), *last = minus(ctx, image->at[dim], one);
    const rush_expr *width = padding(ctx, dim, after);
    rush_map edge = rush_map_identity(ctx->pool, image);
    if (ctx->variant == REFLECT)
        rush_map_slice(ctx->pool, &edge, dim, after ? minus(ctx, last, one) : width, width,
                       integer(ctx, -1));
    else
        rush_map_slice(ctx->pool, &edge, dim, after ? last : integer(ctx, 0), one, one);
    return edge;
}

/* Unlike `abs`, this keeps an index that all lanes share a scalar. */
static rush_node *distance(lowering *ctx, rush_node *a, rush_node *b) {
    return max_of(ctx, sub(ctx, a, b), sub(ctx, b, a));
}

/* Pads the dimensions before `end`. A gather clamps its indices, as replication asks for. */
static rush_node *picked_up_to(lowering *ctx, rush_node *x, rush_dims sizes, int end) {
    rush_node *indices[RUSH_MAX_RANK] = {0};
    for (int d = first_padded_dim(ctx); d < end; d++) {
        rush_node *place = rush_coordinate(ctx, &sizes, d);
        rush_node *before = index_of(ctx, padding(ctx, d, false));
        rush_node *last = index_of(ctx, minus(ctx, x->sizes.at[d], integer(ctx, 1)));
        indices[d] = ctx->variant == REPLICATE
                         ? sub(ctx, place, before)
                         : sub(ctx, last, distance(ctx, last, distance(ctx, place, before)));
    }
    return rush_pick(ctx, x, &sizes, indices);
}

/* Whole rows are picked, and joined with their borders, so that no lane needs an index. */
static bool lower_edge_pad(lowering *ctx) {
    enum { WORTH_MORE_KERNELS = 1 << 11 };
    rush_node *x = input(ctx, 0), *parts[3];
    rush_dims sizes = padded_sizes(ctx);
    const int last = sizes.rank - 1;
    if (!has_edges(ctx, &x->sizes)) return false;
    if (!has_fixed_borders(ctx, last) || rush_typical_count(&sizes) < WORTH_MORE_KERNELS)
        return give(ctx, picked_up_to(ctx, x, sizes, sizes.rank));
    int count = 0;
    for (int part = 0; part < 3; part++) {
        rush_node *columns = x;
        sizes.at[last] = part == 1 ? x->sizes.at[last] : padding(ctx, last, part);
        if (rush_is(sizes.at[last], 0)) continue;
        if (part != 1) {
            const rush_map edge = edge_of(ctx, &x->sizes, last, part);
            rush_dims border = x->sizes;
            border.at[last] = sizes.at[last];
            columns = expand(ctx, rush_view(ctx->trace, x, &edge), &border);
        }
        if (!(parts[count++] = picked_up_to(ctx, columns, sizes, last))) return false;
    }
    return give(ctx, rush_concat(ctx->trace, parts, count, last));
}

/* Crops the dimensions from `dim` on, and adds each border to the elements that it shows. */
static rush_node *folded_from(lowering *ctx, rush_node *gradient, int dim) {
    if (dim == gradient->sizes.rank) return gradient;
    const rush_expr *size = tensor_at(ctx, 1)->sizes.at[dim], *before = padding(ctx, dim, false);
    rush_node *sums = folded_from(ctx, rush_narrow(ctx, gradient, dim, before, size), dim + 1);
    for (int after = 0; after < 2; after++) {
        const rush_expr *width = padding(ctx, dim, after);
        if (rush_is(width, 0)) continue;
        const rush_expr *first = after ? plus(ctx, before, size) : integer(ctx, 0);
        rush_node *border = rush_narrow(ctx, gradient, dim, first, width);
        if (ctx->variant == REPLICATE) border = sum_over(ctx, border, 1U << dim);
        const rush_map edge = edge_of(ctx, &sums->sizes, dim, after);
        border = add(ctx, rush_view(ctx->trace, sums, &edge), folded_from(ctx, border, dim + 1));
        sums = rush_update(ctx->trace, sums, &edge, border);
    }
    return sums;
}

/* Each border is a pass over memory. With the channels last, eager takes one for all of them. */
static bool borders_are_slower(lowering *ctx) {
    enum { MOST_CACHED = 1 << 18 };
    const rush_tensor *gradient = tensor_at(ctx, 0), *image = tensor_at(ctx, 1);
    return ctx->variant == REFLECT && rush_has_channels_last(image) &&
           rush_typical_count(&gradient->sizes) > 2 * rush_typical_count(&image->sizes) &&
           rush_host_is_quicker(ctx, element_count(ctx, &gradient->sizes), MOST_CACHED);
}

static bool lower_edge_pad_backward(lowering *ctx) {
    rush_node *gradient = input(ctx, 0);
    if (rush_is_narrow(ctx->dtype) || gradient->sizes.rank != tensor_at(ctx, 1)->sizes.rank)
        return false;
    const rush_dims sizes = padded_sizes(ctx);
    for (int d = first_padded_dim(ctx); d < sizes.rank; d++)
        if (!has_fixed_borders(ctx, d)) return false;
    return !borders_are_slower(ctx) && has_edges(ctx, &tensor_at(ctx, 1)->sizes) &&
           rush_decide_same_sizes(ctx, &gradient->sizes, &sizes) &&
           give(ctx, folded_from(ctx, gradient, first_padded_dim(ctx)));
}

const lowering_row rush_padding_lowerings[] = {
    {"constant_pad_nd", lower_constant_pad, MOVES, 0},
    {"replication_pad1d", lower_edge_pad, 0, REPLICATE},
    {"replication_pad2d", lower_edge_pad, 0, REPLICATE},
    {"replication_pad3d", lower_edge_pad, 0, REPLICATE},
    {"reflection_pad1d", lower_edge_pad, 0, REFLECT},
    {"reflection_pad2d", lower_edge_pad, 0, REFLECT},
    {"reflection_pad3d", lower_edge_pad, 0, REFLECT},
    {"replication_pad1d_backward", lower_edge_pad_backward, FLOATS_ONLY, REPLICATE},
    {"replication_pad2d_backward", lower_edge_pad_backward, FLOATS_ONLY, REPLICATE},
    {"reflection_pad1d_backward", lower_edge_pad_backward, FLOATS_ONLY, REFLECT},
    {"reflection_pad2d_backward", lower_edge_pad_backward, FLOATS_ONLY, REFLECT},
    {0},
};
