/* NumPy's Generator and RandomState, as a program draws from them. */
#ifndef RUSH_BINDING_NUMPY_GENERATORS_H
#define RUSH_BINDING_NUMPY_GENERATORS_H

#include "binding/cpython/cpython.h"
#include "kernels/numpy_draw.h"

/* What a probe makes of one of them on each call. */
extern PyTypeObject rush_numpy_stream_type;
extern PyMethodDef rush_numpy_generator_functions[];

/* NULL unless the object is of that type. */
rush_numpy_generator *rush_numpy_generator_in(PyObject *object);

#endif
