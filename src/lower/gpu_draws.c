/* Eager's CUDA draws. An element's value follows from the seed, the offset and its own position,
 * so a draw is pointwise arithmetic that fuses like any other, and its only effect is on the
 * offset.
 *
 * Eager runs T threads, each with a Philox stream of its own whose every step gives four words.
 * Most often, element i takes word i / T % 4 of step i / (4 T) in stream i % T. */
#include "lower/gpu.h"

/* Past 2 GiB eager splits a draw. From this range on, an integer takes two words. */
static const int64_t MOST_BYTES = INT32_MAX, WIDE_RANGE = 1 << 28;
/* Each of our threads takes a whole step for one word, which fusing makes up for in small draws. */
static const int64_t MOST_APART = 1 << 21;
enum { STEPS_OF_ONE_PASS = 3 }; /* that eager reserves, though it takes only one */

/* An element's word, and the pair of words that it is one of. */
typedef struct {
    rush_node *pair;
    rush_node *is_second; /* NULL if no element is */
} words;

static rush_node *with_index(lowering *ctx, rush_op op, rush_node *x, int64_t number) {
    return rush_binary(ctx->trace, op, x, index_of(ctx, integer(ctx, number)));
}

static rush_node *ask_generator(lowering *ctx, rush_op op, const rush_node *draw,
                                const rush_expr *count) {
    /* No decision ever depends on these numbers, so they need no examples. */
    const rush_expr *symbol = rush_new_symbol(ctx->trace, RUSH_INT, false, (rush_number){0});
    rush_emit(ctx->trace, &(rush_node){.op = op,
                                       .binds = symbol,
                                       .exprs = &count,
                                       .expr_count = count != NULL,
                                       .attrs = draw->attrs,
                                       .attr_count = 1});
    return index_of(ctx, symbol);
}

/* Takes so many steps from the generator. Gives the first, and its seed. */
static rush_node *reserve(lowering *ctx, const rush_node *draw, const rush_expr *steps,
                          rush_node **seed) {
    *seed = ask_generator(ctx, RUSH_OP_SEED, draw, NULL);
    rush_node *offset =
        ask_generator(ctx, RUSH_OP_RESERVE, draw, times(ctx, steps, integer(ctx, 4)));
    return with_index(ctx, RUSH_OP_AND, with_index(ctx, RUSH_OP_SHR, offset, 2), INT64_MAX >> 1);
}

/* The low two bits of `word` count. It is NULL for the first. */
static words words_at(lowering *ctx, rush_node *seed, rush_node *step, rush_node *thread,
                      rush_node *word) {
    rush_node *stream = with_index(ctx, RUSH_OP_SHL, thread, 1);
    words taken = {0};
    if (word) {
        stream = add(ctx, stream,
                     with_index(ctx, RUSH_OP_AND, with_index(ctx, RUSH_OP_SHR, word, 1), 1));
        taken.is_second = cast(ctx, with_index(ctx, RUSH_OP_AND, word, 1), RUSH_BOOL);
    }
    taken.pair = rush_ternary(ctx->trace, RUSH_OP_PHILOX, seed, step, stream);
    return taken;
}

static words take_words(lowering *ctx, const rush_node *draw, rush_gpu_spread spread) {
    const rush_expr *count = draw->sizes.at[0];
    const int64_t threads = ctx->call->gpu->resident_threads;
    const bool one_each =
        spread == RUSH_SPREAD_APART && decide(ctx, at_most(ctx, count, integer(ctx, threads)));
    const rush_expr *steps = spread == RUSH_SPREAD_ONCE
                                 ? integer(ctx, STEPS_OF_ONE_PASS)
                                 : quotient(ctx, plus(ctx, count, integer(ctx, 4 * threads - 1)),
                                            integer(ctx, 4 * threads));
    rush_node *seed, *element = rush_iota(ctx->trace, count);
    rush_node *step = reserve(ctx, draw, steps, &seed);
    if (one_each) return words_at(ctx, seed, step, element, NULL);
    rush_node *four = with_index(ctx, RUSH_OP_SHR, element, 2);
    if (spread == RUSH_SPREAD_ONCE) return words_at(ctx, seed, step, four, element);
    step = add(ctx, step, with_index(ctx, RUSH_OP_DIV, four, threads));
    if (spread == RUSH_SPREAD_IN_FOURS)
        return words_at(ctx, seed, step, with_index(ctx, RUSH_OP_REM, four, threads), element);
    return words_at(ctx, seed, step, with_index(ctx, RUSH_OP_REM, element, threads),
                    with_index(ctx, RUSH_OP_DIV, element, threads));
}

static rush_node *half_of(lowering *ctx, rush_node *pair, bool second) {
    if (second) pair = with_index(ctx, RUSH_OP_SHR, pair, 32);
    return with_index(ctx, RUSH_OP_AND, pair, UINT32_MAX);
}

static rush_node *own_word(lowering *ctx, words taken) {
    rush_node *first = half_of(ctx, taken.pair, false);
    if (!taken.is_second) return first;
    return where(ctx, taken.is_second, half_of(ctx, taken.pair, true), first);
}

static rush_node *fused(lowering *ctx, rush_node *a, rush_node *b, rush_node *c) {
    return rush_ternary(ctx->trace, RUSH_OP_FMA, a, b, c);
}

/* A word as an f32 above 0 and at most `top`. */
static rush_node *scaled(lowering *ctx, rush_node *word, float top) {
    return fused(ctx, cast(ctx, word, RUSH_F32), constant_of(ctx, RUSH_F32, top * 0x1p-32),
                 constant_of(ctx, RUSH_F32, top * 0x1p-33));
}

static rush_node *uniform(lowering *ctx, const rush_node *draw, words taken) {
    rush_node *from = rounded(ctx, value_of(ctx, draw->exprs[0]));
    rush_node *to = rounded(ctx, value_of(ctx, draw->exprs[1]));
    rush_node *unit = scaled(ctx, own_word(ctx, taken), 1);
    rush_node *value = rounded(ctx, fused(ctx, unit, rounded(ctx, sub(ctx, to, from)), from));
    return where(ctx, eq(ctx, value, to), from, value);
}

/* Box and Muller's method makes two values of a pair of words. */
static rush_node *normal(lowering *ctx, const rush_node *draw, words taken) {
    rush_node *unit = scaled(ctx, half_of(ctx, taken.pair, false), 1);
    rush_node *angle = scaled(ctx, half_of(ctx, taken.pair, true), 6.2831855F);
    rush_node *radius = sqrt_of(ctx, mul(ctx, constant(ctx, -2), log_of(ctx, unit)));
    rush_node *side = rush_unary(ctx->trace, RUSH_OP_ROUGH_SIN, angle);
    if (taken.is_second)
        side = where(ctx, taken.is_second, rush_unary(ctx->trace, RUSH_OP_ROUGH_COS, angle), side);
    return fused(ctx, mul(ctx, side, radius), value_of(ctx, draw->exprs[1]),
                 value_of(ctx, draw->exprs[0]));
}

static rush_node *exponential(lowering *ctx, const rush_node *draw, rush_node *unit) {
    rush_node *least = constant_of(ctx, RUSH_F32, -0x1p-24);
    rush_node *logarithm = where(ctx, lt(ctx, unit, constant_of(ctx, RUSH_F32, 1 - 0x1p-24)),
                                 rush_unary(ctx->trace, RUSH_OP_ROUGH_LOG, unit), least);
    rush_node *rate = rush_fill(ctx->trace, RUSH_F32, draw->exprs[0]);
    return mul(ctx, divide(ctx, constant_of(ctx, RUSH_F32, -1), rate), logarithm);
}

static bool takes_one_word(lowering *ctx, const rush_node *draw) {
    if (draw->op != RUSH_OP_INTEGER) return ctx->dtype != RUSH_F64 && draw->dtype != RUSH_F64;
    return !draw->attrs[1] && decide(ctx, below(ctx, draw->exprs[1], integer(ctx, WIDE_RANGE)));
}

rush_node *rush_draw_on_gpu(lowering *ctx, const rush_node *draw, rush_gpu_spread spread) {
    const rush_arg *target = rush_arg_at(ctx, 0);
    const rush_expr *most = integer(
        ctx, spread == RUSH_SPREAD_APART ? MOST_APART : MOST_BYTES / rush_dtype_size(ctx->dtype));
    bool has_gaps = target->written &&
                    !rush_is_gapless(ctx->pool, &target->tensor->sizes, &target->tensor->strides);
    if (has_gaps || !takes_one_word(ctx, draw) ||
        !decide(ctx, at_most(ctx, draw->sizes.at[0], most)))
        return NULL;
    words taken = take_words(ctx, draw, spread);
    if (spread == RUSH_SPREAD_ONCE) return scaled(ctx, own_word(ctx, taken), 1);
    if (draw->op == RUSH_OP_UNIFORM) return uniform(ctx, draw, taken);
    if (draw->op == RUSH_OP_NORMAL) return normal(ctx, draw, taken);
    rush_node *word = own_word(ctx, taken);
    if (draw->op == RUSH_OP_EXPONENTIAL) return exponential(ctx, draw, scaled(ctx, word, 1));
    if (draw->op == RUSH_OP_BERNOULLI)
        return lt(ctx, scaled(ctx, word, 1), rush_fill(ctx->trace, RUSH_F32, draw->exprs[0]));
    return add(ctx, rush_binary(ctx->trace, RUSH_OP_REM, word, index_of(ctx, draw->exprs[1])),
               index_of(ctx, draw->exprs[0]));
}
