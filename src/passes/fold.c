#include "kernels/routines.h"
#include "passes/passes.h"
#include "reference/reference.h"

/* The budget, in elements, of any value that folding computes; and how far it looks for inputs. */
enum { LARGEST_FOLDED = 4096, DEEPEST_FOLDED = 6 };

static void require_constant(void *all_constant, const rush_expr *expr) {
    *(bool *)all_constant &= rush_is_constant(expr);
}

bool rush_node_is_static(const rush_node *node) {
    bool constant = true;
    rush_node_each_expr(node, require_constant, &constant);
    return constant;
}

static bool is_foldable(const rush_node *node, int depth) {
    bool source =
        node->op == RUSH_OP_CONSTANT || node->op == RUSH_OP_FILL || node->op == RUSH_OP_IOTA;
    bool derived = rush_op_is(node->op, RUSH_POINTWISE | RUSH_REDUCES) ||
                   node->op == RUSH_OP_VIEW || node->op == RUSH_OP_GATHER;
    if (rush_op_is(node->op, RUSH_GPU_ONLY)) return false;
    if (!source && (!derived || depth == DEEPEST_FOLDED)) return false;
    for (int k = 0; k < node->input_count; k++)
        if (!is_foldable(node->inputs[k], depth + 1)) return false;
    return rush_node_is_static(node) && rush_typical_count(&node->sizes) <= LARGEST_FOLDED;
}

static size_t bytes_of(const rush_node *node) {
    return (size_t)rush_typical_count(&node->sizes) * (size_t)rush_dtype_size(node->dtype);
}

rush_array rush_evaluate(const rush_node *node, const rush_array *inputs, char *memory) {
    if (node->op == RUSH_OP_VIEW) return rush_map_array(node->map, inputs, NULL);
    rush_array result = {NULL, node->dtype, node->sizes.rank, {0}, {0}};
    rush_dims_evaluate(&node->sizes, NULL, result.sizes);
    rush_dims_evaluate(&node->strides, NULL, result.strides);
    result.data = memory;
    switch (node->op) {
    case RUSH_OP_LOAD: break;
    case RUSH_OP_CONSTANT: result.data = (char *)node->data; break;
    case RUSH_OP_FLATTEN: result.data = inputs->data; break;
    case RUSH_OP_PACK:
        if (rush_pack(&(rush_routine_call){inputs, 1, &result, .attrs = node->attrs}) != RUSH_OK)
            result.data = NULL;
        break;
    default: rush_interpret(node, inputs, &result, NULL);
    }
    return result;
}

static rush_array evaluate(rush_arena *arena, const rush_node *node) {
    rush_array *inputs = RUSH_NEW(arena, rush_array, node->input_count);
    for (int k = 0; k < node->input_count; k++) inputs[k] = evaluate(arena, node->inputs[k]);
    bool computed = node->op != RUSH_OP_VIEW && node->op != RUSH_OP_CONSTANT;
    return rush_evaluate(node, inputs, computed ? rush_arena_take(arena, bytes_of(node)) : NULL);
}

/* Cheap arithmetic on constants costs a kernel less than loading its result would. */
void rush_fold(rush_arena *arena, rush_node *node) {
    if (!rush_op_is(node->op, RUSH_COSTLY | RUSH_REDUCES) || !is_foldable(node, 0)) return;
    *node = (rush_node){.op = RUSH_OP_CONSTANT,
                        .dtype = node->dtype,
                        .sizes = node->sizes,
                        .strides = node->strides,
                        .data = evaluate(arena, node).data,
                        .data_size = bytes_of(node),
                        .origin = node->origin};
}
