/* Kernels that need not be compiled. A loop's small kernels will be inline in its hot function, or
 * else have run too seldom to pay for a compiler, so until then their scalar code is interpreted.
 */
#ifndef RUSH_HOT_DEFER_H
#define RUSH_HOT_DEFER_H

#include "runtime/program.h"

bool rush_has_loop(const rush_graph *graph);

/* Gives plain copies a prebuilt function, and has small kernels interpreted. */
void rush_defer_kernels(rush_plan *plan);

/* The nanoseconds that one run of the plan loses by that. */
double rush_deferred_loss(const rush_plan *plan);

/* Compiles all that the program interprets. Those stay as they are if that fails. */
void rush_compile_deferred(rush_arena *arena, const rush_program *program, int *runs);

#endif
