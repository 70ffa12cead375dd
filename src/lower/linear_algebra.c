/* Factorizations, linear systems, inverses and determinants.
 *
 * A factorization is followed by a decision. If every matrix was clearly regular, `info` is zero.
 * Otherwise that path calls PyTorch, whose errors and partial factors depend on its LAPACK. */
#include <float.h>
#include <math.h>

#include "kernels/routines.h"
#include "lower/lowering.h"
#include "support/scratch.h"

/* Beyond these many rows LAPACK blocks for the caches and shares one matrix among threads. */
enum { MOST_CHOLESKY_ROWS = 384, MOST_LU_ROWS = 192, MOST_SOLVED_ROWS = 384 };

static const rush_expr *size_from_end(const rush_node *x, int place) {
    return x->sizes.at[x->sizes.rank - place];
}

static rush_node *transposed_if(lowering *ctx, bool turns, rush_node *x) {
    return turns ? rush_move_dim(ctx, x, x->sizes.rank - 1, x->sizes.rank - 2) : x;
}

static rush_dims batch_of(const rush_node *matrices) {
    rush_dims batch = matrices->sizes;
    batch.rank -= 2;
    return batch;
}

static rush_node *over_batch(lowering *ctx, rush_node *matrices, rush_dims batch) {
    batch.at[batch.rank++] = size_from_end(matrices, 2);
    batch.at[batch.rank++] = size_from_end(matrices, 1);
    return expand(ctx, matrices, &batch);
}

static rush_dims matrix_strides(lowering *ctx, const rush_dims *sizes, bool by_columns) {
    int order[RUSH_MAX_RANK];
    for (int d = 0; d < sizes->rank; d++) order[d] = d;
    if (by_columns) {
        order[sizes->rank - 2] = sizes->rank - 1;
        order[sizes->rank - 1] = sizes->rank - 2;
    }
    return rush_dense_strides(ctx->pool, sizes, order);
}

/* Square matrices that the routines take, or NULL. Eager uses an out= argument as its workspace. */
static rush_node *matrices_at(lowering *ctx, int position, int64_t most_rows) {
    const rush_tensor *tensor = tensor_at(ctx, position);
    if (rush_is_narrow(ctx->dtype) || tensor->dtype != ctx->dtype || *ctx->call->overload)
        return NULL;
    const rush_expr *const *end = tensor->sizes.at + tensor->sizes.rank;
    if (!decide_equal(ctx, end[-1], end[-2]) ||
        !decide(ctx, positive(ctx, element_count(ctx, &tensor->sizes))) ||
        rush_host_is_quicker(ctx, end[-1], most_rows))
        return NULL;
    return input(ctx, position);
}

/* Factorizations ------------------------------------------------------------------------------- */

/* Whether the routine finds every matrix regular in this run. */
static bool example_is_regular(rush_op op, const rush_array *matrices, double tolerance) {
    const int rows = matrices->rank - 2;
    rush_array factors = *matrices;
    factors.sizes[rows] += op == RUSH_OP_LU;
    int64_t count = 1;
    for (int d = factors.rank - 1; d >= 0; count *= factors.sizes[d--]) factors.strides[d] = count;
    const rush_scratch_mark mark = rush_scratch_save();
    factors.data = rush_scratch_take((size_t)(count * rush_dtype_size(factors.dtype)));
    const rush_routine_call call = {matrices, 1, &factors,
                                    .numbers = &(rush_number){.f = tolerance}};
    bool regular = factors.data && (op == RUSH_OP_LU ? rush_lu : rush_cholesky)(&call) == RUSH_OK;
    for (int64_t at = 0; regular && at < count; at += factors.sizes[rows] * factors.strides[rows])
        regular = !isnan(factors.dtype == RUSH_F32 ? ((const float *)factors.data)[at]
                                                   : ((const double *)factors.data)[at]);
    rush_scratch_restore(mark);
    return regular;
}

/* A matrix that is not regular has NaN throughout its factors, so one element of each tells. */
static bool decide_regular(lowering *ctx, rush_node *factors, bool example) {
    const rush_dims batch = batch_of(factors);
    rush_map corners = rush_blank_map(ctx, &batch, factors->sizes.rank);
    for (int d = 0; d < batch.rank; d++) {
        corners.axis[d] = d;
        corners.step[d] = integer(ctx, 1);
    }
    rush_node *least = rush_view(ctx->trace, factors, &corners);
    if (!rush_is(element_count(ctx, &batch), 1))
        least = reduce(ctx, RUSH_OP_LEAST, least, all_dims(batch.rank));
    least = rush_drop_dims(ctx, least, all_dims(batch.rank));
    const rush_expr *number =
        rush_item(ctx->trace, least, false, (rush_number){.f = example ? 1 : NAN});
    return decide(ctx, below(ctx, real(ctx, -INFINITY), number));
}

/* The factors of the first argument or of its transpose, or NULL to leave it to the host. */
static rush_node *factors_of(lowering *ctx, rush_op op, bool turns) {
    enum { ROUNDING_ERRORS = 16 }; /* in a pivot that another order of sums might make zero */
    rush_node *x = matrices_at(ctx, 0, op == RUSH_OP_LU ? MOST_LU_ROWS : MOST_CHOLESKY_ROWS);
    if (!x) return NULL;
    const rush_dims batch = batch_of(x);
    rush_array example = *rush_arg_at(ctx, 0)->example;
    for (int d = 0; d < batch.rank; d++) {
        if (!rush_is(tensor_at(ctx, 0)->strides.at[d], 0)) continue;
        x = rush_narrow(ctx, x, d, integer(ctx, 0), integer(ctx, 1));
        example.sizes[d] = 1;
    }
    x = transposed_if(ctx, turns, x);
    if (turns) {
        example.strides[batch.rank] = example.strides[batch.rank + 1];
        example.strides[batch.rank + 1] = rush_arg_at(ctx, 0)->example->strides[batch.rank];
    }
    const double epsilon = ctx->dtype == RUSH_F32 ? FLT_EPSILON : DBL_EPSILON;
    const double tolerance = ctx->trace->graph->standalone ? 0 : ROUNDING_ERRORS * epsilon;
    rush_node node = {.op = op,
                      .dtype = ctx->dtype,
                      .sizes = x->sizes,
                      .inputs = &x,
                      .input_count = 1,
                      .exprs = (const rush_expr *[]){real(ctx, tolerance)},
                      .expr_count = 1};
    if (op == RUSH_OP_LU)
        node.sizes.at[batch.rank] = plus(ctx, size_from_end(x, 1), integer(ctx, 1));
    node.strides = matrix_strides(ctx, &node.sizes, op == RUSH_OP_CHOLESKY && !turns);
    rush_node *factors = rush_emit(ctx->trace, &node);
    if (!decide_regular(ctx, factors, example_is_regular(op, &example, tolerance))) return NULL;
    return over_batch(ctx, factors, batch);
}

static bool give_success(lowering *ctx, const rush_node *factors) {
    const rush_dims batch = batch_of(factors);
    return give(ctx, zeros(ctx, RUSH_I32, &batch));
}

static bool lower_cholesky(lowering *ctx) {
    const bool upper = flag_at(ctx, 1);
    rush_node *factors = factors_of(ctx, RUSH_OP_CHOLESKY, upper);
    return factors && give(ctx, transposed_if(ctx, upper, factors)) && give_success(ctx, factors);
}

static bool lower_check_errors(lowering *ctx) {
    rush_check(ctx->trace, is_zero(ctx, input(ctx, 0)));
    return true;
}

/* [batch..., n, n] and [batch..., 1, n]. */
typedef struct {
    rush_node *triangles, *pivots;
} lu_factors;

static bool factor_by_lu(lowering *ctx, bool turns, lu_factors *lu) {
    rush_node *factors = factors_of(ctx, RUSH_OP_LU, turns);
    if (!factors) return false;
    const int rows = factors->sizes.rank - 2;
    const rush_expr *n = size_from_end(factors, 1);
    lu->triangles = rush_narrow(ctx, factors, rows, integer(ctx, 0), n);
    lu->pivots = rush_narrow(ctx, factors, rows, n, integer(ctx, 1));
    return true;
}

static rush_node *pivot_vectors(lowering *ctx, lu_factors lu) {
    return rush_drop_dims(ctx, lu.pivots, 1U << (lu.pivots->sizes.rank - 2));
}

static bool give_lu(lowering *ctx, lu_factors lu) {
    return give(ctx, lu.triangles) && give(ctx, cast(ctx, pivot_vectors(ctx, lu), RUSH_I32));
}

static bool lower_lu_factor(lowering *ctx) {
    lu_factors lu;
    return flag_at(ctx, 1) && factor_by_lu(ctx, false, &lu) && give_lu(ctx, lu) &&
           give_success(ctx, lu.triangles);
}

/* Determinants --------------------------------------------------------------------------------- */

static rush_node *diagonals_of(lowering *ctx, rush_node *matrices) {
    const int rows = matrices->sizes.rank - 2;
    rush_dims sizes = matrices->sizes;
    sizes.at[rows + 1] = integer(ctx, 1);
    rush_node *indices[RUSH_MAX_RANK] = {0};
    indices[rows + 1] = rush_coordinate(ctx, &sizes, rows);
    return rush_drop_dims(ctx, rush_pick(ctx, matrices, &sizes, indices), 2U << rows);
}

static rush_node *reduce_vectors(lowering *ctx, rush_op op, rush_node *vectors) {
    const uint32_t last = 1U << (vectors->sizes.rank - 1);
    return rush_drop_dims(ctx, reduce(ctx, op, vectors, last), last);
}

enum { DETERMINANT, SIGN_AND_LOGARITHM };

/* Eager factors the transpose of a contiguous matrix, and its backward relies on that. */
static bool lower_determinant(lowering *ctx) {
    const rush_tensor *x = tensor_at(ctx, 0);
    lu_factors lu;
    if (ctx->call->quirks & RUSH_QUIRK_OTHER_FACTORS ||
        !factor_by_lu(ctx, decide(ctx, rush_is_contiguous(ctx->pool, &x->sizes, &x->strides)), &lu))
        return false;
    rush_node *pivots = pivot_vectors(ctx, lu), *diagonals = diagonals_of(ctx, lu.triangles);
    rush_node *rows = rush_coordinate(ctx, &pivots->sizes, pivots->sizes.rank - 1);
    rush_node *stayed = eq(ctx, pivots, one_plus(ctx, cast(ctx, rows, ctx->dtype)));
    rush_node *terms = where(ctx, stayed, diagonals, neg(ctx, diagonals));
    if (ctx->variant == DETERMINANT)
        return give(ctx, reduce_vectors(ctx, RUSH_OP_PRODUCT, terms)) && give_lu(ctx, lu);
    return give(ctx, reduce_vectors(ctx, RUSH_OP_PRODUCT, rush_sign_of(ctx, terms))) &&
           give(ctx, reduce_vectors(ctx, RUSH_OP_SUM, log_of(ctx, abs_of(ctx, terms)))) &&
           give_lu(ctx, lu);
}

/* Linear systems ------------------------------------------------------------------------------- */

typedef struct {
    rush_solve_form form;
    rush_node *a, *b, *pivots;
    bool on_right; /* the form is that of the transposed system, for x^T and b^T */
} linear_system;

static rush_node *solution_of(lowering *ctx, linear_system system) {
    rush_node *b = transposed_if(ctx, system.on_right, system.b);
    const rush_dims own_batch = batch_of(system.a), given_batch = batch_of(b);
    const rush_dims batch = rush_broadcast_sizes(ctx->trace, &own_batch, &given_batch);
    rush_node *inputs[] = {over_batch(ctx, system.a, batch), over_batch(ctx, b, batch),
                           system.pivots ? over_batch(ctx, system.pivots, batch) : NULL};
    const rush_array *example = &ctx->call->results[0].example;
    const bool by_columns = example->strides[example->rank - 1] > 1;
    rush_node node = {.op = RUSH_OP_SOLVE,
                      .dtype = ctx->dtype,
                      .sizes = inputs[1]->sizes,
                      .inputs = inputs,
                      .input_count = system.pivots ? 3 : 2,
                      .attrs = (int64_t[]){system.form},
                      .attr_count = 1};
    node.strides = matrix_strides(ctx, &node.sizes, by_columns != system.on_right);
    return transposed_if(ctx, system.on_right, rush_emit(ctx->trace, &node));
}

/* The right-hand sides for the matrices `a`, or NULL. A vector becomes a column. */
static rush_node *sides_at(lowering *ctx, int position, const rush_dims *a, bool are_vectors,
                           bool on_right) {
    if (tensor_at(ctx, position)->dtype != ctx->dtype) return NULL;
    rush_node *b = input(ctx, position);
    if (are_vectors) b = rush_insert_dim(ctx, b, b->sizes.rank, integer(ctx, 1));
    const bool fits = decide_equal(ctx, size_from_end(b, on_right ? 1 : 2), a->at[a->rank - 1]) &&
                      decide(ctx, positive(ctx, element_count(ctx, &b->sizes)));
    return fits ? b : NULL;
}

static rush_node *identity_like(lowering *ctx, const rush_node *matrices) {
    const rush_dims sizes = {2, {size_from_end(matrices, 1), size_from_end(matrices, 1)}};
    return cast(ctx, is_zero(ctx, rush_diagonal_numbers(ctx, &sizes, 0, 1)), ctx->dtype);
}

static bool lower_solve_triangular(lowering *ctx) {
    const bool on_right = !flag_at(ctx, 3), unit = flag_at(ctx, 4);
    rush_node *a = matrices_at(ctx, 0, MOST_SOLVED_ROWS);
    rush_node *b = a ? sides_at(ctx, 1, &a->sizes, false, on_right) : NULL;
    if (!b) return false;
    const rush_solve_form form = flag_at(ctx, 2) != on_right
                                     ? (unit ? RUSH_SOLVE_UNIT_UPPER : RUSH_SOLVE_UPPER)
                                     : (unit ? RUSH_SOLVE_UNIT_LOWER : RUSH_SOLVE_LOWER);
    a = transposed_if(ctx, on_right, a);
    return give(ctx, solution_of(ctx, (linear_system){form, a, b, NULL, on_right}));
}

static bool lower_cholesky_solve(lowering *ctx) {
    rush_node *a = matrices_at(ctx, 1, MOST_SOLVED_ROWS);
    rush_node *b = a ? sides_at(ctx, 0, &a->sizes, false, false) : NULL;
    if (!b) return false;
    a = transposed_if(ctx, flag_at(ctx, 2), a);
    return give(ctx, solution_of(ctx, (linear_system){RUSH_SOLVE_CHOLESKY, a, b, NULL, false}));
}

/* Eager's inverse is exactly symmetric, so one triangle stands for both. */
static bool lower_cholesky_inverse(lowering *ctx) {
    enum { MOST_INVERTED_ROWS = 128 }; /* LAPACK needs a third of the products */
    rush_node *a = matrices_at(ctx, 0, MOST_INVERTED_ROWS);
    if (!a) return false;
    rush_check(ctx->trace, not_of(ctx, is_zero(ctx, diagonals_of(ctx, a))));
    a = transposed_if(ctx, flag_at(ctx, 1), a);
    rush_node *x = solution_of(
        ctx, (linear_system){RUSH_SOLVE_CHOLESKY, a, identity_like(ctx, a), NULL, false});
    const int rows = x->sizes.rank - 2;
    rush_node *above = is_positive(ctx, rush_diagonal_numbers(ctx, &x->sizes, rows, rows + 1));
    return give(ctx, where(ctx, above, transposed_if(ctx, true, x), x));
}

static rush_node *solution_by_lu(lowering *ctx, lu_factors lu, rush_node *b, bool on_right,
                                 bool adjoint) {
    const rush_solve_form form = on_right != adjoint ? RUSH_SOLVE_TRANSPOSED_LU : RUSH_SOLVE_LU;
    return solution_of(ctx, (linear_system){form, lu.triangles, b, lu.pivots, on_right});
}

static bool lower_lu_solve(lowering *ctx) {
    const bool on_right = !flag_at(ctx, 3);
    rush_node *a = matrices_at(ctx, 0, MOST_SOLVED_ROWS), *pivots = input(ctx, 1);
    rush_node *b = a ? sides_at(ctx, 2, &a->sizes, false, on_right) : NULL;
    if (!b) return false;
    rush_dims vectors = a->sizes;
    vectors.rank--;
    if (!rush_decide_same_sizes(ctx, &pivots->sizes, &vectors)) return false;
    rush_node *rows = sub(ctx, cast(ctx, pivots, RUSH_I64), constant_of(ctx, RUSH_I64, 1));
    rush_check(ctx->trace, rush_in_range(ctx, rows, size_from_end(a, 1)));
    pivots = rush_insert_dim(ctx, cast(ctx, pivots, ctx->dtype), vectors.rank - 1, integer(ctx, 1));
    return give(ctx, solution_by_lu(ctx, (lu_factors){a, pivots}, b, on_right, flag_at(ctx, 4)));
}

static bool lower_solve(lowering *ctx) {
    const rush_dims *sizes = &tensor_at(ctx, 0)->sizes, *given = &tensor_at(ctx, 1)->sizes;
    rush_dims vectors = *sizes;
    vectors.rank--;
    const bool on_right = !flag_at(ctx, 2);
    const bool are_vectors = given->rank == 1 || rush_decide_same_sizes(ctx, given, &vectors);
    if (ctx->call->quirks & RUSH_QUIRK_OTHER_FACTORS || (are_vectors && on_right)) return false;
    rush_node *b = sides_at(ctx, 1, sizes, are_vectors, on_right);
    lu_factors lu;
    if (!b || !factor_by_lu(ctx, false, &lu)) return false;
    rush_node *x = solution_by_lu(ctx, lu, b, on_right, false);
    if (are_vectors) x = rush_drop_dims(ctx, x, 1U << (x->sizes.rank - 1));
    return give(ctx, x) && give_lu(ctx, lu) && give_success(ctx, lu.triangles);
}

static bool lower_inverse(lowering *ctx) {
    lu_factors lu;
    return factor_by_lu(ctx, false, &lu) &&
           give(ctx, solution_by_lu(ctx, lu, identity_like(ctx, lu.triangles), false, false)) &&
           give_success(ctx, lu.triangles);
}

const lowering_row rush_linear_algebra_lowerings[] = {
    {"linalg_cholesky_ex", lower_cholesky, FLOATS_ONLY, 0},
    {"linalg_lu_factor_ex", lower_lu_factor, FLOATS_ONLY, 0},
    {"_linalg_check_errors", lower_check_errors, 0, 0},
    {"_linalg_det", lower_determinant, FLOATS_ONLY, DETERMINANT},
    {"_linalg_slogdet", lower_determinant, FLOATS_ONLY, SIGN_AND_LOGARITHM},
    {"linalg_solve_triangular", lower_solve_triangular, FLOATS_ONLY, 0},
    {"cholesky_solve", lower_cholesky_solve, FLOATS_ONLY, 0},
    {"cholesky_inverse", lower_cholesky_inverse, FLOATS_ONLY, 0},
    {"linalg_lu_solve", lower_lu_solve, FLOATS_ONLY, 0},
    {"_linalg_solve_ex", lower_solve, FLOATS_ONLY, 0},
    {"linalg_inv_ex", lower_inverse, FLOATS_ONLY, 0},
    {0},
};
