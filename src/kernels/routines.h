/* Prebuilt routines: the primitives that are not generated. All share one signature, so that the
 * plan and the reference interpreter call any of them alike.
 *
 * Inputs may have any strides. The result is row-major unless a routine says otherwise, and any
 * size may be zero. A routine gives the same bits for any number of threads. */
#ifndef RUSH_KERNELS_ROUTINES_H
#define RUSH_KERNELS_ROUTINES_H

#include "kernels/choice.h"
#include "rushlight.h"

typedef struct {
    const rush_array *inputs;
    int input_count;
    const rush_array *result;
    const int64_t *attrs;       /* the node's attrs */
    const rush_number *numbers; /* the values of the node's exprs */
    void *generator;            /* for a draw: the rush_torch_generator that attrs[0] names */
    rush_choice choice;
    int64_t first_row, end_row; /* a matmul makes only these, counted over its batch; or zeros */
    struct rush_chosen_product *chosen; /* a matmul may note here how to take it again */
} rush_routine_call;

/* Returns RUSH_OK, RUSH_NO_MEMORY, or RUSH_CHECK_FAILED where its comment says so. */
typedef rush_status rush_routine(const rush_routine_call *call);

/* [batch..., m, k] times [batch..., k, n], in f32 or f64. Batch sizes are equal on both sides.
 * If one matrix serves the whole batch on the right, a third input may hold it packed. */
rush_routine rush_matmul;

/* The same from bf16 operands to an f32 result, where rush_isa_multiplies_bf16() holds. Subnormals
 * count as zeros. An operand is copied unless its terms along k lie in aligned pairs. */
rush_routine rush_matmul_bf16;

/* f32 [n, c, h, w] with weights [k, c / groups, r, s] gives [n, k, oh, ow], without a bias.
 * attrs: stride h, w, padding h, w, dilation h, w, groups. The padding comes first, and as many
 * zeros follow the image as oh and ow need. The result has any dense layout.
 * With one group, a third input may hold the weights packed. */
rush_routine rush_convolution;

/* The input [n, c, h, w] of such a convolution, and the gradient [n, k, oh, ow] of its result, give
 * the gradient [k, c / groups, r, s] of its weights, in any dense layout. */
rush_routine rush_filter_gradient;

/* Weights in the order in which this instruction set's tiles read them. attrs[0] is the form:
 *   RUSH_PACK_MATRIX    [..., k, n] gives [k, n]
 *   RUSH_PACK_FILTERS   [k, c, r, s] gives [c * r * s, k]
 *   RUSH_PACK_WINOGRAD  [k, c, 3, 3] gives [16 * c, k], for stride and dilation 1, and for k and c
 *                       that are multiples of RUSH_WINOGRAD_UNIT
 * The result's last size is rounded up to a multiple of RUSH_WIDEST_PANEL. */
enum { RUSH_PACK_MATRIX, RUSH_PACK_FILTERS, RUSH_PACK_WINOGRAD };
enum { RUSH_WIDEST_PANEL = 64, RUSH_WINOGRAD_UNIT = 16 };
rush_routine rush_pack;

/* softmax(numbers[0].f * q k^T + mask) v for f32 q [b, h, m, d], k [b, hk, n, d], v [b, hk, n, e]
 * and an optional f32 mask [b, h, m, n]; hk divides h. attrs[0]: causal, from the top left.
 * A row that is wholly masked gives zeros. The result [b, h, m, e] has any dense layout. */
rush_routine rush_attention;

/* Both factor f32 or f64 [batch..., n, n], into a result of any dense layout. A matrix gives NaN
 * throughout unless each pivot is finite and above numbers[0].f times the scale named below. */

/* The lower triangular l of a = l l^T, from a's lower triangle. The scale is a's diagonal. */
rush_routine rush_cholesky;
/* [batch..., n + 1, n]: the two triangles and then the pivots, counted from 1, as LAPACK's getrf
 * leaves them. The scale is the greatest magnitude in the pivot's column of a. */
rush_routine rush_lu;

/* The x [batch..., n, m] of a x = b in f32 or f64, in any dense layout. attrs[0] says how the first
 * input [batch..., n, n] holds a. The last two forms take LU's pivots [batch..., 1, n] as a third
 * input, and skip any that is out of range. */
typedef enum {
    RUSH_SOLVE_LOWER,
    RUSH_SOLVE_UPPER,
    RUSH_SOLVE_UNIT_LOWER, /* the diagonal counts as ones */
    RUSH_SOLVE_UNIT_UPPER,
    RUSH_SOLVE_CHOLESKY,
    RUSH_SOLVE_LU,
    RUSH_SOLVE_TRANSPOSED_LU, /* the factors are those of a^T */
} rush_solve_form;
rush_routine rush_solve;

/* The running sum, product or extreme (attrs[0]) along the last dimension, in f32, f64 or i64.
 * As in eager, f32 accumulates in f64. */
enum { RUSH_SCAN_SUM, RUSH_SCAN_PRODUCT, RUSH_SCAN_GREATEST, RUSH_SCAN_LEAST };
rush_routine rush_scan;

/* The sums [rows, 1] of f32 or f64 [rows, n] in their own dtype, or all the running ones [rows, n].
 * attrs[0] is the order, which is that of NumPy along the fastest dimension or along another. */
enum { RUSH_SUM_PAIRWISE, RUSH_SUM_SERIAL, RUSH_SUM_RUNNING };
rush_routine rush_ordered_sum;

/* The first k i64 positions of a stable sort along the last dimension; k is the result's last size.
 * attrs[0]: descending. Ties come as in eager's topk if attrs[2], or else as in its unstable sort
 * if attrs[1] and k is all. NaN is the greatest value. For bool, the integers, f32 and f64. */
rush_routine rush_rank;

/* For sorted rows [batch..., n] and values [batch..., m] of one dtype (an integer, f32 or f64), the
 * i64 positions that searchsorted gives, NaN included. attrs[0]: the right side. */
rush_routine rush_search;

/* The i64 coordinates [count, rank] of a bool input's true elements. The result's size is right. */
rush_routine rush_nonzero;

/* Draws take exactly the words that eager takes. For those without inputs the result has
 * one dimension, and when its `data` is NULL the generator advances and nothing is stored.
 * The first five may be drawn in parts: each has at least RUSH_DRAW_UNIT values, and all but the
 * last a multiple of it. */
enum { RUSH_DRAW_UNIT = 16 };

/* From numbers[0].f to numbers[1].f, in f32, f64, f16 or bf16. */
rush_routine rush_draw_uniform;
/* Mean numbers[0].f and deviation numbers[1].f, in f32, f64, f16 or bf16. attrs[1]: eager's tensor
 * is not contiguous, which selects the serial method at any size. */
rush_routine rush_draw_normal;
/* numbers[0].i plus a draw modulo (uint64_t)numbers[1].i, as i64. attrs[1] is the words per value:
 * 1, 2, or 0 for random_(from, to)'s rule on the range. */
rush_routine rush_draw_integer;
/* bool, true with probability numbers[0].f. */
rush_routine rush_draw_bernoulli;
/* Rate numbers[0].f, in f32 or f64. */
rush_routine rush_draw_exponential;
/* randperm, as i64. */
rush_routine rush_draw_permutation;
/* multinomial with replacement: f32 or f64 weights [rows, n] give i64 [rows, k].
 * Fails its check on weights that eager rejects. */
rush_routine rush_draw_categorical;

/* By sampler attrs[1] of kernels/numpy_draw.h, from a rush_numpy_generator. It stores in any case.
 */
rush_routine rush_draw_numpy;

/* These draw once for each element of their f32 or f64 inputs, which have the result's sizes. */

/* By shape. attrs[1]: f64 values need only be right to 10 digits, which is quicker. */
rush_routine rush_draw_gamma;
/* By rate. One that is negative or NaN counts as zero. */
rush_routine rush_draw_poisson;
/* By the number of trials, and the chance of each. */
rush_routine rush_draw_binomial;

#endif
