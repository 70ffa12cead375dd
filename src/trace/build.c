#include "trace/build.h"

#include <math.h>

static rush_dtype computed_as(rush_dtype dtype) { return rush_is_narrow(dtype) ? RUSH_F32 : dtype; }

/* Gapless strides for `sizes`, in the order of `like`. Repeated dimensions keep their places. */
static rush_dims ordered_like(rush_exprs *pool, const rush_dims *sizes, const rush_dims *like) {
    int order[RUSH_MAX_RANK];
    double keys[RUSH_MAX_RANK];
    for (int d = 0; d < sizes->rank; d++) {
        order[d] = d;
        keys[d] = rush_is(sizes->at[d], 1) ? 0 : fabs(rush_typical(like->at[d]));
    }
    for (int i = 0; i < sizes->rank; i++) {
        for (int j = i + 1; keys[order[i]] != 0 && j < sizes->rank; j++) {
            if (keys[order[j]] <= keys[order[i]]) continue;
            int outer = order[j];
            order[j] = order[i];
            order[i] = outer;
        }
    }
    return rush_dense_strides(pool, sizes, order);
}

rush_dims rush_gapless_like(rush_trace *trace, const rush_dims *sizes, const rush_dims *strides) {
    if (rush_is_gapless(trace->pool, sizes, strides)) return *strides;
    return ordered_like(trace->pool, sizes, strides);
}

rush_node *rush_fill(rush_trace *trace, rush_dtype dtype, const rush_expr *value) {
    rush_node fill = {
        .op = RUSH_OP_FILL, .dtype = computed_as(dtype), .exprs = &value, .expr_count = 1};
    return rush_cast(trace, rush_emit(trace, &fill), dtype);
}

rush_node *rush_iota(rush_trace *trace, const rush_expr *size) {
    return rush_emit(trace,
                     &(rush_node){.op = RUSH_OP_IOTA, .dtype = RUSH_I64, .sizes = {1, {size}}});
}

rush_node *rush_empty(rush_trace *trace, rush_dtype dtype, const rush_dims *sizes) {
    return rush_emit(trace, &(rush_node){.op = RUSH_OP_EMPTY, .dtype = dtype, .sizes = *sizes});
}

static int repeated_dims(const rush_node *node) {
    int count = 0;
    for (int d = 0; d < node->sizes.rank; d++)
        count += rush_is(node->strides.at[d], 0) && !rush_is(node->sizes.at[d], 1);
    return count;
}

static rush_node *pointwise(rush_trace *trace, rush_op op, rush_dtype dtype, rush_node **inputs,
                            int count) {
    rush_dims sizes = inputs[0]->sizes;
    for (int k = 1; k < count; k++) sizes = rush_broadcast_sizes(trace, &sizes, &inputs[k]->sizes);
    const rush_node *fullest = NULL;
    for (int k = 0; k < count; k++) {
        inputs[k] = rush_expand(trace, inputs[k], &sizes);
        if (!fullest || repeated_dims(inputs[k]) < repeated_dims(fullest)) fullest = inputs[k];
    }
    return rush_emit(trace,
                     &(rush_node){.op = op,
                                  .dtype = rush_op_is(op, RUSH_COMPARES) ? RUSH_BOOL : dtype,
                                  .sizes = sizes,
                                  .strides = ordered_like(trace->pool, &sizes, &fullest->strides),
                                  .inputs = inputs,
                                  .input_count = count});
}

rush_node *rush_cast(rush_trace *trace, rush_node *x, rush_dtype dtype) {
    if (x->dtype == dtype) return x;
    if (x->dtype != RUSH_F32 && dtype != RUSH_F32 &&
        (rush_is_narrow(x->dtype) || rush_is_narrow(dtype)))
        x = rush_cast(trace, x, RUSH_F32);
    return pointwise(trace, RUSH_OP_CAST, dtype, &x, 1);
}

rush_node *rush_bitcast(rush_trace *trace, rush_node *x, rush_dtype dtype) {
    return x->dtype == dtype ? x : pointwise(trace, RUSH_OP_BITCAST, dtype, &x, 1);
}

rush_node *rush_unary(rush_trace *trace, rush_op op, rush_node *x) {
    return pointwise(trace, op, x->dtype, &x, 1);
}

rush_node *rush_binary(rush_trace *trace, rush_op op, rush_node *a, rush_node *b) {
    return pointwise(trace, op, b->dtype, (rush_node *[]){a, b}, 2);
}

rush_node *rush_ternary(rush_trace *trace, rush_op op, rush_node *a, rush_node *b, rush_node *c) {
    return pointwise(trace, op, c->dtype, (rush_node *[]){a, b, c}, 3);
}

/* Whether a dimension of size `from` repeats to reach size `to`, rather than having that size. */
static bool stretches(rush_trace *trace, const rush_expr *from, const rush_expr *to) {
    if (from == to) return false;
    if (rush_is(from, 1)) return true;
    if (rush_example(trace, from).i == rush_example(trace, to).i) {
        rush_decide_equal(trace, from, to);
        return false;
    }
    rush_pin(trace, from);
    return true;
}

rush_dims rush_broadcast_sizes(rush_trace *trace, const rush_dims *a, const rush_dims *b) {
    rush_dims sizes = a->rank >= b->rank ? *a : *b;
    for (int back = 1; back <= RUSH_MIN(a->rank, b->rank); back++) {
        const rush_expr *from = a->at[a->rank - back];
        const rush_expr *to = b->at[b->rank - back];
        bool stays = rush_is(to, 1) || (!rush_is(from, 1) && (rush_example(trace, to).i == 1 ||
                                                              rush_example(trace, from).i != 1));
        if (stays && rush_example(trace, from).i == rush_example(trace, to).i && !rush_is(to, 1) &&
            rush_is_constant(to))
            stays = false; /* of two equal sizes, the constant makes better kernels */
        stretches(trace, stays ? to : from, stays ? from : to);
        sizes.at[sizes.rank - back] = stays ? from : to;
    }
    return sizes;
}

rush_map rush_broadcast_map(rush_trace *trace, const rush_dims *from, const rush_dims *to) {
    rush_map map = rush_map_identity(trace->pool, from);
    while (map.sizes.rank > to->rank) {
        rush_pin(trace, map.sizes.at[0]); /* leading dimensions of size 1 are dropped */
        rush_map_select(trace->pool, &map, 0, rush_int(trace->pool, 0));
    }
    while (map.sizes.rank < to->rank)
        rush_map_repeat(trace->pool, &map, 0, to->at[to->rank - map.sizes.rank - 1]);
    for (int d = 0; d < to->rank; d++) {
        if (!stretches(trace, map.sizes.at[d], to->at[d])) continue;
        map.axis[d] = RUSH_NO_AXIS;
        map.step[d] = rush_int(trace->pool, 0);
    }
    map.sizes = *to;
    return map;
}

rush_node *rush_expand(rush_trace *trace, rush_node *x, const rush_dims *sizes) {
    if (rush_dims_equal(&x->sizes, sizes)) return x;
    rush_map map = rush_broadcast_map(trace, &x->sizes, sizes);
    return rush_view(trace, x, &map);
}

/* A view's strides say where its elements lie in its base, and guide its readers' layouts. */
rush_node *rush_view(rush_trace *trace, rush_node *x, const rush_map *map) {
    rush_map whole = x->op == RUSH_OP_VIEW ? rush_map_compose(trace->pool, x->map, map) : *map;
    if (x->op == RUSH_OP_VIEW) x = x->inputs[0];
    if (rush_map_is_identity(&whole, &x->sizes)) return x;
    rush_node view = {.op = RUSH_OP_VIEW,
                      .dtype = x->dtype,
                      .sizes = whole.sizes,
                      .inputs = &x,
                      .input_count = 1,
                      .map = &whole};
    rush_map_address(trace->pool, &whole, &x->strides, &view.strides);
    return rush_emit(trace, &view);
}

rush_node *rush_flatten(rush_trace *trace, rush_node *x, rush_dtype dtype) {
    rush_exprs *pool = trace->pool;
    if (x->dtype == dtype && x->sizes.rank == 1 && rush_is(x->strides.at[0], 1)) return x;
    const rush_expr *bytes = rush_mul(pool, rush_span(pool, &x->sizes, &x->strides),
                                      rush_int(pool, rush_dtype_size(x->dtype)));
    const rush_expr *count =
        rush_expr2(pool, RUSH_EXPR_FLOORDIV, bytes, rush_int(pool, rush_dtype_size(dtype)));
    return rush_emit(trace, &(rush_node){.op = RUSH_OP_FLATTEN,
                                         .dtype = dtype,
                                         .sizes = {1, {count}},
                                         .inputs = &x,
                                         .input_count = 1});
}

rush_node *rush_reshape(rush_trace *trace, rush_node *x, const rush_dims *sizes) {
    rush_exprs *pool = trace->pool;
    bool is_view = x->op == RUSH_OP_VIEW;
    rush_map map = is_view ? *x->map : rush_map_identity(pool, &x->sizes);
    if (rush_map_reshape(pool, &map, sizes, &map))
        return rush_view(trace, is_view ? x->inputs[0] : x, &map);
    rush_dims row_major = rush_dense_strides(pool, &x->sizes, NULL);
    if (is_view || !rush_strides_agree(&x->sizes, &x->strides, &row_major))
        x = rush_tensor_new(trace, x, &row_major)->buffer->value;
    row_major = rush_dense_strides(pool, sizes, NULL);
    map = rush_map_of_memory(sizes, &row_major, rush_int(pool, 0));
    return rush_view(trace, rush_flatten(trace, x, x->dtype), &map);
}

rush_node *rush_reduce(rush_trace *trace, rush_op op, rush_node *x, uint32_t dims) {
    rush_dims sizes = x->sizes;
    for (int d = 0; d < sizes.rank; d++) {
        if (rush_is(sizes.at[d], 1)) dims &= ~(1U << d);
        if (dims >> d & 1) sizes.at[d] = rush_int(trace->pool, 1);
    }
    dims &= (1U << sizes.rank) - 1;
    if (!dims) return x;
    return rush_emit(trace, &(rush_node){.op = op,
                                         .dtype = x->dtype,
                                         .sizes = sizes,
                                         .strides = ordered_like(trace->pool, &sizes, &x->strides),
                                         .inputs = &x,
                                         .input_count = 1,
                                         .attrs = (int64_t[]){dims},
                                         .attr_count = 1});
}

/* A GATHER, UPDATE or SCATTER under construction. */
typedef struct {
    rush_node node;
    rush_node *inputs[RUSH_MAX_RANK + 2];
    int64_t attrs[RUSH_MAX_RANK + 1];
} mapped_node;

static void begin_mapped(rush_trace *trace, mapped_node *made, rush_op op, rush_node *x,
                         const rush_map *map, rush_node *source, rush_node *const *indices) {
    rush_node *node = &made->node;
    *node = (rush_node){.op = op,
                        .dtype = x->dtype,
                        .sizes = source ? x->sizes : map->sizes,
                        .inputs = made->inputs,
                        .attrs = made->attrs,
                        .map = map};
    node->inputs[node->input_count++] = x;
    if (source) {
        node->strides = rush_gapless_like(trace, &x->sizes, &x->strides);
        node->inputs[node->input_count++] = rush_expand(trace, source, &map->sizes);
    }
    for (int d = 0; indices && d < x->sizes.rank; d++) {
        if (!indices[d]) continue;
        node->inputs[node->input_count++] = rush_expand(trace, indices[d], &map->sizes);
        node->attrs[node->attr_count++] = d;
    }
}

rush_node *rush_gather(rush_trace *trace, rush_node *x, const rush_map *map,
                       rush_node *const *indices) {
    mapped_node made;
    begin_mapped(trace, &made, RUSH_OP_GATHER, x, map, NULL, indices);
    return made.node.attr_count ? rush_emit(trace, &made.node) : rush_view(trace, x, map);
}

rush_node *rush_scatter_into(rush_trace *trace, rush_node *x, const rush_map *map,
                             rush_node *const *indices, rush_node *source, rush_scatter_mode mode) {
    mapped_node made;
    begin_mapped(trace, &made, RUSH_OP_SCATTER, x, map, source, indices);
    made.attrs[made.node.attr_count++] = mode;
    return rush_emit(trace, &made.node);
}

rush_node *rush_update(rush_trace *trace, rush_node *x, const rush_map *map, rush_node *source) {
    mapped_node made;
    begin_mapped(trace, &made, RUSH_OP_UPDATE, x, map, source, NULL);
    return rush_emit(trace, &made.node);
}

rush_node *rush_concat(rush_trace *trace, rush_node *const *parts, int count, int dim) {
    if (count == 1) return parts[0];
    rush_node **inputs = RUSH_NEW(&trace->arena, rush_node *, count);
    rush_dims sizes = parts[0]->sizes;
    const rush_expr *total = rush_int(trace->pool, 0);
    for (int k = 0; k < count; k++) {
        sizes.at[dim] = parts[k]->sizes.at[dim];
        total = rush_add(trace->pool, total, sizes.at[dim]);
        for (int d = 0; d < sizes.rank; d++)
            rush_decide_equal(trace, parts[k]->sizes.at[d], sizes.at[d]);
        inputs[k] = rush_expand(trace, parts[k], &sizes);
    }
    sizes.at[dim] = total;
    return rush_emit(trace, &(rush_node){.op = RUSH_OP_CONCAT,
                                         .dtype = parts[0]->dtype,
                                         .sizes = sizes,
                                         .inputs = inputs,
                                         .input_count = count,
                                         .attrs = (int64_t[]){dim},
                                         .attr_count = 1});
}

void rush_check(rush_trace *trace, rush_node *ok) {
    rush_emit(trace, &(rush_node){.op = RUSH_OP_CHECK, .inputs = &ok, .input_count = 1});
}

const rush_expr *rush_item(rush_trace *trace, rush_node *x, bool is_size, rush_number example) {
    x = rush_cast(trace, x, computed_as(x->dtype));
    rush_kind kind = rush_is_floating(x->dtype) ? RUSH_REAL : RUSH_INT;
    if (x->dtype == RUSH_BOOL) kind = RUSH_TRUTH;
    const rush_expr *symbol = rush_new_symbol(trace, kind, is_size, example);
    rush_emit(trace,
              &(rush_node){.op = RUSH_OP_ITEM, .inputs = &x, .input_count = 1, .binds = symbol});
    return symbol;
}
