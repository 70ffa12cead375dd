/* The views and maps that lowerings are made of. */
#include "lower/lowering.h"

rush_map rush_blank_map(lowering *ctx, const rush_dims *sizes, int base_rank) {
    rush_map map = {.start.rank = base_rank};
    for (int d = 0; d < base_rank; d++) map.start.at[d] = integer(ctx, 0);
    for (int d = 0; d < sizes->rank; d++) rush_map_repeat(ctx->pool, &map, d, sizes->at[d]);
    return map;
}

rush_node *rush_narrow(lowering *ctx, rush_node *x, int dim, const rush_expr *first,
                       const rush_expr *count) {
    rush_map map = rush_map_identity(ctx->pool, &x->sizes);
    rush_map_slice(ctx->pool, &map, dim, first, count, integer(ctx, 1));
    return rush_view(ctx->trace, x, &map);
}

rush_node *rush_insert_dim(lowering *ctx, rush_node *x, int dim, const rush_expr *size) {
    rush_map map = rush_map_identity(ctx->pool, &x->sizes);
    rush_map_repeat(ctx->pool, &map, dim, size);
    return rush_view(ctx->trace, x, &map);
}

rush_node *rush_move_dim(lowering *ctx, rush_node *x, int from, int to) {
    if (from == to) return x;
    int order[RUSH_MAX_RANK], next = 0;
    for (int d = 0; d < x->sizes.rank; d++) {
        if (next == from) next++;
        order[d] = d == to ? from : next++;
    }
    rush_map map = rush_map_identity(ctx->pool, &x->sizes);
    rush_map_permute(&map, order);
    return rush_view(ctx->trace, x, &map);
}

rush_node *rush_split_dim(lowering *ctx, rush_node *x, int dim, const rush_expr *outer,
                          const rush_expr *inner) {
    rush_map map = rush_map_identity(ctx->pool, &x->sizes);
    map.sizes.at[dim] = inner;
    rush_map_repeat(ctx->pool, &map, dim, outer);
    map.axis[dim] = dim;
    map.step[dim] = inner;
    return rush_view(ctx->trace, x, &map);
}

rush_node *rush_drop_dims(lowering *ctx, rush_node *x, uint32_t dims) {
    rush_map map = rush_map_identity(ctx->pool, &x->sizes);
    for (int d = x->sizes.rank - 1; d >= 0; d--)
        if (dims >> d & 1) rush_map_select(ctx->pool, &map, d, integer(ctx, 0));
    return rush_view(ctx->trace, x, &map);
}

rush_node *rush_along(lowering *ctx, rush_node *vector, int dim, int rank) {
    rush_map map = rush_map_identity(ctx->pool, &vector->sizes);
    for (int d = 0; d < rank; d++)
        if (d != dim) rush_map_repeat(ctx->pool, &map, d, integer(ctx, 1));
    return rush_view(ctx->trace, vector, &map);
}

rush_node *rush_coordinate(lowering *ctx, const rush_dims *sizes, int dim) {
    return rush_along(ctx, rush_iota(ctx->trace, sizes->at[dim]), dim, sizes->rank);
}

rush_dtype rush_position_dtype(const rush_dims *sizes, const rush_expr *limit) {
    enum { WORTH_NARROWING = 1 << 11 };
    bool narrows = limit->high < INT32_MAX / 2 && rush_typical_count(sizes) >= WORTH_NARROWING;
    return narrows ? RUSH_I32 : RUSH_I64;
}

const rush_expr *rush_count_over(lowering *ctx, const rush_dims *sizes, uint32_t dims) {
    const rush_expr *count = integer(ctx, 1);
    for (int d = 0; d < sizes->rank; d++)
        if (dims >> d & 1) count = times(ctx, count, sizes->at[d]);
    return count;
}

bool rush_decide_same_sizes(lowering *ctx, const rush_dims *a, const rush_dims *b) {
    if (a->rank != b->rank) return false;
    for (int d = 0; d < a->rank; d++)
        if (!decide_equal(ctx, a->at[d], b->at[d])) return false;
    return true;
}

rush_node *rush_surround(lowering *ctx, rush_node *x, rush_node *filler, const rush_dims *before,
                         const rush_dims *sizes) {
    rush_map place = rush_map_identity(ctx->pool, &x->sizes);
    place.start = *before;
    if (rush_map_is_identity(&place, sizes)) return x;
    return rush_lay_out_as_result(ctx,
                                  rush_update(ctx->trace, expand(ctx, filler, sizes), &place, x));
}

/* No tensor is this long, and sums of such bounds do not overflow. */
#define BEYOND_ANY_SIZE ((int64_t)1 << 60)

static const rush_expr *tamed(lowering *ctx, const rush_expr *bound) {
    if (!rush_is_constant(bound)) return bound;
    return integer(ctx, RUSH_MAX(RUSH_MIN(bound->value.i, BEYOND_ANY_SIZE), -BEYOND_ANY_SIZE));
}

static const rush_expr *by_sign(lowering *ctx, const rush_expr *number,
                                const rush_expr *if_negative, const rush_expr *otherwise) {
    return rush_expr_if(ctx->pool, below(ctx, number, integer(ctx, 0)), if_negative, otherwise);
}

/* For x[i : i + n]. Where it lies inside, its size stays a constant. */
static const rush_expr *width_of_window(lowering *ctx, const rush_arg *start, const rush_arg *end,
                                        const rush_expr *size) {
    if (start->kind != RUSH_ARG_NUMBER || end->kind != RUSH_ARG_NUMBER ||
        rush_is_constant(start->number) || rush_is_constant(end->number))
        return NULL;
    const rush_expr *width = minus(ctx, end->number, start->number);
    if (!rush_is_constant(width) || width->value.i < 0) return NULL;
    const rush_expr *fits = both(ctx, not_negative(ctx, start->number),
                                 not_negative(ctx, minus(ctx, size, end->number)));
    return decide(ctx, fits) ? width : NULL;
}

/* Each bound is clamped on one side only, so that x[1:] and x[:-1] get the same length. */
void rush_map_python_slice(lowering *ctx, rush_map *map, int dim, const rush_arg *start,
                           const rush_arg *end, const rush_expr *step) {
    const rush_expr *zero = integer(ctx, 0), *size = map->sizes.at[dim];
    const rush_expr *first = zero, *last = size;
    const rush_expr *width = rush_is(step, 1) ? width_of_window(ctx, start, end, size) : NULL;
    if (width) {
        rush_map_slice(ctx->pool, map, dim, start->number, width, step);
        return;
    }
    if (start->kind == RUSH_ARG_NUMBER) {
        const rush_expr *bound = tamed(ctx, start->number);
        first = by_sign(ctx, bound, greater(ctx, plus(ctx, bound, size), zero), bound);
    }
    if (end->kind == RUSH_ARG_NUMBER && !rush_is(tamed(ctx, end->number), BEYOND_ANY_SIZE)) {
        const rush_expr *bound = tamed(ctx, end->number);
        last = by_sign(ctx, bound, plus(ctx, bound, size), lesser(ctx, bound, size));
    }
    step = tamed(ctx, step);
    if (!decide(ctx, positive(ctx, step))) ctx->declined = true;
    const rush_expr *count = greater(ctx, minus(ctx, last, first), zero);
    if (!rush_is(step, 1))
        count = quotient(ctx, plus(ctx, count, minus(ctx, step, integer(ctx, 1))), step);
    rush_map_slice(ctx->pool, map, dim, lesser(ctx, first, size), count, step);
}

void rush_map_python_index(lowering *ctx, rush_map *map, int dim, const rush_expr *index) {
    const rush_expr *size = map->sizes.at[dim];
    index = by_sign(ctx, index, plus(ctx, index, size), index);
    if (!decide(ctx, both(ctx, not_negative(ctx, index), below(ctx, index, size))))
        ctx->declined = true;
    rush_map_select(ctx->pool, map, dim, index);
}

void rush_map_windows(lowering *ctx, rush_map *map, int dim, const rush_expr *count,
                      const rush_expr *stride, const rush_expr *length, const rush_expr *dilation) {
    int last = map->sizes.rank;
    rush_map_repeat(ctx->pool, map, last, length);
    map->axis[last] = map->axis[dim];
    map->step[last] = times(ctx, map->step[dim], dilation);
    rush_map_slice(ctx->pool, map, dim, integer(ctx, 0), count, stride);
}

void rush_map_unfold(lowering *ctx, rush_map *map, int dim, const rush_expr *length,
                     const rush_expr *stride) {
    const rush_expr *one = integer(ctx, 1), *size = map->sizes.at[dim];
    if (!decide(ctx, both(ctx, within(ctx, integer(ctx, 0), length, size), positive(ctx, stride))))
        ctx->declined = true;
    const rush_expr *count = plus(ctx, quotient(ctx, minus(ctx, size, length), stride), one);
    rush_map_windows(ctx, map, dim, count, stride, length, one);
}
