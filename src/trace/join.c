#include "trace/join.h"

#include "trace/state.h"

/* A longer chain of operations is passed as one number. */
enum { DEEPEST_RENAMING = 200 };

void rush_passage_add_word(rush_passage *passage, uint64_t word) {
    enum { MORE = 0x80 };
    for (; word >= MORE; word /= MORE)
        RUSH_PUSH(&passage->arena, passage->words, (uint8_t)(word | MORE));
    RUSH_PUSH(&passage->arena, passage->words, (uint8_t)word);
}

static const rush_expr *add_parameter(rush_trace *trace, rush_passage *passage,
                                      const rush_expr *argument, bool is_size) {
    const rush_expr *parameter = rush_variable(trace->pool, RUSH_EXPR_SYMBOL,
                                               passage->parameters.count, argument->kind, is_size);
    RUSH_PUSH(&passage->arena, passage->arguments, argument);
    RUSH_PUSH(&passage->arena, passage->parameters, parameter);
    return parameter;
}

const rush_expr *rush_passage_add_number(rush_trace *trace, rush_passage *passage,
                                         const rush_expr *argument) {
    return add_parameter(trace, passage, argument, false);
}

static const rush_expr *rebuild(rush_exprs *pool, rush_expr_op op,
                                const rush_expr *const *operands) {
    if (op == RUSH_EXPR_IF) return rush_expr_if(pool, operands[0], operands[1], operands[2]);
    return operands[1] ? rush_expr2(pool, op, operands[0], operands[1])
                       : rush_expr1(pool, op, operands[0]);
}

/* If it `adopts`, a symbol that is not a parameter yet becomes one. */
static const rush_expr *rename_expr(rush_trace *trace, rush_passage *passage, const rush_expr *expr,
                                    bool adopts, int depth) {
    if (expr->newest_symbol < 0) return expr;
    const rush_expr *renamed = rush_table_find(&passage->renamed, (uintptr_t)expr, NULL, NULL);
    if (renamed) return renamed;
    if (!adopts && (expr->op == RUSH_EXPR_SYMBOL || depth == DEEPEST_RENAMING)) return NULL;
    const rush_expr *operands[3] = {0};
    for (int k = 0; k < 3 && expr->operands[k]; k++)
        if (!(operands[k] = rename_expr(trace, passage, expr->operands[k], adopts, depth + 1)))
            return NULL;
    renamed = operands[0]
                  ? rebuild(trace->pool, expr->op, operands)
                  : add_parameter(trace, passage, expr, expr->kind == RUSH_INT && expr->low >= 0);
    rush_table_add(&passage->arena, &passage->renamed, (uintptr_t)expr, renamed);
    return renamed;
}

const rush_expr *rush_passage_rename(rush_trace *trace, rush_passage *passage,
                                     const rush_expr *expr) {
    return rename_expr(trace, passage, expr, false, 0);
}

static void rename_dims(rush_trace *trace, rush_passage *passage, rush_dims *dims) {
    for (int d = 0; d < dims->rank; d++)
        dims->at[d] = rename_expr(trace, passage, dims->at[d], true, 0);
}

typedef struct {
    rush_dims sizes, strides;
} layout;

/* Of a widened buffer. */
typedef struct {
    layout before, after;
} widening;

static const widening *widening_of(const rush_passage *passage, const rush_buffer *buffer) {
    return rush_table_find(&passage->layouts, (uintptr_t)buffer, NULL, NULL);
}

bool rush_passage_has_widened(const rush_passage *passage, const rush_buffer *buffer) {
    return widening_of(passage, buffer);
}

static const rush_expr *widened_size(rush_trace *trace, rush_passage *passage,
                                     const rush_expr *size) {
    RUSH_EACH (number, passage->widened) {
        const rush_expr *excess =
            rush_expr2(trace->pool, RUSH_EXPR_SUB, size, passage->arguments.items[*number]);
        if (rush_is_constant(excess))
            return rush_expr2(trace->pool, RUSH_EXPR_ADD, passage->parameters.items[*number],
                              excess);
    }
    RUSH_PUSH(&passage->arena, passage->widened, passage->parameters.count);
    return add_parameter(trace, passage, size, true);
}

void rush_passage_widen(rush_trace *trace, rush_passage *passage, const rush_buffer *buffer,
                        uint32_t dims) {
    if (buffer->input >= 0 ||
        rush_table_find(&passage->known_buffers, (uintptr_t)buffer, NULL, NULL))
        return;
    int by_stride[RUSH_MAX_RANK];
    rush_stride_order(trace, &buffer->strides, by_stride);
    const rush_dims row_major = rush_dense_strides(trace->pool, &buffer->sizes, NULL);
    const int *order = rush_dims_equal(&row_major, &buffer->strides) ? NULL : by_stride;
    const rush_dims dense = rush_dense_strides(trace->pool, &buffer->sizes, order);
    if (!rush_dims_equal(&dense, &buffer->strides)) return;
    widening made = {{buffer->sizes, buffer->strides}, {.sizes = buffer->sizes}};
    for (int d = 0; d < dense.rank; d++)
        made.after.sizes.at[d] = dims >> d & 1
                                     ? widened_size(trace, passage, buffer->sizes.at[d])
                                     : rename_expr(trace, passage, buffer->sizes.at[d], true, 0);
    made.after.strides = rush_dense_strides(trace->pool, &made.after.sizes, order);
    rush_table_add(&passage->arena, &passage->layouts, (uintptr_t)buffer,
                   rush_arena_copy(&passage->arena, &made, sizeof made));
}

static rush_buffer renamed_buffer(rush_trace *trace, rush_passage *passage,
                                  const rush_buffer *given) {
    rush_buffer buffer = *given;
    const widening *widened = widening_of(passage, given);
    if (widened) {
        buffer.sizes = widened->after.sizes;
        buffer.strides = widened->after.strides;
        return buffer;
    }
    rename_dims(trace, passage, &buffer.sizes);
    rename_dims(trace, passage, &buffer.strides);
    return buffer;
}

/* A size or a stride of a view. One that is its widened buffer's own along that axis stays so. */
static const rush_expr *renamed_along(rush_trace *trace, rush_passage *passage,
                                      const rush_expr *expr, const rush_dims *before,
                                      const rush_dims *after, int axis) {
    const bool follows = axis != RUSH_NO_AXIS && before->at[axis] == expr;
    return follows ? after->at[axis] : rename_expr(trace, passage, expr, true, 0);
}

static rush_tensor renamed_tensor(rush_trace *trace, rush_passage *passage, rush_tensor tensor) {
    const widening *widened = tensor.flat ? NULL : widening_of(passage, tensor.buffer);
    rush_map map = *tensor.map;
    for (int d = 0; widened && d < tensor.sizes.rank; d++) {
        map.sizes.at[d] = tensor.sizes.at[d] =
            renamed_along(trace, passage, tensor.sizes.at[d], &widened->before.sizes,
                          &widened->after.sizes, map.axis[d]);
        tensor.strides.at[d] =
            renamed_along(trace, passage, tensor.strides.at[d], &widened->before.strides,
                          &widened->after.strides, map.axis[d]);
    }
    if (!widened) {
        rename_dims(trace, passage, &tensor.sizes);
        rename_dims(trace, passage, &tensor.strides);
        rename_dims(trace, passage, &map.sizes);
    }
    rename_dims(trace, passage, &map.start);
    tensor.offset = rename_expr(trace, passage, tensor.offset, true, 0);
    for (int d = 0; d < map.sizes.rank; d++)
        if (map.axis[d] != RUSH_NO_AXIS)
            map.step[d] = rename_expr(trace, passage, map.step[d], true, 0);
    tensor.map = rush_trace_map(trace, map);
    return tensor;
}

static void describe_dims(rush_passage *passage, const rush_dims *dims) {
    rush_passage_add_word(passage, (uint64_t)dims->rank);
    for (int d = 0; d < dims->rank; d++) rush_passage_add_word(passage, (uint64_t)dims->at[d]->id);
}

static void describe_buffer(rush_trace *trace, rush_passage *passage, rush_buffer *buffer) {
    rush_passage_add_word(passage, (uint64_t)buffer->input + 1);
    if (buffer->input >= 0) return;
    const int *place = rush_table_find(&passage->known_buffers, (uintptr_t)buffer, NULL, NULL);
    rush_passage_add_word(passage, (uint64_t)(place ? *place : passage->buffers.count));
    if (place) return;
    rush_table_add(&passage->arena, &passage->known_buffers, (uintptr_t)buffer,
                   rush_arena_copy(&passage->arena, &passage->buffers.count, sizeof(int)));
    RUSH_PUSH(&passage->arena, passage->buffers, buffer);
    rush_buffer renamed = renamed_buffer(trace, passage, buffer);
    rush_passage_add_word(passage, (uint64_t)buffer->abroad << 8 | renamed.dtype);
    describe_dims(passage, &renamed.sizes);
    describe_dims(passage, &renamed.strides);
}

bool rush_passage_add_tensor(rush_trace *trace, rush_passage *passage, rush_tensor *tensor) {
    if (tensor->buffer->escaped) return false;
    describe_buffer(trace, passage, tensor->buffer);
    if (!rush_table_find(&passage->known_tensors, (uintptr_t)tensor, NULL, NULL)) {
        rush_table_add(&passage->arena, &passage->known_tensors, (uintptr_t)tensor, tensor);
        RUSH_PUSH(&passage->arena, passage->tensors, tensor);
    }
    rush_tensor renamed = renamed_tensor(trace, passage, *tensor);
    rush_passage_add_word(passage, renamed.dtype << 3 | renamed.flat << 2 |
                                       renamed.conjugated << 1 | renamed.negated);
    rush_passage_add_word(passage, (uint64_t)renamed.offset->id);
    describe_dims(passage, &renamed.sizes);
    describe_dims(passage, &renamed.strides);
    describe_dims(passage, &renamed.map->start);
    for (int d = 0; d < renamed.map->sizes.rank; d++) {
        int axis = renamed.map->axis[d];
        rush_passage_add_word(passage, (uint64_t)(axis - RUSH_NO_AXIS));
        if (axis != RUSH_NO_AXIS)
            rush_passage_add_word(passage, (uint64_t)renamed.map->step[d]->id);
    }
    return true;
}

rush_block *rush_trace_new_join(rush_trace *trace, rush_passage *passage) {
    rush_block *join = rush_block_new(&trace->graph->root);
    join->is_join = true;
    join->origin = trace->origin;
    RUSH_PUSH(&trace->arena, trace->state->joins, join);
    RUSH_RESERVE(&join->arena, join->nodes, passage->parameters.count + passage->buffers.count);
    for (int64_t k = 0; k < passage->parameters.count; k++)
        rush_block_append(join, &(rush_node){.op = RUSH_OP_NUMBER_ARGUMENT,
                                             .binds = passage->parameters.items[k],
                                             .attrs = &k,
                                             .attr_count = 1,
                                             .origin = trace->origin});
    for (int64_t k = 0; k < passage->buffers.count; k++) {
        rush_buffer buffer = renamed_buffer(trace, passage, passage->buffers.items[k]);
        rush_block_append(join, &(rush_node){.op = RUSH_OP_ARGUMENT,
                                             .dtype = buffer.dtype,
                                             .sizes = buffer.sizes,
                                             .strides = buffer.strides,
                                             .attrs = &k,
                                             .attr_count = 1,
                                             .origin = trace->origin});
    }
    trace->state->node_count += join->nodes.count;
    return join;
}

static void end_with_jump(rush_trace *trace, rush_passage *passage, rush_block *join,
                          void *host_data) {
    rush_handover arguments = {0};
    RUSH_EACH (each, passage->buffers) {
        rush_node *value = (*each)->value;
        /* A join may overwrite its arguments, and the host may still hold these. No kernel
         * touches what lies abroad. */
        if (!(*each)->abroad && (value->op == RUSH_OP_RESULT || value->op == RUSH_OP_WRITTEN))
            value = rush_tensor_new(trace, value, &(*each)->strides)->buffer->value;
        RUSH_PUSH(&passage->arena, arguments.tensors,
                  (rush_window){value, value->dtype, value->sizes, value->strides,
                                rush_int(trace->pool, 0), .whole = true});
    }
    RUSH_EACH (number, passage->arguments) RUSH_PUSH(&passage->arena, arguments.numbers, *number);
    rush_end_leg(trace, &arguments, host_data)->jump = join;
}

void rush_trace_jump(rush_trace *trace, rush_passage *passage, rush_block *join, void *host_data) {
    end_with_jump(trace, passage, join, host_data);
    int count = passage->arguments.count;
    rush_number *examples = RUSH_NEW(&passage->arena, rush_number, count);
    for (int k = 0; k < count; k++) examples[k] = rush_example(trace, passage->arguments.items[k]);
    RUSH_EACH (tensor, passage->tensors) **tensor = renamed_tensor(trace, passage, **tensor);
    for (int k = 0; k < passage->buffers.count; k++) {
        rush_buffer *buffer = passage->buffers.items[k];
        *buffer = renamed_buffer(trace, passage, buffer);
        buffer->value = join->nodes.items[count + k];
    }
    rush_begin_leg(trace, join, count);
    trace->emitted += join->nodes.count + 1;
    for (int k = 0; k < count; k++)
        rush_set_example(trace, passage->parameters.items[k], examples[k]);
}
