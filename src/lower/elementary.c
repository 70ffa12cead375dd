/* Elementary functions, roundings and signs. */
#include <math.h>

#include "lower/lowering.h"

static bool lower_unary(lowering *ctx) {
    return give(ctx, rush_unary(ctx->trace, ctx->variant, operand(ctx, 0)));
}

static bool lower_binary(lowering *ctx) {
    return give(ctx, rush_binary(ctx->trace, ctx->variant, operand(ctx, 0), operand(ctx, 1)));
}

/* These touch only the sign, so a 16-bit float need not be widened and rounded again. */
static bool lower_sign_change(lowering *ctx) {
    const bool is_binary = ctx->variant == RUSH_OP_COPYSIGN;
    if (!rush_is_narrow(ctx->dtype)) return is_binary ? lower_binary(ctx) : lower_unary(ctx);
    if (rush_is_too_narrow(ctx, 2, true)) return false;
    rush_node *bits[2], *sign = constant_of(ctx, RUSH_I16, INT16_MIN);
    for (int k = 0; k <= is_binary; k++)
        bits[k] =
            rush_bitcast(ctx->trace, rush_arg_as(ctx, rush_arg_at(ctx, k), ctx->dtype), RUSH_I16);
    rush_node *changed = ctx->variant == RUSH_OP_NEG
                             ? rush_binary(ctx->trace, RUSH_OP_XOR, bits[0], sign)
                             : and_of(ctx, bits[0], constant_of(ctx, RUSH_I16, INT16_MAX));
    if (is_binary) changed = or_of(ctx, changed, and_of(ctx, bits[1], sign));
    return give(ctx, rush_bitcast(ctx->trace, changed, ctx->dtype));
}

static bool lower_to_whole(lowering *ctx) {
    return rush_is_floating(ctx->dtype) ? lower_unary(ctx) : give(ctx, operand(ctx, 0));
}

static bool lower_round(lowering *ctx) {
    int64_t decimals = has(ctx, 1) ? pinned(ctx, rush_arg_at(ctx, 1)) : 0;
    if (decimals == 0) return lower_to_whole(ctx);
    if (!rush_is_floating(ctx->dtype)) return false;
    rush_node *x = operand(ctx, 0), *scale = constant(ctx, pow(10, fabs((double)decimals)));
    x = decimals > 0 ? mul(ctx, x, scale) : divide(ctx, x, scale);
    x = rush_unary(ctx->trace, RUSH_OP_ROUND, x);
    return give(ctx, decimals > 0 ? divide(ctx, x, scale) : mul(ctx, x, scale));
}

static bool lower_frac(lowering *ctx) {
    rush_node *x = operand(ctx, 0);
    return give(ctx, sub(ctx, x, trunc_of(ctx, x)));
}

/* NaN has the sign 0. */
rush_node *rush_sign_of(lowering *ctx, rush_node *x) {
    if (rush_is_floating(x->dtype))
        return where(ctx, is_positive(ctx, x), constant_of(ctx, x->dtype, 1),
                     zero_unless(ctx, is_negative(ctx, x), constant_of(ctx, x->dtype, -1)));
    return sub(ctx, cast(ctx, is_positive(ctx, x), x->dtype),
               cast(ctx, is_negative(ctx, x), x->dtype));
}

static bool lower_sign(lowering *ctx) { return give(ctx, rush_sign_of(ctx, operand(ctx, 0))); }

static bool lower_reciprocal(lowering *ctx) { return give(ctx, reciprocal(ctx, operand(ctx, 0))); }

static bool lower_rsqrt(lowering *ctx) {
    return give(ctx, reciprocal(ctx, sqrt_of(ctx, operand(ctx, 0))));
}

rush_node *rush_sigmoid(lowering *ctx, rush_node *x) {
    return reciprocal(ctx, one_plus(ctx, exp_of(ctx, neg(ctx, x))));
}

static bool lower_sigmoid(lowering *ctx) { return give(ctx, rush_sigmoid(ctx, operand(ctx, 0))); }

static bool lower_logit(lowering *ctx) {
    if (rush_is_narrow(ctx->dtype)) return false; /* eager's roundings vary along its loop */
    rush_node *x = operand(ctx, 0);
    if (has(ctx, 1) && decide(ctx, not_negative(ctx, number_at(ctx, 1)))) {
        rush_node *low = unrounded(ctx, 1), *high = one_minus(ctx, low);
        x = where(ctx, lt(ctx, x, low), low, where(ctx, lt(ctx, high, x), high, x));
    }
    return give(ctx, log_of(ctx, divide(ctx, x, one_minus(ctx, x))));
}

static bool lower_sinc(lowering *ctx) {
    rush_node *x = operand(ctx, 0), *angle = mul(ctx, constant(ctx, M_PI), x);
    rush_node *value = divide(ctx, rush_unary(ctx->trace, RUSH_OP_SIN, angle), angle);
    return give(ctx, where(ctx, is_zero(ctx, x), constant(ctx, 1), value));
}

static bool lower_deg2rad(lowering *ctx) {
    return give(ctx, mul(ctx, operand(ctx, 0), constant(ctx, M_PI / 180)));
}

static bool lower_rad2deg(lowering *ctx) {
    return give(ctx, mul(ctx, operand(ctx, 0), constant(ctx, 180 / M_PI)));
}

/* x times a logarithm of y, which is 0 for x = 0 unless y is NaN. */
static bool lower_xlogy(lowering *ctx) {
    rush_node *x = operand(ctx, 0), *y = operand(ctx, 1);
    rush_node *product = mul(ctx, x, rounded(ctx, rush_unary(ctx->trace, ctx->variant, y)));
    return give(ctx, where(ctx, is_nan(ctx, y), y, zero_where(ctx, is_zero(ctx, x), product)));
}

static bool lower_logaddexp(lowering *ctx) {
    rush_node *a = operand(ctx, 0), *b = operand(ctx, 1);
    rush_node *gap = neg(ctx, abs_of(ctx, sub(ctx, a, b)));
    rush_node *excess = log1p_of(ctx, rush_unary(ctx->trace, ctx->variant, gap));
    if (ctx->variant == RUSH_OP_EXP2) excess = mul(ctx, excess, constant(ctx, M_LOG2E));
    rush_node *same_infinity = and_of(ctx, is_infinite(ctx, a), eq(ctx, a, b));
    return give(ctx, where(ctx, same_infinity, a, add(ctx, max_of(ctx, a, b), excess)));
}

static rush_node *replacement(lowering *ctx, int position, double fallback) {
    return has(ctx, position) ? operand(ctx, position) : constant(ctx, fallback);
}

static bool lower_nan_to_num(lowering *ctx) {
    rush_node *x = operand(ctx, 0);
    if (!rush_is_floating(ctx->dtype)) return give(ctx, x);
    double limit = greatest_float(ctx->dtype);
    rush_node *bound =
        where(ctx, is_negative(ctx, x), replacement(ctx, 3, -limit), replacement(ctx, 2, limit));
    rush_node *finite = where(ctx, is_infinite(ctx, x), bound, x);
    return give(ctx, where(ctx, is_nan(ctx, x), replacement(ctx, 1, 0), finite));
}

const lowering_row rush_elementary_lowerings[] = {
    {"neg", lower_sign_change, UNARY, RUSH_OP_NEG},
    {"abs", lower_sign_change, UNARY, RUSH_OP_ABS},
    {"sign", lower_sign, UNARY, 0},
    {"sgn", lower_sign, UNARY, 0},
    {"floor", lower_to_whole, UNARY, RUSH_OP_FLOOR},
    {"ceil", lower_to_whole, UNARY, RUSH_OP_CEIL},
    {"trunc", lower_to_whole, UNARY, RUSH_OP_TRUNC},
    {"round", lower_round, UNARY, RUSH_OP_ROUND},
    {"frac", lower_frac, UNARY | FLOATS_ONLY, 0},
    {"nan_to_num", lower_nan_to_num, UNARY, 0},
    {"sqrt", lower_unary, UNARY | TO_FLOAT, RUSH_OP_SQRT},
    {"exp", lower_unary, UNARY | TO_FLOAT, RUSH_OP_EXP},
    {"exp2", lower_unary, UNARY | TO_FLOAT, RUSH_OP_EXP2},
    {"expm1", lower_unary, UNARY | TO_FLOAT, RUSH_OP_EXPM1},
    {"log", lower_unary, UNARY | TO_FLOAT, RUSH_OP_LOG},
    {"log2", lower_unary, UNARY | TO_FLOAT, RUSH_OP_LOG2},
    {"log10", lower_unary, UNARY | TO_FLOAT, RUSH_OP_LOG10},
    {"log1p", lower_unary, UNARY | TO_FLOAT, RUSH_OP_LOG1P},
    {"sin", lower_unary, UNARY | TO_FLOAT, RUSH_OP_SIN},
    {"cos", lower_unary, UNARY | TO_FLOAT, RUSH_OP_COS},
    {"tan", lower_unary, UNARY | TO_FLOAT, RUSH_OP_TAN},
    {"asin", lower_unary, UNARY | TO_FLOAT, RUSH_OP_ASIN},
    {"acos", lower_unary, UNARY | TO_FLOAT, RUSH_OP_ACOS},
    {"atan", lower_unary, UNARY | TO_FLOAT, RUSH_OP_ATAN},
    {"sinh", lower_unary, UNARY | TO_FLOAT, RUSH_OP_SINH},
    {"cosh", lower_unary, UNARY | TO_FLOAT, RUSH_OP_COSH},
    {"tanh", lower_unary, UNARY | TO_FLOAT, RUSH_OP_TANH},
    {"asinh", lower_unary, UNARY | TO_FLOAT, RUSH_OP_ASINH},
    {"acosh", lower_unary, UNARY | TO_FLOAT, RUSH_OP_ACOSH},
    {"atanh", lower_unary, UNARY | TO_FLOAT, RUSH_OP_ATANH},
    {"erf", lower_unary, UNARY | TO_FLOAT, RUSH_OP_ERF},
    {"erfc", lower_unary, UNARY | TO_FLOAT, RUSH_OP_ERFC},
    {"lgamma", lower_unary, UNARY | TO_FLOAT, RUSH_OP_LGAMMA},
    {"reciprocal", lower_reciprocal, UNARY | TO_FLOAT, 0},
    {"rsqrt", lower_rsqrt, UNARY | TO_FLOAT, 0},
    {"sigmoid", lower_sigmoid, UNARY | TO_FLOAT, 0},
    {"logit", lower_logit, UNARY | TO_FLOAT, 0},
    {"sinc", lower_sinc, UNARY | TO_FLOAT, 0},
    {"deg2rad", lower_deg2rad, UNARY | TO_FLOAT, 0},
    {"rad2deg", lower_rad2deg, UNARY | TO_FLOAT, 0},
    {"atan2", lower_binary, BINARY | TO_FLOAT, RUSH_OP_ATAN2},
    {"hypot", lower_binary, BINARY | TO_FLOAT, RUSH_OP_HYPOT},
    {"copysign", lower_sign_change, BINARY | TO_FLOAT, RUSH_OP_COPYSIGN},
    {"xlogy", lower_xlogy, BINARY | TO_FLOAT, RUSH_OP_LOG},
    {"special_xlog1py", lower_xlogy, BINARY | TO_FLOAT, RUSH_OP_LOG1P},
    {"logaddexp", lower_logaddexp, BINARY | FLOATS_ONLY, RUSH_OP_EXP},
    {"logaddexp2", lower_logaddexp, BINARY | FLOATS_ONLY, RUSH_OP_EXP2},
    {0},
};
