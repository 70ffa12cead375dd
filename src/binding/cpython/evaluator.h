/* CPython's hook for starting a frame. While it is in place, every call of a Python function is a
 * little slower. It is left out where another tool has the hook. */
#ifndef RUSH_BINDING_CPYTHON_EVALUATOR_H
#define RUSH_BINDING_CPYTHON_EVALUATOR_H

#include "binding/cpython/cpython.h"

/* It stays while it has users. It makes paused threads wait, and diverts calls. */
void rush_add_evaluator_users(int change);

typedef struct {
    PyObject
        *targets;   /* a list of (code, callable); that gets the function, and then its arguments */
    int64_t frames; /* that have started under the hook meanwhile */
} rush_diversions;

/* Sets this thread's, which may be NULL, and returns those before. They count as a user, and do not
 * hold inside a diverted call. */
rush_diversions *rush_swap_diversions(rush_diversions *diversions);

#endif
