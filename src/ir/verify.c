#include "ir/verify.h"

#include "support/text.h"

static bool computes_on(rush_op op, rush_dtype dtype) {
    static const int traits[] = {[RUSH_CLASS_BOOL] = RUSH_ON_BOOL,
                                 [RUSH_CLASS_INTEGER] = RUSH_ON_INT,
                                 [RUSH_CLASS_FLOAT] = RUSH_ON_FLOAT,
                                 [RUSH_CLASS_NARROW_FLOAT] = RUSH_ON_NARROW,
                                 [RUSH_CLASS_OPAQUE] = 0};
    return op == RUSH_OP_COPY || !rush_op_is(op, RUSH_ON_ALL) ||
           rush_op_is(op, traits[rush_class_of(dtype)]);
}

static const char *pointwise_fault(const rush_node *node) {
    rush_dtype operand = node->inputs[node->input_count - 1]->dtype;
    for (int k = 0; k < node->input_count; k++) {
        bool condition = node->op == RUSH_OP_SELECT && k == 0;
        if (node->inputs[k]->dtype != (condition ? RUSH_BOOL : operand))
            return "its inputs' dtypes differ";
        if (!rush_dims_equal(&node->inputs[k]->sizes, &node->sizes))
            return "an input has other sizes";
    }
    if (node->op == RUSH_OP_CAST) {
        bool narrow = rush_is_narrow(operand) || rush_is_narrow(node->dtype);
        if (narrow && operand != RUSH_F32 && node->dtype != RUSH_F32)
            return "a narrow float is cast from and to f32 alone";
        return computes_on(node->op, node->dtype) ? NULL : "it cannot give that dtype";
    }
    if (node->op == RUSH_OP_BITCAST)
        return rush_dtype_size(operand) == rush_dtype_size(node->dtype) ? NULL
                                                                        : "the widths differ";
    bool right = node->dtype == (rush_op_is(node->op, RUSH_COMPARES) ? RUSH_BOOL : operand);
    return right ? NULL : "its result has the wrong dtype";
}

static const char *mapped_fault(const rush_node *node) {
    const rush_map *map = node->map;
    if (!map || !node->input_count) return "it needs a base and a map";
    const rush_node *base = node->inputs[0];
    bool writes = node->op == RUSH_OP_UPDATE || node->op == RUSH_OP_SCATTER;
    if (map->start.rank != base->sizes.rank) return "its map is for a base of another rank";
    for (int d = 0; d < map->sizes.rank; d++)
        if (map->axis[d] < RUSH_NO_AXIS || map->axis[d] >= base->sizes.rank)
            return "its map walks along a dimension that the base lacks";
    if (node->dtype != base->dtype ||
        !rush_dims_equal(&node->sizes, writes ? &base->sizes : &map->sizes))
        return "its result has the wrong dtype or sizes";
    for (int k = 1; k < node->input_count; k++) {
        if (node->inputs[k]->dtype != (writes && k == 1 ? node->dtype : RUSH_I64))
            return "its source or an index has the wrong dtype";
        if (!rush_dims_equal(&node->inputs[k]->sizes, &map->sizes))
            return "its source or an index does not have the map's sizes";
    }
    return NULL;
}

static const char *reduction_fault(const rush_node *node) {
    const rush_node *input = node->inputs[0];
    if (node->attr_count != 1 || node->dtype != input->dtype ||
        node->sizes.rank != input->sizes.rank)
        return "it needs its dimensions, and keeps the dtype and the rank";
    if (node->attrs[0] >> input->sizes.rank) return "its input lacks one of those dimensions";
    for (int d = 0; d < node->sizes.rank; d++)
        if (node->attrs[0] >> d & 1 ? !rush_is(node->sizes.at[d], 1)
                                    : node->sizes.at[d] != input->sizes.at[d])
            return "its result has the wrong sizes";
    return NULL;
}

static const char *concat_fault(const rush_node *node) {
    if (node->attrs[0] >= node->sizes.rank) return "its parts lack that dimension";
    for (int k = 0; k < node->input_count; k++) {
        rush_dims sizes = node->inputs[k]->sizes;
        sizes.at[node->attrs[0]] = node->sizes.at[node->attrs[0]];
        if (node->inputs[k]->dtype != node->dtype || !rush_dims_equal(&sizes, &node->sizes))
            return "a part has another dtype or other sizes";
    }
    return NULL;
}

static bool comes_before(const rush_node *input, const rush_node *node) {
    if (input->block == node->block) return input->index < node->index;
    return input->block->depth < node->block->depth;
}

const char *rush_node_fault(const rush_node *node) {
    int arity = rush_ops[node->op].inputs;
    if (arity != RUSH_VARIADIC && node->input_count != arity) return "it has the wrong input count";
    if (node->strides.rank != node->sizes.rank) return "its strides do not match its sizes";
    for (int k = 0; k < node->input_count; k++) {
        const rush_node *input = node->inputs[k];
        if (!comes_before(input, node)) return "an input is defined after it";
        if (rush_op_is(input->op, RUSH_NO_TENSOR) && input->op != RUSH_OP_HOST)
            return "an input is not a tensor";
    }
    const rush_node *typed = node->input_count ? node->inputs[node->op == RUSH_OP_SELECT] : node;
    if (!computes_on(node->op, typed->dtype)) return "it does not compute on that dtype";
    if (rush_op_is(node->op, RUSH_POINTWISE)) return pointwise_fault(node);
    if (rush_op_is(node->op, RUSH_REDUCES)) return reduction_fault(node);
    switch (node->op) {
    case RUSH_OP_VIEW:
    case RUSH_OP_GATHER:
    case RUSH_OP_UPDATE:
    case RUSH_OP_SCATTER: return mapped_fault(node);
    case RUSH_OP_CONCAT: return concat_fault(node);
    case RUSH_OP_ITEM:
    case RUSH_OP_NUMBER: return node->binds ? NULL : "it binds no symbol";
    case RUSH_OP_HOST: return node->host ? NULL : "it names no call";
    default: return NULL;
    }
}

rush_status rush_verify_node(const rush_node *node, rush_error *error) {
    const char *fault = rush_node_fault(node);
    if (!fault) return RUSH_OK;
    return rush_fail(error, RUSH_BAD_GRAPH, "node %d (%s of %s) is malformed: %s", node->index,
                     rush_ops[node->op].name, rush_dtype_name(node->dtype), fault);
}

rush_status rush_verify_block(const rush_block *block, rush_error *error) {
    RUSH_EACH (node, block->nodes) {
        rush_status status = rush_verify_node(*node, error);
        if (status != RUSH_OK) return status;
    }
    return RUSH_OK;
}
