/* The meaning of each operation on numbers, which is Python's. */
#include <assert.h>
#include <math.h>

#include "ir/expr.h"

#define AS_INFO(id, name, operands, function) {name, operands, function},
const rush_expr_info rush_expr_ops[RUSH_EXPR_OP_COUNT] = {RUSH_EXPR_OPS(AS_INFO)};

static bool integer_power(int64_t base, int64_t exponent, int64_t *out) {
    if (exponent < 0) return false;
    for (*out = 1; exponent; exponent >>= 1) {
        if (exponent & 1 && __builtin_mul_overflow(*out, base, out)) return false;
        if (exponent > 1 && __builtin_mul_overflow(base, base, &base)) return false;
    }
    return true;
}

static bool apply_to_integers(rush_expr_op op, int64_t a, int64_t b, int64_t *out) {
    switch (op) {
    case RUSH_EXPR_ADD: return !__builtin_add_overflow(a, b, out);
    case RUSH_EXPR_MUL: return !__builtin_mul_overflow(a, b, out);
    case RUSH_EXPR_POW: return integer_power(a, b, out);
    case RUSH_EXPR_FLOORDIV:
    case RUSH_EXPR_MOD: {
        if (b == 0 || (a == INT64_MIN && b == -1)) return false;
        bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
        *out = op == RUSH_EXPR_MOD ? a % b + (rounded_up ? b : 0) : a / b - rounded_up;
        return true;
    }
    case RUSH_EXPR_LSHIFT:
        return b >= 0 && b < 63 && !__builtin_mul_overflow(a, (int64_t)1 << b, out);
    case RUSH_EXPR_RSHIFT:
        if (b < 0) return false;
        *out = a >> RUSH_MIN(b, 63);
        return true;
    case RUSH_EXPR_ABS: return !__builtin_mul_overflow(a, a < 0 ? -1 : 1, out);
    case RUSH_EXPR_MIN: *out = RUSH_MIN(a, b); return true;
    case RUSH_EXPR_MAX: *out = RUSH_MAX(a, b); return true;
    case RUSH_EXPR_AND: *out = a & b; return true;
    case RUSH_EXPR_OR: *out = a | b; return true;
    case RUSH_EXPR_XOR: *out = a ^ b; return true;
    case RUSH_EXPR_EQ: *out = a == b; return true;
    case RUSH_EXPR_LT: *out = a < b; return true;
    case RUSH_EXPR_LE: *out = a <= b; return true;
    case RUSH_EXPR_NOT: *out = !a; return true;
    case RUSH_EXPR_TO_INT: *out = a; return true;
    default: return false;
    }
}

static double real_remainder(double a, double b) {
    double rest = fmod(a, b);
    if (rest == 0) return copysign(0, b);
    return (rest < 0) != (b < 0) ? rest + b : rest;
}

static double real_floor_quotient(double a, double b) {
    double rest = fmod(a, b);
    double quotient = (a - rest) / b;
    if (rest != 0 && (rest < 0) != (b < 0)) quotient -= 1;
    if (quotient == 0) return copysign(0, a / b);
    double whole = floor(quotient);
    return quotient - whole > 0.5 ? whole + 1 : whole;
}

static bool whole_to_integer(double whole, rush_number *out) {
    if (!(whole >= -0x1p63 && whole < 0x1p63)) return false;
    out->i = (int64_t)whole;
    return true;
}

static bool apply_to_reals(rush_expr_op op, double a, double b, rush_number *out) {
    switch (op) {
    case RUSH_EXPR_ADD: out->f = a + b; return true;
    case RUSH_EXPR_SUB: out->f = a - b; return true;
    case RUSH_EXPR_MUL: out->f = a * b; return true;
    case RUSH_EXPR_TRUEDIV: out->f = a / b; return b != 0;
    case RUSH_EXPR_FLOORDIV: out->f = real_floor_quotient(a, b); return b != 0;
    case RUSH_EXPR_MOD: out->f = real_remainder(a, b); return b != 0;
    case RUSH_EXPR_POW: out->f = pow(a, b); return isfinite(out->f) || !isfinite(a) || !isfinite(b);
    case RUSH_EXPR_MIN: out->f = b < a ? b : a; return true;
    case RUSH_EXPR_MAX: out->f = b > a ? b : a; return true;
    case RUSH_EXPR_ATAN2: out->f = atan2(a, b); return true;
    case RUSH_EXPR_COPYSIGN: out->f = copysign(a, b); return true;
    case RUSH_EXPR_NEG: out->f = -a; return true;
    case RUSH_EXPR_ABS: out->f = fabs(a); return true;
    case RUSH_EXPR_TO_F32: out->f = (float)a; return true;
    case RUSH_EXPR_EQ: out->i = a == b; return true;
    case RUSH_EXPR_LT: out->i = a < b; return true;
    case RUSH_EXPR_LE: out->i = a <= b; return true;
    case RUSH_EXPR_NOT: out->i = a == 0; return true;
    case RUSH_EXPR_TO_INT: return whole_to_integer(trunc(a), out);
    case RUSH_EXPR_FLOOR: return whole_to_integer(floor(a), out);
    case RUSH_EXPR_CEIL: return whole_to_integer(ceil(a), out);
    case RUSH_EXPR_ROUND: return whole_to_integer(nearbyint(a), out);
    default:
        if (!rush_expr_ops[op].function) return false;
        out->f = rush_expr_ops[op].function(a);
        return isfinite(out->f) || isnan(a) || (isinf(a) && isinf(out->f));
    }
}

bool rush_expr_apply(const rush_expr *expr, const rush_number operands[3], rush_number *out) {
    switch (expr->op) {
    case RUSH_EXPR_CONSTANT: *out = expr->value; return true;
    case RUSH_EXPR_INPUT:
    case RUSH_EXPR_SYMBOL: return false;
    case RUSH_EXPR_IF: *out = operands[operands[0].i ? 1 : 2]; return true;
    case RUSH_EXPR_SAME: out->i = operands[0].i == operands[1].i; return true;
    case RUSH_EXPR_TO_REAL: out->f = (double)operands[0].i; return true;
    default:
        assert(expr->operands[0]);
        if (expr->operands[0]->kind == RUSH_REAL)
            return apply_to_reals(expr->op, operands[0].f, operands[1].f, out);
        return apply_to_integers(expr->op, operands[0].i, operands[1].i, &out->i);
    }
}

bool rush_expr_evaluate(const rush_expr *expr, rush_number *values) {
    rush_number operands[3] = {{0}};
    for (int k = 0; k < 3 && expr->operands[k]; k++)
        operands[k] = rush_value(expr->operands[k], values);
    return rush_expr_apply(expr, operands, &values[expr->id]);
}

bool rush_expr_compute(const rush_expr *expr, rush_number *values) {
    for (int k = 0; k < 3 && expr->operands[k]; k++)
        if (!rush_expr_compute(expr->operands[k], values)) return false;
    return !expr->operands[0] || rush_expr_evaluate(expr, values);
}

double rush_typical(const rush_expr *size) {
    enum { TYPICAL_SIZE = 61 };
    if (rush_is_constant(size)) return (double)size->value.i;
    if (size->op != RUSH_EXPR_MUL && size->op != RUSH_EXPR_ADD)
        return (double)RUSH_MIN(size->high, TYPICAL_SIZE);
    double a = rush_typical(size->operands[0]);
    double b = rush_typical(size->operands[1]);
    return size->op == RUSH_EXPR_MUL ? a * b : a + b;
}
