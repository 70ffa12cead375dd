/* What a lowering is written with. Only this directory includes it.
 *
 * A lowering reads the arguments of an operator's functional form and gives its results:
 *
 *     static bool lower_reciprocal(lowering *ctx) {
 *         return give(ctx, divide(ctx, constant(ctx, 1), operand(ctx, 0)));
 *     }
 *     {"reciprocal", lower_reciprocal, UNARY | TO_FLOAT, 0},
 *
 * The driver in lower.c rounds each result to its dtype, lays it out as eager does, and derives the
 * in-place, out= and foreach forms. Returning false leaves the operator to the host. */
#ifndef RUSH_LOWER_LOWERING_H
#define RUSH_LOWER_LOWERING_H

#include <string.h>

#include "kernels/ties.h"
#include "lower/lower.h"
#include "trace/build.h"

enum {
    /* How many leading arguments eager promotes to one dtype, which the result then has. With
     * none, the lowering computes in the dtype of eager's first result. */
    UNARY = 1,
    BINARY = 2,
    TERNARY = 3,
    OPERAND_COUNT = 3,

    TO_FLOAT = 1 << 2,    /* integer operands are promoted to the default dtype */
    FLOATS_ONLY = 1 << 3, /* other dtypes are declined */
    CONVERTS = 1 << 4,    /* the result has another dtype than the operands */
    MOVES = 1 << 5,       /* it only moves or casts elements, so FP8 is welcome */
    ALIASES = 1 << 6,     /* the results are views of the first argument */
    ALLOCATES = 1 << 7,   /* it computes nothing, so it suits any device */
    RANDOM = 1 << 8,
    SEARCHES = 1 << 9, /* it promotes its operands, yet is not pointwise */
    BITWISE = 1 << 10,
};

typedef struct lowering lowering;

typedef struct {
    const char *name; /* NULL ends a table */
    bool (*lower)(lowering *ctx);
    unsigned traits;
    int variant; /* for a function that serves several rows */
} lowering_row;

/* One of these is set for a result; both `tensor` and `value` for a write. */
typedef struct {
    rush_node *value;
    rush_tensor *tensor;
    const rush_expr *number;
} lowering_output;

struct lowering {
    rush_trace *trace;
    rush_exprs *pool;
    const rush_aten_call *call; /* one operator on one set of tensors, also for a foreach form */
    int variant;
    rush_dtype dtype; /* what the operands are converted to first */
    rush_dtype math;  /* what they are computed in: f32 for a narrow float, u8 for bool */
    bool declined;    /* set by a helper that cannot return false */
    RUSH_LIST(lowering_output) results;
    RUSH_LIST(lowering_output) writes;
};

/* Only pointwise operators and views are lowered above this rank, so the rest may add dimensions.
 */
#define PLAIN_RANK (RUSH_MAX_RANK - 4)

#define LOWERING_FAMILIES(X)                                                                       \
    X(view)                                                                                        \
    X(arithmetic)                                                                                  \
    X(elementary)                                                                                  \
    X(polygamma)                                                                                   \
    X(logic)                                                                                       \
    X(factory)                                                                                     \
    X(reduction)                                                                                   \
    X(draw)                                                                                        \
    X(movement)                                                                                    \
    X(padding)                                                                                     \
    X(indexing)                                                                                    \
    X(counting)                                                                                    \
    X(sorting)                                                                                     \
    X(product)                                                                                     \
    X(linear_algebra)                                                                              \
    X(convolution)                                                                                 \
    X(layer)                                                                                       \
    X(normalization)                                                                               \
    X(activation)                                                                                  \
    X(loss)                                                                                        \
    X(pooling)                                                                                     \
    X(resampling)                                                                                  \
    X(optimizer)                                                                                   \
    X(numpy)

#define AS_DECLARATION(family) extern const lowering_row rush_##family##_lowerings[];
LOWERING_FAMILIES(AS_DECLARATION)
#undef AS_DECLARATION

#include "lower/shorthand.h"

/* Arguments (arguments.c) ---------------------------------------------------------------------- */

/* An argument that this overload lacks reads as None. */
const rush_arg *rush_arg_at(const lowering *ctx, int position);
const rush_arg *rush_arg_named(const lowering *ctx, const char *name);

/* Eager's result_type of the first `count` arguments. */
rush_dtype rush_promoted_dtype(const lowering *ctx, int count);

/* A tensor or a number, converted to `dtype`. */
rush_node *rush_arg_as(lowering *ctx, const rush_arg *arg, rush_dtype dtype);

/* The same, but a number must fit, as Scalar::to demands. */
rush_node *rush_arg_checked(lowering *ctx, const rush_arg *arg, rush_dtype dtype);

/* A list of sizes, decided not to be negative. */
rush_dims rush_arg_sizes(lowering *ctx, const rush_arg *arg);

/* A dimension of a tensor of this rank, pinned and counted from the front. */
int rush_arg_dim(lowering *ctx, const rush_arg *arg, int rank);

/* One dimension or a list of them as a bit set. None and the empty list mean all. */
uint32_t rush_arg_dims(lowering *ctx, const rush_arg *arg, int rank);

/* States a condition without which eager raises, or does something that is not modelled. Declines
 * if it fails in this run. No size may rely on it. */
void rush_need(lowering *ctx, const rush_expr *condition);

static inline bool has(const lowering *ctx, int position) {
    return rush_arg_at(ctx, position)->kind != RUSH_ARG_NONE;
}

static inline rush_tensor *tensor_at(const lowering *ctx, int position) {
    return rush_arg_at(ctx, position)->tensor;
}

static inline const rush_expr *number_at(const lowering *ctx, int position) {
    return rush_arg_at(ctx, position)->number;
}

/* A tensor argument in its own dtype. */
static inline rush_node *input(lowering *ctx, int position) {
    return rush_read(ctx->trace, tensor_at(ctx, position));
}

/* A tensor or number, rounded to the operator's dtype and ready to compute on. */
static inline rush_node *operand(lowering *ctx, int position) {
    return widen(ctx, rush_arg_as(ctx, rush_arg_at(ctx, position), ctx->dtype));
}

/* A tensor or number that eager does not round to a narrow float first. */
static inline rush_node *unrounded(lowering *ctx, int position) {
    return rush_arg_checked(ctx, rush_arg_at(ctx, position), ctx->math);
}

/* A Scalar, or a tensor that stands for one, in the operator's dtype. */
static inline rush_node *scalar_at(lowering *ctx, int position) {
    return rush_arg_checked(ctx, rush_arg_at(ctx, position), ctx->dtype);
}

static inline int64_t pinned(lowering *ctx, const rush_arg *arg) {
    return rush_pin(ctx->trace, arg->number).i;
}

static inline bool is_set(lowering *ctx, const rush_arg *flag) {
    return flag->kind == RUSH_ARG_NUMBER && pinned(ctx, flag);
}

static inline bool flag_at(lowering *ctx, int position) {
    return is_set(ctx, rush_arg_at(ctx, position));
}

static inline int dim_at(lowering *ctx, int position, int rank) {
    return rush_arg_dim(ctx, rush_arg_at(ctx, position), rank);
}

/* An element of a list that holds one setting per spatial dimension, or one for all. */
static inline int64_t setting_at(lowering *ctx, int position, int dim) {
    const rush_arg *list = rush_arg_at(ctx, position);
    return pinned(ctx, &list->items[list->count == 1 ? 0 : dim]);
}

static inline bool says(const rush_arg *arg, const char *text) {
    return arg->kind == RUSH_ARG_TEXT && strcmp(arg->text, text) == 0;
}

/* Results -------------------------------------------------------------------------------------- */

/* Each gives the next result and returns true, so that they chain with &&. */
static inline bool give(lowering *ctx, rush_node *value) {
    RUSH_PUSH(&ctx->trace->arena, ctx->results, (lowering_output){.value = value});
    return value != NULL;
}

static inline bool give_tensor(lowering *ctx, rush_tensor *tensor) {
    RUSH_PUSH(&ctx->trace->arena, ctx->results, (lowering_output){.tensor = tensor});
    return tensor != NULL;
}

static inline bool give_number(lowering *ctx, const rush_expr *number) {
    RUSH_PUSH(&ctx->trace->arena, ctx->results, (lowering_output){.number = number});
    return true;
}

/* A write besides the results. It happens once the whole lowering has succeeded. */
static inline void overwrite(lowering *ctx, rush_tensor *tensor, rush_node *value) {
    RUSH_PUSH(&ctx->trace->arena, ctx->writes, (lowering_output){.tensor = tensor, .value = value});
}

/* Shapes (shapes.c) ---------------------------------------------------------------------------- */

/* A view of these sizes in which every dimension repeats the base's first element. */
rush_map rush_blank_map(lowering *ctx, const rush_dims *sizes, int base_rank);

rush_node *rush_narrow(lowering *ctx, rush_node *x, int dim, const rush_expr *first,
                       const rush_expr *count);
rush_node *rush_insert_dim(lowering *ctx, rush_node *x, int dim, const rush_expr *size);
rush_node *rush_move_dim(lowering *ctx, rush_node *x, int from, int to);

/* Dimension `dim` becomes two. The caller knows that their product is its size. */
rush_node *rush_split_dim(lowering *ctx, rush_node *x, int dim, const rush_expr *outer,
                          const rush_expr *inner);

/* Removes the dimensions in a bit set, which have size 1. */
rush_node *rush_drop_dims(lowering *ctx, rush_node *x, uint32_t dims);

/* A vector, placed to broadcast along dimension `dim` of a value of this rank. */
rush_node *rush_along(lowering *ctx, rush_node *vector, int dim, int rank);

/* Each element's coordinate along `dim`, as i64 that broadcasts to `sizes`. */
rush_node *rush_coordinate(lowering *ctx, const rush_dims *sizes, int dim);

/* The dtype for positions below `limit` among elements of these sizes. It is i32 where that is
 * wide enough and the elements are many, since i64 halves a kernel's lanes. */
rush_dtype rush_position_dtype(const rush_dims *sizes, const rush_expr *limit);

/* How many elements the dimensions in a bit set span. */
const rush_expr *rush_count_over(lowering *ctx, const rush_dims *sizes, uint32_t dims);

bool rush_decide_same_sizes(lowering *ctx, const rush_dims *a, const rush_dims *b);

/* `x` with `before[d]` elements of `filler` in front along each dimension, grown to `sizes`. */
rush_node *rush_surround(lowering *ctx, rush_node *x, rush_node *filler, const rush_dims *before,
                         const rush_dims *sizes);

/* The part of a dimension that a Python slice selects; bounds may be None. */
void rush_map_python_slice(lowering *ctx, rush_map *map, int dim, const rush_arg *start,
                           const rush_arg *end, const rush_expr *step);

/* Selects one position, which may count from the end. */
void rush_map_python_index(lowering *ctx, rush_map *map, int dim, const rush_expr *index);

/* Dimension `dim` becomes `count` windows, and a new last dimension walks through each. */
void rush_map_windows(lowering *ctx, rush_map *map, int dim, const rush_expr *count,
                      const rush_expr *stride, const rush_expr *length, const rush_expr *dilation);

/* The same as Tensor.unfold makes them. */
void rush_map_unfold(lowering *ctx, rush_map *map, int dim, const rush_expr *length,
                     const rush_expr *stride);

/* Layouts (layout.c) --------------------------------------------------------------------------- */

bool rush_array_is_gapless(const rush_array *array);

/* For a choice between equal results, so it adds no condition. */
static inline bool rush_has_channels_last(const rush_tensor *image) {
    return image->sizes.rank > 3 && rush_is(image->strides.at[1], 1) &&
           !rush_is(image->sizes.at[1], 1);
}

/* Whether the strides of each tensor among these arguments fall from left to right. */
bool rush_all_row_major_ordered(rush_trace *trace, const rush_arg *args, int count);

/* These list dimensions from the outermost in, with the conditions on which that stays so. */
void rush_order_of_tensor(rush_trace *trace, const rush_tensor *tensor, int *order);
void rush_order_of_result(rush_trace *trace, const rush_aten_call *call, const rush_dims *sizes,
                          const rush_array *example, int *order);

/* Strides for a value that leads to this result: ordered as the result's, if it has their rank. */
rush_dims rush_layout_of_result(lowering *ctx, int position, const rush_dims *sizes);

/* Gives a node that has just been added those strides, for the first result. */
rush_node *rush_lay_out_as_result(lowering *ctx, rush_node *fresh);

/* Memory in that layout, for updates to fill. */
static inline rush_node *rush_blank(lowering *ctx, rush_dtype dtype, const rush_dims *sizes) {
    return rush_lay_out_as_result(ctx, rush_empty(ctx->trace, dtype, sizes));
}

/* What eager does quicker (host_rules.c) ------------------------------------------------------- */

/* Decides whether the size is beyond a limit, unless the graph may have no host calls. */
bool rush_host_is_quicker(lowering *ctx, const rush_expr *size, int64_t limit);

/* No kernel makes it, so a host call that reads it loses no fusion on that side. */
static inline bool rush_is_program_input(const rush_tensor *tensor) {
    return tensor->buffer->input >= 0 && !tensor->buffer->dirty;
}

enum { RUSH_MOST_SLOW_ELEMENTS = 256 };

/* Whether the block's nodes from `first` on apply a function that our kernels are slow at. */
bool rush_has_slow_function(lowering *ctx, const rush_block *block, int first);

/* For a gradient that we would scatter. Eager needs no indices in memory, and checks none. */
bool rush_scatter_is_slower(lowering *ctx, const rush_node *source);

/* For a pointwise operator that only reads inputs, and has nothing wider than this. A kernel spends
 * 32 bits of a vector on each element, except for bitwise work on long rows. */
bool rush_is_too_narrow(lowering *ctx, int64_t bytes, bool is_bitwise);

/* Pieces that several families share ----------------------------------------------------------- */

rush_node *rush_lerp(lowering *ctx, rush_node *start, rush_node *end, rush_node *weight);
rush_node *rush_sign_of(lowering *ctx, rush_node *x);
rush_node *rush_ramp_to_six(lowering *ctx, rush_node *x);
rush_node *rush_matmul_of(lowering *ctx, rush_node *a, rush_node *b);
rush_node *rush_softmax_over(lowering *ctx, rush_node *x, uint32_t dims);
rush_node *rush_standardized(lowering *ctx, rush_node *x, uint32_t dims); /* by the call's eps */
rush_node *rush_gelu(lowering *ctx, rush_node *x);
rush_node *rush_sigmoid(lowering *ctx, rush_node *x);
rush_node *rush_log_sigmoid(lowering *ctx, rush_node *x);

/* These keep the reduced dimensions, with size 1. */
rush_node *rush_mean_over(lowering *ctx, rush_node *x, uint32_t dims);
rush_node *rush_logsumexp_over(lowering *ctx, rush_node *x, uint32_t dims);
rush_node *rush_position_of_extreme(lowering *ctx, rush_op extreme, rush_node *x, uint32_t dims);

/* `x` with each dimension's coordinate replaced by indices[d], where that is not NULL. The indices
 * broadcast to `sizes`, which the other dimensions must fill, and are clamped into range. */
rush_node *rush_pick(lowering *ctx, rush_node *x, const rush_dims *sizes,
                     rush_node *const *indices);

/* The reverse: adds `source` into zeros of these sizes. NULL for a dtype that cannot be summed. */
rush_node *rush_unpick(lowering *ctx, rush_node *source, const rush_dims *sizes,
                       rush_node *const *indices);

/* The same for indices that do not repeat, and for any dtype. */
rush_node *rush_put_among_zeros(lowering *ctx, rush_node *source, const rush_dims *sizes,
                                rush_node *const *indices);

/* Which diagonal each element lies on, counted upwards from the main one, as i32 or i64. */
rush_node *rush_diagonal_numbers(lowering *ctx, const rush_dims *sizes, int rows, int columns);

/* Whether each index is at least 0 and below `size`. */
rush_node *rush_in_range(lowering *ctx, rush_node *index, const rush_expr *size);

/* The coordinates [count, rank] of the true elements, of which this run has `example`. */
rush_node *rush_true_coordinates(lowering *ctx, rush_node *mask, int64_t example);

/* The running sum, product or extreme along the last dimension, of f32, f64 or i64. */
rush_node *rush_running(lowering *ctx, int scan, rush_node *x);

/* Where the values belong in the sorted rows, as for searchsorted. */
rush_node *rush_searched(lowering *ctx, rush_node *rows, rush_node *values, bool on_right);

/* The positions of the first `count` elements along the last dimension, once sorted. */
rush_node *rush_sorted_positions(lowering *ctx, rush_node *x, const rush_expr *count,
                                 bool descending, rush_tie_order ties);

#endif
