/* Images at another size. A row's variant is its number of spatial dimensions. */
#include <math.h>

#include "lower/lowering.h"

enum { FIRST_SPATIAL = 2 };

/* Gradients ------------------------------------------------------------------------------------ */

static const double SLACK = 0.125;

/* How much a dimension grows, or 0 if no bound on the elements that read one element is known. */
static double growth_of(lowering *ctx, const rush_expr *size, const rush_expr *count,
                        const rush_expr *factor) {
    enum { LONGEST = 1 << 18 }; /* so far, places in f32 are off by less than SLACK of a step */
    if (!rush_is_constant(size) || !rush_is_constant(count) ||
        (factor && !rush_is_constant(factor)) || count->value.i > LONGEST)
        return 0;
    const double plain = (double)count->value.i / (double)size->value.i;
    const double given = factor ? as_real(ctx, factor)->value.f : 0;
    if (given <= 0) return plain;
    return given * (1 + 0x1p-40) >= plain && given <= 2 * plain ? given : 0;
}

/* A gradient is gathered rather than scattered. Each resized element has a source, and those rise,
 * so the elements that read an old one are a run of at most `most`, which a search finds. */
typedef struct {
    rush_node *places; /* [size, most]: resized elements, from the run's first on */
    rush_node *own;    /* [size, 1]: the old element */
    rush_node *reads;  /* [size, most]: whether the place is in the run */
} readers;

static rush_node *at_places(lowering *ctx, rush_node *vector, rush_node *places) {
    const rush_map first = rush_blank_map(ctx, &places->sizes, 1);
    return rush_gather(ctx->trace, vector, &first, &places);
}

static rush_node *as_vector(lowering *ctx, rush_node *x, int dim) {
    assert(x);
    return rush_drop_dims(ctx, x, all_dims(x->sizes.rank) & ~(1U << dim));
}

/* Each resized element reads its source and the `reach` elements after it. */
static readers readers_of(lowering *ctx, rush_node *sources, const rush_expr *size, int reach,
                          double most) {
    const rush_dims table = {2, {size, integer(ctx, (int64_t)most)}};
    rush_node *least = sub(ctx, rush_iota(ctx->trace, size), index_of(ctx, integer(ctx, reach)));
    readers found = {.own = rush_coordinate(ctx, &table, 0)};
    found.places = add(ctx, rush_along(ctx, rush_searched(ctx, sources, least, false), 0, 2),
                       rush_coordinate(ctx, &table, 1));
    found.reads = and_of(ctx, lt(ctx, found.places, index_of(ctx, sources->sizes.at[0])),
                         le(ctx, at_places(ctx, sources, found.places), found.own));
    return found;
}

/* With the channels last, eager takes one pass where we take one for each dimension. That is
 * quicker once the gradient has left the cache. */
static bool passes_are_slower(lowering *ctx) {
    enum { MOST_CACHED = 1 << 19 };
    const rush_tensor *gradient = tensor_at(ctx, 0);
    return rush_has_channels_last(gradient) &&
           rush_host_is_quicker(ctx, element_count(ctx, &gradient->sizes), MOST_CACHED);
}

/* Some columns of a table, placed to broadcast along `dim` and after the image's last dimension. */
static rush_node *columns_along(lowering *ctx, rush_node *table, int64_t first, int64_t count,
                                int dim, int rank) {
    table = rush_narrow(ctx, table, 1, integer(ctx, first), integer(ctx, count));
    for (int d = 0; d < rank; d++)
        if (d != dim) table = rush_insert_dim(ctx, table, d, integer(ctx, 1));
    return table;
}

/* Shrinks one dimension of the gradient. `weights` may be NULL. A short run goes term by term, so
 * that a kernel reads the tables outside its inner loop. */
static rush_node *summed_over_readers(lowering *ctx, rush_node *gradient, int dim, readers found,
                                      rush_node *weights) {
    enum { LONGEST_SPELLED = 10 };
    const int rank = gradient->sizes.rank;
    const int64_t most = found.places->sizes.at[1]->value.i;
    const int64_t count = most <= LONGEST_SPELLED ? 1 : most;
    rush_node *indices[RUSH_MAX_RANK] = {0}, *sums = constant(ctx, 0);
    gradient = rush_insert_dim(ctx, gradient, rank, integer(ctx, count));
    rush_dims sizes = gradient->sizes;
    sizes.at[dim] = found.places->sizes.at[0];
    for (int64_t first = 0; first < most; first += count) {
        indices[dim] = columns_along(ctx, found.places, first, count, dim, rank);
        rush_node *terms = rush_pick(ctx, gradient, &sizes, indices);
        if (!terms) return NULL;
        terms = zero_unless(ctx, columns_along(ctx, found.reads, first, count, dim, rank), terms);
        if (weights) terms = mul(ctx, terms, columns_along(ctx, weights, first, count, dim, rank));
        sums = add(ctx, sum_over(ctx, terms, 1U << rank), sums);
    }
    return rush_drop_dims(ctx, sums, 1U << rank);
}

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

/* Doubling is exact in f32, so each old element is read by a window of its own. */
static bool is_power_of_two(double growth) {
    return growth >= 1 && frexp(growth, &(int){0}) == 0.5;
}

static rush_node *summed_over_windows(lowering *ctx, rush_node *gradient, const rush_dims *image) {
    rush_map windows = rush_map_identity(ctx->pool, &gradient->sizes);
    for (int d = FIRST_SPATIAL; d < image->rank; d++) {
        const rush_expr *length = quotient(ctx, windows.sizes.at[d], image->at[d]);
        rush_map_windows(ctx, &windows, d, image->at[d], length, length, integer(ctx, 1));
    }
    const uint32_t within = all_dims(ctx->variant) << image->rank;
    return rush_drop_dims(ctx, sum_over(ctx, rush_view(ctx->trace, gradient, &windows), within),
                          within);
}

static bool lower_upsample_backward(lowering *ctx) {
    enum { FACTORS = 3 };
    rush_node *gradient = input(ctx, 0), *indices[RUSH_MAX_RANK] = {0};
    rush_dims image = rush_arg_sizes(ctx, rush_arg_at(ctx, 2)), resized;
    if (!read_resizing(ctx, &image, FACTORS, &resized, indices) || ctx->declined ||
        rush_is_narrow(ctx->dtype) || !rush_decide_same_sizes(ctx, &gradient->sizes, &resized))
        return false;
    double growths[RUSH_MAX_RANK];
    bool grows = true, by_windows = true;
    for (int d = FIRST_SPATIAL; d < image.rank; d++) {
        growths[d] =
            growth_of(ctx, image.at[d], resized.at[d], number_at(ctx, FACTORS + d - FIRST_SPATIAL));
        grows &= growths[d] >= 1;
        by_windows &= is_power_of_two(growths[d]) &&
                      resized.at[d]->value.i == image.at[d]->value.i * (int64_t)growths[d];
    }
    if (!grows)
        return !rush_scatter_is_slower(ctx, gradient) &&
               give(ctx, rush_unpick(ctx, gradient, &image, indices));
    if (by_windows) return give(ctx, summed_over_windows(ctx, gradient, &image));
    if (passes_are_slower(ctx)) return false;
    for (int d = FIRST_SPATIAL; gradient && d < image.rank; d++) {
        const readers found =
            readers_of(ctx, as_vector(ctx, indices[d], d), image.at[d], 0, growths[d] + SLACK + 1);
        gradient = summed_over_readers(ctx, gradient, d, found, NULL);
    }
    return give(ctx, gradient);
}

/* Linear interpolation ------------------------------------------------------------------------- */

static bool aligns_corners(lowering *ctx) {
    return is_set(ctx, rush_arg_named(ctx, "align_corners"));
}

/* Where each of the `resized` elements lies among `size` old ones. */
static rush_node *linear_source(lowering *ctx, const rush_dims *resized, int dim,
                                const rush_expr *size, const rush_expr *factor) {
    const rush_expr *count = resized->at[dim], *one = integer(ctx, 1);
    rush_node *place = cast(ctx, rush_coordinate(ctx, resized, dim), RUSH_F32);
    if (aligns_corners(ctx))
        return mul(ctx, place,
                   divide(ctx, value_of(ctx, minus(ctx, size, one)),
                          value_of(ctx, greater(ctx, minus(ctx, count, one), one))));
    rush_node *scale = factor && decide(ctx, positive(ctx, factor))
                           ? value_of(ctx, ratio(ctx, real(ctx, 1), factor))
                           : divide(ctx, value_of(ctx, size), value_of(ctx, count));
    place = mul_add(ctx, scale, add(ctx, place, constant(ctx, 0.5)), constant(ctx, -0.5));
    return max_of(ctx, place, constant(ctx, 0));
}

/* Each resized element blends the old one `before` it and the next, which has this weight. */
typedef struct {
    rush_node *before, *weight;
} blend;

static blend blend_of(lowering *ctx, const rush_dims *resized, int dim, const rush_expr *size,
                      const rush_expr *factor) {
    const rush_expr *count = resized->at[dim], *last = minus(ctx, size, integer(ctx, 1));
    /* Eager's kernels differ on whether an unchanged size turns an infinity into NaN. */
    if (!decide(ctx, positive(ctx, lesser(ctx, size, count))) || decide_equal(ctx, size, count))
        ctx->declined = true;
    rush_node *place = linear_source(ctx, resized, dim, size, factor);
    rush_node *before = min_of(ctx, floor_of(ctx, place), value_of(ctx, last));
    return (blend){cast(ctx, before, RUSH_I64),
                   min_of(ctx, sub(ctx, place, before), constant(ctx, 1))};
}

/* Along the dimensions from `dim` up to `end`; `indices` has those of the earlier ones. */
static rush_node *blended(lowering *ctx, rush_node *x, const rush_dims *sizes, const blend *mixes,
                          rush_node **indices, int dim, int end) {
    if (dim == end) return rush_pick(ctx, x, sizes, indices);
    assert(mixes[dim].before && mixes[dim].weight);
    indices[dim] = mixes[dim].before;
    rush_node *first = blended(ctx, x, sizes, mixes, indices, dim + 1, end);
    indices[dim] = one_plus(ctx, mixes[dim].before);
    rush_node *second = blended(ctx, x, sizes, mixes, indices, dim + 1, end);
    if (!first || !second) return NULL;
    rush_node *weight = mixes[dim].weight;
    return mul_add(ctx, first, one_minus(ctx, weight), mul(ctx, second, weight));
}

/* In planes, the innermost elements must be picked one by one. So a growing image goes a dimension
 * at a time, from the innermost. Any other takes one pass, which rounds alike. */
static bool lower_interpolate(lowering *ctx) {
    enum { FACTORS = 3 };
    rush_node *x = input(ctx, 0);
    if (ctx->dtype != RUSH_F32 || rush_arg_at(ctx, FACTORS)->kind == RUSH_ARG_LIST || !has(ctx, 1))
        return false;
    const rush_dims wanted = rush_arg_sizes(ctx, rush_arg_at(ctx, 1));
    if (wanted.rank != ctx->variant || x->sizes.rank != FIRST_SPATIAL + ctx->variant) return false;
    rush_need(ctx, positive(ctx, x->sizes.at[1]));
    const int rank = x->sizes.rank;
    rush_dims resized = x->sizes;
    blend mixes[RUSH_MAX_RANK] = {0};
    for (int k = 0, d = FIRST_SPATIAL; d < rank; k++, d++) {
        resized.at[d] = wanted.at[k];
        mixes[d] = blend_of(ctx, &resized, d, x->sizes.at[d], number_at(ctx, FACTORS + k));
    }
    if (rush_has_channels_last(tensor_at(ctx, 0)) ||
        rush_typical_count(&resized) < rush_typical_count(&x->sizes))
        return give(ctx, blended(ctx, x, &resized, mixes, (rush_node *[RUSH_MAX_RANK]){0},
                                 FIRST_SPATIAL, rank));
    for (int d = rank - 1; x && d >= FIRST_SPATIAL; d--) {
        rush_dims sizes = x->sizes;
        sizes.at[d] = resized.at[d];
        x = blended(ctx, x, &sizes, mixes, (rush_node *[RUSH_MAX_RANK]){0}, d, d + 1);
    }
    return give(ctx, x);
}

static rush_node *interpolated_back(lowering *ctx, rush_node *gradient, int dim,
                                    const rush_expr *size, const rush_expr *factor) {
    const rush_expr *count = gradient->sizes.at[dim], *one = integer(ctx, 1);
    const blend mix = blend_of(ctx, &(rush_dims){1, {count}}, 0, size, factor);
    if (ctx->declined || !decide(ctx, below(ctx, one, size))) return NULL;
    const double growth = aligns_corners(ctx)
                              ? growth_of(ctx, minus(ctx, size, one), minus(ctx, count, one), NULL)
                              : growth_of(ctx, size, count, factor);
    if (growth < 1) return NULL;
    /* A run spans two old elements, and at the start also the half that lies before the first. */
    const readers found =
        readers_of(ctx, mix.before, size, 1, fmax(2 * growth + 1, 2.5 * growth + 0.5) + SLACK);
    rush_node *before = at_places(ctx, mix.before, found.places);
    rush_node *weight = at_places(ctx, mix.weight, found.places);
    rush_node *after = min_of(ctx, one_plus(ctx, before), index_of(ctx, minus(ctx, size, one)));
    weight = add(ctx, zero_unless(ctx, eq(ctx, before, found.own), one_minus(ctx, weight)),
                 zero_unless(ctx, eq(ctx, after, found.own), weight));
    return summed_over_readers(ctx, gradient, dim, found, weight);
}

/* From the outermost dimension, so that the fewest elements are picked one by one. */
static bool lower_interpolate_backward(lowering *ctx) {
    enum { FACTORS = 4 };
    rush_node *gradient = input(ctx, 0);
    const rush_dims wanted = rush_arg_sizes(ctx, rush_arg_at(ctx, 1));
    const rush_dims image = rush_arg_sizes(ctx, rush_arg_at(ctx, 2));
    if (ctx->dtype != RUSH_F32 || wanted.rank != ctx->variant ||
        image.rank != FIRST_SPATIAL + ctx->variant)
        return false;
    rush_dims resized = image;
    for (int k = 0; k < wanted.rank; k++) resized.at[FIRST_SPATIAL + k] = wanted.at[k];
    if (!rush_decide_same_sizes(ctx, &gradient->sizes, &resized) || passes_are_slower(ctx))
        return false;
    for (int k = 0, d = FIRST_SPATIAL; gradient && k < wanted.rank; k++, d++)
        gradient = interpolated_back(ctx, gradient, d, image.at[d], number_at(ctx, FACTORS + k));
    return give(ctx, gradient);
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
    {"upsample_linear1d_backward", lower_interpolate_backward, FLOATS_ONLY, 1},
    {"upsample_bilinear2d_backward", lower_interpolate_backward, FLOATS_ONLY, 2},
    {"upsample_trilinear3d_backward", lower_interpolate_backward, FLOATS_ONLY, 3},
    {0},
};
