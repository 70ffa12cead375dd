/* Watches a call into Python for tensor work, which a program could have done natively. */
#ifndef RUSH_BINDING_RECORD_HIDDEN_WORK_H
#define RUSH_BINDING_RECORD_HIDDEN_WORK_H

#include "binding/torch/api.h"

/* Makes the call. For each tensor operator in it, appends to `stacks` a list of the code objects
 * that have led there. */
PyObject *rush_call_watching(PyObject *function, PyObject *const *arguments, size_t count,
                             PyObject *stacks);

#endif
