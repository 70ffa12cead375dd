/* Small kernels as scalar C, with the bits of their vector code. A truth is 0 or 1. */
#include <inttypes.h>

#include "hot/printer.h"
#include "kernels/elementary.h"

/* $1 to $3 are the operands. Each value is then converted to its own type, which wraps an integer.
 * For floats $0 is the type and $4 the suffix of its builtins; for integers $4 is the width. */
static const char *const ON_ANY[RUSH_OP_COUNT] = {
    [RUSH_OP_COPY] = "$1",    [RUSH_OP_EQ] = "$1 == $2", [RUSH_OP_NE] = "$1 != $2",
    [RUSH_OP_LT] = "$1 < $2", [RUSH_OP_LE] = "$1 <= $2", [RUSH_OP_AND] = "$1 & $2",
    [RUSH_OP_OR] = "$1 | $2", [RUSH_OP_XOR] = "$1 ^ $2"};

static const char *const ON_INTEGERS[RUSH_OP_COUNT] = {
    [RUSH_OP_NEG] = "-(uint64_t)$1",
    [RUSH_OP_ABS] = "$1 < 0 ? -(uint64_t)$1 : (uint64_t)$1",
    [RUSH_OP_NOT] = "~$1",
    [RUSH_OP_ADD] = "(uint64_t)$1 + (uint64_t)$2",
    [RUSH_OP_SUB] = "(uint64_t)$1 - (uint64_t)$2",
    [RUSH_OP_MUL] = "(uint64_t)$1 * (uint64_t)$2",
    [RUSH_OP_DIV] = "(uint64_t)$2 + 1 <= 1 ? (uint64_t)$1 * (uint64_t)$2 : (uint64_t)($1 / $2)",
    [RUSH_OP_REM] = "(uint64_t)$2 + 1 <= 1 ? 0 : $1 % $2",
    [RUSH_OP_MAX] = "$1 > $2 ? $1 : $2",
    [RUSH_OP_MIN] = "$1 < $2 ? $1 : $2",
    [RUSH_OP_SHL] = "(uint64_t)$2 < $4 ? (uint64_t)$1 << $2 : 0",
    [RUSH_OP_SHR] = "(int64_t)$1 >> ((uint64_t)$2 < $4 ? $2 : 63)",
    [RUSH_OP_SELECT] = "rush_pick($1, $2, $3)"};

static const char *const ON_FLOATS[RUSH_OP_COUNT] = {
    [RUSH_OP_NEG] = "-$1",
    [RUSH_OP_ABS] = "__builtin_fabs$4($1)",
    [RUSH_OP_FLOOR] = "__builtin_floor$4($1)",
    [RUSH_OP_CEIL] = "__builtin_ceil$4($1)",
    [RUSH_OP_TRUNC] = "__builtin_trunc$4($1)",
    [RUSH_OP_ROUND] = "__builtin_rint$4($1)",
    [RUSH_OP_SQRT] = "__builtin_sqrt$4($1)",
    [RUSH_OP_ADD] = "$1 + $2",
    [RUSH_OP_SUB] = "$1 - $2",
    [RUSH_OP_MUL] = "$1 * $2",
    [RUSH_OP_DIV] = "$1 / $2",
    [RUSH_OP_MAX] = "rush_bound_$0($2 > $1 ? $2 : $1, $2)",
    [RUSH_OP_MIN] = "rush_bound_$0($2 < $1 ? $2 : $1, $2)",
    [RUSH_OP_COPYSIGN] = "__builtin_copysign$4($1, $2)",
    [RUSH_OP_FMA] = "__builtin_fma$4($1, $2, $3)",
    [RUSH_OP_SELECT] = "rush_pick_$0($1, $2, $3)"};

static void (*elementary(rush_op op, rush_dtype dtype))(void) {
    if (!rush_is_floating(dtype)) return NULL;
    return RUSH_FOR_THIS_CPU(rush_elementary)->functions[op][dtype == RUSH_F64];
}

static const char *cast_pattern(rush_dtype from, rush_dtype to) {
    if (to == RUSH_BOOL) return "$1 != 0";
    if (!rush_is_floating(from) || rush_is_floating(to)) return "$1";
    return to == RUSH_I64 || to == RUSH_U8 ? "rush_truncate($1, 0x1p63)"
                                           : "rush_truncate($1, 0x1p31)";
}

static const char *bitcast_pattern(rush_dtype from, rush_dtype to) {
    if (from == to) return "$1";
    if (from == RUSH_F32) return "(rush_word){.f = $1}.i";
    if (from == RUSH_F64) return "(rush_number){.f = $1}.i";
    return to == RUSH_F32   ? "(rush_word){.i = $1}.f"
           : to == RUSH_F64 ? "(rush_number){.i = $1}.f"
                            : "$1";
}

static rush_dtype operand_dtype(const rush_scalar_code *code,
                                const rush_scalar_statement *statement) {
    return code->items[statement->args[statement->arg_count - 1]].dtype;
}

/* Of a pointwise statement; NULL if it has none. $5 is its elementary function. */
static const char *pattern_of(const rush_scalar_code *code,
                              const rush_scalar_statement *statement) {
    const rush_op op = statement->op;
    const rush_dtype operand = operand_dtype(code, statement);
    if (op == RUSH_OP_CAST) return cast_pattern(operand, statement->dtype);
    if (op == RUSH_OP_BITCAST) return bitcast_pattern(operand, statement->dtype);
    if (op == RUSH_OP_NOT && operand == RUSH_BOOL) return "!$1";
    if (elementary(op, operand))
        return statement->arg_count == 1 ? "(($0 (*)($0))$5.function)($1)"
                                         : "(($0 (*)($0, $0))$5.function)($1, $2)";
    return ON_ANY[op] ? ON_ANY[op] : (rush_is_floating(operand) ? ON_FLOATS : ON_INTEGERS)[op];
}

bool rush_hot_can_inline(const rush_launch *launch) {
    /* One vector takes as long as a few of these. */
    enum { MOST_CALLS_FOR_EACH = 4 };
    const rush_scalar_code *code = &launch->scalars;
    RUSH_EACH (statement, *code) {
        if (statement->op == RUSH_OP_CHECK) continue;
        if (!rush_hot_type(statement->dtype)) return false;
        if (statement->op == RUSH_OP_FILL && statement->number->kind == RUSH_REAL &&
            rush_class_of(statement->dtype) == RUSH_CLASS_INTEGER)
            return false;
        if (!rush_op_is(statement->op, RUSH_POINTWISE)) continue;
        if (!pattern_of(code, statement) || (elementary(statement->op, statement->dtype) &&
                                             launch->elements->value.i > MOST_CALLS_FOR_EACH))
            return false;
    }
    return code->count;
}

static const char *operation(printer *print, const rush_scalar_code *code, const char *const *names,
                             const rush_scalar_statement *statement) {
    const rush_dtype operand = operand_dtype(code, statement);
    const char *words[6] = {rush_hot_type(operand)};
    for (int k = 0; k < statement->arg_count; k++) words[k + 1] = names[statement->args[k]];
    words[4] = operand == RUSH_F32 ? "f"
               : operand == RUSH_F64
                   ? ""
                   : rush_hot_text(print, "%" PRId64, 8 * rush_dtype_size(operand));
    void (*function)(void) = elementary(statement->op, operand);
    if (function)
        words[5] = rush_hot_refer(
            print, (rush_reference){{.function = function}, .op = statement->op, .dtype = operand});
    return rush_hot_fill_in(print, pattern_of(code, statement), words);
}

static const char *element_of(printer *print, const char *const *names,
                              const rush_scalar_statement *access) {
    const bool fixed = rush_is_constant(access->number);
    const int64_t element =
        access->element + (fixed ? access->number->value.i / rush_dtype_size(access->dtype) : 0);
    const char *index = access->op == RUSH_OP_LOAD && access->arg_count
                            ? rush_hot_text(print, "%s + %" PRId64, names[access->args[0]], element)
                            : rush_hot_text(print, "%" PRId64, element);
    return rush_hot_element(print, print->cells[access->cell], access->dtype,
                            fixed ? NULL : rush_hot_number(print, access->number), index);
}

static const char *value_of(printer *print, const rush_scalar_code *code, const char *const *names,
                            const rush_scalar_statement *statement) {
    if (rush_op_is(statement->op, RUSH_POINTWISE)) return operation(print, code, names, statement);
    if (statement->op == RUSH_OP_IOTA)
        return rush_hot_text(print, "%s + (int64_t)%d", rush_hot_number(print, statement->number),
                             statement->element);
    const char *value = statement->op == RUSH_OP_FILL ? rush_hot_number(print, statement->number)
                                                      : element_of(print, names, statement);
    return statement->dtype == RUSH_BOOL ? rush_hot_text(print, "%s != 0", value) : value;
}

void rush_hot_print_scalars(printer *print, const rush_scalar_code *code) {
    const char **names = RUSH_NEW(print->arena, const char *, code->count);
    const char *holds = NULL;
    RUSH_EACH (statement, *code) {
        const char *first = statement->arg_count ? names[statement->args[0]] : NULL;
        if (statement->op == RUSH_OP_CHECK) {
            holds = holds ? rush_hot_text(print, "%s & %s", holds, first) : first;
        } else if (statement->op == RUSH_OP_STORE) {
            rush_put_line(&print->out, "%s = %s;", element_of(print, names, statement), first);
        } else if (statement->op == RUSH_OP_FILL && rush_is_floating(statement->dtype)) {
            names[statement - code->items] =
                rush_hot_text(print, "(%s)%s", rush_hot_type(statement->dtype),
                              rush_hot_number(print, statement->number));
        } else {
            const char *value = value_of(print, code, names, statement);
            names[statement - code->items] = rush_hot_name(print, 'v');
            rush_put_line(&print->out, "const %s %s = %s;", rush_hot_type(statement->dtype),
                          names[statement - code->items], value);
        }
    }
    if (holds)
        rush_put_line(&print->out, "if (RUSH_SELDOM(!(%s))) %s", holds,
                      rush_hot_fail(print, false));
}
