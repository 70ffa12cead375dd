/* A body and its kernels' statements are most of a plan's memory, and no run reads them. */
#ifndef RUSH_RUNTIME_DETACH_H
#define RUSH_RUNTIME_DETACH_H

#include "runtime/plan.h"

/* Frees the plan's body and all statements. The plan is left with copies of the nodes that its
 * steps name, whose inputs are NULL except that a host's result still leads to its call. */
void rush_plan_detach(rush_plan *plan);

#endif
