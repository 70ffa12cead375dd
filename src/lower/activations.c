/* Activation functions, each followed by its gradient. A gradient's first argument is the
 * gradient of the result, and its second is the input unless the name says otherwise. */
#include <math.h>

#include "lower/lowering.h"
#include "support/isa.h"

static rush_node *scaled(lowering *ctx, double factor, rush_node *x) {
    return mul(ctx, constant(ctx, factor), x);
}

static bool give_times_gradient(lowering *ctx, rush_node *slope) {
    return give(ctx, mul(ctx, operand(ctx, 0), slope));
}

/* Piecewise linear ----------------------------------------------------------------------------- */

static bool lower_relu(lowering *ctx) {
    return give(ctx, max_of(ctx, operand(ctx, 0), constant(ctx, 0)));
}

static bool lower_threshold(lowering *ctx) {
    rush_node *x = operand(ctx, 0);
    return give(ctx, where(ctx, le(ctx, x, unrounded(ctx, 1)), widen(ctx, scalar_at(ctx, 2)), x));
}

static bool lower_threshold_backward(lowering *ctx) {
    return give(ctx, zero_where(ctx, le(ctx, operand(ctx, 1), unrounded(ctx, 2)), operand(ctx, 0)));
}

static bool lower_hardtanh_backward(lowering *ctx) {
    rush_node *x = operand(ctx, 1);
    rush_node *is_inside =
        and_of(ctx, lt(ctx, unrounded(ctx, 2), x), lt(ctx, x, unrounded(ctx, 3)));
    return give(ctx, zero_unless(ctx, is_inside, operand(ctx, 0)));
}

static rush_node *leaked(lowering *ctx, rush_node *x, rush_node *value, rush_node *slope) {
    return where(ctx, is_positive(ctx, x), value, mul(ctx, value, slope));
}

static bool lower_leaky_relu(lowering *ctx) {
    rush_node *x = operand(ctx, 0);
    return give(ctx, leaked(ctx, x, x, unrounded(ctx, 1)));
}

static bool lower_leaky_relu_backward(lowering *ctx) {
    if (flag_at(ctx, 3)) rush_need(ctx, not_negative(ctx, number_at(ctx, 2)));
    return give(ctx, leaked(ctx, operand(ctx, 1), operand(ctx, 0), unrounded(ctx, 2)));
}

static bool lower_prelu_backward(lowering *ctx) {
    rush_node *gradient = operand(ctx, 0), *x = operand(ctx, 1);
    rush_node *of_input = leaked(ctx, x, gradient, operand(ctx, 2));
    rush_node *of_weight = zero_where(ctx, is_positive(ctx, x), mul(ctx, x, gradient));
    return give(ctx, of_input) && give(ctx, expand(ctx, of_weight, &of_input->sizes));
}

/* The variant is the position of the input, and the limit follows it. */
static bool lower_hardshrink(lowering *ctx) {
    rush_node *size = abs_of(ctx, operand(ctx, ctx->variant));
    rush_node *limit = widen(ctx, scalar_at(ctx, ctx->variant + 1));
    return give(ctx, zero_where(ctx, le(ctx, size, limit),
                                rush_arg_as(ctx, rush_arg_at(ctx, 0), ctx->dtype)));
}

static bool lower_softshrink(lowering *ctx) {
    /* Versions of PyTorch differ in whether they round the limit to 16 bits; the default is exact.
     */
    if (rush_is_narrow(ctx->dtype) && !is_always(number_at(ctx, 1), 0.5)) return false;
    rush_need(ctx,
              within(ctx, real(ctx, 0), number_at(ctx, 1), real(ctx, greatest_float(ctx->dtype))));
    rush_node *x = operand(ctx, 0), *limit = unrounded(ctx, 1);
    rush_node *shrunk = sub(ctx, x, rush_binary(ctx->trace, RUSH_OP_COPYSIGN, limit, x));
    return give(ctx, zero_where(ctx, le(ctx, abs_of(ctx, x), limit), shrunk));
}

rush_node *rush_ramp_to_six(lowering *ctx, rush_node *x) {
    return min_of(ctx, max_of(ctx, add(ctx, x, constant(ctx, 3)), constant(ctx, 0)),
                  constant(ctx, 6));
}

static bool lower_hardsigmoid(lowering *ctx) {
    return give(ctx, divide(ctx, rush_ramp_to_six(ctx, operand(ctx, 0)), constant(ctx, 6)));
}

static bool lower_hardsigmoid_backward(lowering *ctx) {
    rush_node *is_inside = lt(ctx, abs_of(ctx, operand(ctx, 1)), constant(ctx, 3));
    return give(ctx, zero_unless(ctx, is_inside, scaled(ctx, 1.0F / 6, operand(ctx, 0))));
}

static bool lower_hardswish(lowering *ctx) {
    rush_node *x = operand(ctx, 0);
    return give(ctx, divide(ctx, mul(ctx, x, rush_ramp_to_six(ctx, x)), constant(ctx, 6)));
}

static bool lower_hardswish_backward(lowering *ctx) {
    rush_node *gradient = operand(ctx, 0), *x = operand(ctx, 1), *three = constant(ctx, 3);
    rush_node *curved = mul(ctx, gradient, add(ctx, divide(ctx, x, three), constant(ctx, 0.5)));
    return give(ctx, zero_where(ctx, le(ctx, x, constant(ctx, -3)),
                                where(ctx, lt(ctx, x, three), curved, gradient)));
}

/* Sigmoids ------------------------------------------------------------------------------------- */

static rush_node *tanh_slope(lowering *ctx, rush_node *result) {
    return mul_add(ctx, neg(ctx, result), result, constant(ctx, 1));
}

static bool lower_tanh_backward_from_result(lowering *ctx) {
    return give_times_gradient(ctx, tanh_slope(ctx, operand(ctx, 1)));
}

/* Eager rounds each step for f16, and none for bf16. */
static bool lower_sigmoid_backward_from_result(lowering *ctx) {
    lowering steps = *ctx;
    if (ctx->dtype == RUSH_BF16) compute_in(&steps, RUSH_F32);
    rush_node *result = operand(ctx, 1), *rest = rounded(&steps, one_minus(ctx, result));
    return give(ctx, mul(ctx, rounded(&steps, mul(ctx, operand(ctx, 0), rest)), result));
}

static rush_node *decay(lowering *ctx, rush_node *x) {
    return exp_of(ctx, neg(ctx, abs_of(ctx, x)));
}

rush_node *rush_log_sigmoid(lowering *ctx, rush_node *x) {
    return sub(ctx, min_of(ctx, constant(ctx, 0), x), log1p_of(ctx, decay(ctx, x)));
}

static bool lower_log_sigmoid(lowering *ctx) {
    rush_node *x = operand(ctx, 0);
    return give(ctx, rush_log_sigmoid(ctx, x)) && give(ctx, decay(ctx, x));
}

static bool lower_log_sigmoid_backward(lowering *ctx) {
    rush_node *saved = operand(ctx, 2), *share = divide(ctx, saved, one_plus(ctx, saved));
    return give_times_gradient(
        ctx, where(ctx, is_negative(ctx, operand(ctx, 1)), one_minus(ctx, share), share));
}

static bool lower_silu(lowering *ctx) {
    rush_node *x = operand(ctx, 0);
    return give(ctx, divide(ctx, x, one_plus(ctx, exp_of(ctx, neg(ctx, x)))));
}

static bool lower_silu_backward(lowering *ctx) {
    rush_node *x = operand(ctx, 1), *gate = rush_sigmoid(ctx, x);
    return give_times_gradient(ctx,
                               mul(ctx, gate, one_plus(ctx, mul(ctx, x, one_minus(ctx, gate)))));
}

/* Splits the argument at `position` in two along the dimension that follows it. */
static int halve(lowering *ctx, int position, rush_node **values, rush_node **gates) {
    rush_node *x = operand(ctx, position);
    int dim = dim_at(ctx, position + 1, x->sizes.rank);
    const rush_expr *half = quotient(ctx, x->sizes.at[dim], integer(ctx, 2));
    rush_need(ctx, equals(ctx, plus(ctx, half, half), x->sizes.at[dim]));
    *values = rush_narrow(ctx, x, dim, integer(ctx, 0), half);
    *gates = rush_sigmoid(ctx, rush_narrow(ctx, x, dim, half, half));
    return dim;
}

static bool lower_glu(lowering *ctx) {
    rush_node *values, *gates;
    halve(ctx, 0, &values, &gates);
    return give(ctx, mul(ctx, values, gates));
}

static bool lower_glu_backward(lowering *ctx) {
    rush_node *values, *gates;
    int dim = halve(ctx, 1, &values, &gates);
    rush_node *of_values = mul(ctx, expand(ctx, operand(ctx, 0), &gates->sizes), gates);
    rush_node *parts[] = {of_values, mul(ctx, mul(ctx, of_values, one_minus(ctx, gates)), values)};
    return give(ctx, rush_concat(ctx->trace, parts, 2, dim));
}

/* Smooth ramps --------------------------------------------------------------------------------- */

#define GELU_OUTER (M_SQRT2 * M_2_SQRTPI * 0.5)
#define GELU_CUBIC 0.044715

static bool uses_tanh(lowering *ctx) { return says(rush_arg_named(ctx, "approximate"), "tanh"); }

/* The normal distribution function, stretched to run from -1 to 1. */
static rush_node *gelu_curve(lowering *ctx, rush_node *x) {
    if (!uses_tanh(ctx)) return rush_unary(ctx->trace, RUSH_OP_ERF, scaled(ctx, M_SQRT1_2, x));
    rush_node *cubic = mul_add(ctx, constant(ctx, GELU_CUBIC), mul(ctx, square(ctx, x), x), x);
    return tanh_of(ctx, scaled(ctx, GELU_OUTER, cubic));
}

rush_node *rush_gelu(lowering *ctx, rush_node *x) {
    return mul(ctx, scaled(ctx, 0.5, x), one_plus(ctx, gelu_curve(ctx, x)));
}

/* With AVX-512, eager has a quicker curve for bf16, which is only as exact as that needs. */
static bool gelu_is_slower(lowering *ctx) {
    enum { MOST_EXACT = 1 << 15 };
    const rush_tensor *x = tensor_at(ctx, 0);
    return ctx->dtype == RUSH_BF16 && rush_current_isa() == RUSH_ISA_AVX512 && !uses_tanh(ctx) &&
           rush_is_program_input(x) &&
           rush_host_is_quicker(ctx, element_count(ctx, &x->sizes), MOST_EXACT);
}

static bool lower_gelu(lowering *ctx) {
    return !gelu_is_slower(ctx) && give(ctx, rush_gelu(ctx, operand(ctx, 0)));
}

static bool lower_gelu_backward(lowering *ctx) {
    rush_node *x = operand(ctx, 1), *curve = gelu_curve(ctx, x), *squared = square(ctx, x);
    rush_node *bell = uses_tanh(ctx) ? mul(ctx, tanh_slope(ctx, curve),
                                           one_plus(ctx, scaled(ctx, 3 * GELU_CUBIC, squared)))
                                     : exp_of(ctx, scaled(ctx, -0.5, squared));
    rush_node *density = scaled(ctx, GELU_OUTER / 2, bell);
    return give_times_gradient(ctx,
                               mul_add(ctx, x, density, scaled(ctx, 0.5, one_plus(ctx, curve))));
}

static rush_node *elu(lowering *ctx, rush_node *alpha, rush_node *scale, rush_node *input_scale) {
    rush_node *x = operand(ctx, 0);
    rush_node *curved = rush_unary(ctx->trace, RUSH_OP_EXPM1, mul(ctx, x, input_scale));
    return where(ctx, is_negative(ctx, x), mul(ctx, curved, mul(ctx, alpha, scale)),
                 mul(ctx, x, scale));
}

static bool lower_elu(lowering *ctx) {
    return give(ctx, elu(ctx, unrounded(ctx, 1), unrounded(ctx, 2), unrounded(ctx, 3)));
}

static bool lower_celu(lowering *ctx) {
    if (decide(ctx, equals(ctx, number_at(ctx, 1), integer(ctx, 0)))) return false;
    rush_node *input_scale = value_of(ctx, ratio(ctx, real(ctx, 1), number_at(ctx, 1)));
    return give(ctx, elu(ctx, unrounded(ctx, 1), constant(ctx, 1), input_scale));
}

/* The arguments are (gradient, alpha, scale, input scale, whether x is the result, x). */
static bool lower_elu_backward(lowering *ctx) {
    rush_node *scale = unrounded(ctx, 2), *input_scale = unrounded(ctx, 3), *x = operand(ctx, 5);
    rush_node *depth = mul(ctx, unrounded(ctx, 1), scale);
    bool is_result = flag_at(ctx, 4);
    if (is_result) rush_need(ctx, not_negative(ctx, number_at(ctx, 1)));
    rush_node *height =
        is_result ? add(ctx, x, depth) : mul(ctx, depth, exp_of(ctx, mul(ctx, x, input_scale)));
    return give_times_gradient(
        ctx, where(ctx, is_positive(ctx, x), scale, mul(ctx, input_scale, height)));
}

static rush_node *softplus(lowering *ctx, rush_node *x) { return log1p_of(ctx, exp_of(ctx, x)); }

static bool lower_softplus(lowering *ctx) {
    rush_node *x = operand(ctx, 0), *beta = unrounded(ctx, 1), *steep = mul(ctx, x, beta);
    return give(ctx, where(ctx, lt(ctx, unrounded(ctx, 2), steep), x,
                           divide(ctx, softplus(ctx, steep), beta)));
}

static bool lower_softplus_backward(lowering *ctx) {
    rush_node *steep = mul(ctx, operand(ctx, 1), unrounded(ctx, 2)), *power = exp_of(ctx, steep);
    rush_node *slope = divide(ctx, power, one_plus(ctx, power));
    return give_times_gradient(
        ctx, where(ctx, lt(ctx, unrounded(ctx, 3), steep), constant(ctx, 1), slope));
}

static bool lower_mish(lowering *ctx) {
    rush_node *x = operand(ctx, 0);
    return give(ctx, mul(ctx, x, tanh_of(ctx, softplus(ctx, x))));
}

static bool lower_mish_backward(lowering *ctx) {
    rush_node *x = operand(ctx, 1), *gate = tanh_of(ctx, softplus(ctx, x));
    rush_node *change = mul(ctx, mul(ctx, x, rush_sigmoid(ctx, x)), tanh_slope(ctx, gate));
    return give_times_gradient(ctx, add(ctx, gate, change));
}

enum { FORWARD = UNARY | FLOATS_ONLY, BACKWARD = BINARY | FLOATS_ONLY };

const lowering_row rush_activation_lowerings[] = {
    {"relu", lower_relu, UNARY, 0},
    {"threshold", lower_threshold, UNARY, 0},
    {"threshold_backward", lower_threshold_backward, BINARY, 0},
    {"hardtanh_backward", lower_hardtanh_backward, BACKWARD, 0},
    {"leaky_relu", lower_leaky_relu, FORWARD, 0},
    {"leaky_relu_backward", lower_leaky_relu_backward, BACKWARD, 0},
    {"_prelu_kernel", lower_leaky_relu, FORWARD, 0},
    {"_prelu_kernel_backward", lower_prelu_backward, BACKWARD, 0},
    {"hardshrink", lower_hardshrink, FORWARD, 0},
    {"hardshrink_backward", lower_hardshrink, BACKWARD, 1},
    {"softshrink", lower_softshrink, FORWARD, 0},
    {"softshrink_backward", lower_hardshrink, BACKWARD, 1},
    {"hardsigmoid", lower_hardsigmoid, FORWARD, 0},
    {"hardsigmoid_backward", lower_hardsigmoid_backward, BACKWARD, 0},
    {"hardswish", lower_hardswish, FORWARD, 0},
    {"hardswish_backward", lower_hardswish_backward, BACKWARD, 0},
    {"tanh_backward", lower_tanh_backward_from_result, BACKWARD, 0},
    {"sigmoid_backward", lower_sigmoid_backward_from_result, BACKWARD, 0},
    {"log_sigmoid_forward", lower_log_sigmoid, FORWARD, 0},
    {"log_sigmoid_backward", lower_log_sigmoid_backward, BACKWARD, 0},
    {"silu", lower_silu, FORWARD, 0},
    {"silu_backward", lower_silu_backward, BACKWARD, 0},
    {"glu", lower_glu, FLOATS_ONLY, 0},
    {"glu_backward", lower_glu_backward, FLOATS_ONLY, 0},
    {"gelu", lower_gelu, FORWARD, 0},
    {"gelu_backward", lower_gelu_backward, BACKWARD, 0},
    {"elu", lower_elu, FORWARD, 0},
    {"celu", lower_celu, FORWARD, 0},
    {"elu_backward", lower_elu_backward, FORWARD, 0},
    {"softplus", lower_softplus, FORWARD, 0},
    {"softplus_backward", lower_softplus_backward, BACKWARD, 0},
    {"mish", lower_mish, FORWARD, 0},
    {"mish_backward", lower_mish_backward, BACKWARD, 0},
    {0},
};
