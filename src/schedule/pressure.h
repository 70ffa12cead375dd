/* Keeps a schedule from holding much more memory than running its nodes one by one would. */
#ifndef RUSH_SCHEDULE_PRESSURE_H
#define RUSH_SCHEDULE_PRESSURE_H

#include "schedule/schedule.h"

typedef struct rush_pressure rush_pressure;

/* Puts values in memory after all where computing them late would keep too much else alive. */
rush_pressure *rush_limit_pressure(rush_schedule *schedule);

/* Whether the formula of `node` may run as early as `step`, and its value live from there on. */
bool rush_may_hoist(const rush_pressure *pressure, const rush_node *node,
                    const rush_kernel *formula, int step);

/* The node has been given to `step`, with a formula or with NULL. */
void rush_note_placed(rush_pressure *pressure, const rush_node *node, const rush_kernel *formula,
                      int step);

#endif
