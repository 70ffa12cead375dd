#include "text/parser.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/files.h"

enum { LONGEST_QUOTE = 60, MOST_TYPES_SHOWN = 4 };

void rush_reject(rush_parser *parser, rush_token at, const char *format, ...) {
    rush_error cause;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(cause.message, sizeof cause.message, format, arguments);
    va_end(arguments);
    rush_fail(parser->error, RUSH_BAD_GRAPH, "%s:%d:%d: %s", rush_path_tail(parser->source->name),
              at.line, at.column, cause.message);
    longjmp(parser->failure, 1);
}

const char *rush_spelling(rush_parser *parser, rush_token token) {
    if (token.kind == RUSH_TOKEN_END) return "the end of the text";
    if (token.kind == RUSH_TOKEN_BREAK) return "the end of the line";
    int length = RUSH_MIN(token.length, LONGEST_QUOTE);
    while (length < token.length && (token.text[length] & 0xC0) == 0x80 && length > 1) length--;
    size_t size = (size_t)length + sizeof "'...'";
    char *text = rush_arena_take(&parser->line_arena, size);
    (void)snprintf(text, size, "'%.*s%s'", length, token.text, length < token.length ? "..." : "");
    return text;
}

void rush_unexpected(rush_parser *parser, const char *wanted) {
    rush_token token = parser->token;
    const char *found = rush_spelling(parser, token);
    if (token.open_line && token.open_line < token.line)
        rush_reject(parser, token, "expected %s, not %s, inside the bracket that line %d opens",
                    wanted, found, token.open_line);
    rush_reject(parser, token, "expected %s, not %s", wanted, found);
}

void rush_limit(rush_parser *parser, int64_t count, int64_t most, const char *things) {
    if (count > most)
        rush_reject(parser, parser->token, "there may be at most %" PRId64 " %s", most, things);
}

bool rush_spells(rush_token token, const char *text) {
    return token.length && *token.text == *text &&
           strncmp(token.text, text, (size_t)token.length) == 0 && !text[token.length];
}

rush_token rush_take(rush_parser *parser) {
    parser->previous = parser->token;
    parser->token = parser->next;
    if (parser->token.kind == RUSH_TOKEN_BAD)
        rush_reject(parser, parser->token, "%s", parser->token.text);
    rush_limit(parser, parser->token.length, RUSH_LONGEST_NAME,
               "bytes in a name, number or string");
    parser->next = rush_next_token(&parser->tokens);
    return parser->previous;
}

bool rush_accept(rush_parser *parser, const char *text) {
    bool found = rush_spells(parser->token, text);
    if (found) rush_take(parser);
    return found;
}

void rush_expect(rush_parser *parser, const char *text) {
    if (!rush_accept(parser, text))
        rush_unexpected(parser, rush_spelling(parser, (rush_token){RUSH_TOKEN_SIGN, text,
                                                                   .length = (int)strlen(text)}));
}

bool rush_more(rush_parser *parser, int count, const char *closing) {
    bool parted = !count || rush_accept(parser, ",");
    if (rush_accept(parser, closing)) return false;
    if (!parted) rush_unexpected(parser, *closing == ']' ? "',' or ']'" : "',' or ')'");
    return true;
}

bool rush_more_in_line(rush_parser *parser, int count) {
    rush_token token = parser->token;
    if (token.kind == RUSH_TOKEN_END || token.kind == RUSH_TOKEN_BREAK || rush_spells(token, "@"))
        return false;
    if (count && !rush_accept(parser, ",")) rush_unexpected(parser, "',' or the end of the line");
    return true;
}

const char *rush_name_in(rush_parser *parser, rush_token token) {
    char *name = rush_arena_take(&parser->line_arena, (size_t)token.length + 1);
    if (token.kind != RUSH_TOKEN_STRING) return memcpy(name, token.text, (size_t)token.length);
    char *next = name;
    for (const char *at = token.text + 1; *at != '"'; at++) {
        bool escaped = *at == '\\';
        at += escaped;
        *next = *at;
        if (escaped && *at == 'x' && strspn(at + 1, "0123456789abcdefABCDEF") >= 2) {
            *next = (char)strtol((char[]){at[1], at[2], 0}, NULL, 16);
            at += 2;
        } else if (escaped && *at != '"' && *at != '\\') {
            rush_reject(parser, token, "a backslash in a string begins \\\\, \\\" or \\xNN");
        }
        if (!*next++) rush_reject(parser, token, "a string cannot hold a NUL");
    }
    return name;
}

int rush_parse_choice(rush_parser *parser, const char *const *words) {
    for (int k = 0; words[k]; k++)
        if (rush_accept(parser, words[k])) return k;
    char wanted[256];
    size_t used = 0;
    for (int k = 0; words[k]; k++)
        used += (size_t)snprintf(wanted + used, sizeof wanted - used, "%s%s",
                                 !k             ? ""
                                 : words[k + 1] ? ", "
                                                : " or ",
                                 words[k]);
    rush_unexpected(parser, wanted);
}

int64_t rush_parse_integer(rush_parser *parser, int64_t least, int64_t most) {
    rush_token first = parser->token;
    bool negative = rush_accept(parser, "-");
    if (parser->token.kind != RUSH_TOKEN_INTEGER) rush_unexpected(parser, "an integer");
    int64_t value = 0;
    bool overflows = false;
    for (int k = 0; k < parser->token.length; k++) {
        int digit = parser->token.text[k] - '0';
        overflows |= __builtin_mul_overflow(value, 10, &value);
        overflows |= __builtin_add_overflow(value, negative ? -digit : digit, &value);
    }
    if (overflows || value < least || value > most)
        rush_reject(parser, first, "this integer must be from %" PRId64 " to %" PRId64, least,
                    most);
    rush_take(parser);
    return value;
}

/* Names ---------------------------------------------------------------------------------------- */

typedef struct {
    const char *name;
    const rush_meaning *newest;
} entry;

static bool has_name(const void *item, const void *name) {
    return strcmp(((const entry *)item)->name, name) == 0;
}

static uint64_t hash_of(const char *name) { return rush_hash_bytes(0, name, strlen(name)); }

void rush_define(rush_parser *parser, rush_table *table, rush_token name, rush_meaning meaning) {
    const char *text = rush_name_in(parser, name);
    entry *known = rush_table_find(table, hash_of(text), has_name, text);
    if (known && table != &parser->locals)
        rush_reject(parser, name, "%s is already the name of something",
                    rush_spelling(parser, name));
    if (!known) {
        known = RUSH_NEW(&parser->arena, entry, 1);
        known->name = rush_arena_text(&parser->arena, text);
        rush_table_add(&parser->arena, table, hash_of(text), known);
    }
    meaning.scope = parser->path.items[table == &parser->locals ? parser->path.count - 1 : 0];
    meaning.earlier = known->newest;
    known->newest = rush_arena_copy(&parser->arena, &meaning, sizeof meaning);
}

static const rush_meaning *newest_meaning(rush_parser *parser, const rush_table *table,
                                          rush_token name) {
    const char *text = rush_name_in(parser, name);
    const entry *known = rush_table_find(table, hash_of(text), has_name, text);
    return known ? known->newest : NULL;
}

const rush_meaning *rush_look_up(rush_parser *parser, const rush_table *table, rush_token name) {
    const rush_meaning *meaning = newest_meaning(parser, table, name);
    while (meaning && (meaning->scope->depth >= parser->path.count ||
                       parser->path.items[meaning->scope->depth] != meaning->scope))
        meaning = meaning->earlier;
    return meaning;
}

const rush_meaning *rush_meaning_of(rush_parser *parser, rush_token name) {
    const rush_meaning *meaning =
        name.kind == RUSH_TOKEN_STRING ? NULL : rush_look_up(parser, &parser->locals, name);
    if (!meaning && name.kind != RUSH_TOKEN_VALUE)
        meaning = rush_look_up(parser, &parser->declared, name);
    if (meaning) return meaning;
    bool elsewhere =
        name.kind != RUSH_TOKEN_STRING && newest_meaning(parser, &parser->locals, name);
    rush_reject(parser, name, "%s is %s", rush_spelling(parser, name),
                elsewhere ? "defined only in a block that this one is not after" : "not defined");
}

int rush_parse_declared(rush_parser *parser, rush_sense sense) {
    rush_token name = parser->token;
    const rush_meaning *meaning = name.kind == RUSH_TOKEN_NAME || name.kind == RUSH_TOKEN_STRING
                                      ? rush_look_up(parser, &parser->declared, name)
                                      : NULL;
    if (!meaning || meaning->sense != sense)
        rush_unexpected(parser, sense == RUSH_MEANS_INPUT ? "the name of a declared input"
                                                          : "the name of a declared generator");
    rush_take(parser);
    return meaning->place;
}

/* The audit ------------------------------------------------------------------------------------ */

static const char *types_of(rush_parser *parser, const rush_node *node) {
    rush_writer out = {0};
    rush_speller speller = {
        .out = &out, .names = &parser->annotations->names, .budget = RUSH_LONGEST_REPORTED};
    rush_put(&out, " (here");
    for (int k = 0; k < RUSH_MIN(node->input_count, MOST_TYPES_SHOWN); k++) {
        rush_put(&out, k ? ", " : " ");
        rush_spell_list(&speller, rush_dtype_name(node->inputs[k]->dtype), &node->inputs[k]->sizes);
    }
    if (!rush_op_is(node->op, RUSH_NO_TENSOR)) {
        rush_put(&out, "%s", node->input_count ? " to " : " ");
        rush_spell_list(&speller, rush_dtype_name(node->dtype), &node->sizes);
    }
    rush_put(&out, ")");
    const char *text = rush_arena_text(&parser->line_arena, out.text);
    free(out.text);
    return node->input_count || !rush_op_is(node->op, RUSH_NO_TENSOR) ? text : "";
}

void rush_settle(rush_parser *parser, rush_token at, const char *subject, rush_block *block,
                 const rush_node *node) {
    rush_audit *audit = &parser->audit;
    if (audit->fault)
        rush_reject(parser, at, "%s: %s%s", subject, audit->fault,
                    node ? types_of(parser, node) : "");
    RUSH_EACH (assumption, audit->assumptions)
        RUSH_PUSH(&parser->graph->arena, parser->annotations->assumptions,
                  (rush_placed_assumption){*assumption, block, subject, at.line, at.column});
    audit->assumptions.count = 0;
    rush_limit(parser, parser->pool->all.count, RUSH_MOST_EXPRESSIONS, "different expressions");
}
