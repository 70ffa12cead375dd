/* Matrix products and attention. */
#include <math.h>

#include "lower/lowering.h"
#include "support/isa.h"

/* Beyond this many multiplications eager's 16-bit kernels beat a detour through f32. */
#define MOST_NARROW_PRODUCTS (1 << 18)

/* Up to this many, eager keeps subnormals, which the CPU's bf16 instruction takes for zeros. */
#define MOST_EXACT_BF16_PRODUCTS (16 * 16 * 16)

/* Beyond this many scores per head eager's tiled gradient beats one that stores them all. */
#define MOST_STORED_SCORES (256 * 256)

/* Matrix products ------------------------------------------------------------------------------ */

static rush_node *transposed(lowering *ctx, rush_node *x) {
    return rush_move_dim(ctx, x, x->sizes.rank - 1, x->sizes.rank - 2);
}

/* The sizes that `b` must have for the product to exist. */
static rush_dims right_sizes(const rush_node *a, const rush_node *b) {
    const int last = a->sizes.rank - 1;
    rush_dims right = a->sizes;
    right.at[last - 1] = a->sizes.at[last];
    right.at[last] = b->sizes.at[last];
    return right;
}

static rush_node *matmul(lowering *ctx, rush_node *a, rush_node *b, bool in_bf16) {
    int last = a->sizes.rank - 1;
    rush_dims right = right_sizes(a, b), sizes = a->sizes;
    sizes.at[last] = b->sizes.at[last];
    if (!rush_decide_same_sizes(ctx, &b->sizes, &right)) ctx->declined = true;
    if (ctx->declined) return zeros(ctx, a->dtype, &sizes);
    rush_node node = {.op = RUSH_OP_MATMUL,
                      .dtype = a->dtype,
                      .sizes = sizes,
                      .inputs = (rush_node *[]){a, expand(ctx, b, &right)},
                      .input_count = 2,
                      .attrs = (int64_t[]){true},
                      .attr_count = in_bf16};
    return rush_emit(ctx->trace, &node);
}

rush_node *rush_matmul_of(lowering *ctx, rush_node *a, rush_node *b) {
    return matmul(ctx, a, b, false);
}

static bool is_tiny(const rush_expr *size) {
    enum { LONGEST_SPELLED = 4 };
    return rush_is_constant(size) && size->value.i >= 1 && size->value.i <= LONGEST_SPELLED;
}

/* Term by term, so that a batch of small matrices fills the lanes and fuses with its neighbours. */
static rush_node *spelled_product(lowering *ctx, rush_node *a, rush_node *b) {
    const int last = a->sizes.rank - 1;
    const rush_expr *one = integer(ctx, 1);
    const rush_dims right = right_sizes(a, b);
    if (!rush_decide_same_sizes(ctx, &b->sizes, &right)) return NULL;
    rush_node *sum = constant(ctx, 0);
    for (int64_t k = 0; k < a->sizes.at[last]->value.i; k++)
        sum = mul_add(ctx, rush_narrow(ctx, a, last, integer(ctx, k), one),
                      rush_narrow(ctx, b, last - 1, integer(ctx, k), one), sum);
    return sum;
}

/* The instruction takes pairs of terms, so b can be read in place if its columns are contiguous. */
static bool suits_bf16_instruction(lowering *ctx, const rush_tensor *b, const rush_expr *products) {
    return ctx->dtype == RUSH_BF16 && !ctx->trace->graph->standalone &&
           rush_isa_multiplies_bf16() &&
           rush_is(b->strides.at[RUSH_MAX(0, b->sizes.rank - 2)], 1) &&
           !decide(ctx, at_most(ctx, products, integer(ctx, MOST_EXACT_BF16_PRODUCTS)));
}

/* With AVX2 alone eager takes a 16-bit product row by row, which is quick only for one row against
 * contiguous columns. */
static bool eager_multiplies_well(const rush_node *a, const rush_tensor *b) {
    if (rush_current_isa() != RUSH_ISA_AVX2 || b->sizes.rank == 1) return true;
    return rush_is(a->sizes.at[a->sizes.rank - 2], 1) &&
           rush_is(b->strides.at[b->sizes.rank - 2], 1);
}

/* The product of the matrix at `position` and the matrix or vector after it. */
static rush_node *product_at(lowering *ctx, int position) {
    if (rush_arg_named(ctx, "out_dtype")->kind != RUSH_ARG_NONE) return NULL;
    rush_node *a = operand(ctx, position), *b = operand(ctx, position + 1);
    bool is_vector = b->sizes.rank == 1;
    if (is_vector) b = rush_insert_dim(ctx, b, 1, integer(ctx, 1));
    const int last = a->sizes.rank - 1;
    const rush_expr *rows = a->sizes.at[last - 1], *terms = a->sizes.at[last];
    if (is_vector && is_tiny(rows) && !is_tiny(terms) && decide_equal(ctx, terms, b->sizes.at[0]))
        return rush_drop_dims(ctx, sum_over(ctx, mul(ctx, a, transposed(ctx, b)), 1U << 1),
                              1U << 1);
    if (rush_is(terms, 1) ||
        (is_tiny(terms) && is_tiny(b->sizes.at[last]) && (is_vector || is_tiny(rows)))) {
        rush_node *product = spelled_product(ctx, a, b);
        return product ? rush_drop_dims(ctx, product, is_vector ? 1U << 1 : 0) : NULL;
    }
    const rush_expr *products =
        times(ctx, element_count(ctx, &a->sizes), b->sizes.at[b->sizes.rank - 1]);
    const bool in_bf16 = suits_bf16_instruction(ctx, tensor_at(ctx, position + 1), products);
    if (!in_bf16 && rush_is_narrow(ctx->dtype) &&
        eager_multiplies_well(a, tensor_at(ctx, position + 1)) &&
        rush_host_is_quicker(ctx, products, MOST_NARROW_PRODUCTS))
        return NULL;
    return rush_drop_dims(ctx, matmul(ctx, a, b, in_bf16), is_vector ? 1U << 1 : 0);
}

static bool lower_mm(lowering *ctx) { return give(ctx, product_at(ctx, 0)); }

static rush_node *scaled(lowering *ctx, rush_node *x, int position) {
    return is_always(number_at(ctx, position), 1) ? x : mul(ctx, x, unrounded(ctx, position));
}

/* For the arguments (self, left, right, beta, alpha). A factor of zero also silences NaN. */
static bool give_with_addend(lowering *ctx, rush_node *product) {
    if (!product || tensor_at(ctx, 0)->sizes.rank > product->sizes.rank) return false;
    if (decide(ctx, equals(ctx, number_at(ctx, 4), integer(ctx, 0)))) return false;
    rush_node *addend = expand(ctx, operand(ctx, 0), &product->sizes);
    product = scaled(ctx, product, 4);
    if (decide(ctx, equals(ctx, number_at(ctx, 3), integer(ctx, 0)))) return give(ctx, product);
    return give(ctx, add(ctx, product, scaled(ctx, addend, 3)));
}

static bool lower_addmm(lowering *ctx) { return give_with_addend(ctx, product_at(ctx, 1)); }

static bool lower_dot(lowering *ctx) {
    rush_node *a = operand(ctx, 0), *b = operand(ctx, 1);
    return rush_decide_same_sizes(ctx, &a->sizes, &b->sizes) &&
           give(ctx, rush_drop_dims(ctx, sum_over(ctx, mul(ctx, a, b), 1), 1));
}

/* Attention ------------------------------------------------------------------------------------ */

enum { BATCH, HEADS, POSITIONS, FEATURES };

typedef struct {
    rush_node *query, *key, *value, *mask; /* the mask may be NULL */
    const rush_expr *scale;
    const rush_expr *group; /* how many query heads share one head of keys */
    bool is_causal;
} attention;

/* The query is the argument at `position`, and the key and the value follow it. */
static bool read_attention(lowering *ctx, int position, attention *out) {
    if (ctx->dtype != RUSH_F32) return false;
    rush_node *query = input(ctx, position), *key = input(ctx, position + 1),
              *value = input(ctx, position + 2);
    const rush_expr *const *sizes = query->sizes.at;
    const rush_expr *key_heads = key->sizes.at[HEADS], *keys = key->sizes.at[POSITIONS];
    rush_dims key_sizes = {4, {sizes[BATCH], key_heads, keys, sizes[FEATURES]}};
    if (!decide(ctx, positive(ctx, times(ctx, element_count(ctx, &query->sizes),
                                         times(ctx, key_heads, keys)))) ||
        !decide(ctx, equals(ctx, rush_arg_named(ctx, "dropout_p")->number, integer(ctx, 0))) ||
        !rush_decide_same_sizes(ctx, &key->sizes, &key_sizes) ||
        !rush_decide_same_sizes(ctx, &value->sizes, &key_sizes))
        return false;
    const rush_expr *group =
        key_heads == sizes[HEADS] ? integer(ctx, 1) : quotient(ctx, sizes[HEADS], key_heads);
    if (!decide_equal(ctx, times(ctx, group, key_heads), sizes[HEADS])) return false;

    const rush_expr *scale = rush_arg_named(ctx, "scale")->number;
    if (!scale)
        scale = ratio(ctx, real(ctx, 1), rush_expr1(ctx->pool, RUSH_EXPR_SQRT, sizes[FEATURES]));
    *out = (attention){.query = query,
                       .key = expand(ctx, key, &key_sizes),
                       .value = expand(ctx, value, &key_sizes),
                       .scale = as_real(ctx, scale),
                       .group = group,
                       .is_causal = is_set(ctx, rush_arg_named(ctx, "is_causal"))};
    const rush_tensor *mask = rush_arg_named(ctx, "attn_mask")->tensor;
    rush_dims scores = {4, {sizes[BATCH], sizes[HEADS], sizes[POSITIONS], keys}};
    if (mask) out->mask = expand(ctx, rush_read(ctx->trace, mask), &scores);
    return !mask || mask->dtype == RUSH_F32;
}

/* The ordinary nodes below work on [batch, head of keys, head within its group, ...]. */
static rush_node *by_group(lowering *ctx, const attention *problem, rush_node *x) {
    return rush_split_dim(ctx, x, HEADS, problem->key->sizes.at[HEADS], problem->group);
}

static rush_node *shared_in_group(lowering *ctx, const attention *problem, rush_node *x) {
    return rush_insert_dim(ctx, x, HEADS + 1, problem->group);
}

static rush_node *summed_in_group(lowering *ctx, rush_node *x) {
    return rush_drop_dims(ctx, sum_over(ctx, x, 1U << (HEADS + 1)), 1U << (HEADS + 1));
}

enum { QUERY_DIM = 3, KEY_DIM };

static rush_node *scores_of(lowering *ctx, const attention *problem) {
    rush_node *keys = transposed(ctx, shared_in_group(ctx, problem, problem->key));
    rush_node *scores = rush_matmul_of(ctx, by_group(ctx, problem, problem->query), keys);
    scores = mul(ctx, scores, value_of(ctx, problem->scale));
    if (problem->mask) scores = add(ctx, scores, by_group(ctx, problem, problem->mask));
    if (!problem->is_causal) return scores;
    const rush_dims *sizes = &scores->sizes;
    const rush_dtype dtype =
        rush_position_dtype(sizes, greater(ctx, sizes->at[KEY_DIM], sizes->at[QUERY_DIM]));
    rush_node *is_seen = le(ctx, cast(ctx, rush_coordinate(ctx, sizes, KEY_DIM), dtype),
                            cast(ctx, rush_coordinate(ctx, sizes, QUERY_DIM), dtype));
    return where(ctx, is_seen, scores, constant(ctx, -INFINITY));
}

/* The second result is for the gradient alone, so in inference its node is dead. Where it is not,
 * a pass takes the first result from that node too. */
static bool lower_attention(lowering *ctx) {
    attention problem;
    if (!read_attention(ctx, 0, &problem)) return false;
    rush_dims sizes = problem.query->sizes;
    rush_node node = {.op = RUSH_OP_ATTENTION,
                      .dtype = RUSH_F32,
                      .sizes = sizes,
                      .inputs =
                          (rush_node *[]){problem.query, problem.key, problem.value, problem.mask},
                      .input_count = problem.mask ? 4 : 3,
                      .exprs = &problem.scale,
                      .expr_count = 1,
                      .attrs = (int64_t[]){problem.is_causal, false},
                      .attr_count = 2};
    rush_node with_totals = node;
    with_totals.sizes.at[FEATURES] = plus(ctx, sizes.at[FEATURES], integer(ctx, 1));
    with_totals.attrs = (int64_t[]){problem.is_causal, true};
    rush_node *totals = rush_narrow(ctx, rush_emit(ctx->trace, &with_totals), FEATURES,
                                    sizes.at[FEATURES], integer(ctx, 1));
    totals = rush_drop_dims(ctx, totals, 1U << FEATURES);
    node.strides = rush_layout_like(ctx->trace, ctx->call, &sizes, &ctx->call->results[0].example);
    give(ctx, rush_emit(ctx->trace, &node));
    sizes.rank--;
    /* Eager stores it as [batch, position, head] at any sizes, so no size needs pinning. */
    rush_dims strides = rush_dense_strides(ctx->pool, &sizes, (int[]){BATCH, POSITIONS, HEADS});
    return give_tensor(ctx, rush_tensor_new(ctx->trace, totals, &strides));
}

static bool lower_attention_backward(lowering *ctx) {
    attention problem;
    if (!read_attention(ctx, 1, &problem)) return false;
    const rush_dims *sizes = &problem.query->sizes;
    rush_dims row_sizes = {3, {sizes->at[BATCH], sizes->at[HEADS], sizes->at[POSITIONS]}};
    const rush_expr *per_head = times(ctx, sizes->at[POSITIONS], problem.key->sizes.at[POSITIONS]);
    if (rush_host_is_quicker(ctx, per_head, MOST_STORED_SCORES)) return false;
    rush_node *gradient = by_group(ctx, &problem, expand(ctx, input(ctx, 0), sizes));
    rush_node *output = by_group(ctx, &problem, expand(ctx, input(ctx, 4), sizes));
    rush_node *totals = by_group(ctx, &problem, expand(ctx, input(ctx, 5), &row_sizes));
    rush_node *query = by_group(ctx, &problem, problem.query);
    rush_node *key = shared_in_group(ctx, &problem, problem.key);
    rush_node *value = shared_in_group(ctx, &problem, problem.value);

    totals = rush_insert_dim(ctx, totals, KEY_DIM, integer(ctx, 1));
    rush_node *weights = exp_of(ctx, sub(ctx, scores_of(ctx, &problem), totals));
    rush_node *of_weights = rush_matmul_of(ctx, gradient, transposed(ctx, value));
    rush_node *expected = sum_over(ctx, mul(ctx, gradient, output), 1U << KEY_DIM);
    rush_node *of_scores =
        mul(ctx, mul(ctx, weights, sub(ctx, of_weights, expected)), value_of(ctx, problem.scale));
    return give(ctx, rush_reshape(ctx->trace, rush_matmul_of(ctx, of_scores, key), sizes)) &&
           give(ctx,
                summed_in_group(ctx, rush_matmul_of(ctx, transposed(ctx, of_scores), query))) &&
           give(ctx, summed_in_group(ctx, rush_matmul_of(ctx, transposed(ctx, weights), gradient)));
}

const lowering_row rush_product_lowerings[] = {
    {"mm", lower_mm, FLOATS_ONLY, 0},
    {"bmm", lower_mm, FLOATS_ONLY, 0},
    {"mv", lower_mm, FLOATS_ONLY, 0},
    {"addmm", lower_addmm, FLOATS_ONLY, 0},
    {"baddbmm", lower_addmm, FLOATS_ONLY, 0},
    {"addmv", lower_addmm, FLOATS_ONLY, 0},
    {"dot", lower_dot, 0, 0},
    {"vdot", lower_dot, 0, 0},
    {"_scaled_dot_product_flash_attention_for_cpu", lower_attention, 0, 0},
    {"_scaled_dot_product_flash_attention_for_cpu_backward", lower_attention_backward, 0, 0},
    {0},
};
