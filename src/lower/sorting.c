/* Scans, sorts and searches. Their routines work along the last dimension. */
#include "kernels/routines.h"
#include "lower/lowering.h"

static rush_node *run_routine(lowering *ctx, rush_op op, rush_dtype dtype, const rush_dims *sizes,
                              rush_node **inputs, int64_t setting) {
    rush_node node = {.op = op,
                      .dtype = dtype,
                      .sizes = *sizes,
                      .inputs = inputs,
                      .input_count = rush_ops[op].inputs,
                      .attrs = &setting,
                      .attr_count = 1};
    return rush_emit(ctx->trace, &node);
}

rush_node *rush_running(lowering *ctx, int scan, rush_node *x) {
    return run_routine(ctx, RUSH_OP_SCAN, x->dtype, &x->sizes, &x, scan);
}

static bool lower_scan(lowering *ctx) {
    enum { SHORT_SCAN = 16, MOST_TURNED = 1 << 14 };
    rush_node *x = operand(ctx, 0);
    int last = x->sizes.rank - 1, dim = dim_at(ctx, 1, x->sizes.rank);
    if (last < 0) return give(ctx, x);
    if (ctx->dtype == RUSH_BOOL) return false;
    /* Turning a few long rows into many short ones takes longer than the scan. */
    if (dim < last && rush_typical(x->sizes.at[dim]) < SHORT_SCAN &&
        rush_host_is_quicker(ctx, element_count(ctx, &x->sizes), MOST_TURNED))
        return false;
    x = rush_move_dim(ctx, rush_is_floating(x->dtype) ? x : cast(ctx, x, RUSH_I64), dim, last);
    x = rush_running(ctx, ctx->variant, x);
    return give(ctx, cast(ctx, rush_move_dim(ctx, x, last, dim), ctx->dtype));
}

/* The position is the last one so far that holds the extreme, or a NaN. */
static bool lower_running_extreme(lowering *ctx) {
    enum { MOST_SCANNED_TWICE = 1 << 10 };
    rush_node *x = operand(ctx, 0);
    const int last = x->sizes.rank - 1, dim = dim_at(ctx, 1, x->sizes.rank);
    if (last < 0 || rush_host_is_quicker(ctx, element_count(ctx, &x->sizes), MOST_SCANNED_TWICE))
        return false;
    x = rush_move_dim(ctx, rush_is_floating(x->dtype) ? x : cast(ctx, x, RUSH_I64), dim, last);
    rush_node *extremes = rush_running(ctx, ctx->variant, x), *sets = eq(ctx, x, extremes);
    if (rush_is_floating(x->dtype)) sets = or_of(ctx, sets, is_nan(ctx, x));
    rush_node *places = zero_unless(ctx, sets, rush_coordinate(ctx, &x->sizes, last));
    places = rush_running(ctx, RUSH_SCAN_GREATEST, places);
    return give(ctx, cast(ctx, rush_move_dim(ctx, extremes, last, dim), ctx->dtype)) &&
           give(ctx, rush_move_dim(ctx, places, last, dim));
}

rush_node *rush_sorted_positions(lowering *ctx, rush_node *x, const rush_expr *count,
                                 bool descending, rush_tie_order ties) {
    rush_node node = {
        .op = RUSH_OP_RANK,
        .dtype = RUSH_I64,
        .sizes = x->sizes,
        .inputs = (rush_node *[]){widen(ctx, x)},
        .input_count = 1,
        .attrs = (int64_t[]){descending, ties == RUSH_TIES_OF_SORT, ties == RUSH_TIES_OF_TOPK},
        .attr_count = 3};
    node.sizes.at[node.sizes.rank - 1] = count;
    return rush_emit(ctx->trace, &node);
}

/* The first `count` values and their positions, or all of them if it is NULL. */
static bool give_sorted(lowering *ctx, const rush_expr *count, bool descending,
                        rush_tie_order ties) {
    if (ties != RUSH_TIES_STABLE && ctx->call->quirks & RUSH_QUIRK_OTHER_TIES) return false;
    rush_node *x = input(ctx, 0), *indices[RUSH_MAX_RANK] = {0};
    int last = x->sizes.rank - 1, dim = rush_arg_dim(ctx, rush_arg_named(ctx, "dim"), last + 1);
    if (last < 0) return false;
    if (!count) count = x->sizes.at[dim];
    if (!decide(ctx, within(ctx, integer(ctx, 0), count, x->sizes.at[dim]))) return false;
    rush_node *positions =
        rush_sorted_positions(ctx, rush_move_dim(ctx, x, dim, last), count, descending, ties);
    indices[dim] = rush_move_dim(ctx, positions, last, dim);
    return give(ctx, rush_pick(ctx, x, &indices[dim]->sizes, indices)) && give(ctx, indices[dim]);
}

static bool lower_sort(lowering *ctx) {
    enum { SHORTEST_RADIX_SORT = 1 << 15 }; /* of ascending integers, which some builds have */
    const rush_tensor *x = tensor_at(ctx, 0);
    const rush_expr *length = rush_count_over(
        ctx, &x->sizes, rush_arg_dims(ctx, rush_arg_named(ctx, "dim"), x->sizes.rank));
    const bool unstable = !is_set(ctx, rush_arg_named(ctx, "stable"));
    const bool descending = is_set(ctx, rush_arg_named(ctx, "descending"));
    if (unstable && !descending && !rush_is_floating(x->dtype) &&
        !decide(ctx, below(ctx, length, integer(ctx, SHORTEST_RADIX_SORT))))
        return false;
    return give_sorted(ctx, NULL, descending, unstable ? RUSH_TIES_OF_SORT : RUSH_TIES_STABLE);
}

/* Unsorted results come in the order that eager's own algorithm leaves. */
static bool lower_topk(lowering *ctx) {
    return flag_at(ctx, 4) &&
           give_sorted(ctx, number_at(ctx, 1), flag_at(ctx, 3), RUSH_TIES_OF_TOPK);
}

rush_node *rush_searched(lowering *ctx, rush_node *rows, rush_node *values, bool on_right) {
    return run_routine(ctx, RUSH_OP_SEARCH, RUSH_I64, &values->sizes, (rush_node *[]){rows, values},
                       on_right);
}

/* The variant is the position of the sorted rows; the values are the other argument. */
static bool lower_search(lowering *ctx) {
    if (rush_arg_named(ctx, "sorter")->kind != RUSH_ARG_NONE || ctx->dtype == RUSH_BOOL)
        return false;
    bool on_right =
        is_set(ctx, rush_arg_named(ctx, "right")) || says(rush_arg_named(ctx, "side"), "right");
    rush_node *rows = operand(ctx, ctx->variant), *values = operand(ctx, !ctx->variant);
    bool is_single = values->sizes.rank == 0;
    if (is_single) values = rush_insert_dim(ctx, values, 0, integer(ctx, 1));
    rush_dims sizes = values->sizes;
    sizes.at[sizes.rank - 1] = rows->sizes.at[rows->sizes.rank - 1];
    if (rows->sizes.rank > 1 && !rush_decide_same_sizes(ctx, &rows->sizes, &sizes)) return false;
    rush_node *places = rush_searched(ctx, expand(ctx, rows, &sizes), values, on_right);
    rush_dtype dtype = is_set(ctx, rush_arg_named(ctx, "out_int32")) ? RUSH_I32 : RUSH_I64;
    return give(ctx, cast(ctx, rush_drop_dims(ctx, places, is_single), dtype));
}

const lowering_row rush_sorting_lowerings[] = {
    {"cumsum", lower_scan, 0, RUSH_SCAN_SUM},
    {"cumprod", lower_scan, 0, RUSH_SCAN_PRODUCT},
    {"cummax", lower_running_extreme, 0, RUSH_SCAN_GREATEST},
    {"cummin", lower_running_extreme, 0, RUSH_SCAN_LEAST},
    {"sort", lower_sort, 0, 0},
    {"topk", lower_topk, 0, 0},
    {"searchsorted", lower_search, BINARY | CONVERTS | SEARCHES, 0},
    {"bucketize", lower_search, BINARY | CONVERTS | SEARCHES, 1},
    {0},
};
