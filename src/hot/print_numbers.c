/* Expressions as C, with the meaning that ir/evaluate.c gives them. */
#include <assert.h>
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "hot/printer.h"

/* $0 is the result, and $1 to $3 are the operands. */
typedef struct {
    const char *value;
    const char *failure; /* tested first. Without a `value`, it also sets the result */
} spelling;

#define BAD_DIVISION "$2 == 0 || ($1 == INT64_MIN && $2 == -1)"
#define WHOLE(rounding) {"(int64_t)" rounding "($1)", "!($1 >= -0x1p63 && $1 < 0x1p63)"}

static const spelling ON_INTEGERS[RUSH_EXPR_OP_COUNT] = {
    [RUSH_EXPR_ADD] = {NULL, "__builtin_add_overflow($1, $2, &$0)"},
    [RUSH_EXPR_MUL] = {NULL, "__builtin_mul_overflow($1, $2, &$0)"},
    [RUSH_EXPR_FLOORDIV] = {"rush_floor_quotient($1, $2)", BAD_DIVISION},
    [RUSH_EXPR_MOD] = {"rush_floor_remainder($1, $2)", BAD_DIVISION},
    [RUSH_EXPR_RSHIFT] = {"(int64_t)$1 >> ($2 < 63 ? $2 : 63)", "$2 < 0"},
    [RUSH_EXPR_ABS] = {"$1 < 0 ? -$1 : $1", "$1 == INT64_MIN"},
    [RUSH_EXPR_MIN] = {"$1 < $2 ? $1 : $2", NULL},
    [RUSH_EXPR_MAX] = {"$1 > $2 ? $1 : $2", NULL},
    [RUSH_EXPR_AND] = {"$1 & $2", NULL},
    [RUSH_EXPR_OR] = {"$1 | $2", NULL},
    [RUSH_EXPR_XOR] = {"$1 ^ $2", NULL},
    [RUSH_EXPR_EQ] = {"$1 == $2", NULL},
    [RUSH_EXPR_LT] = {"$1 < $2", NULL},
    [RUSH_EXPR_LE] = {"$1 <= $2", NULL},
    [RUSH_EXPR_SAME] = {"$1 == $2", NULL},
    [RUSH_EXPR_IF] = {"$1 ? $2 : $3", NULL},
    [RUSH_EXPR_NOT] = {"!$1", NULL},
    [RUSH_EXPR_TO_REAL] = {"(double)$1", NULL},
    [RUSH_EXPR_TO_INT] = {"$1", NULL},
};

static const spelling ON_REALS[RUSH_EXPR_OP_COUNT] = {
    [RUSH_EXPR_ADD] = {"$1 + $2", NULL},
    [RUSH_EXPR_SUB] = {"$1 - $2", NULL},
    [RUSH_EXPR_MUL] = {"$1 * $2", NULL},
    [RUSH_EXPR_TRUEDIV] = {"$1 / $2", "$2 == 0"},
    [RUSH_EXPR_MIN] = {"$2 < $1 ? $2 : $1", NULL},
    [RUSH_EXPR_MAX] = {"$2 > $1 ? $2 : $1", NULL},
    [RUSH_EXPR_COPYSIGN] = {"__builtin_copysign($1, $2)", NULL},
    [RUSH_EXPR_EQ] = {"$1 == $2", NULL},
    [RUSH_EXPR_LT] = {"$1 < $2", NULL},
    [RUSH_EXPR_LE] = {"$1 <= $2", NULL},
    [RUSH_EXPR_SAME] = {"(rush_number){.f = $1}.i == (rush_number){.f = $2}.i", NULL},
    [RUSH_EXPR_NOT] = {"$1 == 0", NULL},
    [RUSH_EXPR_NEG] = {"-$1", NULL},
    [RUSH_EXPR_ABS] = {"__builtin_fabs($1)", NULL},
    [RUSH_EXPR_TO_F32] = {"(float)$1", NULL},
    [RUSH_EXPR_TO_INT] = WHOLE(""),
    [RUSH_EXPR_FLOOR] = WHOLE("__builtin_floor"),
    [RUSH_EXPR_CEIL] = WHOLE("__builtin_ceil"),
    [RUSH_EXPR_ROUND] = WHOLE("__builtin_rint"),
    [RUSH_EXPR_SQRT] = {"__builtin_sqrt($1)", "$1 < 0"},
};

/* libm is called through the table, as $3, since the compiler would round its own way where it
 * folds a call or joins two. */
static const spelling BY_LIBM = {
    NULL, "!__builtin_isfinite($0 = ((double (*)(double))$3.function)($1)) && $1 == $1 && "
          "!(__builtin_isinf($1) && __builtin_isinf($0))"};
static const spelling BY_POW = {
    NULL, "!__builtin_isfinite($0 = ((double (*)(double, double))$3.function)($1, $2)) && "
          "__builtin_isfinite($1) && __builtin_isfinite($2)"};

/* In hexadecimal with no point, which printf would write in the user's locale. The compiler does
 * not see a number that it might fold away, since x * 1 flushes a subnormal x where that mode is
 * set. */
static const char *real_literal(printer *print, rush_number number) {
    const double size = fabs(number.f);
    if (!(size >= FLT_MIN && size <= FLT_MAX) || (float)size == 1)
        return rush_hot_text(
            print, "%s.real",
            rush_hot_refer(print, (rush_reference){{.real = number.f}, .is_real = true}));
    int exponent;
    const uint64_t digits = (uint64_t)ldexp(frexp(size, &exponent), DBL_MANT_DIG);
    const int zeros = __builtin_ctzll(digits);
    return rush_hot_text(print, number.f < 0 ? "(-0x%" PRIx64 "p%d)" : "0x%" PRIx64 "p%d",
                         digits >> zeros, exponent - DBL_MANT_DIG + zeros);
}

const char *rush_hot_number(printer *print, const rush_expr *expr) {
    if (expr->op == RUSH_EXPR_INPUT)
        return rush_hot_text(print, "values[%d].%c", expr->id, rush_hot_number_member(expr));
    if (!rush_is_constant(expr)) {
        assert(print->names[expr->id]);
        return print->names[expr->id];
    }
    if (expr->kind == RUSH_REAL) return real_literal(print, expr->value);
    if (expr->value.i == INT64_MIN) return "INT64_MIN";
    return rush_hot_text(print, expr->value.i < 0 ? "(%" PRId64 ")" : "%" PRId64, expr->value.i);
}

void rush_hot_bring_into_scope(printer *print, const rush_expr *expr, const char *name) {
    print->names[expr->id] = name;
    RUSH_PUSH(print->arena, print->in_scope, expr);
}

void rush_hot_leave_scope(printer *print, int count) {
    while (print->in_scope.count > count)
        print->names[print->in_scope.items[--print->in_scope.count]->id] = NULL;
}

void rush_hot_bind(printer *print, const rush_expr *expr, const char *value) {
    const char *name = rush_hot_name(print, 'n');
    rush_put_line(&print->out, "const %s %s = %s;", rush_hot_number_type(expr), name, value);
    rush_hot_bring_into_scope(print, expr, name);
}

static void print_by_runtime(printer *print, const rush_expr *expr, const char *const *words,
                             const char *otherwise) {
    const rush_expr *first = expr->operands[0];
    const char member = rush_hot_number_member(first);
    rush_put_line(&print->out, "rush_number %s;", words[0]);
    rush_put_line(
        &print->out,
        "if (!((_Bool (*)(int, _Bool, rush_number, rush_number, rush_number *))%s.function)"
        "(%d, %d, (rush_number){.%c = %s}, (rush_number){.%c = %s}, &%s)) %s",
        rush_hot_refer(print, RUSH_REFERENCE_TO(rush_hot_apply)), expr->op,
        first->kind == RUSH_REAL, member, words[1], member, words[2], words[0], otherwise);
    rush_hot_bind(print, expr,
                  rush_hot_text(print, "%s.%c", words[0], rush_hot_number_member(expr)));
}

static void evaluate(printer *print, const rush_expr *expr, const char *otherwise) {
    const bool on_reals = expr->operands[0]->kind == RUSH_REAL;
    const char *words[] = {rush_hot_name(print, 'n'), "0", "0", "0"};
    for (int k = 0; k < 3 && expr->operands[k]; k++)
        words[k + 1] = rush_hot_number(print, expr->operands[k]);
    const rush_expr_info *info = &rush_expr_ops[expr->op];
    spelling how = (on_reals ? ON_REALS : ON_INTEGERS)[expr->op];
    if (on_reals && expr->op == RUSH_EXPR_POW) {
        how = BY_POW;
        words[3] = rush_hot_refer(print, RUSH_REFERENCE_TO(pow));
    } else if (on_reals && info->function && !how.value) {
        how = BY_LIBM;
        words[3] =
            rush_hot_refer(print, (rush_reference){{.function = (void (*)(void))info->function},
                                                   .name = info->name});
    } else if (!how.value && !how.failure) {
        print_by_runtime(print, expr, words, otherwise);
        return;
    }
    const char *type = rush_hot_number_type(expr);
    if (!how.value) rush_put_line(&print->out, "%s %s;", type, words[0]);
    if (how.failure)
        rush_put_line(&print->out, "if (RUSH_SELDOM(%s)) %s",
                      rush_hot_fill_in(print, how.failure, words), otherwise);
    if (how.value)
        rush_put_line(&print->out, "const %s %s = %s;", type, words[0],
                      rush_hot_fill_in(print, how.value, words));
    rush_hot_bring_into_scope(print, expr, words[0]);
}

void rush_hot_evaluate(printer *print, const rush_expr_list *exprs, const char *otherwise) {
    RUSH_EACH (expr, *exprs) {
        if (!print->names[(*expr)->id]) evaluate(print, *expr, otherwise);
    }
}

void rush_hot_publish(void *context, const rush_expr *expr) {
    printer *print = context;
    if (!expr || rush_is_constant(expr) || expr->op == RUSH_EXPR_INPUT) return;
    rush_put_line(&print->out, "values[%d].%c = %s;", expr->id, rush_hot_number_member(expr),
                  rush_hot_number(print, expr));
}
