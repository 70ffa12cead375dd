/* What kernels/routines.h asks of the operands of each routine and draw. */
#include "ir/audit.h"
#include "ir/forms.h"
#include "kernels/movement.h"
#include "kernels/routines.h"

#define DTYPE(name) (1U << RUSH_##name)

enum {
    REALS = DTYPE(F32) | DTYPE(F64),
    NUMBERS = REALS | DTYPE(U8) | DTYPE(I8) | DTYPE(I16) | DTYPE(I32) | DTYPE(I64),
    DRAWN_REALS = REALS | DTYPE(F16) | DTYPE(BF16),
};

typedef struct {
    uint32_t dtypes;           /* of its inputs, or of its result if it has none */
    int least_rank, most_rank; /* likewise */
    bool any_layout;           /* of its result */
    const char *usage;
} signature;

static const signature SIGNATURES[RUSH_OP_COUNT] = {
    [RUSH_OP_MATMUL] = {REALS, 2, RUSH_MAX_RANK, false,
                        "it takes f32 or f64 [batch..., m, k] and [batch..., k, n], and gives "
                        "[batch..., m, n]"},
    [RUSH_OP_CONVOLUTION] = {DTYPE(F32), 4, 4, true,
                             "it takes f32 [n, c, h, w] and [k, c / groups, r, s], and gives "
                             "[n, k, h', w'] with k a multiple of groups and h', w' at least 1"},
    [RUSH_OP_FILTER_GRADIENT] = {DTYPE(F32), 4, 4, true,
                                 "it takes f32 [n, c, h, w] and [n, k, h', w'], and gives "
                                 "[k, c / groups, r, s] with k a multiple of groups and h', w' at "
                                 "least 1"},
    [RUSH_OP_ATTENTION] = {DTYPE(F32), 4, 4, true,
                           "it takes f32 [b, h, m, d], [b, g, n, d], [b, g, n, e] and perhaps "
                           "[b, h, m, n] with h a multiple of g, and gives [b, h, m, e]"},
    [RUSH_OP_CHOLESKY] = {REALS, 2, RUSH_MAX_RANK, true,
                          "it takes f32 or f64 [batch..., n, n], and gives the same"},
    [RUSH_OP_LU] = {REALS, 2, RUSH_MAX_RANK, true,
                    "it takes f32 or f64 [batch..., n, n], and gives [batch..., n + 1, n]"},
    [RUSH_OP_SOLVE] =
        {REALS, 2, RUSH_MAX_RANK, true,
         "it takes f32 or f64 [batch..., n, n], [batch..., n, m] and with LU's factors "
         "[batch..., 1, n], and gives [batch..., n, m]"},
    [RUSH_OP_SCAN] = {REALS | DTYPE(I64), 1, RUSH_MAX_RANK, false,
                      "it takes f32, f64 or i64 [rows..., n], and gives the same"},
    [RUSH_OP_ORDERED_SUM] = {REALS, 2, 2, false,
                             "it takes f32 or f64 [rows, n], and gives [rows, 1] or [rows, n]"},
    [RUSH_OP_NUMPY_DRAW] = {REALS | DTYPE(I64), 1, 1, false, "it gives one dimension"},
    [RUSH_OP_RANK] = {NUMBERS | DTYPE(BOOL), 1, RUSH_MAX_RANK, false,
                      "it takes bool, an integer, f32 or f64 [rows..., n], and gives "
                      "i64 [rows..., k] with k at most n"},
    [RUSH_OP_SEARCH] = {NUMBERS, 1, RUSH_MAX_RANK, false,
                        "it takes an integer, f32 or f64 [rows..., n] and [rows..., m], and gives "
                        "i64 [rows..., m]"},
    [RUSH_OP_NONZERO] = {DTYPE(BOOL), 0, RUSH_MAX_RANK, false,
                         "it takes bool, and gives i64 [count of true elements, rank]"},
    [RUSH_OP_CATEGORICAL] = {REALS, 2, 2, false,
                             "it takes f32 or f64 [rows, n], and gives i64 [rows, k]"},
    [RUSH_OP_GAMMA] = {REALS, 0, RUSH_MAX_RANK, false, "it takes f32 or f64, and gives the same"},
    [RUSH_OP_POISSON] = {REALS, 0, RUSH_MAX_RANK, false, "it takes f32 or f64, and gives the same"},
    [RUSH_OP_BINOMIAL] = {REALS, 0, RUSH_MAX_RANK, false,
                          "it takes two of f32 or f64 with equal sizes, and gives the same"},
    [RUSH_OP_UNIFORM] = {DRAWN_REALS, 1, 1, false,
                         "it gives f32, f64, f16 or bf16 in one dimension"},
    [RUSH_OP_NORMAL] = {DRAWN_REALS, 1, 1, false,
                        "it gives f32, f64, f16 or bf16 in one dimension"},
    [RUSH_OP_EXPONENTIAL] = {REALS, 1, 1, false, "it gives f32 or f64 in one dimension"},
    [RUSH_OP_BERNOULLI] = {DTYPE(BOOL), 1, 1, false, "it gives bool in one dimension"},
    [RUSH_OP_INTEGER] = {DTYPE(I64), 1, 1, false, "it gives i64 in one dimension"},
    [RUSH_OP_PERMUTATION] = {DTYPE(I64), 1, 1, false, "it gives i64 in one dimension"},
};

static bool fits_signature(rush_audit *audit, const rush_node *node) {
    const signature *wanted = &SIGNATURES[node->op];
    const rush_node *first = node->input_count ? node->inputs[0] : node;
    int rank = first->sizes.rank;
    bool fits = wanted->dtypes >> first->dtype & 1 && rank >= wanted->least_rank &&
                rank <= wanted->most_rank &&
                node->sizes.rank == (node->op == RUSH_OP_NONZERO ? 2 : rank) &&
                (!node->input_count || node->dtype == rush_usual_dtype(audit->graph, node));
    for (int k = 1; k < node->input_count; k++)
        fits &= node->inputs[k]->dtype == first->dtype && node->inputs[k]->sizes.rank == rank;
    rush_dims row_major = rush_dense_strides(&audit->graph->exprs, &node->sizes, NULL);
    return rush_insist(audit, fits, wanted->usage) &&
           rush_insist(audit,
                       wanted->any_layout ||
                           rush_strides_agree(&node->sizes, &node->strides, &row_major),
                       "its result is row-major");
}

static void assume_multiple(rush_audit *audit, const rush_expr *a, const rush_expr *b,
                            const char *usage) {
    rush_exprs *pool = &audit->graph->exprs;
    if (a == b) return;
    const rush_expr *divisor = rush_expr2(pool, RUSH_EXPR_MAX, b, rush_int(pool, 1));
    rush_assume_equal(audit, rush_mul(pool, rush_expr2(pool, RUSH_EXPR_FLOORDIV, a, divisor), b), a,
                      usage);
}

/* For a filter gradient, the weights are its result and the convolved image is an input. */
static void audit_convolution(rush_audit *audit, const rush_node *node, const rush_node *weights,
                              const rush_node *convolved) {
    rush_exprs *pool = &audit->graph->exprs;
    const char *usage = SIGNATURES[node->op].usage;
    const rush_expr *groups = rush_int(pool, node->attrs[6]), *one = rush_int(pool, 1);
    const rush_expr *const *filters = weights->sizes.at, *const *sizes = convolved->sizes.at;
    rush_dims window = node->inputs[0]->sizes; /* the routine may lay it out in memory */
    rush_assume_equal(audit, window.at[0], sizes[0], usage);
    rush_assume_equal(audit, window.at[1], rush_mul(pool, filters[1], groups), usage);
    rush_assume_equal(audit, filters[0], sizes[1], usage);
    assume_multiple(audit, filters[0], groups, usage);
    for (int d = 2; d < 4; d++) {
        rush_assume_order(audit, one, sizes[d], usage);
        const rush_expr *taps = rush_expr2(pool, RUSH_EXPR_MAX, filters[d], one);
        const rush_expr *steps =
            rush_mul(pool, rush_sub(pool, sizes[d], one), rush_int(pool, node->attrs[d - 2]));
        const rush_expr *reach =
            rush_mul(pool, rush_sub(pool, taps, one), rush_int(pool, node->attrs[d + 2]));
        window.at[d] = rush_add(pool, rush_add(pool, steps, reach), one);
    }
    rush_audit_sizes(audit, &window);
}

static void audit_attention(rush_audit *audit, const rush_node *node, const char *usage) {
    const rush_expr *const *query = node->inputs[0]->sizes.at, *const *key =
                                                                   node->inputs[1]->sizes.at;
    rush_assume_sizes(audit, &node->inputs[1]->sizes,
                      &(rush_dims){4, {query[0], key[1], key[2], query[3]}}, usage);
    rush_assume_sizes(audit, &node->inputs[2]->sizes,
                      &(rush_dims){4, {query[0], key[1], key[2], node->inputs[2]->sizes.at[3]}},
                      usage);
    assume_multiple(audit, query[1], key[1], usage);
    if (node->input_count > 3)
        rush_assume_sizes(audit, &node->inputs[3]->sizes,
                          &(rush_dims){4, {query[0], query[1], query[2], key[2]}}, usage);
}

static void audit_solve(rush_audit *audit, const rush_node *node, const char *usage) {
    const int rows = node->sizes.rank - 2;
    const bool has_pivots = node->attrs[0] >= RUSH_SOLVE_LU;
    if (!rush_insist(audit, node->input_count == 2 + has_pivots, usage)) return;
    rush_dims sizes = node->sizes;
    sizes.at[rows + 1] = sizes.at[rows];
    rush_assume_sizes(audit, &node->inputs[0]->sizes, &sizes, usage);
    sizes.at[rows] = rush_int(&audit->graph->exprs, 1);
    if (has_pivots) rush_assume_sizes(audit, &node->inputs[2]->sizes, &sizes, usage);
}

static void audit_operands(rush_audit *audit, const rush_node *node) {
    rush_exprs *pool = &audit->graph->exprs;
    const char *usage = SIGNATURES[node->op].usage;
    const rush_dims *first = &node->inputs[0]->sizes;
    int last = first->rank - 1;
    rush_dims result, second = *first;
    rush_usual_sizes(audit->graph, node, &result);
    switch (node->op) {
    case RUSH_OP_CONVOLUTION: audit_convolution(audit, node, node->inputs[1], node); return;
    case RUSH_OP_FILTER_GRADIENT: audit_convolution(audit, node, node, node->inputs[1]); return;
    case RUSH_OP_ATTENTION: audit_attention(audit, node, usage); break;
    case RUSH_OP_SOLVE: audit_solve(audit, node, usage); break;
    case RUSH_OP_CHOLESKY:
    case RUSH_OP_LU: rush_assume_equal(audit, first->at[last - 1], first->at[last], usage); break;
    case RUSH_OP_BINOMIAL: rush_assume_sizes(audit, &node->inputs[1]->sizes, first, usage); break;
    case RUSH_OP_MATMUL:
        second.at[last - 1] = first->at[last];
        /* fallthrough */
    case RUSH_OP_SEARCH:
        second.at[last] = result.at[last];
        rush_assume_sizes(audit, &node->inputs[1]->sizes, &second, usage);
        break;
    case RUSH_OP_RANK:
        rush_assume_order(audit, node->sizes.at[last], first->at[last], usage);
        /* fallthrough */
    case RUSH_OP_CATEGORICAL: result.at[last] = node->sizes.at[last]; break;
    case RUSH_OP_NONZERO:
        rush_assume_order(audit, node->sizes.at[0], rush_dims_product(pool, first), usage);
        result = (rush_dims){2, {node->sizes.at[0], rush_int(pool, first->rank)}};
        break;
    default: break;
    }
    rush_assume_sizes(audit, &node->sizes, &result, usage);
}

static void audit_draw(rush_audit *audit, const rush_node *node) {
    rush_generator_kind kind = audit->graph->generators.items[node->attrs[0]];
    if (node->op == RUSH_OP_NUMPY_DRAW)
        rush_insist(audit, kind == RUSH_NUMPY_GENERATOR, "it needs a generator of the kind numpy");
    else if (!rush_op_is(node->op, RUSH_NO_TENSOR))
        rush_insist(audit, kind == RUSH_TORCH_GENERATOR, "it needs a generator of the kind torch");
    else if (!rush_op_is(node->op, RUSH_GPU_ONLY))
        rush_insist(audit, kind == RUSH_PYTHON_GENERATOR,
                    "it needs a generator of the kind python");
    if (node->op == RUSH_OP_PY_BITS)
        rush_assume_between(audit, 0, node->exprs[0], 63, "it draws from 0 to 63 bits");
    if (node->op == RUSH_OP_PY_BELOW)
        rush_assume_between(audit, 1, node->exprs[0], INT64_MAX, "its limit is not positive");
}

void rush_audit_routine(rush_audit *audit, const rush_node *node) {
    if (rush_op_is(node->op, RUSH_DRAWS)) audit_draw(audit, node);
    if (node->op == RUSH_OP_SCATTER)
        rush_insist(
            audit,
            node->attrs[node->attr_count - 1] == RUSH_SCATTER_SET || NUMBERS >> node->dtype & 1 ||
                (node->attrs[node->attr_count - 1] == RUSH_SCATTER_ADD && node->dtype == RUSH_BF16),
            "that mode takes an integer, f32 or f64");
    else if (rush_op_is(node->op, RUSH_ROUTINE) && fits_signature(audit, node) && node->input_count)
        audit_operands(audit, node);
}
