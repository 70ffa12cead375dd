/* A lowering reads its operands and then writes, whereas eager does both element by element:
 *
 *     x[:, 0] = x[:, 1]       no element is in both, so the two agree
 *     x[:, :-1] = x[:, 1:]    eager goes up through memory and reads ahead of its writes: likewise
 *     x[:, 1:] += x[:, :-1]   eager reads what it has written, as its vector loop happens to go
 *
 * The last kind is left to the host. Which kind it is may depend on sizes, so it is a condition. */
#include "lower/overlap.h"

/* The bytes that a tensor reaches along some of its dimensions. */
typedef struct {
    const rush_tensor *tensor;
    uint32_t dims;
} region;

static const rush_expr *in_bytes(lowering *ctx, const rush_tensor *tensor, const rush_expr *count) {
    return times(ctx, count, integer(ctx, rush_dtype_size(tensor->dtype)));
}

static const rush_expr *step_of(lowering *ctx, region part, int dim) {
    return in_bytes(ctx, part.tensor, part.tensor->strides.at[dim]);
}

static int64_t example_value(lowering *ctx, const rush_expr *number) {
    return rush_example(ctx->trace, number).i;
}

static region region_of(const rush_tensor *tensor) {
    region whole = {tensor, 0};
    for (int d = 0; d < tensor->sizes.rank; d++)
        if (!rush_is(tensor->sizes.at[d], 1) && !rush_is(tensor->strides.at[d], 0))
            whole.dims |= 1U << d;
    return whole;
}

static const rush_expr *span_of(lowering *ctx, region part) {
    const rush_tensor *tensor = part.tensor;
    const rush_expr *one = integer(ctx, 1), *span = one;
    for (int d = 0; d < tensor->sizes.rank; d++)
        if (part.dims >> d & 1)
            span = plus(ctx, span,
                        times(ctx, minus(ctx, tensor->sizes.at[d], one), tensor->strides.at[d]));
    return in_bytes(ctx, tensor, span);
}

/* The first dimension with the greatest step, or -1 if there is none. */
static int outermost(lowering *ctx, region part) {
    int found = -1;
    for (int d = 0; d < part.tensor->sizes.rank; d++)
        if (part.dims >> d & 1 && (found < 0 || example_value(ctx, step_of(ctx, part, d)) >
                                                    example_value(ctx, step_of(ctx, part, found))))
            found = d;
    return found;
}

/* A condition under which no byte is in both, where `b` begins `distance` bytes after `a`. Either
 * one ends before the other begins, or both repeat with one period and are apart within it. */
static const rush_expr *are_apart(lowering *ctx, region a, region b, const rush_expr *distance) {
    const rush_expr *in_turn =
        either(ctx, at_most(ctx, span_of(ctx, a), distance),
               at_most(ctx, plus(ctx, distance, span_of(ctx, b)), integer(ctx, 0)));
    region parts[] = {a, b};
    const int dims[] = {outermost(ctx, a), outermost(ctx, b)};
    const rush_expr *period = integer(ctx, 0);
    for (int k = 0; k < 2; k++)
        if (dims[k] >= 0 &&
            example_value(ctx, step_of(ctx, parts[k], dims[k])) > example_value(ctx, period))
            period = step_of(ctx, parts[k], dims[k]);
    if (!example_value(ctx, period)) return in_turn;

    const rush_expr *periodic = rush_truth(ctx->pool, true);
    bool repeats = false;
    for (int k = 0; k < 2; k++) {
        const rush_expr *step = dims[k] < 0 ? NULL : step_of(ctx, parts[k], dims[k]);
        if (step && example_value(ctx, step) == example_value(ctx, period)) {
            periodic = both(ctx, periodic, equals(ctx, step, period));
            repeats |= example_value(ctx, parts[k].tensor->sizes.at[dims[k]]) > 1;
            parts[k].dims &= ~(1U << dims[k]);
        }
        periodic = both(ctx, periodic, at_most(ctx, span_of(ctx, parts[k]), period));
    }
    /* A single row may lie wholly before another that it would interleave with in a larger batch.
     */
    if ((repeats && example_value(ctx, in_turn)) || !example_value(ctx, periodic)) return in_turn;
    const rush_expr *ahead = modulo(ctx, distance, greater(ctx, period, integer(ctx, 1)));
    periodic = both(ctx, periodic, are_apart(ctx, parts[0], parts[1], ahead));
    periodic = both(ctx, periodic, are_apart(ctx, parts[0], parts[1], minus(ctx, ahead, period)));
    return either(ctx, in_turn, periodic);
}

/* Eager can tell cheaply that two tensors without gaps overlap in part, and then raises. */
static const rush_expr *has_gaps(lowering *ctx, const rush_tensor *tensor) {
    return untrue(ctx, equals(ctx, in_bytes(ctx, tensor, element_count(ctx, &tensor->sizes)),
                              span_of(ctx, region_of(tensor))));
}

/* Whether each element of `source` is the target's own, or the one a fixed way further up. */
static const rush_expr *reads_ahead(lowering *ctx, const rush_tensor *target,
                                    const rush_tensor *source, const rush_expr *distance) {
    const rush_expr *alike = rush_truth(ctx->pool, true), *same = alike;
    if (target->sizes.rank != source->sizes.rank ||
        rush_dtype_size(target->dtype) != rush_dtype_size(source->dtype))
        return untrue(ctx, alike);
    for (int d = 0; d < target->sizes.rank; d++) {
        const rush_expr *size = target->sizes.at[d];
        const rush_expr *in_step = equals(ctx, target->strides.at[d], source->strides.at[d]);
        same = both(ctx, same, in_step);
        alike = both(ctx, alike,
                     both(ctx, equals(ctx, size, source->sizes.at[d]),
                          either(ctx, in_step, equals(ctx, size, integer(ctx, 1)))));
    }
    return both(ctx, alike,
                either(ctx, both(ctx, same, equals(ctx, distance, integer(ctx, 0))),
                       both(ctx, not_negative(ctx, distance), has_gaps(ctx, target))));
}

static const rush_expr *is_empty(lowering *ctx, const rush_tensor *tensor) {
    return equals(ctx, element_count(ctx, &tensor->sizes), integer(ctx, 0));
}

void rush_need_independence(lowering *ctx, const rush_tensor *target, const rush_tensor *source,
                            bool pointwise) {
    if (target->buffer != source->buffer) {
        /* No guard says how far apart two such inputs lie. */
        ctx->declined |= target->buffer->shared && source->buffer->shared;
        return;
    }
    const rush_expr *distance =
        minus(ctx, in_bytes(ctx, source, source->offset), in_bytes(ctx, target, target->offset));
    const rush_expr *fine =
        pointwise ? reads_ahead(ctx, target, source, distance) : rush_truth(ctx->pool, false);
    if (rush_is(fine, 1)) return;
    fine = either(ctx, fine, are_apart(ctx, region_of(target), region_of(source), distance));
    fine = either(ctx, fine, either(ctx, is_empty(ctx, target), is_empty(ctx, source)));
    if (example_value(ctx, either(ctx, has_gaps(ctx, target), has_gaps(ctx, source))))
        ctx->declined |= !decide(ctx, fine);
    else
        rush_need(ctx, fine);
}

/* Whether each dimension steps over all that lie inside it, so that no two elements coincide. */
static bool decide_nested(lowering *ctx, const rush_dims *sizes, const rush_dims *strides) {
    if (rush_is_gapless(ctx->pool, sizes, strides)) return true;
    int order[RUSH_MAX_RANK];
    rush_stride_order(ctx->trace, strides, order);
    const rush_expr *one = integer(ctx, 1), *span = one, *nested = rush_truth(ctx->pool, true);
    for (int k = sizes->rank - 1; k >= 0; k--) {
        const rush_expr *size = sizes->at[order[k]], *stride = strides->at[order[k]];
        nested =
            both(ctx, nested, either(ctx, at_most(ctx, size, one), at_most(ctx, span, stride)));
        span = plus(ctx, span, times(ctx, minus(ctx, size, one), stride));
    }
    return decide(ctx,
                  either(ctx, nested, equals(ctx, element_count(ctx, sizes), integer(ctx, 0))));
}

/* Whether each of the view's dimensions runs along one of the buffer's that no other does. */
static bool keeps_axes_apart(const rush_tensor *view) {
    uint32_t taken = 0;
    for (int d = 0; !view->flat && d < view->sizes.rank; d++) {
        const int axis = view->map->axis[d];
        if (rush_is(view->sizes.at[d], 1)) continue;
        if (axis == RUSH_NO_AXIS || taken >> axis & 1 || rush_is(view->strides.at[d], 0))
            return false;
        taken |= 1U << axis;
    }
    return !view->flat;
}

void rush_need_distinct_elements(lowering *ctx, const rush_tensor *target) {
    ctx->declined |=
        !decide_nested(ctx, &target->buffer->sizes, &target->buffer->strides) ||
        !(keeps_axes_apart(target) || decide_nested(ctx, &target->sizes, &target->strides));
}
