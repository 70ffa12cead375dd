/* Turns printed kernels into functions: from this process, from the cache, or by compiling. */
#ifndef RUSH_CODEGEN_LOADER_H
#define RUSH_CODEGEN_LOADER_H

#include "codegen/print_c.h"

/* Sets each source's `function`, and adds the number of compiler runs to `*runs`. The missing
 * kernels are compiled in parallel. Calls must not overlap. Code is never unloaded. */
rush_status rush_load_kernels(rush_source *const *sources, int count, int *runs, rush_error *error);

/* The next two serve a run, which goes on without them if they fail. Their calls must not overlap
 * each other, but may overlap those above. */
bool rush_load_deferred_kernels(rush_source *const *sources, int count, int *runs);

/* A function that returns an int, and whose `definition` follows its name; or NULL. */
typedef void rush_any_function(void);
rush_any_function *rush_load_hot_function(const char *prelude, const char *definition, int *runs);

/* Of the text of all the kernels that this process has asked for, whether or not the cache had
 * them. */
long long rush_kernel_bytes(void);

#endif
