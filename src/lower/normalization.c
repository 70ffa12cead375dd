/* Softmax, and layer, group and batch normalization, with their gradients. */
#include <math.h>

#include "lower/lowering.h"

/* Softmax -------------------------------------------------------------------------------------- */

enum { SOFTMAX, LOG_SOFTMAX, SAFE_SOFTMAX };

static rush_node *less_peak(lowering *ctx, rush_node *x, uint32_t dims) {
    return sub(ctx, x, reduce(ctx, RUSH_OP_GREATEST, x, dims));
}

rush_node *rush_softmax_over(lowering *ctx, rush_node *x, uint32_t dims) {
    rush_node *powers = exp_of(ctx, less_peak(ctx, x, dims));
    return mul(ctx, powers, reciprocal(ctx, sum_over(ctx, powers, dims)));
}

static bool lower_softmax(lowering *ctx) {
    rush_node *x = operand(ctx, 0);
    uint32_t dims = 1U << dim_at(ctx, 1, x->sizes.rank);
    if (ctx->variant == LOG_SOFTMAX) {
        rush_node *shifted = less_peak(ctx, x, dims);
        return give(ctx, sub(ctx, shifted, log_of(ctx, sum_over(ctx, exp_of(ctx, shifted), dims))));
    }
    rush_node *result = rush_softmax_over(ctx, x, dims);
    if (ctx->variant == SOFTMAX) return give(ctx, result);
    rush_node *peak = reduce(ctx, RUSH_OP_GREATEST, x, dims);
    return give(ctx, zero_where(ctx, eq(ctx, peak, constant(ctx, -INFINITY)), result));
}

static bool lower_softmax_backward(lowering *ctx) {
    rush_node *gradient = unrounded(ctx, 0), *output = unrounded(ctx, 1);
    if (!rush_decide_same_sizes(ctx, &gradient->sizes, &output->sizes)) return false;
    uint32_t dims = 1U << dim_at(ctx, 2, output->sizes.rank);
    if (ctx->variant == LOG_SOFTMAX)
        return give(
            ctx, sub(ctx, gradient, mul(ctx, exp_of(ctx, output), sum_over(ctx, gradient, dims))));
    rush_node *expected = sum_over(ctx, mul(ctx, gradient, output), dims);
    return give(ctx, mul(ctx, output, sub(ctx, gradient, expected)));
}

/* What the three normalizations share ---------------------------------------------------------- */

enum { CHANNELS = 1 };

/* Which elements are normalized together, and which dimensions the weight and bias vary along. */
typedef struct {
    rush_dims sizes;
    uint32_t dims;           /* with groups, these count the channels as two dimensions */
    const rush_expr *groups; /* or NULL */
    uint32_t parameter_dims;
} scope;

static rush_node *in_groups(lowering *ctx, const scope *over, rush_node *x) {
    if (!over->groups) return x;
    const rush_expr *members = quotient(ctx, over->sizes.at[CHANNELS], over->groups);
    return rush_split_dim(ctx, x, CHANNELS, over->groups, members);
}

/* Merging the groups of a small statistic is cheaper than merging those of the result. */
static rush_node *per_channel(lowering *ctx, const scope *over, rush_node *statistic) {
    if (!over->groups) return statistic;
    rush_dims spread = statistic->sizes, merged = over->sizes;
    spread.at[CHANNELS + 1] = quotient(ctx, over->sizes.at[CHANNELS], over->groups);
    for (int d = CHANNELS + 1; d < merged.rank; d++) merged.at[d] = integer(ctx, 1);
    return rush_reshape(ctx->trace, expand(ctx, statistic, &spread), &merged);
}

/* The normalized dimensions along which the weight does not vary. */
static uint32_t pixel_dims(const scope *over) {
    return (over->groups ? over->dims >> 1 : over->dims) & ~over->parameter_dims;
}

/* The mean of each group, from the sums over its pixels. */
static rush_node *mean_from(lowering *ctx, const scope *over, rush_node *sums) {
    const rush_dims whole = in_groups(ctx, over, zeros(ctx, sums->dtype, &over->sizes))->sizes;
    return divide(ctx, sum_over(ctx, in_groups(ctx, over, sums), over->dims),
                  value_of(ctx, rush_count_over(ctx, &whole, over->dims)));
}

/* A weight, a bias or a running statistic, placed to broadcast; NULL if it is absent. */
static rush_node *parameter_at(lowering *ctx, const scope *over, int position) {
    if (!has(ctx, position)) return NULL;
    rush_dims own = {0}, placed = over->sizes;
    for (int d = 0; d < placed.rank; d++) {
        if (over->parameter_dims >> d & 1)
            own.at[own.rank++] = placed.at[d];
        else
            placed.at[d] = integer(ctx, 1);
    }
    rush_node *parameter = unrounded(ctx, position);
    if (rush_decide_same_sizes(ctx, &parameter->sizes, &own))
        return rush_reshape(ctx->trace, expand(ctx, parameter, &own), &placed);
    ctx->declined = true;
    return NULL;
}

static rush_node *weighted(lowering *ctx, const scope *over, rush_node *x, int position) {
    rush_node *weight = parameter_at(ctx, over, position);
    return weight ? mul(ctx, x, weight) : x;
}

/* The weight is the argument at `position`, and the bias follows it. */
static rush_node *affine(lowering *ctx, const scope *over, rush_node *x, int position) {
    rush_node *bias = parameter_at(ctx, over, position + 1);
    x = weighted(ctx, over, x, position);
    return bias ? add(ctx, x, bias) : x;
}

static rush_node *inverse_deviation(lowering *ctx, rush_node *variance) {
    rush_node *eps = rush_arg_as(ctx, rush_arg_named(ctx, "eps"), variance->dtype);
    return reciprocal(ctx, sqrt_of(ctx, add(ctx, variance, eps)));
}

static rush_node *variance_about(lowering *ctx, rush_node *x, rush_node *mean, uint32_t dims) {
    return rush_mean_over(ctx, square(ctx, sub(ctx, x, mean)), dims);
}

static uint32_t other_than_parameter_dims(const scope *over) {
    return all_dims(over->sizes.rank) & ~over->parameter_dims;
}

static rush_node *parameter_shaped(lowering *ctx, const scope *over, rush_node *x) {
    return rush_drop_dims(ctx, x, other_than_parameter_dims(over));
}

typedef struct {
    rush_node *mean, *inverse_deviation;
    bool is_fixed; /* they do not depend on the input */
} statistics;

/* For the arguments (gradient, input, ...): the gradients of the input, the weight and the bias. */
static bool give_gradients(lowering *ctx, const scope *over, statistics saved, int weight) {
    rush_node *gradient = unrounded(ctx, 0);
    if (ctx->declined || !rush_decide_same_sizes(ctx, &gradient->sizes, &over->sizes)) return false;
    gradient = expand(ctx, gradient, &over->sizes);
    rush_node *centered = sub(ctx, unrounded(ctx, 1), saved.mean), *scale = saved.inverse_deviation;
    rush_node *inner = weighted(ctx, over, gradient, weight), *products, *slope, *tilt;
    rush_node *totals = sum_over(ctx, gradient, pixel_dims(over));
    if (pixel_dims(over)) {
        /* The weight and the scale are applied to sums, which the parameters need as well. */
        rush_node *sums = sum_over(ctx, mul(ctx, gradient, centered), pixel_dims(over));
        products = mul(ctx, sums, scale);
        slope = per_channel(ctx, over, mean_from(ctx, over, weighted(ctx, over, sums, weight)));
        tilt = mul(ctx, centered, mul(ctx, mul(ctx, slope, scale), scale));
    } else {
        /* An input in another layout is then turned once, and not for each of its readers. */
        if (ctx->call->results[0].kind == RUSH_ARG_TENSOR && centered->op == RUSH_OP_SUB)
            rush_lay_out_as_result(ctx, centered);
        rush_node *standard = mul(ctx, centered, scale);
        products = mul(ctx, gradient, standard);
        slope = mean_from(ctx, over, mul(ctx, inner, standard));
        tilt = mul(ctx, standard, slope);
    }
    if (!saved.is_fixed) {
        rush_node *level = mean_from(ctx, over, weighted(ctx, over, totals, weight));
        inner = sub(ctx, sub(ctx, inner, per_channel(ctx, over, level)), tilt);
    }
    uint32_t others = other_than_parameter_dims(over);
    return give(ctx, mul(ctx, inner, scale)) &&
           give(ctx, parameter_shaped(ctx, over, sum_over(ctx, products, others))) &&
           give(ctx, parameter_shaped(ctx, over, sum_over(ctx, totals, others)));
}

/* Layer normalization -------------------------------------------------------------------------- */

/* The input is the argument at `position`, and the normalized sizes follow it. */
static bool layer_scope(lowering *ctx, int position, scope *over) {
    const rush_dims *sizes = &tensor_at(ctx, position)->sizes;
    rush_dims inner = rush_arg_sizes(ctx, rush_arg_at(ctx, position + 1));
    int outer = sizes->rank - inner.rank;
    for (int d = 0; d < inner.rank; d++)
        if (!decide_equal(ctx, inner.at[d], sizes->at[outer + d])) return false;
    uint32_t dims = all_dims(inner.rank) << outer;
    *over = (scope){.sizes = *sizes, .dims = dims, .parameter_dims = dims};
    return decide(ctx, positive(ctx, element_count(ctx, &inner)));
}

static statistics statistics_over(lowering *ctx, rush_node *x, uint32_t dims) {
    rush_node *mean = rush_mean_over(ctx, x, dims);
    return (statistics){mean, inverse_deviation(ctx, variance_about(ctx, x, mean, dims)), false};
}

static rush_node *standardized_by(lowering *ctx, rush_node *x, statistics found) {
    return mul(ctx, sub(ctx, x, found.mean), found.inverse_deviation);
}

rush_node *rush_standardized(lowering *ctx, rush_node *x, uint32_t dims) {
    return standardized_by(ctx, x, statistics_over(ctx, x, dims));
}

static bool lower_layer_norm(lowering *ctx) {
    scope over;
    if (!layer_scope(ctx, 0, &over)) return false;
    rush_node *x = operand(ctx, 0);
    const statistics found = statistics_over(ctx, x, over.dims);
    return give(ctx, affine(ctx, &over, standardized_by(ctx, x, found), 2)) &&
           give(ctx, found.mean) && give(ctx, found.inverse_deviation);
}

/* A statistic that the forward operator returned, in the sizes that its reduction gave it. */
static rush_node *saved_statistic(lowering *ctx, const scope *over, int position) {
    rush_dims sizes = in_groups(ctx, over, zeros(ctx, ctx->math, &over->sizes))->sizes;
    for (int d = 0; d < sizes.rank; d++)
        if (over->dims >> d & 1) sizes.at[d] = integer(ctx, 1);
    rush_node *saved = unrounded(ctx, position);
    if (decide_equal(ctx, element_count(ctx, &saved->sizes), element_count(ctx, &sizes)))
        return per_channel(ctx, over, rush_reshape(ctx->trace, saved, &sizes));
    ctx->declined = true;
    return saved;
}

static statistics saved_statistics(lowering *ctx, const scope *over, int position) {
    rush_node *mean = saved_statistic(ctx, over, position);
    return (statistics){mean, saved_statistic(ctx, over, position + 1), false};
}

/* Eager sums its columns in the pass over its rows. We read both operands again, which shows once
 * they have left the cache and nothing is fused. */
static bool is_read_twice_from_memory(lowering *ctx, const scope *over) {
    enum { MOST_ELEMENTS = 1 << 19, SHORT_ROW = 64, LONG_ROW = 8192 };
    const double row = rush_typical(rush_count_over(ctx, &over->sizes, over->dims));
    return ctx->dtype == RUSH_F32 && row > SHORT_ROW && row <= LONG_ROW &&
           rush_is_program_input(tensor_at(ctx, 0)) && rush_is_program_input(tensor_at(ctx, 1)) &&
           rush_host_is_quicker(ctx, element_count(ctx, &over->sizes), MOST_ELEMENTS);
}

static bool lower_layer_norm_backward(lowering *ctx) {
    scope over;
    return layer_scope(ctx, 1, &over) && !is_read_twice_from_memory(ctx, &over) &&
           give_gradients(ctx, &over, saved_statistics(ctx, &over, 3), 5);
}

/* Group normalization -------------------------------------------------------------------------- */

static bool group_scope(lowering *ctx, int position, scope *over) {
    const rush_dims *sizes = &tensor_at(ctx, position)->sizes;
    const rush_expr *groups = integer(ctx, pinned(ctx, rush_arg_named(ctx, "group")));
    if (sizes->rank < 2) return false;
    *over = (scope){.sizes = *sizes,
                    .dims = all_dims(sizes->rank + 1) & ~all_dims(2),
                    .groups = groups,
                    .parameter_dims = 1U << CHANNELS};
    const rush_expr *pixels = rush_count_over(ctx, sizes, ~all_dims(2));
    return decide(ctx, positive(ctx, element_count(ctx, sizes))) &&
           decide_equal(ctx, rush_arg_named(ctx, "N")->number, sizes->at[0]) &&
           decide_equal(ctx, rush_arg_named(ctx, "C")->number, sizes->at[CHANNELS]) &&
           decide_equal(ctx, rush_arg_named(ctx, "HxW")->number, pixels) &&
           decide_equal(ctx, modulo(ctx, sizes->at[CHANNELS], groups), integer(ctx, 0));
}

static bool lower_group_norm(lowering *ctx) {
    scope over;
    if (!group_scope(ctx, 0, &over)) return false;
    rush_node *x = operand(ctx, 0);
    rush_node *mean = mean_from(ctx, &over, sum_over(ctx, x, pixel_dims(&over)));
    x = sub(ctx, x, per_channel(ctx, &over, mean));
    rush_node *squares = sum_over(ctx, square(ctx, x), pixel_dims(&over));
    rush_node *scale = inverse_deviation(ctx, mean_from(ctx, &over, squares));
    x = mul(ctx, x, per_channel(ctx, &over, scale));
    return give(ctx, affine(ctx, &over, x, 1)) && give(ctx, rush_drop_dims(ctx, mean, over.dims)) &&
           give(ctx, rush_drop_dims(ctx, scale, over.dims));
}

static bool lower_group_norm_backward(lowering *ctx) {
    scope over;
    return group_scope(ctx, 1, &over) &&
           give_gradients(ctx, &over, saved_statistics(ctx, &over, 2), 4);
}

/* Batch normalization -------------------------------------------------------------------------- */

static bool batch_scope(lowering *ctx, int position, scope *over) {
    const rush_dims *sizes = &tensor_at(ctx, position)->sizes;
    uint32_t channels = 1U << CHANNELS;
    *over = (scope){
        .sizes = *sizes, .dims = all_dims(sizes->rank) & ~channels, .parameter_dims = channels};
    return sizes->rank >= 2 && decide(ctx, positive(ctx, element_count(ctx, sizes)));
}

/* The running mean is the argument at `position`, and the running variance follows it. */
static statistics running_statistics(lowering *ctx, const scope *over, int position) {
    rush_node *mean = parameter_at(ctx, over, position),
              *variance = parameter_at(ctx, over, position + 1);
    if (mean && variance) return (statistics){mean, inverse_deviation(ctx, variance), true};
    ctx->declined = true;
    return (statistics){0};
}

static void update_running(lowering *ctx, const scope *over, int position, rush_node *fresh) {
    rush_node *old = parameter_at(ctx, over, position);
    if (!old) return;
    rush_node *momentum = rush_arg_as(ctx, rush_arg_named(ctx, "momentum"), ctx->math);
    rush_node *blend = add(ctx, mul(ctx, momentum, cast(ctx, fresh, ctx->math)),
                           mul(ctx, one_minus(ctx, momentum), old));
    overwrite(ctx, tensor_at(ctx, position), parameter_shaped(ctx, over, blend));
}

enum { RUNNING_MEAN = 3, RUNNING_VARIANCE };

/* Like eager it sums in f64, since a channel may have millions of elements. */
static statistics batch_statistics(lowering *ctx, const scope *over, rush_node *x) {
    x = cast(ctx, x, rush_is_narrow(ctx->dtype) ? RUSH_F32 : RUSH_F64);
    rush_node *mean = rush_mean_over(ctx, x, over->dims);
    rush_node *variance = variance_about(ctx, x, mean, over->dims);
    if (rush_arg_named(ctx, "running_mean")->kind == RUSH_ARG_TENSOR) {
        rush_node *count =
            rush_fill(ctx->trace, x->dtype, rush_count_over(ctx, &x->sizes, over->dims));
        rush_node *freedom = sub(ctx, count, constant_of(ctx, x->dtype, 1));
        update_running(ctx, over, RUNNING_MEAN, mean);
        update_running(ctx, over, RUNNING_VARIANCE,
                       divide(ctx, mul(ctx, variance, count), freedom));
    }
    /* Eager normalizes with the statistics as it has stored them, in 16 bits if need be. */
    rush_dtype stored = ctx->call->results[1].example.dtype;
    return (statistics){widen(ctx, cast(ctx, mean, stored)),
                        widen(ctx, cast(ctx, inverse_deviation(ctx, variance), stored)), false};
}

static bool give_batch_statistic(lowering *ctx, const scope *over, rush_node *statistic,
                                 bool trains) {
    if (trains) return give(ctx, parameter_shaped(ctx, over, statistic));
    return give(ctx, rush_empty(ctx->trace, ctx->math, &(rush_dims){1, {integer(ctx, 0)}}));
}

static bool lower_batch_norm(lowering *ctx) {
    scope over;
    if (!batch_scope(ctx, 0, &over)) return false;
    bool trains = is_set(ctx, rush_arg_named(ctx, "training"));
    rush_node *x = operand(ctx, 0);
    statistics used =
        trains ? batch_statistics(ctx, &over, x) : running_statistics(ctx, &over, RUNNING_MEAN);
    if (ctx->declined) return false;
    /* As in eager, one product and one sum per element. */
    rush_node *scale = weighted(ctx, &over, used.inverse_deviation, 1),
              *bias = parameter_at(ctx, &over, 2);
    rush_node *shift = mul_add(ctx, neg(ctx, used.mean), scale, bias ? bias : constant(ctx, 0));
    return give(ctx, mul_add(ctx, x, scale, shift)) &&
           give_batch_statistic(ctx, &over, used.mean, trains) &&
           give_batch_statistic(ctx, &over, used.inverse_deviation, trains);
}

static bool lower_batch_norm_backward(lowering *ctx) {
    scope over;
    if (!batch_scope(ctx, 1, &over)) return false;
    statistics saved = flag_at(ctx, 7) ? saved_statistics(ctx, &over, 5)
                                       : running_statistics(ctx, &over, RUNNING_MEAN);
    return give_gradients(ctx, &over, saved, 2);
}

const lowering_row rush_normalization_lowerings[] = {
    {"_softmax", lower_softmax, FLOATS_ONLY, SOFTMAX},
    {"_log_softmax", lower_softmax, FLOATS_ONLY, LOG_SOFTMAX},
    {"_safe_softmax", lower_softmax, FLOATS_ONLY, SAFE_SOFTMAX},
    {"_softmax_backward_data", lower_softmax_backward, FLOATS_ONLY, SOFTMAX},
    {"_log_softmax_backward_data", lower_softmax_backward, FLOATS_ONLY, LOG_SOFTMAX},
    {"native_layer_norm", lower_layer_norm, FLOATS_ONLY, 0},
    {"native_layer_norm_backward", lower_layer_norm_backward, FLOATS_ONLY, 0},
    {"native_group_norm", lower_group_norm, FLOATS_ONLY, 0},
    {"native_group_norm_backward", lower_group_norm_backward, FLOATS_ONLY, 0},
    {"native_batch_norm", lower_batch_norm, FLOATS_ONLY, 0},
    {"_native_batch_norm_legit", lower_batch_norm, FLOATS_ONLY, 0},
    {"_native_batch_norm_legit_no_training", lower_batch_norm, FLOATS_ONLY, 0},
    {"native_batch_norm_backward", lower_batch_norm_backward, FLOATS_ONLY, 0},
    {0},
};
