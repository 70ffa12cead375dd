/* Short names for building expressions and nodes, so that a lowering reads like its formula.
 * It is a part of lowering.h. */
#ifndef RUSH_LOWER_SHORTHAND_H
#define RUSH_LOWER_SHORTHAND_H

/* Sizes and numbers ---------------------------------------------------------------------------- */

static inline const rush_expr *integer(lowering *ctx, int64_t value) {
    return rush_int(ctx->pool, value);
}

static inline const rush_expr *real(lowering *ctx, double value) {
    return rush_real(ctx->pool, value);
}

static inline const rush_expr *as_real(lowering *ctx, const rush_expr *number) {
    return number->kind == RUSH_REAL ? number : rush_expr1(ctx->pool, RUSH_EXPR_TO_REAL, number);
}

#define ON_NUMBERS(name, op)                                                                       \
    static inline const rush_expr *name(lowering *ctx, const rush_expr *a, const rush_expr *b) {   \
        return rush_expr2(ctx->pool, RUSH_EXPR_##op, a, b);                                        \
    }
ON_NUMBERS(plus, ADD)
ON_NUMBERS(minus, SUB)
ON_NUMBERS(times, MUL)
ON_NUMBERS(ratio, TRUEDIV)
ON_NUMBERS(quotient, FLOORDIV)
ON_NUMBERS(modulo, MOD)
ON_NUMBERS(lesser, MIN)
ON_NUMBERS(greater, MAX)
ON_NUMBERS(equals, EQ)
ON_NUMBERS(below, LT)
ON_NUMBERS(at_most, LE)
ON_NUMBERS(both, AND)
ON_NUMBERS(either, OR)
#undef ON_NUMBERS

static inline const rush_expr *untrue(lowering *ctx, const rush_expr *condition) {
    return rush_expr1(ctx->pool, RUSH_EXPR_NOT, condition);
}

static inline const rush_expr *positive(lowering *ctx, const rush_expr *number) {
    return below(ctx, integer(ctx, 0), number);
}

static inline const rush_expr *not_negative(lowering *ctx, const rush_expr *number) {
    return at_most(ctx, integer(ctx, 0), number);
}

static inline const rush_expr *within(lowering *ctx, const rush_expr *low, const rush_expr *number,
                                      const rush_expr *high) {
    return both(ctx, at_most(ctx, low, number), at_most(ctx, number, high));
}

static inline const rush_expr *element_count(lowering *ctx, const rush_dims *sizes) {
    return rush_dims_product(ctx->pool, sizes);
}

static inline bool decide(lowering *ctx, const rush_expr *condition) {
    return rush_decide(ctx->trace, condition);
}

static inline bool decide_equal(lowering *ctx, const rush_expr *a, const rush_expr *b) {
    return rush_decide_equal(ctx->trace, a, b);
}

/* Whether a number of any kind has this value in every run. */
static inline bool is_always(const rush_expr *number, double value) {
    if (!rush_is_constant(number)) return false;
    return (number->kind == RUSH_REAL ? number->value.f : (double)number->value.i) == value;
}

static inline uint32_t all_dims(int rank) {
    assert(rank >= 0);
    return (1U << rank) - 1;
}

/* Dtypes --------------------------------------------------------------------------------------- */

static inline rush_dtype math_dtype(rush_dtype dtype) {
    return rush_is_narrow(dtype) ? RUSH_F32 : dtype == RUSH_BOOL ? RUSH_U8 : dtype;
}

/* A float holds every integer up to 2 to this power. */
static inline int significant_bits(rush_dtype dtype) {
    return dtype == RUSH_F64 ? 53 : dtype == RUSH_F32 ? 24 : dtype == RUSH_F16 ? 11 : 8;
}

/* For a float of 16 bits or more. */
static inline double greatest_float(rush_dtype dtype) {
    return dtype == RUSH_F64   ? 0x1.fffffffffffffp1023
           : dtype == RUSH_F32 ? 0x1.fffffep127
           : dtype == RUSH_F16 ? 65504.0
                               : 0x1.fep127;
}

/* For bool and the integers. */
static inline int64_t greatest_integer(rush_dtype dtype) {
    if (dtype == RUSH_BOOL || dtype == RUSH_U8) return dtype == RUSH_BOOL ? 1 : UINT8_MAX;
    return INT64_MAX >> (64 - 8 * rush_dtype_size(dtype));
}

static inline int64_t least_integer(rush_dtype dtype) {
    return dtype == RUSH_BOOL || dtype == RUSH_U8 ? 0 : -greatest_integer(dtype) - 1;
}

static inline void compute_in(lowering *ctx, rush_dtype dtype) {
    ctx->dtype = dtype;
    ctx->math = math_dtype(dtype);
}

/* Values --------------------------------------------------------------------------------------- */

static inline rush_node *cast(lowering *ctx, rush_node *x, rush_dtype dtype) {
    return rush_cast(ctx->trace, x, dtype);
}

static inline rush_node *widen(lowering *ctx, rush_node *x) {
    return cast(ctx, x, math_dtype(x->dtype));
}

/* Rounds an intermediate value to the operator's dtype, where eager's kernel does. */
static inline rush_node *rounded(lowering *ctx, rush_node *x) {
    return widen(ctx, cast(ctx, x, ctx->dtype));
}

static inline rush_node *value_of(lowering *ctx, const rush_expr *number) {
    return rush_fill(ctx->trace, ctx->math, number);
}

static inline rush_node *index_of(lowering *ctx, const rush_expr *number) {
    return rush_fill(ctx->trace, RUSH_I64, number);
}

static inline rush_node *greatest_of(lowering *ctx, rush_dtype integers) {
    return rush_fill(ctx->trace, integers, integer(ctx, greatest_integer(integers)));
}

static inline rush_node *constant_of(lowering *ctx, rush_dtype dtype, double value) {
    const rush_expr *number =
        rush_is_floating(dtype) ? real(ctx, value) : integer(ctx, (int64_t)value);
    return rush_fill(ctx->trace, dtype, number);
}

static inline rush_node *constant(lowering *ctx, double value) {
    return constant_of(ctx, ctx->math, value);
}

static inline rush_node *expand(lowering *ctx, rush_node *x, const rush_dims *sizes) {
    return rush_expand(ctx->trace, x, sizes);
}

static inline rush_node *zeros(lowering *ctx, rush_dtype dtype, const rush_dims *sizes) {
    return expand(ctx, constant_of(ctx, dtype, 0), sizes);
}

#define ON_ONE_VALUE(name, op)                                                                     \
    static inline rush_node *name(lowering *ctx, rush_node *x) {                                   \
        return rush_unary(ctx->trace, RUSH_OP_##op, x);                                            \
    }
ON_ONE_VALUE(neg, NEG)
ON_ONE_VALUE(abs_of, ABS)
ON_ONE_VALUE(not_of, NOT)
ON_ONE_VALUE(floor_of, FLOOR)
ON_ONE_VALUE(trunc_of, TRUNC)
ON_ONE_VALUE(sqrt_of, SQRT)
ON_ONE_VALUE(exp_of, EXP)
ON_ONE_VALUE(log_of, LOG)
ON_ONE_VALUE(log1p_of, LOG1P)
ON_ONE_VALUE(tanh_of, TANH)
#undef ON_ONE_VALUE

#define ON_TWO_VALUES(name, op)                                                                    \
    static inline rush_node *name(lowering *ctx, rush_node *a, rush_node *b) {                     \
        return rush_binary(ctx->trace, RUSH_OP_##op, a, b);                                        \
    }
ON_TWO_VALUES(add, ADD)
ON_TWO_VALUES(sub, SUB)
ON_TWO_VALUES(mul, MUL)
ON_TWO_VALUES(divide, DIV)
ON_TWO_VALUES(pow_of, POW)
ON_TWO_VALUES(max_of, MAX)
ON_TWO_VALUES(min_of, MIN)
ON_TWO_VALUES(and_of, AND)
ON_TWO_VALUES(or_of, OR)
ON_TWO_VALUES(eq, EQ)
ON_TWO_VALUES(ne, NE)
ON_TWO_VALUES(lt, LT)
ON_TWO_VALUES(le, LE)
#undef ON_TWO_VALUES

static inline rush_node *where(lowering *ctx, rush_node *condition, rush_node *then,
                               rush_node *otherwise) {
    return rush_ternary(ctx->trace, RUSH_OP_SELECT, condition, then, otherwise);
}

static inline rush_node *zero_like(lowering *ctx, const rush_node *x) {
    return constant_of(ctx, x->dtype, 0);
}

static inline rush_node *zero_unless(lowering *ctx, rush_node *condition, rush_node *x) {
    return where(ctx, condition, x, zero_like(ctx, x));
}

static inline rush_node *zero_where(lowering *ctx, rush_node *condition, rush_node *x) {
    return where(ctx, condition, zero_like(ctx, x), x);
}

/* a * b + c, with one rounding if eager's kernels were built that way. */
static inline rush_node *mul_add(lowering *ctx, rush_node *a, rush_node *b, rush_node *c) {
    if (!rush_is_floating(a->dtype) || (ctx->call->quirks & RUSH_QUIRK_NO_FMA))
        return add(ctx, mul(ctx, a, b), c);
    return rush_ternary(ctx->trace, RUSH_OP_FMA, a, b, c);
}

static inline rush_node *square(lowering *ctx, rush_node *x) { return mul(ctx, x, x); }
static inline rush_node *is_nan(lowering *ctx, rush_node *x) { return ne(ctx, x, x); }

static inline rush_node *is_zero(lowering *ctx, rush_node *x) {
    return eq(ctx, x, zero_like(ctx, x));
}

static inline rush_node *is_negative(lowering *ctx, rush_node *x) {
    return lt(ctx, x, zero_like(ctx, x));
}

static inline rush_node *is_positive(lowering *ctx, rush_node *x) {
    return lt(ctx, zero_like(ctx, x), x);
}

static inline rush_node *is_infinite(lowering *ctx, rush_node *x) {
    return eq(ctx, abs_of(ctx, x), constant_of(ctx, x->dtype, __builtin_inf()));
}

static inline rush_node *reciprocal(lowering *ctx, rush_node *x) {
    return divide(ctx, constant_of(ctx, x->dtype, 1), x);
}

static inline rush_node *one_minus(lowering *ctx, rush_node *x) {
    return sub(ctx, constant_of(ctx, x->dtype, 1), x);
}

static inline rush_node *one_plus(lowering *ctx, rush_node *x) {
    return add(ctx, constant_of(ctx, x->dtype, 1), x);
}

/* The reduced dimensions stay, with size 1. */
static inline rush_node *reduce(lowering *ctx, rush_op op, rush_node *x, uint32_t dims) {
    dims &= all_dims(x->sizes.rank);
    return dims ? rush_reduce(ctx->trace, op, x, dims) : x;
}

static inline rush_node *sum_over(lowering *ctx, rush_node *x, uint32_t dims) {
    return reduce(ctx, RUSH_OP_SUM, x, dims);
}

#endif
