/* Links the runtime's sources as text: what some code needs of them, as part of one C file.
 *
 * Everything becomes static. A file's private names are changed where they would clash, and its
 * macros end with it. */
#ifndef RUSH_EXPORT_CARRY_H
#define RUSH_EXPORT_CARRY_H

#include "ir/ops.h"
#include "support/text.h"

typedef struct {
    bool ops[RUSH_OP_COUNT]; /* a table of routines loses the rows of all others */
    bool multiplies_f64;
    bool vectors[2]; /* the prelude of kernels with lanes of 4 bytes, and of 8 */
} rush_needs;

/* Writes all that `code` uses, directly or not. `code` can follow it, or precede it. */
void rush_carry(rush_writer *out, const char *code, const rush_needs *needs);

/* Writes code that uses the vector prelude. The two preludes share a file, so the names of the wide
 * one are changed. */
void rush_put_vector_code(rush_writer *out, const char *code, bool wide);

/* What uses the prelude stands between these, because it pastes `bool` into names. */
#define RUSH_HIDE_BOOL "#pragma push_macro(\"bool\")\n#undef bool"
#define RUSH_SHOW_BOOL "#pragma pop_macro(\"bool\")"

#endif
