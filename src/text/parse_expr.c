/* Expressions, by precedence climbing. */
#include <math.h>
#include <stdlib.h>

#include "ir/literals.h"
#include "text/parser.h"

const rush_expr *rush_parse_variable(rush_parser *parser, rush_expr_op op, int number) {
    static const rush_kind kinds[] = {RUSH_INT, RUSH_INT, RUSH_REAL, RUSH_TRUTH};
    int choice =
        rush_parse_choice(parser, (const char *const[]){"size", "int", "float", "bool", NULL});
    return op == RUSH_EXPR_INPUT
               ? rush_graph_add_number(parser->graph, kinds[choice], choice == 0)
               : rush_variable(parser->pool, op, number, kinds[choice], choice == 0);
}

void rush_name_number(rush_parser *parser, rush_token name, const rush_expr *number) {
    if (name.kind != RUSH_TOKEN_NAME || rush_is_reserved(name.text, (size_t)name.length))
        rush_reject(parser, name, "%s cannot be the name of a number", rush_spelling(parser, name));
    rush_define(parser, &parser->locals, name, (rush_meaning){RUSH_MEANS_NUMBER, .number = number});
}

void rush_bind_symbol(rush_parser *parser, rush_token name, const rush_expr *symbol) {
    rush_name_number(parser, name, symbol);
    parser->stretch->symbol_count++;
}

static const rush_expr *combine(rush_parser *parser, rush_token at, rush_expr_op op,
                                const rush_expr *a, const rush_expr *b) {
    bool on_bits = op == RUSH_EXPR_AND || op == RUSH_EXPR_OR || op == RUSH_EXPR_XOR ||
                   op == RUSH_EXPR_LSHIFT || op == RUSH_EXPR_RSHIFT;
    if (on_bits && (a->kind == RUSH_REAL || (b && b->kind == RUSH_REAL)))
        rush_reject(parser, at, "%s takes no float", rush_spelling(parser, at));
    const rush_expr *result =
        b ? rush_expr2(parser->pool, op, a, b) : rush_expr1(parser->pool, op, a);
    if (rush_is_constant(a) && (!b || rush_is_constant(b)) && !rush_is_constant(result))
        rush_reject(parser, at, "%s has no result for these numbers, or none in 64 bits",
                    rush_spelling(parser, at));
    rush_limit(parser, parser->pool->all.count, RUSH_MOST_EXPRESSIONS, "different expressions");
    return result;
}

static const rush_expr *parse_call(rush_parser *parser) {
    rush_token name = rush_take(parser);
    rush_expr_op op = 0;
    while (op < RUSH_EXPR_OP_COUNT && !rush_spells(name, rush_expr_ops[op].name)) op++;
    int wanted = op < RUSH_EXPR_OP_COUNT ? rush_expr_ops[op].operands : 0;
    if (wanted != 1 && wanted != 2)
        rush_reject(parser, name, "%s is no function of numbers", rush_spelling(parser, name));
    rush_expect(parser, "(");
    const rush_expr *a = rush_parse_expr(parser, RUSH_BINDS_IF), *b = NULL;
    if (wanted == 2) {
        rush_expect(parser, ",");
        b = rush_parse_expr(parser, RUSH_BINDS_IF);
    }
    rush_expect(parser, ")");
    return combine(parser, name, op, a, b);
}

static const rush_expr *parse_nan(rush_parser *parser) {
    if (!rush_accept(parser, "(")) return rush_real(parser->pool, NAN);
    rush_number bits = {.i = (int64_t)strtoull(parser->token.text, NULL, 16)};
    if (parser->token.kind != RUSH_TOKEN_HEXADECIMAL || parser->token.length != 18 ||
        !isnan(bits.f))
        rush_unexpected(parser, "the 16 hexadecimal digits of a NaN");
    rush_take(parser);
    rush_expect(parser, ")");
    return rush_constant(parser->pool, RUSH_REAL, bits);
}

static const rush_expr *parse_word(rush_parser *parser) {
    rush_token word = parser->token;
    if (rush_accept(parser, "true") || rush_accept(parser, "false"))
        return rush_truth(parser->pool, rush_spells(word, "true"));
    if (rush_accept(parser, "inf")) return rush_real(parser->pool, INFINITY);
    if (rush_accept(parser, "nan")) return parse_nan(parser);
    if (rush_spells(parser->next, "(")) return parse_call(parser);
    if (rush_numbered_name(word.text, (size_t)word.length, 'i') >= 0)
        rush_reject(parser, word, "%s may stand only in a coordinate, as a term or times a number",
                    rush_spelling(parser, word));
    const rush_meaning *meaning = rush_meaning_of(parser, word);
    if (meaning->sense != RUSH_MEANS_NUMBER)
        rush_reject(parser, word, "%s is not a number", rush_spelling(parser, word));
    rush_take(parser);
    return meaning->number;
}

static const rush_expr *parse_operand(rush_parser *parser, rush_binding least) {
    rush_token first = parser->token;
    if (first.kind == RUSH_TOKEN_INTEGER ||
        (rush_spells(first, "-") && parser->next.kind == RUSH_TOKEN_INTEGER))
        return rush_int(parser->pool, rush_parse_integer(parser, INT64_MIN, INT64_MAX));
    if (first.kind == RUSH_TOKEN_REAL)
        return rush_real(parser->pool, rush_read_real(rush_take(parser).text));
    if (rush_accept(parser, "-"))
        return combine(parser, first, RUSH_EXPR_NEG, rush_parse_expr(parser, RUSH_BINDS_SIGN),
                       NULL);
    if (least <= RUSH_BINDS_NOT && rush_accept(parser, "not"))
        return combine(parser, first, RUSH_EXPR_NOT, rush_parse_expr(parser, RUSH_BINDS_NOT), NULL);
    if (first.kind == RUSH_TOKEN_NAME || first.kind == RUSH_TOKEN_STRING) return parse_word(parser);
    if (!rush_accept(parser, "(")) rush_unexpected(parser, "a number");
    const rush_expr *inner = rush_parse_expr(parser, RUSH_BINDS_IF);
    rush_expect(parser, ")");
    return inner;
}

static const rush_infix *infix_at(const rush_parser *parser, rush_binding least) {
    for (const rush_infix *infix = rush_infixes; infix->sign; infix++)
        if (rush_spells(parser->token, infix->sign)) return infix->binding >= least ? infix : NULL;
    return NULL;
}

static const rush_expr *parse_conditional(rush_parser *parser, const rush_expr *then) {
    rush_token at = parser->token;
    const rush_expr *condition = rush_parse_expr(parser, RUSH_BINDS_OR);
    if (condition->kind == RUSH_REAL)
        rush_reject(parser, at, "a float is no condition; compare it");
    rush_expect(parser, "else");
    return rush_expr_if(parser->pool, condition, then, rush_parse_expr(parser, RUSH_BINDS_IF));
}

const rush_expr *rush_parse_expr_after(rush_parser *parser, const rush_expr *left,
                                       rush_binding least) {
    for (const rush_infix *infix; (infix = infix_at(parser, least));) {
        rush_token at = rush_take(parser);
        const rush_expr *right = rush_parse_expr(parser, infix->binding + 1);
        if (infix->binding <= RUSH_BINDS_AND &&
            (left->kind != RUSH_TRUTH || right->kind != RUSH_TRUTH))
            rush_reject(parser, at, "'%s' joins truth values; for bits, write %s(a, b)",
                        infix->sign, infix->sign);
        left = combine(parser, at, infix->op, infix->swapped ? right : left,
                       infix->swapped ? left : right);
        if (infix->negated) left = rush_expr1(parser->pool, RUSH_EXPR_NOT, left);
        if (infix->binding == RUSH_BINDS_COMPARISON && infix_at(parser, RUSH_BINDS_COMPARISON))
            rush_reject(parser, parser->token, "comparisons do not chain; join them with 'and'");
    }
    return least == RUSH_BINDS_IF && rush_accept(parser, "if") ? parse_conditional(parser, left)
                                                               : left;
}

const rush_expr *rush_parse_expr(rush_parser *parser, rush_binding least) {
    rush_limit(parser, ++parser->nesting, RUSH_DEEPEST_NESTING, "levels of nesting");
    const rush_expr *expr = rush_parse_expr_after(parser, parse_operand(parser, least), least);
    parser->nesting--;
    return expr;
}

const rush_expr *rush_parse_whole(rush_parser *parser, rush_binding least) {
    rush_token at = parser->token;
    const rush_expr *expr = rush_parse_expr(parser, least);
    if (expr->kind != RUSH_INT)
        rush_reject(parser, at, "expected an integer here, not a %s", rush_kind_name(expr));
    return expr;
}
