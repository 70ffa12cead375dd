/* What the two halves of the C printer share: print_values.c has the statements, and print_c.c the
 * loops and reductions around them. */
#ifndef RUSH_CODEGEN_PRINTER_H
#define RUSH_CODEGEN_PRINTER_H

#include "codegen/arguments.h"
#include "codegen/print_c.h"
#include "support/text.h"

typedef struct {
    rush_arena *arena;
    const rush_kernel *kernel;
    const rush_statement *statements;
    rush_source source;
    rush_writer out;
    bool in_run;
} printer;

/* A size or a stride. Constant ones are part of the code. */
token rush_c_size(printer *print, const rush_expr *expr);

void rush_print_value(printer *print, const rush_statement *statement);
void rush_print_store(printer *print, const rush_statement *store);

/* The call that stores a vector there, up to its last argument. */
void rush_begin_store(printer *print, const rush_statement *store, bool one_lane);

#endif
