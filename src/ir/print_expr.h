/* Expressions as text, with Python's operators. */
#ifndef RUSH_IR_PRINT_EXPR_H
#define RUSH_IR_PRINT_EXPR_H

#include "ir/print.h"

/* How tightly an operator binds, from the loosest on. */
typedef enum {
    RUSH_BINDS_IF,
    RUSH_BINDS_OR,
    RUSH_BINDS_AND,
    RUSH_BINDS_NOT,
    RUSH_BINDS_COMPARISON,
    RUSH_BINDS_SUM,
    RUSH_BINDS_PRODUCT,
    RUSH_BINDS_SIGN,
} rush_binding;

typedef struct {
    const char *sign;
    rush_expr_op op;
    rush_binding binding;
    bool swapped, negated;
} rush_infix;

enum { RUSH_LONGEST_REPORTED = 40 }; /* operations */

/* Ends in a row of zeros. */
extern const rush_infix rush_infixes[];

/* Expressions share operands, so spelling a long one out could take exponential space. With a pool,
 * a long one is written as its name, and noted as missing while it has none. Without a pool its
 * tail is left out. */
typedef struct {
    rush_arena arena;
    rush_writer *out;
    const rush_exprs *pool;
    const rush_names *names;
    RUSH_LIST(struct rush_expr_note) notes; /* by id */
    RUSH_LIST(const rush_block *) path;     /* by depth: the blocks whose names are in scope */
    RUSH_LIST(const rush_expr *) missing;
    int name_count;
    int fresh_symbol; /* no name can stand for an expression with this symbol or a later one */
    int budget;       /* without a pool: the operations that may still be written */
} rush_speller;

/* In brackets if it binds less tightly than `least`. */
void rush_spell(rush_speller *speller, const rush_expr *expr, rush_binding least);

/* As it may follow `i0 * `. */
void rush_spell_factor(rush_speller *speller, const rush_expr *expr);

/* In square brackets. */
void rush_spell_list(rush_speller *speller, const char *before, const rush_dims *dims);

/* Writes a `let` line to `out` for each missing expression, in the last block of the path. */
void rush_define_missing(rush_speller *speller, rush_writer *out);

#endif
