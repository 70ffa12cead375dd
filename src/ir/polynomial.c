#include "ir/polynomial.h"

#include <string.h>

enum { MAX_FACTORS = 6, MAX_TERMS = 12, MAX_DEPTH = MAX_TERMS + MAX_FACTORS + 2 };

typedef struct {
    int64_t coefficient;
    int count;
    const rush_expr *factors[MAX_FACTORS]; /* by rising id */
} term;

typedef struct {
    int count;
    term terms[MAX_TERMS]; /* in the order of compare_terms */
} polynomial;

static int compare_terms(const term *a, const term *b) {
    if (a->count != b->count) return b->count - a->count;
    for (int k = 0; k < a->count; k++)
        if (a->factors[k] != b->factors[k]) return a->factors[k]->id - b->factors[k]->id;
    return 0;
}

static bool add_term(polynomial *sum, const term *addend) {
    if (!addend->coefficient) return true;
    int k = 0;
    while (k < sum->count && compare_terms(&sum->terms[k], addend) < 0) k++;
    term *place = &sum->terms[k];
    if (k < sum->count && compare_terms(place, addend) == 0) {
        if (__builtin_add_overflow(place->coefficient, addend->coefficient, &place->coefficient))
            return false;
        if (!place->coefficient) memmove(place, place + 1, sizeof *place * (--sum->count - k));
        return true;
    }
    if (sum->count == MAX_TERMS) return false;
    memmove(place + 1, place, sizeof *place * (sum->count++ - k));
    *place = *addend;
    return true;
}

static bool multiply_terms(const term *a, const term *b, term *product) {
    if (a->count + b->count > MAX_FACTORS) return false;
    product->count = a->count + b->count;
    for (int i = 0, j = 0; i + j < product->count;) {
        const rush_expr **next = &product->factors[i + j];
        bool from_a = j == b->count || (i < a->count && a->factors[i]->id < b->factors[j]->id);
        *next = from_a ? a->factors[i++] : b->factors[j++];
    }
    return !__builtin_mul_overflow(a->coefficient, b->coefficient, &product->coefficient);
}

static bool divide_terms(const term *a, const term *b, term *quotient) {
    if (b->coefficient <= 0 || a->coefficient % b->coefficient) return false;
    *quotient = (term){.coefficient = a->coefficient / b->coefficient};
    int cancelled = 0;
    for (int k = 0; k < a->count; k++) {
        if (cancelled < b->count && a->factors[k] == b->factors[cancelled])
            cancelled++;
        else
            quotient->factors[quotient->count++] = a->factors[k];
    }
    return cancelled == b->count;
}

static bool add_product(polynomial *sum, const rush_expr *a, const rush_expr *b, int depth);

static bool add_expr(polynomial *sum, const rush_expr *expr, int depth) {
    if (depth > MAX_DEPTH) return false;
    const rush_expr *const *operands = expr->operands;
    if (expr->op == RUSH_EXPR_ADD)
        return add_expr(sum, operands[0], depth + 1) && add_expr(sum, operands[1], depth + 1);
    if (expr->op == RUSH_EXPR_MUL) return add_product(sum, operands[0], operands[1], depth + 1);
    if (rush_is_constant(expr)) return add_term(sum, &(term){.coefficient = expr->value.i});
    return add_term(sum, &(term){1, 1, {expr}});
}

static bool add_product(polynomial *sum, const rush_expr *a, const rush_expr *b, int depth) {
    polynomial left = {0};
    polynomial right = {0};
    if (!add_expr(&left, a, depth) || !add_expr(&right, b, depth)) return false;
    for (int i = 0; i < left.count; i++) {
        for (int j = 0; j < right.count; j++) {
            term product;
            if (!multiply_terms(&left.terms[i], &right.terms[j], &product)) return false;
            if (!add_term(sum, &product)) return false;
        }
    }
    return true;
}

static const rush_expr *join(rush_exprs *pool, rush_expr_op op, const rush_expr *a,
                             const rush_expr *b) {
    return a ? rush_expr_intern(pool, op, RUSH_INT, a, b, NULL) : b;
}

static const rush_expr *to_expr(rush_exprs *pool, const polynomial *sum) {
    const rush_expr *total = NULL;
    for (const term *each = sum->terms; each < sum->terms + sum->count; each++) {
        const rush_expr *product = NULL;
        for (int k = 0; k < each->count; k++)
            product = join(pool, RUSH_EXPR_MUL, product, each->factors[k]);
        if (!product || each->coefficient != 1)
            product = join(pool, RUSH_EXPR_MUL, product, rush_int(pool, each->coefficient));
        total = join(pool, RUSH_EXPR_ADD, total, product);
    }
    return total ? total : rush_int(pool, 0);
}

/* (q * b + r) // b is q + r // b, and (q * b + r) % b is r % b, wherever b is not zero. */
static const rush_expr *divide(rush_exprs *pool, rush_expr_op op, const rush_expr *a,
                               const rush_expr *b) {
    polynomial dividend = {0};
    polynomial divisor = {0};
    if (!add_expr(&dividend, a, 0) || !add_expr(&divisor, b, 0) || divisor.count != 1)
        return join(pool, op, a, b);
    polynomial whole = {0};
    polynomial rest = {0};
    for (const term *each = dividend.terms; each < dividend.terms + dividend.count; each++) {
        term quotient;
        bool exact = divide_terms(each, divisor.terms, &quotient);
        add_term(exact ? &whole : &rest, exact ? &quotient : each);
    }
    const rush_expr *left = to_expr(pool, &rest);
    const rush_expr *zero = rush_int(pool, 0);
    bool below = left == zero || (left->low >= 0 && left->high < b->low);
    if (op == RUSH_EXPR_MOD) return below ? left : join(pool, op, left, b);
    return rush_add(pool, to_expr(pool, &whole), below ? zero : join(pool, op, left, b));
}

const rush_expr *rush_polynomial(rush_exprs *pool, rush_expr_op op, const rush_expr *a,
                                 const rush_expr *b) {
    if (rush_is_constant(a) && rush_is_constant(b)) return join(pool, op, a, b);
    if (op == RUSH_EXPR_FLOORDIV || op == RUSH_EXPR_MOD) return divide(pool, op, a, b);
    polynomial sum = {0};
    bool fits = op == RUSH_EXPR_MUL ? add_product(&sum, a, b, 0)
                                    : add_expr(&sum, a, 0) && add_expr(&sum, b, 0);
    return fits ? to_expr(pool, &sum) : join(pool, op, a, b);
}
