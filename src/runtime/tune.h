/* Autotuning: times the other ways to take a step, and remembers the quickest. */
#ifndef RUSH_RUNTIME_TUNE_H
#define RUSH_RUNTIME_TUNE_H

#include "runtime/frame.h"

/* Called before each step that has to be timed. Returning false ends the tuning. */
typedef bool rush_tuning_progress(void *context, int done, int total);

/* Tunes the steps with constant sizes in the plans that are new. They run on memory of
 * their own, so no state changes. Nothing else may be running their program. */
void rush_tune(rush_graph *graph, rush_tuning_progress *progress, void *context);

#endif
