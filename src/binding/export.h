/* The module's functions behind rushlight.export. */
#ifndef RUSH_BINDING_EXPORT_H
#define RUSH_BINDING_EXPORT_H

#include "binding/variant.h"

extern PyMethodDef rush_export_functions[];

#endif
