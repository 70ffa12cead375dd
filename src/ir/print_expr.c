/* The normal form orders terms by age, which differs between a graph and its parsed text. So they
 * are written in an order that depends on their structure alone. */
#include "ir/print_expr.h"

#include <inttypes.h>
#include <stdlib.h>

#include "ir/literals.h"

enum { MOST_TERMS = 12, MOST_FACTORS = 6, LONGEST_UNNAMED = 24 };

const rush_infix rush_infixes[] = {{"or", RUSH_EXPR_OR, RUSH_BINDS_OR, false, false},
                                   {"and", RUSH_EXPR_AND, RUSH_BINDS_AND, false, false},
                                   {"==", RUSH_EXPR_EQ, RUSH_BINDS_COMPARISON, false, false},
                                   {"!=", RUSH_EXPR_EQ, RUSH_BINDS_COMPARISON, false, true},
                                   {"<", RUSH_EXPR_LT, RUSH_BINDS_COMPARISON, false, false},
                                   {"<=", RUSH_EXPR_LE, RUSH_BINDS_COMPARISON, false, false},
                                   {">", RUSH_EXPR_LT, RUSH_BINDS_COMPARISON, true, false},
                                   {">=", RUSH_EXPR_LE, RUSH_BINDS_COMPARISON, true, false},
                                   {"+", RUSH_EXPR_ADD, RUSH_BINDS_SUM, false, false},
                                   {"-", RUSH_EXPR_SUB, RUSH_BINDS_SUM, false, false},
                                   {"*", RUSH_EXPR_MUL, RUSH_BINDS_PRODUCT, false, false},
                                   {"/", RUSH_EXPR_TRUEDIV, RUSH_BINDS_PRODUCT, false, false},
                                   {"//", RUSH_EXPR_FLOORDIV, RUSH_BINDS_PRODUCT, false, false},
                                   {"%", RUSH_EXPR_MOD, RUSH_BINDS_PRODUCT, false, false},
                                   {0}};

typedef struct rush_expr_note {
    uint64_t fingerprint; /* does not depend on the order of terms and factors */
    int length;           /* in operations, with each long operand as one */
    int name;
    const rush_block *named_in;
} note;

typedef struct {
    int64_t coefficient;
    int count;
    const rush_expr *factors[MOST_FACTORS];
} term;

typedef struct {
    int count;
    term terms[MOST_TERMS];
} polynomial;

static bool is_integer(const rush_expr *expr, rush_expr_op op) {
    return expr->op == op && expr->kind == RUSH_INT;
}

static bool is_arithmetic(const rush_expr *expr) {
    return is_integer(expr, RUSH_EXPR_ADD) || is_integer(expr, RUSH_EXPR_MUL);
}

static bool read_term(const rush_expr *expr, term *found) {
    *found = (term){.coefficient = rush_is_constant(expr) ? expr->value.i : 1};
    if (rush_is_constant(expr)) return true;
    if (is_integer(expr, RUSH_EXPR_MUL) && rush_is_constant(expr->operands[1])) {
        found->coefficient = expr->operands[1]->value.i;
        if (found->coefficient == 0 || found->coefficient == 1) return false;
        expr = expr->operands[0];
    }
    for (bool more = true; more; expr = expr->operands[0]) {
        more = is_integer(expr, RUSH_EXPR_MUL);
        const rush_expr *factor = more ? expr->operands[1] : expr;
        if (found->count == MOST_FACTORS || is_arithmetic(factor) || rush_is_constant(factor))
            return false;
        found->factors[found->count++] = factor;
    }
    return true;
}

/* False for a sum or product that was too large for the normal form. Terms come out last first. */
static bool read_polynomial(const rush_expr *expr, polynomial *found) {
    found->count = 0;
    for (bool more = is_arithmetic(expr); more; expr = expr->operands[0]) {
        more = is_integer(expr, RUSH_EXPR_ADD);
        if (found->count == MOST_TERMS) return false;
        term *next = &found->terms[found->count++];
        if (!read_term(more ? expr->operands[1] : expr, next)) return false;
        if (!next->count && (found->count > 1 || !next->coefficient)) return false;
    }
    return found->count;
}

static bool is_symmetric(const rush_expr *expr) {
    return expr->operands[0] && expr->op == RUSH_EXPR_EQ && expr->operands[0]->kind == RUSH_INT;
}

static note note_about(const note *notes, const rush_expr *expr) {
    polynomial unused;
    bool whole = read_polynomial(expr, &unused);
    note made = {.length = 1};
    uint64_t parts[3] = {0};
    for (int k = 0; k < 3 && expr->operands[k]; k++) {
        const note *operand = &notes[expr->operands[k]->id];
        bool named =
            operand->length > LONGEST_UNNAMED && !(whole && is_arithmetic(expr->operands[k]));
        made.length += named ? 1 : operand->length;
        parts[k] = operand->fingerprint;
    }
    if (is_integer(expr, RUSH_EXPR_CONSTANT)) {
        made.fingerprint = (uint64_t)expr->value.i;
    } else if (is_arithmetic(expr)) {
        made.fingerprint = expr->op == RUSH_EXPR_ADD ? parts[0] + parts[1] : parts[0] * parts[1];
    } else {
        if (is_symmetric(expr)) {
            parts[0] = rush_hash(0, parts[0]) + rush_hash(0, parts[1]);
            parts[1] = 0;
        }
        made.fingerprint =
            rush_hash_bytes(rush_hash(expr->op, (uint64_t)expr->value.i), parts, sizeof parts);
    }
    return made;
}

static note *note_of(rush_speller *speller, const rush_expr *expr) {
    while (speller->notes.count <= expr->id) {
        note made =
            note_about(speller->notes.items, speller->pool->all.items[speller->notes.count]);
        RUSH_PUSH(&speller->arena, speller->notes, made);
    }
    return &speller->notes.items[expr->id];
}

/* Variables by number, then operations, then constants. */
static int compare_exprs(rush_speller *speller, const rush_expr *a, const rush_expr *b) {
    if (a->op != b->op) {
        if (rush_is_constant(a) || rush_is_constant(b)) return rush_is_constant(a) ? 1 : -1;
        return a->op < b->op ? -1 : 1;
    }
    if (a->value.i != b->value.i) return a->value.i < b->value.i ? -1 : 1;
    if (!speller->pool) return a->id - b->id;
    uint64_t first = note_of(speller, a)->fingerprint, second = note_of(speller, b)->fingerprint;
    return (first > second) - (first < second);
}

static int compare_factors(const void *a, const void *b, void *speller) {
    return compare_exprs(speller, *(const rush_expr *const *)a, *(const rush_expr *const *)b);
}

static int compare_terms(const void *first, const void *second, void *speller) {
    const term *a = first, *b = second;
    int order = b->count - a->count;
    for (int k = 0; !order && k < a->count; k++)
        order = compare_exprs(speller, a->factors[k], b->factors[k]);
    return order ? order : (a->coefficient > b->coefficient) - (a->coefficient < b->coefficient);
}

static void spell_term(rush_speller *speller, const term *each, bool first) {
    bool minus = each->coefficient < 0 && each->coefficient != INT64_MIN;
    rush_put(speller->out, "%s", first ? (minus ? "-" : "") : (minus ? " - " : " + "));
    int64_t size = minus ? -each->coefficient : each->coefficient;
    bool alone = each->count == 1 && size == 1 && !(first && minus);
    for (int k = 0; k < each->count; k++) {
        if (k) rush_put(speller->out, " * ");
        rush_spell(speller, each->factors[k], alone ? RUSH_BINDS_PRODUCT : RUSH_BINDS_SIGN);
    }
    if (size != 1 || !each->count)
        rush_put(speller->out, "%s%" PRId64, each->count ? " * " : "", size);
}

static void spell_polynomial(rush_speller *speller, polynomial *sum) {
    for (term *each = sum->terms; each < sum->terms + sum->count; each++)
        qsort_r((void *)each->factors, (size_t)each->count, sizeof(void *), compare_factors,
                speller);
    qsort_r(sum->terms, (size_t)sum->count, sizeof(term), compare_terms, speller);
    for (int k = 0; k < sum->count; k++) spell_term(speller, &sum->terms[k], k == 0);
}

/* The operator that `*expr` is written with. For `!=`, `*expr` becomes the equation inside. */
static const rush_infix *infix_of(const rush_expr **expr) {
    bool negated = (*expr)->op == RUSH_EXPR_NOT && (*expr)->operands[0]->op == RUSH_EXPR_EQ;
    if (negated) *expr = (*expr)->operands[0];
    rush_expr_op op = (*expr)->op;
    bool swapped =
        (op == RUSH_EXPR_LT || op == RUSH_EXPR_LE) && rush_is_constant((*expr)->operands[0]);
    for (const rush_infix *infix = rush_infixes; infix->sign; infix++)
        if (infix->op == op && infix->negated == negated && infix->swapped == swapped)
            return infix->binding > RUSH_BINDS_AND || (*expr)->kind == RUSH_TRUTH ? infix : NULL;
    return NULL;
}

static rush_binding binding_of(const rush_expr *expr) {
    const rush_infix *infix = infix_of(&expr);
    if (infix) return infix->binding;
    if (expr->op == RUSH_EXPR_IF) return RUSH_BINDS_IF;
    return expr->op == RUSH_EXPR_NOT ? RUSH_BINDS_NOT : RUSH_BINDS_SIGN;
}

static void spell_after(rush_speller *speller, const char *before, const rush_expr *expr,
                        rush_binding least) {
    rush_put(speller->out, "%s", before);
    rush_spell(speller, expr, least);
}

static void spell_operation(rush_speller *speller, const rush_expr *expr) {
    polynomial sum;
    const rush_infix *infix = infix_of(&expr);
    const rush_expr *const *operands = expr->operands;
    if (read_polynomial(expr, &sum)) {
        spell_polynomial(speller, &sum);
    } else if (infix) {
        bool swap = infix->swapped ||
                    (is_symmetric(expr) && compare_exprs(speller, operands[0], operands[1]) > 0);
        rush_spell(speller, operands[swap],
                   infix->binding + (infix->binding == RUSH_BINDS_COMPARISON));
        rush_put(speller->out, " %s ", infix->sign);
        rush_spell(speller, operands[!swap], infix->binding + 1);
    } else if (expr->op == RUSH_EXPR_IF) {
        rush_spell(speller, operands[1], RUSH_BINDS_OR);
        spell_after(speller, " if ", operands[0], RUSH_BINDS_OR);
        spell_after(speller, " else ", operands[2], RUSH_BINDS_IF);
    } else if (expr->op == RUSH_EXPR_NOT || expr->op == RUSH_EXPR_NEG) {
        spell_after(speller, expr->op == RUSH_EXPR_NOT ? "not " : "-", operands[0],
                    binding_of(expr));
    } else {
        rush_put(speller->out, "%s", rush_expr_ops[expr->op].name);
        for (int k = 0; k < 3 && operands[k]; k++)
            spell_after(speller, k ? ", " : "(", operands[k], RUSH_BINDS_IF);
        rush_put(speller->out, ")");
    }
}

static void spell_leaf(rush_speller *speller, const rush_expr *expr) {
    if (expr->op == RUSH_EXPR_INPUT && speller->names)
        rush_print_declared(speller->out, speller->names->numbers.items[expr->value.i]);
    else if (!rush_is_constant(expr))
        rush_put(speller->out, "%c%" PRId64, expr->op == RUSH_EXPR_INPUT ? 'n' : 's',
                 expr->value.i);
    else if (expr->kind == RUSH_REAL)
        rush_print_real(speller->out, expr->value.f);
    else if (expr->kind == RUSH_TRUTH)
        rush_put(speller->out, "%s", expr->value.i ? "true" : "false");
    else
        rush_put(speller->out, "%" PRId64, expr->value.i);
}

static bool has_name(rush_speller *speller, const rush_expr *expr) {
    const rush_block *block = note_of(speller, expr)->named_in;
    return block && block->depth < speller->path.count &&
           speller->path.items[block->depth] == block;
}

void rush_spell(rush_speller *speller, const rush_expr *expr, rush_binding least) {
    if (!expr->operands[0]) {
        spell_leaf(speller, expr);
    } else if (!speller->pool && speller->budget-- <= 0) {
        rush_put(speller->out, "...");
    } else if (speller->pool && note_of(speller, expr)->length > LONGEST_UNNAMED &&
               expr->newest_symbol < speller->fresh_symbol) {
        if (!has_name(speller, expr)) RUSH_PUSH(&speller->arena, speller->missing, expr);
        rush_put(speller->out, "e%d", note_of(speller, expr)->name);
    } else {
        bool bracketed = binding_of(expr) < least;
        if (bracketed) rush_put(speller->out, "(");
        spell_operation(speller, expr);
        if (bracketed) rush_put(speller->out, ")");
    }
}

void rush_spell_factor(rush_speller *speller, const rush_expr *expr) {
    term product;
    rush_spell(speller, expr,
               is_integer(expr, RUSH_EXPR_MUL) && read_term(expr, &product) ? RUSH_BINDS_PRODUCT
                                                                            : RUSH_BINDS_SIGN);
}

void rush_spell_list(rush_speller *speller, const char *before, const rush_dims *dims) {
    rush_put(speller->out, "%s[", before);
    for (int d = 0; d < dims->rank; d++) {
        if (d) rush_put(speller->out, ", ");
        rush_spell(speller, dims->at[d], RUSH_BINDS_IF);
    }
    rush_put(speller->out, "]");
}

/* Chains of floats can be as long as the program, so `missing` serves as the stack. */
void rush_define_missing(rush_speller *speller, rush_writer *out) {
    rush_writer *outer = speller->out;
    rush_writer value = {0};
    speller->out = &value;
    while (speller->missing.count) {
        int count = speller->missing.count;
        const rush_expr *expr = speller->missing.items[count - 1];
        rush_writer_empty(&value);
        if (!has_name(speller, expr)) spell_operation(speller, expr);
        if (speller->missing.count > count) continue;
        speller->missing.count--;
        if (!value.length) continue;
        note *about = note_of(speller, expr);
        about->name = speller->name_count++;
        about->named_in = speller->path.items[speller->path.count - 1];
        rush_put_line(out, "let e%d = %s", about->name, value.text);
    }
    free(value.text);
    speller->out = outer;
}
