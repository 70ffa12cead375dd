/* Operators that join or reorder tensors, and the gradients of views. */
#include "lower/lowering.h"
#include "support/isa.h"

static int result_rank(const lowering *ctx) { return ctx->call->results[0].example.rank; }

/* Joining -------------------------------------------------------------------------------------- */

enum { CAT, STACK };

static bool lower_cat(lowering *ctx) {
    const rush_arg *list = rush_arg_at(ctx, 0);
    int rank = result_rank(ctx), dim = dim_at(ctx, 1, rank), count = 0;
    rush_node **parts = RUSH_NEW(&ctx->trace->arena, rush_node *, list->count);
    for (int k = 0; k < list->count; k++) {
        rush_node *part = rush_arg_as(ctx, &list->items[k], ctx->dtype);
        if (ctx->variant == STACK) part = rush_insert_dim(ctx, part, dim, integer(ctx, 1));
        /* Eager skips an empty vector among tensors of another rank. */
        if (part->sizes.rank == rank)
            parts[count++] = part;
        else if (part->sizes.rank != 1 || !decide_equal(ctx, part->sizes.at[0], integer(ctx, 0)))
            return false;
    }
    return count > 0 && !ctx->declined && give(ctx, rush_concat(ctx->trace, parts, count, dim));
}

static bool lower_repeat(lowering *ctx) {
    rush_node *x = input(ctx, 0);
    rush_dims repeats = rush_arg_sizes(ctx, rush_arg_at(ctx, 1));
    while (x->sizes.rank < repeats.rank) x = rush_insert_dim(ctx, x, 0, integer(ctx, 1));
    rush_dims sizes = x->sizes;
    for (int d = repeats.rank - 1; d >= 0; d--) {
        if (rush_is(repeats.at[d], 1)) continue;
        if (x->sizes.rank == RUSH_MAX_RANK) return false;
        x = rush_insert_dim(ctx, x, d, repeats.at[d]);
        sizes.at[d] = times(ctx, sizes.at[d], repeats.at[d]);
    }
    return give(ctx, rush_reshape(ctx->trace, x, &sizes));
}

/* Reordering ----------------------------------------------------------------------------------- */

static bool lower_flip(lowering *ctx) {
    rush_node *x = input(ctx, 0);
    const rush_arg *list = rush_arg_at(ctx, 1);
    uint32_t dims = list->count ? rush_arg_dims(ctx, list, x->sizes.rank) : 0;
    rush_map map = rush_map_identity(ctx->pool, &x->sizes);
    for (int d = 0; d < x->sizes.rank; d++) {
        const rush_expr *size = x->sizes.at[d], *last = minus(ctx, size, integer(ctx, 1));
        if (dims >> d & 1) rush_map_slice(ctx->pool, &map, d, last, size, integer(ctx, -1));
    }
    return give(ctx, rush_view(ctx->trace, x, &map));
}

static rush_node *rolled(lowering *ctx, rush_node *x, int dim, const rush_expr *shift) {
    const rush_expr *size = x->sizes.at[dim];
    shift = modulo(ctx, shift, greater(ctx, size, integer(ctx, 1)));
    const rush_expr *rest = minus(ctx, size, shift);
    rush_node *parts[] = {rush_narrow(ctx, x, dim, rest, shift),
                          rush_narrow(ctx, x, dim, integer(ctx, 0), rest)};
    return rush_concat(ctx->trace, parts, 2, dim);
}

static bool lower_roll(lowering *ctx) {
    rush_node *x = input(ctx, 0);
    const rush_arg *shifts = rush_arg_at(ctx, 1), *dims = rush_arg_at(ctx, 2);
    if (dims->count == 0 && shifts->count == 1) {
        rush_node *flat =
            rush_reshape(ctx->trace, x, &(rush_dims){1, {element_count(ctx, &x->sizes)}});
        flat = rolled(ctx, flat, 0, shifts->items[0].number);
        return give(ctx, rush_reshape(ctx->trace, flat, &x->sizes));
    }
    if (x->sizes.rank == 0 || dims->count != shifts->count) return false;
    for (int k = 0; k < dims->count; k++)
        x = rolled(ctx, x, rush_arg_dim(ctx, &dims->items[k], x->sizes.rank),
                   shifts->items[k].number);
    return give(ctx, x);
}

/* Channels [c, r, r] become pixels [h, r] and [w, r]. */
static bool lower_pixel_shuffle(lowering *ctx) {
    rush_node *x = input(ctx, 0);
    const rush_expr *factor = integer(ctx, pinned(ctx, rush_arg_at(ctx, 1)));
    const rush_expr *area = times(ctx, factor, factor);
    const int first = x->sizes.rank - 3;
    rush_dims sizes = x->sizes;
    if (!decide(ctx, positive(ctx, element_count(ctx, &sizes))) ||
        !decide_equal(ctx, modulo(ctx, sizes.at[first], area), integer(ctx, 0)))
        return false;
    sizes.at[first] = quotient(ctx, sizes.at[first], area);
    for (int d = first + 1; d < sizes.rank; d++) sizes.at[d] = times(ctx, sizes.at[d], factor);
    x = rush_split_dim(ctx, x, first, sizes.at[first], area);
    x = rush_split_dim(ctx, x, first + 1, factor, factor);
    x = rush_move_dim(ctx, rush_move_dim(ctx, x, first + 1, first + 4), first + 1, first + 4);
    rush_map squares = rush_map_identity(ctx->pool, &sizes);
    for (int d = first + 1; d < sizes.rank; d++)
        rush_map_windows(ctx, &squares, d, x->sizes.at[d], factor, factor, integer(ctx, 1));
    return give(ctx, rush_update(ctx->trace, rush_blank(ctx, x->dtype, &sizes), &squares, x));
}

static bool lower_pixel_unshuffle(lowering *ctx) {
    rush_node *x = input(ctx, 0);
    const rush_expr *factor = integer(ctx, pinned(ctx, rush_arg_at(ctx, 1)));
    const int first = x->sizes.rank - 3;
    rush_dims sizes = x->sizes;
    if (!decide(ctx, positive(ctx, element_count(ctx, &sizes)))) return false;
    for (int d = first + 2; d > first; d--) {
        if (!decide_equal(ctx, modulo(ctx, sizes.at[d], factor), integer(ctx, 0))) return false;
        sizes.at[d] = quotient(ctx, sizes.at[d], factor);
        sizes.at[first] = times(ctx, sizes.at[first], factor);
        x = rush_split_dim(ctx, x, d, sizes.at[d], factor);
    }
    x = rush_move_dim(ctx, rush_move_dim(ctx, x, first + 2, first + 1), first + 4, first + 2);
    return give(ctx, rush_reshape(ctx->trace, x, &sizes));
}

/* Triangles and diagonals ---------------------------------------------------------------------- */

rush_node *rush_diagonal_numbers(lowering *ctx, const rush_dims *sizes, int rows, int columns) {
    const rush_dtype dtype =
        rush_position_dtype(sizes, greater(ctx, sizes->at[rows], sizes->at[columns]));
    return sub(ctx, cast(ctx, rush_coordinate(ctx, sizes, columns), dtype),
               cast(ctx, rush_coordinate(ctx, sizes, rows), dtype));
}

enum { LOWER, UPPER };

/* Leaves out the columns of a wide matrix, or the rows of a tall one, that become all zeros. */
static rush_node *part_with_triangle(lowering *ctx, rush_node *x) {
    enum { WORTH_MORE_KERNELS = 1 << 13 };
    const int cut = x->sizes.rank - (ctx->variant == LOWER ? 1 : 2);
    const int other = x->sizes.rank - (ctx->variant == LOWER ? 2 : 1);
    const rush_expr *diagonal = number_at(ctx, 1);
    if (!rush_dims_constant(&x->sizes) || !rush_is_constant(diagonal) ||
        rush_typical_count(&x->sizes) < WORTH_MORE_KERNELS)
        return x;
    const double kept = (double)x->sizes.at[other]->value.i +
                        (ctx->variant == LOWER ? 1 : -1) * (double)diagonal->value.i;
    if (kept < 1 || 4 * kept > (double)x->sizes.at[cut]->value.i) return x;
    return rush_narrow(ctx, x, cut, integer(ctx, 0), integer(ctx, (int64_t)kept));
}

static bool lower_triangle(lowering *ctx) {
    const rush_dims *sizes = &tensor_at(ctx, 0)->sizes;
    const rush_dims corner = rush_map_identity(ctx->pool, sizes).start;
    rush_node *x = part_with_triangle(ctx, input(ctx, 0));
    rush_node *numbers =
        rush_diagonal_numbers(ctx, &x->sizes, x->sizes.rank - 2, x->sizes.rank - 1);
    const int64_t furthest = greatest_integer(numbers->dtype);
    const rush_expr *diagonal = lesser(ctx, number_at(ctx, 1), integer(ctx, furthest));
    rush_node *edge =
        rush_fill(ctx->trace, numbers->dtype, greater(ctx, diagonal, integer(ctx, -furthest)));
    rush_node *inside = ctx->variant == LOWER ? le(ctx, numbers, edge) : le(ctx, edge, numbers);
    x = zero_unless(ctx, inside, x);
    return give(ctx, rush_surround(ctx, x, zero_like(ctx, x), &corner, sizes));
}

/* Zeros, and then a store for each row, where a kernel would compare at each element. */
static rush_node *on_main_diagonal(lowering *ctx, rush_node *x) {
    const int last = x->sizes.rank - 1;
    const rush_expr *side = x->sizes.at[last];
    rush_dims flat = x->sizes;
    flat.at[last] = times(ctx, side, side);
    rush_map diagonal = rush_map_identity(ctx->pool, &flat);
    rush_map_slice(ctx->pool, &diagonal, last, integer(ctx, 0), side,
                   plus(ctx, side, integer(ctx, 1)));
    x = rush_update(ctx->trace, zeros(ctx, x->dtype, &flat), &diagonal, x);
    return rush_split_dim(ctx, x, last, side, side);
}

/* The vectors along x's last dimension, on one diagonal of zeros of these sizes. */
static bool give_diagonal(lowering *ctx, rush_node *x, const rush_dims *sizes, int64_t offset,
                          int rows, int columns) {
    /* Above the main diagonal a value's place is its row, and below it its column. */
    const int along = offset >= 0 ? rows : columns, across = offset >= 0 ? columns : rows;
    const int last = x->sizes.rank - 1;
    rush_dims longer = x->sizes, before = rush_map_identity(ctx->pool, &longer).start;
    longer.at[last] = sizes->at[along];
    x = rush_surround(ctx, x, zero_like(ctx, x), &before, &longer);
    x = rush_move_dim(ctx, x, last, along - (across < along));
    x = rush_insert_dim(ctx, x, across, sizes->at[across]);
    /* Each short row takes a masked store, which only AVX-512 makes quickly. */
    enum { SHORT_ROW = 4, MOST_IN_SHORT_ROWS = 1 << 14 };
    if (x->dtype == RUSH_F64 && rush_current_isa() != RUSH_ISA_AVX512 &&
        rush_typical(x->sizes.at[last + 1]) < SHORT_ROW &&
        rush_host_is_quicker(ctx, element_count(ctx, &x->sizes), MOST_IN_SHORT_ROWS))
        return false;
    rush_node *numbers = rush_diagonal_numbers(ctx, &x->sizes, rows, columns);
    rush_node *chosen = rush_fill(ctx->trace, numbers->dtype, integer(ctx, offset));
    return give(ctx, zero_unless(ctx, eq(ctx, numbers, chosen), x));
}

static bool lower_diag_embed(lowering *ctx) {
    rush_node *x = input(ctx, 0);
    int last = x->sizes.rank - 1, rows = dim_at(ctx, 2, last + 2),
        columns = dim_at(ctx, 3, last + 2);
    if (last < 0) return false;
    int64_t offset = pinned(ctx, rush_arg_at(ctx, 1));
    enum { LONG_DIAGONAL = 32 };
    if (offset == 0 && RUSH_MIN(rows, columns) == last && rush_is(x->strides.at[last], 1) &&
        x->sizes.at[last]->low >= LONG_DIAGONAL)
        return give(ctx, on_main_diagonal(ctx, x));
    rush_dims sizes = {.rank = last + 2};
    sizes.at[rows] = sizes.at[columns] =
        plus(ctx, x->sizes.at[last], integer(ctx, offset >= 0 ? offset : -offset));
    return give_diagonal(ctx, x, &sizes, offset, rows, columns);
}

static bool lower_diagonal_backward(lowering *ctx) {
    const rush_dims sizes = rush_arg_sizes(ctx, rush_arg_at(ctx, 1));
    const int64_t offset = pinned(ctx, rush_arg_at(ctx, 2));
    const int rows = dim_at(ctx, 3, sizes.rank), columns = dim_at(ctx, 4, sizes.rank);
    rush_dims vectors = {0};
    for (int d = 0; d < sizes.rank; d++)
        if (d != rows && d != columns) vectors.at[vectors.rank++] = sizes.at[d];
    const rush_expr *length =
        lesser(ctx, plus(ctx, sizes.at[rows], integer(ctx, RUSH_MIN(offset, 0))),
               minus(ctx, sizes.at[columns], integer(ctx, RUSH_MAX(offset, 0))));
    vectors.at[vectors.rank++] = length;
    rush_node *x = input(ctx, 0);
    return decide(ctx, positive(ctx, length)) && rush_decide_same_sizes(ctx, &x->sizes, &vectors) &&
           give_diagonal(ctx, x, &sizes, offset, rows, columns);
}

static bool lower_trace(lowering *ctx) {
    rush_node *x = operand(ctx, 0);
    const rush_dims diagonal = {1, {lesser(ctx, x->sizes.at[0], x->sizes.at[1])}};
    const rush_map corner = rush_blank_map(ctx, &diagonal, 2);
    rush_node *places = rush_iota(ctx->trace, diagonal.at[0]);
    x = rush_gather(ctx->trace, x, &corner, (rush_node *[]){places, places});
    return give(ctx, rush_drop_dims(ctx, sum_over(ctx, x, 1), 1));
}

/* Writing through a view ----------------------------------------------------------------------- */

enum { INTO_ZEROS, INTO_COPY };

/* A gradient is (source, sizes, ...) and a scatter is (base, source, ...). */
static rush_node *updated_base(lowering *ctx) {
    if (ctx->variant == INTO_COPY) return input(ctx, 0);
    rush_dims sizes = rush_arg_sizes(ctx, rush_arg_at(ctx, 1));
    return zeros(ctx, ctx->dtype, &sizes);
}

static bool give_updated(lowering *ctx, rush_node *base, const rush_map *map) {
    rush_node *source = rush_arg_as(ctx, rush_arg_at(ctx, ctx->variant == INTO_COPY), ctx->dtype);
    return !ctx->declined && rush_decide_same_sizes(ctx, &source->sizes, &map->sizes) &&
           give(ctx, rush_update(ctx->trace, base, map, source));
}

static bool lower_into_slice(lowering *ctx) {
    rush_node *base = updated_base(ctx);
    rush_map map = rush_map_identity(ctx->pool, &base->sizes);
    rush_map_python_slice(ctx, &map, dim_at(ctx, 2, map.sizes.rank), rush_arg_at(ctx, 3),
                          rush_arg_at(ctx, 4), number_at(ctx, 5));
    return give_updated(ctx, base, &map);
}

static bool lower_into_selection(lowering *ctx) {
    rush_node *base = updated_base(ctx);
    rush_map map = rush_map_identity(ctx->pool, &base->sizes);
    rush_map_python_index(ctx, &map, dim_at(ctx, 2, map.sizes.rank), number_at(ctx, 3));
    return give_updated(ctx, base, &map);
}

/* Windows do not overlap within a stride of their starts, so each such layer is one update. */
static rush_node *added_by_layers(lowering *ctx, rush_node *gradient, const rush_dims *sizes,
                                  const rush_map *windows, int64_t stride) {
    const int last = sizes->rank;
    const int64_t length = windows->sizes.at[last]->value.i;
    rush_node *sums = zeros(ctx, gradient->dtype, sizes);
    for (int64_t first = 0; first < length; first += stride) {
        const rush_expr *count = integer(ctx, RUSH_MIN(stride, length - first));
        rush_map layer = *windows;
        rush_map_slice(ctx->pool, &layer, last, integer(ctx, first), count, integer(ctx, 1));
        rush_node *terms = rush_narrow(ctx, gradient, last, integer(ctx, first), count);
        terms = add(ctx, rush_view(ctx->trace, sums, &layer), terms);
        sums = rush_lay_out_as_result(ctx, rush_update(ctx->trace, sums, &layer, terms));
    }
    return sums;
}

static bool lower_unfold_backward(lowering *ctx) {
    enum { MOST_LAYERS = 4 };
    rush_node *gradient = input(ctx, 0), *indices[RUSH_MAX_RANK] = {0};
    rush_dims sizes = rush_arg_sizes(ctx, rush_arg_at(ctx, 1));
    if (sizes.rank == 0) return false;
    int dim = dim_at(ctx, 2, sizes.rank);
    rush_map map = rush_map_identity(ctx->pool, &sizes);
    rush_map_unfold(ctx, &map, dim, number_at(ctx, 3), number_at(ctx, 4));
    if (ctx->declined || !rush_decide_same_sizes(ctx, &gradient->sizes, &map.sizes)) return false;
    const rush_expr *length = number_at(ctx, 3), *stride = number_at(ctx, 4);
    if (ctx->dtype == ctx->math && rush_is_constant(length) && rush_is_constant(stride) &&
        (length->value.i - 1) / stride->value.i < MOST_LAYERS)
        return give(ctx, added_by_layers(ctx, gradient, &sizes, &map, stride->value.i));
    if (rush_scatter_is_slower(ctx, gradient)) return false;
    indices[dim] =
        rush_view(ctx->trace, expand(ctx, rush_coordinate(ctx, &sizes, dim), &sizes), &map);
    return give(ctx, rush_unpick(ctx, gradient, &sizes, indices));
}

const lowering_row rush_movement_lowerings[] = {
    {"cat", lower_cat, MOVES, CAT},
    {"stack", lower_cat, MOVES, STACK},
    {"repeat", lower_repeat, MOVES, 0},
    {"flip", lower_flip, MOVES, 0},
    {"roll", lower_roll, MOVES, 0},
    {"pixel_shuffle", lower_pixel_shuffle, 0, 0},
    {"pixel_unshuffle", lower_pixel_unshuffle, 0, 0},
    {"tril", lower_triangle, 0, LOWER},
    {"triu", lower_triangle, 0, UPPER},
    {"diag_embed", lower_diag_embed, 0, 0},
    {"diagonal_backward", lower_diagonal_backward, 0, 0},
    {"trace", lower_trace, 0, 0},
    {"slice_backward", lower_into_slice, 0, INTO_ZEROS},
    {"select_backward", lower_into_selection, 0, INTO_ZEROS},
    {"slice_scatter", lower_into_slice, 0, INTO_COPY},
    {"select_scatter", lower_into_selection, 0, INTO_COPY},
    {"unfold_backward", lower_unfold_backward, 0, 0},
    {0},
};
