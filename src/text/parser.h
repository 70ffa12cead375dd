/* What the files of the parser share. Everything is in arenas, so an error jumps straight back to
 * rush_parse_graph. */
#ifndef RUSH_TEXT_PARSER_H
#define RUSH_TEXT_PARSER_H

#include <setjmp.h>

#include "ir/forms.h"
#include "ir/print_expr.h"
#include "text/parse.h"
#include "text/tokens.h"

typedef enum {
    RUSH_MEANS_VALUE,
    RUSH_MEANS_NUMBER,
    RUSH_MEANS_INPUT,
    RUSH_MEANS_GENERATOR,
    RUSH_MEANS_BLOCK,
} rush_sense;

/* What a name stands for. */
typedef struct rush_meaning {
    rush_sense sense;
    const rush_block *scope; /* it holds in that block and those after it */
    rush_node *value;
    const rush_expr *number;
    int place; /* of an input or a generator */
    struct rush_stretch *stretch;
    const struct rush_meaning *earlier; /* of the same name */
} rush_meaning;

/* The text of one block. */
typedef struct rush_stretch {
    rush_block *block;
    rush_token heading;
    int first_symbol, symbol_count; /* along its path, before it and with it */
    bool ended, implied;            /* the body of a join has no heading of its own */
    struct rush_stretch *body; /* of a join: the block that holds the lines under its heading */
    rush_token target;         /* of its jump */
} rush_stretch;

typedef struct {
    const rush_text_source *source;
    rush_graph *graph;
    rush_exprs *pool;
    rush_annotations *annotations;
    rush_error *error;
    jmp_buf failure;
    rush_arena arena, line_arena;

    rush_tokens tokens;
    rush_token previous, token, next;
    int nesting;

    rush_table locals, declared, labels;
    RUSH_LIST(const rush_block *) path; /* by depth, to the present block */
    RUSH_LIST(rush_stretch *) stretches;
    rush_stretch *stretch; /* the present one, or NULL */
    rush_origin origin;
    rush_audit audit;
} rush_parser;

/* parser.c: tokens, errors and names ----------------------------------------------------------- */

_Noreturn void rush_reject(rush_parser *parser, rush_token at, const char *format, ...)
    RUSH_FORMAT(3);
_Noreturn void rush_unexpected(rush_parser *parser, const char *wanted);
void rush_limit(rush_parser *parser, int64_t count, int64_t most, const char *things);

/* The token as a message quotes it. */
const char *rush_spelling(rush_parser *parser, rush_token token);

bool rush_spells(rush_token token, const char *text);
rush_token rush_take(rush_parser *parser);
bool rush_accept(rush_parser *parser, const char *text);
void rush_expect(rush_parser *parser, const char *text);

/* For `for (count = 0; rush_more(parser, count, "]"); count++)`. A last comma is allowed. */
bool rush_more(rush_parser *parser, int count, const char *closing);

/* The same for a list that ends with its line. */
bool rush_more_in_line(rush_parser *parser, int count);

/* A name, a value's name, or what a string holds. */
const char *rush_name_in(rush_parser *parser, rush_token token);

/* Takes one of `words`, which ends in NULL, and returns its place. */
int rush_parse_choice(rush_parser *parser, const char *const *words);
int64_t rush_parse_integer(rush_parser *parser, int64_t least, int64_t most);

void rush_define(rush_parser *parser, rush_table *table, rush_token name, rush_meaning meaning);
const rush_meaning *rush_look_up(rush_parser *parser, const rush_table *table, rush_token name);

/* What a name, a value or a string means as an operand. */
const rush_meaning *rush_meaning_of(rush_parser *parser, rush_token name);

/* Takes the name of an input or a generator, and returns its place. */
int rush_parse_declared(rush_parser *parser, rush_sense sense);

/* Rejects what the audit has found at fault, and places what it has assumed. */
void rush_settle(rush_parser *parser, rush_token at, const char *subject, rush_block *block,
                 const rush_node *node);

/* parse_expr.c --------------------------------------------------------------------------------- */

/* An expression whose operators bind at least as tightly as `least`. */
const rush_expr *rush_parse_expr(rush_parser *parser, rush_binding least);
const rush_expr *rush_parse_expr_after(rush_parser *parser, const rush_expr *left,
                                       rush_binding least);
const rush_expr *rush_parse_whole(rush_parser *parser, rush_binding least); /* an integer */

/* Takes "size", "int", "float" or "bool", and makes a variable of that kind. */
const rush_expr *rush_parse_variable(rush_parser *parser, rush_expr_op op, int number);

/* Gives the next symbol of the path its name. */
void rush_bind_symbol(rush_parser *parser, rush_token name, const rush_expr *symbol);
void rush_name_number(rush_parser *parser, rush_token name, const rush_expr *number);

/* parse_types.c -------------------------------------------------------------------------------- */

typedef struct {
    bool has_dtype, has_sizes, has_strides;
    rush_dtype dtype;
    rush_dims sizes, strides;
    uint32_t bound; /* the sizes that are written ?name */
} rush_written_type;

rush_written_type rush_parse_type(rush_parser *parser);

/* A type with its sizes, and row-major unless it has strides. */
rush_input rush_parse_layout(rush_parser *parser);

/* A value, and what follows `as`. The window's value has memory of its own. */
rush_window rush_parse_window(rush_parser *parser);

/* The coordinates in brackets. `indices` gets the tensor that each one adds, or NULL. */
rush_map rush_parse_map(rush_parser *parser, rush_node **indices);

/* Sets the node's data. It has its type. */
void rush_parse_elements(rush_parser *parser, rush_node *node);

/* parse_node.c --------------------------------------------------------------------------------- */

void rush_parse_node(rush_parser *parser);
bool rush_at_tensor(rush_parser *parser);
rush_node *rush_parse_tensor(rush_parser *parser);

/* add_nodes.c --------------------------------------------------------------------------------- */

/* Appends a node to the present block and audits it. Without strides it gets its usual ones. */
rush_node *rush_add_node(rush_parser *parser, rush_token at, rush_node *node);
rush_node *rush_add_copy(rush_parser *parser, rush_token at, rush_node *value);

rush_node *rush_add_view(rush_parser *parser, rush_token at, rush_node *base, const rush_map *map);
rush_node *rush_add_fill(rush_parser *parser, rush_token at, const rush_expr *number,
                         rush_dtype dtype);

/* Repeats dimensions of size 1 and adds leading ones. A value that cannot be stretched to `sizes`
 * comes back as it is, for the audit to reject. */
rush_node *rush_add_broadcast(rush_parser *parser, rush_token at, rush_node *value,
                              const rush_dims *sizes);

/* A copy of a view, and any other value as it is. */
rush_node *rush_with_memory(rush_parser *parser, rush_token at, rush_node *value);

#endif
