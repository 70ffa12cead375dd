/* The module's functions behind rushlight.export. */
#ifndef RUSH_BINDING_INSPECT_EXPORT_H
#define RUSH_BINDING_INSPECT_EXPORT_H

#include "binding/run/variant.h"

extern PyMethodDef rush_export_functions[];

#endif
