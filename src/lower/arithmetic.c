/* Arithmetic, with the roundings of eager's CPU kernels. */
#include "lower/lowering.h"

static bool is_single_element(const rush_arg *arg) {
    if (arg->kind != RUSH_ARG_TENSOR) return true;
    for (int d = 0; d < arg->tensor->sizes.rank; d++)
        if (!rush_is(arg->tensor->sizes.at[d], 1)) return false;
    return true;
}

/* Products and quotients of 16-bit floats take a scalar on the right as f32, unrounded. */
static bool has_unrounded_scalar(const lowering *ctx) {
    return rush_is_narrow(ctx->dtype) && is_single_element(rush_arg_at(ctx, 1));
}

static rush_node *right_factor(lowering *ctx) {
    if (has_unrounded_scalar(ctx)) return rush_arg_as(ctx, rush_arg_at(ctx, 1), ctx->math);
    return operand(ctx, 1);
}

/* Sums and products ---------------------------------------------------------------------------- */

enum { ADD, SUBTRACT, SUBTRACT_FROM };

static bool lower_add(lowering *ctx) {
    bool swapped = ctx->variant == SUBTRACT_FROM;
    rush_node *a = operand(ctx, swapped), *b = operand(ctx, !swapped);
    if (!has(ctx, 2) || is_always(number_at(ctx, 2), 1))
        return give(ctx, ctx->variant == ADD ? add(ctx, a, b) : sub(ctx, a, b));
    rush_arg alpha = *rush_arg_at(ctx, 2);
    if (ctx->variant != ADD) alpha.number = rush_expr1(ctx->pool, RUSH_EXPR_NEG, alpha.number);
    /* In 16 bits eager rounds the product in the tail of its loop, but not in the body. */
    if (rush_is_narrow(ctx->dtype) && !is_always(alpha.number, 1) && !is_always(alpha.number, -1))
        return false;
    return give(ctx, mul_add(ctx, b, widen(ctx, rush_arg_checked(ctx, &alpha, ctx->dtype)), a));
}

/* Alone among the forms, mul_.Scalar rounds its scalar first. */
static bool lower_mul(lowering *ctx) {
    bool rounds = rush_arg_at(ctx, 0)->written && strstr(ctx->call->overload, "Scalar");
    return give(ctx, mul(ctx, operand(ctx, 0), rounds ? operand(ctx, 1) : right_factor(ctx)));
}

static rush_node *scaled_first_factor(lowering *ctx) {
    if (!has(ctx, 3) || (number_at(ctx, 3) && is_always(number_at(ctx, 3), 1)))
        return operand(ctx, 1);
    return mul(ctx, unrounded(ctx, 3), operand(ctx, 1));
}

static bool lower_addcmul(lowering *ctx) {
    return give(ctx, mul_add(ctx, scaled_first_factor(ctx), operand(ctx, 2), operand(ctx, 0)));
}

static bool lower_addcdiv(lowering *ctx) {
    rush_node *step = divide(ctx, scaled_first_factor(ctx), operand(ctx, 2));
    return give(ctx, add(ctx, operand(ctx, 0), step));
}

/* It starts from the nearer end, so that weights of 0 and 1 are exact. */
rush_node *rush_lerp(lowering *ctx, rush_node *start, rush_node *end, rush_node *weight) {
    rush_node *near_start = lt(ctx, abs_of(ctx, weight), constant(ctx, 0.5));
    rush_node *factor = where(ctx, near_start, weight, sub(ctx, weight, constant(ctx, 1)));
    return mul_add(ctx, factor, sub(ctx, end, start), where(ctx, near_start, start, end));
}

static bool lower_lerp(lowering *ctx) {
    rush_node *weight = tensor_at(ctx, 2) ? operand(ctx, 2) : unrounded(ctx, 2);
    return give(ctx, rush_lerp(ctx, operand(ctx, 0), operand(ctx, 1), weight));
}

/* Division ------------------------------------------------------------------------------------- */

/* Eager raises for an integer divisor of zero, but only if some element is divided by it. */
static void check_divisor(lowering *ctx, rush_node *dividend, rush_node *divisor) {
    if (rush_is_floating(ctx->dtype)) return;
    const rush_expr *number = number_at(ctx, 1);
    if (number && rush_is_constant(number) && (uint8_t)number->value.i != 0) return;
    rush_dims sizes = rush_broadcast_sizes(ctx->trace, &dividend->sizes, &divisor->sizes);
    rush_check(ctx->trace, expand(ctx, ne(ctx, divisor, constant(ctx, 0)), &sizes));
}

static rush_node *truncated_remainder(lowering *ctx, rush_node *a, rush_node *b) {
    return rush_binary(ctx->trace, RUSH_OP_REM, a, b);
}

/* Whether truncating division went up, where flooring division goes down. */
static rush_node *went_up(lowering *ctx, rush_node *remainder, rush_node *divisor) {
    rush_node *signs_differ = rush_binary(ctx->trace, RUSH_OP_XOR, is_negative(ctx, remainder),
                                          is_negative(ctx, divisor));
    return and_of(ctx, ne(ctx, remainder, constant(ctx, 0)), signs_differ);
}

/* Python's algorithm, which is right even where a / b rounds to a whole number. */
static rush_node *floor_divide_floats(lowering *ctx, rush_node *a, rush_node *b) {
    rush_node *one = constant(ctx, 1), *plain = divide(ctx, a, b);
    rush_node *remainder = truncated_remainder(ctx, a, b);
    rush_node *exact = rounded(ctx, divide(ctx, rounded(ctx, sub(ctx, a, remainder)), b));
    exact = where(ctx, went_up(ctx, remainder, b), rounded(ctx, sub(ctx, exact, one)), exact);
    rush_node *whole = floor_of(ctx, exact);
    whole = where(ctx, lt(ctx, constant(ctx, 0.5), sub(ctx, exact, whole)), add(ctx, whole, one),
                  whole);
    rush_node *signed_zero = rush_binary(ctx->trace, RUSH_OP_COPYSIGN, constant(ctx, 0), plain);
    return where(ctx, is_zero(ctx, b), plain, where(ctx, is_zero(ctx, exact), signed_zero, whole));
}

static bool lower_floor_divide(lowering *ctx) {
    rush_node *a = operand(ctx, 0), *b = right_factor(ctx);
    check_divisor(ctx, a, b);
    if (!rush_is_floating(ctx->dtype)) {
        rush_node *excess = cast(ctx, went_up(ctx, truncated_remainder(ctx, a, b), b), ctx->math);
        return give(ctx, sub(ctx, divide(ctx, a, b), excess));
    }
    lowering steps = *ctx;
    if (has_unrounded_scalar(ctx)) compute_in(&steps, ctx->math);
    return give(ctx, floor_divide_floats(&steps, a, b));
}

static bool lower_div(lowering *ctx) {
    const rush_arg *mode = rush_arg_named(ctx, "rounding_mode");
    if (says(mode, "floor")) return lower_floor_divide(ctx);
    bool truncates = says(mode, "trunc");
    if (!truncates && !rush_is_floating(ctx->dtype)) compute_in(ctx, ctx->call->default_dtype);
    rush_node *a = operand(ctx, 0), *b = right_factor(ctx);
    check_divisor(ctx, a, b);
    rush_node *result = divide(ctx, a, b);
    if (truncates && rush_is_floating(ctx->dtype))
        result = trunc_of(ctx, has_unrounded_scalar(ctx) ? result : rounded(ctx, result));
    return give(ctx, result);
}

enum { SIGN_OF_DIVIDEND, SIGN_OF_DIVISOR };

static bool lower_remainder(lowering *ctx) {
    rush_node *a = operand(ctx, 0), *b = operand(ctx, 1);
    check_divisor(ctx, a, b);
    rush_node *remainder = truncated_remainder(ctx, a, b);
    if (ctx->variant == SIGN_OF_DIVIDEND) return give(ctx, remainder);
    return give(ctx, where(ctx, went_up(ctx, remainder, b), add(ctx, remainder, b), remainder));
}

/* Powers --------------------------------------------------------------------------------------- */

static rush_node *integer_power(lowering *ctx, rush_node *base, int64_t exponent) {
    rush_node *power = expand(ctx, constant(ctx, 1), &base->sizes);
    for (; exponent > 0; exponent >>= 1, base = square(ctx, base))
        if (exponent & 1) power = mul(ctx, power, base);
    return power;
}

/* Eager has a kernel of its own for each of these exponents. For f16 it has only the first two. */
static rush_node *float_power(lowering *ctx, rush_node *x, const rush_expr *exponent) {
    static const double special[] = {0, 1, 2, 3, -2, 0.5, -0.5, -1};
    int count = ctx->dtype == RUSH_F16 ? 3 : RUSH_COUNT_OF(special);
    const rush_expr *is_special = rush_truth(ctx->pool, false);
    exponent = as_real(ctx, exponent);
    for (int k = 0; k < count; k++)
        is_special = either(ctx, is_special, equals(ctx, exponent, real(ctx, special[k])));
    if (!decide(ctx, is_special)) return pow_of(ctx, x, widen(ctx, scalar_at(ctx, 1)));

    double value = rush_pin(ctx->trace, exponent).f;
    if (value == 0) return expand(ctx, constant(ctx, 1), &x->sizes);
    if (value == 1) return x;
    if (value == 2) return square(ctx, x);
    if (value == 3) return mul(ctx, rounded(ctx, square(ctx, x)), x);
    if (value == -2) return reciprocal(ctx, rounded(ctx, square(ctx, x)));
    if (value == 0.5) return sqrt_of(ctx, x);
    return reciprocal(ctx, value == -1 ? x : sqrt_of(ctx, x));
}

static bool lower_pow(lowering *ctx) {
    rush_node *base = operand(ctx, 0);
    const rush_expr *exponent = number_at(ctx, 1);
    if (rush_is_floating(ctx->dtype))
        return give(ctx, exponent ? float_power(ctx, base, exponent)
                                  : pow_of(ctx, base, operand(ctx, 1)));
    if (!exponent || ctx->dtype == RUSH_BOOL) return false;
    return give(ctx, integer_power(ctx, base, rush_pin(ctx->trace, exponent).i));
}

/* Cross products ------------------------------------------------------------------------------- */

static rush_node *component(lowering *ctx, rush_node *x, int dim, int number) {
    return rush_narrow(ctx, x, dim, integer(ctx, number % 3), integer(ctx, 1));
}

static bool lower_cross(lowering *ctx) {
    rush_node *a = operand(ctx, 0), *b = operand(ctx, 1), *parts[3];
    int dim = dim_at(ctx, 2, a->sizes.rank);
    if (!decide_equal(ctx, a->sizes.at[dim], integer(ctx, 3)) ||
        !decide_equal(ctx, b->sizes.at[dim], integer(ctx, 3)))
        return false;
    for (int k = 0; k < 3; k++) {
        rush_node *left = component(ctx, a, dim, k + 1), *right = component(ctx, b, dim, k + 2);
        rush_node *other = mul(ctx, component(ctx, a, dim, k + 2), component(ctx, b, dim, k + 1));
        parts[k] = rush_is_narrow(ctx->dtype)
                       ? sub(ctx, rounded(ctx, mul(ctx, left, right)), rounded(ctx, other))
                       : mul_add(ctx, left, right, neg(ctx, other));
    }
    return give(ctx, rush_concat(ctx->trace, parts, 3, dim));
}

const lowering_row rush_arithmetic_lowerings[] = {
    {"add", lower_add, BINARY, ADD},
    {"sub", lower_add, BINARY, SUBTRACT},
    {"rsub", lower_add, BINARY, SUBTRACT_FROM},
    {"mul", lower_mul, BINARY, 0},
    {"addcmul", lower_addcmul, TERNARY, 0},
    {"addcdiv", lower_addcdiv, TERNARY | FLOATS_ONLY, 0},
    {"lerp", lower_lerp, BINARY | FLOATS_ONLY, 0},
    {"div", lower_div, BINARY, 0},
    {"floor_divide", lower_floor_divide, BINARY, 0},
    {"remainder", lower_remainder, BINARY, SIGN_OF_DIVISOR},
    {"fmod", lower_remainder, BINARY, SIGN_OF_DIVIDEND},
    {"pow", lower_pow, BINARY, 0},
    {"linalg_cross", lower_cross, 0, 0},
    {0},
};
