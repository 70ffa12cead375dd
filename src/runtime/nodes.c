/* Runs the nodes that are not part of a kernel. */
#include "kernels/generator.h"
#include "reference/reference.h"
#include "reference/scalar.h"
#include "runtime/frame.h"

enum { LONG_ROUTINE = 1 << 15 }; /* elements of its operands */

static rush_routine *const ROUTINES[RUSH_OP_COUNT] = {
    [RUSH_OP_MATMUL] = rush_matmul,
    [RUSH_OP_MATMUL_BF16] = rush_matmul_bf16,
    [RUSH_OP_CONVOLUTION] = rush_convolution,
    [RUSH_OP_FILTER_GRADIENT] = rush_filter_gradient,
    [RUSH_OP_PACK] = rush_pack,
    [RUSH_OP_ATTENTION] = rush_attention,
    [RUSH_OP_CHOLESKY] = rush_cholesky,
    [RUSH_OP_LU] = rush_lu,
    [RUSH_OP_SOLVE] = rush_solve,
    [RUSH_OP_SCAN] = rush_scan,
    [RUSH_OP_ORDERED_SUM] = rush_ordered_sum,
    [RUSH_OP_RANK] = rush_rank,
    [RUSH_OP_SEARCH] = rush_search,
    [RUSH_OP_NONZERO] = rush_nonzero,
    [RUSH_OP_UNIFORM] = rush_draw_uniform,
    [RUSH_OP_NORMAL] = rush_draw_normal,
    [RUSH_OP_INTEGER] = rush_draw_integer,
    [RUSH_OP_BERNOULLI] = rush_draw_bernoulli,
    [RUSH_OP_EXPONENTIAL] = rush_draw_exponential,
    [RUSH_OP_PERMUTATION] = rush_draw_permutation,
    [RUSH_OP_NUMPY_DRAW] = rush_draw_numpy,
    [RUSH_OP_CATEGORICAL] = rush_draw_categorical,
    [RUSH_OP_GAMMA] = rush_draw_gamma,
    [RUSH_OP_POISSON] = rush_draw_poisson,
    [RUSH_OP_BINOMIAL] = rush_draw_binomial,
};

rush_status rush_call_routine(const rush_frame *frame, const rush_node *node,
                              rush_routine_call *call) {
    rush_number numbers[node->expr_count + 1];
    for (int k = 0; k < node->expr_count; k++)
        numbers[k] = rush_value(node->exprs[k], frame->values);
    call->input_count = node->input_count;
    call->attrs = node->attrs;
    call->numbers = numbers;
    const rush_status status = ROUTINES[node->op](call);
    call->numbers = NULL;
    return status;
}

static rush_status run_routine(rush_frame *frame, const rush_step *step, const rush_array *inputs,
                               const rush_array *result) {
    const rush_node *node = step->node;
    void *generator =
        rush_op_is(node->op, RUSH_DRAWS) ? frame->generators[node->attrs[0]].state : NULL;
    /* A draw keeps the host's lock, so that two threads do not work on one generator at once. */
    if (!generator && rush_array_count(result) + rush_array_count(inputs) > LONG_ROUTINE)
        frame->host->step_aside(frame->host);
    return rush_call_routine(
        frame, node,
        &(rush_routine_call){
            .inputs = inputs, .result = result, .generator = generator, .choice = step->choice});
}

static rush_status run_scatter(rush_frame *frame, const rush_step *step, const rush_array *inputs,
                               const rush_array *result) {
    const rush_node *node = step->node;
    rush_scatter_spec spec = {.target = rush_map_array(node->map, result, frame->values),
                              .source = &inputs[1],
                              .indices = &inputs[2],
                              .index_count = node->input_count - 2};
    for (int k = 0; k < spec.index_count; k++) {
        spec.index_strides[k] = result->strides[node->attrs[k]];
        spec.index_limits[k] = result->sizes[node->attrs[k]];
    }
    if (!step->writes_own_memory && !rush_scatter_in_range(&spec)) return RUSH_CHECK_FAILED;
    if (step->undoable && !rush_journal_save_scatter(&frame->journal, &spec)) return RUSH_NO_MEMORY;
    const bool in_range = rush_scatter(&spec, (rush_scatter_mode)node->attrs[spec.index_count]);
    return in_range ? RUSH_OK : RUSH_CHECK_FAILED;
}

static rush_number draw_number(const rush_frame *frame, const rush_node *node) {
    rush_python_generator *generator = frame->generators[node->attrs[0]].state;
    if (node->op == RUSH_OP_PY_RANDOM) return (rush_number){.f = rush_python_random(generator)};
    int64_t bound = rush_value(node->exprs[0], frame->values).i;
    return (rush_number){.i = node->op == RUSH_OP_PY_BITS ? rush_python_bits(generator, (int)bound)
                                                          : rush_python_below(generator, bound)};
}

/* `inputs` has room for the node's, and for at least one. */
static rush_status run_on_arrays(rush_frame *frame, const rush_step *step, rush_array *inputs) {
    const rush_node *node = step->node;
    rush_array result;
    /* A node may have no input or no result. */
    inputs[0].data = result.data = NULL;
    inputs[0].rank = result.rank = 0;
    inputs[0].dtype = RUSH_BOOL;
    for (int k = 0; k < node->input_count; k++)
        rush_place_array(frame, &step->inputs[k], &inputs[k]);
    if (!rush_op_is(node->op, RUSH_NO_TENSOR)) rush_place_array(frame, &step->result, &result);
    if (step->discarded) result.data = NULL;
    switch (node->op) {
    case RUSH_OP_ITEM:
        frame->values[node->binds->id] = rush_element_read(inputs->data, inputs->dtype);
        return RUSH_OK;
    case RUSH_OP_PY_RANDOM:
    case RUSH_OP_PY_BITS:
    case RUSH_OP_PY_BELOW:
        frame->values[node->binds->id] = draw_number(frame, node);
        return RUSH_OK;
    case RUSH_OP_REQUIRE: {
        const rush_expr *condition = node->exprs[0];
        bool holds = condition->kind != RUSH_TRUTH || rush_value(condition, frame->values).i;
        return holds ? RUSH_OK : RUSH_CHECK_FAILED;
    }
    case RUSH_OP_SCATTER: return run_scatter(frame, step, inputs, &result);
    default:
        if (ROUTINES[node->op]) return run_routine(frame, step, inputs, &result);
        return rush_interpret(node, inputs, &result, frame->values);
    }
}

rush_status rush_run_node(rush_frame *frame, const rush_step *step) {
    enum { MOST_ON_STACK = 16 }; /* a concatenation may have any number */
    const int count = step->node->input_count;
    if (step->node->op == RUSH_OP_HOST) return rush_run_host_call(frame, step);
    rush_array few[MOST_ON_STACK];
    if (count <= MOST_ON_STACK) return run_on_arrays(frame, step, few);
    const rush_scratch_mark mark = rush_scratch_save();
    rush_array *many = rush_scratch_take(sizeof *many * (size_t)count);
    const rush_status status = many ? run_on_arrays(frame, step, many) : RUSH_NO_MEMORY;
    rush_scratch_restore(mark);
    return status;
}
