/* Loss functions and their gradients. */
#include "lower/lowering.h"

enum { NO_REDUCTION, MEAN, SUM };

static int64_t reduction_of(lowering *ctx) { return pinned(ctx, rush_arg_named(ctx, "reduction")); }

static rush_node *total_of(lowering *ctx, rush_node *x) {
    uint32_t dims = all_dims(x->sizes.rank);
    return rush_drop_dims(ctx, sum_over(ctx, x, dims), dims);
}

static bool give_loss(lowering *ctx, rush_node *losses) {
    if (reduction_of(ctx) == NO_REDUCTION) return give(ctx, losses);
    rush_node *total = total_of(ctx, rounded(ctx, losses));
    if (reduction_of(ctx) == SUM) return give(ctx, total);
    return give(ctx, divide(ctx, total, value_of(ctx, element_count(ctx, &losses->sizes))));
}

/* For the arguments (gradient, input, target, ...), given each element's slope. */
static bool give_gradient(lowering *ctx, rush_node *slope, double factor) {
    rush_node *scale = constant_of(ctx, RUSH_F64, factor);
    const rush_expr *count = element_count(ctx, &tensor_at(ctx, 1)->sizes);
    if (reduction_of(ctx) == MEAN)
        scale = divide(ctx, scale, rush_fill(ctx->trace, RUSH_F64, count));
    return give(ctx, mul(ctx, mul(ctx, cast(ctx, scale, ctx->math), slope), operand(ctx, 0)));
}

/* Distances ------------------------------------------------------------------------------------ */

/* The input is the argument at `position`, and the target follows it. */
static rush_node *error_at(lowering *ctx, int position) {
    return sub(ctx, operand(ctx, position), operand(ctx, position + 1));
}

static bool lower_mse(lowering *ctx) {
    return give_loss(ctx, square(ctx, rounded(ctx, error_at(ctx, 0))));
}

static bool lower_mse_backward(lowering *ctx) { return give_gradient(ctx, error_at(ctx, 1), 2); }

/* Both are quadratic up to a knee and linear beyond it; Huber's is the knee times the other. */
enum { SMOOTH_L1, HUBER };

static bool lower_knee(lowering *ctx) {
    rush_need(ctx, (ctx->variant == HUBER ? positive : not_negative)(ctx, number_at(ctx, 3)));
    rush_node *size = abs_of(ctx, error_at(ctx, 0)), *knee = unrounded(ctx, 3),
              *half = constant(ctx, 0.5);
    rush_node *near = mul(ctx, mul(ctx, half, size), size),
              *far = sub(ctx, size, mul(ctx, half, knee));
    if (ctx->variant == HUBER)
        far = mul(ctx, knee, far);
    else if (!is_always(number_at(ctx, 3), 1))
        near = divide(ctx, near, knee);
    return give_loss(ctx, where(ctx, lt(ctx, size, knee), near, far));
}

static bool lower_knee_backward(lowering *ctx) {
    if (!decide(ctx, positive(ctx, number_at(ctx, 4)))) return false;
    rush_node *knee = unrounded(ctx, 4);
    rush_node *slope = min_of(ctx, max_of(ctx, error_at(ctx, 1), neg(ctx, knee)), knee);
    const bool is_final = ctx->variant == HUBER || is_always(number_at(ctx, 4), 1);
    return give_gradient(ctx, is_final ? slope : divide(ctx, slope, knee), 1);
}

/* Binary cross entropy ------------------------------------------------------------------------- */

static rush_node *weighted(lowering *ctx, rush_node *losses, int position) {
    if (!has(ctx, position)) return losses;
    return mul(ctx, losses, expand(ctx, unrounded(ctx, position), &losses->sizes));
}

static rush_node *is_probability(lowering *ctx, rush_node *x) {
    return and_of(ctx, le(ctx, constant(ctx, 0), x), le(ctx, x, constant(ctx, 1)));
}

static bool has_target_like_input(lowering *ctx, int position) {
    return rush_decide_same_sizes(ctx, &tensor_at(ctx, position)->sizes,
                                  &tensor_at(ctx, position + 1)->sizes);
}

static bool lower_bce(lowering *ctx) {
    if (!has_target_like_input(ctx, 0)) return false;
    rush_node *x = operand(ctx, 0), *target = operand(ctx, 1), *least = constant(ctx, -100);
    rush_check(ctx->trace, and_of(ctx, is_probability(ctx, x), is_probability(ctx, target)));
    rush_node *if_false = mul(ctx, sub(ctx, target, constant(ctx, 1)),
                              max_of(ctx, log1p_of(ctx, neg(ctx, x)), least));
    rush_node *if_true = mul(ctx, target, max_of(ctx, log_of(ctx, x), least));
    return give_loss(ctx, weighted(ctx, sub(ctx, if_false, if_true), 2));
}

static bool lower_bce_backward(lowering *ctx) {
    if (!has_target_like_input(ctx, 1)) return false;
    rush_node *x = operand(ctx, 1);
    rush_node *variance = max_of(ctx, mul(ctx, one_minus(ctx, x), x), constant(ctx, 1e-12F));
    return give_gradient(ctx, weighted(ctx, divide(ctx, error_at(ctx, 1), variance), 3), 1);
}

static bool lower_bce_with_logits(lowering *ctx) {
    if (!has_target_like_input(ctx, 0) || tensor_at(ctx, 0)->dtype != ctx->dtype) return false;
    rush_node *x = operand(ctx, 0), *target = operand(ctx, 1), *fit = rush_log_sigmoid(ctx, x);
    if (has(ctx, 3)) {
        rush_node *extra = sub(ctx, expand(ctx, unrounded(ctx, 3), &x->sizes), constant(ctx, 1));
        fit = mul(ctx, fit, one_plus(ctx, mul(ctx, extra, target)));
    }
    return give_loss(ctx, weighted(ctx, sub(ctx, mul(ctx, one_minus(ctx, target), x), fit), 2));
}

/* Negative log likelihood ---------------------------------------------------------------------- */

/* Each of these values has the scores' sizes, but with size 1 for the classes. */
typedef struct {
    int class_dim;
    rush_node *target, *counts, *weight;
} labels;

/* The scores are the argument at `position`, and the target and the weights follow them. */
static bool read_labels(lowering *ctx, int position, labels *out) {
    rush_dims sizes = tensor_at(ctx, position)->sizes;
    int dim = sizes.rank > 1;
    const rush_expr *classes = sizes.at[dim];
    sizes.at[dim] = integer(ctx, 1);
    rush_node *target = cast(ctx, input(ctx, position + 1), RUSH_I64);
    if (target->sizes.rank + 1 != sizes.rank || !decide(ctx, positive(ctx, classes))) return false;
    target = rush_insert_dim(ctx, target, dim, integer(ctx, 1));
    if (!rush_decide_same_sizes(ctx, &target->sizes, &sizes)) return false;
    target = expand(ctx, target, &sizes);

    rush_node *is_ignored =
        eq(ctx, target, index_of(ctx, rush_arg_named(ctx, "ignore_index")->number));
    rush_check(ctx->trace, or_of(ctx, is_ignored, rush_in_range(ctx, target, classes)));
    *out = (labels){dim, target, not_of(ctx, is_ignored), constant(ctx, 1)};
    if (!has(ctx, position + 2)) return true;
    rush_node *weights = operand(ctx, position + 2);
    if (!rush_decide_same_sizes(ctx, &weights->sizes, &(rush_dims){1, {classes}})) return false;
    out->weight = rush_pick(ctx, weights, &sizes, &target);
    return out->weight != NULL;
}

static bool lower_nll(lowering *ctx) {
    labels known;
    if (!read_labels(ctx, 0, &known)) return false;
    rush_node *indices[RUSH_MAX_RANK] = {0};
    indices[known.class_dim] = known.target;
    rush_node *score = rush_pick(ctx, operand(ctx, 0), &known.target->sizes, indices);
    if (!score) return false;
    rush_node *losses = zero_unless(ctx, known.counts, mul(ctx, neg(ctx, score), known.weight));
    if (reduction_of(ctx) == NO_REDUCTION && known.class_dim == 1)
        return give(ctx, rush_drop_dims(ctx, losses, 1U << 1)) && give(ctx, constant(ctx, 0));
    rush_node *weight = total_of(ctx, zero_unless(ctx, known.counts, known.weight));
    rush_node *total = total_of(ctx, losses);
    return give(ctx, reduction_of(ctx) == MEAN ? divide(ctx, total, weight) : total) &&
           give(ctx, weight);
}

static bool lower_nll_backward(lowering *ctx) {
    labels known;
    if (!read_labels(ctx, 1, &known)) return false;
    rush_node *gradient = operand(ctx, 0);
    if (reduction_of(ctx) == NO_REDUCTION && known.class_dim == 1) {
        gradient = rush_insert_dim(ctx, gradient, 1, integer(ctx, 1));
        if (!rush_decide_same_sizes(ctx, &gradient->sizes, &known.target->sizes)) return false;
    } else if (gradient->sizes.rank > 0) {
        return false;
    }
    if (reduction_of(ctx) == MEAN) gradient = rounded(ctx, divide(ctx, gradient, operand(ctx, 6)));
    const rush_dims *sizes = &tensor_at(ctx, 1)->sizes;
    rush_node *at_target =
        zero_unless(ctx, known.counts, mul(ctx, neg(ctx, gradient), known.weight));
    /* Comparing each class costs little only in f32, where it fuses with softmax's gradient. */
    enum { MANY_CLASSES = 128 };
    if (ctx->dtype != RUSH_F32 && !ctx->call->gpu && sizes->rank == 2 &&
        sizes->at[known.class_dim]->low >= MANY_CLASSES) {
        rush_node *indices[RUSH_MAX_RANK] = {NULL, zero_unless(ctx, known.counts, known.target)};
        return give(ctx,
                    rush_put_among_zeros(ctx, cast(ctx, at_target, ctx->dtype), sizes, indices));
    }
    /* An ignored target may wrap onto a class, but what it puts there is zero. */
    const rush_dtype dtype = rush_position_dtype(sizes, sizes->at[known.class_dim]);
    rush_node *is_target = eq(ctx, cast(ctx, rush_coordinate(ctx, sizes, known.class_dim), dtype),
                              cast(ctx, known.target, dtype));
    return give(ctx, zero_unless(ctx, is_target, cast(ctx, at_target, ctx->dtype)));
}

const lowering_row rush_loss_lowerings[] = {
    {"mse_loss", lower_mse, FLOATS_ONLY, 0},
    {"mse_loss_backward", lower_mse_backward, FLOATS_ONLY, 0},
    {"smooth_l1_loss", lower_knee, FLOATS_ONLY, SMOOTH_L1},
    {"smooth_l1_loss_backward", lower_knee_backward, FLOATS_ONLY, SMOOTH_L1},
    {"huber_loss", lower_knee, FLOATS_ONLY, HUBER},
    {"huber_loss_backward", lower_knee_backward, FLOATS_ONLY, HUBER},
    {"binary_cross_entropy", lower_bce, FLOATS_ONLY, 0},
    {"binary_cross_entropy_backward", lower_bce_backward, FLOATS_ONLY, 0},
    {"binary_cross_entropy_with_logits", lower_bce_with_logits, FLOATS_ONLY, 0},
    {"nll_loss_forward", lower_nll, FLOATS_ONLY, 0},
    {"nll_loss_backward", lower_nll_backward, FLOATS_ONLY, 0},
    {"nll_loss2d_forward", lower_nll, FLOATS_ONLY, 0},
    {"nll_loss2d_backward", lower_nll_backward, FLOATS_ONLY, 0},
    {0},
};
