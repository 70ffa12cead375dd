#include "reference/reference.h"

#include "kernels/movement.h"
#include "reference/scalar.h"

typedef int64_t position[RUSH_MAX_RANK];

/* Steps to the next position in row-major order; false after the last. */
static bool step(position at, const rush_array *shape) {
    for (int d = shape->rank - 1; d >= 0; d--) {
        if (++at[d] < shape->sizes[d]) return true;
        at[d] = 0;
    }
    return false;
}

#define EACH_POSITION(at, shape)                                                                   \
    for (position at = {0}, more = {rush_array_count(shape) > 0}; *more; *more = step(at, shape))

static char *address(const rush_array *array, const position at) {
    int64_t offset = 0;
    for (int d = 0; d < array->rank; d++) offset += at[d] * array->strides[d];
    return rush_advance(array->data, offset, array->dtype);
}

static rush_number element(const rush_array *array, const position at) {
    return rush_element_read(address(array, at), array->dtype);
}

static void run_pointwise(const rush_node *node, const rush_array *inputs,
                          const rush_array *result) {
    rush_dtype operand = inputs[node->input_count - 1].dtype;
    EACH_POSITION (at, result) {
        rush_number elements[3] = {{0}};
        for (int k = 0; k < node->input_count; k++) elements[k] = element(&inputs[k], at);
        rush_element_write(address(result, at), node->dtype,
                           rush_element_apply(node->op, operand, node->dtype, elements));
    }
}

static void reduce_array(rush_op op, const rush_array *array, char *result) {
    rush_dtype wide = op == RUSH_OP_SUM && array->dtype == RUSH_F32 ? RUSH_F64 : array->dtype;
    rush_number operands[3] = {rush_reduction_identity(op, wide)};
    EACH_POSITION (at, array) {
        operands[1] = element(array, at);
        operands[0] = rush_element_apply(rush_reduction_step(op, wide), wide, wide, operands);
    }
    rush_element_write(result, array->dtype, operands[0]);
}

void rush_reduce_elements(rush_op op, rush_dtype dtype, const char *elements, int64_t count,
                          char *result) {
    reduce_array(op, &(rush_array){(char *)elements, dtype, 1, {count}, {1}}, result);
}

static void run_reduction(const rush_node *node, const rush_array *input,
                          const rush_array *result) {
    rush_array part = *input;
    for (int d = 0; d < part.rank; d++)
        if (!(node->attrs[0] >> d & 1)) part.sizes[d] = 1;
    EACH_POSITION (at, result) {
        part.data = address(input, at);
        reduce_array(node->op, &part, address(result, at));
    }
}

static void run_gather(const rush_node *node, const rush_array *inputs, const rush_array *result,
                       const rush_number *values) {
    const rush_map *map = node->map;
    EACH_POSITION (at, result) {
        position from = {0};
        rush_dims_evaluate(&map->start, values, from);
        for (int d = 0; d < result->rank; d++)
            if (map->axis[d] != RUSH_NO_AXIS)
                from[map->axis[d]] += at[d] * rush_value(map->step[d], values).i;
        for (int k = 1; k < node->input_count; k++) {
            int64_t dim = node->attrs[k - 1];
            int64_t index = (int64_t)((uint64_t)from[dim] + (uint64_t)element(&inputs[k], at).i);
            from[dim] = RUSH_MAX(RUSH_MIN(index, inputs->sizes[dim] - 1), 0);
        }
        rush_element_write(address(result, at), node->dtype, element(inputs, from));
    }
}

static void run_concat(const rush_node *node, const rush_array *inputs, const rush_array *result) {
    int64_t dim = node->attrs[0];
    rush_array part = *result;
    for (int k = 0; k < node->input_count; k++) {
        part.sizes[dim] = inputs[k].sizes[dim];
        rush_copy(&part, &inputs[k]);
        part.data = rush_advance(part.data, part.sizes[dim] * part.strides[dim], part.dtype);
    }
}

rush_status rush_interpret(const rush_node *node, const rush_array *inputs,
                           const rush_array *result, const rush_number *values) {
    switch (node->op) {
    case RUSH_OP_FILL: {
        rush_dtype given = node->exprs[0]->kind == RUSH_REAL ? RUSH_F64 : RUSH_I64;
        rush_number value = rush_value(node->exprs[0], values);
        rush_element_write(result->data, node->dtype, rush_element_cast(value, given, node->dtype));
        break;
    }
    case RUSH_OP_IOTA:
        EACH_POSITION (at, result) *(int64_t *)address(result, at) = at[0];
        break;
    case RUSH_OP_CHECK:
        EACH_POSITION (at, inputs) {
            if (!element(inputs, at).i) return RUSH_CHECK_FAILED;
        }
        break;
    case RUSH_OP_UPDATE: {
        rush_array region = rush_map_array(node->map, result, values);
        rush_copy(&region, &inputs[1]);
        break;
    }
    case RUSH_OP_COPY: rush_copy(result, inputs); break;
    case RUSH_OP_GATHER: run_gather(node, inputs, result, values); break;
    case RUSH_OP_CONCAT: run_concat(node, inputs, result); break;
    default:
        if (rush_op_is(node->op, RUSH_REDUCES))
            run_reduction(node, inputs, result);
        else
            run_pointwise(node, inputs, result);
    }
    return RUSH_OK;
}
