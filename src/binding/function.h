/* The callable that rushlight.compile returns. */
#ifndef RUSH_BINDING_FUNCTION_H
#define RUSH_BINDING_FUNCTION_H

#include "binding/variant.h"

extern PyTypeObject rush_function_type;

#endif
