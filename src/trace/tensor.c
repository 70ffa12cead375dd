/* Eager's tensors as views of buffers, and writes to them as new values. */
#include "trace/build.h"
#include "trace/state.h"

static rush_tensor *tensor_of_buffer(rush_trace *trace, const rush_buffer *buffer) {
    rush_tensor *tensor = RUSH_NEW(&trace->arena, rush_tensor, 1);
    *tensor =
        (rush_tensor){.buffer = rush_arena_copy(&trace->arena, buffer, sizeof *buffer),
                      .dtype = buffer->dtype,
                      .sizes = buffer->sizes,
                      .strides = buffer->strides,
                      .offset = rush_int(trace->pool, 0),
                      .map = rush_trace_map(trace, rush_map_identity(trace->pool, &buffer->sizes))};
    return tensor;
}

rush_tensor *rush_tensor_of_input(rush_trace *trace, int input) {
    const rush_input *type = &trace->graph->inputs.items[input];
    return tensor_of_buffer(trace, &(rush_buffer){.dtype = type->dtype,
                                                  .sizes = type->sizes,
                                                  .strides = type->strides,
                                                  .input = input});
}

rush_tensor *rush_tensor_adopt(rush_trace *trace, rush_node *value) {
    return tensor_of_buffer(trace, &(rush_buffer){.value = value,
                                                  .dtype = value->dtype,
                                                  .sizes = value->sizes,
                                                  .strides = value->strides,
                                                  .input = -1});
}

/* No two buffers share a node, so results alias exactly where eager's do. */
static rush_node *own_copy(rush_trace *trace, rush_node *value, const rush_dims *strides) {
    bool empty = value->op == RUSH_OP_EMPTY;
    return rush_emit(trace, &(rush_node){.op = empty ? RUSH_OP_EMPTY : RUSH_OP_COPY,
                                         .dtype = value->dtype,
                                         .sizes = value->sizes,
                                         .strides = *strides,
                                         .inputs = &value,
                                         .input_count = !empty});
}

rush_tensor *rush_tensor_new(rush_trace *trace, rush_node *value, const rush_dims *strides) {
    return rush_tensor_adopt(trace, own_copy(trace, value, strides));
}

void rush_share_memory(rush_trace *trace, rush_tensor *a, rush_tensor *b) {
    a->buffer->shared = b->buffer->shared = true;
    if (a->buffer->dirty || b->buffer->dirty) rush_fence(trace);
}

static void set_value(rush_trace *trace, rush_buffer *buffer, rush_node *value) {
    if (buffer->input >= 0 && !buffer->value)
        RUSH_PUSH(&trace->arena, trace->state->loaded, buffer);
    buffer->value = value;
}

rush_node *rush_buffer_value(rush_trace *trace, rush_buffer *buffer) {
    if (buffer->value) return buffer->value;
    rush_node *load = rush_emit(trace, &(rush_node){.op = RUSH_OP_LOAD,
                                                    .dtype = buffer->dtype,
                                                    .sizes = buffer->sizes,
                                                    .strides = buffer->strides,
                                                    .attrs = (int64_t[]){buffer->input},
                                                    .attr_count = 1});
    set_value(trace, buffer, load);
    return load;
}

void rush_store_inputs(rush_trace *trace) {
    while (trace->state->loaded.count) {
        rush_buffer *buffer = trace->state->loaded.items[--trace->state->loaded.count];
        /* attrs[1]: other inputs overlap this one, so it may change only as the block ends. */
        if (buffer->dirty)
            rush_emit(trace, &(rush_node){.op = RUSH_OP_STORE,
                                          .inputs = &buffer->value,
                                          .input_count = 1,
                                          .attrs = (int64_t[]){buffer->input, buffer->shared},
                                          .attr_count = 2});
        buffer->dirty = false;
        buffer->value = NULL;
    }
}

static rush_tensor *copy_tensor(rush_trace *trace, const rush_tensor *tensor) {
    return rush_arena_copy(&trace->arena, tensor, sizeof *tensor);
}

/* A dimension of size 1 has the stride that eager gives it: the extent of what follows. */
static void settle_unit_strides(rush_exprs *pool, rush_tensor *tensor, const rush_map *map) {
    const rush_expr *extent = rush_int(pool, 1);
    for (int d = tensor->sizes.rank - 1; d >= 0; d--) {
        if (rush_is(tensor->sizes.at[d], 1) && map->axis[d] == RUSH_NO_AXIS)
            tensor->strides.at[d] = extent;
        extent = rush_mul(pool, tensor->sizes.at[d], tensor->strides.at[d]);
    }
}

rush_tensor *rush_tensor_view(rush_trace *trace, const rush_tensor *base, const rush_map *map) {
    rush_exprs *pool = trace->pool;
    rush_tensor *view = copy_tensor(trace, base);
    view->sizes = map->sizes;
    view->offset =
        rush_add(pool, base->offset, rush_map_address(pool, map, &base->strides, &view->strides));
    settle_unit_strides(pool, view, map);
    view->map = rush_trace_map(trace, rush_map_compose(pool, base->map, map));
    return view;
}

rush_tensor *rush_tensor_strided(rush_trace *trace, const rush_tensor *base, rush_dtype dtype,
                                 const rush_dims *sizes, const rush_dims *strides,
                                 const rush_expr *offset) {
    rush_tensor *view = copy_tensor(trace, base);
    view->dtype = dtype;
    view->sizes = *sizes;
    view->strides = *strides;
    view->offset = offset;
    view->map = rush_trace_map(trace, rush_map_of_memory(sizes, strides, offset));
    view->flat = true;
    return view;
}

/* Eager's own test, with a decision wherever it looks at a size. */
static bool strides_by_deciding(rush_trace *trace, const rush_tensor *base, const rush_dims *sizes,
                                rush_dims *strides) {
    rush_exprs *pool = trace->pool;
    const rush_expr *one = rush_int(pool, 1);
    const rush_expr *run = one;  /* elements in the evenly spaced stretch so far */
    const rush_expr *step = one; /* their spacing */
    int next = sizes->rank - 1;
    strides->rank = sizes->rank;
    for (int d = base->sizes.rank - 1; d >= -1; d--) {
        if (d >= 0 && rush_example(trace, base->sizes.at[d]).i == 1) {
            rush_pin(trace, base->sizes.at[d]);
            continue;
        }
        if (d < 0 || (run != one &&
                      !rush_decide_equal(trace, base->strides.at[d], rush_mul(pool, run, step)))) {
            const rush_expr *covered = one;
            for (; next >= 0 &&
                   (d < 0 || rush_example(trace, covered).i < rush_example(trace, run).i);
                 next--) {
                strides->at[next] = rush_mul(pool, covered, step);
                covered = rush_mul(pool, covered, sizes->at[next]);
            }
            if (!rush_decide_equal(trace, covered, run)) return false;
            run = one;
        }
        if (d >= 0 && run == one) step = base->strides.at[d];
        if (d >= 0) run = rush_mul(pool, run, base->sizes.at[d]);
    }
    return true;
}

rush_tensor *rush_tensor_reshape(rush_trace *trace, const rush_tensor *base,
                                 const rush_dims *sizes) {
    rush_exprs *pool = trace->pool;
    rush_map memory = rush_map_of_memory(&base->sizes, &base->strides, base->offset);
    const rush_expr *count = rush_dims_product(pool, &base->sizes);
    rush_dims strides;
    if (rush_map_reshape(pool, &memory, sizes, &memory)) {
        rush_map_address(pool, &memory, &(rush_dims){1, {rush_int(pool, 1)}}, &strides);
    } else if (rush_example(trace, count).i == 0) {
        rush_pin(trace, count);
        strides = rush_dense_strides(pool, sizes, NULL);
    } else if (!strides_by_deciding(trace, base, sizes, &strides)) {
        return NULL;
    }
    rush_tensor *view =
        rush_tensor_strided(trace, base, base->dtype, sizes, &strides, base->offset);
    settle_unit_strides(pool, view, view->map);
    /* A map onto the buffer's own dimensions lets readers fuse with what computes it. */
    rush_map map;
    if (rush_map_reshape(pool, base->map, sizes, &map)) {
        view->map = rush_trace_map(trace, map);
        view->flat = base->flat;
    }
    return view;
}

static bool is_gapless(rush_trace *trace, const rush_buffer *buffer) {
    return rush_is_gapless(trace->pool, &buffer->sizes, &buffer->strides);
}

/* The buffer's value, laid out exactly as the buffer is. */
static rush_node *value_in_memory(rush_trace *trace, rush_buffer *buffer) {
    if (buffer->dirty && !is_gapless(trace, buffer)) rush_fence(trace);
    return rush_buffer_value(trace, buffer);
}

static rush_node *base_of(rush_trace *trace, const rush_tensor *tensor) {
    if (!tensor->flat) return rush_buffer_value(trace, tensor->buffer);
    return rush_flatten(trace, value_in_memory(trace, tensor->buffer), tensor->dtype);
}

rush_node *rush_read(rush_trace *trace, const rush_tensor *tensor) {
    return rush_view(trace, base_of(trace, tensor), tensor->map);
}

/* The map that undoes `map`, if that only reorders the base's dimensions and adds or drops 1s. */
static bool invert(rush_exprs *pool, const rush_map *map, const rush_dims *base, rush_map *out) {
    *out = (rush_map){.sizes = *base, .start.rank = map->sizes.rank};
    for (int axis = 0; axis < base->rank; axis++) {
        out->axis[axis] = RUSH_NO_AXIS;
        out->step[axis] = rush_int(pool, 1);
    }
    for (int d = 0; d < map->sizes.rank; d++) {
        out->start.at[d] = rush_int(pool, 0);
        int axis = map->axis[d];
        if (rush_is(map->sizes.at[d], 1)) continue;
        if (axis == RUSH_NO_AXIS || out->axis[axis] != RUSH_NO_AXIS ||
            map->sizes.at[d] != base->at[axis] || !rush_is(map->step[d], 1))
            return false;
        out->axis[axis] = d;
    }
    for (int axis = 0; axis < base->rank; axis++)
        if (out->axis[axis] == RUSH_NO_AXIS && !rush_is(base->at[axis], 1)) return false;
    return true;
}

static rush_node *write_to_memory(rush_trace *trace, const rush_tensor *tensor, rush_node *value) {
    rush_buffer *buffer = tensor->buffer;
    rush_node *old = value_in_memory(trace, buffer);
    rush_node *memory =
        rush_update(trace, rush_flatten(trace, old, tensor->dtype), tensor->map, value);
    memory = rush_flatten(trace, memory, buffer->dtype);
    if (rush_dtype_size(tensor->dtype) > rush_dtype_size(buffer->dtype)) {
        /* The buffer may end in bytes that make no whole element of the wider dtype. */
        rush_map front = rush_map_identity(trace->pool, &memory->sizes);
        memory = rush_update(trace, rush_flatten(trace, old, buffer->dtype), &front, memory);
    }
    rush_map whole = rush_map_of_memory(&buffer->sizes, &buffer->strides, rush_int(trace->pool, 0));
    return rush_view(trace, memory, &whole);
}

void rush_write(rush_trace *trace, const rush_tensor *tensor, rush_node *value) {
    rush_buffer *buffer = tensor->buffer;
    value = rush_expand(trace, value, &tensor->sizes);
    /* `x[a:b] += y` ends by assigning the slice to itself. */
    if (!tensor->flat && value->op == RUSH_OP_VIEW && value->inputs[0] == buffer->value &&
        rush_map_equal(value->map, tensor->map))
        return;
    rush_map inverse;
    if (tensor->flat)
        value = write_to_memory(trace, tensor, value);
    else if (invert(trace->pool, tensor->map, &buffer->sizes, &inverse))
        value = rush_view(trace, value, &inverse);
    else
        value = rush_update(trace, rush_buffer_value(trace, buffer), tensor->map, value);
    rush_dims strides = rush_gapless_like(trace, &buffer->sizes, &buffer->strides);
    set_value(trace, buffer, own_copy(trace, value, &strides));
    buffer->dirty = buffer->input >= 0;
    trace->state->effect_count++;
    if (buffer->shared) rush_fence(trace);
}

rush_window rush_tensor_window(rush_trace *trace, const rush_tensor *tensor) {
    const rush_buffer *buffer = tensor->buffer;
    return (rush_window){.value = value_in_memory(trace, tensor->buffer),
                         .dtype = tensor->dtype,
                         .sizes = tensor->sizes,
                         .strides = tensor->strides,
                         .offset = tensor->offset,
                         .conjugated = tensor->conjugated,
                         .negated = tensor->negated,
                         .whole = tensor->dtype == buffer->dtype && rush_is(tensor->offset, 0) &&
                                  !tensor->conjugated && !tensor->negated &&
                                  rush_dims_equal(&tensor->sizes, &buffer->sizes) &&
                                  rush_dims_equal(&tensor->strides, &buffer->strides)};
}

const rush_expr *rush_is_contiguous(rush_exprs *pool, const rush_dims *sizes,
                                    const rush_dims *strides) {
    const rush_expr *one = rush_int(pool, 1);
    const rush_expr *expected = one;
    const rush_expr *all = rush_truth(pool, true);
    for (int d = sizes->rank - 1; d >= 0; d--) {
        const rush_expr *fits =
            rush_expr2(pool, RUSH_EXPR_OR, rush_expr2(pool, RUSH_EXPR_EQ, strides->at[d], expected),
                       rush_expr2(pool, RUSH_EXPR_EQ, sizes->at[d], one));
        all = rush_expr2(pool, RUSH_EXPR_AND, all, fits);
        expected = rush_mul(pool, expected, sizes->at[d]);
    }
    return rush_expr2(pool, RUSH_EXPR_OR, all,
                      rush_expr2(pool, RUSH_EXPR_EQ, expected, rush_int(pool, 0)));
}

void rush_stride_order(rush_trace *trace, const rush_dims *strides, int *order) {
    for (int d = 0; d < strides->rank; d++) {
        int64_t stride = rush_example(trace, strides->at[d]).i;
        int place = d;
        for (; place && rush_example(trace, strides->at[order[place - 1]]).i < stride; place--)
            order[place] = order[place - 1];
        order[place] = d;
    }
}
