/* Where each path lets go of the large values that pass between blocks. */
#ifndef RUSH_RUNTIME_DROPS_H
#define RUSH_RUNTIME_DROPS_H

#include "runtime/program.h"

/* Fills in the `drops` of every plan afresh. A new path only moves them, so it replans nothing. */
void rush_plan_drops(rush_program *program, rush_arena *scratch);

#endif
