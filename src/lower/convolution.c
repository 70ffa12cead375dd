/* Convolution, its transpose and its gradients. A signal in one dimension is an image of one row.
 */
#include "lower/lowering.h"
#include "support/isa.h"

enum { IMAGE, CHANNEL, Y, X };

typedef struct {
    int64_t stride, padding, dilation;
} axis;

typedef struct {
    axis axes[2];
    int64_t groups;
    bool is_signal, is_transposed;
} settings;

static settings read_settings(lowering *ctx, bool is_signal) {
    settings read = {{{1, 0, 1}, {1, 0, 1}},
                     pinned(ctx, rush_arg_named(ctx, "groups")),
                     is_signal,
                     is_set(ctx, rush_arg_named(ctx, "transposed"))};
    const int first = (int)(rush_arg_named(ctx, "stride") - ctx->call->args);
    for (int k = is_signal; k < 2; k++)
        read.axes[k] =
            (axis){setting_at(ctx, first, k - is_signal), setting_at(ctx, first + 1, k - is_signal),
                   setting_at(ctx, first + 2, k - is_signal)};
    return read;
}

static rush_node *image_at(lowering *ctx, int position) {
    rush_node *x = input(ctx, position);
    return x->sizes.rank == 3 ? rush_insert_dim(ctx, x, Y, integer(ctx, 1)) : x;
}

static bool give_image(lowering *ctx, const settings *given, rush_node *x) {
    return give(ctx, rush_drop_dims(ctx, x, given->is_signal ? 1U << Y : 0));
}

static const rush_expr *convolved_size(lowering *ctx, const rush_expr *size, const rush_expr *taps,
                                       axis along) {
    const rush_expr *one = integer(ctx, 1);
    const rush_expr *reach = times(ctx, integer(ctx, along.dilation), minus(ctx, taps, one));
    const rush_expr *room = minus(ctx, plus(ctx, size, integer(ctx, 2 * along.padding - 1)), reach);
    if (!decide(ctx, both(ctx, not_negative(ctx, room), positive(ctx, size)))) ctx->declined = true;
    return plus(ctx, quotient(ctx, room, integer(ctx, along.stride)), one);
}

static rush_dims convolved_sizes(lowering *ctx, const rush_dims *image, const rush_dims *weights,
                                 const axis axes[2]) {
    rush_dims sizes = {4, {image->at[IMAGE], weights->at[0]}};
    for (int d = Y; d <= X; d++)
        sizes.at[d] = convolved_size(ctx, image->at[d], weights->at[d], axes[d - Y]);
    return sizes;
}

/* A CONVOLUTION or a FILTER_GRADIENT. */
static rush_node *slide(lowering *ctx, rush_op op, rush_node *x, rush_node *other,
                        const settings *given, const rush_dims *sizes) {
    const axis *axes = given->axes;
    int64_t attrs[] = {axes[0].stride,   axes[1].stride,   axes[0].padding, axes[1].padding,
                       axes[0].dilation, axes[1].dilation, given->groups};
    rush_node node = {.op = op,
                      .dtype = RUSH_F32,
                      .sizes = *sizes,
                      .inputs = (rush_node *[]){x, other},
                      .input_count = 2,
                      .attrs = attrs,
                      .attr_count = RUSH_COUNT_OF(attrs)};
    node.strides = rush_layout_of_result(ctx, op == RUSH_OP_FILTER_GRADIENT, sizes);
    return rush_emit(ctx->trace, &node);
}

/* Whether the weights suit a plain convolution of this many channels. */
static bool weights_fit(lowering *ctx, const rush_expr *channels, const rush_dims *weights,
                        int64_t group_count) {
    const rush_expr *groups = integer(ctx, group_count);
    return decide(ctx, positive(ctx, element_count(ctx, weights))) &&
           decide_equal(ctx, channels, times(ctx, weights->at[1], groups)) &&
           decide_equal(ctx, modulo(ctx, weights->at[0], groups), integer(ctx, 0));
}

/* The transpose -------------------------------------------------------------------------------- */

/* The results at one remainder modulo the stride are a plain convolution with some of the taps. */
typedef struct {
    int64_t last_tap, taps;
    int64_t skipped; /* elements of the input that no tap meets */
    axis plain;
} phase;

static phase phase_of(axis along, int64_t taps, int64_t first) {
    const int64_t stride = along.stride, first_tap = (first + along.padding) % stride;
    phase part = {.taps = (taps - first_tap + stride - 1) / stride};
    part.last_tap = first_tap + (part.taps - 1) * stride;
    const int64_t before = (part.taps - 1) * along.dilation - (first + along.padding) / stride;
    part.plain = (axis){1, RUSH_MAX(0, before), along.dilation};
    part.skipped = part.plain.padding - before;
    return part;
}

/* Filters and channels change places within each group. */
static rush_node *turned_weights(lowering *ctx, rush_node *weights, int64_t group_count) {
    const rush_expr *groups = integer(ctx, group_count);
    rush_dims sizes = weights->sizes;
    sizes.at[0] = times(ctx, groups, weights->sizes.at[1]);
    sizes.at[1] = quotient(ctx, weights->sizes.at[0], groups);
    weights = rush_split_dim(ctx, weights, 0, groups, sizes.at[1]);
    return rush_reshape(ctx->trace, rush_move_dim(ctx, weights, 2, 1), &sizes);
}

static rush_node *add_phase(lowering *ctx, rush_node *result, rush_node *x, rush_node *weights,
                            const settings *given, const int64_t firsts[2]) {
    rush_map taps = rush_map_identity(ctx->pool, &weights->sizes);
    rush_map place = rush_map_identity(ctx->pool, &result->sizes);
    settings plain = *given;
    for (int k = 0, d = Y; k < 2; k++, d++) {
        const int64_t stride = given->axes[k].stride;
        const phase part = phase_of(given->axes[k], weights->sizes.at[d]->value.i, firsts[k]);
        const rush_expr *count =
            quotient(ctx, plus(ctx, result->sizes.at[d], integer(ctx, stride - 1 - firsts[k])),
                     integer(ctx, stride));
        if (!part.taps || !decide(ctx, positive(ctx, count))) return result;
        rush_map_slice(ctx->pool, &taps, d, integer(ctx, part.last_tap), integer(ctx, part.taps),
                       integer(ctx, -stride));
        rush_map_slice(ctx->pool, &place, d, integer(ctx, firsts[k]), count, integer(ctx, stride));
        const rush_expr *skipped = integer(ctx, part.skipped);
        if (!decide(ctx, at_most(ctx, skipped, x->sizes.at[d]))) skipped = x->sizes.at[d];
        x = rush_narrow(ctx, x, d, skipped, minus(ctx, x->sizes.at[d], skipped));
        plain.axes[k] = part.plain;
    }
    rush_node *sums = slide(ctx, RUSH_OP_CONVOLUTION, x, rush_view(ctx->trace, weights, &taps),
                            &plain, &place.sizes);
    if (given->axes[0].stride * given->axes[1].stride == 1) return sums;
    return rush_update(ctx->trace, result, &place, sums);
}

/* The gradient that a plain convolution of an image with these sizes passes back from `x`. */
static rush_node *convolve_back(lowering *ctx, rush_node *x, rush_node *weights,
                                const settings *given, const rush_dims *sizes) {
    enum { LONGEST_STRIDE = 4 }; /* each phase is a node of its own */
    const axis *axes = given->axes;
    bool has_gaps = false;
    for (int d = Y; d <= X; d++) {
        const axis *along = &axes[d - Y];
        if (!rush_is_constant(weights->sizes.at[d]) || along->stride > LONGEST_STRIDE ||
            (along->stride > 1 && along->dilation > 1))
            return NULL;
        has_gaps |= weights->sizes.at[d]->value.i < along->stride;
    }
    weights = turned_weights(ctx, weights, given->groups);
    rush_node *result = rush_blank(ctx, RUSH_F32, sizes);
    if (has_gaps) {
        const rush_map whole = rush_map_identity(ctx->pool, sizes);
        result = rush_update(ctx->trace, result, &whole, constant(ctx, 0));
    }
    for (int64_t i = 0; i < axes[0].stride * axes[1].stride; i++)
        result = add_phase(ctx, result, x, weights, given,
                           (int64_t[]){i / axes[1].stride, i % axes[1].stride});
    return result;
}

/* Whether one pixel spreads over the whole result, as in the first layer of a generator. */
static bool spreads_one_pixel(const rush_node *x, const rush_node *weights, const settings *given,
                              const rush_dims *sizes) {
    for (int d = Y; d <= X; d++)
        if (!rush_is(x->sizes.at[d], 1) || sizes->at[d] != weights->sizes.at[d] ||
            given->axes[d - Y].padding || given->axes[d - Y].dilation != 1)
            return false;
    return given->groups == 1;
}

static rush_node *spread_pixel(lowering *ctx, rush_node *x, rush_node *weights,
                               const rush_dims *sizes) {
    const rush_dims matrix = {2,
                              {weights->sizes.at[0], rush_count_over(ctx, &weights->sizes, ~1U)}};
    rush_node *sums = rush_matmul_of(ctx, rush_drop_dims(ctx, x, 1U << Y | 1U << X),
                                     rush_reshape(ctx->trace, weights, &matrix));
    return rush_reshape(ctx->trace, sums, sizes);
}

static rush_node *transposed_convolution(lowering *ctx, rush_node *x, rush_node *weights,
                                         const settings *given) {
    enum { OUTPUT_PADDING = 7 };
    rush_dims sizes = {4,
                       {x->sizes.at[IMAGE],
                        times(ctx, weights->sizes.at[1], integer(ctx, given->groups)),
                        integer(ctx, 1)}};
    if (!decide_equal(ctx, x->sizes.at[CHANNEL], weights->sizes.at[0]) ||
        !weights_fit(ctx, sizes.at[CHANNEL], &weights->sizes, given->groups))
        return NULL;
    for (int k = given->is_signal; k < 2; k++) {
        const axis *along = &given->axes[k];
        const int64_t rest = setting_at(ctx, OUTPUT_PADDING, k - given->is_signal) + 1 -
                             2 * along->padding - along->stride - along->dilation;
        sizes.at[Y + k] =
            plus(ctx, times(ctx, x->sizes.at[Y + k], integer(ctx, along->stride)),
                 plus(ctx, times(ctx, weights->sizes.at[Y + k], integer(ctx, along->dilation)),
                      integer(ctx, rest)));
        if (!decide(ctx, positive(ctx, lesser(ctx, sizes.at[Y + k], x->sizes.at[Y + k]))))
            return NULL;
    }
    if (spreads_one_pixel(x, weights, given, &sizes)) return spread_pixel(ctx, x, weights, &sizes);
    return convolve_back(ctx, x, weights, given, &sizes);
}

/* The operators -------------------------------------------------------------------------------- */

static bool takes(lowering *ctx, int position) {
    const rush_tensor *x = tensor_at(ctx, position);
    return x->dtype == RUSH_F32 && x->sizes.rank >= 3 && x->sizes.rank <= 4;
}

/* Each group copies its window. With a stride and one vector of filters, that is a third of the
 * work, and eager reads an image with the channels last in place. */
static bool windows_are_slower(lowering *ctx, const rush_node *weights, const settings *given) {
    enum { VECTOR = 16, MOST_COPIED = 1 << 18 };
    const rush_tensor *x = tensor_at(ctx, 0);
    return rush_current_isa() == RUSH_ISA_AVX512 && given->groups > 1 && !given->is_transposed &&
           given->axes[0].stride * given->axes[1].stride > 1 && rush_has_channels_last(x) &&
           rush_is(weights->sizes.at[0], VECTOR * given->groups) &&
           rush_typical(weights->sizes.at[CHANNEL]) >= VECTOR &&
           rush_host_is_quicker(ctx, element_count(ctx, &x->sizes), MOST_COPIED);
}

static bool lower_convolution(lowering *ctx) {
    enum { BIAS = 2 };
    if (!takes(ctx, 0)) return false;
    const settings given = read_settings(ctx, tensor_at(ctx, 0)->sizes.rank == 3);
    rush_node *x = image_at(ctx, 0), *weights = image_at(ctx, 1), *result = NULL;
    if (windows_are_slower(ctx, weights, &given)) return false;
    if (given.is_transposed) {
        result = transposed_convolution(ctx, x, weights, &given);
    } else if (weights_fit(ctx, x->sizes.at[CHANNEL], &weights->sizes, given.groups)) {
        const rush_dims sizes = convolved_sizes(ctx, &x->sizes, &weights->sizes, given.axes);
        if (!ctx->declined) result = slide(ctx, RUSH_OP_CONVOLUTION, x, weights, &given, &sizes);
    }
    if (!result || ctx->declined) return false;
    if (has(ctx, BIAS)) {
        rush_node *bias = operand(ctx, BIAS);
        if (!rush_decide_same_sizes(ctx, &bias->sizes,
                                    &(rush_dims){1, {result->sizes.at[CHANNEL]}}))
            return false;
        result = add(ctx, result, rush_along(ctx, bias, CHANNEL, 4));
    }
    return give_image(ctx, &given, result);
}

/* Each phase of a stride copies its window, and then its results. In small groups that is most of
 * the work, and eager's kernels for 3 x 3 filters need neither. Ours still pay in planes that
 * this block has computed, since they let it put the channels last. */
static bool phases_are_slower(lowering *ctx, const rush_node *weights, const settings *given) {
    enum { MOST_COPIED = 1 << 18 };
    const rush_tensor *x = tensor_at(ctx, 1);
    return given->groups > 1 && !given->is_transposed &&
           given->axes[0].stride * given->axes[1].stride > 1 && rush_is(weights->sizes.at[Y], 3) &&
           rush_is(weights->sizes.at[X], 3) &&
           (rush_has_channels_last(x) || x->buffer->input >= 0) &&
           rush_host_is_quicker(ctx, element_count(ctx, &x->sizes), MOST_COPIED);
}

/* For a transposed convolution, the image and the gradient of its result change places. */
static bool lower_convolution_backward(lowering *ctx) {
    if (!takes(ctx, 1)) return false;
    compute_in(ctx, RUSH_F32);
    const settings given = read_settings(ctx, tensor_at(ctx, 1)->sizes.rank == 3);
    rush_node *gradient = image_at(ctx, 0), *x = image_at(ctx, 1), *weights = image_at(ctx, 2);
    rush_node *image = given.is_transposed ? gradient : x;
    rush_node *convolved = given.is_transposed ? x : gradient;
    if (!decide(ctx, positive(ctx, x->sizes.at[IMAGE])) ||
        phases_are_slower(ctx, weights, &given) ||
        !weights_fit(ctx, image->sizes.at[CHANNEL], &weights->sizes, given.groups))
        return false;
    const rush_dims sizes = convolved_sizes(ctx, &image->sizes, &weights->sizes, given.axes);
    if (ctx->declined || !rush_decide_same_sizes(ctx, &convolved->sizes, &sizes)) return false;
    rush_node *of_input = x;
    if (ctx->call->results[0].kind == RUSH_ARG_TENSOR)
        of_input = given.is_transposed
                       ? slide(ctx, RUSH_OP_CONVOLUTION, gradient, weights, &given, &sizes)
                       : convolve_back(ctx, gradient, weights, &given, &x->sizes);
    const uint32_t others = all_dims(4) & ~(1U << CHANNEL);
    return of_input && give_image(ctx, &given, of_input) &&
           give_image(
               ctx, &given,
               slide(ctx, RUSH_OP_FILTER_GRADIENT, image, convolved, &given, &weights->sizes)) &&
           give(ctx, rush_drop_dims(ctx, sum_over(ctx, gradient, others), others));
}

const lowering_row rush_convolution_lowerings[] = {
    {"convolution", lower_convolution, 0, 0},
    {"convolution_backward", lower_convolution_backward, 0, 0},
    {0},
};
