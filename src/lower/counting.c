/* Operators whose result has as many elements as the data say: bins, repeats and distinct values.
 */
#include "kernels/routines.h"
#include "lower/lowering.h"

enum { MOST_BINNED = 1 << 14, MOST_RUNS = 1 << 9, MOST_COMPARED = 1 << 12 };

static rush_node *one_index(lowering *ctx) { return index_of(ctx, integer(ctx, 1)); }

static rush_dims vector_of(const rush_expr *length) { return (rush_dims){1, {length}}; }

/* The length of the first result, from a value with one element. */
static const rush_expr *as_length(lowering *ctx, rush_node *x) {
    const rush_number example = {.i = ctx->call->results[0].example.sizes[0]};
    return rush_item(ctx->trace, rush_drop_dims(ctx, x, 1), true, example);
}

/* Eager makes fewer passes, which outweighs a host call's cost beyond `longest`. */
static bool is_short_vector(lowering *ctx, const rush_node *x, int64_t longest) {
    return x->sizes.rank == 1 && decide(ctx, positive(ctx, x->sizes.at[0])) &&
           !rush_host_is_quicker(ctx, x->sizes.at[0], longest);
}

/* Adds each term to the place that it names among `length` zeros. Fails on a place outside them. */
static rush_node *tally(lowering *ctx, rush_node *terms, rush_node *places,
                        const rush_expr *length) {
    const rush_dims sizes = vector_of(length);
    const rush_map map = rush_blank_map(ctx, &places->sizes, 1);
    return rush_scatter_into(ctx->trace, zeros(ctx, terms->dtype, &sizes), &map, &places, terms,
                             RUSH_SCATTER_ADD);
}

static bool lower_bincount(lowering *ctx) {
    rush_node *bins = cast(ctx, input(ctx, 0), RUSH_I64);
    rush_node *terms = has(ctx, 1) ? operand(ctx, 1) : one_index(ctx);
    if (!is_short_vector(ctx, bins, MOST_BINNED) ||
        (has(ctx, 1) && !rush_decide_same_sizes(ctx, &terms->sizes, &bins->sizes)))
        return false;
    rush_need(ctx, not_negative(ctx, number_at(ctx, 2)));
    rush_node *needed = one_plus(ctx, reduce(ctx, RUSH_OP_GREATEST, bins, 1));
    const rush_expr *length = as_length(ctx, max_of(ctx, needed, index_of(ctx, number_at(ctx, 2))));
    return give(ctx, tally(ctx, terms, bins, length));
}

/* Each element of the result counts the runs that have ended before it. */
static bool lower_repeat_interleave(lowering *ctx) {
    rush_node *repeats = cast(ctx, input(ctx, 0), RUSH_I64);
    if (!is_short_vector(ctx, repeats, MOST_RUNS)) return false;
    rush_node *total = sum_over(ctx, repeats, 1);
    rush_check(ctx->trace, le(ctx, zero_like(ctx, repeats), min_of(ctx, repeats, total)));
    const rush_expr *length = rush_arg_named(ctx, "output_size")->number;
    if (!length)
        length = as_length(ctx, total);
    else if (decide(ctx, not_negative(ctx, length)))
        rush_check(ctx->trace, eq(ctx, total, index_of(ctx, length)));
    rush_node *ends = tally(ctx, one_index(ctx), rush_running(ctx, RUSH_SCAN_SUM, repeats),
                            plus(ctx, length, integer(ctx, 1)));
    rush_node *runs = rush_running(ctx, RUSH_SCAN_SUM, ends);
    return give(ctx, cast(ctx, rush_narrow(ctx, runs, 0, integer(ctx, 0), length), ctx->dtype));
}

/* Whether each element differs from the one before it, as the first does. */
static rush_node *begins_run(lowering *ctx, rush_node *keys) {
    const rush_expr *one = integer(ctx, 1), *rest = minus(ctx, keys->sizes.at[0], one);
    const rush_dims first = vector_of(one);
    rush_node *parts[] = {expand(ctx, constant_of(ctx, RUSH_BOOL, 1), &first),
                          ne(ctx, rush_narrow(ctx, keys, 0, one, rest),
                             rush_narrow(ctx, keys, 0, integer(ctx, 0), rest))};
    return rush_concat(ctx->trace, parts, 2, 0);
}

static rush_node *lengths_of_runs(lowering *ctx, rush_node *starts, const rush_expr *total) {
    const rush_expr *count = starts->sizes.at[0];
    const rush_dims one = vector_of(integer(ctx, 1));
    rush_node *parts[] = {starts, expand(ctx, index_of(ctx, total), &one)};
    rush_node *bounds = rush_concat(ctx->trace, parts, 2, 0);
    return sub(ctx, rush_narrow(ctx, bounds, 0, integer(ctx, 1), count), starts);
}

enum { AS_THEY_COME, SORTED };

/* Among floats, the whims of eager's sort decide the sign of a zero and the order of NaNs. */
static bool lower_unique(lowering *ctx) {
    enum { INVERSE = 1, COUNTS };
    rush_node *x = input(ctx, 0);
    const rush_dims sizes = x->sizes, flat = vector_of(element_count(ctx, &sizes));
    if ((rush_is_floating(x->dtype) && ctx->variant == SORTED) || sizes.rank == 0 ||
        rush_arg_named(ctx, "dim")->kind != RUSH_ARG_NONE ||
        !decide(ctx, positive(ctx, flat.at[0])) ||
        (ctx->variant == AS_THEY_COME && rush_host_is_quicker(ctx, flat.at[0], MOST_COMPARED)))
        return false;
    x = rush_reshape(ctx->trace, x, &flat);
    rush_node *order = ctx->variant == SORTED
                           ? rush_sorted_positions(ctx, x, flat.at[0], false, RUSH_TIES_STABLE)
                           : NULL;
    if (order) x = rush_pick(ctx, x, &flat, &order);
    rush_node *begins = begins_run(ctx, widen(ctx, x));
    rush_node *starts = rush_true_coordinates(ctx, begins, ctx->call->results[0].example.sizes[0]);
    starts = rush_drop_dims(ctx, starts, 1U << 1);

    const rush_dims none = vector_of(integer(ctx, 0));
    rush_node *inverse = rush_empty(ctx->trace, RUSH_I64, &none), *counts = inverse;
    if (rush_array_count(&ctx->call->results[INVERSE].example)) {
        inverse = rush_running(ctx, RUSH_SCAN_SUM, cast(ctx, begins, RUSH_I64));
        inverse = sub(ctx, inverse, one_index(ctx));
        if (order) inverse = tally(ctx, inverse, order, flat.at[0]);
        inverse = rush_reshape(ctx->trace, inverse, &sizes);
    }
    if (rush_array_count(&ctx->call->results[COUNTS].example))
        counts = lengths_of_runs(ctx, starts, flat.at[0]);
    return give(ctx, rush_pick(ctx, x, &starts->sizes, &starts)) && give(ctx, inverse) &&
           give(ctx, counts);
}

const lowering_row rush_counting_lowerings[] = {
    {"bincount", lower_bincount, 0, 0},
    {"repeat_interleave", lower_repeat_interleave, 0, 0},
    {"_unique2", lower_unique, 0, SORTED},
    {"unique_consecutive", lower_unique, 0, AS_THEY_COME},
    {0},
};
