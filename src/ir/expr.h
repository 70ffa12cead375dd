/* Numbers and sizes: expressions with Python's arithmetic, over symbols that a run binds.
 *
 * Expressions are interned, and integer sums and products are kept in one normal form, so equal
 * pointers mean equal values and most equal sizes are equal pointers. */
#ifndef RUSH_IR_EXPR_H
#define RUSH_IR_EXPR_H

#include <assert.h>

#include "rushlight.h"
#include "support/memory.h"
#include "support/table.h"

typedef enum { RUSH_INT, RUSH_REAL, RUSH_TRUTH } rush_kind;

/* clang-format off */
/*    id        name        operands  libm function, for those that are one */
#define RUSH_EXPR_OPS(X)                       \
    X(CONSTANT, "constant", 0,        NULL)    \
    X(INPUT,    "input",    0,        NULL)    \
    X(SYMBOL,   "symbol",   0,        NULL)    \
    X(ADD,      "add",      2,        NULL)    \
    X(SUB,      "sub",      2,        NULL)    \
    X(MUL,      "mul",      2,        NULL)    \
    X(TRUEDIV,  "truediv",  2,        NULL)    \
    X(FLOORDIV, "floordiv", 2,        NULL)    \
    X(MOD,      "mod",      2,        NULL)    \
    X(POW,      "pow",      2,        NULL)    \
    X(MIN,      "min",      2,        NULL)    \
    X(MAX,      "max",      2,        NULL)    \
    X(AND,      "and",      2,        NULL)    \
    X(OR,       "or",       2,        NULL)    \
    X(XOR,      "xor",      2,        NULL)    \
    X(LSHIFT,   "lshift",   2,        NULL)    \
    X(RSHIFT,   "rshift",   2,        NULL)    \
    X(EQ,       "eq",       2,        NULL)    \
    X(LT,       "lt",       2,        NULL)    \
    X(LE,       "le",       2,        NULL)    \
    X(SAME,     "same",     2,        NULL)    \
    X(ATAN2,    "atan2",    2,        NULL)    \
    X(COPYSIGN, "copysign", 2,        NULL)    \
    X(IF,       "if",       3,        NULL)    \
    X(NOT,      "not",      1,        NULL)    \
    X(NEG,      "neg",      1,        NULL)    \
    X(ABS,      "abs",      1,        NULL)    \
    X(TO_REAL,  "float",    1,        NULL)    \
    X(TO_INT,   "int",      1,        NULL)    \
    X(FLOOR,    "floor",    1,        NULL)    \
    X(CEIL,     "ceil",     1,        NULL)    \
    X(ROUND,    "round",    1,        NULL)    \
    X(TO_F32,   "float32",  1,        NULL)    \
    X(SQRT,     "sqrt",     1,        sqrt)    \
    X(EXP,      "exp",      1,        exp)     \
    X(EXPM1,    "expm1",    1,        expm1)   \
    X(LOG,      "log",      1,        log)     \
    X(LOG2,     "log2",     1,        log2)    \
    X(LOG10,    "log10",    1,        log10)   \
    X(LOG1P,    "log1p",    1,        log1p)   \
    X(SIN,      "sin",      1,        sin)     \
    X(COS,      "cos",      1,        cos)     \
    X(TAN,      "tan",      1,        tan)     \
    X(ASIN,     "asin",     1,        asin)    \
    X(ACOS,     "acos",     1,        acos)    \
    X(ATAN,     "atan",     1,        atan)    \
    X(SINH,     "sinh",     1,        sinh)    \
    X(COSH,     "cosh",     1,        cosh)    \
    X(TANH,     "tanh",     1,        tanh)    \
    X(ERF,      "erf",      1,        erf)
/* clang-format on */

#define AS_ENUM(id, name, operands, function) RUSH_EXPR_##id,
typedef enum { RUSH_EXPR_OPS(AS_ENUM) RUSH_EXPR_OP_COUNT } rush_expr_op;
#undef AS_ENUM

typedef struct {
    const char *name;
    int operands;
    double (*function)(double);
} rush_expr_info;

extern const rush_expr_info rush_expr_ops[RUSH_EXPR_OP_COUNT];

typedef struct rush_expr {
    rush_expr_op op;
    rush_kind kind;
    int id;            /* dense, and greater than the operands' */
    int newest_symbol; /* the highest SYMBOL number inside, or -1 */
    rush_number value; /* a CONSTANT's value, or the number of an INPUT or SYMBOL */
    int64_t low, high; /* what an integer or truth value is known to lie within */
    const struct rush_expr *operands[3];
} rush_expr;

typedef RUSH_LIST(const rush_expr *) rush_expr_list;

/* A zeroed pool is empty. */
typedef struct {
    rush_arena arena;
    rush_table interned;
    RUSH_LIST(const rush_expr *) all; /* by id */
} rush_exprs;

const rush_expr *rush_int(rush_exprs *pool, int64_t value);
const rush_expr *rush_real(rush_exprs *pool, double value);
const rush_expr *rush_truth(rush_exprs *pool, bool value);
const rush_expr *rush_constant(rush_exprs *pool, rush_kind kind, rush_number value);

/* An INPUT is bound before the run, a SYMBOL by a node. A size is known not to be negative. */
const rush_expr *rush_variable(rush_exprs *pool, rush_expr_op op, int number, rush_kind kind,
                               bool is_size);

/* Operands are promoted as Python does. AND, OR, XOR and the shifts take no reals; MIN and MAX pick
 * as Python's do; SAME compares bits; FLOOR, CEIL, ROUND and TO_INT give integers. */
const rush_expr *rush_expr1(rush_exprs *pool, rush_expr_op op, const rush_expr *a);
const rush_expr *rush_expr2(rush_exprs *pool, rush_expr_op op, const rush_expr *a,
                            const rush_expr *b);
const rush_expr *rush_expr_if(rush_exprs *pool, const rush_expr *condition, const rush_expr *then,
                              const rush_expr *otherwise);

const rush_expr *rush_add(rush_exprs *pool, const rush_expr *a, const rush_expr *b);
const rush_expr *rush_sub(rush_exprs *pool, const rush_expr *a, const rush_expr *b);
const rush_expr *rush_mul(rush_exprs *pool, const rush_expr *a, const rush_expr *b);

static inline bool rush_is_constant(const rush_expr *expr) {
    return expr->op == RUSH_EXPR_CONSTANT;
}

/* Whether it is this integer in every run. */
static inline bool rush_is(const rush_expr *expr, int64_t value) {
    return rush_is_constant(expr) && expr->kind != RUSH_REAL && expr->value.i == value;
}

/* `values` is indexed by id, and need not hold constants. */
static inline rush_number rush_value(const rush_expr *expr, const rush_number *values) {
    assert(values || rush_is_constant(expr));
    return rush_is_constant(expr) ? expr->value : values[expr->id];
}

/* A size with every variable at one typical value. Layouts and schedules are chosen by this and
 * never by an example, so that they do not depend on which call happened to be recorded. */
double rush_typical(const rush_expr *size);

/* Computes one operation from `values` and stores it there. Returns false
 * where Python raises or leaves 64 bits. */
bool rush_expr_evaluate(const rush_expr *expr, rush_number *values);

/* The same, after computing its operands. */
bool rush_expr_compute(const rush_expr *expr, rush_number *values);

/* The same, from the operands' values in order. */
bool rush_expr_apply(const rush_expr *expr, const rush_number operands[3], rush_number *out);

#endif
