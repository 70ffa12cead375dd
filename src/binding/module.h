/* What the files beside module.c add to the extension module. */
#ifndef RUSH_BINDING_MODULE_H
#define RUSH_BINDING_MODULE_H

#include "binding/cpython/cpython.h"

extern PyTypeObject rush_function_type; /* the callable that rushlight.compile returns */
extern PyTypeObject rush_segment_type;  /* what goes on from a commit point */
extern PyTypeObject rush_recording_type;
extern PyMethodDef rush_memoized_functions[];

int rush_add_enums(PyObject *module);

#endif
