/* Convolution, its transpose and its gradients. A signal in one dimension is an image of one row.
 */
#include "lower/lowering.h"

enum { IMAGE, CHANNEL, Y, X };

/* With a stride our gradients compute a margin that is thrown away, and large ones lose by it. */
enum { MOST_STRIDED_TERMS = 1 << 26 };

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

/* `like` is the tensor whose layout the result takes, or NULL. */
static rush_node *convolve(lowering *ctx, rush_node *x, rush_node *weights, const axis axes[2],
                           int64_t groups, const rush_array *like) {
    int64_t attrs[] = {axes[0].stride,   axes[1].stride,   axes[0].padding, axes[1].padding,
                       axes[0].dilation, axes[1].dilation, groups};
    rush_node node = {.op = RUSH_OP_CONVOLUTION,
                      .dtype = RUSH_F32,
                      .sizes = convolved_sizes(ctx, &x->sizes, &weights->sizes, axes),
                      .inputs = (rush_node *[]){x, weights},
                      .input_count = 2,
                      .attrs = attrs,
                      .attr_count = RUSH_COUNT_OF(attrs)};
    if (ctx->declined) return x;
    if (like) node.strides = rush_layout_like(ctx->trace, ctx->call, &node.sizes, like);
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
    int64_t first, count; /* of the results */
    int64_t last_tap, taps;
    int64_t skipped; /* results of the plain convolution that come before the first */
    axis plain;
} phase;

static phase phase_of(axis along, int64_t taps, int64_t given, int64_t wanted, int64_t first) {
    const int64_t stride = along.stride, first_tap = (first + along.padding) % stride;
    phase part = {.first = first,
                  .count = (wanted - first + stride - 1) / stride,
                  .taps = (taps - first_tap + stride - 1) / stride};
    part.last_tap = first_tap + (part.taps - 1) * stride;
    const int64_t lead = (first + along.padding) / stride;
    const int64_t before = (part.taps - 1) * along.dilation - lead;
    const int64_t after = part.count + lead - given;
    part.plain = (axis){1, RUSH_MAX(0, RUSH_MAX(before, after)), along.dilation};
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
                            const settings *given, const phase parts[2]) {
    rush_map taps = rush_map_identity(ctx->pool, &weights->sizes);
    rush_map place = rush_map_identity(ctx->pool, &result->sizes);
    for (int d = Y; d <= X; d++) {
        const phase *part = &parts[d - Y];
        const int64_t stride = given->axes[d - Y].stride;
        if (!part->taps || !part->count) return result;
        rush_map_slice(ctx->pool, &taps, d, integer(ctx, part->last_tap), integer(ctx, part->taps),
                       integer(ctx, -stride));
        rush_map_slice(ctx->pool, &place, d, integer(ctx, part->first), integer(ctx, part->count),
                       integer(ctx, stride));
    }
    rush_node *sums = convolve(ctx, x, rush_view(ctx->trace, weights, &taps),
                               (axis[]){parts[0].plain, parts[1].plain}, given->groups, NULL);
    if (ctx->declined) return result;
    for (int d = Y; d <= X; d++)
        sums = rush_narrow(ctx, sums, d, integer(ctx, parts[d - Y].skipped), place.sizes.at[d]);
    if (rush_map_is_identity(&place, &result->sizes)) return sums;
    return rush_update(ctx->trace, result, &place, sums);
}

/* The gradient that a plain convolution of an image with these sizes passes back from `x`. */
static rush_node *convolve_back(lowering *ctx, rush_node *x, rush_node *weights,
                                const settings *given, const rush_dims *sizes) {
    enum { LONGEST_STRIDE = 4 }; /* each phase is a node of its own */
    const axis *axes = given->axes;
    for (int d = Y; d <= X; d++) {
        const axis *along = &axes[d - Y];
        if (!rush_is_constant(x->sizes.at[d]) || !rush_is_constant(sizes->at[d]) ||
            !rush_is_constant(weights->sizes.at[d]) || along->stride > LONGEST_STRIDE ||
            (along->stride > 1 && along->dilation > 1))
            return NULL;
    }
    weights = turned_weights(ctx, weights, given->groups);
    rush_node *result = zeros(ctx, RUSH_F32, sizes);
    for (int64_t i = 0; i < axes[0].stride * axes[1].stride; i++) {
        const int64_t firsts[] = {i / axes[1].stride, i % axes[1].stride};
        phase parts[2];
        for (int k = 0; k < 2; k++)
            parts[k] = phase_of(axes[k], weights->sizes.at[Y + k]->value.i,
                                x->sizes.at[Y + k]->value.i, sizes->at[Y + k]->value.i, firsts[k]);
        result = add_phase(ctx, result, x, weights, given, parts);
    }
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
    }
    if (spreads_one_pixel(x, weights, given, &sizes)) return spread_pixel(ctx, x, weights, &sizes);
    return convolve_back(ctx, x, weights, given, &sizes);
}

/* The operators -------------------------------------------------------------------------------- */

static bool takes(lowering *ctx, int position) {
    const rush_tensor *x = tensor_at(ctx, position);
    return x->dtype == RUSH_F32 && x->sizes.rank >= 3 && x->sizes.rank <= 4;
}

static bool lower_convolution(lowering *ctx) {
    enum { BIAS = 2 };
    if (!takes(ctx, 0)) return false;
    const settings given = read_settings(ctx, tensor_at(ctx, 0)->sizes.rank == 3);
    rush_node *x = image_at(ctx, 0), *weights = image_at(ctx, 1), *result = NULL;
    if (given.is_transposed)
        result = transposed_convolution(ctx, x, weights, &given);
    else if (weights_fit(ctx, x->sizes.at[CHANNEL], &weights->sizes, given.groups))
        result = convolve(ctx, x, weights, given.axes, given.groups,
                          given.is_signal ? NULL : &ctx->call->results[0].example);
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

/* Each channel is an image whose channels are the batch, and the gradient gives the filters. */
static rush_node *gradient_of_weights(lowering *ctx, rush_node *gradient, rush_node *x,
                                      const rush_dims *sizes, const axis axes[2]) {
    const axis swapped[] = {{axes[0].dilation, axes[0].padding, axes[0].stride},
                            {axes[1].dilation, axes[1].padding, axes[1].stride}};
    rush_node *sums = convolve(ctx, rush_move_dim(ctx, x, CHANNEL, IMAGE),
                               rush_move_dim(ctx, gradient, CHANNEL, IMAGE), swapped, 1, NULL);
    for (int d = Y; d <= X && !ctx->declined; d++)
        sums = rush_narrow(ctx, sums, d, integer(ctx, 0), sizes->at[d]);
    return rush_move_dim(ctx, sums, CHANNEL, IMAGE);
}

static bool lower_convolution_backward(lowering *ctx) {
    if (!takes(ctx, 1)) return false;
    compute_in(ctx, RUSH_F32);
    const settings given = read_settings(ctx, tensor_at(ctx, 1)->sizes.rank == 3);
    rush_node *gradient = image_at(ctx, 0), *x = image_at(ctx, 1), *weights = image_at(ctx, 2);
    if (given.is_transposed || given.groups != 1 ||
        !decide(ctx, positive(ctx, x->sizes.at[IMAGE])) ||
        !weights_fit(ctx, x->sizes.at[CHANNEL], &weights->sizes, 1))
        return false;
    const rush_dims sizes = convolved_sizes(ctx, &x->sizes, &weights->sizes, given.axes);
    if (ctx->declined || !rush_decide_same_sizes(ctx, &gradient->sizes, &sizes)) return false;
    const rush_expr *terms = times(ctx, element_count(ctx, &sizes),
                                   rush_count_over(ctx, &weights->sizes, ~(1U << IMAGE)));
    if (given.axes[0].stride * given.axes[1].stride > 1 &&
        rush_host_is_quicker(ctx, terms, MOST_STRIDED_TERMS))
        return false;
    rush_node *of_input = x;
    if (ctx->call->results[0].kind == RUSH_ARG_TENSOR)
        of_input = convolve_back(ctx, gradient, weights, &given, &x->sizes);
    const uint32_t others = all_dims(4) & ~(1U << CHANNEL);
    return of_input && give_image(ctx, &given, of_input) &&
           give_image(ctx, &given,
                      gradient_of_weights(ctx, gradient, x, &weights->sizes, given.axes)) &&
           give(ctx, rush_drop_dims(ctx, sum_over(ctx, gradient, others), others));
}

const lowering_row rush_convolution_lowerings[] = {
    {"convolution", lower_convolution, 0, 0},
    {"convolution_backward", lower_convolution_backward, 0, 0},
    {0},
};
