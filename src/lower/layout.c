/* The layout of a new tensor. Eager's rules for it are many, so it is read from the example. */
#include "lower/lowering.h"

/* In a gapless layout a dimension of size 0 or 1 has the stride of its outer neighbour. */
static bool lies_outside(const rush_array *array, int a, int b) {
    if (array->strides[a] != array->strides[b]) return array->strides[a] > array->strides[b];
    return array->sizes[a] > 1 && array->sizes[b] <= 1;
}

void rush_sort_by_stride(const rush_array *array, int *order) {
    for (int d = 0; d < array->rank; d++) {
        int place = d;
        for (; place > 0 && lies_outside(array, d, order[place - 1]); place--)
            order[place] = order[place - 1];
        order[place] = d;
    }
}

bool rush_array_is_gapless(const rush_array *array) {
    if (rush_array_count(array) == 0) return true;
    int order[RUSH_MAX_RANK] = {0};
    rush_sort_by_stride(array, order);
    int64_t span = 1;
    for (int k = array->rank - 1; k >= 0; k--) {
        int64_t size = array->sizes[order[k]], stride = array->strides[order[k]];
        if (size == 1) continue;
        if (stride != span) return false;
        span *= size;
    }
    return true;
}

static rush_array example_of(rush_trace *trace, const rush_tensor *tensor) {
    rush_array array = {.rank = tensor->sizes.rank};
    for (int d = 0; d < array.rank; d++) {
        array.sizes[d] = rush_example(trace, tensor->sizes.at[d]).i;
        array.strides[d] = rush_example(trace, tensor->strides.at[d]).i;
    }
    return array;
}

/* Whether the strides fall from left to right. A tie could go either way at other sizes. */
static bool is_row_major_ordered(rush_trace *trace, const rush_tensor *tensor) {
    rush_dims dense = rush_dense_strides(trace->pool, &tensor->sizes, NULL);
    rush_array example = example_of(trace, tensor);
    bool is_dense = true, falls = true;
    int64_t outer = INT64_MAX;
    for (int d = 0; d < example.rank; d++) {
        if (rush_is(tensor->sizes.at[d], 1)) continue;
        is_dense &= tensor->strides.at[d] == dense.at[d];
        if (rush_is(tensor->strides.at[d], 0)) continue;
        falls &= example.strides[d] < outer;
        outer = example.strides[d];
    }
    return is_dense || falls;
}

bool rush_all_row_major_ordered(rush_trace *trace, const rush_arg *args, int count) {
    for (const rush_arg *arg = args; arg < args + count; arg++) {
        if (arg->kind == RUSH_ARG_TENSOR && !is_row_major_ordered(trace, arg->tensor)) return false;
        if (arg->kind == RUSH_ARG_LIST &&
            !rush_all_row_major_ordered(trace, arg->items, arg->count))
            return false;
    }
    return true;
}

static bool keeps_row_major_order(const rush_dims *sizes, const int *order) {
    int previous = -1;
    for (int k = 0; k < sizes->rank; k++) {
        if (rush_is(sizes->at[order[k]], 1)) continue;
        if (order[k] < previous) return false;
        previous = order[k];
    }
    return true;
}

/* With one channel and one pixel, channels-last and row-major strides are the same. */
static bool may_hide_channels_last(const rush_aten_call *call, const rush_array *example) {
    if (example->rank < 4 || example->strides[0] > 1) return false;
    for (const rush_arg *arg = call->args; arg < call->args + call->arg_count; arg++)
        if (arg->kind == RUSH_ARG_PLACEMENT && strcmp(arg->name, "memory_format") == 0) return true;
    return false;
}

/* Eager ignores dimensions of size 0 or 1 when it orders strides, so their place is unknown. */
static void pin_unplaced_sizes(rush_trace *trace, const rush_dims *sizes) {
    int placed = 0;
    for (int d = 0; d < sizes->rank; d++) placed += !rush_is(sizes->at[d], 1);
    for (int d = 0; d < sizes->rank && placed > 1; d++)
        if (rush_example(trace, sizes->at[d]).i <= 1) rush_pin(trace, sizes->at[d]);
}

/* Where an operand's strides tie, as in overlapping windows, eager orders them by their sizes. */
static void decide_ties(rush_trace *trace, const rush_tensor *tensor) {
    rush_array example = example_of(trace, tensor);
    for (int a = 0; a < example.rank; a++)
        for (int b = a + 1; b < example.rank; b++)
            if (example.strides[a] && example.strides[a] == example.strides[b] &&
                example.sizes[a] > 1 && example.sizes[b] > 1)
                rush_decide(trace, rush_expr2(trace->pool, RUSH_EXPR_LT, tensor->sizes.at[a],
                                              tensor->sizes.at[b]));
}

void rush_order_of_tensor(rush_trace *trace, const rush_tensor *tensor, int *order) {
    rush_array example = example_of(trace, tensor);
    rush_sort_by_stride(&example, order);
    if (!keeps_row_major_order(&tensor->sizes, order) || !is_row_major_ordered(trace, tensor))
        pin_unplaced_sizes(trace, &tensor->sizes);
}

void rush_order_of_result(rush_trace *trace, const rush_aten_call *call, const rush_dims *sizes,
                          const rush_array *example, int *order) {
    rush_sort_by_stride(example, order);
    if (rush_dims_constant(sizes)) return;
    for (const rush_arg *arg = call->args; arg < call->args + call->arg_count; arg++)
        if (arg->kind == RUSH_ARG_TENSOR) decide_ties(trace, arg->tensor);
    if (!keeps_row_major_order(sizes, order) || may_hide_channels_last(call, example) ||
        !rush_all_row_major_ordered(trace, call->args, call->arg_count))
        pin_unplaced_sizes(trace, sizes);
}

rush_dims rush_layout_like(rush_trace *trace, const rush_aten_call *call, const rush_dims *sizes,
                           const rush_array *example) {
    if (rush_dims_constant(sizes)) {
        rush_dims strides = {.rank = sizes->rank};
        for (int d = 0; d < sizes->rank; d++)
            strides.at[d] = rush_int(trace->pool, example->strides[d]);
        return strides;
    }
    int order[RUSH_MAX_RANK] = {0};
    rush_order_of_result(trace, call, sizes, example, order);
    return rush_dense_strides(trace->pool, sizes, order);
}

rush_dims rush_layout_of_result(lowering *ctx, int position, const rush_dims *sizes) {
    const rush_result *result = &ctx->call->results[position];
    if (position >= ctx->call->result_count || result->kind != RUSH_ARG_TENSOR ||
        result->example.rank != sizes->rank)
        return rush_dense_strides(ctx->pool, sizes, NULL);
    int order[RUSH_MAX_RANK] = {0};
    rush_sort_by_stride(&result->example, order);
    return rush_dense_strides(ctx->pool, sizes, order);
}

rush_node *rush_lay_out_as_result(lowering *ctx, rush_node *fresh) {
    fresh->strides = rush_layout_of_result(ctx, 0, &fresh->sizes);
    return fresh;
}
