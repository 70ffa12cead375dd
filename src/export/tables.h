/* Prints programs as C: their kernels as functions, and their plans as the static tables that the
 * runtime follows. The tables have what a run reads, and leave out what only planning does. */
#ifndef RUSH_EXPORT_TABLES_H
#define RUSH_EXPORT_TABLES_H

#include "export/carry.h"
#include "standalone/interface.h"

/* Defines `static rush_interface exported`, and notes what it needs of the runtime. */
void rush_put_tables(rush_writer *out, const rush_interface *interface, rush_needs *needs);

#endif
