/* Whole layers that eager runs as one operator in inference: LSTM, attention and the encoder. */
#include <math.h>

#include "lower/lowering.h"

static bool has_sizes(lowering *ctx, const rush_node *x, const rush_dims *sizes) {
    if (x->dtype != RUSH_F32 || !rush_decide_same_sizes(ctx, &x->sizes, sizes))
        ctx->declined = true;
    return !ctx->declined;
}

/* Rows times the transposed weights at `position`. */
static rush_node *project(lowering *ctx, rush_node *rows, int position) {
    rush_node *weights = input(ctx, position);
    if (weights->sizes.rank != 2 || weights->dtype != RUSH_F32) ctx->declined = true;
    return ctx->declined ? rows : rush_matmul_of(ctx, rows, rush_move_dim(ctx, weights, 1, 0));
}

/* The vector at `position`, which has an element for each of the columns. */
static rush_node *per_column(lowering *ctx, const rush_node *rows, int position) {
    rush_node *vector = input(ctx, position);
    return has_sizes(ctx, vector, &(rush_dims){1, {rows->sizes.at[1]}}) ? vector : constant(ctx, 0);
}

static rush_node *linear(lowering *ctx, rush_node *rows, int position) {
    rows = project(ctx, rows, position);
    return add(ctx, rows, per_column(ctx, rows, position + 1));
}

/* The first two of three dimensions as one. */
static rush_node *as_rows(lowering *ctx, rush_node *x) {
    const rush_expr *const *sizes = x->sizes.at;
    return rush_reshape(ctx->trace, x, &(rush_dims){2, {times(ctx, sizes[0], sizes[1]), sizes[2]}});
}

static bool is_sequence(lowering *ctx, const rush_node *x) {
    return x->dtype == RUSH_F32 && x->sizes.rank == 3 &&
           decide(ctx, positive(ctx, element_count(ctx, &x->sizes)));
}

/* LSTM ----------------------------------------------------------------------------------------- */

enum { LONGEST_UNROLLED = 512 };

static bool lower_lstm_layer(lowering *ctx) {
    enum { OF_INPUT = 1, OF_STATE, BIASES, HIDDEN = 5, CELL, REVERSE, BATCH_SIZES, MODE };
    enum { LSTM_MODE = 2, GATES = 4, WORKSPACE = 3 };
    rush_node *x = input(ctx, 0), *hidden = input(ctx, HIDDEN), *cell = input(ctx, CELL);
    if (!is_sequence(ctx, x) || !rush_is_constant(x->sizes.at[0]) ||
        x->sizes.at[0]->value.i > LONGEST_UNROLLED || rush_arg_at(ctx, BATCH_SIZES)->count ||
        pinned(ctx, rush_arg_at(ctx, MODE)) != LSTM_MODE ||
        ctx->call->results[WORKSPACE].kind != RUSH_ARG_NONE)
        return false;
    const rush_expr *batch = x->sizes.at[1];
    const rush_expr *width = integer(ctx, pinned(ctx, rush_arg_named(ctx, "hidden_size")));
    const rush_dims state = {2, {batch, width}};
    const rush_dims gate_sizes = {2, {batch, times(ctx, integer(ctx, GATES), width)}};
    if (!has_sizes(ctx, hidden, &state) || !has_sizes(ctx, cell, &state)) return false;
    rush_node *driven = project(ctx, as_rows(ctx, x), OF_INPUT), *bias = constant(ctx, 0);
    if (is_set(ctx, rush_arg_named(ctx, "has_biases")))
        bias = add(ctx, per_column(ctx, driven, BIASES), per_column(ctx, driven, BIASES + 1));
    const int length = (int)x->sizes.at[0]->value.i;
    rush_node **outputs = RUSH_NEW(&ctx->trace->arena, rush_node *, length);
    for (int step = 0; step < length; step++) {
        const int time = flag_at(ctx, REVERSE) ? length - 1 - step : step;
        rush_node *own = rush_narrow(ctx, driven, 0, times(ctx, integer(ctx, time), batch), batch);
        rush_node *sums = project(ctx, hidden, OF_STATE), *gates[GATES];
        if (!has_sizes(ctx, own, &gate_sizes) || !has_sizes(ctx, sums, &gate_sizes)) return false;
        rush_node *terms[] = {own, sums, expand(ctx, bias, &gate_sizes)};
        for (int k = 0; k < GATES; k++) {
            rush_node *parts[3];
            for (int i = 0; i < 3; i++)
                parts[i] = rush_narrow(ctx, terms[i], 1, times(ctx, integer(ctx, k), width), width);
            gates[k] = add(ctx, add(ctx, parts[0], parts[1]), parts[2]);
        }
        cell = mul_add(ctx, rush_sigmoid(ctx, gates[0]), tanh_of(ctx, gates[2]),
                       mul(ctx, rush_sigmoid(ctx, gates[1]), cell));
        hidden = mul(ctx, rush_sigmoid(ctx, gates[3]), tanh_of(ctx, cell));
        outputs[time] = rush_insert_dim(ctx, hidden, 0, integer(ctx, 1));
    }
    give(ctx, rush_concat(ctx->trace, outputs, length, 0));
    give(ctx, hidden);
    give(ctx, cell);
    return give(ctx, cell); /* in the place of the workspace */
}

/* Attention ------------------------------------------------------------------------------------ */

/* Whether each score is hidden. Eager reads any mask as bool. NULL if it does not fit. */
static rush_node *hidden_scores(lowering *ctx, const rush_dims *scores) {
    enum { BY_POSITION, BY_KEY };
    rush_node *mask = rush_arg_as(ctx, rush_arg_named(ctx, "mask"), RUSH_BOOL);
    const rush_arg *type = rush_arg_named(ctx, "mask_type");
    if (type->kind != RUSH_ARG_NUMBER) return NULL;
    const int64_t kind = pinned(ctx, type);
    const rush_dims sizes =
        kind == BY_KEY ? (rush_dims){2, {scores->at[0], scores->at[3]}} : *scores;
    if (kind == BY_POSITION || !rush_decide_same_sizes(ctx, &mask->sizes, &sizes)) return NULL;
    for (int d = 1; kind == BY_KEY && d < 3; d++)
        mask = rush_insert_dim(ctx, mask, d, integer(ctx, 1));
    return mask;
}

/* Self-attention among the rows of a sequence with these sizes. The weights of the projections
 * begin at `position`. Sets `*weights` to the softmax, unless that is NULL. */
static rush_node *attend(lowering *ctx, rush_node *rows, const rush_dims *sizes, int position,
                         rush_node **weights) {
    const rush_expr *heads = integer(ctx, pinned(ctx, rush_arg_at(ctx, position - 1)));
    const rush_expr *width = sizes->at[2], *features = quotient(ctx, width, heads);
    rush_node *all = linear(ctx, rows, position), *parts[3];
    if (!decide_equal(ctx, number_at(ctx, position - 2), width) ||
        !decide_equal(ctx, times(ctx, heads, features), width) ||
        !has_sizes(ctx, all,
                   &(rush_dims){2, {rows->sizes.at[0], times(ctx, integer(ctx, 3), width)}}))
        return NULL;
    for (int k = 0; k < 3; k++) {
        rush_node *part = rush_narrow(ctx, all, 1, times(ctx, integer(ctx, k), width), width);
        part = rush_split_dim(ctx, part, 1, heads, features);
        parts[k] =
            rush_move_dim(ctx, rush_split_dim(ctx, part, 0, sizes->at[0], sizes->at[1]), 2, 1);
    }
    const rush_expr *scale =
        ratio(ctx, real(ctx, 1), rush_expr1(ctx->pool, RUSH_EXPR_SQRT, features));
    const bool masked = rush_arg_named(ctx, "mask")->kind == RUSH_ARG_TENSOR;
    rush_node *mixed;
    if (masked || weights) {
        rush_node *scores = rush_matmul_of(ctx, parts[0], rush_move_dim(ctx, parts[1], 3, 2));
        rush_node *hidden = masked ? hidden_scores(ctx, &scores->sizes) : NULL;
        if (masked && !hidden) return NULL;
        scores = mul(ctx, scores, value_of(ctx, scale));
        if (masked) scores = where(ctx, hidden, constant(ctx, -INFINITY), scores);
        scores = rush_softmax_over(ctx, scores, 1U << 3);
        if (weights) *weights = scores;
        mixed = rush_matmul_of(ctx, scores, parts[2]);
    } else {
        mixed = rush_emit(ctx->trace,
                          &(rush_node){.op = RUSH_OP_ATTENTION,
                                       .dtype = RUSH_F32,
                                       .sizes = parts[0]->sizes,
                                       .strides = rush_dense_strides(ctx->pool, &parts[0]->sizes,
                                                                     (int[]){0, 2, 1, 3}),
                                       .inputs = parts,
                                       .input_count = 3,
                                       .exprs = &scale,
                                       .expr_count = 1,
                                       .attrs = (int64_t[]){false, false},
                                       .attr_count = 2});
    }
    mixed = rush_reshape(ctx->trace, rush_move_dim(ctx, mixed, 1, 2), &rows->sizes);
    mixed = linear(ctx, mixed, position + 2);
    return has_sizes(ctx, mixed, &rows->sizes) ? mixed : NULL;
}

static bool lower_multi_head_attention(lowering *ctx) {
    enum { PROJECTIONS = 5 };
    rush_node *x = input(ctx, 0), *weights = x;
    if (tensor_at(ctx, 1) != tensor_at(ctx, 0) || tensor_at(ctx, 2) != tensor_at(ctx, 0) ||
        !is_sequence(ctx, x))
        return false;
    const bool gives_weights = is_set(ctx, rush_arg_named(ctx, "need_weights"));
    rush_node *rows =
        attend(ctx, as_rows(ctx, x), &x->sizes, PROJECTIONS, gives_weights ? &weights : NULL);
    if (!rows) return false;
    if (gives_weights && is_set(ctx, rush_arg_named(ctx, "average_attn_weights")))
        weights = rush_drop_dims(ctx, rush_mean_over(ctx, weights, 1U << 1), 1U << 1);
    return give(ctx, rush_reshape(ctx->trace, rows, &x->sizes)) && give(ctx, weights);
}

static rush_node *normalized(lowering *ctx, rush_node *rows, int position) {
    return add(ctx,
               mul(ctx, rush_standardized(ctx, rows, 1U << 1), per_column(ctx, rows, position)),
               per_column(ctx, rows, position + 1));
}

static bool lower_encoder_layer(lowering *ctx) {
    enum {
        PROJECTIONS = 3,
        USE_GELU = 7,
        NORM_FIRST,
        FIRST_NORM = 10,
        SECOND_NORM = 12,
        UP = 14,
        DOWN = 16
    };
    rush_node *source = input(ctx, 0);
    if (!is_sequence(ctx, source)) return false;
    const bool norm_first = flag_at(ctx, NORM_FIRST);
    rush_node *x = as_rows(ctx, source);
    rush_node *y = attend(ctx, norm_first ? normalized(ctx, x, FIRST_NORM) : x, &source->sizes,
                          PROJECTIONS, NULL);
    if (!y) return false;
    x = add(ctx, y, x);
    if (!norm_first) x = normalized(ctx, x, FIRST_NORM);
    y = linear(ctx, norm_first ? normalized(ctx, x, SECOND_NORM) : x, UP);
    y = linear(ctx, flag_at(ctx, USE_GELU) ? rush_gelu(ctx, y) : max_of(ctx, y, constant(ctx, 0)),
               DOWN);
    if (!has_sizes(ctx, y, &x->sizes)) return false;
    x = add(ctx, y, x);
    if (!norm_first) x = normalized(ctx, x, SECOND_NORM);
    return give(ctx, rush_reshape(ctx->trace, x, &source->sizes));
}

const lowering_row rush_layer_lowerings[] = {
    {"mkldnn_rnn_layer", lower_lstm_layer, FLOATS_ONLY, 0},
    {"_native_multi_head_attention", lower_multi_head_attention, FLOATS_ONLY, 0},
    {"_transformer_encoder_layer_fwd", lower_encoder_layer, FLOATS_ONLY, 0},
    {0},
};
