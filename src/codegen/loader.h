/* Turns printed kernels into functions: from this process, from the cache, or by compiling. */
#ifndef RUSH_CODEGEN_LOADER_H
#define RUSH_CODEGEN_LOADER_H

#include "codegen/print_c.h"

/* Sets each source's `function`, and adds the number of compiler runs to `*runs`. The missing
 * kernels are compiled in parallel. Calls must not overlap. Code is never unloaded. */
rush_status rush_load_kernels(rush_source *const *sources, int count, int *runs, rush_error *error);

typedef void rush_any_function(void);

/* The same for a function that returns an int, whose `definition` follows its name. NULL if it
 * cannot be built. Calls must not overlap each other, but may overlap those above. */
rush_any_function *rush_load_hot_function(const char *prelude, const char *definition, int *runs);

/* Of the text of all the kernels that this process has asked for, whether or not the cache had
 * them. */
long long rush_kernel_bytes(void);

#endif
