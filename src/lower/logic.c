/* Comparisons, logic, and the operators that choose between values. */
#include <math.h>

#include "lower/lowering.h"

static rush_node *binary(lowering *ctx, rush_node *a, rush_node *b) {
    return rush_binary(ctx->trace, ctx->variant, a, b);
}

static rush_node *converted(lowering *ctx, int position, rush_dtype dtype) {
    return rush_arg_as(ctx, rush_arg_at(ctx, position), dtype);
}

static bool lower_binary(lowering *ctx) {
    return give(ctx, binary(ctx, operand(ctx, 0), operand(ctx, 1)));
}

static bool lower_mirrored(lowering *ctx) {
    rush_node *a = operand(ctx, 0), *b = operand(ctx, 1);
    return give(ctx, binary(ctx, b, a));
}

static bool lower_bitwise(lowering *ctx) {
    if (rush_is_floating(ctx->dtype)) return false;
    return give(ctx, binary(ctx, converted(ctx, 0, ctx->dtype), converted(ctx, 1, ctx->dtype)));
}

static bool lower_bitwise_not(lowering *ctx) { return give(ctx, not_of(ctx, input(ctx, 0))); }

static bool lower_shift(lowering *ctx) {
    return rush_class_of(ctx->dtype) == RUSH_CLASS_INTEGER && lower_binary(ctx);
}

static rush_node *truth_of(lowering *ctx, int position) {
    return cast(ctx, converted(ctx, position, ctx->dtype), RUSH_BOOL);
}

static bool lower_logical(lowering *ctx) {
    return give(ctx, binary(ctx, truth_of(ctx, 0), truth_of(ctx, 1)));
}

static bool lower_logical_not(lowering *ctx) { return give(ctx, not_of(ctx, truth_of(ctx, 0))); }

/* Classifying ---------------------------------------------------------------------------------- */

static bool lower_isnan(lowering *ctx) { return give(ctx, is_nan(ctx, operand(ctx, 0))); }

/* The variant is the sign of the infinity, or 0 for either. */
static bool lower_isinf(lowering *ctx) {
    rush_node *x = operand(ctx, 0);
    if (!rush_is_floating(ctx->dtype)) return give(ctx, zeros(ctx, RUSH_BOOL, &x->sizes));
    if (ctx->variant == 0) return give(ctx, is_infinite(ctx, x));
    return give(ctx, eq(ctx, x, constant(ctx, ctx->variant > 0 ? INFINITY : -INFINITY)));
}

static bool lower_signbit(lowering *ctx) {
    rush_node *x = operand(ctx, 0);
    if (rush_is_floating(ctx->dtype))
        x = rush_binary(ctx->trace, RUSH_OP_COPYSIGN, constant(ctx, 1), x);
    return give(ctx, is_negative(ctx, x));
}

/* Choosing ------------------------------------------------------------------------------------- */

static bool lower_where(lowering *ctx) {
    return give(ctx, where(ctx, converted(ctx, 0, RUSH_BOOL), converted(ctx, 1, ctx->dtype),
                           converted(ctx, 2, ctx->dtype)));
}

static bool lower_masked_fill(lowering *ctx) {
    const rush_tensor *value = tensor_at(ctx, 2);
    if (value && value->dtype != ctx->dtype) return false; /* eager checks that it fits */
    return give(ctx, where(ctx, converted(ctx, 1, RUSH_BOOL), scalar_at(ctx, 2), input(ctx, 0)));
}

static rush_node *bound_at(lowering *ctx, int position) {
    return widen(ctx, scalar_at(ctx, position));
}

static bool lower_clamp(lowering *ctx) {
    rush_node *x = operand(ctx, 0);
    if (has(ctx, 1)) x = max_of(ctx, x, bound_at(ctx, 1));
    if (has(ctx, 2)) x = min_of(ctx, x, bound_at(ctx, 2));
    return give(ctx, x);
}

static bool lower_clamp_one_side(lowering *ctx) {
    return give(ctx, binary(ctx, operand(ctx, 0), bound_at(ctx, 1)));
}

/* Unlike maximum and minimum, these prefer a number to NaN. */
static bool lower_fmax(lowering *ctx) {
    rush_node *a = operand(ctx, 0), *b = operand(ctx, 1);
    return give(ctx,
                where(ctx, is_nan(ctx, a), b, where(ctx, is_nan(ctx, b), a, binary(ctx, a, b))));
}

static bool lower_heaviside(lowering *ctx) {
    rush_node *x = operand(ctx, 0), *step = cast(ctx, is_positive(ctx, x), ctx->math);
    return give(ctx, where(ctx, is_zero(ctx, x), operand(ctx, 1), step));
}

static bool lower_assert(lowering *ctx) {
    rush_node *x = input(ctx, 0);
    rush_need(ctx, equals(ctx, element_count(ctx, &x->sizes), integer(ctx, 1)));
    rush_check(ctx->trace, cast(ctx, x, RUSH_BOOL));
    return true;
}

const lowering_row rush_logic_lowerings[] = {
    {"eq", lower_binary, BINARY | CONVERTS, RUSH_OP_EQ},
    {"ne", lower_binary, BINARY | CONVERTS, RUSH_OP_NE},
    {"lt", lower_binary, BINARY | CONVERTS, RUSH_OP_LT},
    {"le", lower_binary, BINARY | CONVERTS, RUSH_OP_LE},
    {"gt", lower_mirrored, BINARY | CONVERTS, RUSH_OP_LT},
    {"ge", lower_mirrored, BINARY | CONVERTS, RUSH_OP_LE},
    {"bitwise_and", lower_bitwise, BINARY | BITWISE, RUSH_OP_AND},
    {"bitwise_or", lower_bitwise, BINARY | BITWISE, RUSH_OP_OR},
    {"bitwise_xor", lower_bitwise, BINARY | BITWISE, RUSH_OP_XOR},
    {"bitwise_not", lower_bitwise_not, UNARY | BITWISE, 0},
    {"bitwise_left_shift", lower_shift, BINARY, RUSH_OP_SHL},
    {"bitwise_right_shift", lower_shift, BINARY, RUSH_OP_SHR},
    {"__lshift__", lower_shift, BINARY, RUSH_OP_SHL},
    {"__rshift__", lower_shift, BINARY, RUSH_OP_SHR},
    {"__ilshift__", lower_shift, BINARY, RUSH_OP_SHL},
    {"__irshift__", lower_shift, BINARY, RUSH_OP_SHR},
    {"logical_and", lower_logical, BINARY | BITWISE | CONVERTS, RUSH_OP_AND},
    {"logical_or", lower_logical, BINARY | BITWISE | CONVERTS, RUSH_OP_OR},
    {"logical_xor", lower_logical, BINARY | BITWISE | CONVERTS, RUSH_OP_XOR},
    {"logical_not", lower_logical_not, UNARY | BITWISE | CONVERTS, 0},
    {"isnan", lower_isnan, UNARY | CONVERTS, 0},
    {"isinf", lower_isinf, UNARY | CONVERTS, 0},
    {"isposinf", lower_isinf, UNARY | CONVERTS, 1},
    {"isneginf", lower_isinf, UNARY | CONVERTS, -1},
    {"signbit", lower_signbit, UNARY | CONVERTS, 0},
    {"where", lower_where, TERNARY | MOVES, 0},
    {"masked_fill", lower_masked_fill, UNARY, 0},
    {"clamp", lower_clamp, TERNARY, 0},
    {"clamp_min", lower_clamp_one_side, BINARY, RUSH_OP_MAX},
    {"clamp_max", lower_clamp_one_side, BINARY, RUSH_OP_MIN},
    {"hardtanh", lower_clamp, UNARY | FLOATS_ONLY, 0},
    {"maximum", lower_binary, BINARY, RUSH_OP_MAX},
    {"minimum", lower_binary, BINARY, RUSH_OP_MIN},
    {"fmax", lower_fmax, BINARY, RUSH_OP_MAX},
    {"fmin", lower_fmax, BINARY, RUSH_OP_MIN},
    {"heaviside", lower_heaviside, BINARY, 0},
    {"_assert_async", lower_assert, 0, 0},
    {0},
};
