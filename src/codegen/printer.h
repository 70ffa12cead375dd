/* What the parts of the C printer share: print_values.c has the statements, print_c.c the loops and
 * reductions around them, and print_packed.c a quicker loop for narrow elements. */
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
    int group; /* the size of the group of vectors that is being printed, or 0 */
} printer;

/* A size or a stride. Constant ones are part of the code. */
token rush_c_size(printer *print, const rush_expr *expr);

void rush_print_value(printer *print, const rush_statement *statement);
void rush_print_check(printer *print, const rush_statement *check, const char *lanes);
void rush_print_store(printer *print, const rush_statement *store);

static inline bool rush_varies_by_lane(const printer *print, const rush_statement *statement) {
    return statement->varies >> print->kernel->vector_loop & 1;
}

/* Of lane 0, for an access that is no gather. */
void rush_print_first_address(printer *print, const rush_statement *access);

/* Takes what it can of this range of the vector loop, and moves `begin` past that. Returns whether
 * the kernel has such a loop. */
bool rush_print_packed_loop(printer *print, token *begin, token end);

/* The call that stores a vector there, up to its last argument. */
void rush_begin_store(printer *print, const rush_statement *store, bool one_lane);

#endif
