/* Reductions. Their overloads differ in the order of arguments, so those are found by name. */
#include <math.h>

#include "lower/lowering.h"

static uint32_t reduced_dims(lowering *ctx) {
    return rush_arg_dims(ctx, rush_arg_named(ctx, "dim"), tensor_at(ctx, 0)->sizes.rank);
}

static bool give_reduced(lowering *ctx, rush_node *x, uint32_t dims) {
    bool keeps_dims = is_set(ctx, rush_arg_named(ctx, "keepdim"));
    return give(ctx, keeps_dims ? x : rush_drop_dims(ctx, x, dims));
}

static rush_node *count_as(lowering *ctx, rush_dtype dtype, const rush_dims *sizes, uint32_t dims) {
    return rush_fill(ctx->trace, dtype, rush_count_over(ctx, sizes, dims));
}

/* Sums ----------------------------------------------------------------------------------------- */

static bool lower_accumulate(lowering *ctx) {
    if (ctx->dtype == RUSH_BOOL) return false;
    uint32_t dims = reduced_dims(ctx);
    return give_reduced(ctx, reduce(ctx, ctx->variant, operand(ctx, 0), dims), dims);
}

static bool lower_nansum(lowering *ctx) {
    if (rush_is_floating(tensor_at(ctx, 0)->dtype) && !rush_is_floating(ctx->dtype)) return false;
    if (ctx->dtype == RUSH_BOOL) return false;
    uint32_t dims = reduced_dims(ctx);
    rush_node *x = operand(ctx, 0);
    return give_reduced(ctx, sum_over(ctx, zero_where(ctx, is_nan(ctx, x), x), dims), dims);
}

static bool lower_count_nonzero(lowering *ctx) {
    uint32_t dims = reduced_dims(ctx);
    rush_node *ones = cast(ctx, cast(ctx, input(ctx, 0), RUSH_BOOL), RUSH_I64);
    return give_reduced(ctx, sum_over(ctx, ones, dims), dims);
}

rush_node *rush_mean_over(lowering *ctx, rush_node *x, uint32_t dims) {
    return divide(ctx, sum_over(ctx, x, dims), count_as(ctx, x->dtype, &x->sizes, dims));
}

static bool lower_mean(lowering *ctx) {
    uint32_t dims = reduced_dims(ctx);
    return give_reduced(ctx, rush_mean_over(ctx, unrounded(ctx, 0), dims), dims);
}

enum { TAKES_ROOT = 1, GIVES_MEAN = 2 };

/* Two passes, and like eager in f64 unless the input has only 16 bits. */
static bool lower_variance(lowering *ctx) {
    uint32_t dims = reduced_dims(ctx);
    rush_dtype wide = rush_is_narrow(ctx->dtype) ? RUSH_F32 : RUSH_F64;
    rush_node *x = cast(ctx, input(ctx, 0), wide), *mean = rush_mean_over(ctx, x, dims);
    const rush_expr *correction = rush_arg_named(ctx, "correction")->number;
    const rush_expr *freedom = minus(ctx, rush_count_over(ctx, &x->sizes, dims),
                                     correction ? correction : integer(ctx, 1));
    if (!decide(ctx, positive(ctx, freedom))) return false; /* eager warns */
    rush_node *spread = divide(ctx, sum_over(ctx, square(ctx, sub(ctx, x, mean)), dims),
                               rush_fill(ctx->trace, wide, freedom));
    if (ctx->variant & TAKES_ROOT) spread = sqrt_of(ctx, spread);
    give_reduced(ctx, cast(ctx, spread, ctx->math), dims);
    return !(ctx->variant & GIVES_MEAN) || give_reduced(ctx, cast(ctx, mean, ctx->math), dims);
}

static void need_elements(lowering *ctx, const rush_dims *sizes, uint32_t dims) {
    rush_need(ctx, positive(ctx, rush_count_over(ctx, sizes, dims)));
}

static rush_node *vector_norm(lowering *ctx, rush_node *x, double order, uint32_t dims) {
    if (order < 0 || isinf(order)) need_elements(ctx, &x->sizes, dims);
    if (order == 0) return sum_over(ctx, cast(ctx, ne(ctx, x, constant(ctx, 0)), ctx->math), dims);
    if (rush_is(rush_count_over(ctx, &x->sizes, dims), 1)) return abs_of(ctx, x);
    if (order == 2) return sqrt_of(ctx, sum_over(ctx, square(ctx, x), dims));
    x = abs_of(ctx, x);
    if (order == 1) return sum_over(ctx, x, dims);
    if (isinf(order)) return reduce(ctx, order > 0 ? RUSH_OP_GREATEST : RUSH_OP_LEAST, x, dims);
    rush_node *total = sum_over(ctx, pow_of(ctx, x, constant(ctx, order)), dims);
    return pow_of(ctx, total, constant(ctx, 1 / order));
}

static bool lower_norm(lowering *ctx) {
    uint32_t dims = reduced_dims(ctx);
    double order = has(ctx, 1) ? rush_pin(ctx->trace, as_real(ctx, number_at(ctx, 1))).f : 2;
    return give_reduced(ctx, vector_norm(ctx, operand(ctx, 0), order, dims), dims);
}

/* Between each row of the first operand and each of the second. */
static bool lower_distances(lowering *ctx) {
    rush_node *first = operand(ctx, 0), *second = operand(ctx, 1);
    const int rank = first->sizes.rank;
    const double order = rush_pin(ctx->trace, as_real(ctx, number_at(ctx, 2))).f;
    const rush_expr *width = first->sizes.at[rank - 1];
    const rush_expr *rows =
        greater(ctx, first->sizes.at[rank - 2], second->sizes.at[second->sizes.rank - 2]);
    /* With more rows, eager may take Euclidean distances from a matmul, which rounds otherwise. */
    enum { MOST_DIRECT_ROWS = 25, NEVER_BY_MATMUL = 2 };
    const int64_t mode = has(ctx, 3) ? pinned(ctx, rush_arg_at(ctx, 3)) : 0;
    if (order == 2 && mode != NEVER_BY_MATMUL &&
        (mode || !decide(ctx, at_most(ctx, rows, integer(ctx, MOST_DIRECT_ROWS)))))
        return false;
    if ((order != 1 && order != 2) || second->sizes.rank != rank ||
        !decide(ctx, positive(ctx, width)) || !decide_equal(ctx, width, second->sizes.at[rank - 1]))
        return false;
    rush_node *gaps = sub(ctx, rush_insert_dim(ctx, first, rank - 1, integer(ctx, 1)),
                          rush_insert_dim(ctx, second, rank - 2, integer(ctx, 1)));
    rush_node *sums = sum_over(ctx, order == 1 ? abs_of(ctx, gaps) : square(ctx, gaps), 1U << rank);
    return give(ctx, rush_drop_dims(ctx, order == 1 ? sums : sqrt_of(ctx, sums), 1U << rank));
}

rush_node *rush_logsumexp_over(lowering *ctx, rush_node *x, uint32_t dims) {
    rush_node *shift = reduce(ctx, RUSH_OP_GREATEST, x, dims);
    shift = zero_where(ctx, is_infinite(ctx, shift), shift);
    return add(ctx, log_of(ctx, sum_over(ctx, exp_of(ctx, sub(ctx, x, shift)), dims)), shift);
}

static bool lower_logsumexp(lowering *ctx) {
    uint32_t dims = reduced_dims(ctx);
    return give_reduced(ctx, rush_logsumexp_over(ctx, operand(ctx, 0), dims), dims);
}

/* Extremes ------------------------------------------------------------------------------------- */

/* The first such position in row-major order. NaN counts as the extreme. */
rush_node *rush_position_of_extreme(lowering *ctx, rush_op extreme, rush_node *x, uint32_t dims) {
    const rush_dtype dtype = rush_position_dtype(&x->sizes, rush_count_over(ctx, &x->sizes, dims));
    rush_node *place = NULL;
    for (int d = 0; d < x->sizes.rank; d++) {
        if (!(dims >> d & 1)) continue;
        rush_node *coordinate = cast(ctx, rush_coordinate(ctx, &x->sizes, d), dtype);
        rush_node *size = rush_fill(ctx->trace, dtype, x->sizes.at[d]);
        place = place ? add(ctx, mul(ctx, place, size), coordinate) : coordinate;
    }
    if (!place) return zeros(ctx, RUSH_I64, &x->sizes);
    rush_node *is_extreme = eq(ctx, x, reduce(ctx, extreme, x, dims));
    if (rush_is_floating(x->dtype)) is_extreme = or_of(ctx, is_extreme, is_nan(ctx, x));
    rush_node *candidates = where(ctx, is_extreme, place, greatest_of(ctx, dtype));
    return cast(ctx, reduce(ctx, RUSH_OP_LEAST, candidates, dims), RUSH_I64);
}

static bool give_extreme(lowering *ctx, rush_op extreme) {
    uint32_t dims = reduced_dims(ctx);
    rush_node *x = widen(ctx, input(ctx, 0));
    need_elements(ctx, &x->sizes, dims);
    return give_reduced(ctx, reduce(ctx, extreme, x, dims), dims);
}

static bool lower_amax(lowering *ctx) { return give_extreme(ctx, ctx->variant); }

static bool lower_aminmax(lowering *ctx) {
    return give_extreme(ctx, RUSH_OP_LEAST) && give_extreme(ctx, RUSH_OP_GREATEST);
}

static bool lower_argmax(lowering *ctx) {
    uint32_t dims = reduced_dims(ctx);
    rush_node *x = widen(ctx, input(ctx, 0));
    need_elements(ctx, &x->sizes, dims);
    return give_reduced(ctx, rush_position_of_extreme(ctx, ctx->variant, x, dims), dims);
}

static bool lower_max(lowering *ctx) {
    if (tensor_at(ctx, 1)) return false;
    return lower_amax(ctx) && (!has(ctx, 1) || lower_argmax(ctx));
}

/* Truth ---------------------------------------------------------------------------------------- */

static bool lower_any(lowering *ctx) {
    const rush_arg *which = rush_arg_named(ctx, "dim");
    uint32_t dims = which->kind == RUSH_ARG_LIST && which->count == 0 ? 0 : reduced_dims(ctx);
    rush_node *found = reduce(ctx, ctx->variant, cast(ctx, input(ctx, 0), RUSH_BOOL), dims);
    return give_reduced(ctx, cast(ctx, found, ctx->dtype), dims);
}

static bool give_whether_all(lowering *ctx, rush_node *holds) {
    uint32_t dims = all_dims(holds->sizes.rank);
    rush_node *all = rush_drop_dims(ctx, reduce(ctx, RUSH_OP_LEAST, holds, dims), dims);
    return give_number(ctx, rush_item(ctx->trace, all, false, ctx->call->results->example_number));
}

static bool lower_equal(lowering *ctx) {
    const rush_tensor *a = tensor_at(ctx, 0), *b = tensor_at(ctx, 1);
    if (!rush_decide_same_sizes(ctx, &a->sizes, &b->sizes))
        return give_number(ctx, rush_truth(ctx->pool, false));
    return give_whether_all(ctx, eq(ctx, operand(ctx, 0), operand(ctx, 1)));
}

static bool lower_allclose(lowering *ctx) {
    rush_need(
        ctx, both(ctx, not_negative(ctx, number_at(ctx, 2)), not_negative(ctx, number_at(ctx, 3))));
    rush_node *a = operand(ctx, 0), *b = operand(ctx, 1), *close = eq(ctx, a, b);
    if (flag_at(ctx, 4)) close = or_of(ctx, close, and_of(ctx, is_nan(ctx, a), is_nan(ctx, b)));
    rush_node *relative = abs_of(ctx, rounded(ctx, mul(ctx, b, unrounded(ctx, 2))));
    rush_node *allowed = rounded(ctx, add(ctx, relative, operand(ctx, 3)));
    rush_node *error = abs_of(ctx, rounded(ctx, sub(ctx, a, b)));
    rush_node *small =
        and_of(ctx, lt(ctx, error, constant(ctx, INFINITY)), le(ctx, error, allowed));
    return give_whether_all(ctx, or_of(ctx, close, small));
}

const lowering_row rush_reduction_lowerings[] = {
    {"sum", lower_accumulate, 0, RUSH_OP_SUM},
    {"prod", lower_accumulate, 0, RUSH_OP_PRODUCT},
    {"nansum", lower_nansum, 0, 0},
    {"count_nonzero", lower_count_nonzero, 0, 0},
    {"mean", lower_mean, FLOATS_ONLY, 0},
    {"var", lower_variance, FLOATS_ONLY, 0},
    {"std", lower_variance, FLOATS_ONLY, TAKES_ROOT},
    {"var_mean", lower_variance, FLOATS_ONLY, GIVES_MEAN},
    {"std_mean", lower_variance, FLOATS_ONLY, TAKES_ROOT | GIVES_MEAN},
    {"linalg_vector_norm", lower_norm, FLOATS_ONLY, 0},
    {"norm", lower_norm, FLOATS_ONLY, 0},
    {"_cdist_forward", lower_distances, FLOATS_ONLY, 0},
    {"logsumexp", lower_logsumexp, FLOATS_ONLY, 0},
    {"amax", lower_amax, 0, RUSH_OP_GREATEST},
    {"amin", lower_amax, 0, RUSH_OP_LEAST},
    {"aminmax", lower_aminmax, 0, 0},
    {"argmax", lower_argmax, 0, RUSH_OP_GREATEST},
    {"argmin", lower_argmax, 0, RUSH_OP_LEAST},
    {"max", lower_max, 0, RUSH_OP_GREATEST},
    {"min", lower_max, 0, RUSH_OP_LEAST},
    {"any", lower_any, 0, RUSH_OP_GREATEST},
    {"all", lower_any, 0, RUSH_OP_LEAST},
    {"_is_any_true", lower_any, 0, RUSH_OP_GREATEST},
    {"_is_all_true", lower_any, 0, RUSH_OP_LEAST},
    {"equal", lower_equal, BINARY, 0},
    {"allclose", lower_allclose, BINARY | FLOATS_ONLY, 0},
    {0},
};
