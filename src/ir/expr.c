#include "ir/expr.h"

#include <string.h>

#include "ir/polynomial.h"

static int64_t saturated_sum(int64_t a, int64_t b) {
    int64_t sum;
    if (!__builtin_add_overflow(a, b, &sum)) return sum;
    return a < 0 ? INT64_MIN : INT64_MAX;
}

static int64_t saturated_product(int64_t a, int64_t b) {
    int64_t product;
    if (!__builtin_mul_overflow(a, b, &product)) return product;
    return (a < 0) != (b < 0) ? INT64_MIN : INT64_MAX;
}

static void set_range(rush_expr *expr, int64_t low, int64_t high) {
    expr->low = low;
    expr->high = high;
}

static void bound_product(rush_expr *expr, const rush_expr *a, const rush_expr *b) {
    set_range(expr, INT64_MAX, INT64_MIN);
    for (int corner = 0; corner < 4; corner++) {
        int64_t value =
            saturated_product(corner & 1 ? a->low : a->high, corner & 2 ? b->low : b->high);
        set_range(expr, RUSH_MIN(expr->low, value), RUSH_MAX(expr->high, value));
    }
}

static void bound_operation(rush_expr *expr) {
    const rush_expr *a = expr->operands[0];
    const rush_expr *b = expr->operands[1];
    const rush_expr *c = expr->operands[2];
    switch (expr->op) {
    case RUSH_EXPR_ADD:
        set_range(expr, saturated_sum(a->low, b->low), saturated_sum(a->high, b->high));
        break;
    case RUSH_EXPR_MUL: bound_product(expr, a, b); break;
    case RUSH_EXPR_FLOORDIV:
        if (a->low >= 0 && b->low >= 0)
            set_range(expr, a->low / RUSH_MAX(b->high, 1), a->high / RUSH_MAX(b->low, 1));
        break;
    case RUSH_EXPR_MOD:
        if (b->low >= 0) set_range(expr, 0, RUSH_MAX(b->high - 1, 0));
        break;
    case RUSH_EXPR_MIN:
        set_range(expr, RUSH_MIN(a->low, b->low), RUSH_MIN(a->high, b->high));
        break;
    case RUSH_EXPR_MAX:
        set_range(expr, RUSH_MAX(a->low, b->low), RUSH_MAX(a->high, b->high));
        break;
    case RUSH_EXPR_IF: set_range(expr, RUSH_MIN(b->low, c->low), RUSH_MAX(b->high, c->high)); break;
    case RUSH_EXPR_TO_INT: set_range(expr, a->low, a->high); break;
    case RUSH_EXPR_ABS: expr->low = 0; break;
    default: break;
    }
}

static bool same_expr(const void *item, const void *wanted) {
    const rush_expr *a = item;
    const rush_expr *b = wanted;
    return a->op == b->op && a->kind == b->kind && a->value.i == b->value.i && a->low == b->low &&
           memcmp((const void *)a->operands, (const void *)b->operands, sizeof a->operands) == 0;
}

static const rush_expr *intern(rush_exprs *pool, const rush_expr *wanted) {
    uint64_t hash = rush_hash(wanted->op, (uint64_t)wanted->value.i);
    for (int k = 0; k < 3; k++) hash = rush_hash_pointer(hash, wanted->operands[k]);
    rush_expr *expr = rush_table_find(&pool->interned, hash, same_expr, wanted);
    if (expr) return expr;
    expr = rush_arena_copy(&pool->arena, wanted, sizeof *wanted);
    expr->id = pool->all.count;
    RUSH_PUSH_FREEING(&pool->arena, pool->all, expr);
    rush_table_add(&pool->arena, &pool->interned, hash, expr);
    return expr;
}

static rush_expr unbounded(rush_expr_op op, rush_kind kind) {
    bool truth = kind == RUSH_TRUTH;
    return (rush_expr){.op = op,
                       .kind = kind,
                       .newest_symbol = -1,
                       .low = truth ? 0 : INT64_MIN,
                       .high = truth ? 1 : INT64_MAX};
}

const rush_expr *rush_constant(rush_exprs *pool, rush_kind kind, rush_number value) {
    rush_expr expr = unbounded(RUSH_EXPR_CONSTANT, kind);
    expr.value = value;
    if (kind != RUSH_REAL) set_range(&expr, value.i, value.i);
    return intern(pool, &expr);
}

const rush_expr *rush_int(rush_exprs *pool, int64_t value) {
    return rush_constant(pool, RUSH_INT, (rush_number){.i = value});
}

const rush_expr *rush_real(rush_exprs *pool, double value) {
    return rush_constant(pool, RUSH_REAL, (rush_number){.f = value});
}

const rush_expr *rush_truth(rush_exprs *pool, bool value) {
    return rush_constant(pool, RUSH_TRUTH, (rush_number){.i = value});
}

const rush_expr *rush_variable(rush_exprs *pool, rush_expr_op op, int number, rush_kind kind,
                               bool is_size) {
    rush_expr expr = unbounded(op, kind);
    expr.value.i = number;
    if (op == RUSH_EXPR_SYMBOL) expr.newest_symbol = number;
    if (is_size) expr.low = 0;
    return intern(pool, &expr);
}

const rush_expr *rush_expr_intern(rush_exprs *pool, rush_expr_op op, rush_kind kind,
                                  const rush_expr *a, const rush_expr *b, const rush_expr *c) {
    rush_expr expr = unbounded(op, kind);
    const rush_expr *given[3] = {a, b, c};
    rush_number values[3] = {{0}};
    bool constant = true;
    for (int k = 0; k < 3 && given[k]; k++) {
        expr.operands[k] = given[k];
        expr.newest_symbol = RUSH_MAX(expr.newest_symbol, given[k]->newest_symbol);
        constant &= rush_is_constant(given[k]);
        values[k] = given[k]->value;
    }
    rush_number folded;
    if (constant && rush_expr_apply(&expr, values, &folded))
        return rush_constant(pool, kind, folded);
    if (kind == RUSH_INT) bound_operation(&expr);
    return intern(pool, &expr);
}

static const rush_expr *promote(rush_exprs *pool, const rush_expr *a, rush_kind kind) {
    if (a->kind == kind) return a;
    rush_expr_op op = kind == RUSH_REAL ? RUSH_EXPR_TO_REAL : RUSH_EXPR_TO_INT;
    return rush_expr_intern(pool, op, kind, a, NULL, NULL);
}

static rush_kind common_kind(const rush_expr *a, const rush_expr *b) {
    return a->kind == RUSH_REAL || b->kind == RUSH_REAL ? RUSH_REAL : RUSH_INT;
}

const rush_expr *rush_expr1(rush_exprs *pool, rush_expr_op op, const rush_expr *a) {
    rush_kind kind = RUSH_REAL;
    switch (op) {
    case RUSH_EXPR_TO_REAL: return promote(pool, a, RUSH_REAL);
    case RUSH_EXPR_NOT:
        if (a->op == RUSH_EXPR_NOT && a->operands[0]->kind == RUSH_TRUTH) return a->operands[0];
        return rush_expr_intern(pool, op, RUSH_TRUTH, a, NULL, NULL);
    case RUSH_EXPR_NEG:
        if (a->kind != RUSH_REAL) return rush_mul(pool, a, rush_int(pool, -1));
        break;
    case RUSH_EXPR_ABS:
        if (a->low >= 0) return promote(pool, a, RUSH_INT);
        kind = a->kind;
        break;
    case RUSH_EXPR_TO_INT:
    case RUSH_EXPR_FLOOR:
    case RUSH_EXPR_CEIL:
    case RUSH_EXPR_ROUND:
        if (a->kind != RUSH_REAL) return promote(pool, a, RUSH_INT);
        kind = RUSH_INT;
        break;
    default: a = promote(pool, a, RUSH_REAL); break;
    }
    return rush_expr_intern(pool, op, kind, a, NULL, NULL);
}

/* What is known of b - a, from the normal form and from each side's own range. */
static rush_expr gap_between(rush_exprs *pool, const rush_expr *a, const rush_expr *b) {
    rush_expr gap = unbounded(RUSH_EXPR_SUB, RUSH_INT);
    if (a->high <= b->low) gap.low = a->high < b->low;
    if (a->low >= b->high) gap.high = -(a->low > b->high);
    if (rush_is_constant(a) && rush_is_constant(b)) return gap;
    const rush_expr *difference = rush_sub(pool, b, a);
    set_range(&gap, RUSH_MAX(gap.low, difference->low), RUSH_MIN(gap.high, difference->high));
    if (a->op == RUSH_EXPR_MIN && (a->operands[0] == b || a->operands[1] == b))
        gap.low = RUSH_MAX(gap.low, 0);
    return gap;
}

static const rush_expr *order_integers(rush_exprs *pool, rush_expr_op op, const rush_expr *a,
                                       const rush_expr *b) {
    rush_expr gap = gap_between(pool, a, b);
    if (op == RUSH_EXPR_MIN || op == RUSH_EXPR_MAX) {
        if (gap.low >= 0 || gap.high <= 0) return (gap.low >= 0) == (op == RUSH_EXPR_MIN) ? a : b;
        return rush_expr_intern(pool, op, RUSH_INT, a, b, NULL);
    }
    int64_t least = op == RUSH_EXPR_LT;
    int64_t most = op == RUSH_EXPR_EQ ? 0 : INT64_MAX;
    if (gap.low >= least && gap.high <= most) return rush_truth(pool, true);
    if (gap.high < least || gap.low > most) return rush_truth(pool, false);
    bool swap =
        op == RUSH_EXPR_EQ && (rush_is_constant(a) || (!rush_is_constant(b) && a->id > b->id));
    return rush_expr_intern(pool, op, RUSH_TRUTH, swap ? b : a, swap ? a : b, NULL);
}

static const rush_expr *combine_truths(rush_exprs *pool, rush_expr_op op, const rush_expr *a,
                                       const rush_expr *b) {
    if (op != RUSH_EXPR_XOR) {
        bool neutral = op == RUSH_EXPR_AND;
        if (a == b || rush_is(b, neutral) || rush_is(a, !neutral)) return a;
        if (rush_is(a, neutral) || rush_is(b, !neutral)) return b;
    }
    return rush_expr_intern(pool, op, RUSH_TRUTH, a, b, NULL);
}

const rush_expr *rush_expr2(rush_exprs *pool, rush_expr_op op, const rush_expr *a,
                            const rush_expr *b) {
    bool logic = op == RUSH_EXPR_AND || op == RUSH_EXPR_OR || op == RUSH_EXPR_XOR;
    if (logic && a->kind == RUSH_TRUTH && b->kind == RUSH_TRUTH)
        return combine_truths(pool, op, a, b);
    bool real = op == RUSH_EXPR_TRUEDIV || op == RUSH_EXPR_ATAN2 || op == RUSH_EXPR_COPYSIGN;
    rush_kind kind = real ? RUSH_REAL : common_kind(a, b);
    a = promote(pool, a, kind);
    b = promote(pool, b, kind);
    if (op == RUSH_EXPR_SAME && kind == RUSH_INT) op = RUSH_EXPR_EQ;
    switch (op) {
    case RUSH_EXPR_SUB:
        if (kind == RUSH_INT) return rush_add(pool, a, rush_expr1(pool, RUSH_EXPR_NEG, b));
        break;
    case RUSH_EXPR_ADD:
    case RUSH_EXPR_MUL:
    case RUSH_EXPR_FLOORDIV:
    case RUSH_EXPR_MOD:
        if (kind == RUSH_INT) return rush_polynomial(pool, op, a, b);
        break;
    case RUSH_EXPR_MIN:
    case RUSH_EXPR_MAX:
        if (kind == RUSH_INT) return order_integers(pool, op, a, b);
        break;
    case RUSH_EXPR_EQ:
    case RUSH_EXPR_LT:
    case RUSH_EXPR_LE:
    case RUSH_EXPR_SAME:
        if (kind == RUSH_INT) return order_integers(pool, op, a, b);
        kind = RUSH_TRUTH;
        break;
    default: break;
    }
    return rush_expr_intern(pool, op, kind, a, b, NULL);
}

const rush_expr *rush_expr_if(rush_exprs *pool, const rush_expr *condition, const rush_expr *then,
                              const rush_expr *otherwise) {
    if (then->kind != otherwise->kind) {
        rush_kind kind = common_kind(then, otherwise);
        then = promote(pool, then, kind);
        otherwise = promote(pool, otherwise, kind);
    }
    if (then == otherwise) return then;
    if (rush_is_constant(condition)) return condition->value.i ? then : otherwise;
    return rush_expr_intern(pool, RUSH_EXPR_IF, then->kind, condition, then, otherwise);
}

const rush_expr *rush_add(rush_exprs *pool, const rush_expr *a, const rush_expr *b) {
    return rush_expr2(pool, RUSH_EXPR_ADD, a, b);
}

const rush_expr *rush_sub(rush_exprs *pool, const rush_expr *a, const rush_expr *b) {
    return rush_expr2(pool, RUSH_EXPR_SUB, a, b);
}

const rush_expr *rush_mul(rush_exprs *pool, const rush_expr *a, const rush_expr *b) {
    return rush_expr2(pool, RUSH_EXPR_MUL, a, b);
}
