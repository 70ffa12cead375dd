/* The module's function that tries a new plan for a GPU. */
#ifndef RUSH_BINDING_INSPECT_VALIDATION_H
#define RUSH_BINDING_INSPECT_VALIDATION_H

#include "binding/cpython/cpython.h"

extern PyMethodDef rush_validation_functions[];

#endif
