/* Shows compiled calls by name in torch.profiler. */
#ifndef RUSH_BINDING_TORCH_PROFILER_H
#define RUSH_BINDING_TORCH_PROFILER_H

#include "binding/cpython/cpython.h"

/* Opens an event named after `function`. NULL, at next to no cost, unless a profiler is on. */
void *rush_profiler_enter(PyObject *function);
void rush_profiler_leave(void *event);

#endif
