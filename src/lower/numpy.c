/* What NumPy's functions need besides ATen's operators: see python/rushlight/_numpy. */
#include "ir/forms.h"
#include "kernels/numpy_draw.h"
#include "kernels/routines.h"
#include "lower/lowering.h"

/* passes/finite.c knows this form. */
static bool lower_check_finite(lowering *ctx) {
    rush_check(ctx->trace, lt(ctx, abs_of(ctx, input(ctx, 0)), constant(ctx, __builtin_inf())));
    return true;
}

static bool lower_check(lowering *ctx) {
    rush_check(ctx->trace, input(ctx, 0));
    return true;
}

/* A few terms are added one after another in either order, which kernels can fuse. */
static bool lower_ordered_sum(lowering *ctx) {
    enum { FEW_TERMS = 7 };
    rush_node *terms = input(ctx, 0);
    int64_t order = pinned(ctx, rush_arg_at(ctx, 1));
    const rush_expr *count = terms->sizes.at[1], *one = integer(ctx, 1);
    const rush_dims sizes = {2, {terms->sizes.at[0], order == RUSH_SUM_RUNNING ? count : one}};
    if (order != RUSH_SUM_RUNNING && rush_is_constant(count) && count->value.i <= FEW_TERMS) {
        rush_node *total = zeros(ctx, terms->dtype, &sizes);
        for (int k = 0; k < count->value.i; k++)
            total = add(ctx, total, rush_narrow(ctx, terms, 1, integer(ctx, k), one));
        return give(ctx, total);
    }
    return give(ctx, rush_emit(ctx->trace, &(rush_node){.op = RUSH_OP_ORDERED_SUM,
                                                        .dtype = terms->dtype,
                                                        .sizes = sizes,
                                                        .inputs = &terms,
                                                        .input_count = 1,
                                                        .attrs = &order,
                                                        .attr_count = 1}));
}

/* (generator, sampler, count, first, second) */
static bool lower_draw(lowering *ctx) {
    int64_t attrs[] = {rush_arg_at(ctx, 0)->generator, 0};
    while (!says(rush_arg_at(ctx, 1), rush_numpy_samplers[attrs[1]])) attrs[1]++;
    const rush_expr *numbers[] = {number_at(ctx, 3), number_at(ctx, 4)};
    if (!decide(ctx, not_negative(ctx, number_at(ctx, 2)))) return false;
    return give(ctx, rush_emit(ctx->trace, &(rush_node){.op = RUSH_OP_NUMPY_DRAW,
                                                        .dtype = ctx->dtype,
                                                        .sizes = {1, {number_at(ctx, 2)}},
                                                        .exprs = numbers,
                                                        .expr_count = RUSH_COUNT_OF(numbers),
                                                        .attrs = attrs,
                                                        .attr_count = RUSH_COUNT_OF(attrs)}));
}

const lowering_row rush_numpy_lowerings[] = {
    {"numpy.check_finite", lower_check_finite, FLOATS_ONLY, 0},
    {"numpy.check", lower_check, 0, 0},
    {"numpy.ordered_sum", lower_ordered_sum, FLOATS_ONLY, 0},
    {"numpy.draw", lower_draw, 0, 0},
    {0},
};
