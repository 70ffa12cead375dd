/* Images at another size. A row's variant is its number of spatial dimensions. */
#include "lower/lowering.h"

enum { FIRST_SPATIAL = 2 };

/* Nearest neighbours --------------------------------------------------------------------------- */

/* Which of `size` elements each of the `resized` ones copies. Eager computes that in f32. */
static rush_node *nearest_source(lowering *ctx, const rush_dims *resized, int dim,
                                 const rush_expr *size, const rush_expr *factor) {
    const rush_expr *count = resized->at[dim];
    if (!decide(ctx, positive(ctx, lesser(ctx, size, count)))) ctx->declined = true;
    rush_node *scale =
        divide(ctx, rush_fill(ctx->trace, RUSH_F32, size), rush_fill(ctx->trace, RUSH_F32, count));
    if (factor && decide(ctx, positive(ctx, factor))) {
        scale = rush_fill(ctx->trace, RUSH_F32, ratio(ctx, real(ctx, 1), factor));
        /* Some of eager's kernels ignore the factor for these two sizes, and some do not. */
        const rush_expr *is_special =
            either(ctx, equals(ctx, count, size), equals(ctx, count, plus(ctx, size, size)));
        if (!decide(ctx, either(ctx, untrue(ctx, is_special),
                                equals(ctx, count, times(ctx, size, factor)))))
            ctx->declined = true;
    }
    rush_node *place = cast(ctx, rush_coordinate(ctx, resized, dim), RUSH_F32);
    return min_of(ctx, cast(ctx, mul(ctx, place, scale), RUSH_I64),
                  index_of(ctx, minus(ctx, size, integer(ctx, 1))));
}

/* The resized sizes are argument 1, and the scale factors begin at `factors`. */
static bool read_resizing(lowering *ctx, const rush_dims *image, int factors, rush_dims *resized,
                          rush_node **indices) {
    rush_dims wanted = rush_arg_sizes(ctx, rush_arg_at(ctx, 1));
    if (wanted.rank != ctx->variant || image->rank != FIRST_SPATIAL + ctx->variant) return false;
    if (rush_arg_at(ctx, factors)->kind == RUSH_ARG_LIST || ctx->dtype == RUSH_F64) return false;
    rush_need(ctx, positive(ctx, image->at[1]));
    *resized = *image;
    for (int k = 0, d = FIRST_SPATIAL; k < wanted.rank; k++, d++) {
        resized->at[d] = wanted.at[k];
        indices[d] = nearest_source(ctx, resized, d, image->at[d], number_at(ctx, factors + k));
    }
    return true;
}

static bool lower_upsample(lowering *ctx) {
    rush_node *x = input(ctx, 0), *indices[RUSH_MAX_RANK] = {0};
    rush_dims resized;
    return read_resizing(ctx, &x->sizes, 2, &resized, indices) &&
           give(ctx, rush_pick(ctx, x, &resized, indices));
}

static bool lower_upsample_backward(lowering *ctx) {
    rush_node *gradient = input(ctx, 0), *indices[RUSH_MAX_RANK] = {0};
    rush_dims image = rush_arg_sizes(ctx, rush_arg_at(ctx, 2)), resized;
    return read_resizing(ctx, &image, 3, &resized, indices) &&
           rush_decide_same_sizes(ctx, &gradient->sizes, &resized) &&
           give(ctx, rush_unpick(ctx, gradient, &image, indices));
}

/* Linear interpolation ------------------------------------------------------------------------- */

/* Where each of the `resized` elements lies among `size` old ones. */
static rush_node *linear_source(lowering *ctx, const rush_dims *resized, int dim,
                                const rush_expr *size, const rush_expr *factor) {
    enum { ALIGNS_CORNERS = 2 };
    const rush_expr *count = resized->at[dim], *one = integer(ctx, 1);
    rush_node *place = cast(ctx, rush_coordinate(ctx, resized, dim), RUSH_F32);
    if (flag_at(ctx, ALIGNS_CORNERS))
        return mul(ctx, place,
                   divide(ctx, value_of(ctx, minus(ctx, size, one)),
                          value_of(ctx, greater(ctx, minus(ctx, count, one), one))));
    rush_node *scale = factor && decide(ctx, positive(ctx, factor))
                           ? value_of(ctx, ratio(ctx, real(ctx, 1), factor))
                           : divide(ctx, value_of(ctx, size), value_of(ctx, count));
    place = mul_add(ctx, scale, add(ctx, place, constant(ctx, 0.5)), constant(ctx, -0.5));
    return max_of(ctx, place, constant(ctx, 0));
}

static rush_node *interpolated(lowering *ctx, rush_node *x, int dim, const rush_expr *count,
                               const rush_expr *factor) {
    const rush_expr *size = x->sizes.at[dim];
    /* Eager's kernels differ on whether an unchanged size turns an infinity into NaN. */
    if (!decide(ctx, positive(ctx, lesser(ctx, size, count))) || decide_equal(ctx, size, count))
        return NULL;
    rush_dims resized = x->sizes;
    resized.at[dim] = count;
    const rush_expr *last = minus(ctx, size, integer(ctx, 1));
    rush_node *place = linear_source(ctx, &resized, dim, size, factor);
    rush_node *before = min_of(ctx, floor_of(ctx, place), value_of(ctx, last));
    rush_node *weight = min_of(ctx, sub(ctx, place, before), constant(ctx, 1));
    rush_node *indices[RUSH_MAX_RANK] = {0};
    indices[dim] = cast(ctx, before, RUSH_I64);
    rush_node *first = rush_pick(ctx, x, &resized, indices);
    indices[dim] = add(ctx, indices[dim], index_of(ctx, integer(ctx, 1)));
    rush_node *second = rush_pick(ctx, x, &resized, indices);
    if (!first || !second) return NULL;
    return mul_add(ctx, first, one_minus(ctx, weight), mul(ctx, second, weight));
}

/* One dimension at a time, from the innermost, whose elements must be picked one by one. */
static bool lower_interpolate(lowering *ctx) {
    enum { FACTORS = 3 };
    rush_node *x = input(ctx, 0);
    if (ctx->dtype != RUSH_F32 || rush_arg_at(ctx, FACTORS)->kind == RUSH_ARG_LIST || !has(ctx, 1))
        return false;
    const rush_dims wanted = rush_arg_sizes(ctx, rush_arg_at(ctx, 1));
    if (wanted.rank != ctx->variant || x->sizes.rank != FIRST_SPATIAL + ctx->variant) return false;
    rush_need(ctx, positive(ctx, x->sizes.at[1]));
    for (int k = wanted.rank - 1; x && k >= 0; k--)
        x = interpolated(ctx, x, FIRST_SPATIAL + k, wanted.at[k], number_at(ctx, FACTORS + k));
    return give(ctx, x);
}

const lowering_row rush_resampling_lowerings[] = {
    {"upsample_nearest1d", lower_upsample, 0, 1},
    {"upsample_nearest2d", lower_upsample, 0, 2},
    {"upsample_nearest3d", lower_upsample, 0, 3},
    {"upsample_nearest1d_backward", lower_upsample_backward, FLOATS_ONLY, 1},
    {"upsample_nearest2d_backward", lower_upsample_backward, FLOATS_ONLY, 2},
    {"upsample_nearest3d_backward", lower_upsample_backward, FLOATS_ONLY, 3},
    {"upsample_linear1d", lower_interpolate, FLOATS_ONLY, 1},
    {"upsample_bilinear2d", lower_interpolate, FLOATS_ONLY, 2},
    {"upsample_trilinear3d", lower_interpolate, FLOATS_ONLY, 3},
    {0},
};
