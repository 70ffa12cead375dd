/* Decides when blocks have run often enough to be printed, and builds their function while the run
 * waits. Only counts have a say, and a function that cannot be built is never missed. */
#ifndef RUSH_HOT_COMPILE_H
#define RUSH_HOT_COMPILE_H

#include "runtime/program.h"

/* Once its plans have changed: drops its hot functions, and counts runs afresh. */
void rush_reset_heat(rush_program *program);

#endif
