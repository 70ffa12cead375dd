/* NumPy's arrays as tensors in the same memory, and the other way round. Nothing links to NumPy:
 * its C functions come from its capsule, and the layouts here are part of its stable interface. */
#ifndef RUSH_BINDING_NUMPY_ARRAYS_H
#define RUSH_BINDING_NUMPY_ARRAYS_H

#include "binding/cpython/cpython.h"

extern PyMethodDef rush_numpy_array_functions[];

#endif
