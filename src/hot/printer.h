/* What the parts of the printer share: print_blocks.c has the control flow, print_steps.c the
 * steps, print_scalars.c and print_draws.c what is inline, and print_numbers.c the expressions. */
#ifndef RUSH_HOT_PRINTER_H
#define RUSH_HOT_PRINTER_H

#include "hot/print.h"
#include "support/text.h"

/* A cell's memory as the code names it. */
typedef struct {
    const char *name;
    bool is_local;  /* an array of the function's, and no pointer */
    bool is_shared; /* an input, a constant or a tensor of the host's, which no other block gets */
    rush_dtype dtype;
    int count; /* of its elements; 0 if that varies or is not known */
    int spill; /* where in the lasting memory a local one is handed back */
} variable;

typedef struct {
    rush_arena *arena;
    const rush_program *program;
    rush_hot_source source;
    rush_writer out, declarations; /* the latter for the whole function */
    int name_count;
    int normals_generator; /* the one that is drawn from ahead, or -1 */

    const char **names;      /* of the numbers that are in scope, by id */
    rush_expr_list in_scope; /* those, oldest first */
    const variable **kept;   /* by place */
    const variable **cells;  /* of the block at hand, */
    int block, step;         /* by its number in the function, and its step or -1 */
} printer;

const char *rush_hot_text(printer *print, const char *format, ...) RUSH_FORMAT(2);
const char *rush_hot_name(printer *print, char letter); /* a new one */

/* The pattern with $0, $1 and so on replaced by those words. */
const char *rush_hot_fill_in(printer *print, const char *pattern, const char *const *words);

/* The entry of the function's table for it. */
const char *rush_hot_refer(printer *print, rush_reference reference);

#define RUSH_REFERENCE_TO(callee)                                                                  \
    ((rush_reference){{.function = (void (*)(void))(callee)}, .name = #callee})

/* The statement that ends the run at the step at hand. */
const char *rush_hot_fail(printer *print, bool lacks_number);

/* Numbers -------------------------------------------------------------------------------------- */

static inline const char *rush_hot_number_type(const rush_expr *expr) {
    return expr->kind == RUSH_REAL ? "double" : "int64_t";
}

static inline char rush_hot_number_member(const rush_expr *expr) {
    return expr->kind == RUSH_REAL ? 'f' : 'i';
}

const char *rush_hot_number(printer *print, const rush_expr *expr); /* which is in scope */
void rush_hot_bring_into_scope(printer *print, const rush_expr *expr, const char *name);
void rush_hot_leave_scope(printer *print, int count); /* keeps the oldest `count` */
void rush_hot_bind(printer *print, const rush_expr *expr, const char *value);

/* `otherwise` is the statement for a number that has no value. */
void rush_hot_evaluate(printer *print, const rush_expr_list *exprs, const char *otherwise);

/* Puts it among the frame's values. The signature is that of a visitor. */
void rush_hot_publish(void *printer, const rush_expr *expr);

/* Tensors -------------------------------------------------------------------------------------- */

/* C's type for an element, or NULL if scalar code cannot compute on it. */
const char *rush_hot_type(rush_dtype dtype);

/* Element `index` of an array that begins `offset` bytes into the variable, or at its start. */
const char *rush_hot_element(printer *print, const variable *base, rush_dtype dtype,
                             const char *offset, const char *index);

bool rush_hot_can_inline(const rush_launch *launch);
void rush_hot_print_scalars(printer *print, const rush_scalar_code *code);

/* Of the draws that print_steps.c lists. */
bool rush_hot_can_draw(const rush_node *node);
const char *rush_hot_draw(printer *print, const rush_node *node); /* its next value */

/* Steps ---------------------------------------------------------------------------------------- */

/* The nanoseconds that the step's own work takes at most, roughly; infinite if it cannot be
 * printed.
 */
double rush_hot_step_work(const rush_block *block, const rush_step *step);

/* Returns the nanoseconds that it gains over the step interpreter. */
double rush_hot_print_step(printer *print, const rush_step *step);

const rush_node *rush_hot_draw_of(const rush_step *step); /* or NULL */
bool rush_hot_can_draw_ahead(const rush_step *step);

void rush_hot_publish_window(printer *print, const rush_window *window);

#endif
