/* Operators whose results share their argument's memory. */
#include "lower/lowering.h"

static rush_map whole(lowering *ctx) {
    return rush_map_identity(ctx->pool, &tensor_at(ctx, 0)->sizes);
}

static bool give_view(lowering *ctx, const rush_map *map) {
    return !ctx->declined && give_tensor(ctx, rush_tensor_view(ctx->trace, tensor_at(ctx, 0), map));
}

static bool lower_alias(lowering *ctx) {
    rush_map map = whole(ctx);
    return give_view(ctx, &map);
}

/* Reshaping ------------------------------------------------------------------------------------ */

/* The size that a -1 stands for. Sizes on both sides cancel, which keeps it a plain product. */
static const rush_expr *inferred_size(lowering *ctx, rush_dims old, rush_dims known) {
    rush_need(ctx, positive(ctx, element_count(ctx, &known)));
    for (int d = 0; d < known.rank; d++)
        for (int k = 0; k < old.rank; k++)
            if (known.at[d] == old.at[k]) known.at[d] = old.at[k] = integer(ctx, 1);
    const rush_expr *total = element_count(ctx, &old), *divisor = element_count(ctx, &known);
    if (!decide(ctx, positive(ctx, divisor))) return NULL;
    const rush_expr *size = quotient(ctx, total, divisor);
    return decide_equal(ctx, times(ctx, size, divisor), total) ? size : NULL;
}

static bool view_as_sizes(lowering *ctx, const rush_tensor *base, const rush_arg *list) {
    if (list->count > RUSH_MAX_RANK) return false;
    rush_dims sizes = {.rank = list->count};
    int unknown = -1;
    for (int d = 0; d < sizes.rank; d++) {
        sizes.at[d] = list->items[d].number;
        if (decide(ctx, not_negative(ctx, sizes.at[d]))) continue;
        if (!decide_equal(ctx, sizes.at[d], integer(ctx, -1))) return false;
        sizes.at[d] = integer(ctx, 1);
        unknown = d;
    }
    if (unknown >= 0) {
        sizes.at[unknown] = inferred_size(ctx, base->sizes, sizes);
        if (!sizes.at[unknown]) return false;
    } else if (!decide_equal(ctx, element_count(ctx, &sizes), element_count(ctx, &base->sizes))) {
        return false;
    }
    return give_tensor(ctx, rush_tensor_reshape(ctx->trace, base, &sizes));
}

/* Counts `*elements` again in elements of another size. False if it is no whole number of them. */
static bool recount(lowering *ctx, const rush_expr **elements, int64_t from, int64_t to) {
    if (from > to) {
        *elements = times(ctx, *elements, integer(ctx, from / to));
        return true;
    }
    const rush_expr *factor = integer(ctx, to / from);
    bool divides = decide_equal(ctx, modulo(ctx, *elements, factor), integer(ctx, 0));
    *elements = quotient(ctx, *elements, factor);
    return divides;
}

static bool view_as_dtype(lowering *ctx, const rush_tensor *base, rush_dtype dtype) {
    if (dtype == base->dtype) return lower_alias(ctx);
    int64_t from = rush_dtype_size(base->dtype), to = rush_dtype_size(dtype);
    rush_dims sizes = base->sizes, strides = base->strides;
    const rush_expr *offset = base->offset;
    if (from != to) {
        int last = sizes.rank - 1;
        /* Where a size is 0 or 1, eager may have other strides than these. The last decides whether
         * it raises, and for a wider dtype all do. */
        for (int d = to > from ? 0 : RUSH_MAX(last, 0); d <= last; d++)
            if (!rush_is_constant(sizes.at[d]) && decide_equal(ctx, sizes.at[d], integer(ctx, 1)))
                return false;
        if (!decide(ctx, positive(ctx, element_count(ctx, &sizes)))) return false;
        if (last < 0 || !decide_equal(ctx, strides.at[last], integer(ctx, 1))) return false;
        if (!recount(ctx, &sizes.at[last], from, to) || !recount(ctx, &offset, from, to))
            return false;
        for (int d = 0; d < last; d++)
            if (!recount(ctx, &strides.at[d], from, to)) return false;
    }
    return give_tensor(ctx, rush_tensor_strided(ctx->trace, base, dtype, &sizes, &strides, offset));
}

static bool lower_view(lowering *ctx) {
    const rush_arg *wanted = rush_arg_at(ctx, 1);
    if (wanted->kind == RUSH_ARG_DTYPE) return view_as_dtype(ctx, tensor_at(ctx, 0), wanted->dtype);
    return view_as_sizes(ctx, tensor_at(ctx, 0), wanted);
}

static bool lower_squeeze(lowering *ctx) {
    rush_map map = whole(ctx);
    const rush_arg *which = rush_arg_at(ctx, 1);
    bool none = which->kind == RUSH_ARG_LIST && which->count == 0;
    uint32_t dims = none ? 0 : rush_arg_dims(ctx, which, map.sizes.rank);
    for (int d = map.sizes.rank - 1; d >= 0; d--)
        if ((dims >> d & 1) && decide_equal(ctx, map.sizes.at[d], integer(ctx, 1)))
            rush_map_select(ctx->pool, &map, d, integer(ctx, 0));
    return give_view(ctx, &map);
}

static bool lower_unsqueeze(lowering *ctx) {
    rush_map map = whole(ctx);
    if (map.sizes.rank == RUSH_MAX_RANK) return false;
    int dim = dim_at(ctx, 1, map.sizes.rank + 1);
    rush_map_repeat(ctx->pool, &map, dim, integer(ctx, 1));
    return give_view(ctx, &map);
}

static bool lower_expand(lowering *ctx) {
    const rush_tensor *base = tensor_at(ctx, 0);
    const rush_arg *list = rush_arg_at(ctx, 1);
    if (list->count > RUSH_MAX_RANK) return false;
    rush_dims sizes = {.rank = list->count};
    int added = sizes.rank - base->sizes.rank;
    for (int d = 0; d < sizes.rank; d++) {
        sizes.at[d] = list->items[d].number;
        if (decide(ctx, not_negative(ctx, sizes.at[d]))) continue;
        if (d < added || !decide_equal(ctx, sizes.at[d], integer(ctx, -1))) return false;
        sizes.at[d] = base->sizes.at[d - added];
    }
    rush_map map = rush_broadcast_map(ctx->trace, &base->sizes, &sizes);
    return give_view(ctx, &map);
}

/* Reordering ----------------------------------------------------------------------------------- */

static bool give_swapped(lowering *ctx, int a, int b) {
    rush_map map = whole(ctx);
    int order[RUSH_MAX_RANK];
    for (int d = 0; d < map.sizes.rank; d++) order[d] = d == a ? b : d == b ? a : d;
    rush_map_permute(&map, order);
    return give_view(ctx, &map);
}

static bool lower_t(lowering *ctx) {
    return give_swapped(ctx, 0, tensor_at(ctx, 0)->sizes.rank == 2);
}

static bool lower_transpose(lowering *ctx) {
    int rank = tensor_at(ctx, 0)->sizes.rank;
    return give_swapped(ctx, dim_at(ctx, 1, rank), dim_at(ctx, 2, rank));
}

static bool lower_permute(lowering *ctx) {
    rush_map map = whole(ctx);
    int order[RUSH_MAX_RANK];
    for (int d = 0; d < map.sizes.rank; d++)
        order[d] = rush_arg_dim(ctx, &rush_arg_at(ctx, 1)->items[d], map.sizes.rank);
    rush_map_permute(&map, order);
    return give_view(ctx, &map);
}

/* Parts ---------------------------------------------------------------------------------------- */

static bool lower_slice(lowering *ctx) {
    rush_map map = whole(ctx);
    rush_map_python_slice(ctx, &map, dim_at(ctx, 1, map.sizes.rank), rush_arg_at(ctx, 2),
                          rush_arg_at(ctx, 3), number_at(ctx, 4));
    return give_view(ctx, &map);
}

static bool lower_select(lowering *ctx) {
    rush_map map = whole(ctx);
    rush_map_python_index(ctx, &map, dim_at(ctx, 1, map.sizes.rank), number_at(ctx, 2));
    return give_view(ctx, &map);
}

static bool give_part(lowering *ctx, int dim, const rush_expr *first, const rush_expr *count) {
    rush_map map = whole(ctx);
    rush_map_slice(ctx->pool, &map, dim, first, count, integer(ctx, 1));
    return give_view(ctx, &map);
}

static bool lower_split(lowering *ctx) {
    const rush_dims *sizes = &tensor_at(ctx, 0)->sizes;
    int dim = dim_at(ctx, 2, sizes->rank), full_parts = ctx->call->result_count - 1;
    const rush_expr *length = number_at(ctx, 1);
    const rush_expr *last = times(ctx, integer(ctx, full_parts), length);
    const rush_expr *rest = minus(ctx, sizes->at[dim], last);
    if (!decide(ctx, within(ctx, integer(ctx, full_parts > 0), rest, length))) return false;
    for (int k = 0; k < full_parts; k++)
        give_part(ctx, dim, times(ctx, integer(ctx, k), length), length);
    return give_part(ctx, dim, last, rest);
}

static bool lower_split_with_sizes(lowering *ctx) {
    const rush_dims *sizes = &tensor_at(ctx, 0)->sizes;
    const rush_arg *lengths = rush_arg_at(ctx, 1);
    int dim = dim_at(ctx, 2, sizes->rank);
    const rush_expr *first = integer(ctx, 0);
    for (int k = 0; k < lengths->count; k++) {
        const rush_expr *length = lengths->items[k].number;
        if (!decide(ctx, not_negative(ctx, length))) return false;
        give_part(ctx, dim, first, length);
        first = plus(ctx, first, length);
    }
    return decide_equal(ctx, first, sizes->at[dim]);
}

static bool lower_unbind(lowering *ctx) {
    const rush_dims *sizes = &tensor_at(ctx, 0)->sizes;
    int dim = dim_at(ctx, 1, sizes->rank);
    int64_t count = rush_pin(ctx->trace, sizes->at[dim]).i;
    for (int64_t k = 0; k < count; k++) {
        rush_map map = whole(ctx);
        rush_map_select(ctx->pool, &map, dim, integer(ctx, k));
        give_view(ctx, &map);
    }
    return true;
}

static bool lower_unfold(lowering *ctx) {
    rush_map map = whole(ctx);
    int rank = map.sizes.rank;
    if (rank == 0 || rank == RUSH_MAX_RANK) return false;
    rush_map_unfold(ctx, &map, dim_at(ctx, 1, rank), number_at(ctx, 2), number_at(ctx, 3));
    return give_view(ctx, &map);
}

/* A diagonal moves along two dimensions at once, which a map cannot, so it is given by strides. */
static bool lower_diagonal(lowering *ctx) {
    const rush_tensor *base = tensor_at(ctx, 0);
    int rows = dim_at(ctx, 2, base->sizes.rank), columns = dim_at(ctx, 3, base->sizes.rank);
    const rush_expr *zero = integer(ctx, 0), *shift = number_at(ctx, 1);
    const rush_expr *row = greater(ctx, minus(ctx, zero, shift), zero);
    const rush_expr *column = greater(ctx, shift, zero);
    const rush_expr *length = lesser(ctx, minus(ctx, base->sizes.at[rows], row),
                                     minus(ctx, base->sizes.at[columns], column));
    const rush_expr *skipped = plus(ctx, times(ctx, row, base->strides.at[rows]),
                                    times(ctx, column, base->strides.at[columns]));
    const rush_expr *offset =
        plus(ctx, base->offset, rush_expr_if(ctx->pool, positive(ctx, length), skipped, zero));
    rush_dims sizes = {0}, strides = {0};
    for (int d = 0; d < base->sizes.rank; d++) {
        if (d == rows || d == columns) continue;
        sizes.at[sizes.rank++] = base->sizes.at[d];
        strides.at[strides.rank++] = base->strides.at[d];
    }
    sizes.at[sizes.rank++] = greater(ctx, length, zero);
    strides.at[strides.rank++] = plus(ctx, base->strides.at[rows], base->strides.at[columns]);
    return give_tensor(
        ctx, rush_tensor_strided(ctx->trace, base, base->dtype, &sizes, &strides, offset));
}

const lowering_row rush_view_lowerings[] = {
    {"view", lower_view, ALIASES, 0},
    {"_unsafe_view", lower_view, ALIASES, 0},
    {"_reshape_alias", lower_view, ALIASES, 0},
    {"alias", lower_alias, ALIASES, 0},
    {"detach", lower_alias, ALIASES, 0},
    {"squeeze", lower_squeeze, ALIASES, 0},
    {"unsqueeze", lower_unsqueeze, ALIASES, 0},
    {"expand", lower_expand, ALIASES, 0},
    {"t", lower_t, ALIASES, 0},
    {"transpose", lower_transpose, ALIASES, 0},
    {"permute", lower_permute, ALIASES, 0},
    {"slice", lower_slice, ALIASES, 0},
    {"select", lower_select, ALIASES, 0},
    {"split", lower_split, ALIASES, 0},
    {"unsafe_split", lower_split, ALIASES, 0},
    {"split_with_sizes", lower_split_with_sizes, ALIASES, 0},
    {"unsafe_split_with_sizes", lower_split_with_sizes, ALIASES, 0},
    {"unbind", lower_unbind, ALIASES, 0},
    {"unfold", lower_unfold, ALIASES, 0},
    {"diagonal", lower_diagonal, ALIASES, 0},
    {0},
};
