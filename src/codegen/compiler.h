/* Runs the system's C compiler, which CC names, without a shell. */
#ifndef RUSH_CODEGEN_COMPILER_H
#define RUSH_CODEGEN_COMPILER_H

#include <sys/types.h>

#include "rushlight.h"

/* Zig, if the path is not empty, serves where CC is not set and `cc` fails. The function says
 * whether the user has pressed Ctrl-C. Call this before anything is compiled. */
void rush_set_compiler_host(const char *zig_path, bool (*is_interrupted)(void));

/* True if the next try will use another compiler. */
bool rush_switch_to_zig(void);

const char *rush_compiler_command(void);

/* Changes with the compiler, its flags and the instruction set. */
uint64_t rush_compiler_identity(void);

/* Begins to build `stem`.so from `stem`.c, with the compiler's messages going to `stem`.log.
 * `flags` follow the usual ones. */
rush_status rush_compiler_start(const char *stem, const char *flags, pid_t *child,
                                rush_error *error);

/* Sets `*interrupted` if Ctrl-C has ended the compiler. */
rush_status rush_compiler_wait(const char *stem, pid_t child, bool *interrupted, rush_error *error);

#endif
