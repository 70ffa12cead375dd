/* Rules that leave an operator to the host because eager's kernel is quicker than ours. They were
 * found with benchmarks/sweep. A small operator always stays, since it may fuse. */
#include "lower/lowering.h"
#include "support/isa.h"

bool rush_host_is_quicker(lowering *ctx, const rush_expr *size, int64_t limit) {
    return !ctx->trace->graph->standalone && !ctx->call->gpu &&
           !decide(ctx, at_most(ctx, size, integer(ctx, limit)));
}

/* Kernels call libm for these a lane at a time, or for f32's atanh divide twice in f64. */
static bool is_slow_function(const rush_node *node) {
    switch (node->op) {
    case RUSH_OP_ERFC:
    case RUSH_OP_ATANH: return true;
    case RUSH_OP_EXP2:
    case RUSH_OP_LOG2:
    case RUSH_OP_LOG10:
    case RUSH_OP_TAN:
    case RUSH_OP_ASIN:
    case RUSH_OP_ACOS:
    case RUSH_OP_SINH:
    case RUSH_OP_COSH:
    case RUSH_OP_ACOSH:
    case RUSH_OP_ERF:
    case RUSH_OP_LGAMMA:
    case RUSH_OP_POW:
    case RUSH_OP_HYPOT: return node->dtype == RUSH_F64;
    default: return false;
    }
}

bool rush_has_slow_function(lowering *ctx, const rush_block *block, int first) {
    for (int i = first; i < block->nodes.count; i++) {
        const rush_node *node = block->nodes.items[i];
        if (is_slow_function(node) &&
            rush_host_is_quicker(ctx, element_count(ctx, &node->sizes), RUSH_MOST_SLOW_ELEMENTS))
            return true;
    }
    return false;
}

bool rush_scatter_is_slower(lowering *ctx, const rush_node *source) {
    enum { MOST_SCATTERED = 512 };
    return rush_host_is_quicker(ctx, element_count(ctx, &source->sizes), MOST_SCATTERED);
}

static bool reads_long_rows(const lowering *ctx) {
    enum { LONG_ROW = 256 };
    const rush_aten_call *call = ctx->call;
    for (const rush_arg *arg = call->args; arg < call->args + call->arg_count; arg++) {
        if (arg->kind != RUSH_ARG_TENSOR) continue;
        const int last = arg->tensor->sizes.rank - 1;
        if (last < 0 || arg->tensor->dtype != ctx->dtype ||
            !rush_is(arg->tensor->strides.at[last], 1) ||
            rush_typical(arg->tensor->sizes.at[last]) < LONG_ROW)
            return false;
    }
    return true;
}

bool rush_is_too_narrow(lowering *ctx, int64_t bytes, bool is_bitwise) {
    enum { MOST_NARROW_ELEMENTS = 1 << 15 };
    const rush_aten_call *call = ctx->call;
    if (is_bitwise && reads_long_rows(ctx)) return false;
    /* AVX-512 widens and packs in one instruction each, which is quick enough for all but bool. */
    if (rush_current_isa() == RUSH_ISA_AVX512 && ctx->dtype != RUSH_BOOL) return false;
    for (const rush_arg *arg = call->args; arg < call->args + call->arg_count; arg++) {
        if (arg->kind != RUSH_ARG_TENSOR) continue;
        if (rush_dtype_size(arg->tensor->dtype) > bytes || !rush_is_program_input(arg->tensor) ||
            arg->written)
            return false;
    }
    return tensor_at(ctx, 0) && rush_dtype_size(call->results[0].example.dtype) <= bytes &&
           rush_host_is_quicker(ctx, element_count(ctx, &tensor_at(ctx, 0)->sizes),
                                MOST_NARROW_ELEMENTS);
}
