/* Reading an ATen call's arguments by eager's rules. */
#include <math.h>

#include "lower/lowering.h"

static const rush_arg absent = {.kind = RUSH_ARG_NONE};

const rush_arg *rush_arg_at(const lowering *ctx, int position) {
    return position < ctx->call->arg_count ? &ctx->call->args[position] : &absent;
}

const rush_arg *rush_arg_named(const lowering *ctx, const char *name) {
    for (int k = 0; k < ctx->call->arg_count; k++) {
        const rush_arg *arg = &ctx->call->args[k];
        if (arg->name && strcmp(arg->name, name) == 0) return arg;
    }
    return &absent;
}

/* A decision gives the other case a path of its own, and is free unless it must split a block. */
void rush_need(lowering *ctx, const rush_expr *condition) {
    rush_number holds;
    if (!rush_try_example(ctx->trace, condition, &holds))
        ctx->declined = true;
    else if (holds.i && condition->newest_symbol >= 0)
        rush_require(ctx->trace, condition);
    else
        ctx->declined |= !decide(ctx, condition);
}

/* Promotion ------------------------------------------------------------------------------------ */

#define NO_DTYPE RUSH_DTYPE_COUNT

static int category(rush_dtype dtype) {
    if (dtype == NO_DTYPE) return 0;
    return dtype == RUSH_BOOL ? 1 : rush_is_floating(dtype) ? 3 : 2;
}

static rush_dtype promote(rush_dtype a, rush_dtype b) {
    if (a == b) return a;
    if (category(a) != category(b)) return category(a) > category(b) ? a : b;
    if (rush_dtype_size(a) == rush_dtype_size(b)) return rush_is_floating(a) ? RUSH_F32 : RUSH_I16;
    return rush_dtype_size(a) > rush_dtype_size(b) ? a : b;
}

/* A weaker kind of operand counts only if its category is higher. */
static rush_dtype prefer(rush_dtype stronger, rush_dtype weaker) {
    return category(weaker) > category(stronger) ? weaker : stronger;
}

static rush_dtype dtype_of_number(const lowering *ctx, const rush_expr *number) {
    if (number->kind == RUSH_REAL) return ctx->call->default_dtype;
    return number->kind == RUSH_INT ? RUSH_I64 : RUSH_BOOL;
}

rush_dtype rush_promoted_dtype(const lowering *ctx, int count) {
    rush_dtype with_dims = NO_DTYPE, without_dims = NO_DTYPE, numbers = NO_DTYPE;
    for (int k = 0; k < count; k++) {
        const rush_arg *arg = rush_arg_at(ctx, k);
        if (arg->kind == RUSH_ARG_NUMBER)
            numbers = promote(numbers, dtype_of_number(ctx, arg->number));
        else if (arg->kind == RUSH_ARG_TENSOR && arg->tensor->sizes.rank == 0)
            without_dims = promote(without_dims, arg->tensor->dtype);
        else if (arg->kind == RUSH_ARG_TENSOR)
            with_dims = promote(with_dims, arg->tensor->dtype);
    }
    return prefer(with_dims, prefer(without_dims, numbers));
}

/* Values --------------------------------------------------------------------------------------- */

rush_node *rush_arg_as(lowering *ctx, const rush_arg *arg, rush_dtype dtype) {
    if (arg->kind == RUSH_ARG_TENSOR) return cast(ctx, rush_read(ctx->trace, arg->tensor), dtype);
    if (arg->kind == RUSH_ARG_NUMBER) return rush_fill(ctx->trace, dtype, arg->number);
    ctx->declined = true;
    return constant_of(ctx, dtype, 0);
}

static double greatest_finite(rush_dtype dtype) {
    switch (dtype) {
    case RUSH_E4M3FN: return 448;
    case RUSH_E4M3FNUZ: return 240;
    case RUSH_E5M2:
    case RUSH_E5M2FNUZ: return 57344;
    case RUSH_E8M0FNU: return 0x1p127;
    default: return greatest_float(dtype);
    }
}

static const rush_expr *fits_float(lowering *ctx, const rush_expr *number, rush_dtype dtype) {
    const rush_expr *size = rush_expr1(ctx->pool, RUSH_EXPR_ABS, as_real(ctx, number));
    const rush_expr *fits = untrue(ctx, below(ctx, real(ctx, greatest_finite(dtype)), size));
    if (dtype == RUSH_E8M0FNU) return both(ctx, fits, positive(ctx, number));
    if (rush_dtype_size(dtype) == 1) return fits;
    return either(ctx, fits, equals(ctx, size, real(ctx, INFINITY)));
}

static const rush_expr *fits_integer(lowering *ctx, const rush_expr *number, rush_dtype dtype) {
    int64_t low = least_integer(dtype), high = greatest_integer(dtype);
    if (dtype == RUSH_U8 && number->kind == RUSH_INT) low = -high; /* eager lets these wrap */
    return within(ctx, integer(ctx, low), number, integer(ctx, high));
}

static bool always_fits(const rush_expr *number, rush_dtype dtype) {
    if (dtype == RUSH_BOOL || dtype == RUSH_F64) return true;
    if (number->kind == RUSH_REAL) return false;
    return dtype == RUSH_I64 || dtype == RUSH_F32 || dtype == RUSH_BF16;
}

rush_node *rush_arg_checked(lowering *ctx, const rush_arg *arg, rush_dtype dtype) {
    if (arg->kind == RUSH_ARG_NUMBER && !always_fits(arg->number, dtype))
        rush_need(ctx, rush_is_floating(dtype) ? fits_float(ctx, arg->number, dtype)
                                               : fits_integer(ctx, arg->number, dtype));
    return rush_arg_as(ctx, arg, dtype);
}

/* Sizes and dimensions ------------------------------------------------------------------------- */

rush_dims rush_arg_sizes(lowering *ctx, const rush_arg *arg) {
    rush_dims sizes = {0};
    if (arg->kind != RUSH_ARG_LIST || arg->count > RUSH_MAX_RANK) {
        ctx->declined = true;
        return sizes;
    }
    for (int d = 0; d < arg->count; d++) {
        sizes.at[sizes.rank++] = arg->items[d].number;
        if (!decide(ctx, not_negative(ctx, sizes.at[d]))) ctx->declined = true;
    }
    return sizes;
}

int rush_arg_dim(lowering *ctx, const rush_arg *arg, int rank) {
    if (arg->kind == RUSH_ARG_NUMBER) {
        int64_t dim = pinned(ctx, arg), limit = RUSH_MAX(rank, 1);
        if (dim >= -limit && dim < limit) return (int)(dim < 0 ? dim + limit : dim);
    }
    ctx->declined = true;
    return 0;
}

uint32_t rush_arg_dims(lowering *ctx, const rush_arg *arg, int rank) {
    if (arg->kind == RUSH_ARG_NUMBER) return (1U << rush_arg_dim(ctx, arg, rank)) & all_dims(rank);
    if (arg->kind != RUSH_ARG_LIST || arg->count == 0) return all_dims(rank);
    uint32_t dims = 0;
    for (int k = 0; k < arg->count; k++) dims |= rush_arg_dims(ctx, &arg->items[k], rank);
    return dims;
}
