/* New tensors, copies and casts. */
#include <math.h>

#include "lower/lowering.h"

static bool lower_convert(lowering *ctx) { return give(ctx, cast(ctx, input(ctx, 0), ctx->dtype)); }

static bool lower_copy(lowering *ctx) {
    const rush_dims *sizes = &tensor_at(ctx, 0)->sizes;
    rush_node *source = rush_arg_as(ctx, rush_arg_at(ctx, 1), ctx->dtype);
    return source->sizes.rank <= sizes->rank && give(ctx, expand(ctx, source, sizes));
}

/* The list named "size" if there is one, else the sizes of the first argument, else none. */
static rush_dims wanted_sizes(lowering *ctx) {
    const rush_arg *list = rush_arg_named(ctx, "size");
    if (list->kind != RUSH_ARG_NONE) return rush_arg_sizes(ctx, list);
    return tensor_at(ctx, 0) ? tensor_at(ctx, 0)->sizes : (rush_dims){0};
}

static bool lower_empty(lowering *ctx) {
    rush_dims sizes = wanted_sizes(ctx);
    return give(ctx, rush_empty(ctx->trace, ctx->dtype, &sizes));
}

static bool lower_empty_strided(lowering *ctx) {
    rush_dims sizes = wanted_sizes(ctx), given = rush_arg_sizes(ctx, rush_arg_named(ctx, "stride"));
    if (ctx->declined) return false;
    rush_dims strides =
        rush_layout_like(ctx->trace, ctx->call, &sizes, &ctx->call->results->example);
    for (int d = 0; d < sizes.rank; d++)
        if (!rush_is(sizes.at[d], 1) && !decide_equal(ctx, given.at[d], strides.at[d]))
            return false;
    rush_node *nothing = rush_empty(ctx->trace, ctx->dtype, &sizes);
    return give_tensor(ctx, rush_tensor_new(ctx->trace, nothing, &strides));
}

/* The variant is the value. */
static bool lower_constant(lowering *ctx) {
    rush_dims sizes = wanted_sizes(ctx);
    return give(ctx, expand(ctx, constant_of(ctx, ctx->dtype, ctx->variant), &sizes));
}

/* The variant is the position of the value. */
static bool lower_full(lowering *ctx) {
    rush_dims sizes = wanted_sizes(ctx);
    return give(ctx, expand(ctx, scalar_at(ctx, ctx->variant), &sizes));
}

static bool lower_eye(lowering *ctx) {
    const rush_expr *rows = number_at(ctx, 0), *columns = rush_arg_named(ctx, "m")->number;
    rush_dims sizes = {2, {rows, columns ? columns : rows}};
    if (!decide(ctx, not_negative(ctx, lesser(ctx, sizes.at[0], sizes.at[1])))) return false;
    rush_node *on_diagonal = is_zero(ctx, rush_diagonal_numbers(ctx, &sizes, 0, 1));
    return give(ctx, zero_unless(ctx, on_diagonal, constant_of(ctx, ctx->dtype, 1)));
}

/* Ranges --------------------------------------------------------------------------------------- */

static const rush_expr *number_or(lowering *ctx, const char *name, int64_t fallback) {
    const rush_expr *number = rush_arg_named(ctx, name)->number;
    return number ? number : integer(ctx, fallback);
}

/* How many binary digits follow the point; more than any float has if that is unknown. */
static int fraction_bits(const rush_expr *number) {
    if (number->kind != RUSH_REAL) return 0;
    int bits = rush_is_constant(number) ? 0 : 64;
    while (bits < 64 && ldexp(number->value.f, bits) != floor(ldexp(number->value.f, bits))) bits++;
    return bits;
}

/* Where a value needs rounding, eager's depends on its vector width, so the host must do it. */
static bool range_is_exact(lowering *ctx, const rush_expr *start, const rush_expr *end,
                           const rush_expr *step) {
    int fraction = RUSH_MAX(fraction_bits(start), fraction_bits(step));
    if (!rush_is_floating(ctx->dtype))
        return start->kind == RUSH_INT && end->kind == RUSH_INT && step->kind == RUSH_INT;
    int whole = significant_bits(ctx->dtype) - fraction;
    if (whole < 0) return false;
    const rush_expr *low = integer(ctx, -((int64_t)1 << whole)),
                    *high = integer(ctx, (int64_t)1 << whole);
    return decide(ctx, both(ctx, within(ctx, low, start, high), within(ctx, low, end, high)));
}

static bool lower_arange(lowering *ctx) {
    const rush_expr *start = number_or(ctx, "start", 0), *end = number_or(ctx, "end", 0);
    const rush_expr *step = number_or(ctx, "step", 1), *zero = integer(ctx, 0);
    if (!range_is_exact(ctx, start, end, step)) return false;
    bool rises = decide(ctx, positive(ctx, step));
    const rush_expr *span = rises ? minus(ctx, end, start) : minus(ctx, start, end);
    const rush_expr *stride = rises ? step : minus(ctx, zero, step);
    if (!decide(ctx, both(ctx, not_negative(ctx, span), positive(ctx, stride)))) return false;
    const rush_expr *count =
        span->kind == RUSH_INT && stride->kind == RUSH_INT
            ? quotient(ctx, plus(ctx, span, minus(ctx, stride, integer(ctx, 1))), stride)
            : rush_expr1(ctx->pool, RUSH_EXPR_CEIL, ratio(ctx, span, stride));
    rush_dtype wide = start->kind == RUSH_REAL || step->kind == RUSH_REAL ? RUSH_F64 : RUSH_I64;
    rush_node *values = rush_iota(ctx->trace, count);
    /* AVX2 has no instruction that makes floats of i64. */
    if (rush_is_floating(ctx->dtype) && rush_position_dtype(&values->sizes, count) == RUSH_I32) {
        values = cast(ctx, values, RUSH_I32);
        wide = RUSH_F64;
    }
    values = cast(ctx, values, wide);
    if (!rush_is(step, 1)) values = mul(ctx, values, rush_fill(ctx->trace, wide, step));
    if (!rush_is(start, 0) || wide == RUSH_F64)
        values = add(ctx, values, rush_fill(ctx->trace, wide, start));
    return give(ctx, cast(ctx, values, ctx->dtype));
}

/* Each half counts from its own end, so that both ends are exact. */
static bool lower_linspace(lowering *ctx) {
    const rush_expr *count = number_at(ctx, 2), *one = integer(ctx, 1);
    if (rush_is_narrow(ctx->dtype) || tensor_at(ctx, 0) || tensor_at(ctx, 1)) return false;
    if (!decide(ctx, below(ctx, one, count))) return false;
    rush_node *start = unrounded(ctx, 0), *end = unrounded(ctx, 1);
    rush_node *step = divide(ctx, sub(ctx, end, start), value_of(ctx, minus(ctx, count, one)));
    const rush_dtype dtype = rush_position_dtype(&(rush_dims){1, {count}}, count);
    rush_node *place = cast(ctx, rush_iota(ctx->trace, count), dtype);
    rush_node *is_early =
        lt(ctx, place, rush_fill(ctx->trace, dtype, quotient(ctx, count, integer(ctx, 2))));
    rush_node *from_end = sub(ctx, place, rush_fill(ctx->trace, dtype, minus(ctx, count, one)));
    rush_node *steps = cast(ctx, where(ctx, is_early, place, from_end), ctx->math);
    return give(ctx, mul_add(ctx, step, steps, where(ctx, is_early, start, end)));
}

const lowering_row rush_factory_lowerings[] = {
    {"clone", lower_convert, UNARY | MOVES, 0},
    {"lift_fresh_copy", lower_convert, UNARY | MOVES, 0},
    {"_to_copy", lower_convert, MOVES, 0},
    {"copy", lower_copy, UNARY | MOVES, 0},
    {"empty", lower_empty, ALLOCATES | MOVES, 0},
    {"empty_like", lower_empty, ALLOCATES | MOVES, 0},
    {"new_empty", lower_empty, ALLOCATES | MOVES, 0},
    {"empty_strided", lower_empty_strided, ALLOCATES | MOVES, 0},
    {"new_empty_strided", lower_empty_strided, ALLOCATES | MOVES, 0},
    {"zero", lower_constant, UNARY | MOVES, 0},
    {"zeros", lower_constant, MOVES, 0},
    {"zeros_like", lower_constant, MOVES, 0},
    {"new_zeros", lower_constant, MOVES, 0},
    {"ones", lower_constant, MOVES, 1},
    {"ones_like", lower_constant, MOVES, 1},
    {"new_ones", lower_constant, MOVES, 1},
    {"scalar_tensor", lower_full, MOVES, 0},
    {"fill", lower_full, UNARY | MOVES, 1},
    {"full", lower_full, MOVES, 1},
    {"full_like", lower_full, MOVES, 1},
    {"new_full", lower_full, MOVES, 2},
    {"eye", lower_eye, 0, 0},
    {"arange", lower_arange, 0, 0},
    {"linspace", lower_linspace, FLOATS_ONLY, 0},
    {0},
};
