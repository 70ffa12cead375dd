/* Pooling and patches. A row's variant is its number of spatial dimensions. */
#include <math.h>

#include "lower/lowering.h"
#include "support/isa.h"

/* Windows over the last dimensions of an image. Arrays are indexed by the image's dimension. */
typedef struct {
    int first; /* spatial dimension */
    rush_dims image, pooled;
    rush_dims before, padded; /* the padding in front, and the sizes that hold every window */
    const rush_expr *length[RUSH_MAX_RANK], *stride[RUSH_MAX_RANK], *dilation[RUSH_MAX_RANK];
} windows;

static windows over_image(lowering *ctx, int position) {
    const rush_dims *sizes = &tensor_at(ctx, position)->sizes;
    windows grid = {.first = sizes->rank - ctx->variant,
                    .image = *sizes,
                    .pooled = *sizes,
                    .before = rush_map_identity(ctx->pool, sizes).start,
                    .padded = *sizes};
    uint32_t beyond_batch = ~all_dims(RUSH_MAX(grid.first - 1, 0));
    if (grid.first < 1 || !decide(ctx, positive(ctx, rush_count_over(ctx, sizes, beyond_batch))))
        ctx->declined = true;
    return grid;
}

typedef struct {
    int64_t length, stride, padding, dilation;
    bool rounds_up;
} slider;

static void slide(lowering *ctx, windows *grid, int dim, slider how) {
    int64_t extent = how.dilation * (how.length - 1) + 1;
    grid->length[dim] = integer(ctx, how.length);
    grid->stride[dim] = integer(ctx, how.stride);
    grid->dilation[dim] = integer(ctx, how.dilation);
    grid->before.at[dim] = integer(ctx, how.padding);

    /* When rounding up, the last window must still begin before the image ends. */
    int64_t overhang =
        how.rounds_up ? RUSH_MIN(how.padding + how.stride - 1, extent - 1) : how.padding;
    grid->padded.at[dim] = plus(ctx, grid->image.at[dim], integer(ctx, how.padding + overhang));
    const rush_expr *room = minus(ctx, grid->padded.at[dim], integer(ctx, extent));
    if (!decide(ctx, not_negative(ctx, room))) ctx->declined = true;
    grid->pooled.at[dim] = plus(ctx, quotient(ctx, room, grid->stride[dim]), integer(ctx, 1));
}

/* The image is the argument at `position`; kernel size, stride and padding follow it. */
static windows sliding_windows(lowering *ctx, int position) {
    windows grid = over_image(ctx, position);
    bool rounds_up = is_set(ctx, rush_arg_named(ctx, "ceil_mode"));
    bool is_dilated = rush_arg_named(ctx, "dilation")->kind == RUSH_ARG_LIST;
    for (int k = 0, d = grid.first; k < ctx->variant && !ctx->declined; k++, d++) {
        int64_t length = setting_at(ctx, position + 1, k),
                padding = setting_at(ctx, position + 3, k);
        int64_t stride =
            rush_arg_at(ctx, position + 2)->count ? setting_at(ctx, position + 2, k) : length;
        int64_t dilation = is_dilated ? setting_at(ctx, position + 4, k) : 1;
        slide(ctx, &grid, d, (slider){length, stride, padding, dilation, rounds_up});
        /* Only some of eager's kernels accept an image that is smaller than the window. */
        if (ctx->variant == 3 && !is_dilated)
            rush_need(ctx, at_most(ctx, grid.length[d], grid.image.at[d]));
    }
    return grid;
}

/* Adaptive windows are alike only if they tile the image. */
static windows tiling_windows(lowering *ctx, int position, const rush_dims *wanted) {
    windows grid = over_image(ctx, position);
    for (int d = grid.first; d < grid.image.rank && !ctx->declined; d++) {
        const rush_expr *count = wanted->at[wanted->rank - (grid.image.rank - d)];
        if (!decide(ctx, positive(ctx, count)) ||
            !decide_equal(ctx, modulo(ctx, grid.image.at[d], count), integer(ctx, 0)))
            ctx->declined = true;
        grid.pooled.at[d] = count;
        grid.length[d] = grid.stride[d] = quotient(ctx, grid.image.at[d], count);
        grid.dilation[d] = integer(ctx, 1);
    }
    return grid;
}

/* The pooled sizes, followed by the dimensions within a window. */
static rush_map window_map(lowering *ctx, const windows *grid) {
    rush_map map = rush_map_identity(ctx->pool, &grid->padded);
    for (int d = grid->first; d < grid->image.rank; d++)
        rush_map_windows(ctx, &map, d, grid->pooled.at[d], grid->stride[d], grid->length[d],
                         grid->dilation[d]);
    return map;
}

static uint32_t within_window(const lowering *ctx, const windows *grid) {
    return all_dims(ctx->variant) << grid->image.rank;
}

static rush_node *seen_in_windows(lowering *ctx, const windows *grid, rush_node *x, double filler) {
    rush_map map = window_map(ctx, grid);
    x = rush_surround(ctx, x, constant(ctx, filler), &grid->before, &grid->padded);
    return rush_view(ctx->trace, x, &map);
}

/* The kernel that computes an image also pads it, but an input must be copied. With many channels
 * last and a stride, eager needs less time than that adds: if the borders are wide, or for maxima
 * if the copy leaves the cache. Without AVX-512, maxima lose at any stride. */
static bool padding_is_slower(lowering *ctx, const windows *grid, bool of_maxima) {
    enum { MANY_CHANNELS = 64, MOST_COPIED = 1 << 16, MOST_CACHED = 1 << 20 };
    const rush_tensor *x = tensor_at(ctx, 0);
    const double count = rush_typical_count(&grid->image);
    const double padded = rush_typical_count(&grid->padded);
    const bool is_wide = padded > 1.25 * count;
    const bool is_strided = rush_typical_count(&grid->pooled) < count / 2;
    return rush_has_channels_last(x) && rush_is_program_input(x) &&
           rush_typical(x->sizes.at[1]) >= MANY_CHANNELS &&
           (is_wide || (of_maxima && padded > count)) &&
           (is_strided || (of_maxima && is_wide && rush_current_isa() != RUSH_ISA_AVX512)) &&
           rush_host_is_quicker(ctx, element_count(ctx, &grid->image),
                                is_wide ? MOST_COPIED : MOST_CACHED);
}

/* Term by term, so that a kernel sums a small window in f32 and with no loop, as eager may. */
static rush_node *summed_along(lowering *ctx, rush_node *x, int dim) {
    const rush_expr *one = integer(ctx, 1);
    rush_node *sum = rush_narrow(ctx, x, dim, integer(ctx, 0), one);
    for (int64_t k = 1; k < x->sizes.at[dim]->value.i; k++)
        sum = add(ctx, sum, rush_narrow(ctx, x, dim, integer(ctx, k), one));
    return sum;
}

static rush_node *per_window(lowering *ctx, const windows *grid, rush_op op, rush_node *x) {
    enum { SPELLED_ANYWAY = 4, MOST_NESTED = 9, LONGEST_SIDE = 5 };
    const uint32_t dims = within_window(ctx, grid);
    const int first = grid->image.rank;
    const rush_expr *terms = rush_count_over(ctx, &x->sizes, dims);
    if (terms->low > SPELLED_ANYWAY && terms->high <= MOST_NESTED) {
        /* A kernel spells out each of these short reductions, inside the next. */
        for (int d = first + ctx->variant - 1; d >= first; d--)
            if (!rush_is(x->sizes.at[d], 1)) x = reduce(ctx, op, x, 1U << d);
        return rush_drop_dims(ctx, x, dims);
    }
    bool is_spelled = op == RUSH_OP_SUM && x->op == RUSH_OP_VIEW && ctx->variant == 2 &&
                      terms->low > SPELLED_ANYWAY;
    for (int d = first; is_spelled && d < first + 2; d++)
        is_spelled = rush_is_constant(x->sizes.at[d]) && x->sizes.at[d]->value.i <= LONGEST_SIDE;
    if (is_spelled)
        x = add(ctx, summed_along(ctx, summed_along(ctx, x, first + 1), first), zero_like(ctx, x));
    return rush_drop_dims(ctx, reduce(ctx, op, x, dims), dims);
}

/* Gradients ------------------------------------------------------------------------------------ */

/* A gradient is gathered rather than scattered. The image is cut into tiles of one stride, and each
 * tile is met by the same few windows, counted from its own. For length 3, stride 2 and padding 1:
 *
 *     image     0 1|2 3|4 5
 *     windows   0 0|  2|2 2      tile t is met by windows t and t + 1
 *                 1|1 1|
 *
 * Values have the dimensions [..., tiles..., windows..., places within a tile...]. */
typedef struct {
    const windows *grid;
    rush_dims tiles, tiled;   /* how many there are, and the image grown to whole ones */
    rush_dims earlier, count; /* of the windows that meet a tile */
} covering;

static covering covering_of(lowering *ctx, const windows *grid) {
    const rush_expr *one = integer(ctx, 1);
    covering cover = {grid, grid->image, grid->image, grid->before, grid->image};
    for (int d = grid->first; d < grid->image.rank; d++) {
        const rush_expr *stride = grid->stride[d], *padding = grid->before.at[d];
        const rush_expr *gap = minus(ctx, stride, one);
        if (grid->length[d] == stride && rush_is(padding, 0) &&
            decide_equal(ctx, grid->image.at[d], times(ctx, grid->pooled.at[d], stride))) {
            cover.tiles.at[d] = grid->pooled.at[d];
            cover.count.at[d] = one;
            continue;
        }
        const rush_expr *reach = minus(ctx, grid->length[d], plus(ctx, padding, one));
        cover.earlier.at[d] = quotient(ctx, reach, stride);
        cover.count.at[d] = plus(ctx, plus(ctx, cover.earlier.at[d], one),
                                 quotient(ctx, plus(ctx, gap, padding), stride));
        cover.tiles.at[d] = quotient(ctx, plus(ctx, grid->image.at[d], gap), stride);
        cover.tiled.at[d] = times(ctx, cover.tiles.at[d], stride);
    }
    return cover;
}

/* A pooled value as each tile sees it. Windows that do not exist hold zeros. */
static rush_node *seen_from_tiles(lowering *ctx, const covering *cover, rush_node *pooled) {
    const windows *grid = cover->grid;
    const rush_expr *one = integer(ctx, 1);
    rush_dims padded = cover->tiles;
    for (int d = grid->first; d < padded.rank; d++)
        padded.at[d] = plus(ctx, padded.at[d], minus(ctx, cover->count.at[d], one));
    rush_map map = rush_map_identity(ctx->pool, &padded);
    for (int d = grid->first; d < padded.rank; d++)
        rush_map_windows(ctx, &map, d, cover->tiles.at[d], one, cover->count.at[d], one);
    for (int d = grid->first; d < padded.rank; d++)
        rush_map_repeat(ctx->pool, &map, map.sizes.rank, grid->stride[d]);
    pooled = rush_surround(ctx, expand(ctx, pooled, &grid->pooled), zero_like(ctx, pooled),
                           &cover->earlier, &padded);
    return rush_view(ctx->trace, pooled, &map);
}

/* `stride` times the coordinate along `dim`, plus the place within the tile along `image_dim`. */
static rush_node *steps_along(lowering *ctx, const rush_dims *sizes, int dim, int image_dim,
                              const rush_expr *stride, rush_dtype dtype) {
    rush_node *steps = cast(ctx, rush_coordinate(ctx, sizes, dim), dtype);
    return add(ctx, mul(ctx, steps, rush_fill(ctx->trace, dtype, stride)),
               cast(ctx, rush_coordinate(ctx, sizes, image_dim + 2 * ctx->variant), dtype));
}

/* Sums the terms of each element, and puts the tiles together. */
static rush_node *image_of(lowering *ctx, const covering *cover, rush_node *terms) {
    const windows *grid = cover->grid;
    rush_node *sums = add(ctx, per_window(ctx, grid, RUSH_OP_SUM, terms), zero_like(ctx, terms));
    rush_map place = rush_map_identity(ctx->pool, &cover->tiled);
    for (int d = grid->first; d < grid->image.rank; d++)
        rush_map_windows(ctx, &place, d, cover->tiles.at[d], grid->stride[d], grid->stride[d],
                         integer(ctx, 1));
    if (rush_is(rush_count_over(ctx, &sums->sizes, within_window(ctx, grid)), 1))
        return rush_drop_dims(ctx, sums, within_window(ctx, grid));
    sums = rush_update(ctx->trace, rush_blank(ctx, sums->dtype, &cover->tiled), &place, sums);
    for (int d = grid->first; d < grid->image.rank; d++)
        sums = rush_narrow(ctx, sums, d, integer(ctx, 0), grid->image.at[d]);
    return sums;
}

/* Maximum -------------------------------------------------------------------------------------- */

/* The position in its image of each element of each window. Padding has the greatest of all. */
static rush_node *positions_in_windows(lowering *ctx, const windows *grid, const rush_dims *sizes) {
    const rush_dtype dtype =
        rush_position_dtype(sizes, rush_count_over(ctx, &grid->padded, ~all_dims(grid->first)));
    rush_dims plane = grid->image, padded = grid->padded;
    for (int d = 0; d < grid->first; d++) plane.at[d] = padded.at[d] = integer(ctx, 1);
    rush_node *places = cast(ctx, rush_iota(ctx->trace, element_count(ctx, &plane)), dtype);
    places = rush_surround(ctx, rush_reshape(ctx->trace, places, &plane), greatest_of(ctx, dtype),
                           &grid->before, &padded);
    const rush_map map = window_map(ctx, grid);
    return rush_view(ctx->trace, expand(ctx, places, &grid->padded), &map);
}

/* Eager keeps the first maximum but the last NaN, so NaNs get keys that are negative and falling.
 */
static rush_node *position_of_maximum(lowering *ctx, const windows *grid, rush_node *values,
                                      rush_node *place, rush_node *maxima) {
    while (maxima->sizes.rank < values->sizes.rank)
        maxima = rush_insert_dim(ctx, maxima, maxima->sizes.rank, integer(ctx, 1));
    rush_node *is_maximum = eq(ctx, values, maxima);
    rush_node *keys = where(ctx, is_maximum, place, greatest_of(ctx, place->dtype));
    keys = where(ctx, is_nan(ctx, values), not_of(ctx, place), keys);
    rush_node *key = per_window(ctx, grid, RUSH_OP_LEAST, keys);
    return cast(ctx, where(ctx, is_negative(ctx, key), not_of(ctx, key), key), RUSH_I64);
}

static bool give_maxima(lowering *ctx, windows grid) {
    enum { LARGEST_WINDOW = 9, MOST_READ_TWICE = 1 << 15 };
    /* A dilated window can step over a small image, and then has no position to give. */
    for (int d = grid.first; d < grid.image.rank && !ctx->declined; d++)
        if (!decide(ctx, at_most(ctx, grid.dilation[d], grid.image.at[d]))) return false;
    if (ctx->declined || padding_is_slower(ctx, &grid, true)) return false;
    rush_node *values = seen_in_windows(ctx, &grid, operand(ctx, 0), -INFINITY);
    /* With the channels last, eager finds maxima and positions in one pass, and pads nothing. */
    if (rush_has_channels_last(tensor_at(ctx, 0)) &&
        rush_typical(rush_count_over(ctx, &values->sizes, within_window(ctx, &grid))) >
            LARGEST_WINDOW &&
        rush_host_is_quicker(ctx, element_count(ctx, &grid.image), MOST_READ_TWICE))
        return false;
    /* The places come first, so that one kernel can find the maxima and their positions. */
    rush_node *places = positions_in_windows(ctx, &grid, &values->sizes);
    rush_node *maxima = per_window(ctx, &grid, RUSH_OP_GREATEST, values);
    return give(ctx, maxima) && give(ctx, position_of_maximum(ctx, &grid, values, places, maxima));
}

/* Whether each position lies in its own window, as those that pooling gives do. */
static rush_node *lies_in_window(lowering *ctx, const windows *grid, rush_node *positions) {
    const rush_dtype dtype = positions->dtype;
    rush_node *rest = positions;
    rush_node *inside =
        rush_in_range(ctx, positions, rush_count_over(ctx, &grid->image, ~all_dims(grid->first)));
    for (int d = grid->image.rank - 1; d >= grid->first; d--) {
        rush_node *size = rush_fill(ctx->trace, dtype, grid->image.at[d]);
        rush_node *outer = d > grid->first ? divide(ctx, rest, size) : zero_like(ctx, rest);
        rush_node *start = mul(ctx, cast(ctx, rush_coordinate(ctx, &grid->pooled, d), dtype),
                               rush_fill(ctx->trace, dtype, grid->stride[d]));
        start = sub(ctx, start, rush_fill(ctx->trace, dtype, grid->before.at[d]));
        rest = sub(ctx, sub(ctx, rest, mul(ctx, outer, size)), start);
        inside = and_of(ctx, inside, rush_in_range(ctx, rest, grid->length[d]));
        rest = outer;
    }
    return inside;
}

static rush_node *gathered_from_maxima(lowering *ctx, const covering *cover, rush_node *gradient,
                                       rush_node *positions) {
    const windows *grid = cover->grid;
    const rush_dtype dtype = positions->dtype;
    rush_check(ctx->trace, lies_in_window(ctx, grid, positions));
    positions = seen_from_tiles(ctx, cover, positions);
    rush_node *own = constant_of(ctx, dtype, 0);
    for (int d = grid->first; d < grid->image.rank; d++)
        own = add(ctx, mul(ctx, own, rush_fill(ctx->trace, dtype, grid->image.at[d])),
                  steps_along(ctx, &positions->sizes, d, d, grid->stride[d], dtype));
    gradient = seen_from_tiles(ctx, cover, gradient);
    return image_of(ctx, cover, zero_unless(ctx, eq(ctx, positions, own), gradient));
}

/* The 32-bit form of positions that this block has found itself, or NULL. */
static rush_node *narrow_positions(lowering *ctx, rush_node *positions) {
    if (positions->block != rush_trace_block(ctx->trace)) return NULL;
    if (positions->op == RUSH_OP_COPY) positions = positions->inputs[0];
    const bool widens = positions->op == RUSH_OP_CAST && positions->inputs[0]->dtype == RUSH_I32;
    return widens ? positions->inputs[0] : NULL;
}

/* Gathering compares each element with every window that meets it. That pays with a channel in
 * each lane, where it also lets the convolutions around it keep their channels last. */
static bool is_worth_gathering(lowering *ctx, const covering *cover) {
    enum { CHANNELS = 1, FEWEST_CHANNELS = 16, MOST_WINDOWS = 4 };
    const windows *grid = cover->grid;
    const uint32_t spatial = ~all_dims(grid->first);
    for (int d = grid->first; d < grid->image.rank; d++)
        if (!rush_is(grid->dilation[d], 1)) return false;
    return grid->first > CHANNELS && rush_typical(grid->image.at[CHANNELS]) >= FEWEST_CHANNELS &&
           rush_count_over(ctx, &cover->count, spatial)->high <= MOST_WINDOWS &&
           rush_count_over(ctx, &cover->tiled, spatial)->high < INT32_MAX / 2;
}

static bool give_gradient_of_maxima(lowering *ctx, windows grid, int positions) {
    enum { MOST_SCATTERED = 1 << 13 };
    rush_node *gradient = input(ctx, 0), *indices[RUSH_MAX_RANK] = {0};
    if (ctx->declined || rush_is_narrow(ctx->dtype) ||
        !rush_decide_same_sizes(ctx, &gradient->sizes, &grid.pooled) ||
        !rush_decide_same_sizes(ctx, &tensor_at(ctx, positions)->sizes, &grid.pooled))
        return false;
    const covering cover = covering_of(ctx, &grid);
    rush_node *narrow = narrow_positions(ctx, input(ctx, positions));
    if (narrow && is_worth_gathering(ctx, &cover))
        return give(ctx, gathered_from_maxima(ctx, &cover, gradient, narrow));
    if (rush_host_is_quicker(ctx, element_count(ctx, &grid.pooled), MOST_SCATTERED)) return false;
    rush_dims flat = grid.image;
    flat.rank = grid.first + 1;
    flat.at[grid.first] = rush_count_over(ctx, &grid.image, ~all_dims(grid.first));
    indices[grid.first] = input(ctx, positions);
    rush_node *sums = rush_unpick(ctx, gradient, &flat, indices);
    if (!sums) return false;
    const rush_array *result = &ctx->call->results[0].example;
    if (flat.rank == 3 && result->strides[1] == 1 && sums->op == RUSH_OP_SCATTER)
        sums->strides = rush_dense_strides(ctx->pool, &flat, (int[]){0, 2, 1});
    for (int d = grid.first; d < grid.image.rank - 1; d++)
        sums = rush_split_dim(ctx, sums, d, grid.image.at[d],
                              rush_count_over(ctx, &grid.image, ~all_dims(d + 1)));
    return give(ctx, sums);
}

static bool lower_max_pool(lowering *ctx) { return give_maxima(ctx, sliding_windows(ctx, 0)); }

static bool lower_max_pool_backward(lowering *ctx) {
    return give_gradient_of_maxima(ctx, sliding_windows(ctx, 1), 7);
}

static bool lower_adaptive_max_pool(lowering *ctx) {
    rush_dims wanted = rush_arg_sizes(ctx, rush_arg_at(ctx, 1));
    return wanted.rank == ctx->variant && give_maxima(ctx, tiling_windows(ctx, 0, &wanted));
}

static bool lower_adaptive_max_pool_backward(lowering *ctx) {
    return give_gradient_of_maxima(ctx, tiling_windows(ctx, 1, &tensor_at(ctx, 0)->sizes), 2);
}

/* Average -------------------------------------------------------------------------------------- */

/* How many elements of a window count, along one dimension. */
static rush_node *counted_length(lowering *ctx, const windows *grid, int dim) {
    const rush_expr *padding = grid->before.at[dim], *size = grid->image.at[dim];
    bool counts_padding = is_set(ctx, rush_arg_named(ctx, "count_include_pad"));
    const rush_expr *low = counts_padding ? integer(ctx, 0) : padding;
    const rush_expr *high = minus(ctx, plus(ctx, size, plus(ctx, padding, padding)), low);
    if (rush_is(low, 0) && high == grid->padded.at[dim]) return value_of(ctx, grid->length[dim]);
    rush_node *start =
        mul(ctx, rush_coordinate(ctx, &grid->pooled, dim), index_of(ctx, grid->stride[dim]));
    rush_node *end =
        min_of(ctx, add(ctx, start, index_of(ctx, grid->length[dim])), index_of(ctx, high));
    return cast(ctx, sub(ctx, end, max_of(ctx, start, index_of(ctx, low))), ctx->math);
}

static rush_node *divisor_of(lowering *ctx, const windows *grid) {
    const rush_arg *given = rush_arg_named(ctx, "divisor_override");
    if (given->kind == RUSH_ARG_NUMBER) return value_of(ctx, integer(ctx, pinned(ctx, given)));
    rush_node *count = counted_length(ctx, grid, grid->first);
    for (int d = grid->first + 1; d < grid->image.rank; d++)
        count = mul(ctx, count, counted_length(ctx, grid, d));
    return count;
}

static bool give_averages(lowering *ctx, windows grid) {
    if (ctx->declined || padding_is_slower(ctx, &grid, false)) return false;
    rush_node *values = seen_in_windows(ctx, &grid, operand(ctx, 0), 0);
    return give(ctx,
                divide(ctx, per_window(ctx, &grid, RUSH_OP_SUM, values), divisor_of(ctx, &grid)));
}

static bool give_gradient_of_averages(lowering *ctx, windows grid) {
    rush_node *gradient = input(ctx, 0);
    if (ctx->declined || rush_is_narrow(ctx->dtype) ||
        !rush_decide_same_sizes(ctx, &gradient->sizes, &grid.pooled))
        return false;
    const covering cover = covering_of(ctx, &grid);
    rush_node *terms = seen_from_tiles(ctx, &cover, divide(ctx, gradient, divisor_of(ctx, &grid)));
    for (int d = grid.first; d < grid.image.rank; d++) {
        const rush_expr *stride = grid.stride[d];
        if (grid.length[d] == times(ctx, cover.count.at[d], stride)) continue;
        /* Some windows meet only a part of the tile. */
        const rush_expr *lead =
            plus(ctx, grid.before.at[d], times(ctx, cover.earlier.at[d], stride));
        rush_node *tap = steps_along(ctx, &terms->sizes, d + ctx->variant, d,
                                     minus(ctx, integer(ctx, 0), stride), RUSH_I32);
        tap = add(ctx, tap, rush_fill(ctx->trace, RUSH_I32, lead));
        terms = zero_unless(ctx, rush_in_range(ctx, tap, grid.length[d]), terms);
    }
    return give(ctx, image_of(ctx, &cover, terms));
}

static bool lower_avg_pool(lowering *ctx) { return give_averages(ctx, sliding_windows(ctx, 0)); }

static bool lower_avg_pool_backward(lowering *ctx) {
    return give_gradient_of_averages(ctx, sliding_windows(ctx, 1));
}

static bool lower_adaptive_avg_pool(lowering *ctx) {
    rush_dims wanted = rush_arg_sizes(ctx, rush_arg_at(ctx, 1));
    return wanted.rank == ctx->variant && give_averages(ctx, tiling_windows(ctx, 0, &wanted));
}

static bool lower_adaptive_avg_pool_backward(lowering *ctx) {
    return give_gradient_of_averages(ctx, tiling_windows(ctx, 1, &tensor_at(ctx, 0)->sizes));
}

/* Patches -------------------------------------------------------------------------------------- */

/* Each window becomes a column, with its channels outermost. */
static bool lower_im2col(lowering *ctx) {
    enum { LENGTH = 1, DILATION, PADDING, STRIDE };
    windows grid = over_image(ctx, 0);
    for (int k = 0, d = grid.first; k < ctx->variant && !ctx->declined; k++, d++)
        slide(ctx, &grid, d,
              (slider){setting_at(ctx, LENGTH, k), setting_at(ctx, STRIDE, k),
                       setting_at(ctx, PADDING, k), setting_at(ctx, DILATION, k), false});
    if (ctx->declined) return false;
    const int channels = grid.first - 1, last = grid.image.rank + 1;
    rush_node *x = seen_in_windows(ctx, &grid, operand(ctx, 0), 0);
    x = rush_move_dim(ctx, rush_move_dim(ctx, x, last, grid.first), last, grid.first);
    rush_dims sizes = x->sizes;
    sizes.rank = channels + 2;
    sizes.at[channels] = rush_count_over(ctx, &x->sizes, all_dims(3) << channels);
    sizes.at[channels + 1] = rush_count_over(ctx, &grid.pooled, ~all_dims(grid.first));
    return give(ctx, rush_reshape(ctx->trace, x, &sizes));
}

const lowering_row rush_pooling_lowerings[] = {
    {"max_pool2d_with_indices", lower_max_pool, FLOATS_ONLY, 2},
    {"max_pool3d_with_indices", lower_max_pool, FLOATS_ONLY, 3},
    {"max_pool2d_with_indices_backward", lower_max_pool_backward, FLOATS_ONLY, 2},
    {"max_pool3d_with_indices_backward", lower_max_pool_backward, FLOATS_ONLY, 3},
    {"adaptive_max_pool2d", lower_adaptive_max_pool, FLOATS_ONLY, 2},
    {"adaptive_max_pool3d", lower_adaptive_max_pool, FLOATS_ONLY, 3},
    {"adaptive_max_pool2d_backward", lower_adaptive_max_pool_backward, FLOATS_ONLY, 2},
    {"adaptive_max_pool3d_backward", lower_adaptive_max_pool_backward, FLOATS_ONLY, 3},
    {"avg_pool2d", lower_avg_pool, FLOATS_ONLY, 2},
    {"avg_pool3d", lower_avg_pool, FLOATS_ONLY, 3},
    {"avg_pool2d_backward", lower_avg_pool_backward, FLOATS_ONLY, 2},
    {"avg_pool3d_backward", lower_avg_pool_backward, FLOATS_ONLY, 3},
    {"_adaptive_avg_pool2d", lower_adaptive_avg_pool, FLOATS_ONLY, 2},
    {"_adaptive_avg_pool3d", lower_adaptive_avg_pool, FLOATS_ONLY, 3},
    {"_adaptive_avg_pool2d_backward", lower_adaptive_avg_pool_backward, FLOATS_ONLY, 2},
    {"_adaptive_avg_pool3d_backward", lower_adaptive_avg_pool_backward, FLOATS_ONLY, 3},
    {"im2col", lower_im2col, FLOATS_ONLY, 2},
    {0},
};
