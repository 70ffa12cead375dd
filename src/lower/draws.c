/* Random operators. Each takes the words that eager takes, and fills memory in eager's order.
 * A draw is an effect, so everything that can decline comes before it. */
#include <float.h>
#include <math.h>

#include "kernels/stream.h"
#include "lower/gpu.h"

/* The tensor that a draw fills. */
typedef struct {
    rush_dims sizes;
    int order[RUSH_MAX_RANK]; /* its dimensions, from the outermost in */
    const rush_expr *is_contiguous;
    rush_gpu_spread spread;
} canvas;

static canvas canvas_of_tensor(lowering *ctx, const rush_tensor *tensor) {
    canvas target = {.sizes = tensor->sizes};
    rush_order_of_tensor(ctx->trace, tensor, target.order);
    target.is_contiguous = rush_is_contiguous(ctx->pool, &tensor->sizes, &tensor->strides);
    return target;
}

static canvas canvas_of_result(lowering *ctx, int result, const rush_dims *sizes) {
    const rush_array *example = &ctx->call->results[result].example;
    canvas target = {.sizes = *sizes, .is_contiguous = rush_truth(ctx->pool, true)};
    /* An out= tensor may have gaps, which its example cannot promise to keep. */
    if (sizes->rank != example->rank || !rush_array_is_gapless(example)) ctx->declined = true;
    if (ctx->declined) return target;
    rush_order_of_result(ctx->trace, ctx->call, sizes, example, target.order);
    rush_dims strides = rush_dense_strides(ctx->pool, sizes, target.order);
    target.is_contiguous = rush_is_contiguous(ctx->pool, sizes, &strides);
    return target;
}

/* The tensor written in place, or a new one of the sizes given, or one like the first argument. */
static canvas usual_canvas(lowering *ctx) {
    const rush_arg *first = rush_arg_at(ctx, 0), *list = rush_arg_named(ctx, "size");
    if (first->written) return canvas_of_tensor(ctx, first->tensor);
    rush_dims sizes =
        list->kind == RUSH_ARG_LIST ? rush_arg_sizes(ctx, list) : first->tensor->sizes;
    return canvas_of_result(ctx, 0, &sizes);
}

static int generator_of(lowering *ctx) {
    for (int k = 0; k < ctx->call->arg_count; k++)
        if (ctx->call->args[k].kind == RUSH_ARG_GENERATOR) return ctx->call->args[k].generator;
    ctx->declined = true;
    return -1;
}

typedef struct {
    rush_op op;
    rush_dtype dtype;
    const rush_expr *parameters[2];
    int64_t method; /* the routine's attrs[1] */
} sampler;

/* NULL if the lowering has been declined. */
static rush_node *draw(lowering *ctx, const canvas *target, sampler how) {
    const bool by_libm = ctx->call->quirks & RUSH_QUIRK_LIBM_NORMALS;
    int64_t attrs[] = {generator_of(ctx), how.method, by_libm};
    if (ctx->declined) return NULL;
    rush_node node = {.op = how.op,
                      .dtype = how.dtype,
                      .sizes = {1, {element_count(ctx, &target->sizes)}},
                      .exprs = how.parameters,
                      .expr_count = !!how.parameters[0] + !!how.parameters[1],
                      .attrs = attrs,
                      .attr_count = how.op == RUSH_OP_NORMAL ? 3 : 2};
    rush_node *values = ctx->call->gpu ? rush_draw_on_gpu(ctx, &node, target->spread)
                                       : rush_emit(ctx->trace, &node);
    if (!values) return NULL;
    rush_map map = rush_blank_map(ctx, &target->sizes, 1);
    const rush_expr *step = integer(ctx, 1);
    for (int k = target->sizes.rank - 1; k >= 0; k--) {
        int dim = target->order[k];
        map.axis[dim] = 0;
        map.step[dim] = step;
        step = times(ctx, step, target->sizes.at[dim]);
    }
    return rush_view(ctx->trace, values, &map);
}

static bool give_drawn(lowering *ctx, rush_node *values) {
    return values && give(ctx, cast(ctx, values, ctx->dtype));
}

static const rush_expr *real_named(lowering *ctx, const char *name, double fallback) {
    const rush_expr *number = rush_arg_named(ctx, name)->number;
    return number ? as_real(ctx, number) : real(ctx, fallback);
}

/* Continuous distributions --------------------------------------------------------------------- */

/* The routines scale a value by a fused multiply-add, and a portable kernel of PyTorch's may not.
 */
static bool rounds_twice(lowering *ctx, const rush_expr *shift) {
    return ctx->call->quirks & RUSH_QUIRK_NO_FMA && shift != real(ctx, 0);
}

static bool give_shifted_uniform(lowering *ctx, const canvas *target, const rush_expr *from,
                                 const rush_expr *to) {
    rush_node *start = rush_fill(ctx->trace, ctx->math, from),
              *end = rush_fill(ctx->trace, ctx->math, to);
    rush_node *units =
        draw(ctx, target, (sampler){RUSH_OP_UNIFORM, ctx->math, {real(ctx, 0), real(ctx, 1)}, 0});
    if (!units) return false;
    rush_node *values = rounded(ctx, mul_add(ctx, units, sub(ctx, end, start), start));
    return give(ctx, where(ctx, eq(ctx, values, rounded(ctx, end)), start, values));
}

static bool lower_uniform(lowering *ctx) {
    const rush_expr *from = real_named(ctx, "from", 0), *to = real_named(ctx, "to", 1);
    double limit = greatest_float(ctx->dtype);
    rush_need(ctx, both(ctx, within(ctx, real(ctx, -limit), from, to),
                        at_most(ctx, greater(ctx, to, minus(ctx, to, from)), real(ctx, limit))));
    canvas target = usual_canvas(ctx);
    if (rounds_twice(ctx, from)) return give_shifted_uniform(ctx, &target, from, to);
    return give_drawn(ctx,
                      draw(ctx, &target, (sampler){RUSH_OP_UNIFORM, ctx->dtype, {from, to}, 0}));
}

static rush_node *draw_normal(lowering *ctx, const canvas *target, const rush_expr *mean) {
    const rush_expr *deviation = real_named(ctx, "std", 1);
    rush_need(ctx, not_negative(ctx, deviation));
    bool is_serial = !ctx->call->gpu && !decide(ctx, target->is_contiguous);
    const rush_expr *count = element_count(ctx, &target->sizes);
    if (rounds_twice(ctx, mean) &&
        (is_serial || decide(ctx, at_most(ctx, count, integer(ctx, RUSH_NORMAL_GROUP - 1))))) {
        rush_node *values = draw(
            ctx, target, (sampler){RUSH_OP_NORMAL, RUSH_F64, {real(ctx, 0), real(ctx, 1)}, true});
        return !values ? NULL
                       : mul_add(ctx, values, rush_fill(ctx->trace, RUSH_F64, deviation),
                                 rush_fill(ctx->trace, RUSH_F64, mean));
    }
    return draw(ctx, target, (sampler){RUSH_OP_NORMAL, ctx->dtype, {mean, deviation}, is_serial});
}

static bool lower_randn(lowering *ctx) {
    canvas target = usual_canvas(ctx);
    return give_drawn(ctx, draw_normal(ctx, &target, real_named(ctx, "mean", 0)));
}

/* On a GPU a check is an assertion, so where eager waits for the answer and raises, this does. */
static void check_recoverably(lowering *ctx, rush_node *holds) {
    if (!ctx->call->gpu) {
        rush_check(ctx->trace, holds);
        return;
    }
    const uint32_t dims = all_dims(holds->sizes.rank);
    rush_node *all = rush_drop_dims(ctx, reduce(ctx, RUSH_OP_LEAST, holds, dims), dims);
    rush_require(ctx->trace, rush_item(ctx->trace, all, false, (rush_number){.i = true}));
}

/* A parameter that is a tensor is applied after the draw. */
static bool lower_normal(lowering *ctx) {
    const rush_tensor *mean = tensor_at(ctx, 0), *deviation = tensor_at(ctx, 1);
    if (!mean && !deviation) return lower_randn(ctx);
    if ((mean && mean->dtype != ctx->dtype) || (deviation && deviation->dtype != ctx->dtype))
        return false;
    rush_dims sizes = rush_broadcast_sizes(ctx->trace, mean ? &mean->sizes : &deviation->sizes,
                                           deviation ? &deviation->sizes : &mean->sizes);
    canvas target = canvas_of_result(ctx, 0, &sizes);
    rush_node *shift = operand(ctx, 0), *scale = deviation ? operand(ctx, 1) : NULL;
    if (scale) check_recoverably(ctx, le(ctx, constant(ctx, 0), scale));
    rush_node *values = draw_normal(ctx, &target, real(ctx, 0));
    if (!values) return false;
    values = widen(ctx, values);
    if (scale) values = rounded(ctx, mul(ctx, values, scale));
    return give(ctx, add(ctx, values, shift));
}

static rush_node *draw_exponential(lowering *ctx, const canvas *target, const rush_expr *rate) {
    return draw(ctx, target, (sampler){RUSH_OP_EXPONENTIAL, ctx->math, {rate}, 0});
}

static bool lower_exponential(lowering *ctx) {
    const rush_expr *rate = real_named(ctx, "lambd", 1);
    rush_need(ctx, positive(ctx, rate));
    canvas target = usual_canvas(ctx);
    return give_drawn(ctx, draw_exponential(ctx, &target, rate));
}

static bool lower_cauchy(lowering *ctx) {
    const rush_expr *scale = real_named(ctx, "sigma", 1), *median = real_named(ctx, "median", 0);
    rush_need(ctx, positive(ctx, scale));
    canvas target = usual_canvas(ctx);
    if (rush_host_is_quicker(ctx, element_count(ctx, &target.sizes), RUSH_MOST_SLOW_ELEMENTS))
        return false;
    rush_node *units =
        draw(ctx, &target, (sampler){RUSH_OP_UNIFORM, RUSH_F64, {real(ctx, 0), real(ctx, 1)}, 0});
    if (!units) return false;
    rush_node *angles = mul(ctx, constant_of(ctx, RUSH_F64, M_PI),
                            sub(ctx, units, constant_of(ctx, RUSH_F64, 0.5)));
    return give_drawn(ctx, mul_add(ctx, rush_fill(ctx->trace, RUSH_F64, scale),
                                   rush_unary(ctx->trace, RUSH_OP_TAN, angles),
                                   rush_fill(ctx->trace, RUSH_F64, median)));
}

/* Integers ------------------------------------------------------------------------------------- */

static int64_t greatest_drawn(rush_dtype dtype) {
    return rush_is_floating(dtype) ? (int64_t)1 << significant_bits(dtype)
                                   : greatest_integer(dtype);
}

static bool give_integers(lowering *ctx, const rush_expr *low, const rush_expr *range, int words) {
    canvas target = usual_canvas(ctx);
    return give_drawn(
        ctx, draw(ctx, &target, (sampler){RUSH_OP_INTEGER, RUSH_I64, {low, range}, words}));
}

static bool give_integers_between(lowering *ctx, const rush_expr *low, const rush_expr *high) {
    if (!high) return false;
    if (!low) low = integer(ctx, 0);
    int64_t greatest = greatest_drawn(ctx->dtype);
    int64_t least = rush_is_floating(ctx->dtype) ? -greatest : least_integer(ctx->dtype);
    const rush_expr *range = minus(ctx, high, low), *last = minus(ctx, high, integer(ctx, 1));
    rush_need(ctx, both(ctx, at_most(ctx, integer(ctx, least), low),
                        at_most(ctx, last, integer(ctx, greatest))));
    rush_need(ctx, positive(ctx, range));
    return give_integers(ctx, low, range, 0);
}

static bool lower_randint(lowering *ctx) {
    return give_integers_between(ctx, rush_arg_named(ctx, "low")->number,
                                 rush_arg_named(ctx, "high")->number);
}

static bool lower_random(lowering *ctx) {
    const rush_expr *from = rush_arg_named(ctx, "from")->number;
    const rush_expr *to = rush_arg_named(ctx, "to")->number;
    if (from || to) return give_integers_between(ctx, from, to);
    uint64_t range = (uint64_t)greatest_drawn(ctx->dtype) + 1;
    int words = rush_dtype_size(ctx->dtype) == 8 ? 2 : 1;
    return give_integers(ctx, integer(ctx, 0), integer(ctx, (int64_t)range), words);
}

static bool lower_randperm(lowering *ctx) {
    /* From here on eager draws 64 bits a step. */
    const int64_t limit = RUSH_MIN(UINT32_MAX / 20 - 1, greatest_drawn(ctx->dtype));
    rush_dims sizes = {1, {number_at(ctx, 0)}};
    if (!decide(ctx, within(ctx, integer(ctx, 0), sizes.at[0], integer(ctx, limit)))) return false;
    canvas target = canvas_of_result(ctx, 0, &sizes);
    return give_drawn(ctx, draw(ctx, &target, (sampler){RUSH_OP_PERMUTATION, RUSH_I64, {NULL}, 0}));
}

/* Choices -------------------------------------------------------------------------------------- */

static rush_node *draw_coins(lowering *ctx, const canvas *target, const rush_expr *chance) {
    rush_need(ctx, within(ctx, real(ctx, 0), chance, real(ctx, 1)));
    return draw(ctx, target, (sampler){RUSH_OP_BERNOULLI, RUSH_BOOL, {as_real(ctx, chance)}, 0});
}

static bool lower_bernoulli(lowering *ctx) {
    const rush_arg *given = rush_arg_named(ctx, "p");
    canvas target = usual_canvas(ctx);
    if (given->number) return give_drawn(ctx, draw_coins(ctx, &target, given->number));

    rush_node *chances = input(ctx, given->tensor ? 1 : 0);
    if (!rush_is_floating(chances->dtype) || chances->sizes.rank > target.sizes.rank) return false;
    chances = expand(ctx, widen(ctx, chances), &target.sizes);
    rush_check(ctx->trace, and_of(ctx, le(ctx, zero_like(ctx, chances), chances),
                                  le(ctx, chances, constant_of(ctx, chances->dtype, 1))));
    if (ctx->call->gpu && !(decide(ctx, target.is_contiguous) &&
                            decide(ctx, positive(ctx, element_count(ctx, &target.sizes)))))
        return false;
    target.spread = RUSH_SPREAD_ONCE;
    sampler uniform = {RUSH_OP_UNIFORM, chances->dtype, {real(ctx, 0), real(ctx, 1)}, 0};
    rush_node *drawn = draw(ctx, &target, uniform);
    return drawn && give_drawn(ctx, (ctx->call->gpu ? le : lt)(ctx, drawn, chances));
}

/* Eager's kernel goes by the widest vector that divides the count and the address. An odd count has
 * none, and four is the same in every version of PyTorch. A caller's address is not guarded. */
static bool drop_out_on_gpu(lowering *ctx, rush_node *x, canvas *target, const rush_expr *chance) {
    const rush_tensor *tensor = tensor_at(ctx, 0);
    const rush_expr *count = element_count(ctx, &x->sizes), *four = integer(ctx, 4);
    if (!rush_is_gapless(ctx->pool, &tensor->sizes, &tensor->strides) ||
        !decide(ctx, positive(ctx, chance)))
        return false;
    if (decide_equal(ctx, rush_expr2(ctx->pool, RUSH_EXPR_MOD, count, integer(ctx, 2)),
                     integer(ctx, 0))) {
        if (ctx->dtype != RUSH_F32 || tensor->buffer->input >= 0 || !rush_is(tensor->offset, 0) ||
            !decide_equal(ctx, rush_expr2(ctx->pool, RUSH_EXPR_MOD, count, four), integer(ctx, 0)))
            return false;
        target->spread = RUSH_SPREAD_IN_FOURS;
    } else if (!decide(ctx, target->is_contiguous)) {
        return false;
    }
    rush_node *kept = draw_coins(ctx, target, chance);
    if (!kept) return false;
    rush_node *exact_chance = cast(ctx, rush_fill(ctx->trace, RUSH_F32, chance), RUSH_F64);
    rush_node *scale = cast(ctx, reciprocal(ctx, exact_chance), RUSH_F32);
    return give(ctx, mul(ctx, mul(ctx, x, cast(ctx, kept, RUSH_F32)), scale)) && give(ctx, kept);
}

static bool lower_native_dropout(lowering *ctx) {
    rush_node *x = operand(ctx, 0);
    if (!decide(ctx, positive(ctx, element_count(ctx, &x->sizes)))) return false;
    if (has(ctx, 2) && !flag_at(ctx, 2))
        return give(ctx, x) && give(ctx, expand(ctx, constant_of(ctx, RUSH_BOOL, 1), &x->sizes));
    const rush_expr *chance = minus(ctx, real(ctx, 1), number_at(ctx, 1));
    canvas target = canvas_of_result(ctx, 1, &x->sizes);
    if (ctx->call->gpu) return drop_out_on_gpu(ctx, x, &target, chance);
    rush_node *kept = draw_coins(ctx, &target, chance);
    if (!kept) return false;
    rush_node *exact_chance = rush_fill(ctx->trace, RUSH_F64, chance);
    rush_node *scale = zero_where(ctx, is_zero(ctx, exact_chance), reciprocal(ctx, exact_chance));
    rush_node *masked = mul(ctx, x, cast(ctx, kept, ctx->math));
    return give(ctx, mul(ctx, masked, rounded(ctx, scale))) && give(ctx, kept);
}

static bool lower_native_dropout_backward(lowering *ctx) {
    return give(ctx, mul(ctx, mul(ctx, operand(ctx, 0), operand(ctx, 1)), unrounded(ctx, 2)));
}

static bool sample_with_replacement(lowering *ctx, rush_node *weights, const rush_expr *count) {
    int64_t generator = generator_of(ctx);
    if (ctx->declined) return false;
    bool is_one_row = weights->sizes.rank == 1;
    if (is_one_row) weights = rush_insert_dim(ctx, weights, 0, integer(ctx, 1));
    rush_node node = {.op = RUSH_OP_CATEGORICAL,
                      .dtype = RUSH_I64,
                      .sizes = {2, {weights->sizes.at[0], count}},
                      .inputs = &weights,
                      .input_count = 1,
                      .attrs = &generator,
                      .attr_count = 1};
    return give(ctx, rush_drop_dims(ctx, rush_emit(ctx->trace, &node), is_one_row));
}

/* Without replacement, the categories whose exponential clocks ring first are chosen. */
static bool lower_multinomial(lowering *ctx) {
    compute_in(ctx, tensor_at(ctx, 0)->dtype);
    rush_node *weights = operand(ctx, 0);
    int last = weights->sizes.rank - 1;
    const rush_expr *count = number_at(ctx, 1), *categories = weights->sizes.at[last];
    rush_need(ctx, positive(ctx, element_count(ctx, &weights->sizes)));
    rush_need(ctx, at_most(ctx, categories, integer(ctx, 1 << 24)));
    if (!decide(ctx, positive(ctx, count))) return false;
    bool is_single = decide_equal(ctx, count, integer(ctx, 1));
    if (!is_single && ctx->call->gpu) return false;
    if (!is_single && flag_at(ctx, 2))
        return !rush_is_narrow(ctx->dtype) && sample_with_replacement(ctx, weights, count);
    if (!is_single && ctx->call->quirks & RUSH_QUIRK_OTHER_TIES) return false;
    if (!is_single && !decide(ctx, at_most(ctx, count, categories))) return false;

    rush_check(ctx->trace, and_of(ctx, le(ctx, constant(ctx, 0), weights),
                                  lt(ctx, weights, constant(ctx, INFINITY))));
    rush_check(ctx->trace, reduce(ctx, RUSH_OP_GREATEST, is_positive(ctx, weights), 1U << last));
    canvas target = canvas_of_tensor(ctx, tensor_at(ctx, 0));
    /* The clocks are laid out like the weights, but a stride of 0 says nothing about the order. */
    if (last == 1 && rush_arg_at(ctx, 0)->example->strides[0] == 0)
        target = (canvas){.sizes = target.sizes, .order = {0, 1}};
    rush_node *clocks = draw_exponential(ctx, &target, real(ctx, 1));
    if (!clocks) return false;
    rush_node *speeds = rounded(ctx, divide(ctx, weights, rounded(ctx, clocks)));
    return give(ctx, is_single
                         ? rush_position_of_extreme(ctx, RUSH_OP_GREATEST, speeds, 1U << last)
                         : rush_sorted_positions(ctx, speeds, count, true, RUSH_TIES_OF_TOPK));
}

/* Draws by rejection, which eager makes in row-major order --------------------------------------
 */

static bool takes_parameters(lowering *ctx) {
    return !rush_is_narrow(ctx->dtype) && !(ctx->call->quirks & RUSH_QUIRK_OTHER_SAMPLERS) &&
           !*ctx->call->overload && generator_of(ctx) >= 0;
}

static rush_node *draw_for_each(lowering *ctx, rush_op op, rush_node **parameters, bool rough) {
    rush_node node = {.op = op,
                      .dtype = parameters[0]->dtype,
                      .sizes = parameters[0]->sizes,
                      .inputs = parameters,
                      .input_count = rush_ops[op].inputs,
                      .attrs = (int64_t[]){generator_of(ctx), rough},
                      .attr_count = op == RUSH_OP_GAMMA ? 2 : 1};
    return rush_emit(ctx->trace, &node);
}

static bool lower_gamma(lowering *ctx) {
    rush_node *shapes = input(ctx, 0);
    return takes_parameters(ctx) && give(ctx, draw_for_each(ctx, RUSH_OP_GAMMA, &shapes, false));
}

/* The shares of gamma draws in f64, kept strictly between 0 and 1. Where the sum is infinite, eager
 * makes the least value of NaN. */
static bool lower_dirichlet(lowering *ctx) {
    rush_node *shapes = cast(ctx, input(ctx, 0), RUSH_F64);
    if (!takes_parameters(ctx) || shapes->sizes.rank == 0) return false;
    const bool is_single = ctx->dtype == RUSH_F32;
    rush_node *drawn = draw_for_each(ctx, RUSH_OP_GAMMA, &shapes, is_single);
    rush_node *total = sum_over(ctx, drawn, 1U << (drawn->sizes.rank - 1));
    rush_node *shares = cast(ctx, divide(ctx, drawn, total), ctx->dtype);
    rush_node *least = constant(ctx, is_single ? FLT_MIN : DBL_MIN);
    rush_node *greatest = constant(ctx, 1 - ldexp(1, -significant_bits(ctx->dtype)));
    return give(ctx, min_of(ctx, where(ctx, lt(ctx, least, shares), shares, least), greatest));
}

static bool lower_poisson(lowering *ctx) {
    if (!takes_parameters(ctx)) return false;
    rush_node *rates = input(ctx, 0);
    rush_check(ctx->trace, le(ctx, constant(ctx, 0), rates));
    return give(ctx, draw_for_each(ctx, RUSH_OP_POISSON, &rates, false));
}

static bool lower_binomial(lowering *ctx) {
    rush_node *trials = input(ctx, 0), *chances = input(ctx, 1);
    const rush_dims sizes = rush_broadcast_sizes(ctx->trace, &trials->sizes, &chances->sizes);
    if (!takes_parameters(ctx) || chances->dtype != trials->dtype ||
        !rush_decide_same_sizes(ctx, &sizes, &trials->sizes))
        return false;
    rush_node *parameters[] = {trials, expand(ctx, chances, &trials->sizes)};
    return give(ctx, draw_for_each(ctx, RUSH_OP_BINOMIAL, parameters, false));
}

const lowering_row rush_draw_lowerings[] = {
    {"rand", lower_uniform, RANDOM | FLOATS_ONLY, 0},
    {"rand_like", lower_uniform, RANDOM | FLOATS_ONLY, 0},
    {"uniform_", lower_uniform, RANDOM | FLOATS_ONLY, 0},
    {"randn", lower_randn, RANDOM | FLOATS_ONLY, 0},
    {"randn_like", lower_randn, RANDOM | FLOATS_ONLY, 0},
    {"normal_", lower_randn, RANDOM | FLOATS_ONLY, 0},
    {"normal", lower_normal, RANDOM | FLOATS_ONLY, 0},
    {"exponential_", lower_exponential, RANDOM | FLOATS_ONLY, 0},
    {"cauchy_", lower_cauchy, RANDOM | FLOATS_ONLY, 0},
    {"randint", lower_randint, RANDOM, 0},
    {"randint_like", lower_randint, RANDOM, 0},
    {"random_", lower_random, RANDOM, 0},
    {"randperm", lower_randperm, RANDOM, 0},
    {"bernoulli", lower_bernoulli, RANDOM, 0},
    {"native_dropout", lower_native_dropout, RANDOM | FLOATS_ONLY, 0},
    {"native_dropout_backward", lower_native_dropout_backward, UNARY | FLOATS_ONLY, 0},
    {"multinomial", lower_multinomial, RANDOM, 0},
    {"_standard_gamma", lower_gamma, RANDOM | FLOATS_ONLY, 0},
    {"_sample_dirichlet", lower_dirichlet, RANDOM | FLOATS_ONLY, 0},
    {"poisson", lower_poisson, RANDOM | FLOATS_ONLY, 0},
    {"binomial", lower_binomial, RANDOM | FLOATS_ONLY, 0},
    {0},
};
