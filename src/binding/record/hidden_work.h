/* Watches a call into Python for tensor work, which a program could have done natively. */
#ifndef RUSH_BINDING_RECORD_HIDDEN_WORK_H
#define RUSH_BINDING_RECORD_HIDDEN_WORK_H

#include "binding/torch/api.h"

/* Makes the call. Once it has returned, or enough of it has been seen, `note` gets a list with a
 * stack for each tensor operator, and a dict of how often each code was called. A stack is a list
 * of the code objects that have led there, from the innermost out. */
PyObject *rush_call_watching(PyObject *function, PyObject *const *arguments, size_t count,
                             PyObject *note);

#endif
