/* The primitives of the graph IR. docs/architecture.md explains how they fit together. */
#ifndef RUSH_IR_OPS_H
#define RUSH_IR_OPS_H

#include <stdbool.h>

enum {
    /* The dtype classes that an operation computes on. */
    RUSH_ON_BOOL = 1 << 0,
    RUSH_ON_INT = 1 << 1,
    RUSH_ON_FLOAT = 1 << 2,
    RUSH_ON_NARROW = 1 << 3,
    RUSH_ON_BITS = RUSH_ON_BOOL | RUSH_ON_INT,
    RUSH_ON_NUMBERS = RUSH_ON_INT | RUSH_ON_FLOAT,
    RUSH_ON_ORDERED = RUSH_ON_BOOL | RUSH_ON_NUMBERS,
    RUSH_ON_ALL = RUSH_ON_ORDERED | RUSH_ON_NARROW,

    RUSH_POINTWISE = 1 << 4, /* all inputs have the result's sizes */
    RUSH_COMPARES = 1 << 5,  /* the result is bool */
    RUSH_COSTLY = 1 << 6,    /* tens of instructions */
    RUSH_REDUCES = 1 << 7,
    RUSH_ROUTINE = 1 << 8, /* run by a prebuilt function, on inputs that lie in memory */
    RUSH_EFFECT = 1 << 9,  /* never merged, folded, dropped or moved past another effect */
    RUSH_DRAWS = 1 << 10,  /* attrs[0] is the generator */
    RUSH_NO_TENSOR = 1 << 11,
    RUSH_GPU_ONLY = 1 << 15, /* no program for the CPU has it */

    RUSH_ELEMENTARY = RUSH_POINTWISE | RUSH_ON_FLOAT | RUSH_COSTLY,
    RUSH_GPU_MATH = RUSH_POINTWISE | RUSH_COSTLY | RUSH_GPU_ONLY,
    RUSH_TENSOR_DRAW = RUSH_ROUTINE | RUSH_EFFECT | RUSH_DRAWS,
    RUSH_NUMBER_DRAW = RUSH_EFFECT | RUSH_DRAWS | RUSH_NO_TENSOR,
};

#define RUSH_VARIADIC (-1)

/* clang-format off */
/*    id           name           inputs         traits */
#define RUSH_OPS(X)                                                                                \
    /* The present contents of input attrs[0]. */                                                  \
    X(LOAD,        "load",        0,             0)                                                \
    /* Parameter attrs[0] of the block: a value that an earlier block computed. */                 \
    X(PARAMETER,   "parameter",   0,             0)                                                \
    /* Tensor attrs[0] of the jump that entered this join. */                                      \
    X(ARGUMENT,    "argument",    0,             0)                                                \
    /* Binds a symbol to number attrs[0] of that jump. */                                          \
    X(NUMBER_ARGUMENT, "number_argument", 0,     RUSH_NO_TENSOR)                                   \
    /* The bytes in `data`, laid out by the node's strides. */                                     \
    X(CONSTANT,    "constant",    0,             0)                                                \
    X(EMPTY,       "empty",       0,             0)                                                \
    /* exprs[0], converted as by a cast from i64 or f64, in no dimensions. */                      \
    X(FILL,        "fill",        0,             RUSH_ON_ORDERED)                                  \
    /* 0, 1, 2 and so on, as i64 in one dimension. */                                              \
    X(IOTA,        "iota",        0,             0)                                                \
    /* The input seen through the node's map (ir/map.h). */                                        \
    X(VIEW,        "view",        1,             0)                                                \
    /* The input's memory as one dimension of the node's dtype. */                                 \
    X(FLATTEN,     "flatten",     1,             0)                                                \
    /* A view whose coordinates also add i64 inputs 1..., clamped into range. */                   \
    X(GATHER,      "gather",      RUSH_VARIADIC, RUSH_ON_ALL)                                      \
    /* Input 0 with input 1 written through the map, which must not repeat an element. */          \
    X(UPDATE,      "update",      2,             RUSH_ON_ALL)                                      \
    /* The inputs, one after another along dimension attrs[0]. */                                  \
    X(CONCAT,      "concat",      RUSH_VARIADIC, RUSH_ON_ALL)                                      \
                                                                                                   \
    X(COPY,        "copy",        1,             RUSH_POINTWISE | RUSH_ON_ALL)                     \
    /* A narrow float is cast from and to f32 alone. */                                            \
    X(CAST,        "cast",        1,             RUSH_POINTWISE | RUSH_ON_ALL)                     \
    /* Between two dtypes of one size, bool excepted. */                                           \
    X(BITCAST,     "bitcast",     1,             RUSH_POINTWISE | RUSH_ON_NUMBERS | RUSH_ON_NARROW)\
    /* Integers wrap. */                                                                           \
    X(NEG,         "neg",         1,             RUSH_POINTWISE | RUSH_ON_NUMBERS)                 \
    X(ABS,         "abs",         1,             RUSH_POINTWISE | RUSH_ON_NUMBERS)                 \
    X(NOT,         "not",         1,             RUSH_POINTWISE | RUSH_ON_BITS)                    \
    X(FLOOR,       "floor",       1,             RUSH_POINTWISE | RUSH_ON_FLOAT)                   \
    X(CEIL,        "ceil",        1,             RUSH_POINTWISE | RUSH_ON_FLOAT)                   \
    X(TRUNC,       "trunc",       1,             RUSH_POINTWISE | RUSH_ON_FLOAT)                   \
    /* Ties go to even. */                                                                         \
    X(ROUND,       "round",       1,             RUSH_POINTWISE | RUSH_ON_FLOAT)                   \
    X(SQRT,        "sqrt",        1,             RUSH_ELEMENTARY)                                  \
    X(EXP,         "exp",         1,             RUSH_ELEMENTARY)                                  \
    X(EXP2,        "exp2",        1,             RUSH_ELEMENTARY)                                  \
    X(EXPM1,       "expm1",       1,             RUSH_ELEMENTARY)                                  \
    X(LOG,         "log",         1,             RUSH_ELEMENTARY)                                  \
    X(LOG2,        "log2",        1,             RUSH_ELEMENTARY)                                  \
    X(LOG10,       "log10",       1,             RUSH_ELEMENTARY)                                  \
    X(LOG1P,       "log1p",       1,             RUSH_ELEMENTARY)                                  \
    X(SIN,         "sin",         1,             RUSH_ELEMENTARY)                                  \
    X(COS,         "cos",         1,             RUSH_ELEMENTARY)                                  \
    X(TAN,         "tan",         1,             RUSH_ELEMENTARY)                                  \
    X(ASIN,        "asin",        1,             RUSH_ELEMENTARY)                                  \
    X(ACOS,        "acos",        1,             RUSH_ELEMENTARY)                                  \
    X(ATAN,        "atan",        1,             RUSH_ELEMENTARY)                                  \
    X(SINH,        "sinh",        1,             RUSH_ELEMENTARY)                                  \
    X(COSH,        "cosh",        1,             RUSH_ELEMENTARY)                                  \
    X(TANH,        "tanh",        1,             RUSH_ELEMENTARY)                                  \
    X(ASINH,       "asinh",       1,             RUSH_ELEMENTARY)                                  \
    X(ACOSH,       "acosh",       1,             RUSH_ELEMENTARY)                                  \
    X(ATANH,       "atanh",       1,             RUSH_ELEMENTARY)                                  \
    X(ERF,         "erf",         1,             RUSH_ELEMENTARY)                                  \
    X(ERFC,        "erfc",        1,             RUSH_ELEMENTARY)                                  \
    X(LGAMMA,      "lgamma",      1,             RUSH_ELEMENTARY)                                  \
    X(POW,         "pow",         2,             RUSH_ELEMENTARY)                                  \
    X(ATAN2,       "atan2",       2,             RUSH_ELEMENTARY)                                  \
    X(HYPOT,       "hypot",       2,             RUSH_ELEMENTARY)                                  \
    X(ADD,         "add",         2,             RUSH_POINTWISE | RUSH_ON_NUMBERS)                 \
    X(SUB,         "sub",         2,             RUSH_POINTWISE | RUSH_ON_NUMBERS)                 \
    X(MUL,         "mul",         2,             RUSH_POINTWISE | RUSH_ON_NUMBERS)                 \
    /* As in C. Integer x / 0 and x % 0 are 0, and x / -1 wraps, so that nothing traps. */         \
    X(DIV,         "div",         2,             RUSH_POINTWISE | RUSH_ON_NUMBERS | RUSH_COSTLY)   \
    X(REM,         "rem",         2,             RUSH_POINTWISE | RUSH_ON_NUMBERS | RUSH_COSTLY)   \
    /* NaN if either is; the first operand if they compare equal. */                               \
    X(MAX,         "max",         2,             RUSH_POINTWISE | RUSH_ON_NUMBERS)                 \
    X(MIN,         "min",         2,             RUSH_POINTWISE | RUSH_ON_NUMBERS)                 \
    X(COPYSIGN,    "copysign",    2,             RUSH_POINTWISE | RUSH_ON_FLOAT)                   \
    X(AND,         "and",         2,             RUSH_POINTWISE | RUSH_ON_BITS)                    \
    X(OR,          "or",          2,             RUSH_POINTWISE | RUSH_ON_BITS)                    \
    X(XOR,         "xor",         2,             RUSH_POINTWISE | RUSH_ON_BITS)                    \
    /* A count that is negative, or at least the width, shifts every bit out. */                   \
    X(SHL,         "shl",         2,             RUSH_POINTWISE | RUSH_ON_INT)                     \
    X(SHR,         "shr",         2,             RUSH_POINTWISE | RUSH_ON_INT)                     \
    X(EQ,          "eq",          2,             RUSH_POINTWISE | RUSH_ON_NUMBERS | RUSH_COMPARES) \
    X(NE,          "ne",          2,             RUSH_POINTWISE | RUSH_ON_NUMBERS | RUSH_COMPARES) \
    X(LT,          "lt",          2,             RUSH_POINTWISE | RUSH_ON_NUMBERS | RUSH_COMPARES) \
    X(LE,          "le",          2,             RUSH_POINTWISE | RUSH_ON_NUMBERS | RUSH_COMPARES) \
    /* a * b + c, rounded once. */                                                                 \
    X(FMA,         "fma",         3,             RUSH_POINTWISE | RUSH_ON_FLOAT)                   \
    /* A bool condition, then the values for true and for false. */                                \
    X(SELECT,      "select",      3,             RUSH_POINTWISE | RUSH_ON_ALL)                     \
                                                                                                   \
    /* Over the dimensions in the bit set attrs[0], which stay with size 1. The dtype stays too.   \
     * Over nothing they give 0, 1, the least value and the greatest value. */                     \
    X(SUM,         "sum",         1,             RUSH_REDUCES | RUSH_ON_NUMBERS)                   \
    X(PRODUCT,     "product",     1,             RUSH_REDUCES | RUSH_ON_NUMBERS)                   \
    X(GREATEST,    "greatest",    1,             RUSH_REDUCES | RUSH_ON_ORDERED)                   \
    X(LEAST,       "least",       1,             RUSH_REDUCES | RUSH_ON_ORDERED)                   \
                                                                                                   \
    /* Routines: kernels/routines.h gives the operands of each. */                                 \
    X(SCATTER,     "scatter",     RUSH_VARIADIC, RUSH_ROUTINE)                                     \
    X(MATMUL,      "matmul",      2,             RUSH_ROUTINE)                                     \
    X(CONVOLUTION, "convolution", 2,             RUSH_ROUTINE)                                     \
    /* In bodies alone, where it becomes a third input of one of the two above. */                 \
    X(PACK,        "pack",        1,             RUSH_ROUTINE)                                     \
    X(FILTER_GRADIENT, "filter_gradient", 2,     RUSH_ROUTINE)                                     \
    /* In bodies alone, for a MATMUL that has an attribute. The text form leaves that out. */      \
    X(MATMUL_BF16, "matmul_bf16", 2,             RUSH_ROUTINE)                                     \
    X(ATTENTION,   "attention",   RUSH_VARIADIC, RUSH_ROUTINE)                                     \
    X(CHOLESKY,    "cholesky",    1,             RUSH_ROUTINE)                                     \
    X(LU,          "lu",          1,             RUSH_ROUTINE)                                     \
    X(SOLVE,       "solve",       RUSH_VARIADIC, RUSH_ROUTINE)                                     \
    X(SCAN,        "scan",        1,             RUSH_ROUTINE)                                     \
    X(ORDERED_SUM, "ordered_sum", 1,             RUSH_ROUTINE)                                     \
    X(RANK,        "rank",        1,             RUSH_ROUTINE)                                     \
    X(SEARCH,      "search",      2,             RUSH_ROUTINE)                                     \
    X(NONZERO,     "nonzero",     1,             RUSH_ROUTINE)                                     \
    X(UNIFORM,     "uniform",     0,             RUSH_TENSOR_DRAW)                                 \
    X(NORMAL,      "normal",      0,             RUSH_TENSOR_DRAW)                                 \
    X(INTEGER,     "integer",     0,             RUSH_TENSOR_DRAW)                                 \
    X(BERNOULLI,   "bernoulli",   0,             RUSH_TENSOR_DRAW)                                 \
    X(EXPONENTIAL, "exponential", 0,             RUSH_TENSOR_DRAW)                                 \
    X(PERMUTATION, "permutation", 0,             RUSH_TENSOR_DRAW)                                 \
    X(NUMPY_DRAW,  "numpy_draw",  0,             RUSH_TENSOR_DRAW)                                 \
    X(CATEGORICAL, "categorical", 1,             RUSH_TENSOR_DRAW)                                 \
    X(GAMMA,       "gamma",       1,             RUSH_TENSOR_DRAW)                                 \
    X(POISSON,     "poisson",     1,             RUSH_TENSOR_DRAW)                                 \
    X(BINOMIAL,    "binomial",    2,             RUSH_TENSOR_DRAW)                                 \
                                                                                                   \
    /* Python's random(), getrandbits(exprs[0]) and _randbelow(exprs[0]); each binds a symbol. */  \
    X(PY_RANDOM,   "py_random",   0,             RUSH_NUMBER_DRAW)                                 \
    X(PY_BITS,     "py_bits",     0,             RUSH_NUMBER_DRAW)                                 \
    X(PY_BELOW,    "py_below",    0,             RUSH_NUMBER_DRAW)                                 \
    /* Bind the seed of a CUDA generator, and its offset, which then grows by exprs[0]. */         \
    X(SEED,        "seed",        0,             RUSH_NUMBER_DRAW | RUSH_GPU_ONLY)                 \
    X(RESERVE,     "reserve",     0,             RUSH_NUMBER_DRAW | RUSH_GPU_ONLY)                 \
    /* Philox4x32-10 on i64 (key, counter, 2 * stream + pair): words 2 * pair and the next. */     \
    X(PHILOX,      "philox",      3,             RUSH_GPU_MATH | RUSH_ON_INT)                      \
    /* The GPU's approximate instructions, on f32. */                                              \
    X(ROUGH_SIN,   "rough_sin",   1,             RUSH_GPU_MATH | RUSH_ON_FLOAT)                    \
    X(ROUGH_COS,   "rough_cos",   1,             RUSH_GPU_MATH | RUSH_ON_FLOAT)                    \
    X(ROUGH_LOG,   "rough_log",   1,             RUSH_GPU_MATH | RUSH_ON_FLOAT)                    \
    /* Binds a symbol to the input's only element. */                                              \
    X(ITEM,        "item",        1,             RUSH_NO_TENSOR | RUSH_ON_ORDERED)                 \
    /* Fails the run unless every element of the bool input is true. */                            \
    X(CHECK,       "check",       1,             RUSH_NO_TENSOR | RUSH_ON_BOOL)                    \
    /* Fails the run unless exprs[0] can be evaluated, and is true if it is a truth value. */      \
    X(REQUIRE,     "require",     0,             RUSH_NO_TENSOR)                                   \
    /* Makes the input the contents of the graph's input attrs[0]. */                              \
    X(STORE,       "store",       1,             RUSH_NO_TENSOR | RUSH_EFFECT)                     \
    /* A call to the host, and result attrs[0] of one: see ir/host.h. */                           \
    X(HOST,        "host",        RUSH_VARIADIC, RUSH_NO_TENSOR | RUSH_EFFECT)                     \
    X(RESULT,      "result",      1,             0)                                                \
    X(NUMBER,      "number",      1,             RUSH_NO_TENSOR)                                   \
    /* Input 1 as the host call in input 0 has left it. */                                         \
    X(WRITTEN,     "written",     2,             0)
/* clang-format on */

#define AS_ENUM(id, name, inputs, traits) RUSH_OP_##id,
typedef enum { RUSH_OPS(AS_ENUM) RUSH_OP_COUNT } rush_op;
#undef AS_ENUM

typedef struct {
    const char *name;
    int inputs;
    int traits;
} rush_op_info;

extern const rush_op_info rush_ops[RUSH_OP_COUNT];

static inline bool rush_op_is(rush_op op, int traits) { return rush_ops[op].traits & traits; }

/* Whether it runs even if nothing reads its value. A SCATTER is what checks its own indices. */
static inline bool rush_op_always_runs(rush_op op) {
    return rush_op_is(op, RUSH_EFFECT | RUSH_NO_TENSOR) || op == RUSH_OP_RESULT ||
           op == RUSH_OP_SCATTER;
}

/* A reduction of so few terms is spelled out, and fuses like a pointwise node. */
enum { RUSH_MOST_SPELLED_TERMS = 4 };

#endif
